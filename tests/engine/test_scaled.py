"""Quantised weights as values, against the formula in NumPy and ml_dtypes."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from support import windows_of

from fmtcli.dtypes import DTYPES
from fmtcli.engine import native, scaling
from fmtcli.engine.stream import load
from fmtcli.errors import FmtError
from fmtcli.files.memory import source_of_arrays
from fmtcli.index.steps import Reshape, Take, Transpose
from fmtcli.layouts.names import parse_layout
from fmtcli.layouts.packing import bind
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND
from fmtcli.values.scaled import Scaled
from fmtcli.values.value import Item, Joined, Stored

RESULTS = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
BYTES = np.arange(256, dtype=np.uint8)
CODES = {
    "float8_e4m3fn": BYTES.view(ml_dtypes.float8_e4m3fn),
    "int8": BYTES.view(np.int8),
    "uint8": BYTES,
    "int4": np.array([*range(8), *range(-8, 0)]),
    "uint4": np.arange(16),
    "uint4b8": np.arange(-8, 8),
    "float4_e2m1": BYTES[:16].view(ml_dtypes.float4_e2m1fn),
}


@pytest.fixture(autouse=True, params=["C", "NumPy"])
def engine(request, monkeypatch):
    if request.param == "NumPy":
        monkeypatch.setattr(native, "extension", None)


def stored(array):
    source = source_of_arrays("arrays", {"x": array}, True)
    return Item.stored(source, source.tensors[0]).value


def coded(codes, name):
    if DTYPES[name].bits == 8:
        return stored(codes.view(CODES[name].dtype))
    held = stored(codes[..., 0::2] | codes[..., 1::2] << 4)
    tensor = replace(held.tensor, dtype=DTYPES[name], shape=codes.shape, holder=DTYPES["uint8"])
    return Item.stored(held.source, tensor).value


def weight(name="uint4", shape=(37, 150), block=(8, 64), result="bfloat16", has_zeros=True, is_shuffled=False):
    """A value, and its elements by the formula."""
    random = np.random.default_rng(0)
    table = CODES[name].astype(np.float32)
    codes = random.choice(np.flatnonzero(np.isfinite(table)), shape).astype(np.uint8)
    blocks = [-(-size // each) for size, each in zip(shape, block)]
    scales = (random.standard_normal(blocks) * 10.0 ** random.integers(-7, 1, blocks)).astype(np.float32)
    zeros = random.integers(0, 16, blocks).astype(np.int8) * has_zeros
    numbers = [np.arange(size) // min(each, size) for size, each in zip(shape, block)]
    if is_shuffled:
        random.shuffle(numbers[-1])
    groups = stored(numbers[-1].astype(np.int32)) if is_shuffled else None
    value = Scaled(
        coded(codes, name), stored(scales), stored(zeros) if has_zeros else None, block, groups, DTYPES[result]
    )
    places = np.ix_(*numbers)
    return value, ((table[codes] - zeros[places]) * scales[places]).astype(RESULTS[result])


@pytest.mark.parametrize("result", RESULTS)
@pytest.mark.parametrize("name", CODES)
@pytest.mark.parametrize("has_zeros", [False, True])
def test_every_code_and_result(name, result, has_zeros):
    value, expected = weight(name, result=result, has_zeros=has_zeros)
    assert value.whole().tobytes() == expected.tobytes()
    assert value.elements([(36, 149), (8, 63)]).tobytes() == expected[[36, 8], [149, 63]].tobytes()


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize(
    ("shape", "block"),
    [
        ((37, 150), (1, 32)),
        ((37, 150), (37, 2**70)),
        ((37, 150), (5, 1)),
        ((3, 10, 70), (1, 4, 7)),
        ((3, 10, 70), (2, 1, 70)),
        ((2, 2500), (1, 1100)),
    ],
)
def test_windows_may_cut_through_blocks(shape, block, is_shuffled, monkeypatch):
    value, expected = weight(shape=shape, block=block, is_shuffled=is_shuffled)
    assert value.whole().tobytes() == expected.tobytes()
    with windows_of(700):
        assert value.whole().tobytes() == expected.tobytes()
        monkeypatch.setattr(scaling, "_FEW_SCALES", 0)
        assert value.whole().tobytes() == expected.tobytes()
    assert value.moved((Take.of(len(shape) - 1, range(3, 8)),)).whole().tobytes() == expected[..., 3:8].tobytes()
    last = tuple(size - 1 for size in shape)
    assert value.elements([last]).tobytes() == expected[last].tobytes()


@pytest.mark.parametrize("window", [900, 2**20])
def test_steps_and_padding(window):
    value, expected = weight("uint4b8", shape=(300, 22), block=(7, 8))
    order = np.random.default_rng(0).permutation(300)
    moved = value.moved((Take.of(0, order.tolist()), Transpose((1, 0))))
    packing = bind(parse_layout("FRACTAL_NZ").layout, ND, (22, 300), Parameters(c0=16, m0=16))
    padded = np.pad(expected[order].T.view("u2"), [(0, 10), (0, 4)])
    with windows_of(window):
        assert load(moved.flow(packing), 2).tobytes() == padded.reshape(32, 19, 16).transpose(1, 0, 2).tobytes()
        assert value.moved((Reshape((6600,)),)).whole().tobytes() == expected.tobytes()
        assert Joined((value, value), 1).whole().tobytes() == np.hstack([expected, expected]).tobytes()


@pytest.mark.parametrize("layout", ["GPTQ", "AWQ"])
@pytest.mark.parametrize("window", [900, 2**20])
def test_codes_in_the_words_of_a_scheme(layout, window):
    value, expected = weight(shape=(40, 96), block=(1, 32))
    codes = value.codes.whole().reshape(40, 96).astype(np.uint32)
    if layout == "GPTQ":
        words = sum(codes.T[lane::8] << 4 * lane for lane in range(8))
    else:
        words = sum(codes.T[:, column::8] << 4 * lane for lane, column in enumerate((0, 2, 4, 6, 1, 3, 5, 7)))
    held = stored(np.ascontiguousarray(words).view(np.int32))
    packing = bind(parse_layout(layout).layout, parse_layout("NK").layout, (40, 96), Parameters())
    tensor = replace(held.tensor, dtype=DTYPES["uint4"], shape=packing.shape, holder=DTYPES["int32"])
    value = replace(value, codes=Stored(held.source, tensor, packing))
    with windows_of(window):
        assert value.whole().tobytes() == expected.tobytes()


def one_block(codes, scale, result):
    return Scaled(stored(codes), stored(scale.reshape(1, 1)), None, codes.shape, None, DTYPES[result])


def test_scales_that_are_bare_exponents():
    scale = np.array(124, np.uint8).view(ml_dtypes.float8_e8m0fnu)
    assert one_block(np.array([[-8, 20]], np.int8), scale, "float32").whole().view("f4").tolist() == [-1, 2.5]


@pytest.mark.parametrize(("scale", "result"), [(1000, "float16"), (3e38, "float32"), (3e38, "bfloat16")])
def test_overflow_is_refused(scale, result):
    with pytest.raises(FmtError, match=f"would overflow {result}"):
        one_block(np.full((2, 64), 100, np.int8), np.array(scale, np.float32), result).whole()


def test_a_code_that_is_nan_stays_nan():
    codes = np.tile(np.array([[1, np.nan]], ml_dtypes.float8_e4m3fn), 32)
    found = one_block(codes, np.array(3, np.float32), "bfloat16").whole().view(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(found.astype(np.float32), [3, np.nan] * 32)


@pytest.mark.parametrize("group", [-1, 3])
def test_a_group_out_of_range_is_refused(group):
    value = replace(weight()[0], group_of=stored(np.full(150, group, np.int32)))
    with pytest.raises(FmtError, match=f"input 0 in group {group}, but the scales have groups 0 to 2"):
        value.whole()


def test_a_weight_may_not_become_all_zero():
    empty, tiny = (one_block(np.full((2, 64), code, np.int8), np.array(1e-12, "f4"), "float16") for code in (0, -3))
    empty.whole(), tiny.whole()
    empty.finish()
    with pytest.raises(FmtError, match="all would become 0 in float16"):
        tiny.finish()


def test_a_weight_with_no_rows():
    assert weight(shape=(0, 64))[0].whole().size == 0
