"""The two operands of `conv`: what each one is, and its values in the order that a convolution wants."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from fmtcli.engine import values
from fmtcli.engine.arrays import Array
from fmtcli.engine.stream import load, occupied
from fmtcli.engine.windows import feed
from fmtcli.errors import FmtError, about, counted, some_of
from fmtcli.files.container import Source
from fmtcli.files.opening import Access
from fmtcli.index.mapping import Box, IndexMap, identity
from fmtcli.index.sizes import Shape, show
from fmtcli.index.steps import reorder
from fmtcli.jobs.names import NameFilter
from fmtcli.jobs.opened import Opened
from fmtcli.jobs.remarks import about_tensor
from fmtcli.layouts.connecting import connect, unpacking
from fmtcli.layouts.names import Spec, find_layout, parse_layout
from fmtcli.layouts.packing import bind
from fmtcli.layouts.parameters import Parameters
from fmtcli.layouts.table import ND, plain_layout
from fmtcli.tensors.dims import parse_shape
from fmtcli.tensors.identify import Claim, identify
from fmtcli.tensors.options import Options
from fmtcli.tensors.tensor import Tensor

_ORDERS = {4: "NCHW", 5: "NCDHW"}


class OperandRequest(NamedTuple):
    role: str  # "input" or "weight", which begins the names of its options
    path: str
    layout: object = None
    shape: object = None  # the logical one
    tensor: str | None = None
    access: Access = Access()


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
        found = values.values_of(memory, dtype)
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
        tensors = NameFilter([request.tensor] if request.tensor else []).apply(source.tensors, [])
        if len(tensors) != 1:
            found = f"{counted(len(tensors), 'tensor')} to choose from ({some_of([each.name for each in tensors], 3)})"
            raise FmtError(f"it has {found}; name one with --{request.role}-tensor")
    return tensors[0].without_record() if request.access.ignore_record else tensors[0]


def _claim(tensor: Tensor, request: OperandRequest, given: Options, is_layer: bool) -> Claim:
    src = None if request.layout is None else parse_layout(request.layout)
    shape = None if request.shape is None else parse_shape(request.shape)
    parameters = given.parameters if request.role == "weight" else replace(given.parameters, groups=None)
    is_unnamed = tensor.headerless or tensor.dtype.kind == "opaque"
    claim = Claim(src, origin_shape=shape, dtype=given.dtype if is_unnamed else None, parameters=parameters)
    if tensor.record:  # --c0 is then the result's
        origin = None if tensor.record.origin else given.origin
        return claim._replace(origin=origin, parameters=replace(parameters, c0=None, m0=None))
    is_packed = src is not None and not src.layout.is_plain
    if shape is None and (is_packed or tensor.headerless):
        raise FmtError(f"its logical shape is unknown; give --{request.role}-shape")
    order = _ORDERS.get(len(tensor.shape if shape is None else shape)) if is_layer else None
    assumed = plain_layout(order) if order else ND
    if is_packed:
        return claim._replace(origin=given.origin or assumed, soc=given.soc)
    return claim._replace(src=src or Spec(assumed))


def read_operand(source: Source, request: OperandRequest, given: Options, is_layer: bool) -> Operand:
    tensor = _only_tensor(source, request)
    with about_tensor(source, tensor):
        tensor.require_readable()
        reading = identify(tensor, _claim(tensor, request, given, is_layer))
        reading.dtype.require_values("conv")
        if reading.dtype.kind == "complex":
            raise FmtError(f"conv takes real numbers, not {reading.dtype.name}")
        packing, notes = reading.packing, reading.notes
        if given.dtype not in (None, reading.dtype):
            notes += (f"--dtype is ignored for the {request.role}, whose file says {reading.dtype.name}",)
        is_labelled = bool(tensor.record or request.layout)
        if is_layer and len(packing.letters or packing.origin_shape) not in _ORDERS:
            raise FmtError(
                f"a layer's {request.role} has rank 4 or 5, not {show(packing.origin_shape)}; volumes need --mode"
            )
        if is_layer and not set(packing.letters or "") <= set("NCDHW"):
            raise FmtError(f"a layer's {request.role} has the axes N, C, (D,) H and W, not those of {packing.letters}")
        operand = Operand(source, tensor, reading, is_labelled, notes)
    names_order = packing.letters and (tensor.record or (request.layout and packing.layout.is_plain) or given.origin)
    if is_layer and not (is_labelled and names_order):
        what = f"--{request.role}-shape" if request.shape is not None and is_labelled else f"the {request.role}"
        notes += (f"{what} is read as {operand.letters}",)
    return replace(operand, notes=notes)
