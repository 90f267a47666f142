"""NumPy's arrays and scalars inside a pickle, as Paddle's files and some of PyTorch's hold them."""

import codecs
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from fmtcli import interrupts
from fmtcli.dtypes import BY_NUMPY_CODE, DType, find_dtype, opaque
from fmtcli.engine.regions import Region
from fmtcli.engine.spools import tensor_spool
from fmtcli.errors import FmtError
from fmtcli.files.container import region_of
from fmtcli.files.encodings.part import Part
from fmtcli.files.encodings.pickle import LongText, Name, Object
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, stored_shape
from fmtcli.limits import MAX_RANK
from fmtcli.tensors.tensor import Tensor

_PIECE_BYTES = 2**20
_NO_NUMBERS = re.compile(r"[OUSMm]\d+")  # objects, texts and times
_WRONG_SIZE = "an array's data does not have the size that its shape needs"
_NOT_READ = "fmtcli does not read {kind} in a pickle; save a plain array of numbers instead"


def _damaged(cause: str = "its entry in the pickle is not that of an array") -> FmtError:
    return FmtError(f"the file is damaged: {cause}")


@immutable(eq=False)
class ByteString:
    """Protocol 2 has no such type, and stores each byte as a character, which takes one or two bytes of the file."""

    stored: Part | LongText | bytes

    def could_have(self, size: int) -> bool:
        if isinstance(self.stored, LongText):
            return size <= self.stored.part.size <= 2 * size
        return size == (self.stored.size if isinstance(self.stored, Part) else len(self.stored))

    def part(self, size: int) -> Part:
        """Where its `size` bytes can be read by position. That may be a temporary file, so ask only when needed."""
        if isinstance(self.stored, Part):
            return self.stored
        spool, done = tensor_spool(size), 0
        for piece in [self.stored] if isinstance(self.stored, bytes) else _decoded(self.stored.part):
            spool.write(piece[: max(0, size - done)], done)
            done += len(piece)
        if done != size:
            raise _damaged(_WRONG_SIZE)
        return Part(spool, 0, size)

    def short(self, limit: int) -> bytes | None:
        """The bytes, unless they take more than `limit` in the file."""
        if isinstance(self.stored, bytes):
            return self.stored if len(self.stored) <= limit else None
        if isinstance(self.stored, Part):
            return self.stored.read(0, limit) if self.stored.size <= limit else None
        return b"".join(_decoded(self.stored.part)) if self.stored.part.size <= limit else None


def _decoded(text: Part) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder("utf-8")()
    for start in range(0, text.size, _PIECE_BYTES):
        interrupts.check()
        try:
            yield decoder.decode(text.read(start, _PIECE_BYTES), start + _PIECE_BYTES >= text.size).encode("latin-1")
        except UnicodeError:
            raise _damaged("an array's data has a character that stands for no byte") from None


def byte_string_of(value: Any) -> ByteString | None:
    match value:
        case Part():
            return ByteString(value)
        case Object("_codecs.encode", (LongText() as text, "latin1")):
            return ByteString(text)
        case Object("_codecs.encode", (str(text), "latin1")) if max(text, default="") <= "\xff":
            return ByteString(text.encode("latin-1"))
        case Object("__builtin__.bytes" | "builtins.bytes", ()):
            return ByteString(b"")
    return None


def _data(value: Any) -> ByteString:
    if isinstance(value, str) and not re.search("[\ud800-\udc7f\udd00-\udfff]", value):  # from Python 2
        return ByteString(value.encode("utf-8", "surrogateescape"))
    if found := byte_string_of(value):
        return found
    raise _damaged()


@immutable(eq=False)
class PickledArray:
    dtype: DType
    shape: Shape
    data: ByteString = ByteString(b"")
    fortran: bool = False
    big_endian: bool = False
    unreadable: str | None = None

    def tensor(self, name: str) -> Tensor:
        return Tensor(name, self.dtype, self.shape, unreadable=self.unreadable)

    def part(self) -> Part:
        """Its bytes, in the order that they are stored in. This may first spool them."""
        return self.data.part(self.tensor("").nbytes)

    def region(self, tensor: Tensor) -> Region:
        part = self.part()
        return region_of(part.file, part.start, tensor, self.fortran, self.big_endian)


def _function(value: Any) -> str | None:
    """NumPy has moved its functions between modules."""
    return value.maker.rpartition(".")[2] if isinstance(value, Object) and value.maker.startswith("numpy.") else None


def _array(numpy_type: Any, shape: Any, data: Any, fortran: bool) -> PickledArray | None:
    if not isinstance(shape, tuple) or len(shape) > 2 * MAX_RANK or any(type(size) is not int for size in shape):
        raise _damaged()
    shape = stored_shape(shape)
    match numpy_type:
        case Object("numpy.dtype", (str(code), *_)) if _NO_NUMBERS.fullmatch(code):
            return None
        case Object("numpy.dtype", (str(code), *_), (_, "<" | ">" | "|" as order, *_)):
            dtype = BY_NUMPY_CODE.get(code)
        case Object("numpy.dtype", (Name(text), *_), (_, "<" | ">" | "|" as order, *_)):  # as from ml_dtypes
            dtype = find_dtype(text.rpartition(".")[2])
        case Object(maker) if "StringDType" in maker or "stringdtype" in maker:
            return None
        case _:
            raise _damaged()
    if dtype is None or dtype.is_sub_byte:
        return PickledArray(opaque(1), shape, unreadable=_NOT_READ.format(kind="this NumPy type"))
    array = PickledArray(dtype, shape, _data(data), fortran, order == ">")
    if not array.data.could_have(array.tensor("").nbytes):
        raise _damaged(_WRONG_SIZE)
    return array


def array_of(value: Any) -> PickledArray | None:
    """The array that a value of the pickle stands for, if it is one. An array of objects, texts or times is none."""
    match _function(value), value:
        case "_reconstruct", Object(state=(_, shape, numpy_type, 0 | 1 as fortran, data)):
            return _array(numpy_type, shape, data, bool(fortran))
        case "_frombuffer", Object(arguments=(data, numpy_type, shape, "C" | "F" as order)):
            return _array(numpy_type, shape, data, order == "F")
        case "_mareconstruct", _:
            return PickledArray(opaque(1), (0,), unreadable=_NOT_READ.format(kind="masked arrays"))
        case "_reconstruct" | "_frombuffer", _:
            return PickledArray(opaque(1), (0,), unreadable=_NOT_READ.format(kind="this kind of array"))
    return None


def scalar_of(value: Any) -> bool | int | float | complex | str | None:
    """A NumPy scalar as Python's own number or text, if the value is one."""
    match _function(value), value:
        case "scalar", Object(
            arguments=(Object("numpy.dtype", (str(code), *_), (_, "<" | ">" | "|" as order, *_)), data)
        ):
            raw = _data(data).short(4096)
            if raw is not None and code in BY_NUMPY_CODE and len(raw) == BY_NUMPY_CODE[code].itemsize:
                number: bool | int | float | complex = np.frombuffer(raw, order + code)[0].item()
                return number
            if raw is not None and code.startswith("U"):
                return raw.decode("utf-32-be" if order == ">" else "utf-32-le", "replace").rstrip("\0")
    return None
