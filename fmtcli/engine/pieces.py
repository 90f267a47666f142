"""Bytes that lie in several places of a file, as one file. Some formats cut a large tensor into slices."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import File


class Pieces(File):
    """It has no descriptor of its own. Nothing is copied: each read and write goes to where its bytes lie."""

    def __init__(self, file: File, spans: Sequence[tuple[int, int]]) -> None:
        """`spans` has the start and the end of each piece in `file`."""
        self.name, self.path = file.name, None
        self._file, self._spans = file, spans
        self._starts = [0, *accumulate(end - start for start, end in spans)]

    @property
    def size(self) -> int:
        return self._starts[-1]

    def _parts(self, offset: int, length: int) -> Iterator[tuple[int, int]]:
        """The offset in the real file and the length of each part of one run."""
        while length:
            piece = bisect_right(self._starts, offset) - 1
            part = min(length, self._starts[piece + 1] - offset)
            yield self._spans[piece][0] + offset - self._starts[piece], part
            offset, length = offset + part, length - part

    def _batches(self, offsets: list[int], length: int) -> Iterator[tuple[slice, list[int], int]]:
        """Runs as the real file has them, with their place in memory. Nearly all windows lie in one piece."""
        if not length:
            return
        first = min(offsets)
        start, part = next(self._parts(first, reach := max(offsets) + length - first))
        if part == reach:
            yield slice(None), [offset + start - first for offset in offsets], length
            return
        done = 0
        for offset in offsets:
            for start, part in self._parts(offset, length):
                yield slice(done, done + part), [start], part
                done += part

    def read(self, offset: int, size: int) -> bytes:
        return b"".join(self._file.read(*part) for part in self._parts(offset, max(0, min(size, self.size - offset))))

    def read_runs(self, memory: Bytes, offsets: list[int], length: int) -> None:
        for place, starts, part in self._batches(offsets, length):
            self._file.read_runs(memory[place], starts, part)

    def write_runs(self, view: memoryview, offsets: list[int], length: int) -> None:
        for place, starts, part in self._batches(offsets, length):
            self._file.write_runs(view[place], starts, part)


def joined(file: File, spans: Sequence[tuple[int, int]]) -> tuple[File, int]:
    """A file and an offset at which the bytes of all the spans follow one another."""
    return (file, spans[0][0]) if len(spans) == 1 else (Pieces(file, spans), 0)
