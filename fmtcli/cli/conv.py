"""fmtcli conv"""

from typing import Any

import click

from fmtcli.cli import options
from fmtcli.cli.options import NegativeNumbers

_ROLES = ("input", "weight")


def _operand(role: str) -> options.Decorator:
    return options.together(
        options.layout_option(
            f"--{role}-layout", help=f"The {role}'s layout. Default: its record, else NCHW or NCDHW."
        ),
        click.option(f"--{role}-shape", metavar="DIMS", help=f"The {role}'s logical shape, if it is raw or packed."),
        click.option(f"--{role}-tensor", metavar="NAME", help=f"The name of the {role}, in a file of many tensors."),
    )


@click.command("conv", cls=NegativeNumbers)
@click.argument("input", type=click.Path(readable=False, allow_dash=True))
@click.argument("weight", type=click.Path(readable=False))
@click.option("-o", "--output", required=True, type=click.Path(readable=False), help="The file for the result.")
@click.option("--mode", default="layer", metavar="MODE", help="layer (the default), valid, flipped or inverse.")
@click.option("--stride", metavar="N", help="The stride of a layer: one number, or one for each spatial axis.")
@click.option("--padding", metavar="N", help="The zeros that a layer adds on both sides of each spatial axis.")
@click.option("--dilation", metavar="N", help="The dilation of a layer.")
@click.option("--sparsity", metavar="N", help="Keep every Nth term of a volume convolution. Give one number or three.")
@options.together(*map(_operand, _ROLES))
@options.layout_option("--origin", help="The plain layout in which --input-shape and --weight-shape are written.")
@options.layout_option("--to", "--dst", "dst", help="The result's layout. Default: the input's.")
@options.tensor
@options.ignore_record
@options.writing
@options.printing
def command(as_json: bool, quiet: bool, **given: Any) -> None:
    """Compute a reference convolution, as a golden output.

    The mode `layer` is the 2-D or 3-D convolution of the frameworks, and runs directly on a packed weight. The mode
    `valid` is the true convolution of two 3-D volumes, and `flipped` and `inverse` are its gradients. In these three
    modes, WEIGHT may be a number. Without --cast, the result is float64, or int64 for integers. The command works in
    memory, on up to 2^28 elements.

    \b
    Examples:
      fmtcli conv x.npy w.npy -o y.npy --padding 1 --groups 4 --cast fp16
      fmtcli conv x.NC1HWC0.npy w.FRACTAL_Z.npy -o y.bin --stride 2
      fmtcli conv a.npy b.npy -o r.npy --mode valid --sparsity 2
    """
    from fmtcli.cli import convert_report
    from fmtcli.jobs.conv import ConvRequest, OperandRequest, convolve

    convert_report.refuse_json_beside_data(as_json, given["input"], given["output"])
    data, weight = (
        OperandRequest(
            role,
            given[role],
            given[f"{role}_layout"],
            given[f"{role}_shape"],
            given[f"{role}_tensor"],
            options.access(given),
        )
        for role in _ROLES
    )
    settings = {
        name: given[name] for name in ("output", "stride", "padding", "dilation", "sparsity", "container", "force")
    }
    request = ConvRequest(data, weight, mode=given["mode"].lower(), options=options.about_tensors(given), **settings)
    convert_report.show_result(convolve(request), as_json=as_json, quiet=quiet)
