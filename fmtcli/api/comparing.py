"""Comparing files and arrays."""

import os
from collections.abc import Mapping

from numpy.typing import ArrayLike

from fmtcli.api.arguments import LayoutLike, PathLike, Patterns, ShapeLike
from fmtcli.api.edge import speaks_python
from fmtcli.api.pytorch import as_array
from fmtcli.errors import FmtError
from fmtcli.files.container import Source
from fmtcli.files.memory import source_of_arrays
from fmtcli.files.opening import Access
from fmtcli.jobs.diff.criteria import Criteria
from fmtcli.jobs.diff.report import DiffResult
from fmtcli.jobs.diff.request import Request, Said, parse_pair, parse_top
from fmtcli.jobs.diff.run import diff_paths, diff_sources
from fmtcli.jobs.names import NameFilter
from fmtcli.tensors.options import Options

Arrays = ArrayLike | Mapping[str, ArrayLike]


@speaks_python
def diff_files(
    a: PathLike,
    b: PathLike,
    *,
    a_layout: LayoutLike | None = None,
    b_layout: LayoutLike | None = None,
    a_dtype: object = None,
    b_dtype: object = None,
    atol: float | None = None,
    rtol: float | None = None,
    max_mismatch: float | None = None,
    min_cosine: float | None = None,
    pair: str = "names",
    top: int = 5,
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
    ignore_record: bool = False,
    threads: int | None = None,
) -> DiffResult:
    """What `fmtcli diff` does. A difference is no error: the result is true only if its `equal` is."""
    options = Options.parse(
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
    request = Request(
        options,
        Said.parse(a_layout, a_dtype),
        Said.parse(b_layout, b_dtype),
        Criteria.parse(atol, rtol, max_mismatch, min_cosine),
        NameFilter.of(tensor, exclude),
        Access(ignore_record=ignore_record),
        parse_pair(pair),
        parse_top(top),
        threads,
    )
    return diff_paths(os.fsdecode(a), os.fsdecode(b), request).result


def _source(name: str, given: Arrays) -> Source:
    if isinstance(given, Mapping):
        return source_of_arrays(name, {str(key): as_array(each) for key, each in given.items()}, is_one=False)
    if isinstance(given, str | os.PathLike):
        raise FmtError(f"{name} is a path; give an array, or call diff_files")
    return source_of_arrays(name, {"array": as_array(given)}, is_one=True)


@speaks_python
def diff_arrays(
    a: Arrays,
    b: Arrays,
    *,
    a_layout: LayoutLike | None = None,
    b_layout: LayoutLike | None = None,
    a_dtype: object = None,
    b_dtype: object = None,
    atol: float | None = None,
    rtol: float | None = None,
    max_mismatch: float | None = None,
    min_cosine: float | None = None,
    pair: str = "names",
    top: int = 5,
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
    threads: int | None = None,
) -> DiffResult:
    """`diff_files` for arrays or PyTorch tensors, or for dicts of them such as two `state_dict`s.

    >>> diff_arrays([2.0, 4, 6, 8, 10, 12], [1.0, 2, 3, 4, 5, 6]).tensors[0].hint
    'A is 2 times B'
    """
    options = Options.parse(
        origin=origin,
        origin_shape=origin_shape,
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
    request = Request(
        options,
        Said.parse(a_layout, a_dtype),
        Said.parse(b_layout, b_dtype),
        Criteria.parse(atol, rtol, max_mismatch, min_cosine),
        NameFilter.of(tensor, exclude),
        Access(),
        parse_pair(pair),
        parse_top(top),
        threads,
    )
    return diff_sources(_source("a", a), _source("b", b), request).result
