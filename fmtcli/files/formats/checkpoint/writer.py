"""Lays out a new checkpoint folder: which shard takes each tensor, the indexes, and the files that go along."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fmtcli.errors import FmtError, some_of, system_errors
from fmtcli.files.container import Documents, Member, Source
from fmtcli.files.formats import safetensors
from fmtcli.files.formats.checkpoint import config
from fmtcli.files.formats.checkpoint.contents import CONFIG, DESCRIPTION
from fmtcli.files.formats.checkpoint.source import Checkpoint, Index, read
from fmtcli.files.paths import INDEX_SUFFIX, is_safetensors_index
from fmtcli.log import Log
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag

_SHARD_BYTES = 5 * 10**9  # for a checkpoint that was not sharded before

_Parts = dict[str, list[Member]]  # the shards of each subfolder


def _new_shards(tensors: list[Tensor], original: Source) -> list[Member]:
    groups: list[list[Tensor]] = [[]]
    size = 0
    for tensor in tensors:
        size += tensor.nbytes
        if groups[-1] and size > _SHARD_BYTES:
            groups.append([])
            size = tensor.nbytes
        groups[-1].append(tensor)
    return [
        Member(f"model-{number:05}-of-{len(groups):05}.safetensors", group, original)
        for number, group in enumerate(groups, 1)
    ]


def _kept_shards(tensors: list[Tensor], original: Checkpoint) -> _Parts:
    """A tensor goes where the first one that it is made from was. One from elsewhere follows its neighbour."""
    assigned: dict[str, list[Tensor]] = {}
    shard = next(iter(original.shard_of.values()), "")
    for tensor in tensors:
        shard = next((original.shard_of[name] for name in tensor.made_from if name in original.shard_of), shard)
        assigned.setdefault(shard, []).append(tensor)
    parts: _Parts = {}
    for shard, held in assigned.items():
        name = original.written_name(shard)
        kept = safetensors.SafetensorsSource(name, [], original.held_region, metadata=original.shard_metadata[name])
        parts.setdefault(os.path.dirname(name), []).append(Member(name, held, kept))
    for subfolder, shards in parts.items():
        if subfolder and (twice := [name for name, count in Counter(_names(shards)).items() if count > 1]):
            raise FmtError(f"two tensors in {subfolder}/ would be named '{twice[0]}'; give one another name")
    return parts


def _names(shards: list[Member]) -> Iterator[str]:
    return (shard.as_written(tensor).name for shard in shards for tensor in shard.tensors)


def _json_member(name: str, fields: dict[str, Any]) -> Member:
    return Member(name, text=json.dumps(fields, indent=2).encode() + b"\n")


def _index(subfolder: str, index: Index, shards: list[Member]) -> Member:
    shard_of = {name: os.path.basename(shard.name) for shard in shards for name in _names([shard])}
    in_order = {name: shard_of[name] for name in (*index.fields.get("weight_map", ()), *shard_of) if name in shard_of}
    total = sum(tensor.nbytes for shard in shards for tensor in shard.tensors)
    metadata = {**(index.fields.get("metadata") or {}), "total_size": total}
    fields = {**index.fields, "metadata": metadata, "weight_map": in_order}
    return _json_member(os.path.join(subfolder, index.name), fields)


def _with_configs(documents: Documents, parts: _Parts, indexes: dict[str, Index], original: Checkpoint) -> Documents:
    changed = dict(documents)
    types_before = {tensor.name: tensor.dtype.name for tensor in original.tensors}
    for subfolder, shards in parts.items():
        name = os.path.join(subfolder, CONFIG)
        main = indexes[subfolder].name if subfolder in indexes else os.path.basename(shards[0].name)
        tensors = [tensor for shard in shards for tensor in shard.tensors]
        with suppress(FmtError, RecursionError):  # what no loader can read is copied as it is
            # A plan that rewrites a config has settled its type.
            before, types = (documents[name], {}) if name in documents else (original.document(name), types_before)
            if before and (after := config.fitted(before, tensors, types, main)) != before:
                changed[name] = after
    return changed


def _copies(original: Checkpoint, parts: _Parts, documents: Documents) -> list[Member]:
    """A subfolder whose tensors are all left out is left out whole."""
    contents = original.contents
    gone = {os.path.dirname(main) for main in contents.mains} - {"", *parts}
    kept = [name for name in contents.companions if name not in documents and os.path.dirname(name) not in gone]
    if links := [name for name in contents.links_out if os.path.dirname(name) not in gone]:
        raise FmtError(
            f"{original.name}: {some_of(links, 3)} links to a file outside the folder, and the output would lack it; "
            "copy the folder with `cp -rL` first, or remove the link"
        )
    if extras := sorted(set(contents.extra_tensors).intersection(kept)):
        original.log.note(f"copied as they are, since they are not the model's main weights: {some_of(extras)}")
    return [Member(name, copy_of=os.path.join(contents.folder, name)) for name in kept]


def _out_of_modelslim(shards: list[Member], index: Index | None) -> tuple[list[Member], Index | None]:
    """Only msModelSlim's loaders seek its file names, and they need its description."""

    def usual(name: str) -> str:
        return re.sub(r"^quant_model_weight\w*", "model", name)

    renamed = [replace(shard, name=usual(shard.name)) for shard in shards]
    if len({shard.name for shard in renamed}) < len(shards):
        return shards, index
    return renamed, index and replace(index, name=usual(index.name))


def members(tensors: list[Tensor], original: Source, index_name: str | None, documents: Documents) -> list[Member]:
    """The companions, the shards, and last the indexes. Weights that had no index get none."""
    if not tensors:
        raise FmtError(f"no tensor of {original.name} is left to make a checkpoint of")
    if isinstance(original, Checkpoint):
        parts, indexes = _kept_shards(tensors, original), dict(original.indexes)
    else:
        parts, indexes = {"": _new_shards(tensors, original)}, {"": Index("model" + INDEX_SUFFIX, {})}
    if "" in parts and any(DESCRIPTION.fullmatch(name) and fields is None for name, fields in documents.items()):
        parts[""], index = _out_of_modelslim(parts[""], indexes.get(""))
        indexes |= {"": index} if index else {}
    if index_name:
        indexes[""] = Index(index_name, indexes[""].fields if "" in indexes else {})
    found = []
    if isinstance(original, Checkpoint):
        documents = _with_configs(documents, parts, indexes, original)
        found += _copies(original, parts, documents)
    found += [_json_member(name, fields) for name, fields in documents.items() if fields is not None]
    found += [shard for shards in parts.values() for shard in shards]
    return found + [_index(part, indexes[part], shards) for part, shards in parts.items() if part in indexes]


def check_earlier(path: str, members: list[Member], may_replace: bool, log: Log) -> None:
    """A shell loop with `-o out/` does not gather files in a folder: each run replaces the checkpoint there."""
    kept = {name for member in members for tensor in member.tensors for name in (tensor.name, *tensor.made_from)}
    lost = []
    with suppress(FmtError):  # it holds no checkpoint
        lost = sorted(read(path).shard_of.keys() - kept)
    if lost:
        found = f"{path} holds a checkpoint with other tensors ({some_of(lost, 3)})"
        if not may_replace:
            advice = f"to gather converted files in a folder, give {flag('out_dir')} in place of {flag('output')}"
            raise FmtError(f"{found}; {advice}")
        log.warn(f"{found}, which are lost; {flag('out_dir')} gathers converted files in a folder")
    present = set()
    for subfolder in {"", *(os.path.dirname(member.name) for member in members if member.tensors)}:
        # A folder can be open to writing alone.
        with system_errors(f"list {path}"), suppress(PermissionError, FileNotFoundError):
            present |= {os.path.join(subfolder, name) for name in os.listdir(os.path.join(path, subfolder))}
    # A loader might take the index or shards of an earlier checkpoint for the result, if they stayed beside it.
    others = sorted(present - {member.name for member in members})
    left = [name for name in others if name.endswith(".safetensors") or is_safetensors_index(name)]
    if may_replace and left:
        raise FmtError(f"{path} holds other weights ({some_of(left, 3)}); remove them, or name another folder")
