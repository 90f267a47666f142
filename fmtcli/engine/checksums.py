"""The CRC-32 of a part of a file, put together from the bytes that a job reads or writes anyway."""

import threading
import zlib
from bisect import bisect_left
from functools import lru_cache, partial

import numpy as np

from fmtcli import interrupts
from fmtcli.engine import native
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import File
from fmtcli.engine.threads import run_tasks, thread_count

_SHORTEST_RUN = 2**18  # shorter ones are read again, since noting them all would take memory
_PIECE_BYTES = 2**18  # stays in the processor's cache
_TASK_BYTES = 2**22
_POLYNOMIAL = 0xEDB88320  # as in every CRC here, the highest bit stands for x to the power of 0


def crc32(data: memoryview, crc: int = 0) -> int:
    """As zlib's, but several times as fast where the C extension can fold the data."""
    ones = 0xFFFFFFFF  # zlib inverts its register before and after
    if native.extension and (block := native.extension.fold_crc(data, crc ^ ones)):
        return zlib.crc32(block + data[len(data) - len(data) % len(block) :], ones)
    return zlib.crc32(data, crc)


def _product(a: int, b: int) -> int:
    """Of two polynomials, modulo that of the CRC."""
    result = 0
    for bit in range(31, -1, -1):
        if a >> bit & 1:
            result ^= b
        b = b >> 1 ^ (_POLYNOMIAL if b & 1 else 0)
    return result


@lru_cache(maxsize=1024)
def _shift(length: int) -> int:
    """x to the power of the bits in `length` bytes."""
    if length <= 1:
        return 1 << (31 - 8 * length)
    half = _shift(length // 2)
    return _product(_product(half, half), _shift(length % 2))


def joined_crc(first: int, second: int, second_length: int) -> int:
    """
    >>> joined_crc(zlib.crc32(b"weight"), zlib.crc32(b"files"), 5) == zlib.crc32(b"weightfiles")
    True
    """
    return _product(first, _shift(second_length)) ^ second


class Summing(File):
    """The same file, but whoever reads or writes a long run also notes its CRC. No byte may be written twice."""

    def __init__(self, file: File) -> None:
        self.descriptor, self.name, self.path = file.descriptor, file.name, file.path
        self._file = file
        self._runs: dict[int, tuple[int, int]] = {}  # the length and the CRC, by offset
        self._starts: list[int] = []
        self._threads: set[int] = set()  # that used the file: the job allows as many for reading the gaps

    def _note(self, view: memoryview, offsets: list[int], length: int) -> None:
        self._threads.add(threading.get_ident())
        for number, offset in enumerate(offsets if length >= _SHORTEST_RUN else ()):
            if offset not in self._runs:
                self._runs[offset] = length, crc32(view[number * length : (number + 1) * length])

    def read_runs(self, memory: Bytes, offsets: list[int], length: int) -> None:
        self._file.read_runs(memory, offsets, length)
        self._note(memory.data, offsets, length)

    def write_runs(self, view: memoryview, offsets: list[int], length: int) -> None:
        self._note(view, offsets, length)
        self._file.write_runs(view, offsets, length)

    def crc(self, start: int, size: int) -> int:
        """Of these bytes. Those that no noted run covers are read now."""
        if len(self._starts) != len(self._runs):
            self._starts = sorted(self._runs)
        crc, end, starts = 0, start + size, self._starts
        for offset in starts[bisect_left(starts, start) : bisect_left(starts, end)]:
            length, of_run = self._runs[offset]
            if start <= offset and offset + length <= end:
                crc = joined_crc(self._over_gap(crc, start, offset), of_run, length)
                start = offset + length
        return self._over_gap(crc, start, end)

    def _over_gap(self, crc: int, start: int, end: int) -> int:
        if end - start <= _TASK_BYTES or len(self._threads) <= 1:
            return self._read_on(crc, start, end)
        ends = {offset: min(offset + _TASK_BYTES, end) for offset in range(start, end, _TASK_BYTES)}
        found = {}

        def read(offset: int) -> None:
            found[offset] = self._read_on(0, offset, ends[offset])

        run_tasks((partial(read, offset) for offset in ends), min(len(self._threads), thread_count(None)))
        for offset, stop in ends.items():
            crc = joined_crc(crc, found[offset], stop - offset)
        return crc

    def _read_on(self, crc: int, start: int, end: int) -> int:
        memory = np.empty(min(_PIECE_BYTES, end - start), np.uint8)
        for offset in range(start, end, _PIECE_BYTES):
            interrupts.check()
            piece = memory[: end - offset]
            self._file.read_runs(piece, [offset], len(piece))
            crc = crc32(piece.data, crc)
        return crc
