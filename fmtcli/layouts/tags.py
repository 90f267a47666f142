"""The tags of oneDNN and TVM, such as nChw16c. Each is a short way to write a formula."""

import re
from collections import defaultdict

from fmtcli.errors import FmtError
from fmtcli.layouts.formula import Formula, Term, parse_formula

_TOKEN = re.compile(r"([0-9]{1,18})?([a-z])")
_MISNAMED = ("giohw2i8o16i2o", "giodhw2i8o16i2o")  # oneDNN 3.13 stores these with O outside I


def is_tag(word: str) -> bool:
    return bool(re.fullmatch("[A-Za-z0-9]*[0-9][A-Za-z]+", word)) and not _TOKEN.sub("", word.lower())


def _formula_text(tag: str) -> str:
    """A bare letter is the top digit of its axis. Of an axis's sized tokens, the rightmost runs fastest."""
    reached: dict[str, int] = defaultdict(lambda: 1)
    tokens = _TOKEN.findall(tag)
    inner = {}
    for position, (size, axis) in reversed(list(enumerate(tokens))):
        if size:
            inner[position] = Term(axis, reached[axis], int(size))
            reached[axis] *= int(size)
    return ",".join(str(inner.get(position, Term(axis, reached[axis]))) for position, (_, axis) in enumerate(tokens))


def parse_tag(tag: str) -> Formula:
    """
    >>> str(parse_tag("OIhw4i16o4i"))
    'o/16,i/16,h,w,i/4%4,o%16,i%4'
    """
    return parse_formula(_formula_text(tag.lower()))


def refuse_misnamed(tag: str) -> None:
    word = tag.lower()
    if word in _MISNAMED:
        raise FmtError(
            f"oneDNN 3.13 stores {tag} with O outside I, although the name says otherwise; "
            f"give {_formula_text('goi' + word[3:])} for what oneDNN stores, "
            f"or {_formula_text(word)} for what the name says"
        )
