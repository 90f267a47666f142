"""Words what `diff` found: as lines for 80 columns, and as a map."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from fmtcli.cli import terminal
from fmtcli.errors import counted
from fmtcli.folding import fold
from fmtcli.index.sizes import show
from fmtcli.jobs.diff.criteria import Criteria
from fmtcli.jobs.diff.mismatch_map import MismatchMap
from fmtcli.jobs.diff.report import DiffResult, Mismatch, TensorDiff
from fmtcli.jobs.diff.run import Findings

_WIDTH = 80
_MOST_IN_DETAIL = 5  # tensors
_MOST_REPEATED = 3  # lines with one reason; more come under it as a list
_LEGEND = ". none wrong   - under 10%   + under 90%   # more"


def _badness(tensor: TensorDiff) -> tuple[bool, bool, bool, float, float]:
    distance = math.inf if tensor.relative_l2 is None else tensor.relative_l2
    share = (tensor.mismatches or 0) / (tensor.elements or 1)
    return not tensor.equal, tensor.mismatches is not None, tensor.not_finite > 0, distance, share


def worth_telling(findings: Findings, criteria: Criteria) -> list[TensorDiff]:
    """Those that differ, or pass only by --max-mismatch. The worst comes first, but of dumps the earliest."""
    tensors = [
        each
        for each in findings.result.tensors
        if not each.equal or (each.mismatches and criteria.counts_mismatches) or each.not_finite
    ]
    return tensors if findings.is_in_time_order else sorted(tensors, key=_badness, reverse=True)


def in_detail(tensors: Sequence[TensorDiff], is_asked_for: bool) -> list[TensorDiff]:
    """A few get their figures and elements. Of many, only the first does, unless details were asked for."""
    measured = [each for each in tensors if each.mismatches is not None]
    return measured[: _MOST_IN_DETAIL if is_asked_for or len(measured) <= _MOST_IN_DETAIL else 1]


def _labelled(label: str, text: str, indent: str = "") -> list[str]:
    """On one line if that fits. Else lines break only between clauses, so that a phrase can be found with grep."""
    label, text = terminal.printable(label), terminal.printable(text)
    lines = [f"{indent}{label}:"]
    for number, clause in enumerate(text.replace("; ", ";\n").split("\n")):
        is_short_label = number == 0 and len(label) < 8
        if is_short_label or len(lines[-1]) + 1 + len(clause) <= _WIDTH:
            lines[-1] += " " + clause
        else:
            lines.append(f"{indent}  {clause}")
    return lines


def _cosine(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:.4g}" if abs(value) < 0.99 else f"{value:.8g}"


def _verdict(group: Sequence[TensorDiff], criteria: Criteria, is_detailed: bool) -> str:
    """On one tensor, or on several that are alike."""
    first, each_of = group[0], f"{len(group):,} tensors, " if len(group) > 1 else ""
    if first.mismatches is None or first.elements is None:
        return f"{each_of}{first.reason}"
    elements, counts = first.elements, sorted(each.mismatches or 0 for each in group)
    shares = " to ".join(dict.fromkeys(terminal.share(count, elements) for count in (counts[0], counts[-1])))
    if len(group) == 1:
        words = f"{first.mismatches:,} of {counted(elements, 'element')} differ ({shares})"
    else:
        words = f"{each_of}{shares} of the elements differ"
    if first.equal:
        return words + ", which is allowed"
    least = min((each.cosine for each in group if each.cosine is not None), default=None)
    cosine = f"{'least ' if len(group) > 1 else ''}cosine {_cosine(least)}"
    if criteria.min_cosine is not None and (least is None or least < criteria.min_cosine):
        return f"{words}; {cosine} misses --min-cosine {criteria.min_cosine}"
    return words if is_detailed or least is None else f"{words}; {cosine}"


def _figures(tensor: TensorDiff) -> Iterator[str]:
    if tensor.rmse is not None:
        relative = "" if tensor.relative_l2 is None else f", relative L2 {tensor.relative_l2:.6g}"
        yield f"cosine {_cosine(tensor.cosine)}, RMSE {tensor.rmse:.6g}{relative}"
    if tensor.max_abs_error and tensor.max_abs_index is not None:
        relative = "" if tensor.max_rel_error is None else f"; largest relative to B: {tensor.max_rel_error:.6g}"
        yield f"largest error: {tensor.max_abs_error:.6g} at {show(tensor.max_abs_index)}{relative}"
    if tensor.not_finite:
        yield f"NaN or infinity against another value: {counted(tensor.not_finite, 'element')}"
    if tensor.mismatch_box and tensor.mismatches != 1:
        yield f"all mismatches lie in [{', '.join(f'{first}:{last + 1}' for first, last in tensor.mismatch_box)}]"


def _listed(mismatches: Sequence[Mismatch]) -> list[str]:
    """A side's stored places are left out where they are the logical ones."""
    if not mismatches:
        return []
    is_a_moved = any(each.a_index != each.index for each in mismatches)
    is_b_moved = any(each.b_index != each.index for each in mismatches)
    rows = [
        (show(each.index), show(each.a_index) * is_a_moved, each.a, show(each.b_index) * is_b_moved, each.b)
        for each in mismatches
    ]
    return terminal.columns(terminal.without_empty_columns([("index", "in A at", "A", "in B at", "B"), *rows]))


def _likeness(tensor: TensorDiff) -> Hashable:
    """Tensors share a line only if that hides nothing: no other cause, and no error of another order."""
    sizes = (tensor.relative_l2, (tensor.mismatches or 0) / (tensor.elements or 1))
    orders = tuple(round(math.log10(size)) if size else None for size in sizes)
    return tensor.equal, tensor.reason, tensor.hint, tensor.elements, tensor.not_finite > 0, orders


def entries(
    tensors: Sequence[TensorDiff], detailed: Sequence[TensorDiff], criteria: Criteria, may_fold: bool
) -> Iterator[tuple[str, list[str]]]:
    """The name of each tensor or fold, with its lines."""
    alone = {each.name for each in (detailed if may_fold else tensors)}
    groups = fold(tensors, lambda each: each.name, lambda each: each.name if each.name in alone else _likeness(each))
    by_reason: dict[str | None, list[tuple[str, int]]] = defaultdict(list)
    for name, group in groups:
        if may_fold and not group[0].hint:
            by_reason[group[0].reason].append((name, len(group)))
    for name, group in groups:
        first = group[0]
        sharing = by_reason[first.reason] if first.reason and not first.hint else []
        if len(sharing) > _MOST_REPEATED:
            if name == sharing[0][0]:
                heading = _labelled(counted(sum(count for _, count in sharing), "tensor"), first.reason or "")
                yield first.name, heading + [f"    {terminal.printable(each)}" for each, _ in sharing]
            continue
        is_detailed = any(first is each for each in detailed)
        lines = _labelled(name, _verdict(group, criteria, is_detailed))
        if is_detailed:
            lines += [f"  {line}" for line in (*_figures(first), *_listed(first.first_mismatches))]
        elif first.not_finite:
            lines.append("  with NaN or infinity against other values")
        yield first.name, lines + (_labelled("hint", first.hint, "  ") if first.hint else [])


def partners(result: DiffResult) -> list[str]:
    """Tensors that found a partner of their own name are folded."""
    paired = [each for each in result.tensors if each.paired_with is not None]
    lines = []
    for name, group in fold(paired, lambda each: each.name, lambda each: each.name == each.paired_with or each.name):
        lines += _labelled(name, f"agrees with {group[0].paired_with}" if len(group) == 1 else "agree by name too")
    return lines


def drawn(where: MismatchMap) -> list[str]:
    down, across = (
        None if axis is None else f"{where.letters[axis] if where.letters else f'axis {axis}'} ({cell} to a cell)"
        for axis, cell in zip(where.axes, where.cell)
    )
    rows = ["".join(".-+#"[(each > 0) + (each >= 0.1) + (each >= 0.9)] for each in row) for row in where.shares()]
    lines = terminal.columns([(str(number * where.cell[0]) if down else "", row) for number, row in enumerate(rows)])
    return [(f"down: {down}; " if down else "") + f"across: {across}", *lines, _LEGEND]


def what_was_compared(result: DiffResult, criteria: Criteria) -> list[tuple[str, str]]:
    tensors = result.tensors
    elements = counted(sum(each.elements or 0 for each in tensors), "element")
    how = "by value" if criteria.by_value else "bit for bit"
    rows = [("compared", f"{counted(len(tensors), 'tensor')}, {elements}, {how}")]
    if criteria.by_value:
        largest = max(each.max_abs_error or 0.0 for each in tensors)
        least = min((each.cosine for each in tensors if each.cosine is not None), default=None)
        rows.append(("at worst", f"error {largest:.6g}, cosine {_cosine(least)}"))
    return rows
