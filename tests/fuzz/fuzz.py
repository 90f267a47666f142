"""Coverage-guided fuzzing of the readers of foreign headers. Any other ending than an FmtError is a finding.

pip install atheris
python tests/fuzz/fuzz.py pickle /tmp/corpus -max_total_time=600

The targets are `pickle`, `protobuf` and `frameworks`. The folder gets seeds from tests/data, and keeps what is found.
"""

import os
import pickle as real_pickle
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parent.parent))

with atheris.instrument_imports(include=["fmtcli.files", "fmtcli.tensors", "pickletools"]):
    from fmtcli.engine.regions import File
    from fmtcli.errors import FmtError
    from fmtcli.files.encodings import pickle
    from fmtcli.files.foreign import refuse_foreign
    from fmtcli.files.formats import mindspore, paddle, paddle_inference, pytorch
    from fmtcli.files.formats.ascend import atb, dump
    from fmtcli.files.formats.ascend import om_constants as om
    from fmtcli.files.formats.ascend.om_graphs import partitions_of
    from fmtcli.files.formats.onnx import model as onnx
    from fmtcli.files.formats.pytorch.source import tensors_in
    from fmtcli.tensors.identify import Claim, identify

from models import FRAMEWORKS, MODELS, om_constant, om_frame, om_op, om_with, proto
from support import DUMPS

FOLDER = tempfile.TemporaryDirectory()  # holds only the input, so that no name in it finds another file


def pickle_seeds():
    for path in MODELS.iterdir():
        if path.suffix in (".pt", ".pth", ".ckpt") and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield archive.read(f"{path.stem}/data.pkl")
    cycle = [{1: (2.5, b"x", {3}, frozenset([None]), 2**70, Path("a"))}]
    cycle.append(cycle)
    yield from (real_pickle.dumps(cycle, protocol) for protocol in range(6))


def read_pickle(data):
    with suppress(FmtError):
        tensors_in(pickle.load(data))


# The first byte of an input chooses its reader. Sizes that must add up are made to, or few inputs would get further.
READERS = (
    (onnx.read, lambda data: data),
    (om.read, om_frame),
    (om.read, lambda data: om_with(data, weights=bytes(16384))),
    (dump.read, lambda data: data),
    (atb.read, lambda data: data),
)


def protobuf_seeds():
    yield from (b"\0" + path.read_bytes() for path in MODELS.glob("*.onnx"))
    for path in MODELS.glob("*.om"):
        yield b"\1" + path.read_bytes()[256:]
        yield from (b"\2" + path.read_bytes()[slice(*each.graphs)] for each in partitions_of(File.open(str(path))))
    weight = om_constant("w", [1, 1, 2, 2], bytes(8), layout="FRACTAL_Z:2", origin_format="HWCN", origin_shape=[2, 1])
    yield b"\2" + proto((7, proto(weight, om_op("conv", "Conv2D", ["w:0"]))))
    yield from (b"\3" + path.read_bytes() for path in DUMPS.glob("*000") if path.stat().st_size < 4096)
    yield b"\4" + (MODELS / "atb_nz.bin").read_bytes()


def stored(name, data):
    path = Path(FOLDER.name, name)
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    return File.open(str(path))


def read_protobuf(data):
    read, framed = READERS[sum(data[:1]) % len(READERS)]
    read_whole(read, stored("input", framed(data[1:])))


# Here too the first byte chooses. A model of Paddle's is read beside the weights that it names.
KINDS = (
    (mindspore, "ms_*.ckpt"),
    (paddle, "pd_*.pdparams"),
    (paddle_inference, "pd_one.pdtensor"),
    (paddle_inference, "pd_old.pdmodel"),
    (paddle_inference, "pd_infer.json"),
    (pytorch, "pt_*.pth"),
)


def framework_seeds():
    for number, (_, pattern) in enumerate(KINDS):
        yield from (bytes([number]) + path.read_bytes() for path in (*FRAMEWORKS.glob(pattern), *MODELS.glob(pattern)))


def read_framework(data):
    module, pattern = KINDS[sum(data[:1]) % len(KINDS)]
    file = stored("input", data[1:])
    module.recognises(file)  # which never raises
    if pattern.endswith((".pdmodel", ".json")):
        stored(pattern, data[1:])
        weights = Path(pattern).with_suffix(".pdiparams")
        file = stored(weights, (FRAMEWORKS / weights).read_bytes())
    read_whole(module.read, file)


def read_whole(read, file):
    with suppress(FmtError):
        refuse_foreign(file)
    with suppress(FmtError):
        source = read(file)
        for tensor in source.tensors:
            with suppress(FmtError):
                identify(tensor, Claim())
            if not tensor.unreadable and (read is not pytorch.read or tensor.nbytes < 2**20):  # a view can repeat
                region = source.region(tensor)
                assert not tensor.nbytes or region.offset + tensor.nbytes <= region.file.size


TARGETS = {
    "pickle": (pickle_seeds, read_pickle),
    "protobuf": (protobuf_seeds, read_protobuf),
    "frameworks": (framework_seeds, read_framework),
}

if __name__ == "__main__":
    seeds, target = TARGETS[sys.argv.pop(1)]
    os.makedirs(sys.argv[1], exist_ok=True)
    for number, seed in enumerate(seeds()):
        Path(sys.argv[1], f"seed{number}").write_bytes(seed)
    atheris.Setup([*sys.argv, "-timeout=10", "-rss_limit_mb=1024"], target)
    atheris.Fuzz()
