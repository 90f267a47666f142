"""Settles what a stored tensor is, from its header, its record and the user's options. Nothing is guessed."""

import math
from dataclasses import replace
from typing import NamedTuple

from fmtcli.dtypes import DType
from fmtcli.errors import FmtError
from fmtcli.files.container import Tensor
from fmtcli.files.records import History, Record
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import reorder
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.packing import Packing, as_is, bind, wrong_rank
from fmtcli.layouts.parameters import TENSOR_PARAMETERS, Parameters
from fmtcli.layouts.table import ND, PLAIN
from fmtcli.layouts.tiling import choose_tiles
from fmtcli.tensors.options import Options

IGNORE_RECORD = "leave the option out, or give --ignore-record"


class Misfit(FmtError):
    """The stored tensor cannot be what it is said to be."""


class Reading(NamedTuple):
    dtype: DType
    packing: Packing
    history: History
    parameters: Parameters  # what is known of the tensor itself, such as its groups
    c0_source: str | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    assumes_ungrouped: bool = False  # nothing said whether it has groups, and its shape cannot

    @property
    def record(self) -> Record:
        packing = self.packing
        parameters = packing.parameters.over(self.parameters)
        return Record(packing.layout, parameters, packing.origin, packing.origin_shape, self.history)

    def applied_to(self, tensor: Tensor) -> Tensor:
        return replace(tensor, dtype=self.dtype, shape=self.packing.shape, headerless=False)


def require_sound_record(tensor: Tensor) -> None:
    if tensor.record_fault:
        raise FmtError(f"{tensor.record_fault}; give --ignore-record, and describe the tensor with options")


def require_readable(tensor: Tensor) -> None:
    require_sound_record(tensor)
    if tensor.unreadable:
        raise FmtError(tensor.unreadable)


def _dtype(tensor: Tensor, given: DType | None) -> tuple[DType, tuple[str, ...]]:
    stored = tensor.dtype
    if given is None and tensor.headerless:
        raise FmtError("raw bytes do not say what they are; give --dtype")
    if given is None or given == stored or tensor.headerless:
        return given or stored, ()
    if given.bits != stored.bits:
        raise FmtError(f"it holds {stored.name}, which --dtype {given.name} cannot rename; --cast changes values")
    if tensor.record and tensor.record.history and stored.kind != "opaque":
        raise FmtError(f"--dtype {given.name} contradicts its record, which says {stored.name}; {IGNORE_RECORD}")
    if stored.kind == "float":
        return given, (f"its {stored.name} bytes are relabelled as {given.name}; --cast would convert the values",)
    return given, ()


def read_as(tensor: Tensor, options: Options) -> Reading:
    """`options.parameters` is for this side alone: the caller has taken out what belongs to a destination."""
    dtype, warnings = _dtype(tensor, options.dtype)
    if options.shape is not None and not tensor.headerless and options.shape != tensor.shape:
        raise FmtError(
            f"--shape is the shape as stored, which is {show(tensor.shape)} and not {show(options.shape)}; "
            "the logical shape of a packed tensor is given with --origin-shape"
        )
    given = options.src.parameters.joined(options.parameters, "the layout") if options.src else options.parameters
    if tensor.record:
        reading = _recorded(tensor, tensor.record, dtype, given, options)
    elif options.src and not options.src.layout.is_plain:
        reading = _packed(tensor, options.src.layout, dtype, given, options)
    else:
        reading = _plain(tensor, options.src.layout if options.src else ND, dtype, given, options)
    if tensor.headerless and (needed := dtype.nbytes(math.prod(reading.packing.shape))) != tensor.nbytes:
        raise Misfit(
            f"it has {tensor.nbytes:,} bytes, but {dtype.name} {_described(reading.packing)} needs {needed:,}; "
            "check the dtype, the shape and the layout's parameters"
        )
    is_renamed = dtype != tensor.dtype and tensor.dtype.is_integer and not tensor.headerless
    notes = (f"its {tensor.dtype.name} bytes are read as {dtype.name}",) if is_renamed else ()
    return reading._replace(notes=notes + reading.notes, warnings=warnings + reading.warnings)


def _described(packing: Packing) -> str:
    if packing.layout is packing.origin:
        return show(packing.shape)
    used = "".join(f", {name}={value}" for name, value in packing.parameters.only("c0", "groups").given().items())
    return f"{packing.origin.name} {show(packing.origin_shape)} in {packing.layout.name} ({show(packing.shape)}{used})"


def _fresh(dtype: DType, packing: Packing, given: Parameters) -> Reading:
    history = History(packing.origin, packing.origin_shape)
    return Reading(dtype, packing, history, given.only(*TENSOR_PARAMETERS), notes=packing.notes)


def in_order(shape: Shape, origin: Layout, wanted: Layout) -> Shape:
    """A shape written in one plain order, in another of the same letters. Where they differ, it stays as it is."""
    if not origin.names_axes or sorted(origin.name) != sorted(wanted.name) or len(shape) != len(origin.takes):
        return shape
    return tuple(shape[origin.name.index(letter)] for letter in wanted.name)


def check_plain_rank(layout: Layout, shape: Shape, reshape_type: str | None) -> None:
    """Data moves by a short rank's default axes only if the user names them, as it is more often a wrong layout."""
    if layout.names_axes and len(shape) > len(layout.takes):
        raise Misfit(wrong_rank(layout, shape) + "; check the layout")
    if layout.names_axes and 0 < len(shape) < len(layout.takes) and not reshape_type:
        raise Misfit(wrong_rank(layout, shape) + "; check the layout, or name the axes with --reshape-type")


def _plain(tensor: Tensor, layout: Layout, dtype: DType, given: Parameters, options: Options) -> Reading:
    # Without --origin, an origin shape may be written in the destination's order, as it is for a packed tensor.
    orders = [options.origin] if options.origin else [layout, *([options.dst.layout] if options.dst else [])]
    stated = [in_order(options.origin_shape, order, layout) for order in orders if options.origin_shape is not None]
    shape = options.shape if tensor.headerless else tensor.shape
    if shape is None:
        if len(set(stated)) != 1:
            raise FmtError("raw bytes have no shape; give --shape, the shape as stored")
        shape = stated[0]
    if stated and shape not in stated:
        raise Misfit(f"its shape is {show(shape)}, but --origin-shape makes it {show(stated[0])}; leave that out")
    check_plain_rank(layout, shape, given.reshape_type)
    reading = _fresh(dtype, as_is(layout, shape, given.reshape_type), given)
    if options.origin not in (None, layout) and not stated:
        return reading._replace(notes=("--origin is ignored: a plain tensor's origin is its own layout",))
    return reading


def _packed(tensor: Tensor, layout: Layout, dtype: DType, given: Parameters, options: Options) -> Reading:
    stored = options.shape if tensor.headerless else tensor.shape
    if options.origin_shape is None:
        raise FmtError(f"{layout.name} is padded, so unpacking it needs the logical shape; give --origin-shape")
    origin = options.origin or (options.dst.layout if options.dst and options.dst.layout.is_plain else ND)
    in_shape = layout.tiles_in(stored) if stored and all(stored) else Parameters()
    tiling = choose_tiles(layout, given, dtype, options.soc, in_shape)
    packing = bind(layout, origin, options.origin_shape, tiling.parameters)
    if stored == (math.prod(packing.shape),) != packing.shape:
        raise FmtError(f"it is flat; reshape it to {show(packing.shape)}, or save it as raw bytes")
    if stored is not None and packing.shape != stored:
        raise Misfit(
            f"its shape is {show(stored)}, which does not fit {_described(packing)}; check --origin-shape, the axis "
            "order that it is written in (--origin)" + (" and --groups" if "groups" in layout.parameters else "")
        )
    reading = _fresh(dtype, packing, given)
    overruled = (name for name, value in in_shape.given().items() if getattr(given, name) not in (None, value))
    return reading._replace(
        c0_source=tiling.c0_source,
        notes=tiling.notes + reading.notes,
        warnings=tuple(
            f"its stored shape shows {name.upper()} = {getattr(in_shape, name)}, which is used in place of "
            f"{getattr(given, name)}"
            for name in overruled
        ),
        assumes_ungrouped="groups" in layout.parameters and given.groups is None,
    )


def _recorded(tensor: Tensor, record: Record, dtype: DType, given: Parameters, options: Options) -> Reading:
    if options.src and options.src.layout is not record.layout:
        layout = options.src.layout
        if not (layout.is_plain and record.layout.is_plain and ND in (layout, record.layout)):
            raise FmtError(
                f"its record says that it is {record.layout.name}, not {layout.name}: was it converted already? "
                "Leave the layout out, --exclude the tensor, or give --ignore-record if the record is wrong"
            )
        if record.layout is ND:  # the user names the axes that the record left unnamed
            named = _plain(tensor, layout, dtype, given.over(record.parameters), options)
            return named._replace(history=record.history or named.history)
    needed = record.parameters.only(*record.layout.parameters)
    known = needed.joined(given, "its record", IGNORE_RECORD).over(record.parameters)
    if record.origin is None or record.origin_shape is None:
        record = _completed(tensor, record, options)
    elif not record.layout.is_plain and options.origin not in (None, record.origin):
        raise FmtError(f"--origin contradicts its record, which says {record.origin.name}; {IGNORE_RECORD}")
    assert record.origin_shape is not None
    if options.origin_shape not in (None, record.origin_shape):
        raise FmtError(
            f"--origin-shape contradicts its record, which says {show(record.origin_shape)}; {IGNORE_RECORD}"
        )
    packing = replace(record, parameters=record.parameters.over(given.only("reshape_type"))).packing()
    if packing.shape != tensor.shape:
        raise Misfit(f"its shape is {show(tensor.shape)}, which does not fit its header's {_described(packing)}")
    reading = _fresh(dtype, packing, known)
    if record.history is None:  # a dump's header
        return _from_dump(reading)
    return reading._replace(history=record.history, c0_source="from the record", notes=())


def _from_dump(reading: Reading) -> Reading:
    """A plain entry whose origin is another order reads as itself, with that order as its history."""
    packing = reading.packing
    if packing.layout.is_plain and packing.layout is not packing.origin:
        steps = reorder(packing.letters or "", packing.origin_shape, packing.layout.name) if packing.letters else ()
        history = History(packing.origin, packing.origin_shape, steps)
        return reading._replace(packing=as_is(packing.layout, packing.shape), history=history)
    return reading._replace(c0_source="from the stored shape")


def _completed(tensor: Tensor, record: Record, options: Options) -> Record:
    """A dump's header may lack the logical shape, or the order that it is written in."""
    shape = record.origin_shape if record.origin_shape is not None else options.origin_shape
    if shape is None:
        raise FmtError("the dump does not give its logical shape; give --origin-shape")
    if record.origin:
        return replace(record, origin_shape=shape)
    fitting = _fitting_origins(tensor, record, shape)
    if options.origin and (options.origin in fitting or len(fitting) != 1):
        return replace(record, origin=options.origin, origin_shape=shape)
    if len(fitting) == 1:
        return replace(record, origin=fitting[0], origin_shape=shape)
    verdict = f"{' and '.join(origin.name for origin in fitting)} all fit" if fitting else "none of the usual ones fits"
    raise FmtError(f"the dump does not name the axis order of {show(shape)}, and {verdict}; give --origin")


def _fitting_origins(tensor: Tensor, record: Record, shape: Shape) -> list[Layout]:
    """The orders that give the stored shape. Those that name the axes alike count once."""
    if not record.layout.names_axes:
        return [ND]
    fitting: dict[tuple[str, ...], Layout] = {}
    for origin in PLAIN:
        if len(origin.takes) == len(record.layout.takes) or origin.fits_rank(len(shape)):
            try:
                packing = bind(record.layout, origin, shape, record.parameters)
            except FmtError:
                continue
            if packing.shape == tensor.shape:
                fitting.setdefault(packing.axes, origin)
    return list(fitting.values())
