"""What a rewritten file keeps faithfully, but no longer means what it did. Each gets a warning."""

import os
from collections import defaultdict
from collections.abc import Iterator

from h5py import h5a, h5d, h5o

from fmtcli.errors import some_of
from fmtcli.files.formats.hdf5.arranging import Arrangement
from fmtcli.files.formats.hdf5.library import Id, decode, encode
from fmtcli.files.formats.hdf5.links import linked_names
from fmtcli.files.formats.hdf5.reading import has_own_attributes
from fmtcli.files.formats.hdf5.tree import ROOT
from fmtcli.files.formats.hdf5.types import has_named_values
from fmtcli.tensors.tensor import Tensor

# Attributes by which netCDF, MATLAB, xarray, NeXus, PyTables, hdf5storage and HDF5's images describe a dataset.
_ABOUT_AXES = (
    "_Netcdf4Coordinates",
    "_Netcdf4Dimid",
    "_ARRAY_DIMENSIONS",
    "axes",
    "INTERLACE_MODE",
    "EXTDIM",
    "Python.Shape",
)
_ABOUT_TYPE = (
    "MATLAB_class",
    "MATLAB_int_decode",
    "_FillValue",
    "missing_value",
    "valid_range",
    "_Unsigned",
    "Python.numpy.UnderlyingType",
)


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
        if dataset.get_create_plist().fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
            yield "the fill value is lost, because it has the old type"
        if is_legacy_keras and after.needs_dtype_name:
            yield f"Keras cannot load {after.dtype.name} from a legacy .h5 file; cast a .weights.h5 file instead"
    if dataset.get_create_plist().get_layout() == h5d.VIRTUAL:
        yield "a virtual dataset reads as zeros unless HDF5 finds its unconverted source files from the output's folder"


def _of_tensors(arrangement: Arrangement) -> Iterator[tuple[str, str]]:
    original = arrangement.original
    root, before = h5o.open(original.handle, ROOT), {tensor.name: tensor.held for tensor in original.tensors}
    is_legacy_keras = any(h5a.exists(root, name) for name in (b"layer_names", b"model_config", b"keras_version"))
    for _, old_path, tensor in arrangement.entries:
        if tensor is None:
            continue
        old = before[decode(old_path)]
        if tensor.unreadable or tensor.axes_before is not None or tensor.dtype != old.dtype:
            for caution in _of_tensor(h5o.open(root, old_path), old, tensor, is_legacy_keras):
                yield tensor.name, caution
        if is_legacy_keras and tensor.name != old.name:
            yield tensor.name, "the attribute weight_names still lists the old name, so Keras cannot load the file"
        if any(has_own_attributes(h5o.open(root, encode(name))) for name in tensor.made_from[1:]):
            yield tensor.name, "a joined tensor keeps only the attributes of its first part"


def _of_links(arrangement: Arrangement, output_name: str) -> Iterator[tuple[str, str]]:
    original = arrangement.original
    new_names = {decode(old): decode(new) for old, new in arrangement.new_paths.items()}
    changed = {tensor.name for tensor in original.tensors if new_names.get(tensor.name) != tensor.name}
    if changed:
        kept = set(new_names.values())
        leads_to = linked_names((entry.link for entry in arrangement.entries), kept)
        for name, first in original.other_names().items():
            if first not in changed or name == new_names.get(first):
                continue
            if first in new_names and leads_to.get(name) == new_names[first]:
                yield name, "this is a second name of a renamed tensor, and it is not renamed"
            else:
                yield name, "this link no longer leads to its tensor, which was renamed, split, joined or left out"
    if len({os.path.dirname(os.path.realpath(name)) for name in (original.name, output_name)}) > 1:
        for link in original.links:
            if link.kind == "external" and not os.path.isabs(link.target[0]):
                yield decode(link.path), "HDF5 will now look in the output's folder for the file that this link names"


def cautions(arrangement: Arrangement, output_name: str) -> list[str]:
    names = defaultdict(list)
    for name, caution in (*_of_tensors(arrangement), *_of_links(arrangement, output_name)):
        names[caution].append(name)
    return [f"{some_of(found, 3)}: {caution}" for caution, found in names.items()]


def emptied_groups(arrangement: Arrangement) -> list[str]:
    """A note, if there are any."""
    names = list(map(decode, arrangement.empty_groups))
    return [f"groups that are now empty stay for their attributes or links: {some_of(names, 3)}"] if names else []
