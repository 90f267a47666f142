"""The language in which every layout is written, by the table and by users: `n,c/c0,h,w,c%c0`.

A formula lists the stored axes, outermost first. Each term is one digit of a logical index, and parentheses fuse terms
into one stored axis. A formula is sound if the digits of each axis chain, so that every element has one place.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from fmtcli.errors import FmtError, about
from fmtcli.immutable import immutable
from fmtcli.layouts.parameters import TILE_PARAMETERS
from fmtcli.limits import MAX_FORMULA_CHARACTERS, MAX_FORMULA_TERMS
from fmtcli.text import whole_number

BATCH = "..."  # any number of leading axes, left as they are
Number = int | str  # a size, or the name of the parameter that gives it

_NUMBER = "|".join((*TILE_PARAMETERS, "[0-9]{1,30}"))
_TERM = re.compile(f"([a-z])(?:/({_NUMBER}))?(?:%({_NUMBER}))?")


class Term(NamedTuple):
    """`axis / divisor % modulus`. The top digit of an axis has no modulus, and a whole axis is its own top digit."""

    axis: str
    divisor: Number = 1
    modulus: Number | None = None

    def __str__(self) -> str:
        divided = self.axis if self.divisor == 1 else f"{self.axis}/{self.divisor}"
        return divided if self.modulus is None else f"{divided}%{self.modulus}"

    @property
    def is_whole(self) -> bool:
        return self.divisor == 1 and self.modulus is None


class Digit(NamedTuple):
    """A term whose numbers are known."""

    axis: str
    divisor: int = 1
    modulus: int | None = None

    def __str__(self) -> str:
        return str(Term(*self))


@immutable()
class Formula:
    stored_axes: tuple[tuple[Term, ...], ...]  # the terms fused into each stored axis, leading axes aside
    has_batch: bool = False

    def __str__(self) -> str:
        """The canonical text."""
        return ",".join(self.spelled(str))

    def spelled(self, word: Callable[[Term], str]) -> list[str]:
        """Each stored axis as text, given the text of a term."""
        axes = [word(fused[0]) if len(fused) == 1 else f"({' '.join(map(word, fused))})" for fused in self.stored_axes]
        return [BATCH, *axes] if self.has_batch else axes

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return tuple(term for fused in self.stored_axes for term in fused)

    @cached_property
    def letters(self) -> str:
        """In the order in which they first appear."""
        return "".join(dict.fromkeys(term.axis for term in self.terms))

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        numbers = {number for term in self.terms for number in (term.divisor, term.modulus)}
        return tuple(name for name in TILE_PARAMETERS if name in numbers)

    @cached_property
    def has_tile(self) -> bool:
        return not all(term.is_whole for term in self.terms)

    @cached_property
    def only_permutes(self) -> bool:
        return not self.has_tile and len(self.terms) == len(self.stored_axes)

    def digits(self, values: Mapping[str, int]) -> tuple[tuple[Digit, ...], ...]:
        """The stored axes, with the value of each parameter in its place."""

        def known(number: Number) -> int:
            return values[number] if isinstance(number, str) else number

        def digit(term: Term) -> Digit:
            return Digit(term.axis, known(term.divisor), None if term.modulus is None else known(term.modulus))

        return tuple(tuple(map(digit, fused)) for fused in self.stored_axes)


def _number(text: str) -> Number:
    return text if text in TILE_PARAMETERS else whole_number("a divisor or a modulus", text)


def _term(text: str) -> Term:
    if text == BATCH:
        raise FmtError(f"{BATCH} stands for leading axes, so it comes only first")
    match = _TERM.fullmatch(text)
    if not match:
        raise FmtError(
            f"cannot read the term '{text}'; write x, x/D, x%M or x/D%M, where x is one letter, "
            "and D and M are whole numbers, c0 or m0"
        )
    axis, divisor, modulus = match.groups()
    return Term(axis, _number(divisor) if divisor else 1, _number(modulus) if modulus else None)


@lru_cache(maxsize=256)
def _stored_axis(text: str) -> tuple[Term, ...]:
    is_fused = text.startswith("(") and text.endswith(")")
    inner = text[1:-1] if is_fused else text
    if "(" in inner or ")" in inner:
        raise FmtError(f"cannot read '{text}'; parentheses hold one stored axis, with spaces between its terms")
    words = inner.split()
    if not words:
        raise FmtError("one of its stored axes is empty")
    if len(words) > 1 and not is_fused:
        raise FmtError(f"cannot read '{text}'; put commas between stored axes, or parentheses around fused terms")
    return tuple(map(_term, words))


def parse_formula(text: str, *, allows_diagonal: bool = False) -> Formula:
    """Read a formula and check it. A diagonal is a term that is repeated.

    >>> str(parse_formula("[N, C // 16, (H W), C % 16]"))
    'n,c/16,(h w),c%16'
    >>> parse_formula("m/128,k,m%32")
    Traceback (most recent call last):
    fmtcli.errors.FmtError: formula 'm/128,k,m%32': axis m lacks the digit m/32%4, so elements would be lost
    """
    if len(text) > MAX_FORMULA_CHARACTERS:
        raise FmtError(f"the formula is past the limit of {MAX_FORMULA_CHARACTERS} characters")
    with about(f"formula '{text.strip()}'"):
        plain = unicodedata.normalize("NFKC", text).lower().strip()  # NFKC: full-width forms, and the ellipsis
        if plain.startswith("[") and plain.endswith("]"):
            plain = plain[1:-1]
        plain = re.sub(r"\s*([/%])\s*", r"\1", plain.replace("//", "/"))
        parts = [part.strip() for part in plain.replace("\N{IDEOGRAPHIC COMMA}", ",").split(",")]
        has_batch = parts[0] == BATCH
        formula = Formula(tuple(map(_stored_axis, parts[1:] if has_batch else parts)), has_batch)
        if len(formula.terms) > MAX_FORMULA_TERMS:
            raise FmtError(f"its {len(formula.terms)} terms are past the limit of {MAX_FORMULA_TERMS}")
        terms = tuple(dict.fromkeys(formula.terms)) if allows_diagonal else formula.terms
        for axis in formula.letters:
            _check_axis(tuple(term for term in terms if term.axis == axis))
    return formula


@lru_cache(maxsize=256)  # the rows of the table share most of their axes, and every command parses them all
def _check_axis(terms: tuple[Term, ...]) -> None:
    """With c0 or m0 among them, whether the terms chain can depend on its value: `check_values` has the last word."""
    axis = terms[0].axis
    for term in terms:
        if terms.count(term) > 1:
            raise FmtError(f"axis {axis} has the term {term} twice, so elements would be doubled")
    formula = Formula((terms,))
    if not formula.parameters:
        _check_chain(formula.digits({})[0])
        return
    tops = [term for term in terms if term.modulus is None]
    if len(tops) > 1:
        raise _overlap(tops[0], tops[1])
    if not tops:
        raise _missing(axis, f"{axis}/{terms[0].modulus}" if len(terms) == 1 else "at its top, a term without %")
    if not any(term.divisor == 1 for term in terms):
        raise _missing(axis, f"{axis}%{tops[0].divisor}" if len(terms) == 1 else "at its bottom, a term without /")


def check_values(formula: Formula, values: Mapping[str, int]) -> None:
    """Check that a formula is sound with these values for its parameters."""
    digits = [digit for fused in formula.digits(values) for digit in fused]
    with about("with " + " and ".join(f"{name} = {values[name]}" for name in formula.parameters)):
        for axis in formula.letters:
            _check_chain([digit for digit in digits if digit.axis == axis])


def _missing(axis: str, digit: object) -> FmtError:
    return FmtError(f"axis {axis} lacks the digit {digit}, so elements would be lost")


def _overlap(first: Term | Digit, second: Term | Digit) -> FmtError:
    return FmtError(f"the terms {first} and {second} of axis {first.axis} overlap, so elements would be doubled")


def _check_chain(digits: Sequence[Digit]) -> None:
    """From the lowest digit up, each divisor must be the last divisor times its modulus."""
    axis = digits[0].axis
    below = Digit(axis, 1, 1)  # holds nothing, and leaves the next divisor at 1
    for digit in sorted(digits, key=lambda digit: (digit.divisor, digit.modulus is None, digit.modulus)):
        if below.modulus is None or digit.divisor < below.divisor * below.modulus:
            raise _overlap(below, digit)
        reached = below.divisor * below.modulus
        if digit.divisor % reached:
            raise FmtError(
                f"the terms of axis {axis} do not chain: after {below} comes a digit {axis}/{reached}, not {digit}"
            )
        if digit.divisor > reached:
            raise _missing(axis, Digit(axis, reached, digit.divisor // reached))
        below = digit
    if below.modulus is not None:
        raise _missing(axis, Digit(axis, below.divisor * below.modulus))
