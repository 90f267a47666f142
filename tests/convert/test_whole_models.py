"""The shipped rules files for whole models, on tiny random models."""

import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import ROOT, assert_same

RULES = ROOT / "examples" / "rules"
HEADS, WIDTH, HIDDEN, INNER = 12, 2, 24, 16
ATTENTION, MLP = "model.layers.0.self_attn.", "model.layers.0.mlp."
X = np.random.default_rng(1).normal(size=(5, HIDDEN))


def decoder(kv_heads, has_biases):
    shapes = {
        f"{ATTENTION}{name}_proj": (heads * WIDTH, HIDDEN) for name, heads in zip("qkv", (HEADS, kv_heads, kv_heads))
    }
    biases = {f"{name}.bias": shape[:1] for name, shape in shapes.items() if has_biases}
    shapes |= {f"{ATTENTION}o_proj": (HIDDEN, HEADS * WIDTH), f"{MLP}down_proj": (HIDDEN, INNER)}
    shapes |= {f"{MLP}gate_proj": (INNER, HIDDEN), f"{MLP}up_proj": (INNER, HIDDEN), "model.norm": (HIDDEN,)}
    shapes |= {"model.embed_tokens": (32, HIDDEN), "lm_head": (32, HIDDEN)}
    random = np.random.default_rng(0)
    return {
        name: random.normal(size=shape)
        for name, shape in ({f"{n}.weight": s for n, s in shapes.items()} | biases).items()
    }


def linear(x, tensors, name):
    return x @ tensors[f"{name}.weight"].T + tensors.get(f"{name}.bias", 0)


def attended(q, k, v, tensors):
    q, k, v = (each.reshape(len(X), -1, WIDTH) for each in (q, k, v))
    k, v = (np.repeat(each, q.shape[1] // each.shape[1], axis=1) for each in (k, v))
    weights = np.exp(np.einsum("thd,shd->hts", q, k) / 50)
    mixed = np.einsum("hts,shd->thd", weights / weights.sum(-1, keepdims=True), v)
    return linear(mixed.reshape(len(X), -1), tensors, f"{ATTENTION}o_proj")


def gated(gate, up, tensors):
    return linear(np.tanh(gate) * up, tensors, f"{MLP}down_proj")


def of_whole(tensors):
    q, k, v = (linear(X, tensors, f"{ATTENTION}{name}_proj") for name in "qkv")
    return attended(q, k, v, tensors), gated(*(linear(X, tensors, f"{MLP}{n}_proj") for n in ("gate", "up")), tensors)


def of_fused_rank(tensors, ranks):
    q, kv = np.split(linear(X, tensors, f"{ATTENTION}qkv_proj"), [HEADS // ranks * WIDTH], axis=1)
    gate_up = np.split(linear(X, tensors, f"{MLP}gate_up_proj"), 2, axis=1)
    return attended(q, *np.split(kv, 2, axis=1), tensors), gated(*gate_up, tensors)


def of_interleaved_rank(tensors, _):
    by_kv_head = linear(X, tensors, f"{ATTENTION}linear_qkv").reshape(len(X), -1, 5 * WIDTH)
    gate_up = np.split(linear(X, tensors, f"{MLP}linear_fc1"), 2, axis=1)
    return attended(*np.split(by_kv_head, [3 * WIDTH, 4 * WIDTH], axis=2), tensors), gated(*gate_up, tensors)


def assert_holds(path, expected):
    found = load_file(path)
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert_same(found[name], array)


@pytest.mark.parametrize("has_biases", [False, True], ids=["Llama", "Qwen2"])
@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize(
    ("style", "kv_heads", "of_rank"), [("llama", 2, of_fused_rank), ("mindspeed", 4, of_interleaved_rank)]
)
def test_the_ranks_add_up_to_the_layer_and_join_again(cli, style, kv_heads, of_rank, ranks, has_biases):
    model = decoder(kv_heads, has_biases)
    save_file(model, "m.safetensors")
    cli(
        f"convert m.safetensors --strict --ranks {ranks} -o 'r{{rank}}.safetensors' --rules",
        RULES / f"{style}_to_ranks.toml",
    )
    partial_results = [of_rank(load_file(f"r{rank}.safetensors"), ranks) for rank in range(ranks)]
    np.testing.assert_allclose(np.sum(partial_results, axis=0), of_whole(model), rtol=1e-9)
    back = (RULES / f"{style}_from_ranks.toml").read_text()
    Path("back.toml").write_text(back.replace("[12, 4, 4]", "[12, 2, 2]") if (style, ranks) == ("llama", 2) else back)
    cli("convert 'r{rank}.safetensors' --strict --rules back.toml -o whole.safetensors")
    assert_holds("whole.safetensors", model)


def test_deepseeks_two_matrices_give_the_keys_and_the_values(cli):
    weight, latent = np.random.default_rng(0).normal(size=(128 * 256, 4)), X[0, :4]
    save_file({f"{ATTENTION}kv_b_proj.weight": weight}, "m.safetensors")
    cli("convert m.safetensors --strict -o o.safetensors --rules", RULES / "deepseek_mla.toml")
    found, (keys, values) = load_file("o.safetensors"), np.split((weight @ latent).reshape(128, 256), 2, axis=1)
    np.testing.assert_allclose(found[f"{ATTENTION}W_UK"] @ latent, keys, atol=1e-12)
    np.testing.assert_allclose(latent @ found[f"{ATTENTION}W_UV"], values, atol=1e-12)


@pytest.mark.models
def test_qwen3_moe_gives_the_same_logits_stacked_and_unstacked(cli):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    sizes = {
        "hidden_size": 32,
        "moe_intermediate_size": 8,
        "num_experts": 12,
        "num_experts_per_tok": 4,
        "vocab_size": 50,
    }
    config = transformers.Qwen3MoeConfig(num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2, **sizes)
    model, tokens = transformers.Qwen3MoeForCausalLM(config).eval(), torch.arange(40)[None]
    model.save_pretrained("model")
    cli("convert model -o stacked/ --verify --rules", RULES / "stack_experts.toml")
    cli("convert stacked -o unstacked/ --rules", RULES / "unstack_experts.toml")
    assert_holds("stacked/model.safetensors", {name: each.numpy() for name, each in model.state_dict().items()})
    assert_holds("unstacked/model.safetensors", load_file("model/model.safetensors"))
    for folder in ("stacked", "unstacked"):
        assert torch.equal(
            transformers.AutoModelForCausalLM.from_pretrained(folder)(tokens).logits, model(tokens).logits
        )


@pytest.mark.models
def test_an_lstm_goes_to_keras_and_back(cli):
    os.environ.setdefault("KERAS_BACKEND", "torch")
    torch, keras = pytest.importorskip("torch"), pytest.importorskip("keras")
    from safetensors.torch import load_file as load_state

    first, second = (torch.nn.ModuleDict({"lstm": torch.nn.LSTM(4, 6, batch_first=True)}) for _ in range(2))
    torch.save(first.state_dict(), "lstm.pt")
    cli("convert lstm.pt -o lstm.weights.h5 --rules", RULES / "lstm_to_keras.toml")
    twin = keras.Sequential([keras.Input((3, 4)), keras.layers.LSTM(6, return_sequences=True)])
    twin.load_weights("lstm.weights.h5")
    twin.save_weights("saved.weights.h5")
    cli("convert saved.weights.h5 -o back.safetensors --rules", RULES / "lstm_to_pytorch.toml")
    second.load_state_dict(load_state("back.safetensors"))
    x = torch.randn(2, 3, 4)
    for found in (twin(x), second["lstm"](x)[0]):
        torch.testing.assert_close(found, first["lstm"](x)[0], atol=1e-5, rtol=0)
