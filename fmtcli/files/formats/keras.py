"""A .keras archive, read only: a zip that holds the weights as an HDF5 file."""

import os
from dataclasses import replace
from typing import BinaryIO, Literal
from zipfile import ZipInfo

from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError
from fmtcli.files.container import Source
from fmtcli.files.encodings.part import Part
from fmtcli.files.encodings.zip import Archive, member_names
from fmtcli.files.formats import hdf5
from fmtcli.limits import MAX_HEADER_BYTES
from fmtcli.tensors.tensor import Tensor

_WEIGHTS = "model.weights.h5"


class _Member(File):
    """Shows the HDF5 reader a member as a file of its own, so that a large one need not be copied out."""

    def __init__(self, part: Part, name: str) -> None:
        super().__init__(os.open(os.devnull, os.O_RDONLY), name)  # the archive's descriptor would read at wrong places
        self.part = part

    @property
    def size(self) -> int:
        return self.part.size

    def read(self, offset: int, size: int) -> bytes:
        return self.part.read(offset, size)

    def stream(self, mode: Literal["rb", "r+b"] = "rb") -> BinaryIO:
        return self.part.stream()


def _weights(archive: Archive) -> ZipInfo:
    member = archive.find(_WEIGHTS)
    if member is None:
        raise FmtError(f"the archive has no {_WEIGHTS}; save the weights with model.save_weights('x.weights.h5')")
    return member


def _config(archive: Archive) -> str:
    member = archive.find("config.json")
    return archive.read(member).decode(errors="replace") if member and member.file_size <= MAX_HEADER_BYTES else ""


def recognises(file: File) -> bool:
    names = member_names(file)
    return _WEIGHTS in names or {"config.json", "model.weights.npz"} <= set(names)


def trial_read(file: File) -> None:
    archive = Archive(file)
    hdf5.trial_read(_Member(archive.locate(_weights(archive), check=False), file.name))


def read(file: File) -> Source:
    archive = Archive(file)
    member = _Member(archive.locate_and_check_later(_weights(archive)), file.name)
    source = hdf5.read(member, _config(archive))
    region_in_member = source.held_region

    def region(tensor: Tensor) -> Region:
        source.check_data = archive.check_located  # one checksum covers all, so a mere listing is spared it
        found = region_in_member(tensor)
        if found.file is not member:  # chunked data is in a temporary file by now
            return found
        return replace(found, file=member.part.file, offset=member.part.start + found.offset)

    source.held_region = region
    return source
