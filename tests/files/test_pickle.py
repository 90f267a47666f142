"""Pickles read as data, against what Python and NumPy make of them."""

import pickle

import numpy as np
import pytest
from support import noise

from fmtcli.errors import FmtError
from fmtcli.files.encodings import pickle as pickles
from fmtcli.files.encodings.part import Part
from fmtcli.files.formats import pickled_numpy
from fmtcli.files.formats.pickled_numpy import array_of, scalar_of


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (40, 50)])
@pytest.mark.parametrize(("code", "order"), [("<f4", "C"), (">i2", "C"), ("u1", "F"), ("<c8", "F")])
def test_arrays(monkeypatch, protocol, shape, code, order):
    monkeypatch.setattr(pickled_numpy, "_PIECE_BYTES", 101)  # so that pieces end inside characters
    array = np.array(noise(shape, code), order=order)
    found = array_of(pickles.load(pickle.dumps(array, protocol)))
    part = found.part()
    dtype = np.dtype(found.dtype.name).newbyteorder(">" if found.big_endian else "<")
    read = np.frombuffer(part.read(0, part.size), dtype).reshape(found.shape, order="F" if found.fortran else "C")
    assert read.shape == shape and read.astype(code).tobytes() == array.tobytes()


@pytest.mark.parametrize("protocol", [2, 4])
def test_scalars_and_arrays_that_hold_no_numbers(protocol):
    values = [np.int64(-3), np.float16(1.5), np.bool_(True), np.str_("é")]
    assert [scalar_of(each) for each in pickles.load(pickle.dumps(values, protocol))] == values
    for array in (np.array(["a"]), np.array([None])):
        assert array_of(pickles.load(pickle.dumps(array, protocol))) is None
    for array in (np.ma.array([1]), np.zeros(2, "i4,f4")):
        assert array_of(pickles.load(pickle.dumps(array, protocol))).unreadable


def test_pickles_in_a_row_leave_their_data_in_the_file():
    part = Part.holding(pickle.dumps([b"x" * 5000, "é" * 5000], 4) + b"between" + pickle.dumps(7, 2))
    reader = pickles.Reader(part)
    data, text = reader.load()
    assert data.file is part.file and data.read(0, 6000) == b"x" * 5000
    assert text.part.file is part.file and pickles.text_of(text) == "é" * 5000
    assert (reader.read(7), reader.load(), reader.position) == (b"between", 7, part.size)


def test_every_truncation_is_refused():
    whole = pickle.dumps({"w": np.arange(3), "n": 2**70}, 4)
    for size in range(len(whole)):
        with pytest.raises(FmtError, match=r"damaged|truncated"):
            pickles.load(whole[:size])
