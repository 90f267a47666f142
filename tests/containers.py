"""One tensor in each container, saved and loaded by the format's own library."""

import io
import pickle
import warnings
from pathlib import Path

import h5py
import numpy as np
import oracle
from models import mindspore_entry
from safetensors.numpy import load_file, save_file
from support import A

from fmtcli.files.encodings.protobuf import Message

PACKED = oracle.pack(A, "NCHW", "NC1HWC0")
TO_5HD = "convert --from NCHW --to NC1HWC0"
EXTENSIONS = ("npy", "bin", "npz", "h5", "safetensors", "pdparams", "ckpt")


def saved(extension):
    path = f"x.{extension}"
    if extension == "h5":
        with h5py.File(path, "w") as file:
            file["x"] = A
    else:
        {
            "npy": lambda: np.save(path, A),
            "bin": lambda: A.tofile(path),
            "npz": lambda: np.savez(path, x=A),
            "safetensors": lambda: save_file({"x": A}, path),
            "pdparams": lambda: Path(path).write_bytes(pickle.dumps({"x": A}, 4)),
            "ckpt": lambda: Path(path).write_bytes(mindspore_entry("x", A.shape, "Float32", A.tobytes())),
        }[extension]()
    return path, ["--dtype", "fp32", "--shape", "2,3,4,5"] if extension == "bin" else []


def loaded(path):
    """The one tensor in a file, by the format's own library."""
    if path.endswith(".h5"):
        with h5py.File(path) as file:
            return next(iter(file.values()))[...]
    if path.endswith(".bin"):
        return np.fromfile(path, "<f4").reshape(PACKED.shape)
    if path.endswith(".pdparams"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of the name that NumPy 1 needs for its module
            return pickle.loads(Path(path).read_bytes()).popitem()[1]
    if path.endswith(".ckpt"):  # MindSpore is too large to ask. test_mindspore.py compares the bytes with its own
        tensor = Message.of(Path(path).read_bytes()).message(1).message(2)
        return np.frombuffer(tensor.blob(3), tensor.text(2).lower().replace("int4", "int8")).reshape(tensor.numbers(1))
    found = load_file(path) if path.endswith(".safetensors") else np.load(io.BytesIO(Path(path).read_bytes()))
    return found if path.endswith(".npy") else next(iter(found.values()))
