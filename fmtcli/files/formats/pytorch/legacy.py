"""Reads PyTorch's formats from before version 1.6. Both have pickles and storages in a row, and no checksum."""

import struct
from typing import Any

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files.container import Source, check_count, check_size
from fmtcli.files.encodings import tar
from fmtcli.files.encodings.part import Part
from fmtcli.files.encodings.pickle import Reader
from fmtcli.files.formats.pytorch.source import source_of, tensors_in
from fmtcli.files.formats.pytorch.views import TorchView, storage_dtype, storage_of, view_into, whole_storage
from fmtcli.limits import MAX_RANK

_STREAM_VERSION = 1001


def _damaged(what: str) -> FmtError:
    return FmtError(f"the file is damaged: its list of {what} is not as PyTorch writes it")


def _integers(reader: Reader, count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}q", reader.read(8 * count))


def _source(file: File, root: Any, storages: dict[str, Part]) -> Source:
    sizes = {key: part.size for key, part in storages.items()}
    return source_of(file, tensors_in(root), sizes, storages.__getitem__)


def read_stream(file: File) -> Source:
    """A signature, a version, facts about the machine, the object, the keys of its storages, and then each of those."""
    reader = Reader(Part.whole(file))
    reader.load()
    if reader.load() != _STREAM_VERSION:
        raise FmtError(f"the file is damaged: the version of its format is not {_STREAM_VERSION}")
    reader.load()  # the data is little-endian, whatever this says of the machine
    root, keys = reader.load(), reader.load()
    # Only a reference says how wide a storage's elements are, and it may be in an object that holds no named tensor.
    views = (
        storage_of(each) for each in reader.references if isinstance(each.key, tuple) and each.key[:1] != ("module",)
    )
    widths = {view.storage: view.dtype.itemsize for view in views}
    if not isinstance(keys, list) or not all(isinstance(key, str) and key in widths for key in keys):
        raise _damaged("storages")
    storages = {key: reader.skip(_integers(reader, 1)[0] * widths[key]) for key in keys}
    check_size(file.size, reader.position)
    return _source(file, root, storages)


def _count(reader: Reader, what: str) -> int:
    count = reader.load()
    if type(count) is not int:
        raise _damaged(what)
    check_count(count)
    return count


def _tar_storages(reader: Reader) -> tuple[dict[int, TorchView], dict[str, Part]]:
    views, parts = {}, {}
    for _ in range(_count(reader, "storages")):
        match reader.load():
            case (int(key), _, kind) if key.bit_length() <= 64:
                views[key] = view = whole_storage(str(key), storage_dtype(kind), *_integers(reader, 1))
                parts[view.storage] = reader.skip(view.storage_bytes)
            case _:
                raise _damaged("storages")
    slices = reader.load()
    for entry in slices if isinstance(slices, list) else [None]:
        match entry:
            case (int(key), int(whole), offset, count) if whole in views and key.bit_length() <= 64:
                views[key] = view_into(views[whole], offset, (count,), (1,))
            case _:
                raise _damaged("storages")
    return views, parts


def _tar_tensors(reader: Reader, storages: dict[int, TorchView]) -> dict[int, TorchView]:
    views = {}
    for _ in range(_count(reader, "tensors")):
        entry, (rank,) = reader.load(), struct.unpack("<I4x", reader.read(8))
        match entry:
            case (int(key), int(storage), _) if storage in storages and rank <= MAX_RANK and key.bit_length() <= 64:
                shape, strides, (offset,) = (_integers(reader, count) for count in (rank, rank, 1))
                views[key] = view_into(storages[storage], offset, shape, strides)
            case _:
                raise _damaged("tensors")
    return views


def read_tar(file: File) -> Source:
    """Its members are the storages, the tensors that view them, and the object, which refers to both by number."""
    members = tar.first_members(file)
    for name in ("storages", "tensors", "pickle"):
        if name not in members or members[name].start + members[name].size > file.size:
            raise FmtError(
                f"it is truncated or damaged: the tar file lacks all or part of '{name}'; copy the file again"
            )
    storages, parts = _tar_storages(Reader(members["storages"]))
    tensors = _tar_tensors(Reader(members["tensors"]), storages)
    views = {str(key): view for key, view in (storages | tensors).items()}
    reader = Reader(members["pickle"])
    root = reader.load()
    for reference in reader.references:
        if isinstance(reference.key, str):
            reference.key = views.get(reference.key)
    return _source(file, root, parts)
