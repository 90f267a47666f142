"""The table of what a conversion does to each tensor."""

import itertools
import re
import sys
from collections.abc import Hashable, Sequence

from fmtcli.cli import summary, terminal
from fmtcli.folding import fold, fold_names
from fmtcli.index.sizes import Shape, show
from fmtcli.jobs.convert.report import TensorResult

_MOST_ROWS = 40
_HEADING = ("tensor", "from", "to", "groups", "size", "padding")
Row = tuple[str, ...]


def form(layout: str | None, shape: Shape, dtype: str | None = None) -> str:
    return " ".join(filter(None, (layout, show(shape), dtype)))


def _has_new_name(tensor: TensorResult) -> bool:
    return tensor.made_from != (tensor.name,)


def _row(tensor: TensorResult, name: str, count: int = 1) -> Row:
    is_converted, parts = tensor.action == "converted", len(tensor.made_from)
    return (
        name,
        f"{parts} parts" if parts > 1 else form(tensor.src, tensor.shape),
        form(tensor.dst, tensor.out_shape) if is_converted else "copied",
        f"{tensor.groups} (E={tensor.enlarge})" if (tensor.groups or 1) > 1 else "",
        terminal.size(tensor.bytes * count),
        terminal.share(tensor.padding_bytes, tensor.bytes) if is_converted else "",
    )


def _remark(text: str) -> Row:
    return (text, *[""] * (len(_HEADING) - 1))


def _shared_length(lists: list[list[str]]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda column: len(set(column)) == 1, zip(*lists)))


def _either(names: list[str]) -> str:
    """
    >>> _either(["attn.q_proj.weight", "attn.k_proj.weight"]), _either(["a", "b"])
    ('attn.{q,k}_proj.weight', '{a,b}')
    """
    if len(names) == 1:
        return names[0]
    words = [re.findall(r"\{.*?\}|[^\W_]+|.", name, re.DOTALL) for name in names]
    start = _shared_length(words)
    end = _shared_length([each[start:][::-1] for each in words])
    middles = ",".join("".join(each[start : len(each) - end]) for each in words)
    return "".join([*words[0][:start], "{", middles, "}", *words[0][len(words[0]) - end :]])


def _folded(tensors: Sequence[TensorResult]) -> list[Row]:
    """Tensors that went the same way, and whose names differ only in numbers, share a row."""

    def way(tensor: TensorResult) -> Hashable:
        fields = vars(tensor) | {"name": "", "made_from": ()}
        return *fields.values(), len(tensor.made_from), _has_new_name(tensor)

    rows = []
    for name, alike in fold(tensors, name=lambda tensor: tensor.name, alike=way):
        rows.append(_row(alike[0], name, len(alike)))
        if _has_new_name(alike[0]):
            sources = [" ".join(fold_names(names)) for names in zip(*(tensor.made_from for tensor in alike))]
            rows.append(_remark(f"  from {_either(sources)}"))
    return rows


def show_converted(converted: Sequence[TensorResult]) -> None:
    rows = _folded(converted)
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS:] = [_remark(f"and {len(rows) - _MOST_ROWS:,} more rows (see --json)")]
    summary.table([_HEADING, *rows])


def show_plan(tensors: Sequence[TensorResult]) -> None:
    """A pipe gets a row for each tensor. A terminal gets them folded, and only a count of the copied vectors."""
    if sys.stdout.isatty():
        shown = [each for each in tensors if each.action == "converted" or len(each.shape) > 1 or _has_new_name(each)]
        terminal.result_table([_HEADING, *_folded(shown or tensors)])
    else:
        rows = [(*_row(each, each.name), " + ".join(each.made_from) if _has_new_name(each) else "") for each in tensors]
        terminal.result_table([(*_HEADING, "made from"), *rows])
