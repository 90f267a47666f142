"""Reads zip archives (.npz, PyTorch's files and .keras), and gives each member as a part of a file."""

from __future__ import annotations

import bz2
import lzma
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO
from weakref import WeakKeyDictionary

from fmtcli import interrupts
from fmtcli.engine.checksums import Summing
from fmtcli.engine.regions import File
from fmtcli.engine.spools import tensor_spool
from fmtcli.errors import FmtError, about
from fmtcli.files.container import check_size
from fmtcli.files.encodings.part import Part
from fmtcli.limits import MAX_HEADER_BYTES, MAX_LZMA_WINDOW_BYTES, MAX_ZIP_MEMBERS

_PIECE_BYTES = 4 * 1024 * 1024
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # the signature, and the lengths of the name and the extra field
_LZMA_HEADER = struct.Struct("<4xBI")  # three settings in one byte, and the size of the dictionary
_ENCRYPTED = 1  # a flag
_TAIL_BYTES = 2**17  # holds the end records and the longest comment
_FAILURES = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, ValueError, OverflowError)
_names: WeakKeyDictionary[File, list[str]] = WeakKeyDictionary()


@contextmanager
def damage() -> Iterator[None]:
    try:
        yield
    except FmtError:
        raise
    except (*_FAILURES, struct.error) as error:
        raise FmtError(f"the zip archive is damaged or truncated ({error}); copy the file again") from None


def is_zip(file: File) -> bool:
    return file.read(0, 4) in (b"PK\3\4", b"PK\5\6")


def member_names(file: File) -> list[str]:
    """Empty unless the file is a sound zip. Several containers ask, so the answer is kept."""
    if file not in _names:
        _names[file] = []
        with suppress(FmtError):
            _names[file] = Archive(file).zip.namelist() if is_zip(file) else []
    return _names[file]


def _stated_directory(file: File) -> tuple[int, int]:
    """The members and the bytes of the directory, by the records that end the file."""
    tail = file.read(max(0, file.size - _TAIL_BYTES), _TAIL_BYTES)
    end = tail.rfind(b"PK\5\6")
    if end < 0:
        raise zipfile.BadZipFile("it has no directory")
    zip64_end = end - 76
    if zip64_end >= 0 and tail.startswith(b"PK\6\6", zip64_end):
        return struct.unpack_from("<QQ", tail, zip64_end + 32)
    return struct.unpack_from("<HI", tail, end + 10)


def _lzma_stream(stored: IO[bytes], size: int) -> IO[bytes]:
    settings, window = _LZMA_HEADER.unpack(stored.read(_LZMA_HEADER.size))
    if min(window, size) > MAX_LZMA_WINDOW_BYTES:
        raise FmtError(
            f"its LZMA dictionary is past the limit of {MAX_LZMA_WINDOW_BYTES:,} bytes; unzip the archive first"
        )
    widths = {"lc": settings % 9, "lp": settings // 9 % 5, "pb": settings // 45}
    only_filter = {"id": lzma.FILTER_LZMA1, "dict_size": min(window, MAX_LZMA_WINDOW_BYTES), **widths}
    return lzma.LZMAFile(stored, format=lzma.FORMAT_RAW, filters=[only_filter])


class Archive:
    def __init__(self, file: File) -> None:
        self.file = file
        self._summing = Summing(file)
        self._unchecked: dict[zipfile.ZipInfo, Part] = {}
        with damage():
            count, size = _stated_directory(file)
            if count > MAX_ZIP_MEMBERS or size > MAX_HEADER_BYTES:
                raise FmtError(
                    f"its zip directory is past the limit of {MAX_ZIP_MEMBERS:,} members or {MAX_HEADER_BYTES:,} bytes"
                )
            self.zip = zipfile.ZipFile(Part(file, 0, file.size).stream())
            # zipfile stops quietly at a damaged directory entry, which would lose the members after it.
            if count not in (len(self.zip.filelist), 0xFFFF):
                raise zipfile.BadZipFile(f"its directory lists {len(self.zip.filelist)} of {count} members")
        # zipfile also reads only the last of several archives that were saved to one open file.
        if is_zip(file) and min((member.header_offset for member in self.zip.filelist), default=0) > 0:
            raise FmtError(
                "it holds several zip archives, one after another, and fmtcli would read only the last; "
                "save each to a file of its own"
            )

    def find(self, name: str) -> zipfile.ZipInfo | None:
        return self.zip.NameToInfo.get(name)

    def read(self, member: zipfile.ZipInfo) -> bytes:
        """A small member, whole."""
        if member.file_size > MAX_HEADER_BYTES:
            raise FmtError(
                f"its {member.filename} of {member.file_size:,} bytes is past the limit of {MAX_HEADER_BYTES:,}"
            )
        part = self.locate(member, check=member.CRC != 0)  # PyTorch can be told to write no checksums
        return part.read(0, part.size)

    def locate(self, member: zipfile.ZipInfo, check: bool) -> Part:
        """Where a member's bytes can be read by position. A compressed one is inflated to a temporary file.

        `check` has a stored member read through for its CRC, which a compressed one always is.
        """
        with damage():
            if member.compress_type != zipfile.ZIP_STORED:
                spool = tensor_spool(member.file_size)
                self.read_through(member, spool)
                return Part(spool, 0, member.file_size)
            if check:
                self.read_through(member, None)
            if member.compress_size != member.file_size:
                raise zipfile.BadZipFile(f"{member.filename} does not fit its place")
            return self._as_stored(member)

    def locate_and_check_later(self, member: zipfile.ZipInfo) -> Part:
        """For large data, which `check_located` then need not read a second time."""
        part = self.locate(member, check=False)
        if member.compress_type != zipfile.ZIP_STORED or not member.CRC:
            return part
        self._unchecked[member] = part
        return Part(self._summing, part.start, part.size)

    def check_located(self) -> None:
        for member, part in list(self._unchecked.items()):
            if self._summing.crc(part.start, part.size) != member.CRC:
                raise FmtError(
                    f"{self.file.name}: the file is damaged: its member {member.filename} fails its checksum (CRC-32); "
                    "copy the file again"
                )
            self._unchecked.pop(member, None)

    def _as_stored(self, member: zipfile.ZipInfo) -> Part:
        self.zip.open(member).close()  # this checks the directory against the member's own header
        # The local header's name and extra field can differ in length from the directory's.
        _, *lengths = _LOCAL_HEADER.unpack(self.file.read(member.header_offset, _LOCAL_HEADER.size))
        start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        if start + member.compress_size > self.file.size:
            raise zipfile.BadZipFile(f"{member.filename} does not fit its place")
        return Part(self.file, start, member.compress_size)

    def open(self, member: zipfile.ZipInfo) -> IO[bytes]:
        """A member's content. zipfile inflates bzip2 and LZMA without bound, so that a kilobyte can fill memory."""
        if member.flag_bits & _ENCRYPTED:
            raise FmtError(f"its member {member.filename} is encrypted; unzip the archive first")
        if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            return self.zip.open(member)
        if member.compress_type == zipfile.ZIP_BZIP2:
            return bz2.BZ2File(self._as_stored(member).stream())
        if member.compress_type == zipfile.ZIP_LZMA:
            return _lzma_stream(self._as_stored(member).stream(), member.file_size)
        raise FmtError(
            f"its member {member.filename} has zip's compression {member.compress_type}; unzip the archive first"
        )

    def read_through(self, member: zipfile.ZipInfo, copy: File | None, start: int = 0) -> None:
        """Check a member's content, and perhaps write it to a file."""
        done = checksum = 0
        with self.open(member) as stream:
            while piece := stream.read(min(_PIECE_BYTES, member.file_size - done)):
                interrupts.check()
                if copy:
                    copy.write(piece, start + done)
                if not isinstance(stream, zipfile.ZipExtFile):  # which checks it itself
                    checksum = zlib.crc32(piece, checksum)
                done += len(piece)
            with about(member.filename):
                check_size(done, member.file_size)
            if not isinstance(stream, zipfile.ZipExtFile) and checksum != member.CRC:
                raise zipfile.BadZipFile(f"bad CRC-32 for {member.filename}")
