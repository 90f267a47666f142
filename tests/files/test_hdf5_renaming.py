"""Rules that rename, split and join datasets, from HDF5 to HDF5."""

import h5py
import numpy as np
import pytest
from support import assert_same, counting, snapshot

import fmtcli

W = counting((6, 4), ">f4")
STORAGE = {"chunks": (3, 2), "compression": "gzip", "compression_opts": 7, "shuffle": True, "fillvalue": 9}


def converted(*rules, **more):
    return fmtcli.convert_file("in.h5", "out.h5", rules=list(rules), verify=True, **more)


def tree(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return names


def assert_stored_alike(dataset):
    assert (dataset.compression, dataset.compression_opts, dataset.shuffle, dataset.fillvalue) == ("gzip", 7, True, 9)


@pytest.mark.parametrize("name", ["a/new", "z/new", "made/up/权重"])
@pytest.mark.parametrize("steps", [[], ["i o -> o i"]])
def test_a_renamed_dataset_keeps_all_that_it_had(name, steps):
    with h5py.File("in.h5", "w") as file:
        weight = file.create_dataset("a/w", data=W, maxshape=(None, 4), **STORAGE)
        weight.attrs["unit"] = "m"
        file["rows"] = np.arange(6)
        file["rows"].make_scale()
        weight.dims[0].attach_scale(file["rows"])
        file.create_group("z").attrs["best"] = weight.ref
    assert not converted({"match": "a/w", "rename": name} | ({"steps": steps} if steps else {})).warnings
    with h5py.File("out.h5") as file:
        found = file[name]
        assert_same(found[...], W.T if steps else W)
        assert_stored_alike(found)
        assert found.attrs["unit"] == "m" and found.maxshape == ((4, None) if steps else (None, 4))
        assert steps or found.chunks == (3, 2)
        assert found.dims[len(steps)][0].name == "/rows" and file[file["z"].attrs["best"]] == found
    fmtcli.convert_file("out.h5", "back.h5", dst="origin")
    assert tree("back.h5") == tree("in.h5")


def test_a_dataset_of_text_is_renamed_and_two_datasets_swap_names():
    with h5py.File("in.h5", "w") as file:
        file["text"], file["a"], file["b"] = ["x", "yz"], W, W[:2]
    converted(*({"match": old, "rename": new} for old, new in [("text", "words"), ("a", "b"), ("b", "a")]))
    with h5py.File("out.h5") as file:
        assert file["words"][...].tolist() == [b"x", b"yz"]
        assert_same(file["a"][...], W[:2])


def test_parts_and_joined_tensors_are_stored_as_their_first_source():
    with h5py.File("in.h5", "w") as file:
        for name in ("q", "k", "both"):
            file.create_dataset(name, data=W, **STORAGE).attrs.update(was=name, unit="m")
    result = converted(
        {"concat": ["q", "k"], "rename": "qk", "axis": 0}, {"match": "both", "split": ["x", "g/y"], "axis": 1}
    )
    assert list(result.warnings) == ["'qk': the attribute was is left out, as the joined parts disagree on it"]
    with h5py.File("out.h5") as file:
        for name, values, was in [("qk", np.tile(W, (2, 1)), None), ("x", W[:, :2], "both"), ("g/y", W[:, 2:], "both")]:
            assert_same(file[name][...], values)
            assert_stored_alike(file[name])
            assert (file[name].attrs.get("was"), file[name].attrs["unit"]) == (was, "m")


@pytest.mark.parametrize(
    "name", ["empty", "full", "soft", "soft/w", "far", "far/w", "second", "second/w", "type", "shapeless", "full/x/w"]
)
def test_a_name_that_is_taken_is_refused_before_anything_is_written(name):
    h5py.File("other.h5", "w").close()
    with h5py.File("in.h5", "w") as file:
        file["w"] = file["full/x"] = W
        file.create_group("empty")
        file["soft"], file["far"] = h5py.SoftLink("full"), h5py.ExternalLink("other.h5", "/")
        file["second"], file["type"], file["shapeless"] = file["empty"], np.dtype("f4"), h5py.Empty("f4")
    before = snapshot()
    with pytest.raises(fmtcli.FmtError, match=f"'{name}'.*another name in the rule|would be named 'far'"):
        converted({"match": "w", "rename": name}, dry_run=True)
    assert snapshot() == before


def test_a_group_that_rules_empty_stays_only_for_its_attributes():
    with h5py.File("in.h5", "w") as file:
        for layer in ("dense", "named"):
            file[f"{layer}/vars/0"] = W
        file["dropped/0"] = W
        file["named/vars"].attrs["name"] = "fc"
        file.create_group("always_empty")
    rules = {"match": "dense/vars/0", "rename": "dense"}, {"match": "named/vars/0", "rename": "fc"}
    assert any("'named/vars'" in note for note in converted(*rules, drop=["dropped/0"]).notes)
    assert tree("out.h5") == ["always_empty", "dense", "dropped", "fc", "named", "named/vars"]


@pytest.mark.parametrize(("matched", "other"), [("a", "b"), ("b", "a")])
@pytest.mark.parametrize("new", ["A", "z/w"])
def test_the_name_that_matched_is_renamed_and_links_follow(matched, other, new):
    with h5py.File("in.h5", "w") as file:
        file["a"] = W
        file["b"], file["soft"], file["g/softer"] = file["a"], h5py.SoftLink(matched), h5py.SoftLink("/soft")
    assert not converted({"match": matched, "rename": new}).warnings
    fmtcli.convert_file("out.h5", "back.h5", dst="origin")
    for path, name in (("out.h5", new), ("back.h5", matched)):
        with h5py.File(path) as file:
            assert set(file) == {name.partition("/")[0], other, "soft", "g"}
            assert file[name] == file[other] == file["soft"] == file["g/softer"]


def test_a_split_that_would_lose_a_second_name_is_refused():
    with h5py.File("in.h5", "w") as file:
        file["a"] = W
        file["tied"] = file["a"]
    rule = {"match": "a", "split": ["x", "y"], "axis": 0}
    with pytest.raises(fmtcli.FmtError, match="'tied' would be lost; first convert the file to"):
        converted(rule)
    fmtcli.convert_file("in.h5", "in.safetensors")
    fmtcli.convert_file("in.safetensors", "out.h5", rules=[rule])
    assert tree("out.h5") == ["tied", "x", "y"]


def test_a_dataset_can_take_its_own_second_name():
    with h5py.File("in.h5", "w") as file:
        file["a"] = W
        file["b"] = file["a"]
    assert not converted({"match": "a", "rename": "b"}).warnings
    assert tree("out.h5") == ["b"]


def test_renaming_in_a_legacy_keras_file_gets_a_warning():
    with h5py.File("in.h5", "w") as file:
        file["dense/kernel:0"], file.attrs["layer_names"] = W, ["dense"]
    assert "weight_names" in converted({"match": "dense/kernel:0", "rename": "fc"}).warnings[0]
