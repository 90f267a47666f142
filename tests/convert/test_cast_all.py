"""--cast-all, against NumPy's and ml_dtypes' own casts."""

import ml_dtypes
import numpy as np
import oracle
import pytest
from safetensors.numpy import save_file
from support import assert_same, raw_safetensors

import fmtcli

RANDOM = np.random.default_rng(0)
W, BIAS = RANDOM.normal(size=(20, 24)).astype("f4"), RANDOM.normal(size=20).astype("f4")
FLOATS = {"w": W, "bias": BIAS, "scalar": np.array(0.1), "half": W.astype("f2"), "empty": np.zeros((0, 3), "f4")}
OTHERS = {"ids": np.array([2**40 + 1, -1]), "mask": np.array([True, False]), "phase": np.array([0.1 + 0.2j], "c8")}


def assert_holds(expected):
    with np.load("o.npz") as found:
        assert sorted(found) == sorted(expected)
        for name, tensor in expected.items():
            assert_same(found[name], tensor)


def nz(matrix, **parameters):
    return oracle.pack(matrix, "ND", "FRACTAL_NZ", **parameters)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_every_float_is_cast_and_nothing_else(cli, dtype):
    np.savez("m.npz", **FLOATS, **OTHERS)
    cli("convert m.npz -o o.npz --verify --cast-all", dtype)
    assert_holds({name: tensor.astype(dtype) for name, tensor in FLOATS.items()} | OTHERS)


def test_to_bfloat16_and_back():
    save_file({"w": W, "bias": BIAS}, "m.safetensors")
    fmtcli.convert_file("m.safetensors", "b.safetensors", cast_all="bf16")
    rounded = {"w": W.astype(ml_dtypes.bfloat16), "bias": BIAS.astype(ml_dtypes.bfloat16)}
    assert raw_safetensors("b.safetensors") == {name: ("BF16", it.shape, it.tobytes()) for name, it in rounded.items()}
    fmtcli.convert_file("b.safetensors", "o.npz", cast_all="fp32")
    assert_holds({name: tensor.astype("f4") for name, tensor in rounded.items()})


def test_tensors_that_are_not_chosen_are_cast_and_not_moved(cli):
    np.savez("m.npz", w=W, table=W, bias=BIAS)
    cli("convert m.npz -o o.npz --from ND --to NZ --tensor w --cast-all fp16 --verify")
    assert_holds({"w": nz(W.astype("f2")), "table": W.astype("f2"), "bias": BIAS.astype("f2")})


def test_c0_follows_the_new_type(cli):
    save_file({"w": W}, "m.safetensors")
    cli("convert m.safetensors -o o.safetensors --from ND --to NZ --cast-all float8_e4m3fn")
    expected = nz(W.astype(ml_dtypes.float8_e4m3fn), c0=32)
    assert raw_safetensors("o.safetensors") == {"w": ("F8_E4M3", expected.shape, expected.tobytes())}


@pytest.mark.parametrize(
    "own", [{"tensor": "w", "cast": "fp64"}, {"rules": [{"match": "w", "cast": "fp64"}]}], ids=["option", "rule"]
)
def test_a_tensor_keeps_a_cast_of_its_own(own):
    np.savez("m.npz", w=W, bias=BIAS)
    fmtcli.convert_file("m.npz", "o.npz", cast_all="fp16", **own)
    assert_holds({"w": W.astype("f8"), "bias": BIAS.astype("f2")})


def test_renamed_split_and_joined_tensors_are_cast():
    np.savez("m.npz", a=W, b=-W, fused=W, old=BIAS)
    rules = [
        {"concat": ["a", "b"], "rename": "ab"},
        {"match": "fused", "split": ["top", "bottom"]},
        {"match": "old", "rename": "new"},
    ]
    fmtcli.convert_file("m.npz", "o.npz", rules=rules, cast_all="fp16", verify=True)
    half = W.astype("f2")
    assert_holds({"ab": np.vstack([half, -half]), "top": half[:10], "bottom": half[10:], "new": BIAS.astype("f2")})


def test_a_packed_tensor_keeps_its_layout_and_its_record(cli):
    np.savez("m.npz", w=W, bias=BIAS)
    cli("convert m.npz -o packed.npz --from ND --to NZ")
    cli("convert packed.npz -o o.npz --cast-all fp16")
    assert_holds({"w": nz(W.astype("f2")), "bias": BIAS.astype("f2")})
    assert_same(fmtcli.load("o.npz", "w"), W.astype("f2"))


def test_a_type_without_a_name_must_be_named_or_excluded(cli):
    bits = W.astype(ml_dtypes.bfloat16)
    np.savez("m.npz", w=bits.view("V2"), bias=BIAS)
    cli.refuses("convert m.npz -o o.npz --cast-all fp16", saying="give --dtype, or --exclude it")
    cli("convert m.npz -o o.npz --cast-all fp16 --exclude w")
    assert_holds({"w": bits.view("V2"), "bias": BIAS.astype("f2")})
    cli("convert m.npz -f -o o.npz --cast-all fp16 --dtype bf16")
    assert_holds({"w": bits.astype("f2"), "bias": BIAS.astype("f2")})


def test_a_file_without_floats_is_refused(cli):
    np.savez("m.npz", **OTHERS)
    cli.refuses("convert m.npz -o o.npz --cast-all fp16", saying="--cast-all acts on no tensor")


def test_overflow_in_a_tensor_that_is_not_chosen_is_refused(cli):
    np.savez("m.npz", w=W, bias=np.float32([1, 70000]))
    cli.refuses("convert m.npz -o o.npz --from ND --to NZ --cast-all fp16", saying=["'bias'", "float16"])


def test_only_float_types_are_taken(cli):
    np.savez("m.npz", w=W)
    cli.refuses("convert m.npz -o o.npz --cast-all int8", saying=["not to int8", "use --cast"])
