"""safetensors: an 8-byte length, a JSON header, then the data. Records go in the header's metadata."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from fmtcli.dtypes import DTYPES
from fmtcli.engine.regions import File
from fmtcli.errors import FmtError, about, some_of
from fmtcli.files import records
from fmtcli.files.container import Fill, Peek, Source, Unfit, Written, check_count, check_size, region_of
from fmtcli.files.formats import mindspore
from fmtcli.index.sizes import show, stored_shape
from fmtcli.limits import MAX_HEADER_BYTES
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag

_METADATA = "__metadata__"
_DTYPES = {
    code: DTYPES[name]
    for code, name in {
        "BOOL": "bool",
        **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
        **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
        "BF16": "bfloat16",
        "C64": "complex64",
        "F8_E4M3": "float8_e4m3fn",
        **{f"F8_{fields}": f"float8_{fields.lower()}" for fields in ("E5M2", "E8M0", "E4M3FNUZ", "E5M2FNUZ")},
        "F6_E2M3": "float6_e2m3",
        "F6_E3M2": "float6_e3m2",
        "F4": "float4_e2m1",
    }.items()
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


@dataclass(eq=False, repr=False)
class SafetensorsSource(Source):
    metadata: dict[str, str] = field(default_factory=dict)
    offsets: dict[str, int] = field(default_factory=dict)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        twice, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise FmtError(f"its JSON has the key '{twice}' twice")
    return fields


def read_json(file: File, offset: int, length: int, what: str) -> dict[str, Any]:
    if length > MAX_HEADER_BYTES:
        raise FmtError(f"its {what} of {length:,} bytes is past the limit of {MAX_HEADER_BYTES:,}")
    if offset + length > file.size:
        check_size(file.size, offset + length)
    try:
        fields = json.loads(file.read(offset, length), object_pairs_hook=_unique_keys)
    except (ValueError, RecursionError) as error:
        raise FmtError(f"its {what} is damaged: it is not valid JSON ({error})") from None
    if not isinstance(fields, dict):
        raise FmtError(f"its {what} is damaged: it is not a JSON object")
    return fields


def _entry(name: str, fields: Any) -> tuple[Tensor, int]:
    try:
        code, shape, (begin, end) = fields["dtype"], stored_shape(fields["shape"]), fields["data_offsets"]
        dtype = _DTYPES.get(code)
        if type(begin) is not int or type(end) is not int:
            raise TypeError
    except FmtError:
        raise
    except (KeyError, TypeError, ValueError):
        raise FmtError("its entry in the header is damaged") from None
    if dtype is None:
        raise FmtError(f"unknown safetensors dtype {code!r}")
    if 8 * (end - begin) != math.prod(shape) * dtype.bits:
        raise FmtError(f"the header gives it {end - begin:,} bytes, which is not {dtype.name} {show(shape)}")
    return Tensor(name, dtype, shape), begin


def recognises(file: File) -> bool:
    """It has no signature, but begins with the length of a JSON object."""
    start = file.read(0, 64)
    length, text = int.from_bytes(start[:8], "little"), b"".join(start[8:].split())
    return length < 2**32 and text.startswith((b'{"', b"{}"))


def peek_into(file: File) -> Peek:
    """The format's own library is no dependency, so this reads the header a second time, in the plainest way."""
    length = int.from_bytes(file.read(0, 8), "little")
    header = cache(lambda: json.loads(file.read(8, length)))

    def peek(tensor: Tensor, offsets: list[int]) -> list[bytes]:
        start, width = 8 + length + header()[tensor.name]["data_offsets"][0], tensor.dtype.itemsize
        return [file.read(start + offset * width, width) for offset in offsets]

    return peek


def _as_mindspore_marks(tensor: Tensor, metadata: dict[str, str]) -> Tensor:
    """MindSpore gives a tensor's name the value Int4. That mark is taken out, and `write` makes it anew."""
    if metadata.get(tensor.name) != mindspore.INT4 or (tensor.holder or tensor.dtype).name != "int8":
        return tensor
    del metadata[tensor.name]
    return mindspore.as_int4(tensor)


def read(file: File) -> SafetensorsSource:
    length = int.from_bytes(file.read(0, 8), "little")
    header = read_json(file, 8, length, "safetensors header")
    metadata = header.pop(_METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise FmtError("its metadata is not a map of strings")
    check_count(len(header))
    tensors, offsets = [], {}
    for name, fields in header.items():
        with about(f"tensor '{name}'"):
            tensor, begin = _entry(name, fields)
        tensors.append(tensor)
        offsets[name] = 8 + length + begin
    end = 8 + length
    for offset, size, name in sorted((offsets[tensor.name], tensor.nbytes, tensor.name) for tensor in tensors):
        if offset != end:
            raise FmtError(f"its header is damaged: tensor '{name}' overlaps another, or has unused bytes before it")
        end += size
    check_size(file.size, end)
    if records.KEY in metadata:
        tensors = records.attach_all(tensors, metadata.pop(records.KEY))
    tensors = [_as_mindspore_marks(tensor, metadata) for tensor in tensors]
    metadata.pop("crc_num", None)  # MindSpore's checksum of all the tensors, which would not hold for an output
    return SafetensorsSource(
        file.name,
        tensors,
        lambda tensor: region_of(file, offsets[tensor.name], tensor),
        extras=metadata_extras(metadata),
        metadata=metadata,
        offsets=offsets,
        peek=peek_into(file),
    )


def metadata_extras(metadata: dict[str, str]) -> list[str]:
    keys = [key for key in metadata if key != "format"]  # which says only what program wrote the file
    return [f"metadata ({some_of(keys)})"] if keys else []


def cannot_hold(tensors: list[Tensor], original: Source) -> Iterable[Unfit]:
    for tensor in tensors:
        if tensor.dtype.kind == "opaque":
            yield Unfit(
                tensor, f"safetensors needs the name of its {tensor.dtype.bits}-bit type", f"give {flag('dtype')}"
            )
        elif tensor.dtype not in _CODES or math.prod(tensor.shape) * tensor.dtype.bits % 8:
            yield Unfit(tensor, f"safetensors has no {tensor.dtype.name}")
        elif tensor.name == _METADATA or not tensor.has_unicode_name:
            yield Unfit(tensor, "safetensors does not allow this tensor name")


def _metadata(tensors: list[Tensor], original: Source) -> dict[str, str]:
    if isinstance(original, SafetensorsSource):
        metadata = dict(original.metadata)
    else:  # older releases of transformers insist on this
        metadata = {"format": "pt"} if original.container.name == "pytorch" else {}
    is_mindspore = metadata.get("format") == "ms" or isinstance(original, mindspore.MindSporeSource)
    for tensor in filter(mindspore.is_int4, tensors):
        if is_mindspore or not tensor.is_bare:
            metadata.setdefault(tensor.name, mindspore.INT4)
    if recorded := [tensor for tensor in tensors if tensor.needs_entry]:
        metadata.setdefault("format", "pt")  # huggingface_hub refuses metadata that lacks it
        metadata[records.KEY] = records.document(recorded)
    return metadata


def write(file: File, tensors: list[Tensor], original: Source, fill: Fill) -> Written:
    metadata = _metadata(tensors, original)
    header: dict[str, Any] = {_METADATA: metadata} if metadata else {}
    in_order = sorted(tensors, key=lambda tensor: -tensor.dtype.bits)  # widest first keeps every tensor aligned
    end = 0
    for tensor in in_order:
        begin, end = end, end + tensor.nbytes
        header[tensor.name] = {"dtype": _CODES[tensor.dtype], "shape": tensor.shape, "data_offsets": (begin, end)}
    compact = json.dumps(header, ensure_ascii=False, check_circular=False, separators=(",", ":"))
    text = compact.encode(errors="backslashreplace")
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise FmtError(f"the header of {file.name} would be too large for safetensors; end the output in / for shards")
    start = 8 + len(text)
    file.reserve(start + end)
    file.write(len(text).to_bytes(8, "little") + text, 0)
    fill((tensor, region_of(file, start + header[tensor.name]["data_offsets"][0], tensor)) for tensor in in_order)
    return Written()
