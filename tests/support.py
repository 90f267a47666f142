"""Helpers that the tests share."""

import hashlib
import json
import math
import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np

from fmtcli.engine import stream, windows

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
FILES, DUMPS = DATA / "files", DATA / "dumps"
# Other projects' files are not ours to ship. docs/architecture.md names their sources; without them, their tests skip.
VENDOR_DATA = Path(os.environ.get("FMTCLI_VENDOR_DATA", ROOT / "vendor-data")).resolve()
A = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)  # what most files in FILES hold
COMMAND = [sys.executable, "-m", "fmtcli"]
# Unbuffered output would hide the faults that pipes really show.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}


def vectors(name, folder=DATA / "vectors"):
    return [json.loads(line) for line in (folder / f"{name}.jsonl").read_text().splitlines()]


def noise(shape, dtype="u2", seed=b"fmtcli"):
    """Arbitrary bits, NaNs among them."""
    dtype = np.dtype(dtype)
    return np.frombuffer(hashlib.shake_128(seed).digest(math.prod(shape) * dtype.itemsize), dtype).reshape(shape).copy()


def counting(shape, dtype="float16"):
    return np.arange(1, math.prod(shape) + 1).astype(dtype).reshape(shape)


def assert_same(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tobytes() == expected.tobytes()


@contextmanager
def windows_of(size):
    with patch.object(stream, "WINDOW_BYTES", size), patch.object(windows, "CACHED_BYTES", size // 2):
        yield


def process(*arguments, **settings):
    """The real command, in a process of its own."""
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": ENVIRONMENT, "timeout": 120, **settings}
    return subprocess.run([*COMMAND, *map(str, arguments)], check=False, **settings)


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def sparse(path, start, size):
    Path(path).write_bytes(start)
    os.truncate(path, size)


def snapshot(folder="."):
    """Every file and folder, hidden ones too."""
    return {str(path): path.read_bytes() if path.is_file() else None for path in Path(folder).rglob("*")}


def raw_safetensors(path):
    """Each tensor's dtype, shape and bytes, as the format's own library reads them."""
    import safetensors

    found = safetensors.deserialize(Path(path).read_bytes())
    return {name: (entry["dtype"], tuple(entry["shape"]), bytes(entry["data"])) for name, entry in found}


def dump_named(prefix):
    return next(path for path in DUMPS.glob(prefix + "*") if path.suffix != ".npz")
