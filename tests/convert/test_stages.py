"""Stages, stacking, and the small keys of rules, against NumPy."""

import re
from pathlib import Path

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from support import assert_same, noise, snapshot, windows_of

import fmtcli
from fmtcli.values.captures import CapturingPattern


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-99, 99, shape).astype("f4")


def converted(tensors, rules, **options):
    save_file(tensors, "m.safetensors")
    fmtcli.convert_file("m.safetensors", "o.safetensors", rules=rules, force=True, verify=True, **options)
    return load_file("o.safetensors")


def assert_holds(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert_same(found[name], array)


def refusal(tensors, rules, **options):
    save_file(tensors, "m.safetensors")
    before = snapshot()
    with pytest.raises(fmtcli.FmtError) as error:
        fmtcli.convert_file("m.safetensors", "refused.safetensors", rules=rules, **options)
    assert snapshot() == before
    return str(error.value)


STAGES = """
[[stage]]
[[stage.rule]]
match = "{p*}.kv_a.weight"
rename = "{p}.kv.weight"
steps = ["[[0:4, 4:10:2, 5:10:2]]"]

[[stage]]
[[stage.rule]]
concat = ["{p*}.kv.weight", "{p*}.q_a.weight"]
rename = "{p}.fused.weight"
to = "FRACTAL_NZ"
"""


@pytest.mark.parametrize("window", [2**20, 256])
def test_a_later_stage_takes_what_the_earlier_one_made(cli, window):
    kv, q = floats(10, 20), floats(7, 20)
    save_file({"a.b.kv_a.weight": kv, "a.b.q_a.weight": q}, "m.safetensors")
    Path("r.toml").write_text(STAGES)
    with windows_of(window):
        (result,) = cli("convert m.safetensors --rules r.toml -o o.safetensors --verify --json").json["tensors"]
    fused = np.concatenate([kv[[0, 1, 2, 3, 4, 6, 8, 5, 7, 9]], q])
    assert_holds(load_file("o.safetensors"), {"a.b.fused.weight": oracle.pack(fused, "ND", "FRACTAL_NZ")})
    assert result["made_from"] == ["a.b.kv_a.weight", "a.b.q_a.weight"] and result["shape"] == [10, 20]


def test_each_rules_file_adds_its_stages_and_origin_reaches_back(cli):
    save_file({"a": floats(3, 5), "b": floats(5)}, "m.safetensors")
    Path("1.toml").write_text('[[rule]]\nmatch = "a"\nrename = "c"\nsteps = "o i -> i o"')
    Path("2.toml").write_text('[[rule]]\nmatch = "c"\nrename = "d"\nsteps = "[::-1]"')
    cli("convert m.safetensors --rules 1.toml --rules 2.toml -o o.safetensors")
    assert_holds(load_file("o.safetensors"), {"d": floats(3, 5).T[::-1], "b": floats(5)})
    cli("convert o.safetensors --to origin -o back.safetensors")
    assert_holds(load_file("back.safetensors"), load_file("m.safetensors"))


def test_the_commands_options_describe_the_first_stage_and_change_the_last():
    w, v, b = floats(20, 18), floats(4, 18), floats(6)
    packed = {"w": oracle.pack(w, "ND", "FRACTAL_NZ"), "b": b}
    stages = [
        [{"match": "w", "rename": "x"}, {"match": "b", "steps": "[::-1]", "rename": "c"}],
        [{"match": "x", "steps": "[:3]"}],
    ]
    found = converted(packed, stages, src="NZ", origin_shape=(20, 18), dst="ND", cast="fp16")
    assert_same(found["x"], w[:3].astype("f2"))
    stages = [
        [{"concat": ["w", "v"], "rename": "x"}, {"concat": ["b", "c"], "rename": "d"}],
        [{"match": "u", "skip": True}],
    ]
    found = converted({"w": w, "v": v, "b": b, "c": b, "u": v, "t": w}, stages, src="ND", dst="NZ")
    pack = lambda matrix: oracle.pack(matrix, "ND", "FRACTAL_NZ")  # noqa: E731
    assert_holds(found, {"x": pack(np.concatenate([w, v])), "d": np.tile(b, 2), "u": v, "t": pack(w)})


def test_parts_that_were_cast_are_joined_and_packed():
    a, b = floats(5, 18).astype("f2"), floats(3, 18)
    stages = [[{"match": "a", "cast": "fp32"}], [{"concat": ["a", "b"], "rename": "c", "to": "NZ"}]]
    with windows_of(512):
        found = converted({"a": a, "b": b}, stages)
    assert_same(found["c"], oracle.pack(np.concatenate([a.astype("f4"), b]), "ND", "FRACTAL_NZ"))


EXPERTS = {
    f"l.{n}.experts.{e}.{kind}": floats(4, 6, seed=e * 9 + n * 3 + len(kind))
    for n in (0, 1)
    for e in range(12)
    for kind in ("gate", "up")
}
STACK = {"concat": ["{p*}.experts.{e}.gate", "{p*}.experts.{e}.up"], "stack": "e", "rename": "{p}.gate_up"}


@pytest.mark.parametrize("axis", [0, 1])
def test_experts_are_stacked_in_numeric_order_and_unstacked(axis):
    found = converted(EXPERTS, [STACK | {"axis": axis}])
    for n in (0, 1):
        pairs = [[EXPERTS[f"l.{n}.experts.{e}.{kind}"] for kind in ("gate", "up")] for e in range(12)]
        assert_same(found[f"l.{n}.gate_up"], np.stack([np.concatenate(pair, axis) for pair in pairs]))
    unstack = {"match": "{p*}.gate_up", "unstack": "e", "split": STACK["concat"], "axis": axis}
    assert_holds(converted(found, [unstack]), EXPERTS)


def test_the_steps_of_a_stacking_rule_are_for_the_stack():
    rule = {"match": "{p*}.experts.{e}.up", "stack": "e", "rename": "{p}.up", "steps": "e o i -> e i o", "to": "NZ"}
    stack = np.stack([EXPERTS[f"l.1.experts.{e}.up"].T for e in range(12)])
    assert_same(converted(EXPERTS, [rule])["l.1.up"], oracle.pack(stack, "ND", "FRACTAL_NZ"))


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({"e.0": floats(2), "e.2": floats(2)}, "no gap, but 1 is missing"),
        ({"e.1": floats(2), "e.01": floats(2), "e.0": floats(2)}, "have {n} = 1"),
        ({"e.0": floats(2), "e.x": floats(2)}, "must capture a number"),
        ({"e.0": floats(2), "e.1": floats(3)}, "one type and shape"),
    ],
)
def test_what_cannot_be_stacked(tensors, words):
    assert words in refusal(tensors, [{"match": "e.{n}", "stack": "n", "rename": "e"}])


def test_the_small_keys():
    tensors = {name: floats(4, seed=len(name)) for name in ("r.bias_ih", "r.bias_hhh", "n.weight", "n.var", "c.weight")}
    tensors |= {"n.count": np.array(7), "embed": floats(3, 2), "layer.09.w": floats(1), "zero": floats(2, 2)}
    rules = [
        {"match": "*.count", "drop": True},
        {"match": "embed", "rename": ["embed", "head"]},
        {"sum": ["{p*}.bias_ih", "{p*}.bias_hhh"], "rename": "{p}.bias"},
        {"match": "zero", "fill": 1.5, "to": "NZ"},
        {"match": "{p*}.weight", "beside": "{p}.var", "rename": "{p}.gamma"},
        {"match": "layer.{n}.w", "rename": "layer.{n+1}.{n-9}.w"},
    ]
    expected = {
        "embed": tensors["embed"],
        "head": tensors["embed"],
        "r.bias": tensors["r.bias_ih"] + tensors["r.bias_hhh"],
    }
    expected |= {"zero": oracle.pack(np.full((2, 2), 1.5, "f4"), "ND", "FRACTAL_NZ"), "n.gamma": tensors["n.weight"]}
    expected |= {"n.var": tensors["n.var"], "c.weight": tensors["c.weight"], "layer.10.00.w": tensors["layer.09.w"]}
    assert_holds(converted(tensors, rules), expected)


LAYER = {"q.weight": floats(4, 6), "q.bias": floats(4), "k.weight": floats(2, 6), "k.bias": floats(2)}


@pytest.mark.parametrize(
    "rule",
    [
        {"match": "q.weight", "rename": "p.weight"},
        {"concat": ["q.weight", "k.weight"], "rename": "q.weight"},
        {"match": "q.weight", "split": ["q.weight", "r.weight"]},
        {"match": "q.weight", "steps": "[:2]"},
        {"match": "q.weight", "steps": "(a b) i -> (b a) i, a=2"},
    ],
)
def test_a_bias_follows_its_weight(rule):
    assert re.search(r"no rule of its stage takes '[qk]\.bias'", refusal(LAYER, [rule]))
    assert_same(converted(LAYER, [rule, {"match": "*.bias", "skip": True}])["q.bias"], LAYER["q.bias"])


@pytest.mark.parametrize(
    "keys", [{"steps": "o i -> i o"}, {"steps": "[:, :2]"}, {"rename": "q.kernel"}, {"from": "ND", "to": "NZ"}]
)
def test_a_bias_may_stay_where_its_weight_keeps_its_rows(keys):
    assert_same(converted(LAYER, [{"match": "q.weight", **keys}])["q.bias"], LAYER["q.bias"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[[rule]]\nmatch = "a"\nskip = true\n[[stage]]\n', "mixes [[rule]] and [[stage]]"),
        ("[[stage]]\n", "stage 1: it has no rules"),
        (STAGES + "colour = 1", "r.toml: stage 2, rule 1: unknown key 'colour'"),
        ('[[rule]]\nmatch = "{p}"\nstack = "e"\nrename = "x"', "does not capture {e}"),
        ('[[rule]]\nmatch = "{e}"\nstack = "e"\nrename = "x{e}"', "cannot use {e}"),
        ('[[rule]]\nmatch = "a"\nunstack = "e"\nrename = "x"', "must use {e}"),
        ('[[rule]]\nmatch = "a"\nheads = 2\nrename = "x"', "`heads` is for a rule with `shard`"),
        ('[[rule]]\nmatch = "a"\ndrop = true\nrename = "x"', "takes no other key"),
        ('[[rule]]\nmatch = "{n+1}"\nrename = "x"', "only a new name can add"),
        ('[[rule]]\nmatch = "a{n}"\nrename = "x{n-2}"', "must capture a number"),
        ('[[rule]]\nmatch = "a"\nfill = 1e99', "overflow float32"),
        (f'[[rule]]\nmatch = "{"a" * 5000}"\nrename = "x"', "limit of 4,096 characters"),
        ("[[rule]]\nmatch = \u201ca\u201d", "left double quotation mark (U+201C)"),
        ('[[rule]]\nmatch = ["a"\uff0c"b"]', "fullwidth comma"),
        ('[[rule]]\nmatch\xa0= "a"', "no-break space"),
        ('[[rule]]\nmatch = "{p}.w"\nrename = "{p}.x"', "{p} stops at a dot or a slash; {p*} would match 'b.c.w'"),
    ],
)
def test_bad_rules(cli, text, words):
    save_file({"a": floats(2, 2), "b.c.w": floats(2)}, "m.safetensors")
    Path("r.toml").write_text(text, encoding="utf-8")
    cli.refuses("convert m.safetensors --rules r.toml", saying=words)


def test_a_name_is_no_glob_and_any_word_can_name_a_capture():
    tensors = {"w[0]": noise((2,), "i2"), "w0": noise((3,), "i2")}
    assert converted(tensors, [{"match": "w[0]", "drop": True}]).keys() == {"w0"}
    assert converted(tensors, [{"match": "w{p²}", "rename": "v{p²}"}]).keys() == {"v0", "v[0]"}


AS_REGEX = {"a": "a", ".": r"\.", "*": ".*", "?": ".", "[ab]": "[ab]", "{x}": "[^/.]*", "{y*}": ".*", "{z}": "[^/.]*"}


@settings(max_examples=400)
@given(st.lists(st.sampled_from(list(AS_REGEX)), max_size=6), st.text("ab./", max_size=7))
def test_captures_are_those_of_a_regular_expression(words, name):
    parts = []
    for number, word in enumerate(words):
        is_capture, is_repeat = word.startswith("{"), word in words[:number]
        group = f"(?P={word[1:2]})" if is_repeat and is_capture else f"(?P<{word[1:2]}>{AS_REGEX[word]})"
        parts.append(group if is_capture else AS_REGEX[word])
    match = re.fullmatch("".join(parts), name)
    assert CapturingPattern("".join(words)).captures(name) == (match.groupdict() if match else None)


def test_no_end_of_a_capture_is_tried_twice(monkeypatch):
    calls, matches = [], CapturingPattern._matches
    monkeypatch.setattr(CapturingPattern, "_matches", lambda *given: calls.append(1) or matches(*given))
    name = "a." * 300 + "x/y"
    assert CapturingPattern("{a*}{b*}.{c*}.{d*}{e*}.{f*}.{g}").captures(name) is None
    assert len(calls) < 16 * len(name)


def test_a_tensor_that_was_only_renamed_is_read_by_a_later_stage():
    swap = [{"match": "a", "rename": "b"}, {"match": "b", "rename": "a"}]
    found = converted({"a": floats(2, 3), "b": floats(2, 3, seed=1)}, [swap, [{"match": "b", "perm": "1,0"}]])
    assert_holds(found, {"b": floats(2, 3).T, "a": floats(2, 3, seed=1)})
