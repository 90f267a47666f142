"""A stored tensor that a job has identified."""

from dataclasses import dataclass
from functools import cached_property

from fmtcli.engine.regions import Region
from fmtcli.files.container import Source
from fmtcli.layouts.packing import Packing
from fmtcli.tensors.identify import Reading
from fmtcli.tensors.tensor import Tensor


@dataclass(frozen=True)
class Opened:
    source: Source
    tensor: Tensor  # as its file lists it
    reading: Reading

    @property
    def packing(self) -> Packing:
        return self.reading.packing

    @cached_property
    def region(self) -> Region:
        return self.source.region(self.reading.applied_to(self.tensor))
