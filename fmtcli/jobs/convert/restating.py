"""Stores the layers of an output in its scheme, and sees to it that a folder's config tells the truth about them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fmtcli.dtypes import DType
from fmtcli.engine.arithmetic import Casting
from fmtcli.errors import FmtError, about
from fmtcli.files.container import Container, Documents
from fmtcli.immutable import immutable
from fmtcli.index.sizes import product
from fmtcli.index.steps import Steps, simplified
from fmtcli.jobs.convert.planned import Planned
from fmtcli.jobs.convert.quantised import (
    CAST_ALLOWS_IT,
    Codes,
    Quantised,
    codes_in,
    float_cast,
    followed,
    is_quantised,
    only_transposed,
)
from fmtcli.jobs.convert.request import Request
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND
from fmtcli.tensors.tensor import History, Record, Tensor
from fmtcli.text import flag
from fmtcli.values.schemes.layer import Layer
from fmtcli.values.schemes.model import AS_STORED, Weight, read_weight
from fmtcli.values.schemes.scheme import Contents, Scheme, float_modules, module_name, part_name
from fmtcli.values.schemes.table import parse_scheme
from fmtcli.values.schemes.words import last_two_swapped, transposed
from fmtcli.values.value import Computed, Item, Moved, Stored

_SCHEME_LAYOUTS = ("GPTQ", "AWQ")
_ANOTHER = f"{flag('scheme')} changes the scheme, and {flag('cast', 'bf16')} gives floats"


@immutable(eq=False)
class _Result:
    """A weight that is still quantised after the last stage."""

    item: Planned
    layer: Layer
    order: Steps  # from the layer's axes to the item's
    weights: Sequence[Weight]  # that it is made from
    is_whole: bool  # it is the first of those, at most transposed


def _result(item: Planned) -> _Result:
    weights = list({codes.weight.name: codes.weight for codes in codes_in(item.value)}.values())
    found = only_transposed(item.value)
    if found and isinstance(found[0], Codes):
        return _Result(item, found[0].layer, simplified(found[1], found[0].shape), weights, is_whole=True)
    layer, back = followed(item.value).settled()
    return _Result(item, layer, simplified((back,), layer.shape), weights, is_whole=False)


class Restating:
    """For one output. `items` are then its stored tensors, and `documents` the files that change with them."""

    def __init__(self, made: Sequence[Planned], quantised: Quantised, request: Request, container: Container) -> None:
        self.quantised, self.request, self.is_folder = quantised, request, container.is_folder
        self.model = model = quantised.model
        self.items = list(made)
        self.documents: Documents = {}
        if model.weights:
            with about(model.source.name):
                self._refuse_parting(made)
        if model.scheme or request.scheme:
            with about(model.source.name):
                self._store(made)

    def _store(self, made: Sequence[Planned]) -> None:
        results: dict[Planned, _Result] = {}
        for item in filter(is_quantised, made):
            with about(f"layer '{item.tensor.name}'"):
                results[item] = _result(item)
        scheme = self._scheme({item.tensor.name: result.layer for item, result in results.items()})
        kept = {weight.name for result in results.values() for weight in result.weights}
        others = {
            item: self._from_parts(item) for item in made if item not in results and not self._is_held(item, kept)
        }
        float_type = self._float_type(list(others))
        parts: dict[Planned, list[Planned]] = {}
        for item, result in results.items():
            with about(f"layer '{item.tensor.name}'"):
                parts[item] = list(self._parts(result, scheme, float_type or self.model.float_type))
        self.items = [each for item in made for each in parts.get(item) or ([others[item]] if item in others else [])]
        for name, count in Counter(item.tensor.name for item in self.items).items():
            if count > 1:
                raise FmtError(f"two tensors would be named '{name}', which is a part of a quantised layer")
        if self.is_folder:
            layers = {item.tensor.name: result.layer for item, result in results.items()}
            names = {item.tensor.name: [part.tensor.name for part in own] for item, own in parts.items()}
            self._describe(scheme, layers, names, list(others.values()), float_type)

    def _scheme(self, layers: dict[str, Layer]) -> Scheme:
        model, own = self.model, self.model.scheme
        if self.request.scheme is None:
            assert own
            return own
        wanted = parse_scheme(self.request.scheme)
        if model.weights and not own:
            raise FmtError(
                f"{flag('scheme')} needs its values, but {model.why_unread(next(iter(model.weights.values())))}"
            )
        if self.quantised.opened:
            raise FmtError(
                f"{flag('scheme')} takes whole layers, but the options take stored parts of "
                f"'{min(self.quantised.opened)}'; name that weight instead, and do not describe its codes"
            )
        if not (own and layers):
            first = next((each.name for each in model.source.tensors if len(each.shape) > 1), None)
            found = f"it has no quantised layer to store as {wanted.name}" + f" ('{first}' is not one)" * bool(first)
            raise FmtError(f"{found}; fmtcli never chooses a scale, so quantise a float model with another tool")
        if type(own) is wanted:
            return own
        ordered = {}
        for name, layer in layers.items():
            with about(f"layer '{name}'"):
                ordered[name] = layer.ordered
        return wanted.suiting(ordered)

    def _is_held(self, item: Planned, kept: set[str]) -> bool:
        """Whether it is the bias that the parts of a layer still hold."""
        name = item.sources[0].name
        return name not in self.model.names and name.endswith("bias") and name[:-4] + "weight" in kept

    def _from_parts(self, item: Planned) -> Planned:
        """With the stored tensors that it is made from. A weight's record was only ever the scheme's."""
        weights = [self.model.weights.get(each.name) for each in item.sources]
        if not any(weight and weight.name not in self.quantised.opened for weight in weights):
            return item
        sources = [
            part
            for each, weight in zip(item.sources, weights)
            for part in (weight.parts.values() if weight else [each])
        ]
        record = item.tensor.own_record
        is_plain = record and record.history == History(ND, item.tensor.shape) and record.layout == ND
        is_only_cast = is_plain and len(weights) == 1 and only_transposed(item.value)
        tensor = replace(
            item.tensor, record=None if is_only_cast else record, axes_before=(None,) * len(item.tensor.shape)
        )
        return replace(item, tensor=tensor, sources=tuple(sources))

    def _float_type(self, others: Sequence[Planned]) -> DType | None:
        """The model's, if the job changes it: that which most floats then have."""
        sizes: Counter[DType] = Counter()
        cast_to = set()
        for item in others:
            is_part = item.sources[0].name in self.model.weight_of and self._is_opened(item.sources[0])
            if item.tensor.dtype.kind == "float" and item.tensor.dtype.bits >= 16 and not is_part:
                sizes[item.tensor.dtype] += product(item.tensor.shape)
                cast_to |= {item.tensor.dtype} - {item.sources[0].dtype}
        cast = self.request.cast_all or float_cast(self.request.options)
        if cast and self.request.scheme and not (self.request.names.wanted or self.request.names.excluded):
            if cast.dtype.bits < 16:
                raise FmtError(f"a model's float type cannot be {cast.dtype.name}")
            return cast.dtype
        commonest = max(sizes, key=sizes.__getitem__, default=None)
        return commonest if commonest in cast_to else None

    def _is_opened(self, part: Tensor) -> bool:
        return self.model.weight_of[part.name].name in self.quantised.opened

    def _parts(self, result: _Result, scheme: Scheme, float_type: DType) -> Iterator[Planned]:
        item, weight, is_own = result.item, result.weights[0], scheme is self.model.scheme
        is_words = self._is_in_words(result, scheme)
        is_as_it_was = result.is_whole and not self.request.scheme and float_type == self.model.float_type
        if is_as_it_was:
            source = next(each.source for each in item.value.walk() if isinstance(each, Stored))
            parts = {name: Planned.copy_of(source, tensor) for name, tensor in weight.parts.items()}
        else:
            parts = self._written(result, scheme, float_type)
        codes = next(iter(parts))
        if not is_words:
            if not is_own and (parts[codes].tensor.holder or parts[codes].tensor.dtype != result.layer.codes.dtype):
                raise FmtError(
                    f"{scheme.name} has words of its own; change the scheme first, and the layout after that"
                )
            parts[codes] = self._recorded(result, parts[codes].sources)
        elif is_as_it_was and weight.codes.record and (item.conversion or item.tensor.record is None):
            assert weight.words
            own_order = transposed(result.layer.codes) if weight.words.layout else result.layer.codes
            parts[codes] = _planned(weight.words.write(own_order, may_pad=True), (weight.codes,))
        elif parts[codes].tensor.record and self.request.no_record:
            raise FmtError(f"without its record, its codes fit no scheme; give {flag('dst', 'origin')} too")
        if not result.is_whole and item.tensor.own_record and item.tensor.own_record.history.steps[len(result.order) :]:
            note = f"its parts have moved with it, so the result is the new origin for {flag('dst', 'origin')}"
            self.model.source.log.note(note, about=item.tensor.name)
        first = item.tensor.first_name
        for name, part in parts.items():
            new, old = part_name(item.tensor.name, name), first and part_name(first, name)
            yield replace(part, tensor=replace(part.tensor, name=new, first_name=old), is_taken=item.is_taken)

    def _is_in_words(self, result: _Result, scheme: Scheme) -> bool:
        """Whether the codes go in the scheme's own words, and not in a layout that a record explains."""
        item, layout = result.item, result.item.packing.layout
        if layout.name in _SCHEME_LAYOUTS:
            if layout.name.lower() == scheme.method:
                return True
            if self.is_folder:
                raise FmtError(f"codes in the layout {layout.name} do not fit {scheme.name}; {_ANOTHER}")
        if item.tensor.dtype.kind != "float" and result.layer.codes.dtype.kind == "float":
            raise FmtError(f"its codes are {result.layer.codes.dtype.name}, which mean nothing as integers")
        own_order = (last_two_swapped(len(result.layer.shape)),) if scheme.is_transposed else ()
        is_retyped = item.tensor.dtype != result.layer.natural_codes().dtype
        asks_for_holder = item.conversion and item.conversion.asked_holder
        return item.packing.is_unpacked and result.order == own_order and not (is_retyped or asks_for_holder)

    def _written(self, result: _Result, scheme: Scheme, float_type: DType) -> dict[str, Planned]:
        is_own = scheme is self.model.scheme
        try:
            written = scheme.write(result.layer if is_own else result.layer.ordered, float_type)
        except FmtError as error:
            advice = "" if result.is_whole else f"; {CAST_ALLOWS_IT}"
            raise FmtError(f"it cannot be stored as {scheme.name} ({flag('scheme')}): {error}{advice}") from None
        return {
            name: _planned(part, tuple(weight.parts.get(name, weight.codes) for weight in result.weights))
            for name, part in written.items()
        }

    def _recorded(self, result: _Result, sources: tuple[Tensor, ...]) -> Planned:
        """Its history begins with the axes that the scheme's words have, and holds no more than a transposition."""
        item, shape, words = result.item, result.layer.shape, result.weights[0].words
        if self.request.no_record and self.is_folder:
            raise FmtError(
                f"without a record, its codes would fit no scheme; leave out {flag('no_record')}; {_ANOTHER}"
            )
        swap = (last_two_swapped(len(shape)),) if words and words.layout else ()
        first = swap[0].shape_after(shape) if swap else shape
        history = History(ND, first, simplified(swap + result.order, first))
        record = item.tensor.own_record or Record.of(item.packing, Parameters())
        tensor = replace(
            item.tensor, record=replace(record, history=history), axes_before=(None,) * len(item.tensor.shape)
        )
        return replace(item, tensor=tensor, sources=sources)

    def _describe(
        self,
        scheme: Scheme,
        layers: dict[str, Layer],
        parts: dict[str, list[str]],
        others: list[Planned],
        float_type: DType | None,
    ) -> None:
        model, is_own = self.model, scheme is self.model.scheme
        for weight in self._reread(others) if self.quantised.opened else ():
            assert weight.layer
            layers[weight.name], parts[weight.name] = weight.layer, [part.name for part in weight.parts.values()]
        taken = {name for names in parts.values() for name in names}
        tensors = [
            replace(item.tensor, shape=item.value.shape, made_from=(item.sources[0].name,))
            for item in others
            if item.tensor.name not in taken
        ]
        is_as_before = (
            is_own
            and layers.keys() == model.weights.keys()
            and model.names == taken.union(each.name for each in tensors)
        )
        if is_as_before and not (float_type or self.request.scheme):
            return
        settings = scheme.settings
        if layers and not is_as_before:
            plain = float_modules(each for each in model.source.tensors if each.name not in model.weight_of)
            old = (
                (set(map(module_name, model.weights)), {*plain, *["lm_head"] * model.config.is_tied})
                if is_own
                else ((), ())
            )
            try:
                settings = scheme.describing(Contents(layers, parts, tensors, model.config.is_tied, *old))
            except FmtError as error:
                raise FmtError(f"{error}; {_ANOTHER}") from None
        self.documents = model.config.saying(scheme if layers else None, settings, float_type)

    def _reread(self, others: Sequence[Planned]) -> Iterator[Weight]:
        """The layers whose parts were taken as stored tensors must still be layers."""
        scheme = self.model.scheme
        assert scheme
        items = {item.tensor.name: item for item in others}
        try:
            weights = [
                read_weight(scheme, name, items)
                for name in dict.fromkeys(scheme.weights([*(item.tensor for item in items.values())]))
            ]
            for weight in weights:
                _refuse_other_codes(weight, items[weight.codes.name], self.request.no_record)
            taken = {part.name for weight in weights for part in weight.parts.values()}
            for name, item in items.items():
                if (
                    name not in taken
                    and item.sources[0].name in self.model.weight_of
                    and self._is_opened(item.sources[0])
                ):
                    raise FmtError(f"'{name}' would be a part of no layer")
        except FmtError as error:
            advice = f"name whole weights, such as '{min(self.quantised.opened)}', or write a file and not a folder"
            raise FmtError(f"the output would not fit {scheme.name}: {error}; {advice}; {_ANOTHER}") from None
        yield from weights

    def _refuse_parting(self, made: Sequence[Planned]) -> None:
        """Parts that the stages took one by one must not lose what the others say of them."""
        results: dict[str, list[Planned]] = defaultdict(list)
        for item in made:
            for each in item.sources:
                results[each.name].append(item)
        for name, weight in self.model.weights.items():
            is_opened = name in self.quantised.opened
            if (is_opened or not weight.layer) and (fault := self._parting(weight, results, is_opened)):
                if not weight.layer:
                    raise FmtError(f"layer '{name}': {fault}, and {self.model.why_unread(weight)}")
                raise FmtError(f"layer '{name}': {fault}; name only the weight, and its parts follow it; {AS_STORED}")

    def _parting(self, weight: Weight, results: dict[str, list[Planned]], is_opened: bool) -> str | None:
        """A job that names a part, or describes the codes, may do more."""
        codes, parts = weight.codes.name, [part.name for part in weight.parts.values()]
        is_named_as_weight = codes == weight.name
        for name in ([codes] if is_named_as_weight else []) if is_opened else parts:
            if any(map(_is_cast_to_float, results[name])):
                return f"a cast of '{name}' would not apply its scales"
        moved = [name for name in parts if not all(only_transposed(item.value) for item in results[name])]
        if moved and (not is_opened or (moved == [codes] and (is_named_as_weight or self.is_folder))):
            return f"moving '{moved[0]}' would part the codes from their scales"
        if is_opened and (weight.layer or not self.is_folder):
            return None
        present = [name for name in parts if results[name]]
        if present and (missing := [name for name in parts if name not in present]):
            return f"the output would have '{present[0]}' without '{missing[0]}'"
        stem = len(module_name(weight.name))
        stems = {tuple(item.tensor.name.removesuffix(name[stem:]) for item in results[name]) for name in present}
        return "its parts would not be renamed alike" if len(stems) > 1 else None


def _planned(part: Item, sources: tuple[Tensor, ...]) -> Planned:
    tensor = replace(part.tensor, axes_before=(None,) * len(part.tensor.shape))
    # The writer would copy a stored value's bytes as they lie, whatever packing is wanted.
    return Planned(tensor, Moved(part.value, ()), part.packing, True, sources=sources)


def _is_cast_to_float(item: Planned) -> bool:
    casts = (each for each in item.value.walk() if isinstance(each, Computed) and isinstance(each.operation, Casting))
    return item.is_made and any(each.dtype.kind == "float" for each in casts)


def _refuse_other_codes(weight: Weight, item: Planned, no_record: bool) -> None:
    assert weight.layer and weight.words
    record, read_as = item.tensor.own_record, item.sources[0].dtype
    if record and record.layout.name in _SCHEME_LAYOUTS and record.layout.name != weight.words.layout:
        raise FmtError(f"'{item.tensor.name}' would be in the layout {record.layout.name}")
    for part in weight.parts.values() if no_record else ():
        own = part.own_record
        if own and own.layout.name != weight.words.layout and (own.history.steps or part.holder or own.layout != ND):
            raise FmtError(f"only a record could explain '{part.name}', and {flag('no_record')} leaves that out")
    if weight.layer.is_symmetric and (read_as.kind, item.tensor.dtype.kind) == ("uint", "int"):
        raise FmtError(f"'{item.tensor.name}' would have unsigned codes in a signed type, where they lie around 0")
