"""`fmtcli conv`: reads two operands, convolves them in memory, and writes the result as a golden output."""

import math
import os
from contextlib import ExitStack, suppress
from dataclasses import field, replace
from functools import partial

import numpy as np

from fmtcli.dtypes import DTYPES, DType
from fmtcli.engine import arithmetic, convolution
from fmtcli.engine.arrays import Array
from fmtcli.engine.regions import File
from fmtcli.engine.stream import Flow, load, occupied, stream_threads
from fmtcli.engine.windows import feed
from fmtcli.errors import FmtError, counted, some_of
from fmtcli.files import table
from fmtcli.files.container import Source, region_of
from fmtcli.files.opening import Access, open_source
from fmtcli.files.table import NPY
from fmtcli.immutable import immutable
from fmtcli.index.mapping import Box, identity
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import Steps, reorder
from fmtcli.jobs.convert.report import ConvertResult
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.run import convert_source
from fmtcli.layouts.names import Spec, find_layout
from fmtcli.layouts.packing import Packing, bind, unpacked
from fmtcli.layouts.parameters import TILE_PARAMETERS, Parameters
from fmtcli.layouts.table import ND, plain_layout
from fmtcli.limits import MAX_CONV_ELEMENTS, MAX_CONV_PRODUCTS
from fmtcli.log import Log
from fmtcli.tensors.dims import parse_numbers
from fmtcli.tensors.identify import Claim
from fmtcli.tensors.options import Options
from fmtcli.tensors.steps import Cast
from fmtcli.tensors.tensor import Tensor, can_hold
from fmtcli.text import flag
from fmtcli.values.describing import Described, describe_file
from fmtcli.values.padding import check_padding
from fmtcli.values.selecting import NameFilter

_ORDERS = {4: "NCHW", 5: "NCDHW"}


@immutable()
class OperandRequest:
    role: str  # "input" or "weight", which begins the names of its options
    path: str
    layout: object = None
    shape: object = None  # the logical one
    tensor: str | None = None
    access: Access = field(default_factory=Access)


@immutable()
class Operand:
    described: Described
    is_labelled: bool

    @property
    def packing(self) -> Packing:
        return self.described.reading.packing

    @property
    def shape(self) -> Shape:
        return self.packing.origin_shape

    @property
    def letters(self) -> str:
        return self.packing.letters or _ORDERS[len(self.shape)]

    @property
    def spatial_rank(self) -> int:
        return len(self.shape) - 2

    @property
    def sizes(self) -> Shape:
        """N, C, D, H and W."""
        return tuple(dict(zip(self.letters, self.shape)).get(letter, 1) for letter in "NCDHW")

    def _values(self, target: Packing, steps: Steps = ()) -> Array:
        value = self.described.value
        flow = value.flow(target, steps)
        found = arithmetic.values_of(load(flow, value.dtype.itemsize), value.dtype)
        mappings = [each.mapping for each in flow.feeds]
        if not value.dtype.has_zero_of_zero_bits and (mask := occupied(mappings, Box.whole(flow.shape))) is not None:
            found[~mask] = 0  # padding adds nothing to a sum, whatever its bits mean
        return found.reshape(flow.shape)

    def stored(self) -> Array:
        """With its padding as it is, as a cube unit would meet it."""
        stored = self.described.stored
        if not stored.dtype.has_zero_of_zero_bits:
            return self._values(self.packing)
        flow = Flow([feed(stored.region(), identity(self.packing.fine_shape))])
        return arithmetic.values_of(load(flow, stored.dtype.itemsize), stored.dtype).reshape(flow.shape)

    def logical(self) -> Array:
        return self._values(unpacked(ND, self.shape))

    def in_ncdhw(self) -> Array:
        return self._values(unpacked(ND, self.sizes), reorder(self.letters, self.shape, "NCDHW"))

    def in_blocks(self, c0: int) -> Array:
        """As NDC1HWC0. An input that is stored so already only has its padding cleared."""
        return self._values(bind(find_layout("NDC1HWC0"), plain_layout(self.letters), self.shape, Parameters(c0=c0)))


def _is_nameless(tensor: Tensor) -> bool:
    return tensor.dtype.kind == "opaque"


def _takes_dtype(tensor: Tensor, dtype: DType | None) -> bool:
    """Integers may carry other elements. A float operand is what its file says."""
    carries = dtype and ((dtype.bits == tensor.dtype.bits and not dtype.is_integer) or can_hold(tensor.dtype, dtype))
    return _is_nameless(tensor) or bool(carries and tensor.dtype.is_integer and not tensor.own_record)


def _completed(request: OperandRequest, is_layer: bool, tensor: Tensor, claim: Claim) -> Claim:
    """The options are for two operands and a result. A layer's plain operands are NCHW unless they say otherwise."""
    is_packed = claim.src is not None and not claim.src.layout.is_plain
    own = replace(
        claim,
        dtype=claim.dtype if _takes_dtype(tensor, claim.dtype) else None,
        soc=claim.soc if is_packed and not tensor.record else None,
        parameters=claim.parameters if request.role == "weight" else claim.parameters.without("groups"),
    )
    if tensor.record:  # --c0 is then the result's
        origin = None if tensor.record.origin else claim.origin
        return replace(own, origin=origin, parameters=own.parameters.without("c0", "m0"))
    if claim.origin_shape is None and (is_packed or tensor.headerless):
        raise FmtError(f"its logical shape is unknown; give {flag(request.role + '_shape')}")
    order = _ORDERS.get(len(tensor.shape if claim.origin_shape is None else claim.origin_shape)) if is_layer else None
    assumed = plain_layout(order) if order else ND
    if is_packed:
        return replace(own, origin=claim.origin or assumed)
    return replace(own, src=claim.src or Spec(assumed), origin=None)


def _described(source: Source, request: OperandRequest, given: Options, is_layer: bool) -> Described:
    own = Options.parse(src=request.layout, origin_shape=request.shape)
    options = Options(given.without("dst").without("cast").values | own.values)
    names, completed = NameFilter([request.tensor] if request.tensor else []), partial(_completed, request, is_layer)
    chosen = list(describe_file(source, options, names, request.access.ignore_record, completed))
    if len(chosen) != 1:
        found = f"{counted(len(chosen), 'tensor')} to choose from ({some_of([each.listed.name for each in chosen], 3)})"
        raise FmtError(f"{source.name}: it has {found}; name one with {flag(request.role + '_tensor')}")
    return chosen[0]


def read_operand(source: Source, request: OperandRequest, given: Options, is_layer: bool, log: Log) -> Operand:
    described = _described(source, request, given, is_layer)
    record, role = described.listed.record, request.role
    with source.about(described.listed):
        dtype, packing = described.value.dtype, described.reading.packing
        dtype.require_values("conv")
        check_padding(described.value, stream_threads(None), log)
        if dtype.kind == "complex":
            raise FmtError(f"conv takes real numbers, not {dtype.name}")
        if is_layer and len(packing.letters or packing.origin_shape) not in _ORDERS:
            raise FmtError(
                f"a layer's {role} has rank 4 or 5, not {show(packing.origin_shape)}; volumes need {flag('mode')}"
            )
        if is_layer and not set(packing.letters or "") <= set("NCDHW"):
            raise FmtError(f"a layer's {role} has the axes N, C, (D,) H and W, not those of {packing.letters}")
    described.tell(log)
    if given.dtype not in (None, dtype):
        log.note(f"{flag('dtype')} is not for the {role}, whose file says {dtype.name}")
    operand = Operand(described, is_labelled=bool(record or request.layout))
    names_order = packing.letters and (record or (request.layout and packing.layout.is_plain) or given.origin)
    if is_layer and not (operand.is_labelled and names_order):
        what = flag(f"{role}_shape") if request.shape is not None and operand.is_labelled else f"the {role}"
        log.note(f"{what} is read as {operand.letters}")
    return operand


MODES = ("layer", "valid", "flipped", "inverse")


@immutable()
class ConvRequest:
    input: OperandRequest
    weight: OperandRequest
    output: str
    options: Options  # as for convert; dst and cast are the result's
    mode: str = "layer"
    stride: object = None
    padding: object = None
    dilation: object = None
    sparsity: object = None
    container: str | None = None
    force: bool = False


def _per_axis(name: str, value: object, rank: int, least: int) -> Shape:
    numbers = (least,) if value is None else parse_numbers(value, name)
    if len(numbers) not in (1, rank) or min(numbers) < least:
        raise FmtError(f"{flag(name)} takes one number or {rank}, each at least {least}, not {show(numbers)}")
    return numbers if len(numbers) == rank else numbers * rank


def _check_cost(elements: int, products: int) -> None:
    costs = [(elements, MAX_CONV_ELEMENTS, "elements in memory"), (products, MAX_CONV_PRODUCTS, "products")]
    for count, most, what in costs:
        if count > most:
            raise FmtError(f"this convolution needs {count:,} {what}, past the limit of {most:,}; split it")


def _widened(a: Array, b: Array, terms: int) -> tuple[Array, Array]:
    """Both as int64 if both are integers, else as float64."""
    if a.dtype.kind == "f" or b.dtype.kind == "f":
        return a.astype(np.float64), b.astype(np.float64)
    if convolution.largest_sum(a, b, terms) >= 2**63:
        raise FmtError(
            f"sums of these integers could overflow int64; convert an operand with {flag('cast', 'float64')}"
        )
    return a.astype(np.int64), b.astype(np.int64)


def _volume(request: ConvRequest, data: Operand, kernel: Operand | Array) -> Array:
    shape, reach = data.shape, kernel.shape or (1, 1, 1)
    if len(shape) != 3 or len(reach) != 3 or 0 in shape + reach:
        raise FmtError(f"{flag('mode', request.mode)} takes two 3-D volumes, not {show(shape)} and {show(reach)}")
    sparsity = _per_axis("sparsity", request.sparsity, 3, 1)
    grows = request.mode == "inverse"
    out = tuple(size + (each - 1) * (1 if grows else -1) for size, each in zip(shape, reach))
    if min(out) < 1:
        raise FmtError(f"the kernel {show(reach)} is larger than the volume {show(shape)}; swap them, or use inverse")
    padded = math.prod(size + each - 1 for size, each in zip(out, reach))
    _check_cost(padded + math.prod(reach) + math.prod(out), math.prod(out) * math.prod(reach))
    a, b = _widened(data.logical(), kernel.logical() if isinstance(kernel, Operand) else kernel, math.prod(reach))
    return convolution.volume(request.mode, a, b.reshape(reach), sparsity)


def _layer_settings(request: ConvRequest, rank: int) -> convolution.Layer:
    absent = 3 - rank  # a 2-D layer is a 3-D one of depth 1
    stride = (1,) * absent + _per_axis("stride", request.stride, rank, least=1)
    padding = (0,) * absent + _per_axis("padding", request.padding, rank, least=0)
    dilation = (1,) * absent + _per_axis("dilation", request.dilation, rank, least=1)
    return convolution.Layer(stride, padding, dilation)


def _layer(request: ConvRequest, data: Operand, weight: Operand, log: Log) -> Array:
    """The result, in the axis order of the input's origin."""
    batch, channels, *sizes = data.sizes
    filters, per_group, *kernel = weight.sizes
    rank, groups = data.spatial_rank, weight.described.reading.record.parameters.groups or 1
    if weight.spatial_rank != rank and (sizes[0], kernel[0]) != (1, 1):
        raise FmtError(f"the input is {rank}-D and the weight {weight.spatial_rank}-D; check their layouts")
    if 0 in data.sizes + weight.sizes:
        raise FmtError("an operand is empty")
    if channels != groups * per_group or filters % groups:
        raise FmtError(
            f"the input has {channels} channels, but the weight has N = {filters} and C = {per_group} in "
            f"{groups} group(s); check {flag('groups')} and the layouts"
        )
    layer = _layer_settings(request, rank)
    out = layer.out_shape(tuple(sizes), tuple(kernel))
    if min(out) < 1:
        raise FmtError(
            f"the kernel {show(kernel[-rank:])} reaches past the input {show(sizes[-rank:])}; give {flag('padding')}"
        )
    packing, places = weight.packing, batch * math.prod(out)
    c0 = packing.parameters.c0 if "groups" in packing.layout.parameters else None
    stored = math.prod(packing.shape if c0 else weight.sizes)
    padded = batch * (channels + (c0 or 0)) * math.prod(size + 2 * each for size, each in zip(sizes, layer.padding))
    _check_cost(padded + stored + places * filters, places * stored)
    terms = per_group * math.prod(kernel)
    if c0 and groups > 1 and not np.isfinite(data.logical()).all():
        log.note("the weight is unpacked first, as its zeros would spread the input's NaN or infinity across groups")
        c0 = None
    if c0:
        blocks, tiles = _widened(data.in_blocks(c0), weight.stored(), terms)
        result = convolution.cube(blocks, convolution.CubeWeight.of(tiles, packing, filters), layer)
    else:
        result = convolution.plain(*_widened(data.in_ncdhw(), weight.in_ncdhw(), terms), groups, layer)
    absent = tuple(axis for axis, letter in enumerate("NCDHW") if letter not in data.letters)
    present = [letter for letter in "NCDHW" if letter in data.letters]
    return result.squeeze(absent).transpose([present.index(letter) for letter in data.letters])


def _number(text: str) -> Array | None:
    """WEIGHT as a number, unless it names a file."""
    if os.path.exists(text):
        return None
    with suppress(ValueError, OverflowError):
        return np.array(int(text), np.int64)
    with suppress(ValueError):
        return np.array(float(text))
    return None


def _refuse_other_modes_options(request: ConvRequest) -> None:
    if request.mode not in MODES:
        raise FmtError(f"the mode is one of {', '.join(MODES)}, not '{request.mode}'")
    if request.mode == "layer":
        foreign = {"sparsity": request.sparsity}
    else:
        groups = request.options.parameters.groups
        foreign = {"stride": request.stride, "padding": request.padding, "dilation": request.dilation, "groups": groups}
    for name, value in foreign.items():
        if value is not None:
            raise FmtError(f"{flag(name)} has no effect in {flag('mode', request.mode)}; leave it out")


def _result_options(request: ConvRequest, operands: list[Operand]) -> Options:
    """The result has the input's layout and C0, unless the user gives others."""
    data, given = operands[0], request.options
    values = {name: value for name, value in given.values.items() if name in ("cast", "dst", "c0", "m0", "soc")}
    layout, takes_c0 = ND, False
    if given.restore:  # the result is in the input's plain order already
        del values["dst"]
    elif given.dst or data.is_labelled:
        values["src"] = Spec(plain_layout(data.letters) if request.mode == "layer" else data.packing.origin)
        dst = values.setdefault("dst", Spec(data.packing.layout))
        layout = dst.layout
        takes_c0 = "c0" in layout.parameters and not (layout.fixed_c0 or dst.parameters.c0)
    if takes_c0 and not given.soc and data.packing.parameters.c0:
        values.setdefault("c0", data.packing.parameters.c0)
    options, described = Options(values), _describing(given, operands)
    _refuse_idle(given, {"dst", "cast", *described, *layout.parameters})
    if not takes_c0 and ("c0" in described or "c0" not in layout.parameters):
        options = options.without("c0").without("soc")
    return options if "m0" in layout.parameters else options.without("m0")


def _describing(given: Options, operands: list[Operand]) -> set[str]:
    """The options that say something true of an operand. Beside a record, tile sizes are the result's."""
    names = {"groups"}
    for operand in operands:
        reading = operand.described.reading
        names |= reading.used - {"origin", *(TILE_PARAMETERS if reading.is_recorded else ())}
        stated = {"dtype": reading.dtype, "origin": reading.packing.origin}
        names |= {name for name, value in stated.items() if given.values.get(name) == value}
    return names


def _refuse_idle(given: Options, used: set[str]) -> None:
    if given.dtype and "dtype" not in used:
        raise FmtError(
            f"{flag('dtype')} acts on no operand, as their files name their types; "
            f"leave it out, and give the result's type with {flag('cast')}"
        )
    after_colon = given.dst.parameters.given() if given.dst else {}  # those are for `convert` to judge
    if idle := given.idle({*used, *after_colon}):
        raise FmtError(idle[0])


def _written(request: ConvRequest, result: Array, operands: list[Operand], options: Options) -> ConvertResult:
    """Hand the result to `convert`, which casts, packs and publishes it."""
    tensor = Tensor("output", DTYPES[result.dtype.name], result.shape)
    spool = File.spool(tensor.nbytes)
    spool.write(result.astype(result.dtype.newbyteorder("<"), copy=False).tobytes(), 0)
    stamps = {path: stamp for operand in operands for path, stamp in operand.described.stored.source.stamps.items()}
    source = Source("the result", [tensor], lambda tensor: region_of(spool, 0, tensor), stamps=stamps)
    source.container = NPY
    container = request.container or table.output_container(request.output, "result.npy", NPY).name
    written = convert_source(Request("-", request.output, options, container=container, force=request.force), source)
    if options.parameters.c0 and not request.options.parameters.c0:
        written = replace(written, tensors=(replace(written.tensors[0], c0_source="the input's"),))
    return written


def convolve(request: ConvRequest) -> ConvertResult:
    _refuse_other_modes_options(request)
    is_layer = request.mode == "layer"
    options, log = request.options, Log()
    number = _number(request.weight.path)
    if is_layer and number is not None:
        raise FmtError(f"a number such as {number} is a kernel only for volumes; give {flag('mode')}, or name a file")
    with ExitStack() as stack, np.errstate(all="ignore"):
        wanted = (request.input,) if number is not None else (request.input, request.weight)
        sources = [stack.enter_context(open_source(each.path, each.access)) for each in wanted]
        # As in one file, --dtype is for integers only if no type lacks a name.
        nameless = [any(map(_is_nameless, source.tensors)) for source in sources]
        data, *weights = operands = [
            read_operand(
                source, each, options if lacks or not any(nameless) else options.without("dtype"), is_layer, log
            )
            for source, each, lacks in zip(sources, wanted, nameless)
        ]
        for_result = _result_options(request, operands)
        if is_layer:
            result = _layer(request, data, weights[0], log)
        else:
            result = _volume(request, data, weights[0] if number is None else number)
        if (cast := options.transform(Cast)) and cast.dtype.is_integer and result.dtype.kind == "f":
            if 0 < np.abs(result).max(initial=0) <= 0.5:
                raise FmtError(f"all sums would be rounded to 0 in {cast.dtype.name}; give {flag('cast')} a float type")
            result = np.rint(result)  # a cast takes only whole numbers
            log.note(f"the sums are rounded to the nearest {cast.dtype.name}, and a tie to the even one")
        written = _written(request, result, operands, for_result)
    notes, warnings = log.notes(with_names=False) + written.notes, log.warnings(with_names=False) + written.warnings
    return replace(written, input=request.input.path, notes=notes, warnings=warnings)
