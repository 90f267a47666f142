"""Where "equal" would be wrong, or would vouch for what was not compared."""

import os
import zipfile
from pathlib import Path

import h5py
import numpy as np
import oracle
import pytest
from safetensors.numpy import save_file
from support import DATA, counting

import fmtcli

X, SQUARE = counting((20, 30)), counting((16, 16))


def differing(outcome):
    return [each["name"] for each in outcome.json["tensors"] if not each["equal"]]


def test_a_square_matrix_does_not_equal_both_a_matrix_and_its_transpose(cli):
    np.save("w.npy", SQUARE)
    np.save("golden.npy", SQUARE.T.copy())
    cli("convert w.npy --perm 1,0 -o t.npy")
    for plain in ("w.npy", "golden.npy"):
        cli.refuses(f"diff t.npy {plain}", saying=["--b-layout ND", "to 'origin'"])
    cli.refuses("diff golden.npy t.npy", saying="--a-layout ND")
    cli("diff t.npy golden.npy --b-layout ND")
    cli("diff t.npy w.npy --b-layout ND", status=1)
    cli("convert t.npy --to origin -o back.npy")
    cli("diff back.npy w.npy")


def test_two_readings_that_agree_need_no_choice(cli):
    np.save("w.npy", SQUARE + SQUARE.T)
    np.save("other.npy", SQUARE)
    cli("convert w.npy --perm 1,0 -o t.npy")
    cli("diff t.npy w.npy")
    cli("diff t.npy other.npy", status=1)


@pytest.mark.parametrize(
    ("golden", "wrong"),
    [
        ({"wide": X, "tall": X.T, "square": SQUARE}, []),
        ({"wide": X.T, "tall": X, "square": SQUARE.T}, []),
        ({"wide": X, "tall": X.T, "square": SQUARE.T}, ["square"]),
        ({"wide": X.T, "tall": X, "square": SQUARE}, ["square"]),
        ({"wide": X, "tall": X, "square": SQUARE}, ["tall"]),
    ],
)
def test_one_reading_holds_for_the_whole_file(cli, golden, wrong):
    np.savez("w.npz", wide=X, tall=X.T, square=SQUARE)
    for top in "ab":
        os.mkdir(top)
    np.savez("b/t.npz", **golden)
    cli("convert w.npz --perm 1,0 -o a/t.npz")
    assert differing(cli.attempt("diff a/t.npz b/t.npz --json")) == wrong
    assert differing(cli.attempt("diff b a --json")) == [f"t.npz:{name}" for name in wrong]
    cli("diff a/t.npz b/t.npz --tensor square", status=int("square" in wrong))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("criteria", [{}, {"rtol": 1e-3}, {"min_cosine": 0.99}])
def test_no_share_excuses_nan_or_infinity(bad, criteria):
    output = X.copy()
    output[3, 4] = bad
    assert not fmtcli.diff_arrays(output, X, max_mismatch=0.1, **criteria)
    assert not fmtcli.diff_arrays(X, output, max_mismatch=0.1, **criteria)
    assert fmtcli.diff_arrays(output, output, max_mismatch=0.1, **criteria)


def test_an_empty_raw_file_needs_a_shape_that_says_so(cli):
    for name in ("a.bin", "b.bin"):
        Path(name).touch()
    np.save("none.npy", X[:0])
    np.save("some.npy", X)
    cli.refuses("diff a.bin b.bin --dtype fp16", saying=["empty", "--shape 0"])
    cli.refuses("diff a.bin some.npy", saying="empty")
    cli("diff a.bin b.bin --dtype fp16 --shape 0")
    cli("diff a.bin none.npy")


@pytest.mark.parametrize("option", ["--a-layout NZ", "--b-dtype fp32"])
def test_a_side_that_is_not_what_it_is_said_to_be(cli, option):
    np.savez("a.npz", x=X, y=X)
    cli.refuses(f"diff a.npz a.npz {option}", saying=[option.split()[0], "leave it out"])


def test_a_pattern_that_matches_nothing_in_two_folders(cli):
    os.mkdir("a")
    np.savez("a/m.npz", x=X, y=X)
    cli.refuses("diff a a --tensor x --tensor 'z*'", saying="'z*' matches no")
    cli("diff a a --tensor x --tensor 'y*'")


def test_forgotten_groups_are_refused_only_where_all_else_is_equal(cli):
    weight = counting((32, 4, 3, 3))
    other = weight.copy()
    other[8:24] = 0
    for name, each in (("a", weight), ("b", other), ("c", -weight)):
        packed = oracle.pack(each, "NCHW", "FRACTAL_Z", groups=4)
        packed.tofile(f"{name}.bin")
        np.savez(f"{name}.npz", w=packed, bias=each[8, 0, 0])
    options = "--a-layout FZ --b-layout FZ --origin NCHW --origin-shape 32,4,3,3"
    cli.refuses(f"diff a.bin b.bin --dtype fp16 {options}", saying="--groups")
    cli(f"diff a.bin b.bin --dtype fp16 {options} --groups 4", status=1)
    cli(f"diff a.bin c.bin --dtype fp16 {options}", status=1)
    assert differing(cli(f"diff a.npz b.npz {options} --json", status=1)) == ["w", "bias"]


def test_garbage_in_the_padding_gets_only_a_note(cli):
    packed = oracle.pack(X, "ND", "FRACTAL_NZ")
    np.where(packed == 0, np.float16(7), packed).tofile("device.bin")
    np.save("golden.npy", X)
    said = cli("diff device.bin golden.npy --a-layout NZ").err
    assert "note: A: " in said and "padding" in said and "warning" not in said


def checkpoint(top, other, values):
    Path(top, other).parent.mkdir(parents=True)
    Path(top, "config.json").write_text("{}")
    save_file({"w": X, "v": X}, f"{top}/model.safetensors")
    if other.endswith(".npy"):
        np.save(f"{top}/{other}", values)
    else:
        save_file({"head": values}, f"{top}/{other}")


@pytest.mark.parametrize("other", ["head/model.safetensors", "head/deep/x.npy", "mean.npy"])
def test_the_other_tensor_files_of_a_checkpoint_are_compared(cli, other):
    for top, values in (("a", X), ("b", -X), ("c", X)):
        checkpoint(top, other, values)
    assert differing(cli("diff a b --json", status=1)) == [other]
    assert len(cli("diff a c --json").json["tensors"]) == 3
    assert not cli(f"diff a b -q --exclude {other}").err
    cli("diff a b --tensor w")
    assert len(cli(f"diff a b --json --tensor {other}", status=1).json["tensors"]) == 1
    assert differing(cli("diff a b/model.safetensors --json", status=1)) == [other]
    assert differing(cli("diff a b --pair values --json", status=1)) == [other]
    cli(f"diff a b --pair values --exclude {other}")


def test_other_copies_of_the_weights_are_skipped_with_a_note(cli):
    checkpoint("a", "original/model.safetensors", X)
    checkpoint("b", "original/model.safetensors", -X)
    assert "note: not compared: other copies of the weights, or a trainer's state ('original" in cli("diff a b").err


def test_external_links_must_lead_to_one_place(cli):
    os.mkdir("far")
    for path, target in (("a.h5", "x.h5"), ("b.h5", "y.h5"), ("c.h5", "x.h5"), ("far/a.h5", "x.h5")):
        with h5py.File(path, "w") as file:
            file["w"], file["link"] = X, h5py.ExternalLink(target, "/w")
    cli("diff a.h5 c.h5")
    for other in ("b.h5", "far/a.h5"):
        assert "different places" in cli(f"diff a.h5 {other}", status=1).out
        cli(f"diff a.h5 {other} --exclude link")


@pytest.mark.parametrize("line", ["a/m.pt b/m.pt", "a b", "a/m.pt b/m.pt --pair values"])
def test_data_that_fails_its_checksum_is_not_equal_to_itself(cli, line):
    whole = bytearray((DATA / "models" / "lone.pt").read_bytes())
    with zipfile.ZipFile(DATA / "models" / "lone.pt") as archive:
        data = max((archive.read(name) for name in archive.namelist() if "/data/" in name), key=len)
    whole[whole.index(data) + len(data) // 2] ^= 1
    for top in "ab":
        os.mkdir(top)
        Path(top, "m.pt").write_bytes(whole)
    cli.refuses(f"diff {line}", saying="checksum")
