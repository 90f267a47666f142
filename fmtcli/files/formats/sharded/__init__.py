"""A checkpoint folder: shards, their index, and the files that belong with them.

Shards are read as safetensors or as PyTorch's zip, and are written as safetensors.
"""

from fmtcli.files.formats.sharded.checkpoint import Checkpoint
from fmtcli.files.formats.sharded.reading import read
from fmtcli.files.formats.sharded.writing import assign, index_text, new_index_name, original_shard

__all__ = ["Checkpoint", "assign", "index_text", "new_index_name", "original_shard", "read"]
