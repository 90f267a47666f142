"""The strided copy against NumPy's own, and the C extension's checks of its arguments."""

import math
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ENVIRONMENT, ROOT, noise, process

import fmtcli
from fmtcli.engine import native
from fmtcli.engine.kernel import plan_copy
from fmtcli.engine.narrow import gather, spread
from fmtcli.engine.regions import File
from fmtcli.engine.tiles import Axis

needs_extension = pytest.mark.skipif(native.extension is None, reason="the C extension is not in use")
SIZES = st.sampled_from([1, 2, 3, 5, 8, 9, 15, 16, 17, 31, 33, 64, 100, 257, 1030, 4100, 70_001])


def laid_out(shape, itemsize, order, gaps, signs):
    """Strides that visit the axes in `order`, innermost first; the first element's offset; and the bytes spanned."""
    strides, extent = [0] * len(shape), itemsize
    for axis in order:
        strides[axis] = signs[axis] * (extent + gaps[axis])
        extent += (shape[axis] - 1) * abs(strides[axis])
    return strides, -sum((size - 1) * stride for size, stride in zip(shape, strides) if stride < 0), extent


@st.composite
def shapes(draw):
    shape = []
    for size in draw(st.lists(SIZES, min_size=2, max_size=5)):
        if math.prod(shape) * size < 200_000:
            shape.append(size)
    return shape


@settings(max_examples=600)
@given(shape=shapes(), itemsize=st.sampled_from([1, 1, 1, 2, 2, 2, 4, 4, 8, 3, 6, 9, 16, 18, 32, 36]), data=st.data())
def test_any_strides_are_copied_and_nothing_else_is_touched(shape, itemsize, data):
    def side(signs):
        order = data.draw(st.permutations(range(len(shape))))
        gaps = [data.draw(st.sampled_from([0, 0, 0, 0, 1, 2 * itemsize])) for _ in shape]
        return laid_out(shape, itemsize, order, gaps, [data.draw(st.sampled_from(signs)) for _ in shape])

    (from_strides, start, from_size), (to_strides, _, to_size) = side([1, 1, 1, 1, -1, 0]), side([1])
    # Neither buffer has a spare byte, so AddressSanitizer sees any step outside.
    source, found = noise((from_size,), "u1"), np.full(to_size, 0xA5, np.uint8)
    expected, element = found.copy(), f"V{itemsize}"
    np.ndarray(shape, element, expected, 0, to_strides)[...] = np.ndarray(shape, element, source, start, from_strides)

    plan = plan_copy(tuple(map(Axis, shape, from_strides, to_strides)), itemsize)
    middle = data.draw(st.integers(0, plan.pieces))
    plan.run(source, start, found, 0, middle, plan.pieces)
    plan.run(source, start, found, 0, 0, middle)
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
def test_every_small_matrix_is_transposed(dtype):
    for rows in range(1, 36):
        for columns in range(1, 36):
            matrix = noise((rows, columns), dtype)
            found, size = np.empty((columns, rows), dtype), matrix.itemsize
            plan = plan_copy((Axis(rows, columns * size, size), Axis(columns, size, rows * size)), size)
            plan.run(matrix.reshape(-1).view("u1"), 0, found.reshape(-1).view("u1"), 0, 0, plan.pieces)
            assert np.array_equal(found, matrix.T)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
@pytest.mark.parametrize(
    ("shape", "perm"),
    [
        ((130, 4096), (1, 0)),  # rows that crowd the cache
        ((65, 2048), (1, 0)),
        ((19, 3, 32, 9), (1, 3, 0, 2)),  # 3x3 kernels
        ((3, 9, 19, 32), (2, 0, 3, 1)),
        ((4100, 37, 2, 4), (1, 3, 2, 0)),  # AWQ's order
        ((70, 40, 2), (2, 1, 0)),
        ((32, 9), (1, 0)),
        ((9, 32), (1, 0)),
    ],
)
def test_planes_with_code_of_their_own(shape, perm, dtype):
    array = noise(shape, dtype).copy()
    expected = array.transpose(perm)
    found = np.empty(expected.shape, dtype)
    plan = plan_copy(tuple(map(Axis, found.shape, expected.strides, found.strides)), array.itemsize)
    for piece in reversed(range(plan.pieces)):  # so that what one spills is not mended by the next
        plan.run(array.reshape(-1).view("u1"), 0, found.reshape(-1).view("u1"), 0, piece, piece + 1)
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
def test_rows_of_every_small_length_are_reversed(dtype):
    for columns in range(1, 70):
        matrix = noise((3, columns), dtype)
        assert np.array_equal(fmtcli.convert(matrix, "ND", "ND", steps=["[:, ::-1]"]), matrix[:, ::-1])


@pytest.mark.parametrize(
    ("stride", "source_offset", "target_offset"), [(2, 1, 0), (2, 0, 1), (2, -1, 0), (2, 0, -1), (-2, 13, 0), (4, 0, 0)]
)
def test_a_plan_that_leaves_its_buffers_is_refused(stride, source_offset, target_offset):
    plan, target = plan_copy((Axis(8, stride, 2),), 2), np.zeros(16, np.uint8)
    with pytest.raises((ValueError, TypeError)):
        plan.run(np.ones(16, np.uint8), source_offset, target, target_offset, 0, plan.pieces)
    assert not target.any()


ONCE = (0, 1, 0, 0)


@needs_extension
@pytest.mark.parametrize(
    ("loops", "itemsize", "first", "stop"),
    [
        ([ONCE], 1, 0, 1),
        ([ONCE] * 193, 1, 0, 1),
        ([ONCE, ONCE], 0, 0, 1),
        ([ONCE, ONCE], -1, 0, 1),
        ([ONCE, ONCE], 17, 0, 1),
        ([ONCE, ONCE], 1, 0, 2),
        ([ONCE, ONCE], 1, -1, 1),
        ([ONCE, (4, 2, 1, 1)], 1, 0, 1),
        ([(4, 0, 1, 1), ONCE, ONCE], 1, 0, 1),
        ([(-4, 1, -1, -1), ONCE, ONCE], 1, 0, 1),
        ([ONCE, (4, 1, 2**62, 1)], 1, 0, 1),  # its reach wraps around to 0
        ([(2**40, 1, 0, 0)] * 2, 1, 0, 1),
    ],
)
def test_a_malformed_nest_is_refused(loops, itemsize, first, stop):
    packed = b"".join(struct.pack("4n", *loop) for loop in loops)
    with pytest.raises(ValueError, match="the plan"):
        native.extension.copy(packed, itemsize, bytes(16), 0, bytearray(16), 0, first, stop)


@needs_extension
def test_buffers_that_do_not_match_are_refused():
    for call in (
        lambda: native.extension.cast(bytes(8), 0, bytearray(8), 2),
        lambda: native.extension.cast(bytes(7), 0, bytearray(7), 1),
        lambda: native.extension.cast(bytes(8), 3, bytearray(8), 0),
        lambda: native.extension.measure(bytes(8), 0, bytes(8), 2, 0, 0, bytearray(4)),
        lambda: native.extension.measure(bytes(8), 0, bytes(8), 0, 0, 0, bytearray(3)),
        lambda: native.extension.spread(bytes(8), bytearray(15), 4),
        lambda: native.extension.spread(bytes(8), bytearray(16), 2),
        lambda: native.extension.gather(bytes(17), bytearray(8), 4),
        lambda: native.extension.gather(bytes(8), bytearray(8), 0),
    ):
        with pytest.raises(ValueError, match="same number of elements"):
            call()
    with pytest.raises(TypeError):
        native.extension.cast(bytes(8), 0, bytes(8), 1)


@needs_extension
def test_tables_and_scales_that_are_too_short_are_refused():
    four, table = np.zeros(4, np.uint8), np.zeros(256, np.uint32)
    for arguments in ((four, 1, table[1:], four, 1), (four, 2, table, four, 2), (four, 1, table, four, 2)):
        with pytest.raises(ValueError, match="do not hold"):
            native.extension.look_up(*arguments)

    def scale(rows=(0, 1), groups=(0, 1), zeros=3, target=4, bits=8):
        scales, out = np.ones(3, "f4"), np.empty(target, "f4")
        indices = np.array(rows, "u4"), np.array(groups, "u4")
        return native.extension.scale(four, native.Form(bits, 0, 0), scales, np.ones(zeros, "f4"), *indices, out, 2)

    assert scale()
    for fault in (
        {"rows": (0, 2)},
        {"groups": (2**32 - 1, 0)},
        {"rows": (0,)},
        {"zeros": 2},
        {"target": 3},
        {"bits": 0},
    ):
        with pytest.raises(ValueError, match="do not fit"):
            scale(**fault)


def test_runs_are_read_until_the_file_ends():
    Path("x.bin").write_bytes(bytes(range(100)))
    file, memory = File.open("x.bin"), np.zeros(9, np.uint8)
    file.read_runs(memory, [50, 0, 97], 3)
    assert memory.tolist() == [50, 51, 52, 0, 1, 2, 97, 98, 99]
    with pytest.raises(fmtcli.FmtError, match="got shorter"):
        file.read_runs(memory, [50, 98, 0], 3)


@pytest.mark.parametrize("bits", [4, 2])
@pytest.mark.parametrize("size", [0, 1, 15, 16, 33, 70_001])
def test_bits_are_spread_and_gathered_lowest_first(bits, size):
    packed = noise((size,), "u1")
    expected = (packed[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)).ravel() % 2**bits
    spread(packed, codes := np.empty(expected.size, np.uint8), bits)
    assert np.array_equal(codes, expected)
    gather(expected | noise(expected.shape, "u1") << bits, again := np.empty(size, np.uint8), bits)
    assert np.array_equal(again, packed)


@needs_extension
@pytest.mark.parametrize("row", [1, 4, 8, 15, 16, 70])
def test_nibbles_are_paired_down_their_columns(row):
    rows = noise((131, 2, row), "u1")
    codes = np.stack([rows % 16, rows // 16], axis=-1)
    native.extension.pair(rows, found := np.empty(rows.size, np.uint8), row)
    assert np.array_equal(found, (codes[:, 0] + 16 * codes[:, 1]).ravel())
    with pytest.raises(ValueError, match="do not hold"):
        native.extension.pair(rows, found, 2 * row)


def test_the_version_says_on_stderr_when_the_extension_is_not_in_use():
    assert bool(process("--version").stderr) == (native.extension is None)
    shutil.copytree(ROOT / "fmtcli", "fmtcli", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for switch, cause in (("", b"note: the C extension is missing"), ("1", b"note: FMTCLI_NO_EXTENSION is set")):
        done = process("--version", env=ENVIRONMENT | {native.SWITCH: switch})
        assert (done.returncode, done.stdout.decode()) == (0, f"fmtcli {fmtcli.__version__}\n")
        assert done.stderr.startswith(cause)
