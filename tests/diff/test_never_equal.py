"""Where "equal" would be wrong, or would vouch for what was not compared."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import counting

import fmtcli

X, SQUARE = counting((20, 30)), counting((16, 16))


def differing(outcome):
    return [each["name"] for each in outcome.json["tensors"] if not each["equal"]]


def test_a_square_matrix_does_not_equal_both_a_matrix_and_its_transpose(cli):
    np.save("w.npy", SQUARE)
    np.save("golden.npy", SQUARE.T.copy())
    cli("convert w.npy --perm 1,0 -o t.npy")
    for plain in ("w.npy", "golden.npy"):
        cli.refuses(f"diff t.npy {plain}", saying=["--b-layout ND", "to 'origin'"])
    cli.refuses("diff golden.npy t.npy", saying="--a-layout ND")
    cli("diff t.npy golden.npy --b-layout ND")
    cli("diff t.npy w.npy --b-layout ND", status=1)
    cli("convert t.npy --to origin -o back.npy")
    cli("diff back.npy w.npy")


def test_two_readings_that_agree_need_no_choice(cli):
    np.save("w.npy", SQUARE + SQUARE.T)
    np.save("other.npy", SQUARE)
    cli("convert w.npy --perm 1,0 -o t.npy")
    cli("diff t.npy w.npy")
    cli("diff t.npy other.npy", status=1)


@pytest.mark.parametrize(
    ("golden", "wrong"),
    [
        ({"wide": X, "tall": X.T, "square": SQUARE}, []),
        ({"wide": X.T, "tall": X, "square": SQUARE.T}, []),
        ({"wide": X, "tall": X.T, "square": SQUARE.T}, ["square"]),
        ({"wide": X.T, "tall": X, "square": SQUARE}, ["square"]),
        ({"wide": X, "tall": X, "square": SQUARE}, ["tall"]),
    ],
)
def test_one_reading_holds_for_the_whole_file(cli, golden, wrong):
    np.savez("w.npz", wide=X, tall=X.T, square=SQUARE)
    for top in "ab":
        os.mkdir(top)
    np.savez("b/t.npz", **golden)
    cli("convert w.npz --perm 1,0 -o a/t.npz")
    assert differing(cli.attempt("diff a/t.npz b/t.npz --json")) == wrong
    assert differing(cli.attempt("diff b a --json")) == [f"t.npz:{name}" for name in wrong]
    cli("diff a/t.npz b/t.npz --tensor square", status=int("square" in wrong))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("criteria", [{}, {"rtol": 1e-3}, {"min_cosine": 0.99}])
def test_no_share_excuses_nan_or_infinity(bad, criteria):
    output = X.copy()
    output[3, 4] = bad
    assert not fmtcli.diff_arrays(output, X, max_mismatch=0.1, **criteria)
    assert not fmtcli.diff_arrays(X, output, max_mismatch=0.1, **criteria)
    assert fmtcli.diff_arrays(output, output, max_mismatch=0.1, **criteria)


def test_an_empty_raw_file_needs_a_shape_that_says_so(cli):
    for name in ("a.bin", "b.bin"):
        Path(name).touch()
    np.save("none.npy", X[:0])
    np.save("some.npy", X)
    cli.refuses("diff a.bin b.bin --dtype fp16", saying=["empty", "--shape 0"])
    cli.refuses("diff a.bin some.npy", saying="empty")
    cli("diff a.bin b.bin --dtype fp16 --shape 0")
    cli("diff a.bin none.npy")


@pytest.mark.parametrize("option", ["--a-layout NZ", "--b-dtype fp32"])
def test_a_side_that_is_not_what_it_is_said_to_be(cli, option):
    np.savez("a.npz", x=X, y=X)
    cli.refuses(f"diff a.npz a.npz {option}", saying=[option.split()[0], "leave it out"])


def test_a_pattern_that_matches_nothing_in_two_folders(cli):
    os.mkdir("a")
    np.savez("a/m.npz", x=X, y=X)
    cli.refuses("diff a a --tensor x --tensor 'z*'", saying="'z*' matches no")
    cli("diff a a --tensor x --tensor 'y*'")
