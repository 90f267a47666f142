"""Layouts as users meet them: names, aliases, numbers, GE's packed numbers, and parameters after a colon."""

import re
from typing import NamedTuple

from fmtcli.errors import FmtError, about, suggestion
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import LAYOUTS, plain_layout

_BY_SPELLING = {spelling.upper(): layout for layout in LAYOUTS for spelling in (layout.name, *layout.aliases)}
_BY_NUMBER = {layout.number: layout for layout in LAYOUTS}


class Spec(NamedTuple):
    """A layout with the parameters that its spelling carries."""

    layout: Layout
    parameters: Parameters = Parameters()


def find_layout(spelling: str) -> Layout:
    word = re.sub(r"^(ACL_FORMAT_|ACL_|FORMAT_)", "", spelling.strip().upper()).replace("-", "_")
    if word in _BY_SPELLING:
        return _BY_SPELLING[word]
    if "".join(sorted(word)) in ("CHNW", "CDHNW"):
        return plain_layout(word)
    raise FmtError(f"unknown layout '{spelling}'{suggestion(word, _BY_SPELLING)}; `fmtcli layouts` lists them")


def from_number(number: int) -> Spec:
    """Decode a layout's number, which in GE's logs also holds groups and C0.

    >>> spec = from_number(100663812)
    >>> spec.layout.name, spec.parameters.given()
    ('FRACTAL_Z', {'c0': 32, 'groups': 2})
    """
    layout, groups, c0_code = _BY_NUMBER.get(number & 0xFF), number >> 8 & 0xFFFF, number >> 24
    if layout is None or not 0 <= c0_code < 16:
        raise FmtError(f"unknown layout number {number}; `fmtcli layouts` lists them")
    return Spec(layout, Parameters.parse({"groups": groups or None, "c0": 2 ** (c0_code - 1) if c0_code else None}))


def parse_layout(value: object) -> Spec:
    """Read any spelling of a layout.

    >>> parse_layout("fz:groups=4,c0=32") == parse_layout("ACL_FORMAT_FRACTAL_Z:4,C0=32")
    True
    """
    name, _, tail = str(value).partition(":")
    if re.fullmatch(r"\s*[0-9]{1,12}\s*", name):
        layout, packed = from_number(int(name))
    else:
        layout, packed = find_layout(name), Parameters()
    values = packed.given()
    with about(f"layout '{value}'"):
        for item in filter(str.strip, re.split("[,:]", tail)):
            key, equals, setting = item.rpartition("=")
            key = key.strip().lower().replace("-", "_") if equals else "groups"  # GE writes FRACTAL_Z:32
            if key in values:
                raise FmtError(f"{key} is given twice")
            values[key] = setting if equals or setting.strip() != "0" else None
        return Spec(layout, Parameters.parse(values))


def parse_origin(value: object) -> Layout:
    layout, parameters = parse_layout(value)
    if not layout.is_plain:
        raise FmtError(f"an origin is a plain layout such as NCHW or ND, and {layout.name} is packed")
    if parameters.only("groups", "reshape_type").given():
        raise FmtError(f"the origin '{value}' takes no parameters; give them as options")
    return layout
