"""Hugging Face's cache, in which a model's folder holds only links to its files."""

import os
from typing import NamedTuple

_SHARED_STORE_MARK = ".huggingface-shared-blobs"


class Snapshot(NamedTuple):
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
