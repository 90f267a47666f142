"""Opens the files that a model names, which may lie only in its own folder."""

import os
import re

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError, system_errors
from fmtcli.files.hub_cache import snapshot_of

INDEX_ENDING = r"\.index(\.[\w-]+)?\.json"  # a variant's index is named as model.safetensors.index.fp16.json


def is_index(path: str) -> bool:
    """Whether a name is that of an index of shards."""
    return re.search(rf"{INDEX_ENDING}$", path) is not None


def is_safetensors_index(path: str) -> bool:
    return re.search(rf"\.safetensors{INDEX_ENDING}$", path) is not None


def is_inside(folder: str, name: str) -> bool:
    """Whether a name stays in the folder once links are followed. The stores of a snapshot count as inside."""
    snapshot = snapshot_of(folder)
    homes = [os.path.realpath(folder), *(snapshot.stores if snapshot else [])]
    target = os.path.realpath(os.path.join(folder, name))
    return any(target.startswith(os.path.join(home, "")) for home in homes)


def open_inside(folder: str, name: str) -> File:
    """`name` comes from a file, and may have subfolders."""
    leads_out = os.path.isabs(name) or os.pardir in name.split("/")
    if not name or leads_out or "\\" in name or "\0" in name:
        raise FmtError(f"the model names {name[:200]!r}, which is not a file in its own folder")
    path = os.path.join(folder, name)
    if not os.path.isfile(path):
        raise FmtError(f"{name[:200]} is missing; download or copy the whole model")
    if not is_inside(folder, name):
        raise FmtError(f"{name} links to a file outside the folder; copy the folder with `cp -rL` first")
    return File.open(path)


def is_checkpoint(folder: str) -> bool:
    """Whether a folder holds one model. Else it holds files that have nothing to do with each other, such as dumps."""
    with system_errors(f"list {folder}"):
        names = [name for name in os.listdir(folder) if not name.startswith(".")]
    if any(map(is_index, names)):
        return True
    weights = [name for name in names if name.endswith((".safetensors", ".bin", ".npy", ".npz", ".h5"))]
    if "config.json" in names:
        return any(name.endswith(".safetensors") or "pytorch_model" in name for name in weights)
    return len(weights) == 1 and weights[0].endswith(".safetensors")
