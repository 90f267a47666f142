"""NumPy's .npy. The header is parsed here, since NumPy's reader trusts it, may unpickle, and rejects `<f1`."""

import ast
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fmtcli.dtypes import BY_NUMPY_CODE, DType, opaque
from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError
from fmtcli.files.container import Fill, Source, Unfit, Written, check_size, region_of
from fmtcli.files.paths import stem
from fmtcli.index.sizes import stored_shape
from fmtcli.limits import MAX_NPY_HEADER_BYTES
from fmtcli.tensors.tensor import Tensor

MAGIC = b"\x93NUMPY"
_ALIGNMENT = 64
_OBJECTS = "it holds Python objects, which fmtcli never unpickles; save a numeric array"


class Header(NamedTuple):
    tensor: Tensor
    length: int
    fortran: bool
    big_endian: bool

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
        raise FmtError("truncated inside its .npy header; copy the file again")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            python3 = re.sub(r"(?<=\d)L(?=[,)])", "", text.decode("utf-8" if start[6] == 3 else "latin-1"))
            fields = ast.literal_eval(python3.strip())
            descr, fortran, shape = fields["descr"], fields["fortran_order"], fields["shape"]
            # ml_dtypes saves float8_e5m2 as `<f1`, which does not say which 8-bit float it is.
            numpy_type = np.dtype("V1") if descr in ("<f1", "|f1") else np.lib.format.descr_to_dtype(descr)
        if not isinstance(fortran, bool) or numpy_type.subdtype or not numpy_type.itemsize:
            raise ValueError
        dtype = dtype_of(numpy_type)
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError, OverflowError):
        raise FmtError("its .npy header is damaged") from None
    tensor = Tensor(name, dtype, stored_shape(shape), unreadable=_OBJECTS if numpy_type.hasobject else None)
    return Header(tensor, 8 + length_bytes + length, fortran, numpy_type.byteorder == ">" and dtype.kind != "other")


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
    return Source(file.name, [header.tensor], lambda tensor: header.region(file, 0, tensor))


def cannot_hold(tensors: list[Tensor], original: Source) -> Iterable[Unfit]:
    return (Unfit(tensor, f"NumPy has no packed {tensor.dtype.name}") for tensor in tensors if tensor.dtype.is_sub_byte)


def write(file: File, tensors: list[Tensor], original: Source, fill: Fill) -> Written:
    (tensor,) = tensors
    header = header_for(tensor)
    file.reserve(len(header) + tensor.nbytes)
    file.write(header, 0)
    fill([(tensor, region_of(file, len(header), tensor))])
    return Written(keeps_records=False)
