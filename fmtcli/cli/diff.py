"""fmtcli diff"""

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

from fmtcli.cli import options, terminal
from fmtcli.cli.options import READING, REPORTING, TENSOR, Command, Row
from fmtcli.errors import FmtError
from fmtcli.tensors.option_table import WHEN_COMPARING
from fmtcli.text import flag

if TYPE_CHECKING:
    from fmtcli.jobs.diff.wording import Findings

_OPTIONS = [
    f"a_layout b_layout atol rtol max_mismatch min_cosine {TENSOR} origin_shape origin",
    Row("shape", help="The shape of a raw file. Without it, two raw files are compared as 1-D."),
    f"a_dtype b_dtype {READING}",
    Row("rules", help="A rules file that is applied to A before the comparison. May be repeated."),
    f"pair top with_map picture as_csv {REPORTING}",
]


@click.command("diff", cls=Command, options=_OPTIONS, stand_ins=WHEN_COMPARING)
@click.argument("a", type=click.Path(readable=False, allow_dash=True))
@click.argument("b", type=click.Path(readable=False, allow_dash=True))
def command(as_json: bool, as_csv: bool, with_map: bool, quiet: bool, **given: Any) -> int:
    """Compare two files or two folders. B is the golden (expected) data.

    Elements are compared by their logical position, so the layouts may differ, and padding is ignored. The exit status
    is 1 if there is a difference.

    With --atol, --rtol, --max-mismatch or --min-cosine, values are compared, and the dtypes may differ. Otherwise the
    comparison is bit for bit. Two values agree if |a - b| <= atol + rtol * |b|.

    When elements differ, diff looks for the cause, such as another layout, a factor or a tile that was not written, and
    prints it as a hint. In two dumps it names the first operator that goes wrong.

    \b
    Examples:
      fmtcli diff w.npy w.FRACTAL_Z_3D.npy
      fmtcli diff output.bin golden.bin --dtype fp16 --atol 1e-3
      fmtcli diff out.bin golden.npy --a-layout NC1HWC0 --b-layout NCHW \\
        --dtype fp16 --atol 1e-3 --rtol 1e-3
      fmtcli diff dumps/new dumps/good --min-cosine 0.999 --picture wrong.png
      fmtcli diff torch.safetensors keras.h5 --rules port.toml
      fmtcli diff source.npz model.om --pair values --rtol 1e-3 --atol 1e-7
    """
    from fmtcli.cli.diff_report import csv_rows, drawn, what_was_compared
    from fmtcli.jobs.diff.request import diff_request
    from fmtcli.jobs.diff.run import diff_paths
    from fmtcli.jobs.diff.wording import paragraphs

    if as_json and as_csv:
        raise FmtError("--json and --csv both print to stdout; give only one of them")
    is_text, has_top = not (as_json or as_csv), given["top"] is not None
    wants_maps = with_map or (is_text and not quiet and sys.stderr.isatty())
    request = diff_request(given, options.access(given), wants_maps)
    compare = partial(diff_paths, given["a"], given["b"], request)
    findings = (
        compare() if given["picture"] is None else _with_picture(compare, given["picture"], given["a"], given["b"])
    )
    result = findings.result
    if is_text:
        for lines, where in paragraphs(findings, wants_details=with_map or (has_top and request.top > 0)):
            terminal.result(*lines)
            if where:
                terminal.facts([("", line) for line in drawn(where)])
        if result.equal and not quiet:
            terminal.facts(what_was_compared(result, request.criteria))
    else:
        if as_json:
            terminal.result_json({key: value for key, value in vars(result).items() if not key.startswith("_")})
        else:
            terminal.result(*csv_rows(result))
        for name, where in findings.maps.items():
            terminal.facts([("", line) for line in (name, *drawn(where))])
    terminal.remarks(result.notes, result.warnings, quiet=quiet)
    return 0 if result.equal else terminal.DIFFERENT


def _with_picture(compare: Callable[[], "Findings"], path: str, *inputs: str) -> "Findings":
    """An earlier picture is replaced, also when all is equal, so that it is not taken for this run's."""
    from fmtcli.files.output import Staging, publish_together

    if not path.lower().endswith(".png") or os.path.isdir(path):
        raise FmtError(f"{flag('picture')} must name a .png file, not '{path}'")
    if os.path.exists(path) and any(os.path.exists(each) and os.path.samefile(each, path) for each in inputs):
        raise FmtError(f"{path} is an input, which is never changed; give {flag('picture')} another name")
    if find_spec("matplotlib") is None:
        raise FmtError(f"{flag('picture')} needs matplotlib, fmtcli's extra 'plot'; run `pip install matplotlib`")
    from fmtcli.cli.diff_picture import png_of

    with Staging(path, is_folder=False, replace=True, sync=False, like=inputs) as staging:
        staging.check((), 0)
        findings = compare()
        staging.write("", png_of(findings))
        publish_together([staging])
    return findings
