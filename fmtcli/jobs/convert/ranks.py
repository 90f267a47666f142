"""Tensor-parallel ranks: their paths, and how a tensor is spread over them."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from fmtcli.engine.kernel import Bytes
from fmtcli.engine.stream import Flow, window_tasks
from fmtcli.engine.threads import run_tasks
from fmtcli.engine.windows import Feed
from fmtcli.errors import FmtError, about
from fmtcli.files.container import Source
from fmtcli.files.opening import open_source
from fmtcli.immutable import immutable
from fmtcli.index.mapping import Box, identity
from fmtcli.index.sizes import show
from fmtcli.jobs.convert import planned
from fmtcli.jobs.convert.decoder import Decoder
from fmtcli.jobs.convert.planned import Planned
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.rules import Rule
from fmtcli.jobs.convert.stage import Stage
from fmtcli.text import flag
from fmtcli.values.value import Stored

_RANK = re.compile(r"\{rank(?::0([1-9]))?\}")


def has_rank(path: str) -> bool:
    """A file that really has such a name is taken as it is."""
    return _RANK.search(path) is not None and not os.path.lexists(path)


def path_of(pattern: str, rank: int) -> str:
    """
    >>> path_of("mp_rank_{rank:02}/{rank}.pt", 3)
    'mp_rank_03/3.pt'
    """
    return _RANK.sub(lambda match: str(rank).zfill(int(match[1] or 0)), pattern)


def input_paths(pattern: str) -> list[str]:
    if not has_rank(pattern):
        return [pattern]
    texts = _RANK.split(pattern)[::2]
    digits = re.compile("([0-9]{1,9})".join(map(re.escape, texts)))
    numbers = {
        int(match[1]) for path in glob.glob("[0-9]*".join(map(glob.escape, texts))) if (match := digits.fullmatch(path))
    }
    found = {number for number in numbers if os.path.exists(path_of(pattern, number))}
    if missing := set(range(len(found) or 1)) - found:
        raise FmtError(f"{path_of(pattern, min(missing))} is missing; the ranks must run from 0 with no gap")
    return [path_of(pattern, rank) for rank in range(len(found))]


@contextmanager
def open_ranks(request: Request) -> Iterator[list[Source]]:
    """The first one's log and stamps stand for all."""
    with ExitStack() as stack:
        first, *others = [stack.enter_context(open_source(path, request.access)) for path in input_paths(request.input)]
        for other in others:
            first.log.take(other.log)
            first.stamps |= other.stamps
        yield [first, *others]


def output_paths(pattern: str, ranks: int | None) -> list[str]:
    if has_rank(pattern) and ranks is None:
        raise FmtError(f"{{rank}} in the output needs the number of ranks; give {flag('ranks')}")
    if (ranks or 1) > 1 and not has_rank(pattern):
        raise FmtError(f"{ranks} ranks need {{rank}} in the output's name, as in {flag('output', 'tp/rank{rank}/')}")
    return [path_of(pattern, rank) for rank in range(ranks)] if ranks and has_rank(pattern) else [pattern]


@immutable()
class Copies:
    """What several ranks hold of one tensor, and only one of them gives to the output."""

    parts: Sequence[Planned]
    ranks: range
    advice: str

    def refusal(self, number: int, how: str) -> FmtError:
        first, other = self.ranks[0], self.ranks[number]
        return FmtError(f"tensor '{self.parts[0].tensor.name}' {how} in ranks {first} and {other}; {self.advice}")

    def check_headers(self) -> None:
        forms = [(part.tensor.dtype, part.tensor.shape, part.tensor.record) for part in self.parts]
        for number, form in enumerate(forms):
            if form != forms[0]:
                raise self.refusal(number, "has different types, shapes or layouts")

    def check_values(self, threads: int) -> None:
        def compare(_: Box, loaded: list[Bytes]) -> None:
            for number, window in enumerate(loaded[1:], 1):
                if not np.array_equal(loaded[0], window):
                    raise self.refusal(number, "has different values")

        run_tasks(window_tasks(list(map(_flow, self.parts)), compare, threads), threads)


def _flow(item: Planned) -> Flow:
    if item.is_made or not isinstance(item.value, Stored):
        return item.value.logical()
    if item.tensor.unreadable:
        raise FmtError(f"tensor '{item.tensor.name}': {item.tensor.unreadable}; leave it out with {flag('drop')}")
    region = item.value.region()
    return Flow([Feed(region, identity(region.shape))])


def resharded(stages: Sequence[Stage], count: int, copies: list[Copies], decoder: Decoder) -> list[list[Planned]]:
    """From one stage for each rank of the input, the tensors of `count` ranks. Adds what must be equal to `copies`."""
    ranks = [{item.tensor.name: item for item in stage.items} for stage in stages]
    for number, rank in enumerate(ranks):
        for name in sorted(rank.keys() ^ ranks[0].keys()):
            has, lacks = (number, 0) if name in rank else (0, number)
            raise FmtError(
                f"rank {has} has tensor '{name}', and rank {lacks} does not; leave it out with {flag('drop')}"
            )
    pieces = [stage.pieces_to_shard() for stage in stages]
    results: list[list[Planned]] = [[] for _ in range(count)]
    for name, item in ranks[0].items():
        if all(name in each for each in pieces):
            rule = pieces[0][name][0]
            with about(f"{rule}: tensor '{name}'"):
                whole = _whole([each[name][1] for each in pieces], rule, copies)
                if len(ranks) > 1 and count > 1:  # else the output shows it
                    decoder.check_whole(whole)
                decoder.check_cut(whole, rule, count)
                spread = list(_spread(whole, rule, count))
        else:
            advice = "if it is spread over the ranks, give it a rule with `shard`"
            _note_copies(Copies([rank[name] for rank in ranks], range(len(ranks)), advice), copies)
            spread = [item] * count
        for result, piece in zip(results, spread):
            result.append(piece)
    return results


def _note_copies(found: Copies, copies: list[Copies]) -> None:
    found.check_headers()
    if len(found.parts) > 1:
        copies.append(found)


def _repeats(rule: Rule, ranks: int) -> int:
    """How many neighbouring ranks hold the same heads."""
    heads = rule.heads or ranks
    if heads % ranks and ranks % heads:
        raise FmtError(f"{heads} heads cannot be spread evenly over {ranks} ranks")
    return max(1, ranks // heads)


def _whole(parts: Sequence[Planned], rule: Rule, copies: list[Copies]) -> Planned:
    repeats, advice = _repeats(rule, len(parts)), f"with heads = {rule.heads} they hold the same head, so check `heads`"
    for start in range(0, len(parts), repeats):
        _note_copies(Copies(parts[start : start + repeats], range(start, start + repeats), advice), copies)
    return planned.joined(parts[::repeats], rule.shard or 0)


def _spread(whole: Planned, rule: Rule, ranks: int) -> Iterator[Planned]:
    axis, repeats = planned.axis_in(whole, rule.shard or 0), _repeats(rule, ranks)
    size, units = whole.value.shape[axis], rule.heads or ranks
    if size % units:
        among = f"{units} heads" if rule.heads else f"{ranks} ranks"
        raise FmtError(f"axis {axis} of {show(whole.value.shape)} has size {size}, which does not divide into {among}")
    share = size * repeats // ranks
    for start in (rank // repeats * share for rank in range(ranks)):
        yield replace(planned.cut(whole, axis, range(start, start + share)), is_taken=True)
