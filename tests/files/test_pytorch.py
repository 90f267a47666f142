"""PyTorch's zip, against what PyTorch reads from it."""

import json
import os
import pickle
import runpy
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import MODELS, contents, expected_of, pickled_tensor, save_pytorch
from safetensors.numpy import load_file
from support import DATA, A, assert_same, noise, process

from fmtcli.engine import strided
from fmtcli.files.encodings import pickle as pickles

WRITTEN = ["views.pt", "dtypes.pt", "training.ckpt", "module.pth", "sharded"]


@pytest.mark.parametrize("name", WRITTEN)
def test_files_read_as_pytorch_reads_them(cli, name):
    assert contents(cli, MODELS / name) == expected_of(MODELS / name)


@pytest.mark.filterwarnings("ignore")
def test_files_from_the_installed_pytorch(cli):
    torch = pytest.importorskip("torch", minversion="2.8")
    runpy.run_path(DATA / "make_models.py")["write_pytorch"](Path())
    for name in WRITTEN:
        assert contents(cli, name) == expected_of(name)
    for name in ("legacy.pt", "script.pt"):  # the advice works
        torch.jit.save(torch.jit.script(torch.nn.Linear(2, 2)), "script.pt")
        line = cli("inspect", name, status=2).err.partition(" with ")[2]
        eval(line, {"torch": torch})
        cli("inspect", line.split("'")[-2])


@pytest.mark.parametrize("name", ["whole", "transposed", "channels_last", "gaps", "gaps_transposed", "expanded"])
def test_views_convert(cli, name):
    cli("convert --from NCHW --to FRACTAL_Z --verify -o out.npy --tensor", name, MODELS / "views.pt")
    dtype, shape, data = expected_of(MODELS / "views.pt")[name]
    assert_same(np.load("out.npy"), oracle.pack(np.frombuffer(data, dtype).reshape(shape), "NCHW", "FRACTAL_Z"))
    cli("diff out.npy --tensor", name, MODELS / "views.pt")


@settings(max_examples=150)
@given(
    axes=st.lists(st.tuples(st.integers(1, 5), st.sampled_from([0, 1, 2, 3, 4, 5, 6, 12, 20, 37])), max_size=4),
    offset=st.integers(0, 3),
    order=st.sampled_from(["little", "big"]),
    compression=st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]),
)
def test_any_strides(cli, monkeypatch, axes, offset, order, compression):
    monkeypatch.setattr(strided, "_PIECE_BYTES", 32)  # the real pieces are megabytes
    shape, strides = [size for size, _ in axes], [stride for _, stride in axes]
    storage = noise((600,), "i2")
    members = {"byteorder": order, "data/0": (storage.byteswap() if order == "big" else storage).tobytes()}
    save_pytorch("in.pt", pickled_tensor(shape, strides, 600, offset, "Short") + b".", members, compression)
    cli("convert in.pt -q -f --no-sync -o out.npy")
    assert_same(np.load("out.npy"), np.lib.stride_tricks.as_strided(storage[offset:], shape, [2 * s for s in strides]))


def test_a_lone_tensor_is_named_after_the_file_and_goes_to_safetensors(cli):
    shutil.copy(MODELS / "lone.pt", "w.pth")
    assert cli("convert w.pth --from NCHW --to NHWC").out == "w.NHWC.safetensors\n"
    assert_same(load_file("w.NHWC.safetensors")["w"], A.transpose(0, 2, 3, 1))
    cli.refuses("convert w.pth --from NCHW --to NHWC -o out.pth", saying="does not write .pth")


def test_from_a_pipe():
    done = process("convert", "-", "-o", "out.npy", input=(MODELS / "lone.pt").read_bytes())
    assert done.returncode == 0, done.stderr
    assert_same(np.load("out.npy"), A)


def test_other_entries_are_named(cli):
    warning = cli("convert -o out.safetensors", MODELS / "training.ckpt").err
    assert "'epoch', 'optimizer.param_groups', 'parameters.1.1', 'args'" in warning
    assert "attributes of tensors ('tagged')" in cli("convert -o views.safetensors", MODELS / "views.pt").err
    assert "Sequential" in cli("convert -o module.safetensors", MODELS / "module.pth").err


@pytest.mark.parametrize(
    ("name", "saying"),
    [
        ("sparse", "to_dense"),
        ("csr", "to_dense"),
        ("quantised", "int_repr"),
        ("meta", "no data"),
        ("conj", "resolve_conj"),
    ],
)
def test_tensors_that_are_listed_and_not_read(cli, name, saying):
    assert name in cli("inspect", MODELS / "unreadable.pt").out
    cli.refuses("convert -o out.npy --tensor", name, MODELS / "unreadable.pt", saying=saying)


@pytest.mark.parametrize("bit", ["neg", "conj"])
def test_a_view_whose_stored_values_are_not_its_own_is_refused(cli, bit):
    """PyTorch gives such bits in a dict, as one more argument."""
    tensor = pickled_tensor([2], [1], 2, kind="Float").removesuffix(b"tR") + f"}}V{bit}\nI01\nstR.".encode()
    save_pytorch("in.pt", tensor, {"data/0": np.float32([1, 2]).tobytes()})
    cli.refuses("convert in.pt -o out.npy", saying=f"tensor.resolve_{bit}()")


def test_a_negated_view_from_the_installed_pytorch(cli):
    torch = pytest.importorskip("torch", minversion="2.8")
    negated = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    torch.save(negated, "in.pt")
    cli.refuses("convert in.pt -o out.npy", saying="tensor.resolve_neg()")
    torch.save(negated.resolve_neg(), "in.pt")
    cli("convert in.pt -o out.npy")
    assert_same(np.load("out.npy"), np.float32([-2, 4]))


def test_unreadable_tensors_can_be_dropped(cli):
    cli("convert -o out.safetensors --drop '[scqm]*'", MODELS / "unreadable.pt")
    assert_same(load_file("out.safetensors")["plain"], A)


@pytest.mark.parametrize(("name", "saying"), [("legacy.pt", "before version 1.6"), ("script.pt", "TorchScript")])
def test_other_pytorch_formats_are_named(cli, name, saying):
    cli.refuses("inspect", MODELS / name, saying=[saying, "torch.save("])


@pytest.mark.filterwarnings("ignore")
def test_the_advice_for_exported_programs_and_distributed_checkpoints_works(cli):
    torch = pytest.importorskip("torch", minversion="2.8")
    pytest.importorskip("torch.distributed.checkpoint.format_utils")
    layer = torch.nn.Linear(2, 3)
    torch.export.save(torch.export.export(layer, (torch.ones(2),)), "in.pt2")
    torch.distributed.checkpoint.save(layer.state_dict(), checkpoint_id="parts", no_dist=True)
    for name in ("in.pt2", "parts/__0_0.distcp"):
        eval(cli("inspect", name, status=2).err.partition(" with ")[2], {"torch": torch})
        cli("convert weights.pt -f -o out.safetensors")
        assert_same(load_file("out.safetensors")["weight"], layer.weight.detach().numpy())
        os.remove("weights.pt")


@pytest.mark.parametrize(("name", "saying"), [("in.pt", "several zip archives"), ("0.distcp", "distributed")])
def test_archives_in_a_row_are_not_taken_for_the_last(cli, name, saying):
    Path(name).write_bytes((MODELS / "views.pt").read_bytes() + (MODELS / "lone.pt").read_bytes())
    cli.refuses("inspect", name, saying=saying)


def test_what_a_failed_save_leaves(cli):
    with zipfile.ZipFile("in.pt", "w") as archive:
        archive.writestr("in/.data/serialization_id", "1")
    cli.refuses("inspect in.pt", saying="torch.save that failed")


class MakesAMarker:
    def __reduce__(self):
        return os.mkdir, ("marker",)


def test_nothing_in_a_pickle_runs(cli, monkeypatch):
    Path("imported_by_pickle.py").write_text("open('marker', 'w')")
    monkeypatch.syspath_prepend(".")
    call = pickle.dumps(MakesAMarker(), 2)[2:-1]
    entries = [b"Vcall\n", call, b"Vimport\ncimported_by_pickle\nx\n", b"Vw\n", pickled_tensor([2], [1], 2)]
    save_pytorch("in.pt", b"(" + b"".join(entries) + b"d.", {"data/0": b"ab"})
    assert "'call', 'import'" in cli("convert in.pt -o out.safetensors").err
    assert load_file("out.safetensors")["w"].tobytes() == b"ab"
    assert not os.path.exists("marker") and "imported_by_pickle" not in sys.modules
    pickle.loads(call + b".")  # it would have
    assert os.path.exists("marker")


def plain(value):
    if isinstance(value, pickles.Object):
        return {key: plain(item) for key, item in value.pairs}
    return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value


@given(
    value=st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text() | st.integers(), inner),
        max_leaves=20,
    ),
    protocol=st.integers(0, 5),
)
def test_plain_data_reads_as_python_reads_it(value, protocol):
    assert plain(pickles.load(pickle.dumps(value, protocol))) == value


def test_cycles_and_names_that_collide(cli):
    first, second = pickled_tensor([1], [1], 2), pickled_tensor([1], [1], 2, offset=1)
    root = b"}p0\nVself\ng0\nsVa.b\n" + first + b"sVa\n}Vb\n" + second + b"sVup\ng0\nss."
    save_pytorch("in.pt", root, {"data/0": b"xy"})
    assert "'a.b_2'" in cli("convert in.pt -o out.safetensors").err
    assert {name: each.tobytes() for name, each in load_file("out.safetensors").items()} == {"a.b": b"x", "a.b_2": b"y"}


@pytest.mark.parametrize(
    ("tensor", "saying"),
    [
        (pickled_tensor([3], [1], 2), "past the end of its storage"),
        (pickled_tensor([2], [1], 2, offset=1), "past the end of its storage"),
        (pickled_tensor([2], [-1], 2, offset=1), "damaged"),
        (pickled_tensor([2], [1, 1], 2), "damaged"),
        (pickled_tensor([2], [1], 3), "storage has 2 bytes"),
        (pickled_tensor([2], [1], 2, key="../../outside"), "which holds this tensor's data, is missing"),
        (pickled_tensor([2], [1], 2, kind="Odd"), "does not know the PyTorch storage"),
        (pickled_tensor([2**50], [0], 2), "no space"),
        (b"}Vepoch\nI1\ns", "no tensors, only 'epoch'"),
    ],
)
def test_refusals(cli, tensor, saying):
    Path("outside").write_bytes(b"ab")
    save_pytorch("in.pt", tensor + b".", {"data/0": b"ab"})
    cli.refuses("convert in.pt -o out.npy", saying=saying)


def test_shards_become_a_checkpoint_that_transformers_would_find(cli):
    cli("convert --from NCHW --to NHWC --verify -o out/", MODELS / "sharded/pytorch_model.bin.index.json")
    shards = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    assert sorted(os.listdir("out")) == ["config.json", *shards, "model.safetensors.index.json"]
    weight_map = json.loads(Path("out/model.safetensors.index.json").read_text())["weight_map"]
    assert weight_map == {"conv.weight": shards[0], "norm.bias": shards[0], "a.weight": shards[1]}
    cli("diff out", MODELS / "sharded")


def test_a_folder_with_one_pytorch_file(cli):
    os.mkdir("in")
    shutil.copy(MODELS / "module.pth", "in/pytorch_model.bin")
    for name in ("training_args.bin", "optimizer.pt"):
        Path("in", name).write_bytes(b"not weights")
    cli("convert in -o out/")
    assert os.listdir("out") == ["model.safetensors"]
    assert "is read as" not in cli("inspect in/pytorch_model.bin").err
