"""Arrays in memory as an input, so that what reads files can read them too."""

from collections.abc import Mapping

import numpy as np

from fmtcli.dtypes import find_dtype
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes
from fmtcli.engine.regions import File, Region
from fmtcli.errors import FmtError
from fmtcli.files.container import Source, region_of
from fmtcli.files.formats.npy import dtype_of
from fmtcli.files.table import NPY, NPZ
from fmtcli.tensors.tensor import Tensor


class _Memory(File):
    """It has no descriptor, and can only be read."""

    def __init__(self, data: Bytes, name: str) -> None:
        self.data, self.name, self.path = data, name, None

    def read_runs(self, memory: Bytes, offsets: list[int], length: int) -> None:
        view, data = memory.data, self.data.data
        for start, offset in zip(range(0, len(view), length), offsets):
            view[start : start + length] = data[offset : offset + length]


def _tensor(name: str, array: Array) -> Tensor:
    if array.dtype.hasobject:
        raise FmtError(f"'{name}' holds Python objects; give an array of numbers")
    return Tensor(name, find_dtype(array.dtype.name) or dtype_of(array.dtype), array.shape)


def _in_whole_bytes(array: Array) -> Array:
    """ml_dtypes gives each narrow element a byte of its own, where a file would pack them. Their values are taken."""
    dtype = find_dtype(array.dtype.name)
    return array.astype(np.int8 if dtype.is_integer else np.float32) if dtype and dtype.is_sub_byte else array


def source_of_arrays(name: str, arrays: Mapping[str, Array], is_one: bool) -> Source:
    """An array that lies in neither C nor Fortran order is copied while it is read."""

    arrays = {key: _in_whole_bytes(array) for key, array in arrays.items()}

    def region(tensor: Tensor) -> Region:
        array = arrays[tensor.name]
        is_fortran = array.flags.f_contiguous and not array.flags.c_contiguous
        data = array.ravel("F" if is_fortran else "C").view(np.uint8)
        is_big_endian = array.dtype.byteorder == ">" and tensor.dtype.kind != "other"
        return region_of(_Memory(data, name), 0, tensor, is_fortran, is_big_endian)

    source = Source(name, [_tensor(key, array) for key, array in arrays.items()], region)
    source.container = NPY if is_one else NPZ
    return source
