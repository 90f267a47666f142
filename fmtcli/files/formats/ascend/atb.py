"""A tensor saved by Ascend Transformer Boost, read only: lines of `key=value`, then the data."""

import math
import re
from dataclasses import replace

from fmtcli.dtypes import DTYPES
from fmtcli.engine.regions import File
from fmtcli.errors import FmtError
from fmtcli.files.container import Source, check_size, numbered_dtypes, placeholder, region_of
from fmtcli.files.formats.ascend.headers import header_layout, plain_label
from fmtcli.index.sizes import Shape, show, stored_shape
from fmtcli.layouts.names import find_layout
from fmtcli.layouts.packing import bind
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND
from fmtcli.limits import MAX_ATB_HEADER_BYTES
from fmtcli.tensors.tensor import Label, Tensor
from fmtcli.text import flag

_START, _END = b"$Version=1.0\n", b"\n$End=1\n"
_NZ = find_layout("FRACTAL_NZ")
_M0 = 16
_DTYPES = {  # by ACL's numbers
    **numbered_dtypes("float32 float16 int8 int32 uint8 - int16 uint16 uint32 int64 uint64 float64 bool"),
    **{16: DTYPES["complex64"], 27: DTYPES["bfloat16"], 36: DTYPES["float8_e4m3fn"]},
}


def recognises(file: File) -> bool:
    return file.read(0, len(_START)) == _START


def _read_header(file: File) -> tuple[dict[str, str], int]:
    """Its values by key, and its length."""
    if not recognises(file):
        raise FmtError(f"the file has no ATB header; if it is raw data, give {flag('input_container', 'raw')}")
    text, found, _ = file.read(0, MAX_ATB_HEADER_BYTES).partition(_END)
    if not found:
        raise FmtError(f"its ATB header has no line $End=1 within the limit of {MAX_ATB_HEADER_BYTES:,} bytes")
    lines = (line.partition("=") for line in text.decode(errors="backslashreplace").split("\n"))
    return {key: value for key, _, value in lines}, len(text) + len(_END)


def _numbers(header: dict[str, str], key: str, count: int | None = None) -> list[int]:
    words = header[key].split(",") if header.get(key) else []
    is_valid = key in header and all(re.fullmatch("[0-9]{1,18}", word) for word in words)
    if not is_valid or count not in (None, len(words)):
        raise FmtError(f"its ATB header is damaged: the line {key} is missing or not valid")
    return [int(word) for word in words]


def _number(header: dict[str, str], key: str) -> int:
    return _numbers(header, key, 1)[0]


def _labelled_nz(tensor: Tensor, size: int) -> Tensor | None:
    """ATB gives an NZ tensor's dims as [B, N/C0, M, C0], or else gives the logical ones."""
    c0 = 32 if tensor.dtype.name in ("int8", "float8_e4m3fn") else 16
    logical: Shape
    match tensor.shape:
        case (batch, tiles, rows, lanes) if lanes == c0:
            logical = (batch, rows, tiles * c0)
        case (_, _) | (_, _, _):
            logical = tensor.shape
        case _:
            return None
    parameters = Parameters(c0=c0, m0=_M0).only(*_NZ.parameters)
    shape = bind(_NZ, ND, logical, parameters).shape
    if tensor.dtype.nbytes(math.prod(shape)) != size:
        return None
    return replace(tensor, shape=shape, record=Label(_NZ, parameters, ND, logical))


def _labelled(tensor: Tensor, number: int, size: int) -> Tensor | None:
    try:
        layout = header_layout(number).layout
    except FmtError:
        return None
    if layout == _NZ:
        return _labelled_nz(tensor, size)
    return replace(tensor, record=plain_label(layout, tensor.shape)) if layout.is_plain else None


def read(file: File) -> Source:
    header, start = _read_header(file)
    if "data" in header:
        raise FmtError(f"this file holds only a header, and its data is in {header['data'][:200]!r}; give that file")
    length = _number(header, "$Object.Length") if "$Object.Length" in header else file.size - start
    check_size(file.size, start + length)
    offset, size = _numbers(header, "$Object.data", 2) if "$Object.data" in header else (0, length)
    if offset + size > length:
        raise FmtError("its ATB header is damaged: $Object.data goes past the end of the data")
    dtype_number, layout_number = _number(header, "dtype"), _number(header, "format")
    if dtype_number not in _DTYPES:
        raise FmtError(f"fmtcli does not know its ACL data type number {dtype_number}")
    stated = Tensor("data", _DTYPES[dtype_number], stored_shape(_numbers(header, "dims")))
    tensor = _labelled(stated, layout_number, size) or stated
    if tensor.nbytes != size:
        described = f"{stated.dtype.name} {show(stated.shape)} in format {layout_number}"
        raise FmtError(f"its data has {size:,} bytes, which does not fit {described}")
    if not tensor.record:
        cause = f"fmtcli cannot read the shape {show(stated.shape)} as the format number {layout_number}"
        tensor = replace(tensor, record_fault=cause)
    source = Source(file.name, [tensor], lambda tensor: region_of(file, start + offset, tensor))
    if tensor.record and tensor.record.layout == _NZ and len(stated.shape) == 4:
        source.log.note(
            "ATB does not record sizes before padding; to remove the padding, "
            f"give {flag('ignore_record')} {flag('src')} FRACTAL_NZ {flag('origin_shape')} SHAPE"
        )
    if size < length:
        source.tensors.append(placeholder("other_objects", f"fmtcli does not read these {length - size:,} bytes"))
    return source
