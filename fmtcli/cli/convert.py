"""fmtcli convert"""

from typing import Any

import click

from fmtcli.cli import options, summary

_SETTINGS = (
    "container",
    "drop",
    "rules",
    "no_record",
    "force",
    "add_to",
    "verify",
    "dry_run",
    "threads",
    "no_sync",
    "scheduler",
)


@click.command("convert")
@click.argument("input", type=click.Path(readable=False, allow_dash=True))
@click.option("-o", "--output", type=click.Path(readable=False), help="Default: INPUT's name with the layout in it.")
@options.layout_option(
    "--to", "--dst", "dst", help="The layout wanted. `origin` undoes every conversion.", also=("origin",)
)
@options.stored
@options.tensor
@options.steps
@options.holder
@options.writing
@click.option("--rules", type=click.Path(readable=False), help="A TOML file that gives tensors their own options.")
@options.reading
@click.option("--drop", multiple=True, metavar="GLOB", help="Leave these tensors out of the output.")
@options.flag("--no-record", help="Write no layout records.")
@options.flag("--add-to", help="Add the converted values to those in the existing OUTPUT.")
@options.flag("--verify", help="Read the result back and check it before it is published.")
@options.flag("--dry-run", help="Print the plan for each tensor, and write nothing.")
@options.flag("--no-sync", help="Do not wait for the disk (fsync).")
@click.option("--scheduler", metavar="ADDRESS", help="Convert a checkpoint's shards on this Dask cluster.")
@options.printing
def command(as_json: bool, quiet: bool, **given: Any) -> None:
    """Convert the tensors in a file to another layout.

    INPUT is a .npy, .npz, HDF5, safetensors or raw file, a checkpoint folder, an operator dump, or `-` for stdin. In a
    file of many tensors, those whose rank fits --from are converted and the others are copied. The path written is
    printed on stdout.

    \b
    Examples:
      fmtcli convert w.npy --from DHWCN --to FRACTAL_Z_3D --groups 4
      fmtcli convert w.FRACTAL_Z_3D.npy --to origin
      fmtcli convert model/ --from ND --to NZ --tensor '*_proj.weight'
      fmtcli convert x.bin --from NC1HWC0 --to NCHW --dtype fp16 \\
        --origin-shape 1,3,224,224 -o x.npy
    """
    from fmtcli.cli import outcome
    from fmtcli.jobs.convert.request import Request
    from fmtcli.jobs.convert.run import convert
    from fmtcli.jobs.names import NameFilter

    request = Request(
        given["input"],
        given["output"],
        options.about_tensors(given),
        options.access(given),
        names=NameFilter(given["tensor"], given["exclude"]),
        **{name: given[name] for name in _SETTINGS},
    )
    outcome.refuse_json_beside_data(as_json and not request.dry_run, request.input, request.output)
    with summary.progress_bar(wanted=not quiet) as progress:
        result = convert(request, progress)
    outcome.show_result(result, as_json=as_json, quiet=quiet)
