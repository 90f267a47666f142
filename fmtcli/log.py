"""Warnings that cannot wait for a job's result, such as why it is waiting."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_show: ContextVar[Callable[[str], None]] = ContextVar("show", default=warnings.warn)


def warn(text: str) -> None:
    _show.get()(text)


@contextmanager
def shown_by(show: Callable[[str], None]) -> Iterator[None]:
    """In place of Python's warnings."""
    token = _show.set(show)
    try:
        yield
    finally:
        _show.reset(token)
