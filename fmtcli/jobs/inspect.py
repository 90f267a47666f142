"""Lists a file's tensors from its headers, and on request checks their padding and measures their values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fmtcli.engine.figures import statistics
from fmtcli.engine.stream import nonzero_padding, stream_threads
from fmtcli.errors import FmtError
from fmtcli.files.container import Container
from fmtcli.files.opening import Access, open_source
from fmtcli.index.sizes import Shape
from fmtcli.log import Log
from fmtcli.tensors.options import Options
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag
from fmtcli.values import padding
from fmtcli.values.describing import Described, describe_tensors, flat_unless_shaped
from fmtcli.values.schemes.model import Evaluated, Model
from fmtcli.values.selecting import NameFilter, matches, names_of
from fmtcli.values.value import Stored, Value


@dataclass(frozen=True)
class TensorInfo:
    """One stored tensor. None stands for what is unknown, does not apply, or was not checked."""

    name: str
    dtype: str | None
    shape: Shape | None
    bytes: int
    layout: str | None = None
    origin: str | None = None
    origin_shape: Shape | None = None
    c0: int | None = None
    groups: int | None = None
    padding_bytes: int | None = None
    nonzero_padding: int | None = None  # in elements
    first_nonzero_offset: int | None = None
    min: float | None = None  # of the logical elements that are finite, as the next two
    max: float | None = None
    mean: float | None = None
    zeros: int | None = None
    not_finite: int | None = None
    holder: str | None = None  # the integers that hold 4-bit or 2-bit elements
    held_shape: Shape | None = None
    part_of: str | None = None  # the quantised weight


@dataclass(frozen=True)
class InspectResult:
    input: str
    container: str
    tensors: tuple[TensorInfo, ...]
    padding_is_zero: bool | None  # None unless it was checked
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    scheme: str | None = None  # of a quantised checkpoint; the next two are those of most of its layers
    bits: int | None = None
    block: tuple[int | None, int | None] | None = None  # the rows and columns that share a scale; None is all


def _listed(tensor: Tensor) -> TensorInfo:
    holder, held_shape = (tensor.holder.name, tensor.held.shape) if tensor.holder else (None, None)
    return TensorInfo(tensor.name, tensor.dtype.name, tensor.shape, tensor.nbytes, holder=holder, held_shape=held_shape)


def _from_header(tensor: Tensor) -> TensorInfo:
    if tensor.headerless:
        return TensorInfo(tensor.name, None, None, tensor.nbytes)
    info = _listed(tensor)
    if record := tensor.record:  # a dump's, which may be incomplete
        c0, groups = record.parameters.c0, record.parameters.groups
        return replace(info, layout=record.layout.name, origin_shape=record.origin_shape, c0=c0, groups=groups)
    return info


def _from_reading(described: Described) -> TensorInfo:
    info, reading = _listed(described.tensor), described.reading
    if not reading.is_labelled:
        return info
    packing = reading.packing
    return replace(
        info,
        layout=packing.layout.name,
        origin=packing.origin.name,
        origin_shape=packing.origin_shape,
        c0=packing.parameters.c0,
        groups=packing.parameters.groups,
        padding_bytes=reading.dtype.nbytes(packing.padding),
    )


def _with_padding_checked(info: TensorInfo, stored: Stored, threads: int) -> TensorInfo:
    if not stored.packing.padding:
        return replace(info, nonzero_padding=0)
    if stored.tensor.unreadable or (stored.dtype.is_sub_byte and not stored.dtype.is_narrow):
        raise FmtError(stored.tensor.unreadable or f"the padding of {stored.dtype.name} cannot be checked")
    count, first = nonzero_padding(stored.region(), stored.packing, threads)
    return replace(info, nonzero_padding=count, first_nonzero_offset=first)


def _with_statistics(info: TensorInfo, value: Value, threads: int, log: Log) -> TensorInfo:
    if not value.dtype.has_values:
        advice = f"; {flag('dtype')} names its type" if value.dtype.kind == "opaque" else ""
        log.note(f"{value.dtype.name} has no values to measure{advice}", about=info.name)
        return info
    padding.check_padding(value, threads, log)
    found = statistics(value.logical(), value.dtype, threads)
    least, most = found.extremes or (None, None)
    return replace(info, min=least, max=most, mean=found.mean, zeros=found.zeros, not_finite=found.not_finite)


def _info(
    described: Described, container: Container, check_padding: bool, stats: bool, threads: int, log: Log
) -> TensorInfo:
    tensor = described.listed
    if tensor.unreadable:
        log.note(tensor.unreadable, about=tensor.name)
    if tensor.record_fault and container.writer:  # a fault in another program's header is only told of
        tensor.require_sound_record()
    if described.fault and not (described.options.values or check_padding or (stats and tensor.headerless)):
        if tensor.record or tensor.record_fault:  # a mere listing goes on past a record that cannot be used
            log.warn(tensor.record_fault or str(described.fault), about=tensor.name)
        return _from_header(tensor)
    info = _from_reading(described)
    if check_padding and described.reading.is_labelled:
        info = _with_padding_checked(info, described.stored, threads)
    return _with_statistics(info, described.value, threads, log) if stats and not tensor.unreadable else info


def _described(
    model: Model, options: Options, names: NameFilter, ignores_records: bool, stats: bool
) -> Iterator[Described]:
    """The stored tensors. To be measured, each quantised weight is listed before its parts."""
    source = model.as_values(names, options, keeps_parts=True) if stats else model.source
    if names.wanted and not stats:  # the codes come first, as they stand for the weight
        source = model.listing_as({name: list(weight.parts.values()) for name, weight in model.weights.items()})
    listed = {tensor.name for tensor in source.tensors}

    def with_parts(patterns: Sequence[str]) -> list[str]:
        """A pattern that matches a weight takes the whole layer."""
        weights = [weight for weight in model.weights.values() if patterns and weight.is_matched(patterns)]
        spent = {each for each in patterns if any(weight.is_matched([each]) for weight in weights)}
        spent = {each for each in spent if not any(matches(names_of(tensor), each) for tensor in source.tensors)}
        parts = [part.name for weight in weights for part in weight.parts.values() if part.name in listed]
        return [*(each for each in patterns if each not in spent), *parts]

    names = NameFilter(with_parts(names.wanted), with_parts(names.excluded))
    return describe_tensors(source, options, names, ignores_records, flat_unless_shaped if stats else None)


def _of_model(info: TensorInfo, described: Described, model: Model) -> TensorInfo:
    weight, listed = model.weight_of.get(info.name), described.listed
    if listed.unreadable and info.name in model.weights and listed not in model.weights[info.name].parts.values():
        raise FmtError(listed.unreadable)  # it stands for values that no scheme explains
    if isinstance(listed, Evaluated):  # it takes the room of its codes, if it takes their place
        return replace(info, bytes=weight.codes.nbytes if weight else 0)
    return replace(info, part_of=weight.name) if weight and (model.scheme or model.unknown) else info


def _scheme(model: Model) -> tuple[str | None, int | None, tuple[int | None, int | None] | None]:
    layers = (weight.layer for weight in model.weights.values() if weight.layer)
    forms = Counter((layer.bits, (layer.block[-2], layer.block[-1])) for layer in layers)
    if model.unknown:
        model.source.log.note(f"fmtcli cannot read the values of this scheme: {model.unknown}")
    bits, block = forms.most_common(1)[0][0] if forms else (None, None)
    return model.scheme.name if model.scheme else model.unknown, bits, block


def inspect(
    path: str,
    options: Options,
    names: NameFilter,
    access: Access,
    check_padding: bool,
    stats: bool,
    threads: int | None,
) -> InspectResult:
    workers = stream_threads(threads)
    with open_source(path, access) as source:
        log, infos, used = source.log, [], set[str]()
        model = Model.of(source, access.ignore_record)
        for each in _described(model, options, names, access.ignore_record, stats):
            with source.about(each.listed):
                infos.append(_of_model(_info(each, source.container, check_padding, stats, workers, log), each, model))
            if not each.fault:
                used |= each.tell(log)
        log.warn(*options.ignored(used))
        if check_padding and not any(info.layout for info in infos):
            raise FmtError(
                f"{source.name} has no layout record, so its padding is unknown; "
                f"give {flag('src')} and {flag('origin_shape')}"
            )
        is_zero = not any(info.nonzero_padding for info in infos) if check_padding else None
        many, container = len(source.tensors) > 1, source.container.name
        return InspectResult(
            path, container, tuple(infos), is_zero, log.notes(many), log.warnings(many), *_scheme(model)
        )
