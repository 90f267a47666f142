"""The graphs of an offline model: which operators are constants, and which layer uses each."""

from collections.abc import Iterator
from typing import NamedTuple

from fmtcli.engine.regions import File
from fmtcli.files.container import check_count
from fmtcli.files.formats.om.attributes import Attributes, Codes
from fmtcli.files.formats.om.partitions import partitions_of
from fmtcli.files.protobuf import BYTES, Message, Span, Wire

_GRAPHS = 7  # of a model
_GRAPH_NAME, _OPS = 1, 6
OP_NAME, OP_TYPE, _INPUTS, OP_ATTRIBUTES = 1, 2, 5, 10
_CONSTANT_TYPES, EXTERNAL_TYPE = ("Const", "Constant"), "FileConstant"


class Graph(NamedTuple):
    message: Message
    codes: list[Codes]
    weights: Span


class Use(NamedTuple):
    """The first input that a constant feeds."""

    op: Span
    op_type: str
    position: int


def graphs_of(file: File) -> Iterator[Graph]:
    wire = Wire(file.read)
    partitions = partitions_of(file)
    models = [Message(wire, [each.graphs]) for each in partitions]
    # The first model repeats the graphs of the later ones, without their weights.
    repeated = {graph.text(_GRAPH_NAME) for model in models[1:] for graph in model.messages(_GRAPHS)}
    first_codes = Codes.of(models[0])
    for model, each in zip(models, partitions):
        is_first = model is models[0]
        own_codes = None if is_first else Codes.of(model)
        codes = [lists for lists in (own_codes, first_codes) if lists]
        for graph in model.messages(_GRAPHS):
            if not is_first or graph.text(_GRAPH_NAME) not in repeated:
                yield Graph(graph, codes, each.weights)


def scan(graph: Message) -> tuple[list[Span], dict[str, Use]]:
    """The graph's constants, and the first use of each operator's output."""
    constants: list[Span] = []
    uses: dict[str, Use] = {}
    for span in graph.spans(_OPS, BYTES):
        op = Message(graph.wire, [span])
        op_type = op.text(OP_TYPE)
        if op_type in (*_CONSTANT_TYPES, EXTERNAL_TYPE):
            constants.append(span)
            check_count(len(constants))
        for position, edge in enumerate(op.texts(_INPUTS)):
            producer, _, output = edge.rpartition(":")
            if producer and output != "-1":  # -1 only orders the two operators
                uses.setdefault(producer, Use(span, op_type, position))
    return constants, uses


def layer_name(op: Message, codes: list[Codes]) -> str:
    """A fused operator's name runs those of its layers together. The first of them stands for it."""
    name = op.text(OP_NAME)
    layers = Attributes(op, OP_ATTRIBUTES, codes).texts("_datadump_original_op_names")
    op.wire.count_fields(len(layers) * len(name) // 1000)  # searching a kilobyte takes about as long as a field
    found = [layer for layer in layers if layer and layer in name]
    return min(found, key=lambda layer: (name.index(layer), -len(layer)), default=name)
