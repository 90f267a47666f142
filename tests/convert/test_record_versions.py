"""Records are written in the current version, and stored ones stay readable. test_records.py reads version 1."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import DATA, assert_same, counting


def version(cli, options, shape=(2, 3, 4, 5)):
    np.save("in.npy", counting(shape))
    cli(f"convert in.npy -o out.npy --force {options}")
    return json.loads(Path("out.npy.fmtcli.json").read_text())["version"]


@pytest.mark.parametrize("layouts", ["ND --to NZ", "NCHW --to nChw2c"])
def test_every_record_has_the_current_version(cli, layouts):
    assert version(cli, f"--from {layouts}") == 2


@pytest.mark.parametrize("name", ["formula.npy", "tag.h5", "order.safetensors", "word.npz"])
def test_stored_records_of_version_2_open_whole(cli, name):
    cli("convert --to origin -o back.npy", DATA / "records-v2" / name)
    assert_same(np.load("back.npy"), counting((2, 3, 4, 5)))


def test_a_scalars_record_needs_no_parameters(cli):
    assert version(cli, "--from ND --to ND_RNN_BIAS", shape=()) == 2
    cli("convert out.npy --to origin -o back.npy")
    assert_same(np.load("back.npy"), counting(()))


def test_a_stored_record_gives_back_the_first_name_and_order(cli):
    cli("convert --to origin -o back.npz", DATA / "records-v2" / "renamed.safetensors")
    with np.load("back.npz") as back:
        assert_same(back["old.w"], counting((2, 3, 4, 5)))
