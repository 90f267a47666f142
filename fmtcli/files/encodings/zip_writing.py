"""Writes a zip whose members are stored, not deflated: deflating weights saves little and is a hundred times slower.

Each member's place is known from the start, so threads can fill them in any order, which `zipfile` does not allow.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fmtcli.engine.checksums import Summing
from fmtcli.engine.regions import File
from fmtcli.immutable import immutable

_ALIGNMENT = 64  # of each member's data, for programs that map the file
_PADDING_FIELD = 0xD935  # the usual number of an extra field that only aligns
_LOCAL_BYTES = 30
_WIDE = 0xFFFFFFFF  # from here on a number goes to a zip64 field, and this stands in its place
_MOST_NARROW = _WIDE - 1
_VERSION = 45  # which brought zip64
_UNIX = 3 << 8
_MODE = 0o100644 << 16
_UTF8 = 1 << 11
_FIRST_DAY = 1 << 5 | 1  # of 1980, so that the same job writes the same bytes


@immutable()
class Entry:
    name: str
    head: bytes = b""  # the start of its content
    rest: int = 0  # the bytes after that, which the caller fills
    comment: bytes = b""

    @property
    def size(self) -> int:
        return len(self.head) + self.rest


def _narrow(number: int) -> int:
    return number if number <= _MOST_NARROW else _WIDE


def _wide_field(*numbers: int) -> bytes:
    wide = [number for number in numbers if number > _MOST_NARROW]
    return struct.pack(f"<HH{len(wide)}Q", 1, 8 * len(wide), *wide) if wide else b""


def _description(entry: Entry, crc: int, extra: bytes) -> bytes:
    """What a member's own header and the directory both say."""
    size, name_length = _narrow(entry.size), len(entry.name.encode())
    return struct.pack("<5H3I2H", _VERSION, _UTF8, 0, 0, _FIRST_DAY, crc, size, size, name_length, len(extra))


def _header(entry: Entry, offset: int, crc: int = 0) -> bytes:
    name, extra = entry.name.encode(), _wide_field(entry.size, entry.size)
    padding = -(offset + _LOCAL_BYTES + len(name) + len(extra) + 4) % _ALIGNMENT
    extra += struct.pack("<HH", _PADDING_FIELD, padding) + bytes(padding)
    return b"PK\3\4" + _description(entry, crc, extra) + name + extra


def _listing(entry: Entry, offset: int, crc: int) -> bytes:
    extra = _wide_field(entry.size, entry.size, offset)
    start = struct.pack("<4sH", b"PK\1\2", _UNIX | _VERSION) + _description(entry, crc, extra)
    rest = struct.pack("<3H2I", len(entry.comment), 0, 0, _MODE, _narrow(offset))
    return start + rest + entry.name.encode() + extra + entry.comment


def _ending(count: int, start: int, size: int, comment: bytes) -> bytes:
    wide = b""
    if count >= 0xFFFF or max(start, size) > _MOST_NARROW:
        wide = struct.pack("<4sQ2H2I4Q", b"PK\6\6", 44, _VERSION, _VERSION, 0, 0, count, count, size, start)
        wide += struct.pack("<4sIQI", b"PK\6\7", 0, start + size, 1)
    count = min(count, 0xFFFF)
    end = struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, count, count, _narrow(size), _narrow(start), len(comment))
    return wide + end + comment


@contextmanager
def writing(file: File, entries: Sequence[Entry], comment: bytes = b"") -> Iterator[tuple[File, list[int]]]:
    """Gives the file to write through, and where the rest of each entry goes. The headers are written afterwards."""
    offsets, starts, end = [], [], 0
    for entry in entries:
        offsets.append(end)
        starts.append(end + len(_header(entry, end)))
        end = starts[-1] + entry.size
    file.reserve(end)
    summing = Summing(file)
    yield summing, [start + len(entry.head) for entry, start in zip(entries, starts)]
    directory = bytearray()
    for entry, offset, start in zip(entries, offsets, starts):
        file.write(entry.head, start)
        crc = summing.crc(start, entry.size)
        file.write(_header(entry, offset, crc), offset)
        directory += _listing(entry, offset, crc)
    file.write(bytes(directory) + _ending(len(entries), end, len(directory), comment), end)
