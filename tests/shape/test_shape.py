"""shape, locate and layouts, as users type them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import process

import fmtcli

TO_5HD = "shape --origin NCHW --dst NC1HWC0"


@pytest.mark.parametrize(
    "dims",
    [
        "1,3,224,224",
        "1x3x224x224",
        "[1, 3, 224, 224]",
        "(1, 3, 224, 224)",
        "1 3 224 224",
        '"1","3","224","224"',
        "1\uff0c3\uff0c224\uff0c224",
        "torch.Size([1, 3, 224, 224])",
    ],
)
def test_shapes_as_people_paste_them(cli, dims):
    assert cli(TO_5HD, dims).out == "1,1,224,224,16\n"


def test_unknown_sizes_and_many_shapes(cli):
    assert cli(TO_5HD, "-1,3,8,8", "?,-1,8,8", "-1x17x1x1").out == "-1,1,8,8,16\n-1,-1,8,8,16\n-1,2,1,1,16\n"


def test_shapes_from_stdin_with_a_byte_order_mark_crlf_and_blank_lines():
    done = process(*TO_5HD.lower().split(), "-q", "-", input=b"\xef\xbb\xbf1,3,8,8\r\n\r\n [2, 17, 4, 4] # two\r\n")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"1,1,8,8,16\n2,2,4,4,16\n", b"")
    for damaged in (b"1,,3", b"1,3,8,", b"#REF!,3,8,8"):
        assert b"line 2" in process(*TO_5HD.split(), "-", input=b"1,3,8,8\n" + damaged).stderr


@pytest.mark.parametrize("name", ["fz:32", "8196", "ACL_FORMAT_FRACTAL_Z:groups=32", "FORMAT_FRACTAL_Z:32", "FracZ:32"])
def test_spellings_of_a_grouped_layout(name):
    assert fmtcli.infer_shape((3, 3, 4, 128), "hwio", name) == (72, 1, 16, 16)


@pytest.mark.parametrize(
    ("options", "shape", "size"),
    [
        ("--dtype int8", [2, 2, 16, 32], 2048),
        ("--dtype DT_INT4", [1, 2, 16, 64], 1024),
        ("--dtype fp32", [3, 2, 16, 16], 6144),
        ("--dtype fp32 --soc Ascend950", [5, 2, 16, 8], 5120),
        ("--dtype fp32 --soc ascend910b4 --c0 4 --m0 1", [10, 17, 1, 4], 2720),
    ],
)
def test_c0_by_dtype_and_chip(cli, options, shape, size):
    report = cli(f"shape --origin ND --dst 29 17,40 --json {options}").json
    assert (report["out_shape"], report["bytes"]) == (shape, size)


@pytest.mark.parametrize(
    ("dtype", "on_950", "on_910b"),
    [("float8_e4m3fn", 32, 16), ("hifloat8", 32, 16), ("float4_e2m1", 64, 16), ("int32", 8, 16), ("int8", 32, 32)],
)
@pytest.mark.filterwarnings("ignore:C0 is 16")
def test_ascend950_has_c0s_of_its_own(dtype, on_950, on_910b):
    for soc, c0 in (("Ascend950PR", on_950), ("Ascend910B3", on_910b)):
        assert fmtcli.infer_shape((16, 64), "ND", "NZ", dtype=dtype, soc=soc) == (64 // c0, 1, 16, c0)


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("end", [b"\n", b"\r\n\r\n"])
def test_a_platform_file(cli, start, end):
    Path("chip.ini").write_bytes(
        start + end.join([b"[DtypeMKN]", b"Default=16,16,16", b"DT_FLOAT = 1,8,16", b"[Other]", b"x"])
    )
    outcome = cli("shape --origin ND --dst NZ 3,9 --dtype float32 --soc chip.ini")
    assert outcome.out == "2,3,1,8\n" and "where the default is 16" in outcome.err


def test_json_has_every_key(cli):
    report = cli("shape --origin NCHW --dst FRACTAL_Z --groups 4 32,8,3,3 --json").json
    wanted = {
        "origin": "NCHW",
        "dst": "FRACTAL_Z",
        "dtype": "float16",
        "shape": [32, 8, 3, 3],
        "expanded": [32, 8, 3, 3],
    }
    wanted |= {"out_shape": [18, 1, 16, 16], "c0": 16, "groups": 4, "enlarge": 2, "bytes": 9216, "padding_bytes": 4608}
    assert report.items() >= (wanted | {"aligned": None, "notes": []}).items()


def test_explain_fills_in_the_formula_and_blames_the_axis(cli):
    out = cli(TO_5HD, "--explain", "1,3,224,224").out
    assert "[1, ceil(3/16), 224, 224, 16]" in out and "C is padded from 3 to 16: 5.33" in out and "1,16,1,1" in out


@pytest.mark.parametrize(
    ("line", "note"),
    [
        ("--origin ND --dst NC1HWC0 1,3,4,4", "read as NCHW"),
        ("--origin ND --dst FZ 20,30", "transpose of a PyTorch Linear"),
        ("--origin NCHW --dst NC1HWC0 17", "default reshape type C"),
        ("--origin NCHW --dst NHWC --c0 8 1,2,3,4", "--c0 is ignored"),
        ("--origin NCHW --perm 0,2,3,1 2,3,4", "MindSpore"),
        ("--origin HWCN --dst C1HWNCoC0 3,3,20,2", "GE's shape engine gives 2,3,3,1,16,16"),
    ],
)
def test_what_is_assumed_gets_a_note(cli, line, note):
    assert note in cli(f"shape {line}").err
    assert not cli(f"shape -q {line}").err


def test_perm_carries_the_label(cli):
    assert (
        cli("shape --origin NCHW --perm 0,2,3,1 1,3,8,9 --json").json.items()
        >= {"dst": "NHWC", "out_shape": [1, 8, 9, 3]}.items()
    )
    assert cli("shape --perm reverse 2,3,4").out == "4,3,2\n"
    assert cli("shape --origin NCHW --perm 0,2,3,1 --dst NZ 1,3,8,9").out == "1,8,1,1,16,16\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("NCHW --dst FRACTAL_ZX 1,1,1,1", "did you mean FRACTAL_Z"),
        ("NCHW --dst 77 1,1,1,1", "unknown layout number 77"),
        ("NZ --dst ND 1,1,16,16", "an origin is a plain layout"),
        ("NCHW --dst NC1HWC0 1 3 224 224", "use commas: 1,3,224,224"),
        ("NCHW --dst NC1HWC0 1, 3, 224, 224", "put it in quotes"),
        ("NCHW --dst NC1HWC0 1,-2,3,4", "-2 is not a size"),
        ("NCHW --dst NC1HWC0 1,2,3,4,5", "NCHW has 4 axes"),
        ("NCHW --dst NC1HWC0 --typo 1,2,3,4", "--typo"),
        ("ND --dst NC1HWC0 1,2,3", "needs named axes"),
        ("NCDHW --dst NC1HWC0 1,2,3,4,5", "D must be 1, not 3"),
        ("NCDHW --dst NCHW 1,2,-1,4,5", "D must be 1"),
        ("NCHW --dst C1HWC0 8,2,3,3", "requires C = 1"),
        ("NCHW --dst FRACTAL_Z_C04 8,5,3,3", "requires C <= 4"),
        ("ND --dst ZZ 8", "needs rank 2 or more"),
        ("ND --dst NYUV_A 8,8", "needs rank 3 or 4"),
        ("NCHW --dst FZ --groups 3 8,2,3,3", "3 groups do not divide N = 8"),
        ("NCHW --dst FZ --groups 0 8,2,3,3", "at least 1"),
        ("NCHW --dst FZ:2 --groups 4 8,2,3,3", "contradicts"),
        ("ND --dst FZ --groups 2 8,2", "without groups"),
        ("NCHW --dst NC1HWC0 --groups 2 8,2,3,3", "only FRACTAL_Z and FRACTAL_Z_3D take groups"),
        ("NCHW --dst NC1HWC0_C04 --c0 16 8,2,3,3", "always has C0 = 4"),
        ("ND --dst NZ_C0_8 --c0 16 8,2", "always has C0 = 8"),
        ("ND --dst NZ --c0 4096 8,2", "past the limit of 1024"),
        ("ND --dst FRACTAL_ZN_RNN 8,8", "give --hidden-size"),
        ("ND --dst FRACTAL_ZN_RNN --hidden-size 4 8,8", "give --input-size"),
        ("ND --dst FRACTAL_ZN_RNN --hidden-size 4 --input-size 3 9,8", "neither the input size"),
        ("ND --dst ND_RNN_BIAS --hidden-size 3 8", "does not divide the last axis"),
        ("HWCN --dst FRACTAL_ZN_LSTM 2,1,8,8", "requires H = 1"),
        ("HWCN --dst FRACTAL_ZN_LSTM 1,2,8,8", "requires W = 1"),
        ("HWCN --dst FRACTAL_ZN_LSTM 1,1,8,6", "not divisible by 4"),
        ("HWCN --dst FRACTAL_ZN_LSTM 1,1,2,8", "leaves no input size"),
        ("ND --dst NZ 9223372036854775807,1", "overflows"),
        ("ND --dst ND 4294967296,4294967296", "overflows"),
        ("ND --dst ND " + ",".join("1" * 33), "past the limit of 32"),
        ("NCHW --dst NC1HWC0 --reshape-type HC 2,3", "in that order"),
        ("NCHW --dst NC1HWC0 --reshape-type CHW 2,3", "names 3 axes"),
        ("NCHW --perm 0,1,1,2 1,2,3,4", "axis 1 is repeated"),
        ("NCHW --perm 0,1,2,4 1,2,3,4", "out of range"),
        ("NCHW --perm 1,0 1,2,3,4", "has 2 axes"),
        ("ND --dst NZ --soc Ascend123 2,3", "unknown chip"),
        ("ND --dst NZ --dtype flaot16 2,3", "did you mean float16"),
    ],
)
def test_refusals_name_their_cause(cli, line, message):
    cli.refuses(f"shape --origin {line}", saying=message)


def test_locate_both_ways(cli):
    line = "locate --origin NCHW --dst FRACTAL_Z 32,20,3,3"
    expected = "packed index  9,0,3,1\noffset        4657\nbyte offset   9314\n"
    assert cli(line, "--index", "3,17,0,0").out == expected
    assert cli(line, "--offset", "4657").out == "3,17,0,0\n"
    assert cli(line, "--offset", hex(4660)).out == "padding\n"
    assert cli(line, "--json", "--offset", "4660").json == {
        "index": None,
        "packed_index": [9, 0, 3, 4],
        "offset": 4660,
        "byte_offset": 9320,
    }
    cli.refuses(line, "--index", "3,20,0,0", saying="outside the shape")
    cli.refuses(line, "--offset", "9216", saying="outside the packed tensor")
    cli.refuses(line, saying="--index or --offset")


@pytest.mark.parametrize(("dtype", "byte_offset"), [("uint1", 1), ("int2", 3), ("int4", 6), ("int8", 13), ("fp32", 52)])
def test_the_byte_offset_is_that_of_the_byte_that_holds_the_element(dtype, byte_offset):
    for place in ({"index": (0, 13)}, {"offset": 13}):
        found = fmtcli.locate((2, 20), "ND", "NZ", dtype=dtype, **place)
        assert (found.offset, found.byte_offset) == (13, byte_offset)


@pytest.mark.parametrize("layout", fmtcli.list_layouts(), ids=lambda layout: layout.name)
def test_each_layout_is_listed_and_drawn_within_80_columns(cli, layout, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    listing, page = cli("layouts").out, cli("layouts", layout.name).out
    assert f"  {layout.name}" + ("" if layout.number is None else f" ({layout.number})") in listing
    assert ("+--" in page) == layout.converts
    assert max(map(len, (listing + page).splitlines())) <= 80


def test_the_picture_shows_the_group_diagonal(cli):
    rows = [line.split("|")[1].split() for line in cli("layouts FRACTAL_Z").out.splitlines() if line.startswith("|")]
    assert rows[0] == ["1", "3", *"......"] and rows[2] == [*"..", "9", "11", *"...."]


def test_shape_imports_neither_numpy_nor_h5py():
    script = (
        f"import sys, fmtcli.cli.main as m; m.run({[*TO_5HD.split(), '--explain', '1,3,8,8']}); import fmtcli, json; "
    )
    script += "fmtcli.infer_shape([2], 'ND', 'NZ'); print(json.dumps(list(sys.modules)))"
    modules = json.loads(
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.splitlines()[-1]
    )
    assert "fmtcli.layouts.table" in modules and not {"numpy", "h5py", "ml_dtypes"} & set(modules)


def test_a_picture_takes_the_layout_options(cli):
    assert "NCHW 32,2,1,2, c0=8, groups=32 is stored as 16,1,16,8" in cli("layouts FZ:32").out
    assert "c0=32, m0=16" in cli("layouts NZ --dtype int8").out
    cli.refuses("layouts FZ --groups 100000", saying="fewer groups")
