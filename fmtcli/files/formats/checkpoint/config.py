"""Keeps a config.json true of the weights beside it. Loaders cast the weights to the type that it names."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from math import prod
from typing import Any

from fmtcli.dtypes import find_dtype
from fmtcli.files.formats.checkpoint.contents import WEIGHTS_KEY
from fmtcli.tensors.tensor import Tensor

_TYPE_KEYS = ("dtype", "torch_dtype")
_MODEL_TYPES = ("float16", "bfloat16", "float32", "float64")  # PyTorch can build a model in no other
_QUANTISATION_KEYS = ("quantization_config", "compression_config")  # whose types are not those of the weights


def _named_type(key: str, value: object) -> str | None:
    dtype = find_dtype(value.removeprefix("torch.")) if key in _TYPE_KEYS and isinstance(value, str) else None
    return dtype.name if dtype and dtype.name in _MODEL_TYPES else None


def retyped(config: dict[str, Any], new: str, spared: Container[str] = (), is_nested: bool = False) -> dict[str, Any]:
    def updated(key: str, value: Any) -> Any:
        if isinstance(value, dict) and key not in _QUANTISATION_KEYS:
            return retyped(value, new, spared, is_nested=True)
        named = _named_type(key, value)
        return new if named and not (is_nested and named in spared) else value

    return {key: updated(key, value) for key, value in config.items()}


def fitted(
    config: dict[str, Any], tensors: Sequence[Tensor], types_before: Mapping[str, str], main: str
) -> dict[str, Any]:
    """The type changes if a cast has made the one that most of the weights now have."""
    if config.get(WEIGHTS_KEY):
        config = {**config, WEIGHTS_KEY: main}
    sizes: Counter[str] = Counter()
    cast_from, cast_to = set(), set()
    for tensor in tensors:
        if (after := tensor.dtype.name) in _MODEL_TYPES:
            sizes[after] += prod(tensor.shape)
            if before := {types_before.get(name, after) for name in tensor.made_from} - {after}:
                cast_from |= before
                cast_to.add(after)
    if not cast_to or (commonest := max(sizes, key=lambda name: (sizes[name], name in cast_to))) not in cast_to:
        return config
    # A nested config may be that of a part which the cast has left alone.
    return retyped(config, commonest, spared=set(sizes) - cast_from)
