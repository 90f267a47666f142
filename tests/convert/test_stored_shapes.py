"""Packed tensors with the shapes that their producers save, and --origin-shape whole."""

import h5py
import numpy as np
import oracle
import pytest
from support import assert_same, counting, noise

import fmtcli
from fmtcli import FmtError

MATRICES = counting((2, 20, 30))
NZ = oracle.pack(MATRICES, "ND", "FRACTAL_NZ")


def save(name, array):
    if name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file.create_dataset("x", data=array, chunks=True, compression="gzip")
    else:
        np.save(name, np.asfortranarray(array) if name.startswith("fortran") else array)


@pytest.mark.parametrize("name", ["c.npy", "fortran.npy", "chunked.h5"])
@pytest.mark.parametrize("shape", [(2, 2, 32, 16), (2048,), (1, 2, 2, 2, 16, 16), (4, 512), (1, 4, 32, 16), (2048, 1)])
def test_merged_axes_are_read_with_a_note(cli, name, shape):
    save(name, NZ.reshape(shape))
    described = f"{name} --from NZ --origin-shape 2,20,30"
    noted = "is read as 2,2,2,16,16" in cli(f"convert {described} --to ND --verify -o out.npy").err
    assert noted == (shape != NZ.shape)
    assert_same(np.load("out.npy"), MATRICES)
    assert_same(fmtcli.convert(np.asfortranarray(NZ.reshape(shape)), "NZ", "ND", origin_shape=(2, 20, 30)), MATRICES)
    cli(f"convert {described} --verify -o recorded.h5")
    with h5py.File("recorded.h5") as file:
        assert_same(next(iter(file.values()))[...], NZ)
    cli("diff out.npy recorded.h5")
    cli(f"diff out.npy {name} --b-layout NZ")


def test_a_flat_tensor_of_mnn():
    flat = np.zeros(16, "f4")
    flat[::4] = 1, 2, 3, 4
    assert_same(fmtcli.convert(flat, "NC4HW4", "NCHW", origin_shape=(1, 1, 2, 2)), counting((1, 1, 2, 2), "f4"))


def test_c0_comes_from_a_last_axis_that_was_not_merged(cli):
    array = noise((32, 32), "f4")
    np.save("x.npy", oracle.pack(array, "ND", "FRACTAL_NZ", c0=8).reshape(1, 4, 32, 8))
    assert "8, from the stored shape" in cli("convert x.npy --from NZ --to ND --origin-shape 32,32 -o out.npy").err
    assert_same(np.load("out.npy"), array)


@pytest.mark.parametrize("c0", [16, 256])
def test_a_last_axis_that_could_be_c0_or_merged_is_refused_until_c0_is_given(c0):
    array = noise((256, 256))
    stored = fmtcli.convert(array, "ND", "NZ", c0=c0).reshape(16, 16, 256)
    with pytest.raises(FmtError, match="FRACTAL_NZ:c0=16"):
        fmtcli.convert(stored, "NZ", "ND", origin_shape=array.shape)
    assert_same(fmtcli.convert(stored, "NZ", "ND", origin_shape=array.shape, c0=c0), array)


@pytest.mark.parametrize(
    ("shape", "origin_shape", "cause"),
    [
        ((32, 16), (32, 16), "more likely plain"),
        ((1, 64, 128), (64, 128), "more likely plain"),
        ((64, 128), (2, 32, 128), "more likely plain"),
        ((8, 64), (32, 16), "does not fit"),
    ],
)
def test_other_shapes_of_the_right_size_stay_refused(shape, origin_shape, cause):
    with pytest.raises(FmtError, match=cause):
        fmtcli.convert(noise(shape), "NZ", "ND", origin_shape=origin_shape)


def test_flat_tensors_of_a_file_are_chosen_where_none_has_the_layouts_rank(cli):
    np.savez("flat.npz", a=NZ.ravel(), b=NZ.reshape(128, 16), bias=counting((30,)))
    cli("convert flat.npz --from NZ:c0=16 --to ND --origin-shape 2,20,30 -o out.npz")
    with np.load("out.npz") as out:
        assert_same(np.stack([out["a"], out["b"]]), np.stack([MATRICES] * 2))
        assert out["bias"].shape == (30,)


@pytest.mark.parametrize("shape", [(1, 8), (16, 20)])
def test_bytes_of_4_byte_types_need_no_c0_where_8_does_not_fit(cli, shape):
    oracle.pack(counting(shape, "f4"), "ND", "FRACTAL_NZ").tofile("x.bin")
    cli(f"convert x.bin --dtype float32 --from NZ --to ND -o out.npy --origin-shape {shape[0]},{shape[1]}")
    assert_same(np.load("out.npy"), counting(shape, "f4"))


def test_no_refusal_where_both_c0s_read_alike(cli):
    counting((16,), "f4").tofile("x.bin")
    assert "warning" not in cli("convert x.bin --dtype f32 --from 5HD --to NCHW --origin-shape 1,16,1,1 -o o.npy").err


def test_whole_unpacks_a_checkpoint_of_many_shapes(cli):
    plain = {"a": noise((32, 48)), "b": noise((2, 16, 32)), "bias": noise((48,))}
    np.savez("m.npz", **{k: oracle.pack(v, "ND", "FRACTAL_NZ") if v.ndim > 1 else v for k, v in plain.items()})
    assert "warning" not in cli("convert m.npz --from NZ --to ND --origin-shape whole -o out.npz").err
    with np.load("out.npz") as out:
        for name, array in plain.items():
            assert_same(out[name], array)


@pytest.mark.parametrize(
    ("layout", "word", "stored", "logical"),
    [
        ("NC1HWC0", "NHWC", (2, 3, 4, 5, 8), (2, 4, 5, 24)),
        ("NDC1HWC0", "NCHW", (2, 1, 3, 4, 5, 8), (2, 24, 4, 5)),
        ("C1HWC0", "HWCN", (2, 3, 3, 16), (3, 3, 1, 32)),
        ("nZ", "ND", (2, 3, 16, 8), (16, 48)),
        ("NZ:m0=32", "ND", (2, 2, 32, 16), (64, 32)),
        ("k/8,(n k%8)", "NK", (3, 40), (5, 24)),
        ("...,n/2,(k n%2)", "KN", (2, 3, 10), (2, 5, 6)),
    ],
)
def test_whole_is_all_that_is_stored(layout, word, stored, logical):
    array = noise(stored)
    result = fmtcli.convert(array, layout, word, origin_shape="whole")
    assert_same(result, fmtcli.convert(array, layout, word, origin_shape=logical))


@pytest.mark.parametrize(
    ("layout", "word", "stored", "cause"),
    [
        ("FRACTAL_Z", "NCHW", (9, 1, 16, 16), "does not settle"),
        ("(m k/4),k%4", "MK", (6, 4), "does not settle"),
        ("NZ", "ND", (2, 2, 32, 16), "m0=32"),
        ("NZ", "ND", (2, 32, 16), "no merged axes"),
        ("k/8,(n k%8)", "KN", (3, 41), "no KN tensor"),
        ("NDC1HWC0", "NCHW", (1, 2, 1, 1, 1, 16), "no NCHW tensor"),
    ],
)
def test_whole_is_refused_where_the_stored_shape_leaves_a_doubt(layout, word, stored, cause):
    with pytest.raises(FmtError, match=cause):
        fmtcli.convert(noise(stored), layout, word, origin_shape="whole")


def test_whole_contradicts_a_record_of_a_padded_tensor(cli):
    np.save("x.npy", MATRICES)
    cli("convert x.npy --from ND --to NZ -o nz.npy")
    cli.refuses("convert nz.npy --to ND --origin-shape whole", saying="contradicts its record")


@pytest.mark.parametrize(
    ("layout", "c0", "shape", "stored"),
    [("NC1HWC0", 8, (1, 16, 2, 2), (1, 2, 2, 16)), ("NC1HWC2", 16, (1, 32, 1, 2), (1, 2, 1, 32))],
)
def test_a_merged_last_axis_is_not_taken_for_c0_where_the_real_c0_is_no_default(layout, c0, shape, stored):
    array = counting(shape, "f4")
    merged = oracle.pack(array, "NCHW", "NC1HWC0", c0=c0).reshape(stored)
    with pytest.raises(FmtError, match=f"{layout}:c0={c0}"):
        fmtcli.convert(merged, layout, "NCHW", origin_shape=shape)
    assert_same(fmtcli.convert(merged, f"{layout}:c0={c0}", "NCHW", origin_shape=shape), array)
