"""A result is open to nobody whom its input shuts out."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from fmtcli.files.output import Staging

W = np.ones((4, 4), "f2")


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize(("given", "expected"), [(0o600, 0o600), (0o640, 0o640), (0o444, 0o644), (0o777, 0o644)])
def test_a_file_and_its_sidecar(cli, given, expected):
    np.save("w.npy", W)
    os.chmod("w.npy", given)
    cli("convert w.npy --from ND --to NZ -o out.npy")
    assert mode("out.npy") == mode("out.npy.fmtcli.json") == expected


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any group")
def test_another_group_gets_nothing(cli):
    np.save("w.npy", W)
    os.chmod("w.npy", 0o640)
    os.chown("w.npy", -1, os.getegid() + 1)
    cli("convert w.npy -o out.npz")
    assert mode("out.npz") == 0o600


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(
    ("private", "closed"),
    [
        ("m", "model.safetensors modules.json notes/a part/model.safetensors"),
        ("m/part", "model.safetensors modules.json notes/a part/model.safetensors"),
        ("m/modules.json", "modules.json"),
        ("m/notes", "notes/a"),
    ],
)
def test_a_folder_and_its_copied_files(cli, private, closed, exists):
    for folder in ("m/part", "m/notes", *["out"][:exists]):
        os.makedirs(folder)
    for path in ("m/model.safetensors", "m/part/model.safetensors"):
        save_file({"w": W}, path)
        os.chmod(path, 0o644)
    Path("m/modules.json").write_text('[{"path": "part"}]')
    Path("m/notes/a").touch()
    os.chmod(private, mode(private) & 0o700)
    cli("convert m --cast fp32 -o out/")
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    assert {str(path.relative_to("out")) for path in files if not mode(path) & 0o077} == set(closed.split())
    assert mode("out") == (0o700 if private in ("m", "m/part") and not exists else 0o755)


def test_nobody_else_can_reach_a_staged_file():
    with Staging("out.npy", is_folder=False, replace=False, sync=False) as staging:
        staging.write("", b"data")
        (hidden,) = os.listdir()
        assert mode(hidden) == 0o700


@pytest.mark.parametrize("private", ["in", "in/deep"])
def test_the_files_of_a_private_folder_stay_behind_a_private_folder(cli, private):
    os.makedirs("in/deep")
    np.save("in/deep/w.npy", W)
    os.chmod(private, 0o700)
    cli("convert in --from ND --to NZ --out-dir out")
    assert mode(private.replace("in", "out")) == 0o700


def test_a_private_folder_converted_into_an_open_one(cli):
    os.mkdir("in", 0o700)
    os.mkdir("out")
    np.save("in/w.npy", W)
    cli("convert in --from ND --to NZ --out-dir out")
    assert (mode("out"), mode("out/w.npy")) == (0o755, 0o600)
