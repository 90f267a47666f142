"""What a user asks of a comparison."""

from dataclasses import dataclass
from typing import NamedTuple

from fmtcli.dtypes import DType, parse_dtype
from fmtcli.errors import FmtError
from fmtcli.files.opening import Access
from fmtcli.jobs.diff.criteria import Criteria
from fmtcli.jobs.names import NameFilter
from fmtcli.layouts.names import Spec, parse_layout
from fmtcli.limits import MAX_LISTED
from fmtcli.tensors.options import Options
from fmtcli.text import whole_number

_LISTED = 5


class Said(NamedTuple):
    """The options that are for one side alone."""

    layout: Spec | None = None
    dtype: DType | None = None

    @classmethod
    def parse(cls, layout: object, dtype: object) -> "Said":
        return cls(None if layout is None else parse_layout(layout), None if dtype is None else parse_dtype(dtype))


@dataclass(frozen=True)
class Request:
    options: Options
    a: Said
    b: Said
    criteria: Criteria
    names: NameFilter
    access: Access
    pairs_values: bool
    top: int  # how many mismatches of each tensor are listed
    threads: int | None
    wants_maps: bool = False


def parse_pair(word: object) -> bool:
    """Whether tensors are paired by their values."""
    way = "names" if word is None else str(word).strip().lower()
    if way not in ("names", "name", "values", "value"):
        raise FmtError(f"--pair must be 'names' or 'values', not '{word}'")
    return way.startswith("value")


def parse_top(number: object) -> int:
    return _LISTED if number is None else whole_number("--top", number, least=0, most=MAX_LISTED)
