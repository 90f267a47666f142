"""What a rewritten file keeps faithfully, but no longer means what it did. Each gets a warning."""

import os
from collections import defaultdict
from collections.abc import Iterator

from h5py import h5a, h5d, h5o

from fmtcli.errors import some_of
from fmtcli.files.formats.hdf5.library import Id, decode, encode
from fmtcli.files.formats.hdf5.reading import Hdf5Source
from fmtcli.files.formats.hdf5.tree import ROOT
from fmtcli.files.formats.hdf5.types import has_named_values
from fmtcli.tensors.tensor import Tensor

# Attributes by which netCDF, MATLAB, xarray, NeXus and HDF5's images describe a dataset.
_ABOUT_AXES = ("_Netcdf4Coordinates", "_Netcdf4Dimid", "_ARRAY_DIMENSIONS", "axes", "INTERLACE_MODE")
_ABOUT_TYPE = ("MATLAB_class", "MATLAB_int_decode", "_FillValue", "missing_value", "valid_range", "_Unsigned")


def _of_tensor(dataset: Id, before: Tensor, after: Tensor, is_legacy_keras: bool) -> Iterator[str]:
    def stale(attributes: tuple[str, ...], what: str) -> Iterator[str]:
        for name in attributes:
            if h5a.exists(dataset, encode(name)):
                yield f"the attribute {name} still describes the old {what}, so other programs may misread the data"

    if after.axes_before not in (None, tuple(range(len(before.shape)))):
        yield from stale(_ABOUT_AXES, "axes")
    if after.dtype != before.dtype:
        yield from stale(_ABOUT_TYPE, "type")
        if has_named_values(dataset.get_type()):
            yield "the names of the enumeration's values are lost"
        if is_legacy_keras and after.needs_dtype_name:
            yield f"Keras cannot load {after.dtype.name} from a legacy .h5 file; cast a .weights.h5 file instead"
    if dataset.get_create_plist().get_layout() == h5d.VIRTUAL:
        yield "a virtual dataset reads as zeros unless its sources are found from the output's folder, unconverted"


def cautions(original: Hdf5Source, tensors: list[Tensor], output_name: str) -> list[str]:
    """`tensors` are those that keep their place in the original's tree."""
    root, before = h5o.open(original.handle, ROOT), {tensor.name: tensor.held for tensor in original.tensors}
    is_legacy_keras = any(h5a.exists(root, name) for name in (b"layer_names", b"model_config", b"keras_version"))
    names = defaultdict(list)
    for tensor in tensors:
        if tensor.unreadable or tensor.axes_before is not None or tensor.dtype != before[tensor.name].dtype:
            for caution in _of_tensor(
                h5o.open(root, encode(tensor.name)), before[tensor.name], tensor, is_legacy_keras
            ):
                names[caution].append(tensor.name)
    gone = before.keys() - {tensor.name for tensor in tensors}
    for name, first in original.other_names().items() if gone else ():
        if first in gone:
            names["the tensor that this link led to is gone, or has another name"].append(name)
    if len({os.path.dirname(os.path.realpath(name)) for name in (original.name, output_name)}) > 1:
        for link in original.links:
            if link.kind == "external" and not os.path.isabs(link.target[0]):
                names["the file that this link names is now sought from the output's folder"].append(decode(link.path))
    return [f"{some_of(found, 3)}: {caution}" for caution, found in names.items()]
