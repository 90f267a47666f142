"""Tensors that were renamed or moved, and the functions that a test calls."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import DATA, assert_same, snapshot

import fmtcli

W, S = (np.random.default_rng(0).normal(size=shape).astype("f4") for shape in [(20, 30), (16, 16)])
RULES = """
[[rule]]
match = "{p}.weight"
rename = "{p}/kernel"
steps = ["o i -> i o"]

[[rule]]
match = "{p}.bias"
rename = "{p}/b"
"""
TORCH = {"fc.weight": W, "sq.weight": S, "fc.bias": W[0]}
PORTED = {"fc/kernel": W.T, "sq/kernel": S.T, "fc/b": W[0]}


@pytest.fixture
def port():
    Path("port.toml").write_text(RULES)
    np.savez("torch.npz", **TORCH)


def verdicts(result):
    return {each.name: each.reason or each.equal for each in result.tensors}


def test_a_renamed_tensor_pairs_by_its_first_name(cli, port):
    cli("convert torch.npz --rules port.toml -o ported.safetensors")
    fmtcli.convert_file("torch.npz", "other.npz", rules=[{"match": "{n*}", "rename": "m.{n}"}])
    assert verdicts(fmtcli.diff_files("ported.safetensors", "torch.npz")) == dict.fromkeys(PORTED, True)
    assert verdicts(fmtcli.diff_files("torch.npz", "ported.safetensors")) == dict.fromkeys(TORCH, True)
    cli("diff other.npz ported.safetensors")
    for name in ("fc/b", "fc.bias"):
        assert len(fmtcli.diff_files("torch.npz", "ported.safetensors", tensor=name).tensors) == 1
        assert len(fmtcli.diff_files("torch.npz", "ported.safetensors", exclude=name).tensors) == 2
    np.savez("both.npz", **TORCH, **{"fc/b": -W[0]})
    found = verdicts(fmtcli.diff_files("ported.safetensors", "both.npz"))
    assert (found["fc/b"], found["fc.bias"]) == (False, "only in B")


def test_rules_are_applied_to_a_and_nothing_is_written(cli, port):
    np.savez("good.npz", **PORTED)
    np.savez("bad.npz", **PORTED | {"sq/kernel": S})
    cli("convert torch.npz --rules port.toml -o converted.npz")
    before = snapshot()
    for golden in ("good.npz", "converted.npz", "good.npz --pair values"):
        cli(f"diff torch.npz {golden} --rules port.toml")
    assert "last two axes swapped" in cli("diff torch.npz bad.npz --rules port.toml", status=1).out
    assert "only in B" in cli("diff torch.npz torch.npz --rules port.toml", status=1).out
    assert snapshot() == before
    os.mkdir("files")
    cli.refuses("diff files files --rules port.toml", saying="give two files")
    cli.refuses("diff good.npz good.npz --rules port.toml", saying="rule")


@pytest.mark.parametrize(
    ("rule", "made"),
    [
        ({"concat": ["p", "q"], "axis": 0, "rename": "r", "cast": "fp16"}, np.concatenate([W, -W]).astype("f2")),
        ({"concat": ["p", "q"], "axis": 1, "rename": "r", "from": "ND", "to": "NZ"}, np.concatenate([W, -W], 1)),
    ],
)
def test_rules_that_join_cast_and_pack(rule, made):
    np.savez("a.npz", p=W, q=-W, bias=W[0])
    fmtcli.assert_close("a.npz", {"r": made, "bias": W[0]}, rules=[rule])
    wrong = fmtcli.diff_arrays({"p": W, "q": -W, "bias": W[0]}, {"r": made / 2, "bias": W[0]}, rules=[rule])
    assert "A is 2 times B" in str(wrong)
    assert_same(fmtcli.load_all("a.npz", rules=[rule])["r"], made)


def test_pairing_by_value_tries_the_transposed_matrix(cli, port):
    np.savez("export.npz", MatMul_1=W.T, MatMul_2=S.T, same=S)
    lines = cli("diff export.npz torch.npz --pair values --exclude fc.bias").out.splitlines()
    assert lines == ["fc.weight: agrees with MatMul_1, transposed", "sq.weight: agrees with same", "equal"]
    (found,) = fmtcli.diff_arrays({"m": S.T}, {"w": S}, pair="values").tensors
    assert (found.paired_with, found.hint) == ("m", "transposed")


def test_assert_close_takes_arrays_dicts_and_paths(port):
    for actual in (TORCH, "torch.npz", Path("torch.npz")):
        for expected in (TORCH, "torch.npz", fmtcli.load_all("torch.npz")):
            fmtcli.assert_close(actual, expected)
    fmtcli.assert_close(W.astype("f2"), W, rtol=1e-3, atol=1e-7)
    with pytest.raises(TypeError, match="rtoll"):
        fmtcli.assert_close(W, W, rtoll=1)
    with pytest.raises(fmtcli.FmtError, match="atol must be"):
        fmtcli.assert_close(W, W, atol=-1)


def test_a_failure_reads_as_the_commands_report(cli, port):
    np.savez("wrong.npz", **TORCH | {"fc.weight": 2 * W})
    report = cli("diff wrong.npz torch.npz", status=1).out.rstrip()
    with pytest.raises(AssertionError) as failure:
        fmtcli.assert_close("wrong.npz", TORCH)
    result = fmtcli.diff_files("wrong.npz", "torch.npz")
    assert str(failure.value) == str(result) == report and "hint: A is 2 times B" in report
    assert repr(result) == "<DiffResult 3 tensors, 1 different; fc.weight: 600 of 600 elements differ; A is 2 times B>"
    assert str(fmtcli.diff_arrays(W, W)) == "equal"
    assert "min_cosine=0.9" in str(fmtcli.diff_arrays(-W, W, min_cosine=0.9))
    assert len(repr(fmtcli.diff_arrays({f"{n}" * 300: W for n in range(50)}, {"w": W, "v": W}))) < 220


def test_load_all_reads_a_tensor_only_when_it_is_asked_for(cli, port):
    cli("convert torch.npz --from ND --to NZ -o nz.safetensors")
    tensors = fmtcli.load_all("nz.safetensors")
    assert sorted(tensors) == sorted(TORCH) and len(tensors) == 3 and tensors.get("absent") is None
    for name, values in TORCH.items():
        assert_same(tensors[name], values)
    assert list(fmtcli.load_all("nz.safetensors", tensor="fc*", exclude="*bias")) == ["fc.weight"]
    for name, values in fmtcli.load_all("torch.npz", rules="port.toml").items():
        assert_same(values, PORTED[name])
    with open("nz.safetensors", "ab") as file:
        file.write(b"more")
    assert "fc.bias" in tensors
    with pytest.raises(fmtcli.FmtError, match="changed"):
        tensors["fc.bias"]


def test_quantised_layers_are_loaded_and_ruled_as_values():
    folder = DATA / "quantised" / "gptq_sym"
    name = next(name for name in fmtcli.load_all(folder) if name.endswith("q_proj.weight"))
    values = np.load(f"{folder}.expected.npz")[name].astype("f4")
    tensors = fmtcli.load_all(folder)
    assert_same(tensors[name], values)
    assert not any(each.endswith(("qweight", "scales")) for each in tensors)
    rules = [{"match": name, "rename": "q.weight"}, {"match": "*", "skip": True}]
    assert_same(fmtcli.load_all(folder, rules=rules)["q.weight"], values)
    fmtcli.assert_close(folder, {"q.weight": values}, rules=rules, tensor="q.weight")
