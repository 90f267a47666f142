"""HDF5's element types. h5py would show a 16-bit bfloat16 as float32, so the stored type is examined itself."""

from typing import NamedTuple

import numpy as np
from h5py import h5t

from fmtcli.dtypes import DTYPES, DType, find_dtype, opaque
from fmtcli.files.formats import npy
from fmtcli.files.formats.hdf5.attributes import text_attribute
from fmtcli.files.formats.hdf5.library import Id

DTYPE_ATTRIBUTE = b"dtype"  # where Keras names the type of opaque data
_BFLOAT16_FIELDS = (15, 7, 8, 0, 7)  # the places and widths of sign, exponent and mantissa
_UNMOVABLE = "its elements are of variable length, references, or of a type that NumPy lacks"


class Elements(NamedTuple):
    dtype: DType
    big_endian: bool = False
    unreadable: str | None = None


def elements_of(dataset: Id) -> Elements:
    stored = dataset.get_type()
    kind, size = stored.get_class(), stored.get_size()
    if kind == h5t.OPAQUE:
        named = find_dtype(text_attribute(dataset, DTYPE_ATTRIBUTE) or "")
        return Elements(named if named and named.bits == 8 * size else opaque(size))
    if kind == h5t.FLOAT and size == 2 and stored.get_fields() == _BFLOAT16_FIELDS and stored.get_ebias() == 127:
        return Elements(DTYPES["bfloat16"], stored.get_order() == h5t.ORDER_BE)
    try:
        numpy_type = stored.dtype
    except (TypeError, ValueError):
        numpy_type = np.dtype(object)
    is_exact = numpy_type.itemsize == size and not numpy_type.hasobject and not numpy_type.subdtype
    if is_exact and kind == h5t.FLOAT:
        is_exact = stored.equal(h5t.py_create(numpy_type, logical=True))
    elif is_exact and kind == h5t.INTEGER:
        is_exact = stored.get_precision() == 8 * size
    if not is_exact:
        return Elements(DType("other", 8 * size, "other"), unreadable=_UNMOVABLE)
    plain = np.lib.format.descr_to_dtype(numpy_type.str) if not numpy_type.fields else _without_metadata(numpy_type)
    dtype = npy.dtype_of(plain)
    return Elements(dtype, numpy_type.byteorder == ">" and dtype.kind != "other")


def _without_metadata(compound: "np.dtype[np.void]") -> "np.dtype[np.void]":
    """h5py marks strings and enumerations with metadata, which a .npy header cannot hold."""
    assert compound.fields
    fields = {
        name: ((_without_metadata(part.base) if part.base.fields else part.base.str, part.shape), offset)
        for name, (part, offset, *_) in compound.fields.items()
    }
    formats, offsets = zip(*fields.values())
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": compound.itemsize})


def type_for(dtype: DType) -> Id:
    """A type that NumPy lacks is opaque, as Keras writes bfloat16. Raises TypeError where HDF5 has none."""
    return h5t.py_create(np.lib.format.descr_to_dtype(npy.descr_of(dtype)), logical=True)
