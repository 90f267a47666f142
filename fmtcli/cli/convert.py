"""fmtcli convert"""

from typing import Any

import click

from fmtcli.cli import options, terminal
from fmtcli.cli.options import MOVES, READING, REPORTING, STORED, TENSOR, Command, Row
from fmtcli.errors import FmtError

_OPTIONS = [
    STORED,
    Row("dst", shell_complete=options.completing("origin")),
    f"output {TENSOR} force holder {READING} rules only drop {MOVES} cast cast_all dry_run verify strict",
    f"out_dir container ranks scheme add_to no_record no_sync scheduler {REPORTING}",
]


@click.command("convert", cls=Command, options=_OPTIONS)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=click.Path(readable=False, allow_dash=True))
def command(inputs: tuple[str, ...], out_dir: str | None, as_json: bool, quiet: bool, **given: Any) -> None:
    """Convert the tensors in a file to another layout.

    INPUT is a file of tensors, such as .npy, HDF5, safetensors, .pt, .ckpt, .onnx, .om, an operator dump or raw bytes.
    It may also be a folder, or `-` for stdin. In a file of many tensors, the tensors whose rank fits --from are
    converted, and the others are copied. The path of the output is printed on stdout.

    \b
    Examples:
      fmtcli convert w.npy --from DHWCN --to FRACTAL_Z_3D --groups 4
      fmtcli convert w.FRACTAL_Z_3D.npy --to origin
      fmtcli convert model/ --from ND --to NZ --tensor '*_proj.weight'
      fmtcli convert model-fp8/ --cast bf16 -o model-bf16/
      fmtcli convert fc.npy --step 'o i -> i o' --step '[:, :128]'
      fmtcli convert dumps/ --to origin --out-dir plain/
      fmtcli convert x.bin --from NC1HWC0 --to NCHW --dtype fp16 \\
        --origin-shape 1,3,224,224 -o x.npy

    \b
    A file for --rules holds rules like this one:
      [[rule]]
      match = "{layer*}.kernel"
      rename = "{layer}.weight"
      steps = ["i o -> o i"]

    The manual is the folder docs/ of fmtcli's source. Begin with guide.md; rules.md has every key of a rule.
    """
    from fmtcli.cli import convert_report
    from fmtcli.jobs.convert.request import make_request
    from fmtcli.jobs.convert.run import WouldStop, convert

    request = make_request(inputs[0], may_fork=options.may_fork(), **given)
    if out_dir is not None and request.output is not None:
        raise FmtError("-o names one output and --out-dir a folder for many; give one of them")
    if out_dir is not None:
        from fmtcli.jobs.convert.batch import Batch

        batch = Batch(inputs, out_dir, request)
        with terminal.progress_bar(wanted=not quiet) as progress:
            convert_report.show_results(batch.run(progress), as_json=as_json, quiet=quiet)
        batch.refuse_if_it_would_stop()
        return
    if len(inputs) > 1:
        raise FmtError(
            f"{len(inputs)} inputs were given; give --out-dir to convert them all, or -o if the last is the output"
        )
    convert_report.refuse_json_beside_data(as_json and not request.dry_run, request.input, request.output)
    try:
        with terminal.progress_bar(wanted=not quiet) as progress:
            result = convert(request, progress)
    except WouldStop as stop:
        assert stop.result
        convert_report.show_result(stop.result, as_json=as_json, quiet=True)
        raise
    convert_report.show_result(result, as_json=as_json, quiet=quiet)
