"""The examples in docstrings are true. Like every test, they run in an empty folder, so they may write files."""

import doctest
from importlib import import_module

import pytest
from support import ROOT

import fmtcli

MODULES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in (ROOT / "fmtcli").rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_give_what_they_show(name):
    failed, attempted = doctest.testmod(import_module(name), verbose=False)
    assert attempted and not failed


@pytest.mark.parametrize("name", [name for name in fmtcli.__all__ if name.islower()])
def test_each_public_function_has_an_example(name):
    assert ">>> " in getattr(fmtcli, name).__doc__
