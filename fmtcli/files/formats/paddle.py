"""Paddle's .pdparams: one pickle with NumPy arrays inside it. Records follow the pickle, where no loader looks."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from fmtcli.dtypes import DTYPES, DType, opaque
from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError, about, some_of
from fmtcli.files import records
from fmtcli.files.container import Fill, Source, Unfit, Written, check_size, distinct_names, region_of, renaming_log
from fmtcli.files.encodings import pickling
from fmtcli.files.encodings.part import Part
from fmtcli.files.encodings.pickle import DICT, Object, Reader
from fmtcli.files.encodings.pickling import call, plain
from fmtcli.files.encodings.pieces import region_across
from fmtcli.files.formats.pickle_tree import NAMELESS, contents_of
from fmtcli.files.formats.pickled_numpy import PickledArray, array_of
from fmtcli.files.paths import stem
from fmtcli.index.sizes import stored_shape
from fmtcli.limits import MAX_HEADER_BYTES
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag

EXTENSIONS = (".pdparams", ".pdopt")
_NAME_TABLE, _SPLIT_TABLE = "StructuredToParameterName@@", "UnpackBigParamInfor@@"
_DICTS = (DICT, "collections.OrderedDict")
_RECORDS_MARK = b"fmtcli "
_BFLOAT16, _UINT16 = DTYPES["bfloat16"], DTYPES["uint16"]  # Paddle saves the first as the second, and has no uint16
_LOADED = (
    "bool",
    "int8",
    "uint8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
)
_CODES = {_BFLOAT16: "u2", **{DTYPES[name]: str(DTYPES[name].numpy_code) for name in _LOADED}}


def _has_paddles_name(file: File) -> bool:
    return file.name.lower().endswith((*EXTENSIONS, ".pdiparams", ".pdtensor"))


def recognises(file: File) -> bool:
    """A pickle with one of Paddle's names, or that of a dict or a Paddle tensor which soon comes to an array."""
    start = re.match(rb"\x80[\2-\5](\x95.{8})?", file.read(0, 11), re.DOTALL)
    if not start or _has_paddles_name(file):
        return start is not None
    head = file.read(start.end(), 2**16)
    is_dict_or_tensor = re.match(
        rb"\}|(c|\x8c.)(collections|builtins|__builtin__)\W+(OrderedDict|tuple)", head, re.DOTALL
    )
    return bool(is_dict_or_tensor and re.search(rb"numpy\._?core\.(multiarray|numeric)", head))


def _with_uint16_as(dtype: DType, array: PickledArray | None) -> PickledArray | None:
    return replace(array, dtype=dtype) if array and array.dtype == _UINT16 else array


def _array(value: Any, is_surely_paddle: bool) -> PickledArray | None:
    """Any program can pickle arrays. If it may be another, uint16 is in doubt, and an object may be a tensor."""
    match value:
        case Object("builtins.tuple" | "__builtin__.tuple", ((str(), inner),)) if array_of(inner):
            return _with_uint16_as(_BFLOAT16, array_of(inner))
        case Object("builtins.eval" | "__builtin__.eval", ("data", Object(entries=["data", inner]))):
            return _with_uint16_as(_BFLOAT16, array_of(inner))
        case Object(maker) if not is_surely_paddle and maker not in _DICTS and not maker.startswith("numpy."):
            cause = f"it is an object made by {maker}, and fmtcli reads only the NumPy arrays of such a pickle"
            return PickledArray(opaque(1), (0,), unreadable=cause)
    return _with_uint16_as(_BFLOAT16 if is_surely_paddle else opaque(2), array_of(value))


def _take_tables(root: Any) -> dict[str, Any]:
    """Takes out of a state dict the entries that are about its tensors."""
    if not isinstance(root, Object):
        return {}
    names = (_NAME_TABLE, _SPLIT_TABLE)
    tables = {key: value for key, value in root.pairs if key in names}
    root.entries = [item for pair in root.pairs if pair[0] not in names for item in pair]
    return tables


def _joined(name: str, place: Any, arrays: dict[str, list[PickledArray]]) -> Tensor:
    """In the older protocols a large tensor is saved as flat slices. This gathers them in `arrays`, under its name."""
    fields = {key: value for key, value in place.pairs if isinstance(key, str)} if isinstance(place, Object) else {}
    shape, names = fields.get("OriginShape"), fields.get("slices")
    is_shape = isinstance(shape, tuple) and all(type(size) is int for size in shape)
    if is_shape and isinstance(names, list) and name not in arrays:
        slices = [array for each in names if isinstance(each, str) for array in arrays.pop(each, ())]
        kinds = {(array.dtype, array.big_endian, array.unreadable, len(array.shape)) for array in slices}
        is_whole = len(slices) == len(names) and kinds == {(each.dtype, False, None, 1) for each in slices[:1]}
        if slices and is_whole and sum(array.shape[0] for array in slices) == math.prod(stored_shape(shape)):
            arrays[name] = slices
            return Tensor(name, slices[0].dtype, stored_shape(shape))
    raise FmtError("the file is damaged: the tensor's slices do not make its shape")


def _records(file: File, start: int) -> bytes | None:
    if file.read(start, len(_RECORDS_MARK)) != _RECORDS_MARK or file.size - start > MAX_HEADER_BYTES:
        check_size(file.size, start)
        return None
    return file.read(start, file.size - start).removeprefix(_RECORDS_MARK)


def read(file: File) -> Source:
    reader = Reader(Part.whole(file))
    root = reader.load()
    document, tables = _records(file, reader.position), _take_tables(root)
    contents = contents_of(root, partial(_array, is_surely_paddle=bool(tables or document or _has_paddles_name(file))))
    if not contents.tensors:
        raise FmtError("it holds no tensors" + (f", only {some_of(contents.others)}" if contents.others else ""))
    paths = [path or stem(file.name) for path, _ in contents.tensors]
    names = distinct_names(paths)
    arrays = {
        name: [replace(array, unreadable=NAMELESS) if path in contents.nameless else array]
        for name, (path, array) in zip(names, contents.tensors)
    }
    split, joined = tables.get(_SPLIT_TABLE), {}
    for name, place in split.pairs if isinstance(split, Object) else ():
        if not isinstance(name, str):
            raise FmtError("the file is damaged: a tensor in slices has no name")
        with about(f"tensor '{name}'"):
            joined[name] = _joined(name, place, arrays)
    tensors = [joined.get(name) or slices[0].tensor(name) for name, slices in arrays.items()]

    def region(tensor: Tensor) -> Region:
        first, *_ = slices = arrays[tensor.name]
        with about(f"{file.name}: tensor '{tensor.name}'"):
            parts = [array.part() for array in slices]
        return region_across(parts, tensor, first.fortran and tensor.name not in joined, first.big_endian)

    lost = [f"entries that are not tensors ({some_of(contents.others)})"] if contents.others else []
    tensors = records.attach_all(tensors, document) if document is not None else tensors
    return Source(file.name, tensors, region, renaming_log(paths, names), lost=lost)


def cannot_hold(tensors: list[Tensor], original: Source) -> Iterable[Unfit]:
    for tensor in tensors:
        if tensor.dtype.kind == "opaque":
            yield Unfit(tensor, f"Paddle needs the name of its {tensor.dtype.bits}-bit type", f"give {flag('dtype')}")
        elif tensor.dtype == _UINT16:
            yield Unfit(tensor, "Paddle would load uint16 as bfloat16")
        elif tensor.dtype not in _CODES:
            yield Unfit(tensor, f"Paddle cannot load {tensor.dtype.name} from such a file")
        elif tensor.name in (_NAME_TABLE, _SPLIT_TABLE):
            yield Unfit(tensor, "Paddle keeps this name for a table of its own")


def _before_data(tensor: Tensor) -> bytes:
    """A name, and an array as NumPy pickles it: an empty one, and then a state whose last item is the data."""
    order = "<" if tensor.dtype.itemsize > 1 else "|"
    dtype = call("numpy.dtype", plain(_CODES[tensor.dtype]), plain(False), plain(True))
    dtype += plain((3, order, None, None, None, -1, -1, 0)) + b"b"
    empty = call("numpy.core.multiarray._reconstruct", pickling.name("numpy.ndarray"), plain((0,)), b"C\1b")
    state = b"(" + plain(1) + plain(tensor.shape) + dtype + plain(False)
    return plain(tensor.name) + empty + state + b"\x8e" + tensor.nbytes.to_bytes(8, "little")


def write(file: File, tensors: list[Tensor], original: Source, fill: Fill) -> Written:
    texts, places, pending, end = [], [], b"\x80\x04}", 0
    for tensor in tensors:
        texts.append((pending + _before_data(tensor), end))
        end += len(texts[-1][0])
        places.append((tensor, region_of(file, end, tensor)))
        pending, end = b"tbs", end + tensor.nbytes  # ends the state, gives it to the array, and puts that in the dict
    pending += b"."
    # A record of bfloat16 shows that the file is Paddle's, whatever it is named.
    if recorded := [tensor for tensor in tensors if tensor.needs_entry or tensor.dtype == _BFLOAT16]:
        pending += _RECORDS_MARK + records.document(recorded).encode()
    file.reserve(end + len(pending))
    for text, offset in (*texts, (pending, end)):
        file.write(text, offset)
    fill(places)
    return Written()
