"""Writes records, each in the oldest version of the format that can hold it."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from fmtcli.files.records.checksum import canonical_text, checksum
from fmtcli.index.steps import Reshape, Step, Take, Transpose
from fmtcli.layouts.letters import is_nchw
from fmtcli.layouts.names import lasting_name
from fmtcli.tensors.tensor import History, Tensor

_VERSION_1_KEYS = {"dtype", "shape", "layout", "origin", "origin_shape", "first", "check"}
_VERSION_1_KEYS |= {"c0", "m0", "groups", "input_size", "hidden_size", "state_size", "reshape_type"}
_VERSION_1_LAYOUTS = {"ND", "NC1HWC0", "NC1HWC0_C04", "NDC1HWC0", "C1HWNCoC0", "C1HWC0", "ND_RNN_BIAS", "NYUV_A"}
_VERSION_1_LAYOUTS |= {f"FRACTAL_{end}" for end in ("Z", "Z_3D", "Z_3D_TRANSPOSE", "Z_C04", "Z_WINO", "ZZ", "NZ")}
_VERSION_1_LAYOUTS |= {"FRACTAL_ZN_RNN", "FRACTAL_ZN_LSTM", *(f"FRACTAL_NZ_C0_{c0}" for c0 in (2, 4, 8, 16, 32))}
_VERSION_2_DTYPES = {"uint4b8"}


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
    fields: dict[str, Any] = {"dtype": tensor.dtype.name, "shape": tensor.shape}
    if tensor.holder:
        fields["holder"] = tensor.holder.name
    if record := tensor.own_record:
        fields |= {"layout": lasting_name(record.layout), **record.parameters.given()}
        fields |= {"origin": lasting_name(record.origin), "origin_shape": record.origin_shape}
        if (first := record.history) != History(record.origin, record.origin_shape):
            steps = [_step_entry(step) for step in first.steps]
            fields["first"] = {"layout": lasting_name(first.layout), "shape": first.shape, "steps": steps}
    if tensor.first_name is not None:
        fields["first_name"] = tensor.first_name
    return fields | {"check": checksum(canonical_text(fields))}


def _version_of(fields: dict[str, Any]) -> int:
    """The first version that has all that an entry uses, so that older releases read whatever they can."""
    first = fields.get("first", {})
    layouts = (fields.get("layout"), fields.get("origin"), first.get("layout"))
    in_version_1 = (  # so whatever is added to an entry needs version 2
        fields.keys() <= _VERSION_1_KEYS,
        all(step.keys() <= {"transpose", "reshape"} for step in first.get("steps", ())),
        all(name in _VERSION_1_LAYOUTS or is_nchw(name) for name in layouts if name),
        fields["dtype"] not in _VERSION_2_DTYPES,
    )
    return 1 if all(in_version_1) else 2


def to_json(**fields: Any) -> str:
    """One entry, or a document that has them under `tensors`."""
    entries = fields["tensors"].values() if "tensors" in fields else [fields]
    version = max(map(_version_of, entries), default=1)
    return json.dumps({"version": version, **fields}, separators=(",", ":"))


def document(tensors: Iterable[Tensor], **fields: Any) -> str:
    """The records of a whole file."""
    return to_json(**fields, tensors={tensor.name: entry(tensor) for tensor in tensors})
