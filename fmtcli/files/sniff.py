"""Tells an input's container from its content."""

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files.container import Container, refuse_lfs_pointer
from fmtcli.files.foreign import refuse_foreign
from fmtcli.files.naming import by_extension
from fmtcli.files.table import CONTAINERS, RAW


def sniff(file: File) -> Container:
    refuse_lfs_pointer(file)
    for container in CONTAINERS:
        if container.reader.recognises(file):
            return container
    by_name = by_extension(file.name)
    if not file.size and by_name != RAW:
        raise FmtError("the file is empty")
    refuse_foreign(file)
    if by_name and by_name.is_headerless:
        return by_name
    if by_name and by_name.has_signature:
        raise FmtError(f"it does not begin as {by_name.name} files do; if it is raw data, give --input-container raw")
    return by_name or RAW
