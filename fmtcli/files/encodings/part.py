"""A run of bytes in a file, such as a member of an archive."""

from __future__ import annotations

import io
import os
from typing import Any, BinaryIO

from fmtcli.engine.regions import File
from fmtcli.immutable import immutable


@immutable()
class Part:
    file: File
    start: int
    size: int

    @classmethod
    def whole(cls, file: File) -> Part:
        return cls(file, 0, file.size)

    @classmethod
    def holding(cls, data: bytes) -> Part:
        """In a temporary file."""
        spool = File.spool()
        spool.write(data, 0)
        return cls(spool, 0, len(data))

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes."""
        size = min(size, self.size - offset)
        return self.file.read(self.start + offset, size) if size > 0 else b""

    def stream(self) -> BinaryIO:
        """As a file object, for libraries that want one. It has a position of its own, and needs no closing."""
        return io.BufferedReader(_Stream(self))


class _Stream(io.RawIOBase):
    def __init__(self, part: Part) -> None:
        self._part, self._position = part, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._part.size}[whence]
        if position < 0:
            raise OSError("an offset lies before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._part.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
