"""Weight formats that fmtcli does not read are named, and raw data is still raw."""

import pickle
from pathlib import Path

import pytest
from models import proto
from support import noise

TENSORFLOW = proto((1, proto((1, "input"), (2, "Placeholder"), (5, proto((1, "dtype"))))))


@pytest.mark.parametrize(
    ("name", "content", "saying"),
    [
        ("graph", TENSORFLOW, "TensorFlow"),
        ("saved_model.PB", proto((1, 1), (2, b"")), "TensorFlow"),
        ("model.weights.json", b'{"weight_map": {}}', "Keras"),
        ("variables.data-00000-of-00001", bytes(8), "TensorFlow checkpoint"),
        ("net", b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("net", b"GGUF\2\0\0\0", "GGUF"),
        ("model.onnx_data", bytes(8), "give the .onnx"),
        *(("weights.pkl", pickle.dumps({"w": [1.0]}, protocol), "Python pickle") for protocol in range(2, 6)),
    ],
)
def test_they_are_named(cli, name, content, saying):
    Path(name).write_bytes(content)
    cli.refuses("inspect", name, saying=[saying, "does not read"])
    assert cli("inspect --json --input-container raw", name).json["tensors"][0]["bytes"] == len(content)


def test_raw_data_that_begins_like_them_is_raw(cli):
    for start in (b"\x08\x07", b"\x0a\x10\x0a\x01", b"\x80\x02", b"\x80\x04\x95", b"IMOD", b"\x0a\x00"):
        for seed in range(10):
            Path("in.bin").write_bytes(start + noise((60,), "u1", bytes([seed])).tobytes() + b".")
            assert cli("inspect in.bin --json").json["container"] == "raw"
