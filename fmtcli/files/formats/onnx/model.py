"""Walks the graphs of an ONNX model."""

from collections.abc import Iterator
from dataclasses import replace

from fmtcli.dtypes import DTYPES
from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError, about
from fmtcli.files.container import Source, check_count, region_of
from fmtcli.files.distinct import distinct_names, renaming_notes
from fmtcli.files.formats.onnx import GRAPH
from fmtcli.files.formats.onnx.values import HOLDS_TEXT, NAME, Stored, Values, listed_bytes, unreadable
from fmtcli.files.protobuf import Message, Span, Wire
from fmtcli.index.sizes import stored_shape
from fmtcli.limits import MAX_NESTING
from fmtcli.tensors.tensor import Tensor

_FUNCTIONS = 25  # of a model
_NODES, _INITIALIZERS, _SPARSE_INITIALIZERS = 1, 5, 15  # of a graph
_FUNCTION_NAME, _FUNCTION_NODES = 1, 7
_OUTPUTS, _OP_TYPE, _ATTRIBUTES, _DOMAIN = 2, 4, 5, 7  # of a node
_ATTRIBUTE_NAME, _TENSOR, _SUBGRAPHS, _REFERENCE, _SPARSE_TENSOR = 1, 5, (6, 11), 21, 22  # of an attribute
_SPARSE_VALUES, _SPARSE_DIMS = 1, 3
_PLAIN_NUMBERS = {  # a Constant's attribute: its field, its type, and whether it is a list
    "value_float": (2, DTYPES["float32"], False),
    "value_int": (3, DTYPES["int64"], False),
    "value_floats": (7, DTYPES["float32"], True),
    "value_ints": (8, DTYPES["int64"], True),
}


def _sparse(name: str, proto: Message) -> Stored:
    shape = stored_shape(proto.numbers(_SPARSE_DIMS))
    return unreadable(name, "fmtcli does not read sparse tensors", shape)


def _constant(values: Values, name: str, attribute: Message) -> Stored:
    kind = attribute.text(_ATTRIBUTE_NAME)
    if kind == "value":
        return values.of(name, attribute.message(_TENSOR))
    if kind == "sparse_value":
        return _sparse(name, attribute.message(_SPARSE_TENSOR))
    if kind not in _PLAIN_NUMBERS:
        return unreadable(name, HOLDS_TEXT if kind.startswith("value_string") else "it holds no numbers")
    field, dtype, is_list = _PLAIN_NUMBERS[kind]
    shape = (listed_bytes(attribute, field, dtype) // dtype.itemsize,) if is_list else ()
    if not is_list and field not in attribute:  # writers that follow proto3 leave a zero out
        return Stored(Tensor(name, dtype, ()), lambda: (File.spool(dtype.itemsize), 0))
    return values.listed(Tensor(name, dtype, shape), attribute, field)


def _in_nodes(values: Values, nodes: Iterator[Message], prefix: str, depth: int) -> Iterator[Stored]:
    for node in nodes:
        is_constant = node.text(_OP_TYPE) == "Constant" and node.text(_DOMAIN) in ("", "ai.onnx")
        for attribute in node.messages(_ATTRIBUTES):
            if is_constant and not attribute.text(_REFERENCE):  # else the function's caller gives the value
                name = prefix + node.text(_OUTPUTS)
                with about(f"tensor '{name}'"):
                    yield _constant(values, name, attribute)
            for field in _SUBGRAPHS:
                for graph in attribute.messages(field):
                    yield from _in_graph(values, graph, prefix, depth + 1)


def _in_graph(values: Values, graph: Message, prefix: str, depth: int) -> Iterator[Stored]:
    if depth > MAX_NESTING:
        raise FmtError(f"its graphs are nested past the limit of {MAX_NESTING} levels")
    check_count(graph.count(_INITIALIZERS))
    for proto in graph.messages(_INITIALIZERS):
        name = prefix + proto.text(NAME)
        with about(f"tensor '{name}'"):
            yield values.of(name, proto)
    for proto in graph.messages(_SPARSE_INITIALIZERS):
        yield _sparse(prefix + proto.message(_SPARSE_VALUES).text(NAME), proto)
    yield from _in_nodes(values, graph.messages(_NODES), prefix, depth)


def _in_model(values: Values, model: Message) -> Iterator[Stored]:
    yield from _in_graph(values, model.message(GRAPH), "", 0)
    for function in model.messages(_FUNCTIONS):
        prefix = function.text(_FUNCTION_NAME)[:200] + "/"  # each function has names of its own
        yield from _in_nodes(values, function.messages(_FUNCTION_NODES), prefix, 0)


def read(file: File) -> Source:
    model = Message(Wire(file.read), [Span(0, file.size)])
    if GRAPH not in model:
        raise FmtError(
            "the file has no graph, so it is not an ONNX model; if it is raw data, give --input-container raw"
        )
    values, found = Values(file), []
    for stored in _in_model(values, model):
        found.append(stored)
        check_count(len(found))
    if not found:
        raise FmtError("the model holds no initializers and no constants")
    own_names = [stored.tensor.name for stored in found]
    by_name = dict(zip(distinct_names(own_names), found))

    def region(tensor: Tensor) -> Region:
        locate = by_name[tensor.name].locate
        assert locate
        with about(f"{file.name}: tensor '{tensor.name}'"):
            return region_of(*locate(), tensor)

    tensors = [replace(stored.tensor, name=name) for name, stored in by_name.items()]
    notes = renaming_notes(own_names, list(by_name))
    return Source(file.name, tensors, region, notes, lost=["the model's graph"], stamps=values.stamps)
