"""The containers. Every job imports this table, so a module imports a slow library only when it needs it."""

from fmtcli.files.container import Container
from fmtcli.files.formats import dump, hdf5, npy, npz, raw, safetensors

NPY = Container("npy", (".npy",), npy, npy, holds_one_tensor=True, has_sidecar=True)
NPZ = Container("npz", (".npz",), npz, npz, has_sidecar=True)
SAFETENSORS = Container("safetensors", (".safetensors",), safetensors, safetensors, has_signature=False)
SHARDED = Container("sharded", (), safetensors, safetensors, is_folder=True)
RAW = Container("raw", (".bin", ".raw"), raw, raw, holds_one_tensor=True, is_headerless=True, has_sidecar=True)

# An input is of the first kind whose reader recognises it.
CONTAINERS = (
    NPY,
    NPZ,
    SAFETENSORS,
    Container("hdf5", (".h5", ".hdf5"), hdf5, hdf5, copies_unread_data=True, trial_read=hdf5.trial_read),
    Container("dump", (), dump, converts_to=NPZ),
    RAW,
    SHARDED,
)
WRITABLE = tuple(container for container in CONTAINERS if container.writer)
