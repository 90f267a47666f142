"""Pairs the tensors of two files by their names."""

from collections.abc import Iterator
from dataclasses import replace

from fmtcli.errors import about
from fmtcli.files.container import Source
from fmtcli.jobs.diff.judging import Judge
from fmtcli.jobs.diff.report import TensorDiff
from fmtcli.jobs.diff.sides import SideFile
from fmtcli.log import Log
from fmtcli.tensors.tensor import Tensor
from fmtcli.values.selecting import NameFilter

Named = dict[str, Tensor]


def under_every_name(source: Source, other: Source) -> Named:
    """A second name of a tensor, such as an HDF5 link, can differ or be missing like any other."""
    named = {tensor.name: tensor for tensor in source.tensors}
    if other.container.holds_one_tensor:  # which has no name to go by
        return named
    return named | {name: named[first] for name, first in source.other_names().items()}


def only_in(name: str, is_in_a: bool) -> TensorDiff:
    return TensorDiff(name, False, reason=f"only in {'A' if is_in_a else 'B'}")


def _pairs(left: Named, right: Named, names: NameFilter, log: Log) -> list[tuple[str, str]]:
    """The names in A and in B. They differ only where a file's one tensor takes whatever partner is chosen."""
    listed = [tensor if name == tensor.name else replace(tensor, name=name) for name, tensor in (left | right).items()]
    chosen = {tensor.name for tensor in names.apply(listed, log)}
    if not chosen:
        return []
    # A file's only tensor takes part whatever --tensor names, unless it is excluded.
    lone = [tensor for named in (left, right) if len(named) == 1 for tensor in named.values()]
    free = {tensor.name for tensor in NameFilter(excluded=names.excluded).apply(lone, Log())}

    def taking_part(named: Named) -> list[str]:
        return [name for name in named if name in chosen or (len(named) == 1 and name in free)]

    in_a, in_b = taking_part(left), taking_part(right)
    if free and len(in_a) == len(in_b) == 1:
        return [(in_a[0], in_b[0])]
    return [(name, name) for name in dict.fromkeys(in_a + in_b)]


def compare_by_name(judge: Judge, a: Source, b: Source) -> Iterator[TensorDiff]:
    names, left, right = judge.request.names, under_every_name(a, b), under_every_name(b, a)
    with about(f"the pair of {a.name} and {b.name}"):
        pairs = _pairs(left, right, names, judge.log)
    a_file = SideFile("A", a, [left[name] for name, _ in pairs if name in left], judge.request)
    b_file = SideFile("B", b, [right[name] for _, name in pairs if name in right], judge.request)
    renamed = [(in_a, in_b) for in_a, in_b in pairs if in_a != in_b]
    judge.begin((left[x], right[y]) for x, y in [*renamed, *((name, name) for name in left.keys() & right.keys())])
    for in_a, in_b in pairs:
        name = in_b if len(left) < len(right) else in_a
        if in_a in left and in_b in right:
            is_alone = 1 in (len(left), len(right)) or name in names.wanted
            sides = a_file.side(left[in_a], is_alone), b_file.side(right[in_b], is_alone)
            yield judge.pair(name, *sides, is_alone)
        else:
            yield only_in(name, in_a in left)
