"""Atomic output. Files are staged in a hidden folder beside their target, and renamed into place only when whole.

The lock is a file of our own that exists only while it is held. Other programs lock the folder itself, as `flock(1)`
does, and must not hold us up.
"""

from __future__ import annotations

import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from fmtcli import interrupts
from fmtcli.engine.regions import File, check_room, sync
from fmtcli.errors import FmtError, system_errors
from fmtcli.files.paths import is_stdout, is_stream, link_chain
from fmtcli.files.sidecar import SUFFIX
from fmtcli.text import flag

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


class Staging:
    """A file with its sidecar, a folder, or a stream. Leaving the `with` block removes what is unpublished."""

    def __init__(self, path: str, *, is_folder: bool, replace: bool, sync: bool) -> None:
        self.path, self.is_folder, self.replace = path, is_folder, replace
        self.is_stream = is_stream(path) or is_stdout(path)
        self.name = "stdout" if is_stdout(path) else path
        self.sync = sync and not self.is_stream
        self._target = os.path.realpath(path)  # a rename would replace a symbolic link, not what it points to
        if self.is_stream:
            import tempfile

            self._parent = tempfile.gettempdir()
        else:
            self._parent = self._target if is_folder and os.path.isdir(path) else os.path.dirname(self._target)
        self._staging = os.path.join(self._parent, f"{HIDDEN_PREFIX}{os.urandom(6).hex()}.tmp")
        self._file_name = "data" if self.is_stream else os.path.basename(self._target)
        self._members: list[str] = []

    def check(self, inputs: Iterable[str], size: int) -> None:
        """Refuse, before any work, whatever would stop the result from being published."""
        if self.is_stream:
            if self.is_folder:
                raise FmtError(f"a folder of shards cannot go to {self.name}; write one .safetensors file")
            if is_stdout(self.path) and sys.stdout.isatty():
                raise FmtError(
                    f"binary data is not written to a terminal; redirect stdout, or name a file with {flag('output')}"
                )
        else:
            for path in inputs:
                self.refuse_input(path)
                if not self.is_folder:
                    self.refuse_input(os.path.realpath(path) + SUFFIX)
            self._check_target()
        with system_errors(f"write {self.name}"):
            check_room(self.name, size, os.statvfs(self._parent))

    def refuse_input(self, path: str) -> None:
        if not (os.path.exists(self._target) and os.path.exists(path)):
            return
        names = link_chain(path) if self.is_folder else [path]
        places = [os.path.dirname(name) or os.curdir for name in names] if self.is_folder else names
        for name, place in zip(names, places):
            if os.path.samefile(place, self._target):
                how = "is the input" if name == path else f"holds the input {path}"
                raise FmtError(
                    f"the output {self.path} {how}, which is never changed; name another output with {flag('output')}"
                )

    def _check_target(self) -> None:
        if os.path.islink(self._target):  # though all links were followed
            raise FmtError(
                f"{self.path} is a symbolic link that leads back to itself; name another output with {flag('output')}"
            )
        if not os.path.exists(self._target):
            return
        if os.path.isdir(self._target) != self.is_folder:
            raise FmtError(
                f"{self.path} exists and is {'not ' if self.is_folder else ''}a folder; "
                f"name another output with {flag('output')}"
            )
        if not self.replace and (not self.is_folder or self._files_there()):
            raise FmtError(f"{self.path} exists; give {flag('force')} to replace it")

    def _files_there(self) -> list[str]:
        try:
            return [name for name in os.listdir(self._target) if not name.startswith(HIDDEN_PREFIX)]
        except PermissionError:  # a folder can be open to writing alone
            return [name for name in self._members if os.path.lexists(os.path.join(self._target, name))]

    def __enter__(self) -> Staging:
        return self

    def __exit__(self, *_: object) -> None:
        with interrupts.postponed():
            with suppress(OSError):  # a cluster's worker that is still running can then add no file to it
                os.rename(self._staged(""), os.path.join(self._staging, "unpublished"))
            shutil.rmtree(self._staging, ignore_errors=True)

    def place(self, member: str) -> str:
        """Where to write a member of the folder, or with "" the file. Members are published in this order.

        Each has its final name already, so that a name which the disk refuses is met before anything is replaced.
        """
        if not self._members:
            with system_errors(f"write {self.name}"):
                os.mkdir(self._staging)
                os.mkdir(self._staged(""))
                os.mkdir(self._set_aside(""))
        self._members.append(member or self._file_name)
        return self._staged(self._members[-1])

    def _set_aside(self, name: object) -> str:
        return os.path.join(self._staging, "old", str(name))

    def _staged(self, member: str) -> str:
        return os.path.join(self._staging, "new", member)

    def write(self, member: str, data: bytes) -> None:
        File.create(self.place(member), self.name).write(data, 0)

    def write_sidecar(self, text: bytes) -> None:
        self.write(self._file_name + SUFFIX, text)

    def copy(self, path: str, member: str) -> None:
        """`member` may be in a subfolder."""
        staged = self.place(member)
        with system_errors(f"copy {path} to {self.name}"):
            os.makedirs(os.path.dirname(staged), exist_ok=True)
            shutil.copyfile(path, staged)

    def publish(self, *last_checks: Callable[[], None]) -> None:
        """`last_checks` run when nothing else can publish here, and may still refuse."""
        with system_errors(f"write {self.name}"):
            if self.is_stream:
                for check in last_checks:
                    check()
                self._copy_to_stream()
                interrupts.settle()
                return
            for member in self._members if self.sync else ():
                _sync_path(self._staged(member))
            with publishing_alone(self._parent):
                self._check_target()  # another run may have published since the first check
                for check in last_checks:
                    check()
                interrupts.check()
                with interrupts.postponed():
                    self._rename()
                    interrupts.settle()
        if self.sync:
            with suppress(OSError):  # not every folder can be opened, or synced
                _sync_path(self._parent)

    def _copy_to_stream(self) -> None:
        with open(self._staged(self._members[0]), "rb") as staged, ExitStack() as stack:
            stream = sys.stdout.buffer if is_stdout(self.path) else stack.enter_context(open(self.path, "wb"))
            shutil.copyfileobj(staged, stream)
            stream.flush()

    def _rename(self) -> None:
        if self.is_folder and not os.path.exists(self._target):
            os.rename(self._staged(""), self._target)
            return
        folder = self._target if self.is_folder else self._parent
        finals = {member: os.path.join(folder, member) for member in self._members}
        for member, final in finals.items():
            os.makedirs(os.path.dirname(final), exist_ok=True)  # a companion's subfolder
            if os.path.isdir(final):
                raise FmtError(f"cannot write {final}: it is a folder")
            with suppress(OSError):  # there is no old file, or the disk has no modes, as with exFAT
                os.chmod(self._staged(member), stat.S_IMODE(os.stat(final).st_mode))
        # What describes the old data (a sidecar, an index) leaves first, and the new one comes last. A run that is
        # killed between two renames can so leave data without its record, but never with another's.
        stale = list(reversed(finals.values())) if self.is_folder else [self._target + SUFFIX]
        moves = [(path, self._set_aside(number)) for number, path in enumerate(stale)]
        moves += [(self._staged(member), final) for member, final in finals.items()]
        if not self.is_folder and len(finals) > 1 and os.path.exists(self._target):
            self._replace_file_and_sidecar(moves)
        else:
            _move_all_or_none(moves)
        if not self.is_folder and os.path.islink(self.path):
            with suppress(OSError):  # a sidecar beside the link would describe the old data
                os.remove(self.path + SUFFIX)

    def _replace_file_and_sidecar(self, moves: list[tuple[str, str]]) -> None:
        """The old file is kept until the new sidecar is in place, and if the disk has hard links, never missing."""
        kept = self._set_aside("data")
        try:
            os.link(self._target, kept)
        except OSError:
            _move_all_or_none([moves[0], (self._target, kept), *moves[1:]])
            return
        try:
            _move_all_or_none(moves)
        except OSError:
            os.replace(kept, self._target)
            raise


def _move_all_or_none(moves: list[tuple[str, str]]) -> None:
    done: list[tuple[str, str]] = []
    try:
        for old, new in moves:
            if os.path.isfile(old) or os.path.islink(old):
                os.replace(old, new)
                done.append((old, new))
    except OSError:
        for old, new in reversed(done):
            os.replace(new, old)
        raise


def _sync_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)
