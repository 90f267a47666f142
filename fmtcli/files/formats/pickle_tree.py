"""Finds the tensors in a pickle's tree, and names each by its path."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Generic, TypeVar

from fmtcli.errors import FmtError, about
from fmtcli.files.container import check_count
from fmtcli.files.encodings.pickle import DICT, Name, Object, text_of
from fmtcli.files.formats.pickled_numpy import byte_string_of, scalar_of
from fmtcli.limits import MAX_HEADER_BYTES, MAX_NESTING, MAX_PICKLE_STEPS

Leaf = TypeVar("Leaf")
Path = tuple[str, ...]
Children = Iterator[tuple[Any, Any]]  # keys and values

NAMELESS = "its key in a dict is an object that gives no name, such as a tensor; save it under a text instead"
_DICTS = (DICT, "collections.OrderedDict")
_MODULE_PARTS = ("_parameters", "_buffers", "_modules")  # state_dict() leaves these words out of its names
_REPEATS = "_flat_weights"  # a recurrent layer's list of its own parameters
_NOTHING = object()  # in place of an entry that is passed over in silence, but counts as a step
_MOST_OTHERS = 10_000  # they are only for a note
_KEY_LEVELS = 6
_KEY_BYTES = 4096


@dataclass
class Contents(Generic[Leaf]):
    tensors: list[tuple[str, Leaf]] = field(default_factory=list)  # the root's name is empty
    others: list[str] = field(default_factory=list)  # the outermost entries that hold no tensor
    nameless: set[str] = field(default_factory=set)  # names that rest on a position, so that they cannot be trusted
    is_flat: bool = True  # whether the root is a dict that has each tensor under its name
    is_lone: bool = False  # whether the root is a tensor


def _is_dict(value: Any) -> bool:
    return isinstance(value, Object) and value.maker in _DICTS


def _as_loaded(value: Any) -> Any:
    """What a few well-known calls would return, where that has other paths than their arguments."""
    if not isinstance(value, Object):
        return value
    match value.maker, value.arguments:
        case "torch.jit._pickle.restore_type_tag" | "torch.jit._pickle.build_tensorlist", (inner, *_):
            return inner
        case "collections.Counter", (inner,):
            return inner
        case "torch.fx.graph_module.reduce_graph_module", (body, *_):
            return Object(value.maker, state=body)
        case "torch._dynamo.eval_frame.OptimizedModule", (module, *_):
            return Object(value.maker, state=Object(DICT, entries=["_orig_mod", module]))
        case maker, _ if maker.endswith(".multiarray._reconstruct") and isinstance(value.state, tuple):
            return value.state[-1] if value.state else value  # the elements of NumPy's array of objects
    return value


def _entries(owner: Object) -> Children:
    if _is_dict(owner) and owner.arguments and isinstance(owner.arguments[0], list):  # as Python 2 saved one
        for pair in owner.arguments[0]:
            if not isinstance(pair, list | tuple) or len(pair) != 2:
                raise FmtError("its pickle is damaged: an entry of a dict is not a key and a value")
            yield pair[0], pair[1]
    yield from owner.pairs


def _attributes(state: Any) -> Children:
    """An object's state is mostly a dict. With slots it is two, and a class may choose anything else."""
    parts = state if isinstance(state, tuple) and len(state) == 2 else (state,)
    if not all(part is None or _is_dict(part) for part in parts):
        yield "state", state
        return
    for part in filter(None, parts):
        for key, value in _entries(part):
            if key in _MODULE_PARTS and isinstance(value, Object) and (_is_dict(value) or value.entries):
                yield key, _NOTHING
                yield from _entries(value)
            else:
                yield key, _NOTHING if key == _REPEATS and f"{_REPEATS}_names" in part.first_keys else value


def _children(value: Any) -> Children:
    if isinstance(value, list | tuple):
        yield from enumerate(value)
        return
    yield from _entries(value)
    known = {id(entry) for entry in value.entries or ()}  # a subclass of dict may have its entries twice
    positional = () if _is_dict(value) else [*(value.items or ()), *value.arguments]
    for key, item in chain(enumerate(positional), _attributes(value.state)):
        is_bookkeeping = isinstance(item, Name) or (key == "_metadata" and _is_dict(value))  # state_dict()'s versions
        yield key, _NOTHING if is_bookkeeping or id(item) in known else item


def _is_module(value: Any) -> bool:
    state = value.state if isinstance(value, Object) else None
    return isinstance(state, Object) and "_modules" in state.first_keys


class _NoName(Exception):
    pass


class _Walk(Generic[Leaf]):
    def __init__(self, leaf_of: Callable[[Any], Leaf | None], state_of: Callable[[Leaf], Any]) -> None:
        self.contents: Contents[Leaf] = Contents()
        self._leaf_of, self._state_of = leaf_of, state_of
        self._others: list[Path] = []
        self._leaves: dict[int, Leaf] = {}  # a tensor may be met many times
        self._open: set[int] = set()  # what the walk is inside
        self._closed: set[int] = set()  # what is not entered again
        self._steps = self._name_bytes = self._cycles = 0

    def _count_bytes(self, count: int) -> None:
        self._name_bytes += count
        if self._name_bytes > MAX_HEADER_BYTES:
            raise FmtError(f"its tensors' names are past the limit of {MAX_HEADER_BYTES:,} bytes")

    def _name(self, path: Path) -> str:
        self._count_bytes(sum(map(len, path)) + len(path))
        return ".".join(path)

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > MAX_PICKLE_STEPS:
            raise FmtError(
                f"its pickle is past the limit of {MAX_PICKLE_STEPS:,} entries, counting each use of a shared entry"
            )

    def _key(self, key: Any, levels: int = _KEY_LEVELS) -> str:
        """Much as Python prints it: `3`, `(0, 1)`, `Part(2)` for a member of an enum."""
        self._count_step()
        if isinstance(key, str) and levels == _KEY_LEVELS:
            return key
        if key is None or isinstance(key, float) or (isinstance(key, int) and key.bit_length() <= 256):
            return str(key)
        text = self._long_key(key, levels)
        self._count_bytes(len(text))
        return text

    def _long_key(self, key: Any, levels: int) -> str:
        def listed(items: Iterable[Any]) -> list[str]:
            if not levels:
                raise _NoName
            return [self._key(item, levels - 1) for item in items]

        if (text := text_of(key)) is not None:
            return text
        if (scalar := scalar_of(key)) is not None:
            return str(scalar)
        if (string := byte_string_of(key)) and (data := string.short(_KEY_BYTES)) is not None:
            return data.decode(errors="backslashreplace")
        match key:
            case Name(text):
                return text.rpartition(".")[2]
            case tuple():
                return f"({', '.join(listed(key))})"
            case list():  # a frozen set, whose order means nothing
                return f"{{{', '.join(sorted(listed(key)))}}}"
            case Object("builtins.getattr" | "__builtin__.getattr", arguments):
                return ".".join(listed(arguments))
            case Object(maker, arguments, None, None, None) if arguments and not self._leaf_of(key):
                return f"{maker.rpartition('.')[2]}({', '.join(listed(arguments))})"
        raise _NoName

    def run(self, root: Any) -> Contents[Leaf]:
        self._visit(root, (), True)
        self.contents.others = [".".join(key[:100] for key in path) for path in self._others]
        self.contents.is_flat &= _is_dict(root)
        self.contents.is_lone = id(root) in self._leaves
        return self.contents

    def _visit(self, value: Any, path: Path, is_named: bool) -> bool:
        """Whether it is or holds a tensor."""
        try:
            leaf = self._leaves.get(id(value)) or self._leaf_of(value)
        except FmtError:
            with about(f"tensor '{self._name(path)}'"):
                raise
        if leaf:
            self._leaves[id(value)] = leaf
            self.contents.tensors.append((name := self._name(path), leaf))
            check_count(len(self.contents.tensors))
            self.contents.is_flat &= len(path) == 1
            if not is_named:
                self.contents.nameless.add(name)
            if (state := self._state_of(leaf)) is not None and id(value) not in self._open:
                self._enter(value, _attributes(state), path, is_named)
            return True
        loaded = _as_loaded(value)
        if id(value) in self._open:
            self._cycles += 1
            return False
        if not isinstance(loaded, list | tuple | Object) or id(value) in self._closed:
            return False
        is_container = not isinstance(loaded, Object) or _is_dict(loaded) or bool(loaded.entries or loaded.items)
        others_before, cycles_before = len(self._others), self._cycles
        holds_tensors = self._enter(value, _children(loaded), path, is_named, notes_others=is_container)
        if path and not holds_tensors:  # the note names this entry, and not each part of it
            del self._others[others_before:]
        # What is shared has its tensors under each of its names, as in state_dict(). But objects that point at each
        # other have endless names, and are entered once.
        if not holds_tensors or not (is_container or _is_module(loaded) or self._cycles == cycles_before):
            self._closed.add(id(value))
        return holds_tensors

    def _enter(self, owner: Any, children: Children, path: Path, is_named: bool, notes_others: bool = True) -> bool:
        if len(path) >= MAX_NESTING:
            raise FmtError(f"its pickle is nested past the limit of {MAX_NESTING} levels")
        self._open.add(id(owner))
        holds_tensors = False
        for position, (key, child) in enumerate(children):
            try:
                word, has_name = self._key(key), is_named
            except _NoName:
                word, has_name = str(position), False
            if self._visit(child, (*path, word), has_name):
                holds_tensors = True
            elif notes_others and child is not _NOTHING and len(self._others) < _MOST_OTHERS:
                self._others.append((*path, word))
        self._open.remove(id(owner))
        return holds_tensors


def contents_of(
    root: Any, leaf_of: Callable[[Any], Leaf | None], state_of: Callable[[Leaf], Any] = lambda _: None
) -> Contents[Leaf]:
    """`leaf_of` gives the tensor that a value stands for, and `state_of` a tensor's attributes, which may hold more."""
    return _Walk(leaf_of, state_of).run(root)
