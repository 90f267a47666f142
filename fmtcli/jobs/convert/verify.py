"""--verify: reads a file back before it is published, and checks it in other ways than it was made."""

from collections.abc import Sequence
from contextlib import closing

from fmtcli.engine import arithmetic
from fmtcli.engine.gathering import gathered_feed
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import File
from fmtcli.engine.stream import differing, nonzero_padding, window_tasks
from fmtcli.engine.threads import run_tasks
from fmtcli.engine.windows import Feed, feed
from fmtcli.errors import FmtError, VerificationError, counted, some_of
from fmtcli.files.container import Container, Source, Written
from fmtcli.index.mapping import Box, identity
from fmtcli.index.sizes import show, unravel
from fmtcli.index.steps import Steps, reorder, shape_after
from fmtcli.jobs.convert.plan import Item
from fmtcli.jobs.convert.write import Writer, new_elements
from fmtcli.layouts.mappings import after_gathering, unpacking
from fmtcli.layouts.packing import unpacked
from fmtcli.layouts.table import ND
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag


def write_checked(
    writer: Writer, file: File, container: Container, items: Sequence[Item], original: Source, verify: bool
) -> Written:
    written = writer.write(file, container, items, original)
    if verify:
        written.log.note(*_verify_file(writer, file, container, items, written.keeps_records))
    return written


def _failed(file: File, cause: object) -> VerificationError:
    return VerificationError(f"{file.name} failed verification and was not published: {cause}")


def _verify_file(
    writer: Writer, file: File, container: Container, items: Sequence[Item], has_records: bool
) -> list[str]:
    try:
        result = container.read(file)
    except FmtError as error:
        raise _failed(file, error) from None
    skipped: dict[str, list[str]] = {}
    with closing(result):
        # HDF5 lists a dataset under the first of its names, which after a renaming may be another.
        found = {name: tensor for tensor in result.tensors for name in (tensor.name, *tensor.aliases)}
        for item in (item for item in items if item.inputs):
            wanted = item.output
            stored = result.tensors[0] if len(result.tensors) == 1 else found.get(wanted.name)
            try:
                skip = _verify_tensor(writer, item, result, _header(stored, wanted, has_records))
            except VerificationError as error:
                raise _failed(file, f"tensor '{wanted.name}': {error}") from None
            if skip:
                skipped.setdefault(skip, []).append(wanted.name)
    return [f"{flag('verify')} skipped {what} for {some_of(names, 3)}" for what, names in skipped.items()]


def _header(stored: Tensor | None, wanted: Tensor, has_records: bool) -> Tensor:
    described = stored and stored.described_as(wanted.dtype, wanted.shape, wanted.holder)
    if described is None:
        raise VerificationError(f"the file does not list it as {wanted.dtype.name} {show(wanted.shape)}")
    if has_records and (described.record_fault or described.record != wanted.record):
        raise VerificationError("its record does not read back as it was written")
    return described


def _verify_tensor(writer: Writer, item: Item, result: Source, stored: Tensor) -> str | None:
    """Returns what was skipped and why, if anything."""
    from fmtcli.jobs.convert.independent import check_sample  # its exact fractions are slow to import

    if stored.unreadable:
        return "the data, which was copied without being read,"
    if not stored.nbytes:
        return None
    written = result.region(stored)
    earlier = [writer.existing.region(item.added_to)] if writer.existing and item.added_to else []
    if item.conversion is None:
        regions = (writer.source.region(item.inputs[0].tensor), *earlier, written)
        _compare(item, writer, [Feed(region, identity(region.shape)) for region in regions])
        check_sample(item, writer, result, stored)
        return None
    # The result was made by packing, so it is checked by unpacking.
    target = item.conversion.target
    parts = [(writer.source.region(tensor), conversion) for tensor, conversion in item.inputs if conversion]

    def plain(more: Steps = ()) -> list[Feed]:
        logical = unpacked(ND, shape_after(more, target.origin_shape))
        return [
            gathered_feed(region, *after_gathering(each.source.packing, each.steps + more, logical))
            for region, each in parts
        ]

    _compare(item, writer, [*plain(), *(feed(region, unpacking(target)) for region in (*earlier, written))])
    dirty, first = nonzero_padding(written, target, writer.threads)
    if dirty:
        whose = f" (which {flag('add_to')} keeps from the existing output)" if earlier else ""
        raise VerificationError(f"padding{whose} is not zero in {counted(dirty, 'place')}, the first at offset {first}")
    writer.advance(stored.dtype.nbytes(target.padding))
    check_sample(item, writer, result, stored)
    if "groups" not in target.layout.parameters or target.is_unpacked:
        return None
    if earlier:
        return f"the convolution, as {flag('add_to')} changes the values,"
    from fmtcli.jobs.convert.independent import check_convolution

    in_ncdhw = plain(reorder(target.letters or "", target.origin_shape, "NCDHW"))
    return check_convolution(item, in_ncdhw, written, writer.threads)


def _compare(item: Item, writer: Writer, feeds: list[Feed]) -> None:
    """The last feed is the result, and the others are what it was made from."""
    dtype = item.output.dtype

    def compare(box: Box, loaded: list[Bytes]) -> None:
        wrong = differing(new_elements(item, loaded[:-1]), loaded[-1], feeds[-1].region.itemsize)
        if wrong.any():
            index = map(int.__add__, box.start, unravel(int(wrong.argmax()), box.shape))
            raise VerificationError(f"element {show(index)} differs from the input's")
        writer.advance(dtype.nbytes(box.size) if dtype.is_narrow else loaded[-1].size)

    working_bytes = arithmetic.WORKING_BYTES if item.casts or writer.existing else 0
    tasks = window_tasks(feeds, compare, writer.threads, working_bytes=working_bytes, joined=len(item.inputs))
    run_tasks(tasks, writer.threads)
