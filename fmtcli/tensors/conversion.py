"""The way of one tensor from its stored form to the wanted one: unpack, permute, depthwise, cast, pack."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from fmtcli.dtypes import DType
from fmtcli.engine.values import check_cast
from fmtcli.errors import FmtError
from fmtcli.files.container import Tensor
from fmtcli.files.records import History, Record
from fmtcli.index.mapping import Mapping
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import Reshape, Steps, connect, inverse, permute, reorder, shape_after, simplified
from fmtcli.layouts.chips import default_c0
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.names import Spec
from fmtcli.layouts.packing import Packing, as_is, bind
from fmtcli.layouts.parameters import TENSOR_PARAMETERS, Parameters
from fmtcli.layouts.table import ND, plain_layout
from fmtcli.layouts.tiling import choose_tiles, unused_options
from fmtcli.tensors.identify import Reading, check_plain_rank, read_as
from fmtcli.tensors.options import Options

_DEPTHWISE_ORDERS = {"torch": ("NCHW", "NCDHW"), "keras": ("HWCN", "DHWCN")}


@dataclass(frozen=True, eq=False)
class Conversion:
    source: Reading
    steps: Steps
    target: Packing
    out_dtype: DType
    record: Record | None  # for the result
    c0_source: str | None = None
    notes: tuple[str, ...] = ()

    @cached_property
    def mapping(self) -> Mapping:
        return connect(self.source.packing, self.steps, self.target)

    @property
    def casts(self) -> bool:
        return self.out_dtype != self.source.dtype

    def side_with(self, parameter: str) -> Packing | None:
        """The packing whose C0 or groups a summary shows: the target's if it has one, else the source's."""
        return next((side for side in (self.target, self.source.packing) if parameter in side.layout.parameters), None)

    @cached_property
    def axes_before(self) -> tuple[int | None, ...]:
        """For each stored axis of the result, the axis of the source that it is, if there is one."""
        free = _unfused(self.source.packing)
        found: list[int | None] = [None] * len(self.target.shape)
        for axis, fine in _unfused(self.target).items():
            found[axis] = before = next((old for old in free if self.mapping.same_axis(free[old], fine)), None)
            free = {old: place for old, place in free.items() if old != before}
        return tuple(found)


def _unfused(packing: Packing) -> dict[int, int]:
    """The stored axes that hold one coordinate, each with its place in the fine shape."""
    places, place = {}, 0
    for axis, fused in enumerate(packing.stored_axes):
        if len(fused) == 1:
            places[axis] = place
        place += len(fused)
    return places


class _Logical(NamedTuple):
    """The unpacked tensor, part of the way along."""

    origin: Layout
    shape: Shape
    parameters: Parameters
    steps: Steps = ()
    notes: tuple[str, ...] = ()

    def after(self, steps: Steps, origin: Layout, notes: tuple[str, ...] = (), **parameters: object) -> "_Logical":
        changed = replace(self.parameters, **parameters)  # type: ignore[arg-type]
        return _Logical(origin, shape_after(steps, self.shape), changed, self.steps + steps, self.notes + notes)


def _permuted(tensor: _Logical, perm: Shape) -> _Logical:
    result = permute(perm, tensor.origin, tensor.shape, tensor.parameters.reshape_type)
    return tensor.after((result.step,), result.origin, result.notes, reshape_type=result.reshape_type)


def _depthwise(tensor: _Logical, style: str, takes_groups: bool) -> _Logical:
    orders, shape = _DEPTHWISE_ORDERS[style], tensor.shape
    order = next((name for name in orders if len(name) == len(shape)), None)
    if order is None or tensor.origin.name not in (ND.name, order):
        raise FmtError(f"--depthwise {style} takes an {orders[0]} kernel, not {tensor.origin.name} {show(shape)}")
    if style == "torch" and shape[1] != 1:
        raise FmtError(f"--depthwise torch takes [N,1,H,W], not {show(shape)}; for a grouped layer give --groups")
    groups = max(1, shape[0] if style == "torch" else shape[-2])
    steps = () if style == "torch" else (Reshape((*shape[:-2], 1, shape[-2] * shape[-1])),)
    if takes_groups and tensor.parameters.groups not in (None, groups):
        raise FmtError(f"--depthwise gives it {groups} groups, not {tensor.parameters.groups}; leave one of them out")
    return tensor.after(steps, plain_layout(order), groups=groups if takes_groups else tensor.parameters.groups)


def _in_plain_order(tensor: _Logical, layout: Layout, letters: str | None) -> _Logical:
    """`letters` names the axes of an ND tensor where its packing did."""
    if tensor.origin is ND and letters and layout is not ND:
        tensor = tensor._replace(origin=plain_layout("NCHW" if len(letters) == 4 else "HWCN"))
    if layout is tensor.origin:
        return tensor
    if tensor.origin is ND:
        check_plain_rank(layout, tensor.shape, tensor.parameters.reshape_type)
    packing = bind(layout, tensor.origin, tensor.shape, tensor.parameters)
    if ND in (layout, tensor.origin) or not tensor.shape:
        notes = () if layout is ND else (f"ND has no named axes, so it becomes {layout.name} with nothing moved",)
        return tensor.after((), layout, notes)
    steps = reorder("".join(packing.axes).upper(), tensor.shape, layout.name)
    return tensor.after(steps, layout, packing.notes, reshape_type=None)


def _restored(source: Reading, out_dtype: DType, options: Options) -> Conversion:
    if options.perm is not None or options.depthwise:
        raise FmtError("--to origin undoes steps, so it cannot go with --perm or --depthwise")
    first = source.history
    notes = unused_options(options.parameters.only("c0", "m0"), options.soc, source.packing.layout)
    target = as_is(first.layout, first.shape)
    return Conversion(source, inverse(first.steps, first.shape), target, out_dtype, None, source.c0_source, notes)


def _source_options(tensor: Tensor, options: Options) -> Options:
    """The options that describe the source. Tile sizes go to the destination if that has tiles."""
    if options.dst is None:
        return options
    given = options.dst.parameters.joined(options.parameters, "the layout")
    if "c0" not in options.dst.layout.parameters:
        return replace(options, parameters=given)
    describing = given.only(*TENSOR_PARAMETERS)
    if tensor.record or (options.src and options.src.parameters.groups):  # only then can the sides' groups differ
        describing = replace(describing, groups=options.parameters.groups)
    elif options.src and "groups" in options.src.layout.parameters and given.groups != options.parameters.groups:
        raise FmtError(
            "only the destination's groups are given; give --groups for both sides, "
            f"or the source's own as in {options.src.layout.name}:groups=1"
        )
    return replace(options, parameters=describing, soc=None)


def plan_conversion(tensor: Tensor, options: Options) -> Conversion:
    return _plan(replace(tensor, name="", aliases=(), role=None), options)


@lru_cache(maxsize=4096)  # a checkpoint has few distinct shapes
def _plan(tensor: Tensor, options: Options) -> Conversion:
    if options.dst and not (options.src or tensor.record or options.depthwise or options.perm is not None):
        raise FmtError("it has no layout record, and fmtcli never guesses a layout; give --from")
    if options.restore and not (options.src or tensor.record):
        raise FmtError("it has no layout record, so its origin is unknown; give --from and --origin-shape")
    source = read_as(tensor, _source_options(tensor, options))
    if options.depthwise and source.assumes_ungrouped:
        raise FmtError(f"--depthwise applies after unpacking, and {source.packing.layout.name} needs its --groups")
    out_dtype = options.cast or source.dtype
    if out_dtype != source.dtype:
        check_cast(source.dtype, out_dtype)
    if options.restore:
        conversion = _restored(source, out_dtype, options)
    elif options.dst or options.perm is not None or options.depthwise:
        conversion = _rearranged(source, out_dtype, options)
    else:
        record = source.record if tensor.record or options.src else None
        c0 = source.packing.parameters.c0
        is_unusual = c0 and out_dtype != source.dtype and (options.soc or c0 != default_c0(out_dtype))
        notes = (f"C0 stays {c0}; give --to as well to pack it anew for {out_dtype.name}",) if is_unusual else ()
        conversion = Conversion(source, (), source.packing, out_dtype, record, source.c0_source, notes)
    source.packing.require_placement()
    conversion.target.require_placement()
    return conversion


def _rearranged(source: Reading, out_dtype: DType, options: Options) -> Conversion:
    packing, dst = source.packing, options.dst or Spec(ND)
    given = dst.parameters.joined(options.parameters, "the layout")
    notes = unused_options(given, options.soc, packing.layout, dst.layout)
    carried = replace(source.parameters, reshape_type=packing.parameters.reshape_type)
    if carried.groups == 1:
        carried = replace(carried, groups=None)
    if given.reshape_type and packing.origin.fits_rank(len(packing.origin_shape)):
        given = replace(given, reshape_type=None)
        notes += ("--reshape-type is ignored: it is for shapes with fewer axes than their origin",)
    tensor = _Logical(packing.origin, packing.origin_shape, given.over(carried))
    if options.perm is not None:
        tensor = _permuted(tensor, options.perm)
    if options.depthwise:
        tensor = _depthwise(tensor, options.depthwise, "groups" in dst.layout.parameters)
    c0_source = source.c0_source
    if dst.layout.is_plain:
        if options.dst:
            tensor = _in_plain_order(tensor, dst.layout, None if tensor.steps else packing.letters)
        target = as_is(tensor.origin, tensor.shape, tensor.parameters.reshape_type)
    else:
        tiling = choose_tiles(dst.layout, tensor.parameters, out_dtype, options.soc)
        target = bind(dst.layout, tensor.origin, tensor.shape, tiling.parameters)
        c0_source, notes = tiling.c0_source, notes + tiling.notes + target.notes
    first = source.history
    history = History(first.layout, first.shape, simplified(first.steps + tensor.steps, first.shape))
    lasting = replace(tensor.parameters.only(*TENSOR_PARAMETERS), reshape_type=None)
    record = Record(target.layout, target.parameters.over(lasting), target.origin, target.origin_shape, history)
    return Conversion(source, tensor.steps, target, out_dtype, record, c0_source, tensor.notes + notes)
