"""How a scheme packs codes into words, and the small tensors that are worked out from other ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from fmtcli.dtypes import DTYPES, UINT4B8, DType
from fmtcli.engine.arithmetic import Operation, cast, values_of
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes, separate_buffers
from fmtcli.engine.narrow import widen
from fmtcli.engine.stream import Flow
from fmtcli.errors import FmtError
from fmtcli.files.memory import source_of_arrays
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import Steps, Transpose
from fmtcli.layouts.names import find_layout
from fmtcli.layouts.packing import Packing, bind, unpacked
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND
from fmtcli.tensors.tensor import Tensor
from fmtcli.values.value import Computed, Item, Stored, Value

INT8, INT32, INT64 = DTYPES["int8"], DTYPES["int32"], DTYPES["int64"]
FLOAT16, BFLOAT16, FLOAT32 = FLOATS = DTYPES["float16"], DTYPES["bfloat16"], DTYPES["float32"]
E4M3, E8M0 = DTYPES["float8_e4m3fn"], DTYPES["float8_e8m0"]


def signed(bits: int) -> DType:
    return DTYPES[f"int{bits}"]


def unsigned(bits: int) -> DType:
    return DTYPES[f"uint{bits}"]


def least(dtype: DType) -> int:
    return 0 if dtype.kind == "uint" else -(1 << dtype.bits - 1)


def last_two_swapped(rank: int) -> Transpose:
    return Transpose((*range(rank - 2), rank - 1, rank - 2))


def transposed(value: Value) -> Value:
    return value.moved((last_two_swapped(len(value.shape)),))


def bytes_in(value: Value) -> Bytes:
    with separate_buffers("part"):  # a window may be under way in this thread
        return value.whole()


def numbers_in(value: Value) -> Array:
    return values_of(bytes_in(value), value.dtype).reshape(value.shape)


@immutable(eq=False)
class Derived(Value):
    """A small tensor, such as a layer's zero points. It is computed whole whenever it is needed, and never kept."""

    element: DType
    packing: Packing
    compute: Callable[[], Array]  # the elements as `packing` has them, in any type of their width
    operands: tuple[Value, ...] = ()

    @classmethod
    def of(cls, dtype: DType, shape: Shape, numbers: Callable[[], Array], *operands: Value) -> Derived:
        return cls(dtype, unpacked(ND, shape), lambda: cast(np.broadcast_to(numbers(), shape).ravel(), dtype), operands)

    @property
    def dtype(self) -> DType:
        return self.element

    @property
    def shape(self) -> Shape:
        return self.packing.origin_shape

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.operands

    def _stored(self) -> Stored:
        array = self.compute().ravel().view(f"u{self.element.itemsize}").reshape(self.packing.shape)
        source = source_of_arrays("", {"": array}, is_one=True)
        return Stored(source, source.tensors[0], self.packing)

    def flow(self, target: Packing, steps: Steps = ()) -> Flow:
        return self._stored().flow(target, steps)

    def elements(self, indices: Sequence[Shape]) -> Bytes:
        return self._stored().elements(indices)


def constant(number: int, dtype: DType, shape: Shape) -> Value:
    return Derived.of(dtype, shape, lambda: np.array(number))


def exactly(value: Value, dtype: DType, what: str) -> Value:
    """In another type, which must hold every element as it is. This reads them."""
    if value.dtype == dtype:
        return value
    numbers = numbers_in(value).ravel()
    try:
        kept = values_of(cast(numbers, dtype), dtype)
    except FmtError:
        raise FmtError(f"{dtype.name} cannot hold its {what}, from {numbers.min()} to {numbers.max()}") from None
    if (changed := (kept != numbers) & (numbers == numbers)).any():
        raise FmtError(f"{dtype.name} cannot hold its {what} exactly, such as {numbers[changed.argmax()]}")
    return Derived.of(dtype, value.shape, lambda: numbers_in(value), value)


def _is_complement(dtype: DType) -> bool:
    return dtype.kind == "int" and dtype != UINT4B8


class _Recoding(Operation):
    """Two's complement differs from an offset in its highest bit alone."""

    def __init__(self, source: DType, dtype: DType) -> None:
        self.flipped = (_is_complement(source) != _is_complement(dtype)) << dtype.bits - 1
        self.dtype, self.keeps_zero_bits, self.working_bytes = dtype, not self.flipped, 1

    def apply(self, operands: Sequence[Bytes], allocate: Callable[[int], Bytes]) -> Bytes:
        return np.bitwise_xor(operands[0], self.flipped, out=allocate(operands[0].size))


def recoded(codes: Value, dtype: DType) -> Value:
    """In another integer type of their width, in which the least code is again the least."""
    return codes if codes.dtype == dtype else Computed(_Recoding(codes.dtype, dtype), (codes,))


@immutable()
class Words:
    """The way in which a part holds a matrix of codes, or a stack of them."""

    dtype: DType
    holder: DType | None = None  # if several codes share a word
    formula: str | None = (
        None  # of rows r and columns c; without one, the codes lie in C order, and each row begins a word
    )
    layout: str | None = None  # the name by which users know it

    @classmethod
    def down_columns(cls, dtype: DType, holder: DType, layout: str | None = None) -> Words:
        count = holder.bits // dtype.bits
        return cls(dtype, holder, f"...,r/{count},(c r%{count})", layout)

    @property
    def count(self) -> int:
        return (self.holder or self.dtype).bits // self.dtype.bits

    def packing(self, shape: Shape) -> Packing:
        return _packing(self.formula, shape)

    def header(self, name: str, shape: Shape) -> Tensor:
        """With no record, since the scheme says what the words hold."""
        return Tensor(name, self.dtype, self.packing(shape).shape, holder=self.holder, is_bare=True)

    def read(self, words: Value, shape: Shape, added: int = 0) -> Value:
        """The codes, once `added` is added to each word."""
        packing = self.packing(shape)
        if self.holder is None and words.dtype == self.dtype:
            return words
        if isinstance(words, Stored) and words.packing.is_unpacked and not added:
            elements = replace(words.tensor, dtype=self.dtype, shape=packing.shape, holder=self.holder)
            return Stored(words.source, elements, packing)

        def codes() -> Array:
            found = bytes_in(words).view(f"<u{words.dtype.itemsize}").reshape(words.shape)
            found += found.dtype.type(added)
            if self.dtype.is_narrow:
                return widen(found, packing.shape, self.dtype.bits)
            return found.view(np.uint8)[..., : packing.shape[-1]]

        return Derived(self.dtype, packing, codes, (words,))

    def write(self, codes: Value, may_pad: bool = False) -> Item:
        packing = self.packing(codes.shape)
        if not may_pad and (packing.padding or packing.shape[-1] % self.count):
            raise FmtError(f"the shape {show(codes.shape)} does not fill words of {self.count} codes")
        if _is_complement(codes.dtype) != _is_complement(self.dtype):
            codes = recoded(codes, self.dtype)
        return Item(replace(self.header("", codes.shape), dtype=codes.dtype), codes, packing)


@lru_cache(maxsize=1024)
def _packing(formula: str | None, shape: Shape) -> Packing:
    return bind(find_layout(formula), find_layout("RC"), shape, Parameters()) if formula else unpacked(ND, shape)


def plain(value: Value) -> Item:
    return Item(Tensor("", value.dtype, value.shape), value, unpacked(ND, value.shape))
