"""What a path is, whatever the file holds: a stream, a model's folder, or a snapshot in Hugging Face's cache."""

import os
import re

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError, system_errors
from fmtcli.immutable import immutable

STANDARD_STREAM = "-"
INDEX_SUFFIX = ".safetensors.index.json"
PART_LISTS = ("modules.json", "model_index.json")  # where sentence-transformers and diffusers name their subfolders


def split_extension(path: str) -> tuple[str, str]:
    """
    >>> split_extension("a/model.weights.h5"), split_extension("w.v2.npy")
    (('a/model', '.weights.h5'), ('w.v2', '.npy'))
    """
    keras = ".weights.h5"
    return (path[: -len(keras)], path[-len(keras) :]) if path.lower().endswith(keras) else os.path.splitext(path)


def stem(path: str) -> str:
    return split_extension(os.path.basename(path))[0]


def is_stream(path: str) -> bool:
    """Whether a path is a pipe or a device, which can be neither read by position nor replaced."""
    return path == STANDARD_STREAM or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path))


def is_stdout(path: str) -> bool:
    return path in (STANDARD_STREAM, "/dev/stdout", "/dev/fd/1")


def link_chain(path: str) -> list[str]:
    """The path of an existing file, and then what each symbolic link on the way to it points to."""
    chain = [path]
    while os.path.islink(chain[-1]):
        chain.append(os.path.join(os.path.realpath(os.path.dirname(chain[-1])), os.readlink(chain[-1])))
    return chain


_SHARED_STORE_MARK = ".huggingface-shared-blobs"


@immutable()
class Snapshot:
    """One revision in Hugging Face's cache: CACHE/models--OWNER--NAME/snapshots/REVISION, a folder of links."""

    repository: str  # the path up to "snapshots"
    subfolders: list[str]  # from the revision's folder to the one that was asked about

    @property
    def title(self) -> str:
        """The model's name without its owner's, and the subfolder's."""
        return ".".join([os.path.basename(self.repository).rpartition("--")[2], *self.subfolders])

    @property
    def stores(self) -> list[str]:
        """Where its links may lead: the repository's own blobs, and those that the cache shares among all."""
        shared = os.path.join(os.path.dirname(self.repository), "blobs")
        is_shared = os.path.isfile(os.path.join(shared, _SHARED_STORE_MARK))
        return [os.path.join(self.repository, "blobs"), *([shared] if is_shared else [])]


def snapshot_of(folder: str) -> Snapshot | None:
    repository, found, rest = os.path.realpath(folder).rpartition(f"{os.sep}snapshots{os.sep}")
    if not found or not os.path.isdir(os.path.join(repository, "blobs")):
        return None
    return Snapshot(repository, rest.split(os.sep)[1:])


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
    if any(is_index(name) or name in PART_LISTS for name in names):
        return True
    weights = [name for name in names if name.endswith((".safetensors", ".bin", ".npy", ".npz", ".h5"))]
    if "config.json" in names:
        return any(name.endswith(".safetensors") or "pytorch_model" in name for name in weights)
    return len(weights) == 1 and weights[0].endswith(".safetensors")
