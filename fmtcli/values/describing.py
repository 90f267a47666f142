"""`describe`: the only place that applies a user's options to a file's tensors. Every command and function calls it.

Options are meant for a tensor that is *named*: the only one, or one given by its full name. Among many, they are tried
on each tensor. One that the planner finds `Unsuited`, or that the options pass over, is left as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from fmtcli.dtypes import DType
from fmtcli.errors import FmtError, about
from fmtcli.files.container import Source
from fmtcli.immutable import immutable, replace
from fmtcli.index.sizes import Shape
from fmtcli.layouts.binding import takes_leading_axes
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.table import ND
from fmtcli.log import Log
from fmtcli.tensors.conversion import Conversion, packed, plan, read, source_claim, stepped
from fmtcli.tensors.identify import Claim, Reading, Unsuited, identify
from fmtcli.tensors.options import Options
from fmtcli.tensors.steps import Cast, Depthwise, Rearrangement
from fmtcli.tensors.tensor import Label, Record, Role, Tensor, can_hold
from fmtcli.text import flag
from fmtcli.values.schemes.model import Evaluated, Model
from fmtcli.values.selecting import NameFilter, names_of
from fmtcli.values.value import Item, Stored, Value

# Adds what a command knows beside the options, such as the shape of the tensor that this one is compared with.
Completion = Callable[[Tensor, Claim], Claim]


@immutable()
class Scope:
    """What the other tensors of a file decide about the options of each."""

    named: frozenset[str] = frozenset()
    ignores_records: bool = False
    typed: frozenset[str] = frozenset()  # the tensors that --dtype is for
    may_be_merged: bool = False  # no tensor has the rank of a packed --from, so it may be saved with axes merged
    roles: frozenset[Role | None] = frozenset()
    integers_to_cast: frozenset[str] = frozenset()  # to floats; among many, the others keep their type

    @classmethod
    def of(cls, tensors: Sequence[Tensor], options: Options, named: Iterable[str], ignores_records: bool) -> Scope:
        scope = cls(frozenset(named), ignores_records)
        typed = _typed_by(options.dtype, list(map(scope.believed, tensors))) if options.dtype else ()
        layout = options.src.layout if options.src else ND
        may_be_merged = not (layout.is_plain or any(layout.fits_rank(len(each.shape)) for each in tensors))
        roles = frozenset(tensor.role for tensor in tensors)
        return replace(scope, typed=frozenset(typed), may_be_merged=may_be_merged, roles=roles)

    def believed(self, tensor: Tensor) -> Tensor:
        return tensor.without_record() if self.ignores_records else tensor

    def names(self, tensor: Tensor) -> bool:
        return bool(self.named) and not self.named.isdisjoint(names_of(tensor))


def named_among(tensors: Sequence[Tensor], chosen: Sequence[Tensor], names: NameFilter) -> set[str]:
    """`chosen` are those of the tensors that `names` leaves."""
    is_alone = len(chosen) == 1 and (len(tensors) == 1 or names.wanted)
    return {chosen[0].name} if is_alone else set(names.wanted)


@immutable(eq=False)
class Described:
    item: Item  # as it came
    listed: Tensor  # its header, without the record if that is ignored
    options: Options  # those that were applied to it
    outcome: Conversion | Reading | FmtError  # a conversion if those options change tensors
    is_meant: bool  # else it is left as it is, and the options only fill gaps in its header
    lack: str | None = None  # why it is not meant, in words that complete "it does not have ..."

    @property
    def fault(self) -> FmtError | None:
        """Why it cannot be read. A mere listing or a copy may go on all the same."""
        return self.outcome if isinstance(self.outcome, FmtError) else None

    @property
    def conversion(self) -> Conversion | None:
        return self.outcome if isinstance(self.outcome, Conversion) else None

    @property
    def reading(self) -> Reading:
        """Raises its fault."""
        if isinstance(self.outcome, FmtError):
            raise type(self.outcome)(str(self.outcome))
        return self.outcome.source if isinstance(self.outcome, Conversion) else self.outcome

    @property
    def tensor(self) -> Tensor:
        """With the dtype and the shape that it is read as."""
        return self.reading.applied_to(self.listed)

    @property
    def stored(self) -> Stored:
        if isinstance(self.listed, Evaluated):
            raise FmtError(f"'{self.listed.name}' is quantised; convert it with {flag('cast', 'fp16')} first")
        first = self.item.value
        assert isinstance(first, Stored)
        tensor = self.tensor if self.tensor.name == first.tensor.name else replace(self.tensor, name=first.tensor.name)
        return Stored(first.source, tensor, self.reading.packing, reading=self.reading)

    @property
    def value(self) -> Value:
        """Its logical elements, before any step."""
        self.listed.require_readable()
        is_evaluated = isinstance(self.listed, Evaluated)
        if not (self.item.is_made or is_evaluated):
            return self.stored
        packing, value = (
            self.reading.packing,
            self.listed.value if isinstance(self.listed, Evaluated) else self.item.value,
        )
        is_same = packing.layout == self.item.packing.layout or (packing.is_unpacked and self.item.packing.is_unpacked)
        if not is_same or (self.reading.dtype, packing.origin_shape) != (value.dtype, value.shape):
            if is_evaluated:
                raise FmtError(f"its scheme says what it is; leave the options out, or give {flag('ignore_record')}")
            raise FmtError("an earlier stage has settled what it is; describe it in the first stage that takes it")
        return value

    def in_place(self) -> Conversion:
        """The conversion that only gives its header the shape that it is read as."""
        return plan(self.reading, self.options)

    def tell(self, log: Log) -> frozenset[str]:
        """Pass on what reading it found. Returns the options that have acted."""
        outcome = self.conversion or self.reading
        log.note(*outcome.notes, about=self.listed.name)
        return outcome.used


def describe(item: Item, options: Options, scope: Scope, completed: Completion | None = None) -> Described:
    """What a tensor is under the options, and what it becomes if they change tensors."""
    tensor, is_named = _believed(item, scope), scope.names(item.tensor)
    own = _own_options(tensor, options, scope, is_named)
    if not is_named and (own.src or own.dst or own.restore or own.moves) and _is_spared_from_cast(tensor, own, scope):
        own = own.without("cast")
    elif tensor.name in scope.integers_to_cast and own.transform(Cast) and len(own.values) == 1 and not own.first:
        is_named = True
    says_what_it_is = (own.src or own.dtype or own.shape is not None) and not tensor.unreadable
    if not (is_named or own.changes_tensors or says_what_it_is):
        return left_as_it_is(item, options, scope, completed)
    # A record that cannot be trusted must not pass for none.
    is_one_of_many = not is_named and not (tensor.record_fault and not (own.src or own.moves))
    lack = _lack_of_role(tensor, own, scope) if is_one_of_many else None
    outcome = Unsuited.lacking(lack) if lack else _outcome(tensor, own, completed, is_one_of_many, scope.may_be_merged)
    if is_one_of_many and isinstance(outcome, Unsuited):
        return replace(left_as_it_is(item, options, scope, completed), lack=outcome.lack)
    return Described(item, tensor, own, _unless_unsound(tensor, outcome), is_meant=True)


def left_as_it_is(item: Item, options: Options, scope: Scope, completed: Completion | None = None) -> Described:
    """For a tensor that the options are not meant for. They still name a nameless type, and complete a dump's label."""
    tensor = _believed(item, scope)
    names_type = options.dtype and tensor.dtype.kind == "opaque" and tensor.dtype.bits == options.dtype.bits
    lacks_origin = tensor.record and not tensor.record.origin
    own = _only(options.dtype if names_type else None, options.origin if lacks_origin else None)
    return Described(item, tensor, own, _unless_unsound(tensor, _outcome(tensor, own, completed)), is_meant=False)


def describe_file(
    source: Source, options: Options, names: NameFilter, ignores_records: bool, completed: Completion | None = None
) -> Iterator[Described]:
    """The tensors that `names` chooses. A quantised layer is one, of float32."""
    source = Model.of(source, ignores_records).as_values(names, options)
    return describe_tensors(source, options, names, ignores_records, completed)


def describe_tensors(
    source: Source, options: Options, names: NameFilter, ignores_records: bool, completed: Completion | None = None
) -> Iterator[Described]:
    """Those of the listed tensors that `names` chooses, whatever they are parts of."""
    with about(source.name):
        chosen = names.apply(source.tensors, source.log)
    scope = Scope.of(chosen, options, named_among(source.tensors, chosen, names), ignores_records)
    return (describe(Item.stored(source, tensor), options, scope, completed) for tensor in chosen)


def flat_unless_shaped(tensor: Tensor, claim: Claim) -> Claim:
    """A completion for looking at the values of raw bytes, which needs only their dtype."""
    if not tensor.headerless or claim.src or claim.shape is not None or claim.origin_shape is not None:
        return claim
    if claim.dtype is None:
        raise FmtError(f"raw bytes do not say what they are; give {flag('dtype')}")
    return replace(claim, shape=(tensor.nbytes * 8 // claim.dtype.bits,))


@lru_cache(maxsize=64)
def _only(dtype: DType | None, origin: Layout | None) -> Options:
    return Options({name: value for name, value in (("dtype", dtype), ("origin", origin)) if value})


def _own_options(tensor: Tensor, options: Options, scope: Scope, is_named: bool) -> Options:
    """Without those that describe other tensors of the file."""
    # Where --dtype fits no tensor at all, the planner says why.
    if tensor.name not in scope.typed and (scope.typed or not (is_named or options.changes_tensors)):
        options = options.without("dtype")
    if not is_named and options.shape != tensor.shape:
        options = options.without("shape")
    if not (is_named or options.src or tensor.record):
        options = options.without("origin_shape")
    return options


def _is_spared_from_cast(tensor: Tensor, options: Options, scope: Scope) -> bool:
    """Position ids and counters do not become floats with the weights. With --dtype, the integers are meant."""
    cast = options.transform(Cast)
    is_aimed_at = tensor.name in scope.integers_to_cast or options.dtype
    return bool(cast and not cast.dtype.is_integer and tensor.dtype.is_integer and not is_aimed_at)


def _believed(item: Item, scope: Scope) -> Tensor:
    return item.tensor if item.is_made else scope.believed(item.tensor)


def _lack_of_role(tensor: Tensor, options: Options, scope: Scope) -> str | None:
    """A Keras file shows what some tensors are. Options that are for nothing else are meant for them all the same."""
    if options.src and options.src.layout.name == "GPTQ" and tensor.name.endswith("qzeros") and not tensor.record:
        return "the layout of GPTQ's weights, as it holds zero points"
    if tensor.record or len(scope.roles) < 2:
        return None
    if tensor.role == Role.OPTIMIZER and (options.dst or options.moves):
        return "the axes of a weight, as it is an optimizer slot"
    if options.transform(Depthwise) and Role.DEPTHWISE in scope.roles and tensor.role != Role.DEPTHWISE:
        return "the axes of a depthwise kernel"
    return None


def _typed_by(dtype: DType, tensors: Sequence[Tensor]) -> set[str]:
    """Of the tensors that have the width of --dtype, the kind that is likeliest to hold other bits."""
    if dtype.is_narrow:
        integers = [tensor for tensor in tensors if can_hold(tensor.dtype, dtype) and not tensor.own_record]
        usual = [tensor for tensor in integers if tensor.dtype.bits in (8, 32)]
        if integers:
            return {tensor.name for tensor in usual or integers}
    wide = [tensor for tensor in tensors if tensor.dtype.bits == dtype.bits or tensor.headerless]
    nameless = {tensor.name for tensor in wide if tensor.dtype.kind == "opaque"}
    free = [tensor for tensor in wide if tensor.dtype == dtype or not tensor.own_record]
    already = {tensor.name for tensor in free if tensor.dtype == dtype}
    holders = {tensor.name for tensor in free if tensor.dtype.is_integer}
    return nameless or already or holders or {tensor.name for tensor in free}


def _unless_unsound(tensor: Tensor, outcome: Conversion | Reading | FmtError) -> Conversion | Reading | FmtError:
    try:
        tensor.require_sound_record()
    except FmtError as error:
        return error
    return outcome


def _outcome(
    tensor: Tensor, options: Options, completed: Completion | None, is_one_of_many: bool = False, merges: bool = False
) -> Conversion | Reading | FmtError:
    try:
        claim = completed(tensor, source_claim(options, bool(tensor.record))) if completed else None
    except FmtError as error:
        return error
    header = (tensor.dtype, tensor.shape, tensor.record, tensor.headerless, tensor.holder, tensor.is_distrusted)
    return _tried(*header, options, claim, is_one_of_many, merges)


@lru_cache(maxsize=4096)  # a checkpoint has few distinct headers
def _tried(
    dtype: DType,
    shape: Shape,
    record: Record | Label | None,
    headerless: bool,
    holder: DType | None,
    is_distrusted: bool,
    options: Options,
    claim: Claim | None,
    is_one_of_many: bool,
    may_be_merged: bool,
) -> Conversion | Reading | FmtError:
    tensor = Tensor("", dtype, shape, record, headerless=headerless, holder=holder, is_distrusted=is_distrusted)
    try:
        if is_one_of_many:
            _pass_over(tensor, options, claim, may_be_merged)
        if not options.changes_tensors:
            return identify(tensor, claim or options.claim)
        reading = read(tensor, options)
        logical = stepped(reading, options, is_one_of_many)
        if is_one_of_many and _has_steps(options):
            _pass_over_vector(tensor, len(logical.shape), options)
        return packed(reading, logical, options)
    except FmtError as error:
        return error.with_traceback(None)


def _has_steps(options: Options) -> bool:
    return bool(options.first or options.transform(Rearrangement))


def _pass_over(tensor: Tensor, options: Options, claim: Claim | None, may_be_merged: bool) -> None:
    """Raises `Unsuited` for a tensor that the planner might take, but that is hardly meant unless it is named."""
    if tensor.dtype.kind == "other" or (tensor.dtype.is_sub_byte and not tensor.dtype.is_narrow):
        raise Unsuited.lacking("a type whose elements fmtcli rearranges")
    only_holds = options.holder and not (options.dst or options.restore or options.transforms)
    if only_holds and not (options.dtype or tensor.dtype).is_narrow:
        raise Unsuited.lacking(f"4-bit or 2-bit elements; give {flag('dtype')}")
    if options.src and not _has_rank_of_source(tensor, options):
        with suppress(FmtError):
            claim = claim or source_claim(options, bool(tensor.record))
            if may_be_merged and claim.origin_shape is not None and identify(tensor, claim).merged_shape:
                return
        raise Unsuited.of_rank(options.src.layout)
    record = tensor.record
    if options.dst and isinstance(record, Label) and not (options.src or options.moves):
        _pass_over_label(record, len(tensor.shape), options.dst.layout)
    elif not _has_steps(options):
        is_packed = record and not record.layout.is_plain
        _pass_over_vector(tensor, len((record and is_packed and record.origin_shape) or tensor.shape), options)


def _has_rank_of_source(tensor: Tensor, options: Options) -> bool:
    assert options.src
    layout, rank, wanted = options.src.layout, len(tensor.shape), options.dst.layout if options.dst else None
    present = options.parameters.reshape_type or options.src.parameters.reshape_type or layout.logical_axes
    if layout.is_plain and (not layout.names_axes or (layout.typed_as and wanted is None)):
        return True  # ND fits any rank, and of a word that is no layout the planner says so
    if takes_leading_axes(layout, wanted):
        return rank >= len(present)
    return layout.fits_rank(rank) or (layout.is_plain and rank == len(present))


def _pass_over_vector(tensor: Tensor, rank: int, options: Options) -> None:
    """ND fits any rank, but biases are not meant, unless a step asks for them or the destination is for them."""
    src, wanted = (spec.layout if spec else None for spec in (options.src, options.dst))
    if src and (src.names_axes or not src.is_plain):
        return
    spares_vectors = (wanted and not wanted.is_plain) if _has_steps(options) else src
    if spares_vectors and rank < (1 if wanted and len(wanted.logical_axes) == 1 else 2):
        raise Unsuited.of_rank(src or wanted or ND)
    is_typed = wanted and wanted.typed_as and wanted.names_axes and not wanted.is_plain
    if src and wanted and is_typed and not tensor.record and rank != len(wanted.logical_axes):
        raise Unsuited.of_rank(wanted)


def _pass_over_label(label: Label, rank: int, wanted: Layout) -> None:
    """Such as a bias in a dump, or a packed matrix among the kernels of an offline model."""
    if label.layout == ND:
        fits = rank == (len(wanted.logical_axes) if wanted.typed_as else 4) if wanted.names_axes else rank >= 2
    else:
        is_matrix = label.origin == ND and wanted.is_plain and label.origin_shape is not None
        fits = not is_matrix or wanted.fits_rank(len(label.origin_shape or ()))
    if not fits:
        raise Unsuited.of_rank(wanted)
