"""`Frozen` against the standard library's frozen dataclass."""

import pickle
from dataclasses import FrozenInstanceError, asdict, dataclass, field, replace

import pytest

from fmtcli.frozen import Frozen
from fmtcli.index.mapping import identity
from fmtcli.index.steps import Reshape, Transpose


class Ours(Frozen):
    a: int
    b: tuple = field(default_factory=tuple)
    note: str = field(default="", compare=False)


@dataclass(frozen=True)
class Theirs:
    a: int
    b: tuple = field(default_factory=tuple)
    note: str = field(default="", compare=False)


@pytest.mark.parametrize("kind", [Ours, Theirs])
def test_both_kinds_behave_alike(kind):
    value = kind(1, note="x")
    assert asdict(value) == {"a": 1, "b": (), "note": "x"}
    assert repr(replace(value, b=(2,))) == f"{kind.__name__}(a=1, b=(2,), note='x')"
    assert len({value, kind(a=1), kind(1, ()), kind(2), kind(1, (2,))}) == 3
    with pytest.raises(FrozenInstanceError):
        value.a = 2
    for in_order, named in [((), {}), ((1,), {"a": 1}), ((1,), {"c": 1}), ((), {"c": 1}), ((1, (), "", 4), {})]:
        with pytest.raises(TypeError):
            kind(*in_order, **named)


def test_equality_goes_by_class_and_survives_a_pickle():
    assert pickle.loads(pickle.dumps(Transpose((1, 0)))) == Transpose((1, 0)) != Reshape((1, 0))


def test_a_class_may_compare_by_identity():
    mapping = identity((2, 3))
    assert len({mapping, mapping, replace(mapping)}) == 2
