"""Raw little-endian bytes with no header. Options or a sidecar say what they are."""

from collections.abc import Iterable

from fmtcli.dtypes import opaque
from fmtcli.engine.regions import File
from fmtcli.files.container import Fill, Source, Unfit, Written, region_of
from fmtcli.files.paths import stem
from fmtcli.tensors.tensor import Tensor


def recognises(file: File) -> bool:
    return False  # it is what is left when no other container does


def read(file: File) -> Source:
    undescribed = Tensor(stem(file.name), opaque(1), (file.size,), headerless=True)

    def peek(tensor: Tensor, offsets: list[int]) -> list[bytes]:
        return [file.read(offset * tensor.dtype.itemsize, tensor.dtype.itemsize) for offset in offsets]

    return Source(file.name, [undescribed], lambda tensor: region_of(file, 0, tensor), peek=peek)


def cannot_hold(tensors: list[Tensor], original: Source) -> Iterable[Unfit]:
    return (
        Unfit(tensor, f"raw files hold numbers, not {tensor.dtype.name}")
        for tensor in tensors
        if tensor.dtype.kind == "other"
    )


def write(file: File, tensors: list[Tensor], original: Source, fill: Fill) -> Written:
    (tensor,) = tensors
    file.reserve(tensor.nbytes)
    fill([(tensor, region_of(file, 0, tensor))])
    return Written(keeps_records=False)
