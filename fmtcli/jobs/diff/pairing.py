"""Pairs the tensors of two files by their names."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from fmtcli.errors import about
from fmtcli.files.container import Source, placeholder
from fmtcli.immutable import immutable
from fmtcli.jobs.diff.judging import Judge
from fmtcli.jobs.diff.report import TensorDiff, only_in
from fmtcli.jobs.diff.sides import SideFile
from fmtcli.log import Log
from fmtcli.tensors.tensor import Tensor
from fmtcli.values.selecting import NameFilter

Named = dict[str, Tensor]


@immutable()
class Pair:
    name: str  # in the report
    in_a: str | None  # None if that file lacks the tensor
    in_b: str | None

    @property
    def names(self) -> list[str]:
        return [name for name in (self.in_a, self.in_b) if name is not None]


def _under_every_name(source: Source, other: Source) -> Named:
    """A second name of a tensor, such as an HDF5 link, can differ or be missing like any other."""
    files = set(source.other_tensor_files)  # a checkpoint lists them as tensors, and they are compared as files
    named = {tensor.name: tensor for tensor in source.tensors if tensor.name not in files}
    if other.container.holds_one_tensor:  # which has no name to go by
        return named
    named |= {name: named[first] for name, first in source.other_names().items()}
    dangling = (name for name in source.links_out() if name not in named)
    return named | {name: placeholder(name, "it is a link to a file that is missing") for name in dangling}


def _first_names(named: Named, names: list[str]) -> dict[str, str]:
    """Each first name that only one of these tensors has, with its present name."""
    first = {name: named[name].first_name for name in names if named[name].name == name}
    counts = Counter(first.values())
    return {old: name for name, old in first.items() if old is not None and counts[old] == 1}


def _partners(left: Named, right: Named) -> dict[str, str]:
    """The name in B for each in A. A tensor with no partner of its present name is sought by its first name."""
    partners = {name: name for name in left if name in right}
    for is_a_renamed, is_b_renamed in ((True, False), (False, True), (True, True)):
        taken = set(partners.values())
        in_a, in_b = [name for name in left if name not in partners], [name for name in right if name not in taken]
        a_keys = _first_names(left, in_a) if is_a_renamed else dict(zip(in_a, in_a))
        b_keys = _first_names(right, in_b) if is_b_renamed else dict(zip(in_b, in_b))
        partners |= {name: b_keys[key] for key, name in a_keys.items() if key in b_keys}
    return partners


class Files:
    """Two open files, or two checkpoints."""

    def __init__(self, judge: Judge, a: Source, b: Source) -> None:
        self.judge, self.a, self.b = judge, a, b
        self.left, self.right = _under_every_name(a, b), _under_every_name(b, a)
        self.is_single = len(self.left) == len(self.right) == 1  # their names then do not matter
        partners = dict(zip(self.left, self.right)) if self.is_single else _partners(self.left, self.right)
        taken = set(partners.values())
        self.pairs = [Pair(name, name, partners.get(name)) for name in self.left]
        self.pairs += [Pair(name, None, name) for name in self.right if name not in taken]

    @property
    def listed(self) -> list[Tensor]:
        """One for each name in either file."""
        named = self.left | self.right
        return [tensor if name == tensor.name else replace(tensor, name=name) for name, tensor in named.items()]

    def chosen(self, names: NameFilter) -> list[Pair]:
        renamed = ", under the names that the rules give," if self.judge.request.rules else ""
        with about(f"the pair of {self.a.name}{renamed} and {self.b.name}"):
            chosen = {tensor.name for tensor in names.apply(self.listed, self.judge.log)}
        kept = {tensor.name for tensor in NameFilter(excluded=names.excluded).apply(self.listed, Log())}
        # A file's only tensor takes whatever partner is chosen, unless it is excluded.
        in_a, in_b = (
            [name for name in named if name in (kept if len(named) == 1 else chosen)]
            for named in (self.left, self.right)
        )
        has_lone = any(len(named) == 1 and kept.issuperset(named) for named in (self.left, self.right))
        if chosen and has_lone and len(in_a) == len(in_b) == 1:
            return [Pair(in_b[0] if len(self.left) < len(self.right) else in_a[0], in_a[0], in_b[0])]
        if self.is_single and chosen:  # one of the two is excluded
            return [*(Pair(name, name, None) for name in in_a), *(Pair(name, None, name) for name in in_b)]
        return [pair for pair in self.pairs if kept.issuperset(pair.names) and not chosen.isdisjoint(pair.names)]

    def compare(self, pairs: list[Pair], named: NameFilter | None) -> Iterator[TensorDiff]:
        """`named` can single out a tensor. In a folder nothing does, as the options are for many files."""
        judge, left, right = self.judge, self.left, self.right
        a_file = SideFile("A", self.a, [left[pair.in_a] for pair in pairs if pair.in_a is not None], judge.request)
        b_file = SideFile("B", self.b, [right[pair.in_b] for pair in pairs if pair.in_b is not None], judge.request)
        both = [pair.names for pair in dict.fromkeys(self.pairs + pairs) if len(pair.names) == 2]
        judge.begin((left[in_a], right[in_b]) for in_a, in_b in dict.fromkeys(map(tuple, both)))
        for pair in pairs:
            if pair.in_a is None or pair.in_b is None:
                yield only_in(pair.name, is_in_a=pair.in_b is None)
                continue
            if pair.in_a != pair.in_b and 1 not in (len(left), len(right)):
                judge.log.note("paired by the name that a record gives from before a renaming", about=pair.name)
            is_alone = named is not None and (1 in (len(left), len(right)) or pair.name in named.wanted)
            sides = a_file.side(left[pair.in_a], is_alone), b_file.side(right[pair.in_b], is_alone)
            yield judge.pair(pair.name, *sides, is_alone)
        for source in (self.a, self.b):
            source.check_data()
