"""Folds tensors' names that differ only in their numbers, so that a model fits on one screen.

A folded name stands for exactly the names that it was made from: every choice of one number from each pair of braces.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
_NUMBER = re.compile(r"([0-9]{1,18})")
_MOST_NUMBERS = 12  # in a name; later ones count as text, which keeps the time linear
_LEAST_IN_RANGE = 3


def fold_names(names: Iterable[str]) -> list[str]:
    """
    >>> fold_names(f"layers.{layer}.experts.{expert}.w" for layer in (0, 1, 2, 7) for expert in range(64))
    ['layers.{0..2,7}.experts.{0..63}.w']
    """
    return [folded for folded, _ in fold(list(names), name=str)]


def fold(
    items: Sequence[_Item], name: Callable[[_Item], str], alike: Callable[[_Item], Hashable] = lambda _: None
) -> list[tuple[str, list[_Item]]]:
    """Each folded name with its items, in the order given. Items fold together only where `alike` gives one value.

    >>> fold([("fc1", 64), ("fc2", 64), ("fc3", 10)], name=lambda item: item[0], alike=lambda item: item[1])
    [('fc{1,2}', [('fc1', 64), ('fc2', 64)]), ('fc3', [('fc3', 10)])]
    """
    families: dict[Hashable, dict[tuple[str, ...], list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, item in enumerate(items):
        parts = tuple(_NUMBER.split(_escaped(name(item)), _MOST_NUMBERS))  # text and numbers by turns
        families[parts[::2], alike(item)][parts].append(position)
    found = [(sorted(positions), parts) for family in families.values() for parts, positions in _merged(family).items()]
    return [("".join(parts), [items[at] for at in positions]) for positions, parts in sorted(found)]


def _escaped(name: str) -> str:
    """A name's own braces must not read as a fold."""
    return re.sub(r"[\\{}]", r"\\\g<0>", name) if "{" in name else name


def _merged(family: dict[tuple[str, ...], list[int]]) -> dict[tuple[str, ...], list[int]]:
    """One number at a time, from the last, joins the names that agree in all else."""
    for place in reversed(range(1, len(next(iter(family))), 2)):
        numbers: dict[tuple[str, ...], list[str]] = defaultdict(list)
        positions: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for parts, own in family.items():
            rest = parts[:place] + parts[place + 1 :]
            numbers[rest].append(parts[place])
            positions[rest] += own
        family = {(*rest[:place], _braced(numbers[rest]), *rest[place:]): own for rest, own in positions.items()}
    return family


def _braced(numbers: list[str]) -> str:
    if len(numbers) == 1:
        return numbers[0]
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda number: (len(number), number)):
        if runs and _continues(runs[-1], number):
            runs[-1].append(number)
        else:
            runs.append([number])
    written = [f"{run[0]}..{run[-1]}" if len(run) >= _LEAST_IN_RANGE else ",".join(run) for run in runs]
    return "{" + ",".join(written) + "}"


def _continues(run: list[str], number: str) -> bool:
    """The numbers of a range are padded with zeros to the width of its first."""
    return number == str(int(run[-1]) + 1).zfill(len(run[0]))
