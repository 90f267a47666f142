"""What a container is: a row that says what it can do, and the protocols of its module."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from fmtcli.dtypes import DTYPES, DType
from fmtcli.engine.narrow import NarrowRegion
from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError, about, some_of
from fmtcli.immutable import immutable
from fmtcli.limits import MAX_TENSORS
from fmtcli.log import Log
from fmtcli.tensors.tensor import Tensor

# A folder's JSON files that change or are new, by name. None leaves one out.
Documents = Mapping[str, dict[str, Any] | None]
Stamp = tuple[int, int, int]
# For --verify: the little-endian elements at some C-order offsets, as the format's own library reads them, if it can.
Peek = Callable[[Tensor, list[int]], list[bytes] | None]


def stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass(eq=False, repr=False)
class Source:
    """An open input. Only its headers have been read."""

    name: str
    container: Container = field(init=False)  # set by `Container.read`
    tensors: list[Tensor]
    held_region: Callable[[Tensor], Region]  # is given only `Tensor.held`
    log: Log = field(default_factory=Log)  # of what reading the headers found
    # What it holds beside tensors, by which outputs keep it: those of its own kind, only folders, and none. Each gets
    # only a note. What an output would be incomplete without is listed as an unreadable tensor: see `placeholder`.
    extras: list[str] = field(default_factory=list)
    folder_extras: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    structure: str | None = None  # what holds its tensors, such as nested dicts: no message, but --add-to would lose it
    stamps: dict[str, Stamp] = field(default_factory=dict)  # of each file that it reads, by path
    # The files of a folder that hold weights, and that it does not read, by their paths in the folder.
    other_tensor_files: list[str] = field(default_factory=list)
    close: Callable[[], None] = lambda: None
    peek: Peek | None = None
    check_data: Callable[[], None] = lambda: None  # refuses if data whose region was asked for fails its checksum

    def document(self, name: str) -> dict[str, Any] | None:
        """A JSON file beside the weights, such as config.json. Only a folder has any."""
        return None

    def other_names(self) -> dict[str, str]:
        """Each further name that leads to a tensor, with that tensor's own name."""
        return {alias: tensor.name for tensor in self.tensors for alias in tensor.aliases}

    def links_out(self) -> dict[str, str | None]:
        """Each name that leads out of the file, with the place that it leads to, or None if that is unknown."""
        return {}

    def region(self, tensor: Tensor) -> Region:
        """Of its elements. This may first spool the data, so ask only when it is needed."""
        return elements_in(self.held_region(tensor.held), tensor)

    def about(self, tensor: Tensor) -> AbstractContextManager[None]:
        """Says in an error which tensor it is about."""
        return about(self.name if self.container.holds_one_tensor else f"{self.name}: tensor '{tensor.name}'")

    def check_unchanged(self) -> None:
        for path, before in self.stamps.items():
            if not os.path.exists(path) or stamp(os.stat(path)) != before:
                raise FmtError(f"{path} changed while it was read; try again when no program writes to it")
        self.check_data()


def placeholder(name: str, cause: str) -> Tensor:
    """Stands for data that is not read, so that a job which needs it refuses, and a pattern can leave it out."""
    return Tensor(name, DType("other", 8, "other"), (0,), unreadable=cause)


def numbered_dtypes(names: str) -> dict[int, DType]:
    """From names in the order of their numbers, with a dash for a type that holds no numbers."""
    return {number: DTYPES[name] for number, name in enumerate(names.split()) if name != "-"}


def check_count(count: int) -> None:
    if count > MAX_TENSORS:
        raise FmtError(f"it holds more than the limit of {MAX_TENSORS:,} tensors")


def refuse_lfs_pointer(file: File) -> None:
    if file.read(0, 64).startswith(b"version https://git-lfs"):
        raise FmtError("this is a Git LFS pointer, not the weights; fetch them with `git lfs pull`")


def check_size(found: int, expected: int) -> None:
    if found < expected:
        raise FmtError(f"truncated: its header needs {expected:,} bytes, and it has {found:,}; copy the file again")
    if found > expected:
        raise FmtError(f"its header accounts for {expected:,} bytes, but it has {found:,}; the rest would be lost")


def region_of(file: File, offset: int, tensor: Tensor, fortran: bool = False, big_endian: bool = False) -> Region:
    """Where a held tensor lies. For sub-byte elements with no holder, that is one run of bytes."""
    dtype = tensor.dtype
    if dtype.is_sub_byte:
        return Region.dense(file, offset, (tensor.nbytes,), 1)
    number_width = dtype.itemsize // 2 if dtype.kind == "complex" else dtype.itemsize
    return Region.dense(file, offset, tensor.shape, dtype.itemsize, fortran, number_width if big_endian else 0)


def elements_in(held: Region, tensor: Tensor) -> Region:
    if tensor.dtype.is_narrow:
        return NarrowRegion.over(held, tensor.shape, tensor.dtype.bits)
    if tensor.holder is None:
        return held
    if not held.is_c_order or held.swap > 1 or math.prod(held.shape) * held.itemsize != math.prod(tensor.shape):
        raise FmtError("bytes are read from words only if those are full, little-endian and in C order")
    return Region.dense(held.file, held.offset, tensor.shape, 1)


# Writes each tensor's data to its region. Given many at once, it works on them in parallel.
Fill = Callable[[Iterable[tuple[Tensor, Region]]], None]


@dataclass(eq=False, repr=False)
class Written:
    keeps_records: bool = True  # else they need a sidecar
    log: Log = field(default_factory=Log)


@immutable()
class Unfit:
    """A tensor that a container cannot hold."""

    tensor: Tensor
    cause: str
    advice: str | None = None  # if there is better than to choose another container


@immutable(eq=False)
class Member:
    """One file of an output. It has tensors, or a text, or is a copy of another file."""

    name: str  # in the output's folder; "" is the output itself
    tensors: Sequence[Tensor] = ()
    original: Source | None = None  # whose metadata it keeps, if not that of the whole input
    text: bytes | None = None
    copy_of: str | None = None

    def as_written(self, tensor: Tensor) -> Tensor:
        """A folder's tensor SUBFOLDER/NAME is only NAME in the files of that subfolder."""
        subfolder = os.path.dirname(self.name)
        return replace(tensor, name=tensor.name.removeprefix(f"{subfolder}/")) if subfolder else tensor


class FolderModule(Protocol):
    def read(self, path: str) -> Source: ...

    def members(
        self, tensors: list[Tensor], original: Source, index_name: str | None, documents: Documents
    ) -> list[Member]:
        """In the order in which they are published."""

    def check_earlier(self, path: str, members: list[Member], may_replace: bool, log: Log) -> None:
        """Refuse to write into a folder whose present files would be lost, or taken for the result."""


class ReadingModule(Protocol):
    def recognises(self, file: File) -> bool:
        """Whether the content is of this kind. It is asked of every input, so it reads little and never raises."""

    def read(self, file: File) -> Source:
        """Read the headers, and check them against the size of the file."""


class WritingModule(Protocol):
    def cannot_hold(self, tensors: list[Tensor], original: Source) -> Iterable[Unfit]: ...

    def write(self, file: File, tensors: list[Tensor], original: Source, fill: Fill) -> Written:
        """Lay out the file and have it filled. All else in `original` is kept, if that is the same container."""


@immutable()
class Container:
    """A row of `files/table.py`."""

    name: str
    extensions: tuple[str, ...]
    reader: ReadingModule
    writer: WritingModule | None = None
    converts_to: Container | None = None  # the default output of a container that is only read
    holds_one_tensor: bool = False  # which its reader names after the file
    folder: FolderModule | None = None  # the reader and the writer are then those of the files in it
    is_headerless: bool = False  # so any file can be read as this
    has_signature: bool = True  # else a file that only its name puts here is given to the reader, to say what is wrong
    has_sidecar: bool = False  # for records that it has no room for
    copies_unread_data: bool = False  # to its own kind, such as a dataset whose compression is unknown
    own_narrow_type: DType | None = None  # which it can list without a holder
    int4_holder: DType | None = None  # the usual one, if its framework knows int4 in that holder
    trial_read: Callable[[File], None] | None = None  # in a child process, where a damaged file can crash the reader

    def read(self, file: File) -> Source:
        source = self.reader.read(file)
        source.container = self
        return source

    @property
    def is_folder(self) -> bool:
        return self.folder is not None

    def members(
        self, tensors: list[Tensor], original: Source, index_name: str | None, documents: Documents
    ) -> list[Member]:
        return self.folder.members(tensors, original, index_name, documents) if self.folder else [Member("", tensors)]

    @property
    def default_output(self) -> Container:
        return self.converts_to or self

    @property
    def writing(self) -> WritingModule:
        if self.writer is None:
            raise FmtError(f"fmtcli reads {self.name} files, but does not write them")
        return self.writer


def distinct_names(names: list[str]) -> list[str]:
    """The first keeps a name, and each later one gets the first free number.

    >>> distinct_names(["w", "w", "w_2", "w"])
    ['w', 'w_3', 'w_2', 'w_4']
    """
    taken, result = set(names), []
    last_number: Counter[str] = Counter()
    for name in names:
        last_number[name] += 1
        if last_number[name] == 1:
            result.append(name)
            continue
        while f"{name}_{last_number[name]}" in taken:
            last_number[name] += 1
        result.append(f"{name}_{last_number[name]}")
    return result


def renaming_log(before: list[str], after: list[str]) -> Log:
    log = Log()
    if changed := [new for old, new in zip(before, after) if new != old]:
        log.note(f"some tensors have the same name, so a number was added: {some_of(changed)}")
    return log
