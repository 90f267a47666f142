"""Each tensor as a view of a storage, read from the pickle's call that would rebuild it. Nothing is called."""

from dataclasses import replace
from typing import Any

from fmtcli.dtypes import DTYPES, DType, find_dtype, opaque
from fmtcli.errors import FmtError
from fmtcli.files.encodings.pickle import Name, Object, Persistent
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape, check_extent
from fmtcli.limits import MAX_NESTING, MAX_RANK, MAX_SIZE

STORAGE_DTYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Untyped": "uint8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "QInt8": "int8",
    "QInt32": "int32",
    "QUInt8": "uint8",
    "QUInt4x2": "uint8",
    "QUInt2x4": "uint8",
}
_SPECIAL_DTYPES = {
    "float4_e2m1fn_x2": DTYPES["float4_e2m1"],  # one of PyTorch's elements is two of these
    "bits16": opaque(2),
    **dict.fromkeys(("bits8", "bits1x8", "bits2x4", "bits4x2"), opaque(1)),
}
# Where each function takes its dtype and its metadata. All begin with the storage, offset, shape and strides.
_PLAIN = {
    "_rebuild_tensor": (None, None),
    "_rebuild_tensor_v2": (None, 6),
    "_rebuild_tensor_v3": (6, 7),
    "_rebuild_npu_tensor": (None, None),  # older torch_npu saved a copy on the CPU
}
_WRAPPERS = ("_rebuild_parameter", "_rebuild_parameter_with_state", "_rebuild_device_tensor_from_cpu_tensor")
_OLD_WRAPPERS = ("torch.nn.parameter.Parameter", "torch.autograd.variable.Variable")
_SUBCLASSES = ("_rebuild_from_type", "_rebuild_from_type_v2")
_NOT_READ = "fmtcli does not read {kind}; in PyTorch, save {instead} instead"
_UNREADABLE = {
    "_rebuild_qtensor": _NOT_READ.format(kind="quantised tensors", instead="tensor.int_repr() or tensor.dequantize()"),
    "_rebuild_sparse_tensor": _NOT_READ.format(kind="sparse tensors", instead="tensor.to_dense()"),
    "_rebuild_nested_tensor": _NOT_READ.format(kind="nested tensors", instead="tensor.unbind()"),
    "_rebuild_meta_tensor_no_storage": "it is a meta tensor, which has no data",
}
_SHARD = (
    "it is a DTensor, so this file has only one rank's shard of an FSDP checkpoint; "
    "in PyTorch, save tensor.full_tensor() instead"
)
_OTHER_KIND = _NOT_READ.format(kind="this kind of tensor", instead="a plain tensor on the CPU")


@immutable()
class TorchView:
    """A tensor as PyTorch describes it. The offset and the strides count its own elements."""

    dtype: DType
    shape: Shape
    strides: Shape = ()
    offset: int = 0
    storage: str = ""  # its key
    storage_bytes: int = 0
    unreadable: str | None = None
    attributes: Any = None  # the state that a program gave the tensor, such as the scales of a quantised weight


def _damaged() -> FmtError:
    return FmtError("its entry in the pickle is damaged")


def _size(value: Any) -> int:
    if type(value) is not int or not 0 <= value <= MAX_SIZE:
        raise _damaged()
    return value


def _sizes(value: Any) -> Shape:
    if isinstance(value, Object) and value.maker == "torch.Size" and value.arguments:
        value = value.arguments[0]
    if not isinstance(value, tuple | list):
        raise _damaged()
    if len(value) > MAX_RANK:
        raise FmtError(f"a shape of {len(value)} axes is past the limit of {MAX_RANK}")
    return tuple(map(_size, value))


def _last_word(name: Any) -> str:
    if not isinstance(name, Name):
        raise _damaged()
    return name.text.rpartition(".")[2]


def storage_dtype(kind: Any) -> DType:
    name = STORAGE_DTYPES.get(_last_word(kind).removesuffix("Storage"))
    if name is None:
        raise FmtError(f"fmtcli does not know the PyTorch storage type {kind.text!r}")
    return DTYPES[name]


def whole_storage(key: str, dtype: DType, count: Any) -> TorchView:
    return TorchView(dtype, (_size(count),), (1,), 0, key, dtype.nbytes(count))


def view_into(storage: TorchView, offset: Any, shape: Any, strides: Any) -> TorchView:
    view = replace(storage, offset=storage.offset + _size(offset), shape=_sizes(shape), strides=_sizes(strides))
    check_extent(view.shape)
    if len(view.shape) != len(view.strides):
        raise _damaged()
    return view


def storage_of(reference: Any) -> TorchView:
    """As one axis. The stream format has one more item, by which a storage could be a part of another."""
    match reference:
        case Persistent(("storage", kind, str(key), _, count, *more)) if len(key) <= 255:
            whole = whole_storage(key, storage_dtype(kind), count)
            match more:
                case [] | [None]:
                    return whole
                case [(_, offset, length)]:
                    return view_into(whole, offset, (length,), (1,))
    raise _damaged()


def _plain(arguments: tuple[Any, ...], dtype_at: int | None, metadata_at: int | None) -> TorchView:
    if len(arguments) < 4 or (dtype_at and len(arguments) <= dtype_at):
        raise _damaged()
    view = view_into(storage_of(arguments[0]), *arguments[1:4])
    if dtype_at:
        word = _last_word(arguments[dtype_at])
        dtype = _SPECIAL_DTYPES.get(word) or find_dtype(word)
        if dtype is None or (dtype.is_sub_byte and word not in _SPECIAL_DTYPES):
            return replace(view, dtype=opaque(1), unreadable=f"fmtcli does not know its type, torch.{word}")
        view = replace(view, dtype=dtype)
    if metadata_at and len(arguments) > metadata_at and isinstance(arguments[metadata_at], Object):
        bits = arguments[metadata_at].first_keys
        for bit in ("conj", "neg"):  # the stored values are then not the tensor's
            if bit in bits:
                cause = _NOT_READ.format(kind=f"tensors with the {bit} bit set", instead=f"tensor.resolve_{bit}()")
                return replace(view, unreadable=cause)
    return view


def _unreadable(function: str, arguments: tuple[Any, ...]) -> TorchView:
    """Its type and shape are listed where they are easy to find."""
    view, cause = TorchView(opaque(1), (0,)), _UNREADABLE.get(function, _OTHER_KIND)
    if function == "_rebuild_qtensor":
        view = _plain(arguments, None, None)
    elif function == "_rebuild_meta_tensor_no_storage" and len(arguments) > 1:
        view = TorchView(find_dtype(_last_word(arguments[0])) or opaque(1), _sizes(arguments[1]))
    elif function == "_rebuild_wrapper_subclass" and len(arguments) > 2:
        view = TorchView(find_dtype(_last_word(arguments[1])) or opaque(1), _sizes(arguments[2]))
        cause = _SHARD if _last_word(arguments[0]) == "DTensor" else cause
    elif function == "_rebuild_sparse_tensor":
        match arguments:
            case (_, (_indices, _values, Object("torch.Size") as size, *_)):  # COO
                view = TorchView(opaque(1), _sizes(size))
            case (_, (_rows, _columns, _values, Object("torch.Size") as size, *_)):  # CSR and its like
                view = TorchView(opaque(1), _sizes(size))
    check_extent(view.shape)
    return replace(view, unreadable=cause)


def _without_old_wrapper(value: Any) -> Any:
    """Before version 1.0, a parameter had its tensor as its first argument, or first in its state."""
    if isinstance(value, Object) and value.maker in _OLD_WRAPPERS:
        parts = value.arguments or value.state
        if not isinstance(parts, tuple) or not parts:
            raise _damaged()
        return parts[0]
    return value


def view_of(value: Any) -> TorchView | None:
    """The tensor that a value of the pickle stands for, if it is one."""
    value = _without_old_wrapper(value)
    match value:
        case Persistent(TorchView() as view):  # the tar format lists its tensors apart
            return view
        case Persistent(("module" | Name(), *_)):  # a class, with its source text
            return None
        case Persistent():
            return storage_of(value)
    if not isinstance(value, Object) or not value.maker.startswith(("torch.", "torch_npu.")):
        return None
    function, arguments = value.maker.rpartition(".")[2], value.arguments
    if not function.startswith("_rebuild_"):
        return None
    attributes = None
    for _ in range(MAX_NESTING):  # each turn takes off one wrapper, such as a Parameter
        if function in _PLAIN:
            view = _plain(arguments, *_PLAIN[function])
            return view if attributes is None else replace(view, attributes=attributes)
        if function in ("_rebuild_parameter_with_state", *_SUBCLASSES) and len(arguments) > 3:
            attributes = attributes or arguments[3]
        match arguments:
            case (Object(maker, inner), *_) if function in _WRAPPERS:
                function, arguments = maker.rpartition(".")[2], inner
            case (Name(maker), _, tuple(inner), *_) if function in _SUBCLASSES:
                function, arguments = maker.rpartition(".")[2], inner
            case _:
                return _unreadable(function, arguments)
    raise _damaged()
