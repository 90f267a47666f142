"""HDF5's element types. h5py would show a 16-bit bfloat16 as float32, so the stored type is examined itself."""

from dataclasses import dataclass

import numpy as np
from h5py import h5t

from fmtcli.dtypes import DTYPES, DType, find_dtype, opaque
from fmtcli.files.formats import npy
from fmtcli.files.formats.hdf5.attributes import parts_of, text_attribute
from fmtcli.files.formats.hdf5.library import Id

DTYPE_ATTRIBUTE = b"dtype"  # where Keras names the type of opaque data
_BFLOAT16_FIELDS = (15, 7, 8, 0, 7)  # the places and widths of sign, exponent and mantissa
_BOOL = h5t.py_create(np.dtype(bool), logical=True)
_UNMOVABLE = "its elements are text or lists of variable length, references, or a type that NumPy lacks"


@dataclass(frozen=True)
class Elements:
    dtype: DType
    big_endian: bool = False
    unreadable: str | None = None


def _is_exact(stored: Id) -> bool:
    """Whether the NumPy type that h5py gives it means the same by the same bytes."""
    try:
        numpy_type = stored.dtype
    except (TypeError, ValueError, KeyError):
        return False
    if numpy_type.itemsize != stored.get_size() or numpy_type.hasobject:
        return False
    if stored.get_class() == h5t.FLOAT:
        return bool(stored.equal(h5t.py_create(numpy_type, logical=True)))
    return bool(stored.get_class() != h5t.INTEGER or stored.get_precision() == 8 * stored.get_size())


def has_named_values(stored: Id) -> bool:
    """Whether it holds an enumeration, other than the one that h5py writes for bool."""
    return any(part.get_class() == h5t.ENUM and not part.equal(_BOOL) for part in parts_of(stored))


def has_tag(stored: Id) -> bool:
    """By such a tag h5py marks NumPy's dates, for example."""
    return any(part.get_class() == h5t.OPAQUE and part.get_tag() for part in parts_of(stored))


def elements_of(dataset: Id) -> Elements:
    stored = dataset.get_type()
    kind, size = stored.get_class(), stored.get_size()
    if kind == h5t.OPAQUE:
        named = find_dtype(text_attribute(dataset, DTYPE_ATTRIBUTE) or "")
        return Elements(named if named and named.bits == 8 * size else opaque(size))
    if kind == h5t.FLOAT and size == 2 and stored.get_fields() == _BFLOAT16_FIELDS and stored.get_ebias() == 127:
        return Elements(DTYPES["bfloat16"], stored.get_order() == h5t.ORDER_BE)
    if kind == h5t.ARRAY or not all(map(_is_exact, parts_of(stored))):
        return Elements(DType("other", 8 * size, "other"), unreadable=_UNMOVABLE)
    numpy_type = stored.dtype
    plain = np.lib.format.descr_to_dtype(numpy_type.str) if not numpy_type.fields else _without_metadata(numpy_type)
    dtype = npy.dtype_of(plain)
    return Elements(dtype, numpy_type.byteorder == ">" and dtype.kind != "other")


def _without_metadata(compound: "np.dtype[np.void]") -> "np.dtype[np.void]":
    """h5py marks strings and enumerations with metadata, which a .npy header cannot hold.

    Nor can it list fields in another order than that of their places.
    """
    assert compound.fields
    fields = {
        name: ((_without_metadata(part.base) if part.base.fields else part.base.str, part.shape), offset)
        for name, (part, offset, *_) in sorted(compound.fields.items(), key=lambda field: field[1][1])
    }
    formats, offsets = zip(*fields.values())
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": compound.itemsize})


def type_for(dtype: DType) -> Id:
    """A type that NumPy lacks is opaque, as Keras writes bfloat16. Raises TypeError where HDF5 has none."""
    return h5t.py_create(np.lib.format.descr_to_dtype(npy.descr_of(dtype)), logical=True)
