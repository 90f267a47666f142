"""Chooses the tensors that `inspect` and `show` look at, and finds out what each one is."""

from dataclasses import replace

from fmtcli.errors import FmtError, about
from fmtcli.files.container import Source
from fmtcli.files.opening import Access
from fmtcli.jobs.fitting import misfit, named_by
from fmtcli.log import Log
from fmtcli.tensors.identify import Claim, Reading, identify
from fmtcli.tensors.options import Options
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag
from fmtcli.values.selecting import NameFilter


def _claim_among_others(tensor: Tensor, options: Options, is_typed: bool) -> Claim:
    """The options describe only the tensors that fit --from. --origin also completes a dump's headers."""
    dtype = options.dtype if is_typed else None
    if options.src and not misfit(tensor, options):
        return replace(options.claim, dtype=dtype)
    return Claim(origin=options.origin if tensor.record and not tensor.record.origin else None, dtype=dtype)


def _reading(tensor: Tensor, claim: Claim, log: Log, must_succeed: bool) -> Reading | None:
    """A mere listing goes on past a record that cannot be used."""
    try:
        tensor.require_sound_record()
        return identify(tensor, claim) if tensor.record or claim != Claim() else None
    except FmtError as error:
        if must_succeed or claim != Claim():
            raise
        log.warn(tensor.record_fault or str(error), about=tensor.name)
        return None


def _flat_unless_shaped(tensor: Tensor, claim: Claim) -> Claim:
    """The values of raw bytes need only a dtype."""
    if claim.dtype is None:
        raise FmtError(f"raw bytes do not say what they are; give {flag('dtype')}")
    if claim.src or claim.shape is not None or claim.origin_shape is not None:
        return claim
    return replace(claim, shape=(tensor.nbytes * 8 // claim.dtype.bits,))


def identified(
    source: Source,
    options: Options,
    names: NameFilter,
    access: Access,
    log: Log,
    must_succeed: bool,
    reads_values: bool,
) -> list[tuple[Tensor, Reading | None]]:
    """The chosen tensors, each with its reading if a record or an option says anything of it."""
    log.take(source.log)
    with about(source.name):
        tensors = names.apply(source.tensors, log)
    if access.ignore_record:
        tensors = [tensor.without_record() for tensor in tensors]
    typed = named_by(options.dtype, tensors) if options.dtype else set()
    found, used = [], set[str]()
    for tensor in tensors:
        claim = options.claim if len(tensors) == 1 else _claim_among_others(tensor, options, tensor.name in typed)
        with source.about(tensor):
            if reads_values and tensor.headerless:
                claim = _flat_unless_shaped(tensor, claim)
            if reading := _reading(tensor, claim, log, must_succeed):
                used |= reading.used
                log.note(*reading.notes, about=tensor.name)
                log.warn(*reading.warnings, about=tensor.name)
        found.append((tensor, reading))
    log.warn(*options.ignored(used))
    return found
