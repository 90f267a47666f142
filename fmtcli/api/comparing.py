"""Comparing files and arrays."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from inspect import signature
from typing import Any

from numpy.typing import ArrayLike, NDArray

from fmtcli.api.arrays import as_array
from fmtcli.api.edge import LayoutLike, PathLike, Patterns, ShapeLike, speaks_python, warn
from fmtcli.errors import FmtError
from fmtcli.files.container import Source
from fmtcli.files.memory import source_of_arrays
from fmtcli.files.opening import Access, open_source
from fmtcli.jobs.diff.report import DiffResult
from fmtcli.jobs.diff.request import diff_request
from fmtcli.jobs.diff.run import diff_paths, diff_sources
from fmtcli.jobs.diff.wording import with_report
from fmtcli.tensors.option_table import WHEN_COMPARING

Rules = PathLike | Sequence[Mapping[str, Any]] | Sequence[PathLike | Sequence[Mapping[str, Any]]]
Arrays = ArrayLike | Mapping[str, ArrayLike]


@speaks_python(WHEN_COMPARING)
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
    rules: Rules | None = None,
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
    """Compare two files or two folders by logical position, as `fmtcli diff` does. `b` is the golden.

    A difference raises no error. The result is true only if everything is equal, so you can assert it.

    >>> import numpy as np
    >>> golden = np.arange(600, dtype=np.float16).reshape(20, 30)
    >>> np.save("golden.npy", golden)
    >>> golden.T.tofile("output.bin")
    >>> result = diff_files("output.bin", "golden.npy")
    >>> result.equal, result.tensors[0].mismatches
    (False, 598)
    >>> result.tensors[0].hint
    'A equals B if read as ND, with the last two axes swapped'

    The comparison is bit for bit. With `atol`, `rtol`, `max_mismatch` or `min_cosine`, values are compared instead, and
    the dtypes may differ. Two values agree if `abs(a - b) <= atol + rtol * abs(b)`.

    >>> (golden.astype(np.float32) + 0.01).tofile("output.bin")
    >>> assert diff_files("output.bin", "golden.npy", a_dtype="float32", atol=0.02)

    Each keyword is an option of the command: `a_layout` is `--a-layout`. Bad input raises `FmtError`.
    """
    request = diff_request(locals(), Access(ignore_record=ignore_record))
    return with_report(diff_paths(os.fsdecode(a), os.fsdecode(b), request))


def _array(subject: str, given: object) -> NDArray[Any]:
    try:
        return as_array(given)
    except FmtError:
        raise
    except (ValueError, RuntimeError) as error:  # such as a list of tensors that have different shapes
        raise FmtError(f"{subject} is not one array ({error}); to compare many arrays, give a dict") from None


def _source(name: str, given: Arrays) -> Source:
    if isinstance(given, str | os.PathLike):
        raise FmtError(f"{name} is a path; give an array, or call diff_files")
    if not isinstance(given, Mapping):
        return source_of_arrays(name, {"array": _array(name, given)}, is_one=True)
    arrays = {str(key): _array(f"{name}[{key!r}]", each) for key, each in given.items()}
    if len(arrays) < len(given):
        raise FmtError(f"two keys of {name} are the same as text, such as 1 and '1'; rename one of them")
    return source_of_arrays(name, arrays, is_one=False)


@speaks_python(WHEN_COMPARING | {"ignore_record": lambda _: "a view of the array as integers"})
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
    rules: Rules | None = None,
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
    """Compare two arrays or PyTorch tensors, as `diff_files` compares files. `b` is the golden.

    >>> result = diff_arrays([2.0, 4, 6, 8, 10, 12], [1.0, 2, 3, 4, 5, 6])
    >>> result.equal, result.tensors[0].max_abs_error, result.tensors[0].hint
    (False, 6.0, 'A is 2 times B')

    An array has no record, so name its layout if it is packed:

    >>> import numpy as np
    >>> from fmtcli import convert
    >>> golden = np.arange(600, dtype=np.float16).reshape(20, 30)
    >>> assert diff_arrays(convert(golden, "ND", "NZ"), golden, a_layout="NZ")

    Two dicts of arrays, such as two `state_dict`s, are paired by their keys:

    >>> result = diff_arrays({"w": golden}, {"w": golden, "bias": golden[0]})
    >>> [(tensor.name, tensor.equal, tensor.reason) for tensor in result.tensors]
    [('w', True, None), ('bias', False, 'only in B')]
    """
    request = diff_request(locals(), Access())
    return with_report(diff_sources(_source("a", a), _source("b", b), request))


_DEFAULTS = {name: each.default for name, each in signature(diff_files).parameters.items() if name not in ("a", "b")}


@speaks_python(WHEN_COMPARING, passes_on_to=diff_files)
def assert_close(actual: Arrays | PathLike, expected: Arrays | PathLike, **options: Any) -> None:
    """Raise an `AssertionError` if the two differ. Its text is the report, in which A is `actual` and B is `expected`.

    Each side is an array, a PyTorch tensor, a dict of them, or a path. The keywords are those of `diff_arrays` and
    `diff_files`, so with no tolerance the comparison is bit for bit.

    >>> assert_close([1.0, 2.001], [1.0, 2.0], rtol=1e-2)
    >>> assert_close({"w": [1.0]}, {"w": [1.0], "bias": [0.0]})
    Traceback (most recent call last):
    AssertionError: bias: only in B
    1 of 2 tensors differ
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    if unknown := options.keys() - _DEFAULTS.keys():
        raise TypeError(f"assert_close() got an unexpected keyword argument '{min(unknown)}'")
    given = _DEFAULTS | options
    request = diff_request(given, Access(ignore_record=given["ignore_record"]))
    if isinstance(actual, str | os.PathLike) and isinstance(expected, str | os.PathLike):
        findings = diff_paths(os.fsdecode(actual), os.fsdecode(expected), request)
    else:
        with _opened("actual", actual, request.access) as a, _opened("expected", expected, request.access) as b:
            findings = diff_sources(a, b, request)
    if not findings.result:
        raise AssertionError(str(with_report(findings)))
    warn(findings.result.warnings)


def _opened(name: str, given: Arrays | PathLike, access: Access) -> AbstractContextManager[Source]:
    if isinstance(given, str | os.PathLike):
        return open_source(os.fsdecode(given), access)
    return nullcontext(_source(name, given))
