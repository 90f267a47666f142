"""A sidecar is trusted only for the very bytes that it was written for."""

import json
import os
import shutil
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
from support import DATA, assert_same

from fmtcli.files import sidecar

SPARSE = np.zeros((2048, 1024), "f2")
SPARSE[1001, 300:310] = 1
BACK = "convert z.bin --to origin -o back.npy"


@pytest.fixture(autouse=True)
def packed(cli, in_empty_folder, monkeypatch):
    monkeypatch.setattr(sidecar, "_PIECE_BYTES", 10**6)
    np.save("z.npy", SPARSE)
    cli("convert z.npy --from ND --to NZ -o z.bin")


def test_it_has_the_crc_of_the_whole_file():
    found = json.loads(Path("z.bin.fmtcli.json").read_text())["crc32"]
    assert int(found, 16) == zlib.crc32(Path("z.bin").read_bytes())


@pytest.mark.parametrize("keeps_time", [False, True])
def test_a_rewrite_that_the_samples_miss_is_refused(cli, keeps_time):
    before = os.stat("z.bin")
    time.sleep(0.02 * keeps_time)  # a tick of the system's clock
    SPARSE.tofile("z.bin")
    if keeps_time:
        os.utime("z.bin", ns=(before.st_atime_ns, before.st_mtime_ns))
    cli.refuses(BACK, saying=["stale", "--ignore-record"])
    cli("convert z.bin --ignore-record --dtype fp16 --shape 2048,1024 -o back.npy")
    assert_same(np.load("back.npy"), SPARSE)


def test_a_copy_is_checked_and_opens(cli):
    for suffix in ("", sidecar.SUFFIX):
        shutil.copy(f"z.bin{suffix}", f"copy.bin{suffix}")
    cli("convert copy.bin --to origin -o back.npy")
    assert_same(np.load("back.npy"), SPARSE)


def test_an_untouched_file_is_not_read_whole(cli, monkeypatch):
    if os.stat("z.bin.fmtcli.json").st_mtime_ns == os.stat("z.bin").st_mtime_ns:
        pytest.skip("this disk keeps no nanoseconds")
    monkeypatch.delattr(sidecar, "_crc")
    assert "FRACTAL_NZ" in cli("inspect z.bin").out


def test_a_stored_sidecar_with_a_crc_still_fits(cli):
    shutil.copy(DATA / "records-v2" / "sparse.bin.fmtcli.json", "z.bin.fmtcli.json")
    cli(BACK)
    assert_same(np.load("back.npy"), SPARSE)
