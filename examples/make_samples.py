"""Writes the small inputs that the manual works on into the current folder. All values are random."""

import json
import runpy
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np

import fmtcli

random = np.random.default_rng(0)
HIDDEN, HEADS, KV_HEADS, INTERMEDIATE, VOCABULARY = 192, 12, 2, 384, 1000
BLOCK, GROUP = 128, 32  # what one scale covers, in FP8 and in AWQ
TYPE_NAMES = {"bfloat16": "BF16", "float16": "F16", "float32": "F32", "float8_e4m3fn": "F8_E4M3", "int32": "I32"}


def normal(*shape, dtype=np.float16):
    return random.normal(size=shape).astype(dtype)


def save_safetensors(path, tensors):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": TYPE_NAMES[tensor.dtype.name], "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"".join(each.tobytes() for each in tensors.values()))


def language_model():
    """Two shards of two layers each, with the tensor names of Llama."""
    kv_rows = HIDDEN // HEADS * KV_HEADS
    shapes = {
        "input_layernorm": (HIDDEN,),
        "self_attn.q_proj": (HIDDEN, HIDDEN),
        "self_attn.k_proj": (kv_rows, HIDDEN),
        "self_attn.v_proj": (kv_rows, HIDDEN),
        "self_attn.o_proj": (HIDDEN, HIDDEN),
        "mlp.gate_proj": (INTERMEDIATE, HIDDEN),
        "mlp.up_proj": (INTERMEDIATE, HIDDEN),
        "mlp.down_proj": (HIDDEN, INTERMEDIATE),
    }
    shards = [
        {f"model.layers.{layer}.{name}.weight": normal(*shape) for layer in layers for name, shape in shapes.items()}
        for layers in ((0, 1), (2, 3))
    ]
    shards[0]["model.embed_tokens.weight"] = normal(VOCABULARY, HIDDEN)
    return shards


def as_fp8(weight):
    """As DeepSeek stores a weight: a scale for each block, of which the last may be short."""
    rows, columns = (np.arange(0, size, BLOCK) for size in weight.shape)
    scales = np.maximum.reduceat(np.maximum.reduceat(abs(weight), rows), columns, axis=1).astype(np.float32) / 448
    of_each = scales.repeat(BLOCK, 0).repeat(BLOCK, 1)[: len(weight), : weight.shape[1]]
    return {"weight": (weight / of_each).astype(ml_dtypes.float8_e4m3fn), "weight_scale_inv": scales}


def as_awq(weight):
    """Plain rounding to 4 bits around the code 8, in AWQ's words."""
    groups = weight.T.reshape(-1, GROUP, len(weight))
    scales = abs(groups).max(axis=1, keepdims=True) / 7
    codes = (np.rint(groups / scales) + 8).astype(np.uint32).reshape(-1, len(weight))
    words = sum(codes[:, column::8] << 4 * nibble for nibble, column in enumerate((0, 2, 4, 6, 1, 3, 5, 7)))
    zeros = np.full((len(scales), len(weight) // 8), 0x88888888, np.uint32)
    return {"qweight": words.view(np.int32), "qzeros": zeros.view(np.int32), "scales": scales[:, 0]}


def write_checkpoint(name, shards, dtype, quantise=None, **settings):
    """A folder as a model hub keeps it. `quantise` gives the parts of a projection's weight."""
    folder, weight_map = Path(name), {}
    folder.mkdir(exist_ok=True)
    for number, weights in enumerate(shards, 1):
        tensors = {}
        for key, weight in weights.items():
            parts = quantise(weight) if quantise and "_proj" in key else {"weight": weight.astype(dtype)}
            tensors |= {key.removesuffix("weight") + part: tensor for part, tensor in parts.items()}
        shard = f"model-{number:05}-of-{len(shards):05}.safetensors"
        save_safetensors(folder / shard, tensors)
        weight_map |= dict.fromkeys(tensors, shard)
    config = {"model_type": "llama", "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS}
    config |= {"hidden_size": HIDDEN, "intermediate_size": INTERMEDIATE, "vocab_size": VOCABULARY}
    config |= {"dtype": np.dtype(dtype).name} | ({"quantization_config": settings} if settings else {})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def write_cnn():
    """The state dict of a PyTorch network with a convolution, batch norm and a linear layer, alone and in training."""
    shapes = {"conv.weight": (8, 3, 3, 3), "fc.weight": (10, 8), "fc.bias": (10,)}
    shapes |= {f"bn.{name}": (8,) for name in ("weight", "bias", "running_mean", "running_var")}
    tensors = {name: abs(normal(*shape, dtype=np.float32)) for name, shape in shapes.items()}
    tensors["bn.num_batches_tracked"] = np.int64(100)
    training = {f"state_dict.{name}": tensor for name, tensor in tensors.items()}
    training["optimizer.state.0.momentum_buffer"] = np.zeros_like(tensors["conv.weight"])
    for path, held in (("cnn.pt", tensors), ("training.pt", training)):
        np.savez("cnn.npz", **held)
        fmtcli.convert_file("cnn.npz", path, force=True)
    Path("cnn.npz").unlink()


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
                file[f"layers/{layer}/vars/{number}"] = normal(*shape, dtype=np.float32)


def write_dump(folder, x, activation):
    """Three operators, as msprobe dumps them."""
    operators = {"Torch.abs.0.forward": abs, "Torch.tanh.0.forward": activation, "Torch.neg.0.forward": np.negative}
    tensors, entries = Path(folder, "dump_tensor_data"), {}
    tensors.mkdir(parents=True, exist_ok=True)
    for name, operator in operators.items():
        given, made = f"{name}.input.0.npy", f"{name}.output.0.npy"
        np.save(tensors / given, x)
        np.save(tensors / made, x := operator(x))
        entries[name] = {"input_args": [{"data_name": given}], "output": [{"data_name": made}]}
    Path(folder, "dump.json").write_text(json.dumps({"task": "tensor", "data": entries}))


np.save("x.npy", normal(1, 32, 14, 14))
np.save("conv.npy", normal(64, 8, 3, 3))
np.save("q.npy", random.integers(-8, 8, (100, 256), np.int8))
np.save("scales.npy", random.integers(0, 256, (200, 6), np.uint8))
model = language_model()
write_checkpoint("llm", model, np.float16)
write_checkpoint("llm-fp8", model, ml_dtypes.bfloat16, as_fp8, quant_method="fp8", weight_block_size=[BLOCK, BLOCK])
write_checkpoint(
    "llm-awq", model, np.float16, as_awq, quant_method="awq", bits=4, group_size=GROUP, zero_point=True, version="gemm"
)
write_cnn()
write_keras_weights()
features = normal(8, 16)
write_dump("dumps/good/step0/proc100", features, np.tanh)
write_dump("dumps/new/step0/proc200", features, lambda x: 2 * np.tanh(x))
runpy.run_path(str(Path(__file__).with_name("make_wrong_output.py")))
