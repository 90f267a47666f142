"""msModelSlim's checkpoints, which vllm-ascend serves. A description gives the kind of every tensor."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fmtcli.dtypes import DType
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.stream import window_tasks
from fmtcli.engine.threads import run_tasks
from fmtcli.errors import FmtError
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import Shape, ceil_div
from fmtcli.index.steps import Reshape
from fmtcli.layouts.packing import unpacked
from fmtcli.layouts.table import ND
from fmtcli.tensors.tensor import Tensor
from fmtcli.values.schemes.layer import DYNAMIC_INT8, SCALE, ZERO, Layer
from fmtcli.values.schemes.parts import Part
from fmtcli.values.schemes.scheme import (
    WEIGHT,
    Contents,
    Json,
    Reader,
    Scheme,
    Unknown,
    damaged,
    group_size_in,
    part_name,
    weight_name,
)
from fmtcli.values.schemes.words import (
    FLOAT16,
    FLOAT32,
    FLOATS,
    INT8,
    INT32,
    INT64,
    Derived,
    Words,
    bytes_in,
    constant,
    exactly,
    numbers_in,
    plain,
    signed,
)
from fmtcli.values.value import Item, Value

_DYNAMIC, _WEIGHTS_ONLY, _STATIC, _FOUR_BITS = _KINDS = ("W8A8_DYNAMIC", "W8A16", "W8A8", "W4A8_DYNAMIC")
_FLOAT = "FLOAT"
_SCALE, _OFFSET, _SECOND, _SCALE_BIAS = "weight_scale", "weight_offset", "weight_scale_second", "scale_bias"
_DEQ, _BIAS, _INPUTS = "deq_scale", "quant_bias", ("input_scale", "input_offset")
_NIBBLES = Words.down_columns(signed(4), INT8)
_RUNS = 16  # into which scale_bias cuts K, in the layers that servers cut along K
_NO_TENSORS = ("version", "model_quant_type")  # keys whose values are text, and no kind


def _as_float32(part: Part) -> Part:
    """A float16 model holds the bits of each deq_scale in an int64."""
    held = part.value
    if held.dtype != INT64:
        return part
    return replace(part, value=Derived(FLOAT32, plain(held).packing, lambda: bytes_in(held).view("<u4")[::2], (held,)))


def _as_int64(scales: Value) -> Value:
    return Derived(INT64, plain(scales).packing, lambda: bytes_in(scales).view("<u4").astype("<u8"), (scales,))


def _combined(function: np.ufunc, first: Part, second: Part, like: Part) -> Part:
    def numbers() -> Array:
        with np.errstate(all="ignore"):
            found: Array = function(*(numbers_in(each.value).astype(np.float32) for each in (first, second)))
        return found

    return Part(SCALE, Derived.of(FLOAT32, like.value.shape, numbers, first.value, second.value), like.block)


def _row_sums(codes: Value) -> Array:
    sums = np.zeros((*codes.shape[:-1], 1), np.int64)

    def add(box: Box, loaded: list[Bytes]) -> None:
        sums[box.slices[:-1]] += loaded[0].view(np.int8).reshape(box.shape).sum(-1, np.int64, keepdims=True)

    run_tasks(window_tasks([codes.flow(unpacked(ND, codes.shape))], add, 1), 1)
    return sums


class ModelSlim(Scheme):
    name = method = "modelslim"
    signs = ((WEIGHT, _DEQ),)  # and FP8's
    document = "quant_model_description.json"

    def __init__(self, settings: Json) -> None:
        self.settings, self.group_size = settings, group_size_in(settings, 0)
        self.kinds = {name: kind for name, kind in settings.items() if name.endswith("." + WEIGHT) or kind in _KINDS}
        for name, kind in self.kinds.items():
            if not isinstance(kind, str):
                raise damaged(name, kind)
            if kind not in (_FLOAT, *_KINDS):
                raise Unknown(f"modelslim's {kind}")

    @classmethod
    def suiting(cls, layers: Mapping[str, Layer]) -> Scheme:
        kind = _kind(next(iter(layers.values())))
        return cls({"version": "1.0.0", "model_quant_type": kind, "metadata": {}, "group_size": 0, "optional": {}})

    def weights(self, tensors: Sequence[Tensor]) -> Iterable[str]:
        names = {tensor.name for tensor in tensors}
        for tensor in tensors:
            name = tensor.name
            has_scale = part_name(name, _SCALE) in names or part_name(name, _DEQ) in names
            if has_scale or (name.endswith("." + WEIGHT) and self.kinds.get(name) in _KINDS):
                yield name
            elif name.endswith(("." + _SCALE, "." + _DEQ)):
                yield weight_name(name, name.rpartition(".")[2]) or name

    def read(self, reader: Reader) -> Layer:
        def shape_of(words: Shape) -> Shape:
            return (*words[:-2], 2 * words[-2], words[-1])

        kind = self.kinds.get(reader.weight)
        if kind not in _KINDS:
            raise FmtError(f"it has a scale, but {self.document} gives its kind as {kind or 'nothing'}")
        assert kind
        codes = (
            reader.codes(WEIGHT, _NIBBLES, True, shape_of) if kind == _FOUR_BITS else reader.codes(WEIGHT, Words(INT8))
        )
        parts = self._static(reader, codes.shape) if kind == _STATIC else self._scaled(reader, codes.shape, kind)
        activations = {_STATIC: "int8 activations with a fixed scale", _WEIGHTS_ONLY: None}.get(kind, DYNAMIC_INT8)
        return Layer.of(codes, *parts, is_symmetric=kind != _WEIGHTS_ONLY, form=kind, activations=activations)

    def _static(self, reader: Reader, shape: Shape) -> list[Part]:
        inputs = [reader.blocks(part, shape, None, None, (*FLOATS, INT8)) for part in _INPUTS]
        deq = _as_float32(reader.blocks(_DEQ, shape, 1, None, (FLOAT32, INT64)))
        bias = replace(reader.blocks(_BIAS, shape, 1, None, [INT32]), needs_every_input=True)
        unused = [reader.blocks(part, shape, 1, None) for part in (_SCALE, _OFFSET) if reader.has(part)]
        return [_combined(np.divide, deq, inputs[0], deq), *inputs, deq, bias, *unused]

    def _scaled(self, reader: Reader, shape: Shape, kind: str) -> list[Part]:
        is_grouped = kind == _WEIGHTS_ONLY and reader.first(_SCALE).shape[len(shape) - 1 :] > (1,)
        size = self.group_size if is_grouped else None
        scales = reader.scales(_SCALE, shape, 1, size)
        offsets = reader.blocks(_OFFSET, shape, 1, size, (*FLOATS, INT8), ZERO)
        if kind != _FOUR_BITS:
            return [scales, offsets] if kind == _WEIGHTS_ONLY else [scales]
        has_runs = reader.first(_SCALE_BIAS).shape[len(shape) - 1 :] > (1,)
        bias = reader.blocks(_SCALE_BIAS, shape, 1, ceil_div(shape[-1], _RUNS) if has_runs else None)
        parts = [replace(bias, needs_every_input=True)]
        if not reader.has(_SECOND):
            return [scales, *parts]
        seconds = [reader.blocks(part, shape, 1, self.group_size) for part in (_SECOND, "weight_offset_second")]
        return [_combined(np.multiply, scales, seconds[0], seconds[0]), replace(scales, name=_SCALE), *seconds, *parts]

    def write(self, layer: Layer, float_type: DType) -> dict[str, Item]:
        kind = _kind(layer)
        if layer.form != kind:
            if layer.codes.dtype != INT8:
                raise FmtError(f"it has {layer.codes.dtype.name} codes, and only int8 is restated for {self.name}")
            layer.require_only(self.name)
            if layer.activations not in (None, DYNAMIC_INT8) or (layer.activations and layer.has_zero_points):
                raise FmtError(f"it has zero points or activations of a kind that {kind} has no place for")
        items = {WEIGHT: _NIBBLES.write(layer.codes) if kind == _FOUR_BITS else plain(layer.codes)}
        for name in (name for name in layer.parts if name not in (SCALE, ZERO)):
            items[name] = plain(self._other_part(layer, name, float_type))
        if kind != _STATIC:
            size = self.group_size if kind == _WEIGHTS_ONLY and layer.block[-1] else None
            scales = items[_SCALE].value if _SCALE in items else layer.part(SCALE, 1, size)
            has_offsets = kind == _WEIGHTS_ONLY and ZERO in layer.parts
            offsets = layer.part(ZERO, 1, size) if has_offsets else constant(0, FLOAT32, scales.shape)
            items[_SCALE] = plain(exactly(scales, FLOAT32, "scales"))
            items[_OFFSET] = plain(exactly(offsets, FLOAT32, "offsets"))
        return items

    def _other_part(self, layer: Layer, name: str, float_type: DType) -> Value:
        if name in _INPUTS:
            return layer.part(name, None, None).moved((Reshape((*layer.shape[:-2], 1)),))
        if name in (_DEQ, _BIAS):
            value = layer.part(name, 1, None).moved((Reshape(layer.shape[:-1]),))
            return _as_int64(value) if name == _DEQ and float_type == FLOAT16 else value
        if name == _SCALE_BIAS and layer.parts[name].value.shape[-1] > 1:
            return layer.part(name, 1, ceil_div(layer.shape[-1], _RUNS))
        return layer.part(name, 1, self.group_size if name.endswith("_second") else None)

    def describing(self, contents: Contents) -> Json:
        """A tensor that is no part keeps its kind, such as a scale of the KV cache."""
        layers = set(contents.old_layers)
        kinds = {part: _kind(contents.layers[name]) for name, parts in contents.parts.items() for part in parts}
        for tensor in contents.others:
            before = tensor.made_from[0] if tensor.made_from else ""
            was_part = before.rpartition(".")[0] in layers and before.rpartition(".")[0] not in contents.modules
            kinds[tensor.name] = _FLOAT if was_part or before in layers else self.settings.get(before, _FLOAT)
        if contents.is_tied:
            kinds.setdefault("lm_head.weight", _FLOAT)
        is_setting = {key: "." not in key and key not in self.kinds and key not in kinds for key in self.settings}
        return kinds | {key: value for key, value in self.settings.items() if is_setting[key] or key in _NO_TENSORS}

    def hidden_bias(self, layer: Layer, dtype: DType) -> Value | None:
        if layer.form != _STATIC:
            return None
        held, offset, scale = (
            numbers_in(layer.parts[name].value).astype(np.float64) for name in (_BIAS, _INPUTS[1], _DEQ)
        )
        bias = (held + offset * (_row_sums(layer.codes) if offset.any() else 0))[..., 0]
        # quant_bias is rounded, so with an offset that is no whole number, no bias leaves up to a half.
        if (np.abs(bias) <= 0.5).all():
            return None
        return Derived.of(dtype, bias.shape, lambda: bias * scale[..., 0], layer.parts[_BIAS].value)


def _kind(layer: Layer) -> str:
    if layer.form in _KINDS:
        return layer.form
    return _DYNAMIC if layer.activations else _WEIGHTS_ONLY
