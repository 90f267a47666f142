"""Has PyTorch, ONNX and Keras write the files in `models/`, each with what the library itself reads from it.

    KERAS_BACKEND=torch python tests/data/make_models.py tests/data/models

NAME.expected.json gives each tensor's dtype, shape and C-order bytes. The tests also call these functions on the
libraries that are installed.
"""

import argparse
import collections
import json
import sys
from pathlib import Path

import numpy as np


def save_expected(path, tensors):
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in tensors.items())
    Path(f"{path}.expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def torch_entry(tensor):
    import torch

    name, shape = str(tensor.dtype).removeprefix("torch."), list(tensor.shape)
    data = torch.empty(shape, dtype=tensor.dtype).copy_(tensor.detach()).reshape(-1).view(torch.uint8)
    if name == "float4_e2m1fn_x2":
        name, shape = "float4_e2m1", [*shape[:-1], 2 * shape[-1]]
    return [name.replace("e8m0fnu", "e8m0"), shape, data.numpy().tobytes().hex()]


def torch_tensors(value, path=()):
    import torch

    if isinstance(value, torch.nn.Module):
        value = value.state_dict()
    if isinstance(value, torch.Tensor):
        yield ".".join(map(str, path)), torch_entry(value)
    elif isinstance(value, dict | list | tuple):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from torch_tensors(child, (*path, key))


def write_pytorch(folder):
    import torch

    def save(name, value, **settings):
        torch.save(value, folder / name, **settings)
        save_expected(folder / name, dict(torch_tensors(torch.load(folder / name, weights_only=False))))

    torch.manual_seed(0)
    base = torch.arange(120, dtype=torch.float32).reshape(2, 3, 4, 5)
    tagged = base[0, 0].clone()
    tagged.note = "an attribute"
    views = {
        "whole": base,
        "tied": base,
        "offset": base[1],
        "transposed": base.permute(2, 0, 3, 1),
        "channels_last": base.contiguous(memory_format=torch.channels_last),
        "gaps": base[:, 1:, ::2, 1:4],
        "gaps_transposed": base[:, 1:, ::2, 1:4].transpose(0, 3),
        "column": base[..., 2],
        "expanded": base[0, :, :1].expand(2, 3, 4, 5),
        "overlapping": base.flatten()[:9].unfold(0, 4, 2),
        "diagonal": base[0, 0].diagonal(),
        "scalar": base[1, 2, 3, 4],
        "empty": base[:, :0],
        "tagged": tagged,
    }
    save("views.pt", views)

    names = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 uint16 uint32 uint64 complex64 complex128 "
    names += "float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2"
    bits = torch.randint(0, 64, (3, 32), dtype=torch.uint8)
    typed = {name: bits.clone().view(getattr(torch, name))[1:] for name in names.split()}
    save("dtypes.pt", {**typed, "bool": bits > 31})

    layer = torch.nn.Linear(3, 3)
    net = torch.nn.Sequential(
        collections.OrderedDict(
            conv=torch.nn.Conv2d(3, 4, 2, bias=False), norm=torch.nn.BatchNorm2d(4), a=layer, b=layer
        )
    )
    optimizer = torch.optim.Adam(layer.parameters())
    layer(torch.ones(3)).sum().backward()
    optimizer.step()
    training = {
        "epoch": 7,
        "model": net.state_dict(),
        "optimizer": optimizer.state_dict(),
        "parameters": [layer.weight, (layer.bias, "text")],
        "args": argparse.Namespace(rate=0.1, sizes={1, 2}),
    }
    save("training.ckpt", training)
    save("module.pth", net, pickle_protocol=5)

    quantised = torch.quantize_per_tensor(base[0, 0], 0.5, 0, torch.qint8)
    complex_numbers = torch.tensor([1 + 2j])
    odd = {"sparse": torch.eye(3).to_sparse(), "csr": torch.eye(4).to_sparse_csr(), "quantised": quantised}
    odd |= {"meta": torch.empty(2, 3, device="meta"), "conj": complex_numbers.conj(), "plain": base}
    torch.save(odd, folder / "unreadable.pt")
    torch.save(base, folder / "lone.pt")
    torch.save({"w": base[0, 0]}, folder / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.jit.save(torch.jit.script(torch.nn.Identity()), folder / "script.pt")

    (folder / "sharded").mkdir(exist_ok=True)
    weight_map = {}
    for number, names in enumerate([("conv.weight", "norm.bias"), ("a.weight",)], 1):
        shard = f"pytorch_model-0000{number}-of-00002.bin"
        torch.save({name: net.state_dict()[name] for name in names}, folder / "sharded" / shard)
        weight_map |= dict.fromkeys(names, shard)
    index = {"metadata": {"total_size": 244}, "weight_map": weight_map}
    (folder / "sharded/pytorch_model.bin.index.json").write_text(json.dumps(index))
    (folder / "sharded/config.json").write_text('{"torch_dtype": "float32"}')
    save_expected(folder / "sharded", {name: torch_entry(net.state_dict()[name]) for name in weight_map})


def onnx_entry(array):
    """ONNX's library gives a byte to each narrow element. In a file they are packed, the first in the low bits."""
    name = array.dtype.name.replace("e8m0fnu", "e8m0").replace("e2m1fn", "e2m1")
    data = array.tobytes()
    if bits := {"int4": 4, "uint4": 4, "float4_e2m1": 4, "int2": 2, "uint2": 2}.get(name):
        number = sum((byte & (1 << bits) - 1) << bits * position for position, byte in enumerate(data))
        data = number.to_bytes(-(-len(data) * bits // 8), "little")
    return [name, list(array.shape), data.hex()]


def onnx_tensors(graph):
    from onnx import helper, numpy_helper

    for tensor in graph.initializer:
        yield tensor.name, onnx_entry(numpy_helper.to_array(tensor))
    for node in graph.node:
        for attribute in node.attribute:
            value = helper.get_attribute_value(attribute)
            if attribute.HasField("g"):
                yield from onnx_tensors(value)
            elif node.op_type == "Constant" and attribute.name == "value":
                yield node.output[0], onnx_entry(numpy_helper.to_array(value))
            elif node.op_type == "Constant":
                yield node.output[0], onnx_entry(np.array(value, "f4" if "float" in attribute.name else "i8"))


def write_onnx(folder):
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    def save(name, initializers, nodes=(), **settings):
        model = helper.make_model(helper.make_graph(nodes, "graph", [], [], initializers))
        (folder / settings.get("location", name)).unlink(missing_ok=True)  # the library appends to it
        onnx.save(model, folder / name, **settings)
        save_expected(folder / name, dict(onnx_tensors(onnx.load(folder / name).graph)))

    both_ways = []
    for kind, number in TensorProto.DataType.items():
        if kind not in ("UNDEFINED", "STRING") and not kind.startswith("FLOAT6"):
            values = np.arange(-7, 8).reshape(3, 5) * (1 + 2j if "COMPLEX" in kind else 1)
            values = 2.0**values if "E8M0" in kind else values
            array = values.astype(helper.tensor_dtype_to_np_dtype(number))
            both_ways.append(numpy_helper.from_array(array, f"raw.{kind}"))
            both_ways.append(helper.make_tensor(f"typed.{kind}", number, array.shape, array.flatten()))
    save("dtypes.onnx", both_ways)

    def constant(name, **value):
        return helper.make_node("Constant", [], [name], **value)

    def branch(name, nodes=()):
        return helper.make_graph(nodes, name, [], [], [numpy_helper.from_array(weight[0, 0] + len(name), name)])

    weight = np.arange(120, dtype="f4").reshape(2, 3, 4, 5)
    inner = helper.make_node("Loop", [], ["looped"], body=branch("in_loop", [constant("deep", value_int=-3)]))
    nodes = [
        constant("/tensor", value=numpy_helper.from_array(weight.astype("f2"), "unused name")),
        constant("float", value_float=1.5),
        constant("zero", value_float=0.0),
        constant("floats", value_floats=[1.0, -2.5]),
        constant("ints", value_ints=[-1, 2**40, 0]),
        helper.make_node("If", ["c"], ["y"], then_branch=branch("then", [inner]), else_branch=branch("otherwise")),
    ]
    plain = {"conv.weight": weight, "scalar": np.array(2, "i8"), "empty": np.zeros((0, 3), "f4")}
    initializers = [numpy_helper.from_array(array, name) for name, array in plain.items()]
    save("graph.onnx", initializers, nodes)
    outside = {"location": "external.onnx_data", "size_threshold": 64, "convert_attribute": True}
    save("external.onnx", initializers, nodes, save_as_external_data=True, **outside)


def write_keras(folder):
    import keras

    keras.utils.set_random_seed(0)
    layers = [keras.Input((4, 4, 3)), keras.layers.Conv2D(4, 2), keras.layers.DepthwiseConv2D(2, depth_multiplier=2)]
    keras.Sequential(layers).save(folder / "model.keras")
    expected = {}
    for path, layer in zip(["conv2d", "depthwise_conv2d"], keras.saving.load_model(folder / "model.keras").layers):
        for number, array in enumerate(layer.get_weights()):
            expected[f"layers/{path}/vars/{number}"] = [array.dtype.name, list(array.shape), array.tobytes().hex()]
    save_expected(folder / "model.keras", expected)


if __name__ == "__main__":
    for write in (write_pytorch, write_onnx, write_keras):
        write(Path(sys.argv[1]))
