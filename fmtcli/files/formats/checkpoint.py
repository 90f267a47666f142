"""A checkpoint folder: shards, their index, and the files that belong with them.

Shards are read as safetensors or as PyTorch's zip, and are written as safetensors.
"""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from fmtcli.dtypes import find_dtype
from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError, about, some_of, system_errors
from fmtcli.files.container import Documents, Member, Source, check_count, refuse_lfs_pointer, region_of, stamp
from fmtcli.files.encodings.zip import is_zip
from fmtcli.files.foreign import WEIGHT_EXTENSIONS, refuse_foreign
from fmtcli.files.formats import pytorch, safetensors
from fmtcli.files.paths import INDEX_ENDING, INDEX_SUFFIX, is_index, is_inside, is_safetensors_index, open_inside
from fmtcli.limits import MAX_HEADER_BYTES
from fmtcli.log import Log
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag

_CONFIG = "config.json"
# msModelSlim's description of a quantised model points to further files in one subfolder.
_DESCRIPTION, _OPTIONAL = re.compile(r"quant_model_description.*\.json"), "optional"


def _is_own_file(folder: str, name: str) -> bool:
    return os.path.isfile(os.path.join(folder, name)) and is_inside(folder, name)


def _content(folder: str, name: str) -> bytes:
    file = open_inside(folder, name)
    return file.read(0, min(file.size, MAX_HEADER_BYTES))


def _sort_companions(folder: str, names: list[str]) -> tuple[list[str], list[str]]:
    """Those to copy, and those to leave. Weights that were copied unconverted might be picked up by a loader."""
    copied: list[str] = []
    left: list[str] = []
    for name in names:
        is_weights = name.lower().endswith(WEIGHT_EXTENSIONS) or is_index(name)
        if _is_own_file(folder, name) and not is_weights:
            copied.append(name)
        else:
            left.append(name)
    descriptions = [name for name in copied if _DESCRIPTION.fullmatch(name)]
    if descriptions and _OPTIONAL in left and os.path.isdir(os.path.join(folder, _OPTIONAL)):
        left.remove(_OPTIONAL)
        described, others = _sort_optional(folder, descriptions)
        copied += described
        left += others
    return copied, left


def _sort_optional(folder: str, descriptions: list[str]) -> tuple[list[str], list[str]]:
    """The files of the subfolder that a description points to, and the others."""
    text = b"".join(_content(folder, name) for name in descriptions)
    text = text.replace(b"\\/", b"/")  # JSON may escape a slash
    subfolder = os.path.join(folder, _OPTIONAL)
    with system_errors(f"list {subfolder}"):
        names = sorted(f"{_OPTIONAL}/{name}" for name in os.listdir(subfolder))
    described = {name for name in names if os.fsencode(name) + b'"' in text and _is_own_file(folder, name)}
    return sorted(described), [name for name in names if name not in described]


def _stale_dtype_note(folder: str, companions: list[str], casts: set[tuple[str, str]]) -> str | None:
    """`casts` has the type of each tensor that changes, before and after."""
    if not casts or _CONFIG not in companions:
        return None
    try:
        config = json.loads(_content(folder, _CONFIG))
    except (ValueError, RecursionError):
        return None
    if not isinstance(config, dict):
        return None
    for key in ("dtype", "torch_dtype"):
        named = find_dtype(str(config.get(key)))
        if named and (now := sorted({after for before, after in casts if before == named.name})):
            return (
                f"{_CONFIG} still gives {key} as {named.name}, so transformers will load the weights as that type; "
                f"change {key} to {now[0]}"
            )
    return None


@dataclass
class Checkpoint(safetensors.SafetensorsSource):
    folder: str = ""
    index_name: str | None = None
    index: dict[str, Any] = field(default_factory=dict)
    shard_of: dict[str, str] = field(default_factory=dict)
    pytorch_shards: set[str] = field(default_factory=set)
    shard_metadata: dict[str, dict[str, str]] = field(default_factory=dict)  # by the name of the shard to be written
    companions: list[str] = field(default_factory=list)  # config and tokenizer files

    def document(self, name: str) -> dict[str, Any] | None:
        if name not in self.companions:
            return None
        file = open_inside(self.folder, name)
        return safetensors.read_json(file, 0, file.size, name)

    def written_name(self, shard: str) -> str:
        return safetensors_name(shard) if shard in self.pytorch_shards else shard


def safetensors_name(name: str) -> str:
    """What transformers and diffusers call a PyTorch shard or index once it is safetensors.

    >>> safetensors_name("pytorch_model.bin.index.fp16.json"), safetensors_name("diffusion_pytorch_model.fp16.bin")
    ('model.safetensors.index.fp16.json', 'diffusion_pytorch_model.fp16.safetensors')
    """
    name = re.sub(r"^pytorch_model", "model", name)
    return re.sub(rf"(\.bin|\.pth?)?({INDEX_ENDING})?$", r".safetensors\2", name, count=1)


_OPEN_PYTORCH_SHARDS = 32  # to open one again is to read its pickle again
# In order of preference. A trainer leaves training_args.bin and optimizer.pt beside the weights.
_WEIGHT_NAMES = ((".*", r"\.safetensors"), (r".*model(\.[\w-]+)?", r"\.bin"), (".*", r"\.pth?"))


def _open_shard(folder: str, name: str) -> File:
    if os.path.basename(name) != name:
        raise FmtError(f"the index names {name!r}, which is not a file in its own folder")
    return open_inside(folder, name)


def _main_file(names: list[str]) -> str:
    """The folder's index, or else its only file of weights. Loaders too prefer safetensors, and no variant."""
    for stem, extension in _WEIGHT_NAMES:
        files = [name for name in names if re.fullmatch(stem + extension, name)]
        indexes = [name for name in names if re.fullmatch(rf".*{extension}{INDEX_ENDING}", name)]
        ordinary = [name for name in indexes if name.endswith(".index.json")]
        # Beside a variant's shards there may be the ordinary weights in one file.
        unsharded = [name for name in files if any(index.startswith(f"{name}.index.") for index in indexes)]
        choices = ordinary or [*unsharded, *indexes] or files
        if len(choices) == 1:
            return choices[0]
        if choices:
            raise FmtError(
                f"the folder holds {some_of(choices)} and no single index; name one of them, "
                f"or convert each file with {flag('out_dir')}"
            )
    raise FmtError(
        f"the folder holds no *{INDEX_SUFFIX}, no .safetensors file and no PyTorch weights; "
        f"name a file, or convert each file with {flag('out_dir')}"
    )


def _read_index(checkpoint: Checkpoint, file: File) -> dict[str, Any]:
    """Returns the shard of each tensor."""
    checkpoint.stamps[file.name] = stamp(os.fstat(file.descriptor))
    checkpoint.index = safetensors.read_json(file, 0, file.size, "index")
    weight_map, metadata = checkpoint.index.get("weight_map"), checkpoint.index.get("metadata") or {}
    if not weight_map or not isinstance(weight_map, dict) or not isinstance(metadata, dict):
        raise FmtError("its index is damaged: the index needs a weight_map that gives the shard of each tensor")
    if others := [key for key in metadata if key != "total_size"]:
        checkpoint.folder_extras.append(f"the index's metadata ({some_of(others)})")
    return weight_map


def read(path: str) -> Checkpoint:
    """Open a folder, or the index in one. Every shard's header is checked before anything else happens."""
    is_folder = os.path.isdir(path)
    folder = path if is_folder else os.path.dirname(path) or os.curdir
    with system_errors("list the folder"):
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    main = _main_file(names) if is_folder else os.path.basename(path)
    opened = lru_cache(maxsize=1)(lambda shard: _open_shard(folder, shard))  # there may be more than can be open
    unpickled = lru_cache(maxsize=_OPEN_PYTORCH_SHARDS)(lambda shard: pytorch.read(opened(shard)))
    peek_into = lru_cache(maxsize=1)(lambda shard: safetensors.peek_into(opened(shard)))

    in_use: dict[str, Source] = {}

    def check_data() -> None:
        for source in list(in_use.values()):
            source.check_data()

    def region(tensor: Tensor) -> Region:
        shard = checkpoint.shard_of[tensor.name]
        if shard in checkpoint.pytorch_shards:
            if shard not in in_use:
                if len(in_use) == _OPEN_PYTORCH_SHARDS:
                    in_use.pop(next(iter(in_use))).check_data()
                in_use[shard] = unpickled(shard)
            return in_use[shard].held_region(tensor)
        return region_of(opened(shard), checkpoint.offsets[tensor.name], tensor)

    def peek(tensor: Tensor, offsets: list[int]) -> list[bytes] | None:
        shard = checkpoint.shard_of[tensor.name]
        return None if shard in checkpoint.pytorch_shards else peek_into(shard)(tensor, offsets)

    checkpoint = Checkpoint(path, [], region, peek=peek, check_data=check_data, folder=folder)
    weight_map, shards = {}, [main]
    if is_index(main) or not is_folder:
        checkpoint.index_name = main
        weight_map = _read_index(checkpoint, opened(main) if is_folder else File.open(path))
        shards = sorted(set(map(str, weight_map.values())))
    for shard in shards:
        file = opened(shard)
        checkpoint.stamps[file.name] = stamp(os.fstat(file.descriptor))
        with about(shard):
            source = unpickled(shard) if _is_pytorch(file) else safetensors.read(file)
        _add_shard(checkpoint, shard, source)
    for name, shard in weight_map.items():
        if checkpoint.shard_of.get(name) != shard:
            raise FmtError(f"the index puts '{name}' in {shard}, but that shard does not hold the tensor")
    checkpoint.companions, left = _sort_companions(folder, sorted(set(names) - {main, *shards}))
    if left:
        checkpoint.lost.append(f"other weights, subfolders and links out of the folder ({some_of(left)})")
    if checkpoint.companions:
        checkpoint.folder_extras.insert(0, f"the folder's other files ({some_of(checkpoint.companions)})")
    return checkpoint


def _is_pytorch(shard: File) -> bool:
    refuse_lfs_pointer(shard)
    if safetensors.recognises(shard):
        return False
    if pytorch.recognises(shard):
        return True
    refuse_foreign(shard, may_be_raw=False)
    return is_zip(shard)


def _add_shard(checkpoint: Checkpoint, shard: str, source: Source) -> None:
    for tensor in source.tensors:
        if checkpoint.shard_of.setdefault(tensor.name, shard) != shard:
            raise FmtError(f"both {checkpoint.shard_of[tensor.name]} and {shard} hold '{tensor.name}'")
    checkpoint.tensors += source.tensors
    check_count(len(checkpoint.tensors))
    if isinstance(source, safetensors.SafetensorsSource):
        checkpoint.offsets |= source.offsets
        checkpoint.shard_metadata[shard] = source.metadata
        checkpoint.metadata |= source.metadata
        checkpoint.extras = safetensors.metadata_extras(checkpoint.metadata)
    else:
        checkpoint.pytorch_shards.add(shard)
        checkpoint.shard_metadata[checkpoint.written_name(shard)] = {"format": "pt"}  # older loaders insist on it
        checkpoint.log.take(source.log)
        checkpoint.lost += [f"{what} in {shard}" for what in source.lost]


_SHARD_BYTES = 5 * 10**9  # for a checkpoint that was not sharded before


def _assigned(tensors: list[Tensor], original: Source) -> dict[str, list[Tensor]]:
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


def _original_shard(original: Source, shard: str) -> Source:
    """What one shard keeps beside its tensors."""
    if not isinstance(original, Checkpoint):
        return original
    return safetensors.SafetensorsSource(shard, [], original.held_region, metadata=original.shard_metadata[shard])


def _new_index_name(original: Source) -> str | None:
    """The name of the new index. A checkpoint that was a single file without one gets none."""
    if not isinstance(original, Checkpoint):
        return "model" + INDEX_SUFFIX
    name = original.index_name
    if name and original.pytorch_shards and not is_safetensors_index(name):
        return safetensors_name(name)
    return name


def _index_text(shards: dict[str, list[Tensor]], original: Source) -> bytes:
    index = original.index if isinstance(original, Checkpoint) else {}
    shard_of = {tensor.name: shard for shard, tensors in shards.items() for tensor in tensors}
    in_order = {name: shard_of[name] for name in (*index.get("weight_map", ()), *shard_of) if name in shard_of}
    total = sum(tensor.nbytes for tensors in shards.values() for tensor in tensors)
    metadata = {**(index.get("metadata") or {}), "total_size": total}
    index = {**index, "metadata": metadata, "weight_map": in_order}
    return json.dumps(index, indent=2).encode() + b"\n"


def members(tensors: list[Tensor], original: Source, index_name: str | None, documents: Documents) -> list[Member]:
    """The companions, the shards, and last the index."""
    shards, found = _assigned(tensors, original), []
    if isinstance(original, Checkpoint):
        copied = (name for name in original.companions if name not in documents)
        found += [Member(name, copy_of=os.path.join(original.folder, name)) for name in copied]
        before = {tensor.name: tensor.dtype.name for tensor in original.tensors}
        types = {(before[tensor.made_from[0]], tensor.dtype.name) for tensor in tensors}
        casts = {(old, new) for old, new in types if old != new}
        original.log.note(*filter(None, [_stale_dtype_note(original.folder, original.companions, casts)]))
    for name, document in documents.items():
        if document is not None:
            found.append(Member(name, text=json.dumps(document, indent=2).encode() + b"\n"))
    found += [Member(name, held, _original_shard(original, name)) for name, held in shards.items()]
    if index_name := index_name or _new_index_name(original):
        found.append(Member(index_name, text=_index_text(shards, original)))
    return found


def check_earlier(path: str, members: list[Member], may_replace: bool, log: Log) -> None:
    """A shell loop with `-o out/` does not gather files in a folder: each run replaces the checkpoint there."""
    kept = {name for member in members for tensor in member.tensors for name in (tensor.name, *tensor.made_from)}
    lost, names = [], []
    with suppress(FmtError):  # it holds no checkpoint
        lost = sorted({tensor.name for tensor in read(path).tensors} - kept)
    if lost:
        found = f"{path} holds a checkpoint with other tensors ({some_of(lost, 3)})"
        if not may_replace:
            advice = f"to gather converted files in a folder, give {flag('out_dir')} in place of {flag('output')}"
            raise FmtError(f"{found}; {advice}")
        log.warn(f"{found}, which are lost; {flag('out_dir')} gathers converted files in a folder")
    with system_errors(f"list {path}"), suppress(PermissionError):  # a folder can be open to writing alone
        names = sorted(set(os.listdir(path)) - {member.name for member in members})
    # A loader might take the index or shards of an earlier checkpoint for the result, if they stayed beside it.
    if may_replace and (
        left := [name for name in names if name.endswith(".safetensors") or is_safetensors_index(name)]
    ):
        raise FmtError(f"{path} holds other weights ({some_of(left, 3)}); remove them, or name another folder")
