"""What a file says of one tensor: its header, its record, and the holder of its 4-bit or 2-bit elements.

A holder is an integer whose words hold such elements, along the last stored axis and lowest bits first.
"""

from __future__ import annotations

import math
from dataclasses import field
from enum import Enum
from functools import cached_property

from fmtcli.dtypes import DTYPES, UINT8, DType, parse_dtype
from fmtcli.errors import FmtError
from fmtcli.immutable import immutable, replace
from fmtcli.index.sizes import UNKNOWN, Shape, ceil_div, product
from fmtcli.index.steps import Steps
from fmtcli.layouts.layout import Layout
from fmtcli.layouts.packing import Packing
from fmtcli.layouts.parameters import TENSOR_PARAMETERS, Parameters
from fmtcli.text import flag

HOLDERS = (UINT8, DTYPES["int8"], DTYPES["int32"])  # those that can be asked for; any integers can be read


def parse_holder(value: object) -> DType:
    holder = parse_dtype(value)
    if holder not in HOLDERS:
        raise FmtError(f"{flag('holder')} must be uint8, int8 or int32, not {holder.name}")
    return holder


def can_hold(stored: DType, elements: DType) -> bool:
    return elements.is_narrow and stored.kind in ("int", "uint") and not stored.is_sub_byte


def held_shape(shape: Shape, dtype: DType, holder: DType) -> Shape:
    """The shape of the words that hold a stored shape. Each row begins a word.

    >>> held_shape((17, 33), DTYPES["int4"], UINT8)
    (17, 17)
    """
    return (*shape[:-1], ceil_div(shape[-1], holder.bits // dtype.bits)) if shape else ()


def full_shape(held: Shape, dtype: DType, holder: DType) -> Shape:
    """The shape of all the elements that some words have room for."""
    return (*held[:-1], math.prod(held[-1:]) * (holder.bits // dtype.bits))


def stored_bytes(shape: Shape, dtype: DType, holder: DType | None) -> int:
    """Without a holder, elements narrower than a byte follow one another across the ends of rows."""
    count = product(held_shape(shape, dtype, holder) if holder else shape)
    return UNKNOWN if count == UNKNOWN else (holder or dtype).nbytes(count)


def holder_by_size(size: int, shape: Shape, dtype: DType, likeliest: DType | None = None) -> DType | None:
    """For bytes with no header, the holder that gives their size; None stands for one run. If none does, the usual."""
    if not dtype.is_narrow:
        return None
    usual = likeliest or UINT8
    for holder in (usual, None, *HOLDERS):
        if stored_bytes(shape, dtype, holder) == size:
            return holder
    return usual


@immutable()
class History:
    """The plain tensor that conversions began with, and the steps from it to today's origin."""

    layout: Layout
    shape: Shape
    steps: Steps = ()


@immutable()
class Record:
    """All that is known of how a tensor is stored. fmtcli writes it beside each tensor that it converts."""

    packing: Packing
    history: History
    lasting: Parameters  # what is true of the tensor in any layout, such as its groups

    @classmethod
    def of(cls, packing: Packing, given: Parameters, history: History | None = None) -> Record:
        lasting = packing.parameters.over(given).only(*TENSOR_PARAMETERS)
        return cls(packing, history or History(packing.origin, packing.origin_shape), lasting)

    @property
    def layout(self) -> Layout:
        return self.packing.layout

    @property
    def origin(self) -> Layout:
        return self.packing.origin

    @property
    def origin_shape(self) -> Shape:
        return self.packing.origin_shape

    @cached_property
    def parameters(self) -> Parameters:
        return self.packing.parameters.over(self.lasting)


@immutable()
class Label:
    """What another program's header says of a tensor's layout, as in a dump. It may be incomplete."""

    layout: Layout
    parameters: Parameters
    origin: Layout | None
    origin_shape: Shape | None


class Role(Enum):
    """What a file shows a tensor to be, where its axes are not what its rank suggests."""

    DEPTHWISE = 1
    TRANSPOSED = 2
    OPTIMIZER = 3


@immutable()
class Tensor:
    """What a header says of one tensor."""

    name: str
    dtype: DType
    shape: Shape
    record: Record | Label | None = None
    record_fault: str | None = None  # why the record that it has cannot be trusted
    unreadable: str | None = None  # why its data cannot be read
    headerless: bool = False  # raw bytes, listed as one axis of bytes until something describes them
    is_distrusted: bool = field(default=False, compare=False)  # the user's word counts, also against its float type
    aliases: tuple[str, ...] = ()  # other names of the same data
    role: Role | None = None
    # 4-bit and 2-bit elements lie in the words of a holder, or without one in a single run of bytes.
    holder: DType | None = None
    holds: Tensor | None = None  # set by `held`: the elements that a record must name
    first_name: str | None = None  # before a rule renamed it; this is stored with its record
    # These three are set on a tensor that is to be written.
    made_from: tuple[str, ...] = ()  # the tensors of the original file that it comes from
    axes_before: tuple[int | None, ...] | None = None  # if its data changes: for each axis, the same axis there
    is_bare: bool = False  # no record is to say what its holders hold

    @cached_property
    def nbytes(self) -> int:
        return stored_bytes(self.shape, self.dtype, self.holder)

    @property
    def held(self) -> Tensor:
        """As its container lists it. Containers know only the holder, and a record tells what that holds."""
        if self.holder is None:
            return self
        shape = held_shape(self.shape, self.dtype, self.holder)
        return replace(self, dtype=self.holder, shape=shape, holder=None, holds=self)

    @property
    def own_record(self) -> Record | None:
        """The record, unless it is another program's label."""
        return self.record if isinstance(self.record, Record) else None

    @property
    def _names_elements(self) -> bool:
        return self.holds is not None and not self.is_bare

    @property
    def needs_entry(self) -> bool:
        """Whether there is more to store about it than a header can say."""
        return self.record is not None or self.first_name is not None or self._names_elements

    @property
    def needs_dtype_name(self) -> bool:
        """Whether NumPy's containers, and HDF5, would keep only the width of its type."""
        return self._names_elements or (not self.dtype.numpy_code and self.dtype.kind != "opaque")

    @property
    def has_unicode_name(self) -> bool:
        """Whether the name can be written as UTF-8. One taken from a file's name may not."""
        return self.name.isascii() or not any("\ud800" <= character <= "\udfff" for character in self.name)

    def without_record(self) -> Tensor:
        return replace(self.held, record=None, record_fault=None, holds=None, first_name=None, is_distrusted=True)

    def described_as(self, dtype: DType, shape: Shape, holder: DType | None = None) -> Tensor | None:
        """The tensor as a record describes it, or None if the header disagrees."""
        described = replace(self, dtype=dtype, shape=shape, holder=holder, headerless=False)
        if self.headerless:
            return described if described.nbytes == self.nbytes else None
        if holder and not self.dtype.is_narrow:
            return described if (self.dtype, self.shape) == (holder, described.held.shape) else None
        same_type = dtype == self.dtype or (self.dtype.kind == "opaque" and dtype.bits == self.dtype.bits)
        return described if same_type and (shape, holder) == (self.shape, self.holder) else None

    def require_sound_record(self) -> None:
        if self.record_fault:
            raise FmtError(f"{self.record_fault}; give {flag('ignore_record')}, and describe the tensor with options")

    def require_readable(self) -> None:
        self.require_sound_record()
        if self.unreadable:
            raise FmtError(self.unreadable)
