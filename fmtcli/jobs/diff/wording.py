"""Words what `diff` found, as lines for 80 columns."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from fmtcli.columns import columns, printable, share, without_empty_columns
from fmtcli.errors import counted
from fmtcli.folding import fold
from fmtcli.immutable import immutable
from fmtcli.index.sizes import show
from fmtcli.jobs.diff.comparing import MismatchMap, slices
from fmtcli.jobs.diff.operators import Fault
from fmtcli.jobs.diff.places import Places
from fmtcli.jobs.diff.report import DiffResult, Mismatch, TensorDiff
from fmtcli.jobs.diff.request import Criteria, Request
from fmtcli.text import flag, spelt

_WIDTH = 80
_MOST_IN_DETAIL = 5  # tensors
_MOST_REPEATED = 3  # lines with one reason; more come under it as a list
_SHORT_LABEL = 8  # characters; text always begins on the line of a shorter label


@immutable()
class Findings:
    """The result, and what else a report draws on."""

    result: DiffResult
    request: Request
    maps: dict[str, MismatchMap]
    is_in_time_order: bool
    faults: Sequence[Fault]
    worst: Places | None


def _worth_telling(findings: Findings) -> list[TensorDiff]:
    """Those that differ, or pass only by --max-mismatch. The worst comes first, but of dumps the earliest."""
    tensors = [
        each
        for each in findings.result.tensors
        if not each.equal or (each.mismatches and findings.request.criteria.counts_mismatches)
    ]
    return tensors if findings.is_in_time_order else sorted(tensors, key=attrgetter("badness"), reverse=True)


def _in_detail(tensors: Sequence[TensorDiff], is_asked_for: bool) -> list[TensorDiff]:
    """A few get their figures and elements. Of many, only the first does, unless details were asked for."""
    measured = [each for each in tensors if each.mismatches is not None]
    return measured if is_asked_for or len(measured) <= _MOST_IN_DETAIL else measured[:1]


def _clauses(text: str, room: int) -> Iterator[str]:
    """The pieces between which a line may break: at a semicolon, and in a long clause also at a comma or a colon."""
    for clause in re.split(r"(?<=;) ", text):
        yield from [clause] if len(clause) <= room else re.split(r"(?<=[,:]) (?=[a-zA-Z])", clause)


def _labelled(label: str, text: str, indent: str = "") -> list[str]:
    """On one line if that fits. Else lines break only between clauses, so that a phrase can be found with grep."""
    label, text = printable(label), printable(spelt(text))
    lines = [f"{indent}{label}:"]
    is_short = len(label) < _SHORT_LABEL
    room = _WIDTH - (len(lines[0]) + 1 if is_short else len(indent) + 2)
    for number, clause in enumerate(_clauses(text, room)):
        if (number == 0 and is_short) or len(lines[-1]) + 1 + len(clause) <= _WIDTH:
            lines[-1] += " " + clause
        else:
            lines.append(f"{indent}  {clause}")
    return lines


def cosine_text(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:.4g}" if abs(value) < 0.99 else f"{value:.8g}"


def _how_many_differ(group: Sequence[TensorDiff]) -> str:
    least, most = (
        share(each.mismatches or 0, each.elements or 0)
        for each in (min(group, key=attrgetter("share")), max(group, key=attrgetter("share")))
    )
    if len(group) == 1:
        return f"{group[0].mismatches:,} of {counted(group[0].elements or 0, 'element')} differ ({most})"
    shares = most if least == most else f"{least} to {most}"
    return f"{len(group):,} tensors, {shares} of the elements differ"


def _verdict(group: Sequence[TensorDiff], criteria: Criteria, is_detailed: bool) -> str:
    """On one tensor, or on several that are alike."""
    first = group[0]
    if first.reason:
        return first.reason if len(group) == 1 else f"{len(group):,} tensors, {first.reason}"
    words = _how_many_differ(group)
    if first.equal:
        return words + ", which is allowed"
    least = min((each.cosine for each in group if each.cosine is not None), default=None)
    if least is None:
        is_all_zero = criteria.min_cosine is not None and first.rmse is not None
        return f"{words}; one side is all zero, which fails {flag('min_cosine')}" if is_all_zero else words
    cosine = f"{'lowest ' if len(group) > 1 else ''}cosine {cosine_text(least)}"
    if criteria.min_cosine is not None and least < criteria.min_cosine:
        return f"{words}; {cosine} is below {flag('min_cosine', criteria.min_cosine)}"
    return words if is_detailed else f"{words}; {cosine}"


def _figures(tensor: TensorDiff) -> Iterator[str]:
    if tensor.rmse is not None:
        relative = "" if tensor.relative_l2 is None else f", relative L2 {tensor.relative_l2:.6g}"
        yield f"cosine {cosine_text(tensor.cosine)}, RMSE {tensor.rmse:.6g}{relative}"
    if tensor.max_abs_error and tensor.max_abs_index is not None:
        relative = "" if tensor.max_rel_error is None else f"; largest relative to B: {tensor.max_rel_error:.6g}"
        yield f"largest error: {tensor.max_abs_error:.6g} at {show(tensor.max_abs_index)}{relative}"
    if tensor.not_finite:
        yield f"one side has NaN or infinity where the other does not: {counted(tensor.not_finite, 'element')}"
    if tensor.mismatch_box and tensor.mismatches != 1:
        yield f"all mismatches lie in {slices(tensor.mismatch_box)}"


def _listed(mismatches: Sequence[Mismatch]) -> list[str]:
    """A side's stored places are left out where they are the logical ones."""
    if not mismatches:
        return []
    is_a_moved = any(each.a_index != each.index for each in mismatches)
    is_b_moved = any(each.b_index != each.index for each in mismatches)
    rows = [("index", "in A at", "A", "in B at", "B")]
    for each in mismatches:
        in_a, in_b = show(each.a_index) if is_a_moved else "", show(each.b_index) if is_b_moved else ""
        rows.append((show(each.index), in_a, each.a, in_b, each.b))
    return columns(without_empty_columns(rows))


def _likeness(tensor: TensorDiff) -> Hashable:
    """Tensors share a line only if that hides nothing: no other cause, and no error of another order."""
    orders = tuple(round(math.log10(size)) if size else None for size in (tensor.relative_l2, tensor.share))
    return tensor.equal, tensor.reason, tensor.hint, tensor.cosine is None, tensor.not_finite > 0, orders


def _entry(name: str, group: Sequence[TensorDiff], criteria: Criteria, is_detailed: bool) -> list[str]:
    first = group[0]
    lines = _labelled(name, _verdict(group, criteria, is_detailed))
    if is_detailed:
        lines += [f"  {line}" for line in (*_figures(first), *_listed(first.first_mismatches))]
    elif first.not_finite:
        lines.append("  one side has NaN or infinity where the other does not")
    if first.hint:
        lines += _labelled("hint", first.hint, "  ")
    return lines


def _entries(
    tensors: Sequence[TensorDiff], detailed: Sequence[TensorDiff], criteria: Criteria, may_fold: bool
) -> Iterator[tuple[str, list[str]]]:
    """The lines of each tensor or fold, with the name of its first tensor."""
    detailed_names = {each.name for each in detailed}

    def alike(tensor: TensorDiff) -> Hashable:
        return _likeness(tensor) if may_fold and tensor.name not in detailed_names else tensor.name

    groups = fold(tensors, lambda each: each.name, alike)
    by_reason: dict[str | None, list[tuple[str, int]]] = defaultdict(list)
    for name, group in groups:
        if may_fold and group[0].reason and not group[0].hint:
            by_reason[group[0].reason].append((name, len(group)))
    for name, group in groups:
        first = group[0]
        sharing = [] if first.hint else by_reason[first.reason]
        if len(sharing) <= _MOST_REPEATED:
            yield first.name, _entry(name, group, criteria, is_detailed=first.name in detailed_names)
        elif name == sharing[0][0]:  # the reason is said once, above a list of all that share it
            heading = _labelled(counted(sum(count for _, count in sharing), "tensor"), first.reason or "")
            yield first.name, heading + [f"    {printable(each)}" for each, _ in sharing]


def _partners(result: DiffResult) -> list[str]:
    """Tensors that found a partner of their own name are folded."""

    def alike(tensor: TensorDiff) -> Hashable:
        return None if tensor.name == tensor.paired_with and not tensor.hint else tensor.name

    paired = [each for each in result.tensors if each.paired_with is not None]
    lines = []
    for name, group in fold(paired, lambda each: each.name, alike):
        if len(group) == 1:
            lines += _labelled(name, ", ".join(filter(None, (f"agrees with {group[0].paired_with}", group[0].hint))))
        else:
            lines += _labelled(name, "each agrees with the tensor of the same name")
    return lines


def _tally(result: DiffResult, pairs_values: bool) -> str:
    """The last line of a report on many tensors."""
    equal, total = sum(each.equal for each in result.tensors), len(result.tensors)
    if pairs_values:
        return f"{equal:,} of the {total:,} tensors of B were found in A"
    return f"{total - equal:,} of {total:,} tensors differ"


def _of_fault(fault: Fault) -> list[str]:
    lines = [f"{fault.heading}: {printable(fault.operator)}"]
    if (wrong := fault.wrong_input) is not None:
        lines.append(f"  its input differs already: {printable(wrong.name.rpartition('/')[2])}")
        lines += _labelled("hint", wrong.hint, "  ") if wrong.hint else []
    return lines


def paragraphs(findings: Findings, wants_details: bool = False) -> Iterator[tuple[list[str], MismatchMap | None]]:
    """The lines of the report, in pieces. Under some of them a map may be drawn."""
    result, request = findings.result, findings.request
    yield _partners(result), None
    told = _worth_telling(findings)
    detailed = _in_detail(told, wants_details)
    maps = {each.name: findings.maps.get(each.name) for each in detailed}
    for name, lines in _entries(told, detailed, request.criteria, may_fold=not findings.is_in_time_order):
        yield lines, maps.get(name)
    for fault in findings.faults:
        yield _of_fault(fault), None
    if result.equal:
        yield ["equal"], None
    elif len(result.tensors) > 1:
        yield [_tally(result, request.pairs_values)], None


def with_report(findings: Findings) -> DiffResult:
    """For Python, where nothing else shows the notes and the warnings."""
    result = findings.result
    lines = [line for lines, _ in paragraphs(findings) for line in lines]
    for kind, remarks in (("note", result.notes), ("warning", result.warnings)):
        lines += (f"{kind}: {printable(spelt(remark))}" for remark in remarks)
    return replace(result, _report="\n".join(lines))
