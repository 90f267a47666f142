"""Raw little-endian bytes with no header. Options or a sidecar say what they are."""

from collections.abc import Iterable

from fmtcli.dtypes import opaque
from fmtcli.engine.regions import File
from fmtcli.files.container import Fill, Source, Tensor, Written, region_of
from fmtcli.files.naming import stem


def read(file: File) -> Source:
    undescribed = Tensor(stem(file.name), opaque(1), (file.size,), headerless=True)
    return Source(file.name, "raw", [undescribed], lambda tensor: region_of(file, 0, tensor))


def objections(tensors: list[Tensor], template: Source) -> Iterable[tuple[Tensor, str]]:
    return (
        (tensor, f"raw files hold numbers, not {tensor.dtype.name}")
        for tensor in tensors
        if tensor.dtype.kind == "other"
    )


def write(file: File, tensors: list[Tensor], template: Source, fill: Fill) -> Written:
    (tensor,) = tensors
    file.reserve(tensor.nbytes)
    fill([(tensor, region_of(file, 0, tensor))])
    return Written(keeps_records=False)
