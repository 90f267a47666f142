"""Writes golden.npy and output.bin: a matrix product, and what a faulty kernel makes of it. No NPU is involved."""

import numpy as np

import fmtcli

M, K, N = 208, 64, 304
BLOCK = 32  # columns that the kernel computes at a time

random = np.random.default_rng(0)
x, w = (random.normal(size=shape).astype(np.float16).astype(np.float64) for shape in ((M, K), (K, N)))
np.save("golden.npy", (x @ w).astype(np.float16))

y = np.zeros((M, N), np.float16)
for block in range(N // BLOCK):  # the fault: this rounds down, so the last 16 columns are never computed
    columns = slice(block * BLOCK, (block + 1) * BLOCK)
    for half in (slice(K // 2), slice(K // 2, K)):  # each partial sum is rounded, which is harmless noise
        y[:, columns] += (x[:, half] @ w[half, columns]).astype(np.float16)
fmtcli.convert(y, "ND", "FRACTAL_NZ").tofile("output.bin")  # the kernel leaves its result in tiles
