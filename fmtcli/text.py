"""Text that people type: small files, numbers, and the names of options."""

import operator
import re
from typing import Any, BinaryIO

from fmtcli.errors import FmtError
from fmtcli.limits import MAX_SIZE, MAX_TYPED_BYTES


def read_typed(stream: BinaryIO, errors: str = "strict") -> str:
    data = stream.read(MAX_TYPED_BYTES + 1)
    if len(data) > MAX_TYPED_BYTES:
        raise FmtError(f"the text is past the limit of {MAX_TYPED_BYTES >> 20} MiB")
    try:
        return data.decode("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        raise FmtError(f"the text is not UTF-8 (at byte {error.start}); save it as UTF-8") from None


def flag(name: str) -> str:
    """The command-line option for a keyword."""
    return "--" + {"src": "from", "dst": "to", "steps": "step"}.get(name, name).replace("_", "-")


def whole_number(name: str, value: Any, least: int = 1, most: int = MAX_SIZE) -> int:
    if isinstance(value, str) and re.fullmatch(r"\s*[-+]?\d{1,30}\s*", value):
        value = int(value)
    if isinstance(value, bool) or not hasattr(type(value), "__index__"):
        raise FmtError(f"{name} must be a whole number, not {value!r}")
    number = operator.index(value)
    if number < least:
        raise FmtError(f"{name} must be at least {least}, not {number}")
    if number > most:
        raise FmtError(f"{name} of {number} is past the limit of {most}")
    return number
