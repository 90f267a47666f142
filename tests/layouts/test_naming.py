"""Which axis a letter stands for, and names as people paste them."""

from pathlib import Path

import numpy as np
import oracle
import pytest
from support import assert_same, counting, noise

import fmtcli
from fmtcli import FmtError


@pytest.mark.parametrize(
    ("src", "dst", "perm"),
    [
        ("BSHD", "BHSD", (0, 2, 1, 3)),
        ("BSHD", "b,h,s,d", (0, 2, 1, 3)),
        ("OIHW", "IHWO", (1, 2, 3, 0)),
        ("NHWC", "abcd", (0, 3, 1, 2)),
        ("acdb", "HWIO", (1, 2, 3, 0)),
        ("NK", "...,k,n", (0, 1, 3, 2)),
        ("BSKN", "...,n,k", (0, 1, 3, 2)),
    ],
)
def test_words_permute_by_name(src, dst, perm):
    array = noise((2, 3, 4, 5))
    assert_same(fmtcli.convert(array, src, dst), array.transpose(perm))
    assert_same(fmtcli.convert(array.transpose(perm), dst, src), array)


@pytest.mark.parametrize(
    ("src", "dst", "rank", "cause"),
    [
        ("ZN", "ND", 2, "zN.*nZ"),
        ("ND", "zn", 2, "zN.*nZ"),
        ("ND", "NN", 2, "written nN"),
        ("KM", "NZ", 2, "unknown layout 'KM'"),
        ("MK", "ND", 2, "unknown layout 'MK'"),
        ("ND", "acdb", 4, "unknown layout 'acdb'"),
        ("MK", "KN", 2, "unknown layout 'MK'"),
        ("NCHW", "NCHX", 4, "unknown layout 'NCHX'"),
        ("NKB", "...,n/2,k,n%2", 3, "unknown layout 'NKB'"),
        ("ND", "n,h,w,c", 4, "only permutes"),
        ("ND", "...,k,m", 2, "has no tile"),
        ("ND", "(m k)", 2, "has no tile"),
        ("ND", "n/2,k,n%2", 2, "NK or KN"),
        ("ND", "gOIhw4i4o", 5, "such as GOIHW"),
        ("ND", "k/2,m,k%2", 3, "begin the formula with"),
        ("NCHW", "k/2,m,k%2", 4, "same letters"),
        ("NK", "n/2,k,n%2", 3, "NK has 2 axes"),
        ("NK", "KN", 3, "NK has 2 axes"),
        ("BNK", "b,n/2,k,n%2", 2, "does not have a rank that fits BNK"),
    ],
)
def test_what_could_mean_two_things_is_refused_with_data_and_without(src, dst, rank, cause):
    with pytest.raises(FmtError, match=cause):
        fmtcli.convert(noise([2] * rank), src, dst)
    with pytest.raises(FmtError, match=cause):
        fmtcli.infer_shape([2] * rank, src, dst)


def test_against_nd_m_and_k_are_the_last_axes_with_a_note(cli):
    outcome = cli("shape --origin ND --dst ...,k/4,m,k%4 2,3,5")
    assert outcome.out == "2,2,3,4\n" and "read as M, K" in outcome.err
    assert cli("shape --origin ND --dst nChw8c 2,9,3,5").out == "2,2,3,5,8\n"
    assert cli("shape --origin ND --dst aBc8b 2,9,3").out == "2,2,3,8\n"


def test_a_named_origin_goes_to_a_matrix_row_as_it_lies(cli):
    np.save("kn.npy", array := noise((20, 35)))
    cli("convert kn.npy --from KN --to n/2,k,n%2 -o typed.npy")
    cli("convert typed.npy --to NZ -o nz.npy")
    assert_same(np.load("nz.npy"), oracle.pack(array, "ND", "FRACTAL_NZ"))
    cli("convert nz.npy --to NK -o nk.npy")
    assert_same(np.load("nk.npy"), array.T)
    cli.refuses("convert nz.npy --to MK", saying="unknown layout 'MK'")


@pytest.fixture
def codes(cli):
    """A matrix of 4-bit values in NZ and in GPTQ, each with a record and without."""
    np.save("q.npy", codes := noise((17, 33), "u1") % 16)
    for name, layouts in (("nz", "--from ND --to NZ"), ("gptq", "--from KN --to GPTQ")):
        cli(f"convert q.npy {layouts} --cast uint4 -o {name}.npy")
        np.save(f"bare_{name}.npy", np.load(f"{name}.npy"))
    return codes


@pytest.mark.parametrize(
    "source", ["q.npy --from ND --cast uint4", "nz.npy", "bare_nz.npy --from NZ --dtype uint4 --origin-shape 17,33"]
)
def test_origin_names_the_axes_of_nd_as_the_refusal_advises(cli, codes, source):
    cli.refuses(f"convert {source} --to GPTQ", saying="KN or NK, in place of ND or as --origin")
    for word, matrix in (("KN", codes), ("NK", codes.T)):
        cli(f"convert {source} --origin {word} --to GPTQ --verify -f -o out.npy")
        assert_same(np.load("out.npy"), oracle.quantised("GPTQ", matrix))
    cli.refuses(f"convert {source} --origin BKN --to b,k/2,n,k%2", saying="rank")


@pytest.mark.parametrize(
    "line",
    [
        "bare_nz.npy gptq.npy --a-layout NZ --a-dtype uint4",
        "nz.npy bare_gptq.npy --b-layout GPTQ --b-dtype uint4 --origin KN",
        "bare_nz.npy bare_gptq.npy --a-layout NZ --b-layout GPTQ --dtype uint4 --origin KN --origin-shape 17,33",
    ],
)
def test_diff_compares_a_matrix_row_with_a_layout_of_named_axes(cli, codes, line):
    assert "equal" in cli(f"diff {line}").out


def test_the_summary_says_where_the_sources_c0_came_from(cli, codes):
    (tensor,) = cli("convert nz.npy --origin KN --to GPTQ --json").json["tensors"]
    assert (tensor["c0"], tensor["c0_source"]) == (64, "from the record")


def test_a_plain_tag_of_onednn_is_explained_and_drawn(cli):
    assert "it is NHWC" in cli("layouts acdb").out
    assert "| 1 3 |\n| 2 4 |" in cli("layouts ba").out
    cli.refuses("layouts BSHD", saying="unknown layout")


@pytest.mark.parametrize(("name", "choices"), [("F4", "float4_e2m1 or float32"), ("u4", "uint4 or uint32")])
def test_a_dtype_of_4_bits_or_4_bytes_is_refused(cli, name, choices):
    cli.refuses("shape --from ND --to NZ 4,4 --dtype", name, saying=choices)


def test_the_frameworks_names_for_pairs_of_4_bits(cli):
    for spelling, name in (("mindspore.qint4x2", "int4"), ("torch.quint4x2", "uint4")):
        assert cli("shape --from ND --to NZ 4,4 --json --dtype", spelling).json["dtype"] == name


def test_nd_keeps_the_names_by_which_it_was_packed(cli):
    np.save("x.npy", array := noise((2, 3, 5)))
    cli("convert x.npy --from ND --to ...,k/4,m,k%4 -o packed.npy")
    cli("convert packed.npy --to KM -o km.npy")
    assert_same(np.load("km.npy"), array.swapaxes(1, 2))
    cli("convert km.npy --to origin -o back.npy")
    assert_same(np.load("back.npy"), array)


def test_a_word_that_a_step_makes_may_be_a_rows_name(cli):
    np.save("x.npy", array := noise((3, 5)))
    cli("convert x.npy --from DN --step 'd n -> n d' --to n/2,d,n%2 -o packed.npy")
    cli("convert packed.npy --to DN -o back.npy")
    assert_same(np.load("back.npy"), array)


def test_a_pattern_names_the_last_axes_of_a_formula(cli):
    np.save("x.npy", array := noise((2, 3, 4)))
    for pattern in ("b k m -> b k m", "... k m -> ... k m"):
        cli("convert x.npy --to ...,k/2,m,k%2 -f -o packed.npy --step", pattern)
        assert_same(np.load("packed.npy"), fmtcli.convert(array, "BKM", "b,k/2,m,k%2"))


def test_another_spelling_of_the_recorded_layout_is_no_contradiction(cli):
    np.save("x.npy", array := noise((2, 9, 2, 3)))
    assert cli("convert x.npy --from NCHW --to nChw4c").out == "x.nChw4c.npy\n"
    for same in ("NCHW4c", "n,c/4,h,w,c%4", "CHW4", "NC1HWC0"):
        cli(f"convert x.nChw4c.npy --from {same} --to NCHW -f -o back.npy")
        assert_same(np.load("back.npy"), array)
    for other in ("nChw8c", "NC4HW4", "n,c/4,w,h,c%4", "NCHW"):
        cli.refuses(f"convert x.nChw4c.npy --from {other} --to NCHW", saying="its record says")


def test_rules_take_formulas_and_choose_by_their_rank(cli):
    tensors = {"experts": noise((2, 4, 6)), "dense": noise((4, 6)), "bias": noise((6,))}
    np.savez("m.npz", **tensors)
    Path("r.toml").write_text('[[rule]]\nmatch = "*"\nfrom = "NK"\nto = "...,n/2,(k n%2)"\n')
    for options, expected in [("--rules r.toml", {(2, 2, 12), (2, 12)}), ("--from ND --to k/2,m,k%2", {(3, 4, 2)})]:
        listed = cli(f"convert m.npz -f -o out.npz --json {options}").json["tensors"]
        assert {tuple(each["out_shape"]) for each in listed if each["action"] == "converted"} == expected
    Path("r.toml").write_text('[[rule]]\nmatch = "*"\nfrom = "FRACTL"\nto = "ND"\n')
    cli.refuses("convert m.npz --rules r.toml", saying="unknown layout 'FRACTL'")


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        *((each, "FRACTAL_NZ") for each in ("NZ", "nz", "Nz", "Format.FRACTAL_NZ")),
        *((each, "FRACTAL_ZZ") for each in ("ZZ", "zz")),
        *zip(("zN", "zZ", "Zz", "nZ", "Zn", "nN", "Nn"), ("zN", "zZ", "zZ", "nZ", "nZ", "nN", "nN")),
        *[("DefaultFormat", "NCHW"), ("ACL_FORMAT_FRACTAL_ND", "ND"), ("IHWO", "CHWN"), ("layout::zN", "zN")],
        *[("NC/32HW32", "CHW32"), ("kCHW32", "CHW32"), ("NHWC8", "HWC8"), ("CUBLASLT_ORDER_COL32", "COL32")],
    ],
)
def test_names_and_their_notes(cli, spelling, name):
    report = cli("shape --json --origin NCHW 1,2,3,4 --dst", spelling).json
    assert report["dst"] == name
    assert bool(report["notes"]) == (spelling == "DefaultFormat")


def test_dtypes_and_shapes_as_frameworks_print_them(cli):
    for spelling, name in [
        ("kNumberTypeFloat16", "float16"),
        ("kNumberTypeUInt8", "uint8"),
        ("torch_npu.float4_e2m1fn_x2", "float4_e2m1"),
        ("F8_E8M0", "float8_e8m0"),
    ]:
        report = cli("shape --json --origin NCHW --dst NHWC 6_1_5_5 --dtype", spelling).json
        assert (report["dtype"], report["shape"]) == (name, [6, 1, 5, 5])


@pytest.mark.parametrize("name", ["NC1HWC3", "NC8HW8", "CHW8", "7HD", "COL64", "FRACTAL_NZ_C0_64", "nchw16", "NHW16c"])
def test_an_unknown_name_with_digits_points_to_formulas(cli, name):
    error = cli("layouts", name, status=2).err
    assert "unknown layout" in error and "formula" in error and "did you mean" not in error


@pytest.mark.parametrize("name", ["CHW", "GOIHW", "NCHWc", "NCHW_VECT_C", "FRACTAL_Z_G", "FRACTAL_NN"])
def test_no_layout_is_suggested_that_only_looks_alike(cli, name):
    assert "did you mean" not in cli("shape --origin NCHW 1,1,1,1 --dst", name, status=2).err


@pytest.mark.parametrize(("slip", "name"), [("NC1HWCO", "NC1HWC0"), ("FRACTL_NZ", "FRACTAL_NZ")])
def test_a_slip_of_the_hand_gets_a_suggestion(cli, slip, name):
    cli.refuses("layouts", slip, saying=f"did you mean {name}?")


@pytest.mark.parametrize(("dtype", "c0"), [("float32", 8), ("float16", 16), ("int8", 32), ("int4", 64), ("int64", 4)])
def test_a_fractal_order_has_32_bytes_in_c0_on_every_chip(cli, dtype, c0):
    report = cli(f"shape --json --origin ND --dst zN --soc Ascend910B3 --dtype {dtype} 16,64").json
    assert report["out_shape"] == [64 // c0, 1, 16, c0] and "--soc does not change" in report["notes"][0]


def test_rockchips_tile_has_no_default(cli):
    counting((64,), "int8").tofile("x.bin")
    unpack = "convert x.bin --dtype int8 --from NC1HWC2 --to NCHW --origin-shape 1,32,1,2 -o out.npy"
    cli.refuses(unpack, saying="NC1HWC2:c0=16")
    cli(unpack, "--c0", 16)
    found = np.load("out.npy")
    assert (found[0, 0, 0, 0], found[0, 1, 0, 0], found[0, 0, 0, 1]) == (1, 2, 17)


@pytest.mark.parametrize(("shape", "misleads"), [("2,5,1,1", True), ("1,5,1,1", False), ("2,4,1,1", False)])
def test_mnns_name_gets_a_note_where_it_misleads(cli, shape, misleads):
    assert bool(cli("shape --json --origin NCHW --dst NC4HW4", shape).json["notes"]) == misleads
