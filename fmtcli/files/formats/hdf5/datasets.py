"""The datasets of an HDF5 file as tensors: their element types, their roles in a Keras model, and their bytes."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from h5py import h5a, h5d, h5g, h5o, h5s, h5t

from fmtcli.dtypes import DTYPES, DType, find_dtype, opaque
from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError, about, some_of
from fmtcli.files import records
from fmtcli.files.container import Source, placeholder, region_of, stamp
from fmtcli.files.formats import npy
from fmtcli.files.formats.hdf5 import chunks
from fmtcli.files.formats.hdf5.library import (
    DAMAGED,
    Id,
    attribute_names,
    decode,
    encode,
    failures,
    nested_types,
    open_file,
    text_attribute,
)
from fmtcli.files.formats.hdf5.links import ROOT, Link, linked_names, walk
from fmtcli.files.formats.hdf5.neighbours import found_from
from fmtcli.files.formats.hdf5.roles import with_roles
from fmtcli.immutable import immutable
from fmtcli.index.sizes import stored_shape
from fmtcli.limits import MAX_CHUNK_BYTES, MAX_HEADER_BYTES
from fmtcli.tensors.tensor import Tensor

RECORD_ATTRIBUTE = records.KEY.encode()
DTYPE_ATTRIBUTE = b"dtype"  # where Keras names the type of opaque data
RENAMED_ATTRIBUTE = b"fmtcli_renamed"  # of a dataset with several names: the one that its record's first name is for
OWN_ATTRIBUTES = (RECORD_ATTRIBUTE, DTYPE_ATTRIBUTE, RENAMED_ATTRIBUTE)
_BFLOAT16_FIELDS = (15, 7, 8, 0, 7)  # the places and widths of sign, exponent and mantissa
_BOOL = h5t.py_create(np.dtype(bool), logical=True)
_UNMOVABLE = "its elements are text or lists of variable length, references, or a type that NumPy lacks"


@immutable()
class _ElementType:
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
    return any(part.get_class() == h5t.ENUM and not part.equal(_BOOL) for part in nested_types(stored))


def _has_tag(stored: Id) -> bool:
    """By such a tag h5py marks NumPy's dates, for example."""
    return any(part.get_class() == h5t.OPAQUE and part.get_tag() for part in nested_types(stored))


def _element_type(dataset: Id) -> _ElementType:
    """h5py would show a 16-bit bfloat16 as float32, so the stored type is examined itself."""
    stored = dataset.get_type()
    kind, size = stored.get_class(), stored.get_size()
    if kind == h5t.OPAQUE:
        named = find_dtype(text_attribute(dataset, DTYPE_ATTRIBUTE) or "")
        return _ElementType(named if named and named.bits == 8 * size else opaque(size))
    if kind == h5t.FLOAT and size == 2 and stored.get_fields() == _BFLOAT16_FIELDS and stored.get_ebias() == 127:
        return _ElementType(DTYPES["bfloat16"], stored.get_order() == h5t.ORDER_BE)
    if kind == h5t.ARRAY or not all(map(_is_exact, nested_types(stored))):
        return _ElementType(DType("other", 8 * size, "other"), unreadable=_UNMOVABLE)
    numpy_type = stored.dtype
    plain = np.lib.format.descr_to_dtype(numpy_type.str) if not numpy_type.fields else _without_metadata(numpy_type)
    dtype = npy.dtype_of(plain)
    return _ElementType(dtype, numpy_type.byteorder == ">" and dtype.kind != "other")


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


@dataclass
class Hdf5Source(Source):
    handle: Id = None
    user_block: bytes = b""
    links: list[Link] = field(default_factory=list)
    groups: set[bytes] = field(default_factory=set)
    offsets: dict[str, int] = field(default_factory=dict)  # of the datasets that lie whole in one place
    big_endian: set[str] = field(default_factory=set)
    keras_version: int | None = None  # of its scheme: 2 stands for any legacy file

    def other_names(self) -> dict[str, str]:
        return linked_names(self.links, {tensor.name for tensor in self.tensors})

    def links_out(self) -> dict[str, str | None]:
        def place(file: bytes, path: bytes) -> str:
            return f"{os.path.realpath(found_from(self.name, os.fsdecode(file)))}:/{decode(path).lstrip('/')}"

        links = (link for link in self.links if link.kind in ("external", "custom"))
        return {decode(link.path): place(*link.target) if link.target else None for link in links}


def has_own_attributes(found: Id) -> bool:
    """Beside those that only describe the tensor, which every output states in its own way."""
    return bool(set(attribute_names(found)) - set(OWN_ATTRIBUTES))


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
    elements = _element_type(dataset)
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


def _add_link(source: Hdf5Source, link: Link) -> None:
    """One that leads out of the file may stand for a tensor, which no other container would then have."""
    if link.kind == "custom":
        source.tensors.append(placeholder(decode(link.path), "it is a user-defined link, which only its maker follows"))
    elif link.kind == "external" and os.path.exists(found_from(source.name, os.fsdecode(link.target[0]))):
        cause = "it is a link to another file, which fmtcli does not follow; convert that file"
        source.tensors.append(placeholder(decode(link.path), cause))


def _list(source: Hdf5Source, file: File, model_config: str) -> None:
    root = h5o.open(source.handle, ROOT)
    with_attributes = ["/"] if h5a.get_num_attrs(root) else []
    aliases: dict[str, list[str]] = {}
    layer_names = {}
    links, shapeless, enumerations, tagged = [], [], [], []
    for link, found in walk(source.handle):
        name = decode(link.path)
        source.links.append(link)
        if link.kind == "hard":
            aliases.setdefault(decode(link.target), []).append(name)
        if found is None:
            links.append(name)
            _add_link(source, link)
            continue
        layer, _, leaf = name.rpartition("/")
        if leaf == "vars" and isinstance(found, h5g.GroupID):  # Keras' attribute here only repeats the layer's name
            source.keras_version = 3
            layer_names[layer] = text_attribute(found, b"name") or ""
        elif has_own_attributes(found):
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
            if _has_tag(found.get_type()):
                tagged.append(name)
    tensors = [
        replace(each, aliases=tuple(aliases[each.name])) if each.name in aliases else each for each in source.tensors
    ]
    source.tensors = with_roles(tensors, text_attribute(root, b"model_config") or model_config, layer_names)
    if any(h5a.exists(root, name) for name in (b"layer_names", b"model_config", b"keras_version")):
        source.keras_version = 2
    for what, names in (
        ("attributes", with_attributes),
        ("links", links),
        ("named types and datasets with no shape", shapeless),
        ("the names of enumerations' values", enumerations),
        ("the tags that say what opaque types mean", tagged),
    ):
        if names:
            source.extras.append(f"{what} ({some_of(names, 3)})")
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


def read(file: File, model_config: str = "") -> Hdf5Source:
    def peek(tensor: Tensor, offsets: list[int]) -> list[bytes] | None:
        return _peek(h5o.open(handle, encode(tensor.name)), offsets) if tensor.dtype.kind != "other" else None

    def region(tensor: Tensor) -> Region:
        big_endian = tensor.name in source.big_endian
        if tensor.name in source.offsets:
            return region_of(file, source.offsets[tensor.name], tensor, big_endian=big_endian)

        @contextmanager
        def explained() -> Iterator[None]:
            with about(f"{file.name}: tensor '{tensor.name}'"), failures(DAMAGED):
                yield

        with explained():
            inflating = chunks.Inflating(h5o.open(source.handle, encode(tensor.name)), file.name, explained)
        return region_of(inflating, 0, tensor, big_endian=big_endian)

    with failures(DAMAGED):
        handle = open_file(file)
        source = Hdf5Source(file.name, [], region, close=handle.close, peek=peek, handle=handle)
        if file.path:  # opening it has flushed what the caller had written to it
            source.stamps[file.path] = stamp(os.fstat(file.descriptor))
        try:
            _list(source, file, model_config)
        except BaseException:
            handle.close()
            raise
    return source
