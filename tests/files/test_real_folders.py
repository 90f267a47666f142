"""Real models, cast to float16, load as float16 in their own libraries and give the outputs of the originals."""

import pytest

pytestmark = pytest.mark.models

SENTENCES = ["A tile of sixteen rows is stored whole.", "Where is the nearest station?"]


def cast(cli, model):
    folder = pytest.importorskip("huggingface_hub").snapshot_download(
        model, allow_patterns=["*.json", "*.txt", "model.safetensors"]
    )
    cli("convert --cast float16 --strict -o half/", folder)
    return folder


def types_of(model):
    return {str(parameter.dtype) for parameter in model.parameters()}


def test_a_sentence_transformer(cli):
    load = pytest.importorskip("sentence_transformers").SentenceTransformer
    folder = cast(cli, "sentence-transformers/all-MiniLM-L6-v2")
    original, half = load(folder, device="cpu"), load("half", device="cpu")
    assert (types_of(original), types_of(half)) == ({"torch.float32"}, {"torch.float16"})
    assert [type(module).__name__ for module in half] == ["Transformer", "Pooling", "Normalize"]
    found = half.encode(SENTENCES)
    assert abs(found - original.encode(SENTENCES)).max() < 2e-3
    assert (found == original.half().encode(SENTENCES)).all()


def test_a_language_model(cli):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    folder = cast(cli, "HuggingFaceTB/SmolLM2-135M-Instruct")
    load = transformers.AutoModelForCausalLM.from_pretrained
    original, half = load(folder, dtype=torch.float32), load("half")
    assert types_of(half) == {"torch.float16"}
    tokens = transformers.AutoTokenizer.from_pretrained("half")(SENTENCES[0], return_tensors="pt")
    with torch.no_grad():
        expected, found = original(**tokens).logits, half(**tokens).logits
        assert (found - expected).abs().max() < 0.01 * expected.abs().max()
        assert torch.equal(found.argmax(-1), expected.argmax(-1))
        assert torch.equal(found, load(folder, dtype=torch.float16)(**tokens).logits)
