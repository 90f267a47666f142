"""Opens a checkpoint folder: chooses its index, and reads the header of each shard."""

import os
import re
from functools import lru_cache
from typing import Any

from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError, about, some_of, system_errors
from fmtcli.files.archive import is_zip
from fmtcli.files.companions import sort_companions
from fmtcli.files.container import Source, check_count, refuse_lfs_pointer, region_of, stamp
from fmtcli.files.folders import INDEX_ENDING, is_index, open_inside
from fmtcli.files.foreign import refuse_foreign
from fmtcli.files.formats import pytorch, safetensors
from fmtcli.files.formats.sharded.checkpoint import Checkpoint
from fmtcli.files.paths import INDEX_SUFFIX
from fmtcli.tensors.tensor import Tensor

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
                "or convert each file with --out-dir"
            )
    raise FmtError(
        f"the folder holds no *{INDEX_SUFFIX}, no .safetensors file and no PyTorch weights; "
        "name a file, or convert each file with --out-dir"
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

    def region(tensor: Tensor) -> Region:
        shard = checkpoint.shard_of[tensor.name]
        if shard in checkpoint.pytorch_shards:
            return unpickled(shard).held_region(tensor)
        return region_of(opened(shard), checkpoint.offsets[tensor.name], tensor)

    def peek(tensor: Tensor, offsets: list[int]) -> list[bytes] | None:
        shard = checkpoint.shard_of[tensor.name]
        return None if shard in checkpoint.pytorch_shards else peek_into(shard)(tensor, offsets)

    checkpoint = Checkpoint(path, [], region, peek=peek, folder=folder)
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
    checkpoint.companions, left = sort_companions(folder, sorted(set(names) - {main, *shards}))
    if left:
        checkpoint.lost.append(f"other weights, subfolders and links out of the folder ({some_of(left)})")
    if checkpoint.companions:
        checkpoint.folder_extras.insert(0, f"the folder's other files ({some_of(checkpoint.companions)})")
    return checkpoint


def _is_pytorch(shard: File) -> bool:
    refuse_lfs_pointer(shard)
    if safetensors.recognises(shard):
        return False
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
        checkpoint.notes += source.notes
        checkpoint.lost += [f"{what} in {shard}" for what in source.lost]
