"""Shapes, indices and permutations as people type and paste them."""

import re
import unicodedata
from collections.abc import Iterable

from fmtcli.errors import FmtError
from fmtcli.index.sizes import UNKNOWN, Shape, check_extent
from fmtcli.text import whole_number

_BRACKETED = re.compile(r"(?:torch\.Size|TensorShape)?\((.*)\)|\[(.*)\]|\{(.*)\}", re.DOTALL)
_SEPARATOR = re.compile("[,;_xX*\N{MULTIPLICATION SIGN}\N{IDEOGRAPHIC COMMA}]")
_LONGEST_TEXT = 2000


def _words(text: str, what: str) -> list[str]:
    if len(text) > _LONGEST_TEXT:
        raise FmtError(f"the {what} is past the limit of {_LONGEST_TEXT} characters")
    inner = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").strip()  # NFKC: full-width forms
    if not inner:
        raise FmtError(f"the {what} is empty; a scalar's is written ()")
    inner = bare = re.sub("[\"']", " ", inner).strip()
    while match := _BRACKETED.fullmatch(inner):
        inner = match[match.lastindex or 0].strip()
    if inner != bare or inner.count(",") == 1:  # as in (3,); elsewhere a last comma may be a lost size
        inner = inner.removesuffix(",")
    parts = _SEPARATOR.split(inner) if inner else []
    words = [word for part in parts for word in part.split() or [""]]
    for word in words:
        if re.fullmatch(r"0\d+", word):  # 1,024 is more likely one number than two
            raise FmtError(f"'{word}' in the {what} '{text}' has a leading zero; write no thousands separators")
        if not re.fullmatch(r"-?\d{1,30}|\?|None", word):
            raise FmtError(f"cannot read '{text}' as a {what}; write whole numbers with commas between them")
    return words


def parse_numbers(value: object, what: str) -> Shape:
    """Whole numbers from text, a sequence or one number. `?` and None give -1.

    >>> parse_numbers("torch.Size([1, 3])", "shape"), parse_numbers("?x3", "shape"), parse_numbers("()", "shape")
    ((1, 3), (-1, 3), ())
    """
    items: Iterable[object]
    if value is None:
        raise FmtError(f"the {what} is None; give whole numbers")
    if isinstance(value, str):
        items = (None if word in ("?", "None") else word for word in _words(value, what))
    else:
        items = value if isinstance(value, Iterable) else [value]
    endless = 10**30  # sizes past the real limit get its own message
    return tuple(
        UNKNOWN if item is None else whole_number(f"each number of the {what}", item, -endless, endless)
        for item in items
    )


def parse_shape(value: object, *, unknown_allowed: bool = False) -> Shape:
    shape = parse_numbers(value, "shape")
    for size in shape:
        if size < UNKNOWN:
            raise FmtError(f"{size} is not a size; an unknown size is written -1 or ?")
        if size == UNKNOWN and not unknown_allowed:
            raise FmtError("every size must be known here; replace -1 or ? with the real size")
    check_extent(shape)
    return shape
