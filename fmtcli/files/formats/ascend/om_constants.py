"""Lists the constants of an offline model as tensors with labels, and finds their bytes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from fmtcli.dtypes import DTYPES
from fmtcli.engine.regions import File
from fmtcli.errors import FmtError, about
from fmtcli.files.container import Source, check_count, distinct_names, placeholder, region_of
from fmtcli.files.encodings.protobuf import Message, Span
from fmtcli.files.formats.ascend.headers import SCHEMA_DTYPES, checked_label, header_layout, plain_label
from fmtcli.files.formats.ascend.om_graphs import (
    EXTERNAL_TYPE,
    OP_ATTRIBUTES,
    OP_NAME,
    OP_TYPE,
    Attributes,
    Codes,
    Graph,
    Use,
    constants_and_uses,
    graphs_of,
    layer_name,
)
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, show, stored_shape
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.names import Spec
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND
from fmtcli.tensors.tensor import Label, Tensor

_DESCRIPTION, _DATA = 1, 2  # of a tensor
# The fields of a description.
_DTYPE, _SHAPE, _LAYOUT, _ATTRIBUTES, _WEIGHT_SIZE, _DATA_OFFSET, _COMPRESSED_SIZE = 2, 3, 4, 5, 11, 18, 19
_DIMS = 1  # of a shape
_NO_DATA = "the file is damaged: the tensor's data is neither in the graph nor within the model's weights"
_COMPRESSING_TYPES = ("Conv2DCompress", "FullyConnectionCompress", "MatMulV2Compress")


def _layout(attributes: Attributes, number_key: str, name: str) -> Spec | None:
    """Older files have only the name."""
    if number_key in attributes:
        return header_layout(attributes.number(number_key) & 0x0FFFFFFF)
    return header_layout(name) if name else None


def _reshape_type(mask: int, origin: Layout | None, shape: Shape | None) -> str | None:
    """The mask's top byte is the full rank, and its low bits mark the axes that were inserted.

    >>> _reshape_type(0x040000000000000D, header_layout("NCHW").layout, (16,))
    'C'
    """
    if not mask or not origin or not origin.names_axes:
        return None
    if not shape or len(shape) >= len(origin.name):  # a scalar needs none, and nor does a shape of full rank
        return None
    if mask >> 56 != len(origin.name):
        raise FmtError(f"its reshape type is for rank {mask >> 56}, which {origin.name} does not have")
    return "".join(letter for axis, letter in enumerate(origin.name) if not mask >> axis & 1)


def _label(tensor: Tensor, description: Message, attributes: Attributes) -> Label:
    spec = _layout(attributes, "format_for_int", description.text(_LAYOUT)) or Spec(ND)
    layout, given = spec.layout, spec.parameters
    if layout.is_plain or not tensor.shape:
        return plain_label(layout, tensor.shape)
    named = _layout(attributes, "origin_format_for_int", attributes.text("origin_format"))
    origin = named.layout if named and named.layout.is_plain else None
    shape = stored_shape(attributes.numbers("origin_shape")) if "origin_shape" in attributes else None
    if origin and shape is not None and not layout.names_axes and not origin.fits_rank(len(shape)):
        origin = ND  # such as a matrix that is labelled NCHW
    defaults = layout.tiles_in(tensor.shape).over(Parameters(groups=1))
    parameters = given.over(defaults).only(*layout.parameters)
    reshape_type = _reshape_type(attributes.number("_reshape_type_mask"), origin, shape)
    return checked_label(tensor, Label(layout, replace(parameters, reshape_type=reshape_type), origin, shape))


def _as_bytes(size: int, cause: str) -> Tensor:
    return Tensor("", DTYPES["uint8"], (size,), record_fault=f"{cause}, so fmtcli has only its raw bytes")


def _tensor(description: Message, size: int, codes: list[Codes]) -> Tensor:
    """A constant of `size` bytes, still without its name."""
    if description.number(_COMPRESSED_SIZE):
        return _as_bytes(size, "the compiler compressed it")
    number, dims = description.number(_DTYPE), description.message(_SHAPE).numbers(_DIMS)
    if number not in SCHEMA_DTYPES:
        return _as_bytes(size, f"its data type number {number} is unknown or is not a numeric type")
    try:
        tensor = Tensor("", SCHEMA_DTYPES[number], stored_shape(dims))
    except FmtError:
        return _as_bytes(size, "its shape is not valid")
    if tensor.nbytes and not size:
        raise FmtError(_NO_DATA)
    if tensor.nbytes != size:
        return _as_bytes(size, f"it has {size:,} bytes, but {tensor.dtype.name} {show(dims)} needs {tensor.nbytes:,}")
    attributes = Attributes(description, _ATTRIBUTES, codes)
    try:
        return replace(tensor, record=_label(tensor, description, attributes))
    except FmtError as error:
        return replace(tensor, record_fault=f"its layout is not known: {error}")


class _OfflineModel(Source):
    def other_names(self) -> dict[str, str]:
        """A constant's own name only selects it. No other file is expected to have a tensor of that name."""
        return {}


@immutable()
class _Constant:
    name: str
    tensor: Tensor
    offset: int = 0


def _place(value: Message, description: Message, weights: Span) -> Span:
    if (inline := value.last_span(_DATA)) and inline.size:
        return inline
    offset, size = description.number(_DATA_OFFSET), description.number(_WEIGHT_SIZE)
    if not size:
        return Span(0, 0)
    if not offset or offset + size > weights.size:
        raise FmtError(_NO_DATA)
    return Span(weights.start + offset, weights.start + offset + size)


def _constant(name: str, op: Message, use: Use | None, graph: Graph) -> _Constant:
    if op.text(OP_TYPE) == EXTERNAL_TYPE:
        return _Constant(name, placeholder(name, "the model keeps it in another file, which fmtcli does not open"))
    value = Attributes(op, OP_ATTRIBUTES, graph.codes).tensor("value")
    if _DESCRIPTION not in value:
        raise FmtError("the constant has no value")
    description = value.message(_DESCRIPTION)
    place = _place(value, description, graph.weights)
    if use and use.op_type in _COMPRESSING_TYPES and use.position in (1, 2):
        return _Constant(name, _as_bytes(place.size, f"the compiler compressed it for {use.op_type}"), place.start)
    return _Constant(name, _tensor(description, place.size, graph.codes), place.start)


def _constants(graph: Graph) -> Iterator[tuple[_Constant, str]]:
    """Each with the name of its own operator."""
    wire = graph.message.wire
    spans, uses = constants_and_uses(graph.message)
    layer_of = cache(lambda span: layer_name(Message(wire, [span]), graph.codes))
    for span in spans:
        op = Message(wire, [span])
        own_name = op.text(OP_NAME)
        use = uses.get(own_name)
        name = f"{layer_of(use.op)}.in{use.position}" if use else own_name
        name = name.lstrip("/")
        wire.count_bytes(len(name))
        with about(f"tensor '{name}'"):
            yield _constant(name, op, use, graph), own_name


def read(file: File) -> Source:
    found: list[tuple[_Constant, str]] = []
    for graph in graphs_of(file):
        found += _constants(graph)
        check_count(len(found))
    names = distinct_names([constant.name for constant, _ in found])
    taken = set(names)
    tensors, offsets = [], {}
    for name, (constant, own_name) in zip(names, found):
        tensors.append(replace(constant.tensor, name=name, aliases=() if own_name in taken else (own_name,)))
        offsets[name] = constant.offset
    if not tensors:
        raise FmtError("the model holds no constants")
    return _OfflineModel(file.name, tensors, lambda tensor: region_of(file, offsets[tensor.name], tensor))
