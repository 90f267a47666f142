"""Compares two folders, one pair of files at a time."""

from collections.abc import Iterator, Sequence

from fmtcli.errors import FmtError, some_of
from fmtcli.files.container import Source
from fmtcli.files.opening import open_source
from fmtcli.jobs.diff.by_name import only_in, under_every_name
from fmtcli.jobs.diff.folder_files import FolderFile, listed_files, paired_files, report_order
from fmtcli.jobs.diff.judging import Judge
from fmtcli.jobs.diff.report import TensorDiff
from fmtcli.jobs.names import matches


class Folders:
    """Two folders of files, of which at most one is a checkpoint."""

    def __init__(self, judge: Judge, a: str, b: str) -> None:
        self.judge, self.names = judge, judge.request.names
        self._matched: set[str] = set()  # the patterns that have matched something
        passed_over: list[str] = []
        left, right = listed_files(a, passed_over), listed_files(b, passed_over)
        if passed_over:
            judge.log.notes.general.append(
                f"not compared, as they hold no tensors: {some_of(sorted(set(passed_over)))}"
            )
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
        judge.log.notes.add(name, *a.notes, *b.notes)
        judge.log.warnings.add(name, *a.warnings, *b.warnings)
        in_a, in_b = under_every_name(a, b), under_every_name(b, a)
        is_single = len(in_a) == len(in_b) == 1
        if is_single:  # B's tensor takes the name of A's
            in_b = dict(zip(in_a, in_b.values()))
        for tensor in in_a | in_b:
            if not self._is_chosen(name, tensor):
                continue
            full_name = name if is_single else f"{name}:{tensor}"
            if tensor in in_a and tensor in in_b:
                a_side = judge.side("A", a, in_a[tensor], is_alone=False)
                b_side = judge.side("B", b, in_b[tensor], is_alone=False)
                yield judge.pair(full_name, a_side, b_side, is_alone=False)
            else:
                yield only_in(full_name, is_in_a=tensor in in_a)
