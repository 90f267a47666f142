"""The manual's worked example prints what the manual shows."""

import re
import runpy

from support import ROOT


def test_from_the_first_diff_to_the_cause(cli):
    runpy.run_path(ROOT / "examples" / "make_wrong_output.py")
    page = (ROOT / "docs" / "debugging.md").read_text(encoding="utf-8")
    sessions = re.findall(r"(?s)```console\n\$ fmtcli (.*?)\n(.*?)```", page)
    assert len(sessions) == 4
    for line, shown in sessions:
        outcome = cli.attempt(line)
        assert outcome.out + outcome.err == shown
