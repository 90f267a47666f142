"""Reads, sets and copies attributes, and tells which HDF5 types can be copied as they are.

A copy keeps its own type. `attrs[key] = attrs[key]` would change byte orders and encodings.
"""

from collections.abc import Callable, Iterator
from typing import Any

import h5py
import numpy as np
from h5py import h5, h5a, h5p, h5s, h5t

from fmtcli.files.formats.hdf5.library import Id, decode, encode

_LARGEST_IN_HEADER = 60_000  # a larger attribute needs an object that tracks creation order
_MOST_IN_HEADER = 256  # more are found faster in such an object, since it has an index
_MOST_IN_ORDER = 65_535
_TEXT = h5py.string_dtype()

# Given values read from the old file, points their references at the new one.
Remap = Callable[[Any], None]


def _is_ordered(owner: Id) -> bool:
    return bool(owner.get_create_plist().get_attr_creation_order() & h5p.CRT_ORDER_TRACKED)


def attribute_names(owner: Id) -> list[bytes]:
    names: list[bytes] = []
    if h5a.get_num_attrs(owner):
        h5a.iterate(owner, names.append, index_type=h5.INDEX_CRT_ORDER if _is_ordered(owner) else h5.INDEX_NAME)
    return names


def make_room(old: Id, creation: Id) -> None:
    """Let an object made with `creation` hold the attributes of `old`, in their order."""
    count = h5a.get_num_attrs(old)
    opened = (h5a.open(old, name) for name in attribute_names(old))
    # An element of variable length takes 16 bytes in the header.
    sizes = (each.get_space().get_simple_extent_npoints() * max(each.get_type().get_size(), 16) for each in opened)
    needs_index = count > _MOST_IN_HEADER or any(size > _LARGEST_IN_HEADER for size in sizes)
    if _is_ordered(old) or (needs_index and count < _MOST_IN_ORDER):
        creation.set_attr_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)


def nested_types(stored: Id) -> Iterator[Id]:
    """A type, and each type within it."""
    yield stored
    if stored.get_class() == h5t.COMPOUND:
        for member in range(stored.get_nmembers()):
            yield from nested_types(stored.get_member_type(member))
    elif stored.get_class() in (h5t.ARRAY, h5t.VLEN):
        yield from nested_types(stored.get_super())


def has_variable_length(stored: Id) -> bool:
    return any(
        part.get_class() == h5t.VLEN or (part.get_class() == h5t.STRING and part.is_variable_str())
        for part in nested_types(stored)
    )


def has_odd_references(stored: Id) -> bool:
    """Those that h5py cannot point anew: HDF5 1.12's, and region references in a list, on which it crashes."""
    known = [h5t.STD_REF_OBJ]
    if not any(part.get_class() == h5t.VLEN for part in nested_types(stored)):
        known.append(h5t.STD_REF_DSETREG)
    return any(part.get_class() == h5t.REFERENCE and not any(map(part.equal, known)) for part in nested_types(stored))


def attribute_values(attribute: Id) -> Any:
    values = np.zeros(attribute.shape, attribute.dtype)
    attribute.read(values, mtype=h5t.py_create(attribute.dtype))
    return values


def text_attribute(owner: Id, name: bytes) -> str | None:
    """None if there is no such attribute, and "" if it is not one string."""
    if not h5a.exists(owner, name):
        return None
    attribute = h5a.open(owner, name)
    if attribute.get_type().get_class() != h5t.STRING or attribute.shape not in ((), (1,)):
        return ""
    return decode(attribute_values(attribute).item())


def set_text(owner: Id, name: bytes, text: str | list[str]) -> None:
    values = np.array(encode(text) if isinstance(text, str) else list(map(encode, text)), _TEXT)
    if h5a.exists(owner, name):
        h5a.delete(owner, name)
    attribute = h5a.create(owner, name, h5t.py_create(_TEXT, logical=True), h5s.create_simple(values.shape))
    attribute.write(values, mtype=h5t.py_create(_TEXT))


def copy_attribute(old: Id, new: Id, name: bytes, remap: Remap) -> bool:
    """False if it cannot be copied."""
    attribute = h5a.open(old, name)
    stored = attribute.get_type().copy()
    if has_odd_references(stored):
        return False
    copy = h5a.create(new, name, stored, attribute.get_space())
    if attribute.shape is None or 0 in attribute.shape:
        return True
    if stored.detect_class(h5t.REFERENCE):
        values = attribute_values(attribute)
        remap(values)
        copy.write(values, mtype=h5t.py_create(attribute.dtype))
    else:
        # In its own type nothing is converted. A part of variable length is then a pointer, which the write frees.
        values = np.zeros(attribute.shape, f"V{stored.get_size()}")
        attribute.read(values, mtype=stored)
        copy.write(values, mtype=stored)
    return True
