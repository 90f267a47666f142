"""Folded names stand for exactly the names that were given."""

import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmtcli.folding import fold, fold_names


def numbers_in(braces):
    for item in braces.split(","):
        first, _, last = item.partition("..")
        yield from (str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1))


def expanded(folded):
    """As a reader would take it."""
    if "{" not in folded:
        return [folded]
    tokens = re.findall(r"\\([\\{}])|\{([^}]*)\}|(.)", folded)
    choices = [list(numbers_in(braces)) if braces else [escaped or plain] for escaped, braces, plain in tokens]
    return ["".join(parts) for parts in itertools.product(*choices)]


@pytest.mark.parametrize(
    ("names", "folded"),
    [
        ([f"model.layers.{n}.up.weight" for n in range(30)], ["model.layers.{0..29}.up.weight"]),
        (sorted(f"h.{n}" for n in range(12)), ["h.{0..11}"]),
        (["b", "a.0", "c", "a.1"], ["b", "a.{0,1}", "c"]),
        ([f"w{n:02}" for n in range(8, 12)], ["w{08..11}"]),
        (["l1.b0", "l1.b1", "l2.b0", "l2.b1", "l3.b0"], ["l{1,2}.b{0,1}", "l3.b0"]),
        (["w{0..3}"], [r"w\{0..3\}"]),
        ([], []),
    ],
)
def test_names_fold_as_people_write_them(names, folded):
    assert fold_names(names) == folded


@given(st.lists(st.text("019.a{},", max_size=5) | st.from_regex(r"a[0-3]\.0?[0-9]\.[01]", fullmatch=True), unique=True))
def test_a_folded_name_stands_for_just_its_names(names):
    groups = fold(names, name=str)
    assert sorted(name for _, members in groups for name in members) == sorted(names)
    for folded, members in groups:
        assert sorted(expanded(folded)) == sorted(members)


def test_long_numbers_and_many_numbers_are_no_trouble():
    names = ["9" * 5000, ".".join(map(str, range(2000)))]
    assert fold_names(names) == names
