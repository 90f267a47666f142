"""Converting arrays in memory."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fmtcli.api.arguments import LayoutLike, PathLike, ShapeLike
from fmtcli.dtypes import DType, find_dtype
from fmtcli.engine.arrays import rearrange
from fmtcli.engine.threads import thread_count
from fmtcli.errors import FmtError
from fmtcli.files.container import Tensor
from fmtcli.files.npy import dtype_of
from fmtcli.jobs.conversion import plan_conversion
from fmtcli.layouts.options import parse_options, unless_one


def _dtype_in(array: NDArray[Any]) -> DType:
    if array.dtype.hasobject:
        raise FmtError("the array holds Python objects; give one of numbers")
    return find_dtype(array.dtype.name) or dtype_of(array.dtype)  # by name first, for the types of ml_dtypes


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
    given = dict(locals(), groups=unless_one(groups))
    del given["array"], given["threads"]
    options = parse_options(**given)
    if not options.changes_tensors:
        raise FmtError("name the destination layout with dst, or give perm")
    data = np.asarray(array)
    conversion = plan_conversion(Tensor("", _dtype_in(data), data.shape), options)
    return rearrange(data, conversion.mapping, conversion.target.shape, thread_count(threads))
