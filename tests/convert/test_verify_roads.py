"""--verify shares no mistake with the writer: each test puts one into the code that the writer uses."""

import os
import shutil
import tracemalloc

import h5py
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import DATA, noise

from fmtcli.engine import arithmetic, native, scaling
from fmtcli.engine.regions import Region
from fmtcli.files.formats import safetensors
from fmtcli.layouts import mappings
from fmtcli.layouts.packing import Packing

WEIGHT = np.random.default_rng(0).normal(size=(32, 32, 2, 2)).astype("f4")


@pytest.fixture(autouse=True)
def forget_mappings():
    mappings.connect.cache_clear()
    yield
    mappings.connect.cache_clear()


def save(path, array):
    if path.endswith(".h5"):
        with h5py.File(path, "w") as file:
            file.create_dataset("w", data=array, chunks=True if "chunked" in path else None)
    else:
        np.save(path, array) if path.endswith(".npy") else np.savez_compressed(path, w=array)


def assert_caught(cli, line):
    before = os.listdir()
    assert "failed verification" in cli(line, "--verify", status=1).err
    assert os.listdir() == before


@pytest.mark.parametrize("line", ["--cast bf16", "--cast bf16 --from NCHW --to FZ"])
def test_a_cast_that_truncates(cli, monkeypatch, line):
    np.save("w.npy", WEIGHT)
    monkeypatch.setattr(native, "extension", None)
    monkeypatch.setattr(arithmetic, "cast", lambda floats, _: (floats.view("u4") >> 16).astype("u2").view("u1"))
    assert_caught(cli, f"convert w.npy {line}")


def test_a_sum_that_drops_the_old_values(cli, monkeypatch):
    np.save("w.npy", WEIGHT)
    cli("convert w.npy --from ND --to NZ -o sum.npy")
    cli("convert w.npy --from ND --to NZ -o sum.npy --add-to --verify")
    monkeypatch.setattr(arithmetic, "add", lambda old, new, dtype: new)
    assert_caught(cli, "convert w.npy --from ND --to NZ -o sum.npy --add-to")


@pytest.mark.parametrize("path", ["w.npy", "w.npz"])
@pytest.mark.parametrize("line", ["-o out.safetensors", "--from NCHW --to NHWC"])
def test_an_ignored_fortran_flag(cli, monkeypatch, path, line):
    save(path, np.asfortranarray(WEIGHT))
    cli(f"convert {path} {line} --verify")
    dense = Region.dense
    monkeypatch.setattr(Region, "dense", lambda *given: dense(*given[:4]))
    assert_caught(cli, f"convert {path} {line} --force")


@pytest.mark.parametrize("path", ["w.npy", "w.npz", "w.h5", "chunked.h5"])
@pytest.mark.parametrize("dtype", [">f4", ">i2", ">c8"])
def test_a_missing_byte_swap(cli, monkeypatch, path, dtype):
    save(path, (WEIGHT * 1000).astype(dtype))
    cli(f"convert {path} --from ND --to NZ -o out.npy --verify")
    monkeypatch.setattr(Region, "_swap", lambda *_: None)
    assert_caught(cli, f"convert {path} --from ND --to NZ -o out.npy --force")


@pytest.mark.parametrize("path", ["w.safetensors", "."])
def test_tensors_read_from_each_others_place(cli, monkeypatch, path):
    save_file({"a": WEIGHT, "b": -WEIGHT}, "w.safetensors")
    entry = safetensors._entry
    monkeypatch.setattr(safetensors, "_entry", lambda *given: (entry(*given)[0], WEIGHT.nbytes - entry(*given)[1]))
    assert_caught(cli, f"convert {path} -o out.npz")


@pytest.mark.parametrize("layout", ["NZ", "ZZ", "NC1HWC0", "NDC1HWC0", "FRACTAL_Z", "FRACTAL_Z_3D"])
def test_a_wrong_formula(cli, monkeypatch, layout):
    np.save("w.npy", noise((16, 16, 16, 16)).view("V2"))  # of no known type, so the convolution cannot help
    place = Packing.place

    def with_two_axes_swapped(packing, index):
        return place(packing, index if packing.is_unpacked else [*index[:-2], index[-1], index[-2]])

    monkeypatch.setattr(Packing, "place", with_two_axes_swapped)
    assert_caught(cli, f"convert w.npy --from NCHW --to {layout}")


@pytest.mark.parametrize("target", ["f32", "f16", "bf16", "e4m3", "e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"])
def test_right_casts_pass_at_ties_and_edges(cli, target):
    ties = [0.5, 1.5, -2.5, 1 + 2**-4, 1 + 2**-8, 1 + 2**-8 + 2**-40, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-24]
    tiny = [0.0, -0.0, 2**-10, 3 * 2**-10, 2**-17, 2**-25, 3 * 2**-25, 2**-134, 2**-150, 3 * 2**-150, 5e-324]
    odd = [np.nan] if "e4m3" in target or "fnuz" in target else [np.nan, -np.inf]
    np.save("w.npy", np.array(ties + tiny + odd))
    cli(f"convert w.npy --cast {target} --verify")


def test_a_sum_of_bfloat16_passes(cli):
    np.save("w.npy", WEIGHT.astype(ml_dtypes.bfloat16))
    np.save("more.npy", WEIGHT[::-1] / 3)
    cli("convert w.npy --dtype bf16 -o sum.safetensors")
    cli("convert more.npy --cast bf16 -o sum.safetensors --add-to --verify")


@pytest.mark.parametrize(("shape", "groups"), [((4098, 2049, 1, 1), 2), ((16, 2**19, 1, 1), 1)])
def test_the_convolution_takes_little_memory_for_a_long_diagonal_or_row(cli, shape, groups):
    np.save("w.npy", np.ones(shape, "f2"))
    tracemalloc.start()
    outcome = cli(f"convert w.npy --from NCHW --to FZ --groups {groups} --verify --no-sync")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "skipped" not in outcome.err and peak < 160 * 2**20


@pytest.mark.parametrize("name", ["fp8_ragged_sharded", "gptq_asym_actorder", "awq", "mxfp4"])
def test_scales_that_are_wrongly_applied(cli, monkeypatch, name):
    shutil.copytree(DATA / "quantised" / name, "model")
    assert "skipped" not in cli("convert model --cast bf16 --verify -o right").err
    scaled = scaling.scaled
    monkeypatch.setattr(native, "extension", None)
    monkeypatch.setattr(scaling, "scaled", lambda codes, scales, *more: scaled(codes, scales * 2, *more))
    assert_caught(cli, "convert model --cast bf16 -o wrong")
