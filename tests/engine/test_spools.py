"""Data that cannot be read by position takes no more temporary files than it must."""

import os
from unittest.mock import patch

import h5py
import numpy as np
import pytest
from support import assert_same, noise

import fmtcli
from fmtcli.engine.regions import File
from fmtcli.engine.spools import tensor_spool


def test_many_spools_share_files_and_keep_their_own_bytes():
    before = len(os.listdir("/dev/fd"))
    spools = [tensor_spool(number) for number in range(1, 256)]
    for spool in spools:
        spool.write(bytes([spool.size]) * spool.size, 0)
    assert len(os.listdir("/dev/fd")) - before <= 20
    assert [spool.read(0, 999) for spool in spools] == [bytes([number]) * number for number in range(1, 256)]


@pytest.mark.parametrize("kind", ["npz", "h5"])
def test_a_stack_of_compressed_tensors_opens_few_files(kind):
    parts = {f"w.{number}": noise((3, 5), "u2", bytes([number])) for number in range(200)}
    np.savez_compressed("in.npz", **parts)
    with h5py.File("in.h5", "w") as file:
        for name, part in parts.items():
            file.create_dataset(name, data=part, compression="gzip")
    with open("rules.toml", "w") as rules:
        rules.write('[[rule]]\nmatch = "w.{e}"\nstack = "e"\nrename = "w"\n')
    with patch.object(File, "spool", wraps=File.spool) as spool:
        fmtcli.convert_file(f"in.{kind}", "out.npz", rules="rules.toml")
    assert spool.call_count <= 20
    assert_same(np.load("out.npz")["w"], np.stack(list(parts.values())))


@pytest.mark.parametrize("order", "<>")
def test_showing_elements_of_a_chunked_dataset_reads_only_their_chunks(cli, order):
    with h5py.File("in.h5", "w") as file:
        dataset = file.create_dataset("w", (30001, 30001), order + "i4", chunks=(64, 48), compression="gzip")
        dataset[-1, -50:] = np.arange(7000, 7050)
    with patch.object(File, "spool", side_effect=AssertionError):
        shown = cli("show in.h5 30000,29951::7")
    assert all(str(number) in str(shown) for number in range(7000, 7050, 7))
