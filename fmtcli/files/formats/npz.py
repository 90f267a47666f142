"""NumPy's .npz: a zip of .npy members. Records go in the zip's comment, which `np.load` ignores."""

import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from lzma import LZMAError

from fmtcli import interrupts
from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError, about, some_of, system_errors
from fmtcli.files import records
from fmtcli.files.container import Fill, Source, Unfit, Written, check_count, check_size, region_of
from fmtcli.files.formats import npy
from fmtcli.tensors.tensor import Tensor

_COMMENT_PREFIX = b"fmtcli "
_PIECE_BYTES = 4 * 1024 * 1024
_LOCAL_HEADER_BYTES = 30


@contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except FmtError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        LZMAError,
        EOFError,
        OSError,
        RuntimeError,
        ValueError,
        OverflowError,
        struct.error,
    ) as error:
        raise FmtError(f"the zip archive is damaged or truncated ({error}); copy the file again") from None


def _refuse_other_archives(names: list[str]) -> None:
    if names and not any(name.endswith(".npy") for name in names):
        raise FmtError("this zip archive holds no .npy members")


def _region(
    file: File, archive: zipfile.ZipFile, member: zipfile.ZipInfo, header: npy.Header, tensor: Tensor
) -> Region:
    """Read the member through once: that checks its CRC, and inflates it if it is compressed."""
    spool = None if member.compress_type == zipfile.ZIP_STORED else File.spool(member.file_size)
    with about(file.name), _damage(), archive.open(member) as stream:
        done = 0
        while piece := stream.read(_PIECE_BYTES):
            interrupts.check()
            if spool:
                spool.write(piece, done)
            done += len(piece)
        check_size(done, member.file_size)
        if spool:
            return header.region(spool, 0, tensor)
        # The local header's name and extra field can differ in length from the directory's.
        lengths = struct.unpack("<HH", file.read(member.header_offset + _LOCAL_HEADER_BYTES - 4, 4))
    return header.region(file, member.header_offset + _LOCAL_HEADER_BYTES + sum(lengths), tensor)


def recognises(file: File) -> bool:
    return file.read(0, 4) in (b"PK\3\4", b"PK\5\6")


def read(file: File) -> Source:
    members: dict[str, tuple[zipfile.ZipInfo, npy.Header]] = {}
    stream = file.stream()
    try:
        with _damage():
            archive = zipfile.ZipFile(stream)
            check_count(len(archive.filelist))
            _refuse_other_archives(archive.namelist())
            for member in archive.filelist:
                with archive.open(member) as data:  # this also checks the directory against the member
                    name = member.filename.removesuffix(".npy")
                    if name in members:
                        raise FmtError(f"it holds two members named '{name}'")
                    if member.filename.endswith(".npy"):
                        with about(f"member '{name}'"):
                            members[name] = member, (header := npy.read_header(data.read, name))
                            if not header.tensor.unreadable:
                                check_size(member.file_size, header.length + header.tensor.nbytes)
            _check_directory(file, archive)
    except BaseException:
        stream.close()
        raise
    tensors = [header.tensor for _, header in members.values()]
    if archive.comment.startswith(_COMMENT_PREFIX):
        tensors = records.attach_all(tensors, archive.comment.removeprefix(_COMMENT_PREFIX))
    others = [name for name in archive.namelist() if not name.endswith((".npy", "/"))]

    def peek(tensor: Tensor, offsets: list[int]) -> list[bytes] | None:
        member, header = members[tensor.name]
        with archive.open(member) as data:
            return npy.peek(data, offsets) if header.numpy_reads_it else None

    return Source(
        file.name,
        tensors,
        lambda tensor: _region(file, archive, *members[tensor.name], tensor),
        lost=[f"members that are not arrays ({some_of(others)})"] if others else [],
        close=stream.close,
        peek=peek,
    )


def _check_directory(file: File, archive: zipfile.ZipFile) -> None:
    """zipfile stops quietly at a damaged directory entry, which would lose the members after it."""
    tail = file.read(max(0, file.size - 2**17), 2**17)
    end = tail.rfind(b"PK\5\6")
    listed = int.from_bytes(tail[end + 10 : end + 12], "little")
    if listed not in (len(archive.filelist), 0xFFFF):
        raise zipfile.BadZipFile(f"its directory lists {len(archive.filelist)} of {listed} members")


def cannot_hold(tensors: list[Tensor], original: Source) -> Iterable[Unfit]:
    yield from npy.cannot_hold(tensors, original)
    for tensor in tensors:
        if "\0" in tensor.name or not tensor.has_unicode_name or len(tensor.name.encode()) > 65000:
            yield Unfit(tensor, "a zip member cannot have this name")


def write(file: File, tensors: list[Tensor], original: Source, fill: Fill) -> Written:
    """Members are stored, not deflated: deflating weights saves little and is a hundred times slower."""
    described = [tensor for tensor in tensors if tensor.needs_entry or tensor.needs_dtype_name]
    comment = _COMMENT_PREFIX + records.document(described).encode() if described else b""
    fits = len(comment) <= 0xFFFF
    spool = File.spool(max((tensor.nbytes for tensor in tensors), default=0), beside=file)  # a zip is written in order
    with system_errors(f"write {file.name}"), file.stream("r+b") as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.comment = comment if fits else b""
        for tensor in tensors:
            fill([(tensor, region_of(spool, 0, tensor))])
            with archive.open(zipfile.ZipInfo(tensor.name + ".npy"), "w", force_zip64=True) as member:
                member.write(npy.header_for(tensor))
                for start in range(0, tensor.nbytes, _PIECE_BYTES):
                    member.write(spool.read(start, min(_PIECE_BYTES, tensor.nbytes - start)))
    return Written(keeps_records=fits)
