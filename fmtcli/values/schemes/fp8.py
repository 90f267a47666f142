"""Float8 weights with a scale for each block, as DeepSeek's are, or with one for the tensor."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from fmtcli.dtypes import UINT8, DType
from fmtcli.index.steps import Reshape
from fmtcli.tensors.tensor import Tensor
from fmtcli.values.schemes.layer import SCALE, Layer
from fmtcli.values.schemes.scheme import (
    WEIGHT,
    Contents,
    Json,
    Reader,
    Scheme,
    Unknown,
    block_size_in,
    module_name,
    names_in,
    part_name,
    setting,
)
from fmtcli.values.schemes.words import E4M3, E8M0, Words, plain
from fmtcli.values.value import Item

_SCALES, _INPUT_SCALE = ("weight_scale_inv", "weight_scale"), "input_scale"  # both names multiply
_LISTS = ("modules_to_not_convert", "ignored_layers")  # transformers reads the first, and vLLM the second


class Fp8(Scheme):
    name = method = "fp8"
    signs = (*((WEIGHT, part) for part in _SCALES), (WEIGHT, "scale"))

    def __init__(self, settings: Json) -> None:
        self.settings = settings
        if (form := setting(settings, "fmt", str, "e4m3")) != "e4m3":
            raise Unknown(f"fp8 in the format {form}")
        has_blocks = settings.get("weight_block_size") is not None
        self.block = block_size_in(settings, "weight_block_size") if has_blocks else (None, None)
        self.ignored = {name for key in _LISTS for name in names_in(settings, key)}

    def weights(self, tensors: Sequence[Tensor]) -> Iterable[str]:
        names = {tensor.name for tensor in tensors}
        for tensor in tensors:
            if (
                tensor.name.endswith("." + WEIGHT)
                and tensor.dtype.bits <= 8
                and part_name(tensor.name, "scale") in names
            ):
                raise Unknown("fp8 with scales named P.scale")
            if tensor.dtype == E4M3 and len(tensor.shape) > 1 and module_name(tensor.name) not in self.ignored:
                yield tensor.name
            elif tensor.name.endswith("_scale_inv"):
                yield tensor.name.removesuffix("_scale_inv")

    def read(self, reader: Reader) -> Layer:
        codes = reader.codes(WEIGHT, Words(E4M3))
        part = next(filter(reader.has, _SCALES), _SCALES[0])
        is_single = reader.first(part).shape in ((), (1,))
        scales = reader.scales(part, codes.shape, *((None, None) if is_single else self.block), E8M0, UINT8)
        is_bytes = scales.value.dtype == UINT8
        if is_bytes:
            scales = replace(scales, value=Words(E8M0).read(scales.value, scales.value.shape))
        inputs = reader.blocks(_INPUT_SCALE, codes.shape, None, None) if reader.has(_INPUT_SCALE) else None
        return Layer.of(codes, scales, inputs, is_symmetric=True, form=part + " in bytes" * is_bytes)

    def write(self, layer: Layer, float_type: DType) -> dict[str, Item]:
        def single(name: str) -> Item:
            return plain(layer.part(name, None, None).moved((Reshape(layer.shape[:-2]),)))

        part, _, in_bytes = layer.form.partition(" ")
        is_single = not any(self.block) or layer.block == (None, None)
        scales = single(SCALE) if is_single else plain(layer.part(SCALE, *self.block))
        if in_bytes:
            scales = replace(scales, tensor=replace(scales.tensor, dtype=UINT8))
        inputs = {_INPUT_SCALE: single(_INPUT_SCALE)} if _INPUT_SCALE in layer.parts else {}
        return {WEIGHT: plain(layer.codes), part: scales, **inputs}

    def describing(self, contents: Contents) -> Json:
        lists = {key: names_in(self.settings, key) for key in _LISTS}
        return self.settings | {key: new for key, old in lists.items() if (new := contents.ignored(old)) != old}
