"""Finds the tensors of a Keras file whose axes are not those of an ordinary kernel of their rank."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from fmtcli.index.sizes import Shape
from fmtcli.tensors.tensor import Role, Tensor

_OPTIMIZER = re.compile(r"(^|/)optimizer(_weights)?/")
# A layer's first variable, in Keras 3's scheme and in the legacy one.
_KERNEL = re.compile(r"(?P<group>(?:.*/)?(?P<layer>[^/]+))/(?P<leaf>vars/0|(?:depthwise_)?kernel(?::0)?)")
# A class, or the name that Keras makes of it for a layer or a group.
_KINDS = {
    r"(depthwise|separable)_?conv[12]d(_\d+)?": Role.DEPTHWISE,
    r"conv[123]d_?transpose(_\d+)?": Role.TRANSPOSED,
}
_ORDINARY_GROUP = re.compile(r"(.*/)?layers/conv[123]d(_\d+)?")


def _role_of_kind(word: str) -> Role | None:
    return next((role for kind, role in _KINDS.items() if re.fullmatch(kind, word, re.IGNORECASE)), None)


def _roles_by_layer(model_config: str) -> dict[str, Role]:
    roles = {}

    def note(fields: dict[str, object]) -> dict[str, object]:
        if isinstance(config := fields.get("config"), dict):
            # A wrapper such as TimeDistributed may give its own name to the weights of its layer.
            layer = config["layer"] if isinstance(config.get("layer"), dict) else fields
            if role := _role_of_kind(str(layer.get("class_name"))):
                roles[str(config.get("name"))] = role
        return fields

    try:
        json.loads(model_config, object_hook=note)
    except (ValueError, RecursionError):
        return {}
    return roles


def _role_by_shapes(kernel: Shape, following: Shape) -> Role | None:
    """A bias has one value for each output channel, and a pointwise kernel one row."""
    *window, second_last, last = kernel
    if following == (last,):
        return None
    if following == (second_last * last,) or following[:-1] == (*(1 for _ in window), second_last * last):
        return Role.DEPTHWISE
    return Role.TRANSPOSED if following == (second_last,) else None


def with_roles(tensors: list[Tensor], model_config: str, layer_names: Mapping[str, str]) -> list[Tensor]:
    """`layer_names` are by group. In a subclassed model or a wrapper, a group is named after a Python attribute."""
    by_layer = _roles_by_layer(model_config)
    shapes = {tensor.name: tensor.shape for tensor in tensors}

    def role(tensor: Tensor) -> Role | None:
        if _OPTIMIZER.search(tensor.name):
            return Role.OPTIMIZER
        kernel = _KERNEL.fullmatch(tensor.name)
        if not kernel or len(tensor.shape) < 3:
            return None
        group, leaf = kernel["group"], kernel["leaf"]
        if leaf.startswith("depthwise"):
            return Role.DEPTHWISE
        if leaf == "vars/0" and _ORDINARY_GROUP.fullmatch(group):
            return None
        name = layer_names.get(group, kernel["layer"])
        following = f"{group}/{'vars/1' if leaf == 'vars/0' else leaf.replace('kernel', 'bias')}"
        by_name = _role_of_kind(kernel["layer"]) or by_layer.get(name) or _role_of_kind(name)
        return by_name or _role_by_shapes(tensor.shape, shapes.get(following, ()))

    return [replace(tensor, role=found) if (found := role(tensor)) else tensor for tensor in tensors]
