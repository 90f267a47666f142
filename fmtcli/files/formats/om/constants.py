"""Lists the constants of an offline model as tensors, and finds their bytes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError, about, some_of
from fmtcli.files.container import Source, check_count, region_of
from fmtcli.files.distinct import distinct_names
from fmtcli.files.formats.om.attributes import Attributes
from fmtcli.files.formats.om.descriptions import NO_DATA, as_bytes, describe
from fmtcli.files.formats.om.graphs import (
    EXTERNAL_TYPE,
    OP_ATTRIBUTES,
    OP_NAME,
    OP_TYPE,
    Graph,
    Use,
    graphs_of,
    layer_name,
    scan,
)
from fmtcli.files.protobuf import Message, Span
from fmtcli.tensors.tensor import Tensor

_DESCRIPTION, _DATA = 1, 2  # of a tensor
_WEIGHT_SIZE, _DATA_OFFSET = 11, 18  # of a description
_COMPRESSING_TYPES = ("Conv2DCompress", "FullyConnectionCompress", "MatMulV2Compress")


class _OfflineModel(Source):
    def other_names(self) -> dict[str, str]:
        """A constant's own name only selects it. No other file is expected to have a tensor of that name."""
        return {}


class _Constant(NamedTuple):
    name: str
    tensor: Tensor | None = None  # None if its data is in another file
    offset: int = 0
    warning: str | None = None


def _place(value: Message, description: Message, weights: Span) -> Span:
    if (inline := value.last_span(_DATA)) and inline.size:
        return inline
    offset, size = description.number(_DATA_OFFSET), description.number(_WEIGHT_SIZE)
    if not size:
        return Span(0, 0)
    if not offset or offset + size > weights.size:
        raise FmtError(NO_DATA)
    return Span(weights.start + offset, weights.start + offset + size)


def _constant(name: str, op: Message, use: Use | None, graph: Graph) -> _Constant:
    if op.text(OP_TYPE) == EXTERNAL_TYPE:
        return _Constant(name)
    value = Attributes(op, OP_ATTRIBUTES, graph.codes).tensor("value")
    if _DESCRIPTION not in value:
        raise FmtError("the constant has no value")
    description = value.message(_DESCRIPTION)
    place = _place(value, description, graph.weights)
    if use and use.op_type in _COMPRESSING_TYPES and use.position in (1, 2):
        tensor, warning = as_bytes(place.size, f"the compiler compressed it for {use.op_type}")
        return _Constant(name, tensor, place.start, warning)
    tensor, doubt = describe(description, place.size, graph.codes)
    return _Constant(name, tensor, place.start, doubt)


def _constants(graph: Graph) -> Iterator[tuple[_Constant, str]]:
    """Each with the name of its own operator."""
    wire = graph.message.wire
    spans, uses = scan(graph.message)
    layer_of = cache(lambda span: layer_name(Message(wire, [span]), graph.codes))
    for span in spans:
        op = Message(wire, [span])
        own_name = op.text(OP_NAME)
        use = uses.get(own_name)
        name = f"{layer_of(use.op)}.in{use.position}" if use else own_name
        name = name.lstrip("/")
        wire.count_bytes(len(name))
        with about(f"tensor '{name}'"):
            yield _constant(name, op, use, graph), own_name


def read(file: File) -> Source:
    found: list[tuple[_Constant, str]] = []
    for graph in graphs_of(file):
        found += _constants(graph)
        check_count(len(found))
    names = distinct_names([constant.name for constant, _ in found])
    taken = set(names)
    tensors, offsets, external = [], {}, []
    doubts: dict[str, list[str]] = {}
    for name, (constant, own_name) in zip(names, found):
        if constant.tensor is None:
            external.append(name)
            continue
        tensors.append(replace(constant.tensor, name=name, aliases=() if own_name in taken else (own_name,)))
        offsets[name] = constant.offset
        if constant.warning:
            doubts.setdefault(constant.warning, []).append(name)
    warnings = [f"{some_of(about_these, 3)}: {warning}" for warning, about_these in doubts.items()]
    if external:
        warnings.append(f"weights that the model keeps in other files are left out ({some_of(external)})")
    if external and not tensors:
        raise FmtError(
            f"the model keeps all its weights in other files, which fmtcli does not open ({some_of(external)})"
        )
    if not tensors:
        raise FmtError("the model holds no constants")
    return _OfflineModel(
        file.name,
        tensors,
        lambda tensor: region_of(file, offsets[tensor.name], tensor),
        warnings=warnings,
        lost=["the model's graph and kernels"],
    )
