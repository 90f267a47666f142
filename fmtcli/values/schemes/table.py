"""The schemes, and the files of a folder that choose one."""

from __future__ import annotations

from fmtcli.dtypes import DType, find_dtype
from fmtcli.errors import FmtError, suggestion
from fmtcli.files.container import Documents, Source
from fmtcli.files.formats.checkpoint.config import retyped
from fmtcli.immutable import immutable
from fmtcli.text import flag
from fmtcli.values.schemes.awq import Awq
from fmtcli.values.schemes.compressed_tensors import CompressedTensors
from fmtcli.values.schemes.fp8 import Fp8
from fmtcli.values.schemes.gptq import Gptq, GptqV2, format_in
from fmtcli.values.schemes.modelslim import ModelSlim
from fmtcli.values.schemes.mxfp4 import Mxfp4
from fmtcli.values.schemes.scheme import Json, Scheme, Unknown, damaged, setting

SCHEMES: tuple[type[Scheme], ...] = (Gptq, GptqV2, Awq, CompressedTensors, ModelSlim, Fp8, Mxfp4)

CONFIG, _KEY, _TEXT = "config.json", "quantization_config", "text_config"
_REPEATED = "quantize_config.json"  # GPTQ's tools write the settings here too, and early ones only here
_MEANING = ("quant_method", "bits", "group_size", "sym", "desc_act")


def parse_scheme(name: str) -> type[Scheme]:
    known = {scheme.name: scheme for scheme in SCHEMES}
    word = str(name).strip().lower().replace("_", "-")
    if word not in known:
        raise FmtError(f"unknown scheme '{name}'{suggestion(word, known)}; {flag('scheme')} takes {', '.join(known)}")
    return known[word]


@immutable(eq=False)
class Config:
    """What a folder's JSON files say of its weights."""

    source: Source
    model: Json  # config.json

    @property
    def _text_model(self) -> Json:
        """A model of text and images has the settings of each apart."""
        nested = self.model.get(_TEXT)
        return nested if isinstance(nested, dict) else {}

    @property
    def float_type(self) -> DType | None:
        names = (each.get(key) for each in (self.model, self._text_model) for key in ("dtype", "torch_dtype"))
        types = (find_dtype(name) for name in names if isinstance(name, str))
        return next((dtype for dtype in types if dtype and dtype.kind == "float" and dtype.bits >= 16), None)

    @property
    def is_tied(self) -> bool:
        return self.model.get("tie_word_embeddings", self._text_model.get("tie_word_embeddings")) is True

    def scheme(self) -> Scheme | None:
        """Raises `Unknown`."""
        for scheme in SCHEMES:
            if scheme.document and (described := self.source.document(scheme.document)) is not None:
                return scheme(described)
        if (settings := self._settings()) is None:
            return None
        for scheme in SCHEMES:
            if scheme.takes(settings) and not scheme.document:
                return scheme(settings)
        raise Unknown(setting(settings, "quant_method", str, "with no quant_method"))

    def _settings(self) -> Json | None:
        own, repeated = self.model.get(_KEY, self._text_model.get(_KEY)), self.source.document(_REPEATED)
        if not isinstance(own, dict | None):
            raise damaged(_KEY, own)
        if repeated is None:
            return own
        own = own or {}
        for key in _MEANING:
            if key in own and key in repeated and own[key] != repeated[key]:
                raise FmtError(f"{CONFIG} gives {key} as {own[key]}, but {_REPEATED} as {repeated[key]}")
        merged = {"quant_method": Gptq.method} | repeated | own
        if own and {"format", "checkpoint_format"} & repeated.keys() and format_in(merged) != format_in(repeated):
            raise FmtError(f"{CONFIG} gives the format {format_in(merged)}, but {_REPEATED} {format_in(repeated)}")
        return merged

    def saying(self, scheme: Scheme | None, settings: Json, float_type: DType | None) -> Documents:
        """The files that change, if the weights are in this scheme, or are floats."""
        in_config = settings if scheme and not scheme.document else None
        model = {key: value for key, value in self.model.items() if key != _KEY}
        if _KEY in self._text_model:
            text = {key: value for key, value in self._text_model.items() if key != _KEY}
            model[_TEXT] = text | ({_KEY: in_config} if in_config else {})
        if in_config and (_KEY in self.model or _KEY not in self._text_model):
            model[_KEY] = in_config
        documents: dict[str, Json | None] = {each.document: None for each in SCHEMES if each.document}
        documents[_REPEATED] = settings if isinstance(scheme, GptqV2) else None
        if scheme and scheme.document:
            documents[scheme.document] = settings
        model = retyped(model, float_type.name) if float_type else model
        return documents | ({CONFIG: model} if model or self.model else {})
