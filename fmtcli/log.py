"""The notes and warnings of a job."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fmtcli.errors import some_of
from fmtcli.folding import fold_names

_Remarks = dict[str, list[str]]  # each text, with the tensors or files that it is about


class Log:
    """A note says what was assumed, and a warning what may be wrong. One that holds for many tensors is said once."""

    def __init__(self) -> None:
        self._notes: _Remarks = {}
        self._warnings: _Remarks = {}

    def note(self, *texts: str, about: str | None = None) -> None:
        _add(self._notes, texts, about)

    def warn(self, *texts: str, about: str | None = None) -> None:
        _add(self._warnings, texts, about)

    def take(self, other: "Log", about: str | None = None) -> None:
        """Add what the log of a file, or of a cluster's worker, has gathered."""
        for own, theirs in ((self._notes, other._notes), (self._warnings, other._warnings)):
            for text, names in theirs.items():
                own.setdefault(text, []).extend(names or ([] if about is None else [about]))

    def notes(self, with_names: bool = True) -> tuple[str, ...]:
        return _lines(self._notes, with_names)

    def warnings(self, with_names: bool = True) -> tuple[str, ...]:
        return _lines(self._warnings, with_names)


def _add(remarks: _Remarks, texts: Iterable[str], about: str | None) -> None:
    for text in texts:
        remarks.setdefault(text, []).extend([] if about is None else [about])


def _lines(remarks: _Remarks, with_names: bool) -> tuple[str, ...]:
    """Those about the whole job come first."""
    lines = [text for text, names in remarks.items() if not names]
    for text, repeated in remarks.items():
        if names := list(dict.fromkeys(repeated)):
            subject = some_of(fold_names(names) if len(names) > 3 else names, 3)
            lines.append(f"{subject}: {text}" if with_names else text)
    return tuple(lines)


_show: ContextVar[Callable[[str], None]] = ContextVar("show", default=warnings.warn)


def warn_now(text: str) -> None:
    """For a warning that cannot wait for the job's result, such as why the job is waiting."""
    _show.get()(text)


@contextmanager
def shown_by(show: Callable[[str], None]) -> Iterator[None]:
    """In place of Python's warnings."""
    token = _show.set(show)
    try:
        yield
    finally:
        _show.reset(token)
