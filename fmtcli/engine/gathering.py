"""Reads a stored tensor with one axis in the order of a long list, such as a permutation of its rows."""

from __future__ import annotations

import itertools
import math

import numpy as np

from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes, View, element_type, thread_buffer
from fmtcli.engine.regions import Region, view_of_box
from fmtcli.engine.windows import READ_CALL_BYTES, Feed, feed
from fmtcli.immutable import immutable
from fmtcli.index.mapping import Box, IndexMap
from fmtcli.index.sizes import c_strides, dot
from fmtcli.index.steps import Take, replacing

_SPAN_BYTES = 4 * 1024 * 1024  # read at once, beside the window


def positions_of(take: Take) -> Array:
    return np.fromiter(itertools.chain.from_iterable(take.runs), np.intp)


@immutable(eq=False, kw_only=True)
class _Gathered(Region):
    """It has the shape and strides that it would have if it were stored."""

    stored: Region
    axis: int
    positions: Array

    @property
    def working_bytes(self) -> int:
        return self.stored.working_bytes

    def read(self, box: Box, memory: Bytes) -> View:
        axis = self.axis
        element = element_type(self.itemsize)
        wanted = self.positions[box.slices[axis]]
        result = memory.view(element).reshape(box.shape)
        for places in self._neighbours(wanted, box.size // len(wanted) * self.itemsize):
            low, high = int(wanted[places].min()), int(wanted[places].max())
            span = Box(replacing(box.start, axis, low), replacing(box.shape, axis, high - low + 1))
            view = self.stored.read(span, thread_buffer("gathered", span.size * self.itemsize))
            found = np.ndarray(
                span.shape, element, view.memory, view.offset + dot(span.start, view.strides), view.strides
            )
            if len(places) == len(wanted):
                np.take(found, wanted - low, axis, out=result, mode="clip")  # the default mode would copy `out`
            else:
                result.swapaxes(0, axis)[places] = found.swapaxes(0, axis)[wanted[places] - low]
        return view_of_box(memory, box, self.itemsize)

    def _neighbours(self, wanted: Array, slice_bytes: int) -> list[Array]:
        """Places in `wanted`, in groups that one read serves."""
        places = np.argsort(wanted)
        in_order = wanted[places]
        is_far = (np.diff(in_order) - 1) * self.stored.strides[self.axis] > READ_CALL_BYTES
        span = max(1, max(_SPAN_BYTES, slice_bytes * len(wanted)) // slice_bytes)
        return np.split(places, np.flatnonzero(is_far | (np.diff((in_order - in_order[0]) // span) > 0)) + 1)


def gathered_feed(region: Region, take: Take | None, mapping: IndexMap) -> Feed:
    """The feed of a stored tensor, from which `take` is taken before the mapping applies."""
    if take is None or 0 in mapping.source_shape:
        return feed(region, mapping)
    shape = mapping.source_shape
    length = math.prod(region.shape) * shape[take.axis] // math.prod(shape)  # of that axis, as it is stored
    stored = region.refined(replacing(shape, take.axis, length))
    strides, positions = c_strides(shape, stored.itemsize), positions_of(take)
    gathered = _Gathered(
        stored.file, 0, shape, stored.itemsize, strides, stored=stored, axis=take.axis, positions=positions
    )
    return Feed(gathered, mapping)
