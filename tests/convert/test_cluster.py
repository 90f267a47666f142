"""Shards on a Dask cluster, here one on loopback."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import FILES, assert_same, snapshot

import fmtcli

distributed = pytest.importorskip("distributed")
LINE = "convert model --from NCHW --to FRACTAL_Z --cast fp16 --verify"


@pytest.fixture(scope="module")
def address():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(autouse=True)
def model(in_empty_folder):
    shutil.copytree(FILES / "sharded", "model")


def test_the_result_is_that_of_a_local_run(cli, address):
    cli(LINE, "-o", "here")
    cli(LINE, "-o", "there", "--scheduler", address)
    assert len(snapshot("there")) == 3
    assert {path.replace("there", "here"): content for path, content in snapshot("there").items()} == snapshot("here")


@pytest.mark.parametrize("layout", ["OIhw2i4o2i", "n,c/c0,(h w),c%c0", "NC4HW4"])
def test_formulas_reach_the_workers(cli, address, layout):
    for output in (["here"], ["there", "--scheduler", address]):
        cli("convert model --from NCHW --verify --to", layout, "-o", *output)
    assert {path.replace("there", "here"): content for path, content in snapshot("there").items()} == snapshot("here")


def test_one_failing_shard_publishes_nothing(cli, address):
    shard = "model/model-00002-of-00002.safetensors"
    tensors = load_file(shard)
    name = next(name for name, tensor in tensors.items() if tensor.ndim == 4)
    save_file(tensors | {name: np.full_like(tensors[name], 1e9)}, shard)
    cli.refuses(LINE, "--scheduler", address, saying=["model-00002-of-00002", name, "overflow"])


def test_a_single_file_is_not_for_a_cluster(cli, address):
    cli.refuses(LINE, "-o", "one.npz", "--scheduler", address, saying="folder of shards")


def test_parts_in_different_shards_are_joined(cli, address):
    first, second = (load_file(f"model/model-0000{number}-of-00002.safetensors") for number in (1, 2))
    names = [next(name for name in shard if shard[name].ndim > 1) for shard in (first, second)]
    rule = {"concat": names, "rename": "joined", "steps-before": "... -> (...)"}
    fmtcli.convert_file("model", "there", rules=[rule], scheduler=address, verify=True)
    found = load_file("there/model-00001-of-00002.safetensors")["joined"]
    assert_same(found, np.concatenate([first[names[0]].ravel(), second[names[1]].ravel()]))


def test_each_of_many_files_is_a_task(cli, address):
    line = "convert model/model-00001-of-00002.safetensors model --from NCHW --to NHWC"
    cli(line, "--out-dir", "here")
    written = cli(line, "--out-dir", "there", "--scheduler", address).out
    assert sorted(written.split()) == ["there/model", "there/model-00001-of-00002.safetensors"]
    assert {path.replace("there", "here"): content for path, content in snapshot("there").items()} == snapshot("here")
