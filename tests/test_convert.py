"""convert: names, records, choosing tensors, casts and sums."""

import dataclasses
import os
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import oracle
import pytest
from support import DATA, FILES, A, assert_same, counting, noise, snapshot

import fmtcli

WEIGHT = noise((2, 3, 3, 8, 32), "f2")
PACK = "convert w.npy --from DHWCN --to FRACTAL_Z_3D --groups 4"
MODEL = {
    "conv.weight": noise((8, 3, 2, 2)),
    "dw.weight": noise((8, 1, 3, 3)),
    "fc.weight": noise((5, 7)),
    "fc.bias": noise((5,)),
}


@pytest.fixture(autouse=True)
def inputs(in_empty_folder):
    np.save("w.npy", WEIGHT)
    np.savez("model.npz", **MODEL)


def actions(outcome):
    return {tensor["name"] for tensor in outcome.json["tensors"] if tensor["action"] == "converted"}


def test_the_main_job_and_its_summary(cli):
    outcome = cli(PACK)
    assert outcome.out == "w.FRACTAL_Z_3D.npy\n"
    assert_same(np.load("w.FRACTAL_Z_3D.npy"), oracle.pack(WEIGHT, "DHWCN", "FRACTAL_Z_3D", groups=4))
    for words in (
        "DHWCN 2,3,3,8,32 float16",
        "36,1,16,16",
        "16, the default for float16",
        "enlarge factor 2",
        "2 merged groups",
        "1 channel block",
        "(50.0%) are padding",
    ):
        assert words in outcome.err


def test_json_and_quiet(cli):
    outcome = cli(PACK, "--json")
    wanted = {"name": "w", "action": "converted", "from": "DHWCN", "to": "FRACTAL_Z_3D", "dtype": "float16", "c0": 16}
    wanted |= {
        "shape": [2, 3, 3, 8, 32],
        "out_shape": [36, 1, 16, 16],
        "groups": 4,
        "enlarge": 2,
        "padding_bytes": 9216,
    }
    assert outcome.json["tensors"][0].items() >= wanted.items() and not outcome.err
    assert (outcome.json["input"], outcome.json["output"]) == ("w.npy", "w.FRACTAL_Z_3D.npy")
    assert cli(PACK, "-q", "--force") == (0, "w.FRACTAL_Z_3D.npy\n", "")


@pytest.mark.parametrize("extension", ["npy", "bin", "npz", "h5", "safetensors"])
def test_a_record_is_all_that_the_way_back_needs(cli, extension):
    cli(PACK, "-o", f"packed.{extension}")
    for layout, expected in (("DHWCN", WEIGHT), ("origin", WEIGHT), ("NCDHW", WEIGHT.transpose(4, 3, 0, 1, 2))):
        cli(f"convert packed.{extension} --to {layout} -o {layout}.npy")
        assert_same(np.load(f"{layout}.npy"), expected)
    assert Path("origin.npy").read_bytes() == Path("w.npy").read_bytes() and not Path("origin.npy.fmtcli.json").exists()


def test_origin_undoes_a_chain_of_conversions(cli):
    kernel = noise((3, 3, 6, 2), "f4")
    np.save("0.npy", kernel)
    chain = [
        "--from HWCN --depthwise keras --to FZ",
        "--to FZ --c0 8",
        "--to NHWC",
        "--perm reverse",
        "--to NZ",
        "--to origin",
    ]
    for step, options in enumerate(chain):
        cli(f"convert {step}.npy -o {step + 1}.npy {options}")
    assert_same(np.load("2.npy"), oracle.pack(kernel.reshape(3, 3, 1, 12), "HWCN", "FRACTAL_Z", groups=6, c0=8))
    assert_same(np.load("6.npy"), kernel)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--groups 2", "--groups 2 contradicts its record"),
        ("--c0 8", "--c0 8 contradicts its record"),
        ("--from NZ", "FRACTAL_Z_3D, not FRACTAL_NZ"),
        ("--origin NCDHW", "--origin contradicts"),
        ("--origin-shape 2,3,3,7,32", "--origin-shape contradicts"),
        ("--dtype bf16", "--dtype bfloat16 contradicts"),
        ("--shape 2,3,3,8,32", "--origin-shape"),
    ],
)
def test_an_option_that_contradicts_the_record_is_refused(cli, options, message):
    cli(PACK)
    cli.refuses(f"convert w.FRACTAL_Z_3D.npy --to DHWCN {options}", saying=message)


def test_a_stale_record_is_refused_unless_ignored(cli):
    cli(PACK, "-o", "p.npy")
    np.save("p.npy", oracle.pack(WEIGHT[::-1], "DHWCN", "FRACTAL_Z_3D", groups=4))
    cli.refuses("convert p.npy --to origin", saying=["stale", "--ignore-record"])
    cli("convert p.npy --ignore-record --from FZ_3D --groups 4 --to DHWCN --origin-shape 2,3,3,8,32 -o back.npy")
    assert_same(np.load("back.npy"), WEIGHT[::-1])


def test_replacing_a_file_removes_its_old_sidecar(cli):
    cli(PACK, "-o", "p.npy")
    cli(PACK, "-o", "p.npy", "--force", "--no-record")
    assert sorted(os.listdir()) == ["model.npz", "p.npy", "w.npy"]


def test_an_edited_record_and_a_renamed_tensor_are_noticed(cli):
    cli(PACK, "-o", "p.safetensors")
    content = Path("p.safetensors").read_bytes()
    Path("p.safetensors").write_bytes(content.replace(b"DHWCN", b"DWHCN"))
    cli.refuses("convert p.safetensors --to NCDHW", saying="checksum")
    Path("p.safetensors").write_bytes(content.replace(b'"w":', b'"v":'))
    cli.refuses("convert p.safetensors --to NCDHW", saying="under the name 'w'")


def test_a_record_of_a_later_version_is_refused(cli):
    cli(PACK, "-o", "p.npy")
    sidecar = Path("p.npy.fmtcli.json")
    sidecar.write_text(sidecar.read_text().replace('"version":1', '"version":2'))
    cli.refuses("convert p.npy --to origin", saying="newer fmtcli")


@pytest.mark.parametrize("name", ["w.npy", "w.bin", "w.npz", "w.h5", "w.safetensors", "sharded"])
def test_version_1_records_still_open(cli, name):
    (found,) = fmtcli.inspect_file(DATA / "records-v1" / name).tensors
    assert (found.layout, found.dtype, found.c0, found.groups) == ("FRACTAL_Z", "bfloat16", 8, 3)
    cli("convert --to origin -o first.npy", DATA / "records-v1" / name)
    assert_same(np.load("first.npy").view("u2"), counting((1, 2, 3, 2), "u2"))


def test_a_version_1_sidecar_still_fits_a_file_whose_digest_is_sampled(cli):
    """Past 1 MiB the digest covers samples. The data is too large to store, so it is made again from its seed."""
    stored = noise((33, 65, 16, 16))
    stored.tofile("large.bin")
    shutil.copy(DATA / "records-v1" / "large.bin.fmtcli.json", ".")
    cli("convert large.bin --to origin -o first.npy")
    assert_same(np.load("first.npy"), stored.transpose(1, 2, 0, 3).reshape(1040, 528))
    stored[-1, -1, -1, -1] ^= 1
    stored.tofile("large.bin")
    cli.refuses("convert large.bin --to origin -o second.npy", saying="stale")


def test_version_1_rules_are_still_accepted(cli):
    assert actions(cli("convert model.npz --json --rules", DATA / "records-v1" / "rules.toml")) == {
        "dw.weight",
        "fc.weight",
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("w.npy --from NCHW --to FZ", "NCHW has 4 axes, but shape 2,3,3,8,32 has rank 5"),
        ("w.npy --from DHWCN --to FZ_3D --groups 5", "5 groups do not divide N = 32"),
        ("w.npy --to FZ_3D", "give --from"),
        ("w.npy --to origin", "no layout record"),
        ("w.npy", "nothing to do"),
        ("w.npy --from NC1HWC0 --to NCHW", "give --origin-shape"),
        ("w.npy --from NC1HWC0 --to NCHW --origin-shape 2,17,3,8", "does not fit"),
        ("w.npy --from DHWCN --to FRACTAL_Y", "unknown layout"),
        ("w.npy --from DHWCN --to NCDHW --dtype fp32", "--cast changes values"),
        ("w.npy --from DHWCN --to NCDHW -o w.npy --force", "is the input"),
        ("w.npy --from DHWCN --to NCDHW -o model.npz", "--force"),
        ("w.npy --from DHWCN --to NCDHW -o out.txt", "--container"),
        ("w.npy --from DHWCN --to NCDHW -o no/such/out.npy", "No such file"),
        ("w.npy --from DHWCN --to NCDHW -o - --json", "stdout"),
        ("w.npy --from DHWCN --to NCDHW --threads 0", "at least 1"),
        ("w.npy --from ND --to FRACTAL_ZN_RNN --input-size 4 --hidden-size 4 --c0 32", "only for C0 = 16"),
        ("absent.npy --from ND --to NZ", "cannot read absent.npy"),
        ("model.npz --from ND --to NYUV_A --tensor conv.weight", "no public source"),
        ("model.npz --from NCDHW --to FZ_3D", "nothing to convert"),
        ("model.npz --from NCHW --to FZ --tensor fc.weight", "does not have a rank that fits NCHW"),
        ("model.npz --from NCHW --to FZ --tensor conv.wieght", "did you mean conv.weight"),
        ("model.npz --from NCHW --to FZ -o one.npy", "choose one with --tensor"),
        ("model.npz --from NCHW --to FZ --depthwise torch", "tensor 'conv.weight': --depthwise torch takes [N,1,H,W]"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, line, message):
    cli.refuses(f"convert {line}", saying=message)


def test_the_destinations_groups_say_nothing_of_an_unrecorded_source(cli):
    np.save("p.npy", oracle.pack(MODEL["dw.weight"], "NCHW", "FRACTAL_Z"))
    line = "convert p.npy --to FZ:8 --origin NCHW --origin-shape 8,1,3,3 -o out.npy --from"
    cli.refuses(line, "FZ", saying="FRACTAL_Z:groups=1")
    cli(line, "FZ:1")
    assert_same(np.load("out.npy"), oracle.pack(MODEL["dw.weight"], "NCHW", "FRACTAL_Z", groups=8))


def test_the_shape_of_raw_plain_bytes_is_never_read_in_a_guessed_order(cli):
    kernel = MODEL["conv.weight"]
    kernel.transpose(0, 2, 3, 1).tofile("k.bin")
    line = f"convert k.bin --from NHWC --to NCHW --dtype {kernel.dtype} --origin-shape 8,3,2,2 -o out.npy"
    cli.refuses(line, saying="give --shape")
    cli(line, "--origin", "NCHW")
    assert_same(np.load("out.npy"), kernel)


def test_data_in_the_supposed_padding_gets_a_warning(cli):
    packed = oracle.pack(counting((2, 9), "f4"), "ND", "FRACTAL_NZ", c0=8)
    packed.tofile("p.bin")
    line = "convert p.bin --from NZ --to ND --dtype fp32 --origin-shape 2,9 -q --force"
    assert "padding is not zero" in cli(line).err and not cli(line, "--c0", "8").err
    np.save("flat.npy", packed.ravel())
    cli.refuses("convert flat.npy --from NZ:c0=8 --to ND --origin-shape 2,9", saying="reshape it to 2,1,16,8")


def test_an_earlier_checkpoint_never_stays_beside_the_result(cli):
    cli("convert -o out", FILES / "sharded")
    cli("convert -o out --force", FILES / "sharded")
    cli.refuses("convert model.npz -o out/ --force", saying="holds other weights")


def test_types_among_many_tensors(cli):
    def dtypes(line, saying=""):
        result = cli(f"convert {line} -o out.h5 --force --json").json
        assert saying in " ".join(result["notes"] + result["warnings"])
        return [tensor["out_dtype"] for tensor in result["tensors"]]

    matrix = counting((2, 3), "f2")
    np.savez("unnamed.npz", a=matrix.astype(ml_dtypes.bfloat16), b=matrix)
    assert dtypes("unnamed.npz --dtype bf16 --from ND --to NZ") == ["bfloat16", "float16"]
    np.savez("m.npz", a=matrix.view("u2"), b=matrix, c=matrix.astype("c8"))
    assert dtypes("m.npz --dtype bf16", "are read as bfloat16") == ["bfloat16", "float16", "complex64"]
    assert dtypes("m.npz --cast fp32") == ["uint16", "float32", "complex64"]
    assert dtypes("m.npz --cast fp32 --perm 1,0 --exclude c", "'a': --cast turns its uint16")[0] == "float32"


def test_no_record_drops_the_records_of_copied_tensors_too(cli):
    cli("convert model.npz --from NCHW --to FZ -o packed.h5")
    cli("convert packed.h5 --no-record -o bare.h5")
    assert {tensor.layout for tensor in fmtcli.inspect_file("bare.h5").tensors} == {None}


def test_short_ranks_move_only_with_a_reshape_type(cli):
    np.save("bias.npy", counting((17,)))
    cli.refuses("convert bias.npy --from NCHW --to NC1HWC0", saying="--reshape-type")
    cli.refuses("convert bias.npy --from ND --to NCHW", saying="--reshape-type")
    cli("convert bias.npy --from NCHW --to NC1HWC0 --reshape-type C -o p.npy")
    assert_same(np.load("p.npy"), oracle.pack(counting((1, 17, 1, 1)), "NCHW", "NC1HWC0"))
    cli("convert p.npy --to origin -o back.npy")
    assert_same(np.load("back.npy"), counting((17,)))


@pytest.mark.parametrize(
    ("options", "converted"),
    [
        ("--from NCHW --to FZ", {"conv.weight", "dw.weight"}),
        ("--from ND --to NZ", {"conv.weight", "dw.weight", "fc.weight"}),
        ("--from ND --to NZ --tensor 'fc.*' --tensor dw.weight", {"dw.weight", "fc.weight"}),
        ("--from NCHW --to FZ --exclude 'dw*'", {"conv.weight"}),
        ("--perm 1,0", {"fc.weight"}),
    ],
)
def test_chosen_tensors_are_converted_and_the_others_copied(cli, options, converted):
    assert actions(cli(f"convert model.npz -o out.npz --json {options}")) == converted
    assert actions(cli("convert out.npz --to origin -o back.npz --json")) == converted
    with np.load("out.npz") as out, np.load("back.npz") as back:
        for name, array in MODEL.items():
            assert (out[name].shape != array.shape) == (name in converted)
            assert_same(back[name], array)


def test_an_output_of_one_tensor_gets_the_chosen_one(cli):
    cli("convert model.npz --tensor fc.weight --from ND --to NZ -o fc.npy")
    assert_same(np.load("fc.npy"), oracle.pack(MODEL["fc.weight"], "ND", "FRACTAL_NZ"))


def test_default_names(cli):
    shutil.copy(FILES / "keras3.weights.h5", "k.weights.h5")
    shutil.copytree(FILES / "sharded", "folder")
    assert cli("convert k.weights.h5 --from HWCN --to FZ").out == "k.FRACTAL_Z.weights.h5\n"
    assert cli("convert k.FRACTAL_Z.weights.h5 --to origin").out == "k.FRACTAL_Z.origin.weights.h5\n"
    assert cli("convert folder/ --from ND --to NZ").out == "folder.FRACTAL_NZ\n"
    assert cli("convert w.npy --perm reverse --container h5").out == "w.converted.h5\n"


def test_a_dry_run_lists_each_tensor_and_writes_nothing(cli):
    before = snapshot()
    outcome = cli("convert model.npz --from NCHW --to FZ --dry-run")
    assert [line.split()[0] for line in outcome.out.splitlines()] == ["tensor", *MODEL]
    assert "FRACTAL_Z 4,1,16,16" in outcome.out and "6,736 bytes" in outcome.err and snapshot() == before


RULES = """
[[rule]]
match = "dw.*"
from = "NCHW"
to = "FRACTAL_Z"
depthwise = "torch"

[[rule]]
match = "conv*"
skip = true

[[rule]]
match = "*.weight"
from = "nd"
perm = [1, 0]
to = "nz"

[[rule]]
match = "*embed*"
skip = true
"""


@pytest.mark.parametrize("text", [RULES, "\ufeff" + RULES.replace("\n", "\r\n\r\n").replace("FRACTAL_Z", "fractal_z")])
def test_the_first_rule_that_matches_decides(cli, text):
    Path("rules.toml").write_bytes(text.encode())
    outcome = cli("convert model.npz --rules rules.toml")
    assert outcome.out == "model.converted.npz\n" and "warning: rule 4 ('*embed*') matches nothing" in outcome.err
    with np.load("model.converted.npz") as out:
        assert_same(out["dw.weight"], oracle.pack(MODEL["dw.weight"], "NCHW", "FRACTAL_Z", groups=8))
        assert_same(out["fc.weight"], oracle.pack(MODEL["fc.weight"].T, "ND", "FRACTAL_NZ"))
        assert_same(out["conv.weight"], MODEL["conv.weight"])


def test_a_rule_overrides_the_commands_options_and_inherits_the_others(cli):
    Path("rules.toml").write_text('[[rule]]\nmatch = "fc.weight"\nc0 = 4\n[[rule]]\nmatch = "conv.*"\nto = "ZZ"\n')
    cli("convert model.npz --rules rules.toml --from ND --to NZ --c0 8 -o out.npz")
    with np.load("out.npz") as out:
        assert_same(out["fc.weight"], oracle.pack(MODEL["fc.weight"], "ND", "FRACTAL_NZ", c0=4))
        assert_same(out["conv.weight"], oracle.pack(MODEL["conv.weight"], "ND", "FRACTAL_ZZ", c0=8))


def test_rules_that_do_less_than_they_seem_to(cli):
    rule = '[[rule]]\nmatch = "{}"\nfrom = "NCHW"\nto = "FZ"\n'
    Path("rules.toml").write_text(rule.format("*.weight") + rule.format("dw.*"))
    np.savez("m.npz", **{name: np.ones(array.shape, "f4") for name, array in MODEL.items()})
    warnings = cli("convert m.npz --rules rules.toml --cast fp16 -q").err
    assert "'fc.weight': it does not fit its rule" in warnings and "an earlier rule" in warnings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[rule]]\nmatch = "*"\ngruops = 2', "rule 1: unknown key 'gruops' (did you mean groups?)"),
        ('[[rule]]\nto = "NZ"', "needs `match`"),
        ('[[rule]]\nmatch = "*"', "does nothing"),
        ('[[rule]]\nmatch = "*"\nskip = "false"', "true or false"),
        ('[[rule]]\nmatch = "*"\nto = "NZ"\ngroups = 1.5', "whole number"),
        ('[[rules]]\nmatch = "*"', "unknown key 'rules'"),
        ("[[rule]]\nmatch = *", "line 2"),
        ("", "no rules"),
    ],
)
def test_bad_rules(cli, text, message):
    Path("rules.toml").write_text(text)
    cli.refuses("convert model.npz --rules rules.toml", saying=["rules.toml", message])


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        (np.float32([1 + 2**-11, 1 + 3 * 2**-11, np.inf, 65519]), "fp16", np.float16([1, 1 + 2**-9, np.inf, 65504])),
        (np.float64([1 + 2**-8, 1 + 2**-8 + 2**-40]), "bf16", np.array([1, 1 + 2**-7], ml_dtypes.bfloat16)),
        (np.float32([0.5, 1.5, 2.5, -127.5]), "int8", np.int8([0, 2, 2, -128])),
    ],
)
def test_cast_rounds_once_to_nearest_even(cli, values, dtype, expected):
    np.save("v.npy", values)
    cli(f"convert v.npy --cast {dtype} -o out.npy")
    assert np.load("out.npy").tobytes() == expected.tobytes()
    assert fmtcli.inspect_file("out.npy").tensors[0].dtype == expected.dtype.name


@pytest.mark.parametrize(
    ("value", "dtype"), [(65520.0, "fp16"), (127.5, "int8"), (np.nan, "int32"), (-1, "uint8"), (500.0, "e4m3fn")]
)
def test_cast_refuses_overflow(cli, value, dtype):
    np.save("v.npy", np.array([0, value]))
    cli.refuses(f"convert v.npy --cast {dtype}", saying="overflow")


def test_c0_follows_the_cast(cli):
    np.save("v.npy", counting((2, 33), "f4"))
    cli("convert v.npy --from ND --to NZ --cast int8 -o out.npy --verify")
    assert_same(np.load("out.npy"), oracle.pack(counting((2, 33), "i1"), "ND", "FRACTAL_NZ", c0=32))


@pytest.mark.parametrize("output", ["sum.npy", "sum.bin", "sum.npz", "sum.h5", "sum.safetensors", "sum/"])
def test_add_to_accumulates_across_layouts(cli, output):
    np.save("a.npy", A)
    np.save("b.npy", 10 * A.transpose(2, 3, 1, 0))
    cli(f"convert a.npy --from NCHW --to FZ --groups 2 -o {output}")
    cli(f"convert b.npy --from HWCN --to FZ --groups 2 -o {output} --add-to --verify")
    cli(f"convert {output} --to origin -o total.npy")
    assert_same(np.load("total.npy"), 11 * A)
    cli.refuses(f"convert a.npy --from NCHW --to FZ -o {output} --add-to", saying="cannot be added")
    cli.refuses(
        f"convert a.npy --from NCHW --to FZ --groups 2 --cast fp16 -o {output} --add-to", saying="cannot be added"
    )


def test_add_to_an_unrecorded_file_and_its_refusals(cli):
    np.save("a.npy", np.int8([[100, 1]]))
    np.save("sum.npy", np.int8([[20], [2]]))
    cli("convert a.npy --perm 1,0 -o sum.npy --add-to")
    assert np.load("sum.npy").tolist() == [[120], [3]]
    cli.refuses("convert a.npy --perm 1,0 -o sum.npy --add-to", saying="overflow")
    cli.refuses("convert a.npy --perm 1,0 -o absent.npy --add-to", saying="existing file")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("sign", [1, -1])
def test_add_to_refuses_a_float_sum_that_overflows(cli, dtype, sign):
    for path in ("a.npy", "sum.npy"):
        np.save(path, np.array([1, sign * np.finfo(dtype).max], dtype))
    cli.refuses("convert a.npy -o sum.npy --add-to", saying=f"would overflow {dtype}")


def test_add_to_keeps_an_infinity_that_was_already_there(cli):
    np.save("a.npy", np.float16([np.inf, 1, 2]))
    np.save("sum.npy", np.float16([1, -np.inf, 3]))
    cli("convert a.npy -o sum.npy --add-to")
    assert_same(np.load("sum.npy"), np.float16([np.inf, -np.inf, 5]))


def test_add_to_matches_names_and_types(cli):
    np.save("a.npy", counting((2, 3), "f2"))
    np.save("sum.npy", counting((2, 3)).astype(ml_dtypes.bfloat16))
    cli.refuses("convert a.npy -o sum.npy --add-to", saying="is not float16")
    assert "added to" in cli("convert a.npy -o sum.npy --add-to --cast bf16").err
    assert np.load("sum.npy").view(ml_dtypes.bfloat16).astype(int).tolist() == [[2, 4, 6], [8, 10, 12]]
    np.savez("a.npz", a=A)
    np.savez("b.npz", b=A)
    cli.refuses("convert a.npz -o b.npz --add-to", saying="no tensor 'a'")


def test_add_to_leaves_the_other_tensors_alone(cli):
    np.savez("m.npz", w=A, bias=A[0, 0, 0])
    cli("convert m.npz --from NCHW --to NHWC -o sum.h5")
    cli("convert m.npz --from NCHW --to NHWC -o sum.h5 --add-to")
    cli("convert sum.h5 --to origin -o back.npz")
    with np.load("back.npz") as back:
        assert_same(back["w"], 2 * A)
        assert_same(back["bias"], A[0, 0, 0])


def test_the_python_functions():
    result = fmtcli.convert_file(Path("w.npy"), src="DHWCN", dst="FRACTAL_Z_3D", groups=4)
    assert (result.output, result.tensors[0].src, result.tensors[0].out_shape) == (
        "w.FRACTAL_Z_3D.npy",
        "DHWCN",
        (36, 1, 16, 16),
    )
    assert fmtcli.diff_files("w.npy", result.output).equal
    assert fmtcli.inspect_file(result.output, check_padding=True).padding_is_zero
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.output = ""
    with pytest.raises(ValueError, match="origin") as caught:
        fmtcli.convert(np.zeros((1, 1, 16, 16)), "NZ", "ND")
    assert caught.type is fmtcli.FmtError


@pytest.mark.parametrize(
    "dtype", [">f4", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, bool, "U2", [("a", "u1"), ("b", "f4")]]
)
def test_convert_keeps_any_dtype(dtype):
    array = counting((3, 20), "u1").astype(dtype)
    assert_same(fmtcli.convert(array, "ND", "NZ", c0=16), oracle.pack(array, "ND", "FRACTAL_NZ"))


def test_scalars_and_empty_arrays():
    assert_same(fmtcli.convert(np.float32(3), "ND", "NZ"), np.array(3, "f4"))
    assert fmtcli.convert(np.zeros((0, 3, 4, 5)), "NCHW", "NC1HWC0").shape == (0, 1, 4, 5, 16)
