"""Temporary files for tensors that cannot be read by position. A join may need hundreds at once."""

from __future__ import annotations

import threading
import weakref

from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import File

_MOST_OWN_FILES = 16
_MOST_IN_ONE_FILE = 64  # its disk space is freed only with the last of them

_own_files: weakref.WeakSet[File] = weakref.WeakSet()
_neighbours: weakref.WeakSet[_Room] = weakref.WeakSet()  # in the newest shared file
_lock = threading.Lock()


class _Room(File):
    """A stretch of a file that others share. It has no descriptor of its own."""

    def __init__(self, size: int, before: _Room | None) -> None:
        self._file: File = before._file if before else File.spool()
        self.number: int = before.number + 1 if before else 1
        self.name, self.path, self._start, self._size = self._file.name, None, self._file.size, size
        self._file.reserve(self._start + size)

    @property
    def size(self) -> int:
        return self._size

    def read(self, offset: int, size: int) -> bytes:
        return self._file.read(self._start + offset, max(0, min(size, self._size - offset)))

    def read_runs(self, memory: Bytes, offsets: list[int], length: int) -> None:
        self._file.read_runs(memory, [self._start + offset for offset in offsets], length)

    def write_runs(self, view: memoryview, offsets: list[int], length: int) -> None:
        assert max(offsets) + length <= self._size
        self._file.write_runs(view, [self._start + offset for offset in offsets], length)


def tensor_spool(size: int) -> File:
    """Room for exactly so many bytes. While many are in use they share files, as a process can open only so many."""
    with _lock:
        if len(_own_files) < _MOST_OWN_FILES:
            _own_files.add(file := File.spool(size))
            return file
        newest = max(_neighbours, key=lambda room: room.number, default=None)
        if newest and newest.number == _MOST_IN_ONE_FILE:
            _neighbours.clear()
            newest = None
        _neighbours.add(room := _Room(size, newest))
        return room
