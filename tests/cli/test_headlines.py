"""The README repeats some figures of the manual."""

import re
import runpy

from support import ROOT


def test_the_readme_has_the_current_figures():
    with_headlines = runpy.run_path(ROOT / "benchmarks" / "pages.py")["with_headlines"]
    page, readme = ((ROOT / name).read_text("utf-8") for name in ("docs/performance.md", "README.md"))
    assert with_headlines("<!-- speed -->\n\n<!-- end -->", page) in readme


def test_the_readme_repeats_the_evidence_of_the_page_on_layouts():
    page, readme = ((ROOT / name).read_text("utf-8") for name in ("docs/layouts.md", "README.md"))
    assert re.search(r"(\d+) packed weights", readme)[1] == re.search(r"(\d+) weights, of which", page)[1]
