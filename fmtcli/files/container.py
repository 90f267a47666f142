"""The protocol that every container follows."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Protocol

from fmtcli.dtypes import DType
from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError
from fmtcli.files.records import Record
from fmtcli.index.sizes import Shape
from fmtcli.limits import MAX_TENSORS

# The roles that a tensor may have.
DEPTHWISE = 'a Keras depthwise kernel [H,W,C,M], which needs depthwise = "keras"'
TRANSPOSED = "a Keras transposed-convolution kernel, whose last two axes are N,C and not C,N"
OPTIMIZER = "an optimizer slot, not a weight"


@dataclass(frozen=True)
class Tensor:
    """What a header says of one tensor."""

    name: str
    dtype: DType
    shape: Shape
    record: Record | None = None
    record_fault: str | None = None  # why the record that it has cannot be trusted
    unreadable: str | None = None  # why its data cannot be read
    headerless: bool = False  # raw bytes, listed as one axis of bytes until something describes them
    aliases: tuple[str, ...] = ()  # other names of the same data
    role: str | None = None  # where the file shows that its axes are not what its rank suggests
    # Set on a tensor to be written that differs from the one it came from: for each axis, the same axis there.
    axes_before: tuple[int | None, ...] | None = None

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(math.prod(self.shape))

    @property
    def needs_dtype_name(self) -> bool:
        """Whether NumPy's containers, and HDF5, would keep only the width of its type."""
        return not self.dtype.numpy_code and self.dtype.kind != "opaque"

    @property
    def has_unicode_name(self) -> bool:
        """Whether the name can be written as UTF-8. One taken from a file's name may not."""
        return not any("\ud800" <= character <= "\udfff" for character in self.name)

    def without_record(self) -> Tensor:
        return replace(self, record=None, record_fault=None)

    def described_as(self, dtype: DType, shape: Shape) -> Tensor | None:
        """The tensor as a record describes it, or None if the header disagrees."""
        described = replace(self, dtype=dtype, shape=shape, headerless=False)
        if self.headerless:
            return described if described.nbytes == self.nbytes else None
        same_type = dtype == self.dtype or (self.dtype.kind == "opaque" and dtype.bits == self.dtype.bits)
        return described if same_type and shape == self.shape else None


Stamp = tuple[int, int, int]


def stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass
class Source:
    """An open input. Only its headers have been read."""

    name: str
    container: str
    tensors: list[Tensor]
    region: Callable[[Tensor], Region]  # may first spool the data, so ask only when it is needed
    notes: list[str] = field(default_factory=list)
    # What it holds beside tensors, by which outputs keep it: those of its own kind, only folders, and none.
    extras: list[str] = field(default_factory=list)
    folder_extras: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    stamps: dict[str, Stamp] = field(default_factory=dict)  # of each file that it reads, by path
    close: Callable[[], None] = lambda: None

    def check_unchanged(self) -> None:
        for path, before in self.stamps.items():
            if not os.path.exists(path) or stamp(os.stat(path)) != before:
                raise FmtError(f"{path} changed while it was read; try again once nothing writes to it")


def check_count(count: int) -> None:
    if count > MAX_TENSORS:
        raise FmtError(f"it holds more than the limit of {MAX_TENSORS:,} tensors")


def check_size(found: int, expected: int) -> None:
    if found < expected:
        raise FmtError(f"truncated: its header needs {expected:,} bytes, and it has {found:,}; copy the file again")
    if found > expected:
        raise FmtError(f"its header accounts for {expected:,} bytes, but it has {found:,}; the rest would be lost")


def region_of(file: File, offset: int, tensor: Tensor, fortran: bool = False, big_endian: bool = False) -> Region:
    """Sub-byte elements are only ever copied, so their region is one of bytes."""
    dtype = tensor.dtype
    if dtype.is_sub_byte:
        return Region.dense(file, offset, (tensor.nbytes,), 1)
    number_width = dtype.itemsize // 2 if dtype.kind == "complex" else dtype.itemsize
    return Region.dense(file, offset, tensor.shape, dtype.itemsize, fortran, number_width if big_endian else 0)


# Writes each tensor's data to its region. Given many at once, it works on them in parallel.
Fill = Callable[[Iterable[tuple[Tensor, Region]]], None]


@dataclass
class Written:
    keeps_records: bool = True  # else they need a sidecar
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Container(Protocol):
    """A module that reads and writes one kind of file."""

    def read(self, file: File) -> Source:
        """Read the headers, and check them against the size of the file."""

    def objections(self, tensors: list[Tensor], template: Source) -> Iterable[tuple[Tensor, str]]:
        """The tensors that it cannot hold, each with the reason."""

    def write(self, file: File, tensors: list[Tensor], template: Source, fill: Fill) -> Written:
        """Lay out the file and have it filled. All else in `template` is kept, if that is the same container."""
