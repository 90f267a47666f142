"""Nothing is lost when the real command meets a fault: the input and an existing output stay whole."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from faulting import MATRIX, TO_NZ
from safetensors.numpy import save_file
from support import ENVIRONMENT

import fmtcli

KINDS = [".npy", ".h5", ".safetensors", ".sharded"]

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
