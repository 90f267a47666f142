"""The optional C extension. Where `extension` is None, NumPy does the same work more slowly."""

import os

SWITCH = "FMTCLI_NO_EXTENSION"
FLOATS = {"float16": 0, "bfloat16": 1, "float32": 2}  # the types whose values C knows, as `Kind` in c/native.h

try:
    from fmtcli.engine import _native
except ImportError:
    extension = None
else:
    extension = None if os.environ.get(SWITCH) else _native


def absence_notes() -> list[str]:
    """Why the extension is not in use, if it is not."""
    if extension:
        return []
    if os.environ.get(SWITCH):
        return [f"{SWITCH} is set, so NumPy does the work of the C extension, more slowly"]
    return [
        "the C extension is missing, so NumPy does its work, more slowly; to build it, install GCC or Clang and "
        "Python's headers, then reinstall fmtcli with pip's --force-reinstall and --no-cache-dir"
    ]
