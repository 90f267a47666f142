"""What a user claims that a stored tensor is, and what it is found to be."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from fmtcli.dtypes import DType
from fmtcli.errors import FmtError
from fmtcli.frozen import Frozen
from fmtcli.index.sizes import Shape
from fmtcli.layouts.binding import are_partners
from fmtcli.layouts.chips import Chip
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.names import Spec
from fmtcli.layouts.packing import Packing
from fmtcli.layouts.parameters import Parameters
from fmtcli.tensors.tensor import Record, Tensor

IGNORE_RECORD = "leave the option out, or give --ignore-record"


class Misfit(FmtError):
    """The stored tensor cannot be what it is said to be."""


class Claim(NamedTuple):
    """What a user says that one stored tensor is. Each command decides which of its options go in it."""

    src: Spec | None = None
    origin: Layout | None = None
    origin_shape: Shape | None = None
    shape: Shape | None = None
    dtype: DType | None = None
    soc: Chip | None = None
    parameters: Parameters = Parameters()
    destination: Layout | None = None  # without `origin`, `origin_shape` may be written in this layout's order
    is_whole: bool = False  # in place of `origin_shape`: the logical shape is all that is stored, padding included

    @property
    def origin_for_destination(self) -> Layout | None:
        """The origin, if it is a word such as KN whose letters the destination has. It can name the axes of ND."""
        if self.origin is None or self.destination is None or not self.origin.is_free_word:
            return None
        return self.origin if are_partners(self.origin, self.destination) else None


class Reading(Frozen):
    """What a stored tensor is."""

    dtype: DType
    record: Record
    is_labelled: bool  # whether a record or the user gave its layout; if not, it reads as ND
    is_recorded: bool = False
    c0_source: str | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    assumes_ungrouped: bool = False  # nothing said whether it has groups, and its shape cannot
    used: frozenset[str] = frozenset()  # the options that settled it, or were checked against it
    holder: DType | None = None
    merged_shape: Shape | None = None  # the header's, where it has the packing's axes merged

    @property
    def packing(self) -> Packing:
        return self.record.packing

    def applied_to(self, tensor: Tensor) -> Tensor:
        shape = self.merged_shape or self.packing.shape
        if (tensor.dtype, tensor.shape, tensor.headerless) == (self.dtype, shape, False):
            return tensor
        return replace(tensor, dtype=self.dtype, shape=shape, holder=self.holder, headerless=False)

    def remarking(self, notes: Iterable[str] = (), warnings: Iterable[str] = ()) -> "Reading":
        return replace(self, notes=(*notes, *self.notes), warnings=(*warnings, *self.warnings))
