"""The attributes that a dataset's copy must leave out, since they would make other programs misread its data."""

from collections.abc import Iterator, Sequence

from h5py import h5a, h5t

from fmtcli.files.formats.hdf5.copying import LABELS_ATTRIBUTE, SCALE_ATTRIBUTES
from fmtcli.files.formats.hdf5.datasets import OWN_ATTRIBUTES
from fmtcli.files.formats.hdf5.library import Id, attribute_names, attribute_values, has_variable_length
from fmtcli.tensors.tensor import Tensor

# Attributes by which netCDF, MATLAB, xarray, NeXus, PyTables, hdf5storage and HDF5's images describe a dataset.
_ABOUT_AXES = b"_Netcdf4Coordinates _Netcdf4Dimid _ARRAY_DIMENSIONS axes INTERLACE_MODE EXTDIM Python.Shape".split()
_ABOUT_TYPE = (
    b"MATLAB_class MATLAB_int_decode _FillValue missing_value valid_range valid_min valid_max _Unsigned "
    b"Python.numpy.UnderlyingType"
).split()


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


def unfit_attributes(parts: Sequence[Id], before: Tensor, after: Tensor) -> Iterator[tuple[bytes, str]]:
    """Each with the cause. `parts` are the datasets that the tensor is made from, and `before` is the first."""
    names = dict.fromkeys(name for part in parts for name in attribute_names(part))
    has_new_axes = after.axes_before not in (None, tuple(range(len(before.shape))))
    for name in names:
        if name in _ABOUT_AXES and has_new_axes:
            yield name, "it describes the old axes"
        elif name in _ABOUT_TYPE and after.dtype != before.dtype:
            yield name, "it describes the old type"
        elif name not in (*OWN_ATTRIBUTES, *SCALE_ATTRIBUTES, LABELS_ATTRIBUTE) and any(
            _content(part, name) != _content(parts[0], name) for part in parts[1:]
        ):
            yield name, "the joined parts disagree on it"
