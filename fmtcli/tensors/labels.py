"""Completes another program's label, which may lack the logical shape or the order that it is written in."""

from dataclasses import replace

from fmtcli.errors import FmtError
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import reorder
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.packing import bind, packing_of, unpacked
from fmtcli.layouts.table import ND, PLAIN
from fmtcli.tensors.tensor import History, Label, Record, Tensor, full_shape
from fmtcli.text import flag


def complete(tensor: Tensor, label: Label, origin: Layout | None, origin_shape: Shape | None) -> Record:
    """`origin` and `origin_shape` are what the user gives."""
    shape = origin_shape if label.origin_shape is None else label.origin_shape
    if shape is None:
        raise FmtError(f"its header does not give its logical shape; give {flag('origin_shape')}")
    origin = label.origin or _chosen_origin(_fitting_origins(tensor, label, shape), origin, shape)
    packing = packing_of(label.layout, origin, shape, label.parameters)
    if not label.layout.is_plain or label.layout == origin:
        return Record.of(packing, label.parameters)
    # A plain tensor whose origin is another order reads as itself, with that order as its history.
    steps = reorder(packing.letters, shape, label.layout.name) if packing.letters else ()
    return Record.of(unpacked(label.layout, packing.shape), label.parameters, History(origin, shape, steps))


def _chosen_origin(fitting: list[Layout], given: Layout | None, shape: Shape) -> Layout:
    if len(fitting) == 1:
        return fitting[0]
    if given:
        return given
    verdict = f"{' and '.join(origin.name for origin in fitting)} all fit" if fitting else "none of the usual ones fits"
    raise FmtError(f"its header does not name the axis order of {show(shape)}, and {verdict}; give {flag('origin')}")


def _fitting_origins(tensor: Tensor, label: Label, shape: Shape) -> list[Layout]:
    """The orders that give the stored shape. Those that name the axes alike count once."""
    if not label.layout.names_axes:
        return [ND]
    fitting: dict[tuple[str, ...], Layout] = {}
    for origin in PLAIN:
        if len(origin.logical_axes) == len(label.layout.logical_axes) or origin.fits_rank(len(shape)):
            try:
                packing = bind(label.layout, origin, shape, label.parameters)
            except FmtError:
                continue
            if packing.shape == tensor.shape:
                fitting.setdefault(packing.axes, origin)
    return list(fitting.values())


def for_elements(label: Label, elements: Tensor) -> Label:
    """A label that counts holders, as one that counts the 4-bit or 2-bit elements in them."""
    layout, shape, holder = label.layout, label.origin_shape, elements.holder
    assert holder
    if layout.is_plain and label.origin == layout:
        return replace(label, origin_shape=elements.shape)
    if layout.name != "FRACTAL_NZ" or (shape is not None and len(shape) < 2):
        raise FmtError(
            f"its header's {layout.name} counts {holder.name}, not {elements.dtype.name}; "
            f"give {flag('ignore_record')}, and describe the tensor with options"
        )
    parameters = replace(label.parameters, c0=elements.shape[-1])
    return replace(label, parameters=parameters, origin_shape=shape and full_shape(shape, elements.dtype, holder))
