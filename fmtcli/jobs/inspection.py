"""Lists a file's tensors from its headers, and on request checks their padding."""

from dataclasses import dataclass, replace

from fmtcli.engine.stream import nonzero_padding, stream_threads
from fmtcli.errors import FmtError, about
from fmtcli.files.container import Source, Tensor
from fmtcli.files.opening import open_source
from fmtcli.index.sizes import Shape
from fmtcli.jobs.convert.choosing import NameFilter, misfit
from fmtcli.jobs.convert.plan import Remarks, about_tensor
from fmtcli.tensors.identify import Reading, read_as, require_sound_record
from fmtcli.tensors.options import Options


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


@dataclass(frozen=True)
class InspectResult:
    input: str
    container: str
    tensors: tuple[TensorInfo, ...]
    padding_is_zero: bool | None  # None unless it was checked
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def _from_header(tensor: Tensor) -> TensorInfo:
    if tensor.headerless:
        return TensorInfo(tensor.name, None, None, tensor.nbytes)
    info = TensorInfo(tensor.name, tensor.dtype.name, tensor.shape, tensor.nbytes)
    if record := tensor.record:  # a dump's, which may be incomplete
        c0, groups = record.parameters.c0, record.parameters.groups
        return replace(info, layout=record.layout.name, origin_shape=record.origin_shape, c0=c0, groups=groups)
    return info


def _from_reading(tensor: Tensor, reading: Reading, is_labelled: bool) -> TensorInfo:
    packing = reading.packing
    info = TensorInfo(tensor.name, reading.dtype.name, packing.shape, tensor.nbytes)
    if not is_labelled:
        return info
    return replace(
        info,
        layout=packing.layout.name,
        origin=packing.origin.name,
        origin_shape=packing.origin_shape,
        c0=packing.parameters.c0,
        groups=packing.parameters.groups,
        padding_bytes=reading.dtype.nbytes(packing.padding),
    )


def _with_padding_checked(
    info: TensorInfo, source: Source, tensor: Tensor, reading: Reading, threads: int
) -> TensorInfo:
    packing = reading.packing
    if not packing.padding:
        return replace(info, nonzero_padding=0)
    if tensor.unreadable or reading.dtype.is_sub_byte:
        raise FmtError(tensor.unreadable or f"the padding of {reading.dtype.name} cannot be checked")
    region = source.region(reading.applied_to(tensor))
    count, first = nonzero_padding(region, packing, threads)
    return replace(info, nonzero_padding=count, first_nonzero_offset=first)


def _among_others(tensor: Tensor, options: Options) -> Options:
    """The options describe only the tensors that fit --from. --origin also completes a dump's headers."""
    if options.src and not misfit(tensor, options):
        return options
    return Options(origin=options.origin if tensor.record and not tensor.record.origin else None)


def _reading(tensor: Tensor, options: Options, warnings: Remarks, must_succeed: bool) -> Reading | None:
    """A mere listing goes on past a record that cannot be used."""
    try:
        require_sound_record(tensor)
        return read_as(tensor, options) if tensor.record or options != Options() else None
    except FmtError as error:
        if must_succeed:
            raise
        warnings.add(tensor.name, tensor.record_fault or str(error))
        return None


def inspect(
    path: str,
    options: Options,
    names: NameFilter,
    *,
    check_padding: bool,
    input_container: str | None,
    ignore_record: bool,
    threads: int | None,
) -> InspectResult:
    with open_source(path, input_container, ignore_record) as source:
        notes, warnings = Remarks(source.notes), Remarks()
        with about(source.name):
            tensors = names.apply(source.tensors, warnings.general)
        infos = []
        for stored in tensors:
            tensor = stored.without_record() if ignore_record else stored
            own = options if len(tensors) == 1 else _among_others(tensor, options)
            info = _from_header(tensor)
            with about_tensor(source, tensor):
                if reading := _reading(tensor, own, warnings, must_succeed=check_padding or own != Options()):
                    info = _from_reading(tensor, reading, is_labelled=bool(tensor.record or own.src))
                    notes.add(tensor.name, *reading.notes)
                    warnings.add(tensor.name, *reading.warnings)
                if reading and info.layout and check_padding:
                    info = _with_padding_checked(info, source, tensor, reading, stream_threads(threads))
            if tensor.unreadable:
                notes.add(tensor.name, tensor.unreadable)
            infos.append(info)
        if check_padding and not any(info.layout for info in infos):
            raise FmtError(
                f"{source.name} has no layout record, so its padding is unknown; give --from and --origin-shape"
            )
        is_zero = not any(info.nonzero_padding for info in infos) if check_padding else None
        many = len(source.tensors) > 1
        return InspectResult(path, source.container, tuple(infos), is_zero, notes.lines(many), warnings.lines(many))
