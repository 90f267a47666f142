"""Tensors as regions of files, read and written by position.

Nothing is memory-mapped: a mapped file dies of SIGBUS when the disk fills or the input shrinks.
"""

from __future__ import annotations

import ctypes
import errno
import math
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, BinaryIO, Literal

import numpy as np

from fmtcli.engine import native
from fmtcli.engine.kernel import Bytes, View
from fmtcli.errors import FmtError, system_errors
from fmtcli.immutable import immutable
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import Shape, c_strides, dot, refined_strides

# What one system call costs, as the bytes that could be moved in that time. Writes also queue for the file's lock.
READ_CALL_BYTES = 16 * 1024
WRITE_CALL_BYTES = 64 * 1024
_MOST_GRAIN = 1024
_SYNC_PAUSE_SECONDS = 0.05
_UNSUPPORTED = (errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS, errno.EINVAL)  # how a disk says that it has no such call


class File:
    """An open file, closed when the last region of it goes. `name` is what messages call it."""

    def __init__(self, descriptor: int, name: str, path: str | None = None) -> None:
        self.descriptor, self.name, self.path = descriptor, name, path
        # The system admits one writer at a time and lets the others spin. Taking turns by whole windows leaves them
        # out of step, so that one reads and copies while another writes.
        self._writing = threading.Lock()
        weakref.finalize(self, os.close, descriptor)

    @classmethod
    def open(cls, path: str) -> File:
        with system_errors(f"read {path}"):
            return cls(os.open(path, os.O_RDONLY | os.O_NONBLOCK), path, path)  # a FIFO would block the open

    @classmethod
    def create(cls, path: str, name: str) -> File:
        with system_errors(f"write {name}"):
            return cls(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666), name, path)

    @classmethod
    def spool(cls, size: int = 0, beside: File | None = None) -> File:
        """A file with no name, for data that cannot be read or written by position where it is."""
        import tempfile

        folder = os.path.dirname(beside.path) if beside and beside.path else tempfile.gettempdir()
        name = beside.name if beside else f"a temporary file in {folder} (TMPDIR chooses another folder)"
        with system_errors(f"write {name}"), tempfile.TemporaryFile(dir=folder) as stream:
            file = cls(os.dup(stream.fileno()), name)
        file.reserve(size)
        return file

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def stream(self, mode: Literal["rb", "r+b"] = "rb") -> BinaryIO:
        """As a file object at its start, for libraries that want one."""
        os.lseek(self.descriptor, 0, os.SEEK_SET)
        return os.fdopen(os.dup(self.descriptor), mode)

    def read(self, offset: int, size: int) -> bytes:
        """`size` bytes, or fewer at the end of the file. One system call may give fewer anywhere."""
        pieces = []
        with system_errors(f"read {self.name}"):
            while size and (piece := os.pread(self.descriptor, size, offset)):
                pieces.append(piece)
                offset, size = offset + len(piece), size - len(piece)
        return b"".join(pieces)

    def read_runs(self, memory: Bytes, offsets: list[int], length: int) -> None:
        """Fill `memory` with the `length` bytes at each offset."""
        view, descriptor = memory.data, self.descriptor
        done = 0
        if native.extension and len(offsets) > 1:  # it stops at any trouble, which the loop below then meets and names
            done = native.extension.read_runs(descriptor, memory, np.array(offsets, np.int64).tobytes(), length)
        with system_errors(f"read {self.name}"):
            for start, offset in zip(range(done * length, len(view), length), offsets[done:]):
                run = view[start : start + length]
                while (got := os.preadv(descriptor, (run,), offset)) < len(run):
                    if not got:
                        raise FmtError(f"{self.name} got shorter while it was read; wait until nothing writes to it")
                    run, offset = run[got:], offset + got

    def write_runs(self, view: memoryview, offsets: list[int], length: int) -> None:
        with self._writing, system_errors(f"write {self.name}"):
            for start, offset in zip(range(0, len(view), length), offsets):
                done = 0
                while done < length:  # a disk that fills up takes part of a write before it refuses
                    done += os.pwrite(self.descriptor, view[start + done : start + length], offset + done)

    def write(self, data: bytes, offset: int) -> None:
        if data:
            self.write_runs(memoryview(data), [offset], len(data))

    @contextmanager
    def syncing(self) -> Iterator[None]:
        """Keep the disk busy while the file is written, so that little is left for the last fsync."""
        done = threading.Event()
        failures: list[OSError] = []

        def keep_syncing() -> None:
            try:
                while not done.wait(_SYNC_PAUSE_SECONDS):
                    sync(self.descriptor)
            except OSError as failure:  # the system reports a failed write only once, so this must not be lost
                failures.append(failure)

        helper = threading.Thread(target=keep_syncing, daemon=True)
        helper.start()
        try:
            yield
        finally:
            done.set()
        helper.join()
        with system_errors(f"write {self.name}"):
            if failures:
                raise failures[0]

    def reserve(self, size: int) -> None:
        """Give the file this size, with its disk space if the system can, so that a full disk is met at once."""
        with system_errors(f"write {self.name}"):
            disk = os.fstatvfs(self.descriptor)
            check_room(self.name, size - self.size, disk)
            os.ftruncate(self.descriptor, size)
            if size and sys.platform == "linux":
                _allocate(self.descriptor, size)


def _allocate(descriptor: int, size: int) -> None:
    """Where a disk lacks this call, `os.posix_fallocate` would imitate it with a write for each block."""
    libc = ctypes.CDLL(None, use_errno=True)
    fallocate = getattr(libc, "fallocate64", None) or libc.fallocate
    failed = fallocate(descriptor, 0, ctypes.c_int64(0), ctypes.c_int64(size))
    if failed and (number := ctypes.get_errno()) not in (*_UNSUPPORTED, errno.EINTR):
        raise OSError(number, os.strerror(number))


def sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def check_room(name: str, needed: int, disk: os.statvfs_result) -> None:
    free = disk.f_bavail * disk.f_frsize
    if disk.f_blocks and needed > free:  # some network file systems report no size at all
        raise FmtError(f"no space for {name}: it needs {needed:,} bytes, and the disk has {free:,} free")


@lru_cache(maxsize=1024)  # many small tensors share a shape
def _is_c_order(shape: Shape, strides: Shape) -> bool:
    return all(outer > inner for outer, inner in pairwise(stride for size, stride in zip(shape, strides) if size > 1))


def view_of_box(memory: Bytes, box: Box, itemsize: int = 1) -> View:
    """Memory that holds one box in C order, as a view that takes indices of the whole array."""
    strides = c_strides(box.shape, itemsize)
    return View(memory, -dot(box.start, strides), strides)


@immutable(eq=False)
class Region:
    """A dense array in a file, in C or Fortran order."""

    file: File
    offset: int
    shape: Shape
    itemsize: int
    strides: Shape
    swap: int = 0  # for big-endian data, the width of each number; else 0

    @classmethod
    def dense(
        cls, file: File, offset: int, shape: Shape, itemsize: int, fortran: bool = False, swap: int = 0
    ) -> Region:
        strides = c_strides(shape[::-1], itemsize)[::-1] if fortran else c_strides(shape, itemsize)
        return cls(file, offset, shape, itemsize, strides, swap)

    def refined(self, fine_shape: Shape) -> Region:
        if fine_shape == self.shape:
            return self
        assert type(self) is Region  # one that is not stored has no other shape
        strides = fine_shape if 0 in fine_shape else refined_strides(self.shape, self.strides, fine_shape)
        return Region(self.file, self.offset, fine_shape, self.itemsize, strides, self.swap)

    def rebuilt(self, change: Callable[[Region], Region]) -> Region:
        """After a change to the region that it picks its elements from, which for most is itself."""
        return change(self)

    def splits_freely(self, fine_shape: Shape) -> bool:
        """Whether each axis of that shape could still be cut. One whose rows share words cannot."""
        return math.prod(self.refined(fine_shape).grain) <= _MOST_GRAIN

    def flattened(self) -> Region | None:
        """As one axis, which can be split in any way, unless it is in Fortran order."""
        return replace(self, shape=(math.prod(self.shape),), strides=(self.itemsize,)) if self.is_c_order else None

    @cached_property
    def order(self) -> Shape:
        """The axes longer than 1, innermost first."""
        return tuple(sorted((axis for axis, size in enumerate(self.shape) if size > 1), key=self.strides.__getitem__))

    @property
    def is_c_order(self) -> bool:
        return _is_c_order(self.shape, self.strides)

    @property
    def working_bytes(self) -> int:
        """The memory that each element of a box takes to read or to write."""
        return self.itemsize

    @property
    def depth(self) -> int:
        """How many more buffers of a box's size a read holds, if it makes its elements of others."""
        return 0

    @property
    def grain(self) -> Shape:
        """The smallest box that can be written by itself. Along each axis it is a power of two, or the whole axis."""
        return (1,) * len(self.shape)

    def _runs(self, box: Box) -> tuple[int, Shape]:
        """The bytes in each contiguous run of a box, and the axes that repeat the run."""
        length = self.itemsize
        for position, axis in enumerate(self.order):
            length *= box.shape[axis]
            if box.shape[axis] < self.shape[axis]:
                return length, self.order[position + 1 :]
        return length, ()

    def run_count(self, box: Box) -> int:
        return math.prod(box.shape[axis] for axis in self._runs(box)[1])

    def read_cost(self, box: Box) -> float:
        """As the bytes that could be moved in that time."""
        return box.size * self.itemsize + self.run_count(box) * READ_CALL_BYTES

    def runs(self, box: Box) -> tuple[list[int], int]:
        """Where each contiguous run of a box starts in the file, and the bytes in one."""
        if box.shape == self.shape:  # as for each of a file's many small tensors
            return [self.offset], box.size * self.itemsize
        length, repeating = self._runs(box)
        offsets = [self.offset + dot(box.start, self.strides)]
        for axis in reversed(repeating):
            stride = self.strides[axis]
            offsets = [at for first in offsets for at in range(first, first + box.shape[axis] * stride, stride)]
        return offsets, length

    def widened(self, box: Box, gap: int) -> Box:
        """The box grown over inner axes wherever that skips fewer than `gap` bytes between runs."""
        if box.shape == self.shape:
            return box
        start, shape = list(box.start), list(box.shape)
        for position, axis in enumerate(self.order):
            repeats = any(shape[outer] > 1 for outer in self.order[position + 1 :])
            if not repeats or (self.shape[axis] - shape[axis]) * self.strides[axis] > gap:
                break
            start[axis], shape[axis] = 0, self.shape[axis]
        return Box(tuple(start), tuple(shape))

    def read(self, box: Box, memory: Bytes) -> View:
        """Read a box, little-endian, in the file's order. The view takes indices of the whole region."""
        self.file.read_runs(memory, *self.runs(box))
        self._swap(memory)
        if box.shape == self.shape:
            return View(memory, 0, self.strides)
        strides, extent = [0] * len(self.shape), self.itemsize
        for axis in self.order:
            strides[axis] = extent
            extent *= box.shape[axis]
        return View(memory, -dot(box.start, strides), tuple(strides))

    def elements(self, indices: Sequence[Shape]) -> Bytes:
        found = np.empty((len(indices), self.itemsize), np.uint8)
        for element, index in zip(found, indices):
            self.read(Box(index, (1,) * len(index)), element)
        return found.reshape(-1)

    def write(self, box: Box, memory: Bytes) -> None:
        """Write a box of a C-order region from little-endian memory, which may be changed."""
        self._swap(memory)
        self.file.write_runs(memory.data, *self.runs(box))

    def _swap(self, memory: np.ndarray[Any, Any]) -> None:
        if self.swap > 1:
            memory.view(f"u{self.swap}").byteswap(inplace=True)
