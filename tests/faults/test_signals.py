"""Nothing is lost to a signal, a kill or a closed pipe."""

import os
import signal
import subprocess

import pytest
from faulting import TO_NZ, visible
from support import COMMAND, ENVIRONMENT, process, snapshot

import fmtcli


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
