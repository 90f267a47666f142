"""Typed formulas and tags: what is sound against a naive oracle, and what is broken for a refusal."""

import math
import re

import numpy as np
import oracle
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import ROOT, assert_same, counting, noise

import fmtcli
from fmtcli import FmtError


def by_reshaping(array, word, stored_axes):
    """Pad, split each axis into its digits, transpose and merge. A term is (letter, divisor, modulus)."""
    terms = [term for fused in stored_axes for term in fused]
    leading = array.ndim - len(word)
    order, sizes, padding = [], {}, [(0, 0)] * leading
    for letter, size in zip(word, array.shape[leading:]):
        top, *lower = sorted((term for term in terms if term[0] == letter), key=lambda term: -term[1])
        padding.append((0, -size % top[1]))
        sizes |= {top: -(-size // top[1])} | {term: term[2] for term in lower}
        order += [top, *lower]
    split = np.pad(array, padding).reshape(*array.shape[:leading], *(sizes[term] for term in order))
    moved = split.transpose(*range(leading), *(leading + order.index(term) for term in terms))
    return moved.reshape(*array.shape[:leading], *(math.prod(map(sizes.get, fused)) for fused in stored_axes))


def text_of(stored_axes, has_batch=False):
    def term(letter, divisor, modulus):
        return letter + (f"/{divisor}" if divisor > 1 else "") + (f"%{modulus}" if modulus else "")

    axes = ["(" + " ".join(term(*each) for each in fused) + ")" for fused in stored_axes]
    return ",".join(["..."] * has_batch + axes)


@st.composite
def sound_terms(draw):
    """A word that names no row, and the digits of its axes."""
    word = "".join(draw(st.lists(st.sampled_from("bgkmpqsx"), min_size=1, max_size=4, unique=True)))
    terms = []
    for letter in word:
        divisor = 1
        for modulus in draw(st.lists(st.integers(2, 5), max_size=3 if len(word) < 3 else 2)):
            terms.append((letter, divisor, modulus))
            divisor *= modulus
        terms.append((letter, divisor, None))
    return word, terms


def arranged(draw, terms):
    stored_axes = []
    for term in draw(st.permutations(terms)):
        if stored_axes and draw(st.integers(0, 2)) == 0:
            stored_axes[-1].append(term)
        else:
            stored_axes.append([term])
    return stored_axes


@settings(max_examples=200)
@given(data=st.data(), drawn=sound_terms(), leading=st.sampled_from([None, None, (), (2,)]))
def test_a_sound_formula_packs_and_unpacks_as_reshaping_does(data, drawn, leading):
    word, terms = drawn
    stored_axes = arranged(data.draw, terms)
    formula = text_of(stored_axes, leading is not None)
    array = noise((*(leading or ()), *(data.draw(st.integers(1, 40 // len(word))) for _ in word)))
    expected = by_reshaping(array, word, stored_axes)
    assert_same(fmtcli.convert(array, word, formula), expected)
    assert_same(fmtcli.convert(expected, formula, word, origin_shape=array.shape), array)
    assert fmtcli.infer_shape(array.shape, word, formula) == expected.shape
    corner = tuple(size - 1 for size in array.shape)
    assert expected[fmtcli.locate(array.shape, word, formula, index=corner).packed_index] == array[corner]


@settings(max_examples=60)
@given(data=st.data(), drawn=sound_terms())
def test_one_formula_converts_straight_to_another(data, drawn):
    word, terms = drawn
    other = [term for letter in word for term in ((letter, 1, 3), (letter, 3, None))]
    first, second = arranged(data.draw, terms), arranged(data.draw, other)
    assume(len(terms) > len(word))
    array = noise([data.draw(st.integers(1, 30 // len(word))) for _ in word])
    packed = by_reshaping(array, word, first)
    result = fmtcli.convert(packed, text_of(first), text_of(second), origin=word, origin_shape=array.shape)
    assert_same(result, by_reshaping(array, word, second))


@settings(max_examples=60)
@given(data=st.data(), drawn=sound_terms(), bits=st.sampled_from([2, 4]), holder=st.sampled_from(["uint8", "int32"]))
def test_a_formula_takes_elements_narrower_than_a_byte(data, drawn, bits, holder):
    word, terms = drawn
    stored_axes = arranged(data.draw, terms)
    formula = text_of(stored_axes)
    codes = noise([data.draw(st.integers(1, 24 // len(word))) for _ in word], "u1") % 2**bits
    expected = oracle.in_words(by_reshaping(codes, word, stored_axes), bits, holder)
    np.save("plain.npy", oracle.in_words(codes, bits))
    options = {"dtype": f"uint{bits}", "force": True, "no_sync": True, "verify": True}
    fmtcli.convert_file("plain.npy", "packed.npy", word, formula, shape=codes.shape, holder=holder, **options)
    assert_same(np.load("packed.npy"), expected)
    np.save("bare.npy", expected)
    fmtcli.convert_file("bare.npy", "back.npy", formula, word, origin_shape=codes.shape, cast="uint8", **options)
    assert_same(np.load("back.npy"), codes)


@settings(max_examples=300)
@given(data=st.data(), drawn=sound_terms(), fault=st.sampled_from(["drop", "repeat", "divisor", "modulus", "cap"]))
def test_a_broken_formula_is_refused_and_its_axis_is_named(data, drawn, fault):
    word, terms = drawn
    letter, divisor, modulus = victim = data.draw(st.sampled_from(terms))
    assume(fault != "drop" or (divisor, modulus) != (1, None))
    in_its_place = {
        "drop": [],
        "repeat": [victim, victim],
        "divisor": [(letter, divisor + data.draw(st.integers(1, 9)), modulus)],
        "modulus": [(letter, divisor, (modulus or 1) + data.draw(st.integers(1, 9)))],
        "cap": [(letter, divisor, None if modulus else 64)],
    }[fault]
    formula = text_of(arranged(data.draw, [term for term in terms if term != victim] + in_its_place))
    with pytest.raises(FmtError, match=f"axis {letter} "):
        fmtcli.infer_shape([4] * len(word), word, formula)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("m/128,k/4,m%32,k%4", "axis m lacks the digit m/32%4"),
        ("m,k/4", "axis k lacks the digit k%4"),
        ("m,k%4", "axis k lacks the digit k/4"),
        ("m,k/c0", "axis k lacks the digit k%c0"),
        ("m,k%c0", "axis k lacks the digit k/c0"),
        ("m,k/32,k%c0", "with c0 = 16: axis k lacks the digit k/16%2"),
        ("m,k/4,k%8", "k%8 and k/4 of axis k overlap"),
        ("m,k/6,k%4", "after k%4 comes a digit k/4, not k/6"),
        ("m,k/c0,k%c0,k%c0", "twice"),
        ("m,k/0,k%0", "at least 1"),
        ("m,k/4,k%8/2", "cannot read the term 'k%8/2'"),
        ("m,k/n0,k%n0", "whole numbers, c0 or m0"),
        ("m,...,k/4,k%4", "only first"),
        ("m,(k/4,k%4)", "parentheses hold one stored axis"),
        ("m,k/4 k%4", "commas between"),
        ("m,,k", "empty"),
        ("m,k/4,k%4,j", "unknown layout 'MK'"),
        ("m," + ",".join(f"k/{2**n}%2" for n in range(24)), "past the limit of 24"),
        ("m,k" + " " * 1000 + ",j", "past the limit of 1000"),
    ],
)
def test_the_refusal_names_the_cause(cli, formula, cause):
    cli.refuses("shape --origin MK 5,7 --dst", formula, saying=cause)


@pytest.mark.parametrize(
    "spelling",
    [
        "[N, C // 4, H, W, C % 4]",
        "n,c/c0,h,w,c%C0:c0=4",
        "n,c/4,h,w,c%c0:c0=4",
        "\N{FULLWIDTH LATIN SMALL LETTER N}\N{FULLWIDTH COMMA}c/4\N{FULLWIDTH COMMA}h,w,c\N{FULLWIDTH PERCENT SIGN}4",
        "o,i/4,h,w,i%4",
        "a,b/4,c,d,b%4",
        "nChw4c",
        "NCHW4c",
        "aBcd4b",
        "dnnl::memory::format_tag::nChw4c",
        "dnnl_nChw4c",
        "TensorFormat::kCHW4",
        "trt.TensorFormat.CHW4",
        "NC/4HW4",
        "RKNN_TENSOR_NC1HWC2:c0=4",
    ],
)
def test_one_layout_in_many_spellings(spelling):
    array = noise((2, 3, 2, 6))
    expected = np.pad(array, [(0, 0)] * 3 + [(0, 2)]).reshape(2, 3, 2, 2, 4).transpose(0, 3, 1, 2, 4)
    assert_same(fmtcli.convert(array, "NHWC", spelling), expected)


def test_a_number_is_not_bound_by_the_limit_on_c0():
    array = counting((2, 4096), "u2")
    assert_same(fmtcli.convert(array, "MK", "m,(k/4104 k%4104)"), np.pad(array, [(0, 0), (0, 8)]))


def test_m0_alone_goes_to_the_destination():
    assert fmtcli.convert(noise((5, 2)), "MK", "m/m0,k,m%m0", m0=4).shape == (2, 2, 4)


@pytest.mark.parametrize("tag", ["gIOhw2i8o16i2o", "gIOdhw2i8o16i2o"])
def test_the_two_tags_that_onednn_stores_against_their_names(cli, tag):
    cli.refuses("layouts", tag, saying=["g,o/16,i/32,", "g,i/32,o/16,", "i/16%2,o/2%8,i%16,o%2"])


def test_a_tag_is_explained_and_drawn(cli):
    page = cli("layouts OIhw4i16o4i").out
    assert "o/16,i/16,h,w,i/4%4,o%16,i%4" in page and "O is padded to a multiple of 16" in page and "+--" in page
    assert cli("layouts OIhw4i16o4i --json").json["layouts"][0]["formula"] == "o/16,i/16,h,w,i/4%4,o%16,i%4"


def test_the_picture_of_a_formula(cli):
    page = cli("layouts k/2,m,k%2").out
    assert "MK 2,3 is stored as 2,2,2" in page and "| 1 2 |  | 3 . |\n| 4 5 |  | 6 . |" in page
    assert "no picture" in cli("layouts", "m,(k/410400 k%410400)").out


@pytest.mark.parametrize("name", ["NC1HWC0", "NC1HWC0_C04", "FRACTAL_Z_WINO", "FRACTAL_NZ", "FRACTAL_ZZ", "HWC8", "nN"])
def test_the_formula_on_a_layouts_page_can_be_pasted(cli, name):
    (formula,) = re.findall(r"element (\[.*\])", cli("layouts", name).out)
    array = noise((18, 20, 3, 17))
    assert_same(fmtcli.convert(array, "NCHW", formula), fmtcli.convert(array, "NCHW", name))


@pytest.mark.parametrize("origin", ["ND", "KM", "KN", "NCHW"])
def test_the_formula_in_a_summary_can_be_pasted(cli, origin):
    np.save("x.npy", noise((1, 2, 20, 35) if origin == "NCHW" else (20, 35), "f4"))
    cli(f"convert x.npy --from {origin} --to {origin} -o recorded.npy")
    (formula,) = re.findall(r"nZ is (\.\.\.\S+)", cli("convert recorded.npy --to nZ -o named.npy").err)
    assert "/8" in formula and cli("convert recorded.npy --to", formula).out == "recorded.converted.npy\n"
    assert_same(np.load("recorded.converted.npy"), np.load("named.npy"))


def test_the_manuals_examples_are_true(cli):
    page = (ROOT / "docs" / "formulas.md").read_text(encoding="utf-8")
    commands = re.findall(r"(?m)^fmtcli (shape .*?) +# (.*)", page)
    assert commands and all(cli(line).out.strip() == shape for line, shape in commands)
    assert cli("layouts m/128,k/4,m%32,k%4", status=2).err in page
    tags = re.findall(r"(?m)^\| `(\w+\d\w+)`.*\| `(.*)` \|$", page)
    assert tags and all(cli("layouts --json", tag).json["layouts"][0]["formula"] == formula for tag, formula in tags)


def test_patterns_are_derived_as_the_first_release_wrote_them():
    patterns = {layout.name: layout.pattern for layout in fmtcli.list_layouts()}
    assert patterns["FRACTAL_Z_WINO"] == "c1 n1 n01 (h w) n00 c0" and patterns["C1HWNCoC0"] == "c1 h w n c0 c0"
    assert patterns["FRACTAL_NZ"] == "... k1 m1 m0 k0"
