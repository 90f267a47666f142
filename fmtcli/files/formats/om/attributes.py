"""The attributes of an offline model's messages. Newer files replace their keys, and some texts, with numbers."""

from __future__ import annotations

from typing import NamedTuple

from fmtcli.errors import FmtError
from fmtcli.files.protobuf import Message, decode

_KEY, _VALUE = 1, 2
_LIST, _TEXT, _NUMBER, _FLAG, _TENSOR = 1, 2, 3, 5, 12  # of a value; a list has the middle three
_CODED = b"\0"
_MODEL_ATTRIBUTES = 11


def _look_up(table: list[bytes], index: int) -> bytes:
    if not 0 <= index < len(table):
        raise FmtError("its header is damaged: a coded attribute is not in the model's lists")
    return table[index]


class Codes(NamedTuple):
    """One model's lists."""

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
