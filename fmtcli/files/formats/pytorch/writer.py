"""Writes PyTorch's zip: a dict of plain tensors, which `torch.load` takes with `weights_only=True`."""

from collections.abc import Iterable

from fmtcli.engine.regions import File
from fmtcli.files import records
from fmtcli.files.container import Fill, Source, Unfit, Written, region_of
from fmtcli.files.encodings.pickling import call, name, plain, tuple_of
from fmtcli.files.encodings.zip_writing import Entry, writing
from fmtcli.files.formats.pytorch import PICKLE, RECORDS
from fmtcli.files.formats.pytorch.views import STORAGE_DTYPES
from fmtcli.index.sizes import c_strides
from fmtcli.limits import MAX_PICKLE_STEPS
from fmtcli.tensors.tensor import Tensor
from fmtcli.text import flag

_FOLDER = "archive/"
_STEPS_PER_TENSOR = 25  # at most, and two more for each axis
_STORAGES = {dtype: kind for kind, dtype in reversed(STORAGE_DTYPES.items())}  # the first of each type is the plain one
# Newer types have no class of storage. These are PyTorch's names for them.
_UNTYPED = {
    **{word: word for word in ("uint16", "uint32", "uint64", "complex32")},
    **{f"float8_{fields}": f"float8_{fields}" for fields in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")},
    "float8_e8m0": "float8_e8m0fnu",
    "float4_e2m1": "float4_e2m1fn_x2",
}


def cannot_hold(tensors: list[Tensor]) -> Iterable[Unfit]:
    for tensor in tensors:
        dtype = tensor.dtype
        if dtype.kind == "opaque":
            yield Unfit(tensor, f"PyTorch needs the name of its {dtype.bits}-bit type", f"give {flag('dtype')}")
        elif dtype.name not in _STORAGES and dtype.name not in _UNTYPED:
            yield Unfit(tensor, f"PyTorch has no {dtype.name}")
        elif dtype.is_sub_byte and (tensor.shape or (1,))[-1] % 2:
            yield Unfit(tensor, f"PyTorch holds {dtype.name} in pairs along the last axis")
    # So that fmtcli can read what it wrote.
    if sum(_STEPS_PER_TENSOR + 2 * len(tensor.shape) for tensor in tensors) > MAX_PICKLE_STEPS - _STEPS_PER_TENSOR:
        yield Unfit(tensors[-1], f"the pickle would be past the limit of {MAX_PICKLE_STEPS:,} instructions")


def _pickled(tensor: Tensor, key: int) -> bytes:
    dtype = tensor.dtype
    shape = (*tensor.shape[:-1], tensor.shape[-1] // 2) if dtype.is_sub_byte else tensor.shape
    if dtype.name in _STORAGES:
        kind, count = f"torch.{_STORAGES[dtype.name]}Storage", tensor.nbytes // dtype.itemsize
        function, more = "_rebuild_tensor_v2", b""
    else:
        kind, count = "torch.storage.UntypedStorage", tensor.nbytes
        function, more = "_rebuild_tensor_v3", name(f"torch.{_UNTYPED[dtype.name]}")
    storage = tuple_of(plain("storage"), name(kind), plain(str(key)), plain("cpu"), plain(count)) + b"Q"
    view = plain(0), plain(shape), plain(c_strides(shape))
    return call(f"torch._utils.{function}", storage, *view, plain(False), call("collections.OrderedDict"), more)


def write(file: File, tensors: list[Tensor], original: Source, fill: Fill) -> Written:
    items = (plain(tensor.name) + _pickled(tensor, key) + b"s" for key, tensor in enumerate(tensors))
    small = {PICKLE: b"\x80\x02}" + b"".join(items) + b".", "byteorder": b"little", "version": b"3\n"}
    if recorded := [tensor for tensor in tensors if tensor.needs_entry]:
        small[RECORDS] = records.document(recorded).encode()
    entries = [Entry(_FOLDER + member, content) for member, content in small.items()]
    entries += [Entry(f"{_FOLDER}data/{key}", rest=tensor.nbytes) for key, tensor in enumerate(tensors)]
    with writing(file, entries) as (target, starts):
        fill((tensor, region_of(target, start, tensor)) for tensor, start in zip(tensors, starts[len(small) :]))
    written = Written()
    if original.structure:
        written.log.note("the output is one flat dict, which has each tensor under the name that fmtcli lists")
    return written
