"""4-bit elements in each command, with steps, and in files that are only read."""

import re
from pathlib import Path

import numpy as np
import oracle
import pytest
from safetensors.numpy import load_file, save_file
from support import DATA, assert_same, noise

import fmtcli

VALUES = noise((17, 33), "i1") >> 4


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    np.save("q.npy", VALUES)
    fmtcli.convert_file("q.npy", "nz.npy", "ND", "NZ", cast="int4")


def test_shape_gives_the_held_shape(cli):
    found = cli("shape --origin ND --dst ND --dtype int4 17,33 --json").json
    assert (found["bytes"], found["holder"], found["held_shape"]) == (281, "uint8", [17, 17])
    assert cli("shape --origin KN --dst MARLIN --dtype uint4 --json 256,-1").json["held_shape"] == [16, -1]
    assert "1,2,16,8 int32" in cli("shape --origin ND --dst NZ --dtype int4 --holder int32 17,33").err


@pytest.mark.parametrize(("dst", "holder"), [("ND", "uint8"), ("ND", "int32"), ("NZ", "int8"), ("AWQ", None)])
def test_locate_finds_the_bits(dst, holder):
    origin = "KN" if dst == "AWQ" else "ND"
    stored = fmtcli.convert(VALUES, origin, dst, cast="int4", holder=holder).tobytes()
    for index in np.ndindex(VALUES.shape):
        place = fmtcli.locate(VALUES.shape, origin, dst, index=index, dtype="int4", holder=holder)
        assert stored[place.byte_offset] >> place.bit & 15 == VALUES[index] & 15


def test_the_summary_names_the_holder(cli):
    assert re.search(r"held as +17,5 int32", cli("convert nz.npy --to ND --holder int32").err)


def test_diff_finds_one_nibble(cli):
    cli("diff q.npy nz.npy --atol 0")
    words = oracle.in_words(VALUES, 4, "int32")
    words[3, 1] ^= 1 << 12
    np.save("words.npy", words)
    cli("convert words.npy --dtype int4 --shape 17,33 -o changed.npy")
    (found,) = cli("diff nz.npy changed.npy --json", status=1).json["tensors"]
    assert (found["mismatches"], found["first_index"]) == (1, [3, 11])


def test_inspect_finds_a_nibble_in_the_padding(cli):
    cli("inspect nz.npy --check-padding")
    words = np.load("nz.npy")
    words[0, 0, 0, 16] |= 0x10
    np.save("dirty.npy", words)
    line = "inspect dirty.npy --check-padding --json --from NZ --dtype int4 --origin-shape 17,33"
    (found,) = cli(line, status=1).json["tensors"]
    assert (found["nonzero_padding"], found["first_nonzero_offset"]) == (1, 33)


@pytest.mark.parametrize("index", ["[1:, 1::2]", "[:, ::-1]", "[3:9, 2:30]", "[5]"])
def test_a_slice_may_begin_inside_a_byte(cli, index):
    Path("rules.toml").write_text(f'[[rule]]\nmatch = "*"\nsteps = ["{index}"]\nto = "ND"')
    cli("convert nz.npy --rules rules.toml --verify -o out.npy")
    assert_same(np.load("out.npy"), oracle.in_words(eval("VALUES" + index), 4))


def test_a_split_and_a_concat_inside_a_byte(cli):
    Path("split.toml").write_text('[[rule]]\nmatch = "*"\nsplit = ["a", "b"]\naxis = 1\nsizes = [13, 20]\nto = "ND"')
    cli("convert nz.npy --rules split.toml --verify -o parts.safetensors")
    parts = load_file("parts.safetensors")
    assert_same(parts["a"], oracle.in_words(VALUES[:, :13], 4))
    assert_same(parts["b"], oracle.in_words(VALUES[:, 13:], 4))
    Path("join.toml").write_text('[[rule]]\nconcat = ["b", "a"]\naxis = 1\nrename = "c"\nto = "NZ"\ncast = "uint4b8"')
    cli("convert parts.safetensors --rules join.toml --holder int32 --verify -o joined.npy")
    codes = oracle.pack(np.roll(VALUES, -13, axis=1) + 8, "ND", "FRACTAL_NZ", c0=64)
    assert_same(np.load("joined.npy"), oracle.in_words(codes, 4, "int32"))


@pytest.mark.parametrize("name", ["int4", "uint4b8"])
def test_a_grouped_weight_convolves_as_its_values_do(cli, name):
    np.save("x.npy", noise((1, 6, 4, 4), "i1"))
    np.save("w.npy", noise((4, 3, 2, 2), "i1") >> 4)
    cli(f"convert w.npy --from NCHW --to FRACTAL_Z --groups 2 --cast {name} --verify -o packed.npy")
    cli("conv x.npy w.npy --groups 2 -o expected.npy")
    cli("conv x.npy packed.npy -o found.npy")
    assert_same(np.load("found.npy"), np.load("expected.npy"))


@pytest.mark.parametrize("field", ["raw", "typed"])
def test_onnx_packs_across_the_ends_of_rows(cli, field):
    cli(f"convert --tensor {field}.INT4 --cast int8 --perm 1,0 --verify -o x.npy", DATA / "models" / "dtypes.onnx")
    assert_same(np.load("x.npy"), np.arange(-7, 8, dtype=np.int8).reshape(3, 5).T)


def test_saved_shapes_with_merged_axes(cli):
    words = np.load("nz.npy")
    for shape in [(-1,), (1, 1, 32, 32), (1, 2, 512)]:
        np.save("merged.npy", words.reshape(shape))
        reading = "convert merged.npy --from NZ --dtype int4 --origin-shape 17,33 --verify -f"
        cli(f"{reading} --to ND --cast int8 -o back.npy")
        assert_same(np.load("back.npy"), VALUES)
        cli(f"{reading} -o described.npy")
        assert np.load("described.npy").tobytes() == words.tobytes()


def test_the_layouts_of_quantisers_need_four_bits_and_named_axes(cli):
    cli("convert q.npy --from KN --to GPTQ --cast int4 -o gptq.npy")
    np.save("bare.npy", np.load("gptq.npy"))
    cli.refuses("convert q.npy --from KN --to GPTQ", saying="GPTQ holds 4-bit elements, not int8")
    cli.refuses("convert q.npy --from ND --to AWQ --cast int4", saying="KN or NK")
    cli.refuses("convert gptq.npy --cast int8", saying="give --to as well")
    cli.refuses("convert bare.npy --from GPTQ --to KN --origin-shape whole", saying="give --dtype")


def test_the_stored_codes_of_gptq_and_awq_are_repacked(cli):
    Path("gptq").mkdir()
    save_file({"a.qweight": oracle.quantised("GPTQ", VALUES[:16] + 8)}, "gptq/model.safetensors")
    np.save("awq.npy", oracle.quantised("AWQ", VALUES[:16, :32] + 8))
    to_nz = "--origin KN --origin-shape whole --dtype uint4b8 --cast int4 --to NZ"
    from_gptq = cli(f"convert gptq/ --tensor '*.qweight' --from GPTQ {to_nz}").out.strip()
    awq_codes = cli("convert awq.npy --from AWQ --origin-shape whole --dtype uint4 --cast int8 --to KN").out.strip()
    from_awq = cli(f"convert awq.npy --from AWQ {to_nz}").out.strip()
    expected = oracle.in_words(oracle.pack(VALUES[:16], "ND", "FRACTAL_NZ", c0=64), 4, "int32")
    assert_same(load_file(f"{from_gptq}/model.safetensors")["a.qweight"], expected)
    assert_same(np.load(awq_codes), VALUES[:16, :32] + 8)
    assert_same(
        np.load(from_awq), oracle.in_words(oracle.pack(VALUES[:16, :32], "ND", "FRACTAL_NZ", c0=64), 4, "int32")
    )


def test_awq_codes_are_never_read_as_signed(cli):
    codes = noise((8, 16), "u1") % 16
    np.save("awq.npy", oracle.quantised("AWQ", codes))
    line = "convert awq.npy --from AWQ --origin-shape whole --cast int8 --to KN -o out.npy --dtype"
    cli.refuses(line, "int4", saying="AWQ checkpoints hold codes from 0 to 15")
    cli(line, "uint4")
    assert_same(np.load("out.npy"), codes.view("i1"))


def test_holders_that_are_taken_for_elements_get_advice_that_works(cli):
    np.save("gptq.npy", oracle.quantised("GPTQ", VALUES[:16] + 8))
    repack = "--from GPTQ --origin KN --origin-shape whole --dtype uint4b8 --cast int4 --to NZ"
    cli(f"convert gptq.npy {repack} -o repacked.npy")
    for options in ("", "--atol 0"):
        said = " ".join(cli(f"diff gptq.npy repacked.npy {options}", status=1).out.split())
        assert "give --a-dtype and --a-layout" in said
    cli("diff gptq.npy repacked.npy --a-dtype uint4b8 --a-layout GPTQ --atol 0")
    cli("convert repacked.npy --no-record -o words.npy")
    unpack = "convert words.npy --from NZ --to ND --origin-shape 16,33"
    cli.refuses(unpack, saying="as in --dtype int4")
    cli(unpack, "--dtype", "int4")
