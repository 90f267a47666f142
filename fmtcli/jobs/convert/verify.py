"""--verify: reads a file back before it is published, and checks it in other ways than it was made."""

from collections.abc import Callable, Sequence
from contextlib import closing

from fmtcli.engine.arithmetic import WORKING_BYTES
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import File
from fmtcli.engine.stream import Flow, differing, nonzero_padding, window_tasks
from fmtcli.engine.threads import run_tasks
from fmtcli.engine.windows import Feed, feed
from fmtcli.errors import FmtError, VerificationError, counted, some_of
from fmtcli.files.container import Container, Written
from fmtcli.index.mapping import Box, identity
from fmtcli.index.sizes import show, unravel
from fmtcli.jobs.convert.independent import check_convolution, check_sample
from fmtcli.jobs.convert.planned import Planned
from fmtcli.layouts.mappings import unpacking
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag
from fmtcli.values.value import Stored

Advance = Callable[[int], object]


def _failed(file: File, cause: object) -> VerificationError:
    return VerificationError(f"{file.name} failed verification and was not published: {cause}")


def verify_file(
    file: File, container: Container, items: Sequence[Planned], written: Written, threads: int, advance: Advance
) -> None:
    try:
        result = container.read(file)
    except FmtError as error:
        raise _failed(file, error) from None
    skipped: dict[str, list[str]] = {}
    with closing(result):
        # HDF5 lists a dataset under the first of its names, which after a renaming may be another.
        found = {name: tensor for tensor in result.tensors for name in (tensor.name, *tensor.aliases)}
        for item in (item for item in items if item.sources):
            wanted = item.tensor
            stored = result.tensors[0] if len(result.tensors) == 1 else found.get(wanted.name)
            try:
                found_back = Stored(result, _header(stored, wanted, written.keeps_records), item.packing)
                skip = _verify_tensor(item, found_back, threads, advance)
            except VerificationError as error:
                raise _failed(file, f"tensor '{wanted.name}': {error}") from None
            if skip:
                skipped.setdefault(skip, []).append(wanted.name)
    written.log.note(*(f"{flag('verify')} skipped {what} for {some_of(names, 3)}" for what, names in skipped.items()))


def _header(stored: Tensor | None, wanted: Tensor, has_records: bool) -> Tensor:
    described = stored and stored.described_as(wanted.dtype, wanted.shape, wanted.holder)
    if described is None:
        raise VerificationError(f"the file does not list it as {wanted.dtype.name} {show(wanted.shape)}")
    if has_records and (described.record_fault or described.record != wanted.record):
        raise VerificationError("its record does not read back as it was written")
    return described


def _verify_tensor(item: Planned, result: Stored, threads: int, advance: Advance) -> str | None:
    """Returns what was skipped and why, if anything."""
    if result.tensor.unreadable:
        return "the data, which was copied without being read,"
    if not result.tensor.nbytes:
        return None
    dtype, target, written = result.dtype, item.packing, result.region()
    copied = item.value if isinstance(item.value, Stored) and not item.conversion else None
    if copied:  # with its padding, and as bytes if its elements cannot be told apart
        flows = [Flow([Feed(region, identity(region.shape))]) for region in (copied.region(), written)]
    else:  # the result was made by packing, so it is checked by unpacking
        flows = [item.value.logical(), Flow([feed(written, unpacking(target))])]

    def compare(box: Box, loaded: list[Bytes]) -> None:
        wrong = differing(loaded[0], loaded[1], written.itemsize)
        if wrong.any():
            index = map(int.__add__, box.start, unravel(int(wrong.argmax()), box.shape))
            raise VerificationError(f"element {show(index)} differs from the input's")
        advance(dtype.nbytes(box.size) if dtype.is_narrow else loaded[1].size)

    run_tasks(window_tasks(flows, compare, threads, working_bytes=0 if flows[0].is_copy else WORKING_BYTES), threads)
    if target.padding and not copied:
        dirty, first = nonzero_padding(written, target, threads)
        if dirty:
            raise VerificationError(f"padding is not zero in {counted(dirty, 'place')}, the first at offset {first}")
        advance(dtype.nbytes(target.padding))
    check_sample(item.value, result)
    if copied or "groups" not in target.layout.parameters or target.is_unpacked:
        return None
    return check_convolution(item.value, target, written, threads)
