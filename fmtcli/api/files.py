"""Converting files."""

import os

from fmtcli.api.arguments import LayoutLike, PathLike, Patterns, ShapeLike
from fmtcli.api.edge import speaks_python
from fmtcli.files.opening import Access
from fmtcli.jobs.convert.report import ConvertResult
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.run import convert
from fmtcli.jobs.names import NameFilter, as_patterns
from fmtcli.tensors.options import Options


@speaks_python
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
    holder: object = None,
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
    options = Options.parse(
        src=src,
        dst=dst,
        origin=origin,
        origin_shape=origin_shape,
        shape=shape,
        dtype=dtype,
        soc=soc,
        perm=perm,
        depthwise=depthwise,
        cast=cast,
        holder=holder,
        groups=groups,
        c0=c0,
        m0=m0,
        reshape_type=reshape_type,
        input_size=input_size,
        hidden_size=hidden_size,
        state_size=state_size,
    )
    request = Request(
        os.fsdecode(input),
        None if output is None else os.fsdecode(output),
        options,
        Access(input_container, ignore_record),
        names=NameFilter.of(tensor, exclude),
        drop=as_patterns(drop),
        rules=None if rules is None else os.fsdecode(rules),
        container=container,
        no_record=no_record,
        force=force,
        add_to=add_to,
        verify=verify,
        dry_run=dry_run,
        no_sync=no_sync,
        threads=threads,
        scheduler=scheduler,
    )
    return convert(request)
