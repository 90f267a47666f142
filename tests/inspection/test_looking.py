"""inspect --stats, show and load give logical values, whatever the layout."""

import json
from pathlib import Path
from unittest.mock import patch

import ml_dtypes
import numpy as np
import oracle
import pytest
from support import FILES, A, assert_same, dump_named

import fmtcli
from fmtcli.engine.regions import File

WEIGHT = np.random.default_rng(0).normal(3, 1, size=(20, 12, 3, 7)).astype(np.float16)


@pytest.fixture
def packed(cli):
    np.save("w.npy", WEIGHT)
    cli("convert w.npy --from NCHW --to FZ --groups 2 -o w.FZ.npy")


def statistics(outcome):
    return [[each[name] for name in ("min", "max", "mean", "zeros", "not_finite")] for each in outcome.json["tensors"]]


def test_statistics_leave_out_padding(cli, packed):
    wanted = [WEIGHT.min(), WEIGHT.max(), pytest.approx(WEIGHT.mean(dtype="f8")), 0, 0]
    assert statistics(cli("inspect w.FZ.npy --stats --json")) == [wanted]
    assert statistics(cli("inspect w.FZ.npy --json")) == [[None] * 5]
    WEIGHT.tofile("w.bin")
    assert statistics(cli("inspect w.bin --dtype fp16 --stats --json")) == [wanted]
    cli.refuses("inspect w.bin --stats", saying="--dtype")


def test_statistics_of_odd_tensors(cli):
    np.savez("m.npz", odd=np.float32([np.nan, -np.inf, 0, 4]), empty=np.zeros(0), text=np.array(["a"]), one=np.int8(-3))
    outcome = cli("inspect m.npz --stats --json")
    assert statistics(outcome) == [[0, 4, 2, 1, 2], [None, None, None, 0, 0], [None] * 5, [-3, -3, -3, 0, 0]]
    assert "no values" in outcome.json["notes"][0]
    assert cli("inspect m.npz --stats").out.splitlines()[1].split()[-5:] == ["0", "4", "2", "1", "2"]


@pytest.mark.parametrize(
    ("typed", "index"),
    [
        ("[3, :4]", np.s_[3, :4]),
        ("-1, ..., ::-2", np.s_[-1, ..., ::-2]),
        ("[1,2,0,6]", np.s_[1, 2, 0, 6]),
        ("[[5, 2], :1]", np.s_[[5, 2], :1]),
        ("3\N{FULLWIDTH COMMA}\N{FULLWIDTH COLON}4", np.s_[3, :4]),
        ("[2:]", np.s_[2:]),
        ("", ...),
    ],
)
def test_show_prints_as_numpy_does(cli, packed, typed, index):
    wanted = WEIGHT[index]
    printed = cli("show w.FZ.npy", typed).out.replace("[", " [ ").replace("]", " ] ").split()
    assert printed == str(wanted).replace("[", " [ ").replace("]", " ] ").split()
    assert cli("show w.FZ.npy --json", typed).json["tensors"][0]["values"] == wanted.tolist()


def test_show_reads_only_what_it_prints(cli):
    np.save("big.npy", np.zeros((1000, 1000), "f4"))
    with patch.object(File, "read_runs", autospec=True, side_effect=File.read_runs) as reads:
        cli("show big.npy")
    assert 36 * 4 <= sum(call.args[1].size for call in reads.call_args_list) < 1000


def test_show_refuses_what_it_cannot_show(cli, packed):
    for index, saying in [("[20]", "outside"), ("[0,0,0,0,0]", "more axes"), ("[exit()]", "cannot read")]:
        cli.refuses("show w.FZ.npy", index, saying=saying)
    cli.refuses("show", FILES / "stored.npz", saying="--tensor")
    cli.refuses("show", FILES / "bf16.npy", saying="--dtype")
    np.save("big.npy", np.zeros(300_000, "u1"))
    cli.refuses("show big.npy --json", saying="with an index")


def test_show_keeps_text_and_nan_harmless(cli):
    np.savez("m.npz", text=np.array(["\x1b[31m"]), nan=np.float32([np.nan, -np.inf]))
    assert "\x1b" not in cli("show m.npz --tensor '*'").out
    assert cli("show m.npz --tensor nan --json").json["tensors"][0]["values"] == ["nan", "-inf"]


def test_load_gives_the_logical_tensor(packed):
    assert_same(fmtcli.load("w.FZ.npy"), WEIGHT)
    assert_same(fmtcli.load(FILES / "fortran.npy"), A)
    assert_same(fmtcli.load(FILES / "big_endian.npy"), A)
    assert_same(fmtcli.load(FILES / "bf16.npy", dtype="bf16"), np.load(FILES / "bf16.npy").view(ml_dtypes.bfloat16))
    oracle.pack(WEIGHT, "NCHW", "NC1HWC0").tofile("w.bin")
    assert_same(fmtcli.load("w.bin", src="5HD", dtype="fp16", origin="NCHW", origin_shape=WEIGHT.shape), WEIGHT)
    dump = dump_named("Conv2D")
    assert_same(fmtcli.load(dump, "output0"), np.load(f"{dump}.expected.npz")["output0"])
    for tensor in (None, "*"):
        with pytest.raises(fmtcli.FmtError, match="output"):
            fmtcli.load(dump, tensor)


def test_four_bit_elements_are_seen_as_values(cli):
    values = np.random.default_rng(0).integers(-8, 8, (17, 33)).astype("i1")
    np.save("q.npy", values)
    cli("convert q.npy --from ND --to NZ --cast int4 -o nz.npy")
    assert_same(fmtcli.load("nz.npy"), values)
    assert cli("show nz.npy [16,-3:] --json").json["tensors"][0]["values"] == values[16, -3:].tolist()
    outcome = cli("inspect nz.npy --stats --check-padding --json")
    assert statistics(outcome) == [[-8, 7, pytest.approx(values.mean()), (values == 0).sum(), 0]]
    wanted = {"dtype": "int4", "shape": [1, 2, 16, 64], "holder": "uint8", "held_shape": [1, 2, 16, 32]}
    assert outcome.json["tensors"][0].items() >= wanted.items()


def test_a_model_fits_a_terminal_and_a_pipe_gets_every_tensor(cli, monkeypatch):
    parts = ["input_layernorm", "post_attention_layernorm", *(f"self_attn.{each}_proj" for each in "qkvo")]
    np.savez("m.npz", **{f"model.layers.{n}.{part}.weight": WEIGHT for n in range(30) for part in parts})
    assert len(cli("inspect m.npz").out.splitlines()) == 181
    monkeypatch.setenv("COLUMNS", "80")
    with patch("sys.stdout.isatty", return_value=True):
        lines = cli("inspect m.npz").out.splitlines()
    assert len(lines) == 8 and max(map(len, lines)) <= 80
    assert lines[1].startswith("model.layers.{0..29}.input_layernorm.weight ")


def test_show_says_what_it_cannot_use(cli):
    np.savez("m.npz", w=np.ones(3), bias=np.ones(3))
    cli.refuses("show m.npz bias", saying="--tensor")


@pytest.mark.parametrize("kind", ["F16", "F32"])
def test_an_empty_tensor_that_numpy_cannot_shape_is_refused(cli, kind):
    header = json.dumps({"w": {"dtype": kind, "shape": [0, 2**62], "data_offsets": [0, 0]}}).encode()
    Path("w.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    cli.refuses("show w.safetensors", saying="NumPy cannot hold")


def test_inspect_stops_at_a_damaged_record(cli):
    np.save("w.npy", np.ones((20, 20), "f2"))
    cli("convert w.npy --from ND --to NZ -o w.safetensors")
    Path("w.safetensors").write_bytes(Path("w.safetensors").read_bytes().replace(b"[20,20]", b"[20,21]"))
    cli.refuses("inspect w.safetensors", saying="--ignore-record")
    cli("inspect w.safetensors --ignore-record")
