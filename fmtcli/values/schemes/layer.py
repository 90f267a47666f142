"""A quantised layer as what it means, whatever scheme it came from or goes to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine.arithmetic import Casting
from fmtcli.errors import FmtError, some_of
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import Reshape, Step, Steps, Take, Transpose, shape_after, simplified
from fmtcli.values.scaled import Scaled
from fmtcli.values.schemes import parts
from fmtcli.values.schemes.parts import Block, Part, block_in, regrouped
from fmtcli.values.schemes.words import (
    FLOAT32,
    FLOATS,
    Derived,
    constant,
    exactly,
    least,
    numbers_in,
    recoded,
    signed,
)
from fmtcli.values.value import Computed, Joined, Value

SCALE, ZERO, GROUP = "scale", "zero point", "g_idx"  # the parts that give the values; others have their stored names
DYNAMIC_INT8 = "int8 activations, scaled for each token"


@immutable(eq=False)
class Layer:
    """W = (code - zero point) * scale, of shape [N, K], or a stack of such."""

    codes: Value
    parts: Mapping[str, Part]
    is_symmetric: bool  # as its config says
    form: str = ""  # which of its scheme's kinds it is, where that has several
    activations: str | None = None  # how they are quantised, if they are

    @classmethod
    def of(
        cls, codes: Value, *own: Part | None, is_symmetric: bool, form: str = "", activations: str | None = None
    ) -> Layer:
        return cls(codes, {part.name: part for part in own if part}, is_symmetric, form, activations)

    @property
    def shape(self) -> Shape:
        return self.codes.shape

    @property
    def bits(self) -> int:
        return self.codes.dtype.bits

    @property
    def block(self) -> Block:
        return self.parts[SCALE].block

    def natural_codes(self) -> Value:
        """As a device takes them: signed, if the layer is symmetric."""
        is_centred = self.is_symmetric and self.codes.dtype.is_integer
        return recoded(self.codes, signed(self.bits)) if is_centred else self.codes

    def values(self, dtype: DType) -> Value:
        if dtype not in FLOATS:
            return Computed(Casting(FLOAT32, dtype), (self.values(FLOAT32),))
        layer = self.ordered if len(self.shape) > 2 else self
        zeros, groups = (layer.parts[name].value if name in layer.parts else None for name in (ZERO, GROUP))
        if groups and len(self.shape) > 2:  # each matrix has its own
            matrices = (self._matrix(number).values(dtype) for number in range(self.shape[0]))
            return Joined(tuple(each.moved((Reshape((1, *each.shape)),)) for each in matrices), 0)
        block = tuple(edge or size for edge, size in zip(self.block, self.shape))
        group_of = groups and groups.moved((Reshape(self.shape[-1:]),))
        return Scaled(self.codes, self.parts[SCALE].value, zeros, block, group_of, dtype)

    def _matrix(self, number: int) -> Layer:
        def of(value: Value) -> Value:
            return value.moved((Take(0, (range(number, number + 1),)), Reshape(value.shape[1:])))

        own = {name: replace(part, value=of(part.value), block=part.block[1:]) for name, part in self.parts.items()}
        return replace(self, codes=of(self.codes), parts=own)

    @cached_property
    def ordered(self) -> Layer:
        """Without g_idx, if that says only what the blocks say. This reads it."""
        if GROUP not in self.parts:
            return self
        groups, count = numbers_in(self.parts[GROUP].value), self.parts[SCALE].value.shape[-1]
        if groups.min() < 0 or groups.max() >= count:
            raise FmtError(f"its g_idx names groups outside 0 to {count - 1}, which its scales have")
        if (groups != np.arange(self.shape[-1]) // (self.block[-1] or self.shape[-1])).any():
            return self
        return replace(self, parts={name: part for name, part in self.parts.items() if name != GROUP})

    @cached_property
    def has_zero_points(self) -> bool:
        """Whether any is not in the middle of the codes' range. This reads them."""
        if ZERO not in self.parts:
            return False
        zeros = self.parts[ZERO].value
        return bool((numbers_in(zeros) != least(self.codes.dtype) + (1 << self.bits - 1)).any())

    def part(self, name: str, rows: int | None, columns: int | None) -> Value:
        """For a scheme that has one of it for each block of this size."""
        return self.parts[name].in_blocks(block_in(self.shape, rows, columns), self.shape)

    def zero_points(self) -> Value:
        """In the type of the codes, one for each scale."""
        dtype = self.codes.dtype
        if ZERO not in self.parts:
            return constant(0, dtype, self.part(SCALE, *self.block[-2:]).shape)
        return exactly(self.part(ZERO, *self.block[-2:]), dtype, "zero points")

    def groups(self, dtype: DType) -> Value:
        """The group of each input, for each matrix."""
        shape, size = (*self.shape[:-2], self.shape[-1]), self.block[-1] or self.shape[-1]
        if GROUP in self.parts:
            return self.part(GROUP, None, 1).moved((Reshape(shape),))
        return Derived.of(dtype, shape, lambda: np.arange(shape[-1]) // size)

    def require_only(self, scheme: str, *names: str) -> None:
        """Refuse to lose a part."""
        others = [name for name in self.parts if name not in (SCALE, ZERO, *names)]
        if GROUP in others:
            raise FmtError(f"its g_idx is shuffled, and {scheme} has no g_idx")
        if others:
            raise FmtError(f"{scheme} has no place for its {some_of(others)}")


_STACK, _OUTPUTS, _INPUTS = range(3)


@immutable(eq=False)
class Moving:
    """A layer on its way through steps, after which any axis may be K."""

    layer: Layer
    roles: Shape  # of its axes
    shuffled_size: int | None = None  # of the groups, if g_idx is shuffled; its scales then have them on a further axis

    @classmethod
    def of(cls, layer: Layer) -> Moving:
        layer, roles = layer.ordered, (*(_STACK for _ in layer.shape[2:]), _OUTPUTS, _INPUTS)
        if GROUP not in layer.parts:
            return cls(layer, roles)

        def lifted(part: Part) -> Part:
            *outer, count = part.value.shape
            value = part.value.moved((Reshape((*outer, 1, count)),))
            return Part(f"shuffled {GROUP}", value, (*part.block[:-1], None), needs_every_input=True)

        own = {name: lifted(part) if name in (SCALE, ZERO) else part for name, part in layer.parts.items()}
        return cls(replace(layer, parts=own), roles, layer.block[-1])

    def moved(self, steps: Steps) -> Moving:
        layer, roles = self.layer, self.roles
        if len(shape := shape_after(steps, layer.shape)) < 2 or 0 in shape:
            raise FmtError(f"the steps leave the shape {show(shape)}, which is no matrix")
        for step in simplified(steps, layer.shape):
            own = {name: part.moved(step, layer.shape) for name, part in layer.parts.items()}
            roles = _roles_after(step, roles, layer.shape)
            layer = replace(layer, codes=layer.codes.moved((step,)), parts=own)
        return replace(self, layer=layer, roles=roles)

    @classmethod
    def joined(cls, pieces: Sequence[Moving], axis: int) -> Moving:
        layers, sizes = _alike(pieces), [piece.layer.shape[axis] for piece in pieces]
        own = {name: parts.joined([each.parts[name] for each in layers], sizes, axis) for name in layers[0].parts}
        codes = Joined(tuple(each.codes for each in layers), axis)
        return replace(pieces[0], layer=replace(layers[0], codes=codes, parts=own))

    def settled(self) -> tuple[Layer, Transpose]:
        """With K last again, and the transposition that leads from there to where the steps have left it."""
        shape = self.layer.shape
        order = Transpose(tuple(sorted(range(len(shape)), key=self.roles.__getitem__)))
        layer, back = self.moved((order,)).layer, Transpose(tuple(map(order.perm.index, range(len(shape)))))
        if GROUP not in layer.parts:
            return layer, back

        def lowered(name: str) -> Part:
            value = layer.part(name, 1, None)
            value = value.moved((Reshape((*value.shape[:-2], value.shape[-1])),))
            return Part(name, value, block_in(shape, 1, self.shuffled_size))

        own = {name: lowered(name) if name in (SCALE, ZERO) else part for name, part in layer.parts.items()}
        return replace(layer, parts=own), back


def _alike(pieces: Sequence[Moving]) -> list[Layer]:
    kinds = {(piece.layer.form, piece.layer.codes.dtype, piece.shuffled_size, *piece.layer.parts) for piece in pieces}
    if len(kinds) > 1:
        raise FmtError("the layers to be joined are not quantised alike, or differ in their g_idx")
    return [piece.layer for piece in pieces]


def _roles_after(step: Step, roles: Shape, shape: Shape) -> Shape:
    """Where an axis is split, the innermost piece keeps its role."""
    if isinstance(step, Transpose):
        return step.shape_after(roles)
    if not isinstance(step, Reshape):
        return roles
    after = [_STACK] * len(step.shape)
    for olds, news in regrouped(shape, step.shape):
        after[news[-1]] = max(roles[axis] for axis in olds)
    if _OUTPUTS not in after and len(after) > 1 and after[-1] == _INPUTS:
        after[-2] = _OUTPUTS
    return tuple(after)
