"""Lists a file's tensors from its headers, and on request checks their padding."""

from dataclasses import dataclass, replace

from fmtcli.engine.stream import nonzero_padding, stream_threads
from fmtcli.errors import FmtError, about
from fmtcli.files.opening import Access, open_source
from fmtcli.index.sizes import Shape
from fmtcli.jobs.fitting import misfit, named_by
from fmtcli.jobs.names import NameFilter
from fmtcli.jobs.opened import Opened
from fmtcli.jobs.remarks import Remarks, about_tensor
from fmtcli.tensors.identify import Claim, Reading, identify
from fmtcli.tensors.options import Options
from fmtcli.tensors.tensor import Tensor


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


def _from_reading(tensor: Tensor, reading: Reading) -> TensorInfo:
    packing = reading.packing
    info = TensorInfo(tensor.name, reading.dtype.name, packing.shape, tensor.nbytes)
    if not reading.is_labelled:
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


def _with_padding_checked(info: TensorInfo, opened: Opened, threads: int) -> TensorInfo:
    dtype = opened.reading.dtype
    if not opened.packing.padding:
        return replace(info, nonzero_padding=0)
    if opened.tensor.unreadable or dtype.is_sub_byte:
        raise FmtError(opened.tensor.unreadable or f"the padding of {dtype.name} cannot be checked")
    count, first = nonzero_padding(opened.region, opened.packing, threads)
    return replace(info, nonzero_padding=count, first_nonzero_offset=first)


def _claim_among_others(tensor: Tensor, options: Options, is_typed: bool) -> Claim:
    """The options describe only the tensors that fit --from. --origin also completes a dump's headers."""
    dtype = options.dtype if is_typed else None
    if options.src and not misfit(tensor, options):
        return options.claim._replace(dtype=dtype)
    return Claim(origin=options.origin if tensor.record and not tensor.record.origin else None, dtype=dtype)


def _reading(tensor: Tensor, claim: Claim, warnings: Remarks, must_succeed: bool) -> Reading | None:
    """A mere listing goes on past a record that cannot be used."""
    try:
        tensor.require_sound_record()
        return identify(tensor, claim) if tensor.record or claim != Claim() else None
    except FmtError as error:
        if must_succeed or claim != Claim():
            raise
        warnings.add(tensor.name, tensor.record_fault or str(error))
        return None


def inspect(
    path: str, options: Options, names: NameFilter, access: Access, check_padding: bool, threads: int | None
) -> InspectResult:
    with open_source(path, access) as source:
        notes, warnings = Remarks(source.notes), Remarks(source.warnings)
        with about(source.name):
            tensors = names.apply(source.tensors, warnings.general)
        if access.ignore_record:
            tensors = [tensor.without_record() for tensor in tensors]
        typed = named_by(options.dtype, tensors) if options.dtype else set()
        infos, used = [], set[str]()
        for tensor in tensors:
            claim = options.claim if len(tensors) == 1 else _claim_among_others(tensor, options, tensor.name in typed)
            info = _from_header(tensor)
            with about_tensor(source, tensor):
                if reading := _reading(tensor, claim, warnings, must_succeed=check_padding):
                    info = _from_reading(tensor, reading)
                    used |= reading.used
                    notes.add(tensor.name, *reading.notes)
                    warnings.add(tensor.name, *reading.warnings)
                if reading and reading.is_labelled and check_padding:
                    info = _with_padding_checked(info, Opened(source, tensor, reading), stream_threads(threads))
            if tensor.unreadable:
                notes.add(tensor.name, tensor.unreadable)
            infos.append(info)
        warnings.general += options.ignored(used)
        if check_padding and not any(info.layout for info in infos):
            raise FmtError(
                f"{source.name} has no layout record, so its padding is unknown; give --from and --origin-shape"
            )
        is_zero = not any(info.nonzero_padding for info in infos) if check_padding else None
        many = len(source.tensors) > 1
        container = source.container.name
        return InspectResult(path, container, tuple(infos), is_zero, notes.lines(many), warnings.lines(many))
