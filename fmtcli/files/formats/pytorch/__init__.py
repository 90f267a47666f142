"""PyTorch's zip, read only: a pickle that describes the tensors, and a member for each storage that they view."""

from fmtcli.engine.regions import File
from fmtcli.files.archive import member_names
from fmtcli.files.container import Source

PICKLE = "data.pkl"


def folders_in(names: list[str]) -> list[str]:
    """PyTorch puts everything in one folder, named after the file as it was first saved."""
    return [name.removesuffix(PICKLE) for name in names if name.partition("/")[2] == PICKLE]


def recognises(file: File) -> bool:
    return bool(folders_in(member_names(file)))


def read(file: File) -> Source:
    from fmtcli.files.formats.pytorch import reading

    return reading.read(file)
