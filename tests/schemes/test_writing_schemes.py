"""A layer is restated exactly or refused, and its parts follow it through steps and rules."""

import itertools
import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from checkpoints import (
    BLOCK,
    DESCRIPTION,
    DOWN,
    LLAMAS,
    SAMPLES,
    UP,
    K,
    O,
    Q,
    V,
    assert_same_tensors,
    assert_weights,
    copy_of,
    document,
    expected,
    settings_of,
    tensors_in,
    weights_in,
)
from support import assert_same

import fmtcli

FOUR_BITS = ["gptq_sym", "gptq_v1_zero0_gptqmodel", "gptq_v2_zero0", "awq", "ct_w4a16_sym", "ct_w4a16_asym"]
PAIRS = [
    *((name, scheme) for name, scheme in itertools.product(FOUR_BITS, ["gptq-v2", "awq", "compressed-tensors"])),
    *((name, "gptq") for name in ("gptq_sym", "ct_w4a16_sym", "gptq_asym_actorder", "gptq_int8")),
    ("gptq_asym_actorder", "gptq-v2"),
    ("gptq_int8", "compressed-tensors"),
    ("ct_w8a8_dynamic", "modelslim"),
    ("ms_w8a8_dynamic", "compressed-tensors"),
    ("ms_w8a16_asym", "compressed-tensors"),
]
OWN = {"gptq": "gptq", "awq": "awq", "ct": "compressed-tensors", "ms": "modelslim", "fp8": "fp8", "mxfp4": "mxfp4"}


def convert(name, rules, output="out/", **options):
    return fmtcli.convert_file(SAMPLES / name if name in LLAMAS else name, output, rules=rules, verify=True, **options)


def refusal(name, rules, **options):
    with pytest.raises(fmtcli.FmtError) as caught:
        convert(name, rules, "refused/", **options)
    assert not os.path.exists("refused")
    return str(caught.value)


def check(folder, wanted, name=""):
    """Both fmtcli and the plain reader find these values, and the latter trusts the folder's config."""
    assert_weights(weights_in(folder), wanted, name)
    assert_weights({key: fmtcli.load(folder, key) for key in wanted}, wanted, name)


@pytest.mark.parametrize(("name", "scheme"), PAIRS)
def test_another_scheme_holds_the_same_values(cli, name, scheme):
    cli("convert", SAMPLES / name, f"--scheme {scheme} --verify --strict -o out/")
    assert weights_in("out").keys() == expected(name).keys()
    assert_weights(weights_in("out"), expected(name))
    assert fmtcli.inspect_file("out").scheme == scheme
    assert document("out")["dtype"] == document(SAMPLES / name)["dtype"]
    assert os.path.exists("out/quantize_config.json") == scheme.startswith("gptq")
    cli("diff out", SAMPLES / name, "--atol 0")


@pytest.mark.parametrize(
    ("name", "there", "back"),
    [
        ("awq", "compressed-tensors", "awq"),
        ("gptq_sym", "compressed-tensors", "gptq"),
        ("ct_w4a16_sym", "awq", "compressed-tensors"),
        ("ct_w8a8_dynamic", "modelslim", "compressed-tensors"),
        ("ms_w8a16_asym", "compressed-tensors", "modelslim"),
    ],
)
def test_the_way_back_gives_the_owners_bytes_and_settings(cli, name, there, back):
    cli("convert", SAMPLES / name, f"--scheme {there} -o there/")
    cli(f"convert there --scheme {back} -o back/")
    assert_same_tensors("back", SAMPLES / name)
    if back == "modelslim":
        assert document("back", DESCRIPTION) == document(SAMPLES / name, DESCRIPTION)
    else:
        written, owners = settings_of("back"), settings_of(SAMPLES / name)
        assert {key for key in owners if written.get(key) != owners[key]} <= {
            "version",
            "sparsity_config",
            "transform_config",
            "config_groups",
        }


@pytest.mark.parametrize("options", ["--cast bf16", "--scheme compressed-tensors"])
def test_a_model_that_leaves_modelslim_gets_the_file_names_that_loaders_seek(cli, options):
    cli("convert", SAMPLES / "ms_w8a8_dynamic", options, "-o out/")
    assert sorted(os.listdir("out")) == [
        "config.json",
        "model-00001-of-00001.safetensors",
        "model.safetensors.index.json",
    ]
    assert set(document("out", "model.safetensors.index.json")["weight_map"].values()) == {
        "model-00001-of-00001.safetensors"
    }


def test_the_advice_for_a_zero_point_of_0_in_v1_works():
    rules, name = [{"match": "*_proj.weight", "steps": "[::-1]"}], "gptq_v1_zero0_gptqmodel"
    assert "gptq-v2" in refusal(name, rules)
    convert(name, rules, scheme="gptq-v2")
    check("out", {key: weight[::-1] for key, weight in expected(name).items()})


def test_the_owners_two_packings_of_one_model_become_each_other(cli):
    cli("convert", SAMPLES / "gptq_v1_zero0_gptqmodel", "--scheme awq -o out/")
    assert_same_tensors("out", SAMPLES / "awq")


@pytest.mark.parametrize("name", [*(name for name in LLAMAS if "zero0" not in name), "mxfp4", "fp8_ragged_sharded"])
def test_its_own_scheme_writes_the_owners_bytes(cli, name):
    cli("convert", SAMPLES / name, "--scheme", OWN[name.partition("_")[0]], "--verify -o out/")
    assert_same_tensors("out", SAMPLES / name)


@pytest.mark.parametrize(
    ("name", "scheme", "saying"),
    [
        ("gptq_asym_actorder", "awq", "g_idx is shuffled"),
        ("gptq_asym_actorder", "compressed-tensors", "g_idx is shuffled"),
        ("awq", "gptq", "zero point of 0"),
        ("gptq_int8", "awq", "8-bit codes"),
        ("awq", "modelslim", "uint4 codes"),
        ("awq", "fp8", "only from itself"),
        ("fp8_block", "gptq", "float8_e4m3fn codes"),
        ("ms_w8a8_static_bf16", "compressed-tensors", "input_scale"),
        ("ms_w4a8_dynamic", "compressed-tensors", "scale_bias"),
        ("ct_w8a8_dynamic", "gptq", "activations"),
    ],
)
def test_what_a_scheme_cannot_hold_is_refused_with_its_layer(cli, name, scheme, saying):
    cli.refuses("convert", SAMPLES / name, f"--scheme {scheme} -o out/", saying=[f"layer '{BLOCK}", saying])


def test_scales_are_never_rounded_or_chosen(cli):
    scales = np.full((64, 2), 3e-8, ml_dtypes.bfloat16)
    cli.refuses(
        "convert",
        copy_of("ct_w4a16_sym", {f"{Q}.weight_scale": scales}),
        "--scheme awq -o out/",
        saying=[Q, "float16 cannot hold"],
    )
    cli.refuses(
        "convert", SAMPLES / "awq", "--scheme compressed-tensors --cast bf16 -o out/", saying="bfloat16 cannot hold"
    )
    cli("convert in --cast bf16 -o floats/")
    cli.refuses("convert floats --scheme awq -o out/", saying="never chooses a scale")
    cli.refuses("convert in --scheme gtpq -o out/", saying="did you mean gptq")


@pytest.mark.parametrize(("name", "dtype", "other"), [("bf16", "float16", "fp16"), ("fp16", "bfloat16", "bf16")])
def test_deq_scale_takes_the_form_of_the_models_float_type(cli, name, dtype, other):
    cli("convert", SAMPLES / f"ms_w8a8_static_{name}", f"--scheme modelslim --cast {dtype} --verify -o out/")
    found, before = tensors_in("out"), tensors_in(SAMPLES / f"ms_w8a8_static_{name}")
    assert (document("out")["dtype"], found["model.norm.weight"].dtype.name) == (dtype, dtype)
    assert found[f"{Q}.deq_scale"].dtype == tensors_in(SAMPLES / f"ms_w8a8_static_{other}")[f"{Q}.deq_scale"].dtype
    assert_same(found[f"{Q}.input_scale"], before[f"{Q}.input_scale"])
    assert_weights(weights_in("out"), weights_in(SAMPLES / f"ms_w8a8_static_{name}"))


def test_a_layout_of_another_scheme_is_refused_and_names_the_option(cli):
    parts = "--tensor '*.qweight' --from GPTQ --origin KN --origin-shape whole --dtype uint4"
    for options in ("--to AWQ", f"{parts} --to AWQ", "--to NZ --no-record", f"{parts} --to NZ --no-record"):
        cli.refuses("convert", SAMPLES / "gptq_sym", options, "-o out/", saying="--scheme")


@pytest.mark.parametrize("name", LLAMAS)
def test_a_new_name_reaches_every_part_and_the_config(cli, name):
    convert(
        name, [{"match": "model.{rest*}", "rename": "m.{rest}"}, {"match": "lm_head.weight", "rename": "out.weight"}]
    )
    check("out", {"m" + key.removeprefix("model"): each for key, each in expected(name).items()}, name)
    if name.startswith("ct"):
        assert settings_of("out")["ignore"] == ["out"]
    cli("diff out", SAMPLES / name, "--atol 0")
    cli("convert out --to origin -o back/")
    assert_same_tensors("back", SAMPLES / name)


FUSE = {"concat": [f"{{p*}}.{letter}_proj.weight" for letter in "qkv"], "rename": "{p}.qkv.weight"}
PART = {"match": "{p*}.qkv.weight", "split": [f"{{p}}.{letter}_proj.weight" for letter in "qkv"], "sizes": [2, 1, 1]}
MOVABLE = [name for name in LLAMAS if name != "gptq_v1_zero0_gptqmodel"]


def with_shared_inputs(name):
    """As in a real model, where q, k and v have one input."""
    stored = tensors_in(SAMPLES / name)
    parts = [part for part in ("g_idx", "input_scale", "input_offset") if f"{Q}.{part}" in stored]
    return copy_of(name, {f"{layer}.{part}": stored[f"{Q}.{part}"] for layer in (K, V) for part in parts})


@pytest.mark.parametrize("name", MOVABLE)
def test_layers_are_fused_and_split_again(name):
    before = weights_in(with_shared_inputs(name))
    convert("in", [FUSE], "fused/")
    check("fused", {f"{BLOCK}self_attn.qkv.weight": np.concatenate([before[f"{each}.weight"] for each in (Q, K, V)])})
    convert("fused", [PART], "back/")
    assert_same_tensors("back", "in")


@pytest.mark.parametrize("name", MOVABLE)
def test_layers_are_stacked_and_unstacked(name):
    numbered = [{"match": f"{layer}.weight", "rename": f"e.{number}.weight"} for number, layer in enumerate((K, V))]
    convert(name, [numbered, [{"match": "e.{e}.weight", "stack": "e", "rename": "e.weight"}]], "stacked/")
    check("stacked", {"e.weight": np.stack([expected(name)[f"{layer}.weight"] for layer in (K, V)])}, name)
    convert("stacked", [{"match": "e.weight", "rename": "experts.up"}], "bare/")
    convert("bare", [{"match": "experts.up", "unstack": "e", "rename": "e.{e}.weight"}], "apart/")
    convert(name, numbered, "wanted/")
    assert_same_tensors("apart", "wanted")


@pytest.mark.parametrize("name", MOVABLE)
def test_a_model_is_cut_for_ranks_and_joined_again(name):
    cuts_inputs = name not in ("gptq_asym_actorder", "ms_w8a8_static_bf16", "ms_w8a8_static_fp16", "ms_w4a8_dynamic")
    rules = [{"match": f"{Q}.weight", "shard": 0}, {"match": f"{O}.weight", "shard": 1}]
    if not cuts_inputs:
        assert "cannot be cut along K; cast" in refusal(name, [{"match": f"{O}.weight", "steps": "[:, :32]"}])
        rules.pop()
    convert(name, rules, "tp/{rank}/", ranks=2)
    for rank, half in enumerate((slice(32), slice(32, 64))):
        q, o = expected(name)[f"{Q}.weight"], expected(name)[f"{O}.weight"]
        check(f"tp/{rank}", {f"{Q}.weight": q[half], f"{O}.weight": o[:, half] if cuts_inputs else o}, name)
    convert("tp/{rank}/", rules, "whole/")
    assert_same_tensors("whole", SAMPLES / name)


def test_copies_in_ranks_must_agree_in_their_scales_too():
    copy_of("awq", to="r0")
    copy_of("awq", {f"{UP}.scales": tensors_in("r0")[f"{UP}.scales"] * 2}, to="r1")
    assert f"'{UP}.weight' has different values" in refusal("r{rank}", None)


@pytest.mark.parametrize(
    "name", ["fp8_block", "awq", "ct_w8a8_dynamic", "gptq_asym_actorder", "ms_w8a8_static_bf16", "ms_w4a8_dynamic"]
)
def test_any_step_gives_the_right_values_or_is_refused(name):
    """The weight is [64, 96]. Blocks are 32 x 32, 1 x 32 or a row, and scale_bias has runs of 6."""
    rows = np.random.default_rng(0).permutation(64)
    steps = {
        "(a b) k -> (b a) k, a=2": lambda w: w.reshape(2, 32, 96).swapaxes(0, 1).reshape(64, 96),
        "(h a b) k -> (h b a) k, h=2, a=2": lambda w: w.reshape(2, 2, 16, 96).swapaxes(1, 2).reshape(64, 96),
        "(h d) k -> h d k, h=2": lambda w: w.reshape(2, 32, 96),
        "n (a b) -> n (b a), a=3": lambda w: w.reshape(64, 3, 32).swapaxes(1, 2).reshape(64, 96),
        "n (g a b) -> n (g b a), g=3, a=2": lambda w: w.reshape(64, 3, 2, 16).swapaxes(2, 3).reshape(64, 96),
        "n (g d) -> g n d, g=3": lambda w: w.reshape(64, 3, 32).swapaxes(0, 1),
        "n k -> (r n) k, r=2": lambda w: np.tile(w, (2, 1)),
        "n k -> (n k)": np.ravel,
        "[::-1, ::-1]": lambda w: w[::-1, ::-1],
        "[32:, 32:]": lambda w: w[32:, 32:],
        "[16:48]": lambda w: w[16:48],
        "[:, 16:80]": lambda w: w[:, 16:80],
        f"[{rows.tolist()}]": lambda w: w[rows],
    }
    outcomes = ""
    for number, (step, apply) in enumerate(steps.items()):
        rules, wanted = [{"match": f"{DOWN}.weight", "steps": step}], apply(expected(name)[f"{DOWN}.weight"])
        try:
            convert(name, rules, f"{number}/", only=f"{DOWN}.weight")
        except fmtcli.FmtError as error:
            assert "cast" in str(error)
            convert(name, rules, f"{number}/", only=f"{DOWN}.weight", cast="fp32")
            assert_weights(tensors_in(str(number)), {f"{DOWN}.weight": wanted}, name)
            outcomes += "-"
        else:
            check(str(number), {f"{DOWN}.weight": wanted}, name)
            outcomes += "+"
    assert outcomes == {
        "fp8_block": "-++-+++-++---",
        "awq": "+++-+++-+++-+",
        "ct_w8a8_dynamic": "+++++++-+++++",
        "gptq_asym_actorder": "+++++-+-+-+-+",
        "ms_w8a8_static_bf16": "+++++-+-+-+-+",
        "ms_w4a8_dynamic": "+++---+-+-+-+",
    }[name]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "rule", "saying"),
    [
        ("ms_w8a8_static_bf16", FUSE, "differ in their input_scale"),
        ("gptq_asym_actorder", FUSE, "differ in their g_idx"),
        (
            "ct_w8a8_dynamic",
            {"concat": [f"{K}.weight", f"{V}.weight"], "axis": 1, "rename": "kv.weight"},
            "differ in their scale",
        ),
        ("awq", {"sum": [f"{K}.weight", f"{V}.weight"], "rename": "kv.weight"}, "cannot be added"),
    ],
)
def test_layers_whose_parts_cannot_be_joined_are_refused_unless_they_are_cast(name, rule, saying):
    assert saying in refusal(name, [rule])
    convert(name, [rule], cast="fp32")


def test_short_blocks_are_not_joined_into_one(cli):
    name = "model.layers.0.self_attn.kv_a_proj_with_mqa.weight"
    twice = [
        [{"match": name, "rename": ["a.weight", "b.weight"]}],
        [{"concat": ["a.weight", "b.weight"], "rename": "c.weight"}],
    ]
    assert "would mix the blocks of 128" in refusal(SAMPLES / "fp8_ragged_sharded", twice)


def test_moved_parts_and_a_layout_go_together():
    convert("awq", [FUSE | {"steps": "n k -> k n", "to": "NZ"}], "nz/")
    fmtcli.convert_file("nz", "plain/", dst="origin")
    check(
        "plain",
        {f"{BLOCK}self_attn.qkv.weight": np.concatenate([expected("awq")[f"{each}.weight"] for each in (Q, K, V)])},
    )


def test_mxfp4_is_cut_by_the_axes_of_the_float_model():
    ((name, weight),) = expected("mxfp4").items()
    convert(SAMPLES / "mxfp4", [{"match": name, "steps": "[1:, 32:, ::2]"}])
    assert_same(fmtcli.load("out", name), weight[1:, 32:, ::2])
    assert_same(tensors_in("out")[f"{name}_blocks"], tensors_in(SAMPLES / "mxfp4")[f"{name}_blocks"][1:, ::2, 1:])


@pytest.mark.parametrize(
    ("name", "key"),
    [("awq", "modules_to_not_convert"), ("fp8_block", "modules_to_not_convert"), ("ct_w4a16_sym", "ignore")],
)
def test_a_layer_that_becomes_floats_is_listed_as_ignored(cli, name, key):
    cli("convert", SAMPLES / name, f"--tensor {Q}.weight --cast bf16 -o out/")
    assert set(settings_of("out")[key]) == {"lm_head", Q}
    assert weights_in("out").keys() == expected(name).keys() - {f"{Q}.weight"}


def test_gptq_and_modelslim_name_their_float_layers_in_their_own_ways(cli):
    cli("convert", SAMPLES / "ms_w8a8_dynamic", f"--tensor {Q}.weight --cast bf16 -o ms/")
    assert document("ms", DESCRIPTION)[f"{Q}.weight"] == "FLOAT"
    assert weights_in("ms").keys() == expected("ms_w8a8_dynamic").keys() - {f"{Q}.weight"}
    cli("convert", SAMPLES / "gptq_sym", f"--tensor {Q}.weight --cast fp16 -o gptq/")
    listed = {name for (name,) in settings_of("gptq")["modules_in_block_to_quantize"]}
    assert {f"{BLOCK}{name}.weight" for name in listed} == weights_in("gptq").keys()


def test_a_tied_head_is_ignored_although_it_has_no_tensor(cli):
    copy_of("awq", {"lm_head.weight": None})
    Path("in/config.json").write_text(json.dumps(document("in") | {"tie_word_embeddings": True}))
    cli("convert in --scheme compressed-tensors -o out/")
    assert settings_of("out")["ignore"] == ["lm_head"]


def test_groups_of_compressed_tensors_follow_their_layers():
    eight, four = (
        settings_of(SAMPLES / name)["config_groups"]["group_0"] for name in ("ct_w8a8_dynamic", "ct_w4a16_sym")
    )
    stored = {name: None for name in tensors_in(SAMPLES / "ct_w4a16_sym") if name.startswith(DOWN)}
    stored |= {name: each for name, each in tensors_in(SAMPLES / "ct_w8a8_dynamic").items() if name.startswith(DOWN)}
    copy_of("ct_w4a16_sym", stored, {"config_groups": {"a": four, "b": eight | {"targets": ["re:.*down_proj$"]}}})
    convert("in", [{"match": f"{DOWN}.weight", "rename": "w2.weight"}])
    groups = settings_of("out")["config_groups"]
    assert (groups["b"]["targets"], len(groups["a"]["targets"])) == (["w2"], 6)
    assert_same(fmtcli.load("out", "w2.weight"), expected("ct_w8a8_dynamic")[f"{DOWN}.weight"])
