"""Quantised layers in a conversion.

The stages see a layer as one tensor of codes, and move, join and rename it as any other. A cast to a float puts its
values in their place. What is still codes after the last stage is followed here by the layer's other parts, and stored
in the output's scheme.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

from fmtcli.dtypes import DType
from fmtcli.engine.arithmetic import Casting
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.stream import Flow
from fmtcli.errors import FmtError, about
from fmtcli.files.container import Source
from fmtcli.immutable import immutable, replace
from fmtcli.index.sizes import Shape
from fmtcli.index.steps import Steps, Transpose
from fmtcli.jobs.convert.planned import Planned, plain_record
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.rules import Rule, Rules, matches_of
from fmtcli.layouts.packing import Packing, unpacked
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND
from fmtcli.tensors.options import Options
from fmtcli.tensors.steps import Cast
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag
from fmtcli.values.schemes.layer import Layer, Moving
from fmtcli.values.schemes.model import Evaluated, Model, Weight, describes_codes
from fmtcli.values.selecting import NameFilter, PatternIndex, matches, names_of
from fmtcli.values.value import Computed, Joined, Moved, Value

CAST_ALLOWS_IT = f"{flag('cast', 'bf16')} without {flag('scheme')} gives floats, which allow it"


@immutable(eq=False)
class Codes(Value):
    """A layer's codes, which know the rest of it."""

    weight: Weight
    layer: Layer

    @cached_property
    def _codes(self) -> Value:
        return self.layer.natural_codes()

    @property
    def dtype(self) -> DType:
        return self._codes.dtype

    @property
    def shape(self) -> Shape:
        return self.layer.shape

    @property
    def inputs(self) -> tuple[Value, ...]:
        return (self._codes,)

    def flow(self, target: Packing, steps: Steps = ()) -> Flow:
        return self._codes.flow(target, steps)

    def elements(self, indices: Sequence[Shape]) -> Bytes:
        return self._codes.elements(indices)


def codes_in(value: Value) -> Iterator[Codes]:
    if isinstance(value, Codes):
        yield value
    elif isinstance(value, Moved | Joined | Computed):
        for each in value.inputs:
            yield from codes_in(each)


def is_quantised(item: Planned) -> bool:
    return item.is_made and any(codes_in(item.value))


def float_cast(options: Options) -> Cast | None:
    cast = options.transform(Cast)
    return cast if cast and cast.dtype.kind == "float" else None


def _uncast(value: Value) -> Value:
    """A cast between integer types leaves the codes what they are."""
    while isinstance(value, Computed) and isinstance(value.operation, Casting):
        value = value.operands[0]
    if not isinstance(value, Codes | Moved | Joined):
        raise FmtError(
            "a quantised weight cannot be added, filled, or joined with a tensor that is not quantised; "
            'give its rule cast = "bf16", or another float type'
        )
    return value


def _values(value: Value, dtype: DType) -> Value:
    value = _uncast(value)
    if isinstance(value, Moved):
        return _values(value.value, dtype).moved(value.steps)
    if isinstance(value, Joined):
        return Joined(tuple(_values(part, dtype) for part in value.parts), value.axis)
    assert isinstance(value, Codes)
    return value.layer.values(dtype)


def dequantised(item: Planned, dtype: DType) -> Planned:
    """With its values in place of its codes. They are rounded once, and moved as the codes were."""
    return replace(item, tensor=replace(item.tensor, dtype=dtype, holder=None), value=_values(item.value, dtype))


def followed(value: Value) -> Moving:
    """The layer whose codes are this value."""
    value = _uncast(value)
    if isinstance(value, Codes):
        return Moving.of(value.layer)
    assert isinstance(value, Moved | Joined)
    pieces = [followed(each) for each in value.inputs]
    try:
        return pieces[0].moved(value.steps) if isinstance(value, Moved) else Moving.joined(pieces, value.axis)
    except FmtError as error:
        raise FmtError(f"{error}; {CAST_ALLOWS_IT}") from None


def only_transposed(value: Value) -> tuple[Value, Steps] | None:
    """What it is made from, and the transpositions since, if it is otherwise at most cast."""
    steps: Steps = ()
    while isinstance(value, Moved) or (isinstance(value, Computed) and isinstance(value.operation, Casting)):
        steps = (value.steps if isinstance(value, Moved) else ()) + steps
        value = value.inputs[0]
    is_transposed = all(isinstance(step, Transpose) for step in steps)
    return (value, steps) if is_transposed and not isinstance(value, Joined | Computed) else None


@immutable(eq=False)
class Quantised:
    """How a job takes the layers of its input."""

    models: Sequence[Model]  # of each rank
    opened: frozenset[str]  # the weights whose parts it takes as stored tensors
    bias_type: DType | None  # if it may turn layers into floats

    @classmethod
    def of(cls, sources: Sequence[Source], request: Request, stages: Sequence[Rules]) -> tuple[Quantised, Request]:
        """And the request, without the patterns that only name parts of layers which are taken whole."""
        models = [Model.of(source, request.access.ignore_record) for source in sources]
        model = models[0]
        for other in models:
            if (model.scheme and model.scheme.settings) != (other.scheme and other.scheme.settings):
                raise FmtError(f"{model.source.name} and {other.source.name} are not quantised alike")
        if not model.weights:
            return cls(models, frozenset(), None), request
        with about(model.source.name):
            opened = frozenset(_opened(model, request, stages))
        casts = [request.cast_all, float_cast(request.options)] if not request.scheme else []
        casts += [float_cast(rule.own) for rules in stages for rule in rules.rules]
        quantised = cls(models, opened, next((cast.dtype for cast in reversed(casts) if cast), None))
        return quantised, quantised._without_spent_patterns(request)

    @property
    def model(self) -> Model:
        return self.models[0]

    def is_stored_part(self, item: Planned) -> bool:
        weight = self.model.weight_of.get(item.sources[0].name)
        return weight is not None and weight.name in self.opened

    def _whole(self, model: Model) -> Iterator[tuple[Weight, Layer]]:
        return ((each, each.layer) for name, each in model.weights.items() if each.layer and name not in self.opened)

    def _without_spent_patterns(self, request: Request) -> Request:
        whole = {weight.name: [replace(weight.codes, name=weight.name)] for weight, _ in self._whole(self.model)}

        def kept(patterns: Sequence[str]) -> tuple[str, ...]:
            if not patterns:
                return ()
            seen, stored = (_at_work(patterns, each) for each in (self.model.listing(whole), self.model.source.tensors))
            return tuple(pattern for number, pattern in enumerate(patterns) if number not in stored - seen)

        names = NameFilter(kept(request.names.wanted), kept(request.names.excluded))
        return replace(request, names=names, only=kept(request.only), drop=kept(request.drop))

    def items(self, model: Model) -> list[Planned]:
        """One rank's tensors, as the first stage takes them."""
        stand_ins: dict[str, list[Tensor]] = {}
        for weight, layer in self._whole(model):
            codes = model.oriented(Codes(weight, layer))
            holder = (
                (weight.codes.holder or (weight.words.holder if weight.words else None))
                if codes.dtype.is_narrow
                else None
            )
            record = plain_record(ND, codes.shape, Parameters())
            tensor = Evaluated(
                weight.name, codes.dtype, codes.shape, record, holder=holder, first_name=weight.first_name, value=codes
            )
            bias = self.bias_type and model.hidden_bias(weight, self.bias_type)
            stand_ins[weight.name] = [tensor, bias] if bias else [tensor]
        return [_planned(model.source, tensor) for tensor in model.listing(stand_ins)]


def _at_work(patterns: Sequence[str], tensors: Sequence[Tensor]) -> set[int]:
    """The positions of the patterns that match some tensor."""
    index = PatternIndex(patterns)
    return {
        number for names in map(names_of, tensors) for number in index.likely(names) if matches(names, patterns[number])
    }


def _planned(source: Source, tensor: Tensor) -> Planned:
    if not isinstance(tensor, Evaluated):
        return Planned.copy_of(source, tensor)
    header = Tensor(
        tensor.name, tensor.dtype, tensor.shape, tensor.record, holder=tensor.holder, first_name=tensor.first_name
    )
    return Planned(header, tensor.value, unpacked(ND, tensor.shape), True, sources=(header,))


def _opened(model: Model, request: Request, stages: Sequence[Rules]) -> Iterator[str]:
    """The weights of which the job names a part, or describes the stored codes."""
    names, rules = request.names, [rule for stage in stages for rule in stage.rules]
    first_rules = _first_rules(model, rules)
    for name, weight in model.weights.items():
        own, of_codes = (first_rules.get(each, len(rules)) for each in (name, weight.codes.name))
        rule = rules[min(own, of_codes)] if min(own, of_codes) < len(rules) else None
        options = rule.options if rule else request.options
        is_taken = all(weight.takes_codes(patterns) for patterns in (names.wanted, request.only) if patterns)
        if is_taken and describes_codes(options) and not (weight.takes_codes(names.excluded) or (rule and rule.only)):
            model.refuse_contradiction(weight, options)
            yield name
        # To spare a scale is no reason to take the codes without it.
        for part in weight.parts.values():
            number = first_rules.get(part.name, own)
            if number < own and (rules[number].only != "skip" or part is weight.codes):
                yield name
        for patterns in (names.wanted, request.only, request.drop):
            if patterns and weight.parts_matched(patterns) and not weight.is_matched(patterns):
                yield name
        if weight.takes_codes(names.excluded) and not weight.is_matched(names.excluded):
            yield name


def _first_rules(model: Model, rules: Sequence[Rule]) -> dict[str, int]:
    """For each weight and each part, the number of the first rule that matches it."""
    if not rules:
        return {}
    numbers = {rule: number for number, rule in enumerate(rules)}
    tensors = [replace(weight.codes, name=name) for name, weight in model.weights.items()]
    tensors += [tensor for tensor in model.source.tensors if tensor.name in model.weight_of]
    found = zip(tensors, matches_of(tensors, rules, model.names | model.weights.keys()))
    return {tensor.name: min(numbers[match.rule] for match in own) for tensor, own in found if own}
