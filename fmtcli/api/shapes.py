"""Shapes, places and layouts."""

from fmtcli.api.edge import LayoutLike, PathLike, ShapeLike, StepsLike, speaks_python, warn
from fmtcli.layouts.descriptions import LayoutInfo, describe
from fmtcli.layouts.table import LAYOUTS
from fmtcli.tensors.dims import parse_numbers, parse_shape
from fmtcli.tensors.options import Options
from fmtcli.tensors.shapes import WHEN_INFERRING, Location, find, infer
from fmtcli.text import whole_number


@speaks_python(WHEN_INFERRING)
def infer_shape(
    shape: ShapeLike,
    origin: LayoutLike,
    dst: LayoutLike | None = None,
    *,
    dtype: object = "float16",
    groups: int | None = None,
    c0: int | None = None,
    m0: int | None = None,
    soc: PathLike | None = None,
    steps: StepsLike | None = None,
    perm: ShapeLike | None = None,
    depthwise: str | None = None,
    reshape_type: str | None = None,
    input_size: int | None = None,
    hidden_size: int | None = None,
    state_size: int | None = None,
) -> tuple[int, ...]:
    """The shape in layout `dst` of a tensor whose `shape` is written in `origin`. -1 or None is an unknown size.

    >>> infer_shape((1, 3, 224, 224), "NCHW", "NC1HWC0")
    (1, 1, 224, 224, 16)
    >>> infer_shape((-1, 33), "ND", "FRACTAL_NZ", dtype="int8")
    (2, -1, 16, 32)
    """
    options = Options.among(locals() | {"shape": None})  # the option of that name is for raw bytes
    conversion = infer(parse_shape(shape, unknown_allowed=True), options)
    warn(filter(None, (*options.ignored(conversion.used), conversion.objection)))
    return conversion.target.shape


@speaks_python(WHEN_INFERRING)
def locate(
    shape: ShapeLike,
    origin: LayoutLike,
    dst: LayoutLike | None = None,
    *,
    index: ShapeLike | None = None,
    offset: int | None = None,
    dtype: object = "float16",
    groups: int | None = None,
    c0: int | None = None,
    m0: int | None = None,
    soc: PathLike | None = None,
    steps: StepsLike | None = None,
    perm: ShapeLike | None = None,
    holder: object = None,
    depthwise: str | None = None,
    reshape_type: str | None = None,
    input_size: int | None = None,
    hidden_size: int | None = None,
    state_size: int | None = None,
) -> Location:
    """Where the element at a logical `index` is stored, or which element lies at an `offset`, counted in elements.

    >>> locate((1, 20, 2, 2), "NCHW", "NC1HWC0", index=(0, 17, 0, 1))
    Location(index=(0, 17, 0, 1), packed_index=(0, 1, 0, 1, 1), offset=81, byte_offset=162)
    >>> locate((1, 20, 2, 2), "NCHW", "NC1HWC0", offset=70).index is None  # padding
    True
    """
    options = Options.among(locals() | {"shape": None})  # the option of that name is for raw bytes
    conversion = infer(parse_shape(shape), options)
    warn(filter(None, (*options.ignored(conversion.used), conversion.objection)))
    return find(
        conversion,
        None if index is None else parse_numbers(index, "index"),
        None if offset is None else whole_number("the offset", offset, least=0),
    )


def list_layouts() -> tuple[LayoutInfo, ...]:
    """The layouts that have a name of their own. Any other order of the letters NCHW or NCDHW is a layout too.

    >>> [layout.number for layout in list_layouts() if layout.name == "FRACTAL_NZ"]
    [29]
    """
    return tuple(map(describe, LAYOUTS))
