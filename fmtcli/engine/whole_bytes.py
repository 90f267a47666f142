"""The short way for 4-bit and 2-bit elements: where those of each byte stay together, the bytes move as they are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from fmtcli.engine.arrays import Array, rearrange
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.narrow import NarrowRegion, bytes_of
from fmtcli.engine.regions import Region
from fmtcli.engine.windows import Feed
from fmtcli.index.blocks import Block, Loop
from fmtcli.index.mapping import IndexMap
from fmtcli.index.sizes import Shape


def by_whole_bytes(feeds: Sequence[Feed], sink: Region) -> tuple[list[Feed], Region] | None:
    """The same job as one that moves bytes, if its elements are narrow and those of each byte stay together."""
    if not isinstance(sink, NarrowRegion) or (target := sink.as_bytes()) is None:
        return None
    coarse = []
    for region, mapping in feeds:
        source = region.as_bytes() if isinstance(region, NarrowRegion) else None
        if source is None or (moves := _in_bytes(mapping, 8 // sink.bits)) is None:
            return None
        coarse.append(Feed(source, moves))
    return coarse, target


@lru_cache(maxsize=1024)
def _in_bytes(mapping: IndexMap, count: int) -> IndexMap | None:
    """The mapping for bytes of `count` elements, if each byte of the target is a whole byte of the source."""
    source, target = mapping.source_shape, mapping.target_shape
    if not (source and target) or source[-1] % count or target[-1] % count:
        return None
    last_axes = (len(source) - 1, len(source) + len(target) - 1)
    along = tuple(int(axis in last_axes) for axis in range(len(source) + len(target)))

    def divided(vector: Shape) -> Shape:
        return tuple(each // count if is_last else each for each, is_last in zip(vector, along))

    blocks = []
    for origin, loops in mapping.blocks:
        runs = [loop for loop in loops if loop.step == along and loop.count % count == 0]
        others = [loop for loop in loops if loop.step != along]
        moves = (origin, *(loop.step for loop in others))
        if not runs or any(move[axis] % count for move in moves for axis in last_axes):
            return None
        scaled = [Loop(loop.count, divided(loop.step)) for loop in others] + [Loop(runs[0].count // count, along)]
        blocks.append(Block(divided(origin), tuple(loop for loop in scaled if loop.count > 1)))
    shapes = divided(source + target)
    return IndexMap(shapes[: len(source)], shapes[len(source) :], tuple(blocks))


def rearrange_whole_bytes(words: Array, mapping: IndexMap, bits: int, threads: int) -> Bytes | None:
    """The bytes of the target, if the holders are full and the elements of each byte stay together."""
    moves = _in_bytes(mapping, 8 // bits)
    if moves is None or math.prod(moves.source_shape) != words.nbytes:
        return None
    source = bytes_of(words).reshape(moves.source_shape)
    return rearrange(source, moves, moves.target_shape, threads).reshape(-1)
