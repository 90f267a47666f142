"""Spots the tensors of a Keras file whose axes are not those of an ordinary kernel of their rank."""

import json
import re
from dataclasses import replace

from fmtcli.index.sizes import Shape
from fmtcli.tensors.tensor import Role, Tensor

_BY_PATH = {
    r"(^|/)optimizer(_weights)?/": Role.OPTIMIZER,
    r"(^|/)(depthwise_kernel(:0)?|(depthwise|separable)_conv[12]d(_\d+)?/vars/0)$": Role.DEPTHWISE,
    r"(^|/)conv[123]d_transpose(_\d+)?/(vars/0|kernel(:0)?)$": Role.TRANSPOSED,
}
_KERNEL = re.compile(r"(?:.*/)?([^/]+)/kernel(?::0)?")


def _roles_by_layer(model_config: str) -> dict[str, Role]:
    roles = {}

    def note(fields: dict[str, object]) -> dict[str, object]:
        kind, config = str(fields.get("class_name")), fields.get("config")
        if isinstance(config, dict) and re.fullmatch(r"DepthwiseConv\dD|Conv\dDTranspose", kind):
            roles[str(config.get("name"))] = Role.DEPTHWISE if kind.startswith("Depthwise") else Role.TRANSPOSED
        return fields

    try:
        json.loads(model_config, object_hook=note)
    except (ValueError, RecursionError):
        return {}
    return roles


def with_roles(tensors: list[Tensor], model_config: str) -> list[Tensor]:
    by_layer = _roles_by_layer(model_config)
    shapes = {tensor.name: tensor.shape for tensor in tensors}

    def role(tensor: Tensor) -> Role | None:
        for pattern, found in _BY_PATH.items():
            if re.search(pattern, tensor.name):
                return found
        kernel = _KERNEL.fullmatch(tensor.name)
        if not kernel or len(tensor.shape) < 3:
            return None
        # A file of weights alone names no classes, but a bias has one value for each output channel.
        bias = shapes.get("bias".join(tensor.name.rsplit("kernel", 1)))
        *_, second_last, last = tensor.shape
        by_bias: dict[Shape, Role | None] = {
            (second_last * last,): Role.DEPTHWISE,
            (second_last,): Role.TRANSPOSED if last > 1 else Role.DEPTHWISE,
            (last,): None,
        }
        return by_layer.get(kernel[1]) or by_bias.get(bias or ())

    return [replace(tensor, role=found) if (found := role(tensor)) else tensor for tensor in tensors]
