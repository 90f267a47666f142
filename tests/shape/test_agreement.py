"""shape, locate and convert give one answer."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import MOVABLE, cases

import fmtcli


@pytest.mark.parametrize("layout", MOVABLE)
@settings(max_examples=10)
@given(data=st.data())
def test_shape_locate_and_convert_agree(layout, data):
    origin, shape, parameters = data.draw(cases(layout))
    numbered = np.arange(1, np.prod(shape) + 1, dtype="u2").reshape(shape)
    packed = fmtcli.convert(numbered, origin, layout, **parameters)
    assert fmtcli.infer_shape(shape, origin, layout, **parameters) == packed.shape
    for offset in data.draw(st.lists(st.integers(0, packed.size - 1), min_size=5, max_size=5)):
        found = fmtcli.locate(shape, origin, layout, offset=offset, **parameters)
        assert (
            packed.flat[offset] == packed[found.packed_index] == (0 if found.index is None else numbered[found.index])
        )
        index = np.unravel_index(offset % numbered.size, shape)
        place = fmtcli.locate(shape, origin, layout, index=index, **parameters)
        assert (packed.flat[place.offset], place.byte_offset) == (numbered[index], 2 * place.offset)


def answer(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except fmtcli.FmtError:
        return None


@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "HWCN", "ND", "NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ", None])
@pytest.mark.parametrize("present", ["C", "NC", "CH", "HW", "CHW", "NCW", "NCHW"])
def test_they_agree_on_permutations_and_short_ranks(layout, present):
    shape = (2, 3, 4, 5)[: len(present)]
    numbered = np.arange(1, np.prod(shape) + 1, dtype="u2").reshape(shape)
    for perm in (None, *itertools.permutations(range(len(shape)))):
        options = {"perm": perm, "reshape_type": present}
        converted = answer(fmtcli.convert, numbered, "NCHW", layout, **options)
        inferred = answer(fmtcli.infer_shape, shape, "NCHW", layout, **options)
        assert inferred == (None if converted is None else converted.shape)
        if layout in ("ND", "FRACTAL_NZ") or (layout and perm in (None, tuple(range(len(shape))))):
            assert inferred
        for index in list(np.ndindex(shape))[::7] if inferred else ():
            place = fmtcli.locate(shape, "NCHW", layout, index=index, **options)
            assert converted.flat[place.offset] == numbered[index]
            assert fmtcli.locate(shape, "NCHW", layout, offset=place.offset, **options).index == index
