"""Layouts as users meet them: names, numbers, words, tags and formulas, and parameters after a colon."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import field, replace

from fmtcli.errors import FmtError, about
from fmtcli.immutable import immutable
from fmtcli.layouts.formula import Formula, Term, parse_formula
from fmtcli.layouts.layout import Layout, as_nchw, in_customary_order, is_nchw, is_oihw
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import FRACTAL_ORDERS, LAYOUTS, ND, plain_layout
from fmtcli.limits import MAX_FORMULA_CHARACTERS
from fmtcli.text import command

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


# What a framework prints before a layout's name.
_PREFIX = re.compile(
    r"^(?:(?:\w+(?:\.|::))*(?:\w*Format|format_tag|layout)(?:\.|::)|ge::)?"
    r"(?:ACL_FORMAT_|ACL_|FORMAT_|RKNN_TENSOR_|CUBLASLT_ORDER_|MNN_DATA_FORMAT_|dnnl_)?",
    re.IGNORECASE,
)
_BY_EXACT_SPELLING = {spelling: layout for layout in FRACTAL_ORDERS for spelling in (layout.name, *layout.aliases)}
_BY_SPELLING = {
    spelling.upper(): layout
    for layout in LAYOUTS
    if layout not in FRACTAL_ORDERS
    for spelling in (layout.name, *layout.aliases)
}
_BY_SPELLING["FRACTAL_ND"] = ND  # as torch_npu prints it
_BY_SPELLING["DEFAULTFORMAT"] = replace(
    _BY_SPELLING["NCHW"], spelling_notes=("MindSpore's DefaultFormat is read as NCHW; give ND for a matrix",)
)
_BY_NUMBER = {layout.number: layout for layout in LAYOUTS}
_LISTED = f"{command('layouts')} lists the layouts"


@immutable()
class Spec:
    """A layout with the parameters that its spelling carries."""

    layout: Layout
    parameters: Parameters = field(default_factory=Parameters)


def find_layout(spelling: str) -> Layout:
    """A row of the table, or else a word, a tag or a formula. `binding.require_partner` has the last say on a word."""
    if len(spelling) > MAX_FORMULA_CHARACTERS:
        raise FmtError(f"the layout is past the limit of {MAX_FORMULA_CHARACTERS} characters")
    typed = unicodedata.normalize("NFKC", spelling).strip()  # NFKC: full-width forms
    word = _PREFIX.sub("", typed).replace("-", "_")
    if row := _row(word):
        return row
    if re.fullmatch("[A-Za-z]+", word) and len(set(word.upper())) == len(word):
        return _word(word, typed)
    if is_tag(word):
        return _tag(word)
    if re.search("[,/%(\\[\N{IDEOGRAPHIC COMMA}]|\\.\\.\\.", typed):
        return _formula(parse_formula(typed), typed)
    raise unknown_layout(typed)


def _row(word: str) -> Layout | None:
    if word in ("ZN", "zn"):
        raise FmtError(
            f"unknown layout '{word}': it could be zN, which is FRACTAL_NZ's order, or nZ, which AscendC writes Zn; "
            "give zN or nZ, in that letter case"
        )
    return _BY_EXACT_SPELLING.get(word) or _BY_SPELLING.get(word.upper())


def _word(word: str, typed: str) -> Layout:
    if is_nchw(word) or is_oihw(word):
        return plain_layout(as_nchw(word))
    return replace(plain_layout(word), typed_as=typed)


def _tag(tag: str) -> Layout:
    refuse_misnamed(tag)
    try:
        formula = parse_tag(tag)
    except FmtError:  # it is likelier a mistyped name than a tag
        raise unknown_layout(tag) from None
    return replace(_formula(formula, tag), name=tag, use="a tag, as oneDNN and TVM write them")


def _formula(formula: Formula, typed: str) -> Layout:
    if not formula.terms:
        return ND
    if formula.only_permutes and not formula.has_batch:
        return replace(_word(formula.letters, typed), typed_as=typed)
    axes = in_customary_order(formula.letters)
    ranks = (len(axes) if formula.has_batch else 0, None)
    return Layout(str(formula), None, formula, axes, ranks=ranks, use="a formula", typed_as=typed)


def with_codes_of(layout: Layout, bits: int) -> Layout:
    """GPTQ's row is for 4 bits. Its words hold 16 codes of 2 bits, or 4 of 8 bits, in the same way."""
    if layout.name != "GPTQ" or bits not in (2, 8):
        return layout
    return find_layout(f"k/{32 // bits},(n k%{32 // bits})")


def lasting_name(layout: Layout) -> str:
    """The text that `find_layout` reads as this layout. A step can make a word, such as ND, that names a row."""
    is_taken = layout.is_free_word and (layout.name in _BY_SPELLING or layout.name == "ZN")
    return f"[{layout.formula}]" if is_taken else layout.name


def unknown_layout(typed: str, reason: str = "") -> FmtError:
    """Layouts whose names look alike store data differently, so only what seems a slip of the hand is suggested."""
    word = _PREFIX.sub("", typed).upper()
    if word in ("NN", "FRACTAL_NN"):
        return FmtError(f"unknown layout '{typed}'; Ascend's fractal order is written nN, in that letter case")
    meant = _misspelt(word)
    said = f"unknown layout '{typed}'" + (f" (did you mean {meant}?)" if meant else "") + reason
    if re.search("[0-9]", word):
        return FmtError(f"{said}; {_LISTED}, and any other layout can be written as a formula, as in n,c/8,h,w,c%8")
    return FmtError(f"{said}; {_LISTED}")


def _misspelt(word: str) -> str | None:
    from difflib import get_close_matches

    def blurred(name: str) -> str:
        return re.sub(r"[\s_-]", "", name).replace("O", "0")

    for name in _BY_SPELLING:
        if blurred(name) == blurred(word):
            return name
    if re.search("[0-9]", word):
        return None
    # One more part, as in FRACTAL_Z_G, makes another layout.
    long_names = [name for name in _BY_SPELLING if name.startswith("FRACTAL") and name.count("_") >= word.count("_")]
    return next(iter(get_close_matches(word, long_names, n=1, cutoff=0.88)), None)


def from_number(number: int) -> Spec:
    """Decode a layout's number, which in GE's logs also holds groups and C0.

    >>> spec = from_number(100663812)
    >>> spec.layout.name, spec.parameters.given()
    ('FRACTAL_Z', {'c0': 32, 'groups': 2})
    """
    layout = _BY_NUMBER.get(number & 0xFF)
    groups = (number >> 8) & 0xFFFF
    c0_code = number >> 24
    if layout is None or not 0 <= c0_code < 16:
        raise FmtError(f"unknown layout number {number}; {_LISTED}")
    return Spec(layout, Parameters.parse({"groups": groups or None, "c0": 2 ** (c0_code - 1) if c0_code else None}))


def parse_layout(value: object) -> Spec:
    """Read any spelling of a layout.

    >>> parse_layout("fz:groups=4,c0=32") == parse_layout("ACL_FORMAT_FRACTAL_Z:4,C0=32")
    True
    """
    text = unicodedata.normalize("NFKC", str(value)).strip()
    prefix = _PREFIX.match(text[:MAX_FORMULA_CHARACTERS])  # its colons, as in C++, begin no parameters
    start = prefix.end() if prefix else 0
    name, _, tail = text[start:].partition(":")
    name = text[:start] + name
    if re.fullmatch(r"\s*[0-9]{1,12}\s*", name):
        numbered = from_number(int(name))
        layout, packed = numbered.layout, numbered.parameters
    else:
        layout, packed = find_layout(name), Parameters()
    values = packed.given()
    with about(f"layout '{value}'"):
        for item in filter(str.strip, re.split("[,:]", tail)):
            key, equals, setting = item.rpartition("=")
            key = key.strip().lower().replace("-", "_") if equals else "groups"  # GE writes FRACTAL_Z:32
            if key in values:
                raise FmtError(f"{key} is given twice")
            is_ungrouped = not equals and setting.strip() == "0"  # as GE writes it
            values[key] = None if is_ungrouped else setting
        return Spec(layout, Parameters.parse(values))


def parse_origin(value: object) -> Layout:
    spec = parse_layout(value)
    layout, parameters = spec.layout, spec.parameters
    if not layout.is_plain:
        raise FmtError(f"an origin is a plain layout such as NCHW or ND, and {layout.name} is packed")
    if parameters.only("groups", "reshape_type").given():
        raise FmtError(f"the origin '{value}' takes no parameters; give them as options")
    return layout
