"""Compares two folders, one pair of files at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from fmtcli.errors import FmtError, some_of
from fmtcli.files.folders import is_checkpoint
from fmtcli.files.opening import open_source
from fmtcli.jobs.diff.by_name import only_in, under_every_name
from fmtcli.jobs.diff.folder_files import (
    FolderFile,
    listed_files,
    paired_files,
    report_order,
)
from fmtcli.jobs.diff.judging import Judge
from fmtcli.jobs.diff.report import TensorDiff
from fmtcli.jobs.names import matches


def are_folders_of_files(a: str, b: str) -> bool:
    return os.path.isdir(a) and os.path.isdir(b) and not (is_checkpoint(a) and is_checkpoint(b))


class Folders:
    def __init__(self, judge: Judge, a: str, b: str) -> None:
        self.judge, self.names = judge, judge.request.names
        self._matched: set[str] = set()  # the patterns that have matched something
        passed_over: list[str] = []
        left, right = listed_files(a, passed_over), listed_files(b, passed_over)
        if passed_over:
            judge.log.notes.general.append(
                f"not compared, as they hold no tensors: {some_of(sorted(set(passed_over)))}"
            )
        self.pairs = sorted(
            (pair for key in left | right for pair in paired_files(left[key], right[key])), key=report_order
        )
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
        for option, patterns in (("--tensor", self.names.wanted), ("--exclude", self.names.excluded)):
            unmatched = (pattern for pattern in patterns if pattern not in self._matched)
            self.judge.log.warnings.general += [f"{option} '{pattern}' matches no tensor" for pattern in unmatched]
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
        judge = self.judge
        if not (left and right) and not self.names.wanted:
            yield only_in(name, left is not None)
            return
        with ExitStack() as stack:
            files = [file for file in (left, right) if file]
            sources = [stack.enter_context(open_source(file.path, judge.request.access)) for file in files]
            if len(sources) == 1:
                if any(self._is_chosen(name, tensor.name) for tensor in sources[0].tensors):
                    yield only_in(name, left is not None)
                return
            a, b = sources
            judge.log.notes.add(name, *a.notes, *b.notes)
            judge.log.warnings.add(name, *a.warnings, *b.warnings)
            in_a, in_b = under_every_name(a, b), under_every_name(b, a)
            is_single = len(in_a) == len(in_b) == 1
            if is_single:
                in_b = dict(zip(in_a, in_b.values()))
            for tensor in (each for each in in_a | in_b if self._is_chosen(name, each)):
                full_name = name if is_single else f"{name}:{tensor}"
                if tensor in in_a and tensor in in_b:
                    sides = judge.side("A", a, in_a[tensor], False), judge.side("B", b, in_b[tensor], False)
                    yield judge.pair(full_name, *sides, is_alone=False)
                else:
                    yield only_in(full_name, tensor in in_a)
