"""Reads PyTorch's zip, which has a member for each storage. TorchScript's is the same, with code and constants."""

import os
from dataclasses import replace
from functools import lru_cache
from typing import Any
from zipfile import ZIP_STORED, ZipInfo

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files import records
from fmtcli.files.container import Source
from fmtcli.files.encodings import pickle
from fmtcli.files.encodings.part import Part
from fmtcli.files.encodings.zip import Archive
from fmtcli.files.formats.pytorch import PICKLE, RECORDS, folders_with, is_distributed_part
from fmtcli.files.formats.pytorch.source import Leaf, source_of, tensors_in
from fmtcli.files.formats.pytorch.views import TorchView

_CONSTANTS = "constants/"


def _is_big_endian(archive: Archive, folder: str) -> bool:
    member = archive.find(folder + "byteorder")
    order = archive.read(member) if member else b"little"
    if order not in (b"little", b"big"):
        raise FmtError("the file is damaged: its byte order is neither 'little' nor 'big'")
    return order == b"big"


def _open(file: File) -> tuple[Archive, str]:
    """The archive that torch.save wrote, and the folder in it. PyTorch's other archives are refused by name."""
    if is_distributed_part(file):
        folder = os.path.dirname(file.name) or os.curdir
        raise FmtError(
            "this is part of a distributed PyTorch checkpoint, which fmtcli does not read; if you trust it, "
            f"join the parts with torch.distributed.checkpoint.format_utils.dcp_to_torch_save({folder!r}, 'weights.pt')"
        )
    archive = Archive(file)
    names = archive.zip.namelist()
    if folders_with("archive_format", names):
        raise FmtError(
            "this is a program from torch.export, which fmtcli does not read; if you trust it, save its weights with "
            f"torch.save(torch.export.load({file.name!r}).state_dict, 'weights.pt')"
        )
    folders = folders_with(PICKLE, names)
    if not folders:
        raise FmtError(
            f"the archive has no {PICKLE}, which is the list of a PyTorch file's tensors. "
            "A torch.save that failed leaves such a file; save the weights again"
        )
    if len(folders) > 1:
        raise FmtError(f"a PyTorch file has one {PICKLE}, but this zip archive has {len(folders)}")
    return archive, folders[0]


def _unpickled(archive: Archive, member: ZipInfo) -> Any:
    """PyTorch stores a pickle as it is, so only one that another program compressed is limited in size."""
    if member.compress_type != ZIP_STORED:
        return pickle.load(archive.read(member))
    return pickle.Reader(archive.locate(member, check=member.CRC != 0)).load()


def _constants(archive: Archive, member: ZipInfo) -> list[tuple[str, Leaf]]:
    """Named as the program's code names them. A frozen program has all its weights here."""
    found = tensors_in(_unpickled(archive, member)).tensors
    return [
        (f"CONSTANTS.c{path}", replace(leaf, storage=_CONSTANTS + leaf.storage))
        for path, leaf in found
        if isinstance(leaf, TorchView)
    ]


def read(file: File) -> Source:
    archive, folder = _open(file)
    contents = tensors_in(_unpickled(archive, archive.zip.getinfo(folder + PICKLE)))
    if constants := archive.find(folder + "constants.pkl"):
        contents.tensors += _constants(archive, constants)
    storages = {
        member.filename.removeprefix(folder).removeprefix("data/"): member
        for member in archive.zip.filelist
        if member.filename.startswith((f"{folder}data/", folder + _CONSTANTS))
    }

    @lru_cache(maxsize=1)
    def locate(key: str) -> Part:
        return archive.locate_and_check_later(storages[key])

    sizes = {key: member.file_size for key, member in storages.items()}
    source = source_of(file, contents, sizes, locate, _is_big_endian(archive, folder))
    source.check_data = archive.check_located
    if recorded := archive.find(folder + RECORDS):
        source.tensors = records.attach_all(source.tensors, archive.read(recorded))
    return source
