"""What a conversion will write. It is settled from headers alone, and does not change once it is made."""

from dataclasses import dataclass
from typing import NamedTuple

from fmtcli.dtypes import DType
from fmtcli.files.container import Container, Source
from fmtcli.jobs.convert.request import Request
from fmtcli.tensors.conversion import Conversion
from fmtcli.tensors.tensor import Tensor


class Input(NamedTuple):
    tensor: Tensor  # with the dtype and shape that it is read as
    conversion: Conversion | None = None  # None copies it


class Item(NamedTuple):
    """One tensor of the output, and what it comes from."""

    output: Tensor
    inputs: tuple[Input, ...]  # none for a tensor of the existing output that --add-to leaves as it is
    added_to: Tensor | None = None  # in the existing output

    @property
    def conversion(self) -> Conversion | None:
        """That of its first input. All of its inputs have the same target."""
        return self.inputs[0].conversion if self.inputs else None

    @property
    def stored_dtype(self) -> DType:
        """Of its inputs."""
        return self.inputs[0].tensor.dtype if self.inputs else self.output.dtype

    @property
    def casts(self) -> bool:
        return self.stored_dtype != self.output.dtype


@dataclass(frozen=True)
class Plan:
    request: Request
    source: Source
    output: str
    container: Container
    items: tuple[Item, ...]
    index_name: str | None = None  # of a folder, if the user named it
    existing: Source | None = None  # what --add-to adds to

    @property
    def outputs(self) -> list[Tensor]:
        return [item.output for item in self.items]

    @property
    def nbytes(self) -> int:
        return sum(item.output.nbytes for item in self.items)

    @property
    def original(self) -> Source:
        """The file whose attributes, metadata and shards the output keeps."""
        return self.existing or self.source
