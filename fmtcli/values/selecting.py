"""Chooses tensors by name: by globs, and by patterns that capture parts of a name for a new one."""

from __future__ import annotations

import fnmatch
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from fmtcli.errors import FmtError, suggestion
from fmtcli.immutable import immutable
from fmtcli.limits import MAX_CAPTURES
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

    def apply(self, tensors: Sequence[Tensor], log: Log) -> list[Tensor]:
        wanted = matching(tensors, self.wanted, flag("tensor"), log, must_exist=True)
        excluded = matching(tensors, self.excluded, flag("exclude"), log)
        return [each for each in tensors if (not self.wanted or each.name in wanted) and each.name not in excluded]


def matching(
    tensors: Sequence[Tensor], patterns: Sequence[str], option: str, log: Log, must_exist: bool = False
) -> set[str]:
    """The names of the tensors that any pattern matches. One that is some tensor's name is no glob."""
    if not patterns:
        return set()
    by_name = {name: tensor.name for tensor in tensors for name in names_of(tensor)}
    by_name |= {tensor.name: tensor.name for tensor in tensors}  # a real "/a" comes before the other spelling of "a"
    found: set[str] = set()
    for pattern in patterns:
        if pattern in by_name:
            found.add(by_name[pattern])
        elif hits := {tensor.name for tensor in tensors if matches(names_of(tensor), pattern)}:
            found |= hits
        elif must_exist and not _is_glob(pattern):
            nearest = suggestion(pattern, (tensor.name for tensor in tensors[:5000]))
            raise FmtError(f"it has no tensor '{pattern}'{nearest}; {command('inspect')} lists them")
        else:
            log.warn(f"{option} '{pattern}' matches no tensor")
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

    def matching(self, tensor: Tensor) -> list[int]:
        """The positions of the patterns that match, in order."""
        names = names_of(tensor)
        pieces = {piece for name in names for length in self._lengths for piece in _pieces(name, length)}
        likely = (position for piece in pieces & self._filed.keys() for position in self._filed[piece])
        return sorted(position for position in likely if matches(names, self._patterns[position]))


def _pieces(text: str, length: int) -> list[str]:
    return [text[start : start + length] for start in range(len(text) - length + 1)]


Captures = dict[str, str]
_BRACES = re.compile(r"\{\{|\}\}|\{(?P<name>[^\W\d]\w*)(?P<any>\*?)\}|[{}]")
_WILDCARD = re.compile(r"(\*+|\?|\[!?\]?[^]]*\])")


@immutable()
class _Capture:
    name: str
    crosses_separators: bool


class Template:
    """
    >>> Template("{p}.{{qkv}}").filled({"p": "layer0"})
    'layer0.{qkv}'
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.pieces: list[str | _Capture] = []
        end = 0
        for match in _BRACES.finditer(text):
            if len(match[0]) == 1:
                raise FmtError(f"'{text}' has a stray brace; write {{name}} or {{name*}}, and {{{{ or }}}} for a brace")
            self.pieces.append(text[end : match.start()])
            self.pieces.append(_Capture(match["name"], bool(match["any"])) if match["name"] else match[0][0])
            end = match.end()
        self.pieces.append(text[end:])
        self.names = {piece.name for piece in self.pieces if isinstance(piece, _Capture)}

    def filled(self, captures: Captures) -> str:
        return "".join(piece if isinstance(piece, str) else captures[piece.name] for piece in self.pieces)


class CapturingPattern(Template):
    """A glob with captures. `glob` matches at least as much, and is quicker to fail.

    >>> CapturingPattern("{p*}.fc{n}.*").captures(Tensor("a.b.fc12.weight", None, ()))
    {'p': 'a.b', 'n': '12'}
    """

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.glob = "".join(_WILDCARD.sub("*", piece) if isinstance(piece, str) else "*" for piece in self.pieces)
        if self.glob.count("*") > MAX_CAPTURES:
            raise FmtError(f"'{text}' is past the limit of {MAX_CAPTURES} captures and wildcards")

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        parts, seen = [], set()
        for piece in self.pieces:
            if isinstance(piece, str):
                parts += [_translated(word) for word in _WILDCARD.split(piece)]
            elif piece.name in seen:
                parts.append(f"(?P={piece.name})")
            else:
                parts.append(f"(?P<{piece.name}>{'.' if piece.crosses_separators else '[^/.]'}*)")
                seen.add(piece.name)
        return re.compile("".join(parts), re.DOTALL)

    def captures(self, tensor: Tensor) -> Captures | None:
        """None if the pattern does not match."""
        match = next(filter(None, map(self._regex.fullmatch, names_of(tensor))), None)
        return match.groupdict() if match else None


def _translated(word: str) -> str:
    """Brackets are a set of characters, or else stand for themselves, as in `w[0]`."""
    if not _WILDCARD.fullmatch(word):
        return re.escape(word)
    return f"(?:{re.escape(word)}|{fnmatch.translate(word)[:-2]})"  # without the anchor at its end
