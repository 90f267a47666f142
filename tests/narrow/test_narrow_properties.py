"""4-bit and 2-bit elements against the naive oracle, with odd rows and windows that would end inside a byte."""

from unittest.mock import patch

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import MOVABLE, cases
from support import assert_same, noise, windows_of

import fmtcli
from fmtcli.engine import narrow, shortcuts

TYPES = st.sampled_from([("uint4", 4), ("uint2", 2)])
HOLDERS = st.sampled_from(["uint8", "int8", "int32"])
SHAPES = st.lists(st.integers(1, 11), min_size=1, max_size=3).map(tuple)
QUICKLY = {"force": True, "no_sync": True, "threads": 2}


def save_as(path, words, how):
    np.save(path, words.astype(words.dtype.newbyteorder(how[0]), how[1]))


@pytest.mark.parametrize("layout", MOVABLE)
@settings(max_examples=5)
@given(data=st.data(), element=TYPES, holder=HOLDERS, how=st.sampled_from(["<C", "<F", ">C", ">F"]))
def test_every_layout_in_every_holder(layout, data, element, holder, how):
    origin, shape, parameters = data.draw(cases(layout))
    name, bits = element
    if layout in ("FRACTAL_ZN_RNN", "FRACTAL_ZN_LSTM"):
        parameters = {"c0": 16} | parameters
    codes = noise(shape, "u1") % 2**bits
    expected = oracle.in_words(oracle.pack(codes, origin, layout, **parameters), bits, holder)
    assert_same(fmtcli.convert(codes, origin, layout, cast=name, holder=holder, **parameters), expected)
    reading = {"origin": origin, "origin_shape": shape, "dtype": name, **parameters}
    assert_same(fmtcli.convert(expected, layout, origin, cast="uint8", **reading), codes)
    with windows_of(max(100, expected.nbytes // 8)):
        save_as("plain.npy", oracle.in_words(codes, bits, holder), how)
        described = {"dtype": name, "shape": shape, **parameters}
        fmtcli.convert_file("plain.npy", "packed.npy", origin, layout, verify=True, **described, **QUICKLY)
        assert_same(np.load("packed.npy"), expected)
        save_as("bare.npy", expected, how)
        fmtcli.convert_file("bare.npy", "back.npy", layout, origin, holder="uint8", **reading, **QUICKLY)
        assert_same(np.load("back.npy"), oracle.in_words(codes, bits))


@pytest.mark.parametrize("layout", ["GPTQ", "AWQ", "MARLIN"])
@settings(max_examples=12)
@given(shape=st.tuples(st.integers(1, 35), st.integers(1, 70)), origin=st.sampled_from(["KN", "NK"]))
def test_the_layouts_of_quantisers(layout, shape, origin):
    codes = noise(shape, "u1") % 16
    plain, expected = codes if origin == "KN" else codes.T, oracle.quantised(layout, codes)
    np.save("plain.npy", plain)
    with windows_of(max(5, expected.size // 4)):
        fmtcli.convert_file("plain.npy", "packed.npy", origin, layout, cast="uint4", verify=True, **QUICKLY)
        fmtcli.convert_file("packed.npy", "back.npy", dst="origin", cast="uint8", **QUICKLY)
    assert_same(np.load("packed.npy"), expected)
    assert_same(np.load("back.npy"), plain)


@settings(max_examples=120)
@given(data=st.data(), shape=SHAPES, element=TYPES, holder=HOLDERS, window=st.integers(1, 40), is_flat=st.booleans())
def test_windows_smaller_than_a_word(data, shape, element, holder, window, is_flat):
    """The input is raw, either with each row in bytes of its own or as one run."""
    name, bits = element
    perm = data.draw(st.permutations(range(len(shape))))
    codes = noise(shape, "u1") % 2**bits
    in_rows, in_one_run = oracle.in_words(codes, bits), oracle.in_words(codes.reshape(-1), bits)
    (in_one_run if is_flat and in_one_run.size < in_rows.size else in_rows).tofile("in.bin")
    with windows_of(max(window, codes.size // 30)):
        options = {"dtype": name, "shape": shape, "perm": perm, "holder": holder}
        fmtcli.convert_file("in.bin", "out.npy", verify=True, **options, **QUICKLY)
    assert_same(np.load("out.npy"), oracle.in_words(codes.transpose(perm), bits, holder))


@pytest.mark.parametrize("columns", [2, 64, 70, 200])
def test_plain_to_nz_and_back_moves_whole_bytes(columns):
    codes = noise((19, columns), "u1") % 16
    plain, packed = oracle.in_words(codes, 4), oracle.in_words(oracle.pack(codes, "ND", "FRACTAL_NZ", c0=64), 4)
    np.save("p.npy", plain)
    with patch.object(narrow, "spread", side_effect=AssertionError("widened")):
        assert_same(fmtcli.convert(plain, "ND", "NZ", dtype="int4"), packed)
        fmtcli.convert_file("p.npy", "nz.npy", "ND", "NZ", dtype="int4")
        fmtcli.convert_file("nz.npy", "back.npy", dst="origin")
    assert_same(np.load("nz.npy"), packed)
    assert_same(np.load("back.npy"), plain)


@pytest.mark.parametrize(("name", "bits"), [("uint4", 4), ("uint2", 2)])
@pytest.mark.parametrize("perm", [(2, 1, 0), (0, 2, 1), (2, 0, 1)])
@pytest.mark.parametrize("piece", [5, 60, 2**20])
@pytest.mark.parametrize("columns", [23, 70])
def test_a_transposition_regroups_the_elements_and_moves_bytes(name, bits, perm, piece, columns):
    codes = noise((8, 4, columns), "u1") % 2**bits
    np.save("in.npy", oracle.in_words(codes, bits))
    never_narrowed = patch.object(narrow, "gather", side_effect=AssertionError("narrowed"))
    with windows_of(300), patch.object(shortcuts, "_REGROUPED_PIECE", piece), never_narrowed:
        fmtcli.convert_file("in.npy", "out.npy", dtype=name, shape=codes.shape, perm=perm, **QUICKLY)
    assert_same(np.load("out.npy"), oracle.in_words(codes.transpose(perm), bits))


@settings(max_examples=40)
@given(
    rows=st.sampled_from([16, 48, 80]),
    columns=st.sampled_from([32, 48, 112]),
    skipped=st.integers(0, 9),
    types=st.permutations([("uint4", 4), ("uint2", 2)]),
    holders=st.tuples(HOLDERS, HOLDERS),
    how=st.sampled_from(["<C", "<F", ">C", ">F"]),
    layout=st.sampled_from(["ND", "FRACTAL_NZ"]),
)
def test_batches_of_windows(rows, columns, skipped, types, holders, how, layout):
    (before, bits_before), (after, bits_after) = types
    codes = noise((rows, columns), "u1") % 2 ** min(bits_before, bits_after)
    save_as("in.npy", oracle.in_words(codes, bits_before, holders[0]), how)
    expected = codes[:, skipped:].T
    if layout != "ND":
        expected = oracle.pack(expected, "ND", layout, c0=256 // bits_after)
    options = {"dtype": before, "cast": after, "holder": holders[1], "steps": [f"[:, {skipped}:]", "m k -> k m"]}
    with windows_of(200), patch.object(shortcuts, "_move", wraps=shortcuts._move) as move:
        fmtcli.convert_file("in.npy", "out.npy", "ND", layout, **options, **QUICKLY)
    assert move.called
    assert_same(np.load("out.npy"), oracle.in_words(expected, bits_after, holders[1]))
