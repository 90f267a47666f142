"""Every option acts on something or is reported, and one tensor follows the same rules as many."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import oracle
import pytest
from safetensors.numpy import load_file, save_file
from support import assert_same, counting, noise

import fmtcli

BITS = np.array([16645, 49088], "u2")  # 8.3125 and -1.5 as bfloat16
VALUES = np.array([8.3125, -1.5], "f4")


@pytest.mark.parametrize("count", [1, 2])
def test_bfloat16_kept_as_uint16_is_cast(cli, count):
    save_file({f"w{number}": BITS for number in range(count)}, "m.safetensors")
    cli("convert m.safetensors --dtype bf16 --cast float32 -o o.safetensors")
    for tensor in load_file("o.safetensors").values():
        assert_same(tensor, VALUES)


def test_dtype_names_the_nameless_tensors_of_its_width_and_no_others(cli):
    np.savez("m.npz", w=BITS.view("V2"), eight=np.zeros(2, "V1"), ids=BITS)
    cli.refuses("convert m.npz --dtype bf16 --cast float32 -o o.npz", saying=["'eight'", "no name", "--exclude"])
    cli("convert m.npz --dtype bf16 --cast float32 -o o.npz --exclude eight")
    with np.load("o.npz") as out:
        assert_same(out["w"], VALUES)
        assert_same(out["ids"], BITS)
        assert out["eight"].itemsize == 1


@pytest.mark.parametrize(("more", "dtype"), [("", "u4"), ("--cast int64", "i8")])
def test_dequantisation_scales_are_a_floats_bits(cli, more, dtype):
    save_file({"a.deq_scale": VALUES, "a.bias": VALUES}, "m.safetensors")
    cli(f"convert m.safetensors --tensor '*deq_scale' --dtype uint32 {more} -o o.safetensors")
    out = load_file("o.safetensors")
    assert_same(out["a.deq_scale"], VALUES.view("u4").astype(dtype))
    assert_same(out["a.bias"], VALUES)


@pytest.mark.parametrize(
    "option",
    ["--shape 7,7", "--origin-shape 7,7", "--dtype int8", "--c0 8", "--hidden-size 4"],
)
def test_an_option_that_acts_on_nothing_is_refused_where_data_is_written(cli, option):
    np.savez("m.npz", a=counting((2, 3)), b=counting((4, 5)))
    cli.refuses(f"convert m.npz -o o.npz {option}", saying=f"{option.split()[0]} acts on no tensor")
    assert f"warning: {option.split()[0]} is ignored" in cli(f"inspect m.npz -q {option}").err


@pytest.mark.parametrize("option", ["--to origin", "--soc Ascend910B3", "--threads 1", "--groups 1", "--cast fp16"])
def test_an_option_may_state_what_is_already_so(cli, option):
    np.save("x.npy", counting((1, 2, 3, 4)))
    cli(f"convert x.npy --from NCHW {option} -o y.npy --strict")
    assert_same(np.load("y.npy"), counting((1, 2, 3, 4)))
    cli.refuses("convert x.npy --to origin -o z.npy", saying="no layout record")


def test_options_that_act_get_no_warning(cli):
    np.savez("m.npz", a=counting((20, 3)), b=counting((4,)))
    assert "warning" not in cli("convert m.npz --from ND --to NZ --c0 8 --m0 8 --dtype fp16 --perm 1,0").err


@pytest.mark.parametrize("more", ["", "--perm 0,1,2"])
def test_shape_and_convert_give_one_answer_for_a_short_rank(cli, more):
    np.save("x.npy", counting((2, 3, 4)))
    cli(f"convert x.npy --from NCHW --to NCHW --reshape-type CHW {more} -o y.npy")
    said = cli(f"shape --origin NCHW --dst NCHW --reshape-type CHW {more} 2,3,4").out
    assert said.strip() == ",".join(map(str, np.load("y.npy").shape))


def with_rule(cli, tensors, rule, line=""):
    np.savez("m.npz", **tensors)
    Path("r.toml").write_text(f'[[rule]]\nmatch = "w*"\n{rule}\n')
    outcome = cli(f"convert m.npz --rules r.toml -o o.npz {line}")
    return dict(np.load("o.npz")), outcome


def test_a_rules_chip_overrides_the_commands_c0(cli):
    tensors = {"w": counting((3, 40), "f4"), "other": counting((3, 40), "f4")}
    out, _ = with_rule(cli, tensors, 'soc = "Ascend950PR"', "--from ND --to NZ --c0 32")
    assert (out["w"].shape[-1], out["other"].shape[-1]) == (8, 32)


def test_a_rules_groups_override_the_commands(cli):
    weight = counting((8, 2, 3, 3))
    out, _ = with_rule(cli, {"w": weight, "other": weight}, 'to = "FZ:groups=2"', "--from NCHW --to FZ --groups 4")
    assert_same(out["w"], oracle.pack(weight, "NCHW", "FRACTAL_Z", groups=2))
    assert_same(out["other"], oracle.pack(weight, "NCHW", "FRACTAL_Z", groups=4))


@pytest.mark.parametrize("more", ["", 'from = "ND"\nto = "ND"'])
def test_a_tensor_that_a_rules_permutation_does_not_fit_is_copied(cli, more):
    tensors = {"w2": counting((2, 3)), "w3": counting((2, 3, 4))}
    out, _ = with_rule(cli, tensors, f'perm = "1,0"\n{more}')
    assert_same(out["w2"], tensors["w2"].T)
    assert_same(out["w3"], tensors["w3"])


def test_a_rules_key_that_acts_on_nothing_is_refused():
    np.savez("m.npz", w=counting((2, 3)), b=BITS)
    with pytest.raises(fmtcli.FmtError, match=r"rule 1 \('w\*'\): c0 acts on no tensor"):
        fmtcli.convert_file("m.npz", rules=[{"match": "w*", "perm": "1,0", "c0": 8}])


@pytest.mark.parametrize("pattern", ["layer{}.w", "*er{}.w", "layer{}.[vw]"])
def test_each_tensor_is_tried_against_few_of_many_rules(monkeypatch, pattern):
    from fmtcli.jobs.convert import rules as selecting

    count, tried = 600, []
    save_file({f"layer{number}.w": counting((1, 2)) for number in range(count)}, "m.safetensors")
    matches = selecting.matches
    monkeypatch.setattr(selecting, "matches", lambda *given: tried.append(given) or matches(*given))
    rules = [{"match": pattern.format(number), "perm": "1,0"} for number in range(count)]
    result = fmtcli.convert_file("m.safetensors", rules=rules, dry_run=True)
    assert {tensor.out_shape for tensor in result.tensors} == {(2, 1)} and len(tried) < 10 * count


@pytest.mark.parametrize("value", ["16,8,16,", "16\N{FULLWIDTH COMMA}8\N{FULLWIDTH COMMA}16", "16 8 16"])
def test_a_platform_line_is_read_as_it_is_meant(cli, value):
    Path("p.ini").write_text(f"[DtypeMKN]\nDefault=16,16,16\nDT_INT8=\nDT_FLOAT={value}\n", encoding="utf-8")
    assert cli("shape --origin ND --dst NZ --dtype fp32 --soc p.ini 16,16").out == "2,1,16,8\n"


def test_a_platform_line_that_is_too_short_is_refused(cli):
    Path("p.ini").write_text("[DtypeMKN]\nDefault=16,16,16\nDT_FLOAT=16,8\n")
    cli.refuses("shape --origin ND --dst NZ --dtype fp32 --soc p.ini 16,16", saying=["line 3", "DT_FLOAT=16,8"])


@pytest.mark.parametrize(("chip", "dtype", "real"), [("950PR", "float8_e5m2", 32), ("910B3", "float32", 8)])
def test_a_chips_table_is_followed_and_doubted(cli, chip, dtype, real):
    outcome = cli(f"shape --origin NCHW --dst NC1HWC0 --soc Ascend{chip} --dtype {dtype} 1,3,2,2")
    assert outcome.out == "1,1,2,2,16\n"
    assert any(line.startswith("note") and str(real) in line for line in outcome.err.splitlines())


@pytest.fixture
def folder():
    Path("model").mkdir()
    save_file({"w": counting((2, 3))}, "model/model.safetensors")


@pytest.mark.parametrize("output", ["model.gguf", "x.onnx"])
def test_a_folder_is_not_written_under_another_formats_name(cli, folder, output):
    cli.refuses("convert model --from ND --to NZ -o", output, saying="does not write")


def test_the_name_of_an_index_is_used(cli, folder):
    cli("convert model --from ND --to NZ -o o/mine.safetensors.index.json")
    assert json.loads(Path("o/mine.safetensors.index.json").read_text())["weight_map"] == {"w": "model.safetensors"}


def test_python_callers_hear_keywords_and_their_own_text():
    np.savez("m.npz", **{"--from": counting((2, 3)), "b": BITS})
    with pytest.raises(fmtcli.FmtError, match=r"'--from'.* give src$"):
        fmtcli.convert_file("m.npz", dst="NZ", tensor="--from")
    with pytest.raises(fmtcli.FmtError, match=": origin_shape acts on no tensor"):
        fmtcli.convert_file("m.npz", "o.npz", origin_shape=(7, 7))
    with pytest.warns(UserWarning, match="^hidden_size is ignored"):
        fmtcli.infer_shape((2, 3), "ND", "NZ", hidden_size=4)


def test_the_advice_to_cast_works_for_arrays():
    array = noise((2, 3), "i1")
    with pytest.raises(fmtcli.FmtError, match="; cast changes values"):
        fmtcli.convert(array, "ND", "NZ", dtype="bf16")
    expected = oracle.pack(array.astype(ml_dtypes.bfloat16), "ND", "FRACTAL_NZ")
    assert_same(fmtcli.convert(array, "ND", "NZ", cast="bf16"), expected)


@pytest.mark.parametrize(
    ("layouts", "is_undone"),
    [("MK --to k/4,m,k%4", True), ("MK --to KM", False), ("ND --to k/4,m,k%4", False), ("ND --to NZ", False)],
)
def test_a_permutation_that_the_names_of_the_axes_undo_is_refused(cli, layouts, is_undone):
    np.save("square.npy", counting((8, 8)))
    cli(f"convert square.npy --from {layouts} --perm 1,0 -o with.npy", status=2 if is_undone else 0)


def test_the_advice_for_a_cast_from_floats_to_integers_works(cli):
    np.savez("two.npz", a=counting((2, 3)), b=counting((3, 2)))
    cli.refuses("convert two.npz --cast int8 -o out.npz", saying="--from ND")
    cli("convert two.npz --cast int8 -o out.npz --from ND")
    assert_same(np.load("out.npz")["b"], counting((3, 2), "i1"))
