"""Stopping cleanly on a signal.

The handler raises, so that a blocked read ends and temporary files are removed. h5py can swallow that exception in a
weak reference's callback, so the handler also leaves a flag, which long loops check.
"""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupted(BaseException):
    """A signal asked the process to stop."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


_received: int | None = None
_postponing = False


def _handle(signal_number: int, _frame: FrameType | None) -> None:
    global _received
    if _received is None:  # a second signal must not cut the clean-up short
        _received = signal_number
        if not _postponing:
            check()


def install() -> None:
    """Take over the signals that end a process. Only the command line does: a library leaves them to its host."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _handle)


def check() -> None:
    if _received is not None:
        raise Interrupted(_received)


@contextmanager
def closed_pipe_as_signal() -> Iterator[None]:
    """End as SIGPIPE would, but after cleaning up. Left alone, click would make it a silent exit status of 1."""
    try:
        yield
    except BrokenPipeError:
        raise Interrupted(signal.SIGPIPE) from None


@contextmanager
def postponed() -> Iterator[None]:
    """Let a short step finish whole."""
    global _postponing
    _postponing = True
    try:
        yield
    finally:
        _postponing = False
    check()
