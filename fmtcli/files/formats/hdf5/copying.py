"""Copies a dataset as it is stored, without its attributes. Chunks are not inflated, and no other file is opened.

The library's own copy of an object is the last resort. From a file with short addresses, or a dataset of HDF5 1.4, it
writes what it cannot open again, and may corrupt its memory.
"""

from h5py import h5d, h5i, h5o, h5p, h5t

from fmtcli import interrupts
from fmtcli.errors import FmtError
from fmtcli.files.formats.hdf5 import chunks
from fmtcli.files.formats.hdf5.attributes import has_variable_length, make_room
from fmtcli.files.formats.hdf5.library import Id, decode


def _copy_by_library(old: Id, new_file: Id, path: bytes, link_creation: Id) -> None:
    if h5i.get_file_id(old).get_create_plist().get_sizes() != new_file.get_create_plist().get_sizes():
        raise FmtError(
            f"'{decode(path)}' cannot be copied from an HDF5 file whose addresses are shorter than 8 bytes; "
            "leave it out with --drop"
        )
    how = h5p.create(h5p.OBJECT_COPY)
    how.set_copy_object(h5o.COPY_WITHOUT_ATTR_FLAG)
    h5o.copy(old, b".", new_file, path, how, link_creation)


def _copy_chunks(old: Id, new: Id) -> None:
    def copy(chunk: Id) -> None:
        interrupts.check()
        skipped_filters, data = old.read_direct_chunk(chunk.chunk_offset)
        new.write_direct_chunk(chunk.chunk_offset, data, skipped_filters)

    old.chunk_iter(copy)


def copy_dataset(old: Id, new_file: Id, path: bytes, link_creation: Id = None) -> None:
    """Elements that hold references are left for `References.rewrite`."""
    creation, stored = old.get_create_plist(), old.get_type().copy()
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
