"""Text that people type: small files, numbers, and the markers by which messages name options."""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, BinaryIO

from fmtcli.errors import FmtError
from fmtcli.limits import MAX_SIZE, MAX_TYPED_BYTES

COMMAND = "command"
# Unicode keeps these two code points for a program's own use, so no text of a user's is taken for a marker.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
_MARKER = f"{_OPEN}([a-z0-9_]+)(?:=([^{_OPEN}{_CLOSE}]*))?{_CLOSE}"  # slow to compile, and often not needed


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


StandIn = Callable[[str | None], str]  # from a marker's value to the words, and markers, that take its place


def either(first: str, second: str) -> StandIn:
    return lambda value: f"{flag(first)} or {flag(second, value)}"


class Dialect(ABC):
    """How one command, or one public function, spells markers. It has stand-ins for options that it lacks."""

    between = " "  # two markers in a row

    def __init__(self, keywords: Collection[str], stand_ins: Mapping[str, StandIn]) -> None:
        self.keywords = keywords
        self.stand_ins = {keyword: each for keyword, each in stand_ins.items() if keyword not in keywords}

    @abstractmethod
    def option(self, keyword: str, value: str | None) -> str: ...

    @abstractmethod
    def command(self, name: str) -> str: ...

    @contextmanager
    def spoken(self) -> Iterator[None]:
        """Make it the dialect of `spelt`, and of an error that leaves the block."""
        token = _spoken.set(self)
        try:
            yield
        except FmtError as error:
            error.args = (self.spell(str(error)),)
            raise
        finally:
            _spoken.reset(token)

    def spell(self, message: str) -> str:
        message = message.replace(f"{_CLOSE} {_OPEN}", _CLOSE + self.between + _OPEN)
        return re.sub(_MARKER, lambda marker: self.advice(*marker.groups()), message)

    def advice(self, keyword: str, value: str | None) -> str:
        stand_in = self.stand_ins.get(keyword)
        return re.sub(_MARKER, self._name, stand_in(value) if stand_in else flag(keyword, value))

    def _name(self, marker: re.Match[str]) -> str:
        keyword, value = marker.groups()
        return self.command(value) if keyword == COMMAND else self.option(keyword, value)


_spoken: ContextVar[Dialect | None] = ContextVar("spoken", default=None)


def spelt(message: str) -> str:
    """As the running command or public function names its options."""
    dialect = _spoken.get()
    return dialect.spell(message) if dialect else message


def spelt_messages(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a result's fields that hold messages. The others may hold users' text, and are left out."""
    return {
        name: spelt(held) if isinstance(held, str) else tuple(map(spelt, held))
        for name in ("notes", "warnings", "reason", "hint")
        if (held := fields.get(name))
    }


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
