"""Mistakes that users of other converters have met."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import assert_same, counting


@pytest.fixture
def converted(cli):
    def convert(array, options):
        np.save("in.npy", array)
        cli(f"convert in.npy -o out.npy --force {options}")
        return np.load("out.npy")

    return convert


def test_c0_is_32_for_int8(converted):
    out = converted(counting((2, 33), "int8"), "--from ND --to NZ")
    assert (out.shape, out.flat[16], out.flat[32], out.flat[512]) == ((2, 1, 16, 32), 17, 34, 33)


def test_rows_are_padded(converted):
    out = converted(counting((4, 16)), "--from ND --to NZ")
    assert out.shape == (1, 1, 16, 16) and out.flat[:64].all() and not out.flat[64:].any()


def test_a_size_of_one_survives(cli, converted):
    out = converted(counting((1, 17)), "--from ND --to NZ")
    assert (out.shape, out.flat[256]) == ((2, 1, 16, 16), 17)
    cli("convert out.npy --to ND -o back.npy")
    assert_same(np.load("back.npy"), counting((1, 17)))


def test_two_c0s_of_one_file_size(cli, converted):
    assert converted(counting((2, 9), "float32"), "--from ND --to NZ").flat[8] == 9
    narrow = converted(counting((2, 9), "float32"), "--from ND --to NZ --c0 8")
    assert narrow.flat[8] == 10
    narrow.tofile("narrow.bin")
    assert "B equals A if read as FRACTAL_NZ with C0=8" in cli("diff in.npy narrow.bin --b-layout NZ", status=1).out


def test_groups_do_not_overwrite_each_other(converted):
    out = converted(counting((17, 1, 1, 1)), "--from NCHW --to FRACTAL_Z --groups 17")
    assert (out.shape, out.flat[0], out.flat[256]) == ((2, 1, 16, 16), 1, 17)


def test_groups_forgotten_on_the_way_back(cli, converted):
    converted(counting((16, 1, 3, 3)), "--from NCHW --to FRACTAL_Z --groups 16 --no-record")
    unpack = "convert out.npy --from FRACTAL_Z --to NCHW --origin-shape 16,1,3,3 -q --force"
    cli.refuses(unpack, saying="--groups 16")
    assert not cli(unpack + " --groups 16").err


def test_cropping_follows_the_origins_axis_order(cli, converted):
    converted(counting((1, 7, 7, 32)), "--from NHWC --to NC1HWC0")
    cli("convert out.npy --to NCHW -o back.npy")
    assert_same(np.load("back.npy"), counting((1, 7, 7, 32)).transpose(0, 3, 1, 2))


def test_batch_axes_are_not_merged(cli, converted):
    converted(counting((2, 3, 5, 20)), "--from ND --to NZ")
    cli("convert out.npy --to ND -o back.npy")
    assert_same(np.load("back.npy"), counting((2, 3, 5, 20)))


def test_a_transpose_is_undone_on_the_way_back(cli, converted):
    assert converted(counting((1, 2, 2)), "--from ND --perm 0,2,1 --to NZ").flat[[0, 1, 16, 17]].tolist() == [
        1,
        3,
        2,
        4,
    ]
    cli("convert out.npy --to origin -o back.npy")
    assert_same(np.load("back.npy"), counting((1, 2, 2)))


def test_converting_twice_is_refused(cli, converted):
    converted(counting((4, 4)), "--from ND --to NZ")
    cli.refuses("convert out.npy --from ND --to NZ", saying=["FRACTAL_NZ, not ND", "--ignore-record"])


def test_axes_are_not_simply_reversed(converted):
    out = converted(counting((2, 2, 1, 2)), "--from HWCN --to NCHW")
    assert (out.shape, out.ravel().tolist()) == ((2, 1, 2, 2), [1, 3, 5, 7, 2, 4, 6, 8])


def test_the_depth_multiplier_counts(converted):
    out = converted(counting((1, 1, 2, 2)), "--from HWCN --to NCHW --depthwise keras")
    assert (out.shape, out.ravel().tolist()) == ((4, 1, 1, 1), [1, 2, 3, 4])


def test_bfloat16_saved_by_numpy(converted):
    out = converted(np.array([[1, -2, 0.5]], ml_dtypes.bfloat16), "--from ND --to NZ")
    assert out.itemsize == 2 and out.view("u2").ravel().tolist() == [0x3F80, 0xC000, 0x3F00] + [0] * 253


def test_a_transposed_view_is_not_scrambled(cli):
    np.save("view.npy", counting((2, 3)).T)
    cli("convert view.npy -o view.safetensors")
    assert load_file("view.safetensors")["view"].ravel().tolist() == [1, 4, 2, 5, 3, 6]


def test_metadata_survives(cli):
    save_file({"w": counting((2, 3))}, "m.safetensors", {"format": "pt", "note": "kept"})
    cli("convert m.safetensors --from ND --to NZ -o out.safetensors")
    with safe_open("out.safetensors", "np") as file:
        assert file.metadata().items() >= {"format": "pt", "note": "kept"}.items()


def test_a_short_payload_is_an_error(cli):
    Path("short.bin").write_bytes(bytes(100))
    cli.refuses("convert short.bin --from ND --to NZ --dtype fp16 --shape 8,8", saying=["100 bytes", "128"])
