"""One tensor in each container, saved and loaded by the format's own library."""

import io
from pathlib import Path

import h5py
import numpy as np
import oracle
from safetensors.numpy import load_file, save_file
from support import A

PACKED = oracle.pack(A, "NCHW", "NC1HWC0")
TO_5HD = "convert --from NCHW --to NC1HWC0"
EXTENSIONS = ("npy", "bin", "npz", "h5", "safetensors")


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
        }[extension]()
    return path, ["--dtype", "fp32", "--shape", "2,3,4,5"] if extension == "bin" else []


def loaded(path):
    """The one tensor in a file, by the format's own library."""
    if path.endswith(".h5"):
        with h5py.File(path) as file:
            return next(iter(file.values()))[...]
    if path.endswith(".bin"):
        return np.fromfile(path, "<f4").reshape(PACKED.shape)
    found = load_file(path) if path.endswith(".safetensors") else np.load(io.BytesIO(Path(path).read_bytes()))
    return found if path.endswith(".npy") else next(iter(found.values()))
