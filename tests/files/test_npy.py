"""NumPy's .npy files."""

import numpy as np
import oracle
import pytest
from containers import PACKED, TO_5HD, loaded
from support import FILES, A, assert_same, raw_safetensors


@pytest.mark.parametrize("name", ["c_order", "fortran", "big_endian", "version2", "version3"])
@pytest.mark.parametrize("output", ["out.npy", "out.safetensors"])
def test_npy_variants_give_the_same_result(cli, name, output):
    cli(TO_5HD, FILES / f"{name}.npy", "-o", output)
    assert_same(loaded(output), PACKED)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_big_endian_complex_numbers_keep_their_parts_in_order(cli, dtype):
    numbers = (A - 2j * A).astype(dtype)
    np.save("in.npy", numbers.astype(">" + dtype))
    cli(TO_5HD, "in.npy", "-o", "out.npy")
    assert_same(np.load("out.npy"), oracle.pack(numbers, "NCHW", "NC1HWC0"))


@pytest.mark.parametrize(("name", "width"), [("bf16", 2), ("fp8_e4m3fn", 1), ("fp8_e5m2", 1), ("special_bits", 4)])
def test_every_bit_is_kept(cli, name, width):
    bits = np.frombuffer((FILES / f"{name}.npy").read_bytes()[-120 * width :], f"u{width}").reshape(A.shape)
    cli(TO_5HD, FILES / f"{name}.npy", "-o", "out.npy")
    assert_same(np.load("out.npy").view(bits.dtype), oracle.pack(bits, "NCHW", "NC1HWC0", c0=32 if width == 1 else 16))


def test_an_unnamed_type_is_never_guessed(cli):
    cli.refuses(TO_5HD, FILES / "bf16.npy", "-o", "out.safetensors", saying="--dtype")
    cli(TO_5HD, FILES / "bf16.npy", "--dtype", "bf16", "-o", "named.npy")
    assert "give --dtype bfloat16" in cli("convert named.npy --to origin -o first.npy -q").err
    cli("convert named.npy --to origin -o out.safetensors")
    assert raw_safetensors("out.safetensors")["named"] == ("BF16", A.shape, (FILES / "bf16.npy").read_bytes()[-240:])


def saved_as(descr, data, shape):
    with open("w.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
        file.write(data)


def test_byte_swapped_bfloat16(cli):
    saved_as(">V2", bytes.fromhex("3f80 c000"), (2,))
    cli("convert w.npy --dtype bf16 --cast f32 -o out.npy --verify")
    assert np.load("out.npy").tolist() == [1, -2]
    saved_as(">V4", bytes(8), (2,))
    cli.refuses("convert w.npy -o out.bin", saying="big-endian")


@pytest.mark.parametrize("order", "<>")
def test_the_complex32_of_ml_dtypes(cli, order):
    parts = np.arange(8, dtype="f2").reshape(2, 2, 2)
    saved_as(order + "c4", parts.astype(order + "f2").tobytes(), (2, 2))
    assert cli("convert w.npy --perm 1,0 -o out.bin --verify --json").json["tensors"][0]["dtype"] == "complex32"
    assert np.fromfile("out.bin", "f2").tolist() == parts.transpose(1, 0, 2).ravel().tolist()
