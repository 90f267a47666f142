"""A tensor's values in logical order, whatever its layout: all of them, or the few that are printed."""

import ast
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine import arithmetic, stream
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.windows import feed
from fmtcli.errors import FmtError, about, some_of
from fmtcli.files.opening import Access, open_source
from fmtcli.folding import fold_names
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import shape_after, source_of
from fmtcli.jobs.identifying import identified
from fmtcli.jobs.opened import Opened
from fmtcli.jobs.sampling import element_at
from fmtcli.layouts.mappings import unpacking
from fmtcli.limits import MAX_LISTED
from fmtcli.log import Log
from fmtcli.tensors.identify import Claim, identify
from fmtcli.tensors.options import Options
from fmtcli.tensors.patterns import Selection
from fmtcli.text import command, flag
from fmtcli.values.selecting import NameFilter

EDGE = 3  # elements that are printed at each end of a long axis, as NumPy prints
_MOST_IN_FULL = 1000


@dataclass(frozen=True)
class Shown:
    name: str
    dtype: DType
    letters: str | None
    whole_shape: Shape
    shape: Shape  # of what the index selects
    elements: Array  # if it is shortened, each long axis has its two ends, and one more between them
    is_shortened: bool


@contextmanager
def chosen_tensors(path: str, options: Options, names: NameFilter, access: Access, log: Log) -> Iterator[list[Opened]]:
    with open_source(path, access) as source:
        if len(source.tensors) > 1 and not (names.wanted or names.excluded):
            listed = some_of(fold_names(tensor.name for tensor in source.tensors))
            raise FmtError(
                f"{source.name} holds {len(source.tensors):,} tensors ({listed}); choose one with {flag('tensor')}"
            )
        chosen = []
        for tensor, reading in identified(source, options, names, access, log, must_succeed=True, reads_values=True):
            with source.about(tensor):
                tensor.require_readable()
                reading = reading or identify(tensor, Claim())
                reading.packing.require_placement()
                if reading.dtype.kind != "other":
                    reading.dtype.require_values("looking at it")
            chosen.append(Opened(source, tensor, reading))
        if not chosen:
            raise FmtError(f"{source.name}: no tensor is chosen; {command('inspect')} lists them")
        yield chosen


def _as_array(opened: Opened, memory: Bytes, keeps_type: bool) -> Array:
    """Narrow elements come as values of int8 or float32, as do all that NumPy lacks unless `keeps_type`."""
    dtype = opened.reading.dtype
    if dtype.kind == "other":
        return memory.view(np.lib.format.descr_to_dtype(ast.literal_eval(dtype.numpy_code or "")))
    if keeps_type and not dtype.is_narrow:
        return memory.view(arithmetic.numpy_type(dtype))
    return arithmetic.values_of(memory, dtype)


def whole(opened: Opened) -> Array:
    memory = stream.load(feed(opened.region, unpacking(opened.packing)))
    return _as_array(opened, memory, keeps_type=True).reshape(opened.packing.origin_shape)


def parse_index(text: str) -> Selection:
    """The brackets may be left out."""
    text = unicodedata.normalize("NFKC", text).strip()  # for the wide commas and colons of a Chinese keyboard
    if re.match(r"[^\W\d]", text):  # it begins with a letter
        raise FmtError(
            f"'{text}' is not an index such as '[0, :4]'; to choose a tensor by its name, give {flag('tensor')}"
        )
    with about(f"index '{text}'"):
        return Selection.parse(text if text.startswith("[") else f"[{text or '...'}]")


def part(opened: Opened, index: Selection, may_shorten: bool) -> Shown:
    """Only the elements that are shown are read."""
    packing, dtype, whole_shape = opened.packing, opened.reading.dtype, opened.packing.origin_shape
    with opened.source.about(opened.tensor):
        if index.rank_after(len(whole_shape)) is None:
            raise FmtError(f"the index {index.text} has more axes than the logical shape, {show(whole_shape)}")
        steps = index.steps(whole_shape)
        shape = shape_after(steps, whole_shape)
        is_shortened = may_shorten and math.prod(shape) > _MOST_IN_FULL
        axes = [_ends(size) if is_shortened else range(size) for size in shape]
        count = math.prod(map(len, axes))
        if count > MAX_LISTED:
            raise FmtError(f"{count:,} elements are past the limit of {MAX_LISTED:,}; select fewer with an index")
    memory = np.empty((count, dtype.itemsize), np.uint8)
    indices = itertools.product(*axes) if count else ()  # `product` would list a huge axis beside an empty one
    for row, at in zip(memory, indices):
        row[:] = element_at(opened.region, packing, source_of(steps, at, whole_shape))
    elements = _as_array(opened, memory.ravel(), keeps_type=False).reshape(list(map(len, axes)))
    return Shown(opened.tensor.name, dtype, packing.letters, whole_shape, shape, elements, is_shortened)


def _ends(size: int) -> Sequence[int]:
    """NumPy prints "..." only in place of something, so one more is read."""
    return [*range(EDGE + 1), *range(size - EDGE, size)] if size > 2 * EDGE else range(size)
