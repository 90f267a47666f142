"""Layout records: what a converted tensor is, and how to get the first one back. docs/files.md gives the format."""

from fmtcli.files.records.reading import attach, attach_all, attach_text, parse
from fmtcli.files.records.writing import document, entry, to_json

__all__ = ["KEY", "attach", "attach_all", "attach_text", "document", "entry", "parse", "to_json"]

KEY = "fmtcli"  # in safetensors metadata, and as an HDF5 attribute
