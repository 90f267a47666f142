"""Where each object of a rewritten file goes, and under which names."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from h5py import h5a, h5o, h5t

from fmtcli.errors import some_of
from fmtcli.files.formats.hdf5.datasets import RENAMED_ATTRIBUTE, Hdf5Source
from fmtcli.files.formats.hdf5.library import decode, encode, text_attribute
from fmtcli.files.formats.hdf5.links import ROOT, Link, linked_names
from fmtcli.immutable import immutable
from fmtcli.tensors.tensor import Tensor


@immutable()
class Entry:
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
        self._before = {encode(tensor.name): tensor for tensor in original.tensors}
        self._renamed = {path: self._renamed_link(path) for path in self.new_paths}
        entries = sorted(self._with_soft_links_mended(list(self._entries())), key=self._may_precede_its_group)
        sources = {encode(name) for tensor in tensors for name in tensor.made_from} | {*self._renamed.values()}
        left = {group for path in sources for group in _groups_above(path)}
        removed = left - self._groups_in_use(entries, left)
        self.entries = [entry for entry in entries if entry.tensor or entry.link.path not in removed]
        parents = {group for entry in self.entries for group in _groups_above(entry.link.path)}
        self.empty_groups = sorted(left - removed - parents)  # those that rules have emptied, and that stay
        self._others = {entry.link.path for entry in self.entries if not entry.tensor}
        self.with_several_names = {entry.link.target for entry in self.entries if entry.link.kind == "hard"}

    def _renamed_link(self, path: bytes) -> bytes:
        """Of the names of a dataset that stays one, that which the tensor's new name replaces."""
        before, (after,) = self._before[path], self._made_from[path]
        if not before.aliases or after.name == before.name:
            return path
        matched = after.aliases[0] if len(after.aliases) == 1 else before.name
        if after.name == before.first_name:
            matched = text_attribute(h5o.open(self.original.handle, path), RENAMED_ATTRIBUTE) or matched
        return encode(matched) if matched in before.aliases else path

    def _entries(self) -> Iterator[Entry]:
        tensors, renamed = self._before, self._renamed

        def further_name(link: Link, first: bytes) -> Iterator[Entry]:
            if first in renamed and link.path not in (renamed[first], self.new_paths[first]):
                yield Entry(replace(link, kind="hard", target=self.new_paths[first]), first)

        for link in self.original.links:
            if link.path in tensors and link.kind != "object":
                for tensor in self._made_from.get(link.path, ()):
                    yield Entry(replace(link, path=encode(tensor.name)), link.path)
            elif link.path in tensors:
                target = link.target if link.path in self.new_paths else None
                for tensor in self._made_from.get(link.path, ()):
                    path = encode(tensor.name)
                    charset = link.charset if path == link.path else h5t.CSET_UTF8
                    yield Entry(Link(path, "object", target, charset), link.path, tensor)
                yield from further_name(link, link.path)
            elif link.kind == "hard" and link.target in tensors:
                yield from further_name(link, link.target)
            else:
                yield Entry(link, link.target if link.kind == "hard" else link.path)

    def _with_soft_links_mended(self, entries: list[Entry]) -> Iterator[Entry]:
        """One that led to a tensor follows it to its new name, or goes with it."""
        led_to = self.original.other_names()
        leads_to = linked_names((entry.link for entry in entries), set(map(decode, self.new_paths.values())))
        for entry in entries:
            name = decode(entry.link.path)
            if entry.link.kind != "soft" or name not in led_to:
                yield entry
            elif (new := self.new_paths.get(encode(led_to[name]))) not in (None, entry.link.path):
                assert new
                is_right = leads_to.get(name) == decode(new)
                yield entry if is_right else replace(entry, link=replace(entry.link, target=ROOT + new))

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


def emptied_groups(arrangement: Arrangement) -> list[str]:
    """A note, if there are any."""
    names = list(map(decode, arrangement.empty_groups))
    return [f"groups that are now empty stay for their attributes or links: {some_of(names, 3)}"] if names else []
