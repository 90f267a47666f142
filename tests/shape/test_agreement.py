"""shape, locate and convert give one answer."""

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
