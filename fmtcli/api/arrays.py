"""Converting arrays in memory."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fmtcli.api.arguments import LayoutLike, PathLike, ShapeLike
from fmtcli.dtypes import find_dtype
from fmtcli.engine.arrays import rearrange
from fmtcli.engine.threads import thread_count
from fmtcli.errors import FmtError
from fmtcli.files.container import Tensor
from fmtcli.files.formats.npy import dtype_of
from fmtcli.index.sizes import Shape
from fmtcli.tensors.conversion import Conversion, plan_conversion
from fmtcli.tensors.options import parse_options, unless_one


@lru_cache(maxsize=1024, typed=True)  # parsing and planning take longer than moving a small weight
def _planned(numpy_type: np.dtype[Any], shape: Shape, /, **given: Any) -> Conversion:
    options = parse_options(**given)
    if not options.changes_tensors:
        raise FmtError("name the destination layout with dst, or give perm")
    if numpy_type.hasobject:
        raise FmtError("the array holds Python objects; give one of numbers")
    dtype = find_dtype(numpy_type.name) or dtype_of(numpy_type)  # by name first, for the types of ml_dtypes
    return plan_conversion(Tensor("", dtype, shape), options)


def convert(
    array: ArrayLike,
    src: LayoutLike,
    dst: LayoutLike | None = None,
    *,
    groups: int | None = 1,
    c0: int | None = None,
    m0: int | None = None,
    origin: LayoutLike | None = None,
    origin_shape: ShapeLike | None = None,
    dtype: object = None,
    soc: PathLike | None = None,
    perm: ShapeLike | None = None,
    depthwise: str | None = None,
    reshape_type: str | None = None,
    input_size: int | None = None,
    hidden_size: int | None = None,
    state_size: int | None = None,
    threads: int | None = None,
) -> NDArray[Any]:
    """A new C-order array in layout `dst`, with the same dtype and the same bits. Padding is zero.

    An array carries no record, so a packed `src` needs its logical shape in `origin_shape`, and its `groups`. That
    shape is in the axis order of `origin`, which is `dst` unless given. `dtype` names what the bytes are, for C0.

    >>> weight = np.ones((32, 8, 3, 3), np.float16)
    >>> packed = convert(weight, "NCHW", "FRACTAL_Z", groups=4)
    >>> packed.shape
    (18, 1, 16, 16)
    >>> convert(packed, "FRACTAL_Z", "HWCN", origin_shape=(3, 3, 8, 32), groups=4).shape
    (3, 3, 8, 32)
    """
    given = {name: value for name, value in locals().items() if value is not None}
    given["groups"] = unless_one(groups)
    data, cores = np.asarray(given.pop("array", None)), thread_count(given.pop("threads", None))
    is_lasting = soc is None and all(isinstance(value, Hashable) for value in given.values())  # a file may change
    conversion = (_planned if is_lasting else _planned.__wrapped__)(data.dtype, data.shape, **given)
    return rearrange(data, conversion.mapping, conversion.target.shape, cores)
