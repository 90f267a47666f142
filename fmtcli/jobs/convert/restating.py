"""Stores the layers of an output in its scheme, and sees to it that a folder's config tells the truth about them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from fmtcli.dtypes import DType
from fmtcli.errors import FmtError, about
from fmtcli.files.container import Container, Documents
from fmtcli.immutable import immutable, replace
from fmtcli.index.sizes import product
from fmtcli.index.steps import Steps, simplified
from fmtcli.jobs.convert.parting import OTHER_WAYS, SCHEME_LAYOUTS, refuse_parting, reread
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
from fmtcli.values.schemes.model import Weight
from fmtcli.values.schemes.scheme import Contents, Scheme, first_value, float_modules, module_name, part_name
from fmtcli.values.schemes.table import parse_scheme
from fmtcli.values.schemes.words import last_two_swapped, plain, transposed
from fmtcli.values.value import Item, Moved, Stored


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
    moving = followed(item.value)
    try:
        layer, back = moving.settled()
    except FmtError as error:
        raise FmtError(f"{error}; {CAST_ALLOWS_IT}") from None
    return _Result(item, layer, simplified((back,), layer.shape), weights, is_whole=False)


class Restating:
    """For one output. `items` are then its stored tensors, and `documents` the files that change with them."""

    def __init__(self, made: Sequence[Planned], quantised: Quantised, request: Request, container: Container) -> None:
        self.quantised, self.request, self.is_folder = quantised, request, container.is_folder
        self.model = model = quantised.model
        self.items = list(made)
        self.documents: Documents = {}
        with about(model.source.name):
            refuse_parting(made, quantised, self.is_folder)
            if model.scheme or request.scheme:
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
            is_part = self.quantised.is_stored_part(item)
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

    def _parts(self, result: _Result, scheme: Scheme, float_type: DType) -> Iterator[Planned]:
        item, weight, is_own = result.item, result.weights[0], scheme is self.model.scheme
        is_words = self._is_in_words(result, scheme)
        is_as_it_was = result.is_whole and not self.request.scheme and float_type == self.model.float_type
        parts = _copied(result) if is_as_it_was else self._written(result, scheme, float_type)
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
        if layout.name in SCHEME_LAYOUTS:
            if layout.name.lower() == scheme.method:
                return True
            if self.is_folder:
                raise FmtError(f"codes in the layout {layout.name} do not fit {scheme.name}; {OTHER_WAYS}")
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
                f"without a record, its codes would fit no scheme; leave out {flag('no_record')}; {OTHER_WAYS}"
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
        for weight in reread(others, self.quantised, self.request.no_record):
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
        stays = bool(layers) or not model.weights  # a config may also be for activations alone
        if stays and not is_as_before:
            floats = float_modules(each for each in model.source.tensors if each.name not in model.weight_of)
            old = (
                (set(map(module_name, model.weights)), {*floats, *["lm_head"] * model.config.is_tied})
                if is_own
                else ((), ())
            )
            try:
                settings = scheme.describing(Contents(layers, parts, tensors, model.config.is_tied, *old))
            except FmtError as error:
                raise FmtError(f"{error}; {OTHER_WAYS}") from None
        self.documents = model.config.saying(scheme if stays else None, settings, float_type)


def _copied(result: _Result) -> dict[str, Planned]:
    """The parts as they are stored. Where --to origin has taken the weight's record, theirs are undone too."""
    item, weight = result.item, result.weights[0]
    source = next(each.source for each in item.value.walk() if isinstance(each, Stored))
    parts = {name: Planned.copy_of(source, tensor) for name, tensor in weight.parts.items()}
    for name, part in parts.items():
        if item.tensor.record is None and part.tensor.record and part.tensor is not weight.codes:
            parts[name] = _planned(plain(first_value(part)), part.sources)
    return parts


def _planned(part: Item, sources: tuple[Tensor, ...]) -> Planned:
    tensor = replace(part.tensor, axes_before=(None,) * len(part.tensor.shape))
    # The writer would copy a stored value's bytes as they lie, whatever packing is wanted.
    return Planned(tensor, Moved(part.value, ()), part.packing, True, sources=sources)
