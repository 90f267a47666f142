"""A region that is in no file, and makes each box when it is read."""

from __future__ import annotations

from functools import cached_property, partial

from fmtcli.engine.kernel import Bytes, View, separate_buffers, thread_buffer
from fmtcli.engine.narrow import NarrowRegion
from fmtcli.engine.regions import Region, view_of_box
from fmtcli.engine.stream import Flow, copy_parts
from fmtcli.engine.windows import PYTHON_BYTES, Feeds
from fmtcli.immutable import immutable
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import c_strides


def is_stored(region: Region) -> bool:
    """Only then can its axes be split or merged."""
    return type(region) is Region or (type(region) is NarrowRegion and is_stored(region.words))


@immutable(eq=False, kw_only=True)
class Intermediate(Region):
    """The target of a flow. It has the shape and strides that it would have if it were stored."""

    flow: Flow

    @classmethod
    def of(cls, flow: Flow, itemsize: int) -> Intermediate:
        return cls(flow.feeds[0].region.file, 0, flow.shape, itemsize, c_strides(flow.shape, itemsize), flow=flow)

    @cached_property
    def _feeds(self) -> Feeds:
        return Feeds(self.flow.feeds)

    @property
    def working_bytes(self) -> int:
        return max(self.itemsize, self.flow.working_bytes, *(region.working_bytes for region, _ in self.flow.feeds))

    @property
    def depth(self) -> int:
        own = 1 if self.flow.is_copy else 2 * self.flow.buffers + 1
        return own + max(region.depth for region, _ in self.flow.feeds)

    def widened(self, box: Box, gap: int) -> Box:
        return box

    def read_cost(self, box: Box) -> float:
        return PYTHON_BYTES + box.size * self.itemsize + self._feeds.cost(box)

    def read(self, box: Box, memory: Bytes) -> View:
        with separate_buffers("intermediate"):
            if self.flow.is_copy:
                copy_parts(self._feeds.parts(box), box, memory)
            else:
                memory[:] = self.flow.make(box, self._feeds.parts(box), "flow", partial(thread_buffer, "result"))
        return view_of_box(memory, box, self.itemsize)
