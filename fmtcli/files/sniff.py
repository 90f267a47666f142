"""Tells an input's container from its content."""

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files.container import Container, refuse_lfs_pointer
from fmtcli.files.naming import by_extension
from fmtcli.files.table import CONTAINERS, RAW

_FOREIGN = {
    b"\x80\x02\x8a\x0al\xfc\x9cF": "a PyTorch pickle; save the weights as safetensors",
    b"MATLAB 5.0": "a MATLAB v5 file; save it with -v7.3",
    b"GGUF\x03\0\0\0": "a GGUF file, which fmtcli does not read",
}


def sniff(file: File) -> Container:
    refuse_lfs_pointer(file)
    for container in CONTAINERS:
        if container.reader.recognises(file):
            return container
    start, by_name = file.read(0, 64), by_extension(file.name)
    for magic, what in _FOREIGN.items():
        if start.startswith(magic):
            raise FmtError(f"this is {what}")
    if by_name and by_name.is_headerless:
        return by_name
    if not start:
        raise FmtError("the file is empty")
    if by_name and by_name.has_signature:
        raise FmtError(f"it does not begin as {by_name.name} files do; if it is raw data, give --input-container raw")
    return by_name or RAW
