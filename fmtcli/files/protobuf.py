"""Just enough of the protobuf wire format to read a dump's header."""

from __future__ import annotations

from fmtcli.errors import FmtError

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number at `at`, and where the next item starts."""
    number = 0
    for count, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number & (2**64 - 1), at + count + 1
    raise FmtError("its header is damaged: a number does not end")


class Message:
    """The fields of one message, by number. A field that is absent reads as zero or empty.

    >>> Message(bytes.fromhex("08 96 01 12 02 03 05")).number(1), Message(bytes.fromhex("12 02 03 05")).numbers(2)
    (150, [3, 5])
    """

    def __init__(self, data: bytes) -> None:
        self._fields: dict[int, list[int | bytes]] = {}
        at = 0
        while at < len(data):
            key, at = _varint(data, at)
            field, wire_type = key >> 3, key & 7
            if not field or wire_type not in (_VARINT, _FIXED64, _BYTES, _FIXED32):
                raise FmtError("its header is damaged: it is no protobuf message")
            if wire_type in (_FIXED64, _FIXED32):
                at += 8 if wire_type == _FIXED64 else 4
                continue
            number, at = _varint(data, at)
            self._fields.setdefault(field, []).append(number if wire_type == _VARINT else data[at : at + number])
            at += number if wire_type == _BYTES else 0
        if at > len(data):
            raise FmtError("its header is damaged: a field runs past its end")

    def __contains__(self, field: int) -> bool:
        return field in self._fields

    def number(self, field: int) -> int:
        value = self._fields.get(field, [0])[-1]
        if not isinstance(value, int):
            raise FmtError(f"its header is damaged: field {field} is not a number")
        return value

    def numbers(self, field: int) -> list[int]:
        """A repeated number, packed or not."""
        numbers = []
        for value in self._fields.get(field, []):
            at = 0
            while isinstance(value, bytes) and at < len(value):
                number, at = _varint(value, at)
                numbers.append(number)
            if isinstance(value, int):
                numbers.append(value)
        return numbers

    def blobs(self, field: int) -> list[bytes]:
        values = self._fields.get(field, [])
        blobs = [value for value in values if isinstance(value, bytes)]
        if len(blobs) < len(values):
            raise FmtError(f"its header is damaged: field {field} is not a message")
        return blobs

    def messages(self, field: int) -> list[Message]:
        return [Message(blob) for blob in self.blobs(field)]

    def message(self, field: int) -> Message:
        """Protobuf merges a message that appears twice, which is to read the two as one."""
        return Message(b"".join(self.blobs(field)))
