"""convert --rules."""

from pathlib import Path

import numpy as np
import oracle
import pytest
from samples import MODEL, actions
from support import DATA, assert_same

pytestmark = pytest.mark.usefixtures("inputs")


def test_version_1_rules_are_still_accepted(cli):
    assert actions(cli("convert model.npz --json --rules", DATA / "records-v1" / "rules.toml")) == {
        "dw.weight",
        "fc.weight",
    }


RULES = """
[[rule]]
match = "dw.*"
from = "NCHW"
to = "FRACTAL_Z"
depthwise = "torch"

[[rule]]
match = "conv*"
skip = true

[[rule]]
match = "*.weight"
from = "nd"
perm = [1, 0]
to = "nz"

[[rule]]
match = "*embed*"
skip = true
"""


@pytest.mark.parametrize("text", [RULES, "\ufeff" + RULES.replace("\n", "\r\n\r\n").replace("FRACTAL_Z", "fractal_z")])
def test_the_first_rule_that_matches_decides(cli, text):
    Path("rules.toml").write_bytes(text.encode())
    outcome = cli("convert model.npz --rules rules.toml")
    assert outcome.out == "model.converted.npz\n" and "warning" not in outcome.err
    with np.load("model.converted.npz") as out:
        assert_same(out["dw.weight"], oracle.pack(MODEL["dw.weight"], "NCHW", "FRACTAL_Z", groups=8))
        assert_same(out["fc.weight"], oracle.pack(MODEL["fc.weight"].T, "ND", "FRACTAL_NZ"))
        assert_same(out["conv.weight"], MODEL["conv.weight"])


def test_a_rule_overrides_the_commands_options_and_inherits_the_others(cli):
    Path("rules.toml").write_text('[[rule]]\nmatch = "fc.weight"\nc0 = 4\n[[rule]]\nmatch = "conv.*"\nto = "ZZ"\n')
    cli("convert model.npz --rules rules.toml --from ND --to NZ --c0 8 -o out.npz")
    with np.load("out.npz") as out:
        assert_same(out["fc.weight"], oracle.pack(MODEL["fc.weight"], "ND", "FRACTAL_NZ", c0=4))
        assert_same(out["conv.weight"], oracle.pack(MODEL["conv.weight"], "ND", "FRACTAL_ZZ", c0=8))


def test_rules_that_do_less_than_they_seem_to(cli):
    rule = '[[rule]]\nmatch = "{}"\nfrom = "NCHW"\nto = "FZ"\n'
    Path("rules.toml").write_text(rule.format("*.weight") + rule.format("dw.*"))
    np.savez("m.npz", **{name: np.ones(array.shape, "f4") for name, array in MODEL.items()})
    cli.refuses("convert m.npz --rules rules.toml", saying=["rule 2 ('dw.*') can take nothing", "put it before"])
    Path("rules.toml").write_text(rule.format("dw.*") + rule.format("*.weight"))
    assert "'fc.weight': it does not fit its rule" in cli("convert m.npz --rules rules.toml --cast fp16").err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[rule]]\nmatch = "*"\ngruops = 2', "rule 1: unknown key 'gruops' (did you mean groups?)"),
        ('[[rule]]\nto = "NZ"', "needs `match`"),
        ('[[rule]]\nmatch = "*"', "does nothing"),
        ('[[rule]]\nmatch = "*"\nskip = "false"', "true or false"),
        ('[[rule]]\nmatch = "*"\nto = "NZ"\ngroups = 1.5', "whole number"),
        ('[[rules]]\nmatch = "*"', "unknown key 'rules'"),
        ("[[rule]]\nmatch = *", "line 2"),
        ("", "no rules"),
    ],
)
def test_bad_rules(cli, text, message):
    Path("rules.toml").write_text(text)
    cli.refuses("convert model.npz --rules rules.toml", saying=["rules.toml", message])
