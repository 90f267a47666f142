"""Compares two folders. Their files pair by name, or by operator for dumps."""

import csv
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fmtcli.errors import FmtError, system_errors
from fmtcli.files import paths, sidecar, table
from fmtcli.files.container import Source, check_count
from fmtcli.files.opening import open_source
from fmtcli.immutable import immutable
from fmtcli.jobs.diff.judging import Judge
from fmtcli.jobs.diff.operators import MSPROBE_NOTES, Operand, msprobe_operands, process_names
from fmtcli.jobs.diff.pairing import Files
from fmtcli.jobs.diff.report import TensorDiff, not_compared, only_in
from fmtcli.log import Log
from fmtcli.text import read_typed
from fmtcli.values.selecting import matches

# The operator's type and name, the task, perhaps the stream, the time, and what a converter may have added.
_DUMP_NAME = re.compile(r"(?P<operator>[^.]+\.[^.]+)(?:\.\d+){1,2}\.(?P<time>\d{10,20})(?P<rest>\..*)?")
_DUMP_ENTRY = re.compile(r"(input|output)\d+")
_RUN_FOLDER = re.compile(r"\d{14}")  # the time at which a run began to dump
_LONG_NAMES = "mapping.csv"  # the names of dumps that were too long for the file system
_TEXT = (".json", ".txt", ".csv", ".md", ".log", ".py", ".sh", ".toml", ".yaml", ".yml", ".ini")
_OVERFLOW_RECORDS = "Opdebug.Node_OpDebug."


@immutable()
class FolderFile:
    name: str  # from the top of its folder
    path: str
    time: tuple[list[str], int] | None = None  # of a dump: its step, and its place in that
    operand: Operand | None = None  # if it is one tensor of an operator


Listing = dict[str, list[FolderFile]]  # under the key by which they pair
FilePair = tuple[FolderFile | None, FolderFile | None]  # A's and B's; None if that folder lacks the file


def _naturally(name: str) -> list[str]:
    """A key that puts 2 before 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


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


def _walk(top: str) -> Iterator[tuple[str, list[str], list[str], list[str]]]:
    """Each folder, the names that lead to it, those names as they are in every run, and its files."""

    def refuse(error: OSError) -> None:
        raise FmtError(f"cannot list {error.filename}: {error.strerror}")

    visited: set[str] = set()
    ways: dict[str, tuple[list[str], list[str]]] = {top: ([], [])}
    for folder, inner, names in os.walk(top, onerror=refuse, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited and any(os.path.samefile(folder, above) for above in _folders_above(folder, top)):
            inner.clear()  # a link that goes round
            continue
        visited.add(real)
        check_count(len(ways))
        inner[:] = sorted((name for name in inner if not name.startswith((".", "__MACOSX"))), key=_naturally)
        (place, lasting), processes = ways[folder], process_names(folder, inner)
        for name in inner:
            ways[os.path.join(folder, name)] = [*place, name], [*lasting, processes.get(name, name)]
        yield folder, place, lasting, sorted(name for name in names if not name.startswith("."))


def listed_files(top: str, passed_over: list[str], log: Log) -> Listing:
    """The files that may hold tensors."""
    found: Listing = defaultdict(list)
    for folder, place, lasting, names in _walk(top):
        check_count(len(found))
        long_names, operands = _long_names(folder, names), msprobe_operands(folder, log)
        # The ranks of a step run side by side, so their operators take turns in the report.
        step, turns = _naturally("/".join(place[:-2])), {name: turn for turn, name in enumerate(operands)}
        for name in dict.fromkeys([*names, *operands]):  # a file that a dump has lost is no less a difference
            path, relative = os.path.join(folder, name), "/".join([*place, name])
            if name.endswith((sidecar.SUFFIX, _LONG_NAMES)) or name in MSPROBE_NOTES:
                continue  # it describes other files, and is read with them
            key, file = _without_extension("/".join([*lasting, name])), FolderFile(relative, path)
            if name in operands:
                operand = replace(operands[name], operator="/".join([*place[:-1], operands[name].operator]))
                file = replace(file, time=(step, turns[name]), operand=operand)
            elif name.lower().endswith(_TEXT) or name.startswith(_OVERFLOW_RECORDS) or paths.is_stream(path):
                passed_over.append(relative)
                continue
            elif dump := _DUMP_NAME.fullmatch(long_names.get(name, name)):
                timeless = [part for part in lasting if not _RUN_FOLDER.fullmatch(part)]
                key = "/".join([*timeless, _without_extension(dump["operator"] + (dump["rest"] or ""))])
                file = replace(file, time=([], int(dump["time"])))
            found[key].append(file)
    return found


def beside_checkpoint(source: Source) -> Listing:
    """The tensor files of a checkpoint's folder that are no part of the model, and no other copy of it."""
    found: Listing = defaultdict(list)
    for name in source.other_tensor_files:
        found[_without_extension(name)].append(FolderFile(name, os.path.join(source.name, name)))
    return found


def _folders_above(folder: str, top: str) -> Iterator[str]:
    while len(folder) > len(top):
        folder = os.path.dirname(folder)
        yield folder


def _paired_files(left: list[FolderFile], right: list[FolderFile]) -> Iterator[FilePair]:
    """Files under one key: an operator's runs pair in their order, and else a file of the same name comes first."""
    shared = {file.name for file in left} & {file.name for file in right}

    def order(file: FolderFile) -> tuple[object, bool]:
        return file.time or (), file.name not in shared

    return itertools.zip_longest(sorted(left, key=order), sorted(right, key=order))


def _report_order(pair: FilePair) -> tuple[bool, bool, object, list[str]]:
    """Dumps by A's clock, then those that only B has, then other files by name."""
    file = pair[0] or pair[1]
    assert file
    return file.time is None, file.time is not None and pair[0] is None, file.time or (), _naturally(file.name)


class Folders:
    """The files of two folders."""

    def __init__(self, judge: Judge, left: Listing, right: Listing) -> None:
        self.judge, self.names = judge, judge.request.names
        self.matched: set[str] = set()  # the patterns that have matched something
        self.failures: list[FmtError] = []
        pairs = [pair for key in left | right for pair in _paired_files(left[key], right[key])]
        self.pairs = sorted(pairs, key=_report_order)
        self.has_dumps = any(file and file.time for pair in self.pairs for file in pair)
        files = [file for left, right in self.pairs if (file := left or right)]
        self.operands = {file.name: file.operand for file in files if file.operand}  # by the names in the report

    def compare(self) -> list[TensorDiff]:
        """A file that cannot be read counts as a difference, so that it does not hide what the others show."""
        found: list[TensorDiff] = []
        for left, right in self.pairs:
            file = left or right
            assert file
            try:
                if not self._hits(self.names.excluded, file.name):
                    found += list(self._compare_files(file.name, left, right))
            except FmtError as error:
                self.failures.append(error)
                found.append(not_compared(file.name, error))
        return found

    def _hits(self, patterns: Sequence[str], *names: str) -> bool:
        hits = {pattern for pattern in patterns if matches(names, pattern)}
        self.matched |= hits
        return bool(hits)

    def _is_chosen(self, file: str, *tensors: str) -> bool:
        names = (file, *tensors, *(f"{file}:{tensor}" for tensor in tensors))
        is_wanted = not self.names.wanted or self._hits(self.names.wanted, *names)
        return not self._hits(self.names.excluded, *names) and is_wanted

    def _compare_files(self, name: str, left: FolderFile | None, right: FolderFile | None) -> Iterator[TensorDiff]:
        access = self.judge.request.access
        if left and right:
            with open_source(left.path, access) as a, open_source(right.path, access) as b:
                yield from self._compare_sources(name, a, b, is_dump=bool(left.time and not left.operand))
        elif (file := left or right) and self._holds_a_chosen_tensor(file):
            yield only_in(name, is_in_a=left is not None)

    def _holds_a_chosen_tensor(self, file: FolderFile) -> bool:
        if not self.names.wanted:
            return True
        with open_source(file.path, self.judge.request.access) as source:
            return any(self._is_chosen(file.name, tensor.name) for tensor in source.tensors)

    def _compare_sources(self, name: str, a: Source, b: Source, is_dump: bool) -> Iterator[TensorDiff]:
        for source in (a, b):
            self.judge.log.take(source.log, about=name)
        files, chosen = Files(self.judge, a, b), []
        for pair in files.pairs:
            titled = replace(pair, name=name if files.is_single else f"{name}:{pair.name}")
            if is_dump and (entry := _DUMP_ENTRY.fullmatch(pair.name)):
                self.operands[titled.name] = Operand(name, is_output=entry[1] == "output")
            if self._is_chosen(name, *pair.names):
                chosen.append(titled)
        return files.compare(chosen, None)
