"""A checkpoint folder: shards, their index, and the files that belong with them.

Shards are read as safetensors or as PyTorch files, and are written as safetensors. A model may have parts in
subfolders, each with shards, an index and a config of its own. Their tensors are named SUBFOLDER/NAME.
"""

from fmtcli.files.formats.checkpoint.source import read
from fmtcli.files.formats.checkpoint.writer import check_earlier, members

__all__ = ["check_earlier", "members", "read"]
