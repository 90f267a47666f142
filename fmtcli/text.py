"""Text that people type: small files, numbers, and the markers by which messages name options."""

import operator
import re
import shlex
from collections.abc import Callable
from typing import Any, BinaryIO

from fmtcli.errors import FmtError
from fmtcli.limits import MAX_SIZE, MAX_TYPED_BYTES

COMMAND = "command"
# Unicode keeps these two code points for a program's own use, so no text of a user's is taken for a marker.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
_MARKER = re.compile(f"{_OPEN}([a-z0-9_]+)(?:=([^{_OPEN}{_CLOSE}]*))?{_CLOSE}")


def read_typed(stream: BinaryIO, errors: str = "strict") -> str:
    data = stream.read(MAX_TYPED_BYTES + 1)
    if len(data) > MAX_TYPED_BYTES:
        raise FmtError(f"the text is past the limit of {MAX_TYPED_BYTES >> 20} MiB")
    try:
        return data.decode("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        raise FmtError(f"the text is not UTF-8 (at byte {error.start}); save it as UTF-8") from None


def flag(keyword: str, value: object = None) -> str:
    """Stands in a message for an option, perhaps with its value. The command line and Python each spell it."""
    return f"{_OPEN}{keyword}{'' if value is None else f'={value}'}{_CLOSE}"


def command(name: str) -> str:
    """Stands in a message for a command, or for the function that does its work."""
    return flag(COMMAND, name)


def spelt(message: str, spell: Callable[[str, str | None], str], between: str = " ") -> str:
    """With each marker replaced by what `spell` makes of its keyword and its value. `between` joins a row of them."""
    message = message.replace(f"{_CLOSE} {_OPEN}", _CLOSE + between + _OPEN)
    return _MARKER.sub(lambda match: spell(match[1], match[2]), message)


def as_flag(keyword: str, value: str | None = None) -> str:
    """
    >>> spelt(f"'--to' needs {flag('dst', 'origin')}; see {command('inspect')}", as_flag)
    "'--to' needs --to origin; see `fmtcli inspect`"
    """
    if keyword == COMMAND:
        return f"`fmtcli {value}`"
    word = {"src": "--from", "dst": "--to", "steps": "--step", "output": "-o"}.get(keyword)
    word = word or "--" + keyword.replace("_", "-")
    return word if value is None else f"{word} {shlex.quote(value)}"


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
