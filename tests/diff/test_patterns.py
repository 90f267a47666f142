"""Hints from what the wrong elements have in common, and from three ways to store a tensor wrongly."""

import re
from unittest.mock import patch

import numpy as np
import oracle
import pytest
from support import windows_of

import fmtcli
from fmtcli.jobs.diff.hints import patterns

RANDOM = np.random.default_rng(0)
GOLDEN = RANDOM.normal(size=(200, 300)).astype(np.float16)
NOISY = (GOLDEN * RANDOM.normal(1, 1e-3, GOLDEN.shape) + 1e-4).astype(np.float16)
UNWRITTEN = "; this part was probably not written"
PERIOD = "the wrong elements repeat with a period of "


def hint(output, golden=GOLDEN, **options):
    return fmtcli.diff_arrays(output, golden, **options).tensors[0].hint


def planted(output, *changes):
    result = output.copy()
    for where, change in changes:
        result[where] = change(output) if callable(change) else change
    return result


S = np.s_
FAULTS = {
    "tile": ([(S[64:128, 128:256], 0)], "every wrong element of A is 0 (zero), in [64:128, 128:256]" + UNWRITTEN),
    "one": ([(S[5, 7], 0)], "every wrong element of A is 0 (zero), in [5:6, 7:8]" + UNWRITTEN),
    "tail": ([(S[199, 288:], np.nan)], "every wrong element of A is nan, in [199:200, 288:300]" + UNWRITTEN),
    "two cores": (
        [(S[:16, :32], -7), (S[96:112, 64:96], -7)],
        "every wrong element of A is -7.0, in [0:112, 0:96]" + UNWRITTEN,
    ),
    "lane": ([(S[:, 15::16], lambda x: x[:, 15::16] + 1)], PERIOD + "16 along axis 1, at the index 15 of each"),
    "rows": (
        [(S[row::8], lambda x, row=row: x[row::8] + 1) for row in (5, 6, 7)],
        PERIOD + "8 along axis 0, at the index 5 to 7 of each",
    ),
    "copy": ([(S[32:48, 64:96], lambda x: x[96:112, :32])], "A[32:48, 64:96] equals another tile of B, [96:112, 0:32]"),
    "swap": (
        [(S[:16, :16], lambda x: x[32:48, 48:64]), (S[32:48, 48:64], lambda x: x[:16, :16])],
        "A[0:16, 0:16] equals another tile of B, [32:48, 48:64]",
    ),
    "neighbours": (
        [(S[16:32, :16], lambda x: x[16:32, 16:32]), (S[16:32, 16:32], lambda x: x[16:32, :16])],
        "A[16:32, 0:16] equals another tile of B, [16:32, 16:32]",
    ),
    "ragged": (
        [(S[192:, 288:], lambda x: x[176:184, 288:])],
        "A[192:200, 288:300] equals another tile of B, [176:184,",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("output", "options"),
    [(GOLDEN, {}), (NOISY, {}), (NOISY, {"rtol": 1e-2, "atol": 1e-3})],
    ids=["exact", "noisy", "tolerance"],
)
def test_a_planted_fault_is_named(fault, output, options):
    changes, words = FAULTS[fault]
    assert hint(planted(output, *changes), **options).startswith(words)
    with windows_of(40_000):
        assert hint(planted(output, *changes), **options).startswith(words)


@pytest.mark.parametrize("fold", [patterns._FOLD, 64 * 9])
def test_a_period_that_crosses_the_rows(fold):
    output = GOLDEN.copy()
    output.reshape(-1)[1003::64] += 1
    with patch.object(patterns, "_FOLD", fold):
        assert hint(output).startswith(PERIOD + "64 in C order, at the index 43 of")
        assert hint(output.ravel(), GOLDEN.ravel()).startswith(PERIOD + "64 along axis 0, at the index 43 of")


def test_a_clamp_is_not_called_unwritten():
    assert hint(GOLDEN.clip(0)) == "every wrong element of A is 0 (zero), in [0:200, 0:300]"
    assert hint(GOLDEN, GOLDEN.clip(max=2)).startswith("every wrong element of B is 2.0, in [")


def test_one_other_wrong_element_spoils_a_pattern():
    for fault in ("tile", "lane"):
        with windows_of(40_000):
            assert hint(planted(GOLDEN, *FAULTS[fault][0], (S[199, 2], 9))) is None


@pytest.mark.parametrize("shape", [(60,), (12, 12), (5, 8, 9), (64, 48)])
def test_scattered_wrong_elements_get_no_hint(shape):
    random = np.random.default_rng(1)
    for count in [1, 2, 3, 4, 6, 9, 20, 40] * 3:
        golden = random.normal(size=shape).astype("f4")
        output = golden.copy()
        output.reshape(-1)[random.choice(golden.size, count, replace=False)] += random.uniform(1, 2, count)
        assert hint(output, golden) is None


@pytest.mark.parametrize(
    ("holder", "options"), [("u1", {}), ("u1", {"dtype": "uint4"}), ("i4", {"dtype": "int4"}), ("i4", {})]
)
def test_the_halves_of_each_byte_are_swapped(holder, options):
    codes = np.random.default_rng(0).integers(0, 16, (64, 32)).astype("u1")
    high_first, low_first = (codes[:, 0::2] << 4 | codes[:, 1::2]), (codes[:, 1::2] << 4 | codes[:, 0::2])
    found = hint(high_first.view(holder), low_first.view(holder), **options)
    assert found == "B equals A if read with the two halves of each byte swapped"


@pytest.mark.parametrize("said", ["", "--a-layout NZ"])
@pytest.mark.parametrize("dtype", ["f2", "i1"])
def test_nz_whose_rows_are_not_padded(cli, said, dtype):
    golden = (GOLDEN[:20, :96] * 30).astype(dtype)
    np.save("golden.npy", golden)
    golden.reshape(20, -1, 32 // golden.itemsize).transpose(1, 0, 2).tofile("out.bin")
    found = cli(f"diff out.bin golden.npy --json {said}", status=1).json["tensors"][0]["hint"]
    assert found.endswith("--m0 1")
    cli(f"diff out.bin golden.npy {said} {found.partition('so give')[2]}")
    oracle.pack(golden, "ND", "FRACTAL_NZ").tofile("out.bin")
    assert "--m0" not in cli("diff out.bin golden.npy", status=1).out


@pytest.mark.parametrize("shape", [(6, 7, 7), (1, 6, 7, 7), (6, 3, 5, 5)])
def test_channels_that_start_on_aligned_addresses(cli, shape):
    golden = GOLDEN.ravel()[: np.prod(shape)].reshape(shape).astype("f4")
    channels = golden.reshape(6, -1)
    stored = np.pad(channels, [(0, 0), (0, -channels.shape[1] % 4)])
    np.save("golden.npy", golden)
    stored.tofile("out.bin")
    assert re.search(
        f"with a channel pitch of {stored.shape[1]} elements", cli("diff out.bin golden.npy", status=1).out
    )
