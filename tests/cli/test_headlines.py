"""The README repeats the figures of docs/performance.md."""

import runpy

from support import ROOT


def test_the_readme_has_the_current_figures():
    headlines = runpy.run_path(ROOT / "benchmarks" / "headlines.py")["text"]
    page, readme = ((ROOT / name).read_text("utf-8") for name in ("docs/performance.md", "README.md"))
    assert f"<!-- speed -->\n{headlines(page)}\n<!-- end -->" in readme
