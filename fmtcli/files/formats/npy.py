"""NumPy's .npy. The header is parsed here, since NumPy's reader trusts it, may unpickle, and rejects `<f1`."""

import ast
import re
import warnings
from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np

from fmtcli.dtypes import BY_NUMPY_CODE, DTYPES, DType, opaque
from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError
from fmtcli.files.container import Fill, Source, Unfit, Written, check_size, region_of
from fmtcli.files.paths import stem
from fmtcli.immutable import immutable
from fmtcli.index.sizes import stored_shape
from fmtcli.limits import MAX_NPY_HEADER_BYTES
from fmtcli.tensors.tensor import Tensor

MAGIC = b"\x93NUMPY"
_ALIGNMENT = 64
_OBJECTS = "it holds Python objects, which fmtcli never unpickles; save an array of numbers instead"
# The types of ml_dtypes that NumPy saves but cannot load. `f1` does not say which 8-bit float it is.
_UNKNOWN_TO_NUMPY = {"f1": opaque(1), "c4": DTYPES["complex32"]}


@immutable()
class Header:
    tensor: Tensor
    length: int
    fortran: bool
    big_endian: bool
    numpy_reads_it: bool

    def region(self, file: File, start: int, tensor: Tensor) -> Region:
        return region_of(file, start + self.length, tensor, self.fortran, self.big_endian)


def dtype_of(numpy_type: np.dtype[Any]) -> DType:
    """Our name for one of NumPy's types."""
    if numpy_type.str[1:] in BY_NUMPY_CODE:
        return BY_NUMPY_CODE[numpy_type.str[1:]]
    if numpy_type.kind == "V" and not numpy_type.fields and not numpy_type.subdtype:
        return opaque(numpy_type.itemsize)
    descr = numpy_type.descr if numpy_type.fields else numpy_type.str
    return DType("structured" if numpy_type.fields else numpy_type.str, 8 * numpy_type.itemsize, "other", repr(descr))


def descr_of(dtype: DType) -> Any:
    if dtype.kind == "other":
        return ast.literal_eval(dtype.numpy_code or "")
    if dtype.numpy_code:
        return ("|" if dtype.itemsize == 1 else "<") + dtype.numpy_code
    return f"|V{dtype.itemsize}"


def read_header(read: Callable[[int], bytes], name: str) -> Header:
    """Parse the header from the start of a stream."""
    start = read(8)
    if start[:6] != MAGIC or start[6:] not in (b"\1\0", b"\2\0", b"\3\0"):
        raise FmtError("it has no .npy header of version 1, 2 or 3")
    length_bytes = 2 if start[6] == 1 else 4
    length = int.from_bytes(read(length_bytes), "little")
    if length > MAX_NPY_HEADER_BYTES:
        raise FmtError(f"its .npy header of {length:,} bytes is past the limit of {MAX_NPY_HEADER_BYTES:,}")
    text = read(length)
    if len(text) < length or not text:
        raise FmtError("it is truncated inside its .npy header; copy the file again")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            python3 = re.sub(r"(?<=\d)L(?=[,)])", "", text.decode("utf-8" if start[6] == 3 else "latin-1"))
            fields = ast.literal_eval(python3.strip())
            descr, fortran, shape = fields["descr"], fields["fortran_order"], fields["shape"]
            order, code = (descr[0], descr[1:]) if isinstance(descr, str) else ("|", "")
            unknown = _UNKNOWN_TO_NUMPY.get(code)
            numpy_type = np.dtype(f"V{unknown.itemsize}") if unknown else np.lib.format.descr_to_dtype(descr)
        if not isinstance(fortran, bool) or numpy_type.subdtype or not numpy_type.itemsize:
            raise ValueError
        dtype = unknown or dtype_of(numpy_type)
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError, OverflowError):
        raise FmtError("its .npy header is damaged") from None
    # NumPy forgets the byte order of a type that it does not know, so that is taken from the text.
    big_endian = order == ">" and dtype.kind != "other"
    unreadable = _OBJECTS if numpy_type.hasobject else None
    if big_endian and dtype.kind == "opaque" and dtype.itemsize > 2:
        unreadable = f"its type {descr} is big-endian, and does not say how wide its numbers are; save it little-endian"
    tensor = Tensor(name, dtype, stored_shape(shape), unreadable=unreadable)
    numpy_reads_it = start[6] < 3 and not unknown and big_endian == (numpy_type.byteorder == ">")
    return Header(tensor, 8 + length_bytes + length, fortran, big_endian, numpy_reads_it and dtype.kind != "other")


def peek(stream: IO[bytes], offsets: list[int]) -> list[bytes]:
    """Some elements, where NumPy's own reading of the header says that they are."""
    version = np.lib.format.read_magic(stream)
    parse = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a header that Python 2 wrote
        shape, fortran, numpy_type = parse(stream, max_header_size=MAX_NPY_HEADER_BYTES)
    if fortran and shape:
        offsets = np.ravel_multi_index(np.unravel_index(offsets, shape), shape, order="F").tolist()
    start, found = stream.tell(), {}
    for offset in sorted(set(offsets)):  # a zip's member is read anew for each step back
        stream.seek(start + offset * numpy_type.itemsize)
        element = np.frombuffer(stream.read(numpy_type.itemsize), numpy_type)
        found[offset] = (element.byteswap() if numpy_type.byteorder == ">" else element).tobytes()
    return [found[offset] for offset in offsets]


def header_for(tensor: Tensor) -> bytes:
    text = f"{{'descr': {descr_of(tensor.dtype)!r}, 'fortran_order': False, 'shape': {tensor.shape!r}, }}".encode()
    version = 3 if not text.isascii() else 2 if len(text) > 65000 else 1
    length_bytes = 2 if version == 1 else 4
    text += b" " * (-(8 + length_bytes + len(text) + 1) % _ALIGNMENT) + b"\n"
    return MAGIC + bytes([version, 0]) + len(text).to_bytes(length_bytes, "little") + text


def recognises(file: File) -> bool:
    return file.read(0, len(MAGIC)) == MAGIC


def read(file: File) -> Source:
    with file.stream() as stream:
        header = read_header(stream.read, stem(file.name))
    if header.tensor.unreadable:
        raise FmtError(header.tensor.unreadable)
    check_size(file.size, header.length + header.tensor.nbytes)

    def peek_file(_: Tensor, offsets: list[int]) -> list[bytes] | None:
        with file.stream() as stream:
            return peek(stream, offsets) if header.numpy_reads_it else None

    return Source(file.name, [header.tensor], lambda tensor: header.region(file, 0, tensor), peek=peek_file)


def cannot_hold(tensors: list[Tensor], original: Source) -> Iterable[Unfit]:
    return (Unfit(tensor, f"NumPy has no packed {tensor.dtype.name}") for tensor in tensors if tensor.dtype.is_sub_byte)


def write(file: File, tensors: list[Tensor], original: Source, fill: Fill) -> Written:
    (tensor,) = tensors
    header = header_for(tensor)
    file.reserve(len(header) + tensor.nbytes)
    file.write(header, 0)
    fill([(tensor, region_of(file, len(header), tensor))])
    return Written(keeps_records=False)
