"""MindSpore's .ckpt: a protobuf list of named tensors, and perhaps a checksum. Records go in a spare field."""

import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby
from threading import Lock

from fmtcli import interrupts
from fmtcli.dtypes import DTYPES, opaque
from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError, about, some_of
from fmtcli.files import records
from fmtcli.files.container import Fill, Source, Unfit, Written, check_count
from fmtcli.files.encodings.part import Part
from fmtcli.files.encodings.pieces import region_across
from fmtcli.files.encodings.protobuf import BYTES, Message, Span, Wire, bytes_field, field_start, number_field
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, check_extent, show, stored_shape
from fmtcli.tensors.tensor import Tensor, full_shape
from fmtcli.text import flag

_ENTRY, _RECORDS = 1, 15  # fields of the file
_NAME, _TENSOR, _HASH_TABLE = 1, 2, 3  # of an entry
_DIMS, _TYPE, _DATA = 1, 2, 3  # of a tensor
_SLICE_BYTES = 2**29  # a larger tensor is several entries of one name, as a protobuf message has a limit
_PIECE_BYTES = 2**22
_CRC_MARK, _CRC_BYTES = b"crc_num", 10
_ENCRYPTED = rb"[\xd8-\xda]\x5e\x3a\x7f"

INT4, _TEXT = "Int4", "str"
_TYPE_NAMES = {  # that MindSpore loads
    DTYPES[name.lower()]: name
    for name in (
        *(f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)),
        *("Float16", "Float32", "Float64", "BFloat16", "Bool"),
    )
}
_DTYPES = {
    **{name: dtype for dtype, name in _TYPE_NAMES.items()},
    **{name: DTYPES[name.lower()] for name in ("Complex64", "Complex128", "HiFloat8")},
    **{f"Float8{fields}": DTYPES[f"float8_{fields.lower()}"] for fields in ("E4M3FN", "E5M2")},
    INT4: DTYPES["int8"],  # its dims count bytes
}


def as_int4(tensor: Tensor) -> Tensor:
    """What the int8 of an `Int4` tensor holds, unless a record has said so already."""
    if tensor.holder:
        return tensor
    shape = full_shape(tensor.shape, DTYPES["int4"], tensor.dtype)
    check_extent(shape)
    return replace(tensor, dtype=DTYPES["int4"], shape=shape, holder=tensor.dtype)


def is_int4(held: Tensor) -> bool:
    return held.dtype.name == "int8" and held.holds is not None and held.holds.dtype.name == "int4"


@dataclass(eq=False, repr=False)
class MindSporeSource(Source):
    texts: dict[str, bytes] = field(default_factory=dict)  # the whole entry of each string
    has_crc: bool = False


@immutable()
class _Entry:
    name: str
    type_name: str | None  # a hash table has none
    dims: Shape
    data: Span
    whole: Span


def _entry(wire: Wire, whole: Span) -> _Entry:
    entry = Message(wire, [whole])
    name, tensor = entry.text(_NAME), entry.message(_TENSOR)
    with about(f"tensor '{name}'"):
        if _HASH_TABLE in entry:
            return _Entry(name, None, (0,), whole, whole)
        if _NAME not in entry or _TYPE not in tensor:
            raise FmtError("its entry is damaged: it lacks a name or a type")
        data = tensor.last_span(_DATA) or Span(0, 0)
        return _Entry(name, tensor.text(_TYPE), stored_shape(tensor.numbers(_DIMS)), data, whole)


def _tensor(slices: list[_Entry]) -> Tensor:
    first, size = slices[0], sum(each.data.size for each in slices)
    if first.type_name is None:
        return Tensor(first.name, opaque(1), first.dims, unreadable="it is a hash table, which fmtcli does not read")
    if any((each.type_name, each.dims) != (first.type_name, first.dims) for each in slices):
        raise FmtError("the file is damaged: the tensor's slices differ in type or shape")
    if first.type_name not in _DTYPES:
        cause = f"fmtcli does not know its MindSpore type {first.type_name[:40]!r}"
        return Tensor(first.name, opaque(1), first.dims, unreadable=cause)
    is_old_scalar = first.dims == (0,) and size
    tensor = Tensor(first.name, _DTYPES[first.type_name], () if is_old_scalar else first.dims)
    if size != tensor.nbytes:
        raise FmtError(
            f"the file is damaged or truncated: the tensor has {size:,} bytes, "
            f"but {tensor.dtype.name} {show(tensor.shape)} needs {tensor.nbytes:,}"
        )
    return tensor


def _trailer(file: File, end: int) -> bytes:
    """The checksum that follows the first `end` bytes."""
    crc = 0
    for start in range(0, end, _PIECE_BYTES):
        interrupts.check()
        crc = zlib.crc32(file.read(start, min(_PIECE_BYTES, end - start)), crc)
    return _CRC_MARK + crc.to_bytes(_CRC_BYTES, "big")


def _end_of_entries(file: File) -> int:
    start = file.size - len(_CRC_MARK) - _CRC_BYTES
    return start if start >= 0 and file.read(start, len(_CRC_MARK)) == _CRC_MARK else file.size


def _is_encrypted(file: File) -> bool:
    return re.match(_ENCRYPTED, file.read(0, 4)) is not None


def recognises(file: File) -> bool:
    """It has no signature. Its first entry must have a name, and then sizes and a type or else a hash table."""
    length = rb"[\x80-\xff]{0,9}[\0-\x7f]"
    start = re.match(rb"\x0a%b\x0a(%b)" % (length, length), file.read(0, 32))
    if not start:
        return _is_encrypted(file)
    name_bytes = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(start[1]))
    tensor = rb"\x12%b((\x08%b)*|\x0a.+?)\x12.((B?Float|U?Int|Complex|HiFloat)\d|Bool|str)" % (length, length)
    table = rb"\x1a%b\x0a%b(\x08%b)*\x12.u?int\d" % (length, length, length)
    after_name = file.read(min(start.end() + name_bytes, file.size), 512)
    return re.match(b"%b|%b" % (tensor, table), after_name, re.DOTALL) is not None


def read(file: File) -> Source:
    if _is_encrypted(file):
        raise FmtError(
            "this is an encrypted MindSpore checkpoint; load it with mindspore.load_checkpoint and its dec_key, "
            "and save it again without a key"
        )
    wire, end = Wire(file.read), _end_of_entries(file)
    top = Message(wire, [Span(0, end)])
    if _ENTRY not in top or top.field_numbers - {_ENTRY, _RECORDS}:
        raise FmtError("the file is damaged, or is no MindSpore checkpoint: it is not a list of tensors")
    check_count(top.count(_ENTRY))
    by_name: dict[str, list[_Entry]] = {}
    for name, neighbours in groupby((_entry(wire, span) for span in top.spans(_ENTRY, BYTES)), lambda each: each.name):
        by_name[name] = list(neighbours)  # as in MindSpore, a name that comes again replaces the earlier tensor
    tensors, texts = [], {}
    for name, slices in by_name.items():
        with about(f"tensor '{name}'"):
            if slices[0].type_name == _TEXT:
                texts[name] = b"".join(bytes_field(_ENTRY, wire.keep(each.whole)) for each in slices)
            else:
                tensors.append(_tensor(slices))
    if _RECORDS in top:
        tensors = records.attach_all(tensors, top.blob(_RECORDS))
    tensors = [as_int4(tensor) if by_name[tensor.name][0].type_name == INT4 else tensor for tensor in tensors]
    has_crc, checking = end < file.size, Lock()
    is_intact = cache(lambda: _trailer(file, end) == file.read(end, file.size - end))

    def region(tensor: Tensor) -> Region:
        with checking:  # the checksum is of the whole file, so it waits until some data is wanted
            if has_crc and not is_intact():
                raise FmtError(f"{file.name} is damaged: it fails its CRC check; copy the file again")
        return region_across([Part(file, each.data.start, each.data.size) for each in by_name[tensor.name]], tensor)

    extras = [f"strings ({some_of(list(texts))})"] if texts else []
    return MindSporeSource(file.name, tensors, region, extras=extras, texts=texts, has_crc=has_crc)


def cannot_hold(tensors: list[Tensor], original: Source) -> Iterable[Unfit]:
    if not tensors:
        raise FmtError("MindSpore cannot load a checkpoint with no tensors; choose another container")
    for tensor in tensors:
        if tensor.dtype.kind == "opaque":
            yield Unfit(
                tensor, f"MindSpore needs the name of its {tensor.dtype.bits}-bit type", f"give {flag('dtype')}"
            )
        elif tensor.dtype not in _TYPE_NAMES:
            yield Unfit(tensor, f"MindSpore cannot load {tensor.dtype.name} from a checkpoint")
        elif tensor.shape == (0,):
            yield Unfit(tensor, "MindSpore would load an empty vector as a scalar")
        elif not tensor.has_unicode_name:
            yield Unfit(tensor, "MindSpore does not allow this tensor name")
        elif isinstance(original, MindSporeSource) and tensor.name in original.texts:
            yield Unfit(tensor, "a string of the checkpoint has this name", "give it another name")


def _slices(tensor: Tensor) -> Iterator[tuple[bytes, int]]:
    """For each entry of a tensor, all that comes before its data, and the size of that data."""
    type_name = INT4 if is_int4(tensor) else _TYPE_NAMES[tensor.dtype]
    described = b"".join(number_field(_DIMS, size) for size in tensor.shape) + bytes_field(_TYPE, type_name.encode())
    for start in range(0, max(tensor.nbytes, 1), _SLICE_BYTES):
        size = min(_SLICE_BYTES, tensor.nbytes - start)
        head = described + field_start(_DATA, size)
        head = bytes_field(_NAME, tensor.name.encode()) + field_start(_TENSOR, len(head) + size) + head
        yield field_start(_ENTRY, len(head) + size) + head, size


def write(file: File, tensors: list[Tensor], original: Source, fill: Fill) -> Written:
    heads, places, end = [], [], 0
    for tensor in tensors:
        parts = []
        for head, size in _slices(tensor):
            heads.append((head, end))
            parts.append(Part(file, end + len(head), size))
            end += len(head) + size
        places.append((tensor, region_across(parts, tensor)))
    tail = b"".join(original.texts.values()) if isinstance(original, MindSporeSource) else b""
    if recorded := [tensor for tensor in tensors if tensor.needs_entry]:
        tail += bytes_field(_RECORDS, records.document(recorded).encode())
    file.reserve(end + len(tail))
    for data, offset in (*heads, (tail, end)):
        file.write(data, offset)
    fill(places)
    if isinstance(original, MindSporeSource) and original.has_crc:
        file.write(_trailer(file, file.size), file.size)
    return Written()
