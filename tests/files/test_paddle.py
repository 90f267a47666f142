"""Paddle's files, against those that it wrote and against `pickle`. test_ports.py runs Paddle itself."""

import json
import os
import pickle
import shutil
from argparse import Namespace
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from models import FRAMEWORKS, assert_reads_as_expected
from support import A, assert_same, counting, noise

SAMPLES = sorted(path.name.removesuffix(".expected.npz") for path in FRAMEWORKS.glob("pd_*.expected.npz"))


def save(path, value, protocol=4):
    Path(path).write_bytes(pickle.dumps(value, protocol))


def listed(cli, path):
    return {each["name"]: each["dtype"] for each in cli("inspect --json", path).json["tensors"]}


@pytest.mark.parametrize("name", SAMPLES)
def test_files_read_as_paddle_reads_them(cli, name):
    assert_reads_as_expected(cli, FRAMEWORKS / name)


@pytest.mark.filterwarnings("ignore:numpy.core")
def test_pickle_loads_every_type_that_is_written(cli):
    cli("convert --strict --verify -o out.pdparams", FRAMEWORKS / "pd_types.pdparams")
    found = pickle.loads(Path("out.pdparams").read_bytes())
    with np.load(FRAMEWORKS / "pd_types.pdparams.expected.npz") as expected:
        assert set(found) == set(expected)
        for name in expected:
            assert_same(found[name], expected[name])


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_a_pickle_of_arrays_is_known_by_its_content(cli, kind, protocol):
    arrays = kind(t=noise((40, 30), "f4").T, big_endian=A.astype(">f4"))
    save("weights", kind(**arrays, epoch=3), protocol)
    assert "'epoch'" in cli("convert weights --strict -o out.npz").err
    with np.load("out.npz") as found:
        assert_same(found["t"], arrays["t"])
        assert_same(found["big_endian"], A)


def test_uint16_is_bfloat16_only_in_a_file_that_is_surely_paddles(cli):
    for name in ("w.pdparams", "w.pkl"):
        save(name, {"w": counting((2,), "u2")})
    assert (listed(cli, "w.pdparams"), listed(cli, "w.pkl")) == ({"w": "bfloat16"}, {"w": "void16"})
    cli("convert w.pdparams --container paddle -o ours")
    shutil.copy(FRAMEWORKS / "pd_types.pdparams", "theirs")
    assert listed(cli, "ours")["w"] == listed(cli, "theirs")["bf16"] == "bfloat16"
    cli.refuses("convert w.pkl -o out.safetensors", saying="--dtype")
    cli("convert w.pkl --dtype uint16 -o out.npy")
    assert_same(np.load("out.npy"), counting((2,), "u2"))


def test_an_object_in_another_programs_pickle_may_be_a_tensor(cli):
    save("in.pkl", {"w": A, "other": Namespace()})
    cli.refuses("convert in.pkl -o out.npz", saying=["argparse.Namespace", "--drop"])
    cli("convert in.pkl --drop other -o out.npz")


def test_nothing_is_run(cli):
    class Call:
        def __init__(self, *reduced):
            self.reduced = reduced

        def __reduce__(self):
            return self.reduced

    save("in.pdparams", {"w": Call(eval, ("data", {"data": A})), "x": Call(os.mkdir, ("made",))})
    cli("convert in.pdparams -o out.npy")
    assert_same(np.load("out.npy"), A)
    assert not os.path.exists("made")


@pytest.mark.parametrize(
    "place",
    [
        {"OriginShape": (5,), "slices": ["a", "b"]},
        {"OriginShape": (4,), "slices": ["a", "a"]},
        {"OriginShape": (4,), "slices": ["a", "wide"]},
        {"OriginShape": (0,), "slices": []},
        None,
    ],
)
def test_slices_that_do_not_fit(cli, place):
    slices = {"a": np.ones(2, "f4"), "b": np.ones(2, "f4"), "wide": np.ones(2)}
    save("in.pdparams", {**slices, "UnpackBigParamInfor@@": {"w": place}})
    cli.refuses("inspect in.pdparams", saying="slices do not make its shape")


def test_a_file_that_is_cut_or_goes_on(cli):
    content = (FRAMEWORKS / "pd_net_p4.pdparams").read_bytes()
    for changed, saying in ((content[:-100], "truncated"), (content * 2, "the rest would be lost")):
        Path("in.pdparams").write_bytes(changed)
        cli.refuses("inspect in.pdparams", saying=saying)


@pytest.mark.parametrize(("code", "saying"), [("u2", "as bfloat16"), ("u4", "cannot load uint32"), ("V2", "--dtype")])
def test_what_paddle_would_not_load_is_not_written(cli, code, saying):
    np.save("in.npy", np.zeros(2, code))
    cli.refuses("convert in.npy -o out.pdparams", saying=saying)


def test_inference_weights_need_their_own_model(cli):
    shutil.copy(FRAMEWORKS / "pd_infer.pdiparams", "m.pdiparams")
    cli.refuses("inspect m.pdiparams", saying="m.json or m.pdmodel")
    shutil.copy(FRAMEWORKS / "pd_old.pdmodel", "m.pdmodel")
    cli.refuses("inspect m.pdiparams", saying="it names 22 weights")
    cli.refuses("inspect m.pdmodel", saying="give the .pdiparams")
    os.remove("m.pdmodel")
    program = json.loads((FRAMEWORKS / "pd_infer.json").read_text())
    Path("m.json").write_text(json.dumps(program).replace("linear_11.b_0", "zz"))
    cli.refuses("inspect m.pdiparams", saying="the shape")
    Path("m.json").write_text(json.dumps(program))
    assert cli("convert m.pdiparams --from NCHW --to NHWC").out == "m.NHWC.safetensors\n"
    os.truncate("m.pdiparams", 1000)
    cli.refuses("inspect m.pdiparams", saying="truncated")


def test_a_pickle_with_the_name_of_inference_weights(cli):
    save("m.pdiparams", {"w": A})
    assert listed(cli, "m.pdiparams") == {"w": "float32"}
