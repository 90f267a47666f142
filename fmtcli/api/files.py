"""Converting, inspecting and comparing files."""

import os

from fmtcli.api.arguments import LayoutLike, PathLike, Patterns, ShapeLike
from fmtcli.jobs import inspection
from fmtcli.jobs.convert import run as convert
from fmtcli.jobs.convert.choosing import NameFilter
from fmtcli.jobs.convert.plan import Request
from fmtcli.jobs.convert.report import ConvertResult
from fmtcli.jobs.diff.run import Comparison, DiffResult
from fmtcli.jobs.inspection import InspectResult
from fmtcli.tensors.options import parse_options, tensor_options


def convert_file(
    input: PathLike,
    output: PathLike | None = None,
    src: LayoutLike | None = None,
    dst: LayoutLike | None = None,
    *,
    groups: int | None = None,
    c0: int | None = None,
    m0: int | None = None,
    origin: LayoutLike | None = None,
    origin_shape: ShapeLike | None = None,
    shape: ShapeLike | None = None,
    dtype: object = None,
    soc: PathLike | None = None,
    perm: ShapeLike | None = None,
    depthwise: str | None = None,
    cast: object = None,
    reshape_type: str | None = None,
    input_size: int | None = None,
    hidden_size: int | None = None,
    state_size: int | None = None,
    tensor: Patterns | None = None,
    exclude: Patterns | None = None,
    drop: Patterns | None = None,
    rules: PathLike | None = None,
    container: str | None = None,
    input_container: str | None = None,
    ignore_record: bool = False,
    no_record: bool = False,
    force: bool = False,
    add_to: bool = False,
    verify: bool = False,
    dry_run: bool = False,
    no_sync: bool = False,
    threads: int | None = None,
    scheduler: str | None = None,
) -> ConvertResult:
    """What `fmtcli convert` does. Nothing is printed: notes and warnings are in the result, and errors are raised."""
    return convert.convert(Request.of(locals()))


def inspect_file(
    input: PathLike,
    *,
    check_padding: bool = False,
    src: LayoutLike | None = None,
    groups: int | None = None,
    c0: int | None = None,
    m0: int | None = None,
    origin: LayoutLike | None = None,
    origin_shape: ShapeLike | None = None,
    shape: ShapeLike | None = None,
    dtype: object = None,
    soc: PathLike | None = None,
    reshape_type: str | None = None,
    input_size: int | None = None,
    hidden_size: int | None = None,
    state_size: int | None = None,
    tensor: Patterns | None = None,
    exclude: Patterns | None = None,
    input_container: str | None = None,
    ignore_record: bool = False,
    threads: int | None = None,
) -> InspectResult:
    """What `fmtcli inspect` does. With `check_padding`, the verdict is the result's `padding_is_zero`."""
    return inspection.inspect(
        os.fsdecode(input),
        parse_options(**tensor_options(locals())),
        NameFilter.of(locals()),
        check_padding=check_padding,
        input_container=input_container,
        ignore_record=ignore_record,
        threads=threads,
    )


def diff_files(
    a: PathLike,
    b: PathLike,
    *,
    a_layout: LayoutLike | None = None,
    b_layout: LayoutLike | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    max_mismatch: float | None = None,
    groups: int | None = None,
    c0: int | None = None,
    m0: int | None = None,
    origin: LayoutLike | None = None,
    origin_shape: ShapeLike | None = None,
    dtype: object = None,
    soc: PathLike | None = None,
    reshape_type: str | None = None,
    input_size: int | None = None,
    hidden_size: int | None = None,
    state_size: int | None = None,
    tensor: Patterns | None = None,
    exclude: Patterns | None = None,
    ignore_record: bool = False,
    threads: int | None = None,
) -> DiffResult:
    """What `fmtcli diff` does. A difference is no error: the verdict is the result's `equal`."""
    return Comparison.of(locals()).run(os.fsdecode(a), os.fsdecode(b))
