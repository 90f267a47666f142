"""A quantised layer reads as one weight, with the values that its owner's code gives."""

import json
import os
import resource
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from checkpoints import (
    DESCRIPTION,
    DOWN,
    LLAMAS,
    NAMES,
    SAMPLES,
    Q,
    assert_same_tensors,
    assert_weights,
    copy_of,
    document,
    expected,
    tensors_in,
    weights_in,
)
from safetensors.numpy import save_file
from support import ROOT, assert_same, process, raw_safetensors, snapshot, windows_of

import fmtcli

GPTQ_TO_NZ = "--tensor '*.qweight' --from GPTQ --origin KN --origin-shape whole --dtype uint4b8 --cast int4 --to NZ"


def loaded(folder, names):
    return {name: fmtcli.load(folder, name) for name in names}


@pytest.mark.parametrize("name", LLAMAS)
def test_the_plain_reader_of_these_tests_agrees_with_the_owners(name):
    assert weights_in(SAMPLES / name).keys() == expected(name).keys()
    assert_weights(weights_in(SAMPLES / name), expected(name), name)


@pytest.mark.parametrize("name", NAMES)
def test_a_cast_writes_a_float_model(cli, name):
    wanted, before = expected(name), tensors_in(SAMPLES / name)
    assert_weights(loaded(SAMPLES / name, wanted), wanted, name)
    with windows_of(2048):
        cli("convert", SAMPLES / name, "--cast bf16 --verify --strict -o out/")
    layers = tuple(weight.removesuffix("weight") for weight in wanted)
    others = {key: each for key, each in before.items() if not key.startswith(layers)}
    found = tensors_in("out")
    assert found.keys() == wanted.keys() | others.keys()
    for key, values in (loaded(SAMPLES / name, wanted) | others).items():
        assert_same(found[key], values if key.endswith("correction_bias") else values.astype(ml_dtypes.bfloat16))
    config = document("out")
    assert "quantization_config" not in config
    assert config.get("dtype", config.get("torch_dtype", "bfloat16")) == "bfloat16"
    assert not {DESCRIPTION, "quantize_config.json"} & set(os.listdir("out"))
    assert not any(each.layout for each in fmtcli.inspect_file("out").tensors)


@pytest.mark.parametrize("name", NAMES)
def test_codes_go_to_nz_and_back_and_can_be_read_there(cli, name):
    wanted = expected(name)
    cli("convert", SAMPLES / name, "--to NZ --verify -o nz/")
    assert document("nz") == document(SAMPLES / name)
    assert_weights(loaded("nz", wanted), wanted, name)
    cli("convert nz --to origin -o back/")
    assert_same_tensors("back", SAMPLES / name)
    cli("diff nz", SAMPLES / name, "--atol 0")
    cli("diff back", SAMPLES / name, "--atol 0")


@pytest.mark.parametrize(
    ("name", "part", "dtype", "holder"),
    [
        ("gptq_sym", "qweight", "int4", "int32"),
        ("awq", "qweight", "uint4", "int32"),
        ("ct_w4a16_sym", "weight_packed", "int4", "int32"),
        ("ms_w4a8_dynamic", "weight", "int4", "int8"),
    ],
)
def test_packed_codes_keep_their_name_and_their_holder(cli, name, part, dtype, holder):
    cli("convert", SAMPLES / name, "--to NZ -o nz/")
    (info,) = (each for each in fmtcli.inspect_file("nz").tensors if each.name == f"{DOWN}.{part}")
    assert (info.dtype, info.holder, info.origin_shape, info.c0) == (dtype, holder, (64, 96), 64)


@pytest.mark.parametrize("name", ["gptq_sym", "gptq_asym_actorder", "gptq_int8", "ms_w4a8_dynamic", "fp8_block"])
def test_a_transposition_is_recorded_and_leaves_the_other_parts(cli, name):
    cli("convert", SAMPLES / name, "--rules", ROOT / "examples/rules/quantised_llm.toml", "-o nz/")
    before, after = tensors_in(SAMPLES / name), tensors_in("nz")
    assert_same(
        *(each[next(key for key in before if key.startswith(DOWN) and "scale" in key)] for each in (before, after))
    )
    assert (96, 64) in {each.origin_shape for each in fmtcli.inspect_file("nz", tensor=f"{DOWN}.weight").tensors}
    assert_weights(loaded("nz", expected(name)), expected(name))
    cli("convert nz --to origin -o back/")
    assert_same_tensors("back", SAMPLES / name)


@pytest.mark.parametrize("name", ["gptq_sym", "awq", "ms_w4a8_dynamic", "ct_w4a16_sym"])
@pytest.mark.parametrize("dtype", ["int8", "int32"])
def test_the_words_come_back_after_a_cast_between_integers(cli, name, dtype):
    cli("convert", SAMPLES / name, f"--to NZ --cast {dtype} -o wide/")
    assert_weights(loaded("wide", expected(name)), expected(name))
    cli("convert wide --to origin -o back/")
    assert_same_tensors("back", SAMPLES / name)


@pytest.mark.parametrize("way_back", ["--to origin", "--to GPTQ --cast uint4b8"])
def test_commands_for_the_stored_codes_still_work(cli, way_back):
    cli("convert", SAMPLES / "gptq_sym", GPTQ_TO_NZ, "-o nz/")
    assert_weights(loaded("nz", expected("gptq_sym")), expected("gptq_sym"))
    cli("convert nz", way_back, "-o back/")
    assert_same_tensors("back", SAMPLES / "gptq_sym")


def test_values_are_moved_and_packed_in_the_same_pass(cli):
    cli("convert", SAMPLES / "gptq_asym_actorder", "--cast bf16 --step 'n k -> k n' --to NZ --verify -o out/")
    for name, weight in expected("gptq_asym_actorder").items():
        assert_same(fmtcli.load("out", name), weight.T.astype(ml_dtypes.bfloat16))
    assert {each.dtype for each in fmtcli.inspect_file("out").tensors} == {"bfloat16"}


def test_cast_all_takes_the_wide_tensors_too(cli):
    cli("convert", SAMPLES / "fp8_ragged_sharded", "--cast-all fp16 -o out/")
    assert [each.dtype for each in tensors_in("out").values()] == [np.float16] * 2


def test_a_pattern_for_the_weight_takes_the_layer_and_one_for_a_part_takes_that(cli):
    sample, stored = SAMPLES / "awq", tensors_in(SAMPLES / "awq")
    cli("convert", sample, f"--only {Q}.weight -o one/")
    assert tensors_in("one").keys() == {f"{Q}.qweight", f"{Q}.qzeros", f"{Q}.scales"}
    cli("convert", sample, f"--tensor {Q}.weight --cast fp32 -o w.npy")
    assert_same(np.load("w.npy"), expected("awq")[f"{Q}.weight"])
    cli("convert", sample, f"--only {Q}.scales -o scales.npy")
    assert_same(np.load("scales.npy"), stored[f"{Q}.scales"])
    assert_same(fmtcli.load(sample, f"{Q}.qweight"), stored[f"{Q}.qweight"])
    cli.refuses("convert", sample, f"--tensor {Q}.weight -o codes.npy", saying="--cast fp32")
    for parting in ("--drop '*.scales'", "--only '*.scales'", "--tensor '*.qweight' --step '[::-1]'"):
        cli.refuses("convert", sample, parting, "-o parted/", saying=".weight'")


@pytest.mark.parametrize("options", ["--drop '*_scale_inv'", "--exclude '*_scale_inv'", "--tensor '*.weight'"])
def test_no_pattern_casts_the_raw_codes(cli, options):
    line = f"convert {SAMPLES / 'fp8_block'} --cast fp32 {options} -o out.safetensors"
    if "drop" in options:
        cli.refuses(line, saying="would not apply its scales")
    else:
        cli(line)
        assert_weights(tensors_in("."), expected("fp8_block"))


def test_inspect_names_the_scheme_and_the_weight_of_each_part(cli):
    result = json.loads(cli("inspect", SAMPLES / "gptq_sym", "--json").out)
    assert (result["scheme"], result["bits"], result["block"]) == ("gptq", 4, [1, 32])
    part_of = {each["name"]: each["part_of"] for each in result["tensors"]}
    assert part_of.keys() == tensors_in(SAMPLES / "gptq_sym").keys()
    assert (part_of[f"{Q}.g_idx"], part_of["lm_head.weight"]) == (f"{Q}.weight", None)
    said = cli("inspect", SAMPLES / "ms_w8a8_dynamic")
    assert "modelslim, 8 bits, a scale for each block of 1 x K" in said.out + said.err


@pytest.mark.parametrize("name", ["gptq_sym", "fp8_block"])
def test_stats_and_show_give_the_values(cli, name):
    weight = expected(name)[f"{Q}.weight"]
    listed = {each.name: each for each in fmtcli.inspect_file(SAMPLES / name, stats=True).tensors}
    assert (listed[f"{Q}.weight"].dtype, listed[f"{Q}.weight"].max) == ("float32", weight.max())
    assert sum(each.bytes for each in listed.values()) == sum(
        each.nbytes for each in tensors_in(SAMPLES / name).values()
    )
    (shown,) = json.loads(cli("show", SAMPLES / name, f"--tensor {Q}.weight '[3, 30:34]' --json").out)["tensors"]
    assert_same(np.float32(shown["values"]), weight[3, 30:34])


def test_diff_gives_the_error_of_each_layer_against_the_float_model(cli):
    cli("convert", SAMPLES / "awq", "--cast fp32 -o floats/")
    cli("diff floats", SAMPLES / "awq", "--atol 0")
    result = fmtcli.diff_files(SAMPLES / "gptq_sym", "floats", tensor=f"{Q}.weight")
    error = np.abs(expected("awq")[f"{Q}.weight"].astype("f8") - expected("gptq_sym")[f"{Q}.weight"]).max()
    assert [each.max_abs_error for each in result.tensors] == [pytest.approx(error)]


def test_ignore_record_gives_the_stored_tensors():
    codes = tensors_in(SAMPLES / "ms_w8a8_dynamic")[f"{Q}.weight"]
    assert_same(fmtcli.load(SAMPLES / "ms_w8a8_dynamic", f"{Q}.weight", ignore_record=True), codes)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gptq_int8", GPTQ_TO_NZ),
        ("gptq_v2_zero0", GPTQ_TO_NZ),
        ("awq", GPTQ_TO_NZ),
        ("gptq_sym", GPTQ_TO_NZ.replace("GPTQ", "AWQ")),
        ("gptq_sym", GPTQ_TO_NZ.replace("uint4b8", "int4")),
        ("fp8_block", "--dtype uint8 --from ND --to NZ"),
    ],
)
def test_options_that_contradict_the_config_are_refused(cli, name, options):
    cli.refuses("convert", SAMPLES / name, options, "-o out/", saying="contradicts the config")


def test_unsigned_codes_of_a_symmetric_layer_do_not_pass_for_signed_ones(cli):
    options = GPTQ_TO_NZ.replace("uint4b8 --cast int4", "uint4 --cast int8")
    cli.refuses("convert", SAMPLES / "gptq_sym", options, "-o out/", saying="unsigned codes in a signed type")


@pytest.mark.parametrize(
    "name",
    ["gptq_asym_actorder", "awq", "ct_w4a16_asym", "fp8_block", "ms_w8a8_static_bf16", "ms_w4a8_dynamic", "mxfp4"],
)
def test_a_missing_or_misshapen_part_is_refused_by_name(cli, name):
    stored = tensors_in(SAMPLES / name)
    for number, part in enumerate(key for key in stored if key.startswith(DOWN) or name == "mxfp4"):
        cli.refuses("convert", copy_of(name, {part: None}, to=f"a{number}"), "--cast bf16 -o out/", saying=part)
        longer = np.concatenate([stored[part]] * 3)
        cli.refuses("convert", copy_of(name, {part: longer}, to=f"b{number}"), "--cast bf16 -o out/", saying="its part")
    assert not os.path.exists("out")


@pytest.mark.parametrize(
    ("name", "settings", "saying"),
    [
        ("fp8_block", {"weight_block_size": [0, 32]}, "weight_block_size cannot be [0, 32]"),
        ("fp8_block", {"weight_block_size": [128, 128]}, "weight_scale_inv' is float32"),
        ("gptq_sym", {"bits": "4"}, 'bits cannot be "4"'),
        ("gptq_sym", {"bits": 8}, "its part"),
        ("gptq_sym", {"quant_method": "awq"}, "its part"),
        ("gptq_sym", {"quant_method": "fp8"}, "has no parts like"),
        ("ct_w4a16_sym", {"config_groups": {"g": 1}}, "g cannot be 1"),
        ("ct_w4a16_sym", {"ignore": ["re:("]}, "ignore cannot be"),
    ],
)
def test_a_config_that_is_damaged_or_untrue_is_refused(cli, name, settings, saying):
    cli.refuses("convert", copy_of(name, settings=settings), "--cast bf16 -o out/", saying=saying)
    cli("inspect in --ignore-record")


def test_a_config_that_is_no_json_or_is_contradicted_is_refused(cli):
    copy_of("gptq_sym")
    Path("in/quantize_config.json").write_text('{"bits": 8}')
    cli.refuses("inspect in", saying="config.json gives bits as 4, but quantize_config.json as 8")
    Path("in/config.json").write_text("{")
    cli.refuses("convert in --cast bf16 -o out/", saying="config.json")


@pytest.mark.parametrize("where", ["unknown", "lone"])
def test_codes_without_a_scheme_can_be_copied_but_not_read_or_parted(cli, where):
    copy_of("fp8_block", settings={"quant_method": "nvfp9"})
    path, saying = ("in", "nvfp9") if where == "unknown" else ("in/model.safetensors", "give the checkpoint's folder")
    cli("convert", path, "-o copy.safetensors")
    assert raw_safetensors("copy.safetensors") == raw_safetensors("in/model.safetensors")
    cli("diff", path, "copy.safetensors")
    cli("inspect", path)
    cli("convert", path, "--from ND --to NZ --tensor '*_proj.weight' -o nz.safetensors")
    cli("convert", SAMPLES / "fp8_block", "--cast fp32 -o floats/")
    Path("rename.toml").write_text('[[rule]]\nmatch = "{p*}_proj.weight"\nrename = "{p}.weight"')
    for options in (
        "--cast bf16",
        "--only '*.weight'",
        "--tensor '*_proj.weight' --step '[::-1]'",
        "--rules rename.toml",
    ):
        cli.refuses("convert", path, options, "-o out.safetensors", saying=saying)
    for line in (f"show {path} --tensor {Q}.weight", f"inspect {path} --stats", f"diff {path} floats"):
        cli.refuses(line, saying=saying)


@pytest.mark.parametrize(
    ("name", "settings", "saying"),
    [
        ("awq", {"version": "gemv"}, "gemv"),
        ("gptq_sym", {"bits": 3}, "3 bits"),
        ("gptq_sym", {"checkpoint_format": "marlin"}, "marlin"),
    ],
)
def test_a_variant_that_cannot_be_read_is_named(cli, name, settings, saying):
    cli.refuses("convert", copy_of(name, settings=settings), "--cast bf16 -o out/", saying=saying)


def fp8_folder(tensors, block=(4, 8)):
    os.mkdir("in")
    save_file(tensors, "in/model.safetensors")
    Path("in/config.json").write_text(
        json.dumps({"quantization_config": {"quant_method": "fp8", "weight_block_size": block}})
    )


def test_stacked_experts_with_scales_in_bytes_and_a_scale_for_a_whole_tensor():
    random = np.random.default_rng(0)
    codes, powers = (
        random.normal(size=(3, 6, 20)).astype(ml_dtypes.float8_e4m3fn),
        random.integers(120, 130, (3, 2, 3), "u1"),
    )
    fp8_folder({"e.up": codes, "e.up_scale_inv": powers, "l.weight": codes[0], "l.weight_scale_inv": np.float32([0.3])})
    scales = np.float32(2.0 ** (powers - 127.0)).repeat(4, 1).repeat(8, 2)[:, :6, :20]
    assert_same(fmtcli.load("in", "e.up"), codes.astype("f4") * scales)
    assert_same(fmtcli.load("in", "l.weight"), codes[0].astype("f4") * np.float32(0.3))


def test_a_bias_that_only_quant_bias_holds_reaches_a_float_model(cli):
    stored, steps = tensors_in(SAMPLES / "ms_w8a8_static_bf16"), np.arange(-32, 32, dtype=np.int32) * 100
    copy_of("ms_w8a8_static_bf16", {f"{Q}.quant_bias": stored[f"{Q}.quant_bias"] + steps})
    cli("convert in --cast fp32 -o out/")
    assert [name for name in tensors_in("out") if name.endswith("bias")] == [f"{Q}.bias"]
    assert_same(tensors_in("out")[f"{Q}.bias"], np.float32(steps * stored[f"{Q}.deq_scale"].astype("f8")))
    cli("diff in out --atol 0")
    cli(f"convert in --cast fp32 --exclude {Q}.weight -o partly/")
    assert f"{Q}.bias" not in tensors_in("partly")


def test_the_second_scale_of_a_dense_w4a8_layer_is_applied(cli):
    second = np.random.default_rng(0).uniform(1, 2, (64, 2)).astype("f4")
    copy_of("ms_w4a8_dynamic", {f"{Q}.weight_scale_second": second, f"{Q}.weight_offset_second": second})
    Path("in", DESCRIPTION).write_text(json.dumps(document("in", DESCRIPTION) | {"group_size": 32}))
    wanted = expected("ms_w4a8_dynamic")[f"{Q}.weight"] * second.repeat(32, 1)
    np.testing.assert_allclose(fmtcli.load("in", f"{Q}.weight"), wanted, rtol=3e-7)
    cli("convert in --scheme modelslim -o out/")
    assert_same_tensors("out", "in")


def test_few_files_are_open_although_each_scale_is_in_another_shard():
    count, codes = 150, np.ones((4, 8), ml_dtypes.float8_e4m3fn)
    fp8_folder({})
    os.remove("in/model.safetensors")
    shard_of = {}
    for number in range(count):
        other = (number + count // 2) % count
        tensors = {f"{number}.weight": codes, f"{other}.weight_scale_inv": np.full((1, 1), other, "f4")}
        save_file(tensors, f"in/{number}.safetensors")
        shard_of |= dict.fromkeys(tensors, f"{number}.safetensors")
    Path("in/model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    done = process(
        "convert",
        "in",
        "--cast",
        "fp32",
        "--no-sync",
        "-o",
        "out/",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32)),
    )
    assert done.returncode == 0, done.stderr
    assert {name: each.mean() for name, each in tensors_in("out").items()} == {
        f"{number}.weight": number for number in range(count)
    }


@pytest.mark.parametrize("options", ["--cast bf16", "--scheme compressed-tensors"])
def test_a_cluster_writes_the_same_bytes(cli, options):
    distributed = pytest.importorskip("distributed")
    cli("convert", SAMPLES / "ms_w8a16_asym", options, "-o local/")
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        cli("convert", SAMPLES / "ms_w8a16_asym", options, "-o far/ --scheduler", cluster.scheduler_address)
    assert sorted(snapshot("far").values()) == sorted(snapshot("local").values())


@pytest.mark.parametrize("others", [{}, {"norm.weight": np.ones(4, np.float16)}])
def test_a_shard_whose_scales_are_in_another_shard_gives_no_values(cli, others):
    shards = {
        "model-00001-of-00002.safetensors": {"a.weight": np.ones((4, 4), ml_dtypes.float8_e4m3fn), **others},
        "model-00002-of-00002.safetensors": {"a.weight_scale_inv": np.full((1, 1), 0.25, np.float32)},
    }
    os.mkdir("in")
    for shard, tensors in shards.items():
        save_file(tensors, f"in/{shard}")
    weight_map = {name: shard for shard, tensors in shards.items() for name in tensors}
    Path("in/model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    config = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    Path("in/config.json").write_text(json.dumps(config))
    first, second = (f"in/{shard}" for shard in shards)
    for line in (
        f"convert {first} --cast bf16 -o out.safetensors",
        f"convert {first} {second} --cast bf16 --out-dir out",
        f"show {first} --tensor a.weight",
    ):
        cli.refuses(line, saying=["a.weight_scale_inv", "folder"])
    cli(f"convert {first} -o copy.safetensors")
    cli(f"diff {first} copy.safetensors")
    cli("convert in --cast fp32 -o out/")
    assert (fmtcli.load("out", "a.weight") == 0.25).all()
