"""PyTorch's zip, read only: a pickle that describes the tensors, and a member for each storage that they view."""

from fmtcli.engine.regions import File
from fmtcli.files.container import Source
from fmtcli.files.encodings.zip import is_zip, member_names

PICKLE = "data.pkl"
_SIGNS = (PICKLE, ".data/serialization_id")  # the second is also in PyTorch's other archives, which `read` names


def folders_with(member: str, names: list[str]) -> list[str]:
    """PyTorch puts everything in one folder, named after the file as it was first saved."""
    return [name.removesuffix(member) for name in names if name.partition("/")[2] == member]


def is_distributed_part(file: File) -> bool:
    """Such a file is a row of archives, with one nameless piece of a tensor in each."""
    return file.name.lower().endswith(".distcp") and is_zip(file)


def recognises(file: File) -> bool:
    return is_distributed_part(file) or any(folders_with(sign, member_names(file)) for sign in _SIGNS)


def read(file: File) -> Source:
    from fmtcli.files.formats.pytorch import archive

    return archive.read(file)
