"""ONNX files, read only: the initializers and `Constant` nodes of a model's graphs, or one tensor by itself."""

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files.container import Source
from fmtcli.files.encodings.protobuf import BYTES, VARINT, Span, Wire

GRAPH = 7
# Each field with its wire type.
_MODEL_NEEDS = {(1, VARINT), (GRAPH, BYTES), (8, BYTES)}
_MODEL_MAY_HAVE = {(5, VARINT), *((field, BYTES) for field in (2, 3, 4, 6, 14, 20, 25, 26))}
_DATA_TYPE = (2, VARINT)
_TENSOR_DATA = {(field, BYTES) for field in (4, 5, 6, 7, 9, 10, 11, 13)}
_TENSOR_MAY_HAVE = {(1, VARINT), (14, VARINT), *((field, BYTES) for field in (1, 3, 8, 12, 16)), *_TENSOR_DATA}
_KNOWN = {_DATA_TYPE, *_MODEL_NEEDS, *_MODEL_MAY_HAVE, *_TENSOR_MAY_HAVE}


def _fields(file: File) -> set[tuple[int, int]]:
    """Empty unless ONNX knows them all, and they end just where the file does."""
    seen = set()
    try:
        for field, wire_type, _, _ in Wire(file.read, most_fields=100_000).fields(Span(0, file.size)):
            if (field, wire_type) not in _KNOWN:
                return set()
            seen.add((field, wire_type))
    except FmtError:
        return set()
    return seen


def is_tensor(file: File) -> bool:
    """ONNX's tools save a model's test inputs so. An empty one has no data, and too few signs without its name."""
    fields = _fields(file)
    has_signs = not fields.isdisjoint(_TENSOR_DATA) or file.name.lower().endswith(".pb")
    return has_signs and fields - _TENSOR_MAY_HAVE == {_DATA_TYPE}


def recognises(file: File) -> bool:
    """ONNX has no signature, so its fields must be those of a model or of a tensor."""
    return _fields(file) - _MODEL_MAY_HAVE == _MODEL_NEEDS or is_tensor(file)


def read(file: File) -> Source:
    from fmtcli.files.formats.onnx import model

    return model.read(file)
