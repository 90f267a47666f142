"""Finds the constants in an offline model's graphs, and names each after the layer that uses it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError, about, some_of
from fmtcli.files.container import Source, check_count, region_of
from fmtcli.files.distinct import distinct_names
from fmtcli.files.formats.om.attributes import Attributes, Codes
from fmtcli.files.formats.om.descriptions import as_bytes, describe
from fmtcli.files.formats.om.partitions import partitions_of
from fmtcli.files.protobuf import BYTES, Message, Span, Wire
from fmtcli.tensors.tensor import Tensor

_GRAPHS = 7  # of a model
_GRAPH_NAME, _OPS = 1, 6
_OP_NAME, _OP_TYPE, _INPUTS, _OP_ATTRIBUTES = 1, 2, 5, 10
_DESCRIPTION, _DATA = 1, 2  # of a tensor
_WEIGHT_SIZE, _DATA_OFFSET = 11, 18  # of a description
_CONSTANT_TYPES, _EXTERNAL_TYPE = ("Const", "Constant"), "FileConstant"
_COMPRESSING_TYPES = ("Conv2DCompress", "FullyConnectionCompress", "MatMulV2Compress")


class _OfflineModel(Source):
    def other_names(self) -> dict[str, str]:
        """A constant's own name only selects it. No other file is expected to have a tensor of that name."""
        return {}


class _Graph(NamedTuple):
    message: Message
    codes: list[Codes]
    weights: Span


class _Use(NamedTuple):
    """The first input that a constant feeds."""

    op: Span
    op_type: str
    position: int


class _Constant(NamedTuple):
    name: str
    tensor: Tensor | None = None  # None if its data is in another file
    offset: int = 0
    warning: str | None = None


def _graphs(file: File) -> Iterator[_Graph]:
    wire = Wire(file.read)
    partitions = partitions_of(file)
    models = [Message(wire, [each.graphs]) for each in partitions]
    # The first model repeats the graphs of the later ones, without their weights.
    repeated = {graph.text(_GRAPH_NAME) for model in models[1:] for graph in model.messages(_GRAPHS)}
    first_codes = Codes.of(models[0])
    for model, each in zip(models, partitions):
        is_first = model is models[0]
        codes = [lists for lists in (None if is_first else Codes.of(model), first_codes) if lists]
        for graph in model.messages(_GRAPHS):
            if not is_first or graph.text(_GRAPH_NAME) not in repeated:
                yield _Graph(graph, codes, each.weights)


def _scan(graph: Message) -> tuple[list[Span], dict[str, _Use]]:
    """The graph's constants, and the first use of each operator's output."""
    constants: list[Span] = []
    uses: dict[str, _Use] = {}
    for span in graph.spans(_OPS, BYTES):
        op = Message(graph.wire, [span])
        op_type = op.text(_OP_TYPE)
        if op_type in (*_CONSTANT_TYPES, _EXTERNAL_TYPE):
            constants.append(span)
            check_count(len(constants))
        for position, edge in enumerate(op.texts(_INPUTS)):
            producer, _, output = edge.rpartition(":")
            if producer and output != "-1":  # -1 only orders the two operators
                uses.setdefault(producer, _Use(span, op_type, position))
    return constants, uses


def _layer_name(op: Message, codes: list[Codes]) -> str:
    """A fused operator's name runs those of its layers together. The first of them stands for it."""
    name = op.text(_OP_NAME)
    layers = Attributes(op, _OP_ATTRIBUTES, codes).texts("_datadump_original_op_names")
    op.wire.count_fields(len(layers) * len(name) // 1000)  # searching a kilobyte takes about as long as a field
    found = [layer for layer in layers if layer and layer in name]
    return min(found, key=lambda layer: (name.index(layer), -len(layer)), default=name)


def _place(value: Message, description: Message, weights: Span) -> Span:
    if (inline := value.last_span(_DATA)) and inline.size:
        return inline
    offset, size = description.number(_DATA_OFFSET), description.number(_WEIGHT_SIZE)
    if not size:
        return Span(0, 0)
    if not offset or offset + size > weights.size:
        raise FmtError("its data is neither in the graph nor within the model's weights")
    return Span(weights.start + offset, weights.start + offset + size)


def _constant(name: str, op: Message, use: _Use | None, graph: _Graph) -> _Constant:
    if op.text(_OP_TYPE) == _EXTERNAL_TYPE:
        return _Constant(name)
    value = Attributes(op, _OP_ATTRIBUTES, graph.codes).tensor("value")
    if _DESCRIPTION not in value:
        raise FmtError("the constant has no value")
    description = value.message(_DESCRIPTION)
    place = _place(value, description, graph.weights)
    if use and use.op_type in _COMPRESSING_TYPES and use.position in (1, 2):
        tensor, warning = as_bytes(place.size, f"the compiler compressed it for {use.op_type}")
        return _Constant(name, tensor, place.start, warning)
    tensor, doubt = describe(description, place.size, graph.codes)
    return _Constant(name, tensor, place.start, doubt)


def _constants(graph: _Graph) -> Iterator[tuple[_Constant, str]]:
    """Each with the name of its own operator."""
    wire = graph.message.wire
    spans, uses = _scan(graph.message)
    layer_of = cache(lambda span: _layer_name(Message(wire, [span]), graph.codes))
    for span in spans:
        op = Message(wire, [span])
        own_name = op.text(_OP_NAME)
        use = uses.get(own_name)
        name = (f"{layer_of(use.op)}.in{use.position}" if use else own_name).lstrip("/")
        wire.count_bytes(len(name))
        with about(f"tensor '{name}'"):
            yield _constant(name, op, use, graph), own_name


def read(file: File) -> Source:
    found: list[tuple[_Constant, str]] = []
    for graph in _graphs(file):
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
    if not tensors:
        raise FmtError(
            f"its weights are all in other files ({some_of(external)})" if external else "it holds no constants"
        )
    return _OfflineModel(
        file.name,
        tensors,
        lambda tensor: region_of(file, offsets[tensor.name], tensor),
        warnings=warnings,
        lost=["the model's graph and kernels"],
    )
