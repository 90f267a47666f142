"""Tells what `convert` or `conv` wrote."""

from collections import Counter
from dataclasses import replace

from fmtcli.cli import summary, terminal, wording
from fmtcli.errors import FmtError, counted
from fmtcli.files.paths import STANDARD_STREAM, is_stdout, is_stream
from fmtcli.index.sizes import Shape, show
from fmtcli.jobs.convert.report import ConvertResult, TensorResult

_MOST_ROWS = 40
_HEADING = ("tensor", "from", "to", "groups", "size", "padding")


def refuse_json_beside_data(as_json: bool, input: str, output: str | None) -> None:
    if as_json and (is_stream(input) if output is None else is_stdout(output)):
        raise FmtError("--json and the data cannot both go to stdout; name a file with -o")


def _form(layout: str | None, shape: Shape, dtype: str | None = None) -> str:
    return " ".join(filter(None, (layout, show(shape), dtype)))


def _tiles(tensors: list[TensorResult]) -> list[tuple[str, str]]:
    return [("C0", text) for text in dict.fromkeys(f"{each.c0}, {each.c0_source}" for each in tensors if each.c0)]


def _one(tensor: TensorResult) -> list[tuple[str, str]]:
    rows = [
        ("from", _form(tensor.src, tensor.shape, tensor.dtype)),
        ("to", _form(tensor.dst, tensor.out_shape, tensor.out_dtype)),
    ]
    rows += _tiles([tensor])
    if tensor.groups:
        rows.append(
            ("groups", wording.groups(tensor.groups, tensor.enlarge, tensor.merged_groups, tensor.channel_blocks))
        )
    return rows


def _row(tensor: TensorResult, name: str, count: int = 1) -> tuple[str, ...]:
    is_converted = tensor.action == "converted"
    return (
        name,
        _form(tensor.src, tensor.shape),
        _form(tensor.dst, tensor.out_shape) if is_converted else "copied",
        f"{tensor.groups} (E={tensor.enlarge})" if (tensor.groups or 1) > 1 else "",
        terminal.size(tensor.bytes * count),
        terminal.share(tensor.padding_bytes, tensor.bytes) if is_converted else "",
    )


def _table(converted: list[TensorResult]) -> list[tuple[str, ...]]:
    """In a long list, tensors that went the same way share a row."""
    if len(converted) <= _MOST_ROWS:
        return [_HEADING, *(_row(each, each.name) for each in converted)]
    alike: dict[TensorResult, list[str]] = {}
    for tensor in converted:
        alike.setdefault(replace(tensor, name=""), []).append(tensor.name)
    rows = [
        _row(tensor, first + (f" and {len(others):,} more" if others else ""), 1 + len(others))
        for tensor, (first, *others) in alike.items()
    ]
    if left := sum(map(len, list(alike.values())[_MOST_ROWS:])):
        rows[_MOST_ROWS:] = [(f"and {left:,} others (see --json)", *[""] * (len(_HEADING) - 1))]
    return [_HEADING, *rows]


def _totals(result: ConvertResult, converted: list[TensorResult]) -> list[tuple[str, str]]:
    dtypes = Counter(
        each.dtype + (f" to {each.out_dtype}" if each.out_dtype != each.dtype else "") for each in converted
    )
    kinds = f" ({', '.join(dtypes)})" if dtypes else ""
    copied = len(result.tensors) - len(converted)
    return [("total", f"{counted(len(converted), 'tensor')} converted{kinds}, {copied:,} copied"), *_tiles(converted)]


def _summarise(result: ConvertResult) -> None:
    converted = [tensor for tensor in result.tensors if tensor.action == "converted"]
    if len(result.tensors) > 1 and converted and not result.dry_run:
        summary.table(_table(converted))
    rows = _one(result.tensors[0]) if len(result.tensors) == 1 else _totals(result, converted)
    padding = sum(each.padding_bytes for each in converted) if converted else None
    rows.append(("size", wording.size_and_padding(result.bytes, padding)))
    name = "stdout" if result.output == STANDARD_STREAM else result.output
    done, planned = ("added to", "would add to") if result.added else ("wrote", "would write")
    rows.append((planned if result.dry_run else done, name + (", verified" if result.verified else "")))
    summary.facts(rows)


def show_result(result: ConvertResult, *, as_json: bool, quiet: bool) -> None:
    if as_json:
        terminal.result_json(result, renames=True)
    elif result.dry_run:
        rows = [_HEADING, *(_row(tensor, tensor.name) for tensor in result.tensors)]
        terminal.result_table(rows)
    if not (quiet or as_json):
        _summarise(result)
    terminal.remarks(result.notes, result.warnings, quiet=quiet)
    if not (as_json or result.dry_run or is_stdout(result.output)):
        terminal.result_path(result.output)
