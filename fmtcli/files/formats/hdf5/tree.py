"""Lists every link in a file without following any. `visit` would miss soft links and second names."""

from collections import deque
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from h5py import h5, h5g, h5l, h5o, h5p

from fmtcli.errors import FmtError
from fmtcli.files.container import check_count
from fmtcli.files.formats.hdf5.library import Id, decode
from fmtcli.limits import MAX_HDF5_PATH_BYTES

ROOT = b"/"


class Link(NamedTuple):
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
