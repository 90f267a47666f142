"""What is known of a difference, and the form of an explanation for it."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from fmtcli.dtypes import DType
from fmtcli.engine.regions import Region
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, sample_indices
from fmtcli.index.steps import Steps
from fmtcli.jobs.diff.tolerance import Tolerance
from fmtcli.jobs.diff.views import AnyView, View
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.parameters import Parameters

_SAMPLED = 256


@lru_cache(maxsize=16)
def sample_of(shape: Shape) -> Sequence[Shape]:
    return list(sample_indices(shape, _SAMPLED))


@immutable()
class Explanation:
    """A claim that two views agree."""

    a: AnyView
    b: AnyView
    trusted: View | None  # the side whose values set the scale of noise, if the claim allows for any
    words: str  # if all elements do
    partly: str  # if most do; "{share}" stands for how many
    advice: str = ""
    aside: Callable[[], str] = str  # more words, which take time to find
    slack: Tolerance | None = None  # the least tolerance under which the claim makes sense
    is_reading: bool = False  # it only takes a side's bytes for something else

    @classmethod
    def stating(cls, a: AnyView, b: AnyView, words: str, trusted: View) -> "Explanation":
        return cls(a, b, trusted, words, words + " ({share} agree)")


@immutable()
class Believed:
    """What a side was said to be."""

    layout: Layout
    origin: Layout
    shape: Shape
    parameters: Parameters


@immutable()
class Suspect:
    """A side whose bytes may have been misread, with the other side, which is trusted."""

    label: str  # "A" or "B"
    trusted: View
    region: Region  # as it is stored
    dtype: DType
    believed: Believed
    steps: Steps = ()  # from the believed origin to the tensor that is compared
    raw_bytes: Region | None = None  # if it has no header, so that its elements may have any width
    stated_shape: Shape | None = None  # the logical shape that it was given, if that is not the believed one

    @property
    def other_label(self) -> str:
        return "A" if self.label == "B" else "B"

    def beside(self, view: View) -> tuple[View, View]:
        """A and B, if the suspect is seen so."""
        return (self.trusted, view) if self.label == "B" else (view, self.trusted)

    def if_read(self, view: View, how: str) -> Explanation:
        words = f"{self.label} equals {self.other_label} if read {how}"
        partly = f"{{share}} agree if {self.label} is read {how}"
        return Explanation(*self.beside(view), self.trusted, words, partly, is_reading=True)
