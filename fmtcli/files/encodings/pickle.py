"""Reads a pickle as data. Nothing that it names is imported or called.

Python's own unpickler is not used, even restricted: it hashes keys and sizes its memo as the file tells it to, and so a
few bytes can exhaust the stack or the memory. Here a name stays a `Name`, and a call stays an `Object`.
Byte strings and long texts stay in the file, so a pickle may be far larger than memory.
"""

from __future__ import annotations

import io
import pickletools
import warnings
from dataclasses import dataclass
from typing import Any

from fmtcli.errors import FmtError
from fmtcli.files.encodings.part import Part
from fmtcli.limits import MAX_HEADER_BYTES, MAX_PICKLE_STEPS

DICT = "builtins.dict"
_LITERALS = frozenset(("INT", "BININT", "BININT1", "BININT2", "LONG", "FLOAT", "BINFLOAT", "NONE", "STRING", "UNICODE"))
# The instructions that give a length and then that many bytes: the width of the length, and what the bytes are.
_COUNTED = {
    "SHORT_BINUNICODE": (1, "text"),
    "BINUNICODE": (4, "text"),
    "BINUNICODE8": (8, "text"),
    "SHORT_BINBYTES": (1, "bytes"),
    "BINBYTES": (4, "bytes"),
    "BINBYTES8": (8, "bytes"),
    "BYTEARRAY8": (8, "bytes"),
    "SHORT_BINSTRING": (1, "either"),  # Python 2 had one type for both
    "BINSTRING": (4, "either"),
    "LONG1": (1, "integer"),
    "LONG4": (4, "integer"),
}
_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LINES = {"GLOBAL": 2, "INST": 2} | dict.fromkeys(
    ("INT", "LONG", "FLOAT", "STRING", "UNICODE", "PUT", "GET", "PERSID"), 1
)
_SHORT_TEXT_BYTES = 1024


@dataclass(frozen=True, slots=True)
class LongText:
    """UTF-8 that was left in the file. Protocol 2 stores byte strings as such text."""

    part: Part


@dataclass(frozen=True, slots=True)
class Name:
    """A class or function, such as `collections.OrderedDict`."""

    text: str


@dataclass(eq=False, repr=False, slots=True)
class Persistent:
    """A reference to data outside the pickle."""

    key: Any


@dataclass(eq=False, repr=False, slots=True)
class Object:
    """What calling `maker` would have made, and all that the pickle then puts in it. A dict is one too."""

    maker: str
    arguments: tuple[Any, ...] = ()
    state: Any = None
    items: list[Any] | None = None  # appended
    entries: list[Any] | None = None  # keys and values in turn

    @property
    def pairs(self) -> list[tuple[Any, Any]]:
        entries = self.entries or []
        return list(zip(entries[::2], entries[1::2]))

    @property
    def first_keys(self) -> list[Any]:
        """Only a hundred, since a pickle can have one long dict searched any number of times."""
        return (self.entries or [])[:200:2]


class _Malformed(Exception):
    pass


def _expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise _Malformed(f"a value has the type {type(value).__name__}, but must have the type {kind.__name__}")
    return value


def _made_by(maker: Any, arguments: Any) -> Object:
    match maker:
        case Persistent(("module", named, *_) | (Name() as named, *_)):  # old PyTorch saved a class with its source
            maker = named
    # The maker may itself be the result of a call, such as a method found by getattr.
    return Object(maker.text if isinstance(maker, Name) else "?", _expect(arguments, tuple))


class _Machine:
    """The pickle machine's stack and memo."""

    def __init__(self, references: list[Persistent]) -> None:
        self.stack: list[Any] = []
        self._references = references
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def _take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _take_marked(self) -> list[Any]:
        marked, self.stack = self.stack, self._below_marks.pop()
        return marked

    def _append(self, items: list[Any]) -> None:
        target = self.stack[-1]
        if isinstance(target, Object):
            target.items = target.items or []
            target = target.items
        _expect(target, list).extend(items)

    def _set(self, entries: list[Any]) -> None:
        target = _expect(self.stack[-1], Object)
        if len(entries) % 2:
            raise _Malformed("a key has no value")
        target.entries = target.entries or []
        target.entries += entries

    def _push(self, value: Any) -> None:
        self.stack.append(value)

    def step(self, code: str, argument: Any) -> None:
        if code in _LITERALS or code in _COUNTED:
            self._push(argument)
            return
        match code:
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                if not 0 <= argument < 2**32:  # longer numbers can be chosen to collide in a dict
                    raise _Malformed("a memo key is out of range")
                self._memo[argument] = self.stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                self._push(self._memo[argument])
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "MARK":
                self._below_marks.append(self.stack)
                self.stack = []
            case "TUPLE":
                self._push(tuple(self._take_marked()))
            case "EMPTY_TUPLE":
                self._push(())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                self._push(tuple(self._take(int(code[-1]))))
            case "REDUCE" | "NEWOBJ":
                self._push(_made_by(*self._take(2)))
            case "NEWTRUE" | "NEWFALSE":
                self._push(code == "NEWTRUE")
            case "BINPERSID" | "PERSID":
                self._references.append(Persistent(argument if code == "PERSID" else self.stack.pop()))
                self._push(self._references[-1])
            case "EMPTY_LIST" | "EMPTY_SET":
                self._push([])
            case "LIST" | "FROZENSET":
                self._push(self._take_marked())
            case "APPEND":
                self._append(self._take(1))
            case "APPENDS" | "ADDITEMS":
                self._append(self._take_marked())
            case "EMPTY_DICT":
                self._push(Object(DICT))
            case "DICT":
                entries = self._take_marked()
                self._push(Object(DICT))
                self._set(entries)
            case "SETITEM":
                self._set(self._take(2))
            case "SETITEMS":
                self._set(self._take_marked())
            case "BUILD":
                state = self.stack.pop()
                _expect(self.stack[-1], Object).state = state
            case "GLOBAL":
                self._push(_name(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                self._push(_name(*self._take(2)))
            case "EXT1" | "EXT2" | "EXT4":
                self._push(Name("?"))
            case "NEWOBJ_EX":
                maker, arguments, keywords = self._take(3)
                made = _made_by(maker, arguments)
                made.items = [keywords]
                self._push(made)
            case "INST":
                self._push(_made_by(_name(*argument.split(" ", 1)), tuple(self._take_marked())))
            case "OBJ":
                marked = self._take_marked()
                self._push(_made_by(marked[0], tuple(marked[1:])))
            case "POP" if self.stack:
                self.stack.pop()
            case "POP" | "POP_MARK":
                self._take_marked()
            case "DUP":
                self._push(self.stack[-1])
            case "PROTO" | "FRAME":
                pass
            case _:
                raise _Malformed(f"{code} refers to data that is not in the file")


def _name(module: Any, name: Any) -> Name:
    """Cut short, since the memo lets a few bytes repeat a text of any length."""
    return Name(f"{_expect(module, str)[:100]}.{_expect(name, str)[:100]}")


class Reader:
    """Reads pickles that follow each other, and the data between them. The limits hold for all of them together."""

    def __init__(self, part: Part) -> None:
        self._part, self._stream = part, part.stream()
        self._steps = self._held_bytes = 0
        self.references: list[Persistent] = []  # all that were read, wherever they stand

    @property
    def position(self) -> int:
        return self._stream.tell()

    def skip(self, size: int) -> Part:
        """Pass over the next bytes, and say where they lie."""
        start = self.position
        if not 0 <= size <= self._part.size - start:
            raise _truncated()
        self._stream.seek(start + size)
        return Part(self._part.file, self._part.start + start, size)

    def read(self, size: int) -> bytes:
        self._hold(size)
        data = self._stream.read(size)
        if len(data) < size:
            raise _truncated()
        return data

    def _hold(self, size: int) -> None:
        self._held_bytes += size
        if self._held_bytes > MAX_HEADER_BYTES:
            raise FmtError(f"its pickle's names and numbers are past the limit of {MAX_HEADER_BYTES:,} bytes")

    def _counted(self, width: int, kind: str) -> Any:
        size = int.from_bytes(self.read(width), "little")
        if kind == "integer":
            return int.from_bytes(self.read(size), "little", signed=True)
        if kind == "bytes" or size > _SHORT_TEXT_BYTES:
            return LongText(self.skip(size)) if kind == "text" else self.skip(size)
        data = self.read(size)
        return data.decode("utf-8", "surrogatepass" if kind == "text" else "surrogateescape")

    def _argument(self, opcode: pickletools.OpcodeInfo) -> Any:
        if opcode.arg is None:
            return None
        if opcode.name in _COUNTED:
            return self._counted(*_COUNTED[opcode.name])
        if opcode.name not in _LINES:
            return opcode.arg.reader(self._stream)
        lines = b"".join(self._stream.readline(MAX_HEADER_BYTES) for _ in range(_LINES[opcode.name]))
        self._hold(len(lines))
        return opcode.arg.reader(io.BytesIO(lines))

    def _run(self) -> Any:
        machine = _Machine(self.references)
        while self._steps < MAX_PICKLE_STEPS:
            self._steps += 1
            code = self._stream.read(1)
            if code not in _OPCODES:
                raise _Malformed(f"{code!r} is no instruction") if code else _truncated()
            if code == b".":
                return machine.stack.pop()
            opcode = _OPCODES[code]
            machine.step(opcode.name, self._argument(opcode))
        raise FmtError(f"its pickle is past the limit of {MAX_PICKLE_STEPS:,} instructions")

    def load(self) -> Any:
        """The next pickle, which may hold cycles.

        Numbers, short texts, lists and tuples are themselves. A set is a list, and a byte string is a `Part`.
        """
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of unknown escapes in the oldest protocol's text
                return self._run()
        except LookupError:
            raise FmtError("its pickle is damaged: the pickle refers to a value that it does not contain") from None
        except (_Malformed, ValueError, OverflowError) as error:
            raise FmtError(f"its pickle is damaged: {str(error)[:100]}") from None


def _truncated() -> FmtError:
    return FmtError("it is truncated or damaged: its pickle needs more bytes than there are; copy the file again")


def load(data: bytes) -> Any:
    """A pickle that is in memory.

    >>> made = load(b"cos\\nsystem\\n(Vecho\\ntR.")
    >>> made.maker, made.arguments
    ('os.system', ('echo',))
    """
    return Reader(Part.holding(data)).load()


def text_of(value: Any) -> str | None:
    """A text of any length that a name may have, if the value is one."""
    if isinstance(value, LongText) and value.part.size <= MAX_HEADER_BYTES:
        try:
            return value.part.read(0, value.part.size).decode("utf-8", "surrogatepass")
        except UnicodeDecodeError:
            raise FmtError("its pickle is damaged: a text is not UTF-8") from None
    return value if isinstance(value, str) else None
