"""Opening files with the HDF5 library, and turning its failures into messages."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from h5py import h5f, h5fd, h5o, h5p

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


def _access(file: File) -> Id:
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_fclose_degree(h5f.CLOSE_STRONG)
    access.set_file_locking(False, True)  # outputs are private until published, and inputs are checked for change
    access.set_libver_bounds(h5f.LIBVER_EARLIEST, h5f.LIBVER_LATEST)
    # With these caches on, a full disk is met while closing, where the library crashes.
    access.set_sieve_buf_size(0)
    access.set_cache(0, 0, 0, 0.0)
    if not file.path:
        access.set_fileobj_driver(h5fd.fileobj_driver, file.stream())
    return access


def open_file(file: File) -> Id:
    return h5f.open(os.fsencode(file.path or "spool"), h5f.ACC_RDONLY, _access(file))


def create_file(file: File, creation: Id) -> Id:
    assert file.path
    return h5f.create(os.fsencode(file.path), h5f.ACC_TRUNC, creation, _access(file))


def copy_without_attributes(old: Id, path: bytes, new: Id, new_path: bytes, link_creation: Id = None) -> None:
    """The library's own copy of a dataset, which keeps its storage as it is and follows no pointer to another file."""
    how = h5p.create(h5p.OBJECT_COPY)
    how.set_copy_object(h5o.COPY_WITHOUT_ATTR_FLAG)
    h5o.copy(old, path, new, new_path, how, link_creation)


def decode(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def encode(name: str) -> bytes:
    return name.encode(errors="surrogateescape")
