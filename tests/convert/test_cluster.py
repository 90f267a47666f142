"""Shards on a Dask cluster, here one on loopback."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import FILES, assert_same, snapshot

import fmtcli
from fmtcli.jobs.convert import cluster

distributed = pytest.importorskip("distributed")
LINE = "convert model --from NCHW --to FRACTAL_Z --cast fp16 --verify"
SCHEDULER = """
import asyncio, sys, distributed
sys.modules["fmtcli"] = None
async def serve():
    async with distributed.Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0") as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(serve())
"""
WORKER = """
import asyncio, sys, distributed
{}
async def serve():
    async with distributed.Worker(sys.argv[1], host="127.0.0.1", nthreads=1, dashboard_address="127.0.0.1:0") as worker:
        await worker.finished()
asyncio.run(serve())
"""


@pytest.fixture(scope="module")
def address():
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local:
        yield local.scheduler_address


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
    fmtcli.convert_file("model", "there", rules=[rule, {"match": "*", "skip": True}], scheduler=address, verify=True)
    found = load_file("there/model-00001-of-00002.safetensors")["joined"]
    assert_same(found, np.concatenate([first[names[0]].ravel(), second[names[1]].ravel()]))


def test_each_of_many_files_is_a_task(cli, address):
    line = "convert model/model-00001-of-00002.safetensors model --from NCHW --to NHWC"
    cli(line, "--out-dir", "here")
    written = cli(line, "--out-dir", "there", "--scheduler", address).out
    assert sorted(written.split()) == ["there/model", "there/model-00001-of-00002.safetensors"]
    assert {path.replace("there", "here"): content for path, content in snapshot("there").items()} == snapshot("here")


@pytest.fixture
def bare_scheduler():
    """In a process that cannot import fmtcli, and with no workers."""
    line = [sys.executable, "-c", SCHEDULER]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as running:
        yield running.stdout.readline().strip()
        running.kill()


@contextmanager
def worker(address, preparation="pass"):
    line = [sys.executable, "-c", WORKER.format(preparation), address]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as running:
        try:
            yield
        finally:
            running.kill()


def test_the_scheduler_needs_no_fmtcli(cli, bare_scheduler):
    with worker(bare_scheduler):
        cli(LINE, "-o", "there", "--scheduler", bare_scheduler)
        cli("diff model there --rtol 1e-3")
        save_file({"w": np.full((1, 1, 1, 1), 1e9, "f4")}, "large.safetensors")
        cli("convert large.safetensors -o large/")
        cli.refuses("convert large --cast fp16 --scheduler", bare_scheduler, saying="would overflow")


@pytest.mark.parametrize(
    ("preparation", "words"),
    [
        ("import fmtcli; fmtcli.__version__ = '0.0.1'", "has fmtcli 0.0.1"),
        ("sys.modules['fmtcli'] = None", "no fmtcli"),
    ],
)
def test_a_worker_with_another_version_is_refused(cli, bare_scheduler, preparation, words):
    with worker(bare_scheduler, preparation):
        cli.refuses(LINE, "--scheduler", bare_scheduler, saying=words)


def test_a_cluster_whose_last_worker_dies(cli, monkeypatch, bare_scheduler):
    for name, seconds in (("_POLL_SECONDS", 0.1), ("_SILENT_SECONDS", 0.3), ("_NEXT_WORKER_SECONDS", 1)):
        monkeypatch.setattr(cluster, name, seconds)
    dying = "import os, time, fmtcli.jobs.convert.cluster as c; c._plan_of = lambda *_: (time.sleep(1), os._exit(1))"
    before = snapshot()
    with worker(bare_scheduler, dying):
        *_, warning, error = cli(LINE, "--scheduler", bare_scheduler, status=2).err.splitlines()
    assert warning.startswith("warning:") and "waiting up to 1 s" in warning and "no worker for 1 s" in error
    assert snapshot() == before
