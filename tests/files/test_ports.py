"""The rules files that port networks, and what fmtcli writes, in the real frameworks.

pip install torch mindspore paddlepaddle 'numpy<2' && pytest -m models tests/files/test_ports.py
"""

import numpy as np
import pytest
from models import FRAMEWORKS
from support import ROOT, assert_same

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore")]

RULES = ROOT / "examples" / "rules"
IMAGES = np.random.default_rng(0).standard_normal((2, 3, 8, 8), "f4")
# Layers in order, with names that say nothing of their kinds. The square matrix shows a missing transposition.
NETWORKS = {
    "deep": [
        ("conv", 3, 4, 1, True),
        ("norm", 4),
        ("conv", 4, 8, 2, False),
        ("norm", 8),
        ("lstm", 16, 5, 2, True),
        ("linear", 10, 10, False),
        ("linear", 10, 3, True),
    ],
    "shallow": [("conv", 3, 2, 1, False), ("norm", 2), ("lstm", 36, 6, 1, False), ("linear", 6, 6, True)],
    "without LSTM": [("conv", 3, 2, 1, True), ("norm", 2), ("linear", 6, 6, True)],
    "one linear layer": [("linear", 8, 8, True)],
}


def forward(layers, modules, x):
    for (kind, *_), module in zip(layers, modules):
        x = module(x.reshape((*x.shape[:2], -1)))[0] if kind == "lstm" else module(x)
    return x


def in_pytorch(layers):
    from torch import nn

    makers = {
        "conv": lambda inputs, outputs, groups, bias: nn.Conv2d(inputs, outputs, 3, groups=groups, bias=bias),
        "norm": nn.BatchNorm2d,
        "lstm": lambda inputs, size, depth, both: nn.LSTM(inputs, size, depth, batch_first=True, bidirectional=both),
        "linear": nn.Linear,
    }
    return nn.Sequential(*(makers[kind](*settings) for kind, *settings in layers)).eval()


def through_mindspore(layers, path, back):
    """Loads a file, runs the network, and saves it as the framework does."""
    import mindspore
    from mindspore import nn

    makers = {
        "conv": lambda inputs, outputs, groups, bias: nn.Conv2d(
            inputs, outputs, 3, pad_mode="valid", group=groups, has_bias=bias
        ),
        "norm": nn.BatchNorm2d,
        "lstm": lambda inputs, size, depth, both: nn.LSTM(inputs, size, depth, batch_first=True, bidirectional=both),
        "linear": lambda inputs, outputs, bias: nn.Dense(inputs, outputs, has_bias=bias),
    }
    network = nn.SequentialCell([makers[kind](*settings) for kind, *settings in layers]).set_train(False)
    assert mindspore.load_param_into_net(network, mindspore.load_checkpoint(path)) == ([], [])
    mindspore.save_checkpoint(network, back)
    return forward(layers, network, mindspore.Tensor(IMAGES)).asnumpy()


def through_paddle(layers, path, back):
    import paddle
    from paddle import nn

    makers = {
        "conv": lambda inputs, outputs, groups, bias: nn.Conv2D(
            inputs, outputs, 3, groups=groups, bias_attr=None if bias else False
        ),
        "norm": nn.BatchNorm2D,
        "lstm": lambda inputs, size, depth, both: nn.LSTM(inputs, size, depth, "bidirect" if both else "forward"),
        "linear": lambda inputs, outputs, bias: nn.Linear(inputs, outputs, bias_attr=None if bias else False),
    }
    network = nn.Sequential(*(makers[kind](*settings) for kind, *settings in layers))
    network.eval()
    assert tuple(network.set_state_dict(paddle.load(path))) == ([], [])
    paddle.save(network.state_dict(), back)
    return forward(layers, network, paddle.to_tensor(IMAGES)).numpy()


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(
    ("framework", "extension", "through"),
    [("mindspore", "ckpt", through_mindspore), ("paddle", "pdparams", through_paddle)],
)
def test_a_network_there_and_back(cli, name, framework, extension, through):
    torch = pytest.importorskip("torch")
    pytest.importorskip(framework)
    torch.manual_seed(0)
    layers = NETWORKS[name]
    first, second = in_pytorch(layers), in_pytorch(layers)
    for norm in (module for module in first if isinstance(module, torch.nn.BatchNorm2d)):
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            tensor.data.uniform_(0.5, 2)
    torch.save(first.state_dict(), "first.pt")
    expected = forward(layers, first, torch.from_numpy(IMAGES)).detach().numpy()

    cli(f"convert first.pt --strict -o there.{extension} --rules", RULES / f"pytorch_to_{framework}.toml")
    found = through(layers, f"there.{extension}", f"saved.{extension}")
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)

    cli(f"convert saved.{extension} --strict -o back.pt --rules", RULES / f"{framework}_to_pytorch.toml")
    second.load_state_dict(torch.load("back.pt"))
    assert_same(forward(layers, second, torch.from_numpy(IMAGES)).detach().numpy(), expected)


def test_conv1d_and_gru_reach_mindspore(cli):
    torch, mindspore = pytest.importorskip("torch"), pytest.importorskip("mindspore")
    theirs = torch.nn.Sequential(torch.nn.Conv1d(8, 4, 3), torch.nn.GRU(6, 5, batch_first=True))
    convolution = mindspore.nn.Conv1d(8, 4, 3, pad_mode="valid", has_bias=True)
    ours = mindspore.nn.SequentialCell([convolution, mindspore.nn.GRU(6, 5, batch_first=True)])
    torch.save(theirs.state_dict(), "net.pt")
    cli("convert net.pt -o net.ckpt --rules", RULES / "pytorch_to_mindspore.toml")
    mindspore.load_checkpoint("net.ckpt", ours)
    expected = theirs(torch.from_numpy(IMAGES[0]))[0].detach().numpy()
    np.testing.assert_allclose(ours(mindspore.Tensor(IMAGES[0]))[0].asnumpy(), expected, rtol=0, atol=1e-5)


def test_mindspore_loads_records_strings_and_int4(cli):
    mindspore = pytest.importorskip("mindspore")
    cli("convert --from NCHW --to NHWC -o out.ckpt", FRAMEWORKS / "ms_append_crc.ckpt")
    loaded = mindspore.load_checkpoint("out.ckpt", crc_check=True)
    with np.load(FRAMEWORKS / "ms_append_crc.ckpt.expected.npz") as expected:
        assert_same(loaded["0.weight"].asnumpy(), expected["0.weight"].transpose(0, 2, 3, 1))
    assert loaded["comment"] == "训练 é"
    for kind in ("ckpt", "safetensors"):
        cli(f"convert --tensor q.weight --perm 1,0 -o q.{kind}", FRAMEWORKS / "ms_int4_crc.safetensors")
        assert mindspore.load_checkpoint(f"q.{kind}", format=kind)["q.weight"].dtype == mindspore.qint4x2


def test_the_advice_for_a_mindir_model_works(cli):
    mindspore = pytest.importorskip("mindspore")
    layer = mindspore.nn.Dense(8, 4)
    mindspore.export(layer, mindspore.Tensor(IMAGES[0, 0]), file_name="net", file_format="MINDIR")
    exec(
        cli("inspect net.mindir", status=2).err.partition("weights with ")[2].partition(";")[0],
        {"mindspore": mindspore},
    )
    cli("convert new.ckpt --tensor weight -o weight.npy")
    assert_same(np.load("weight.npy"), layer.weight.asnumpy())


def test_a_model_that_paddle_exports(cli):
    paddle = pytest.importorskip("paddle")
    network = paddle.nn.Sequential(paddle.nn.Conv2D(3, 4, 3), paddle.nn.BatchNorm2D(4), paddle.nn.Linear(6, 2))
    paddle.jit.save(network, "net", [paddle.static.InputSpec([None, 3, 8, 8])])
    cli("convert net.pdiparams -o out.npz")
    with np.load("out.npz") as found:
        assert len(found) == len(network.state_dict())
        for tensor in network.state_dict().values():
            assert_same(found[tensor.name], tensor.numpy())


def test_paddle_loads_every_type_that_is_written(cli):
    paddle = pytest.importorskip("paddle")
    cli("convert -o out.pdparams", FRAMEWORKS / "pd_types.pdparams")
    expected, found = paddle.load(str(FRAMEWORKS / "pd_types.pdparams")), paddle.load("out.pdparams")
    for name, tensor in expected.items():
        assert found[name].dtype == tensor.dtype
        assert_same(found[name].numpy(), tensor.numpy())
