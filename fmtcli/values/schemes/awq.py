"""AutoAWQ's form for GEMM. It has GPTQ's names, another order of nibbles, and no g_idx."""

from collections.abc import Mapping

from fmtcli.dtypes import DType
from fmtcli.values.schemes.gptq import read_groups, stored_scales
from fmtcli.values.schemes.layer import Layer
from fmtcli.values.schemes.scheme import (
    Contents,
    Json,
    Reader,
    Scheme,
    Unknown,
    common_group_size,
    group_size_in,
    names_in,
    require_weights_only,
    setting,
)
from fmtcli.values.schemes.words import INT32, Words, transposed, unsigned
from fmtcli.values.value import Item

_WORDS = Words(unsigned(4), INT32, "...,r,(c/8 c%2 c/2%4)", "AWQ")
_IGNORED = "modules_to_not_convert"


class Awq(Scheme):
    name = method = "awq"
    marks = ("qweight", "qzeros")
    signs = ()  # GPTQ's

    def __init__(self, settings: Json, is_restated: bool = False) -> None:
        self.settings, self.is_restated = settings, is_restated
        self.group_size, self.ignored = group_size_in(settings, 128), names_in(settings, _IGNORED)
        for key in ("version", "format"):
            if (version := setting(settings, key, str, "gemm").lower()) != "gemm":
                raise Unknown(f"awq in the version {version}")
        if (bits := setting(settings, "bits", int, 4)) != 4:
            raise Unknown(f"awq with {bits} bits")
        if not setting(settings, "zero_point", bool, True):
            raise Unknown("awq without zero points")

    @classmethod
    def suiting(cls, layers: Mapping[str, Layer]) -> Scheme:
        size = common_group_size(layers.values()) or -1
        settings = {"quant_method": cls.method, "bits": 4, "group_size": size, "zero_point": True, "version": "gemm"}
        return cls(settings | {_IGNORED: None}, is_restated=True)

    def read(self, reader: Reader) -> Layer:
        codes = transposed(reader.codes("qweight", _WORDS, shape_of=lambda words: (*words[:-1], words[-1] * 8)))
        return Layer.of(codes, *read_groups(reader, codes.shape, self.group_size, _WORDS), is_symmetric=False)

    def write(self, layer: Layer, float_type: DType) -> dict[str, Item]:
        require_weights_only(layer, self.name, [4])
        layer.require_only(self.name)
        return {
            "qweight": _WORDS.write(transposed(layer.codes)),
            "scales": stored_scales(layer, self.group_size, self.is_restated),
            "qzeros": _WORDS.write(transposed(layer.zero_points())),
        }

    def describing(self, contents: Contents) -> Json:
        ignored = contents.ignored(self.ignored)
        is_as_before = ignored == self.ignored or (ignored, self.ignored) == (["lm_head"], [])  # loaders spare the head
        return self.settings | ({} if is_as_before else {_IGNORED: ignored})
