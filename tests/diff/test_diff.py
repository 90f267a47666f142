"""diff, and its diagnosis."""

from unittest.mock import patch

import ml_dtypes
import numpy as np
import oracle
import pytest
from support import FILES, A, counting, dump_named, noise

import fmtcli
from fmtcli.engine import stream

WEIGHT = counting((32, 8, 2, 3))
MATRIX = counting((32, 48))


def only(outcome):
    (tensor,) = outcome.json["tensors"]
    return tensor


def test_layouts_containers_and_padding_do_not_matter(cli):
    np.save("a.npy", WEIGHT.transpose(2, 3, 1, 0))
    cli("convert a.npy --from HWCN --to FZ --groups 4 -o b.h5")
    packed = oracle.pack(WEIGHT, "NCHW", "NC1HWC0")
    np.where(packed == 0, np.float16("nan"), packed).tofile("c.bin")
    assert cli("diff a.npy b.h5").out == "equal\n"
    cli("diff b.h5 c.bin --b-layout NC1HWC0")
    cli("diff c.bin a.npy --a-layout NC1HWC0 --b-layout HWCN")
    cli("diff c.bin c.bin --a-layout 5HD --b-layout 5HD --dtype fp16 --origin NCHW --origin-shape 32,8,2,3")
    WEIGHT.tofile("d.bin")
    cli("diff b.h5 d.bin --b-layout NCHW")
    cli("diff --a-layout NCHW", FILES / "fortran.npy", FILES / "big_endian.npy")


def test_mismatches_are_counted_and_located_across_windows(cli):
    np.save("a.npy", WEIGHT)
    packed = oracle.pack(WEIGHT, "NCHW", "FRACTAL_Z", groups=4)
    places = [
        oracle.place("FRACTAL_Z", "NCHW", WEIGHT.shape, index, groups=4)[1] for index in ((9, 2, 1, 0), (30, 0, 0, 0))
    ]
    packed[places[0]] += 2
    packed[places[1]] -= 8
    np.save("b.npy", packed)
    line = "diff a.npy b.npy --a-layout NCHW --b-layout FZ:4"
    with patch.object(stream, "WINDOW_BYTES", 2000):
        found = only(cli(line, "--json", status=1))
    assert (
        found.items()
        >= {"equal": False, "mismatches": 2, "first_index": [9, 2, 1, 0], "max_abs_error": 8, "hint": None}.items()
    )
    assert [tuple(each["b_index"]) for each in found["first_mismatches"]] == places
    assert ",".join(map(str, places[0])) in cli(line, status=1).out


@pytest.mark.parametrize(
    ("a", "b", "options", "mismatches", "status"),
    [
        (np.float32([0.0, 1]), np.float32([-0.0, 1]), "", 1, 1),
        (np.float32([0.0, np.nan, np.inf]), np.float32([-0.0, -np.nan, np.inf]), "--atol 0", 0, 0),
        (np.float32([np.nan, 1, np.inf]), np.float32([1, np.inf, -np.inf]), "--atol 1e30 --rtol 1", 3, 1),
        (np.float32([1, 100]), np.float32([1.5, 101]), "--atol 0.5", 1, 1),
        (np.float32([1, 100]), np.float32([1.5, 101]), "--rtol 0.01", 1, 1),
        (np.float32([1, 100]), np.float32([1.5, 101]), "--atol 0.5 --rtol 0.01", 0, 0),
        (np.float32([1, 2, 3, 4]), np.float32([1, 2, 3, 5]), "--max-mismatch 0.25", 1, 0),
        (np.float32([1, 2, 3, 4]), np.float32([1, 2, 3, 5]), "--max-mismatch 0.2", 1, 1),
        (np.float32([1, 2]), np.int8([1, 2]), "", None, 1),
        (np.float32([1, 2]), np.int8([1, 2]), "--atol 0", 0, 0),
        (np.int64([2**62 + 1]), np.int64([2**62]), "--atol 0", 1, 1),
        (np.int64([2**53 + 1]), np.float64([2**53]), "--atol 0", 1, 1),
        (np.int8([-128]), np.int8([127]), "--atol 254", 1, 1),
        (np.float32([1.001]), np.array([1], ml_dtypes.bfloat16), "--dtype bf16 --rtol 0.01", 0, 0),
        (np.zeros((2, 3)), np.zeros((2, 4)), "", None, 1),
        (np.zeros((0, 3)), np.zeros((0, 3)), "", 0, 0),
        (np.float32(1), np.float32(2), "", 1, 1),
    ],
)
def test_bits_and_values(cli, a, b, options, mismatches, status):
    np.save("a.npy", a)
    np.save("b.npy", b)
    assert only(cli(f"diff a.npy b.npy --json {options}", status=status))["mismatches"] == mismatches
    cli(f"diff a.npy b.npy {options}", status=status)


@pytest.mark.parametrize(("a", "b", "status"), [(2, 4, 0), (4, 2, 1)])
def test_rtol_scales_by_the_second_file_as_in_numpy(cli, a, b, status):
    assert np.isclose(a, b, rtol=0.5, atol=0) == (status == 0)
    np.save("a.npy", np.float32([a]))
    np.save("b.npy", np.float32([b]))
    cli("diff a.npy b.npy --rtol 0.5", status=status)


@pytest.mark.parametrize("options", ["", "--atol 0"])
def test_the_largest_errors_are_measured_against_the_second_file(cli, options):
    np.save("a.npy", np.float32([7, -1, 110]))
    np.save("b.npy", np.float32([7, -4, 100]))
    found = only(cli(f"diff a.npy b.npy --json {options}", status=1))
    assert (found["max_abs_error"], found["max_rel_error"]) == (10, 0.75)


def test_tensors_pair_up_by_name(cli):
    np.savez("a.npz", same=A, changed=A, left=A)
    np.savez("b.npz", right=A, changed=A + 1, same=A)
    found = {
        each["name"]: (each["equal"], each["reason"])
        for each in cli("diff a.npz b.npz --json", status=1).json["tensors"]
    }
    assert found == {
        "same": (True, None),
        "changed": (False, None),
        "left": (False, "only in A"),
        "right": (False, "only in B"),
    }
    cli("diff a.npz b.npz --tensor same")
    cli.refuses("diff a.npz b.npz --tensor 'none*'", saying="matches no tensor")
    cli.refuses("diff a.npz b.npz --atol -1", saying="at least 0")


def test_a_golden_against_one_entry_of_a_dump(cli):
    dump = dump_named("Conv2D")
    with np.load(f"{dump}.expected.npz") as expected:
        np.save("golden.npy", expected["output0"].transpose(0, 2, 3, 1).astype("f8"))
    cli("diff golden.npy", dump, "--tensor", "output0", "--a-layout", "NHWC", "--atol", "0")


@pytest.mark.parametrize(
    ("logical", "stored", "options", "hint"),
    [
        (MATRIX, oracle.pack(MATRIX, "ND", "FRACTAL_NZ", c0=8), "--b-layout NZ", "as FRACTAL_NZ with C0=8"),
        (MATRIX, oracle.pack(MATRIX, "ND", "FRACTAL_NZ", c0=32), "--b-layout NZ", "as FRACTAL_NZ with C0=32"),
        (MATRIX, oracle.pack(MATRIX, "ND", "FRACTAL_ZZ"), "--b-layout NZ", "as FRACTAL_ZZ with C0=16"),
        (MATRIX, oracle.pack(MATRIX, "ND", "FRACTAL_NZ"), "--b-layout ZZ", "as FRACTAL_NZ with C0=16"),
        (MATRIX, oracle.pack(MATRIX, "ND", "FRACTAL_NZ"), "--b-layout FZ", "as FRACTAL_NZ with C0=16"),
        (MATRIX, oracle.pack(MATRIX, "ND", "FRACTAL_NZ"), "", "as FRACTAL_NZ with C0=16"),
        (
            MATRIX[:, :40],
            oracle.pack(MATRIX[:, :40].T, "ND", "FRACTAL_NZ"),
            "--b-layout NZ",
            "as FRACTAL_NZ, with the last two axes swapped",
        ),
        (MATRIX, MATRIX.T, "", "as ND, with the last two axes swapped"),
        (MATRIX, MATRIX, "--b-layout NZ", "as ND, not packed at all"),
        (MATRIX[:, :32], MATRIX[:, :32], "--b-layout NZ", "as ND, not packed at all"),  # which is also NZ with C0=32
        (WEIGHT, WEIGHT, "--a-layout NCHW --b-layout 5HD", "as NCHW, not packed at all"),
        (WEIGHT, WEIGHT.transpose(0, 2, 3, 1), "--a-layout NCHW --b-layout NCHW", "as NHWC"),
        (
            WEIGHT,
            oracle.pack(WEIGHT, "NCHW", "FRACTAL_Z", groups=4),
            "--a-layout NCHW --b-layout FZ",
            "as FRACTAL_Z with groups=4",
        ),
        (
            WEIGHT,
            oracle.pack(WEIGHT, "NCHW", "FRACTAL_Z"),
            "--a-layout NCHW --b-layout FZ:4",
            "as FRACTAL_Z with groups=1",
        ),
        (WEIGHT, oracle.pack(WEIGHT, "NHWC", "NC1HWC0"), "--b-layout 5HD", "as NC1HWC0, its origin being NHWC"),
    ],
)
def test_each_kind_of_diagnosis(cli, logical, stored, options, hint):
    np.save("a.npy", logical)
    stored.tofile("b.bin")
    assert (
        only(cli(f"diff a.npy b.bin --json {options}", status=1))["hint"].partition(", which is")[0]
        == f"B equals A if read {hint}"
    )


def test_diagnosis_of_a_and_within_a_tolerance(cli):
    oracle.pack(MATRIX, "ND", "FRACTAL_NZ", c0=8).tofile("a.bin")
    np.save("b.npy", MATRIX.astype("f4") + 0.25)
    found = only(cli("diff a.bin b.npy --a-layout NZ --dtype fp16 --atol 0.3 --json", status=1))
    assert found["hint"] == "A equals B if read as FRACTAL_NZ with C0=8, which is zN"


def test_a_reading_that_only_nearly_matches_is_named_with_its_share():
    matrix = noise((64, 64))
    np.save("a.npy", matrix)
    stored = oracle.pack(matrix, "ND", "FRACTAL_NZ", c0=8)
    stored.flat[2000] ^= 1
    stored.tofile("b.bin")
    (found,) = fmtcli.diff_files("a.npy", "b.bin", b_layout="NZ").tensors
    assert found.mismatches > 3000 and found.hint == "99.9% agree if B is read as FRACTAL_NZ with C0=8, which is zN"


def test_a_transposition_is_not_undone_for_a_side_that_has_a_layout(cli):
    square = counting((32, 32))
    np.save("w.npy", square)
    np.save("golden.npy", square.T)
    cli("convert w.npy --perm 1,0 --from ND --to NZ -o turned.npy")
    cli("convert w.npy --from ND --to NZ -o straight.npy")
    cli("diff golden.npy turned.npy --a-layout ND")
    for other in ("w.npy --a-layout ND", "straight.npy"):
        assert "last two axes swapped" in cli(f"diff {other} turned.npy", status=1).out


def test_an_excluded_tensor_is_never_compared(cli):
    np.savez("a.npz", other=A)
    np.savez("b.npz", w=A)
    assert only(cli("diff a.npz b.npz --exclude w --json", status=1))["reason"] == "only in A"


def test_a_borrowed_dtype_gets_a_note(cli):
    np.save("a.npy", MATRIX)
    np.save("b.npy", MATRIX.astype(ml_dtypes.bfloat16))
    assert "B is taken to be float16" in cli("diff a.npy b.npy", status=1).err


def test_a_wrong_rank_or_origin_shape_is_diagnosed(cli):
    np.save("a.npy", WEIGHT)
    np.save("b.npy", oracle.pack(WEIGHT, "NCHW", "NC1HWC0"))
    line = "diff a.npy b.npy --a-layout NCHW --b-layout"
    assert "if read as NC1HWC0" in cli(line, "NCHW", status=1).out
    assert "if read as NC1HWC0 of shape 32,8,2,3" in cli(line, "5HD", "--origin-shape", "32,7,2,3", status=1).out
