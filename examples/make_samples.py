"""Writes the small inputs that docs/guide.md works on into the current folder. All values are random."""

import json
from pathlib import Path

import h5py
import numpy as np

import fmtcli

random = np.random.default_rng(0)


def normal(*shape):
    return random.normal(size=shape).astype(np.float16)


def write_language_model():
    """Four layers with the tensor names of Llama and SmolLM2, in two shards, as a model hub keeps them."""
    shapes = {
        "input_layernorm": (144,),
        "self_attn.q_proj": (144, 144),
        "self_attn.k_proj": (48, 144),
        "self_attn.v_proj": (48, 144),
        "self_attn.o_proj": (144, 144),
        "mlp.gate_proj": (384, 144),
        "mlp.up_proj": (384, 144),
        "mlp.down_proj": (144, 384),
    }
    shards = [
        {f"model.layers.{layer}.{name}.weight": normal(*shape) for layer in layers for name, shape in shapes.items()}
        for layers in ((0, 1), (2, 3))
    ]
    shards[0]["model.embed_tokens.weight"] = normal(1000, 144)
    folder, weight_map = Path("llm"), {}
    folder.mkdir(exist_ok=True)
    for number, tensors in enumerate(shards, 1):
        shard = f"model-{number:05}-of-00002.safetensors"
        np.savez("shard.npz", **tensors)
        fmtcli.convert_file("shard.npz", folder / shard, force=True)
        weight_map |= dict.fromkeys(tensors, shard)
    Path("shard.npz").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    (folder / "config.json").write_text('{"model_type": "llama"}')


def write_keras_weights():
    """The names and shapes that Keras 3 saves for the model in keras_port.py."""
    layers = {
        "conv2d": [(3, 2, 3, 4), (4,)],
        "depthwise_conv2d": [(3, 3, 4, 2), (8,)],
        "conv2d_transpose": [(2, 2, 5, 8), (5,)],
        "batch_normalization": [(5,)] * 4,
        "dense": [(320, 12), (12,)],
        "gru/cell": [(4, 18), (6, 18), (2, 18)],
    }
    with h5py.File("keras.weights.h5", "w") as file:
        for layer, shapes in layers.items():
            for number, shape in enumerate(shapes):
                file[f"layers/{layer}/vars/{number}"] = normal(*shape).astype(np.float32)


np.save("x.npy", normal(1, 32, 14, 14))
np.save("conv.npy", normal(64, 8, 3, 3))
np.save("q.npy", random.integers(-8, 8, (100, 256), np.int8))
np.save("scales.npy", random.integers(0, 256, (200, 6), np.uint8))
write_language_model()
write_keras_weights()
