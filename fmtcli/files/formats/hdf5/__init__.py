"""HDF5. A tensor is a dataset, named by its path. Its record is one of its attributes.

Importing h5py takes longer than a small job does, so each function here imports the module that does its work.
"""

from collections.abc import Iterable

from fmtcli.engine.regions import File
from fmtcli.files.container import Fill, Source, Unfit, Written
from fmtcli.tensors.tensor import Tensor

_MAGIC = b"\x89HDF\r\n\x1a\n"


def recognises(file: File) -> bool:
    """The signature follows a user block, whose size is 0 or a power of two from 512."""
    offsets = (0, *(1 << bit for bit in range(9, file.size.bit_length())))
    return any(file.read(offset, len(_MAGIC)) == _MAGIC for offset in offsets)


def trial_read(file: File) -> None:
    from fmtcli.files.formats.hdf5 import child

    child.read_in_child(file)


def read(file: File, model_config: str = "") -> Source:
    """`model_config` is the JSON of a Keras model, where that is kept outside the file."""
    from fmtcli.files.formats.hdf5 import datasets

    return datasets.read(file, model_config)


def cannot_hold(tensors: list[Tensor], original: Source) -> Iterable[Unfit]:
    from fmtcli.files.formats.hdf5 import writer

    return writer.cannot_hold(tensors, original)


def write(file: File, tensors: list[Tensor], original: Source, fill: Fill) -> Written:
    from fmtcli.files.formats.hdf5 import writer

    return writer.write(file, tensors, original, fill)
