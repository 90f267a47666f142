"""PyTorch's files: a pickle that describes the tensors, and the storages that they view.

The zip is read, also TorchScript's, and written. The stream and tar formats from before version 1.6 are only read.
"""

import re
from collections.abc import Iterable

from fmtcli.engine.regions import File
from fmtcli.files.container import Fill, Source, Unfit, Written
from fmtcli.files.encodings import tar
from fmtcli.files.encodings.zip import is_zip, member_names
from fmtcli.tensors.tensor import Tensor

PICKLE = "data.pkl"
RECORDS = "fmtcli.json"  # a member that PyTorch ignores
_SIGNS = (PICKLE, ".data/serialization_id")  # the second is also in PyTorch's other archives, which `read` names
_STREAM_MAGIC = re.compile(rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", re.DOTALL)
_TAR_MEMBERS = {"sys_info", "pickle", "tensors", "storages"}


def folders_with(member: str, names: list[str]) -> list[str]:
    """PyTorch puts everything in one folder, named after the file as it was first saved."""
    return [name.removesuffix(member) for name in names if name.partition("/")[2] == member]


def is_distributed_part(file: File) -> bool:
    """Such a file is a row of archives, with one nameless piece of a tensor in each."""
    return file.name.lower().endswith(".distcp") and is_zip(file)


def _is_stream(file: File) -> bool:
    return _STREAM_MAGIC.match(file.read(0, 32)) is not None


def _is_tar(file: File) -> bool:
    return not _TAR_MEMBERS.isdisjoint(tar.first_members(file))


def recognises(file: File) -> bool:
    is_archive = is_distributed_part(file) or any(folders_with(sign, member_names(file)) for sign in _SIGNS)
    return is_archive or _is_stream(file) or _is_tar(file)


def read(file: File) -> Source:
    from fmtcli.files.formats.pytorch import archive, legacy

    if _is_stream(file):
        return legacy.read_stream(file)
    return legacy.read_tar(file) if _is_tar(file) else archive.read(file)


def cannot_hold(tensors: list[Tensor], original: Source) -> Iterable[Unfit]:
    from fmtcli.files.formats.pytorch import writer

    return writer.cannot_hold(tensors)


def write(file: File, tensors: list[Tensor], original: Source, fill: Fill) -> Written:
    from fmtcli.files.formats.pytorch import writer

    return writer.write(file, tensors, original, fill)
