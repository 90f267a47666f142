"""Nothing is lost when another program uses the same files."""

import os
from pathlib import Path

import numpy as np
import pytest
from faulting import visible
from support import process, snapshot

import fmtcli


def test_an_input_that_shrinks_while_it_is_read(job, paused):
    finish = paused([*job, "--threads", "1"])
    for path in Path(job[1]).glob("*.safetensors") if os.path.isdir(job[1]) else [job[1]]:
        os.truncate(path, 50_000)
    expected = visible()
    status, errors = finish()
    assert status == 2 and "while it was read" in errors
    assert snapshot() == expected


@pytest.mark.parametrize("force", [True, False])
def test_two_runs_that_race_for_one_output(job, paused, force):
    output = "new" + Path(job[3]).suffix
    line = [*job[:3], output, *(job[4:] if force else job[4:-1])]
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
