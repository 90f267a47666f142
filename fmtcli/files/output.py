"""Atomic output. Files are staged in a hidden folder beside their target, and renamed into place only when whole.

The lock is a file of our own that exists only while it is held. Other programs lock the folder itself, as `flock(1)`
does, and must not hold us up.
"""

from __future__ import annotations

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from fmtcli import interrupts
from fmtcli.engine.regions import File, check_room, sync
from fmtcli.errors import FmtError, system_errors
from fmtcli.files.paths import is_stdout, is_stream, link_chain
from fmtcli.files.permissions import restrict, set_mode, statuses_of, with_folders_between
from fmtcli.files.sidecar import SUFFIX, mark_as_pair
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
    """A file with its sidecar, a folder, or a stream. Leaving the `with` block removes what is unpublished.

    `like` has the paths of the inputs, files and folders. What is new is open to nobody whom one of them shuts out.
    """

    def __init__(
        self,
        path: str,
        *,
        is_folder: bool,
        replace: bool,
        sync: bool,
        makes_parents: bool = False,
        like: Iterable[str] = (),
    ) -> None:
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
        self._missing = _missing_folders(self._parent) if makes_parents else []
        self._inputs = statuses_of(with_folders_between(like))
        self._originals: dict[str, list[os.stat_result]] = {}  # of each copied member, with its subfolders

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
            check_room(
                self.name, size, os.statvfs(os.path.dirname(self._missing[-1]) if self._missing else self._parent)
            )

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
            for folder in self._missing:
                with suppress(OSError):  # it holds a result, or another output's staging
                    os.rmdir(folder)

    def place(self, member: str) -> str:
        """Where to write a member of the folder, or with "" the file. Members are published in this order.

        A member may be in a subfolder. Each has its final name already, so that a name which the disk refuses is
        met before anything is replaced.
        """
        staged = self._staged(member or self._file_name)
        with system_errors(f"write {self.name}"):
            if not self._members:
                if self._missing:
                    os.makedirs(self._parent, exist_ok=True)
                os.mkdir(self._staging, 0o700)  # nobody else sees a file before it has its final mode
                os.mkdir(self._set_aside(""))
            os.makedirs(os.path.dirname(staged), exist_ok=True)
        self._members.append(member or self._file_name)
        return staged

    def _set_aside(self, name: object) -> str:
        return os.path.join(self._staging, "old", str(name))

    def _staged(self, member: str) -> str:
        return os.path.join(self._staging, "new", member)

    def write(self, member: str, data: bytes) -> None:
        File.create(self.place(member), self.name).write(data, 0)

    def write_sidecar(self, text: bytes) -> None:
        self.write(self._file_name + SUFFIX, text)
        mark_as_pair(self._staged(self._file_name), self._staged(self._file_name + SUFFIX))

    def copy(self, path: str, member: str) -> None:
        staged = self.place(member)
        with system_errors(f"copy {path} to {self.name}"):
            shutil.copyfile(path, staged)
        subfolders = [path.rsplit("/", depth)[0] for depth in range(1, member.count("/") + 1)]
        self._originals[member] = statuses_of([path, *subfolders])

    def _copy_to_stream(self) -> None:
        with open(self._staged(self._members[0]), "rb") as staged, ExitStack() as stack:
            stream = sys.stdout.buffer if is_stdout(self.path) else stack.enter_context(open(self.path, "wb"))
            shutil.copyfileobj(staged, stream)
            stream.flush()

    def _set_modes(self) -> None:
        """What replaces a file has that file's mode, and a new sidecar is no more open than its data."""
        limits = self._inputs + ([] if self.is_folder else statuses_of([self._target]))
        for member in self._members:
            if replaced := statuses_of([self._final(member)]):
                set_mode(self._staged(member), replaced[0].st_mode)
            else:
                restrict(self._staged(member), limits + self._originals.get(member, []))
        for folder, _, _ in os.walk(self._staged("")):
            restrict(folder, limits)

    def _final(self, member: str) -> str:
        return os.path.join(self._target if self.is_folder else self._parent, member)

    def _rename(self, undo: ExitStack, is_last: bool) -> None:
        """Put the members in place, and leave in `undo` how to bring back what was there."""
        if self.is_folder and not os.path.exists(self._target):
            os.rename(self._staged(""), self._target)
            undo.callback(os.rename, self._target, self._staged(""))
            return
        finals = {member: self._final(member) for member in self._members}
        for final in finals.values():
            if os.path.isdir(final):
                raise FmtError(f"cannot write {final}: it is a folder")
            for subfolder in reversed(_missing_folders(os.path.dirname(final))):
                os.mkdir(subfolder)
                undo.callback(os.rmdir, subfolder)
                restrict(subfolder, self._inputs)
        # What describes the old data (a sidecar, an index) leaves first, and the new one comes last. A run that is
        # killed between two renames can so leave data without its record, but never with another's.
        stale = list(reversed(finals.values())) if self.is_folder else [self._target + SUFFIX]
        for number, path in enumerate(stale):
            _move(path, self._set_aside(number), undo)
        if not self.is_folder and os.path.exists(self._target) and not (is_last and len(finals) == 1):
            self._keep_old_file(undo)
        for member, final in finals.items():
            _move(self._staged(member), final, undo)

    def _keep_old_file(self, undo: ExitStack) -> None:
        """Until every later rename is done. If the disk has hard links, the file is never missing."""
        kept = self._set_aside("data")
        try:
            os.link(self._target, kept)
        except OSError:
            _move(self._target, kept, undo)
        else:
            undo.callback(os.replace, kept, self._target)


def publish_together(stagings: Sequence[Staging], *last_checks: Callable[[], None]) -> None:
    """All outputs appear, or none. `last_checks` run when nothing else can publish there, and may still refuse."""
    on_disk = [staging for staging in stagings if not staging.is_stream]
    if len({staging._target for staging in on_disk}) < len(on_disk):
        raise FmtError(f"two outputs lead to one place; name other outputs with {flag('output')}")
    for staging in on_disk:
        with system_errors(f"write {staging.name}"):
            for member in staging._members if staging.sync else ():
                _sync_path(staging._staged(member))
    with ExitStack() as locks:
        for folder in sorted({staging._parent for staging in on_disk}):  # in one order, so that runs cannot deadlock
            locks.enter_context(publishing_alone(folder))
        for staging in on_disk:
            with system_errors(f"write {staging.name}"):
                staging._check_target()  # another run may have published since the first check
                staging._set_modes()
        for check in last_checks:
            check()
        for staging in stagings:
            if staging.is_stream:  # first, since nothing can be taken back from it
                with system_errors(f"write {staging.name}"):
                    staging._copy_to_stream()
        if on_disk:
            interrupts.check()
        with interrupts.postponed():
            _rename_all_or_none(on_disk)
            for staging in on_disk:
                if not staging.is_folder and os.path.islink(staging.path):
                    with suppress(OSError):  # a sidecar beside the link would describe the old data
                        os.remove(staging.path + SUFFIX)
            interrupts.settle()
    synced = [staging for staging in on_disk if staging.sync]
    for folder in {path for each in synced for path in (each._parent, *map(os.path.dirname, each._missing))}:
        with suppress(OSError):  # not every folder can be opened, or synced
            _sync_path(folder)


def _rename_all_or_none(stagings: Sequence[Staging]) -> None:
    with system_errors("bring back the earlier output"), ExitStack() as undo:
        for staging in stagings:
            with system_errors(f"write {staging.name}"):
                staging._rename(undo, is_last=staging is stagings[-1])
        undo.pop_all()


def _move(old: str, new: str, undo: ExitStack) -> None:
    if os.path.isfile(old) or os.path.islink(old):
        os.replace(old, new)
        undo.callback(os.replace, new, old)


def _missing_folders(folder: str) -> list[str]:
    """The innermost comes first."""
    return [] if os.path.lexists(folder) else [folder, *_missing_folders(os.path.dirname(folder))]


def _sync_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)
