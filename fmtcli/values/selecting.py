"""Chooses tensors by their names, or by globs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase

from fmtcli.errors import FmtError, suggestion
from fmtcli.immutable import immutable
from fmtcli.log import Log
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import command, flag


def names_of(tensor: Tensor) -> tuple[str, ...]:
    """HDF5's tools show paths with a leading slash, so that spelling counts too."""
    names = (tensor.name, *tensor.aliases)
    return (*names, *("/" + name for name in names))


def _is_glob(pattern: str) -> bool:
    return any(special in pattern for special in "*?[")


def as_patterns(given: str | Iterable[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


@immutable()
class NameFilter:
    """--tensor and --exclude."""

    wanted: Sequence[str] = ()
    excluded: Sequence[str] = ()

    @classmethod
    def of(cls, tensor: str | Iterable[str] | None, exclude: str | Iterable[str] | None) -> NameFilter:
        return cls(as_patterns(tensor), as_patterns(exclude))

    def apply(self, tensors: Sequence[Tensor], log: Log, idle: Idle | None = None) -> list[Tensor]:
        """Where nothing is written, there is no `idle`, and a needless --exclude gets only a warning."""
        wanted = matching(tensors, self.wanted, flag("tensor"), idle or Idle())
        excluded = matching(tensors, self.excluded, flag("exclude"), idle or (lambda key, _: log.warn(key)))
        return [each for each in tensors if (not self.wanted or each.name in wanted) and each.name not in excluded]


class Idle:
    """Refuses a pattern, an option or a rule that does nothing. Among many files, each only gathers them."""

    def __init__(self, gathers: bool = False) -> None:
        self.gathers = gathers
        self.found: dict[str, str] = {}  # each message, under a key that is the same for every file

    def __call__(self, key: str, message: str) -> None:
        if not self.gathers:
            raise FmtError(message)
        self.found[key] = message

    def each(self, messages: Iterable[str]) -> None:
        for message in messages:
            self(message, message)


def matching(
    tensors: Sequence[Tensor], patterns: Sequence[str], option: str, on_no_match: Callable[[str, str], None]
) -> set[str]:
    """The names of the tensors that any pattern matches. One that is some tensor's name is no glob."""
    if not patterns:
        return set()
    by_name = {name: tensor.name for tensor in tensors for name in names_of(tensor)}
    by_name |= {tensor.name: tensor.name for tensor in tensors}  # a real "/a" comes before the other spelling of "a"
    found: set[str] = set()
    for pattern in patterns:
        said = f"{option} '{pattern}' matches no tensor"
        if pattern in by_name:
            found.add(by_name[pattern])
        elif hits := {tensor.name for tensor in tensors if matches(names_of(tensor), pattern)}:
            found |= hits
        elif _is_glob(pattern):
            on_no_match(said, f"{said}; {command('inspect')} lists their names")
        else:
            nearest = suggestion(pattern, (tensor.name for tensor in tensors[:5000]))
            on_no_match(said, f"it has no tensor '{pattern}'{nearest} for {option}; {command('inspect')} lists them")
    return found


def matches(names: tuple[str, ...], pattern: str) -> bool:
    """A pattern is a glob, or a name as it is, so that `w[0]` finds the tensor of that name."""
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


class PatternIndex:
    """Finds which of many patterns match a tensor, without trying them all.

    A name can match a glob only if it holds every piece of the glob's plain text. Each glob is filed under the piece
    that the fewest others have.
    """

    _PIECE = 6  # characters
    _FEW = 8  # patterns, which are quicker to try than to look up

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        pieces = [self._pieces_of_glob(pattern) for pattern in patterns]
        popularity = Counter(piece for own in pieces for piece in own)
        self._filed: dict[str, list[int]] = {}
        for position, own in enumerate(pieces):
            self._filed.setdefault(min(own, key=popularity.__getitem__, default=""), []).append(position)
        self._lengths = {len(piece) for piece in self._filed}

    def _pieces_of_glob(self, pattern: str) -> list[str]:
        texts = filter(None, re.split(r"[*?]|\[.*\]", pattern, flags=re.DOTALL))
        return [piece for text in texts for piece in _pieces(text, min(len(text), self._PIECE))]

    def likely(self, names: tuple[str, ...]) -> Sequence[int]:
        """The positions of the patterns that may match one of a tensor's names, in order."""
        if len(self._patterns) <= self._FEW:
            return range(len(self._patterns))
        pieces = {piece for name in names for length in self._lengths for piece in _pieces(name, length)}
        return sorted(position for piece in pieces & self._filed.keys() for position in self._filed[piece])


def _pieces(text: str, length: int) -> list[str]:
    return [text[start : start + length] for start in range(len(text) - length + 1)]
