"""Writes expected.npy and tiles.bin: a matrix, and its FRACTAL_NZ form with three faults. No NPU is involved."""

import numpy as np

import fmtcli

expected = np.random.default_rng(0).normal(size=(512, 768)).astype(np.float16)
np.save("expected.npy", expected)

output = expected.copy()
output[:128, 15::16] *= 2  # on the first core, the last lane of each tile is added twice
output[384:, 512:] = 0  # the last core never writes
output[300, 200] = np.nan  # one element is read before it is set
fmtcli.convert(output, "ND", "FRACTAL_NZ").tofile("tiles.bin")
