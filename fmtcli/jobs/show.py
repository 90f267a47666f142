"""A tensor's values in logical order, whatever its layout: all of them, or the few that are printed."""

import ast
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine import arithmetic
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.stream import stream_threads
from fmtcli.errors import FmtError, about, some_of
from fmtcli.files.opening import Access, open_source
from fmtcli.folding import fold_names
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, show
from fmtcli.limits import MAX_LISTED
from fmtcli.log import Log
from fmtcli.tensors.options import Options
from fmtcli.tensors.patterns import Selection
from fmtcli.text import command, flag
from fmtcli.values.describing import Described, describe_file, flat_unless_shaped
from fmtcli.values.padding import check_padding
from fmtcli.values.selecting import NameFilter
from fmtcli.values.value import Stored

EDGE = 3  # elements that are printed at each end of a long axis, as NumPy prints
_MOST_IN_FULL = 1000


@immutable()
class Shown:
    name: str
    dtype: DType
    letters: str | None
    whole_shape: Shape
    shape: Shape  # of what the index selects
    elements: Array  # if it is shortened, each long axis has its two ends, and one more between them
    is_shortened: bool


@contextmanager
def chosen_tensors(
    path: str, options: Options, names: NameFilter, access: Access, log: Log
) -> Iterator[list[Described]]:
    with open_source(path, access) as source:
        if len(source.tensors) > 1 and not (names.wanted or names.excluded):
            listed = some_of(fold_names(tensor.name for tensor in source.tensors))
            raise FmtError(
                f"{source.name} holds {len(source.tensors):,} tensors ({listed}); choose one with {flag('tensor')}"
            )
        chosen = list(describe_file(source, options, names, access.ignore_record, flat_unless_shaped))
        if not chosen:
            raise FmtError(f"{source.name}: no tensor is chosen; {command('inspect')} lists them")
        log.take(source.log)
        used: set[str] = set()
        for each in chosen:
            with source.about(each.listed):
                if each.value.dtype.kind != "other":
                    each.value.dtype.require_values("looking at it")
                each.reading.packing.require_placement()
                check_padding(each.value, stream_threads(None), log)
            used |= each.tell(log)
        log.warn(*options.ignored(used))
        yield chosen


def _as_array(memory: Bytes, dtype: DType, keeps_type: bool) -> Array:
    """Narrow elements come as values of int8 or float32, as do all that NumPy lacks unless `keeps_type`."""
    if dtype.kind == "other":
        return memory.view(np.lib.format.descr_to_dtype(ast.literal_eval(dtype.numpy_code or "")))
    if keeps_type and not dtype.is_narrow:
        return memory.view(arithmetic.numpy_type(dtype))
    return arithmetic.values_of(memory, dtype)


def _shaped(elements: Array, shape: Shape) -> Array:
    try:
        return elements.reshape(shape)
    except ValueError:  # even with no elements, the other sizes must not overflow
        raise FmtError(f"NumPy cannot hold an array of the shape {show(shape)}") from None


def whole(described: Described) -> Array:
    value = described.value
    return _shaped(_as_array(value.whole(), value.dtype, keeps_type=True), value.shape)


def parse_index(text: str) -> Selection:
    """The brackets may be left out."""
    text = unicodedata.normalize("NFKC", text).strip()  # for the wide commas and colons of a Chinese keyboard
    if re.match(r"[^\W\d]", text):  # it begins with a letter
        raise FmtError(
            f"'{text}' is not an index such as '[0, :4]'; to choose a tensor by its name, give {flag('tensor')}"
        )
    with about(f"index '{text}'"):
        return Selection.parse(text if text.startswith("[") else f"[{text or '...'}]")


def part(described: Described, index: Selection, may_shorten: bool) -> Shown:
    """Only the elements that are shown are read."""
    value = described.value
    assert isinstance(described.item.value, Stored)
    with described.item.value.source.about(described.listed):
        if index.rank_after(len(value.shape)) is None:
            raise FmtError(f"the index {index.text} has more axes than the logical shape, {show(value.shape)}")
        selected = value.moved(index.steps(value.shape))
        is_shortened = may_shorten and math.prod(selected.shape) > _MOST_IN_FULL
        axes = [_ends(size) if is_shortened else range(size) for size in selected.shape]
        count = math.prod(map(len, axes))
        if count > MAX_LISTED:
            raise FmtError(f"{count:,} elements are past the limit of {MAX_LISTED:,}; select fewer with an index")
    indices = list(itertools.product(*axes)) if count else []  # `product` would list a huge axis beside an empty one
    elements = _shaped(_as_array(selected.elements(indices), value.dtype, keeps_type=False), tuple(map(len, axes)))
    letters = described.reading.packing.letters
    return Shown(described.listed.name, value.dtype, letters, value.shape, selected.shape, elements, is_shortened)


def _ends(size: int) -> Sequence[int]:
    """NumPy prints "..." only in place of something, so one more is read."""
    return [*range(EDGE + 1), *range(size - EDGE, size)] if size > 2 * EDGE else range(size)
