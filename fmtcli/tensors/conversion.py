"""The planner: the way of one tensor from its stored form to the wanted one. It unpacks, applies each step, and packs.

`shape`, `locate`, arrays and files all get their answers here: `read`, then `stepped`, then `packed`.
"""

from dataclasses import replace
from functools import cached_property

from fmtcli.dtypes import UINT8, DType
from fmtcli.errors import FmtError
from fmtcli.immutable import immutable
from fmtcli.index.mapping import IndexMap
from fmtcli.index.sizes import show
from fmtcli.index.steps import Steps, Transpose, inverse, reorder, simplified
from fmtcli.layouts.binding import require_partner
from fmtcli.layouts.layout import Layout, as_nchw, is_nchw, name_same_axes
from fmtcli.layouts.mappings import Leg, legs, source_axis
from fmtcli.layouts.names import Spec
from fmtcli.layouts.packing import Packing, bind, unpacked
from fmtcli.layouts.parameters import TENSOR_PARAMETERS, Parameters
from fmtcli.layouts.table import ND, plain_layout
from fmtcli.layouts.tiling import Tiling, choose_tiles, refuse_unused_groups, usual_c0
from fmtcli.limits import MAX_RECORDED_STEPS
from fmtcli.tensors.identify import Claim, Reading, Unsuited, check_plain_rank, identify
from fmtcli.tensors.options import Options
from fmtcli.tensors.slips import checked_repeat, refuse_idle_perm, refuse_unnamed_axes, with_fitting_groups
from fmtcli.tensors.steps import TRANSFORMS, Depthwise, Logical
from fmtcli.tensors.tensor import Record, Tensor
from fmtcli.text import flag


@immutable(eq=False)
class Conversion:
    source: Reading
    logical: Logical  # after the user's steps
    steps: Steps  # from the source's origin to the target's
    target: Packing
    record: Record | None  # for the result
    c0_source: str | None = None
    notes: tuple[str, ...] = ()
    objection: str | None = None  # to packing data with this C0
    used: frozenset[str] = frozenset()  # the options that had a part in it
    asked_holder: DType | None = None  # by the user or the layout, for 4-bit and 2-bit elements

    @cached_property
    def route(self) -> tuple[Leg, ...]:
        return legs(self.source.packing, self.steps, self.target)

    @property
    def mapping(self) -> IndexMap:
        """Of the last leg, which says where the target has elements."""
        return self.route[-1].mapping

    @property
    def out_dtype(self) -> DType:
        return self.logical.dtype

    @property
    def holder(self) -> DType | None:
        if not self.out_dtype.is_narrow:
            return None
        return self.asked_holder or self.source.holder or UINT8

    @cached_property
    def keeps_data(self) -> bool:
        is_in_place = not self.steps and self.target.is_unpacked and self.source.packing.is_unpacked
        return is_in_place and self.out_dtype == self.source.dtype and self.asked_holder in (None, self.source.holder)

    def side_with(self, parameter: str) -> Packing | None:
        """The packing whose C0 or groups a summary shows: the target's if it has one, else the source's."""
        return next((side for side in (self.target, self.source.packing) if parameter in side.layout.parameters), None)

    @cached_property
    def axes_before(self) -> tuple[int | None, ...]:
        """For each stored axis of the result, the axis of the source that it is, if there is one."""
        free = {} if self.source.merged_shape else _unfused(self.source.packing)
        found: list[int | None] = [None] * len(self.target.shape)
        for axis, fine in _unfused(self.target).items():
            found[axis] = before = next((old for old in free if free[old] == source_axis(self.route, fine)), None)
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


def plan(source: Reading, options: Options) -> Conversion:
    """For a shape with no data, which can be given for more cases than data can be moved in."""
    return _packed(source, stepped(source, options), options)


def plan_data(tensor: Tensor, options: Options) -> Conversion:
    source = read(tensor, options)
    return packed(source, stepped(source, options), options)


def read(tensor: Tensor, options: Options) -> Reading:
    """What a tensor is, by those of a conversion's options that describe its source."""
    is_labelled, lack = options.src or tensor.record, f"a layout record; give {flag('src')}"
    if options.dst and not (is_labelled or options.moves):
        raise Unsuited(f"it has no layout record, and fmtcli never guesses a layout; give {flag('src')}", lack)
    if options.restore and not is_labelled:
        advice = f"give {flag('src')} and {flag('origin_shape')}"
        raise Unsuited(f"it has no layout record, so its origin is unknown; {advice}", lack)
    source = identify(tensor, source_claim(options, bool(tensor.record)))
    if options.transform(Depthwise) and source.assumes_ungrouped:
        raise FmtError(
            f"{flag('depthwise')} applies after unpacking, and {source.packing.layout.name} needs its {flag('groups')}"
        )
    return source


def source_claim(options: Options, has_record: bool) -> Claim:
    """The options that describe the source. Tile sizes go to the destination if that has tiles."""
    if options.dst is None:
        return options.claim
    claim = replace(options.claim, destination=options.dst.layout)
    given = options.dst.parameters.joined(options.parameters, "the layout")
    if not options.dst.layout.takes_tile_sizes:
        return replace(claim, parameters=given)
    describing = given.only(*TENSOR_PARAMETERS)
    if has_record or (options.src and options.src.parameters.groups):  # only then can the sides' groups differ
        describing = replace(describing, groups=options.parameters.groups)
    elif options.src and "groups" in options.src.layout.parameters and given.groups != options.parameters.groups:
        raise FmtError(
            f"only the destination's groups are given; give {flag('groups')} for both sides, "
            f"or the source's own as in {options.src.layout.name}:groups=1"
        )
    return replace(claim, parameters=describing, soc=None)


def stepped(source: Reading, options: Options, is_one_of_many: bool = False) -> Logical:
    """The unpacked tensor after the user's steps."""
    if options.restore and options.moves:
        raise FmtError(f"{flag('dst', 'origin')} undoes steps, so it cannot go with others; convert twice")
    dst = options.dst or Spec(ND)
    logical = _unpacked(source, dst.parameters.joined(options.parameters, "the layout"))
    is_cast_alone = not (options.src or options.dst or options.restore or options.moves)
    for step in options.transforms:
        chooses = is_one_of_many and (step.moves or is_cast_alone)  # else a cast goes along with what chooses
        if chooses and (lack := step.passes_over(logical, has_layout=options.src is not None)):
            raise Unsuited.lacking(lack)
        logical = step.apply(logical, dst.layout)
        if logical.is_part:
            break
    return logical


def packed(source: Reading, logical: Logical, options: Options) -> Conversion:
    """The conversion that packs the result of the steps. Data must have a known place on both sides."""
    source.packing.require_placement()
    if logical.is_part:  # the other steps, and the packing, are for the whole
        notes = source.notes + logical.notes
        return Conversion(source, logical, logical.steps, unpacked(ND, logical.shape), None, None, notes)
    conversion = _packed(source, logical, options)
    target = conversion.target
    target.require_placement()
    if options.dst and target.layout.is_plain and logical.origin == ND:
        check_plain_rank(target.layout, target.shape, target.parameters.reshape_type, source.packing.layout)
    if options.dst:
        refuse_unnamed_axes(source, logical, target.layout)
    if conversion.objection:
        raise FmtError(conversion.objection)
    return conversion


def _packed(source: Reading, logical: Logical, options: Options) -> Conversion:
    dst = options.dst or Spec(ND)
    if options.restore:
        conversion = _restored(source, logical)
    elif options.dst or options.moves:
        refuse_unused_groups(dst.parameters.over(options.parameters), source.packing.layout, dst.layout)
        refuse_idle_perm(logical, options)
        logical = with_fitting_groups(source, logical, options)
        conversion = _repacked(source, logical, options)
    else:
        conversion = _in_place(source, logical, options)
    conversion = _with_holder(conversion, options)
    return replace(
        conversion,
        notes=source.notes
        + logical.notes
        + dst.layout.spelling_notes
        + conversion.notes
        + checked_repeat(source, logical, conversion.target.layout),
        used=source.used | conversion.used | {each.option for each in TRANSFORMS if each.option in options.values},
    )


def _with_holder(conversion: Conversion, options: Options) -> Conversion:
    layout, dtype = conversion.target.layout, conversion.out_dtype
    if not layout.takes(dtype):
        advice = f"give {flag('dst')} as well"
        if options.dst:
            advice = (
                f"name a 4-bit type such as uint4 with {flag('dtype')}; "
                f"to convert single values to that type, give {flag('cast')}"
            )
        raise FmtError(f"{layout.name} holds 4-bit elements, not {dtype.name}; {advice}")
    if not dtype.is_narrow:
        return conversion
    return replace(conversion, asked_holder=options.holder or layout.holder, used=conversion.used | {"holder"})


def _unpacked(source: Reading, given: Parameters) -> Logical:
    """What the source says of the tensor itself carries over to the destination. Its tile sizes do not."""
    packing = source.packing
    carried = replace(source.record.lasting, reshape_type=packing.parameters.reshape_type)
    if carried.groups == 1:
        carried = carried.without("groups")
    if packing.origin.names_axes and packing.origin.fits_rank(len(packing.origin_shape)):
        given = given.without("reshape_type")
    return Logical(source.dtype, packing.origin, packing.origin_shape, given.over(carried), source.record.history)


def _restored(source: Reading, logical: Logical) -> Conversion:
    first = source.record.history
    steps, target = inverse(first.steps, first.shape), unpacked(first.layout, first.shape)
    undoes_something = steps or first.layout != source.packing.layout or source.is_recorded
    used = frozenset(["dst"] if undoes_something else [])
    return Conversion(source, logical, steps, target, None, source.c0_source, used=used)


def _in_place(source: Reading, logical: Logical, options: Options) -> Conversion:
    """The tensor keeps its layout. At most its values change."""
    c0, dtype = source.packing.parameters.c0, logical.dtype
    notes: tuple[str, ...] = ()
    if c0 and dtype != source.dtype and (options.soc or c0 != usual_c0(source.packing.layout, dtype)):
        notes = (f"C0 stays {c0}; give {flag('dst')} as well to pack it anew for {dtype.name}",)
    record = source.record if source.is_labelled else None
    used = frozenset(["groups"] if record else [])  # which the record keeps for a later conversion
    return Conversion(source, logical, (), source.packing, record, source.c0_source, notes, used=used)


def _repacked(source: Reading, logical: Logical, options: Options) -> Conversion:
    layout = options.dst.layout if options.dst else logical.origin
    if layout.names_axes and logical.lost_axis_names and logical.origin == ND:
        letters = " ".join(layout.logical_axes)
        raise FmtError(
            f"{layout.name} needs named axes, and the steps leave {show(logical.shape)} without names; "
            f"end with a pattern whose right side has the letters {letters}, in the order that the tensor has them"
        )
    if layout.is_plain:
        tiling = Tiling(logical.parameters, source.c0_source)
        named = logical if logical.steps else _named_by_packing(logical, source.packing, layout)
        if options.dst:
            require_partner(layout, named.origin)
        final = _in_plain_order(named, layout)
        target = unpacked(layout, final.shape, final.parameters.reshape_type)
    else:
        tiling = choose_tiles(layout, logical.parameters, logical.dtype, options.soc)
        if "c0" not in layout.parameters:  # a summary then shows the source's C0
            tiling = replace(tiling, c0_source=source.c0_source)
        final = logical
        target = bind(layout, final.origin, final.shape, tiling.parameters)
    history = replace(final.history, steps=simplified(final.history.steps, final.history.shape))
    if len(history.steps) > MAX_RECORDED_STEPS:
        raise FmtError(
            f"its record would pass the limit of {MAX_RECORDED_STEPS} steps; give {flag('ignore_record')} to start anew"
        )
    record = Record.of(target, final.parameters.without("reshape_type"), history)
    used = {"dst", *layout.parameters, *target.parameters.given()}
    if layout.takes_tile_sizes:
        used.add("soc")
    notes = final.notes[len(logical.notes) :] + tiling.notes + target.notes
    return Conversion(
        source,
        logical,
        final.steps,
        target,
        record,
        tiling.c0_source,
        notes,
        objection=tiling.objection,
        used=frozenset(used),
    )


def _named_by_packing(tensor: Logical, packing: Packing, layout: Layout) -> Logical:
    """The axes of an ND tensor keep the names by which it was packed, if the plain `layout` has a use for them."""
    names = packing.names
    if tensor.origin != ND or not names or layout == ND:
        return tensor
    if name_same_axes(names, layout.logical_axes):
        return tensor.moved((), plain_layout(names))
    if packing.letters and is_nchw(as_nchw(layout.logical_axes)):
        return tensor.moved((), plain_layout("HWCN" if packing.letters == "CN" else packing.letters))
    return tensor


def _in_plain_order(tensor: Logical, layout: Layout) -> Logical:
    if layout == tensor.origin:
        return tensor
    packing = bind(layout, tensor.origin, tensor.shape, tensor.parameters)
    if layout == ND:
        return tensor.moved((), layout)
    if tensor.origin == ND or not tensor.shape:
        return tensor.moved((), layout, f"ND has no named axes, so it becomes {layout.name} with nothing moved")
    if len(tensor.shape) > len(layout.logical_axes) == len(tensor.origin.logical_axes):  # leading axes have no names
        perm = tuple(packing.axes.index(digit.axis) for digit in packing.digits)
        return tensor.moved(simplified((Transpose(perm),), tensor.shape), layout)
    steps = reorder("".join(packing.axes).upper(), tensor.shape, layout.name)
    return tensor.moved(steps, layout, *packing.notes).with_present_axes(None)
