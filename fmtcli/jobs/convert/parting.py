"""Checks a job that takes a layer's parts one by one, because it names them, or because no scheme explains them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from fmtcli.engine.arithmetic import Casting
from fmtcli.errors import FmtError
from fmtcli.jobs.convert.planned import Planned
from fmtcli.jobs.convert.quantised import Quantised, only_transposed
from fmtcli.layouts.table import ND
from fmtcli.text import flag
from fmtcli.values.schemes.model import AS_STORED, Weight, read_weight
from fmtcli.values.schemes.scheme import module_name
from fmtcli.values.value import Computed

SCHEME_LAYOUTS = ("GPTQ", "AWQ")  # a loader would take one for the other's, where it refuses a device's
OTHER_WAYS = f"{flag('scheme')} changes the scheme, and {flag('cast', 'bf16')} gives floats"

_Results = Mapping[str, Sequence[Planned]]  # that are made from each stored tensor


def refuse_parting(made: Sequence[Planned], quantised: Quantised, is_folder: bool) -> None:
    """No part may lose what the others say of it."""
    model = quantised.model
    results: dict[str, list[Planned]] = defaultdict(list)
    for item in made if model.weights else ():
        for each in item.sources:
            results[each.name].append(item)
    for name, weight in model.weights.items():
        is_opened, fault = name in quantised.opened, None
        if is_opened or not weight.layer:
            fault = _changed_alone(weight, results, is_opened, is_folder)
        if not weight.layer and (is_folder or not is_opened):
            fault = fault or _scattered(weight, results)
        if fault and weight.layer:
            raise FmtError(f"layer '{name}': {fault}; name only the weight, and its parts follow it; {AS_STORED}")
        if fault:
            raise FmtError(f"layer '{name}': {fault}, and {model.why_unread(weight)}")
    for item in made if model.unknown and is_folder else ():
        if item.tensor.name not in model.names:
            raise FmtError(
                f"its config may list tensors by name, and fmtcli cannot put '{item.tensor.name}' there, "
                f"as it does not know the scheme ({model.unknown}); write a file and not a folder"
            )


def _changed_alone(weight: Weight, results: _Results, is_opened: bool, is_folder: bool) -> str | None:
    """A job that names a part, or describes the codes, may do more."""
    codes, parts = weight.codes.name, [part.name for part in weight.parts.values()]
    pass_for_weight = codes == weight.name
    for name in [codes] * pass_for_weight if is_opened else parts:
        if any(map(_is_cast_to_float, results[name])):
            return f"a cast of '{name}' would not apply its scales"
    moved = [name for name in parts if not all(only_transposed(item.value) for item in results[name])]
    if moved and (not is_opened or (moved == [codes] and (pass_for_weight or is_folder))):
        return f"moving '{moved[0]}' would part the codes from their scales"
    return None


def _is_cast_to_float(item: Planned) -> bool:
    casts = (each for each in item.value.walk() if isinstance(each, Computed) and isinstance(each.operation, Casting))
    return any(each.dtype.kind == "float" for each in casts)


def _scattered(weight: Weight, results: _Results) -> str | None:
    parts = [part.name for part in weight.parts.values()]
    present = [name for name in parts if results[name]]
    if present and (missing := [name for name in parts if name not in present]):
        return f"the output would have '{present[0]}' without '{missing[0]}'"
    stem = len(module_name(weight.name))
    stems = {tuple(item.tensor.name.removesuffix(name[stem:]) for item in results[name]) for name in present}
    return "its parts would not be renamed alike" if len(stems) > 1 else None


def reread(items: Sequence[Planned], quantised: Quantised, no_record: bool) -> list[Weight]:
    """In a folder, parts that were taken as stored tensors must still make layers of its scheme."""
    scheme = quantised.model.scheme
    if not (scheme and quantised.opened):
        return []
    named = {item.tensor.name: item for item in items}
    try:
        names = dict.fromkeys(scheme.weights([item.tensor for item in items]))
        weights = [read_weight(scheme, name, named) for name in names]
        for weight in weights:
            _refuse_other_codes(weight, named[weight.codes.name], no_record)
        taken = {part.name for weight in weights for part in weight.parts.values()}
        for name, item in named.items():
            if name not in taken and quantised.is_stored_part(item):
                raise FmtError(f"'{name}' would be a part of no layer")
    except FmtError as error:
        advice = f"name whole weights, such as '{min(quantised.opened)}', or write a file and not a folder"
        raise FmtError(f"the output would not fit {scheme.name}: {error}; {advice}; {OTHER_WAYS}") from None
    return weights


def _refuse_other_codes(weight: Weight, item: Planned, no_record: bool) -> None:
    assert weight.layer and weight.words
    record, read_as = item.tensor.own_record, item.sources[0].dtype
    if record and record.layout.name in SCHEME_LAYOUTS and record.layout.name != weight.words.layout:
        raise FmtError(f"'{item.tensor.name}' would be in the layout {record.layout.name}")
    for part in weight.parts.values() if no_record else ():
        own = part.own_record
        if own and own.layout.name != weight.words.layout and (own.history.steps or part.holder or own.layout != ND):
            raise FmtError(f"only a record could explain '{part.name}', and {flag('no_record')} leaves that out")
    if weight.layer.is_symmetric and (read_as.kind, item.tensor.dtype.kind) == ("uint", "int"):
        raise FmtError(f"'{item.tensor.name}' would have unsigned codes in a signed type, where they lie around 0")
