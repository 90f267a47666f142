"""Who may read a result: nobody who may not read what it was made from."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from fmtcli.files.paths import STANDARD_STREAM

_OTHERS, _GROUP = stat.S_IRWXO, stat.S_IRWXG


def statuses_of(paths: Iterable[str]) -> list[os.stat_result]:
    """Of those that are files or folders. A pipe's mode says nothing about its data."""
    found = []
    for path in paths:
        with suppress(OSError):
            found.append(os.stat(0 if path == STANDARD_STREAM else path))
    return [status for status in found if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)]


def with_folders_between(paths: Iterable[str]) -> set[str]:
    """Adds the subfolders on the way from each folder among the paths to the files in it."""
    found = {os.path.normpath(path) for path in paths}
    for top in list(filter(os.path.isdir, found)):
        for path in list(found):
            while (path := os.path.dirname(path)).startswith(top + os.sep):
                found.add(path)
    return found


def restrict(path: str, inputs: Iterable[os.stat_result]) -> None:
    """Take from the group and others each permission that they lack on any input."""
    own = os.stat(path)
    mode = stat.S_IMODE(own.st_mode)
    for status in inputs:
        shared = status.st_mode & (_GROUP | _OTHERS)
        if status.st_gid != own.st_gid:  # to the input, the members of our group are others
            shared = (shared & _OTHERS) * 0o11
        if stat.S_ISREG(status.st_mode):  # who may read a file may enter a folder that is made from it
            shared |= (shared & 0o44) >> 2
        mode &= shared | ~(_GROUP | _OTHERS)
    set_mode(path, mode)


def set_mode(path: str, mode: int) -> None:
    with suppress(OSError):  # the disk may have no modes, as with exFAT
        os.chmod(path, stat.S_IMODE(mode))
