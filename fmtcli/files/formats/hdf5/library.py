"""Opening files with the HDF5 library, and turning its failures into messages."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from h5py import h5f, h5fd, h5i, h5p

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
