"""Golden data for a test of a grouped Conv2D operator: packed inputs and the expected output, as raw files."""

import subprocess
import sys

import numpy as np

import fmtcli

GROUPS = 4
random = np.random.default_rng(0)
x = random.normal(size=(1, 32, 14, 14)).astype(np.float16)
w = random.normal(size=(64, 32 // GROUPS, 3, 3)).astype(np.float16)

fmtcli.convert(x, "NCHW", "NC1HWC0").tofile("x.bin")
fmtcli.convert(w, "NCHW", "FRACTAL_Z", groups=GROUPS).tofile("w.bin")
print("the kernel's weight has shape", fmtcli.infer_shape(w.shape, "NCHW", "FRACTAL_Z", groups=GROUPS))

# The reference convolution reads the very buffers that the operator will.
conv = f"""conv x.bin w.bin -o golden.bin --force --dtype fp16 --cast fp16 --groups {GROUPS} --padding 1
    --input-layout NC1HWC0 --input-shape 1,32,14,14 --weight-layout FRACTAL_Z --weight-shape 64,8,3,3"""
subprocess.run([sys.executable, "-m", "fmtcli", *conv.split()], check=True)

print("once the operator has written y.bin, check it with:")
print("  fmtcli diff y.bin golden.bin --a-layout NC1HWC0 --atol 1e-3 --rtol 1e-3")
