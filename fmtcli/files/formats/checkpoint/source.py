"""Opens a checkpoint folder. Every shard's header is checked before anything else happens."""

import os
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError, about, some_of
from fmtcli.files.container import Source, check_count, placeholder, refuse_lfs_pointer, region_of, stamp
from fmtcli.files.encodings.zip import is_zip
from fmtcli.files.foreign import refuse_foreign
from fmtcli.files.formats import pytorch, safetensors
from fmtcli.files.formats.checkpoint.contents import Contents, contents_of
from fmtcli.files.paths import INDEX_ENDING, is_index, open_inside
from fmtcli.immutable import immutable
from fmtcli.tensors.tensor import Tensor

_OPEN_PYTORCH_SHARDS = 32  # to open one again is to read its pickle again


@immutable(eq=False)
class Index:
    name: str  # of the one to be written
    fields: dict[str, Any]


@dataclass
class Checkpoint(safetensors.SafetensorsSource):
    """Shards and other files go by their paths in the folder."""

    contents: Contents = field(default_factory=lambda: Contents(""))
    indexes: dict[str, Index] = field(default_factory=dict)  # by subfolder; "" is the folder itself
    shard_of: dict[str, str] = field(default_factory=dict)
    pytorch_shards: set[str] = field(default_factory=set)
    shard_metadata: dict[str, dict[str, str]] = field(default_factory=dict)  # by the path of the shard to be written

    def document(self, name: str) -> dict[str, Any] | None:
        if name not in self.contents.companions:
            return None
        file = open_inside(self.contents.folder, name)
        return safetensors.read_json(file, 0, file.size, name)

    def written_name(self, shard: str) -> str:
        subfolder, name = os.path.split(shard)
        return os.path.join(subfolder, safetensors_name(name)) if shard in self.pytorch_shards else shard


def safetensors_name(name: str) -> str:
    """What transformers and diffusers call a PyTorch shard or index once it is safetensors.

    >>> safetensors_name("pytorch_model.bin.index.fp16.json"), safetensors_name("diffusion_pytorch_model.fp16.bin")
    ('model.safetensors.index.fp16.json', 'diffusion_pytorch_model.fp16.safetensors')
    """
    name = re.sub(r"^pytorch_model", "model", name)
    return re.sub(rf"(\.bin|\.pth?|\.safetensors)?({INDEX_ENDING})?$", r".safetensors\2", name, count=1)


def _prefix(path: str) -> str:
    """Of the names of the tensors in a shard or an index."""
    return path[: path.rfind("/") + 1]


def _is_pytorch(shard: File) -> bool:
    refuse_lfs_pointer(shard)
    if safetensors.recognises(shard):
        return False
    if pytorch.recognises(shard):
        return True
    refuse_foreign(shard, may_be_raw=False)
    return is_zip(shard)


class _Reader:
    """Opens shards as they are needed, since there may be more than can be open."""

    def __init__(self, name: str, contents: Contents) -> None:
        self.still_open: WeakValueDictionary[str, File] = WeakValueDictionary()
        self.opened = lru_cache(maxsize=1)(self._open)
        self.unpickled = lru_cache(maxsize=_OPEN_PYTORCH_SHARDS)(lambda shard: pytorch.read(self.opened(shard)))
        self.peek_into = lru_cache(maxsize=1)(lambda shard: safetensors.peek_into(self.opened(shard)))
        self.in_use: dict[str, Source] = {}  # each knows which of its checksums are still to be checked
        self.checkpoint = Checkpoint(
            name, [], self.region, peek=self.peek, check_data=self.check_data, contents=contents
        )

    def _open(self, path: str) -> File:
        """All regions of a shard share one descriptor."""
        file = self.still_open[path] = self.still_open.get(path) or open_inside(self.checkpoint.contents.folder, path)
        return file

    def _place(self, tensor: Tensor) -> tuple[str, Tensor]:
        """Its shard, and the tensor as that lists it."""
        shard = self.checkpoint.shard_of[tensor.name]
        return shard, replace(tensor, name=tensor.name.removeprefix(_prefix(shard))) if "/" in shard else tensor

    def region(self, tensor: Tensor) -> Region:
        shard, listed = self._place(tensor)
        if shard not in self.checkpoint.pytorch_shards:
            return region_of(self.opened(shard), self.checkpoint.offsets[tensor.name], tensor)
        if shard not in self.in_use:
            if len(self.in_use) == _OPEN_PYTORCH_SHARDS:
                self.in_use.pop(next(iter(self.in_use))).check_data()
            self.in_use[shard] = self.unpickled(shard)
        return self.in_use[shard].held_region(listed)

    def check_data(self) -> None:
        for source in list(self.in_use.values()):
            source.check_data()

    def peek(self, tensor: Tensor, offsets: list[int]) -> list[bytes] | None:
        shard, listed = self._place(tensor)
        return None if shard in self.checkpoint.pytorch_shards else self.peek_into(shard)(listed, offsets)

    def add_index(self, path: str, file: File) -> None:
        checkpoint, prefix = self.checkpoint, _prefix(path)
        checkpoint.stamps[file.name] = stamp(os.fstat(file.descriptor))
        fields = safetensors.read_json(file, 0, file.size, "index")
        weight_map, metadata = fields.get("weight_map"), fields.get("metadata") or {}
        if not weight_map or not isinstance(weight_map, dict) or not isinstance(metadata, dict):
            raise FmtError("its index is damaged: the index needs a weight_map that gives the shard of each tensor")
        if others := [key for key in metadata if key not in ("total_size", "total_parameters")]:
            checkpoint.folder_extras.append(f"the index's metadata ({some_of(others)})")
        shards = sorted(set(map(str, weight_map.values())))
        for shard in shards:
            if os.path.basename(shard) != shard:
                raise FmtError(f"the index names {shard!r}, which is not a file in its own folder")
            self.add_shard(prefix + shard)
        for name, shard in weight_map.items():
            if checkpoint.shard_of.get(prefix + name) != f"{prefix}{shard}":
                raise FmtError(f"the index puts '{name}' in {prefix}{shard}, but that shard does not hold the tensor")
        subfolder, name = os.path.split(path)
        is_renamed = any(prefix + shard in checkpoint.pytorch_shards for shard in shards)
        checkpoint.indexes[subfolder] = Index(safetensors_name(name) if is_renamed else name, fields)

    def add_shard(self, shard: str) -> None:
        checkpoint, prefix, file = self.checkpoint, _prefix(shard), self.opened(shard)
        checkpoint.stamps[file.name] = stamp(os.fstat(file.descriptor))
        with about(shard):
            source = self.unpickled(shard) if _is_pytorch(file) else safetensors.read(file)
        for tensor in source.tensors:
            name = prefix + tensor.name
            if checkpoint.shard_of.setdefault(name, shard) != shard:
                raise FmtError(f"both {checkpoint.shard_of[name]} and {shard} hold '{name}'")
            checkpoint.tensors.append(replace(tensor, name=name) if prefix else tensor)
        check_count(len(checkpoint.tensors))
        if isinstance(source, safetensors.SafetensorsSource):
            checkpoint.offsets |= {prefix + name: offset for name, offset in source.offsets.items()}
            metadata = source.metadata
        else:
            checkpoint.pytorch_shards.add(shard)
            metadata = {"format": "pt"}  # older loaders insist on it
        checkpoint.shard_metadata[checkpoint.written_name(shard)] = metadata
        checkpoint.metadata |= metadata
        checkpoint.log.take(source.log)
        checkpoint.lost += [f"{what} in {shard}" for what in source.lost]


def read(path: str) -> Checkpoint:
    """Open a folder, or the index in one."""
    folder, given = (path, None) if os.path.isdir(path) else (os.path.dirname(path) or os.curdir, File.open(path))
    contents = contents_of(folder, os.path.basename(path) if given else None)
    reader = _Reader(path, contents)
    for main in contents.mains:
        if given and "/" not in main:
            reader.add_index(main, given)
        elif is_index(main):
            reader.add_index(main, reader.opened(main))
        else:
            reader.add_shard(main)
    checkpoint = reader.checkpoint
    contents.forget(set(checkpoint.shard_of.values()))
    checkpoint.tensors += [placeholder(name, cause) for name, cause in contents.unplaced.items()]
    checkpoint.extras = safetensors.metadata_extras(checkpoint.metadata)
    unplaced_files = [name for name in contents.unplaced if not (name.endswith("/") or is_index(name))]
    checkpoint.other_tensor_files = [*contents.extra_tensors, *unplaced_files]
    if contents.other_copies:
        checkpoint.lost.append(f"other copies of the weights, or a trainer's state ({some_of(contents.other_copies)})")
    if contents.companions:
        checkpoint.folder_extras.insert(0, f"the folder's other files ({some_of(contents.companions)})")
    return checkpoint
