"""Rules that rename, split and join, and the options that make a whole checkpoint safe."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import oracle
import pytest
from safetensors.numpy import load_file, save_file
from support import assert_same, counting, noise, snapshot

import fmtcli
from fmtcli.engine import stream

ROWS = {"q": 36, "k": 12, "v": 12}
MODEL = {
    f"layers.{layer}.{part}.weight": noise((rows, 20), seed=f"{layer}{part}".encode())
    for layer in range(2)
    for part, rows in ROWS.items()
} | {"norm": counting((20,), "f4")}
FUSE = {"concat": [f"{{p*}}.{part}.weight" for part in ROWS], "rename": "{p}.qkv.weight"}
OUTPUTS = ["o.safetensors", "o.npz", "o.h5", "o/"]


def save(path, tensors):
    if path.endswith("/"):  # each tensor in a shard of its own
        os.mkdir(path)
        shards = {name: f"part{number}.safetensors" for number, name in enumerate(tensors)}
        for name, shard in shards.items():
            save_file({name: tensors[name]}, path + shard)
        Path(path, "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    elif path.endswith(".h5"):
        with h5py.File(path, "w") as file:
            file.update(tensors)
    else:
        np.savez(path, **tensors) if path.endswith(".npz") else save_file(tensors, path)
    return path


def load(path):
    if path.endswith("/"):
        shards = json.loads(Path(path, "model.safetensors.index.json").read_text())["weight_map"]
        return {name: load_file(path + shard)[name] for name, shard in shards.items()}
    if path.endswith(".h5"):
        with h5py.File(path) as file:
            names = []
            file.visit(names.append)
            return {name: file[name][...] for name in names if isinstance(file[name], h5py.Dataset)}
    return dict(np.load(path)) if path.endswith(".npz") else load_file(path)


def assert_holds(path, expected):
    found = load(path)
    assert sorted(found) == sorted(expected)
    for name, tensor in expected.items():
        assert_same(found[name], tensor)


def refusal(tensors, *rules, **more):
    save_file(tensors, "m.safetensors")
    before = snapshot()
    with pytest.raises(fmtcli.FmtError) as caught:
        fmtcli.convert_file("m.safetensors", "o.safetensors", rules=list(rules), **more)
    assert snapshot() == before
    return str(caught.value)


@pytest.mark.parametrize("output", OUTPUTS)
def test_names_change_and_come_back(output):
    rules = [
        {"match": "layers.{n}.q.weight", "rename": "block{n}.query", "steps": ["o i -> i o"], "to": "NZ"},
        {"match": "layers.0.{part}.weight", "rename": "layers.1.{part}.weight"},
        {"match": "layers.1.{part}.weight", "rename": "layers.0.{part}.weight"},
    ]
    result = fmtcli.convert_file(save(output.replace("o", "m", 1), MODEL), output, rules=rules, verify=True)
    expected = {f"block{n}.query": oracle.pack(MODEL[f"layers.{n}.q.weight"].T, "ND", "FRACTAL_NZ") for n in (0, 1)}
    expected |= {f"layers.{1 - n}.{part}.weight": MODEL[f"layers.{n}.{part}.weight"] for n in (0, 1) for part in "kv"}
    assert_holds(output, expected | {"norm": MODEL["norm"]})
    assert {tensor.name: tensor.made_from for tensor in result.tensors}["block1.query"] == ("layers.1.q.weight",)
    fmtcli.convert_file(output, back := output.replace("o", "back", 1), dst="origin")
    assert_holds(back, MODEL)


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("window", [512, 2**20])
def test_parts_are_cut_for_a_rank_joined_packed_and_split_again(monkeypatch, output, window):
    monkeypatch.setattr(stream, "WINDOW_BYTES", window)
    rule = FUSE | {"steps-before": ["(r x) i -> r x i, r=3", "[1]"], "from": "ND", "to": "NZ"}
    result = fmtcli.convert_file(save(output.replace("o", "m", 1), MODEL), output, rules=[rule], verify=True)
    cut = {name: np.split(tensor, 3)[1] for name, tensor in MODEL.items() if name != "norm"}
    fused = {f"layers.{n}.qkv.weight": np.vstack([cut[f"layers.{n}.{part}.weight"] for part in ROWS]) for n in (0, 1)}
    packed = {name: oracle.pack(tensor, "ND", "FRACTAL_NZ") for name, tensor in fused.items()}
    assert_holds(output, packed | {"norm": MODEL["norm"]})
    assert any("new origin" in note for note in result.notes)
    split = {"match": "{p*}.qkv.weight", "split": FUSE["concat"], "sizes": [36, 12, 12]}
    fmtcli.convert_file(output, again := output.replace("o", "again", 1), rules=[split], verify=True)
    assert_holds(again, cut | {"norm": MODEL["norm"]})


def test_packed_parts_are_joined_as_logical_tensors_then_stepped_and_cast():
    left, right = counting((5, 3)), -counting((5, 18))
    fmtcli.convert_file(save("m.npz", {"l": left, "r": right}), "p.npz", "ND", "NZ")
    rule = {"concat": ["l", "r"], "axis": -1, "rename": "both", "steps": "[::-1]", "perm": "1,0", "cast": "fp32"}
    fmtcli.convert_file("p.npz", "o.npy", rules=[rule], verify=True)
    assert_same(np.load("o.npy"), np.hstack([left, right])[::-1].T.astype("f4"))


@pytest.mark.parametrize(
    ("match", "rename", "old", "new"),
    [
        ("{a}.{b*}", "{b}/{a}", "x.y.z", "y.z/x"),
        ("{a*}.{b}", "{b}/{a}", "x.y.z", "z/x.y"),
        ("{a}_{b}", "{b}_{a}", "x_y_z", "z_x_y"),
        ("*.w[01].{n}", "{{{n}}}", "a.b.w1.7", "{7}"),
        ("w[0].{n}", "v{n}", "w[0].7", "v7"),
        ("{{a}}{n}", "{n}", "{a}12", "12"),
        ("{n}.{n}", "{n}", "ab.ab", "ab"),
        ("{a}", "x", "a.b", "a.b"),
    ],
)
def test_captures(match, rename, old, new):
    rules = [{"match": match, "rename": rename}, {"match": "?*", "perm": "0"}]
    result = fmtcli.convert_file(save("m.npz", {old: counting((1,))}), rules=rules, dry_run=True)
    assert result.tensors[0].name == new


def test_braces_stay_literal_in_other_rules():
    tensors = {"{n}": counting((1, 2)), "x": counting((1, 2))}
    fmtcli.convert_file(save("m.npz", tensors), "o.npz", rules=[{"match": "{n}", "perm": "1,0"}])
    assert_holds("o.npz", tensors | {"{n}": tensors["{n}"].T})


def test_a_tensor_that_does_not_fit_the_steps_needs_a_rule_of_its_own():
    tensors = {"fc.w": counting((2, 3)), "fc.b": counting((3,))}
    rule = {"match": "fc.{kind}", "rename": "dense.{kind}", "steps": ["i o -> o i"]}
    assert "'fc.b': the rule would rename it" in refusal(tensors, rule)
    fmtcli.convert_file(save("m.npz", tensors), "o.npz", rules=[{"match": "fc.b", "rename": "dense.b"}, rule])
    assert_holds("o.npz", {"dense.w": tensors["fc.w"].T, "dense.b": tensors["fc.b"]})


def test_a_rule_that_only_renames_also_renames_what_the_command_does_not_convert():
    tensors = {"fc.w": counting((2, 3)), "fc.b": counting((3,))}
    fmtcli.convert_file(save("m.npz", tensors), "o.npz", perm="1,0", rules=[{"match": "fc.{k}", "rename": "{k}"}])
    assert_holds("o.npz", {"w": tensors["fc.w"].T, "b": tensors["fc.b"]})


K = "layers.1.k.weight"


@pytest.mark.parametrize(
    ("changes", "rule", "words"),
    [
        ({K: None}, FUSE, ["rule 1", K, "is missing"]),
        ({K: counting((12, 20), "f4")}, FUSE, ["rule 1", K, "float32"]),
        ({K: noise((12, 21))}, FUSE, ["rule 1", K, "only in axis 0"]),
        (
            {K: noise((13, 20))},
            FUSE | {"steps_before": ["(r x) i -> r x i, r=3", "[0]"]},
            ["rule 1", K, "multiple of 3"],
        ),
        ({}, {"match": "*.{n}.k.*", "steps": "(a b) i -> a b i, a=5", "rename": "{n}"}, ["rule 1", "0.k.weight"]),
        ({}, {"match": "*.k.*", "steps": "(a b) i -> a b i, a=5"}, ["rule 1", "0.k.weight"]),
        ({}, {"match": "*.k.weight", "rename": "k"}, ["rule 1", "two tensors would be named 'k'", K]),
        ({}, {"match": K, "rename": "norm"}, ["rule 1", "named 'norm'"]),
        ({}, {"match": K, "split": ["a", "b"], "sizes": [2, 3]}, ["rule 1", K, "split as 2:3"]),
        ({}, {"concat": ["*.k.weight", "*.v.weight"], "rename": "kv"}, ["rule 1", "same captures"]),
        ({}, {"match": "{a}", "rename": "{b}"}, ["does not capture {b}"]),
        ({}, {"match": "{a", "rename": "b"}, ["stray brace"]),
        ({}, {"concat": FUSE["concat"]}, ["needs `rename`"]),
        ({}, {"match": K, "axis": 1, "to": "NZ"}, ["`split` or `concat`"]),
    ],
)
def test_refusals_name_the_rule_and_the_tensor(changes, rule, words):
    message = refusal({name: tensor for name, tensor in (MODEL | changes).items() if tensor is not None}, rule)
    assert all(word in message for word in words), message


def test_strict_stops_at_a_matrix_that_no_rule_takes():
    packing = {"match": "*.q.*", "from": "ND", "to": "NZ"}
    assert "no rule takes 'layers.{0,1}.k.weight'" in refusal(MODEL, packing, strict=True)
    rest = {"match": ["*.k.*", "*.v.*"], "skip": True}
    assert not fmtcli.convert_file("m.safetensors", rules=[packing, rest], strict=True).warnings


def test_strict_publishes_nothing_after_a_warning(cli):
    np.save("x.npy", counting((3, 4)))
    cli.refuses("convert x.npy --from ND --to NZ --strict -o /dev/null --container npy", saying="has no record")


def test_cast_all_casts_what_cast_leaves_behind(cli):
    tensors = {"w": counting((2, 3), "f4"), "b": counting((3,), "f4"), "x": counting((1, 3), "f8")}
    save("m.npz", tensors | {"ids": counting((3,), "i4")})
    assert "leaves 1 tensor in float32 ('b')" in cli("convert m.npz --from ND --to NZ --cast fp16").err
    assert "warning" not in cli("convert m.npz --from ND --to NZ --exclude x --cast-all fp16 -o o.npz").err
    expected = {name: tensor.astype("f2") for name, tensor in tensors.items()} | {"ids": counting((3,), "i4")}
    assert_holds("o.npz", expected | {"w": oracle.pack(expected["w"], "ND", "FRACTAL_NZ")})


def test_only_leaves_out_all_else(cli):
    cli("convert --only '*.0.[qk].*' --only norm -o o.npz", save("m.npz", MODEL))
    assert_holds("o.npz", {name: MODEL[name] for name in ("layers.0.q.weight", "layers.0.k.weight", "norm")})
    cli.refuses("convert m.npz --only 'x*'", saying="--only 'x*' matches no tensor")


def test_the_summary_folds_names_and_names_the_copied_matrices(cli):
    outcome = cli("convert --from ND --to NZ --tensor '*.[qk].*' -o o.npz", save("m.npz", MODEL))
    assert "layers.{0,1}.q.weight" in outcome.err and "copied  layers.{0,1}.v.weight" in outcome.err
    assert "norm" not in outcome.err
    assert len(cli("convert m.npz --from ND --to NZ --dry-run").out.splitlines()) == 1 + len(MODEL)
