"""Lays out a new checkpoint folder: which shard holds each tensor, and the index that says so."""

import json

from fmtcli.files.container import Source
from fmtcli.files.folders import is_safetensors_index
from fmtcli.files.formats import safetensors
from fmtcli.files.formats.sharded.checkpoint import Checkpoint, safetensors_name
from fmtcli.files.paths import INDEX_SUFFIX
from fmtcli.tensors.tensor import Tensor

_SHARD_BYTES = 5 * 10**9  # for a checkpoint that was not sharded before


def assign(tensors: list[Tensor], original: Source) -> dict[str, list[Tensor]]:
    """The tensors of each shard to be written. A checkpoint keeps its assignment."""
    if isinstance(original, Checkpoint):
        shards: dict[str, list[Tensor]] = {}
        for tensor in tensors:
            shard = original.shard_of[tensor.made_from[0]]
            shards.setdefault(original.written_name(shard), []).append(tensor)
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
    return safetensors.SafetensorsSource(shard, [], original.held_region, metadata=original.shard_metadata[shard])


def new_index_name(original: Source) -> str | None:
    """The name of the new index. A checkpoint that was a single file without one gets none."""
    if not isinstance(original, Checkpoint):
        return "model" + INDEX_SUFFIX
    name = original.index_name
    if name and original.pytorch_shards and not is_safetensors_index(name):
        return safetensors_name(name)
    return name


def index_text(shards: dict[str, list[Tensor]], original: Source) -> bytes:
    index = original.index if isinstance(original, Checkpoint) else {}
    shard_of = {tensor.name: shard for shard, tensors in shards.items() for tensor in tensors}
    in_order = {name: shard_of[name] for name in (*index.get("weight_map", ()), *shard_of) if name in shard_of}
    total = sum(tensor.nbytes for tensors in shards.values() for tensor in tensors)
    metadata = {**(index.get("metadata") or {}), "total_size": total}
    index = {**index, "metadata": metadata, "weight_map": in_order}
    return json.dumps(index, indent=2).encode() + b"\n"
