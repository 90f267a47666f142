"""Gives each tensor a name of its own, in formats where two may share one."""

from collections import Counter

from fmtcli.errors import some_of


def distinct_names(names: list[str]) -> list[str]:
    """The first keeps a name, and each later one gets the first free number.

    >>> distinct_names(["w", "w", "w_2", "w"])
    ['w', 'w_3', 'w_2', 'w_4']
    """
    taken, result = set(names), []
    last_number: Counter[str] = Counter()
    for name in names:
        last_number[name] += 1
        if last_number[name] == 1:
            result.append(name)
            continue
        while f"{name}_{last_number[name]}" in taken:
            last_number[name] += 1
        result.append(f"{name}_{last_number[name]}")
    return result


def renaming_notes(before: list[str], after: list[str]) -> list[str]:
    changed = [new for old, new in zip(before, after) if new != old]
    return [f"some tensors have the same name, so a number was added: {some_of(changed)}"] if changed else []
