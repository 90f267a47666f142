"""The constants in an ONNX model's graphs. Their values are bytes, a list of protobuf numbers, or in another file."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from fmtcli import interrupts
from fmtcli.dtypes import DTYPES, DType, opaque
from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError, about
from fmtcli.files.container import (
    Source,
    Stamp,
    check_count,
    distinct_names,
    numbered_dtypes,
    refuse_lfs_pointer,
    region_of,
    renaming_log,
    stamp,
)
from fmtcli.files.encodings.protobuf import BYTES, FIXED32, FIXED64, Message, Span, Wire
from fmtcli.files.formats.onnx import GRAPH, is_tensor
from fmtcli.files.paths import open_inside, stem
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, show, stored_shape
from fmtcli.limits import MAX_NESTING
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag

_DTYPES = numbered_dtypes("""
    - float32 uint8 int8 uint16 int16 int32 int64 - bool float16 float64 uint32 uint64 complex64 complex128 bfloat16
    float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1 float8_e8m0 uint2 int2 float6_e2m3
    float6_e3m2
""")
_STRING_TYPE = 8
_HOLDS_TEXT = "it holds text, and fmtcli reads only numbers"
# The fields of a TensorProto.
_DIMS, _DATA_TYPE, _SEGMENT, _NAME, _RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION = 1, 2, 3, 8, 9, 13, 14
_INT32_DATA = 5  # holds every type that is not named here: floats by their bits, and narrow types a byte at a time
_TYPED_FIELDS = {"float32": 4, "complex64": 4, "int64": 7, "float64": 10, "complex128": 10, "uint32": 11, "uint64": 11}
_FIXED_WIDTH = {"float32": FIXED32, "complex64": FIXED32, "float64": FIXED64, "complex128": FIXED64}
_KEY, _VALUE = 1, 2  # of an entry of the external data

_TRAINING, _FUNCTIONS = 20, 25  # of a model
_TRAINING_GRAPHS = (1, 2)
_NODES, _INITIALIZERS, _SPARSE_INITIALIZERS = 1, 5, 15  # of a graph
_FUNCTION_NAME, _FUNCTION_NODES, _FUNCTION_DOMAIN, _DEFAULTS, _FUNCTION_OVERLOAD = 1, 7, 10, 11, 13
_OUTPUTS, _OP_TYPE, _ATTRIBUTES, _DOMAIN, _OVERLOAD = 2, 4, 5, 7, 8  # of a node
_ATTRIBUTE_NAME, _TENSOR, _SUBGRAPHS, _REFERENCE, _SPARSE_TENSOR = 1, 5, (6, 11), 21, 22  # of an attribute
_SPARSE_VALUES, _SPARSE_DIMS = 1, 3
_PLAIN_NUMBERS = {  # a Constant's attribute: its field, its type, and whether it is a list
    "value_float": (2, DTYPES["float32"], False),
    "value_int": (3, DTYPES["int64"], False),
    "value_floats": (7, DTYPES["float32"], True),
    "value_ints": (8, DTYPES["int64"], True),
}


@immutable()
class _Constant:
    tensor: Tensor
    locate: Callable[[], tuple[File, int]] | None = None  # gives its file and offset, unless it is unreadable


def _unreadable(name: str, cause: str, shape: Shape = (0,), dtype: DType | None = None) -> _Constant:
    return _Constant(Tensor(name, dtype or opaque(1), shape, unreadable=cause))


def _check_bytes(tensor: Tensor, size: int) -> None:
    if size != tensor.nbytes:
        raise FmtError(f"it has {size:,} bytes, but {tensor.dtype.name} {show(tensor.shape)} needs {tensor.nbytes:,}")


def _check_range(numbers: NDArray[np.int64], dtype: DType) -> None:
    """A list's numbers are wider than most types. Bits, as of a float, may be given with or without a sign."""
    count = 2 ** (8 * dtype.itemsize)
    ranges = {"bool": (0, 2), "int": (-count // 2, count // 2), "uint": (0, count)}
    low, high = ranges[dtype.kind] if dtype.is_integer and not dtype.is_sub_byte else (-count // 2, count)
    for number in (int(numbers.min()), int(numbers.max())):
        if not low <= number < high:
            raise FmtError(f"the file is damaged: it lists the number {number}, which {dtype.name} cannot hold")


def _listed_pieces(message: Message, field: int, dtype: DType) -> Iterator[bytes]:
    if dtype.name in _FIXED_WIDTH:
        for span in message.spans(field, BYTES, _FIXED_WIDTH[dtype.name]):
            yield from message.wire.pieces(span)
    else:
        for numbers in message.number_pieces(field):
            if dtype.bits < 64:
                _check_range(numbers.view(np.int64), dtype)
            yield numbers.astype(f"<u{dtype.itemsize}").tobytes()


def _listed_bytes(message: Message, field: int, dtype: DType) -> int:
    """Of a list of numbers, once decoded."""
    return sum(map(len, _listed_pieces(message, field, dtype)))


class _Locator:
    """Finds the values of one model's tensors."""

    def __init__(self, file: File) -> None:
        self._file = file
        self.stamps: dict[str, Stamp] = {}
        # Each tensor may have a file of its own, which is more than can be open.
        self._open_external = lru_cache(maxsize=1)(self._open)

    def _open(self, location: str) -> File:
        if self._file.path is None:
            raise FmtError("a model from a pipe has no folder in which to look for that file; give the model's path")
        file = open_inside(os.path.dirname(self._file.path) or os.curdir, location)
        self.stamps.setdefault(file.name, stamp(os.fstat(file.descriptor)))
        with about(location):
            refuse_lfs_pointer(file)
        return file

    def constant(self, name: str, proto: Message) -> _Constant:
        """`proto` is a TensorProto."""
        shape, number = stored_shape(proto.numbers(_DIMS)), proto.number(_DATA_TYPE)
        if number not in _DTYPES:
            cause = _HOLDS_TEXT if number == _STRING_TYPE else f"fmtcli does not know its ONNX type {number}"
            return _unreadable(name, cause, shape)
        tensor = Tensor(name, _DTYPES[number], shape)
        if _SEGMENT in proto:
            return _unreadable(
                name, "it is one segment of a larger tensor, and fmtcli does not join segments", shape, tensor.dtype
            )
        if proto.number(_DATA_LOCATION):
            return self._external(tensor, proto)
        if (raw := proto.last_span(_RAW_DATA)) is not None:
            _check_bytes(tensor, raw.size)
            return _Constant(tensor, lambda: (self._file, raw.start))
        if tensor.dtype.bits == 6:
            return _unreadable(name, "fmtcli reads 6-bit types only from raw_data", shape, tensor.dtype)
        return self.listed(tensor, proto, _TYPED_FIELDS.get(tensor.dtype.name, _INT32_DATA))

    def listed(self, tensor: Tensor, message: Message, field: int) -> _Constant:
        """Values that are a field's list of numbers. They are decoded, and counted, only when they are wanted."""
        if tensor.dtype.name in _FIXED_WIDTH and message.count(field) == 1:
            (span,) = message.spans(field, BYTES, _FIXED_WIDTH[tensor.dtype.name])
            _check_bytes(tensor, span.size)
            return _Constant(tensor, lambda: (self._file, span.start))
        parts = message.parts
        if tensor.nbytes > tensor.dtype.itemsize * sum(part.size for part in parts):
            raise FmtError(f"it has too few values for {tensor.dtype.name} {show(tensor.shape)}")
        return _Constant(tensor, lambda: (self._decoded(tensor, parts, field), 0))

    def _decoded(self, tensor: Tensor, parts: list[Span], field: int) -> File:
        spool, size = File.spool(), 0
        message = Message(Wire(self._file.read), parts)  # a wire of its own, since threads may ask at once
        for piece in _listed_pieces(message, field, tensor.dtype):
            interrupts.check()
            spool.write(piece, size)
            size += len(piece)
        _check_bytes(tensor, size)
        return spool

    def _external(self, tensor: Tensor, proto: Message) -> _Constant:
        """A model whose data is out of reach can still be listed."""
        place = {entry.text(_KEY): entry.text(_VALUE) for entry in proto.messages(_EXTERNAL_DATA)}
        location = place.get("location", "")
        offset = _byte_count(place.get("offset") or "0")
        try:
            available = self._open_external(location).size - offset
        except FmtError as error:
            return _Constant(replace(tensor, unreadable=f"its data is in another file, but {error}"))
        if available < tensor.nbytes:
            cause = f"its data is in {location}, but that file is truncated; copy the file again"
            return _Constant(replace(tensor, unreadable=cause))
        # Without a length the data runs to the end of the file, but ONNX Runtime takes just what the shape needs.
        _check_bytes(tensor, _byte_count(place.get("length") or "0") or tensor.nbytes)
        return _Constant(tensor, lambda: (self._open_external(location), offset))


def _byte_count(text: str) -> int:
    if not text.isascii() or not text.isdigit() or len(text) > 18:
        raise FmtError(f"the offset or length of its external data is damaged: {text[:40]!r} is not a number of bytes")
    return int(text)


def _sparse(name: str, proto: Message) -> _Constant:
    shape = stored_shape(proto.numbers(_SPARSE_DIMS))
    return _unreadable(name, "fmtcli does not read sparse tensors", shape)


def _of_attribute(locator: _Locator, name: str, attribute: Message, kind: str) -> _Constant:
    """`kind` is the attribute's name in the Constant node."""
    if kind == "value":
        return locator.constant(name, attribute.message(_TENSOR))
    if kind == "sparse_value":
        return _sparse(name, attribute.message(_SPARSE_TENSOR))
    if kind not in _PLAIN_NUMBERS:
        return _unreadable(name, _HOLDS_TEXT if kind.startswith("value_string") else "it holds no numbers")
    field, dtype, is_list = _PLAIN_NUMBERS[kind]
    shape = (_listed_bytes(attribute, field, dtype) // dtype.itemsize,) if is_list else ()
    if not is_list and field not in attribute:  # writers that follow proto3 leave a zero out
        return _Constant(Tensor(name, dtype, ()), lambda: (File.spool(dtype.itemsize), 0))
    return locator.listed(Tensor(name, dtype, shape), attribute, field)


def _is_constant(node: Message) -> bool:
    return node.text(_OP_TYPE) == "Constant" and node.text(_DOMAIN) in ("", "ai.onnx")


def _subgraphs(attribute: Message, depth: int) -> Iterator[Message]:
    for field in _SUBGRAPHS:
        for graph in attribute.messages(field):
            if depth >= MAX_NESTING:
                raise FmtError(f"its graphs are nested past the limit of {MAX_NESTING} levels")
            yield graph


_Parameter = tuple[str, str, str, str]  # a function's domain, name and overload, and the name of one of its attributes


def _declared(function: Message) -> tuple[str, str, str]:
    return function.text(_FUNCTION_DOMAIN), function.text(_FUNCTION_NAME), function.text(_FUNCTION_OVERLOAD)


def _given(node: Message, attribute: Message) -> _Parameter:
    return node.text(_DOMAIN), node.text(_OP_TYPE), node.text(_OVERLOAD), attribute.text(_ATTRIBUTE_NAME)


def _references(nodes: Iterator[Message], depth: int) -> Iterator[tuple[Message, Message]]:
    """Each node's attributes that take their value from the function around it."""
    for node in nodes:
        for attribute in node.messages(_ATTRIBUTES):
            if attribute.text(_REFERENCE):
                yield node, attribute
            for graph in _subgraphs(attribute, depth):
                yield from _references(graph.messages(_NODES), depth + 1)


def _constant_parameters(model: Message) -> dict[_Parameter, str]:
    """Those that end in a Constant node, perhaps by way of further calls, each with its kind there."""
    kinds: dict[_Parameter, str] = {}
    passed_from: dict[_Parameter, list[_Parameter]] = defaultdict(list)
    for function in model.messages(_FUNCTIONS):
        declared = _declared(function)
        for node, attribute in _references(function.messages(_FUNCTION_NODES), 0):
            parameter = (*declared, attribute.text(_REFERENCE))
            if _is_constant(node):
                kinds[parameter] = attribute.text(_ATTRIBUTE_NAME)
            else:
                passed_from[_given(node, attribute)].append(parameter)
    waiting = list(kinds)
    while waiting:
        inner = waiting.pop()
        for outer in passed_from.pop(inner, ()):
            kinds[outer] = kinds[inner]
            waiting.append(outer)
    return kinds


class _Walk:
    """Through all the graphs of a model."""

    def __init__(self, locator: _Locator, model: Message) -> None:
        self._locator, self._model, self._kinds = locator, model, _constant_parameters(model)

    def _attribute(self, name: str, attribute: Message, kind: str) -> _Constant:
        with about(f"tensor '{name}'"):
            return _of_attribute(self._locator, name, attribute, kind)

    def _in_nodes(self, nodes: Iterator[Message], prefix: str, depth: int) -> Iterator[_Constant]:
        for node in nodes:
            is_constant = _is_constant(node)
            for attribute in node.messages(_ATTRIBUTES):
                if attribute.text(_REFERENCE):  # it is listed where the function is called, or as a default
                    continue
                if is_constant:
                    yield self._attribute(prefix + node.text(_OUTPUTS), attribute, attribute.text(_ATTRIBUTE_NAME))
                elif self._kinds and (given := _given(node, attribute)) in self._kinds:
                    yield self._attribute(f"{prefix}{node.text(_OUTPUTS)}/{given[-1]}", attribute, self._kinds[given])
                for graph in _subgraphs(attribute, depth):
                    yield from self._in_graph(graph, prefix, depth + 1)

    def _in_graph(self, graph: Message, prefix: str = "", depth: int = 0) -> Iterator[_Constant]:
        check_count(graph.count(_INITIALIZERS))
        for proto in graph.messages(_INITIALIZERS):
            name = prefix + proto.text(_NAME)
            with about(f"tensor '{name}'"):
                yield self._locator.constant(name, proto)
        for proto in graph.messages(_SPARSE_INITIALIZERS):
            yield _sparse(prefix + proto.message(_SPARSE_VALUES).text(_NAME), proto)
        yield from self._in_nodes(graph.messages(_NODES), prefix, depth)

    def constants(self) -> Iterator[_Constant]:
        yield from self._in_graph(self._model.message(GRAPH))
        for function in self._model.messages(_FUNCTIONS):
            declared = _declared(function)
            prefix = declared[1][:200] + "/"  # each function has names of its own
            yield from self._in_nodes(function.messages(_FUNCTION_NODES), prefix, 0)
            for default in function.messages(_DEFAULTS):
                name = default.text(_ATTRIBUTE_NAME)
                if kind := self._kinds.get((*declared, name)):
                    yield self._attribute(prefix + name, default, kind)
        for training in self._model.messages(_TRAINING):
            for field in _TRAINING_GRAPHS:
                yield from self._in_graph(training.message(field))


def _constants(file: File, locator: _Locator) -> Iterator[_Constant]:
    top = Message(Wire(file.read), [Span(0, file.size)])
    if is_tensor(file):
        yield locator.constant(top.text(_NAME) or stem(file.name), top)
    elif GRAPH in top:
        yield from _Walk(locator, top).constants()
    else:
        raise FmtError(
            "the file has no graph, so it is not an ONNX model; "
            f"if it is raw data, give {flag('input_container', 'raw')}"
        )


def read(file: File) -> Source:
    locator, found = _Locator(file), []
    for constant in _constants(file, locator):
        found.append(constant)
        check_count(len(found))
    if not found:
        raise FmtError("the model holds no initializers and no constants")
    own_names = [constant.tensor.name for constant in found]
    by_name = dict(zip(distinct_names(own_names), found))

    def region(tensor: Tensor) -> Region:
        locate = by_name[tensor.name].locate
        assert locate
        with about(f"{file.name}: tensor '{tensor.name}'"):
            return region_of(*locate(), tensor)

    tensors = [replace(constant.tensor, name=name) for name, constant in by_name.items()]
    log = renaming_log(own_names, list(by_name))
    return Source(file.name, tensors, region, log, stamps=locator.stamps)
