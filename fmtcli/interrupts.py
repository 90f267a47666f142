"""Stopping cleanly on a signal.

The handler raises, so that a blocked read ends and temporary files are removed. h5py can swallow that exception in a
weak reference's callback, so the handler also leaves a flag, which long loops check.
"""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupted(BaseException):
    """A signal asked the process to stop."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


_received: int | None = None
_postponing = False
_is_settled = False
_CLOSED_PIPE = 13  # SIGPIPE, which Windows lacks


def _unblock_streams() -> None:
    """A report that waits for a full pipe goes nowhere instead, so that the process can end."""
    import select

    for descriptor in {1, 2} - set(select.select([], [1, 2], [], 0)[1]):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _handle(signal_number: int, _frame: FrameType | None) -> None:
    global _received
    if _is_settled:
        _unblock_streams()
    if _received is None:  # a second signal must not cut the clean-up short
        _received = signal_number
        if not (_postponing or _is_settled):
            check()


def _set_handlers(handler: Callable[[int, FrameType | None], None] | signal.Handlers) -> None:
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP
        if number and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, handler)


def install() -> None:
    """Take over the signals that end a process. Only the command line does: a library leaves them to its host."""
    _set_handlers(_handle)


def ignore() -> None:
    """For the way out, when the exit status is known."""
    _set_handlers(signal.SIG_IGN)


def check() -> None:
    """Work calls this now and then. So a job that goes on to a further output can be stopped again."""
    settle(False)
    if _received is not None:
        raise Interrupted(_received)


def settle(is_settled: bool = True) -> None:
    """The output is published. A status other than 0 would now invite a retry, and --add-to would add twice."""
    global _is_settled
    _is_settled = is_settled


def is_settled() -> bool:
    return _is_settled


@contextmanager
def closed_pipe_as_signal() -> Iterator[None]:
    """End as SIGPIPE would, but after cleaning up. Left alone, click would make it a silent exit status of 1."""
    try:
        yield
    except BrokenPipeError:
        raise Interrupted(_CLOSED_PIPE) from None


@contextmanager
def postponed() -> Iterator[None]:
    """Let a short step finish whole."""
    global _postponing
    _postponing = True
    try:
        yield
    finally:
        _postponing = False
    if not _is_settled:
        check()
