"""What the packers of other projects gave, for arrays and for files."""

import hashlib

import numpy as np
import pytest
from support import noise, vectors

import fmtcli

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
INPUTS = {
    None: lambda x: x,
    "uint4": lambda x: x & 15,
    "uint2": lambda x: x & 3,
    "int4": lambda x: ((x & 15) ^ 8).astype(np.int8) - 8,
    "float4_e2m1": lambda x: E2M1[x & 15],
}


@pytest.mark.parametrize("case", vectors("sub-byte"), ids=lambda case: case["kind"])
def test_vector(case):
    array = INPUTS[case.get("input")](noise(case["shape"], case["dtype"]))
    np.save("in.npy", array)
    fmtcli.convert_file("in.npy", "out.npy", case["from"], case["to"], verify=True, no_sync=True, **case["options"])
    for result in (fmtcli.convert(array, case["from"], case["to"], **case["options"]), np.load("out.npy")):
        assert list(result.shape) == case["out_shape"]
        assert hashlib.sha256(result.tobytes()).hexdigest() == case["sha256"]
