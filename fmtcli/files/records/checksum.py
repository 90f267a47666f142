"""The checksum that guards each entry of a record."""

import json
import zlib
from typing import Any


def canonical_text(fields: dict[str, Any]) -> str:
    content = {key: value for key, value in fields.items() if key not in ("version", "check")}
    return json.dumps(content, sort_keys=True, separators=(",", ":"))


def checksum(canonical: str) -> str:
    """One changed digit can make another valid record, such as one with other groups."""
    return f"{zlib.crc32(canonical.encode()):08x}"
