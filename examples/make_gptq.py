"""Makes a checkpoint for rules/gptq_to_nz.toml: python make_gptq.py model.safetensors gptq.safetensors

Each projection is rounded to 4 bits, symmetrically and in groups, and stored as GPTQ stores it. This is plain rounding,
without GPTQ's correction of errors. It needs the `safetensors` package, and does not use fmtcli.
"""

import sys

import ml_dtypes  # noqa: F401  # lets NumPy read bfloat16
import numpy as np
from safetensors.numpy import load_file, save_file

GROUP = 64  # input channels that share a scale


def quantised(weight):
    """From a Linear weight [N, K], whole numbers from -8 to 7 as [K, N], and the scale of each group."""
    groups = weight.astype(np.float32).T.reshape(-1, GROUP, len(weight))
    scales = np.maximum(np.abs(groups).max(axis=1, keepdims=True) / 7.5, 1e-6).astype(np.float16)
    values = np.clip(np.rint(groups / scales), -8, 7).astype(np.int8)
    return values.reshape(-1, len(weight)), scales[:, 0]


def gptq_tensors(weight):
    values, scales = quantised(weight)
    codes = (values + 8).astype(np.uint32)
    return {
        "qweight": sum(codes[row::8] << 4 * row for row in range(8)).view(np.int32),
        "scales": scales,
        "qzeros": np.full((len(scales), len(weight) // 8), 0x77777777, np.int32),  # GPTQ stores the zero point less 1
        "g_idx": np.arange(len(values), dtype=np.int32) // GROUP,
    }


def main(source, output):
    tensors = {}
    for name, tensor in load_file(source).items():
        if name.endswith("_proj.weight"):
            tensors |= {name.removesuffix("weight") + part: each for part, each in gptq_tensors(tensor).items()}
        else:
            tensors[name] = tensor
    save_file({name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
