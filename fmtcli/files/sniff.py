"""Tells an input's container from its content."""

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files.naming import by_extension

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_DUMP_VERSION = b"\n\x032.0"
_FOREIGN = {
    b"\x80\x02\x8a\x0al\xfc\x9cF": "a PyTorch pickle; save the weights as safetensors",
    b"MATLAB 5.0": "a MATLAB v5 file; save it with -v7.3",
    b"GGUF\x03\0\0\0": "a GGUF file, which fmtcli does not read",
}


def refuse_lfs_pointer(file: File) -> None:
    if file.read(0, 64).startswith(b"version https://git-lfs"):
        raise FmtError("this is a Git LFS pointer, not the weights; fetch them with `git lfs pull`")


def _is_hdf5(file: File) -> bool:
    """The signature follows a user block, whose size is 0 or a power of two from 512."""
    offsets = (0, *(1 << bit for bit in range(9, file.size.bit_length())))
    return any(file.read(offset, len(_HDF5_MAGIC)) == _HDF5_MAGIC for offset in offsets)


def _adds_up_as_dump(file: File) -> bool:
    from fmtcli.files.formats import dump

    try:
        dump.read(file)
    except FmtError:
        return False
    return True


def sniff(file: File) -> str:
    start = file.read(0, 64)
    by_name = by_extension(file.name)
    refuse_lfs_pointer(file)
    if start.startswith(b"\x93NUMPY"):
        return "npy"
    if start.startswith((b"PK\3\4", b"PK\5\6")):
        return "npz"
    # Both of these begin with the length of a header, and have no magic number.
    length = int.from_bytes(start[:8], "little")
    if length < 2**32 and b"".join(start[8:].split()).startswith((b'{"', b"{}")):
        return "safetensors"
    if _is_hdf5(file):
        return "hdf5"
    if 0 < length < 2**32 and start[8:].startswith((_DUMP_VERSION, b"ZZZZ")):
        return "dump"
    for magic, what in _FOREIGN.items():
        if start.startswith(magic):
            raise FmtError(f"this is {what}")
    if not start and by_name != "raw":
        raise FmtError("the file is empty")
    if by_name == "safetensors":
        return by_name  # its reader says what is wrong
    if by_name not in (None, "raw"):
        raise FmtError(f"it does not begin as {by_name} files do; if it is raw data, give --input-container raw")
    return "dump" if 0 < length <= file.size - 8 and _adds_up_as_dump(file) else "raw"
