"""Reference convolutions, against a naive sum and against PyTorch."""

import numpy as np
import oracle
import pytest
from support import assert_same


def naive(x, w, groups, stride, padding, dilation):
    x = np.pad(x, [(0, 0), (0, 0), *((each, each) for each in padding)])
    reach = [step * (size - 1) + 1 for size, step in zip(w.shape[2:], dilation)]
    out = np.zeros((len(x), len(w), *((size - r) // s + 1 for size, r, s in zip(x.shape[2:], reach, stride))), x.dtype)
    for batch, n, *place in np.ndindex(out.shape):
        first = n // (len(w) // groups) * w.shape[1]
        window = (slice(at * s, at * s + r, d) for at, s, r, d in zip(place, stride, reach, dilation))
        out[(batch, n, *place)] = (x[(batch, slice(first, first + w.shape[1]), *window)] * w[n]).sum()
    return out


def with_torch(x, w, groups, stride, padding, dilation):
    torch = pytest.importorskip("torch")
    convolve = torch.nn.functional.conv2d if x.ndim == 4 else torch.nn.functional.conv3d
    return convolve(torch.from_numpy(x), torch.from_numpy(w), None, stride, padding, dilation, groups).numpy()


@pytest.mark.parametrize("reference", [naive, with_torch])
@pytest.mark.parametrize("seed", range(16))
def test_layers_plain_and_packed(cli, reference, seed):
    random = np.random.default_rng(seed)
    rank, groups = 2 + seed % 2, int(random.choice([1, 2, 3, 5, 18]))
    channels, filters = random.integers(1, 40 // groups + 1, 2)
    kernel, stride, dilation = (random.integers(1, most, rank).tolist() for most in (4, 3, 3))
    padding = random.integers(0, 2, rank).tolist()
    x = random.normal(size=(2, groups * channels, *[5] * rank)).astype("f2")
    w = random.normal(size=(groups * filters, channels, *kernel)).astype("f2")
    expected = reference(x.astype("f8"), w.astype("f8"), groups, stride, padding, dilation)
    order, maps, weights = ("NCHW", "NC1HWC0", "FRACTAL_Z") if rank == 2 else ("NCDHW", "NDC1HWC0", "FRACTAL_Z_3D")
    np.save("x.npy", x)
    np.save("w.npy", w)
    c0 = (16, 8, 32)[seed % 3]
    cli(f"convert x.npy --from {order} --to {maps} --c0 {c0} -o xp.npy")
    cli(f"convert w.npy --from {order} --to {weights} --groups {groups} --c0 {c0} -o wp.npy")
    layer = ("--stride", stride, "--padding", padding, "--dilation", dilation, "-o", "y.npy", "--force")
    for operands in (f"x.npy w.npy --groups {groups}", "x.npy wp.npy", f"xp.npy w.npy --groups {groups} --to {order}"):
        cli(f"conv {operands}", *layer)
        np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-10)
    cli("conv xp.npy wp.npy", *layer)
    np.testing.assert_allclose(np.load("y.npy"), oracle.pack(expected, order, maps, c0=c0), atol=1e-10)


@pytest.fixture
def operands():
    random = np.random.default_rng(0)
    x, w = random.integers(-128, 128, (1, 6, 5, 4), "i1"), random.integers(-128, 128, (4, 3, 2, 2), "i1")
    np.save("x.npy", x)
    np.save("w.npy", w)
    return x, w, naive(x.astype("i8"), w.astype("i8"), 2, (1, 1), (0, 0), (1, 1))


def test_integers_are_summed_in_int64_and_may_be_cast(cli, operands):
    assert "the input is read as NCHW" in cli("conv x.npy w.npy --groups 2 -o y.npy").err
    assert_same(np.load("y.npy"), operands[2])
    cli("conv x.npy w.npy --groups 2 -o z.npy --cast int32")
    assert_same(np.load("z.npy"), operands[2].astype("i4"))


def test_other_orders_and_raw_packed_operands(cli, operands):
    x, w, expected = operands
    np.save("nhwc.npy", x.transpose(0, 2, 3, 1))
    np.save("hwcn.npy", w.transpose(2, 3, 1, 0))
    cli("conv nhwc.npy hwcn.npy --input-layout NHWC --weight-layout HWCN --groups 2 -o y.npy")
    assert_same(np.load("y.npy"), expected.transpose(0, 2, 3, 1))
    oracle.pack(x, "NCHW", "NC1HWC0", c0=32).tofile("x.bin")
    oracle.pack(w, "NCHW", "FRACTAL_Z", c0=32, groups=2).tofile("w.bin")
    cli(
        "conv x.bin w.bin --input-layout 5HD --weight-layout FZ:2 --dtype int8 "
        "--input-shape 1,6,5,4 --weight-shape 4,3,2,2 --to NCHW -o z.npy"
    )
    assert_same(np.load("z.npy"), expected)


def test_the_packed_weight_is_used_as_stored_zeros_included(cli, operands):
    packed = oracle.pack(operands[1], "NCHW", "FRACTAL_Z", c0=32, groups=2)
    packed[0, 0, 0, 4] = 1  # off the group diagonal
    np.save("p.npy", packed)
    cli("conv x.npy p.npy --weight-layout FZ:2 --weight-shape 4,3,2,2 -o y.npy")
    assert_same(np.load("y.npy")[0, 0] - operands[2][0, 0], operands[0][0, 4, :4, :3].astype("i8"))


def test_tile_options_reach_the_result(cli, operands):
    cli("conv x.npy w.npy --groups 2 -o y.npy --to NZ --m0 8 --c0 4")
    assert np.load("y.npy").shape == (1, 4, 1, 1, 8, 4)


@pytest.mark.parametrize("idle", ["--c0 4", "--m0 8 --to 5HD", "--dtype uint8", "--origin NHWC", "--hidden-size 4"])
def test_an_option_that_acts_on_nothing_is_refused(cli, operands, idle):
    cli.refuses(
        f"conv x.npy w.npy --groups 2 -o y.npy {idle}", saying=[f"{idle.split()[0]} acts on no", "leave it out"]
    )


@pytest.mark.parametrize("true", ["--dtype int8", "--origin NCHW", "--soc Ascend910B", "--to origin", "--cast int64"])
def test_an_option_may_state_what_is_so(cli, operands, true):
    cli(f"conv x.npy w.npy --groups 2 -o y.npy {true}")
    assert_same(np.load("y.npy"), operands[2])


def test_float_sums_are_rounded_for_an_integer_cast(cli):
    np.save("a.npy", np.arange(8).reshape(2, 2, 2))
    assert "rounded" in cli("conv a.npy 0.5 --mode valid --cast int8 -o r.npy").err
    assert_same(np.load("r.npy").ravel(), np.int8([0, 0, 1, 2, 2, 2, 3, 4]))


def test_a_number_as_the_kernel(cli):
    volume = np.arange(8).reshape(2, 2, 2)
    np.save("a.npy", volume)
    for mode, number, expected in (("valid", "3", 3 * volume), ("flipped", "-0.5", np.flip(volume) * -0.5 + 0.0)):
        cli(f"conv a.npy {number} --mode {mode} -o r.npy --force")
        assert_same(np.load("r.npy"), expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x.npy w.npy", "6 channels"),
        ("x.npy w.npy --groups 2 --stride 0", "at least 1"),
        ("x.npy w.npy --groups 2 --stride 1,1,1", "one number or 2"),
        ("x.npy w.npy --groups 2 --dilation 9", "reaches past"),
        ("x.npy w.npy --groups 2 --padding 100000", "past the limit"),
        ("x.npy w.npy --groups 2 --sparsity 2", "no effect in --mode layer"),
        ("x.npy w.npy --groups 2 --cast int8", "overflow"),
        ("x.npy w.npy --groups 2 --to 5HD:c0=8 --c0 32", "contradicts"),
        ("x.npy 2", "give --mode"),
        ("x.npy w.npy --weight-layout FZ", "--weight-shape"),
        ("x.npy w.npy --mode valid", "3-D volumes"),
        ("small.npy large.npy", "rank 4 or 5"),
        ("small.npy large.npy --mode flipped", "larger than the volume"),
        ("large.npy small.npy --mode valid --sparsity 0", "at least 1"),
        ("large.npy large.npy --mode valid", "could overflow int64"),
    ],
)
def test_refusals(cli, operands, line, message):
    np.save("small.npy", np.ones((2, 2, 2), "i8"))
    np.save("large.npy", np.full((3, 3, 3), 2**40))
    cli.refuses(f"conv -o y.npy {line}", saying=message)


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_value_that_is_not_finite_stays_in_its_group(cli, odd):
    x, w = np.ones((1, 8, 3, 3)), np.ones((8, 2, 1, 1))
    x[0, 0, 1, 1] = odd
    np.save("x.npy", x)
    np.save("w.npy", w)
    cli("convert w.npy --from NCHW --to FZ --groups 4 --c0 16 -o packed.npy")
    cli("conv x.npy packed.npy -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), naive(x, w, 4, (1, 1), (0, 0), (1, 1)))


def test_sums_do_not_all_vanish_in_an_integer_cast(cli):
    np.save("a.npy", np.float32([[[1, 2, 3]]]))
    cli.refuses("conv a.npy 0.1 --mode valid --cast int8 -o r.npy", saying=["rounded to 0", "--cast"])
    cli("conv a.npy 0.1 --mode valid --cast fp16 -o r.npy")
