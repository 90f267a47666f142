"""Lists the tensors of PyTorch's zip, and finds their bytes."""

import os
from dataclasses import replace
from functools import lru_cache
from zipfile import ZipInfo

from fmtcli.engine.regions import File, Region
from fmtcli.engine.strided import dense, reach
from fmtcli.errors import FmtError, about, some_of
from fmtcli.files.container import Source, distinct_names, region_of, renaming_log
from fmtcli.files.encodings import pickle
from fmtcli.files.encodings.part import Part
from fmtcli.files.encodings.zip import Archive
from fmtcli.files.formats.pytorch import PICKLE, folders_with, is_distributed_part
from fmtcli.files.formats.pytorch.tree import Contents, contents_of
from fmtcli.files.formats.pytorch.views import TorchView
from fmtcli.files.paths import stem
from fmtcli.index.sizes import Shape, c_strides, check_extent
from fmtcli.tensors.tensor import Tensor


def _byte_strides(view: TorchView) -> Shape:
    return tuple(stride * view.dtype.itemsize for stride in view.strides)


def _is_in_c_order(view: TorchView) -> bool:
    axes = zip(view.shape, view.strides, c_strides(view.shape))
    return 0 in view.shape or all(size == 1 or stride == packed for size, stride, packed in axes)


def _tensor(name: str, view: TorchView, storage: ZipInfo | None) -> Tensor:
    tensor = Tensor(name, view.dtype, view.shape, unreadable=view.unreadable)
    if view.unreadable:
        return tensor
    if storage is None:
        raise FmtError(f"the file is damaged: the storage '{view.storage}', which holds this tensor's data, is missing")
    if storage.file_size != view.storage_bytes:
        raise FmtError(
            f"the file is damaged: the tensor's storage has {storage.file_size:,} bytes, "
            f"but the pickle gives {view.storage_bytes:,}"
        )
    span = reach(view.shape, _byte_strides(view), view.dtype.itemsize)
    if span and view.offset * view.dtype.itemsize + span > storage.file_size:
        raise FmtError("the file is damaged: the tensor goes past the end of its storage")
    if not view.dtype.is_sub_byte:
        return tensor
    *outer, last = view.shape or (1,)  # PyTorch counts bytes along the last axis, and fmtcli counts elements
    shape = (*outer, last * 8 // view.dtype.bits)
    check_extent(shape)
    if _is_in_c_order(view):
        return replace(tensor, shape=shape)
    cause = f"fmtcli reads {view.dtype.name} only if it is contiguous; in PyTorch, save tensor.contiguous() instead"
    return replace(tensor, shape=shape, unreadable=cause)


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
    if folders_with("constants.pkl", names):
        raise FmtError(
            "this is a TorchScript program, which fmtcli does not read; if you trust it, save its weights with "
            f"torch.save(torch.jit.load({file.name!r}, map_location='cpu').state_dict(), 'weights.pt')"
        )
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


def _lost(contents: Contents, views: dict[str, TorchView]) -> list[str]:
    """What the file holds and no output keeps."""
    lost = []
    if contents.others:
        lost.append(f"entries that are not tensors ({some_of(contents.others)})")
    if marked := [name for name, view in views.items() if view.has_attributes]:
        lost.append(f"the Python attributes of tensors ({some_of(marked, 3)})")
    if contents.classes:
        outermost_first = list(reversed(contents.classes))
        lost.append(f"the classes and settings of its objects ({some_of(outermost_first, 3)})")
    return lost


def read(file: File) -> Source:
    archive, folder = _open(file)
    big_endian = _is_big_endian(archive, folder)
    contents = contents_of(pickle.load(archive.read(archive.zip.getinfo(folder + PICKLE))))
    if not contents.tensors:
        raise FmtError("it holds no tensors" + (f", only {some_of(contents.others)}" if contents.others else ""))
    paths = [path or stem(file.name) for path, _ in contents.tensors]
    views = dict(zip(distinct_names(paths), (view for _, view in contents.tensors)))
    tensors = []
    for name, view in views.items():
        with about(f"tensor '{name}'"):
            tensors.append(_tensor(name, view, archive.find(f"{folder}data/{view.storage}")))

    @lru_cache(maxsize=1)
    def locate(storage: str) -> Part:
        # PyTorch does not check the CRC of data either. Doing so would read every tensor twice.
        return archive.locate(archive.zip.getinfo(f"{folder}data/{storage}"), check=False)

    def region(tensor: Tensor) -> Region:
        view = views[tensor.name]
        with about(f"{file.name}: tensor '{tensor.name}'"):
            storage = locate(view.storage)
        start = storage.start + view.offset * view.dtype.itemsize
        if _is_in_c_order(view):
            return region_of(storage.file, start, tensor, big_endian=big_endian)
        whole = region_of(storage.file, start, Tensor(tensor.name, view.dtype, view.shape), big_endian=big_endian)
        return dense(replace(whole, strides=_byte_strides(view)))

    return Source(file.name, tensors, region, renaming_log(paths, list(views)), lost=_lost(contents, views))
