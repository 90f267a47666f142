"""Outputs behind links and locks, and on disks that lack something."""

import ctypes
import errno
import fcntl
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from faulting import MATRIX, TO_NZ, linux_only
from support import process, snapshot

import fmtcli
from fmtcli.engine import regions
from fmtcli.files import output as publishing


@pytest.fixture(autouse=True)
def matrix(in_empty_folder):
    np.save("w.npy", MATRIX)


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def test_the_sidecar_of_a_linked_output_lies_beside_the_real_file(cli, monkeypatch):
    os.mkdir("disk")
    cli("convert w.npy -o disk/real.npy --c0 8", *TO_NZ)
    os.symlink("disk/real.npy", "link.npy")
    shutil.copy("disk/real.npy.fmtcli.json", "link.npy.fmtcli.json")
    replace = os.replace

    def within_one_disk(old, new):
        (replace if ("/disk/" in old) == ("/disk/" in new) else failing(errno.EXDEV))(old, new)

    monkeypatch.setattr(os, "replace", within_one_disk)
    cli("convert w.npy -o link.npy --force", *TO_NZ)
    assert os.path.islink("link.npy") and not os.path.exists("link.npy.fmtcli.json")
    assert [fmtcli.inspect_file(name).tensors[0].c0 for name in ("link.npy", "disk/real.npy")] == [16, 16]
    os.rename("disk/real.npy.fmtcli.json", "link.npy.fmtcli.json")  # where an earlier release put it
    cli("diff w.npy link.npy")


@pytest.mark.parametrize("goes_on", [False, True])
def test_an_input_that_is_a_link_into_the_output_folder(cli, goes_on):
    cli("convert w.npy -o out/")
    (shard,) = Path("out").glob("*.safetensors")
    if goes_on:
        shard.rename("blob")
        shard.symlink_to("../blob")
    os.symlink(shard, "in.safetensors")
    cli.refuses("convert in.safetensors -o out/ --force", *TO_NZ, saying="holds the input")


def test_a_sidecar_whose_name_is_too_long_replaces_nothing(cli):
    name = "w" * 250 + ".npy"
    shutil.copy("w.npy", name)
    cli.refuses("convert w.npy --force -o", name, *TO_NZ, saying="too long")


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_sidecar_that_cannot_be_placed_replaces_nothing(cli, monkeypatch, has_hard_links):
    cli("convert w.npy -o out.npy --c0 8", *TO_NZ)
    replace = os.replace

    def all_but_the_new_sidecar(old, new):
        (failing(errno.EIO) if old.endswith("new/out.npy.fmtcli.json") else replace)(old, new)

    monkeypatch.setattr(os, "replace", all_but_the_new_sidecar)
    if not has_hard_links:
        monkeypatch.setattr(os, "link", failing(errno.EPERM))
    cli.refuses("convert w.npy -o out.npy --force", *TO_NZ, saying="Input/output error")


def test_another_programs_lock_on_the_folder_is_no_hindrance():
    folder = os.open(".", os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    assert process("convert", "w.npy", *TO_NZ).returncode == 0
    os.close(folder)


def test_a_process_forked_while_publishing_does_not_keep_the_lock(cli, monkeypatch):
    monkeypatch.setattr(publishing, "_PATIENCE_SECONDS", 0.2)
    take, inherited = publishing._take, []

    def as_a_fork_would(path):
        inherited.append(os.dup(descriptor := take(path)))
        return descriptor

    monkeypatch.setattr(publishing, "_take", as_a_fork_would)
    for _ in range(2):
        cli("convert w.npy --force", *TO_NZ)
    assert len([os.close(each) for each in inherited]) == 2


def test_a_run_that_is_stopped_with_the_lock_is_not_awaited_for_ever(cli, monkeypatch):
    monkeypatch.setattr(publishing, "_PATIENCE_SECONDS", 0.1)
    with publishing.publishing_alone("."):
        cli.refuses("convert w.npy", *TO_NZ, saying="another run has held")


@linux_only
@pytest.mark.parametrize("output", ["drop/out.npy", "drop/out.h5", "drop/"])
def test_a_folder_that_can_only_be_written(cli, output):
    def give_up_overriding_permissions():
        for capability in (1, 2):  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH
            ctypes.CDLL(None).prctl(24, capability)

    os.mkdir("drop", 0o333)
    runs = [process("convert", "w.npy", *TO_NZ, "-o", output, preexec_fn=give_up_overriding_permissions) for _ in "12"]
    os.chmod("drop", 0o755)
    assert [run.returncode for run in runs] == [0, 2] and b"give --force" in runs[1].stderr
    cli("diff w.npy", output)
    assert not any(".fmtcli-" in path for path in snapshot())


@pytest.mark.parametrize(
    ("module", "call", "number"),
    [
        (os, "chmod", errno.EPERM),
        (os, "link", errno.EPERM),
        (os, "fsync", errno.EINVAL),
        (fcntl, "flock", errno.ENOLCK),
    ],
)
def test_a_disk_that_lacks_a_call(cli, monkeypatch, module, call, number):
    cli("convert w.npy -o out.npy --c0 8", *TO_NZ)
    monkeypatch.setattr(module, call, failing(number))
    cli("convert w.npy -o out.npy --force", *TO_NZ)
    assert np.load("out.npy").shape[-1] == 16 and len(os.listdir()) == 3


@linux_only
@pytest.mark.parametrize(("number", "status"), [(errno.EOPNOTSUPP, 0), (errno.ENOSPC, 2)])
def test_space_is_reserved_only_by_the_disk_itself(cli, monkeypatch, number, status):
    def fallocate(*_):
        ctypes.set_errno(number)
        return -1

    monkeypatch.setattr(regions.ctypes, "CDLL", lambda *_, **__: SimpleNamespace(fallocate=fallocate))
    monkeypatch.delattr(os, "posix_fallocate")
    cli("convert w.npy", *TO_NZ, status=status)


@pytest.mark.parametrize("output", ["out.npz", "out.safetensors", "out.bin", "out.h5"])
def test_reads_that_come_back_short(cli, monkeypatch, output):
    with monkeypatch.context() as patch:
        pread, preadv = os.pread, os.preadv
        patch.setattr(os, "pread", lambda descriptor, size, at: pread(descriptor, min(size, 7), at))
        patch.setattr(os, "preadv", lambda descriptor, runs, at: preadv(descriptor, [runs[0][:999]], at))
        cli("convert w.npy --verify -o", output, *TO_NZ)
    assert "stale" not in cli("diff w.npy", output).err


def test_the_rules_and_the_sidecar_of_the_input_are_inputs_too(cli):
    np.save("w.npy", MATRIX)
    Path("rules.toml").write_text('[[rule]]\nmatch = "*"\nperm = "1,0"\n')
    cli("convert w.npy --rules rules.toml -o t.npy")
    for output in ("rules.toml", "t.npy.fmtcli.json"):
        cli.refuses("convert t.npy --rules rules.toml --container npy --force -o", output, saying="is the input")


def test_an_output_that_is_a_loop_of_links(cli):
    np.save("w.npy", MATRIX)
    os.symlink("loop.npy", "loop.npy")
    cli.refuses("convert w.npy -o loop.npy", saying="leads back to itself")
