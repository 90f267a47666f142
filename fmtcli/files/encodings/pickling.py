"""Writes a pickle's instructions. Each function gives those that leave one value on the stack, in protocol 2.

>>> import pickle
>>> pickle.loads(b"\\x80\\x02" + call("builtins.dict", plain([("a", (1, -2**40, None, True))])) + b".")
{'a': (1, -1099511627776, None, True)}
"""

from typing import Any


def name(text: str) -> bytes:
    """A class or function, such as `collections.OrderedDict`."""
    module, _, word = text.rpartition(".")
    return f"c{module}\n{word}\n".encode()


def tuple_of(*items: bytes) -> bytes:
    return b"(" + b"".join(items) + b"t"


def call(function: str, *arguments: bytes) -> bytes:
    return name(function) + tuple_of(*arguments) + b"R"


def plain(value: str | int | tuple[Any, ...] | list[Any] | None) -> bytes:
    if value is None:
        return b"N"
    if isinstance(value, bool):
        return b"\x88" if value else b"\x89"
    if isinstance(value, int):
        if -(2**31) <= value < 2**31:
            return b"J" + value.to_bytes(4, "little", signed=True)
        return b"\x8a\x08" + value.to_bytes(8, "little", signed=True)
    if isinstance(value, str):
        data = value.encode("utf-8", "surrogatepass")
        return b"X" + len(data).to_bytes(4, "little") + data
    if isinstance(value, list):
        return b"](" + b"".join(map(plain, value)) + b"e"
    return tuple_of(*map(plain, value))
