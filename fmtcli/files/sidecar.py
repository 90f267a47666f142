"""The file `NAME.fmtcli.json` that holds the records of a container with no room for them.

A sidecar must not outlive its data, so it has the data's size, a digest of samples, and a CRC of every byte. To spare
the CRC's pass over a large file, the sidecar is dated one nanosecond after its data, which no later write repeats.
Files that have lost that mark, as by a copy or on a disk with coarser times, are read whole.
"""

import os
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from fmtcli.engine.checksums import Summing, joined_crc
from fmtcli.engine.regions import File
from fmtcli.engine.stream import stream_threads
from fmtcli.engine.threads import run_tasks
from fmtcli.errors import FmtError
from fmtcli.files import records
from fmtcli.limits import MAX_HEADER_BYTES
from fmtcli.tensors.tensor import Tensor

SUFFIX = ".fmtcli.json"
# Part of the stored format: a change to these would make every existing sidecar stale.
_SAMPLES = 256
_SAMPLE_BYTES = 4096
_PIECE_BYTES = 32 * 2**20  # of a CRC, for one thread


def digest(file: File) -> str:
    """SHA-256 of a file of up to 1 MiB, or of evenly spaced samples of a larger one."""
    import hashlib

    size = file.size
    if size <= _SAMPLES * _SAMPLE_BYTES:
        return hashlib.sha256(file.read(0, size)).hexdigest()
    offsets = (number * (size - _SAMPLE_BYTES) // (_SAMPLES - 1) for number in range(_SAMPLES))
    return hashlib.sha256(b"".join(file.read(offset, _SAMPLE_BYTES) for offset in offsets)).hexdigest()


def _crc(file: File, threads: int | None = None) -> str:
    size, summing = file.size, file if isinstance(file, Summing) else Summing(file)
    pieces = [(start, min(_PIECE_BYTES, size - start)) for start in range(0, size, _PIECE_BYTES)]
    found: dict[int, int] = {}

    def add(start: int, length: int) -> None:
        found[start] = summing.crc(start, length)

    run_tasks((partial(add, *piece) for piece in pieces), min(stream_threads(threads), len(pieces)))
    crc = 0
    for start, length in pieces:
        crc = joined_crc(crc, found[start], length)
    return f"{crc:08x}"


def mark_as_pair(data_path: str, sidecar_path: str) -> None:
    """Once both are written."""
    now = time.time_ns()
    with suppress(OSError):
        os.utime(data_path, ns=(now, now - 1))
        os.utime(sidecar_path, ns=(now, now))


def _is_untouched(file: File, sidecar: File) -> bool:
    """A program can set a file's time of change back, but that moves its `ctime`."""
    data, own = os.fstat(file.descriptor), os.fstat(sidecar.descriptor)
    return own.st_mtime_ns == data.st_mtime_ns + 1 and data.st_ctime_ns <= own.st_ctime_ns


def _describes(fields: dict[str, Any], file: File, sidecar: File) -> bool:
    if fields.get("size") != file.size or fields.get("digest") != digest(file):
        return False
    return "crc32" not in fields or _is_untouched(file, sidecar) or fields["crc32"] == _crc(file)


def text_for(file: File, container: str, tensors: list[Tensor], threads: int | None = None) -> bytes:
    described = (tensor for tensor in tensors if tensor.needs_entry or tensor.needs_dtype_name)
    fields = {"container": container, "size": file.size, "digest": digest(file)}
    if file.size > _SAMPLES * _SAMPLE_BYTES:  # else the digest covers every byte
        fields["crc32"] = _crc(file, threads)
    return records.document(described, **fields).encode() + b"\n"


class Sidecar:
    """The sidecar of an input, if it has one."""

    def __init__(self, file: File, path: str) -> None:
        self.path = path
        self.container: object = None
        self.fault: str | None = None
        try:
            sidecar = File.open(path)
            if sidecar.size > MAX_HEADER_BYTES:
                raise FmtError(f"its layout record is past the limit of {MAX_HEADER_BYTES:,} bytes")
            self.text = sidecar.read(0, sidecar.size)
            fields = records.parse(self.text)
            if not _describes(fields, file, sidecar):
                raise FmtError("its layout record is stale: the file has changed since the record was written")
            self.container, self.entries = fields.get("container"), fields.get("tensors")
        except FmtError as error:
            self.fault = f"{error} ({os.path.basename(path)})"

    @classmethod
    def beside(cls, file: File, path: str) -> "Sidecar | None":
        """It is written beside the real file. One beside a link to that serves too, as in a download cache."""
        candidates = dict.fromkeys((os.path.realpath(path) if os.path.islink(path) else path, path))
        found = [cls(file, name + SUFFIX) for name in candidates if os.path.exists(name + SUFFIX)]
        return min(found, key=lambda sidecar: bool(sidecar.fault), default=None)

    def attach(self, tensors: list[Tensor], named_after_file: bool) -> list[Tensor]:
        if self.fault:
            return [replace(tensor, record_fault=self.fault) for tensor in tensors]
        if not named_after_file:
            return records.attach_all(tensors, self.text)
        # The two files may have been renamed together, and the tensor with them.
        entries = list(self.entries.values()) if isinstance(self.entries, dict) else []
        return [records.attach(tensors[0], entries[0] if len(entries) == 1 else {})]
