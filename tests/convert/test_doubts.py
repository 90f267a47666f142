"""Options that could give a wrong tensor are refused, and the advice of each refusal gives the right one."""

import numpy as np
import oracle
import pytest
from support import assert_same, counting, noise

import fmtcli
from fmtcli import FmtError

WEIGHT = counting((32, 8, 3, 3))
IMAGE = counting((1, 20, 4, 4))


@pytest.mark.parametrize("name", ["p.npy", "p.bin"])
@pytest.mark.parametrize("command", ["convert --to NCHW -o out.npy", "show", "inspect --stats"])
def test_forgotten_groups_are_named(cli, command, name):
    packed = oracle.pack(WEIGHT, "NCHW", "FRACTAL_Z", groups=2)
    np.save("p.npy", packed)
    packed.tofile("p.bin")
    line = f"{command} {name} --from FZ --origin-shape 32,8,3,3 --dtype fp16"
    cli.refuses(line, saying=["give --groups 2, or --groups 1 if"])
    assert "padding is not zero" not in cli(line, "--groups", 2).err
    if "out.npy" in line:
        assert_same(np.load("out.npy"), WEIGHT)
    assert "note: its padding is not zero" in cli(line.replace("out.npy", "other.npy"), "--groups", 1).err


def test_forgotten_groups_in_conv_load_and_arrays(cli):
    np.save("p.npy", packed := oracle.pack(WEIGHT, "NCHW", "FRACTAL_Z", groups=2))
    np.save("x.npy", counting((1, 8, 4, 4)))
    cli.refuses("conv x.npy p.npy --weight-layout FZ --weight-shape 32,8,3,3 -o y.npy", saying="--groups 2")
    for read in (
        lambda **more: fmtcli.load("p.npy", src="FZ", origin_shape=WEIGHT.shape, **more),
        lambda **more: fmtcli.convert(np.asfortranarray(packed), "FZ", "NCHW", origin_shape=WEIGHT.shape, **more),
    ):
        with pytest.raises(FmtError, match="give groups=2"):
            read()
        assert_same(read(groups=2), WEIGHT)


def test_forgotten_groups_of_4_bit_elements(cli):
    codes = noise((32, 8, 3, 3), "u1") % 15 + 1
    packed = fmtcli.convert(codes, "NCHW", "FZ", groups=2, cast="uint4")
    packed.tofile("p.bin")
    cli.refuses("show p.bin --from FZ --origin-shape 32,8,3,3 --dtype uint4", saying="--groups 2")
    with pytest.raises(FmtError, match="give groups=2"):
        fmtcli.convert(packed, "FZ", "NCHW", origin_shape=codes.shape, dtype="uint4")


def test_groups_and_c0_may_both_be_missing(cli):
    oracle.pack(weight := counting((16, 5, 1, 2)), "NCHW", "FRACTAL_Z", groups=2, c0=8).tofile("w.bin")
    line = "convert w.bin --from FZ --to NCHW --origin-shape 16,5,1,2 --dtype fp16 -o out.npy"
    cli.refuses(line, saying="give --c0 8 --groups 2,")
    cli(f"{line} --c0 8 --groups 2")
    assert_same(np.load("out.npy"), weight)


def test_another_c0_is_named_as_the_sources_where_the_destination_has_one(cli):
    oracle.pack(IMAGE, "NCHW", "NC1HWC0", c0=32).tofile("x.bin")
    line = "convert x.bin --dtype fp16 --origin-shape 1,20,4,4 -o out.npy"
    cli.refuses(line, "--from=5HD", "--to=NCHW", saying="give --c0 32, or --c0 16 if")
    cli.refuses(line, "--from=5HD", "--to=FZ", saying="give --from NC1HWC0:c0=32")
    cli(line, "--from=NC1HWC0:c0=32", "--to=FZ")
    assert_same(np.load("out.npy"), oracle.pack(IMAGE, "NCHW", "FRACTAL_Z"))


@pytest.mark.parametrize(("layout", "array"), [("NC1HWC0", IMAGE), ("FRACTAL_Z", WEIGHT)])
def test_a_buffer_from_a_device_may_have_garbage_in_its_padding(cli, layout, array):
    packed = oracle.pack(array, "NCHW", layout)
    packed[packed == 0] = 77
    packed.tofile("x.bin")
    shape = ",".join(map(str, array.shape))
    said = cli(f"convert x.bin --from {layout} --to NCHW --dtype fp16 --origin-shape {shape} --strict -o out.npy").err
    assert "note: its padding is not zero" in said
    assert_same(np.load("out.npy"), array)
    assert_same(fmtcli.convert(packed.ravel(), layout, "NCHW", origin_shape=shape), array)


@pytest.mark.parametrize(("c0", "advice"), [(8, "--c0=8"), (8, "--soc=Ascend950"), (16, "--c0=16")])
def test_raw_float32_that_fits_two_c0s_needs_one(cli, c0, advice):
    np.save("m.npy", matrix := counting((32, 32), "f4"))
    (packed := oracle.pack(matrix, "ND", "FRACTAL_NZ", c0=c0)).tofile("m.bin")
    described = "m.bin --from NZ --dtype fp32 --origin-shape 32,32"
    for command in ("convert --to ND -o out.npy", "show", "inspect --stats"):
        cli.refuses(f"{command} {described}", saying=["--c0 8 or --c0 16", "--soc"])
    with pytest.raises(FmtError, match="c0=8 or c0=16"):
        fmtcli.convert(packed.ravel(), "NZ", "ND", origin_shape=(32, 32))
    cli(f"convert {described} --to ND -o out.npy", advice)
    assert_same(np.load("out.npy"), matrix)
    cli("diff m.npy m.bin --b-layout NZ", status=int(c0 == 8))


def test_a_c0_that_the_stored_shape_contradicts_is_refused(cli):
    np.save("p.npy", oracle.pack(IMAGE, "NCHW", "NC1HWC0", c0=8))
    line = "convert p.npy --from 5HD --to NCHW --origin-shape 1,20,4,4 -o out.npy"
    cli.refuses(line, "--c0=16", saying=["shows C0 = 8, not 16", "leave C0 out"])
    cli(line)
    assert_same(np.load("out.npy"), IMAGE)


def test_a_shape_in_the_usual_order_is_recognised(cli):
    oracle.pack(IMAGE, "NCHW", "NC1HWC0").tofile("x.bin")
    line = "convert x.bin --from 5HD --to NHWC --dtype fp16 --origin-shape 1,20,4,4 -o out.npy"
    cli.refuses(line, saying="give --origin NCHW")
    cli(line, "--origin=NCHW")
    assert_same(np.load("out.npy"), IMAGE.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("given", ["--from ND", "--step [:]", "--from ND --perm 0,1,3,2"])
@pytest.mark.parametrize("dst", ["NC1HWC0", "NHWC", "nChw16c"])
def test_four_axes_without_names_are_not_taken_for_nchw(cli, given, dst):
    np.save("x.npy", IMAGE)
    cli.refuses(f"convert x.npy {given} --to {dst}", saying="--from NCHW or --from NHWC")
    with pytest.raises(FmtError, match='src="NCHW"'):
        fmtcli.convert(IMAGE, "ND", dst)


def test_the_advice_for_axes_without_names_works(cli):
    np.save("x.npy", IMAGE)
    cli("convert x.npy --from ND --to NZ -o recorded.npy")
    cli("convert x.npy --from ND --to NZ -o bare.npy --no-record")
    for line, advice in {
        "recorded.npy": "--step 'n c h w -> n c h w'",
        "bare.npy --from NZ --origin-shape 1,20,4,4": "--origin NCHW",
        "x.npy --step [:]": "--from NCHW",
    }.items():
        cli.refuses(f"convert {line} --to 5HD -f -o out.npy", saying=advice)
        cli(f"convert {line} --to 5HD -f -o out.npy {advice}")
        assert_same(np.load("out.npy"), oracle.pack(IMAGE, "NCHW", "NC1HWC0"))
    np.save("volume.npy", IMAGE[None])
    cli.refuses("convert volume.npy --from ND --to NDHWC", saying="--from NCDHW")
    assert cli("shape --origin ND --dst 5HD 1,20,4,4").out == "1,2,4,4,16\n"


@pytest.mark.parametrize("command", ["convert x.npy", "shape 1,20,4,4", "locate 1,20,4,4 --offset 0"])
def test_a_perm_that_the_names_undo_is_refused(cli, command):
    np.save("x.npy", IMAGE)
    cli.refuses(f"{command} --from NCHW --perm 0,2,3,1 --to 5HD", saying="--perm changes nothing")
    cli(f"{command} --from NCHW --perm 0,1,2,3 --to 5HD")
    cli(f"{command} --from NCHW --perm 0,2,3,1 --to NHWC")


def test_perm_is_typed_where_it_runs(cli):
    np.save("x.npy", matrix := counting((3, 5)))
    cli.refuses("convert x.npy --perm 1,0 --step [:2] -o y.npy", saying="type it last")
    cli.refuses("shape 3,5 --step [:2] --perm 1,0 --step [:1]", saying="type it last")
    cli("convert x.npy --step [:2] --perm 1,0 -o y.npy")
    assert_same(np.load("y.npy"), matrix[:2].T)


def test_groups_do_not_outlast_a_step_that_changes_the_channels(cli):
    np.save("w.npy", WEIGHT)
    cli("convert w.npy --from NCHW --to FZ --groups 4 -o p.npy")
    for step in ("[:16]", "[:, :4]", "[::-1]", "[[8:, :8]]"):
        cli.refuses("convert p.npy --to FZ -o out.npy --step", step, saying="--to FRACTAL_Z:groups=N")
    cli.refuses("convert p.npy --groups 4 --to FZ -o out.npy --step [:16]", saying="--from FRACTAL_Z:groups=4")
    cli("convert p.npy --from FRACTAL_Z:groups=4 --to FRACTAL_Z:groups=2 -o out.npy --step [:16]")
    assert_same(np.load("out.npy"), oracle.pack(WEIGHT[:16], "NCHW", "FRACTAL_Z", groups=2))
    assert "no longer says" in cli("convert p.npy --to NCHW -o half.npy --step [:16]").err
    assert fmtcli.inspect_file("half.npy").tensors[0].groups is None


@pytest.mark.parametrize(
    ("step", "moved"), [("[..., ::-1, ::-1]", WEIGHT[..., ::-1, ::-1]), ("n c h w -> h w c n", WEIGHT)]
)
def test_a_step_that_leaves_the_channels_keeps_the_groups_in_silence(cli, step, moved):
    np.save("w.npy", WEIGHT)
    cli("convert w.npy --from NCHW --to FZ --groups 4 -o p.npy")
    assert not cli("convert p.npy --to FZ --strict -q -o out.npy --step", step).err
    assert_same(np.load("out.npy"), oracle.pack(moved, "NCHW", "FRACTAL_Z", groups=4))


@pytest.mark.parametrize(
    ("stored", "line", "c0"),
    [("u1", "--dtype float8_e5m2 --soc Ascend950 --to NZ", 32), ("f4", "--soc Ascend910B --to FZ", 8)],
)
def test_data_never_gets_a_c0_that_the_chips_kernels_do_not_use(cli, stored, line, c0):
    np.save("w.npy", np.ones((16, 16, 3, 3), stored))
    cli.refuses(f"convert w.npy --from NCHW {line} -o p.npy", saying=f"--c0 {c0}")
    cli(f"convert w.npy --from NCHW {line} -o p.npy --c0 {c0}")
    assert np.load("p.npy").shape[-1] == c0
    shown = cli(f"shape 16,16,3,3 --from NCHW {line}", *(["--dtype=fp32"] if stored == "f4" else []))
    assert shown.out.endswith(",16\n") and f"--c0 {c0}" in shown.err


def test_the_summary_says_that_newer_chips_have_another_c0_for_float32(cli):
    np.save("m.npy", counting((4, 4), "f4"))
    assert "newer chips use 8" in cli("convert m.npy --from ND --to NZ").err


def test_dtype_does_not_rename_floats(cli):
    np.save("w.npy", array := np.float16([1, 2, 3]))
    for command in ("convert w.npy -o out.npy", "show w.npy", "inspect w.npy --stats"):
        cli.refuses(f"{command} --dtype bf16", saying=["--cast bfloat16", "--ignore-record"])
    cli.refuses("convert w.npy --dtype int16 -o out.npy", saying="--cast int16")
    cli("convert w.npy --dtype bf16 --ignore-record -o out.safetensors")
    assert fmtcli.load("out.safetensors").tobytes() == array.tobytes()
    with pytest.raises(FmtError, match="a view of the array as integers"):
        fmtcli.convert(array, "ND", dtype="bf16", cast="float32")
    expected = (array.view("u2").astype("u4") << 16).view("f4")
    assert_same(fmtcli.convert(array.view("u2"), "ND", dtype="bf16", cast="float32"), expected)


def test_the_codes_of_gptq_are_not_read_as_signed():
    words = fmtcli.convert(values := counting((8, 2), "i1") - 9, "KN", "GPTQ", cast="int4")
    given = {"dtype": "int4", "origin_shape": (8, 2), "cast": "int8"}
    with pytest.raises(FmtError, match='dtype="uint4b8"') as refusal:
        fmtcli.convert(words, "GPTQ", "KN", **given)
    assert_same(fmtcli.convert(words, str(refusal.value).split('"')[-2], "KN", **given), values)


@pytest.mark.parametrize("idle", [{"m0": 32}, {"origin": "NHWC"}, {"holder": "int32"}, {"hidden_size": 4}])
def test_an_array_takes_no_option_that_acts_on_nothing(idle):
    with pytest.raises(FmtError, match=f"{next(iter(idle))} acts on no tensor"):
        fmtcli.convert(WEIGHT, "NCHW", "FZ", **idle)


def test_options_may_state_what_is_so():
    true = {"perm": (0, 1, 2, 3), "cast": "fp16", "dtype": "fp16", "groups": 1, "origin": "NCHW", "soc": "Ascend950"}
    assert_same(fmtcli.convert(WEIGHT, "NCHW", "HWCN", reshape_type="NCHW", **true), WEIGHT.transpose(2, 3, 1, 0))


def test_an_option_is_repeated_only_with_an_equal_value(cli):
    line = "shape --origin ND --dst NZ --dtype fp16 3,5 -q"
    cli.refuses(line, "--dtype", "int8", saying="--dtype is given as 'fp16' and as 'int8'")
    assert cli(line, "--dtype", "float16", "--to", "29", "-q") == (0, "1,1,16,16\n", "")
    cli.refuses("conv x w -o a.npy -o b.npy", saying="give only one")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("diff a b --from NZ", "give --a-layout or --b-layout"),
        ("convert a --src NZ", "give --from"),
        ("convert a --origin_shape=1,2", "give --origin-shape"),
        ("shape 1 --soc A2", "--soc Ascend910B"),
        ("shape 1 --soc 'Atlas 800T A3'", "--soc Ascend910_93"),
        ("shape 1 --soc '300I Duo'", "--soc Ascend310P"),
        ("shape 1 --soc '200I DK A2'", "--soc Ascend310B"),
    ],
)
def test_another_name_leads_to_the_right_one(cli, line, words):
    cli.refuses(line, saying=words)
    if "--soc" in words:
        cli(f"shape 1,1 --origin ND --dst NZ {words}")


@pytest.mark.parametrize("prefix", ["ge::FORMAT_", "ge::Format::FORMAT_", "aclFormat::ACL_FORMAT_"])
def test_layouts_as_cpp_spells_them(prefix):
    assert fmtcli.infer_shape((3, 20), f"{prefix}ND", f"{prefix}FRACTAL_NZ:c0=8") == (3, 1, 16, 8)
