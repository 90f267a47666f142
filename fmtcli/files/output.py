"""Atomic output. Files are staged in a hidden folder beside their target, and renamed into place only when whole."""

from __future__ import annotations

import fcntl
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from fmtcli import interrupts
from fmtcli.engine.regions import File, check_room
from fmtcli.errors import FmtError, system_errors
from fmtcli.files.paths import is_stdout, is_stream
from fmtcli.files.sidecar import SUFFIX


class Output:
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
        self._staging = os.path.join(self._parent, f".fmtcli-{os.urandom(6).hex()}.tmp")
        self._members: list[str] = []

    def check(self, inputs: Iterable[str], size: int) -> None:
        """Refuse, before any work, whatever would stop the result from being published."""
        if self.is_stream:
            if self.is_folder:
                raise FmtError(f"a folder of shards cannot go to {self.name}; write one .safetensors file")
            if is_stdout(self.path) and sys.stdout.isatty():
                raise FmtError("binary data is not written to a terminal; redirect stdout, or name a file with -o")
        else:
            for path in inputs:
                home = os.path.dirname(path) or os.curdir if self.is_folder else path
                if os.path.exists(self._target) and os.path.samefile(home, self._target):
                    raise FmtError(f"the output {self.path} is the input, which is never changed; name another with -o")
            self._check_target()
        with system_errors(f"write {self.name}"):
            check_room(self.name, size, os.statvfs(self._parent))

    def _check_target(self) -> None:
        if not os.path.exists(self._target):
            return
        if os.path.isdir(self._target) != self.is_folder:
            raise FmtError(
                f"{self.path} exists and is {'not ' if self.is_folder else ''}a folder; name another with -o"
            )
        is_empty = self.is_folder and not set(os.listdir(self._target)) - {os.path.basename(self._staging)}
        if not self.replace and not is_empty:
            raise FmtError(f"{self.path} exists; give --force to replace it")

    def __enter__(self) -> Output:
        return self

    def __exit__(self, *_: object) -> None:
        with interrupts.postponed():
            with suppress(OSError):  # a cluster's worker that is still running can then add no file to it
                os.rename(self._staged(""), os.path.join(self._staging, "unpublished"))
            shutil.rmtree(self._staging, ignore_errors=True)

    def stage(self, member: str = "data") -> str:
        """Where to write the file, or one member of the folder. Members are published in this order."""
        with system_errors(f"write {self.name}"):
            for folder in () if self._members else ("", "new", "old"):
                os.mkdir(os.path.join(self._staging, folder))
        self._members.append(member)
        return self._staged(member)

    def _staged(self, member: str) -> str:
        return os.path.join(self._staging, "new", member)

    def stage_bytes(self, member: str, data: bytes) -> None:
        File.create(self.stage(member), self.name).write(data, 0)

    def stage_sidecar(self, text: bytes) -> None:
        self.stage_bytes(SUFFIX, text)

    def stage_copy(self, path: str, member: str) -> None:
        """`member` may be in a subfolder."""
        staged = self.stage(member)
        with system_errors(f"copy {path} to {self.name}"):
            os.makedirs(os.path.dirname(staged), exist_ok=True)
            shutil.copyfile(path, staged)

    def publish(self, last_check: Callable[[], None]) -> None:
        """`last_check` runs when nothing else can publish here, and may still refuse."""
        with system_errors(f"write {self.name}"):
            if self.is_stream:
                last_check()
                self._copy_to_stream()
                return
            for member in self._members if self.sync else ():
                with _opened(self._staged(member)) as descriptor:
                    os.fsync(descriptor)
            with _opened(self._parent) as folder:
                with suppress(OSError):  # some network file systems have no locks
                    fcntl.flock(folder, fcntl.LOCK_EX)
                self._check_target()  # another run may have published since the first check
                last_check()
                interrupts.check()
                with interrupts.postponed():
                    self._rename()
                if self.sync:
                    with suppress(OSError):  # nor can all of them sync a folder
                        os.fsync(folder)

    def _copy_to_stream(self) -> None:
        with open(self._staged(self._members[0]), "rb") as staged, ExitStack() as stack:
            stream = sys.stdout.buffer if is_stdout(self.path) else stack.enter_context(open(self.path, "wb"))
            shutil.copyfileobj(staged, stream)
            stream.flush()

    def _rename(self) -> None:
        if self.is_folder and not os.path.exists(self._target):
            os.rename(self._staged(""), self._target)
            return
        if self.is_folder:
            finals = {member: os.path.join(self._target, member) for member in self._members}
            stale = list(reversed(finals.values()))
        else:
            finals = {self._members[0]: self._target, SUFFIX: self.path + SUFFIX}
            stale = [self.path + SUFFIX, self._target + SUFFIX]
        for member in self._members:
            if os.path.isdir(finals[member]):
                raise FmtError(f"cannot write {finals[member]}: it is a folder")
            os.makedirs(os.path.dirname(finals[member]) or os.curdir, exist_ok=True)  # a companion's subfolder
            with suppress(FileNotFoundError):
                os.chmod(self._staged(member), stat.S_IMODE(os.stat(finals[member]).st_mode))
        # What describes the old data (a sidecar, an index) leaves first, and the new one comes last. A run that is
        # killed between two renames can so leave data without its record, but never with another's.
        aside = [(path, os.path.join(self._staging, "old", str(number))) for number, path in enumerate(stale)]
        done: list[tuple[str, str]] = []
        try:
            for old, new in (*aside, *((self._staged(member), finals[member]) for member in self._members)):
                if os.path.isfile(old) or os.path.islink(old):
                    os.replace(old, new)
                    done.append((old, new))
        except OSError:
            if all(new != self._target for _, new in done):  # once the old data is gone, its sidecar must go too
                for old, new in reversed(done):
                    os.replace(new, old)
            raise


@contextmanager
def _opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
