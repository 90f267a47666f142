"""What a scheme is, and what it is given to read a layer, and to describe an output."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from fmtcli.dtypes import DType
from fmtcli.engine.arithmetic import Casting
from fmtcli.errors import FmtError, about
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import Reshape, inverse
from fmtcli.tensors.tensor import Tensor
from fmtcli.values.schemes.layer import SCALE, Layer
from fmtcli.values.schemes.parts import Part, block_in, grid_of
from fmtcli.values.schemes.words import FLOATS, Words, recoded, signed, transposed, unsigned
from fmtcli.values.value import Computed, Item, Stored, Value

Json = dict[str, Any]
WEIGHT = "weight"
_Setting = TypeVar("_Setting")


class Unknown(Exception):
    """The folder is quantised in a way that fmtcli cannot read. The argument names that way."""


def setting(settings: Json, key: str, kind: type[_Setting], default: _Setting | None = None) -> _Setting:
    """Without a default, the key is needed."""
    value = default if settings.get(key) is None else settings[key]
    if type(value) is not kind:
        raise damaged(key, value)
    return value


def damaged(key: str, value: object) -> FmtError:
    found = f"it lacks {key}" if value is None else f"{key} cannot be {json.dumps(value)[:60]}"
    return FmtError(f"its quantisation config is damaged: {found}")


def names_in(settings: Json, key: str) -> list[str]:
    names = setting(settings, key, list, [])
    if not all(isinstance(name, str) for name in names):
        raise damaged(key, names)
    return names


def group_size_in(settings: Json, default: int | None = None) -> int | None:
    """None is one group."""
    size = setting(settings, "group_size", int, default)
    if size < -1:
        raise damaged("group_size", size)
    return size if size > 0 else None


def block_size_in(settings: Json, key: str) -> tuple[int, int]:
    block = setting(settings, key, list)
    if len(block) != 2 or not all(type(edge) is int and edge > 0 for edge in block):
        raise damaged(key, block)
    return block[0], block[1]


def _is_weight(name: str) -> bool:
    return name == WEIGHT or name.endswith("." + WEIGHT)


def part_name(weight: str, part: str) -> str:
    """A stack of experts is named without `.weight`.

    >>> part_name("p.weight", "qweight"), part_name("p.up", "weight_scale"), part_name("p.up", "scales")
    ('p.qweight', 'p.up_scale', 'p.up_scales')
    """
    if _is_weight(weight):
        return weight.removesuffix(WEIGHT) + part
    return weight + (part.removeprefix(WEIGHT) if part.startswith(WEIGHT) else "_" + part)


def weight_name(name: str, part: str) -> str | None:
    """The reverse of `part_name`, if the tensor can be that part."""
    if name == part or name.endswith("." + part):
        return name.removesuffix(part) + WEIGHT
    ending = part_name("", part)
    return name.removesuffix(ending) if name.endswith(ending) else None


def module_name(weight: str) -> str:
    return weight.removesuffix("." + WEIGHT)


def first_value(item: Item) -> Value:
    """A part as it was before any conversion."""
    value, record = item.value, item.tensor.own_record
    if record is None and item.tensor.holder:  # the scheme says what the words hold
        source = next(each.source for each in value.walk() if isinstance(each, Stored))
        return Item.stored(source, item.tensor.held).value
    if record is None:
        return value
    if isinstance(value, Stored) and not item.is_made:
        value = replace(value, packing=record.packing)
    return value.moved(inverse(record.history.steps, record.history.shape))


class Reader:
    """Gives the parts of one layer as its scheme stored them, also where a record says that they were moved since."""

    def __init__(self, weight: str, items: Mapping[str, Item], takes_codes_as_words: bool = True) -> None:
        self.weight, self._items, self._takes_codes_as_words = weight, items, takes_codes_as_words
        self.taken: dict[str, Item] = {}  # by their parts
        self.codes_part, self.words = "", Words(FLOATS[0])  # set by `codes`

    def has(self, part: str) -> bool:
        return part_name(self.weight, part) in self._items

    def first(self, part: str) -> Value:
        name = part_name(self.weight, part)
        if name not in self._items:
            raise FmtError(f"its part '{name}' is missing")
        item = self.taken[part] = self._items[name]
        if item.tensor.record_fault or item.tensor.unreadable:
            with about(f"its part '{name}'"):
                item.tensor.require_readable()
        return first_value(item)

    def misfit(self, part: str, wanted: str) -> FmtError:
        tensor = self.taken[part].tensor
        found = f"{tensor.dtype.name} {show(tensor.shape)}"
        return FmtError(f"its part '{tensor.name}' is {found}, where its config and its other parts need {wanted}")

    def value(self, part: str, dtypes: Collection[DType], *shapes: Shape) -> Value:
        """In the first of the shapes that it may have."""
        value = self.first(part)
        if value.dtype not in dtypes or value.shape not in shapes:
            raise self.misfit(part, f"{' or '.join(dtype.name for dtype in dtypes)} {show(shapes[0])}")
        return value if value.shape == shapes[0] else value.moved((Reshape(shapes[0]),))

    def blocks(
        self,
        part: str,
        shape: Shape,
        rows: int | None,
        columns: int | None,
        dtypes: Collection[DType] = FLOATS,
        role: str | None = None,
    ) -> Part:
        """A part with an element for each block of a weight of this shape. Whole axes may be left out of it."""
        block = block_in(shape, rows, columns)
        grid = grid_of(shape, block)
        shapes = [grid, tuple(count for count, edge in zip(grid, block) if edge)]
        if not rows:
            shapes.append(grid[:-1] if not columns else grid)
        return Part(role or part, self.value(part, dtypes, *shapes), block)

    def scales(self, part: str, shape: Shape, rows: int | None, columns: int | None, *more: DType) -> Part:
        return self.blocks(part, shape, rows, columns, (*FLOATS, *more), SCALE)

    def unpacked(self, part: str, words: Words, shape: Shape, added: int = 0) -> Value:
        held = words.header("", shape).held
        return words.read(self.value(part, [held.dtype], held.shape), shape, added)

    def codes(
        self,
        part: str,
        words: Words,
        is_symmetric: bool = False,
        shape_of: Callable[[Shape], Shape] = lambda same: same,
    ) -> Value:
        """In the order of the scheme's own axes. `shape_of` gives their shape from that of the words."""
        self.codes_part, self.words = part, words
        value, tensor = self.first(part), self.taken[part].tensor
        record, wanted = tensor.own_record, words.holder or words.dtype
        is_integer = value.dtype.is_integer and words.dtype.is_integer
        if len(value.shape) < 2 or 0 in value.shape:
            raise self.misfit(part, f"a matrix of {wanted.name}")
        if value.dtype == wanted and (self._takes_codes_as_words or not record):
            return self.unpacked(part, words, shape_of(value.shape))
        if not (record and (is_integer or value.dtype == words.dtype)):
            raise self.misfit(part, wanted.name)
        if words.layout and record.history.layout.name == "NK":
            value = transposed(value)
        if not is_integer:
            return value
        # Signed codes of a symmetric layer lie around zero, as `Layer.natural_codes` gives them.
        bits = words.dtype.bits
        is_signed = words.dtype == signed(bits) or (is_symmetric and value.dtype.kind == "int")
        natural = signed(bits) if is_signed else unsigned(bits)
        if value.dtype != natural:
            value = Computed(Casting(value.dtype, natural), (value,))
        return recoded(value, words.dtype)


@immutable(eq=False)
class Contents:
    """The tensors of an output."""

    layers: Mapping[str, Layer]  # by the names of their weights
    parts: Mapping[str, Sequence[str]]  # the stored names of each of those
    others: Sequence[Tensor]
    is_tied: bool  # the head has no tensor of its own
    old_layers: Collection[str]  # these two are the input's modules, if that has the same scheme
    old_floats: Collection[str]

    @cached_property
    def modules(self) -> set[str]:
        return set(map(module_name, self.layers))

    @cached_property
    def floats(self) -> list[str]:
        return float_modules(self.others) + ["lm_head"] * (self.is_tied and "lm_head" not in self.modules)

    def ignored(self, before: Iterable[str]) -> list[str]:
        """A config's list of the modules that are not quantised, brought up to date."""
        floats = set(self.floats)
        kept = [name for name in before if name not in self.modules and (name in floats or name not in self.old_floats)]
        new = [name for name in self.floats if name not in self.old_floats]
        # Loaders spare the head by themselves only while there is no list.
        return list(dict.fromkeys([*kept, *new, *["lm_head"] * bool(new and not kept and "lm_head" in floats)]))


def float_modules(tensors: Iterable[Tensor]) -> list[str]:
    """Those that a loader might expect to be quantised."""
    return [
        module_name(tensor.name)
        for tensor in tensors
        if len(tensor.shape) > 1 and tensor.dtype.kind == "float" and not tensor.name.endswith("embed_tokens.weight")
    ]


class Scheme(ABC):
    """An instance has the settings of one checkpoint."""

    name: ClassVar[str]  # for --scheme
    method: ClassVar[str]  # a config's `quant_method`
    marks: ClassVar[tuple[str, ...]] = ()  # a tensor that is one of these parts shows that there is a layer
    signs: ClassVar[tuple[tuple[str, str], ...]]  # codes and a part beside them, which betray it without a config
    document: ClassVar[str | None] = None  # the file that has its settings, in place of config.json
    is_transposed: ClassVar[bool] = False  # the float model has [K, N]

    settings: Json

    @abstractmethod
    def __init__(self, settings: Json) -> None:
        """Raises `Unknown` for a variant that cannot be read."""

    @classmethod
    def takes(cls, settings: Json) -> bool:
        return settings.get("quant_method") == cls.method

    @classmethod
    def suiting(cls, layers: Mapping[str, Layer]) -> Scheme:
        """With the settings that the layers of another scheme need. `write` refuses those that do not fit."""
        raise FmtError(f"layer '{next(iter(layers))}' is in another scheme, and {cls.name} is written only from itself")

    def weights(self, tensors: Sequence[Tensor]) -> Iterable[str]:
        """The names of the quantised weights, perhaps repeated."""
        return (name for tensor in tensors for part in self.marks if (name := weight_name(tensor.name, part)))

    @abstractmethod
    def read(self, reader: Reader) -> Layer: ...

    @abstractmethod
    def write(self, layer: Layer, float_type: DType) -> dict[str, Item]:
        """Its stored parts, which hold exactly the same values, in a model of this float type."""

    @abstractmethod
    def describing(self, contents: Contents) -> Json:
        """Its settings for an output."""

    def hidden_bias(self, layer: Layer, dtype: DType) -> Value | None:
        """The layer's bias, if its other parts hold one that is not zero."""
        return None


def common_group_size(layers: Iterable[Layer]) -> int | None:
    """A layer that has one group fits any size from its own K."""
    sizes = [(layer.shape[-1] > size, size) for layer in layers if (size := layer.block[-1])]
    return max(sizes)[1] if sizes else None


def require_weights_only(layer: Layer, scheme: str, bits: Collection[int]) -> None:
    if not layer.codes.dtype.is_integer or layer.bits not in bits:
        found = f"{layer.bits}-bit" if layer.codes.dtype.is_integer else layer.codes.dtype.name
        raise FmtError(f"it has {found} codes, and {scheme} holds integers of {' or '.join(map(str, bits))} bits")
    if layer.activations:
        raise FmtError(f"it has {layer.activations}, and {scheme} quantises only weights")
