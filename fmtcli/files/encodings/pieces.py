"""Bytes that lie in several places, as one file. Some formats cut a large tensor into slices."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import File, Region
from fmtcli.files.container import region_of
from fmtcli.files.encodings.part import Part
from fmtcli.tensors.tensor import Tensor


class Pieces(File):
    """It has no descriptor of its own. Nothing is copied: each read and write goes to where its bytes lie."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.name, self.path, self._parts = parts[0].file.name, None, parts
        self._starts = [0, *accumulate(part.size for part in parts)]

    @property
    def size(self) -> int:
        return self._starts[-1]

    def _cut(self, offset: int, length: int) -> Iterator[Part]:
        """Where one run really lies."""
        while length:
            number = bisect_right(self._starts, offset) - 1
            part, skipped = self._parts[number], offset - self._starts[number]
            size = min(length, part.size - skipped)
            yield Part(part.file, part.start + skipped, size)
            offset, length = offset + size, length - size

    def _batches(self, offsets: list[int], length: int) -> Iterator[tuple[File, slice, list[int], int]]:
        """Runs as the real files have them, with their place in memory. Neighbours in one piece stay together."""
        first = 0
        while length and first < len(offsets):
            number = bisect_right(self._starts, offsets[first]) - 1
            low, high, end = self._starts[number], self._starts[number + 1] - length, first
            while end < len(offsets) and low <= offsets[end] <= high:
                end += 1
            if end > first:
                part = self._parts[number]
                moved = [offset + part.start - low for offset in offsets[first:end]]
                yield part.file, slice(first * length, end * length), moved, length
                first = end
                continue
            done = first * length
            for part in self._cut(offsets[first], length):  # this run crosses a cut
                yield part.file, slice(done, done + part.size), [part.start], part.size
                done += part.size
            first += 1

    def read(self, offset: int, size: int) -> bytes:
        return b"".join(part.read(0, part.size) for part in self._cut(offset, max(0, min(size, self.size - offset))))

    def read_runs(self, memory: Bytes, offsets: list[int], length: int) -> None:
        for file, place, starts, size in self._batches(offsets, length):
            file.read_runs(memory[place], starts, size)

    def write_runs(self, view: memoryview, offsets: list[int], length: int) -> None:
        for file, place, starts, size in self._batches(offsets, length):
            file.write_runs(view[place], starts, size)


def region_across(parts: Sequence[Part], tensor: Tensor, fortran: bool = False, big_endian: bool = False) -> Region:
    """Of a tensor whose bytes are those of the parts, one after another."""
    whole = parts[0] if len(parts) == 1 else Part.whole(Pieces(parts))
    return region_of(whole.file, whole.start, tensor, fortran, big_endian)
