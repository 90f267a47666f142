"""Nothing is lost when the real command meets a fault: the input and an existing output stay whole."""

import ctypes
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import COMMAND, ENVIRONMENT, noise, process, snapshot

import fmtcli

KINDS = [".npy", ".h5", ".safetensors", ".sharded"]
TO_NZ = ("--from", "ND", "--to", "NZ", "-q")
MATRIX = noise((256, 512))
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's capabilities or namespaces")

# The real command, but it waits at a gate before the Nth call of one system function.
GATED = """
import itertools, os, sys, time
from fmtcli.cli.main import main
from fmtcli.engine import stream
name, count, gate = sys.argv[1:4]
del sys.argv[1:4]
real, calls = getattr(os, name), itertools.count(1)
def gated(*arguments):
    if next(calls) == int(count):
        os.mkdir(gate)
        while os.path.exists(gate):
            time.sleep(0.01)
    return real(*arguments)
setattr(os, name, gated)
stream.WINDOW_BYTES = 32768
main()
"""


@pytest.fixture(params=KINDS)
def job(request):
    """A command line that replaces an existing output, which was converted with another C0."""
    source, output = "in" + request.param, "out" + request.param
    if request.param == ".npy":
        np.save(source, MATRIX)
    elif request.param == ".h5":
        with h5py.File(source, "w") as file:
            file["a"] = MATRIX
            file.create_dataset("b", data=MATRIX[:64], chunks=True)
    elif request.param == ".safetensors":
        save_file({"a": MATRIX}, source)
    else:
        os.mkdir(source)
        for name in "ab":
            save_file({name: MATRIX}, f"{source}/{name}.safetensors")
        index = {"weight_map": {name: f"{name}.safetensors" for name in "ab"}}
        Path(source, "model.safetensors.index.json").write_text(json.dumps(index))
    fmtcli.convert_file(source, output, "ND", "NZ", c0=8)
    return ["convert", source, "-o", output, *TO_NZ, "--force"]


@pytest.fixture
def paused(tmp_path_factory):
    """Starts a command, and returns once it has reached its gate, with a function that lets it finish."""
    started = []

    def start(arguments, call="pwrite", count=5):
        gate = tmp_path_factory.mktemp("gate") / "gate"
        command = [sys.executable, "-c", GATED, call, str(count), gate, *arguments]
        started.append(
            running := subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=ENVIRONMENT)
        )
        while not gate.exists() and running.poll() is None:
            time.sleep(0.01)

        def finish(with_signal=None):
            assert gate.exists(), running.communicate()
            if with_signal:
                running.send_signal(with_signal)
            gate.rmdir()
            errors = running.communicate(timeout=60)[1].decode()
            return running.returncode, errors

        return finish

    yield start
    for running in started:
        running.kill()


def assert_refused(done, words):
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1), done.stderr
    assert words in done.stderr.decode()


def visible():
    return {path: content for path, content in snapshot().items() if ".fmtcli-" not in path}


@pytest.mark.parametrize("limit", [1000, 70_000, 200_000])
def test_a_file_size_limit(job, limit):
    before = snapshot()
    assert_refused(
        process(*job, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))), "File too large"
    )
    assert snapshot() == before


@linux_only
def test_a_full_disk(job):
    os.mkdir("small")
    mounting = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    script = "mount -t tmpfs -o size=128k none small"
    if subprocess.run([*mounting, script], capture_output=True, check=False).returncode:
        pytest.skip("this system lets no one mount a small disk")
    job[3] = "small/" + job[3]
    script += '; "$@"; status=$?; ls -A small; exit $status'
    done = subprocess.run([*mounting, script, "sh", *COMMAND, *job], capture_output=True, check=False)
    assert_refused(done, "no space")
    assert not done.stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_in_mid_write(job, paused, number):
    before = snapshot()
    assert paused(job)(number) == (128 + number, "")
    assert snapshot() == before


def test_a_kill_in_mid_write(job, paused):
    before = snapshot()
    assert paused(job)(signal.SIGKILL)[0] == -signal.SIGKILL
    assert visible() == before


@pytest.mark.parametrize("job", [".npy", ".sharded"], indirect=True)
@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_kill_between_renames_never_pairs_data_with_anothers_record(job, paused, count):
    paused(job, "replace", count)(signal.SIGKILL)
    try:
        tensors = fmtcli.inspect_file(job[3]).tensors
    except fmtcli.FmtError:
        tensors = ()
    assert len({tensor.c0 for tensor in tensors}) <= 1
    for tensor in tensors:
        assert tensor.layout is None or fmtcli.diff_files(job[1], job[3], tensor=tensor.name).equal


def test_a_closed_pipe(job, tmp_path_factory):
    before, spools = snapshot(), tmp_path_factory.mktemp("spools")
    reading, writing = os.pipe()
    os.close(reading)
    for line in (["convert", job[1], *TO_NZ, "-o", "-"], ["inspect", job[1]]):
        done = process(*line, stdout=writing, env=ENVIRONMENT | {"TMPDIR": str(spools)})
        assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")
    os.close(writing)
    assert snapshot() == before and not os.listdir(spools)


def test_a_signal_while_waiting_for_stdin():
    with subprocess.Popen([*COMMAND, "convert", "-", *TO_NZ], stdin=subprocess.PIPE, stderr=subprocess.PIPE) as running:
        running.stdin.write(bytes(2**20))  # more than a pipe holds, so this returns once the command is reading
        running.stdin.flush()
        running.terminate()
        assert (running.wait(60), running.stderr.read()) == (128 + signal.SIGTERM, b"")


def test_an_input_that_shrinks_while_it_is_read(job, paused):
    finish = paused([*job, "--threads", "1"])
    for path in Path(job[1]).glob("*.safetensors") if os.path.isdir(job[1]) else [job[1]]:
        os.truncate(path, 50_000)
    expected = visible()
    status, errors = finish()
    assert status == 2 and "while it was read" in errors
    assert snapshot() == expected


@linux_only
def test_an_unwritable_folder(job):
    def give_up_overriding_permissions():
        ctypes.CDLL(None).prctl(24, 1)  # PR_CAPBSET_DROP, CAP_DAC_OVERRIDE; without privileges there is none to drop

    folder = job[3] if os.path.isdir(job[3]) else "."
    before = snapshot()
    os.chmod(folder, 0o555)
    done = process(*job, preexec_fn=give_up_overriding_permissions)
    os.chmod(folder, 0o755)
    assert_refused(done, "Permission denied")
    assert snapshot() == before


def test_an_output_that_is_the_input(job):
    link = "link" + Path(job[1]).suffix
    os.symlink(job[1], link)
    before = snapshot()
    for output in (job[1], link):
        assert_refused(process(*job, "-o", output), "is the input")
    assert snapshot() == before


@pytest.mark.parametrize("force", [True, False])
def test_two_runs_that_race_for_one_output(job, paused, force):
    output = "new" + Path(job[3]).suffix
    line = [*(job if force else job[:-1]), "-o", output]
    finish = paused([*line, "--c0", "4"])
    assert process(*line, "--c0", "32").returncode == 0
    status, errors = finish()
    assert (status, "exists" in errors) == ((0, False) if force else (2, True))
    assert {tensor.c0 for tensor in fmtcli.inspect_file(output).tensors} == {4 if force else 32}
    assert fmtcli.diff_files(job[1], output).equal and snapshot() == visible()


def test_two_sums_that_race_lose_nothing_silently(paused):
    np.save("one.npy", np.ones((256, 512), "f4"))
    np.save("sum.npy", np.zeros((512, 256), "f4"))
    line = ["convert", "one.npy", "--perm", "1,0", "-o", "sum.npy", "--add-to"]
    finish = paused(line)
    assert process(*line).returncode == 0
    status, errors = finish()
    assert status == 2 and "sum.npy changed" in errors and (np.load("sum.npy") == 1).all()


@pytest.mark.parametrize("output", ["out.npy", "out.h5", "out.safetensors", "out/"])
def test_each_file_is_synced_before_it_gets_its_name_and_the_folder_afterwards(cli, monkeypatch, output):
    np.save("in.npy", MATRIX)
    was_published = {}  # for each inode, at the time of its sync
    fsync = os.fsync

    def watched(descriptor):
        was_published[os.fstat(descriptor).st_ino] = os.path.exists(output)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", watched)
    cli("convert in.npy", *TO_NZ, "-o", output)
    written = [path for path in Path().rglob("*") if path.is_file() and path.name != "in.npy"]
    assert {was_published.get(path.stat().st_ino) for path in written} == {False}
    assert was_published[os.stat(".").st_ino]
    was_published.clear()
    cli("convert in.npy", *TO_NZ, "-o", output, "--force", "--no-sync")
    assert not was_published
