"""Layout records: what a converted tensor is, and how to get the first one back. docs/files.md gives the format."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from fmtcli.dtypes import DType, opaque, parse_dtype
from fmtcli.errors import FmtError
from fmtcli.immutable import replace
from fmtcli.index.sizes import Shape, show, stored_shape
from fmtcli.index.steps import Reshape, Step, Steps, Take, Transpose, shape_after
from fmtcli.layouts.names import find_layout, lasting_name, parse_origin
from fmtcli.layouts.packing import packing_of
from fmtcli.layouts.parameters import PARAMETERS, Parameters
from fmtcli.limits import MAX_RECORDED_STEPS, MAX_STEP_CHARACTERS
from fmtcli.tensors.tensor import History, Record, Tensor, can_hold, held_shape

KEY = "fmtcli"  # in safetensors metadata, and as an HDF5 attribute
VERSION = 2  # each version only adds to the one before, so one reader serves them all


def canonical_text(fields: dict[str, Any]) -> str:
    content = {key: value for key, value in fields.items() if key not in ("version", "check")}
    return json.dumps(content, sort_keys=True, separators=(",", ":"))


def checksum(canonical: str) -> str:
    """One changed digit can make another valid record, such as one with other groups."""
    return f"{zlib.crc32(canonical.encode()):08x}"


def _step_entry(step: Step) -> dict[str, Any]:
    if isinstance(step, Take):
        return {"take": [step.axis, *([run.start, run.stop, run.step] for run in step.runs)]}
    if isinstance(step, Transpose):
        return {"transpose": step.perm}
    assert isinstance(step, Reshape)  # a history has only steps that lose nothing
    return {"reshape": step.shape}


def entry(tensor: Tensor) -> dict[str, Any]:
    """What is stored about one tensor. Without a record, that is its first name, or a dtype that has no name there."""
    tensor = tensor.holds or tensor
    return dict(_entry(tensor.dtype, tensor.shape, tensor.holder, tensor.own_record, tensor.first_name))


@lru_cache(maxsize=1024)
def _entry(
    dtype: DType, shape: Shape, holder: DType | None, record: Record | None, first_name: str | None
) -> dict[str, Any]:
    fields: dict[str, Any] = {"dtype": dtype.name, "shape": shape}
    if holder:
        fields["holder"] = holder.name
    if record:
        fields |= {"layout": lasting_name(record.layout), **record.parameters.given()}
        fields |= {"origin": lasting_name(record.origin), "origin_shape": record.origin_shape}
        if (first := record.history) != History(record.origin, record.origin_shape):
            steps = [_step_entry(step) for step in first.steps]
            fields["first"] = {"layout": lasting_name(first.layout), "shape": first.shape, "steps": steps}
    if first_name is not None:
        fields["first_name"] = first_name
    return fields | {"check": checksum(canonical_text(fields))}


def to_json(**fields: Any) -> str:
    """One entry, or a document that has them under `tensors`."""
    return json.dumps({"version": VERSION, **fields}, separators=(",", ":"), check_circular=False)


def document(tensors: Iterable[Tensor], **fields: Any) -> str:
    """The records of a whole file."""
    return to_json(**fields, tensors={tensor.name: entry(tensor) for tensor in tensors})


_KEYS = {"dtype", "shape", "holder", "layout", "origin", "origin_shape", "first", "first_name", *PARAMETERS}
_DAMAGE = (KeyError, TypeError, ValueError, AttributeError, RecursionError, IndexError, OverflowError)


def parse(text: str | bytes) -> dict[str, Any]:
    """A record or a document of them, in a version that this release knows."""
    try:
        fields: dict[str, Any] = json.loads(text)
        version = fields["version"]
    except _DAMAGE:
        raise FmtError("its layout record is damaged") from None
    if version not in range(1, VERSION + 1):
        raise FmtError(f"its layout record has version {version!r}, which needs a newer fmtcli")
    return fields


def _parse_steps(entries: list[dict[str, Any]], shape: Shape) -> Steps:
    if len(entries) > MAX_RECORDED_STEPS:
        raise FmtError(f"it has more than {MAX_RECORDED_STEPS} steps")
    steps: list[Step] = []
    for fields in entries:
        ((kind, numbers),) = fields.items()
        if kind == "take":
            steps.append(_parse_reordering(numbers[0], tuple(range(*run) for run in numbers[1:]), shape))
        elif kind in ("transpose", "reshape"):
            steps.append((Transpose if kind == "transpose" else Reshape)(stored_shape(numbers)))
        else:
            raise FmtError(f"unknown step '{kind}'")
        shape = steps[-1].shape_after(shape)
    return tuple(steps)


def _parse_reordering(axis: int, runs: tuple[range, ...], shape: Shape) -> Take:
    if axis not in range(len(shape)):
        raise FmtError("a step names an axis that is not there")
    whole = range(shape[axis])
    if runs == (whole[::-1],):
        return Take(int(axis), runs)
    could_be_typed = len(whole) <= MAX_STEP_CHARACTERS and sum(map(len, runs)) == len(whole)
    if not could_be_typed or sorted(position for run in runs for position in run) != list(whole):
        raise FmtError("a step does not take each position once")
    return Take(int(axis), runs)


@lru_cache(maxsize=1024)  # a checkpoint repeats a few records many times
def _parse_record(text: str) -> Record:
    fields = json.loads(text)
    if unknown := set(fields) - _KEYS:
        raise FmtError(f"unknown key '{min(unknown)}'")
    origin, origin_shape = parse_origin(fields["origin"]), stored_shape(fields["origin_shape"])
    history = History(origin, origin_shape)
    if "first" in fields:
        first = fields["first"]
        steps = _parse_steps(first["steps"], stored_shape(first["shape"]))
        history = History(parse_origin(first["layout"]), stored_shape(first["shape"]), steps)
        if shape_after(steps, history.shape) != origin_shape:
            raise FmtError("its steps do not lead to its origin shape")
    parameters = Parameters.parse({name: fields.get(name) for name in PARAMETERS})
    layout = find_layout(fields["layout"])
    missing = [name for name in layout.parameters if name not in fields and name != "state_size"]
    if missing and origin_shape:  # a scalar is packed without them
        raise KeyError(missing[0])
    record = Record.of(packing_of(layout, origin, origin_shape, parameters), parameters, history)
    if record.packing.shape != stored_shape(fields["shape"]):
        raise FmtError("its origin shape does not give its stored shape")
    return record


def _recorded_dtype(name: str) -> DType:
    width = re.fullmatch(r"void(\d{1,6})", name)
    return opaque(int(width[1]) // 8) if width and int(width[1]) >= 8 else parse_dtype(name)


def _recorded_holder(fields: dict[str, Any]) -> DType | None:
    if "holder" not in fields:
        return None
    holder, dtype = parse_dtype(fields["holder"]), parse_dtype(fields["dtype"])
    if not can_hold(holder, dtype) and (holder.name, dtype.name) != ("int32", "uint8"):  # 8-bit GPTQ
        raise FmtError(f"{holder.name} cannot hold {dtype.name}")
    return holder


def _listing(fields: dict[str, Any]) -> tuple[str, str]:
    """The dtype and shape that a container lists for an entry's tensor."""
    with suppress(*_DAMAGE):
        if holder := _recorded_holder(fields):
            shape = held_shape(stored_shape(fields["shape"]), parse_dtype(fields["dtype"]), holder)
            return holder.name, str(list(shape))
    return str(fields.get("dtype")), str(fields.get("shape"))


def attach(tensor: Tensor, fields: Any) -> Tensor:
    """The tensor with its entry applied, or with the reason why the entry cannot be trusted."""
    try:
        name, shape = fields["dtype"], stored_shape(fields["shape"])
        canonical = canonical_text(fields)
        if fields["check"] != checksum(canonical):
            raise FmtError("its checksum does not match")
        record = _parse_record(canonical) if "layout" in fields else None
        first_name = fields.get("first_name")
        if not isinstance(first_name, str | None):
            raise FmtError("its first name is not text")
        dtype = tensor.dtype if name == tensor.dtype.name else _recorded_dtype(name)
        described = tensor.described_as(dtype, shape, _recorded_holder(fields))
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        return replace(tensor, record_fault=f"its layout record is damaged ({cause})")
    if described is None:
        found = f"{tensor.dtype.name} {show(tensor.shape)}"
        return replace(
            tensor, record_fault=f"its layout record is stale: it describes {name} {show(shape)}, not {found}"
        )
    return replace(described, record=record, first_name=first_name)


def attach_text(tensor: Tensor, text: str) -> Tensor:
    """Apply a record that is stored with its tensor."""
    try:
        return attach(tensor, parse(text))
    except FmtError as error:
        return replace(tensor, record_fault=str(error))


def attach_all(tensors: list[Tensor], text: str | bytes) -> list[Tensor]:
    """Apply a document."""
    try:
        entries = parse(text).get("tensors")
        if not isinstance(entries, dict):
            raise FmtError("its layout record is damaged")
    except FmtError as error:
        return [replace(tensor, record_fault=str(error)) for tensor in tensors]
    # The entry of a tensor that was removed does no harm. That of one that was renamed would leave it unrecorded.
    orphans = {
        _listing(fields): name
        for name in entries.keys() - {tensor.name for tensor in tensors}
        if isinstance(fields := entries[name], dict)
    }

    def attached(tensor: Tensor) -> Tensor:
        if tensor.name in entries:
            return attach(tensor, entries[tensor.name])
        if (name := orphans.get((tensor.dtype.name, str(list(tensor.shape))))) is not None:
            return replace(
                tensor, record_fault=f"its layout record is stale: one that fits it is under the name '{name}'"
            )
        return tensor

    return list(map(attached, tensors))
