"""msprobe's dumps, and the first operator that goes wrong."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import dump_named

import fmtcli

RANDOM = np.random.default_rng(0)
X, W = RANDOM.normal(size=(8, 16)), RANDOM.normal(size=(16, 16))
AGREE = "first operator whose inputs agree and whose output does not: "


def run_of(weight=W, relu=lambda x: x.clip(0)):
    """The names are not in the order of execution."""
    y = X @ weight
    z = relu(y)
    return {
        "Torch.mm.0.forward": ([X, weight], y),
        "Functional.relu.0.forward": ([y], z),
        "Aten.neg.0.forward": ([z], -z),
        "Functional.relu.0.backward": ([np.ones_like(z)], (z > 0) * 1.0),
    }


def dump(folder, operators):
    tensors = Path(folder, "dump_tensor_data")
    tensors.mkdir(parents=True)

    def saved(name, values):
        np.save(tensors / name, values)
        return {"type": "torch.Tensor", "data_name": name}

    data = {
        name: {
            "input_args": [[saved(f"{name}.input.{n}.npy", each) for n, each in enumerate(inputs)], None],
            "output": [saved(f"{name}.output.0.npy", output)],
        }
        for name, (inputs, output) in operators.items()
    }
    Path(folder, "dump.json").write_text(json.dumps({"task": "tensor", "data": data}))


@pytest.mark.parametrize("process", ["proc7", "rank0"])
def test_the_process_does_not_matter_and_the_order_is_that_of_execution(cli, process):
    for step in ("step2", "step10"):
        dump(f"a/{step}/proc28243", run_of())
        dump(f"b/{step}/{process}", run_of())
    found = cli("diff a b --json").json
    names = [each["name"].split("/") for each in found["tensors"]]
    assert [name[0] for name in names] == ["step2"] * 9 + ["step10"] * 9
    assert [name[-1] for name in names if "output" in name[-1]] == [f"{name}.output.0.npy" for name in run_of()] * 2
    assert not found["notes"] and found["first_wrong_operator"] is None


@pytest.mark.parametrize("inner", ["", "/dump_tensor_data"])
def test_the_first_operator_whose_inputs_agree_is_named(cli, inner):
    dump("a", run_of(relu=abs))
    dump("b", run_of())
    assert f"\n{AGREE}Functional.relu.0.forward\n" in cli(f"diff a{inner} b{inner}", status=1).out
    assert fmtcli.diff_files("a" + inner, "b" + inner).first_wrong_operator == "Functional.relu.0.forward"
    assert AGREE not in cli(f"diff a{inner} b{inner} --tensor '*output*'", status=1).out


def test_a_wrong_weight_is_not_put_down_to_a_backward_pass(cli):
    dump("a", run_of(weight=W.T))
    dump("b", run_of())
    ending = cli("diff a b", status=1).out.partition("first operator whose output differs: Torch.mm.0.forward\n")[2]
    assert "forward.input.1.npy" in ending and "last two axes swapped" in ending and AGREE not in ending


def test_the_earliest_fault_of_any_rank_is_named():
    late = run_of() | {"Aten.neg.0.forward": (run_of()["Aten.neg.0.forward"][0], X)}
    for folder, operators in {
        "a/rank0": late,
        "a/rank1": run_of(relu=abs),
        "b/rank0": run_of(),
        "b/rank1": run_of(),
    }.items():
        dump(folder, operators)
    assert fmtcli.diff_files("a", "b").first_wrong_operator == "rank1/Functional.relu.0.forward"


@pytest.mark.parametrize("text", [None, "", '{"data": {"x": ', "[]", '{"data": [1]}', '{"data": {"x": 1}}', "[" * 9999])
def test_without_a_sound_order_the_files_pair_by_name(cli, text):
    dump("a/proc1", run_of(relu=abs))
    dump("b/proc2", run_of())
    order = Path("a/proc1/dump.json")
    order.unlink() if text is None else order.write_text(text)
    found = cli("diff a b --json", status=1).json
    assert len(found["tensors"]) == 9 and not any(each["reason"] for each in found["tensors"])
    assert "missing or damaged" in found["notes"][0]


def test_a_file_that_both_dumps_have_lost_is_not_equal(cli):
    dump("a", run_of())
    Path("a/dump_tensor_data/Torch.mm.0.forward.output.0.npy").unlink()
    shutil.copytree("a", "b")
    said = cli("diff a b", status=1).out
    assert "not compared" in said and "first operator" not in said


def test_operator_dumps_name_their_first_wrong_operator_too():
    whole = dump_named("Relu").read_bytes()
    for top, second in (("a", whole[:76] + b"\x11" + whole[77:]), ("b", whole)):
        Path(top).mkdir()
        Path(top, "Relu.z.1.0.1700000000000000").write_bytes(whole)
        Path(top, "Relu.m.2.0.1700000000000001").write_bytes(second)
    assert fmtcli.diff_files("a", "b").first_wrong_operator == "Relu.m.2.0.1700000000000001"


DUMPING = """
import sys, torch
from msprobe.pytorch import PrecisionDebugger

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64), torch.nn.Linear(64, 8))
if sys.argv[1] == "new":
    model[2].weight.data = model[2].weight.data.T.contiguous()
x = torch.randn(16, 32)
debugger = PrecisionDebugger(task="tensor", dump_path=sys.argv[1], level="mix")
debugger.start(model=model)
model(x).sum().backward()
debugger.stop()
debugger.step()
"""


@pytest.mark.models
def test_a_transposed_weight_in_a_dump_of_the_real_msprobe(cli):
    pytest.importorskip("msprobe", reason="pip install torch mindstudio-probe")
    for folder in ("new", "good"):
        subprocess.run([sys.executable, "-c", DUMPING, folder], check=True, capture_output=True)
    operator, operand, hint, _ = cli("diff new good", status=1).out.splitlines()[-4:]
    assert operator.startswith("first operator") and operator.endswith("/Functional.linear.1.forward")
    assert operand.endswith("forward.input.1.pt") and hint.endswith("with the last two axes swapped")
