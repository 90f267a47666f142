"""ONNX models, read only: the initializers and `Constant` nodes of every graph."""

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files.container import Source
from fmtcli.files.encodings.protobuf import VARINT, Span, Wire

_IR_VERSION, GRAPH, _OPSETS = 1, 7, 8
_MODEL_FIELDS = {1, 2, 3, 4, 5, 6, 7, 8, 14, 20, 25, 26}


def recognises(file: File) -> bool:
    """ONNX has no signature. Its fields must be a model's, and end just where the file does."""
    seen = set()
    try:
        for field, wire_type, _, _ in Wire(file.read, most_fields=100_000).fields(Span(0, file.size)):
            if field not in _MODEL_FIELDS or (field == _IR_VERSION and wire_type != VARINT):
                return False
            seen.add(field)
    except FmtError:
        return False
    return seen >= {_IR_VERSION, GRAPH, _OPSETS}


def read(file: File) -> Source:
    from fmtcli.files.formats.onnx import model

    return model.read(file)
