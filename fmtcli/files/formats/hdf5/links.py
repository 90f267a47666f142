"""Every link in a file, and the further names that links give to tensors.

No link is followed. `visit` would miss soft links and second names.
"""

import posixpath
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Literal

from h5py import h5, h5g, h5l, h5o, h5p

from fmtcli.errors import FmtError
from fmtcli.files.container import check_count
from fmtcli.files.formats.hdf5.library import Id, decode
from fmtcli.immutable import immutable
from fmtcli.limits import MAX_HDF5_PATH_BYTES

ROOT = b"/"

_MOST_SOFT_LINKS = 16  # in a row, as in the HDF5 library


@immutable()
class Link:
    path: bytes
    # "hard" is a further name of an object listed earlier. Only the program that made a "custom" link can follow it.
    kind: Literal["object", "hard", "soft", "external", "custom"]
    target: Any  # the object's address, its first path, a path, or a file and a path
    charset: int


def _names(group: Id) -> list[bytes]:
    names: list[bytes] = []
    in_order = group.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED
    group.links.iterate(names.append, idx_type=h5.INDEX_CRT_ORDER if in_order else h5.INDEX_NAME)
    return names


def walk(file: Id) -> Iterator[tuple[Link, Id]]:
    """Each link, after that of its group, with the object if this is its first name."""
    root = h5o.open(file, ROOT)
    first_paths = {h5o.get_info(root).addr: ROOT}
    waiting = deque([(b"", root)])
    count = 0
    while waiting:
        prefix, group = waiting.popleft()
        for name in _names(group):
            path, info = prefix + name, group.links.get_info(name)
            check_count(count := count + 1)
            if len(path) > MAX_HDF5_PATH_BYTES:
                raise FmtError(f"a path in it is past the limit of {MAX_HDF5_PATH_BYTES:,} bytes")
            if b"/" in name:  # opening it would go through another link
                raise FmtError(f"it is damaged: the name of '{decode(path)}' holds a slash")
            if info.type not in (h5l.TYPE_HARD, h5l.TYPE_SOFT, h5l.TYPE_EXTERNAL):
                yield Link(path, "custom", None, info.cset), None
            elif info.type != h5l.TYPE_HARD:
                kind: Any = "soft" if info.type == h5l.TYPE_SOFT else "external"
                yield Link(path, kind, group.links.get_val(name), info.cset), None
            elif info.u in first_paths:
                yield Link(path, "hard", first_paths[info.u], info.cset), None
            else:
                first_paths[info.u] = path
                found = h5o.open(group, name)
                yield Link(path, "object", info.u, info.cset), found
                if isinstance(found, h5g.GroupID):
                    waiting.append((path + b"/", found))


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
