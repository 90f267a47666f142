"""The structure of an offline model: its partitions, its coded attributes, and the constants in its graphs."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files.container import check_count, check_size
from fmtcli.files.encodings.protobuf import BYTES, Message, Span, Wire, decode
from fmtcli.immutable import immutable
from fmtcli.limits import MAX_OM_PARTITIONS

# The version, the short length, the flag for encryption, the type, the number of models and the long length.
_HEADER = struct.Struct("<8xI64xIBxB73xI24xQ64x")
_VERSION_1, _VERSION_2 = 0x10000000, 0x20000000
_OTHER_TYPES = {1: "standard", 2: "tiny", 3: "flow", 4: "lite", 5: "bundle"}
# A table's count, and each entry's type and size. The offsets between them are ignored, as the vendor does.
_NARROW = struct.Struct("<I"), struct.Struct("<I4xI")
_WIDE = struct.Struct("<I4x"), struct.Struct("<I12xQ")
_GRAPHS, _WEIGHTS = 0, 1  # types of partition

_KEY, _VALUE = 1, 2  # of an attribute
_LIST, _TEXT, _NUMBER, _FLAG, _TENSOR = 1, 2, 3, 5, 12  # of a value; a list has the middle three
_CODED = b"\0"  # begins a key that counts into the model's list of keys

_MODEL_GRAPHS, _MODEL_ATTRIBUTES = 7, 11
_GRAPH_NAME, _OPS = 1, 6
OP_NAME, OP_TYPE, _INPUTS, OP_ATTRIBUTES = 1, 2, 5, 10
_CONSTANT_TYPES, EXTERNAL_TYPE = ("Const", "Constant"), "FileConstant"


@immutable()
class Partitions:
    """Those of one model that fmtcli reads."""

    graphs: Span
    weights: Span


def _damaged(how: str) -> FmtError:
    return FmtError(f"its partition table is damaged: {how}")


def _unpack(file: File, at: int, form: struct.Struct, count: int = 1) -> Iterator[tuple[int, ...]]:
    if at + count * form.size > file.size:
        raise _damaged("the table goes past the end of the file")
    return form.iter_unpack(file.read(at, count * form.size))


def _read_header(file: File) -> tuple[int, bool]:
    """The number of models, and whether their tables are wide."""
    check_size(min(file.size, _HEADER.size), _HEADER.size)
    version, short_length, is_encrypted, kind, count, long_length = _HEADER.unpack(file.read(0, _HEADER.size))
    if is_encrypted:
        raise FmtError("this offline model is encrypted; compile it again without encryption")
    if kind:
        name = _OTHER_TYPES.get(kind, kind)
        raise FmtError(f"this offline model has the type '{name}', but fmtcli reads only the ordinary type")
    if version not in (_VERSION_1, _VERSION_2):
        raise FmtError(
            f"this offline model has the version {version:#x}; fmtcli reads {_VERSION_1:#x} and {_VERSION_2:#x}"
        )
    check_size(file.size, _HEADER.size + (long_length or short_length))
    model_count = max(count, 1) if version == _VERSION_2 else 1  # in version 1, the count's bytes are text
    return model_count, long_length != 0


def partitions_of(file: File) -> list[Partitions]:
    """One for each model. A file for dynamic shapes holds several."""
    model_count, is_wide = _read_header(file)
    start, entry = _WIDE if is_wide else _NARROW
    models: list[Partitions] = []
    at, total = _HEADER.size, 0
    while len(models) < model_count:
        ((count,),) = _unpack(file, at, start)
        total += count
        if total > MAX_OM_PARTITIONS:
            raise FmtError(f"its partitions are past the limit of {MAX_OM_PARTITIONS:,}")
        entries = _unpack(file, at + start.size, entry, count)
        at += start.size + count * entry.size
        spans: dict[int, Span] = {}
        for kind, size in entries:
            if kind in spans and kind in (_GRAPHS, _WEIGHTS):
                raise _damaged(f"the table has two partitions of type {kind}")
            spans[kind] = Span(at, at + size)
            at += size
        if _GRAPHS not in spans:
            raise _damaged("the table lists no graph")
        models.append(Partitions(spans[_GRAPHS], spans.get(_WEIGHTS, Span(0, 0))))
    if at != file.size:
        raise _damaged(f"the partitions end at byte {at:,}, but the file has {file.size:,} bytes")
    return models


def _look_up(table: list[bytes], index: int) -> bytes:
    if not 0 <= index < len(table):
        raise FmtError("its header is damaged: a coded attribute is not in the model's lists")
    return table[index]


@immutable()
class Codes:
    """One model's lists of keys and texts, into which its coded attributes count."""

    keys: list[bytes]
    texts: list[bytes]
    has_coded_text: list[int]  # for each key

    @classmethod
    def of(cls, model: Message) -> Codes | None:
        attributes = Attributes(model, _MODEL_ATTRIBUTES, [])
        keys, texts, flags = map(attributes.list_of, ("attr_name_enum", "attr_value_enum", "attrs_use_string_value"))
        codes = cls(keys.blobs(_TEXT), texts.blobs(_TEXT), flags.numbers(_FLAG))
        if len(codes.keys) != len(codes.has_coded_text):
            raise FmtError("its header is damaged: the lists of coded attributes differ in length")
        return codes if codes.keys else None

    def decode_key(self, key: bytes) -> tuple[bytes, bool]:
        """The real key, and whether its value counts into `texts`."""
        index = sum((digit - 1) * 127**position for position, digit in enumerate(key[1:10]))
        return _look_up(self.keys, index), bool(self.has_coded_text[index])


class Attributes:
    """A message's attributes by their real keys. One that is absent reads as zero or empty."""

    def __init__(self, owner: Message, field: int, codes: list[Codes]) -> None:
        """`codes` are applied in turn, for as long as a key is still coded."""
        self._absent = Message(owner.wire, [])
        self._entries: dict[bytes, tuple[Message, list[bytes] | None]] = {}
        for entry in owner.messages(field):
            key, texts = entry.blob(_KEY), None
            for lists in codes:
                if key.startswith(_CODED):
                    key, has_coded_text = lists.decode_key(key)
                    texts = lists.texts if has_coded_text else texts
            self._entries[key] = entry, texts

    def __contains__(self, key: str) -> bool:
        return key.encode() in self._entries

    def _value(self, key: str) -> tuple[Message, list[bytes] | None]:
        entry, texts = self._entries.get(key.encode(), (self._absent, None))
        return entry.message(_VALUE), texts

    def _decoded(self, texts: list[bytes], index: int) -> str:
        text = _look_up(texts, index)
        self._absent.wire.count_bytes(len(text))
        return decode(text)

    def list_of(self, key: str) -> Message:
        return self._value(key)[0].message(_LIST)

    def number(self, key: str) -> int:
        return self._value(key)[0].number(_NUMBER)

    def numbers(self, key: str) -> list[int]:
        return self.list_of(key).numbers(_NUMBER)

    def tensor(self, key: str) -> Message:
        return self._value(key)[0].message(_TENSOR)

    def text(self, key: str) -> str:
        value, texts = self._value(key)
        return value.text(_TEXT) if texts is None else self._decoded(texts, value.number(_NUMBER))

    def texts(self, key: str) -> list[str]:
        value, texts = self._value(key)
        items = value.message(_LIST)
        return items.texts(_TEXT) if texts is None else [self._decoded(texts, at) for at in items.numbers(_NUMBER)]


@immutable()
class Graph:
    message: Message
    codes: list[Codes]
    weights: Span


@immutable()
class Use:
    """The first input that a constant feeds."""

    op: Span
    op_type: str
    position: int


def graphs_of(file: File) -> Iterator[Graph]:
    wire = Wire(file.read)
    partitions = partitions_of(file)
    models = [Message(wire, [each.graphs]) for each in partitions]
    # The first model repeats the graphs of the later ones, without their weights.
    repeated = {graph.text(_GRAPH_NAME) for model in models[1:] for graph in model.messages(_MODEL_GRAPHS)}
    first_codes = Codes.of(models[0])
    for model, each in zip(models, partitions):
        is_first = model is models[0]
        own_codes = None if is_first else Codes.of(model)
        codes = [lists for lists in (own_codes, first_codes) if lists]
        for graph in model.messages(_MODEL_GRAPHS):
            if not is_first or graph.text(_GRAPH_NAME) not in repeated:
                yield Graph(graph, codes, each.weights)


def constants_and_uses(graph: Message) -> tuple[list[Span], dict[str, Use]]:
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
