"""The attributes that a dataset's copy must change or leave out, lest other programs misread its data."""

from collections.abc import Iterator, Sequence

import numpy as np
from h5py import h5a, h5t

from fmtcli.files.formats.hdf5.copying import LABELS_ATTRIBUTE, SCALE_ATTRIBUTES
from fmtcli.files.formats.hdf5.datasets import OWN_ATTRIBUTES
from fmtcli.files.formats.hdf5.library import Id, attribute_names, attribute_values, decode, has_variable_length
from fmtcli.log import Log
from fmtcli.tensors.tensor import Tensor

# Attributes by which netCDF, MATLAB, xarray, NeXus, PyTables, hdf5storage and HDF5's images describe a dataset.
_ABOUT_AXES = b"_Netcdf4Coordinates _Netcdf4Dimid _ARRAY_DIMENSIONS axes INTERLACE_MODE EXTDIM Python.Shape".split()
_ABOUT_TYPE = b"MATLAB_class MATLAB_int_decode valid_range _Unsigned Python.numpy.UnderlyingType".split()
_MARKS = (b"_FillValue", b"missing_value")  # without them, missing elements would pass for data


def _content(dataset: Id, name: bytes) -> object:
    """Equal for attributes that are known to say the same."""
    if not h5a.exists(dataset, name):
        return None
    attribute = h5a.open(dataset, name)
    stored = attribute.get_type()
    if attribute.shape is None:
        return ()
    if stored.detect_class(h5t.REFERENCE) or (has_variable_length(stored) and stored.get_class() != h5t.STRING):
        return object()
    try:
        values = attribute_values(attribute)
    except TypeError:  # NumPy lacks its type
        return object()
    return values.dtype.str, values.shape, values.tolist() if values.dtype.hasobject else values.tobytes()


def _cast_mark(old: Id, new: Id, name: bytes, log: Log, about: str) -> bool:
    """Give the new dataset the value that marks its missing elements. False if its type has no such value."""
    attribute = h5a.open(old, name)
    numbers = (h5t.FLOAT, h5t.INTEGER)
    if attribute.shape is None or not all(each.get_type().get_class() in numbers for each in (attribute, old, new)):
        return False
    marks = attribute_values(attribute)
    with np.errstate(all="ignore"):
        cast = marks.astype(old.dtype).astype(new.dtype)
        if not np.allclose(cast, marks, rtol=2**-10 if cast.dtype.kind == "f" else 0, atol=0, equal_nan=True):
            return False
    h5a.create(new, name, h5t.py_create(cast.dtype), attribute.get_space()).write(cast)
    if not np.array_equal(cast, marks, equal_nan=True):
        log.warn(f"the attribute {decode(name)} is rounded with the data, so values near it now equal it", about=about)
    return True


def refit_attributes(parts: Sequence[Id], new: Id, before: Tensor, after: Tensor, log: Log) -> Iterator[bytes]:
    """Yields those that must not be copied. `parts` are the datasets that it is made from, and `before` the first."""
    has_new_axes = after.axes_before not in (None, tuple(range(len(before.shape))))
    for name in dict.fromkeys(name for part in parts for name in attribute_names(part)):
        if name in (*OWN_ATTRIBUTES, *SCALE_ATTRIBUTES, LABELS_ATTRIBUTE):
            continue
        if any(_content(part, name) != _content(parts[0], name) for part in parts[1:]):
            cause = "the joined parts disagree on it"
        elif name in _ABOUT_AXES and has_new_axes:
            cause = "it describes the old axes"
        elif name in (*_MARKS, *_ABOUT_TYPE) and after.dtype != before.dtype:
            cause = "it describes the old type"
            if name in _MARKS and _cast_mark(parts[0], new, name, log, after.name):
                yield name
                continue
        else:
            continue
        log.warn(f"the attribute {decode(name)} is left out, as {cause}", about=after.name)
        yield name
