"""A checkpoint folder: safetensors shards, their index, and the files that belong with them."""

import json
import os
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError, about, some_of, system_errors
from fmtcli.files.container import Source, check_count, refuse_lfs_pointer, region_of, stamp
from fmtcli.files.formats import safetensors
from fmtcli.files.paths import INDEX_SUFFIX
from fmtcli.tensors.tensor import Tensor

_SHARD_BYTES = 5 * 10**9  # for a checkpoint that was not sharded before
# Copying these along would leave unconverted weights for a loader to pick up.
_OTHER_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".onnx", ".gguf", ".index.json")


@dataclass
class Checkpoint(safetensors.SafetensorsSource):
    folder: str = ""
    index_name: str | None = None
    index: dict[str, Any] = field(default_factory=dict)
    shard_of: dict[str, str] = field(default_factory=dict)
    shard_metadata: dict[str, dict[str, str]] = field(default_factory=dict)
    companions: list[str] = field(default_factory=list)  # config and tokenizer files


def _is_inside(folder: str, name: str) -> bool:
    """Whether a name stays in the folder. Hugging Face's cache links each file to its own `blobs`, which counts."""
    real_folder = os.path.realpath(folder)
    snapshots, found, _ = real_folder.rpartition(f"{os.sep}snapshots{os.sep}")
    homes = [real_folder, os.path.join(snapshots, "blobs")] if found else [real_folder]
    return os.path.realpath(os.path.join(folder, name)).startswith(tuple(os.path.join(home, "") for home in homes))


def _open_inside(folder: str, name: object) -> File:
    if not isinstance(name, str) or not name.isprintable() or os.path.basename(name) != name or "\\" in name:
        raise FmtError(f"the index names {name!r}, which is not a file in its own folder")
    path = os.path.join(folder, name)
    if not os.path.isfile(path):
        raise FmtError(f"the shard {name} is missing; fetch the whole checkpoint")
    if not _is_inside(folder, name):
        raise FmtError(f"{name} links to a file outside the folder; copy the checkpoint with `cp -rL` first")
    return File.open(path)


def _find_index(names: list[str]) -> tuple[str | None, list[str]]:
    """The folder's index, or else its only safetensors file."""
    indexes = [name for name in names if name.endswith(INDEX_SUFFIX)]
    alone = [name for name in names if name.endswith(".safetensors")]
    if len(indexes) == 1:
        return indexes[0], []
    if not indexes and len(alone) == 1:
        return None, alone
    if indexes or alone:
        raise FmtError(f"the folder holds {some_of(indexes or alone)} and no single index; name one of them")
    raise FmtError(f"the folder holds no *{INDEX_SUFFIX} and no .safetensors file; name a file")


def read(path: str) -> Checkpoint:
    """Open a folder, or the index in one. Every shard's header is checked before anything else happens."""
    folder = path if os.path.isdir(path) else os.path.dirname(path) or os.curdir
    with system_errors("list the folder"):
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    index_name, shards = _find_index(names) if os.path.isdir(path) else (os.path.basename(path), [])
    opened = lru_cache(maxsize=1)(lambda shard: _open_inside(folder, shard))  # there may be more than can be open

    def region(tensor: Tensor) -> Region:
        return region_of(opened(checkpoint.shard_of[tensor.name]), checkpoint.offsets[tensor.name], tensor)

    checkpoint = Checkpoint(path, [], region, folder=folder, index_name=index_name)
    weight_map: dict[str, Any] = {}
    if index_name:
        file = opened(index_name) if os.path.isdir(path) else File.open(path)
        checkpoint.stamps[file.name] = stamp(os.fstat(file.descriptor))
        checkpoint.index = safetensors.read_json(file, 0, file.size, "index")
        weight_map = checkpoint.index.get("weight_map")  # type: ignore[assignment]
        if (
            not weight_map
            or not isinstance(weight_map, dict)
            or not isinstance(checkpoint.index.get("metadata") or {}, dict)
        ):
            raise FmtError("its index is damaged: it needs a weight_map from tensors to shards")
        shards = sorted(set(map(str, weight_map.values())))
    for shard in shards:
        _add_shard(checkpoint, shard, opened(shard))
    for name, shard in weight_map.items():
        if checkpoint.shard_of.get(name) != shard:
            raise FmtError(f"the index puts '{name}' in {shard}, which does not hold it")
    _sort_companions(checkpoint, [name for name in names if name != index_name and name not in shards])
    return checkpoint


def _add_shard(checkpoint: Checkpoint, shard: str, file: File) -> None:
    checkpoint.stamps[file.name] = stamp(os.fstat(file.descriptor))
    with about(shard):
        refuse_lfs_pointer(file)
        source = safetensors.read(file)
    for name in source.offsets:
        if checkpoint.shard_of.setdefault(name, shard) != shard:
            raise FmtError(f"both {checkpoint.shard_of[name]} and {shard} hold '{name}'")
    checkpoint.tensors += source.tensors
    checkpoint.offsets |= source.offsets
    checkpoint.shard_metadata[shard] = source.metadata
    checkpoint.metadata |= source.metadata
    checkpoint.extras = safetensors.metadata_extras(checkpoint.metadata)
    check_count(len(checkpoint.tensors))


def _sort_companions(checkpoint: Checkpoint, names: list[str]) -> None:
    left: list[str] = []
    for name in names:
        is_file = os.path.isfile(os.path.join(checkpoint.folder, name)) and _is_inside(checkpoint.folder, name)
        (checkpoint.companions if is_file and not name.endswith(_OTHER_WEIGHTS) else left).append(name)
    if left:
        checkpoint.lost.append(f"other weights, subfolders and links out of the folder ({some_of(left)})")
    if checkpoint.companions:
        checkpoint.folder_extras.append(f"the folder's other files ({some_of(checkpoint.companions)})")
    if others := [key for key in checkpoint.index.get("metadata") or {} if key != "total_size"]:
        checkpoint.folder_extras.append(f"the index's metadata ({some_of(others)})")


def assign(tensors: list[Tensor], original: Source) -> dict[str, list[Tensor]]:
    """The tensors of each shard to be written. A checkpoint keeps its assignment."""
    if isinstance(original, Checkpoint):
        shards: dict[str, list[Tensor]] = {}
        for tensor in tensors:
            shards.setdefault(original.shard_of[tensor.made_from[0]], []).append(tensor)
        return shards
    groups: list[list[Tensor]] = [[]]
    size = 0
    for tensor in tensors:
        size += tensor.nbytes
        if groups[-1] and size > _SHARD_BYTES:
            groups.append([])
            size = tensor.nbytes
        groups[-1].append(tensor)
    return {f"model-{number:05}-of-{len(groups):05}.safetensors": group for number, group in enumerate(groups, 1)}


def original_shard(original: Source, shard: str) -> Source:
    """What one shard keeps beside its tensors."""
    if not isinstance(original, Checkpoint):
        return original
    return safetensors.SafetensorsSource(shard, [], original.region, metadata=original.shard_metadata[shard])


def new_index_name(original: Source) -> str | None:
    """The name of the new index. A checkpoint that was a single file without one gets none."""
    return original.index_name if isinstance(original, Checkpoint) else "model" + INDEX_SUFFIX


def index_text(shards: dict[str, list[Tensor]], original: Source) -> bytes:
    index = original.index if isinstance(original, Checkpoint) else {}
    shard_of = {tensor.name: shard for shard, tensors in shards.items() for tensor in tensors}
    in_order = {name: shard_of[name] for name in (*index.get("weight_map", ()), *shard_of) if name in shard_of}
    total = sum(tensor.nbytes for tensors in shards.values() for tensor in tensors)
    index = {**index, "metadata": {**(index.get("metadata") or {}), "total_size": total}, "weight_map": in_order}
    return json.dumps(index, indent=2).encode() + b"\n"
