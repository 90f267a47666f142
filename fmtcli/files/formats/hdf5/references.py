"""What points from one object to another, and must be pointed anew in a copy: references and dimension scales."""

from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5ds, h5o, h5r, h5t

from fmtcli.files.formats.hdf5 import chunks
from fmtcli.files.formats.hdf5.attributes import set_text, text_attribute, values_of
from fmtcli.files.formats.hdf5.library import Id, decode

SCALE_ATTRIBUTES = (b"DIMENSION_LIST", b"REFERENCE_LIST")
LABELS_ATTRIBUTE = b"DIMENSION_LABELS"


class References:
    def __init__(self, old: Id, new: Id, paths: dict[int, bytes], rearranged: set[bytes]) -> None:
        """`paths` has each object that both files hold, by its address in the old one."""
        self.old, self.new, self.paths, self.rearranged = old, new, paths, rearranged
        self.lost = 0

    def _path(self, reference: Any) -> bytes | None:
        try:
            return self.paths.get(h5o.get_info(h5r.dereference(reference, self.old)).addr)
        except (KeyError, ValueError):
            return None  # it dangled already

    def _moved(self, reference: Any) -> Any:
        if not reference:
            return reference
        path, is_region = self._path(reference), isinstance(reference, h5py.RegionReference)
        if path is None or (is_region and path in self.rearranged):
            self.lost += 1
            return type(reference)()
        if is_region:
            return h5r.create(self.new, path, h5r.DATASET_REGION, h5r.get_region(reference, self.old))
        return h5r.create(self.new, path, h5r.OBJECT)

    def remap(self, values: Any) -> None:
        for name in values.dtype.names or ():
            self.remap(values[name])
        for index in np.ndindex(values.shape) if values.dtype == object else ():
            if isinstance(values[index], h5py.Reference):
                values[index] = self._moved(values[index])
            elif isinstance(values[index], np.ndarray):
                self.remap(values[index])

    def rewrite(self, old: Id, new: Id) -> None:
        """The copy of a dataset leaves its references null."""
        if not old.get_type().detect_class(h5t.REFERENCE):
            return
        in_memory = h5t.py_create(old.dtype)
        for box in chunks.written_boxes(old):
            values, spaces = np.zeros(box.shape, old.dtype), chunks.spaces_of(old, box)
            old.read(*spaces, values, mtype=in_memory)
            self.remap(values)
            new.write(*spaces, values, mtype=in_memory)

    def attach_scales(self, old: Id, new: Id, axes_before: tuple[int | None, ...] | None) -> bool:
        """Move scales and labels to where their axes went. False if one of those axes is gone."""
        axes = range(old.rank) if axes_before is None else axes_before
        gone = [axis for axis in range(old.rank) if axis not in axes]
        scales, labels = (
            values_of(h5a.open(old, name)) if h5a.exists(old, name) else [b""] * old.rank
            for name in (SCALE_ATTRIBUTES[0], LABELS_ATTRIBUTE)
        )
        for axis, before in enumerate(axes):
            for reference in () if before is None else scales[before]:
                scale = h5o.open(self.new, path) if (path := self._path(reference)) else None
                if scale and text_attribute(scale, b"CLASS") == "DIMENSION_SCALE":  # the library crashes on others
                    h5ds.attach_scale(new, scale, axis)
                else:
                    self.lost += 1
        if axes_before is not None and any(labels):
            set_text(new, LABELS_ATTRIBUTE, ["" if before is None else decode(labels[before]) for before in axes])
        return not any(len(scales[axis]) or labels[axis] for axis in gone)
