"""Copies a dataset as it is stored, and points references and dimension scales anew.

The library's own copy of an object is the last resort. From a file with short addresses, or a dataset of HDF5 1.4, it
writes what it cannot open again, and may corrupt its memory.
"""

from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5ds, h5i, h5o, h5p, h5r, h5t

from fmtcli import interrupts
from fmtcli.errors import FmtError
from fmtcli.files.formats.hdf5 import chunks
from fmtcli.files.formats.hdf5.library import (
    Id,
    attribute_values,
    decode,
    has_variable_length,
    make_room,
    set_text,
    text_attribute,
)
from fmtcli.files.formats.hdf5.neighbours import Relocation
from fmtcli.text import flag

SCALE_ATTRIBUTES = (b"DIMENSION_LIST", b"REFERENCE_LIST")
LABELS_ATTRIBUTE = b"DIMENSION_LABELS"


def _copy_by_library(old: Id, new_file: Id, path: bytes, link_creation: Id) -> None:
    if h5i.get_file_id(old).get_create_plist().get_sizes() != new_file.get_create_plist().get_sizes():
        raise FmtError(
            f"'{decode(path)}' cannot be copied from an HDF5 file whose addresses are shorter than 8 bytes; "
            f"leave it out with {flag('drop')}"
        )
    how = h5p.create(h5p.OBJECT_COPY)
    how.set_copy_object(h5o.COPY_WITHOUT_ATTR_FLAG)
    h5o.copy(old, b".", new_file, path, how, link_creation)


def has_fill_value(dataset: Id) -> bool:
    return bool(dataset.get_create_plist().fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED)


def copy_fill_value(old: Id, creation: Id) -> None:
    if has_fill_value(old):
        fill_value = np.zeros(1, old.dtype)
        old.get_create_plist().get_fill_value(fill_value)
        creation.set_fill_value(fill_value)


def _copy_chunks(old: Id, new: Id) -> None:
    def copy(chunk: Id) -> None:
        interrupts.check()
        skipped_filters, data = old.read_direct_chunk(chunk.chunk_offset)
        new.write_direct_chunk(chunk.chunk_offset, data, skipped_filters)

    old.chunk_iter(copy)


def copy_dataset(
    old: Id, new_file: Id, path: bytes, link_creation: Id = None, relocation: Relocation | None = None
) -> None:
    """Elements that hold references are left for `References.rewrite`."""
    creation, stored = old.get_create_plist(), old.get_type().copy()
    if relocation and (mended := relocation.of_virtual(creation)):
        copy_fill_value(old, mended)
        mended.set_obj_track_times(False)
        make_room(old, mended)
        h5d.create(new_file, path, stored, old.get_space(), mended, link_creation)
        return
    if creation.get_layout() == h5d.VIRTUAL or creation.get_external_count() or chunks.missing_filter(creation):
        _copy_by_library(old, new_file, path, link_creation)
        return
    creation.set_obj_track_times(False)
    make_room(old, creation)
    is_chunked, has_references = creation.get_layout() == h5d.CHUNKED, stored.detect_class(h5t.REFERENCE)
    has_addresses = has_references or has_variable_length(stored)
    if is_chunked and has_addresses:
        creation.set_chunk(creation.get_chunk())  # forgets the size of an element, which differs between files
    new = h5d.create(new_file, path, stored, old.get_space(), creation, link_creation)
    if not old.get_storage_size() or has_references:
        return
    if is_chunked and not has_addresses and hasattr(old, "chunk_iter"):
        _copy_chunks(old, new)
    else:
        chunks.copy_elements(old, new)


class References:
    def __init__(self, old: Id, new: Id, paths: dict[int, bytes], rearranged: set[bytes]) -> None:
        """`paths` has each object that both files hold, by its address in the old one."""
        self.old, self.new, self.paths, self.rearranged = old, new, paths, rearranged
        self.lost = 0

    def _path(self, reference: Any) -> bytes | None:
        try:
            return self.paths.get(h5o.get_info(h5r.dereference(reference, self.old)).addr)
        except (KeyError, ValueError):
            return None  # it dangled already

    def _moved(self, reference: Any) -> Any:
        if not reference:
            return reference
        path, is_region = self._path(reference), isinstance(reference, h5py.RegionReference)
        if path is None or (is_region and path in self.rearranged):
            self.lost += 1
            return type(reference)()
        if is_region:
            return h5r.create(self.new, path, h5r.DATASET_REGION, h5r.get_region(reference, self.old))
        return h5r.create(self.new, path, h5r.OBJECT)

    def remap(self, values: Any) -> None:
        for name in values.dtype.names or ():
            self.remap(values[name])
        for index in np.ndindex(values.shape) if values.dtype == object else ():
            if isinstance(values[index], h5py.Reference):
                values[index] = self._moved(values[index])
            elif isinstance(values[index], np.ndarray):
                self.remap(values[index])

    def rewrite(self, old: Id, new: Id) -> None:
        """The copy of a dataset leaves its references null."""
        if not old.get_type().detect_class(h5t.REFERENCE):
            return
        in_memory = h5t.py_create(old.dtype)
        for box in chunks.written_boxes(old):
            values, spaces = np.zeros(box.shape, old.dtype), chunks.spaces_of(old, box)
            old.read(*spaces, values, mtype=in_memory)
            self.remap(values)
            new.write(*spaces, values, mtype=in_memory)

    def attach_scales(self, old: Id, new: Id, axes_before: tuple[int | None, ...] | None) -> bool:
        """Move scales and labels to where their axes went. False if one of those axes is gone."""
        axes = range(old.rank) if axes_before is None else axes_before
        gone = [axis for axis in range(old.rank) if axis not in axes]
        scales, labels = (
            attribute_values(h5a.open(old, name)) if h5a.exists(old, name) else [b""] * old.rank
            for name in (SCALE_ATTRIBUTES[0], LABELS_ATTRIBUTE)
        )
        for axis, before in enumerate(axes):
            for reference in () if before is None else scales[before]:
                scale = h5o.open(self.new, path) if (path := self._path(reference)) else None
                if scale and text_attribute(scale, b"CLASS") == "DIMENSION_SCALE":  # the library crashes on others
                    h5ds.attach_scale(new, scale, axis)
                else:
                    self.lost += 1
        if axes_before is not None and any(labels):
            set_text(new, LABELS_ATTRIBUTE, ["" if before is None else decode(labels[before]) for before in axes])
        return not any(len(scales[axis]) or labels[axis] for axis in gone)
