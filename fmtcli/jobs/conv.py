"""`fmtcli conv`: reads two operands, convolves them in memory, and writes the result as a golden output."""

import math
import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

import numpy as np

from fmtcli.dtypes import DTYPES
from fmtcli.engine import arithmetic, convolution
from fmtcli.engine.arrays import Array
from fmtcli.engine.regions import File
from fmtcli.engine.stream import load, occupied
from fmtcli.engine.windows import feed
from fmtcli.errors import FmtError, about, counted, some_of
from fmtcli.files import naming
from fmtcli.files.container import Source, region_of
from fmtcli.files.opening import Access, open_source
from fmtcli.files.table import NPY
from fmtcli.index.mapping import Box, IndexMap, identity
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import reorder
from fmtcli.jobs.convert.report import ConvertResult
from fmtcli.jobs.convert.request import Request
from fmtcli.jobs.convert.run import convert_source
from fmtcli.jobs.opened import Opened
from fmtcli.layouts.mappings import connect, unpacking
from fmtcli.layouts.names import Spec, find_layout, parse_layout
from fmtcli.layouts.packing import bind
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND, plain_layout
from fmtcli.limits import MAX_CONV_ELEMENTS, MAX_CONV_PRODUCTS
from fmtcli.tensors.dims import parse_numbers, parse_shape
from fmtcli.tensors.identify import Claim, identify
from fmtcli.tensors.options import Options
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag
from fmtcli.values.selecting import NameFilter

_ORDERS = {4: "NCHW", 5: "NCDHW"}


@dataclass(frozen=True)
class OperandRequest:
    role: str  # "input" or "weight", which begins the names of its options
    path: str
    layout: object = None
    shape: object = None  # the logical one
    tensor: str | None = None
    access: Access = field(default_factory=Access)


@dataclass(frozen=True)
class Operand(Opened):
    is_labelled: bool
    notes: tuple[str, ...]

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

    def _values(self, mapping: IndexMap) -> Array:
        memory = load(feed(self.region, mapping))
        dtype = self.reading.dtype
        found = arithmetic.values_of(memory, dtype)
        mask = None if dtype.has_zero_of_zero_bits else occupied([mapping], Box.whole(mapping.target_shape))
        if mask is not None:
            found[~mask] = 0  # padding adds nothing to a sum, whatever its bits mean
        return found.reshape(mapping.target_shape)

    def stored(self) -> Array:
        if self.reading.dtype.has_zero_of_zero_bits:
            return self._values(identity(self.packing.fine_shape))
        return self._values(connect(self.packing, (), self.packing))

    def logical(self) -> Array:
        return self._values(unpacking(self.packing))

    def in_ncdhw(self) -> Array:
        return self._values(unpacking(self.packing, reorder(self.letters, self.shape, "NCDHW")))

    def in_blocks(self, c0: int) -> Array:
        """As NDC1HWC0. An input that is stored so already only has its padding cleared."""
        blocked = bind(find_layout("NDC1HWC0"), plain_layout(self.letters), self.shape, Parameters(c0=c0))
        return self._values(connect(self.packing, (), blocked))


def _only_tensor(source: Source, request: OperandRequest) -> Tensor:
    with about(source.name):
        tensors = NameFilter([request.tensor] if request.tensor else []).apply(source.tensors, source.log)
        if len(tensors) != 1:
            found = f"{counted(len(tensors), 'tensor')} to choose from ({some_of([each.name for each in tensors], 3)})"
            raise FmtError(f"it has {found}; name one with {flag(request.role + '_tensor')}")
    return tensors[0].without_record() if request.access.ignore_record else tensors[0]


def _claim(tensor: Tensor, request: OperandRequest, given: Options, is_layer: bool) -> Claim:
    src = None if request.layout is None else parse_layout(request.layout)
    shape = None if request.shape is None else parse_shape(request.shape)
    parameters = given.parameters if request.role == "weight" else replace(given.parameters, groups=None)
    is_unnamed = tensor.headerless or tensor.dtype.kind == "opaque"
    claim = Claim(src, origin_shape=shape, dtype=given.dtype if is_unnamed else None, parameters=parameters)
    if tensor.record:  # --c0 is then the result's
        origin = None if tensor.record.origin else given.origin
        return replace(claim, origin=origin, parameters=replace(parameters, c0=None, m0=None))
    is_packed = src is not None and not src.layout.is_plain
    if shape is None and (is_packed or tensor.headerless):
        raise FmtError(f"its logical shape is unknown; give {flag(request.role + '_shape')}")
    order = _ORDERS.get(len(tensor.shape if shape is None else shape)) if is_layer else None
    assumed = plain_layout(order) if order else ND
    if is_packed:
        return replace(claim, origin=given.origin or assumed, soc=given.soc)
    return replace(claim, src=src or Spec(assumed))


def read_operand(source: Source, request: OperandRequest, given: Options, is_layer: bool) -> Operand:
    tensor = _only_tensor(source, request)
    with source.about(tensor):
        tensor.require_readable()
        reading = identify(tensor, _claim(tensor, request, given, is_layer))
        reading.dtype.require_values("conv")
        if reading.dtype.kind == "complex":
            raise FmtError(f"conv takes real numbers, not {reading.dtype.name}")
        packing, notes = reading.packing, reading.notes
        if given.dtype not in (None, reading.dtype):
            notes += (f"{flag('dtype')} is ignored for the {request.role}, whose file says {reading.dtype.name}",)
        is_labelled = bool(tensor.record or request.layout)
        if is_layer and len(packing.letters or packing.origin_shape) not in _ORDERS:
            raise FmtError(
                f"a layer's {request.role} has rank 4 or 5, not {show(packing.origin_shape)}; "
                f"volumes need {flag('mode')}"
            )
        if is_layer and not set(packing.letters or "") <= set("NCDHW"):
            raise FmtError(f"a layer's {request.role} has the axes N, C, (D,) H and W, not those of {packing.letters}")
        operand = Operand(source, tensor, reading, is_labelled, notes)
    names_order = packing.letters and (tensor.record or (request.layout and packing.layout.is_plain) or given.origin)
    if is_layer and not (is_labelled and names_order):
        what = flag(f"{request.role}_shape") if request.shape is not None and is_labelled else f"the {request.role}"
        notes += (f"{what} is read as {operand.letters}",)
    return replace(operand, notes=notes)


MODES = ("layer", "valid", "flipped", "inverse")


@dataclass(frozen=True)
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


def _layer(request: ConvRequest, data: Operand, weight: Operand) -> Array:
    """The result, in the axis order of the input's origin."""
    batch, channels, *sizes = data.sizes
    filters, per_group, *kernel = weight.sizes
    rank, groups = data.spatial_rank, weight.reading.record.parameters.groups or 1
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
    takes_c0 = False
    if "dst" in values or data.is_labelled:
        values["src"] = Spec(plain_layout(data.letters) if request.mode == "layer" else data.packing.origin)
        dst = values.setdefault("dst", Spec(data.packing.layout))
        if not given.restore and "c0" in dst.layout.parameters:
            takes_c0 = not (dst.layout.fixed_c0 or dst.parameters.c0)
    if takes_c0 and not given.soc and data.packing.parameters.c0:
        values.setdefault("c0", data.packing.parameters.c0)
    options = Options(values)
    if not takes_c0 and any(each.reading.c0_source and not each.tensor.record for each in operands):
        return options.without("c0").without("soc")  # they describe an operand
    return options


def _written(request: ConvRequest, result: Array, operands: list[Operand]) -> ConvertResult:
    """Hand the result to `convert`, which casts, packs and publishes it."""
    tensor = Tensor("output", DTYPES[result.dtype.name], result.shape)
    spool = File.spool(tensor.nbytes)
    spool.write(result.astype(result.dtype.newbyteorder("<"), copy=False).tobytes(), 0)
    stamps = {path: stamp for operand in operands for path, stamp in operand.source.stamps.items()}
    source = Source("the result", [tensor], lambda tensor: region_of(spool, 0, tensor), stamps=stamps)
    source.container = NPY
    options = _result_options(request, operands)
    container = request.container or naming.output_container(request.output, "result.npy", NPY).name
    written = convert_source(Request("-", request.output, options, container=container, force=request.force), source)
    if options.parameters.c0 and not request.options.parameters.c0:
        written = replace(written, tensors=(replace(written.tensors[0], c0_source="the input's"),))
    return written


def convolve(request: ConvRequest) -> ConvertResult:
    _refuse_other_modes_options(request)
    is_layer = request.mode == "layer"
    options = request.options
    number = _number(request.weight.path)
    if is_layer and number is not None:
        raise FmtError(f"a number such as {number} is a kernel only for volumes; give {flag('mode')}, or name a file")
    with ExitStack() as stack, np.errstate(all="ignore"):
        wanted = (request.input,) if number is not None else (request.input, request.weight)
        sources = [stack.enter_context(open_source(each.path, each.access)) for each in wanted]
        data, *weights = operands = [
            read_operand(source, each, options, is_layer) for source, each in zip(sources, wanted)
        ]
        if is_layer:
            result = _layer(request, data, weights[0])
        else:
            result = _volume(request, data, weights[0] if number is None else number)
        written = _written(request, result, operands)
    notes = tuple(note for operand in operands for note in operand.notes)
    warnings = tuple(warning for operand in operands for warning in operand.reading.warnings)
    if weights and "groups" in weights[0].packing.layout.parameters and np.isnan(result).any():
        warnings += ("the result holds NaN; a packed weight's zeros spread an input's NaN or infinity across groups",)
    return replace(written, input=request.input.path, notes=notes + written.notes, warnings=warnings + written.warnings)
