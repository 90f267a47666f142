"""What the installed PyTorch saves is read under its names, and what fmtcli writes is loaded by it."""

import os
from pathlib import Path

import numpy as np
import pytest
from models import MODELS
from safetensors.numpy import load_file
from support import A, assert_same

from fmtcli.files.encodings import zip_writing

torch = pytest.importorskip("torch", minversion="2.8")
pytestmark = pytest.mark.filterwarnings("ignore")


def network():
    return torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3), torch.nn.LSTM(3, 2)).eval()


def assert_reads_as(cli, path, state):
    cli("convert -f --strict -o out.safetensors", path)
    found = load_file("out.safetensors")
    assert found.keys() == state.keys()
    for name, tensor in state.items():
        assert_same(found[name], tensor.detach().numpy())


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("wrap", [lambda model: model, torch.fx.symbolic_trace, torch.compile])
def test_whole_models(cli, wrap, is_zip):
    model = wrap(network())
    torch.save(model, "in.pt", _use_new_zipfile_serialization=is_zip)
    assert_reads_as(cli, "in.pt", model.state_dict())


def test_torchscript(cli):
    model = network()
    torch.jit.save(torch.jit.trace(model, torch.ones(4, 2)), "traced.pt")
    assert_reads_as(cli, "traced.pt", model.state_dict())
    torch.jit.save(torch.jit.script(model[2]), "scripted.pt")
    assert_reads_as(cli, "scripted.pt", model[2].state_dict())
    frozen = torch.jit.freeze(torch.jit.script(model[0]))
    torch.jit.save(frozen, "frozen.pt")
    constants = frozen.code_with_constants[1].const_mapping
    assert_reads_as(cli, "frozen.pt", {f"CONSTANTS.{name}": each for name, each in constants.items()})


def test_libtorch(cli):
    Path("in.pt").write_bytes(torch._C._pickle_save(state := dict(network()[0].state_dict())))
    assert_reads_as(cli, "in.pt", state)


def test_attributes_and_arrays(cli):
    weight = torch.nn.Parameter(torch.ones(2))
    weight.scale, weight.table = torch.tensor(2.0), {"zero": A}
    attributes = {"scale": weight.scale, "table.zero": torch.tensor(A)}
    torch.save({"w": weight}, "in.pt")
    assert_reads_as(cli, "in.pt", {"w": weight} | {f"w.{name}": each for name, each in attributes.items()})
    torch.save(weight, "w.pt")
    assert_reads_as(cli, "w.pt", {"w": weight} | {f"w.{name}": each for name, each in attributes.items()})


def test_a_file_without_checksums(cli):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(state := network().state_dict(), "in.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_reads_as(cli, "in.pt", state)


def test_a_folder_in_the_stream_format(cli):
    os.mkdir("in")
    torch.save(state := network().state_dict(), "in/pytorch_model.bin", _use_new_zipfile_serialization=False)
    assert_reads_as(cli, "in", state)


@pytest.mark.parametrize("most_narrow", [100, zip_writing._MOST_NARROW])  # the first stands in for 4 GiB
@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("name", ["views.pt", "dtypes.pt"])
def test_written_files_load(cli, monkeypatch, name, mmap, most_narrow):
    monkeypatch.setattr(zip_writing, "_MOST_NARROW", most_narrow)
    cli("convert -o out.pt", MODELS / name)
    before, after = torch.load(MODELS / name, weights_only=True), torch.load("out.pt", weights_only=True, mmap=mmap)
    assert list(after) == list(before)
    for key, tensor in before.items():
        assert (after[key].dtype, after[key].shape) == (tensor.dtype, tensor.shape)
        old, new = (each.flatten().clone(memory_format=torch.contiguous_format) for each in (tensor, after[key]))
        assert not old.numel() or torch.equal(old.view(torch.uint8), new.view(torch.uint8))


def test_a_written_file_with_a_record_loads(cli):
    np.save("w.npy", A)
    cli("convert w.npy --from NCHW --to NHWC -o out.pt")
    assert_same(torch.load("out.pt", weights_only=True)["w"].numpy(), A.transpose(0, 2, 3, 1))
