"""Ports a Keras model to PyTorch with one rules file, and compares their outputs. It needs keras and torch."""

import os
from pathlib import Path

os.environ.setdefault("KERAS_BACKEND", "torch")

import keras
import numpy as np
import torch
from safetensors.torch import load_file

import fmtcli


class Twin(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv2d = torch.nn.Conv2d(3, 4, (3, 2))
        self.depthwise_conv2d = torch.nn.Conv2d(4, 8, 3, groups=4)
        self.conv2d_transpose = torch.nn.ConvTranspose2d(8, 5, 2, stride=2)
        self.batch_normalization = torch.nn.BatchNorm2d(5, eps=1e-3)
        self.dense = torch.nn.Linear(8 * 8 * 5, 12)
        self.gru = torch.nn.GRU(4, 6, batch_first=True)

    def forward(self, images):
        features = self.batch_normalization(self.conv2d_transpose(self.depthwise_conv2d(self.conv2d(images))))
        return self.gru(self.dense(features.flatten(1)).reshape(-1, 3, 4))[0]


model = keras.Sequential(
    [
        keras.Input((8, 7, 3)),
        keras.layers.Conv2D(4, (3, 2)),
        keras.layers.DepthwiseConv2D(3, depth_multiplier=2),
        keras.layers.Conv2DTranspose(5, 2, strides=2),
        keras.layers.BatchNormalization(),
        keras.layers.Flatten(),
        keras.layers.Dense(12),
        keras.layers.Reshape((3, 4)),
        keras.layers.GRU(6, return_sequences=True),
    ]
)
random = np.random.default_rng(0)
for weight in model.weights:  # new biases are zero, which would hide a mistake
    weight.assign(random.uniform(-0.3, 0.3, weight.shape) + ("variance" in weight.name))
model.save_weights("model.weights.h5")

rules = Path(__file__).parent / "rules" / "keras_port.toml"
fmtcli.convert_file("model.weights.h5", "twin.safetensors", rules=rules, force=True)

twin = Twin().eval()
twin.load_state_dict(load_file("twin.safetensors"), strict=True)
images = random.normal(size=(2, 8, 7, 3)).astype(np.float32)
found = twin(torch.from_numpy(images).permute(0, 3, 1, 2)).detach().numpy()
error = np.abs(found - model.predict(images, verbose=0)).max()
print(f"The outputs differ by at most {error:.1e}.")
assert error < 1e-5
