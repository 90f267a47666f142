"""The protobuf wire format, for dumps, offline models, ONNX, MindSpore and Paddle.

A message notes only where its fields lie, so a model's weights are stepped over and never loaded.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fmtcli.errors import FmtError
from fmtcli.limits import MAX_HEADER_BYTES, MAX_PROTOBUF_FIELDS

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
_LONGEST_VARINT = 10
_BLOCK_BYTES = 16 * 1024
_PIECE_BYTES = 256 * 1024  # of packed numbers; decoding takes some 40 times as much
_HIGHEST_FIELD = 63  # no schema that fmtcli reads goes higher, so later fields need no memory


def _damaged(how: str) -> FmtError:
    return FmtError(f"its header is damaged: {how}")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number at `at`, and where the next item starts."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    number = 0
    for count, byte in enumerate(data[at : at + _LONGEST_VARINT]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number & (2**64 - 1), at + count + 1
    raise _damaged("a number does not end")


def _varints(data: bytes) -> tuple[NDArray[np.uint64], int]:
    """The whole numbers at the start of `data`, and the bytes that they take."""
    raw = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(raw < 0x80) + 1
    lengths = np.diff(ends, prepend=0)
    if not len(ends) or lengths.max() > _LONGEST_VARINT:
        raise _damaged("a number does not end")
    starts = ends - lengths
    numbers = np.zeros(len(ends), np.uint64)
    for position in range(lengths.max()):
        digits = np.where(position < lengths, raw.take(starts + position, mode="clip") & 0x7F, 0)
        numbers |= digits.astype(np.uint64) << np.uint64(7 * position)
    return numbers, int(ends[-1])


class Span(NamedTuple):
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


class Wire:
    """The bytes of one file's messages, and how much of the limits they have used."""

    def __init__(self, read: Callable[[int, int], bytes], most_fields: int = MAX_PROTOBUF_FIELDS) -> None:
        """`read` takes an offset and a size."""
        self._read, self._most_fields = read, most_fields
        self._block, self._block_start = b"", 0
        self._fields = self._kept_bytes = 0

    def read(self, span: Span) -> bytes:
        at = span.start - self._block_start
        is_at_hand = at >= 0 and at + span.size <= len(self._block)
        data = self._block[at : at + span.size] if is_at_hand else self._read(span.start, span.size)
        if len(data) < span.size:
            raise _damaged("a field ends after the end of the file")
        return data

    def keep(self, span: Span) -> bytes:
        """Read what will stay in memory, such as a name."""
        self.count_bytes(span.size)
        return self.read(span)

    def count_bytes(self, count: int) -> None:
        self._kept_bytes += count
        if self._kept_bytes > MAX_HEADER_BYTES:
            raise FmtError(f"its names and attributes are past the limit of {MAX_HEADER_BYTES:,} bytes")

    def count_fields(self, count: int) -> None:
        self._fields += count
        if self._fields > self._most_fields:
            raise FmtError(f"its header is past the limit of {self._most_fields:,} protobuf fields")

    def fields(self, span: Span) -> Iterator[tuple[int, int, int, int]]:
        """Each field's number and wire type, and the start and end of its value."""
        at, end = span
        while at < end:
            self.count_fields(1)
            if not 0 <= at - self._block_start <= len(self._block) - 2 * _LONGEST_VARINT:
                self._block, self._block_start = self._read(at, _BLOCK_BYTES), at
            block, base = self._block, self._block_start
            key, start = _varint(block, at - base)
            field, wire_type = key >> 3, key & 7
            if not field or wire_type not in (VARINT, FIXED64, BYTES, FIXED32):
                raise _damaged("the bytes are not a protobuf message")
            if wire_type == BYTES:
                size, start = _varint(block, start)
            elif wire_type == VARINT:
                size = _varint(block, start)[1] - start
            else:
                size = 8 if wire_type == FIXED64 else 4
            at = base + start + size
            if at > end:
                raise FmtError(
                    "its header is damaged, or the file is truncated: a field ends after the end of its message"
                )
            yield field, wire_type, base + start, at

    def pieces(self, span: Span) -> Iterator[bytes]:
        for start in range(span.start, span.end, _PIECE_BYTES):
            yield self.read(Span(start, min(start + _PIECE_BYTES, span.end)))


class Message:
    """The fields of one message, by number. A field that is absent reads as zero or empty.

    >>> message = Message.of(bytes.fromhex("08 96 01 12 02 03 05"))
    >>> message.number(1), message.numbers(2), message.text(3)
    (150, [3, 5], '')
    """

    def __init__(self, wire: Wire, parts: list[Span]) -> None:
        """Protobuf merges a message that appears twice, which is to read its parts as one."""
        self.wire, self.parts = wire, parts
        self._places: dict[int, array[int]] = {}  # wire type, start and end of each occurrence
        for part in parts:
            for field, wire_type, start, end in wire.fields(part):
                if field <= _HIGHEST_FIELD:
                    if field not in self._places:
                        self._places[field] = array("q")
                    self._places[field].extend((wire_type, start, end))

    @classmethod
    def of(cls, data: bytes) -> Message:
        return cls(Wire(lambda offset, size: data[offset : offset + size]), [Span(0, len(data))])

    def __contains__(self, field: int) -> bool:
        return field in self._places

    @property
    def field_numbers(self) -> set[int]:
        return set(self._places)

    def count(self, field: int) -> int:
        return len(self._places.get(field, ())) // 3

    def spans(self, field: int, *wire_types: int) -> Iterator[Span]:
        """Where each value of a field lies."""
        places = self._places.get(field, ())
        for at in range(0, len(places), 3):
            if places[at] not in wire_types:
                raise _damaged(f"field {field} has the wrong type")
            yield Span(places[at + 1], places[at + 2])

    def last_span(self, field: int, wire_type: int = BYTES) -> Span | None:
        """Of a field that is not repeated, the last value counts."""
        last = None
        for span in self.spans(field, wire_type):
            last = span
        return last

    def number(self, field: int) -> int:
        """Unsigned: a negative number arrives in two's complement."""
        span = self.last_span(field, VARINT)
        return _varint(self.wire.read(span), 0)[0] if span else 0

    def numbers(self, field: int) -> list[int]:
        """A short list of numbers, packed or not."""
        numbers = []
        for span in self.spans(field, VARINT, BYTES):
            self.wire.count_fields(span.size)
            data, at = self.wire.read(span), 0
            while at < len(data):
                number, at = _varint(data, at)
                numbers.append(number)
        return numbers

    def number_pieces(self, field: int) -> Iterator[NDArray[np.uint64]]:
        """A list of numbers of any length, packed or not, a piece at a time."""
        pending = bytearray()
        for span in self.spans(field, VARINT, BYTES):
            for piece in self.wire.pieces(span):
                pending += piece
                if len(pending) >= _PIECE_BYTES:
                    numbers, used = _varints(bytes(pending))
                    del pending[:used]
                    yield numbers
        while pending:
            numbers, used = _varints(bytes(pending))
            del pending[:used]
            yield numbers

    def blob(self, field: int) -> bytes:
        span = self.last_span(field)
        return self.wire.keep(span) if span else b""

    def blobs(self, field: int) -> list[bytes]:
        return [self.wire.keep(span) for span in self.spans(field, BYTES)]

    def text(self, field: int) -> str:
        return decode(self.blob(field))

    def texts(self, field: int) -> list[str]:
        return [decode(blob) for blob in self.blobs(field)]

    def messages(self, field: int) -> Iterator[Message]:
        return (Message(self.wire, [span]) for span in self.spans(field, BYTES))

    def message(self, field: int) -> Message:
        return Message(self.wire, list(self.spans(field, BYTES)))


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encoded(number >> 7)


def number_field(field: int, number: int) -> bytes:
    """
    >>> number_field(1, 150).hex(" ")
    '08 96 01'
    """
    return _encoded(field << 3 | VARINT) + _encoded(number)


def field_start(field: int, size: int) -> bytes:
    """What comes before the `size` bytes of a field."""
    return _encoded(field << 3 | BYTES) + _encoded(size)


def bytes_field(field: int, data: bytes) -> bytes:
    return field_start(field, len(data)) + data


def decode(text: bytes) -> str:
    return text.decode(errors="backslashreplace")
