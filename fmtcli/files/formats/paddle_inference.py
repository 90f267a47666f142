"""Paddle's .pdiparams, read only: tensors back to back. Their names are in the model's file beside it."""

import os
import struct
from collections.abc import Iterator
from itertools import islice
from typing import Any

from fmtcli.dtypes import DTYPES
from fmtcli.engine.regions import File
from fmtcli.errors import FmtError, about
from fmtcli.files.container import Source, Stamp, check_count, check_size, region_of, stamp
from fmtcli.files.encodings.protobuf import Message, Span, Wire
from fmtcli.files.formats.safetensors import read_json
from fmtcli.files.paths import open_inside, stem
from fmtcli.index.sizes import Shape, show, stored_shape
from fmtcli.tensors.tensor import Tensor

_HEADER = struct.Struct("<16sI")  # two versions and a count of levels, all zero, and the length of the description
_LONGEST_DESCRIPTION = 512
_TYPE, _DIMS = 1, 2  # of a description
_DTYPES = {
    first + number: DTYPES[name]
    for first, names in {
        0: ("bool", "int16", "int32", "int64", "float16", "float32", "float64"),
        20: ("uint8", "int8", "bfloat16", "complex64", "complex128"),
        32: ("float8_e4m3fn", "float8_e5m2"),
    }.items()
    for number, name in enumerate(names)
}
# In a .pdmodel:
_BLOCKS, _VARIABLES = 1, 3
_NAME, _KIND, _IS_SAVED = 1, 2, 3  # of a variable
_KIND_NUMBER, _DENSE, _DENSE_NUMBER, _DESCRIPTION = 1, 3, 7, 1


def _stored(file: File) -> Iterator[tuple[Tensor, int]]:
    """Each tensor, with no name, and the offset of its data."""
    at, wire = 0, Wire(file.read)
    while at < file.size:
        start = at + _HEADER.size
        check_size(min(file.size, start), start)
        zeros, length = _HEADER.unpack(file.read(at, _HEADER.size))
        if any(zeros) or not 0 < length <= _LONGEST_DESCRIPTION:
            raise FmtError(f"the file is damaged, or is not Paddle's: no plain tensor begins at byte {at:,}")
        description = Message(wire, [Span(start, start + length)])
        if _TYPE not in description or description.number(_TYPE) not in _DTYPES:
            raise FmtError(f"the tensor at byte {at:,} has a Paddle type that fmtcli does not know")
        tensor = Tensor("", _DTYPES[description.number(_TYPE)], stored_shape(description.numbers(_DIMS)))
        at = start + length + tensor.nbytes
        check_size(min(file.size, at), at)
        yield tensor, start + length


def recognises(file: File) -> bool:
    """It has no signature, so its first tensor must end where the file does, or where another begins."""
    try:
        return bool(list(islice(_stored(file), 2)))
    except FmtError:
        return False


def _in_pdmodel(file: File) -> Iterator[tuple[str, Shape]]:
    for block in Message(Wire(file.read), [Span(0, file.size)]).messages(_BLOCKS):
        for variable in block.messages(_VARIABLES):
            kind = variable.message(_KIND)
            if variable.number(_IS_SAVED) and kind.number(_KIND_NUMBER) == _DENSE_NUMBER:
                yield variable.text(_NAME), stored_shape(kind.message(_DENSE).message(_DESCRIPTION).numbers(_DIMS))


def _attribute(attributes: Any, name: str) -> Any:
    return next((each["AT"]["D"] for each in attributes if each["N"] == name), None)


def _in_json(file: File) -> Iterator[tuple[str, Shape]]:
    """Its parameters, and the inputs that are saved with them."""
    document = read_json(file, 0, file.size, "program")
    try:
        for op in document["program"]["regions"][0]["blocks"][0]["ops"]:
            if op["#"] == "p":
                yield str(op["A"][3]), stored_shape(op["O"]["TT"]["D"][1])
            elif op["#"] == "1.data" and (saved := _attribute(op.get("OA", ()), "persistable")) and saved[0]["D"]:
                yield str(_attribute(op["A"], "name")), stored_shape(op["O"][0]["TT"]["D"][1])
    except (LookupError, TypeError):
        raise FmtError("it is damaged, or is no Paddle program") from None


_MODELS = {".json": _in_json, ".pdmodel": _in_pdmodel}


def _names_in(model: File, tensors: list[Tensor]) -> list[str]:
    """The tensors lie in the order of their sorted names."""
    shapes = sorted(dict(_MODELS[os.path.splitext(model.name)[1]](model)).items())
    advice = "the two files must come from one export"
    if len(shapes) != len(tensors):
        raise FmtError(f"it names {len(shapes):,} weights, but there are {len(tensors):,}; {advice}")
    for (name, shape), tensor in zip(shapes, tensors):
        if shape != tensor.shape:
            raise FmtError(f"it gives '{name}' the shape {show(shape)}, but that is {show(tensor.shape)}; {advice}")
    return [name for name, _ in shapes]


def _names(file: File, tensors: list[Tensor], stamps: dict[str, Stamp]) -> list[str]:
    folder, base = os.path.dirname(file.name) or os.curdir, stem(file.name)
    is_alone = len(tensors) == 1 and not file.name.lower().endswith(".pdiparams")
    models = [base + suffix for suffix in _MODELS if file.path and os.path.isfile(os.path.join(folder, base + suffix))]
    if is_alone or (len(tensors) == 1 and not models):
        return [base]
    if not models:
        raise FmtError(f"its tensors' names are in {base}.json or {base}.pdmodel; put that file beside it")
    found = []
    for name in models:  # of two, either may be left from another export
        model = open_inside(folder, name)
        stamps[model.name] = stamp(os.fstat(model.descriptor))
        with about(name):
            found.append(_names_in(model, tensors))
    if found[0] != found[-1]:
        raise FmtError(f"{models[0]} and {models[1]} give its tensors different names; move the older one away")
    return found[0]


def read(file: File) -> Source:
    tensors, offsets = [], []
    for tensor, offset in _stored(file):
        tensors.append(tensor)
        offsets.append(offset)
        check_count(len(tensors))
    stamps: dict[str, Stamp] = {}
    offset_of = dict(zip(_names(file, tensors, stamps), offsets))
    named = [Tensor(name, tensor.dtype, tensor.shape) for name, tensor in zip(offset_of, tensors)]
    return Source(file.name, named, lambda tensor: region_of(file, offset_of[tensor.name], tensor), stamps=stamps)
