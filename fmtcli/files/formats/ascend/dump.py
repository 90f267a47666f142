"""Ascend operator dumps, read only: a length, a protobuf header, then inputs, outputs, buffers and workspaces."""

import math
from dataclasses import replace

from fmtcli.dtypes import UINT8, DType, opaque
from fmtcli.engine.regions import File
from fmtcli.errors import FmtError, about, counted
from fmtcli.files.container import Source, check_count, check_size, region_of
from fmtcli.files.encodings.protobuf import Message
from fmtcli.files.formats.ascend.headers import SCHEMA_DTYPES, check_rank, header_layout
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, check_extent, show
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND
from fmtcli.limits import MAX_DUMP_HEADER_BYTES
from fmtcli.log import Log
from fmtcli.tensors.tensor import Label, Tensor, stored_bytes
from fmtcli.text import flag

_UNDEFINED = 0  # a data type
_VERSION = b"\n\x032.0"
_NANO_MARK = b"ZZZZ"

_OUTPUTS, _INPUTS, _BUFFERS, _ATTRIBUTES, _WORKSPACES = 3, 4, 5, 7, 8
_DATA_TYPE, _FORMAT, _SHAPE = 1, 2, 3
_ORIGINAL_FORMAT, _SPARE_SIZE, _ATTRIBUTE_VALUE, _DIMS = 4, 3, 2, 1


@immutable()
class _Fields:
    """The field numbers that differ between inputs and outputs."""

    kind: str
    entries: int
    size: int
    original_shape: int
    sub_format: int
    original_op: int


_IN_BODY_ORDER = (_Fields("input", _INPUTS, 5, 6, 7, 0), _Fields("output", _OUTPUTS, 6, 7, 8, 4))


def _shape(message: Message) -> Shape | None:
    """None if a size is unknown, which arrives as a negative number in two's complement."""
    shape = tuple(message.numbers(_DIMS))
    if any(size >= 2**63 for size in shape):
        return None
    check_extent(shape)
    return shape


def _origin(entry: Message, fields: _Fields, layout: Layout, origin_shape: Shape | None) -> Layout | None:
    if fields.original_op not in entry:
        return None
    origin = header_layout(entry.message(fields.original_op).number(_ORIGINAL_FORMAT)).layout
    if not origin.is_plain:
        return None
    misnamed = origin_shape is not None and not layout.names_axes and not origin.fits_rank(len(origin_shape))
    return ND if misnamed else origin


def _label(entry: Message, fields: _Fields, shape: Shape) -> Label:
    spec = header_layout(entry.number(_FORMAT))
    layout, in_number = spec.layout, spec.parameters
    origin_shape = _shape(entry.message(fields.original_shape)) or None
    if not shape or (layout.is_plain and (layout == ND or not layout.fits_rank(len(shape)))):
        return Label(ND, Parameters(), ND, shape)  # such as a bias that is labelled NCHW
    check_rank(layout, shape)
    origin = _origin(entry, fields, layout, origin_shape)
    if layout.is_plain:
        is_reordered = origin_shape is not None and len(origin_shape) == len(shape) and origin != ND
        if not is_reordered or (origin is None and origin_shape == shape):
            return Label(layout, Parameters(), layout, shape)
    groups = entry.number(fields.sub_format) or in_number.groups or 1
    grouping = Parameters.parse({"groups": groups} if "groups" in layout.parameters else {})
    return Label(layout, layout.tiles_in(shape).over(grouping), origin, origin_shape)


def _untyped(size: int, shape: Shape | None) -> DType | None:
    """The dump of an exception gives a shape but no type. The size may then show how wide the elements are."""
    widths = (width for width in (1, 2, 4, 8, 16) if shape is not None and size == width * math.prod(shape))
    return next(map(opaque, widths), None)


def _tensor(name: str, entry: Message, fields: _Fields, log: Log) -> Tensor:
    size, shape, number = entry.number(fields.size), _shape(entry.message(_SHAPE)), entry.number(_DATA_TYPE)
    dtype = _untyped(size, shape) if number == _UNDEFINED else SCHEMA_DTYPES.get(number)
    if dtype is None or shape is None:
        cause = "its shape has an unknown size" if shape is None else f"its data type {number} names no type of number"
        advice = f"write it to a .bin file, and read that file with {flag('dtype')} and {flag('shape')}"
        log.note(f"'{name}' is read as plain bytes, because {cause}; to get numbers, {advice}")
        return Tensor(name, opaque(1), (size,))
    tensor = Tensor(name, dtype, shape)
    if dtype.is_narrow and tensor.nbytes < size == stored_bytes(shape, dtype, UINT8):  # each odd row begins a byte
        tensor = replace(tensor, holder=UINT8)
    if size < tensor.nbytes:  # as for an image that AIPP expands
        cause = f"its payload has {size:,} bytes, but {dtype.name} {show(shape)} needs {tensor.nbytes:,}"
        tensor = replace(tensor, unreadable=cause)
    try:
        return replace(tensor, record=_label(entry, fields, shape))
    except FmtError as error:
        return replace(tensor, record_fault=f"the dump's header cannot describe it: {error}")


def recognises(file: File) -> bool:
    """A dump has no signature. Most begin with their version, and the others are known by sizes that add up."""
    length = int.from_bytes(file.read(0, 8), "little")
    if 0 < length < 2**32 and file.read(8, 8).startswith((_VERSION, _NANO_MARK)):
        return True
    try:
        return 0 < length <= file.size - 8 and bool(read(file))
    except FmtError:
        return False


def read(file: File) -> Source:
    length = int.from_bytes(file.read(0, 8), "little")
    if file.read(8, 4) == _NANO_MARK:
        raise FmtError("this is the Nano variant of the dump format, which fmtcli does not read")
    if length > MAX_DUMP_HEADER_BYTES:
        raise FmtError(f"its dump header of {length:,} bytes is past the limit of {MAX_DUMP_HEADER_BYTES:,}")
    end = 8 + length
    check_size(min(file.size, end), end)
    header = Message.of(file.read(8, length))
    if any(b"threadMode" in value for item in header.messages(_ATTRIBUTES) for value in item.blobs(_ATTRIBUTE_VALUE)):
        raise FmtError("this is one slice of an FFTS+ dump, whose header does not give the slice's shape")
    if file.name.rpartition("/")[2].startswith("Opdebug.Node_OpDebug."):
        raise FmtError("this dump holds overflow records, not tensors")
    tensors, offsets = [], {}
    log = Log()
    for fields in _IN_BODY_ORDER:
        check_count(header.count(fields.entries))
        for number, entry in enumerate(header.messages(fields.entries)):
            name = f"{fields.kind}{number}"
            with about(f"tensor '{name}'"):
                tensors.append(_tensor(name, entry, fields, log))
            offsets[name] = end
            end += entry.number(fields.size)
    for kind, field in (("buffer", _BUFFERS), ("workspace", _WORKSPACES)):
        if sizes := [entry.number(_SPARE_SIZE) for entry in header.messages(field)]:
            log.note(
                f"the dump also holds {counted(len(sizes), kind)} of {sum(sizes):,} bytes, which fmtcli does not read"
            )
            end += sum(sizes)
    check_size(file.size, end)
    if not tensors:
        raise FmtError("the dump holds no inputs or outputs")
    return Source(file.name, tensors, lambda tensor: region_of(file, offsets[tensor.name], tensor), log)
