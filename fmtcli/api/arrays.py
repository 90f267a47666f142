"""Converting arrays in memory. PyTorch is never imported: a caller who has one of its tensors has imported it."""

import math
import sys
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fmtcli.api.edge import LayoutLike, PathLike, ShapeLike, StepsLike, speaks_python
from fmtcli.dtypes import find_dtype
from fmtcli.engine import arithmetic
from fmtcli.engine.kernel import Bytes, new_bytes
from fmtcli.engine.legs import rearrange_by_legs
from fmtcli.engine.narrow import bytes_of, narrow, widen
from fmtcli.engine.shortcuts import rearrange_whole_bytes
from fmtcli.engine.stream import occupied
from fmtcli.engine.threads import thread_count
from fmtcli.errors import FmtError
from fmtcli.files.formats.npy import dtype_of
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import Shape
from fmtcli.layouts.mappings import connect
from fmtcli.layouts.packing import Packing
from fmtcli.tensors.conversion import Conversion, plan_data
from fmtcli.tensors.identify import Reading
from fmtcli.tensors.options import OPTIONS, Options
from fmtcli.tensors.tensor import Tensor, held_shape
from fmtcli.values.padding import refuse_clean_rival


def as_array(given: Any) -> NDArray[Any]:
    """It shares the memory of a tensor on the CPU. bfloat16 and the 8-bit floats become the types of ml_dtypes."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(given, torch.Tensor):
        return np.asarray(given)
    name = str(given.dtype).removeprefix("torch.")
    try:
        tensor = given.detach().cpu().resolve_conj().resolve_neg()
        if name == "bfloat16" or name.startswith("float8_"):
            import ml_dtypes

            bits = tensor.view(torch.int16 if name == "bfloat16" else torch.uint8)
            return np.asarray(bits.numpy().view(getattr(ml_dtypes, name)))
        return np.asarray(tensor.numpy())
    except (TypeError, RuntimeError, AttributeError) as error:
        raise FmtError(f"this PyTorch tensor of {name} cannot be read as an array: {error}") from None


@lru_cache(maxsize=1024, typed=True)  # parsing and planning take longer than moving a small weight
def _planned(numpy_type: np.dtype[Any], shape: Shape, /, **given: Any) -> Conversion:
    options = Options.parse(**given)
    if not options.changes_tensors:
        raise FmtError("name the destination layout with dst, or give steps or perm")
    if numpy_type.hasobject:
        raise FmtError("the array holds Python objects; give one of numbers")
    dtype = find_dtype(numpy_type.name) or dtype_of(numpy_type)  # by name first, for the types of ml_dtypes
    conversion = plan_data(Tensor("", dtype, shape), options)
    if idle := options.idle(conversion.used):
        raise FmtError(idle[0])
    return conversion


def _out_of_holders(array: NDArray[Any], source: Reading) -> NDArray[Any]:
    if source.holder is None:
        return array
    if source.dtype.is_narrow:
        return widen(array, source.packing.shape, source.dtype.bits)
    return bytes_of(array).reshape(source.packing.shape)


def _check_padding(array: NDArray[Any], source: Reading) -> None:
    """An array gets no notes, so its padding is read only if other groups or another C0 would fit too."""
    if not (source.assumed and source.packing.padding and source.assumed.rivals):
        return
    array = _out_of_holders(array, source)
    elements = np.ascontiguousarray(array).reshape(-1).view(np.uint8).reshape(array.size, -1)

    def is_clean(packing: Packing) -> bool:
        mask = occupied([connect(packing, (), packing)], Box.whole(packing.fine_shape))
        return mask is None or not elements[~mask].any()

    if not is_clean(source.packing):
        refuse_clean_rival(source.assumed, is_clean)


def _moved(array: NDArray[Any], conversion: Conversion, threads: int) -> NDArray[Any]:
    """In the target's layout, with a byte for each element that was in a holder."""
    array = _out_of_holders(array, conversion.source)
    return rearrange_by_legs(array, conversion.route, conversion.target.shape, threads)


def _cast(array: NDArray[Any], conversion: Conversion) -> NDArray[Any]:
    """A C-order array with its values cast."""
    casting, mapping = arithmetic.Casting(conversion.source.dtype, conversion.out_dtype), conversion.mapping
    memory = array.astype(array.dtype.newbyteorder("<"), copy=False).reshape(-1).view(np.uint8)
    mask = None if casting.keeps_zero_bits else occupied([mapping], Box.whole(mapping.target_shape))
    result = casting.apply([memory], new_bytes) if mask is None else casting.apply_where(mask, [memory])
    numpy_type = np.uint8 if casting.dtype.is_narrow else arithmetic.numpy_type(casting.dtype)
    casting.finish()
    return result.view(numpy_type).reshape(array.shape)


def _in_holders(packed: Bytes, conversion: Conversion) -> NDArray[Any]:
    holder = conversion.holder
    assert holder
    shape = held_shape(conversion.target.shape, conversion.out_dtype, holder)
    return packed.view(arithmetic.numpy_type(holder)).reshape(shape)


def _converted(array: NDArray[Any], conversion: Conversion, threads: int) -> NDArray[Any]:
    source, dtype, holder = conversion.source, conversion.out_dtype, conversion.holder
    casts = dtype != source.dtype
    has_whole_words = holder and math.prod(conversion.target.shape[-1:]) * dtype.bits % holder.bits == 0
    if source.holder and has_whole_words and not (casts or len(conversion.route) > 1):
        packed = rearrange_whole_bytes(array, conversion.mapping, dtype.bits, threads)
        if packed is not None:
            return _in_holders(packed, conversion)
    result = _moved(array, conversion, threads)
    result = _cast(result, conversion) if casts else result
    # An array of ml_dtypes, which has a byte for each element, stays one unless more is asked.
    if holder and (casts or source.holder or conversion.asked_holder):
        result = _in_holders(narrow(result.view(np.uint8), dtype.bits, holder.itemsize), conversion)
    return result


@speaks_python({"ignore_record": lambda _: "a view of the array as integers"})
def convert(
    array: ArrayLike,
    src: LayoutLike,
    dst: LayoutLike | None = None,
    *,
    groups: int | None = None,
    c0: int | None = None,
    m0: int | None = None,
    origin: LayoutLike | None = None,
    origin_shape: ShapeLike | None = None,
    dtype: object = None,
    soc: PathLike | None = None,
    steps: StepsLike | None = None,
    perm: ShapeLike | None = None,
    depthwise: str | None = None,
    cast: object = None,
    holder: object = None,
    reshape_type: str | None = None,
    input_size: int | None = None,
    hidden_size: int | None = None,
    state_size: int | None = None,
    threads: int | None = None,
) -> NDArray[Any]:
    """A new C-order array in layout `dst`, with the same dtype and bits unless `cast` is given. Padding is zero.

    An array carries no record, so a packed `src` needs its logical shape in `origin_shape`, and its `groups`. That
    shape is in the axis order of `origin`, which is `dst` unless given. `dtype` names what the bytes are, for C0.
    4-bit and 2-bit elements come back packed in the integers that `holder` names.

    >>> weight = np.ones((32, 8, 3, 3), np.float16)
    >>> packed = convert(weight, "NCHW", "FRACTAL_Z", groups=4)
    >>> packed.shape
    (18, 1, 16, 16)
    >>> convert(packed, "FRACTAL_Z", "HWCN", origin_shape=(3, 3, 8, 32), groups=4).shape
    (3, 3, 8, 32)
    """
    given = {name: value for name, value in locals().items() if value is not None and name in OPTIONS}
    if isinstance(steps, list):
        given["steps"] = tuple(steps)
    data = as_array(array)
    is_lasting = soc is None and all(isinstance(value, Hashable) for value in given.values())  # a file may change
    conversion = (_planned if is_lasting else _planned.__wrapped__)(data.dtype, data.shape, **given)
    _check_padding(data, conversion.source)
    return _converted(data, conversion, thread_count(threads))
