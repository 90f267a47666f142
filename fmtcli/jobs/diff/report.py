"""What a comparison found."""

import math
from dataclasses import dataclass, field
from textwrap import shorten

from fmtcli.columns import printable
from fmtcli.errors import counted
from fmtcli.index.sizes import Shape

_LONGEST_SHOWN = 160  # characters
_ONLY_IN, _NOT_COMPARED = "only in ", "not compared: "


@dataclass(frozen=True)
class Mismatch:
    index: Shape  # in A's logical axis order, as every index here that does not say otherwise
    a_index: Shape  # as stored
    b_index: Shape
    a: str  # the value and its bits
    b: str


@dataclass(frozen=True, repr=False)
class TensorDiff:
    """It is true only if the tensors are equal. `mismatches` is None where no elements were compared: see `reason`."""

    name: str
    equal: bool
    mismatches: int | None = None
    elements: int | None = None
    first_index: Shape | None = None
    max_abs_error: float | None = None  # over the elements that are finite on both sides, as all figures are
    max_rel_error: float | None = None
    not_finite: int = 0
    hint: str | None = None
    reason: str | None = None
    first_mismatches: tuple[Mismatch, ...] = ()
    cosine: float | None = None
    rmse: float | None = None
    relative_l2: float | None = None
    max_abs_index: Shape | None = None
    mismatch_box: tuple[tuple[int, int], ...] | None = None  # for each axis, the first and the last index
    paired_with: str | None = None  # the tensor of A, where tensors are paired by their values

    def __bool__(self) -> bool:
        return self.equal

    def __str__(self) -> str:
        counts = f"{self.mismatches or 0:,} of {self.elements or 0:,} elements differ"
        verdict = "equal" if self.equal else self.reason or counts
        return printable("; ".join(filter(None, (f"{self.name}: {verdict}", self.hint))))

    def __repr__(self) -> str:
        return f"<TensorDiff {self}>"

    @property
    def share(self) -> float:
        return (self.mismatches or 0) / (self.elements or 1)

    @property
    def badness(self) -> tuple[bool, bool, bool, float, float]:
        distance = math.inf if self.relative_l2 is None else self.relative_l2
        return not self.equal, self.mismatches is not None, self.not_finite > 0, distance, self.share

    @property
    def was_compared(self) -> bool:
        """Whether both sides have the tensor, and could be read."""
        return not (self.reason or "").startswith((_ONLY_IN, _NOT_COMPARED))


def only_in(name: str, is_in_a: bool) -> TensorDiff:
    return TensorDiff(name, False, reason=_ONLY_IN + ("A" if is_in_a else "B"))


def not_compared(name: str, cause: object) -> TensorDiff:
    return TensorDiff(name, False, reason=f"{_NOT_COMPARED}{cause}")


@dataclass(frozen=True, repr=False)
class DiffResult:
    """It is true only if everything is equal, so that it can be asserted."""

    equal: bool
    tensors: tuple[TensorDiff, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    first_wrong_operator: str | None = None  # of two dumps: the first whose inputs agree, and whose output does not
    _report: str = field(default="", compare=False)

    def __bool__(self) -> bool:
        return self.equal

    def __str__(self) -> str:
        return self._report or repr(self)

    def __repr__(self) -> str:
        """Short, as pytest prints it in the line of a failed `assert`."""
        total, differing = counted(len(self.tensors), "tensor"), [each for each in self.tensors if not each.equal]
        if not differing:
            return f"<DiffResult {total}, equal>"
        return f"<DiffResult {total}, {len(differing):,} different; {shorten(str(differing[0]), _LONGEST_SHOWN)}>"
