"""NumPy's .npz: a zip of .npy members. Records go in the zip's comment, which `np.load` ignores."""

import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field

from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError, about, some_of
from fmtcli.files import records
from fmtcli.files.container import Fill, Source, Unfit, Written, check_count, check_size, region_of
from fmtcli.files.encodings.zip import Archive, damage, is_zip
from fmtcli.files.encodings.zip_writing import Entry, writing
from fmtcli.files.formats import npy
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag

_COMMENT_PREFIX = b"fmtcli "
_RENAME = f"rename it with {flag('rules')}"
_FINDER_FOLDER = "__MACOSX/"  # where macOS puts each member's metadata, under a name that ends as the member's does


@dataclass(eq=False, repr=False)
class _Npz(Source):
    archive: Archive | None = None
    others: list[zipfile.ZipInfo] = field(default_factory=list)  # the members that are not arrays
    member_comments: dict[str, bytes] = field(default_factory=dict)  # by tensor
    comment: bytes = b""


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
            others.append(member)
    if others and not members:
        raise FmtError("this zip archive holds no .npy members")
    tensors = [header.tensor for _, header in members.values()]
    comment = archive.zip.comment
    if comment.startswith(_COMMENT_PREFIX):
        tensors, comment = records.attach_all(tensors, comment.removeprefix(_COMMENT_PREFIX)), b""
    extras = [f"members that are not arrays ({some_of([each.filename for each in others])})"] if others else []
    if comment:
        extras.append("the zip archive's comment")
    if comments := {name: member.comment for name, (member, _) in members.items() if member.comment}:
        extras.append(f"the comments of members ({some_of(list(comments))})")

    def region(tensor: Tensor) -> Region:
        member, header = members[tensor.name]
        with about(file.name):
            part = archive.locate(member, check=True)
        return header.region(part.file, part.start, tensor)

    def peek(tensor: Tensor, offsets: list[int]) -> list[bytes] | None:
        member, header = members[tensor.name]
        with archive.open(member) as data:
            return npy.peek(data, offsets) if header.numpy_reads_it else None

    return _Npz(
        file.name,
        tensors,
        region,
        extras=extras,
        peek=peek,
        archive=archive,
        others=others,
        member_comments=comments,
        comment=comment,
    )


def _leaves_its_folder(name: str) -> bool:
    """When the archive is unpacked, on any system."""
    return re.search(r"^[/\\]|^[A-Za-z]:[/\\]|(^|[/\\])\.\.[/\\]", name) is not None


def cannot_hold(tensors: list[Tensor], original: Source) -> Iterable[Unfit]:
    yield from npy.cannot_hold(tensors, original)
    others = {member.filename for member in original.others} if isinstance(original, _Npz) else set()
    if escaping := sorted(filter(_leaves_its_folder, others)):
        raise FmtError(
            f"{original.name}: its member '{escaping[0]}' would be unpacked outside its folder; "
            "choose another container"
        )
    members = {tensor.name + ".npy" for tensor in tensors}
    for tensor in tensors:
        name = tensor.name
        if "\0" in name or not tensor.has_unicode_name or len(name.encode()) > 65000:
            yield Unfit(tensor, "a zip member cannot have this name", _RENAME)
        elif _leaves_its_folder(name):
            yield Unfit(tensor, "a zip member of this name would be unpacked outside its folder", _RENAME)
        elif name in members or name in others or name + ".npy" in others:
            yield Unfit(tensor, "np.load would give another member for this name", _RENAME)


def write(file: File, tensors: list[Tensor], original: Source, fill: Fill) -> Written:
    kept = original if isinstance(original, _Npz) else _Npz(original.name, [], original.held_region)
    described = [tensor for tensor in tensors if tensor.needs_entry or tensor.needs_dtype_name]
    recorded = _COMMENT_PREFIX + records.document(described).encode() if described else b""
    fits = not recorded or (len(recorded) <= 0xFFFF and not kept.comment)
    entries = [
        Entry(tensor.name + ".npy", npy.header_for(tensor), tensor.nbytes, kept.member_comments.get(tensor.name, b""))
        for tensor in tensors
    ]
    entries += [Entry(member.filename, b"", member.file_size, member.comment) for member in kept.others]
    with writing(file, entries, recorded if recorded and fits else kept.comment) as (target, starts):
        fill((tensor, region_of(target, start, tensor)) for tensor, start in zip(tensors, starts))
        for member, start in zip(kept.others, starts[len(tensors) :]):
            assert kept.archive
            with about(kept.name), damage():
                kept.archive.read_through(member, target, start)
    return Written(keeps_records=fits)
