"""A tensor's values in logical order, whatever its layout: all of them, or the few that are printed."""

import ast
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine import stream, values
from fmtcli.engine.arrays import Array
from fmtcli.engine.windows import feed
from fmtcli.errors import FmtError, some_of
from fmtcli.files.opening import Access, open_source
from fmtcli.folding import fold_names
from fmtcli.index.sizes import Shape, show
from fmtcli.jobs.inspection import identified
from fmtcli.jobs.names import NameFilter
from fmtcli.jobs.opened import Opened
from fmtcli.jobs.remarks import Log, about_tensor
from fmtcli.jobs.sampling import element_at
from fmtcli.layouts.connecting import unpacking
from fmtcli.limits import MAX_LISTED
from fmtcli.tensors.identify import Claim, identify
from fmtcli.tensors.options import Options

EDGE = 3  # elements that are printed at each end of a long axis, as NumPy prints
_MOST_IN_FULL = 1000
_ITEM = re.compile(r"(?P<at>[-+]?\d{1,19})|(?P<slice>([-+]?\d{1,19})?(:([-+]?\d{1,19})?){1,2})|\.\.\.")

Item = int | slice | None  # None stands for "..."


class Shown(NamedTuple):
    name: str
    dtype: DType
    letters: str | None
    whole_shape: Shape
    shape: Shape  # of what the index selects
    elements: Array  # if it is shortened, each long axis has its two ends, and between them one that was not read
    is_shortened: bool


@contextmanager
def chosen_tensors(path: str, options: Options, names: NameFilter, access: Access, log: Log) -> Iterator[list[Opened]]:
    with open_source(path, access) as source:
        if len(source.tensors) > 1 and not (names.wanted or names.excluded):
            listed = some_of(fold_names(tensor.name for tensor in source.tensors))
            raise FmtError(f"{source.name} holds {len(source.tensors):,} tensors ({listed}); choose with --tensor")
        chosen = []
        for tensor, reading in identified(source, options, names, access, log, must_succeed=True, reads_values=True):
            with about_tensor(source, tensor):
                tensor.require_readable()
                chosen.append(Opened(source, tensor, reading or identify(tensor, Claim())))
        if not chosen:
            raise FmtError(f"{source.name}: no tensor is chosen; `fmtcli inspect` lists them")
        yield chosen


def _numpy_type(opened: Opened) -> np.dtype[Any]:
    dtype = opened.reading.dtype
    if dtype.kind == "other":
        return np.lib.format.descr_to_dtype(ast.literal_eval(dtype.numpy_code or ""))
    with about_tensor(opened.source, opened.tensor):
        dtype.require_values("reading it")
    return values.numpy_type(dtype)


def whole(opened: Opened) -> Array:
    numpy_type = _numpy_type(opened)
    memory = stream.load(feed(opened.region, unpacking(opened.packing)))
    return memory.view(numpy_type).reshape(opened.packing.origin_shape)


def parse_index(text: str) -> list[Item]:
    """
    >>> parse_index("[3, ..., :4]")
    [3, None, slice(None, 4, None)]
    """
    inner = "".join(text.replace("\N{FULLWIDTH COMMA}", ",").replace("\N{FULLWIDTH COLON}", ":").split())
    inner = (inner[1:-1] if inner[:1] + inner[-1:] in ("[]", "()") else inner).removesuffix(",")
    items: list[Item] = []
    for word in inner.split(",") if inner else ():
        if not (found := _ITEM.fullmatch(word)) or re.search(r"\d\s+\d", text):
            raise FmtError(f"'{text}' is no index; give numbers, slices and ..., as in '[3, :4]'")
        parts = [int(part) if part else None for part in word.split(":")] if word != "..." else []
        items.append(slice(*parts) if found["slice"] else parts[0] if parts else None)
    if items.count(None) > 1 or any(isinstance(item, slice) and item.step == 0 for item in items):
        raise FmtError(f"'{text}' is no index: it may have one ... at most, and no step of 0")
    return items


def _selected(items: Sequence[Item], shape: Shape) -> list[int | range]:
    given = [item for item in items if item is not None]
    if len(given) > len(shape):
        raise FmtError(f"the index has {len(given)} axes, but the logical shape is {show(shape)}")
    gap = items.index(None) if None in items else len(given)
    given[gap:gap] = [slice(None)] * (len(shape) - len(given))
    for axis, (item, size) in enumerate(zip(given, shape)):
        if isinstance(item, int) and not -size <= item < size:
            raise FmtError(f"index {item} is outside axis {axis} of the logical shape {show(shape)}")
    return [range(size)[item] for item, size in zip(given, shape)]


def part(opened: Opened, items: Sequence[Item], may_shorten: bool) -> Shown:
    """Only the elements that are shown are read."""
    packing, dtype, numpy_type = opened.packing, opened.reading.dtype, _numpy_type(opened)
    with about_tensor(opened.source, opened.tensor):
        packing.require_placement()
        selected = _selected(items, packing.origin_shape)
        shape = tuple(len(each) for each in selected if isinstance(each, range))
        is_shortened = may_shorten and math.prod(shape) > _MOST_IN_FULL
        axes: list[Sequence[int | None]] = [
            [each] if isinstance(each, int) else _ends(each) if is_shortened else each for each in selected
        ]
        count = math.prod(map(len, axes))
        if count > MAX_LISTED:
            raise FmtError(f"{count:,} elements are past the limit of {MAX_LISTED:,} that are shown; give an index")
    memory = np.zeros((count, dtype.itemsize), np.uint8)
    for row, index in zip(memory, itertools.product(*axes) if count else ()):
        if None not in index:
            row[:] = element_at(opened.region, packing, index)  # type: ignore[arg-type]
    kept = tuple(len(axis) for axis, each in zip(axes, selected) if isinstance(each, range))
    elements = values.values_of(memory.ravel(), dtype) if dtype.has_values else memory.ravel().view(numpy_type)
    name = opened.tensor.name
    return Shown(name, dtype, packing.letters, packing.origin_shape, shape, elements.reshape(kept), is_shortened)


def _ends(positions: range) -> Sequence[int | None]:
    return [*positions[:EDGE], None, *positions[-EDGE:]] if len(positions) > 2 * EDGE else positions
