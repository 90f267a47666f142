"""Cutting a model for tensor-parallel ranks, and joining it again."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import oracle
import pytest
from safetensors.numpy import load_file, save_file
from support import assert_same, noise, snapshot

import fmtcli

RULES = """
[[rule]]
match = ["*.k.weight", "*.k.bias"]
shard = 0
heads = 2

[[rule]]
match = "*.o.*"
shard = 1
"""
SHAPES = {"a.k.weight": (6, 8), "a.k.bias": (6,), "a.o.weight": (5, 8), "a.o.bias": (5,), "norm": (8,)}
MODEL = {name: np.random.default_rng(len(name)).normal(size=shape).astype("f4") for name, shape in SHAPES.items()}


@pytest.fixture(autouse=True)
def model(in_empty_folder):
    os.mkdir("model")
    save_file(MODEL, "model/model.safetensors")
    Path("model/config.json").write_text('{"hidden_size": 8}')
    Path("tp.toml").write_text(RULES)


def assert_is_rank(path, rank, ranks):
    head = rank * 2 // ranks
    rows = slice(None) if ranks == 1 else slice(3 * head, 3 * head + 3)
    expected = MODEL | {name: MODEL[name][rows] for name in ("a.k.weight", "a.k.bias")}
    expected["a.o.weight"] = np.split(MODEL["a.o.weight"], ranks, axis=1)[rank]
    found = load_file(path)
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert_same(found[name], array)


@pytest.mark.parametrize("ranks", [1, 2, 4, 8])
def test_one_file_of_rules_cuts_joins_and_cuts_anew(cli, ranks):
    written = cli(f"convert model --rules tp.toml --ranks {ranks} -o 'tp/deep/rank{{rank:02}}/' --verify --strict").out
    assert written.split() == [f"tp/deep/rank0{rank}/" for rank in range(ranks)]
    for rank in range(ranks):
        assert_is_rank(f"tp/deep/rank0{rank}/model.safetensors", rank, ranks)
        assert json.loads(Path(f"tp/deep/rank0{rank}/config.json").read_text()) == {"hidden_size": 8}
    cli("convert 'tp/deep/rank{rank:02}/' --rules tp.toml -o whole/ --verify")
    assert_is_rank("whole/model.safetensors", 0, 1)
    cli("convert 'tp/deep/rank{rank:02}/' --rules tp.toml --ranks 2 -o 'two{rank}.safetensors'")
    assert_is_rank("two1.safetensors", 1, 2)


def test_earlier_stages_see_the_inputs_ranks_and_later_ones_the_outputs():
    shard = [{"match": ["*.k.weight", "*.k.bias"], "shard": 0}, {"match": "*.o.weight", "shard": 1, "to": "NZ"}]
    fuse = [{"concat": ["a.k.bias", "norm"], "rename": "fused"}]
    result = fmtcli.convert_file("model", "r{rank}.npz", rules=[shard, fuse], ranks=2)
    assert result.outputs == ("r0.npz", "r1.npz") and [each.rank for each in result.tensors] == [0] * 4 + [1] * 4
    assert_same(np.load("r1.npz")["fused"], np.concatenate([MODEL["a.k.bias"][3:], MODEL["norm"]]))
    assert_same(np.load("r1.npz")["a.o.weight"], oracle.pack(MODEL["a.o.weight"][:, 4:], "ND", "FRACTAL_NZ"))
    split = [{"match": "fused", "split": ["a.k.bias", "norm"], "sizes": [3, 8]}]
    fmtcli.convert_file("r{rank}.npz", "whole.safetensors", rules=[split, [shard[0], shard[1] | {"to": "ND"}]])
    assert_is_rank("whole.safetensors", 0, 1)


def changed(path, name):
    tensors = load_file(path)
    save_file(tensors | {name: tensors[name] + 1}, path)


@pytest.mark.parametrize(("name", "words"), [("norm", "ranks 0 and 3"), ("a.k.weight", "ranks 2 and 3")])
def test_copies_that_differ_are_not_joined(cli, name, words):
    cli("convert model --rules tp.toml --ranks 4 -o 'r{rank}/'")
    changed("r3/model.safetensors", name)
    cli.refuses("convert 'r{rank}' --rules tp.toml -o whole/", saying=[f"'{name}' has different values", words])


def test_ranks_that_do_not_belong_together(cli):
    cli("convert model --rules tp.toml --ranks 4 -o 'r{rank}/'")
    save_file({"norm": MODEL["norm"]}, "r3/model.safetensors")
    cli.refuses("convert 'r{rank}' --rules tp.toml -o whole/", saying="and rank 3 does not")
    shutil.rmtree("r1")
    cli.refuses("convert 'r{rank}' --rules tp.toml -o whole/", saying=["r1 is missing", "no gap"])
    cli.refuses("convert 'none{rank}' --rules tp.toml -o whole/", saying="none0 is missing")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--ranks 3 -o 'r{rank}/'", "2 heads cannot be spread evenly over 3 ranks"),
        ("--ranks 16 -o 'r{rank}/'", "size 8, which does not divide into 16 ranks"),
        ("-o 'r{rank}/'", "give --ranks"),
        ("--ranks 2 -o r/", "need {rank} in the output's name"),
        ("--ranks 2", "name the output with -o"),
        ("--ranks 2 --out-dir out", "takes no ranks"),
        ("--ranks 0 -o 'r{rank}/'", "at least 1"),
        ("--rules tp.toml -o out/", "put all such rules in one stage"),
    ],
)
def test_refusals(cli, line, words):
    cli.refuses(f"convert model --rules tp.toml {line}", saying=words)


def test_a_weight_is_not_cut_without_its_bias(cli):
    Path("tp.toml").write_text(RULES.replace(', "*.k.bias"', ""))
    cli.refuses("convert model --rules tp.toml --ranks 2 -o 'r{rank}/'", saying="takes 'a.k.bias'")


def test_all_ranks_appear_or_none(cli):
    last = MODEL["a.o.weight"].copy()
    last[0, -1] = 1e9
    save_file(MODEL | {"a.o.weight": last}, "model/model.safetensors")
    before = snapshot()
    cli.refuses("convert model --rules tp.toml --ranks 2 --cast-all fp16 -o 'tp/r{rank}/'", saying="overflow")
    assert snapshot() == before


def test_ranks_need_a_rule_that_cuts(cli):
    cli.refuses("convert model --ranks 2 -o tp/{rank}/", saying=["whole model", "--rules"])


def write_llama():
    """8 query heads and 4 KV heads of 4 rows each."""
    rows = {"q_proj": 32, "k_proj": 16, "v_proj": 16}
    tensors = {f"model.layers.0.self_attn.{name}.weight": noise((count, 32), "f4") for name, count in rows.items()}
    save_file(tensors | {"lm_head.weight": noise((10, 32), "f4")}, "model/model.safetensors")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "vocab_size": 10}
    config = {"model_type": "llama", "num_attention_heads": 8, "num_key_value_heads": 4, **sizes}
    Path("model/config.json").write_text(json.dumps(config))


def keys_rule(heads):
    return {"match": "*.k_proj.*", "shard": 0} | ({"heads": heads} if heads else {})


def cut(rules, ranks):
    fmtcli.convert_file("model", "tp/{rank}/", rules=[*rules, {"match": "*", "skip": True}], ranks=ranks)


@pytest.mark.parametrize(("heads", "ranks"), [(2, 4), (None, 8), (8, 8), (12, 2)])
def test_heads_that_contradict_the_config_are_refused(heads, ranks):
    write_llama()
    with pytest.raises(fmtcli.FmtError, match="num_key_value_heads as 4; write heads = 4"):
        cut([keys_rule(heads)], ranks)
    cut([keys_rule(4)], ranks)
    name = "model.layers.0.self_attn.k_proj.weight"
    assert_same(fmtcli.load("tp/0", name), fmtcli.load("model", name)[: 16 // min(ranks, 4)])


@pytest.mark.parametrize(
    ("path", "rules", "ranks", "saying"),
    [
        ("tp/{rank}/", [keys_rule(4), {"match": "lm_head.weight", "shard": 0}], None, "80,32, but by config.json"),
        ("tp/{rank}/", [keys_rule(None)], None, "32,32, but by config.json it is 16,32"),
        ("tp/{rank}/", [keys_rule(None)], 2, "32,32, but by config.json it is 16,32"),
        ("tp/0", [keys_rule(4)], None, "4,32, but by config.json it is 16,32"),
    ],
)
def test_a_join_must_give_the_sizes_of_the_config(path, rules, ranks, saying):
    write_llama()
    cut([keys_rule(4)], 8)
    with pytest.raises(fmtcli.FmtError, match=saying):
        fmtcli.convert_file(path, "out/{rank}/" if ranks else "out/", rules=rules, ranks=ranks)
    fmtcli.convert_file("tp/{rank}/", "out/", rules=[keys_rule(4)])
    assert fmtcli.diff_files("model", "out").equal


def test_a_rules_file_that_takes_nothing_is_refused(cli):
    Path("bare.toml").write_text('[[rule]]\nmatch = "model.{name*}"\nrename = "{name}"')
    cli.refuses("convert model --rules bare.toml --rules tp.toml -o out/", saying="no rule of bare.toml")
    cli("convert model --rules tp.toml -o out/")
