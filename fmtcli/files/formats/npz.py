"""NumPy's .npz: a zip of .npy members. Records go in the zip's comment, which `np.load` ignores."""

import zipfile
from collections.abc import Iterable

from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError, about, some_of, system_errors
from fmtcli.files import records
from fmtcli.files.container import Fill, Source, Unfit, Written, check_count, check_size, region_of
from fmtcli.files.encodings.zip import Archive, damage, is_zip
from fmtcli.files.formats import npy
from fmtcli.tensors.tensor import Tensor

_COMMENT_PREFIX = b"fmtcli "
_PIECE_BYTES = 4 * 1024 * 1024
_FINDER_FOLDER = "__MACOSX/"  # where macOS puts each member's metadata, under a name that ends as the member's does


def recognises(file: File) -> bool:
    return is_zip(file)


def _header(archive: Archive, member: zipfile.ZipInfo, name: str) -> npy.Header | None:
    """None if the member is no array. As for `np.load`, an array need not have a suffix."""
    with damage(), archive.open(member) as data, about(f"member '{name}'"):
        claims_to_be_one = member.filename.endswith(".npy") and not member.filename.startswith(_FINDER_FOLDER)
        if data.read(len(npy.MAGIC)) != npy.MAGIC and not claims_to_be_one:
            return None
        data.seek(0)
        header = npy.read_header(data.read, name)
        if not header.tensor.unreadable:
            check_size(member.file_size, header.length + header.tensor.nbytes)
        return header


def read(file: File) -> Source:
    archive = Archive(file)
    check_count(len(archive.zip.filelist))
    members: dict[str, tuple[zipfile.ZipInfo, npy.Header]] = {}
    others = []
    for member in archive.zip.filelist:
        name = member.filename.removesuffix(".npy")
        if header := _header(archive, member, name):
            if name in members:
                raise FmtError(f"it holds two members named '{name}'")
            members[name] = member, header
        elif not member.filename.endswith("/"):
            others.append(member.filename)
    if others and not members:
        raise FmtError("this zip archive holds no .npy members")
    tensors, comment = [header.tensor for _, header in members.values()], archive.zip.comment
    lost = [f"members that are not arrays ({some_of(others)})"] if others else []
    if comment.startswith(_COMMENT_PREFIX):
        tensors = records.attach_all(tensors, comment.removeprefix(_COMMENT_PREFIX))
    elif comment:
        lost.append("the zip archive's comment")
    if commented := [member.filename for member in archive.zip.filelist if member.comment]:
        lost.append(f"the comments of members ({some_of(commented)})")

    def region(tensor: Tensor) -> Region:
        member, header = members[tensor.name]
        with about(file.name):
            part = archive.locate(member, check=True)
        return header.region(part.file, part.start, tensor)

    def peek(tensor: Tensor, offsets: list[int]) -> list[bytes] | None:
        member, header = members[tensor.name]
        with archive.open(member) as data:
            return npy.peek(data, offsets) if header.numpy_reads_it else None

    return Source(file.name, tensors, region, lost=lost, peek=peek)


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
