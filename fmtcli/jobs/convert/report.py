"""What a conversion did, or would do."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from fmtcli.immutable import replace
from fmtcli.index.sizes import Shape
from fmtcli.jobs.convert.plan import Plan
from fmtcli.jobs.convert.planned import Planned
from fmtcli.layouts.packing import resolved_formula
from fmtcli.values.value import Stored


@dataclass(frozen=True)
class TensorResult:
    """One tensor of a conversion. C0 and groups are the destination's if it has them, else the source's."""

    name: str
    action: Literal["converted", "copied"]
    src: str | None
    dst: str | None
    dtype: str
    shape: Shape
    out_shape: Shape
    out_dtype: str
    bytes: int  # written
    padding_bytes: int = 0  # of those
    c0: int | None = None
    c0_source: str | None = None
    groups: int | None = None
    enlarge: int | None = None
    merged_groups: int | None = None
    channel_blocks: int | None = None
    holder: str | None = None  # of a result of 4-bit or 2-bit elements
    held_shape: Shape | None = None  # of those words
    made_from: tuple[str, ...] = ()  # the input's tensors; `src`, `dtype` and `shape` are those of the first
    src_formula: str | None = None  # with its numbers, where the name is not one of Ascend's numbered ones
    dst_formula: str | None = None
    rank: int | None = None  # of its output, if there are ranks


@dataclass(frozen=True)
class ConvertResult:
    input: str
    output: str
    container: str
    tensors: tuple[TensorResult, ...]
    bytes: int  # of all tensors written, headers aside
    dry_run: bool
    verified: bool
    added: bool  # to what the output held
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    outputs: tuple[str, ...] = ()  # each path that is written; with ranks, `output` has {rank}


def _tensor_results(items: Iterable[Planned], is_added: bool, rank: int | None) -> Iterator[TensorResult]:
    """Most tensors differ from an earlier one only in their names."""
    alike: dict[object, TensorResult] = {}
    for item in (item for item in items if item.sources):
        before, after = item.sources[0], item.tensor
        way = item.conversion, id(item.read_as), before.dtype.name, before.shape, after.nbytes, after.holder
        if not (item.conversion and way in alike):
            alike[way] = _nameless_result(item, is_added, rank)
        made_from = tuple([each.name for each in item.sources])
        yield replace(alike[way], name=before.name if is_added else after.name, made_from=made_from)


def _nameless_result(item: Planned, is_added: bool, rank: int | None) -> TensorResult:
    before, after, conversion = item.sources[0], item.tensor, item.conversion
    common = (before.dtype.name, before.shape, after.shape, after.dtype.name, after.nbytes)
    holder, held_shape = (after.holder.name, after.held.shape) if after.holder else (None, None)
    if conversion is None or item.read_as is None:
        layout = before.record.layout.name if before.record else None
        return TensorResult(
            "",
            "copied" if isinstance(item.value, Stored) or is_added else "converted",
            layout,
            layout,
            *common,
            holder=holder,
            held_shape=held_shape,
            rank=rank,
        )
    source, sides = item.read_as.packing, (conversion.target, item.read_as.packing)
    tiled, grouped = (
        next((side for side in sides if name in side.layout.parameters), None) for name in ("c0", "groups")
    )
    return TensorResult(
        "",
        "converted",
        source.layout.name,
        conversion.target.layout.name,
        *common,
        padding_bytes=after.dtype.nbytes(conversion.target.padding),
        c0=tiled.parameters.c0 if tiled else None,
        c0_source=(conversion.c0_source or item.read_as.c0_source) if tiled else None,
        groups=grouped.parameters.groups if grouped else None,
        enlarge=grouped.quantities.get("E") if grouped else None,
        merged_groups=grouped.quantities.get("G") if grouped else None,
        channel_blocks=grouped.quantities.get("C1") if grouped else None,
        src_formula=resolved_formula(source),
        dst_formula=resolved_formula(conversion.target),
        holder=holder,
        held_shape=held_shape,
        rank=rank,
    )


def report(plan: Plan) -> ConvertResult:
    request, log, with_names = plan.request, plan.source.log, len(plan.source.tensors) > 1
    tensors = tuple(
        result
        for rank, output in enumerate(plan.outputs)
        for result in _tensor_results(output.items, request.add_to, rank if request.ranks else None)
    )
    return ConvertResult(
        input=request.input,
        output=plan.path,
        container=plan.outputs[0].container.name,
        tensors=tensors,
        bytes=sum(tensor.bytes for tensor in tensors),
        dry_run=request.dry_run,
        verified=request.verify and not request.dry_run,
        added=request.add_to,
        notes=log.notes(with_names),
        warnings=log.warnings(with_names),
        outputs=tuple(output.path for output in plan.outputs),
    )
