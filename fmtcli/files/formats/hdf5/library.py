"""The HDF5 library at a low level: opening files, its failures as messages, and attributes with their own types.

A copy keeps its own type. `attrs[key] = attrs[key]` would change byte orders and encodings.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import h5py
import numpy as np
from h5py import h5, h5a, h5f, h5fd, h5i, h5p, h5s, h5t

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError

Id = Any  # one of h5py's low-level objects. The high-level ones convert types, follow links and normalise names.
DAMAGED = "the HDF5 file is damaged or truncated"


@contextmanager
def failures(meaning: str) -> Iterator[None]:
    """h5py raises many classes, and may give a system error's number only in its text."""
    try:
        yield
    except FmtError:
        raise
    except (OSError, RuntimeError, LookupError, ValueError, TypeError, OverflowError, MemoryError) as error:
        number = re.search(r"errno = (\d+)", str(error))
        raise FmtError(f"{meaning}: {os.strerror(int(number[1])) if number else error}") from None


def _access() -> Id:
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_fclose_degree(h5f.CLOSE_STRONG)
    access.set_file_locking(False, True)  # outputs are private until published, and inputs are checked for change
    access.set_libver_bounds(h5f.LIBVER_EARLIEST, h5f.LIBVER_LATEST)
    # With these caches on, a full disk is met while closing, where the library crashes.
    access.set_sieve_buf_size(0)
    access.set_cache(0, 0, 0, 0.0)
    return access


def _flush_other_handles(file: File) -> None:
    """What the caller has written through h5py may not have reached the disk yet."""
    for found in h5f.get_obj_ids(types=h5f.OBJ_FILE | h5f.OBJ_GROUP | h5f.OBJ_DATASET):
        with suppress(OSError, ValueError, RuntimeError, NotImplementedError):  # only plain files have a descriptor
            handle = h5i.get_file_id(found)
            is_plain = handle.get_access_plist().get_driver() == h5fd.SEC2
            if is_plain and os.path.sameopenfile(handle.get_vfd_handle(), file.descriptor):
                h5f.flush(handle)


def open_file(file: File) -> Id:
    access = _access()
    if file.path:
        # Within one process, the library opens a file a second time only with the very same settings.
        with suppress(OSError):
            return h5f.open(os.fsencode(file.path), h5f.ACC_RDONLY, access)
        _flush_other_handles(file)
    access.set_fileobj_driver(h5fd.fileobj_driver, file.stream())
    return h5f.open(b"stream", h5f.ACC_RDONLY, access)


def create_file(file: File, creation: Id) -> Id:
    assert file.path
    return h5f.create(os.fsencode(file.path), h5f.ACC_TRUNC, creation, _access())


def decode(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def encode(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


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
