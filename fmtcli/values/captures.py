"""Patterns that capture parts of a tensor's name, and the templates that make new names from those parts."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterator
from functools import lru_cache

from fmtcli.errors import FmtError
from fmtcli.immutable import immutable
from fmtcli.limits import MAX_CAPTURES

Captures = dict[str, str]
_BRACES = re.compile(r"\{\{|\}\}|\{(?P<name>[^\W\d]\w*)(?:(?P<any>\*)|(?P<added>[-+][0-9]{1,9}))?\}|[{}]")
_WILDCARD = re.compile(r"(\*+|\?|\[!?\]?[^]]*\])")
_SEPARATOR = re.compile(r"[/.]|\Z")
_MOST_TRIES = 2000  # for one name; only a pattern that repeats a capture can need more than a few for each character


@immutable()
class _Capture:
    name: str  # "" for a wildcard
    crosses_separators: bool
    added: int | None = None


def number_in(captures: Captures, name: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", captures[name]):
        raise FmtError(f"{{{name}}} must capture a number, not '{captures[name]}'")
    return int(captures[name])


class Template:
    """
    >>> Template("{p}.{n+1}.{{qkv}}").filled({"p": "layers", "n": "9"})
    'layers.10.{qkv}'
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.pieces: list[str | _Capture] = []
        end = 0
        for match in _BRACES.finditer(text):
            if len(match[0]) == 1:
                raise FmtError(f"'{text}' has a stray brace; write {{name}} or {{name*}}, and {{{{ or }}}} for a brace")
            added = int(match["added"]) if match["added"] else None
            self.pieces.append(text[end : match.start()])
            self.pieces.append(_Capture(match["name"], bool(match["any"]), added) if match["name"] else match[0][0])
            end = match.end()
        self.pieces.append(text[end:])
        self.names = {piece.name for piece in self.pieces if isinstance(piece, _Capture)}

    def filled(self, captures: Captures) -> str:
        return "".join(piece if isinstance(piece, str) else _text_of(piece, captures) for piece in self.pieces)


def _text_of(capture: _Capture, captures: Captures) -> str:
    text = captures[capture.name]
    if capture.added is None:
        return text
    number = number_in(captures, capture.name) + capture.added
    if number < 0:
        raise FmtError(f"{{{capture.name}{capture.added:+}}} would be {number}, as {{{capture.name}}} is {text}")
    return str(number).zfill(len(text) if text.startswith("0") else 0)


@immutable()
class _Set:
    """Brackets are a set of characters, or else stand for themselves, as in `w[0]`."""

    text: str

    def ends(self, name: str, at: int) -> Iterator[int]:
        if name.startswith(self.text, at):
            yield at + len(self.text)
        if fnmatch.fnmatchcase(name[at : at + 1], self.text):
            yield at + 1


class CapturingPattern(Template):
    """A glob with captures, each of which takes as much as it can. `glob` matches at least as many names.

    A regular expression would try every way to share a name among the captures. Here, no end of one is tried twice.

    >>> CapturingPattern("{p*}.fc{n}.*").captures("a.b.fc12.weight")
    {'p': 'a.b', 'n': '12'}
    """

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.glob = "".join(_WILDCARD.sub("*", piece) if isinstance(piece, str) else "*" for piece in self.pieces)
        if self.glob.count("*") > MAX_CAPTURES:
            raise FmtError(f"'{text}' is past the limit of {MAX_CAPTURES} captures and wildcards")
        self._tokens: list[str | _Set | _Capture] = []
        for piece in self.pieces:
            if isinstance(piece, _Capture) and piece.added is not None:
                raise FmtError(f"'{text}' is a pattern, and only a new name can add to a number")
            self._tokens += map(_token, filter(None, _WILDCARD.split(piece))) if isinstance(piece, str) else [piece]
        self._texts = [token for token in reversed(self._tokens) if isinstance(token, str)]
        names = [token.name if isinstance(token, _Capture) else "" for token in self._tokens]
        self._repeats = [bool(name) and name in names[:number] for number, name in enumerate(names)]
        # For each token, the earlier captures that a later one must equal.
        self._bound = [sorted(set(names[:number]) & set(names[number:]) - {""}) for number in range(len(names))]
        self._has_memory = [not (name and name in names[number + 1 :]) for number, name in enumerate(names)]

    def captures(self, name: str) -> Captures | None:
        """None if the pattern does not match."""
        for text in self._texts:
            if text not in name:  # as for most names
                return None
        found: Captures = {}
        if not self._matches(name, 0, 0, found, {}):
            return None
        found.pop("", None)
        return found

    def needs_star(self, name: str) -> str | None:
        """A capture that keeps the pattern from matching a name, only because it stops at a separator."""
        for capture in sorted(self.names):
            wider = self.text.replace(f"{{{capture}}}", f"{{{capture}*}}")
            if (
                wider != self.text
                and fnmatch.fnmatchcase(name, self.glob)
                and _pattern(wider).captures(name) is not None
            ):
                return capture if self.captures(name) is None else None
        return None

    def _matches(self, name: str, number: int, at: int, found: Captures, tried: dict[object, int]) -> bool:
        """Whether the tokens from `number` on match the name from `at` on."""
        if number == len(self._tokens):
            return at == len(name)
        token = self._tokens[number]
        if isinstance(token, _Set):
            return any(self._matches(name, number + 1, end, found, tried) for end in token.ends(name, at))
        if isinstance(token, str) or self._repeats[number]:
            text = token if isinstance(token, str) else found[token.name]
            return name.startswith(text, at) and self._matches(name, number + 1, at + len(text), found, tried)
        limit = len(name) if token.crosses_separators else _SEPARATOR.search(name, at).start()  # type: ignore[union-attr]
        key = (number, limit, None if self._has_memory[number] else at, *(found[each] for each in self._bound[number]))
        last = tried.get(key, limit + 1) - 1
        tried[key] = min(at, last + 1)
        if len(tried) > _MOST_TRIES + MAX_CAPTURES * len(name):
            raise FmtError(f"'{self.text}' can match '{name[:200]}' in too many ways; put text between its captures")
        for end in self._ends(name, number + 1, at, last):
            found[token.name] = name[at:end]
            if self._matches(name, number + 1, end, found, tried):
                return True
        return False

    def _ends(self, name: str, following: int, first: int, last: int) -> Iterator[int]:
        """Where a capture may end, the last place first."""
        if following == len(self._tokens):
            yield from [last] if first <= last == len(name) else []
        elif isinstance(text := self._tokens[following], str):
            while first <= last and (last := name.rfind(text, first, last + len(text))) >= 0:
                yield last
                last -= 1
        else:
            yield from range(last, first - 1, -1)


_pattern = lru_cache(maxsize=64)(CapturingPattern)


def _token(word: str) -> str | _Set | _Capture:
    if not _WILDCARD.fullmatch(word):
        return word
    return _Capture("", True) if word.startswith("*") else _Set(word)
