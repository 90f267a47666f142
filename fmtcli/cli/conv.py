"""fmtcli conv"""

from typing import Any

import click

from fmtcli.cli import options
from fmtcli.cli.options import REPORTING, TENSOR, NegativeNumbers, Row
from fmtcli.tensors.option_table import WHEN_READING_TWO
from fmtcli.tensors.options import Options
from fmtcli.text import either

_OPTIONS = [
    Row("dst", help="The result's layout. Default: the input's."),
    Row("output", required=True, help="The file for the result."),
    Row("mode", default=["layer"]),
    f"stride padding dilation sparsity {TENSOR} force cast container",
    Row("origin", help="The plain layout in which --input-shape and --weight-shape are written."),
    f"input_layout input_shape weight_layout weight_shape ignore_record input_tensor weight_tensor {REPORTING}",
]
_STAND_INS = WHEN_READING_TWO | {
    "src": either("input_layout", "weight_layout"),
    "shape": either("input_shape", "weight_shape"),
    "origin_shape": either("input_shape", "weight_shape"),
    "tensor": either("input_tensor", "weight_tensor"),
}


@click.command("conv", cls=NegativeNumbers, options=_OPTIONS, stand_ins=_STAND_INS)
@click.argument("input", type=click.Path(readable=False, allow_dash=True))
@click.argument("weight", type=click.Path(readable=False))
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
        for role in ("input", "weight")
    )
    settings = {
        name: given[name] for name in ("output", "stride", "padding", "dilation", "sparsity", "container", "force")
    }
    request = ConvRequest(data, weight, mode=given["mode"].lower(), options=Options.among(given), **settings)
    convert_report.show_result(convolve(request), as_json=as_json, quiet=quiet)
