"""Chunked datasets. They cannot be read or written by position, so their data passes through a spool."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager

import numpy as np
from h5py import h5d, h5p, h5s, h5z

from fmtcli import interrupts
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import File, Region
from fmtcli.engine.spools import tensor_spool
from fmtcli.engine.windows import grid
from fmtcli.files.formats.hdf5.library import Id, decode
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import Shape, ceil_div, unravel
from fmtcli.tensors.tensor import Tensor

_SLAB_BYTES = 16 * 1024 * 1024
_MOST_CHUNKS_IN_SLAB = 4096  # the library spends kilobytes on each
_CHUNK_BYTES = (64 * 1024, 1024 * 1024)  # the least and the most for a refitted chunk
# Deflate, shuffle, Fletcher-32, bzip2, LZF, Blosc, LZ4, Zstandard. Others lose bits, or are tied to the chunk's shape.
_KEPT_FILTERS = (1, 2, 3, 307, 32000, 32001, 32004, 32015)


def _filters(creation: Id) -> list[tuple[int, int, Shape, bytes]]:
    return [creation.get_filter(number) for number in range(creation.get_nfilters())]


def missing_filter(creation: Id) -> str | None:
    for code, _, _, name in _filters(creation):
        if not h5z.filter_avail(code):
            try:
                import hdf5plugin  # noqa: F401  # importing it registers its filters
            except ImportError:
                advice = "`pip install hdf5plugin` adds the common filters"
            else:
                advice = "put its plugin on HDF5_PLUGIN_PATH"
            if not h5z.filter_avail(code):
                return f"it is compressed with HDF5 filter {code} ({decode(name)[:40]}), which is missing; {advice}"
    return None


def _grown(cell: Shape, shape: Shape, elements: int) -> Shape:
    """A multiple of `cell` with about this many elements, grown from the last axis."""
    grown = list(cell)
    for axis in reversed(range(len(shape))):
        grown[axis] *= max(1, min(-(-shape[axis] // cell[axis]), elements // math.prod(grown)))
    return tuple(grown)


def refit(old: Id, creation: Id, tensor: Tensor) -> tuple[Shape | None, list[str]]:
    """Give `creation` the chunking and compression of a dataset whose shape changes.

    Returns the largest shape that it may grow to, and what could not be kept.
    """
    before = old.get_create_plist()
    if before.get_layout() != h5d.CHUNKED or not tensor.shape:
        return None, []
    least, most = _CHUNK_BYTES
    itemsize = tensor.dtype.itemsize
    chunk_bytes = min(max(math.prod(before.get_chunk()) * itemsize, least), most)
    is_same = tensor.axes_before == tuple(range(old.rank))
    chunk = before.get_chunk() if is_same else _grown((1,) * len(tensor.shape), tensor.shape, chunk_bytes // itemsize)
    creation.set_chunk(chunk)
    lost = []
    for code, flags, values, name in _filters(before):
        if code in _KEPT_FILTERS:
            creation.set_filter(code, flags, () if code == h5z.FILTER_SHUFFLE else values)
        else:
            lost.append(f"its filter {decode(name)[:40] or code}, which might change values")
    largest_before = old.get_space().get_simple_extent_dims(True)
    axes = tensor.axes_before or ()
    if any(largest_before[axis] != old.shape[axis] for axis in range(old.rank) if axis not in axes):
        lost.append("its ability to grow along an axis that the conversion changes")
    largest = (
        max(size, cell) if axis is None else largest_before[axis] for axis, size, cell in zip(axes, tensor.shape, chunk)
    )
    return tuple(largest), lost


def _boxes(dataset: Id, itemsize: int) -> Iterable[Box]:
    """Of whole chunks, so that none is inflated twice."""
    creation, shape = dataset.get_create_plist(), dataset.shape
    cell = _grown((1,) * len(shape), shape, _SLAB_BYTES // itemsize)
    if creation.get_layout() == h5d.CHUNKED:
        chunk = creation.get_chunk()
        cell = _grown(chunk, shape, min(_SLAB_BYTES // itemsize, _MOST_CHUNKS_IN_SLAB * math.prod(chunk)))
    return grid(Box.whole(shape), cell)


def written_boxes(dataset: Id) -> Iterable[Box]:
    """A chunked dataset may be far larger than the chunks that were ever written."""
    if not dataset.get_storage_size():
        return ()
    creation = dataset.get_create_plist()
    if creation.get_layout() != h5d.CHUNKED or not hasattr(dataset, "chunk_iter"):
        return _boxes(dataset, dataset.get_type().get_size())
    cell, shape = creation.get_chunk(), dataset.shape
    starts: list[Shape] = []
    dataset.chunk_iter(lambda chunk: starts.append(chunk.chunk_offset))
    return (Box(start, tuple(min(size, end - at) for size, end, at in zip(cell, shape, start))) for start in starts)


def spaces_of(dataset: Id, box: Box) -> tuple[Id, Id]:
    """What selects a box in memory, and in the dataset."""
    interrupts.check()
    in_file = dataset.get_space()
    if box.shape:
        in_file.select_hyperslab(box.start, box.shape)
    return h5s.create_simple(box.shape), in_file


def _slabs(dataset: Id, itemsize: int) -> Iterator[tuple[Box, Bytes, tuple[Id, Id]]]:
    for box in _boxes(dataset, itemsize):
        yield box, np.zeros(box.size * itemsize, np.uint8), spaces_of(dataset, box)


def to_spool(dataset: Id, spool: Region) -> None:
    """Copy a dataset's bytes, as they are, to a region."""
    for box, memory, spaces in _slabs(dataset, spool.itemsize):
        dataset.read(*spaces, memory, mtype=dataset.get_type())
        spool.write(box, memory)


class Inflating(File):
    """A dataset's bytes in C order. Single elements come from their chunks; for more, all go to a spool first."""

    def __init__(self, dataset: Id, name: str, explained: Callable[[], AbstractContextManager[None]]) -> None:
        """`explained` turns the library's exceptions into errors that name the dataset."""
        self.name, self.path, self._dataset, self._explained = name, None, dataset, explained
        self._shape, self._itemsize, creation = dataset.shape, dataset.get_type().get_size(), dataset.get_create_plist()
        self._cell = creation.get_chunk() if creation.get_layout() == h5d.CHUNKED else (1,) * len(self._shape)
        self._spare_reads = 2 * math.prod(map(ceil_div, self._shape, self._cell))  # after these, a spool costs less
        self._chunks: dict[Box, Bytes] = {}
        self._spool: File | None = None
        self._lock = threading.Lock()

    @property
    def size(self) -> int:
        return int(math.prod(self._shape) * self._itemsize)

    def read_runs(self, memory: Bytes, offsets: list[int], length: int) -> None:
        if not memory.size:
            return
        with self._lock, self._explained():
            element, skipped = divmod(offsets[0], self._itemsize)
            if self._spool is None and self._spare_reads and skipped + memory.size <= self._itemsize:
                memory[:] = self._element(unravel(element, self._shape))[skipped : skipped + memory.size]
                return
            if self._spool is None:
                self._chunks.clear()
                spool = tensor_spool(self.size)
                to_spool(self._dataset, Region.dense(spool, 0, self._shape, self._itemsize))
                self._spool = spool
        self._spool.read_runs(memory, offsets, length)

    def _element(self, index: Shape) -> Bytes:
        start = tuple(at - at % size for at, size in zip(index, self._cell))
        box = Box(start, tuple(min(size, end - at) for size, end, at in zip(self._cell, self._shape, start)))
        if box not in self._chunks:
            if len(self._chunks) >= min(_SLAB_BYTES // (box.size * self._itemsize), _MOST_CHUNKS_IN_SLAB):
                self._chunks.clear()
            memory = np.zeros(box.size * self._itemsize, np.uint8)
            self._dataset.read(*spaces_of(self._dataset, box), memory, mtype=self._dataset.get_type())
            self._chunks[box], self._spare_reads = memory, self._spare_reads - 1
        element: Bytes = self._chunks[box].reshape(*box.shape, -1)[Box(index, ()).inside(box).start]
        return element


def from_spool(dataset: Id, spool: Region) -> None:
    for box, memory, spaces in _slabs(dataset, spool.itemsize):
        spool.read(box, memory)
        dataset.write(*spaces, memory, mtype=dataset.get_type())


def copy_elements(old: Id, new: Id) -> None:
    """In their own type nothing is converted. A part of variable length is a pointer, which the write frees."""
    stored = old.get_type().copy()
    for box in written_boxes(old):
        memory, spaces = np.zeros(box.size * stored.get_size(), np.uint8), spaces_of(old, box)
        old.read(*spaces, memory, mtype=stored)
        new.write(*spaces, memory, mtype=stored)


def new_creation() -> Id:
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_obj_track_times(False)  # so that the same input gives the same bytes
    return creation
