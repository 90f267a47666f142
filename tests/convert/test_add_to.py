"""convert --add-to."""

import ml_dtypes
import numpy as np
import pytest
from support import A, assert_same, counting

import fmtcli


@pytest.mark.parametrize("output", ["sum.npy", "sum.bin", "sum.npz", "sum.h5", "sum.safetensors", "sum/"])
def test_add_to_accumulates_across_layouts(cli, output):
    np.save("a.npy", A)
    np.save("b.npy", 10 * A.transpose(2, 3, 1, 0))
    cli(f"convert a.npy --from NCHW --to FZ --groups 2 -o {output}")
    cli(f"convert b.npy --from HWCN --to FZ --groups 2 -o {output} --add-to --verify")
    cli(f"convert {output} --to origin -o total.npy")
    assert_same(np.load("total.npy"), 11 * A)
    cli.refuses(f"convert a.npy --from NCHW --to FZ -o {output} --add-to", saying="cannot be added")
    cli.refuses(
        f"convert a.npy --from NCHW --to FZ --groups 2 --cast fp16 -o {output} --add-to", saying="cannot be added"
    )


def test_add_to_an_unrecorded_file_and_its_refusals(cli):
    np.save("a.npy", np.int8([[100, 1]]))
    np.save("sum.npy", np.int8([[20], [2]]))
    cli("convert a.npy --perm 1,0 -o sum.npy --add-to")
    assert np.load("sum.npy").tolist() == [[120], [3]]
    cli.refuses("convert a.npy --perm 1,0 -o sum.npy --add-to", saying="overflow")
    cli.refuses("convert a.npy --perm 1,0 -o absent.npy --add-to", saying="existing file")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("sign", [1, -1])
def test_add_to_refuses_a_float_sum_that_overflows(cli, dtype, sign):
    for path in ("a.npy", "sum.npy"):
        np.save(path, np.array([1, sign * np.finfo(dtype).max], dtype))
    cli.refuses("convert a.npy -o sum.npy --add-to", saying=f"would overflow {dtype}")


def test_add_to_keeps_an_infinity_that_was_already_there(cli):
    np.save("a.npy", np.float16([np.inf, 1, 2]))
    np.save("sum.npy", np.float16([1, -np.inf, 3]))
    cli("convert a.npy -o sum.npy --add-to")
    assert_same(np.load("sum.npy"), np.float16([np.inf, -np.inf, 5]))


def test_add_to_matches_names_and_types(cli):
    np.save("a.npy", counting((2, 3), "f2"))
    np.save("sum.npy", counting((2, 3)).astype(ml_dtypes.bfloat16))
    cli.refuses("convert a.npy -o sum.npy --add-to", saying="is not float16")
    assert "added to" in cli("convert a.npy -o sum.npy --add-to --cast bf16").err
    assert np.load("sum.npy").view(ml_dtypes.bfloat16).astype(int).tolist() == [[2, 4, 6], [8, 10, 12]]
    np.savez("a.npz", a=A)
    np.savez("b.npz", b=A)
    cli.refuses("convert a.npz -o b.npz --add-to", saying="no tensor 'a'")


def test_add_to_adds_copied_tensors_too_and_keeps_those_that_the_input_lacks(cli):
    np.savez("m.npz", w=A, bias=A[0, 0, 0])
    cli("convert m.npz --from NCHW --to NHWC -o sum.h5")
    cli("convert m.npz --from NCHW --to NHWC -o sum.h5 --add-to")
    cli("convert sum.h5 --to origin -o back.npz")
    with np.load("back.npz") as back:
        assert_same(back["w"], 2 * A)
        assert_same(back["bias"], 2 * A[0, 0, 0])
    cli("convert m.npz --from NCHW --to NHWC -o sum.h5 --add-to --only w")
    assert_same(fmtcli.load("sum.h5", "bias"), 2 * A[0, 0, 0])


@pytest.mark.parametrize(
    ("layout", "takes_names"),
    [("NZ", False), ("ZZ", False), ("5HD", True), ("FZ", True), ("NHWC", True), ("NCHW", True)],
)
def test_origins_of_one_shape_are_summed_only_where_the_layout_goes_by_name(cli, layout, takes_names):
    cube = counting((3, 3, 3, 3))
    np.save("nchw.npy", cube)
    np.save("nhwc.npy", cube.transpose(0, 2, 3, 1))
    cli(f"convert nchw.npy --from NCHW --to {layout} -o sum.npy")
    second = f"convert nhwc.npy --from NHWC --to {layout} -o sum.npy --add-to"
    if takes_names:
        cli(second)
        cli("convert sum.npy --to origin -o total.npy")
        assert_same(np.load("total.npy"), 2 * cube)
    else:
        cli.refuses(second, saying=["NCHW", "NHWC", "cannot be added"])


def test_a_square_matrix_is_not_added_to_a_transposed_one_by_guessing(cli):
    square = counting((3, 3))
    np.save("a.npy", square)
    cli("convert a.npy --perm 1,0 -o sum.npy")
    cli.refuses("convert a.npy -o sum.npy --add-to", saying=["before and after", "--from ND"])
    cli("convert a.npy --perm 1,0 -o sum.npy --add-to")
    cli("convert a.npy --from ND -o sum.npy --add-to")
    assert_same(np.load("sum.npy"), 2 * square.T + square)
