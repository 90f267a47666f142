"""gpt-oss's experts: e2m1 codes, with a power of two for each 32."""

from dataclasses import replace

from fmtcli.dtypes import E2M1, UINT8, DType
from fmtcli.index.sizes import Shape
from fmtcli.values.schemes.layer import SCALE, Layer
from fmtcli.values.schemes.scheme import Contents, Json, Reader, Scheme, names_in
from fmtcli.values.schemes.words import E8M0, Words, plain
from fmtcli.values.value import Item

_BLOCK = 32
_WORDS = Words(E2M1, UINT8, f"...,r,c/{_BLOCK},c%{_BLOCK}")
_IGNORED = "modules_to_not_convert"


def _shape_of(words: Shape) -> Shape:
    return (*(words[:-2] or (1,)), words[-2] * _BLOCK)


class Mxfp4(Scheme):
    name = method = "mxfp4"
    marks = ("blocks", "scales")
    signs = (marks,)
    is_transposed = True

    def __init__(self, settings: Json) -> None:
        self.settings, self.ignored = settings, names_in(settings, _IGNORED)

    def read(self, reader: Reader) -> Layer:
        codes = reader.codes("blocks", _WORDS, shape_of=_shape_of)
        scales = reader.blocks("scales", codes.shape, 1, _BLOCK, (UINT8, E8M0), SCALE)
        powers = Words(E8M0).read(scales.value, scales.value.shape)
        return Layer.of(codes, replace(scales, value=powers), is_symmetric=True)

    def write(self, layer: Layer, float_type: DType) -> dict[str, Item]:
        scales = plain(layer.part(SCALE, 1, _BLOCK))
        as_bytes = replace(scales, tensor=replace(scales.tensor, dtype=UINT8))
        return {"blocks": _WORDS.write(layer.codes), "scales": as_bytes}

    def describing(self, contents: Contents) -> Json:
        ignored = contents.ignored(self.ignored)
        return self.settings | ({_IGNORED: ignored} if ignored != self.ignored else {})
