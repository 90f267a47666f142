"""The README, the manual and the examples say what is true: their commands are run."""

import dataclasses
import os
import re
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import oracle
import pytest
from safetensors.numpy import load_file, save_file
from support import FILES, ROOT, assert_same, noise

import fmtcli
from fmtcli.cli.main import COMMANDS
from fmtcli.dtypes import DTYPES
from fmtcli.files.table import CONTAINERS
from fmtcli.jobs.convert.rules import _KEYS
from fmtcli.values.schemes.table import SCHEMES

MANUAL = SimpleNamespace(**runpy.run_path(ROOT / "docs" / "make_pages.py"))
README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = {path.name: path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md")}
RULES = ROOT / "examples" / "rules"
each_page = pytest.mark.parametrize("page", MANUAL.PAGES, ids=lambda page: page.stem)


def blocks(text, language):
    return [code for kind, code in MANUAL.BLOCK.findall(text) if kind == language]


def shell(line):
    return MANUAL.run(line, ".")


@pytest.fixture
def examples():
    shutil.copytree(ROOT / "examples", "examples")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return MANUAL.make_samples(tmp_path_factory.mktemp("samples"))


def test_the_readmes_first_commands(examples):
    main_job, tests, setup = blocks(README, "sh")
    assert tests in (ROOT / ".ci" / "run").read_text()  # which runs it
    assert shell(main_job.rpartition("&& .venv/bin/")[2]) == blocks(README, "text")[0]
    assert MANUAL.SETUP in setup


@each_page
def test_a_pages_commands_print_what_it_shows(page, samples):
    """If not, and the new output is right: python docs/make_pages.py"""
    assert MANUAL.current(page, samples, Path("try").resolve()) == page.read_text(encoding="utf-8")


@each_page
def test_no_command_stands_where_it_would_not_be_run(page):
    prose = MANUAL.BLOCK.sub("", page.read_text(encoding="utf-8"))
    assert not re.findall(f"(?m)(?:`|^ +)fmtcli (?:{'|'.join(COMMANDS)}) .*", prose)


@pytest.mark.parametrize(
    "block",
    [
        "sh\nfmtcli diff q.npy x.npy\ntrue",
        "console\n$ fmtcli inspect missing.npy",
        "console\n$ fmtcli inspect q.npy  # refused",
        "python\nassert False",
    ],
)
def test_an_example_that_goes_wrong_is_noticed(block, samples):
    with pytest.raises(RuntimeError, match="exit status"):
        MANUAL.with_real_output(f"```{block}\n```", samples)


def test_the_glossarys_picture_is_true():
    (picture,) = blocks(PAGES["glossary.md"], "text")
    tiles = [line for line in shell("fmtcli layouts NZ").splitlines() if line.startswith(("|", "+"))]
    assert "\n".join(tiles) in picture and len(tiles) == 6


def test_every_link_leads_somewhere():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    for folder, text in [(ROOT, README), (ROOT, changelog), *((ROOT / "docs", page) for page in PAGES.values())]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
            assert (folder / path).exists(), path
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", (folder / path).read_text(encoding="utf-8") if path else text)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], path


@pytest.mark.parametrize("script", ["operator_golden.py", "checkpoint.py", "dump_against_golden.sh", "ci_pipeline.sh"])
def test_each_example_runs(examples, script):
    shell(f"{'python' if script.endswith('.py') else 'sh'} examples/{script}")
    assert len(os.listdir()) > 2


@pytest.mark.parametrize(("script", "name"), [("make_weight.py", "w.npy"), ("make_dump.py", "conv2d.dump")])
def test_the_examples_data_is_what_its_script_makes(examples, script, name):
    shell(f"python examples/{script} && fmtcli diff {name} examples/{name} --atol 0.01")


def test_the_keras_rules_give_pytorchs_shapes(cli):
    outcome = cli("convert -o out.safetensors", FILES / "keras3.weights.h5", "--rules", RULES / "keras_to_pytorch.toml")
    shapes = {tensor.shape for tensor in load_file("out.safetensors").values()}
    same_model = fmtcli.inspect_file(FILES / "torch_bf16.safetensors").tensors
    assert {tensor.shape for tensor in same_model if len(tensor.shape) > 1} <= shapes and "Keras" not in outcome.err


def test_the_keras_rules_go_by_a_layers_own_name_and_reorder_a_grus_gates(cli):
    kernel, matrix, gates = noise((2, 3, 4, 5)), noise((4, 5)), noise((4, 6))
    tensors = {
        "layers/dense_block/layers/conv2d_12/vars/0": (kernel, kernel.transpose(3, 2, 0, 1)),
        "layers/conv2d_block/layers/dense/vars/0": (matrix, matrix.T),
        "layers/dense_block/layers/embedding/vars/0": (matrix, matrix),
        "layers/gru_1/cell/vars/1": (gates, gates.T[[2, 3, 0, 1, 4, 5]]),
        "layers/gru_1/cell/vars/2": (gates[:2], gates[:2, [2, 3, 0, 1, 4, 5]]),
    }
    np.savez("m.npz", **{name: given for name, (given, _) in tensors.items()})
    cli("convert m.npz -o out.npz --rules", RULES / "keras_to_pytorch.toml")
    for name, found in np.load("out.npz").items():
        assert_same(found, tensors[name][1])


@pytest.mark.parametrize(("rules", "groups"), [("pytorch_cnn.toml", 1), ("resnext_32.toml", 32)])
def test_the_rules_for_convolutional_networks(cli, rules, groups):
    kernel, matrix = noise((64, 2, 3, 3)), noise((10, 64))
    np.savez("m.npz", **{"layer1.0.conv2.weight": kernel, "fc.weight": matrix})
    cli("convert m.npz -o out.npz --rules", RULES / rules)
    with np.load("out.npz") as out:
        assert_same(out["layer1.0.conv2.weight"], oracle.pack(kernel, "NCHW", "FRACTAL_Z", groups=groups))
        assert_same(out["fc.weight"], oracle.pack(matrix, "ND", "FRACTAL_NZ"))


def test_the_rules_for_a_quantised_model_take_stacked_experts(cli):
    experts = noise((3, 40, 70), "i1")
    np.savez("m.npz", **{"mlp.experts.up_proj.weight": experts, "norm.weight": noise((70,))})
    cli("convert m.npz -o out.npz --rules", RULES / "quantised_llm.toml")
    expected = oracle.pack(experts.transpose(0, 2, 1), "ND", "FRACTAL_NZ", c0=32)
    assert_same(np.load("out.npz")["mlp.experts.up_proj.weight"], expected)


def test_the_rules_for_a_quantised_model(cli):
    weight, scale = noise((40, 70), "i1"), noise((40, 1), "f4")
    embedding = noise((50, 70)).view(ml_dtypes.bfloat16)
    save_file(
        {"q_proj.weight": weight, "q_proj.weight_scale": scale, "embed_tokens.weight": embedding}, "m.safetensors"
    )
    cli("convert m.safetensors -o out.npz --rules", RULES / "quantised_llm.toml")
    with np.load("out.npz") as out:
        assert_same(out["q_proj.weight"], oracle.pack(weight.T, "ND", "FRACTAL_NZ", c0=32))
        assert (out["q_proj.weight_scale"].shape, out["embed_tokens.weight"].shape) == (scale.shape, embedding.shape)


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("layouts.md", [layout.name for layout in fmtcli.list_layouts()]),
        ("converting.md", [f"`{name}`" for name in DTYPES]),
        ("files.md", [f"`{container.name}`" for container in CONTAINERS]),
        ("quantised.md", [f"`{scheme.name}`" for scheme in SCHEMES]),
        ("rules.md", [f"`{key.replace('_', '-')}" for key in _KEYS if key not in ("src", "dst")]),
        ("rules.md", [f"`{path.name}`" for path in RULES.iterdir()]),
        ("python.md", [f"`{name}" for name in fmtcli.__all__]),
    ],
)
def test_the_lists_are_complete(page, names):
    assert not [name for name in names if name not in PAGES[page]]


def test_every_field_of_a_result_is_documented():
    results = filter(dataclasses.is_dataclass, (getattr(fmtcli, name) for name in fmtcli.__all__))
    fields = {field.name for result in results for field in dataclasses.fields(result) if field.name[0] != "_"}
    assert not [name for name in fields if f"`{name}`" not in PAGES["python.md"]]
