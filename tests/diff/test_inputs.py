"""What diff takes: raw files, folders, links, arrays, and tensors that are paired by their values."""

import os
from pathlib import Path
from unittest.mock import patch

import h5py
import ml_dtypes
import numpy as np
import oracle
import pytest
from safetensors.numpy import save_file
from support import VENDOR_DATA, counting, dump_named

import fmtcli
from fmtcli.jobs.diff import comparing

X = counting((20, 30))
OM = VENDOR_DATA / "samples" / "om"


def verdicts(outcome):
    return {each["name"]: each["reason"] or each["equal"] for each in outcome.json["tensors"]}


def test_two_raw_files_compare_flat_or_in_a_shape(cli):
    wrong = X.copy()
    wrong[3, 4] += 1
    wrong.tofile("output.bin")
    X.tofile("golden.bin")
    X.astype("f4").tofile("wide.bin")

    def first_index(line):
        return cli(f"diff output.bin {line} --json", status=1).json["tensors"][0]["first_index"]

    assert first_index("golden.bin --dtype fp16 --atol 1e-3") == [94]
    assert first_index("golden.bin --dtype fp16 --shape 20,30") == [3, 4]
    assert first_index("wide.bin --a-dtype fp16 --b-dtype fp32 --atol 0") == [94]
    assert first_index("wide.bin --dtype fp16 --b-dtype fp32 --atol 0 --shape 20,30") == [3, 4]
    cli.refuses("diff output.bin golden.bin", saying="--dtype")
    cli.refuses("diff output.bin golden.bin --dtype fp16 --a-layout NZ", saying="--origin-shape")
    assert "needs 1,240" in cli("diff output.bin golden.bin --dtype fp16 --shape 20,31", status=1).out


def test_the_shape_is_that_of_the_plain_side(cli):
    oracle.pack(X, "ND", "FRACTAL_NZ").tofile("nz.bin")
    X.tofile("golden.bin")
    assert not cli("diff -q nz.bin golden.bin --dtype fp16 --shape 20,30 --a-layout NZ").err
    image = X.reshape(2, 3, 10, 10)
    image.transpose(0, 2, 3, 1).tofile("last.bin")
    cli("diff golden.bin last.bin --dtype fp16 --shape 2,3,10,10 --a-layout NCHW --b-layout NHWC")


def test_a_byte_that_is_left_over_is_a_difference(cli):
    X.tofile("a.bin")
    Path("b.bin").write_bytes(X.tobytes() + b"\0")
    assert "1 spare byte" in cli("diff a.bin b.bin --dtype fp16", status=1).out


def test_an_option_that_acts_on_nothing_gets_a_warning(cli):
    np.savez("a.npz", x=X, y=X)
    np.savez("b.npz", x=X, y=-X)
    for option in ("--shape 3,3", "--a-dtype fp32", "--b-layout 5HD", "--origin-shape 3,3"):
        assert f"warning: {option.split()[0]} is ignored" in cli(f"diff a.npz b.npz {option}", status=1).err


def test_nan_is_near_nothing(cli):
    np.save("a.npy", [np.nan])
    np.save("b.npy", [1e308])
    cli("diff a.npy b.npy --rtol 2", status=1)


@pytest.mark.parametrize(
    ("name", "in_a", "in_b", "found"),
    [
        ("z", "g/w", "g/w", {"z": True}),
        ("z", "g/w", "h/w", {"z": False}),
        ("z", "g/w", None, {"z": "only in A"}),
        ("z", "g", "h", {"z/w": False}),
        ("z", None, "g", {"z/w": "only in B"}),
        ("g/z", h5py.SoftLink("w"), h5py.SoftLink("/h/w"), {"g/z": False}),
        ("g/up", "g", h5py.SoftLink("/g/up"), {}),
    ],
)
def test_every_name_that_an_hdf5_link_gives_is_compared(cli, name, in_a, in_b, found):
    for path, target in (("a.h5", in_a), ("b.h5", in_b)):
        with h5py.File(path, "w") as file:
            file["g/w"], file["h/w"] = X, -X
            if target:
                file[name] = file[target] if isinstance(target, str) else target
    assert verdicts(cli.attempt("diff a.h5 b.h5 --json")) == {"g/w": True, "h/w": True} | found


def test_words_and_formulas_on_either_side(cli):
    np.save("mk.npy", X)
    np.save("km.npy", X.T)
    X.reshape(20, 5, 6).transpose(1, 0, 2).tofile("cut.bin")
    cli("diff mk.npy km.npy --a-layout MK --b-layout KM")
    cli("diff cut.bin km.npy --a-layout k/6,m,k%6 --b-layout KM --map")
    cli("convert km.npy --from KM --to k/6,m,k%6 -o recorded.npy")
    cli("diff mk.npy recorded.npy --a-layout MK")
    np.save("nz.npy", oracle.pack(X[:16, :16], "ND", "FRACTAL_NZ"))
    X[:16, :16].tofile("part.bin")
    cli("diff part.bin nz.npy --b-layout NZ --origin-shape whole")


def test_four_bit_elements_are_compared_one_by_one(cli):
    values = np.random.default_rng(0).integers(-8, 8, (20, 70)).astype("i1")
    np.save("q.npy", values)
    cli("convert q.npy --from ND --to NZ --cast int4 -o nz.npy")
    assert "--atol 0" in cli("diff q.npy nz.npy", status=1).out
    cli("diff q.npy nz.npy --atol 0")
    values[5, 33] ^= 1
    held = (values[:, ::2] & 15 | values[:, 1::2] << 4).view("u1")
    np.save("held.npy", held)
    held.tofile("held.bin")
    for line in ("held.npy nz.npy --dtype int4", "held.bin nz.npy", "held.npy q.npy --a-dtype int4 --atol 0"):
        (found,) = cli(f"diff {line} --json", status=1).json["tensors"]
        assert (found["mismatches"], found["first_index"], found["max_abs_error"]) == (1, [5, 33], 1)
    np.load("nz.npy").tofile("nz.bin")
    assert "as FRACTAL_NZ with C0=64" in cli("diff nz.bin q.npy --dtype int4 --atol 0", status=1).out
    assert "as int4" in cli("diff nz.bin q.npy --dtype uint4 --a-layout NZ --atol 0", status=1).out


@pytest.fixture
def folders():
    for top in ("a/inner", "b/inner"):
        os.makedirs(top)


def test_folders_pair_their_files_by_name(cli, folders):
    np.save("a/x.npy", X)
    X.tofile("b/x.bin")
    np.savez("a/inner/m.npz", w=X, bias=X[0])
    with h5py.File("b/inner/m.h5", "w") as file:
        file["w"], file["bias"] = X + 1, X[0]
    cli("convert a/x.npy --from ND --to NZ -o a/y10.npy")
    for name in ("b/y10.npy", "a/y9.npy"):
        np.save(name, X)
    Path("a/log.txt").write_text("not a tensor")
    os.symlink("..", "a/inner/round")
    outcome = cli("diff a b --json", status=1)
    found = {"inner/m.npz:w": False, "inner/m.npz:bias": True, "x.npy": True, "y9.npy": "only in A", "y10.npy": True}
    assert list(verdicts(outcome).items()) == list(found.items())
    assert outcome.json["notes"][0] == "not compared, as they hold no tensors: 'log.txt'"
    cli("diff a b --exclude y9.npy --exclude '*:w'")
    assert list(verdicts(cli("diff a b --tensor bias --json"))) == ["inner/m.npz:bias"]
    cli.refuses("diff a b --pair values", saying="folders")


def test_a_file_that_cannot_be_read_is_a_difference_and_hides_nothing(cli, folders):
    for top in "ab":
        Path(top, "bad.npy").write_bytes(b"\x93NUMPY")
    cli.refuses("diff a b", saying="bad.npy")
    for top in "ab":
        X.tofile(f"{top}/raw.bin")
    found = verdicts(cli("diff a b --json", status=1))
    assert found["raw.bin"] is True and found["bad.npy"].startswith("not compared")


def test_dumps_pair_by_operator_and_are_listed_in_time_order(cli):
    dump = dump_named("Relu").read_bytes()
    runs = {"Relu.z": (0, 0), "Relu.m": (0, 2), "Relu.a": (0, 900), "Relu.m ": (0, 0)}  # the last is its second run
    for side, (top, start) in enumerate(
        [("a/20240101000000/0", 1700000000000000), ("b/20240202000000/0", 1800000000000000)]
    ):
        os.makedirs(top)
        for turn, (operator, damage) in enumerate(runs.items()):
            name = f"{operator.strip()}.{turn + side}.{side}.{start + turn}"
            if operator == "Relu.z":
                Path(top, "mapping.csv").write_text(f'"12345{side}","{name}"\r\n' if side else f"123450,{name}\n")
                name = f"12345{side}"
            Path(top, name).write_bytes(dump[:76] + b"\x11" * damage[side] + dump[76 + damage[side] :])
    assert list(verdicts(cli("diff a b --json", status=1)).values()) == [True, False, False, True]
    assert cli("diff a b", status=1).out.startswith("20240101000000/0/Relu.m.1.0.1700000000000001: 1 of")


def test_tensors_pair_by_value(cli):
    random = np.random.default_rng(0)
    weights = {f"layer{n}": random.normal(size=(20, 30)).astype("f4") for n in range(30)}
    np.savez("a.npz", **weights, bias=np.zeros(20, "f4"), other_bias=np.zeros(20, "f4"), spare=X)
    renamed = {f"fc{29 - n}": weight.astype("f2")[:, :, None] for n, weight in enumerate(weights.values())}
    np.savez("b.npz", **renamed, b0=np.zeros((1, 20)), b1=np.zeros(20))
    cli("convert b.npz --from ND --to NZ --tensor 'fc*' -o packed.npz")
    for criteria in ("--rtol 1e-3 --atol 1e-7", "--min-cosine 0.999", "--rtol 1e-3 --max-mismatch 0.01"):
        with patch.object(comparing, "compare", wraps=comparing.compare) as full:
            found = cli(f"diff a.npz packed.npz --pair values --json {criteria}").json
        partners = {each["name"]: each["paired_with"] for each in found["tensors"]}
        assert partners == {f"fc{29 - n}": f"layer{n}" for n in range(30)} | {"b0": "bias", "b1": "other_bias"}
        assert full.call_count == 32 and "left over: 'spare'" in found["notes"][0]
    assert "give --rtol 0.001 --atol 1e-07" in cli("diff a.npz b.npz --pair values", status=1).out


def test_pairing_by_value_reads_every_element_but_not_every_pair():
    one_hot = np.eye(40, 4000, dtype="f4")
    a = {f"a{n}": row for n, row in enumerate(one_hot[:-1])}
    with patch.object(comparing, "compare", wraps=comparing.compare) as full:
        result = fmtcli.diff_arrays(a, {"early": one_hot[1], "absent": one_hot[0] * 2}, pair="values", atol=0)
    assert [each.paired_with for each in result.tensors] == ["a1", None] and full.call_count <= 3


@pytest.mark.skipif(not OM.exists(), reason="FMTCLI_VENDOR_DATA lacks the real compiled model")
def test_the_weights_of_a_real_compiled_model_are_found():
    result = fmtcli.diff_files(
        OM / "real_autoencoder.source.npz", OM / "real_autoencoder.om", pair="values", rtol=1e-3, atol=1e-7
    )
    assert [each.paired_with for each in result.tensors if each] == ["w0", "w1", "w2", "w3"]


@pytest.mark.parametrize(
    "same", [np.asfortranarray(X), X.astype(">f2"), np.repeat(X, 2, axis=1)[:, ::2], X[::-1].copy()[::-1]]
)
def test_arrays_are_compared_however_they_lie_in_memory(same):
    assert fmtcli.diff_arrays(same, X) and not fmtcli.diff_arrays(same, X + 1)


def test_arrays_take_the_options_of_files():
    assert fmtcli.diff_arrays(oracle.pack(X, "ND", "FRACTAL_NZ"), X, a_layout="NZ")
    assert fmtcli.diff_arrays(X.astype(ml_dtypes.bfloat16), X, rtol=0.008)
    assert fmtcli.diff_arrays(np.array([-3, 7], ml_dtypes.int4), [-3, 7], atol=0)
    assert fmtcli.diff_arrays(1.5, 1.5) and fmtcli.diff_arrays(X[:0], X[:0])
    assert fmtcli.diff_arrays({"w": X, "v": X}, {"w": X, "u": X}).tensors[1].reason == "only in A"
    for wrong in ("a.npy", [None]):
        with pytest.raises(fmtcli.FmtError):
            fmtcli.diff_arrays(wrong, X)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_pytorch_tensors_are_taken_as_arrays(dtype):
    torch = pytest.importorskip("torch")
    weight = torch.nn.Parameter(torch.linspace(-9, 9, 600).reshape(30, 20).to(getattr(torch, dtype))).T
    same = weight.detach().float().numpy().astype(getattr(ml_dtypes, dtype, dtype))
    assert fmtcli.diff_arrays(weight, same)
    packed = fmtcli.convert(weight, "ND", "NZ", c0=16)
    assert packed.dtype == same.dtype and packed.tobytes() == oracle.pack(same, "ND", "FRACTAL_NZ").tobytes()
    with pytest.raises(fmtcli.FmtError, match="PyTorch"):
        fmtcli.diff_arrays(weight.to("meta"), same)


def test_arrays_that_cannot_be_told_apart_are_refused():
    with pytest.raises(fmtcli.FmtError, match="two keys of a"):
        fmtcli.diff_arrays({1: X, "1": X}, {1: X + 1, "1": X})
    with pytest.raises(fmtcli.FmtError, match="give a dict"):
        fmtcli.diff_arrays([X, X[0]], [X, X[0]])


def test_a_dtype_that_does_not_fit_is_refused_by_its_own_flag(cli):
    np.save("x.npy", X)
    cli.refuses("diff x.npy x.npy --b-dtype fp32", saying=["--b-dtype", "--atol"])


@pytest.mark.parametrize(
    ("others", "is_checkpoint"),
    [
        ([], True),
        (["config.json"], True),
        (["x.npy"], False),
        (["x.npy", "config.json"], True),
        (["v.safetensors"], False),
    ],
)
def test_a_checkpoint_is_told_from_a_folder_of_files_as_convert_tells_it(cli, others, is_checkpoint):
    os.mkdir("m")
    save_file({"p": X, "q": X}, "m/model.safetensors")
    for name in others:
        if name == "x.npy":
            np.save("m/x.npy", X)
        elif name == "config.json":
            Path("m", name).write_text("{}")
        else:
            save_file({"r": X}, f"m/{name}")
    outcome = cli("diff m m --json")
    assert ("p" in verdicts(outcome)) == is_checkpoint != ("model.safetensors:p" in verdicts(outcome))
    cli("convert m --from ND --to NZ --out-dir out")
    assert (len(os.listdir("out")) == 1) == is_checkpoint


def test_a_checkpoint_beside_a_folder_of_files(cli, folders):
    save_file({"p": X, "q": X}, "a/model.safetensors")
    np.savez("b/model.npz", p=X, q=X)
    assert "a is a checkpoint and b is not" in cli("diff a b").err
    cli("diff a b/model.npz")
    cli.refuses("diff b mistyped", saying="mistyped")


@pytest.mark.parametrize("channels", [16, 20])
def test_raw_bytes_beside_a_packed_golden_get_advice_that_works(cli, channels):
    golden, output = np.random.default_rng(0).normal(size=(2, 1, channels, 3, 3)).astype(np.float16)
    output[:, : channels // 2] = golden[:, : channels // 2]
    np.save("golden.npy", golden)
    cli("convert golden.npy --from NCHW --to NC1HWC0 --c0 8 -o golden.bin")
    oracle.pack(output, "NCHW", "NC1HWC0", c0=8).tofile("output.bin")
    assert "if it is packed as B is, give --a-layout NC1HWC0:c0=8\n" in cli("diff output.bin golden.bin", status=1).err
    report = cli("diff output.bin golden.bin --a-layout NC1HWC0:c0=8 --json", status=1).json
    assert report["tensors"][0]["mismatches"] == golden.size // 2
