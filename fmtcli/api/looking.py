"""Looking into files."""

import os
from typing import Any

from numpy.typing import NDArray

from fmtcli.api.arguments import LayoutLike, PathLike, Patterns, ShapeLike
from fmtcli.api.edge import speaks_python, warn
from fmtcli.errors import FmtError, some_of
from fmtcli.files.opening import Access
from fmtcli.jobs import inspection, showing
from fmtcli.jobs.inspection import InspectResult
from fmtcli.jobs.names import NameFilter
from fmtcli.jobs.remarks import Log
from fmtcli.tensors.options import Options


@speaks_python
def inspect_file(
    input: PathLike,
    *,
    check_padding: bool = False,
    stats: bool = False,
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
    options = Options.parse(
        src=src,
        origin=origin,
        origin_shape=origin_shape,
        shape=shape,
        dtype=dtype,
        soc=soc,
        groups=groups,
        c0=c0,
        m0=m0,
        reshape_type=reshape_type,
        input_size=input_size,
        hidden_size=hidden_size,
        state_size=state_size,
    )
    names, access = NameFilter.of(tensor, exclude), Access(input_container, ignore_record)
    return inspection.inspect(os.fsdecode(input), options, names, access, check_padding, stats, threads)


@speaks_python
def load(
    path: PathLike,
    tensor: str | None = None,
    *,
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
    input_container: str | None = None,
    ignore_record: bool = False,
) -> NDArray[Any]:
    """A tensor's logical values as a new array, whatever its layout. `tensor` chooses it in a file of many.

    The axes are in the order of its origin. The keywords are those of `inspect_file`.
    """
    options = Options.parse(
        src=src,
        origin=origin,
        origin_shape=origin_shape,
        shape=shape,
        dtype=dtype,
        soc=soc,
        groups=groups,
        c0=c0,
        m0=m0,
        reshape_type=reshape_type,
        input_size=input_size,
        hidden_size=hidden_size,
        state_size=state_size,
    )
    names, access, log = NameFilter.of(tensor, None), Access(input_container, ignore_record), Log()
    with showing.chosen_tensors(os.fsdecode(path), options, names, access, log) as chosen:
        if len(chosen) > 1:
            raise FmtError(f"'{tensor}' matches {some_of([each.tensor.name for each in chosen])}; name one of them")
        array = showing.whole(chosen[0])
    warn(log.warnings.lines(with_names=False))
    return array
