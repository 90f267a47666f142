"""Finds the members of a small, uncompressed tar file. `tarfile` would read an extended header of any size whole."""

from fmtcli.engine.regions import File
from fmtcli.files.encodings.part import Part

_BLOCK_BYTES = 512
_MOST_HEADERS = 16


def first_members(file: File) -> dict[str, Part]:
    """The plain files before the first damaged header. A part may reach past the end of a truncated file."""
    members, offset = {}, 0
    if file.read(257, 5) != b"ustar":
        return {}
    import tarfile

    for _ in range(_MOST_HEADERS):
        try:
            header = tarfile.TarInfo.frombuf(file.read(offset, _BLOCK_BYTES), "utf-8", "replace")
        except tarfile.HeaderError:
            break
        if header.isreg():
            members[header.name] = Part(file, offset + _BLOCK_BYTES, header.size)
        offset += _BLOCK_BYTES + header.size + -header.size % _BLOCK_BYTES
        if header.size < 0 or offset > file.size:
            break
    return members
