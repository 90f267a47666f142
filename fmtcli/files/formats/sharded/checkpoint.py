"""An open checkpoint folder, and the names that its shards have once they are written."""

import re
from dataclasses import dataclass, field
from typing import Any

from fmtcli.files.folders import INDEX_ENDING
from fmtcli.files.formats import safetensors


@dataclass
class Checkpoint(safetensors.SafetensorsSource):
    folder: str = ""
    index_name: str | None = None
    index: dict[str, Any] = field(default_factory=dict)
    shard_of: dict[str, str] = field(default_factory=dict)
    pytorch_shards: set[str] = field(default_factory=set)
    shard_metadata: dict[str, dict[str, str]] = field(default_factory=dict)  # by the name of the shard to be written
    companions: list[str] = field(default_factory=list)  # config and tokenizer files

    def written_name(self, shard: str) -> str:
        return safetensors_name(shard) if shard in self.pytorch_shards else shard


def safetensors_name(name: str) -> str:
    """What transformers and diffusers call a PyTorch shard or index once it is safetensors.

    >>> safetensors_name("pytorch_model.bin.index.fp16.json"), safetensors_name("diffusion_pytorch_model.fp16.bin")
    ('model.safetensors.index.fp16.json', 'diffusion_pytorch_model.fp16.safetensors')
    """
    name = re.sub(r"^pytorch_model", "model", name)
    return re.sub(rf"(\.bin|\.pth?)?({INDEX_ENDING})?$", r".safetensors\2", name, count=1)
