"""compressed-tensors, as llm-compressor writes it: packed integers, int8 or float8, in one or more groups of layers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fmtcli.dtypes import UINT4B8, DType
from fmtcli.errors import FmtError
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import Reshape
from fmtcli.tensors.tensor import Tensor
from fmtcli.values.schemes.layer import DYNAMIC_INT8, GROUP, SCALE, ZERO, Layer
from fmtcli.values.schemes.parts import Part, grid_of
from fmtcli.values.schemes.scheme import (
    WEIGHT,
    Contents,
    Json,
    Reader,
    Scheme,
    Unknown,
    block_size_in,
    common_group_size,
    damaged,
    group_size_in,
    module_name,
    names_in,
    setting,
)
from fmtcli.values.schemes.words import (
    E4M3,
    FLOATS,
    INT8,
    INT32,
    INT64,
    Derived,
    Words,
    exactly,
    numbers_in,
    plain,
    recoded,
    unsigned,
)
from fmtcli.values.value import Item

_PACKED, _INTEGERS = "pack-quantized", "int-quantized"
_UNPACKED = (_INTEGERS, "float-quantized", "naive-quantized")
_SCALE, _ZERO, _SHAPE, _GROUPS = "weight_scale", "weight_zero_point", "weight_shape", "weight_g_idx"
_ACTIVATIONS = ("input_scale", "input_zero_point", "output_scale", "output_zero_point")
_DYNAMIC_INT8 = {"num_bits": 8, "type": "int", "symmetric": True, "strategy": "token", "dynamic": True}
_MOST_REPEATS = 4  # in a regular expression; matching a name can take time to this power


def _names(patterns: Iterable[str], module: str) -> bool:
    return any(re.match(each[3:], module) if each.startswith("re:") else each == module for each in patterns)


def _patterns_in(settings: Json, key: str) -> list[str]:
    patterns = names_in(settings, key)
    for pattern in (each[3:] for each in patterns if each.startswith("re:")):
        branches = pattern.split("|") if "(" not in pattern else [pattern]
        if re.search(r"\)[*+{]", pattern) or any(len(re.findall(r"\.[*+]", each)) > _MOST_REPEATS for each in branches):
            raise Unknown(f"compressed-tensors with a pattern that may take for ever to match, {pattern[:60]}")
        try:
            re.compile(pattern)
        except (re.error, RecursionError, OverflowError):
            raise damaged(key, pattern) from None
    return patterns


class _Group:
    """One of `config_groups`."""

    def __init__(self, name: str, settings: Json, default_format: str) -> None:
        self.name, self.settings, self.targets = name, settings, _patterns_in(settings, "targets")
        weights, form = setting(settings, "weights", dict), setting(settings, "format", str, default_format)
        bits, kind = setting(weights, "num_bits", int), setting(weights, "type", str, "int")
        self.is_packed, self.is_symmetric = form == _PACKED, setting(weights, "symmetric", bool, True)
        if self.is_packed and kind == "int" and bits in (4, 8):
            self.words = Words(UINT4B8 if bits == 4 and self.is_symmetric else unsigned(bits), INT32)
        elif form in _UNPACKED and bits == 8 and (kind == "int" or (kind == "float" and self.is_symmetric)):
            self.words = Words(INT8 if kind == "int" else E4M3)
        else:
            raise Unknown(f"compressed-tensors in the format {form}, with {kind} weights of {bits} bits")
        self.zeros = Words.down_columns(self.words.dtype, INT32) if self.is_packed else self.words
        self.block = _block(weights)
        inputs = setting(settings, "input_activations", dict, {})
        self.is_static = bool(inputs) and not inputs.get("dynamic")
        is_usual = _DYNAMIC_INT8.items() <= {key: inputs.get(key) for key in _DYNAMIC_INT8}.items()
        self.activations = DYNAMIC_INT8 if is_usual else "quantised activations" if inputs else None

    def read(self, reader: Reader, form: str) -> Layer:
        if self.is_packed:
            stated = _stated_shape(reader)
            codes = reader.codes("weight_packed", self.words, self.is_symmetric, lambda _: stated)
            if codes.shape != stated:
                raise reader.misfit("weight_packed", f"the shape {show(stated)}")
            if self.is_symmetric and codes.dtype.kind == "uint":
                codes = recoded(codes, INT8)
        else:
            codes = reader.codes(WEIGHT, self.words)
        shape = codes.shape
        scales = reader.scales(_SCALE, shape, *self.block)
        parts = [scales]
        if not self.is_symmetric and self.is_packed and self.block[0] == 1:
            parts.append(Part(ZERO, reader.unpacked(_ZERO, self.zeros, grid_of(shape, scales.block)), scales.block))
        elif not self.is_symmetric:
            zeros = reader.blocks(_ZERO, shape, *self.block, [INT8], ZERO)
            parts.append(replace(zeros, value=recoded(zeros.value, codes.dtype)))
        elif reader.has(_ZERO):
            reader.first(_ZERO)  # early versions stored zeros here, which no loader uses
        if reader.has(_GROUPS):
            parts.append(reader.blocks(_GROUPS, shape, None, 1, (INT32, INT64), GROUP))
        for part in _ACTIVATIONS:
            if reader.has(part) or (self.is_static and part == _ACTIVATIONS[0]):
                parts.append(reader.blocks(part, shape, None, None, (*FLOATS, INT8, E4M3)))
        return Layer.of(codes, *parts, is_symmetric=self.is_symmetric, form=form, activations=self.activations)


def _block(weights: Json) -> tuple[int | None, int | None]:
    size = group_size_in(weights, 0)
    strategy = setting(weights, "strategy", str, "group" if size else "tensor")
    if strategy == "block":
        return block_size_in(weights, "block_structure")
    if strategy == "group":
        return 1, group_size_in(weights)
    if strategy not in ("channel", "tensor"):
        raise Unknown(f"compressed-tensors with the strategy {strategy}")
    return 1 if strategy == "channel" else None, None


def _stated_shape(reader: Reader) -> Shape:
    value = reader.first(_SHAPE)
    if value.dtype not in (INT32, INT64) or value.shape not in ((2,), (3,), (4,)):
        raise reader.misfit(_SHAPE, "the numbers N and K, as int64")
    shape: Shape = tuple(numbers_in(value).tolist())
    if not all(0 < size < 2**31 for size in shape):
        raise reader.misfit(_SHAPE, f"the numbers N and K, and not {show(shape)}")
    return shape


def _settings_for(layers: Sequence[Layer]) -> Json:
    first, size = layers[0], common_group_size(layers)
    weights = {
        "num_bits": first.bits,
        "type": "int",
        "symmetric": not any(layer.has_zero_points for layer in layers),
        "strategy": "group" if size else "channel",
        "group_size": size,
        "dynamic": False,
    }
    return {
        "targets": ["Linear"],
        "format": _INTEGERS if first.codes.dtype == INT8 else _PACKED,
        "weights": weights,
        "input_activations": _DYNAMIC_INT8 if first.activations else None,
        "output_activations": None,
    }


class CompressedTensors(Scheme):
    name = method = "compressed-tensors"
    signs = (("weight_packed", _SCALE),)

    def __init__(self, settings: Json, forms: Sequence[str] = ()) -> None:
        """`forms` are those of another scheme's layers, one for each group."""
        self.settings, self.is_restated = settings, bool(forms)
        form = setting(settings, "format", str, "dense")
        sparsity = setting(settings, "sparsity_config", dict, {}).get("format", "dense")
        if sparsity != "dense" or settings.get("transform_config"):
            raise Unknown(f"compressed-tensors with {'transforms' if sparsity == 'dense' else sparsity}")
        if not (settings.get("config_groups") or settings.get("kv_cache_scheme") or form == "dense"):
            raise damaged("config_groups", None)
        listed = setting(settings, "config_groups", dict, {})
        groups = [_Group(name, setting(listed, name, dict), form) for name in listed]
        self.groups = dict(zip(forms or [f"the group {group.name}" for group in groups], groups))
        self.ignored = _patterns_in(settings, "ignore")

    @classmethod
    def suiting(cls, layers: Mapping[str, Layer]) -> Scheme:
        by_form: dict[str, list[Layer]] = {}
        for name, layer in layers.items():
            if not layer.codes.dtype.is_integer or layer.bits not in (4, 8):
                raise FmtError(
                    f"layer '{name}' has {layer.codes.dtype.name} codes; only integers of 4 or 8 bits are restated"
                )
            by_form.setdefault(layer.form, []).append(layer)
        groups = {f"group_{number}": _settings_for(own) for number, own in enumerate(by_form.values())}
        formats = {group["format"] for group in groups.values()}
        settings = {
            "quant_method": cls.method,
            "format": formats.pop() if len(formats) == 1 else "mixed-precision",
            "quantization_status": "compressed",
            "config_groups": groups,
        }
        return cls(settings, list(by_form))

    def weights(self, tensors: Sequence[Tensor]) -> Iterable[str]:
        names = {tensor.name for tensor in tensors}
        for tensor in tensors:
            if tensor.dtype in (INT8, E4M3) and len(tensor.shape) > 1:
                module = module_name(tensor.name)
                if f"{tensor.name}_scale" in names or (module != tensor.name and not _names(self.ignored, module)):
                    yield tensor.name
            if tensor.name.endswith(("_packed", "." + _SCALE)):
                yield tensor.name.rpartition("_")[0]

    def read(self, reader: Reader) -> Layer:
        """A group that does not name the layer may name its class, which only the shapes can confirm."""
        module, faults = module_name(reader.weight), []
        named = {form: group for form, group in self.groups.items() if _names(group.targets, module)}
        by_class = {form: group for form, group in self.groups.items() if any(map(str.isidentifier, group.targets))}
        for form, group in (named or by_class or self.groups).items():
            try:
                reader.taken.clear()
                return group.read(reader, form)
            except FmtError as fault:
                faults.append(fault)
        raise faults[0] if faults else damaged("config_groups", None)

    def write(self, layer: Layer, float_type: DType) -> dict[str, Item]:
        layer.require_only(self.name, *(() if self.is_restated else (GROUP, *_ACTIVATIONS)))
        group, shape = self.groups[layer.form], layer.shape
        scales = layer.part(SCALE, *group.block)
        if group.is_packed:  # loaders would round the scales to the model's type
            items = {"weight_packed": group.words.write(layer.codes, may_pad=True)}
            items[_SHAPE] = plain(Derived.of(INT64, (len(shape),), lambda: np.array(shape)))
            scales = exactly(scales, float_type, "scales")
        else:
            items = {WEIGHT: plain(layer.codes)}
            with suppress(FmtError):
                scales = exactly(scales, float_type, "scales")
        one_each = (Reshape((*shape[:-2], 1)),)
        items[_SCALE] = plain(scales if any(group.block) else scales.moved(one_each))
        if not group.is_symmetric and group.block[0] == 1:
            items[_ZERO] = group.zeros.write(layer.zero_points(), may_pad=True)
        elif not group.is_symmetric:
            items[_ZERO] = plain(recoded(layer.zero_points(), INT8).moved(() if any(group.block) else one_each))
        if GROUP in layer.parts:
            items[_GROUPS] = plain(layer.groups(INT32))
        for part in filter(layer.parts.__contains__, _ACTIVATIONS):
            items[part] = plain(layer.part(part, None, None).moved(one_each))
        return items

    def describing(self, contents: Contents) -> Json:
        modules: dict[str, list[str]] = {form: [] for form in self.groups}
        for name, layer in contents.layers.items():
            modules[layer.form].append(module_name(name))
        groups = {}
        for form, group in self.groups.items():
            is_by_class = len(self.groups) == 1 and all(map(str.isidentifier, group.targets))
            if is_by_class or contents.modules == set(contents.old_layers):
                groups[group.name] = group.settings
            elif modules[form]:
                groups[group.name] = group.settings | {"targets": modules[form]}
        new = contents.modules.difference(contents.old_layers)
        stale = [each for each in self.ignored if each.startswith("re:") and any(_names([each], name) for name in new)]
        patterns = [each for each in self.ignored if each.startswith("re:") and each not in stale]
        ignored = contents.ignored(each for each in self.ignored if each not in stale)
        ignored += [name for name in contents.floats if _names(stale, name)]
        ignored = [each for each in dict.fromkeys(ignored) if each in self.ignored or not _names(patterns, each)]
        return self.settings | {"config_groups": groups, "ignore": ignored}
