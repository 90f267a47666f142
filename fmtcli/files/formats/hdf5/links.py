"""The further names that hard and soft links give to a file's tensors."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable

from fmtcli.files.container import check_count
from fmtcli.files.formats.hdf5.library import decode
from fmtcli.files.formats.hdf5.tree import Link

_MOST_SOFT_LINKS = 16  # in a row, as in the HDF5 library


def _resolved(path: str, targets: dict[str, str]) -> str | None:
    """The first name of what a path leads to, which may not exist. None if it goes round."""
    place, waiting, followed = "", path.split("/")[::-1], 0
    while waiting:
        if (part := waiting.pop()) not in ("", "."):
            place = posixpath.join(place, part)
        if place in targets:
            if (followed := followed + 1) > _MOST_SOFT_LINKS:
                return None
            place, waiting = "", waiting + targets[place].split("/")[::-1]
    return place


def linked_names(links: Iterable[Link], tensors: Collection[str]) -> dict[str, str]:
    """Each path through a link to a tensor, with that tensor's name. No path passes a group twice."""
    children: dict[str, list[str]] = defaultdict(list)
    targets: dict[str, str] = {}
    for link in links:
        path = decode(link.path)
        children[posixpath.dirname(path)].append(path)
        if link.kind in ("hard", "soft"):
            start = posixpath.dirname(path) if link.kind == "soft" else ""
            targets[path] = posixpath.join(start, decode(link.target))
    leads_to = {path: _resolved(path, targets) for path in targets}
    found, visits = {}, 0
    waiting = [("", "", frozenset([""]))] if targets else []
    while waiting:
        prefix, group, passed = waiting.pop()
        for child in children.get(group, ()):
            check_count(visits := visits + 1)
            name, first = prefix + posixpath.basename(child), leads_to.get(child, child)
            if first and first in tensors and name != first:
                found[name] = first
            elif first in children and first not in passed:
                waiting.append((name + "/", first, passed | {first}))
    return found
