"""Coverage-guided fuzzing of the readers of foreign headers. Any other ending than an FmtError is a finding.

pip install atheris
python tests/fuzz/fuzz.py pickle /tmp/corpus -max_total_time=600

The targets are `pickle` and `protobuf`. The folder is filled with seeds from tests/data, and keeps what is found.
"""

import os
import pickle
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import atheris

DATA = Path(__file__).parent.parent / "data"

with atheris.instrument_imports(include=["fmtcli.files", "pickletools"]):
    from fmtcli.errors import FmtError
    from fmtcli.files import pickles
    from fmtcli.files.formats.pytorch.tree import contents_of


def pickle_seeds():
    for path in (DATA / "models").iterdir():
        if path.suffix in (".pt", ".pth", ".ckpt") and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield archive.read(f"{path.stem}/data.pkl")
    cycle = [{1: (2.5, b"x", {3}, frozenset([None]), 2**70, Path("a"))}]
    cycle.append(cycle)
    yield from (pickle.dumps(cycle, protocol) for protocol in range(6))


def read_pickle(data):
    with suppress(FmtError):
        contents_of(pickles.load(data))


TARGETS = {"pickle": (pickle_seeds, read_pickle)}

if __name__ == "__main__":
    seeds, target = TARGETS[sys.argv.pop(1)]
    os.makedirs(sys.argv[1], exist_ok=True)
    for number, seed in enumerate(seeds()):
        Path(sys.argv[1], f"seed{number}").write_bytes(seed)
    atheris.Setup([*sys.argv, "-timeout=10", "-rss_limit_mb=1024"], target)
    atheris.Fuzz()
