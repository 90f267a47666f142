"""The file `NAME.fmtcli.json` that holds the records of a container with no room for them."""

import os
from dataclasses import replace

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files import records
from fmtcli.limits import MAX_HEADER_BYTES
from fmtcli.tensors.tensor import Tensor

SUFFIX = ".fmtcli.json"
# Part of the stored format: a change to these would make every existing sidecar stale.
_SAMPLES = 256
_SAMPLE_BYTES = 4096


def digest(file: File) -> str:
    """SHA-256 of a file of up to 1 MiB, or of evenly spaced samples of a larger one."""
    import hashlib

    size = file.size
    if size <= _SAMPLES * _SAMPLE_BYTES:
        return hashlib.sha256(file.read(0, size)).hexdigest()
    offsets = (number * (size - _SAMPLE_BYTES) // (_SAMPLES - 1) for number in range(_SAMPLES))
    return hashlib.sha256(b"".join(file.read(offset, _SAMPLE_BYTES) for offset in offsets)).hexdigest()


def text_for(file: File, container: str, tensors: list[Tensor]) -> bytes:
    described = (tensor for tensor in tensors if tensor.needs_entry or tensor.needs_dtype_name)
    return records.document(described, container=container, size=file.size, digest=digest(file)).encode() + b"\n"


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
            if fields.get("size") != file.size or fields.get("digest") != digest(file):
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
