"""Past a limit the refusal is quick: each runs under a cap on memory and on processor time."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from models import mindspore_entry
from support import capped, process, sparse

from fmtcli import limits

TO_NZ = "--from ND --to NZ -o out.npy"


def npy_header():
    sparse("in", b"\x93NUMPY\2\0" + (2**31).to_bytes(4, "little"), 2**32)


def safetensors_header():
    sparse("in", (2**31).to_bytes(8, "little") + b'{"', 2**32)


def dump_header():
    sparse("in", (2**31).to_bytes(8, "little") + b"\n\x032.0", 2**32)


def safetensors_with(header):
    text = json.dumps(header).encode()
    Path("in").write_bytes(len(text).to_bytes(8, "little") + text)


def rank():
    safetensors_with({"w": {"dtype": "U8", "shape": [0] * 33, "data_offsets": [0, 0]}})


def tensor_count():
    empty = {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}
    safetensors_with(dict.fromkeys(map(str, range(limits.MAX_TENSORS + 1)), empty))


def mindspore_tensors():
    Path("in").write_bytes(mindspore_entry("w", [], "Bool", b"\1") + b"\x0a\0" * limits.MAX_TENSORS)


def paddle_names():
    start = b"\x80\x04}cnumpy.core.multiarray\n_reconstruct\n\x8b" + (2**30).to_bytes(4, "little")
    sparse("in", start, 2**31)


def small_matrix():
    with open("in", "wb") as file:
        np.save(file, np.zeros((2, 2)))


def long_rules():
    small_matrix()
    sparse("rules.toml", b"", 2**32)


def unwritten_petabytes():
    with h5py.File("in", "w") as file:
        file.create_dataset("w", (2**25, 2**25), "f4", chunks=(16, 16))


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (npy_header, "", "past the limit of 65,536"),
        (safetensors_header, "", "past the limit of 100,000,000"),
        (dump_header, "", "past the limit of 4,194,304"),
        (rank, "", "past the limit of 32"),
        (tensor_count, "", "limit of 500,000 tensors"),
        (mindspore_tensors, "", "limit of 500,000 tensors"),
        (paddle_names, "", "past the limit of 100,000,000"),
        (small_matrix, "--c0 1000000000", "past the limit of 1024"),
        (long_rules, "--rules rules.toml", "past the limit of 16 MiB"),
        (unwritten_petabytes, "", "no space for out.npy"),
    ],
)
def test_a_quick_refusal(make, options, message):
    make()
    done = process(*f"convert in {TO_NZ} {options}".split(), preexec_fn=capped)
    assert done.returncode == 2 and message in done.stderr.decode(), done.stderr
    assert set(os.listdir()) <= {"in", "rules.toml"}
