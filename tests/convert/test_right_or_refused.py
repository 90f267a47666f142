"""Options, patterns and rules that do less than they seem to are refused. Each test then follows the advice."""

import os
from pathlib import Path

import h5py
import numpy as np
import oracle
import pytest
from support import assert_same, counting

import fmtcli

W, IDS = counting((4, 6), "f4"), counting((2, 3), "i4")


@pytest.fixture(autouse=True)
def model(in_empty_folder):
    np.savez("m.npz", w=W, v=W.T, ids=IDS, step=np.array(7), bias=W[0])


@pytest.mark.parametrize("option", ["--tensor", "--exclude", "--only", "--drop"])
@pytest.mark.parametrize("pattern", ["x*", "ww"])
def test_a_pattern_that_matches_nothing(cli, option, pattern):
    cli.refuses(f"convert m.npz --from ND --to NZ {option} w {option} {pattern}", saying=[option, pattern])
    cli(f"convert m.npz --from ND --to NZ {option} w")


@pytest.mark.parametrize("command", ["inspect m.npz", "show m.npz"])
def test_tensor_must_match_wherever_it_is_given(cli, command):
    cli.refuses(command, "--tensor", "w", "--tensor", "x*", saying="'x*' matches no tensor")


def test_among_many_files_a_match_in_any_is_enough(cli):
    np.savez("other.npz", u=W, secret=W)
    np.save("secret.npy", W)
    line = "convert m.npz other.npz secret.npy --from ND --to NZ --out-dir out"
    cli.refuses(line, "--drop", "secrets", saying="no tensor 'secrets'")
    cli(line, "--drop", "secret", "--tensor", "u")
    assert sorted(os.listdir("out")) == ["m.npz", "other.npz"] and list(np.load("out/other.npz")) == ["u"]
    assert_same(np.load("out/other.npz")["u"], oracle.pack(W, "ND", "FRACTAL_NZ"))
    assert_same(np.load("out/m.npz")["w"], W)


def test_subfolders_go_to_the_same_places(cli):
    os.makedirs("in/a/b")
    for path in ("in/w.npy", "in/a/b/w.npy"):
        np.save(path, W)
    os.symlink("..", "in/a/round")
    assert cli("convert in --perm 1,0 --out-dir in/out").out.split() == ["in/out/a/b/w.npy", "in/out/w.npy"]
    assert_same(np.load("in/out/a/b/w.npy"), W.T)


@pytest.mark.parametrize("option", ["--tensor", "--exclude"])
def test_choosing_with_nothing_to_convert(cli, option):
    cli.refuses(f"convert m.npz {option} w -o o.npz", saying=["--only", "--drop"])
    cli("convert m.npz --drop w")
    assert "w" not in np.load("m.converted.npz")
    cli("convert m.npz --tensor w -o w.npy")
    assert_same(np.load("w.npy"), W)


def test_an_idle_rule_matters_only_while_a_matrix_is_left(cli):
    rules = '[[rule]]\nmatch = "w"\nperm = "1,0"\n[[rule]]\nmatch = "vv*"\nperm = "1,0"\n'
    Path("r.toml").write_text(rules)
    cli.refuses("convert m.npz --rules r.toml", saying=["rule 2 ('vv*') takes no tensor", "no rule takes 'v'"])
    Path("r.toml").write_text(rules + '[[rule]]\nmatch = "*"\nskip = true\n')
    cli("convert m.npz --rules r.toml --strict")


def test_a_last_rule_for_the_rest_may_find_nothing_left():
    rules = [{"match": ["w", "v", "ids"], "perm": "1,0"}, {"match": "*s", "from": "ND", "to": "NZ"}]
    assert not fmtcli.convert_file("m.npz", rules=rules, drop="bias").warnings


def test_integers_keep_their_type_unless_they_are_named(cli):
    cli("convert m.npz --from ND --to NZ --cast fp16 -o all.npz")
    assert_same(np.load("all.npz")["ids"], oracle.pack(IDS, "ND", "FRACTAL_NZ"))
    assert_same(np.load("all.npz")["w"], oracle.pack(W.astype("f2"), "ND", "FRACTAL_NZ"))
    cli("convert m.npz --cast fp16 --tensor 'id*' -o named.npz")
    assert_same(np.load("named.npz")["ids"], IDS.astype("f2"))
    fmtcli.convert_file("m.npz", "ruled.npz", rules=[{"match": ["ids", "w"], "from": "ND", "cast": "fp16"}])
    assert_same(np.load("ruled.npz")["ids"], IDS.astype("f2"))
    cli.refuses("convert m.npz --only ids --only step --from ND --cast fp16", saying="name them with --tensor")


def test_an_integer_cast_does_not_take_only_a_counter(cli):
    cli.refuses("convert m.npz --drop ids --cast int8", saying=["leaves the float matrices", "--tensor"])
    cli("convert m.npz --cast int8 --tensor w -o o.npz")
    assert_same(np.load("o.npz")["w"], W.astype("i1"))


def test_a_dtype_that_some_tensors_have_leaves_the_integers_alone(cli):
    cli("convert m.npz --dtype fp32 --cast fp16 -o o.npz")
    assert_same(np.load("o.npz")["ids"], IDS)


@pytest.mark.parametrize(("cast", "advice"), [("--cast", "--exclude"), ("--cast-all", "a rule with a `cast`")])
def test_a_tensor_does_not_vanish_in_a_cast(cli, cast, advice):
    np.savez("m.npz", w=W, scale=W * 1e-12)
    cli.refuses(f"convert m.npz {cast} fp16", saying=["'scale'", advice])
    Path("r.toml").write_text('[[rule]]\nmatch = "scale"\ncast = "fp32"')
    cli(f"convert m.npz {cast} fp16 -o o.npz", *(["--exclude", "scale"] if cast == "--cast" else ["--rules", "r.toml"]))
    assert_same(np.load("o.npz")["scale"], W * 1e-12)


@pytest.mark.parametrize("output", ["-o out/m.npz", "--out-dir out"])
def test_a_dry_run_that_would_stop_prints_its_plan_and_fails(cli, output):
    os.mkdir("out")
    Path("out/m.npz").touch()
    outcome = cli(f"convert m.npz --from ND --to NZ --dry-run {output}", status=2)
    assert "FRACTAL_NZ" in outcome.out and "the real run would stop: out/m.npz exists" in outcome.err
    cli(f"convert m.npz --from ND --to NZ --dry-run --force {output}")


def test_kernels_that_a_keras_file_shows_to_be_special(cli):
    usual, depthwise, name = counting((3, 3, 4, 8)), counting((3, 3, 8, 1)), "layers/depthwise_conv2d/vars/0"
    with h5py.File("k.weights.h5", "w") as file:
        file["layers/conv2d/vars/0"], file[name], file["optimizer/vars/2"] = usual, depthwise, usual
    line = "convert k.weights.h5 --to FZ -f -o o.npz"
    cli.refuses(line, "--from", "HWCN", saying=["depthwise kernel", "--exclude"])
    cli(line, "--from", "HWCN", "--exclude", name)
    assert_same(np.load("o.npz")["layers/conv2d/vars/0"], oracle.pack(usual, "HWCN", "FRACTAL_Z"))
    assert_same(np.load("o.npz")["optimizer/vars/2"], usual)
    cli(line, "--depthwise", "keras")
    assert_same(np.load("o.npz")[name], oracle.pack(depthwise.reshape(3, 3, 1, 8), "HWCN", "FRACTAL_Z", groups=8))
    assert_same(np.load("o.npz")["layers/conv2d/vars/0"], usual)


def test_records_that_a_pipe_cannot_carry(cli):
    np.savez("many.npz", **{f"layer{number}": W for number in range(600)})
    line = "convert many.npz --from ND --to NZ -o /dev/null"
    cli.refuses(line, saying=["do not fit in an .npz", "--no-record"])
    cli(line, "--no-record")


def test_the_integer_cast_of_a_rule_does_not_take_only_a_counter(cli):
    Path("r.toml").write_text('[[rule]]\nmatch = "*"\ncast = "int8"\n')
    cli.refuses("convert m.npz --drop ids --rules r.toml", saying=["leaves the float matrices", "--tensor"])
    cli("convert m.npz --rules r.toml --tensor w -o o.npz")
    assert_same(np.load("o.npz")["w"], W.astype("i1"))


def test_the_cast_of_a_rule_does_not_pass_over_a_nameless_type(cli):
    np.savez("n.npz", w=W, odd=W.astype("f2").view("V2"))
    Path("r.toml").write_text('[[rule]]\nmatch = "*"\ncast = "fp16"\n')
    cli.refuses("convert n.npz --rules r.toml", saying=["'odd'", "has no name", "--exclude"])
    cli("convert n.npz --rules r.toml --exclude odd -o o.npz")
    assert_same(np.load("o.npz")["w"], W.astype("f2"))


def test_an_odd_character_in_an_idle_pattern_is_named(cli):
    Path("r.toml").write_text('[[rule]]\nmatch = "w\u00a0"\nperm = [1, 0]\n', "utf-8")
    cli.refuses("convert m.npz --rules r.toml", saying="no-break space, U+00A0")
