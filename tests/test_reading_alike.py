"""Under the same describing options, every command reads each tensor of a file as the same logical values."""

import re
import shutil
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import oracle
import pytest
from safetensors.numpy import save_file
from support import dump_named

import fmtcli


def values(shape, dtype="float16", least=-100, most=100):
    """Whole numbers, which are exact in every type that is used here."""
    return np.random.default_rng(shape).integers(least, most, shape, endpoint=True).astype(dtype)


SQUARE, MATRIX, BIAS = values((32, 32)), values((20, 40)), values((32,))
KERNEL = values((8, 3, 2, 2))
BFLOAT = MATRIX.astype(ml_dtypes.bfloat16)
INT4 = values((20, 72), "int8", -8, 7).astype(ml_dtypes.int4)
UINT4 = values((16, 24), "uint8", 0, 15).astype(ml_dtypes.uint4)
POSITIONS = values((3, 6), "int64")


def nz(matrix, **parameters):
    return oracle.pack(matrix, "ND", "FRACTAL_NZ", **parameters)


@dataclass(frozen=True)
class Situation:
    path: str
    options: dict  # by their Python names
    described: dict  # the logical values of the tensors that the options or a record are for
    others: dict = field(default_factory=dict)  # those of the tensors beside them
    is_packed: bool = True

    @property
    def expected(self):
        return self.described | self.others

    def flags(self, **renamed):
        """The options for a command line. A command may have its own name for some."""
        words = []
        for name, value in self.options.items():
            words.append("--" + ({"src": "from"} | renamed).get(name, name).replace("_", "-"))
            if value is not True:
                words.append(",".join(map(str, value)) if isinstance(value, tuple) else value)
        return words


def archive(stored, logical, others, is_packed=True, **options):
    np.savez("in.npz", **others, w=stored)
    return Situation("in.npz", options, {"w": logical}, others, is_packed)


def lone(stored, logical, is_packed=True, **options):
    np.save("w.npy", stored)
    return Situation("w.npy", options, {"w": logical}, is_packed=is_packed)


def raw(stored, logical, is_packed=True, **options):
    stored.tofile("w.bin")
    return Situation("w.bin", options, {"w": logical}, is_packed=is_packed)


def recorded(logical, others, conversion, **options):
    save_file({"w": logical, **others}, "plain.safetensors")
    fmtcli.convert_file("plain.safetensors", "in.safetensors", tensor="w", **conversion)
    return Situation("in.safetensors", options, {"w": logical}, others)


def dump(prefix, **options):
    path = dump_named(prefix)
    shutil.copy(path, path.name)
    with np.load(f"{path}.expected.npz") as expected:
        return Situation(
            path.name, options, {name: expected[name] for name in expected if re.fullmatch(r"\w+put\d+", name)}
        )


def two_weights():
    other = values((20, 40), least=0)
    np.savez("in.npz", w=nz(MATRIX), bias=BIAS, v=nz(other))
    return Situation("in.npz", NZ, {"w": MATRIX, "v": other}, {"bias": BIAS})


def recorded_beside_unrecorded():
    others = {"v": nz(MATRIX[::-1]), "bias": BIAS}
    path = recorded(MATRIX, others, TO_NZ).path
    return Situation(path, NZ, {"w": MATRIX, "v": MATRIX[::-1]}, {"bias": BIAS})


def record_ignored(logical, is_packed, **options):
    path = recorded(MATRIX, {"bias": BIAS}, TO_NZ).path
    return Situation(path, {"ignore_record": True, **options}, {"w": logical}, {"bias": BIAS}, is_packed)


NZ, TO_NZ = {"src": "NZ", "origin_shape": (20, 40)}, {"src": "ND", "dst": "NZ"}
WHOLE = np.pad(MATRIX, [(0, 12), (0, 8)])
OF_KERNEL = {"origin": "NCHW", "origin_shape": KERNEL.shape}
FZ, GROUPED = oracle.pack(KERNEL, "NCHW", "FRACTAL_Z"), oracle.pack(KERNEL, "NCHW", "FRACTAL_Z", groups=4)
BLOCKED = oracle.pack(KERNEL, "NCHW", "NC1HWC0")
BESIDE = {"bias": BIAS}
WORDS = oracle.in_words(INT4.astype("int8"), 4, "int32")
NZ_WORDS = oracle.in_words(nz(INT4.astype("int8"), c0=64), 4, "int32")
NZ_INT4 = {"src": "NZ", "origin_shape": INT4.shape, "dtype": "int4"}
SHORT = values((19, 3))  # the axes C and H
SHORT_BLOCKED = oracle.pack(SHORT.reshape(1, 19, 3, 1), "NCHW", "NC1HWC0")
OF_SHORT = {"src": "NC1HWC0", "origin": "NCHW", "origin_shape": SHORT.shape, "reshape_type": "CH"}

MATRICES = {
    "no options": lambda: archive(MATRIX, MATRIX, BESIDE, is_packed=False),
    "packed alone": lambda: lone(nz(MATRIX), MATRIX, **NZ),
    "packed beside a bias": lambda: archive(nz(MATRIX), MATRIX, BESIDE, **NZ),
    "packed beside a plain matrix": lambda: archive(nz(MATRIX), MATRIX, {"table": SQUARE}, **NZ),
    "two packed beside a bias": two_weights,
    "merged axes alone": lambda: lone(nz(SQUARE).reshape(2, 32, 16), SQUARE, src="NZ", origin_shape=(32, 32)),
    "merged axes beside a bias": lambda: archive(
        nz(SQUARE).reshape(2, 32, 16), SQUARE, BESIDE, src="NZ", origin_shape=(32, 32)
    ),
    "flat beside a bias": lambda: archive(nz(MATRIX).ravel(), MATRIX, BESIDE, **NZ),
    "whole beside a bias": lambda: archive(nz(MATRIX), WHOLE, BESIDE, src="NZ", origin_shape="whole"),
    "c0 beside a bias": lambda: archive(nz(MATRIX, c0=8), MATRIX, BESIDE, **NZ, c0=8),
    "recorded beside plain": lambda: recorded(MATRIX, {"bias": BIAS, "table": SQUARE}, TO_NZ),
    "recorded and described": lambda: recorded(MATRIX, BESIDE, TO_NZ, **NZ),
    "recorded with its shape given": lambda: recorded(MATRIX, BESIDE, TO_NZ, origin_shape=(20, 40)),
    "recorded beside unrecorded": recorded_beside_unrecorded,
    "record ignored": lambda: record_ignored(nz(MATRIX), is_packed=False),
    "record overruled": lambda: record_ignored(WHOLE, is_packed=True, src="NZ", origin_shape=(32, 48)),
    "raw plain": lambda: raw(MATRIX, MATRIX, is_packed=False, dtype="fp16", shape=(20, 40)),
    "raw packed": lambda: raw(nz(MATRIX), MATRIX, **NZ, dtype="fp16"),
    "raw whole": lambda: raw(nz(MATRIX), WHOLE, src="NZ", origin_shape="whole", shape=(3, 2, 16, 16), dtype="fp16"),
    "raw int4": lambda: raw(NZ_WORDS, INT4, **NZ_INT4),
    "V2 alone": lambda: lone(BFLOAT.view("V2"), BFLOAT, is_packed=False, dtype="bf16"),
    "V2 beside float16 and uint16": lambda: archive(
        BFLOAT.view("V2"), BFLOAT, {"bias": BIAS, "ids": values((5,), "uint16", 0)}, is_packed=False, dtype="bf16"
    ),
    "V2 packed beside a bias": lambda: archive(nz(BFLOAT).view("V2"), BFLOAT, BESIDE, **NZ, dtype="bf16"),
    "uint16 alone": lambda: lone(BFLOAT.view("u2"), BFLOAT, is_packed=False, dtype="bf16"),
    "uint16 beside float16": lambda: archive(BFLOAT.view("u2"), BFLOAT, BESIDE, is_packed=False, dtype="bf16"),
    "uint16 packed beside float16": lambda: archive(nz(BFLOAT).view("u2"), BFLOAT, BESIDE, **NZ, dtype="bf16"),
    "uint16 packed beside uint16": lambda: archive(
        nz(BFLOAT).view("u2"), BFLOAT, {"ids": values((5,), "uint16", 0)}, **NZ, dtype="bf16"
    ),
    "int4 alone": lambda: lone(WORDS, INT4, is_packed=False, dtype="int4"),
    "int4 beside int64": lambda: archive(WORDS, INT4, {"positions": POSITIONS}, is_packed=False, dtype="int4"),
    "int4 packed beside int64": lambda: archive(NZ_WORDS, INT4, {"positions": POSITIONS}, **NZ_INT4),
    "int4 packed beside int32": lambda: archive(NZ_WORDS, INT4, {"bias": values((20,), "int32")}, **NZ_INT4),
    "GPTQ beside its group indices": lambda: archive(
        oracle.quantised("GPTQ", UINT4.astype("uint8")),
        UINT4,
        {"g_idx": values((16,), "int32", 0), "scales": values((2, 24))},
        src="GPTQ",
        origin="KN",
        origin_shape=UINT4.shape,
        dtype="uint4",
    ),
    "short rank alone": lambda: lone(SHORT_BLOCKED, SHORT, **OF_SHORT),
    "short rank beside a bias": lambda: archive(SHORT_BLOCKED, SHORT, BESIDE, **OF_SHORT),
    "dump of matrices": lambda: dump("BatchMatMul"),
    "dump of an image": lambda: dump("Relu"),
    "dump of a volume": lambda: dump("Conv3D"),
    "dump with groups": lambda: dump("TransData"),
}
KERNELS = {  # which `conv` can read too
    "plain kernel": lambda: archive(KERNEL, KERNEL, BESIDE, is_packed=False, src="NCHW"),
    "FRACTAL_Z beside a bias": lambda: archive(FZ, KERNEL, BESIDE, src="FRACTAL_Z", **OF_KERNEL),
    "grouped alone": lambda: lone(GROUPED, KERNEL, src="FRACTAL_Z", groups=4, **OF_KERNEL),
    "grouped beside a bias": lambda: archive(GROUPED, KERNEL, BESIDE, src="FRACTAL_Z", groups=4, **OF_KERNEL),
    "grouped and recorded": lambda: recorded(KERNEL, BESIDE, {"src": "NCHW", "dst": "FRACTAL_Z", "groups": 4}),
    "grouped and raw": lambda: raw(GROUPED, KERNEL, src="FRACTAL_Z", groups=4, dtype="fp16", **OF_KERNEL),
    "blocked beside a plain kernel": lambda: archive(BLOCKED, KERNEL, {"k": KERNEL[:2]}, src="NC1HWC0", **OF_KERNEL),
    "V2 kernel": lambda: lone(
        KERNEL.astype(BFLOAT.dtype).view("V2"), KERNEL.astype(BFLOAT.dtype), is_packed=False, dtype="bf16"
    ),
    "uint16 kernel": lambda: lone(
        FZ.astype(BFLOAT.dtype).view("u2"), KERNEL.astype(BFLOAT.dtype), src="FRACTAL_Z", dtype="bf16", **OF_KERNEL
    ),
    "int4 kernel": lambda: lone(
        oracle.in_words(values((4, 3, 2, 2), "int8", -8, 7), 4),
        values((4, 3, 2, 2), "int8", -8, 7).astype(INT4.dtype),
        is_packed=False,
        dtype="int4",
    ),
}
SITUATIONS = MATRICES | KERNELS


def assert_values(found, expected):
    np.testing.assert_array_equal(np.asarray(found).astype("f8"), expected.astype("f8"), strict=True)


def by_name(entries, situation):
    """The one tensor of a file need not have a name."""
    names = [entry["name"] for entry in entries] if len(entries) > 1 else situation.expected
    found = dict(zip(names, entries))
    assert found.keys() == situation.expected.keys()
    return found


@pytest.mark.parametrize("name", SITUATIONS)
def test_convert(cli, name):
    situation = SITUATIONS[name]()
    unpacking = ["--to", "origin"] if situation.is_packed else []
    cli("convert -o out.npz", situation.path, *situation.flags(), *unpacking)
    with np.load("out.npz") as output:
        for tensor, expected in situation.expected.items():
            found = output[tensor]
            if expected.dtype in (INT4.dtype, UINT4.dtype):
                expected = oracle.in_words(expected.astype("int8"), 4, found.dtype)
            assert (found.shape, found.tobytes()) == (expected.shape, expected.tobytes())
            assert found.dtype == expected.dtype or found.dtype.kind == expected.dtype.kind == "V"


@pytest.mark.parametrize("name", SITUATIONS)
def test_inspect(cli, name):
    situation = SITUATIONS[name]()
    listed = by_name(cli("inspect --stats --json", situation.path, *situation.flags()).json["tensors"], situation)
    for tensor, expected in situation.expected.items():
        found, numbers = listed[tensor], expected.astype("f8")
        assert (found["dtype"], tuple(found["origin_shape"] or found["shape"])) == (expected.dtype.name, expected.shape)
        assert (found["min"], found["max"], found["zeros"]) == (numbers.min(), numbers.max(), (numbers == 0).sum())
        assert found["mean"] == pytest.approx(numbers.mean())


@pytest.mark.parametrize("name", SITUATIONS)
def test_show(cli, name):
    situation = SITUATIONS[name]()
    shown = by_name(cli("show --json --tensor '*'", situation.path, *situation.flags()).json["tensors"], situation)
    for tensor, expected in situation.expected.items():
        assert shown[tensor]["dtype"] == expected.dtype.name
        assert_values(shown[tensor]["values"], expected)


@pytest.mark.parametrize("name", SITUATIONS)
def test_load(name):
    """Options must fit a tensor that is named in full, so only those that they are for are loaded."""
    situation = SITUATIONS[name]()
    for tensor, expected in situation.described.items():
        chosen = tensor if len(situation.expected) > 1 else None
        assert_values(fmtcli.load(situation.path, chosen, **situation.options), expected)


@pytest.mark.parametrize("side", "ab")
@pytest.mark.parametrize("name", SITUATIONS)
def test_diff(cli, name, side):
    """The other side is float64, which no --dtype here can name, and has one wrong element in each tensor."""
    situation = SITUATIONS[name]()
    other = {tensor: expected.astype("f8") for tensor, expected in situation.expected.items()}
    for array in other.values():
        array[(-1,) * array.ndim] += 1
    np.savez("other.npz", **other)
    paths = [situation.path, "other.npz"][:: 1 if side == "a" else -1]
    outcome = cli("diff --json --atol 0", *paths, *situation.flags(src=f"{side}_layout"), status=1)
    for tensor, found in by_name(outcome.json["tensors"], situation).items():
        assert (found["elements"], found["mismatches"], found["max_abs_error"]) == (other[tensor].size, 1, 1)


@pytest.mark.parametrize("name", KERNELS)
def test_conv(cli, name):
    """Each image of the input is a single 1, so each element of the result is one of the weight's, or zero."""
    situation = SITUATIONS[name]()
    weight = situation.described["w"]
    groups = 4 if "grouped" in name else 1
    count, channels, *window = weight.shape
    np.save("x.npy", np.eye(groups * weight[0].size).reshape(-1, groups * channels, *window))
    chosen = ["--weight-tensor", "w"] if situation.others else []
    flags = situation.flags(src="weight_layout", origin_shape="weight_shape")
    cli("conv x.npy -o y.npy", situation.path, *flags, *chosen)
    by_group = np.load("y.npy").reshape(groups, weight[0].size, count)
    assert_values(by_group.sum(axis=0).T.reshape(weight.shape), weight)
