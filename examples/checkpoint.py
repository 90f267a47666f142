"""A whole checkpoint: a small network with grouped and depthwise layers goes to packed layouts by rules, and back."""

from pathlib import Path

import numpy as np

import fmtcli

SHAPES = {
    "conv1.weight": (32, 3, 7, 7),
    "bn1.weight": (32,),
    "layer1.0.conv2.weight": (128, 4, 3, 3),
    "blocks.0.conv_dw.weight": (128, 1, 3, 3),
    "blocks.0.conv_pw.weight": (64, 128, 1, 1),
    "fc.weight": (10, 64),
    "fc.bias": (10,),
}
random = np.random.default_rng(0)
np.savez("network.npz", **{name: random.normal(size=shape).astype(np.float16) for name, shape in SHAPES.items()})

rules = Path(__file__).parent / "rules" / "pytorch_cnn.toml"
result = fmtcli.convert_file("network.npz", "packed.safetensors", rules=rules, verify=True, force=True)
for tensor in result.tensors:
    print(f"{tensor.name:26}{tensor.dst or 'copied':12}{tensor.out_shape}")

fmtcli.convert_file("packed.safetensors", "restored.npz", dst="origin", force=True)
assert fmtcli.diff_files("network.npz", "restored.npz").equal
print("every tensor came back bit for bit")
