"""Lets one run at a time publish in a folder.

The lock is a file of our own that exists only while it is held. Other programs lock the folder itself, as `flock(1)`
does, and must not hold us up.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fmtcli.errors import FmtError

HIDDEN_PREFIX = ".fmtcli-"
_PATIENCE_SECONDS = 60  # a run holds the lock only for its renames
_PAUSE_SECONDS = 0.005


def _take(path: str) -> int:
    import fcntl

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        is_anothers = os.path.exists(path) and not os.access(path, os.W_OK)  # NFS locks only what is open to write
        descriptor = os.open(path, (os.O_RDONLY if is_anothers else os.O_RDWR) | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(descriptor), os.stat(path)):  # else its holder has just removed it
                    return os.dup(descriptor)
        finally:
            os.close(descriptor)
        time.sleep(_PAUSE_SECONDS)
    raise FmtError(f"another run has held {path} for {_PATIENCE_SECONDS} s; wait for that run, or remove that file")


@contextmanager
def publishing_alone(folder: str) -> Iterator[None]:
    path, descriptor = os.path.join(folder, HIDDEN_PREFIX + "lock"), None
    with suppress(OSError):  # some network file systems have no locks
        descriptor = _take(path)
    try:
        yield
    finally:
        # A process that was forked meanwhile shares the lock, but on a file that has no name any more.
        with suppress(OSError):
            os.remove(path)
        if descriptor is not None:
            os.close(descriptor)
