"""The sizes that the config of Llama or one of its kin gives. Rules for ranks that were set for another model
often divide this one evenly too, and only the config shows the slip."""

from __future__ import annotations

import math
import re
from contextlib import suppress

from fmtcli.errors import FmtError
from fmtcli.files.formats.checkpoint.contents import CONFIG
from fmtcli.immutable import immutable
from fmtcli.index.sizes import show
from fmtcli.jobs.convert.planned import Planned
from fmtcli.jobs.convert.rules import Rule
from fmtcli.values.schemes.scheme import Json

# Other families use these names for layers of other sizes.
_FAMILIES = ("llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe")
_NAME = re.compile(r"(?:model\.)?(?:layers\.\d+\.(?:self_attn|mlp)\.)?(?P<layer>\w+)\.(?P<kind>weight|bias)")
_QUERIES, _KEYS = "num_attention_heads", "num_key_value_heads"
_HEADS_KEY = {"q_proj": _QUERIES, "k_proj": _KEYS, "v_proj": _KEYS}


@immutable(eq=False)
class Decoder:
    """It is empty for any other model, and then refuses nothing."""

    shapes: dict[str, tuple[int, int]]  # of each layer's weight
    heads: dict[str, int]

    @classmethod
    def of(cls, config: Json) -> Decoder:
        with suppress(KeyError, TypeError, ValueError, ArithmeticError):  # the config does not say
            if config["model_type"] in _FAMILIES:
                keys = ("hidden_size", "intermediate_size", "vocab_size", _QUERIES)
                hidden, inner, vocabulary, queries = (int(config[key]) for key in keys)
                heads = {_QUERIES: queries, _KEYS: int(config.get(_KEYS) or queries)}
                width = int(config.get("head_dim") or hidden // queries)
                rows = {layer: heads[key] * width for layer, key in _HEADS_KEY.items()}
                rows |= {"gate_proj": inner, "up_proj": inner, "embed_tokens": vocabulary, "lm_head": vocabulary}
                shapes = {layer: (count, hidden) for layer, count in rows.items()}
                return cls(shapes | {"o_proj": (hidden, queries * width), "down_proj": (hidden, inner)}, heads)
        return cls({}, {})

    def _layer_and_shape(self, item: Planned) -> tuple[str, tuple[int, ...]]:
        name = _NAME.fullmatch(item.tensor.name)
        if not name or name["layer"] not in self.shapes:
            return "", ()
        return name["layer"], self.shapes[name["layer"]][: 2 if name["kind"] == "weight" else 1]

    def check_whole(self, item: Planned) -> None:
        """It counts elements, since a step may have transposed the tensor."""
        _, shape = self._layer_and_shape(item)
        if shape and math.prod(item.value.shape) != math.prod(shape):
            raise FmtError(
                f"'{item.tensor.name}' would be {show(item.value.shape)}, but by {CONFIG} it is {show(shape)}; "
                "check that the input's path has {rank}, and that `shard`, `heads` and `sizes` say how it was cut"
            )

    def check_cut(self, whole: Planned, rule: Rule, ranks: int) -> None:
        layer, shape = self._layer_and_shape(whole)
        if layer not in _HEADS_KEY or whole.value.shape != shape or (rule.shard or 0) % len(shape):
            return
        heads, pieces = self.heads[_HEADS_KEY[layer]], min(rule.heads or ranks, ranks)
        if pieces != min(heads, ranks) or heads % pieces or shape[0] % (rule.heads or 1):
            raise FmtError(f"{CONFIG} gives {_HEADS_KEY[layer]} as {heads}; write heads = {heads} in this rule")
