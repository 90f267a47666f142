"""A source as its scheme explains it: which tensors are the parts of which layer, and what those layers hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import field
from functools import cached_property

from fmtcli.dtypes import UINT4B8, DType
from fmtcli.errors import FmtError, about
from fmtcli.files.container import Source, placeholder
from fmtcli.files.formats.checkpoint.contents import names_in_other_shards
from fmtcli.immutable import immutable
from fmtcli.tensors.options import Options
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag
from fmtcli.values.schemes.layer import Layer
from fmtcli.values.schemes.scheme import WEIGHT, Reader, Scheme, Unknown, module_name, part_name, weight_name
from fmtcli.values.schemes.table import CONFIG, SCHEMES, Config
from fmtcli.values.schemes.words import FLOAT32, Words, transposed, unsigned
from fmtcli.values.selecting import NameFilter, matches, names_of
from fmtcli.values.value import Item, Value

AS_STORED = f"{flag('ignore_record')} gives the tensors as they are stored"


@immutable(eq=False, kw_only=True)
class Evaluated(Tensor):
    """The header of a tensor that no file stores, such as the weight of a quantised layer."""

    value: Value


@immutable(eq=False)
class Weight:
    """The stored tensors of one quantised layer."""

    name: str
    parts: Mapping[str, Tensor]  # by the scheme's words for them, with the codes first
    layer: Layer | None = None  # if the scheme is known
    words: Words | None = None
    far_part: str | None = None  # in a shard that was not given

    @property
    def codes(self) -> Tensor:
        return next(iter(self.parts.values()))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.name, "/" + self.name

    @property
    def first_name(self) -> str | None:
        first = self.codes.first_name
        return first and weight_name(first, next(iter(self.parts)))

    def is_matched(self, patterns: Iterable[str]) -> bool:
        return any(matches(self.names, pattern) for pattern in patterns)

    def takes_codes(self, patterns: Sequence[str]) -> bool:
        return any(matches((*self.names, *names_of(self.codes)), pattern) for pattern in patterns)

    def parts_matched(self, patterns: Sequence[str]) -> list[Tensor]:
        """By patterns that do not match the weight itself."""
        own = [pattern for pattern in patterns if not matches(self.names, pattern)]
        return [part for part in self.parts.values() if any(matches(names_of(part), pattern) for pattern in own)]


def describes_codes(options: Options) -> bool:
    """Whether the options speak of the codes as they are stored, and not of the weight."""
    return bool((options.dtype and options.dtype.bits <= 8) or (options.src and not options.src.layout.is_plain))


def read_weight(scheme: Scheme, name: str, items: Mapping[str, Item]) -> Weight:
    reader = Reader(name, items)
    with about(f"layer '{name}'"):
        try:
            layer = scheme.read(reader)
        except FmtError:
            if not (reader.codes_part in reader.taken and reader.taken[reader.codes_part].tensor.record):
                raise
            # Codes that were cast to the type of their holder can be told from words only by their shape.
            layer = scheme.read(reader := Reader(name, items, takes_codes_as_words=False))
    parts = {part: reader.taken[part].tensor for part in (reader.codes_part, *reader.taken)}
    return Weight(name, parts, layer, reader.words)


def _holds_codes(tensor: Tensor) -> bool:
    return len(tensor.shape) > 1 and (tensor.dtype.is_integer or tensor.dtype.bits <= 8) and not tensor.headerless


def _betrayed(tensors: Sequence[Tensor]) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each weight, with its codes and a part beside them that some scheme knows."""
    codes = [tensor for tensor in tensors if _holds_codes(tensor)]
    by_name = {tensor.name: tensor for tensor in tensors} if codes else {}
    signs = [sign for scheme in SCHEMES for sign in scheme.signs]
    for tensor in codes:
        for part, other in signs:
            is_bare_name = part == WEIGHT and not tensor.name.endswith(WEIGHT) and not other.endswith("_inv")
            name = None if is_bare_name else tensor.name if part == WEIGHT else weight_name(tensor.name, part)
            if name and (beside := by_name.get(part_name(name, other))):
                yield name, tensor, beside
                break


def _unexplained(tensors: Sequence[Tensor], is_quantised: bool) -> dict[str, Weight]:
    """Without a scheme, the parts of a layer are all that its module has but the bias."""
    found = {name: (codes, beside) for name, codes, beside in _betrayed(tensors)}
    known = {tensor.name for pair in found.values() for tensor in pair}
    for tensor in tensors if is_quantised else ():
        if _holds_codes(tensor) and tensor.name not in known and "." in tensor.name:
            found.setdefault(f"{tensor.name.rpartition('.')[0]}.{WEIGHT}", (tensor, tensor))
    in_module = defaultdict(list)
    for tensor in tensors if found else ():
        module = (
            tensor.name.partition(f".{WEIGHT}.")[0] if f".{WEIGHT}." in tensor.name else tensor.name.rpartition(".")[0]
        )
        if not tensor.name.endswith("bias") or tensor.name.endswith("_bias"):
            in_module[module].append(tensor)
    weights = {}
    for name, pair in found.items():
        parts = {tensor.name: tensor for tensor in (*pair, *in_module.get(module_name(name), ()))}
        if len(parts) > 1 or not pair[0].dtype.is_integer:  # else it is a table, such as position ids
            weights[name] = Weight(name, parts)
    return weights


def _parted(source: Source) -> dict[str, Weight]:
    """In one shard of a checkpoint, the codes whose other parts lie in another."""
    is_file_of_many = not (source.container.is_folder or source.container.holds_one_tensor)
    if not (is_file_of_many and any(map(_holds_codes, source.tensors))):
        return {}
    far = [placeholder(name, "") for name in names_in_other_shards(source.name)]
    found = _betrayed([*source.tensors, *far]) if far else ()
    return {name: Weight(name, {codes.name: codes}, far_part=beside.name) for name, codes, beside in found}


@immutable(eq=False)
class Model:
    source: Source
    config: Config
    scheme: Scheme | None = None
    unknown: str | None = None  # the name of a scheme that cannot be read
    weights: Mapping[str, Weight] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Source, ignores_records: bool) -> Model:
        """Checks every layer against the config."""
        if ignores_records or source.container.holds_one_tensor:
            return cls(source, Config(source, {}))
        try:
            return cls._read(source)
        except FmtError as error:
            raise FmtError(f"{source.name}: {error}; {AS_STORED}") from None

    @classmethod
    def _read(cls, source: Source) -> Model:
        try:
            config = Config(source, source.document(CONFIG) or {})
        except FmtError:
            if any(map(_holds_codes, source.tensors)) and any(_betrayed(source.tensors)):
                raise
            config = Config(source, {})
        try:
            scheme = config.scheme()
            names = dict.fromkeys(scheme.weights(source.tensors)) if scheme else {}
        except Unknown as unknown:
            return cls(source, config, None, str(unknown), _unexplained(source.tensors, is_quantised=True))
        if scheme is None:
            return cls(source, config, weights=_parted(source) | _unexplained(source.tensors, is_quantised=False))
        items = {tensor.name: Item.stored(source, tensor) for tensor in source.tensors}
        model = cls(source, config, scheme, weights={name: read_weight(scheme, name, items) for name in names})
        for name, weight in model.weights.items():
            if name in items and name != weight.codes.name:
                raise FmtError(f"it has both '{name}' and the codes of that weight, '{weight.codes.name}'")
        for _, codes, beside in _betrayed([each for each in source.tensors if each.name not in model.weight_of]):
            raise FmtError(f"its config says {scheme.name}, which has no parts like '{codes.name}' and '{beside.name}'")
        return model

    @cached_property
    def weight_of(self) -> dict[str, Weight]:
        """For the name of each part."""
        return {part.name: weight for weight in self.weights.values() for part in weight.parts.values()}

    @cached_property
    def float_type(self) -> DType:
        floats = (each for each in self.source.tensors if each.dtype.kind == "float" and each.dtype.bits >= 16)
        others = (tensor for tensor in floats if tensor.name not in self.weight_of)
        largest = max(others, key=lambda tensor: tensor.nbytes // tensor.dtype.itemsize, default=None)
        return self.config.float_type or (largest.dtype if largest else FLOAT32)

    def why_unread(self, weight: Weight) -> str:
        if self.unknown:
            return f"it is quantised in a scheme that fmtcli cannot read ({self.unknown}); {AS_STORED}"
        codes, beside = [*weight.parts, weight.far_part][:2]
        return (
            f"'{beside}' shows that '{codes}' holds quantised codes, which only a config explains; "
            f"give the checkpoint's folder, with its config; {AS_STORED}"
        )

    def oriented(self, value: Value) -> Value:
        """From [N, K] to the axes of the float model's tensor."""
        return transposed(value) if self.scheme and self.scheme.is_transposed else value

    def refuse_contradiction(self, weight: Weight, options: Options) -> None:
        """Of options that describe its stored codes. Where those have a record, that is checked instead."""
        words, layout, dtype = weight.words, options.src.layout if options.src else None, options.dtype
        if not (self.scheme and words and weight.layer) or weight.codes.record:
            return
        types = {words.dtype, weight.codes.dtype}
        if words.dtype in (unsigned(4), UINT4B8) and weight.layer.is_symmetric:
            types |= {unsigned(4), UINT4B8}
        if layout and not (layout.is_plain or layout.is_formula or layout.name == words.layout):
            given = flag("src", layout.name)
        elif dtype and dtype not in types:
            given = flag("dtype", dtype.name)
        else:
            return
        kind = "symmetric" if weight.layer.is_symmetric else "asymmetric"
        raise FmtError(
            f"{given} contradicts the config, by which '{weight.codes.name}' holds the {words.dtype.name} codes "
            f"of {kind} {self.scheme.name}; leave the option out, or give {flag('ignore_record')}"
        )

    def hidden_bias(self, weight: Weight, dtype: DType) -> Evaluated | None:
        name = part_name(weight.name, "bias")
        if not (self.scheme and weight.layer) or name in self.names:
            return None
        value = self.scheme.hidden_bias(weight.layer, dtype)
        return Evaluated(name, dtype, value.shape, value=value) if value else None

    @cached_property
    def names(self) -> set[str]:
        return {tensor.name for tensor in self.source.tensors}

    def listing(self, stand_ins: Mapping[str, Sequence[Tensor]]) -> list[Tensor]:
        """The source's tensors, with others in place of the parts of some weights."""
        tensors: list[Tensor] = []
        for tensor in self.source.tensors:
            weight = self.weight_of.get(tensor.name)
            if weight is None or weight.name not in stand_ins:
                tensors.append(tensor)
            elif tensor is weight.codes:
                tensors += stand_ins[weight.name]
        return tensors

    def as_values(self, names: NameFilter, options: Options, keeps_parts: bool = False) -> Source:
        """For looking at: each weight is one tensor of float32. A part is there only if it is asked for."""
        if not self.weights:
            return self.source
        with about(self.source.name):
            stand_ins = {name: self._shown(each, names, options, keeps_parts) for name, each in self.weights.items()}
        return self.listing_as(stand_ins)

    def listing_as(self, stand_ins: Mapping[str, Sequence[Tensor]]) -> Source:
        view = copy(self.source)
        view.tensors = self.listing(stand_ins)
        return view

    def _shown(self, weight: Weight, names: NameFilter, options: Options, keeps_parts: bool) -> list[Tensor]:
        parts, asked = list(weight.parts.values()), weight.parts_matched(names.wanted)
        if describes_codes(options):
            if (not names.wanted or weight.takes_codes(names.wanted)) and not weight.takes_codes(names.excluded):
                self.refuse_contradiction(weight, options)
            return parts
        others = [each for each in (parts if keeps_parts else asked) if each.name != weight.name]
        if weight.layer is None:
            return [Tensor(weight.name, FLOAT32, weight.codes.shape, unreadable=self.why_unread(weight)), *others]
        value = self.oriented(weight.layer.values(FLOAT32))
        shown = [Evaluated(weight.name, FLOAT32, value.shape, first_name=weight.first_name, value=value), *others]
        wants_bias = not names.wanted or any(matches((part_name(weight.name, "bias"),), each) for each in names.wanted)
        bias = self.hidden_bias(weight, FLOAT32) if wants_bias and not keeps_parts else None
        return [*shown, bias] if bias else shown


def compares_parts(a: Model, b: Model) -> bool:
    """Whether two checkpoints store their layers alike, so that equal values have equal parts."""
    if not (a.scheme and b.scheme):
        # Codes that no scheme explains can be compared only with codes that have the same parts beside them.
        unexplained = [(one, other) for one, other in ((a, b), (b, a)) if not one.scheme]
        shares_parts = any(other.names & (one.weight_of.keys() - one.weights.keys()) for one, other in unexplained)
        for one, other in unexplained:  # and those of a lone shard with codes of the same name
            lone = {weight.codes.name for weight in one.weights.values() if weight.far_part}
            shares_parts |= any(tensor.name in lone and _holds_codes(tensor) for tensor in other.source.tensors)
        return shares_parts or (len(unexplained) == 2 and bool(a.weights) == bool(b.weights))

    def form(weight: Weight) -> list[object]:
        return [(part, tensor.dtype, tensor.shape, tensor.record) for part, tensor in weight.parts.items()]

    common = a.weights.keys() & b.weights.keys()
    return a.scheme.name == b.scheme.name and all(form(a.weights[name]) == form(b.weights[name]) for name in common)


def comparable(
    a: Source, b: Source, names: NameFilter, options: tuple[Options, Options], ignores_records: bool
) -> tuple[Source, Source]:
    """Two sources with the tensors that a comparison pairs: their parts, or else their values."""
    left, right = Model.of(a, ignores_records), Model.of(b, ignores_records)
    # A pattern that matches a weight takes the whole layer, which its codes alone would not be.
    takes_weights = any(
        weight.layer and weight.is_matched((*names.wanted, *names.excluded)) for weight in left.weights.values()
    )
    if any(map(describes_codes, options)) or (compares_parts(left, right) and not takes_weights):
        return a, b
    return left.as_values(names, options[0]), right.as_values(names, options[1])
