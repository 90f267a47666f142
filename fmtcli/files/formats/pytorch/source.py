"""Lists the tensors that a PyTorch file's pickle describes, and finds their bytes, in whichever format the file is."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fmtcli.engine.regions import File, Region
from fmtcli.engine.strided import dense, reach
from fmtcli.errors import FmtError, about, some_of
from fmtcli.files.container import Source, distinct_names, region_of, renaming_log
from fmtcli.files.encodings.part import Part
from fmtcli.files.formats.pickle_tree import NAMELESS, Contents, contents_of
from fmtcli.files.formats.pickled_numpy import PickledArray, array_of
from fmtcli.files.formats.pytorch.views import TorchView, view_of
from fmtcli.files.paths import stem
from fmtcli.index.sizes import Shape, c_strides, check_extent
from fmtcli.tensors.tensor import Tensor

Leaf = TorchView | PickledArray


def tensors_in(root: Any) -> Contents[Leaf]:
    def leaf_of(value: Any) -> Leaf | None:
        return view_of(value) or array_of(value)

    return contents_of(root, leaf_of, lambda leaf: leaf.attributes if isinstance(leaf, TorchView) else None)


def _byte_strides(view: TorchView) -> Shape:
    return tuple(stride * view.dtype.itemsize for stride in view.strides)


def _is_in_c_order(view: TorchView) -> bool:
    axes = zip(view.shape, view.strides, c_strides(view.shape))
    return 0 in view.shape or all(size == 1 or stride == packed for size, stride, packed in axes)


def _tensor(name: str, view: TorchView, storage_bytes: int | None) -> Tensor:
    tensor = Tensor(name, view.dtype, view.shape, unreadable=view.unreadable)
    if view.unreadable:
        return tensor
    if storage_bytes is None:
        raise FmtError(f"the file is damaged: the storage '{view.storage}', which holds this tensor's data, is missing")
    if storage_bytes != view.storage_bytes:
        raise FmtError(
            f"the file is damaged: the tensor's storage has {storage_bytes:,} bytes, "
            f"but the pickle gives {view.storage_bytes:,}"
        )
    span = reach(view.shape, _byte_strides(view), view.dtype.itemsize)
    if span and view.offset * view.dtype.itemsize + span > storage_bytes:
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


def _region(tensor: Tensor, view: TorchView, storage: Part, big_endian: bool) -> Region:
    start = storage.start + view.offset * view.dtype.itemsize
    if _is_in_c_order(view):
        return region_of(storage.file, start, tensor, big_endian=big_endian)
    whole = region_of(storage.file, start, Tensor(tensor.name, view.dtype, view.shape), big_endian=big_endian)
    return dense(replace(whole, strides=_byte_strides(view)))


def source_of(
    file: File,
    contents: Contents[Leaf],
    sizes: Mapping[str, int],
    locate: Callable[[str], Part],
    big_endian: bool = False,
) -> Source:
    """`sizes` and `locate` take the key of a storage."""
    if not contents.tensors:
        raise FmtError("it holds no tensors" + (f", only {some_of(contents.others)}" if contents.others else ""))
    paths = [path for path, _ in contents.tensors]
    if contents.is_lone:  # any others are its attributes
        paths = [stem(file.name), *(f"{stem(file.name)}.{path}" for path in paths[1:])]
    leaves = dict(zip(distinct_names(paths), (leaf for _, leaf in contents.tensors)))
    tensors = []
    for (name, leaf), (path, _) in zip(leaves.items(), contents.tensors):
        with about(f"tensor '{name}'"):
            tensor = _tensor(name, leaf, sizes.get(leaf.storage)) if isinstance(leaf, TorchView) else leaf.tensor(name)
        tensors.append(replace(tensor, unreadable=NAMELESS) if path in contents.nameless else tensor)

    def region(tensor: Tensor) -> Region:
        leaf = leaves[tensor.name]
        with about(f"{file.name}: tensor '{tensor.name}'"):
            if isinstance(leaf, PickledArray):
                return leaf.region(tensor)
            storage = locate(leaf.storage)
        return _region(tensor, leaf, storage, big_endian)

    source = Source(file.name, tensors, region, renaming_log(paths, list(leaves)))
    if contents.others:
        source.lost.append(f"entries that are not tensors ({some_of(contents.others)})")
    if not contents.is_flat:
        source.structure = "the structure of its pickle"
    return source
