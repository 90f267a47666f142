"""Small tensors that go the same way are copied as one, since Python's work for each would dwarf the copy."""

import math
from dataclasses import dataclass, field

import numpy as np

from fmtcli.engine.arrays import rearrange
from fmtcli.engine.regions import File, Region
from fmtcli.index.mapping import IndexMap

_MOST_BYTES = 4 * 1024 * 1024  # that wait in all bundles


@dataclass
class _Bundle:
    reads: list[int] = field(default_factory=list)
    writes: list[int] = field(default_factory=list)


def can_bundle(region: Region) -> bool:
    return type(region) is Region and region.swap <= 1 and region.is_c_order


class Bundles:
    """Nothing is sure to be written before `flush`."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[IndexMap | None, int, int], _Bundle] = {}
        self._files: tuple[File, File] | None = None  # one pair at a time, so that few stay open
        self._bytes = 0

    def add(self, source: Region, mapping: IndexMap | None, sink: Region) -> None:
        """With no mapping, the bytes stay as they are."""
        if self._files != (source.file, sink.file) or self._bytes > _MOST_BYTES:
            self.flush()
            self._files = source.file, sink.file
        key = mapping, source.itemsize, math.prod(source.shape)
        if key not in self._waiting:
            self._waiting[key] = _Bundle()
        self._waiting[key].reads.append(source.offset)
        self._waiting[key].writes.append(sink.offset)
        self._bytes += source.itemsize * (math.prod(source.shape) + math.prod(sink.shape))

    def flush(self) -> None:
        for (mapping, itemsize, size), bundle in self._waiting.items():
            assert self._files
            count = len(bundle.reads)
            memory = np.empty(count * size * itemsize, np.uint8)
            self._files[0].read_runs(memory, bundle.reads, size * itemsize)
            if mapping:
                stacked = mapping.stacked(count) if count > 1 else mapping
                elements = memory.view(f"V{itemsize}")
                memory = rearrange(elements, stacked, (math.prod(stacked.target_shape),), 1).view(np.uint8)
            self._files[1].write_runs(memory.data, bundle.writes, memory.size // count)
        self._waiting, self._files, self._bytes = {}, None, 0
