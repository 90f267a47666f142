"""Keras' own archive."""

import os
import runpy
import zipfile
from pathlib import Path

import pytest
from models import MODELS, contents, expected_of
from support import DATA, process

MODEL = MODELS / "model.keras"


def repacked(path, compression=zipfile.ZIP_STORED, rename=str):
    with zipfile.ZipFile(MODEL) as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in old.namelist():
            new.writestr(rename(name), old.read(name))


def test_an_archive_reads_as_keras_reads_it(cli):
    assert contents(cli, MODEL) == expected_of(MODEL)
    repacked("deflated", zipfile.ZIP_DEFLATED)
    assert contents(cli, "deflated") == expected_of(MODEL)


@pytest.mark.filterwarnings("ignore")
def test_the_installed_keras_writes_an_archive_and_loads_its_weights_again(cli, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", os.environ.get("KERAS_BACKEND", "torch"))
    keras = pytest.importorskip("keras", minversion="3")
    runpy.run_path(DATA / "make_models.py")["write_keras"](Path())
    assert contents(cli, "model.keras") == expected_of("model.keras")
    cli("convert model.keras --tensor '*/conv2d/*' --from HWCN --to FRACTAL_Z -o packed.h5")
    cli("convert packed.h5 --to origin -o back.weights.h5")
    model = keras.saving.load_model("model.keras")
    before = model.get_weights()
    model.set_weights([0 * array for array in before])
    model.load_weights("back.weights.h5")
    assert all((old == new).all() for old, new in zip(before, model.get_weights()))


def test_the_real_command_knows_a_depthwise_kernel():
    done = process("convert", MODEL, "--from", "HWCN", "--to", "FRACTAL_Z", "-o", "out.safetensors", "--verify")
    assert done.returncode == 2 and b"depthwise" in done.stderr


def test_the_configuration_gets_no_message(cli):
    assert "keep" not in cli("convert --strict -o out.safetensors", MODEL).err


def test_an_archive_with_its_weights_in_another_form(cli):
    repacked("in.keras", rename=lambda name: name.replace(".h5", ".npz"))
    cli.refuses("inspect in.keras", saying="save_weights")


def test_damaged_data_is_refused(cli):
    data = max((data for _, _, data in expected_of(MODEL).values()), key=len)
    Path("in.keras").write_bytes(MODEL.read_bytes().replace(data, bytes([data[0] ^ 1]) + data[1:]))
    for line in ("convert in.keras -o out.safetensors", "diff in.keras in.keras"):
        cli.refuses(line, saying="fails its checksum")
    assert not os.path.exists("out.safetensors")
