"""Patterns that capture parts of a tensor's name, and the templates that make new names from those parts."""

from __future__ import annotations

import fnmatch
import re
from functools import cached_property
from typing import NamedTuple

from fmtcli.errors import FmtError
from fmtcli.jobs.names import names_of
from fmtcli.limits import MAX_CAPTURES
from fmtcli.tensors.tensor import Tensor

Captures = dict[str, str]
_BRACES = re.compile(r"\{\{|\}\}|\{(?P<name>[^\W\d]\w*)(?P<any>\*?)\}|[{}]")
_WILDCARD = re.compile(r"(\*+|\?|\[!?\]?[^]]*\])")


class _Capture(NamedTuple):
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
