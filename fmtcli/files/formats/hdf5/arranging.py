"""Plans the links of a rewritten file: where each object of the original goes once tensors are renamed or left out."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from h5py import h5a, h5o, h5t

from fmtcli.files.formats.hdf5.library import decode, encode
from fmtcli.files.formats.hdf5.reading import Hdf5Source
from fmtcli.files.formats.hdf5.tree import Link
from fmtcli.tensors.tensor import Tensor


class Entry(NamedTuple):
    """One link of the output."""

    link: Link  # for a part of a split or a joined tensor, the target is None, as it is no object of the original
    old_path: bytes  # of the object whose attributes and storage it takes
    tensor: Tensor | None = None


def _groups_above(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path


class Arrangement:
    def __init__(self, original: Hdf5Source, tensors: list[Tensor]) -> None:
        self.original = original
        self._made_from: dict[bytes, list[Tensor]] = defaultdict(list)
        for tensor in tensors:
            self._made_from[encode(tensor.made_from[0])].append(tensor)
        # The datasets that stay one dataset. Second names and references follow these.
        self.new_paths = {
            path: encode(made[0].name)
            for path, made in self._made_from.items()
            if len(made) == len(made[0].made_from) == 1
        }
        entries = sorted(self._entries(), key=self._may_precede_its_group)
        sources = {encode(name) for tensor in tensors for name in tensor.made_from}
        left = {group for path in sources for group in _groups_above(path)}
        removed = left - self._groups_in_use(entries, left)
        self.entries = [entry for entry in entries if entry.tensor or entry.link.path not in removed]
        parents = {group for entry in self.entries for group in _groups_above(entry.link.path)}
        self.empty_groups = sorted(left - removed - parents)  # those that rules have emptied, and that stay
        self._others = {entry.link.path for entry in self.entries if not entry.tensor}

    def _entries(self) -> Iterator[Entry]:
        datasets = {encode(tensor.name) for tensor in self.original.tensors}
        for link in self.original.links:
            if link.path in datasets:
                target = link.target if link.path in self.new_paths else None
                for tensor in self._made_from.get(link.path, ()):
                    path = encode(tensor.name)
                    charset = link.charset if path == link.path else h5t.CSET_UTF8
                    yield Entry(Link(path, "object", target, charset), link.path, tensor)
            elif link.kind == "hard" and link.target in datasets:
                if self.new_paths.get(link.target) not in (None, link.path):
                    yield Entry(link._replace(target=self.new_paths[link.target]), link.target)
            elif link.kind != "custom":
                yield Entry(link, link.target if link.kind == "hard" else link.path)

    @staticmethod
    def _may_precede_its_group(entry: Entry) -> bool:
        """A dataset that moves to another group is made last, and so are its second names."""
        path = entry.link.target if entry.link.kind == "hard" else entry.link.path
        return posixpath.dirname(path) != posixpath.dirname(entry.old_path)

    def _groups_in_use(self, entries: list[Entry], left: set[bytes]) -> set[bytes]:
        """Of the groups that held tensors, one that is now empty stays only for its attributes or a second name."""
        wanted = {entry.link.target for entry in entries if entry.link.kind == "hard"} & self.original.groups
        wanted |= {group for group in left if h5a.get_num_attrs(h5o.open(self.original.handle, group))}
        members = {entry.link.path for entry in entries if entry.tensor or entry.link.path not in left}
        return wanted | {group for path in wanted | members for group in _groups_above(path)}

    def clash(self, name: str) -> str | None:
        """What stands in the way of a new name. The library would follow a link, even into another file."""
        path = encode(name)
        if path in self._others:
            return f"the file keeps a {'group' if path in self.original.groups else 'link or object'} of this name"
        for group in _groups_above(path):
            if group in self._others and group not in self.original.groups:
                return f"its name needs a group '{decode(group)}', but the file keeps a link or object of that name"
        return None
