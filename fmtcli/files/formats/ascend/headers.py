"""What the headers of Ascend's files share: numbers for types and layouts, and labels made from them."""

from fmtcli.errors import FmtError
from fmtcli.files.container import numbered_dtypes
from fmtcli.index.sizes import Shape, show
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.names import Spec, from_number, parse_layout
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND
from fmtcli.tensors.identify import complete
from fmtcli.tensors.tensor import Label, Tensor

_UNNAMED_PLAIN = {26: "MD", 34: "CN", 35: "NC", 47: "NCL"}


# In the protobuf schemas of dumps and offline models. GE and ACL number types in another way.
SCHEMA_DTYPES = numbered_dtypes("""
    - float32 float16 int8 uint8 int16 uint16 int32 int64 uint32 uint64 bool float64 - - - complex64 complex128
    int8 int16 int32 uint8 uint16 - - - - bfloat16 int4 uint1 int2 uint2 complex32 hifloat8 float8_e5m2 float8_e4m3fn
    float8_e8m0 float6_e3m2 float6_e2m3 float4_e2m1 float4_e1m2 hifloat4
""")


def header_layout(value: int | str) -> Spec:
    """By its number or its name."""
    if isinstance(value, int):
        return Spec(ND) if value & 0xFF in _UNNAMED_PLAIN else from_number(value)
    return Spec(ND) if value in _UNNAMED_PLAIN.values() else parse_layout(value[:100])


def plain_label(layout: Layout, shape: Shape) -> Label:
    """The vendor's tools name a plain layout whatever the rank is, so that a bias is called NCHW. That is ND."""
    named = layout if shape and layout.fits_rank(len(shape)) else ND
    return Label(named, Parameters(), named, shape)


def check_rank(layout: Layout, shape: Shape) -> None:
    """A packed layout's tiles are read from its stored shape, which must therefore have them."""
    if not layout.fits_rank(len(shape)):
        raise FmtError(f"its shape {show(shape)} does not have the rank of {layout.name}")


def checked_label(tensor: Tensor, label: Label) -> Label:
    """Refuse a label that cannot give the stored shape."""
    check_rank(label.layout, tensor.shape)
    if label.origin and label.origin_shape is not None:
        packing = complete(tensor, label, None, None).packing
        if packing.shape != tensor.shape:
            raise FmtError(f"its shape {show(tensor.shape)} does not fit its header's {packing.described()}")
    return label
