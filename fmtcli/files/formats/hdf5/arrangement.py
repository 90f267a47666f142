"""Where each object of a rewritten file goes, and what it keeps faithfully but no longer means what it did."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from h5py import h5a, h5d, h5o, h5t

from fmtcli.errors import some_of
from fmtcli.files.formats.hdf5.datasets import Hdf5Source, has_named_values, has_own_attributes
from fmtcli.files.formats.hdf5.library import Id, decode, encode
from fmtcli.files.formats.hdf5.links import ROOT, Link, linked_names
from fmtcli.immutable import immutable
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


@immutable()
class Entry:
    """One link of the output."""

    link: Link  # for a part of a split or a joined tensor, the target is None, as it is no object of the original
    old_path: bytes  # of the object whose attributes and storage it takes
    tensor: Tensor | None = None


def _groups_above(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path


class Arrangement:
    def __init__(self, original: Hdf5Source, tensors: list[Tensor]) -> None:
        self.original = original
        self._made_from: dict[bytes, list[Tensor]] = defaultdict(list)
        for tensor in tensors:
            self._made_from[encode(tensor.made_from[0])].append(tensor)
        # The datasets that stay one dataset. Second names and references follow these.
        self.new_paths = {
            path: encode(made[0].name)
            for path, made in self._made_from.items()
            if len(made) == len(made[0].made_from) == 1
        }
        entries = sorted(self._entries(), key=self._may_precede_its_group)
        sources = {encode(name) for tensor in tensors for name in tensor.made_from}
        left = {group for path in sources for group in _groups_above(path)}
        removed = left - self._groups_in_use(entries, left)
        self.entries = [entry for entry in entries if entry.tensor or entry.link.path not in removed]
        parents = {group for entry in self.entries for group in _groups_above(entry.link.path)}
        self.empty_groups = sorted(left - removed - parents)  # those that rules have emptied, and that stay
        self._others = {entry.link.path for entry in self.entries if not entry.tensor}

    def _entries(self) -> Iterator[Entry]:
        datasets = {encode(tensor.name) for tensor in self.original.tensors}
        for link in self.original.links:
            if link.path in datasets:
                target = link.target if link.path in self.new_paths else None
                for tensor in self._made_from.get(link.path, ()):
                    path = encode(tensor.name)
                    charset = link.charset if path == link.path else h5t.CSET_UTF8
                    yield Entry(Link(path, "object", target, charset), link.path, tensor)
            elif link.kind == "hard" and link.target in datasets:
                if self.new_paths.get(link.target) not in (None, link.path):
                    yield Entry(replace(link, target=self.new_paths[link.target]), link.target)
            elif link.kind != "custom":
                yield Entry(link, link.target if link.kind == "hard" else link.path)

    @staticmethod
    def _may_precede_its_group(entry: Entry) -> bool:
        """A dataset that moves to another group is made last, and so are its second names."""
        path = entry.link.target if entry.link.kind == "hard" else entry.link.path
        return posixpath.dirname(path) != posixpath.dirname(entry.old_path)

    def _groups_in_use(self, entries: list[Entry], left: set[bytes]) -> set[bytes]:
        """Of the groups that held tensors, one that is now empty stays only for its attributes or a second name."""
        wanted = {entry.link.target for entry in entries if entry.link.kind == "hard"} & self.original.groups
        wanted |= {group for group in left if h5a.get_num_attrs(h5o.open(self.original.handle, group))}
        members = {entry.link.path for entry in entries if entry.tensor or entry.link.path not in left}
        return wanted | {group for path in wanted | members for group in _groups_above(path)}

    def clash(self, name: str) -> str | None:
        """What stands in the way of a new name. The library would follow a link, even into another file."""
        path = encode(name)
        if path in self._others:
            return f"the file keeps a {'group' if path in self.original.groups else 'link or object'} of this name"
        for group in _groups_above(path):
            if group in self._others and group not in self.original.groups:
                return f"its name needs a group '{decode(group)}', but the file keeps a link or object of that name"
        return None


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
    for entry in arrangement.entries:
        old_path, tensor = entry.old_path, entry.tensor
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
