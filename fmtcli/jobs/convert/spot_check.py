"""Follows a few elements from the input to the result, by other roads than the writer took.

Each is read by its format's own library, found by a second statement of its layout, and rounded in exact arithmetic.
"""

import math
from contextlib import suppress
from typing import NamedTuple, cast

import numpy as np

from fmtcli.engine.regions import Region
from fmtcli.errors import FmtError, VerificationError
from fmtcli.files.container import Source
from fmtcli.index.blocks import LeftOut
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import Shape, c_strides, dot, show, unravel
from fmtcli.index.steps import source_of
from fmtcli.jobs.convert import restated
from fmtcli.jobs.convert.plan import Input, Item
from fmtcli.jobs.convert.writing import Writer
from fmtcli.jobs.sampling import sample_indices
from fmtcli.tensors.tensor import Tensor

_SAMPLED = 32


class _Way(NamedTuple):
    """Of one element. Offsets count stored elements in C order."""

    logical: Shape  # in the result's logical tensor
    source_offset: int
    target_offset: int


def _ways(origin: Input) -> list[_Way]:
    tensor, conversion = origin
    if conversion is None:
        indices = sample_indices(tensor.shape, _SAMPLED)
        return [_Way(index, offset := dot(index, c_strides(tensor.shape)), offset) for index in indices]
    packing, target, ways = conversion.source.packing, conversion.target, []
    for index in sample_indices(target.origin_shape, _SAMPLED):
        with suppress(LeftOut):  # another input has this element
            before = cast(Shape, tuple(source_of(conversion.steps, index, packing.origin_shape)))
            ways.append(_Way(index, restated.offset_of(packing, before), restated.offset_of(target, index)))
    return ways


def _codes(source: Source, tensor: Tensor, offsets: list[int]) -> list[bytes]:
    """4-bit and 2-bit elements, shifted out of their words with plain integers."""
    bits, words = tensor.dtype.bits, tensor.held
    if tensor.holder:
        row, width = math.prod(tensor.shape[-1:]), tensor.holder.bits
        pitch = math.prod(words.shape[-1:]) * width
        places = [divmod(offset // row * pitch + offset % row * bits, width) for offset in offsets]
        found = _elements(source, words, [word for word, _ in places])
    else:
        places = [divmod(offset * bits, 8) for offset in offsets]
        found = _read(source.held_region(tensor), [byte for byte, _ in places])
    return [bytes([(int.from_bytes(word, "little") >> shift) % 2**bits]) for word, (_, shift) in zip(found, places)]


def _elements(source: Source, tensor: Tensor, offsets: list[int]) -> list[bytes]:
    if tensor.dtype.is_narrow:
        return _codes(source, tensor, offsets)
    try:
        found = source.peek(tensor, offsets) if source.peek else None
    except FmtError:
        raise
    except Exception as error:  # whatever that library raises
        raise VerificationError(f"the library of its format cannot read {source.name}: {error}") from None
    return _read(source.region(tensor), offsets) if found is None else found


def _read(region: Region, offsets: list[int]) -> list[bytes]:
    found = []
    for offset in offsets:
        element = np.empty(region.itemsize, np.uint8)
        region.read(Box(unravel(offset, region.shape), (1,) * len(region.shape)), element)
        found.append(element.tobytes())
    return found


def _is_right(item: Item, given: bytes, earlier: bytes | None, found: bytes) -> bool:
    if not item.casts and earlier is None:
        return given == found
    dtype, results = item.output.dtype, restated.numbers_in(found, item.output.dtype)
    expected = [restated.nearest(part, dtype) for part in restated.numbers_in(given, item.stored_dtype)]
    if earlier is not None:
        expected = [restated.nearest(a + b, dtype) for a, b in zip(expected, restated.numbers_in(earlier, dtype))]
    return all(a == b or (a != a and b != b) for a, b in zip(expected, results))  # NaN is not equal to itself


def check_sample(item: Item, writer: Writer, result: Source, stored: Tensor) -> None:
    """`stored` is the item's tensor as `result` lists it."""
    if stored.dtype.is_sub_byte and not stored.dtype.is_narrow:
        return  # it was copied as bytes
    for origin in item.inputs:
        if not (ways := _ways(origin)):
            continue
        places = [way.target_offset for way in ways]
        given = _elements(writer.source, origin.tensor, [way.source_offset for way in ways])
        found = _elements(result, stored, places)
        earlier = _elements(writer.existing, item.added_to, places) if writer.existing and item.added_to else None
        for number, way in enumerate(ways):
            if not _is_right(item, given[number], earlier[number] if earlier else None, found[number]):
                raise VerificationError(
                    f"element {show(way.logical)} is not where the layout's formula puts it, or has another value"
                )
