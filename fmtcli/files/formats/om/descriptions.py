"""Turns the compiler's description of a constant into a tensor with a label."""

from dataclasses import replace

from fmtcli.dtypes import DTYPES
from fmtcli.errors import FmtError
from fmtcli.files.formats.om.attributes import Attributes, Codes
from fmtcli.files.protobuf import Message
from fmtcli.files.vendor import SCHEMA_DTYPES, checked_label, header_layout, plain_label, without_layout
from fmtcli.index.sizes import Shape, show, stored_shape
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.names import Spec
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND
from fmtcli.tensors.tensor import Label, Tensor

_DTYPE, _SHAPE, _LAYOUT, _ATTRIBUTES, _COMPRESSED_SIZE = 2, 3, 4, 5, 19
_DIMS = 1
NO_DATA = "the file is damaged: the tensor's data is neither in the graph nor within the model's weights"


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
    layout, given = _layout(attributes, "format_for_int", description.text(_LAYOUT)) or Spec(ND)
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


def as_bytes(size: int, cause: str) -> tuple[Tensor, str]:
    return Tensor("", DTYPES["uint8"], (size,)), f"{cause}, so the tensor is read as raw bytes"


def describe(description: Message, size: int, codes: list[Codes]) -> tuple[Tensor, str | None]:
    """A constant of `size` bytes, still without its name, and a warning if its layout is not known."""
    if description.number(_COMPRESSED_SIZE):
        return as_bytes(size, "the compiler compressed it")
    number, dims = description.number(_DTYPE), description.message(_SHAPE).numbers(_DIMS)
    if number not in SCHEMA_DTYPES:
        return as_bytes(size, f"its data type number {number} is unknown or is not a numeric type")
    try:
        tensor = Tensor("", SCHEMA_DTYPES[number], stored_shape(dims))
    except FmtError:
        return as_bytes(size, "its shape is not valid")
    if tensor.nbytes and not size:
        raise FmtError(NO_DATA)
    if tensor.nbytes != size:
        return as_bytes(size, f"it has {size:,} bytes, but {tensor.dtype.name} {show(dims)} needs {tensor.nbytes:,}")
    attributes = Attributes(description, _ATTRIBUTES, codes)
    try:
        return replace(tensor, record=_label(tensor, description, attributes)), None
    except FmtError as error:
        return tensor, without_layout(str(error))
