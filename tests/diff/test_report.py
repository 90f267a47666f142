"""The figures of a comparison, the verdicts that rest on them, and how they are printed."""

import csv
import io
from unittest.mock import patch

import numpy as np
import oracle
import pytest

import fmtcli
from fmtcli.engine import stream

GOLDEN = np.random.default_rng(0).normal(size=(3, 70, 90)).astype(np.float32)


def compared(cli, a, b, options="", status=1):
    np.save("a.npy", a)
    np.save("b.npy", b)
    return cli(f"diff a.npy b.npy {options}", status=status)


@pytest.mark.parametrize("window", [3000, 2**25])
@pytest.mark.parametrize("options", ["", "--atol 0.5"])
def test_the_figures_are_numpys_whatever_the_layout_and_windows(cli, window, options):
    a = GOLDEN.copy()
    a[1:, 20:50, 33:80] += np.random.default_rng(1).normal(size=(2, 30, 47))
    a[2, 60, 5] = np.inf
    with patch.object(stream, "WINDOW_BYTES", window):
        outcome = compared(cli, oracle.pack(a, "ND", "FRACTAL_NZ"), GOLDEN, f"--a-layout NZ --json --top 9 {options}")
    (found,) = outcome.json["tensors"]
    finite, norm = np.isfinite(a), np.linalg.norm
    x, y = a[finite].astype("f8"), GOLDEN[finite].astype("f8")
    wanted = [x @ y / norm(x) / norm(y), np.sqrt(np.mean((x - y) ** 2)), norm(x - y) / norm(y)]
    assert [found["cosine"], found["rmse"], found["relative_l2"]] == pytest.approx(wanted, rel=1e-12)
    error = np.abs(a.astype("f8") - GOLDEN)
    assert tuple(found["max_abs_index"]) == np.unravel_index(np.where(finite, error, 0).argmax(), a.shape)
    wrong = np.argwhere(error > (0.5 if options else 0))
    assert found["mismatch_box"] == np.stack([wrong.min(axis=0), wrong.max(axis=0)], axis=1).tolist()
    assert [each["index"] for each in found["first_mismatches"]] == wrong[:9].tolist()
    assert (found["mismatches"], found["not_finite"]) == (len(wrong), 1)


def test_equal_bits_and_bytes_have_no_figures(cli):
    def figures(a, b, options, status):
        (found,) = compared(cli, a, b, f"--json {options}", status).json["tensors"]
        return [found[name] for name in ("cosine", "rmse", "relative_l2", "mismatch_box")]

    assert figures(GOLDEN, GOLDEN, "", 0) == [None] * 4
    assert figures(GOLDEN, GOLDEN, "--atol 0", 0) == [1, 0, 0, None]
    assert figures(np.array([b"a", b"b"]), np.array([b"a", b"c"]), "", 1) == [None, None, None, [[1, 1]]]


@pytest.mark.parametrize(
    ("a", "options", "status"),
    [
        ([3, 4], "--min-cosine 0.95", 0),
        ([3, 4], "--min-cosine 0.97", 1),
        ([3, 4], "--min-cosine 0.95 --atol 0.5", 1),
        ([3, 4], "--min-cosine 0.97 --atol 1", 1),
        ([3, 4], "--min-cosine 0.95 --atol 1", 0),
        ([4, 3], "--min-cosine 1", 0),
        ([0, 0], "--min-cosine -1", 1),
        ([4, np.nan], "--min-cosine 0.5", 1),
        ([np.nan, np.nan], "--min-cosine 0.5", 1),
    ],
)
def test_the_cosine_judges_alone_or_beside_a_tolerance(cli, a, options, status):
    compared(cli, np.float16(a), np.float32([4, 3]), options, status)


def test_options_are_checked(cli):
    compared(cli, GOLDEN, GOLDEN, status=0)
    for options in ("--min-cosine 99", "--min-cosine nan", "--top -1", "--pair shapes", "--csv --json"):
        cli.refuses(f"diff a.npy b.npy {options}", saying=options.split()[0])


def test_a_pass_by_max_mismatch_says_how_many_and_where(cli):
    a = GOLDEN.copy()
    a[2, 64:, 80:] = 0
    out = compared(cli, a, GOLDEN, "--max-mismatch 0.01", status=0).out
    assert "60 of 18,900" in out and "[2:3, 64:70, 80:90]" in out and out.endswith("equal\n")


@pytest.mark.parametrize("window", [1000, 2**25])
def test_the_map_is_drawn_for_a_log(cli, window):
    a = GOLDEN.copy()
    a[:, 64:, 80:] = 0
    a[0, 0, 0] = 0
    assert "####" not in compared(cli, a, GOLDEN).err
    with patch.object(stream, "WINDOW_BYTES", window):
        rows = [line.split()[1] for line in compared(cli, a, GOLDEN, "--map").err.splitlines()[1:-1]]
    assert rows == ["-" + "." * 44, *["." * 45] * 7, "." * 40 + "#" * 5]


def test_csv_has_a_row_for_each_tensor_and_no_formula(cli):
    names = ["=1+1", "+a", "-a", "@a", 'a,"b"\nc', "权重"]
    np.savez("a.npz", **dict.fromkeys(names, np.float32([3, 4])))
    np.savez("b.npz", **dict.fromkeys(names, np.float32([4, 3])))
    rows = list(csv.DictReader(io.StringIO(cli("diff a.npz b.npz --csv", status=1).out)))
    assert [row["name"] for row in rows] == ["'=1+1", "'+a", "'-a", "'@a", *names[4:]]
    assert {(row["equal"], row["cosine"], row["mismatch_box"]) for row in rows} == {("false", "0.96", "[[0, 1]]")}


@pytest.fixture
def model():
    parts = ("mlp.up_proj", "mlp.down_proj", "self_attn.q_proj", "self_attn.k_proj", "post_attention_layernorm")
    random = np.random.default_rng(0)
    model = {
        f"model.layers.{n}.{part}.weight": random.normal(size=(9, 20)).astype("f4") for n in range(12) for part in parts
    }
    np.savez("b.npz", **model)
    return {name: weight.astype("f2") for name, weight in model.items()}


@pytest.mark.parametrize("options", ["", "--atol 0", "--rtol 1e-5"])
def test_a_cast_is_told_the_tolerance_that_suits_it(cli, model, options):
    np.savez("a.npz", **model)
    outcome = cli(f"diff a.npz b.npz {options}", status=1)
    lines = (outcome.out + outcome.err).splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert sum("--rtol 0.001 --atol 1e-07" in line for line in lines) == 1
    cli("diff a.npz b.npz --rtol 0.001 --atol 1e-07")


def test_the_worst_comes_first_and_is_not_folded_away(cli, model):
    model["model.layers.7.mlp.up_proj.weight"] *= 2
    model["model.layers.3.mlp.up_proj.weight"][0] += 1
    np.savez("a.npz", **model)
    out = cli("diff a.npz b.npz --atol 0", status=1).out
    names = [line.partition(":")[0] for line in out.splitlines() if "up_proj" in line]
    assert names == [f"model.layers.{layers}.mlp.up_proj.weight" for layers in ("7", "3", "{0..2,4..6,8..11}")]


def test_a_result_is_true_only_when_equal():
    assert fmtcli.diff_arrays(GOLDEN, GOLDEN)
    result = fmtcli.diff_arrays(GOLDEN, GOLDEN + 1)
    assert not result and not result.tensors[0]
    assert isinstance(result, fmtcli.DiffResult) and isinstance(result.tensors[0].first_mismatches[0], fmtcli.Mismatch)


def test_tensors_of_many_shapes_with_one_fault_share_a_line(cli):
    weights = {f"w{n}": GOLDEN.ravel()[: 216 * n].reshape(4 * n, 6, 3, 3) for n in range(8, 20)}
    np.savez("b.npz", **weights)
    np.savez("a.npz", **{name: oracle.pack(each, "NCHW", "FRACTAL_Z", groups=4) for name, each in weights.items()})
    line = "diff a.npz b.npz --a-layout FZ --b-layout NCHW"
    lines = cli(line, status=1).out.splitlines()
    assert len(lines) <= 6 and lines[-2:] == [
        "  hint: A equals B if read as FRACTAL_Z with groups=4",
        "12 of 12 tensors differ",
    ]
    alone = cli(line, "--tensor", "w9", status=1).out
    assert "NCHW 36,6,3,3" in alone and max(map(len, alone.splitlines())) <= 80


def test_top_and_map_are_for_every_tensor_that_differs(cli):
    np.savez("a.npz", **{f"w{n}": GOLDEN[0] + 1 for n in range(8)})
    np.savez("b.npz", **{f"w{n}": GOLDEN[0] for n in range(8)})
    assert cli("diff a.npz b.npz", status=1).out.count("  index ") == 1
    assert cli("diff a.npz b.npz --top 1", status=1).out.count("  index ") == 8
    assert cli("diff a.npz b.npz --json --map", status=1).err.count("none wrong") == 8
    assert not cli("diff a.npz b.npz --csv --top 9", status=1).err
    assert "ignored" not in cli("diff a.npz b.npz --pair values --map", status=1).err


@pytest.mark.parametrize(("factor", "is_warned"), [(2, True), (0.5, True), (1.01, False)])
def test_a_factor_that_the_cosine_cannot_see_gets_a_warning(cli, factor, is_warned):
    assert ("differ in scale" in compared(cli, GOLDEN * factor, GOLDEN, "--min-cosine 0.999", 0).err) == is_warned


def test_advice_in_python_can_be_pasted():
    reason = fmtcli.diff_arrays(GOLDEN.astype("f2"), GOLDEN).tensors[0].reason
    assert reason.endswith("with rtol=0.001, atol=1e-07")
