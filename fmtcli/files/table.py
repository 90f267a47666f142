"""The containers. Every job imports this table, so a module imports a slow library only when it needs it."""

from fmtcli.dtypes import E2M1
from fmtcli.files.container import Container
from fmtcli.files.formats import checkpoint, hdf5, keras, npy, npz, onnx, pytorch, raw, safetensors
from fmtcli.files.formats.ascend import atb, dump, om

NPY = Container("npy", (".npy",), npy, npy, holds_one_tensor=True, has_sidecar=True)
NPZ = Container("npz", (".npz",), npz, npz, has_sidecar=True)
SAFETENSORS = Container(
    "safetensors", (".safetensors",), safetensors, safetensors, own_narrow_type=E2M1, has_signature=False
)
SHARDED = Container("sharded", (), safetensors, safetensors, own_narrow_type=E2M1, folder=checkpoint)
RAW = Container("raw", (".bin", ".raw"), raw, raw, holds_one_tensor=True, is_headerless=True, has_sidecar=True)

# An input is of the first kind whose reader recognises it.
CONTAINERS = (
    NPY,
    Container("pytorch", (".pt", ".pth", ".ckpt", ".bin"), pytorch, converts_to=SAFETENSORS),
    Container("keras", (".keras",), keras, converts_to=SAFETENSORS, trial_read=keras.trial_read),
    Container("om", (".om",), om, converts_to=SAFETENSORS),
    Container("atb", (".bin",), atb, converts_to=SAFETENSORS),
    NPZ,  # any other zip
    SAFETENSORS,
    Container("onnx", (".onnx",), onnx, converts_to=SAFETENSORS, has_signature=False),
    Container("hdf5", (".h5", ".hdf5"), hdf5, hdf5, copies_unread_data=True, trial_read=hdf5.trial_read),
    Container("dump", (), dump, converts_to=NPZ),
    RAW,
    SHARDED,
)
WRITABLE = tuple(container for container in CONTAINERS if container.writer)
