"""Finds the tensors in a pickle's tree, and names each by its path."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from fmtcli.errors import FmtError, about
from fmtcli.files.container import check_count
from fmtcli.files.encodings.pickle import DICT, Object
from fmtcli.files.formats.pytorch.views import TorchView, view_of
from fmtcli.limits import MAX_HEADER_BYTES, MAX_NESTING, MAX_PICKLE_STEPS, MAX_SIZE

Path = tuple[str, ...]
_DICTS = (DICT, "collections.OrderedDict")
_MODULE_PARTS = ("_parameters", "_buffers", "_modules")  # state_dict() leaves these words out of its names
_MOST_OTHERS = 10_000  # they are only for a warning


@dataclass
class Contents:
    tensors: list[tuple[str, TorchView]] = field(default_factory=list)  # the root's name is empty
    others: list[str] = field(default_factory=list)  # the outermost entries that hold no tensor
    classes: dict[str, None] = field(default_factory=dict)  # of the objects that hold tensors


def _key(key: Any, position: int) -> str:
    """A key that has no short text, such as an object, goes by its position."""
    if isinstance(key, str):
        return key
    if key is None or isinstance(key, float) or (isinstance(key, int) and abs(key) <= MAX_SIZE):
        return str(key)
    return str(position)


def _entries(owner: Object) -> Iterator[tuple[str, Any]]:
    return ((_key(key, position), value) for position, (key, value) in enumerate(owner.pairs))


def _attributes(state: Any) -> Iterator[tuple[str, Any]]:
    """An object's state is mostly a dict. With slots it is two, and a class may choose anything else."""
    parts = state if isinstance(state, tuple) and len(state) == 2 else (state,)
    if not all(part is None or (isinstance(part, Object) and part.maker in _DICTS) for part in parts):
        yield "state", state
        return
    for part in filter(None, parts):
        for key, value in _entries(part):
            if key not in _MODULE_PARTS:
                yield key, value
                continue
            yield key, None  # so that the walk counts a step, even if the part is empty
            if isinstance(value, Object):
                yield from _entries(value)


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple):
        yield from ((str(position), item) for position, item in enumerate(value))
    elif isinstance(value, Object):
        yield from _entries(value)
        yield from _children([*value.arguments, *(value.items or ())])
        # A dict's own attributes are state_dict()'s version numbers, or its entries again.
        if value.maker not in _DICTS:
            known = {id(entry) for entry in value.entries or ()}
            for key, item in _attributes(value.state):
                yield key, None if id(item) in known else item


def _is_module(value: Any) -> bool:
    state = value.state if isinstance(value, Object) else None
    return isinstance(state, Object) and "_modules" in state.first_keys


class _Walk:
    def __init__(self) -> None:
        self.contents = Contents()
        self._others: list[Path] = []
        self._views: dict[int, TorchView] = {}  # a tensor may be met many times
        self._closed: set[int] = set()  # what is not entered again
        self._steps = self._name_bytes = 0

    def _name(self, path: Path) -> str:
        self._name_bytes += sum(map(len, path)) + len(path)
        if self._name_bytes > MAX_HEADER_BYTES:
            raise FmtError(f"its tensors' names are past the limit of {MAX_HEADER_BYTES:,} bytes")
        return ".".join(path)

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > MAX_PICKLE_STEPS:
            raise FmtError(
                f"its pickle is past the limit of {MAX_PICKLE_STEPS:,} entries, counting each use of a shared entry"
            )

    def run(self, root: Any) -> Contents:
        self._visit(root, ())
        self.contents.others = [".".join(key[:100] for key in path) for path in self._others]
        return self.contents

    def _visit(self, value: Any, path: Path) -> bool:
        """Whether it is or holds a tensor."""
        try:
            view = self._views.get(id(value)) or view_of(value)
        except FmtError:
            with about(f"tensor '{self._name(path)}'"):
                raise
        if view:
            self._views[id(value)] = view
            self.contents.tensors.append((self._name(path), view))
            check_count(len(self.contents.tensors))
            return True
        if not isinstance(value, list | tuple | Object) or id(value) in self._closed:
            return False
        if len(path) >= MAX_NESTING:
            raise FmtError(f"its pickle is nested past the limit of {MAX_NESTING} levels")
        self._closed.add(id(value))
        is_container = not isinstance(value, Object) or value.maker in _DICTS
        others_before, holds_tensors = len(self._others), False
        for key, child in _children(value):
            self._count_step()
            if self._visit(child, (*path, key)):
                holds_tensors = True
            elif is_container and len(self._others) < _MOST_OTHERS:
                self._others.append((*path, key))
        if path and not (holds_tensors and is_container):  # the warning names this entry, and not each part of it
            del self._others[others_before:]
        if holds_tensors and isinstance(value, Object) and not is_container:
            self.contents.classes[value.maker] = None
        # A container or a layer that is shared has its tensors under each of its names, as in state_dict(). Other
        # objects point at each other freely, and are entered once.
        if holds_tensors and (is_container or _is_module(value)):
            self._closed.remove(id(value))
        return holds_tensors


def contents_of(root: Any) -> Contents:
    return _Walk().run(root)
