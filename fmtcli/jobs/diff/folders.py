"""Compares two folders. Their files pair by name, or by operator for dumps."""

import csv
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fmtcli.errors import FmtError, some_of, system_errors
from fmtcli.files import paths, sidecar, table
from fmtcli.files.container import Source, check_count
from fmtcli.files.opening import open_source
from fmtcli.immutable import immutable
from fmtcli.jobs.diff.judging import Judge
from fmtcli.jobs.diff.pairing import only_in, under_every_name
from fmtcli.jobs.diff.report import TensorDiff
from fmtcli.jobs.diff.sides import SideFile
from fmtcli.text import flag, read_typed
from fmtcli.values.selecting import matches

# The operator's type and name, the task, perhaps the stream, the time, and what a converter may have added.
_DUMP_NAME = re.compile(r"(?P<operator>[^.]+\.[^.]+)(?:\.\d+){1,2}\.(?P<time>\d{10,20})(?P<rest>\..*)?")
_RUN_FOLDER = re.compile(r"\d{14}")  # the time at which a run began to dump
_LONG_NAMES = "mapping.csv"  # the names of dumps that were too long for the file system
_TEXT = (".json", ".txt", ".csv", ".md", ".log", ".py", ".sh", ".toml", ".yaml", ".yml", ".ini")
_OVERFLOW_RECORDS = "Opdebug.Node_OpDebug."


@immutable()
class FolderFile:
    name: str  # from the top of its folder
    path: str
    time: int | None  # of a dump


Pair = tuple[FolderFile | None, FolderFile | None]  # A's and B's; None if that folder lacks the file


def _long_names(folder: str, names: list[str]) -> dict[str, str]:
    if _LONG_NAMES not in names:
        return {}
    path = os.path.join(folder, _LONG_NAMES)
    with system_errors(f"read {path}"), open(path, "rb") as stream:
        lines = read_typed(stream, errors="replace").splitlines()
    try:
        return {row[0].strip(): row[1].strip() for row in csv.reader(lines) if len(row) > 1}
    except csv.Error as error:
        raise FmtError(f"cannot read {path}: {error}") from None


def _without_extension(name: str) -> str:
    return paths.split_extension(name)[0] if table.by_extension(name) else name


def listed_files(top: str, passed_over: list[str]) -> dict[str, list[FolderFile]]:
    """The files that may hold tensors, under the key by which they pair."""

    def refuse(error: OSError) -> None:
        raise FmtError(f"cannot list {error.filename}: {error.strerror}")

    found: dict[str, list[FolderFile]] = defaultdict(list)
    visited: set[str] = set()
    for folder, inner, names in os.walk(top, onerror=refuse, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited and any(os.path.samefile(folder, above) for above in _folders_above(folder, top)):
            inner.clear()  # a link that goes round
            continue
        visited.add(real)
        check_count(len(found) + len(visited))
        inner[:] = sorted(name for name in inner if not name.startswith((".", "__MACOSX")))
        place = os.path.relpath(folder, top).split(os.sep) if folder != top else []
        long_names = _long_names(folder, names)
        for name in sorted(name for name in names if not name.startswith(".")):
            path, relative = os.path.join(folder, name), "/".join([*place, name])
            if name.endswith((sidecar.SUFFIX, _LONG_NAMES)):
                continue  # it describes other files, and is read with them
            if name.lower().endswith(_TEXT) or name.startswith(_OVERFLOW_RECORDS) or paths.is_stream(path):
                passed_over.append(relative)
            elif dump := _DUMP_NAME.fullmatch(long_names.get(name, name)):
                lasting = [part for part in place if not _RUN_FOLDER.fullmatch(part)]
                key = "/".join([*lasting, _without_extension(dump["operator"] + (dump["rest"] or ""))])
                found[key].append(FolderFile(relative, path, int(dump["time"])))
            else:
                found[_without_extension(relative)].append(FolderFile(relative, path, None))
    return found


def _folders_above(folder: str, top: str) -> Iterator[str]:
    while len(folder) > len(top):
        folder = os.path.dirname(folder)
        yield folder


def paired_files(left: list[FolderFile], right: list[FolderFile]) -> Iterator[Pair]:
    """Files under one key: an operator's runs pair in their order, and else a file of the same name comes first."""
    shared = {file.name for file in left} & {file.name for file in right}

    def order(file: FolderFile) -> tuple[int, bool]:
        return file.time or 0, file.name not in shared

    return itertools.zip_longest(sorted(left, key=order), sorted(right, key=order))


def report_order(pair: Pair) -> tuple[bool, bool, int, list[str]]:
    """Dumps by A's clock, then those that only B has, then other files by name, with 2 before 10."""
    file = pair[0] or pair[1]
    assert file
    name = [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", file.name)]
    is_dump = file.time is not None
    is_on_bs_clock = is_dump and pair[0] is None
    return not is_dump, is_on_bs_clock, file.time or 0, name


class Folders:
    """Two folders of files, of which at most one is a checkpoint."""

    def __init__(self, judge: Judge, a: str, b: str) -> None:
        self.judge, self.names = judge, judge.request.names
        self._matched: set[str] = set()  # the patterns that have matched something
        passed_over: list[str] = []
        left, right = listed_files(a, passed_over), listed_files(b, passed_over)
        if passed_over:
            judge.log.note(f"not compared, as they hold no tensors: {some_of(sorted(set(passed_over)))}")
        pairs = [pair for key in left | right for pair in paired_files(left[key], right[key])]
        self.pairs = sorted(pairs, key=report_order)
        self.has_dumps = any(file and file.time for pair in self.pairs for file in pair)

    def compare(self) -> list[TensorDiff]:
        """A file that cannot be read counts as a difference, so that it does not hide what the others show."""
        found: list[TensorDiff] = []
        failures: list[FmtError] = []
        for left, right in self.pairs:
            file = left or right
            assert file
            try:
                if not self._hits(self.names.excluded, file.name):
                    found.extend(self._compare_files(file.name, left, right))
            except FmtError as error:
                failures.append(error)
                found.append(TensorDiff(file.name, False, reason=f"not compared: {error}"))
        if failures and len(failures) == len(found):
            raise failures[0]
        if not failures and (absent := [each for each in self.names.wanted if each not in self._matched]):
            raise FmtError(f"{flag('tensor')} '{absent[0]}' matches no file and no tensor in the folders")
        idle = (pattern for pattern in self.names.excluded if pattern not in self._matched)
        self.judge.log.warn(*[f"{flag('exclude')} '{pattern}' matches no tensor" for pattern in idle])
        return found

    def _hits(self, patterns: Sequence[str], *names: str) -> bool:
        hits = {pattern for pattern in patterns if matches(names, pattern)}
        self._matched |= hits
        return bool(hits)

    def _is_chosen(self, file: str, tensor: str) -> bool:
        names = (file, tensor, f"{file}:{tensor}")
        is_wanted = not self.names.wanted or self._hits(self.names.wanted, *names)
        return not self._hits(self.names.excluded, *names) and is_wanted

    def _compare_files(self, name: str, left: FolderFile | None, right: FolderFile | None) -> Iterator[TensorDiff]:
        access = self.judge.request.access
        if left and right:
            with open_source(left.path, access) as a, open_source(right.path, access) as b:
                yield from self._compare_sources(name, a, b)
        elif (file := left or right) and self._holds_a_chosen_tensor(file):
            yield only_in(name, is_in_a=left is not None)

    def _holds_a_chosen_tensor(self, file: FolderFile) -> bool:
        if not self.names.wanted:
            return True
        with open_source(file.path, self.judge.request.access) as source:
            return any(self._is_chosen(file.name, tensor.name) for tensor in source.tensors)

    def _compare_sources(self, name: str, a: Source, b: Source) -> Iterator[TensorDiff]:
        judge = self.judge
        for source in (a, b):
            judge.log.take(source.log, about=name)
        in_a, in_b = under_every_name(a, b), under_every_name(b, a)
        is_single = len(in_a) == len(in_b) == 1
        if is_single:  # B's tensor takes the name of A's
            in_b = dict(zip(in_a, in_b.values()))
        judge.begin((in_a[tensor], in_b[tensor]) for tensor in in_a.keys() & in_b.keys())
        chosen = [tensor for tensor in in_a | in_b if self._is_chosen(name, tensor)]
        a_file = SideFile("A", a, [in_a[tensor] for tensor in chosen if tensor in in_a], judge.request)
        b_file = SideFile("B", b, [in_b[tensor] for tensor in chosen if tensor in in_b], judge.request)
        for tensor in chosen:
            full_name = name if is_single else f"{name}:{tensor}"
            if tensor in in_a and tensor in in_b:
                a_side = a_file.side(in_a[tensor], is_alone=False)
                b_side = b_file.side(in_b[tensor], is_alone=False)
                yield judge.pair(full_name, a_side, b_side, is_alone=False)
            else:
                yield only_in(full_name, is_in_a=tensor in in_a)
