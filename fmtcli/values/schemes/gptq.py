"""GPTQ. Its two versions differ only in their zero points: v1 stores one less."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import ClassVar

from fmtcli.dtypes import DType
from fmtcli.errors import FmtError
from fmtcli.index.sizes import Shape
from fmtcli.text import flag
from fmtcli.values.schemes.layer import GROUP, SCALE, ZERO, Layer
from fmtcli.values.schemes.parts import Part, block_in, grid_of
from fmtcli.values.schemes.scheme import (
    Contents,
    Json,
    Reader,
    Scheme,
    Unknown,
    common_group_size,
    group_size_in,
    require_weights_only,
    setting,
)
from fmtcli.values.schemes.words import (
    FLOAT16,
    FLOATS,
    INT32,
    INT64,
    Derived,
    Words,
    bytes_in,
    exactly,
    plain,
    recoded,
    transposed,
    unsigned,
)
from fmtcli.values.value import Item, Value

_BITS = (2, 4, 8)
_LISTED = "modules_in_block_to_quantize"


def format_in(settings: Json) -> object:
    return settings.get("checkpoint_format") or settings.get("format") or "gptq"


def read_groups(reader: Reader, shape: Shape, size: int | None, words: Words, added: int = 0) -> tuple[Part, Part]:
    """The scales and the zero points, which are stored as [G, N]."""
    block = block_in(shape, 1, size)
    *stack, outputs, groups = grid_of(shape, block)
    stored = (*stack, groups, outputs)
    scales, zeros = reader.value("scales", FLOATS, stored), reader.unpacked("qzeros", words, stored, added)
    return Part(SCALE, transposed(scales), block), Part(ZERO, transposed(zeros), block)


def stored_scales(layer: Layer, size: int | None, is_restated: bool) -> Item:
    scales = layer.part(SCALE, 1, size)
    return plain(transposed(exactly(scales, FLOAT16, "scales") if is_restated else scales))


class GptqV2(Scheme):
    name = "gptq-v2"
    method = "gptq"
    marks = ("qweight", "qzeros")
    signs = (("qweight", "scales"), ("qweight", "qzeros"))
    format: ClassVar[str] = "gptq_v2"
    lowered: ClassVar[int] = 0  # by how much a stored zero point is

    def __init__(self, settings: Json, is_restated: bool = False) -> None:
        self.settings, self.is_restated = settings, is_restated
        self.bits, self.group_size = setting(settings, "bits", int), group_size_in(settings, 128)
        self.is_symmetric = setting(settings, "sym", bool, True)
        self.needs_groups = setting(settings, "desc_act", bool, False)
        if self.bits not in _BITS:
            raise Unknown(f"gptq with {self.bits} bits")
        if format_in(settings) != self.format or setting(settings, "is_marlin_format", bool, False):
            raise Unknown(f"gptq in the format {'marlin' if settings.get('is_marlin_format') else format_in(settings)}")
        if any(setting(settings, "dynamic", dict, {}).values()):
            raise Unknown("gptq with dynamic settings for single layers")
        if (holder := setting(settings, "pack_dtype", str, "int32")) != "int32":
            raise Unknown(f"gptq in words of {holder}")
        self.codes = Words.down_columns(unsigned(self.bits), INT32, "GPTQ")
        self.zeros = Words(unsigned(self.bits), INT32)

    @classmethod
    def takes(cls, settings: Json) -> bool:
        return super().takes(settings) and (format_in(settings) == GptqV2.format) == (cls is GptqV2)

    @classmethod
    def suiting(cls, layers: Mapping[str, Layer]) -> Scheme:
        settings = {
            "quant_method": cls.method,
            "bits": next(iter(layers.values())).bits,
            "group_size": common_group_size(layers.values()) or -1,
            "sym": not any(layer.has_zero_points for layer in layers.values()),
            "desc_act": any(GROUP in layer.parts for layer in layers.values()),
            "checkpoint_format": cls.format,
        }
        return cls(settings, is_restated=True)

    def read(self, reader: Reader) -> Layer:
        def shape_of(words: Shape) -> Shape:
            return (*words[:-2], words[-2] * self.codes.count, words[-1])

        codes = transposed(reader.codes("qweight", self.codes, self.is_symmetric, shape_of))
        # Writers subtract from the whole word, so a zero point of 0 borrows from its neighbour.
        added = self.lowered * (2**32 - 1) // (2**self.bits - 1)
        scales, zeros = read_groups(reader, codes.shape, self.group_size, self.zeros, added)
        has_groups = self.needs_groups or reader.has(GROUP)
        groups = reader.blocks(GROUP, codes.shape, None, 1, (INT32, INT64)) if has_groups else None
        return Layer.of(codes, scales, zeros, groups, is_symmetric=self.is_symmetric)

    def write(self, layer: Layer, float_type: DType) -> dict[str, Item]:
        require_weights_only(layer, self.name, [self.bits])
        layer.require_only(self.name, GROUP)
        return {
            "qweight": self.codes.write(transposed(layer.codes)),
            "scales": stored_scales(layer, self.group_size, self.is_restated),
            "qzeros": self.zeros.write(transposed(self._stored_zeros(layer))),
            GROUP: plain(layer.groups(INT32)),
        }

    def _stored_zeros(self, layer: Layer) -> Value:
        zeros = recoded(layer.zero_points(), self.zeros.dtype)
        if not self.lowered:
            return zeros
        if not bytes_in(zeros).all():
            raise FmtError(
                "it has a zero point of 0, which the readers of GPTQ v1 disagree on; "
                f"give {flag('scheme', GptqV2.name)}"
            )
        return Derived(zeros.dtype, plain(zeros).packing, lambda: bytes_in(zeros) - 1, (zeros,))

    def describing(self, contents: Contents) -> Json:
        """Loaders take every matrix in a numbered block for quantised, unless those that are so are listed."""
        settings = self.settings | ({"lm_head": True} if "lm_head" in contents.modules else {})
        quantised = {_in_block(name) for name in contents.modules} - {None}
        for name in contents.floats:
            if _in_block(name) in quantised and name not in contents.old_floats:
                raise FmtError(f"'{name}' would be the only float layer of its kind, which a GPTQ config cannot say")
        if settings.get(_LISTED) or any(_in_block(name) for name in contents.ignored(())):
            settings[_LISTED] = [[name] for name in sorted(filter(None, quantised))]
        return settings


def _in_block(module: str) -> str | None:
    found = re.search(r"\.\d+\.(.+)", module)
    return found and found[1]


class Gptq(GptqV2):
    name = format = "gptq"
    lowered = 1
