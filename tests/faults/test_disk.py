"""Nothing is lost when the output cannot be written, or the power fails."""

import ctypes
import os
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from faulting import MATRIX, TO_NZ, assert_refused, linux_only
from support import COMMAND, process, snapshot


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
        assert_refused(process("convert", job[1], "-o", output, *TO_NZ, "--force"), "is the input")
    assert snapshot() == before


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
