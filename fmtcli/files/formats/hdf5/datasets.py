"""Lists the datasets of an HDF5 file as tensors."""

import math
import os
from dataclasses import dataclass, field, replace

import numpy as np
from h5py import h5a, h5d, h5g, h5o, h5s, h5t

from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError, about, some_of
from fmtcli.files import records
from fmtcli.files.container import Source, region_of, stamp
from fmtcli.files.formats.hdf5 import chunks, roles
from fmtcli.files.formats.hdf5.attributes import attribute_names, text_attribute
from fmtcli.files.formats.hdf5.library import DAMAGED, Id, decode, encode, failures, open_file
from fmtcli.files.formats.hdf5.tree import ROOT, Link, linked_names, walk
from fmtcli.files.formats.hdf5.types import DTYPE_ATTRIBUTE, elements_of, has_named_values, has_tag
from fmtcli.index.sizes import stored_shape
from fmtcli.limits import MAX_CHUNK_BYTES, MAX_HEADER_BYTES
from fmtcli.tensors.tensor import Tensor

RECORD_ATTRIBUTE = records.KEY.encode()


@dataclass
class Hdf5Source(Source):
    handle: Id = None
    user_block: bytes = b""
    links: list[Link] = field(default_factory=list)
    groups: set[bytes] = field(default_factory=set)
    offsets: dict[str, int] = field(default_factory=dict)  # of the datasets that lie whole in one place
    big_endian: set[str] = field(default_factory=set)

    def other_names(self) -> dict[str, str]:
        return linked_names(self.links, {tensor.name for tensor in self.tensors})


def has_own_attributes(found: Id) -> bool:
    """Beside those that only describe the tensor, which every output states in its own way."""
    return bool(set(attribute_names(found)) - {RECORD_ATTRIBUTE, DTYPE_ATTRIBUTE})


def _why_unreadable(creation: Id, itemsize: int) -> str | None:
    # A missing source reads as zeros with no error, and the user has not named that file.
    if creation.get_layout() == h5d.VIRTUAL or creation.get_external_count():
        kind = "external storage" if creation.get_external_count() else "a virtual dataset"
        return f"its data is in another file ({kind}), which fmtcli does not follow; convert that file"
    if creation.get_layout() != h5d.CHUNKED:
        return None
    if (size := itemsize * math.prod(creation.get_chunk())) > MAX_CHUNK_BYTES:
        return f"its chunks of {size:,} bytes are past the limit of {MAX_CHUNK_BYTES:,}; rechunk it with h5repack"
    return chunks.missing_filter(creation)


def _add_dataset(source: Hdf5Source, file: File, name: str, dataset: Id) -> None:
    elements = elements_of(dataset)
    dtype, big_endian, unreadable = elements.dtype, elements.big_endian, elements.unreadable
    creation = dataset.get_create_plist()
    unreadable = unreadable or _why_unreadable(creation, dtype.itemsize)
    tensor = Tensor(name, dtype, stored_shape(dataset.shape), unreadable=unreadable)
    if big_endian:
        source.big_endian.add(name)
    # For data that was never written, the offset may be wrong instead of absent.
    if not unreadable and creation.get_layout() == h5d.CONTIGUOUS and (stored := dataset.get_storage_size()):
        source.offsets[name] = dataset.get_offset()
        if stored != tensor.nbytes or source.offsets[name] + stored > file.size:
            raise FmtError(f"{DAMAGED}: the data does not fit its place")
    if (text := text_attribute(dataset, RECORD_ATTRIBUTE)) is not None:
        tensor = records.attach_text(tensor, text)
    source.tensors.append(tensor)


def _list(source: Hdf5Source, file: File) -> None:
    root = h5o.open(source.handle, ROOT)
    with_attributes = ["/"] if h5a.get_num_attrs(root) else []
    aliases: dict[str, list[str]] = {}
    links, shapeless, enumerations, tagged = [], [], [], []
    for link, found in walk(source.handle):
        name = decode(link.path)
        source.links.append(link)
        if link.kind == "hard":
            aliases.setdefault(decode(link.target), []).append(name)
        if found is None:
            links.append(name)
            continue
        if has_own_attributes(found):
            with_attributes.append(name)
        if isinstance(found, h5g.GroupID):
            source.groups.add(link.path)
        elif isinstance(found, h5t.TypeID) or (isinstance(found, h5d.DatasetID) and found.shape is None):
            shapeless.append(name)
        elif isinstance(found, h5d.DatasetID):
            with about(f"tensor '{name}'"):
                _add_dataset(source, file, name, found)
            if has_named_values(found.get_type()):
                enumerations.append(name)
            if has_tag(found.get_type()):
                tagged.append(name)
    tensors = [
        replace(each, aliases=tuple(aliases[each.name])) if each.name in aliases else each for each in source.tensors
    ]
    source.tensors = roles.with_roles(tensors, text_attribute(root, b"model_config") or "")
    for what, names in (
        ("attributes", with_attributes),
        ("links", links),
        ("named types and datasets with no shape", shapeless),
        ("the names of enumerations' values", enumerations),
        ("the tags that say what opaque types mean", tagged),
    ):
        if names:
            source.extras.append(f"{what} ({some_of(names, 3)})")
    if custom := [decode(link.path) for link in source.links if link.kind == "custom"]:
        source.lost.append(f"user-defined links ({some_of(custom, 3)})")
    if size := source.handle.get_create_plist().get_userblock():
        if size > MAX_HEADER_BYTES:
            raise FmtError(f"its user block of {size:,} bytes is past the limit of {MAX_HEADER_BYTES:,}")
        source.user_block = file.read(0, size)
        source.extras.append(f"a user block of {size:,} bytes")


def _peek(dataset: Id, offsets: list[int]) -> list[bytes]:
    stored, in_file = dataset.get_type(), dataset.get_space()
    if dataset.shape:
        in_file.select_elements(np.transpose(np.unravel_index(offsets, dataset.shape)))
    elements = np.zeros(len(offsets), f"V{stored.get_size()}")
    dataset.read(h5s.create_simple(elements.shape), in_file, elements, mtype=stored)
    # h5py has no type for a 16-bit float that is not IEEE's, but NumPy swaps it as it would an integer.
    if stored.get_class() == h5t.FLOAT:
        is_big_endian, numbers = stored.get_order() == h5t.ORDER_BE, elements.view(f"u{stored.get_size()}")
    else:
        is_big_endian, numbers = stored.dtype.byteorder == ">", elements.view(stored.dtype)
    if is_big_endian:
        numbers.byteswap(inplace=True)
    return [element.tobytes() for element in elements]


def read(file: File) -> Hdf5Source:
    def peek(tensor: Tensor, offsets: list[int]) -> list[bytes] | None:
        return _peek(h5o.open(handle, encode(tensor.name)), offsets) if tensor.dtype.kind != "other" else None

    def region(tensor: Tensor) -> Region:
        big_endian = tensor.name in source.big_endian
        if tensor.name in source.offsets:
            return region_of(file, source.offsets[tensor.name], tensor, big_endian=big_endian)
        spool = File.spool(tensor.nbytes)
        with about(f"{file.name}: tensor '{tensor.name}'"), failures(DAMAGED):
            chunks.unload(h5o.open(source.handle, encode(tensor.name)), region_of(spool, 0, tensor))
        return region_of(spool, 0, tensor, big_endian=big_endian)

    with failures(DAMAGED):
        handle = open_file(file)
        source = Hdf5Source(file.name, [], region, close=handle.close, peek=peek, handle=handle)
        if file.path:  # opening it has flushed what the caller had written to it
            source.stamps[file.path] = stamp(os.fstat(file.descriptor))
        try:
            _list(source, file)
        except BaseException:
            handle.close()
            raise
    return source
