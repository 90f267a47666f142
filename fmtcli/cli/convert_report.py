"""Tells what `convert` or `conv` wrote, and what it did to each tensor."""

import itertools
import os
import re
import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from fmtcli.cli import terminal
from fmtcli.errors import FmtError, counted
from fmtcli.files.paths import STANDARD_STREAM, is_stdout, is_stream
from fmtcli.folding import fold, fold_names
from fmtcli.index.sizes import Shape, show
from fmtcli.jobs.convert.report import ConvertResult, TensorResult
from fmtcli.log import Log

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
    terminal.table([_HEADING, *rows])


def show_plan(tensors: Sequence[TensorResult]) -> None:
    """A pipe gets a row for each tensor. A terminal gets them folded, and only a count of the copied vectors."""
    if sys.stdout.isatty():
        shown = [each for each in tensors if each.action == "converted" or len(each.shape) > 1 or _has_new_name(each)]
        terminal.result_table([_HEADING, *_folded(shown or tensors)])
    else:
        rows = [(*_row(each, each.name), " + ".join(each.made_from) if _has_new_name(each) else "") for each in tensors]
        terminal.result_table([(*_HEADING, "made from"), *rows])


_MOST_COPIED = 12


def refuse_json_beside_data(as_json: bool, input: str, output: str | None) -> None:
    if as_json and (is_stream(input) if output is None else is_stdout(output)):
        raise FmtError("--json and the data cannot both go to stdout; name a file with -o")


def _tiles(tensors: list[TensorResult]) -> list[tuple[str, str]]:
    sides = (side for each in tensors for side in ((each.src, each.src_formula), (each.dst, each.dst_formula)))
    formulas = [("formula", f"{name} is {formula}") for name, formula in dict.fromkeys(sides) if formula]
    c0s = dict.fromkeys(f"{each.c0}, {each.c0_source}" for each in tensors if each.c0)
    return [*formulas, *(("C0", text) for text in c0s)]


def _one(tensor: TensorResult) -> list[tuple[str, str]]:
    rows = [
        ("from", form(tensor.src, tensor.shape, tensor.dtype)),
        ("to", form(tensor.dst, tensor.out_shape, tensor.out_dtype)),
    ]
    if tensor.held_shape is not None:
        rows.append(("held as", form(None, tensor.held_shape, tensor.holder)))
    rows += _tiles([tensor])
    if tensor.groups:
        rows.append(
            ("groups", terminal.groups(tensor.groups, tensor.enlarge, tensor.merged_groups, tensor.channel_blocks))
        )
    return rows


def _totals(result: ConvertResult, converted: list[TensorResult]) -> list[tuple[str, str]]:
    dtypes = Counter(
        each.dtype
        + (f" to {each.out_dtype}" if each.out_dtype != each.dtype else "")
        + (f" in {each.holder}" if each.holder else "")
        for each in converted
    )
    kinds = f" ({', '.join(dtypes)})" if dtypes else ""
    copied = [tensor for tensor in result.tensors if tensor.action == "copied"]
    total = f"{counted(len(converted), 'tensor')} converted{kinds}, {len(copied):,} copied"
    renamed = sum(tensor.name not in tensor.made_from for tensor in result.tensors)
    rows = [("total", total + (f"; {renamed:,} with a new name" if renamed and not result.added else ""))]
    # A matrix or a kernel that was only copied may be one that the options missed.
    names = fold_names(tensor.name for tensor in copied if len(tensor.shape) >= 2)
    if converted and not result.dry_run:
        shown = names if len(names) <= _MOST_COPIED else [*names[:_MOST_COPIED], "and others (see --dry-run)"]
        rows += [("" if number else "copied", name) for number, name in enumerate(shown)]
    return rows + _tiles(converted)


def _summarise(result: ConvertResult) -> None:
    padding = sum(each.padding_bytes for each in result.tensors)
    result = replace(result, tensors=tuple(each for each in result.tensors if not each.rank))  # the first rank's
    converted = [tensor for tensor in result.tensors if tensor.action == "converted"]
    if len(result.tensors) > 1 and converted and not result.dry_run:
        show_converted(converted)
    rows = _one(result.tensors[0]) if len(result.tensors) == 1 else _totals(result, converted)
    if result.tensors and result.tensors[0].rank is not None:
        rows.append(("ranks", f"{len(result.outputs)}, each with these tensors"))
    rows.append(("size", terminal.size_and_padding(result.bytes, padding if converted else None)))
    name = "stdout" if result.output == STANDARD_STREAM else result.output
    done, planned = ("added to", "would add to") if result.added else ("wrote", "would write")
    rows.append((planned if result.dry_run else done, name + (", verified" if result.verified else "")))
    terminal.facts(rows)


def show_results(results: Iterable[ConvertResult], *, as_json: bool, quiet: bool) -> None:
    """For many files. What they all remark on is said once."""
    log, done = Log(), []
    try:
        for result in results:
            done.append(result)
            log.note(*result.notes, about=result.input)
            log.warn(*result.warnings, about=result.input)
            if as_json:
                terminal.result_json(result, renames=True)
            elif not result.dry_run:
                terminal.result_path(result.output)
    finally:  # if a file fails, those before it are published all the same
        terminal.remarks(log.notes(len(done) > 1), log.warnings(len(done) > 1), quiet=quiet)
    tensors = [_under_file_name(tensor, result) for result in done for tensor in result.tensors]
    if done[0].dry_run and not as_json:
        show_plan(tensors)
    if not (quiet or as_json):
        folder = os.path.commonpath([os.path.dirname(result.output) for result in done])
        whole = replace(done[0], tensors=tuple(tensors), bytes=sum(result.bytes for result in done))
        _summarise(replace(whole, output=f"{counted(len(done), 'file')} in {folder}"))


def _under_file_name(tensor: TensorResult, result: ConvertResult) -> TensorResult:
    def full(name: str) -> str:
        return os.path.basename(result.output) + (f":{name}" if len(result.tensors) > 1 else "")

    return replace(tensor, name=full(tensor.name), made_from=tuple(map(full, tensor.made_from)))


def show_result(result: ConvertResult, *, as_json: bool, quiet: bool) -> None:
    if as_json:
        terminal.result_json(result, renames=True)
    elif result.dry_run:
        show_plan([each for each in result.tensors if not each.rank])
    if not (quiet or as_json):
        _summarise(result)
    terminal.remarks(result.notes, result.warnings, quiet=quiet)
    if not (as_json or result.dry_run or is_stdout(result.output)):
        for path in result.outputs:
            terminal.result_path(path)
