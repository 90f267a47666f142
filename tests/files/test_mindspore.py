"""MindSpore's checkpoints and safetensors, against files that it wrote. test_ports.py runs MindSpore itself."""

import shutil
import zlib
from pathlib import Path

import numpy as np
import oracle
import pytest
from models import FRAMEWORKS, MODELS, assert_reads_as_expected, mindspore_entry, proto
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import A, assert_same, counting, noise, windows_of

from fmtcli.files.formats import mindspore

SAMPLES = ["ms_net", "ms_types", "ms_int4", "ms_append_crc", "ms_sliced", "ms_sliced_async"]


def metadata(path):
    with safe_open(path, "np") as file:
        return file.metadata()


@pytest.mark.parametrize("name", [*(f"{name}.ckpt" for name in SAMPLES), "ms_int4_crc.safetensors"])
def test_files_read_as_mindspore_reads_them(cli, name):
    assert_reads_as_expected(cli, FRAMEWORKS / name)


@pytest.mark.parametrize("name", SAMPLES[:-1])
def test_a_copy_has_the_bytes_that_mindspore_wrote(cli, monkeypatch, name):
    """With its strings, its CRC, its type Int4 and its slices."""
    monkeypatch.setattr(mindspore, "_SLICE_BYTES", 1024)
    cli("convert --no-record --verify --strict -o out.ckpt", FRAMEWORKS / f"{name}.ckpt")
    assert Path("out.ckpt").read_bytes() == (FRAMEWORKS / f"{name}.ckpt").read_bytes()


@pytest.mark.parametrize("slice_bytes", [7, 100, 4096])
def test_windows_across_slices(cli, monkeypatch, slice_bytes):
    monkeypatch.setattr(mindspore, "_SLICE_BYTES", slice_bytes)
    matrix = noise((70, 50), "f2")
    np.savez("in.npz", w=matrix)
    with windows_of(2048):
        cli("convert in.npz --perm 1,0 -o t.ckpt --verify")
        cli("convert t.ckpt --from ND --to NZ -o out.npy")
    data = matrix.T.tobytes()
    slices = [data[start : start + slice_bytes] for start in range(0, len(data), slice_bytes)]
    assert (
        Path("t.ckpt").read_bytes().startswith(b"".join(mindspore_entry("w", (50, 70), "Float16", s) for s in slices))
    )
    assert_same(np.load("out.npy"), oracle.pack(matrix.T, "ND", "FRACTAL_NZ"))


def test_a_changed_file_gets_a_new_crc_and_a_damaged_one_is_refused(cli):
    shutil.copy(FRAMEWORKS / "ms_append_crc.ckpt", "in.ckpt")
    assert cli("convert in.ckpt --from NCHW --to NHWC").out == "in.NHWC.ckpt\n"
    content = Path("in.NHWC.ckpt").read_bytes()
    assert content[-17:] == b"crc_num" + zlib.crc32(content[:-17]).to_bytes(10, "big")
    Path("bad.ckpt").write_bytes(content[:60] + bytes([content[60] ^ 1]) + content[61:])
    cli.refuses("convert bad.ckpt -o out.npz", saying="fails its CRC")
    cli.refuses("diff bad.ckpt in.NHWC.ckpt", saying="fails its CRC")
    assert "strings ('comment', 'blank')" in cli("convert in.ckpt --strict -o out.npz").err


def test_old_scalars_packed_sizes_and_a_name_that_returns(cli):
    packed = proto((1, proto((1, "p"), (2, proto((1, b"\1\2"), (2, "Int8"), (3, b"\5\6"))))))
    entries = [mindspore_entry(name, [0], "Int8", bytes([number])) for number, name in enumerate("aba")]
    Path("in").write_bytes(packed + b"".join(entries))
    cli("convert in -o out.safetensors")
    assert {name: each.tolist() for name, each in load_file("out.safetensors").items()} == {
        "p": [[5, 6]],
        "a": 2,
        "b": 1,
    }


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        ((FRAMEWORKS / "ms_encrypted.ckpt").read_bytes(), "encrypted MindSpore"),
        ((FRAMEWORKS / "ms_net.ckpt").read_bytes()[:100], "truncated"),
        (mindspore_entry("w", [2**40], "Int8", b"\1"), "the tensor has 1 bytes"),
        (mindspore_entry("w", [2], "Int8", b"\1") + mindspore_entry("w", [2], "UInt8", b"\1"), "slices differ"),
        (mindspore_entry("w", [1], "Int3", b"\1"), "MindSpore type 'Int3'"),
        (proto((1, proto((1, "t"), (3, proto((1, proto((1, 1), (2, "int32"), (3, bytes(4))))))))), "hash table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(cli, content, saying):
    Path("in").write_bytes(content)
    cli.refuses("convert in -o out.npz", saying=saying)


@pytest.mark.parametrize(
    ("array", "saying"),
    [(np.zeros(0), "as a scalar"), (np.zeros(2, "c8"), "cannot load complex64"), (np.zeros(2, "V2"), "--dtype")],
)
def test_what_mindspore_would_not_load_is_not_written(cli, array, saying):
    np.save("in.npy", array)
    cli.refuses("convert in.npy -o out.ckpt", saying=saying)


def test_lightning_also_names_its_files_ckpt(cli):
    line = ("convert -o out.ckpt", MODELS / "training.ckpt")
    cli.refuses(*line, saying="--container pytorch or --container mindspore")
    for container in ("pytorch", "mindspore"):
        cli(*line, "--force", "--container", container)
        assert cli("inspect out.ckpt --json").json["container"] == container


@pytest.mark.parametrize("more", ["", "--no-record"])
def test_int4_marks_follow_their_tensors(cli, more):
    held = counting((4, 6), "i1")
    marks = {"format": "ms", "q": "Int4", "gone": "Int4", "crc_num": "1", "scheme": "Int4"}
    save_file({"q": held, "gone": held, "plain": held}, "in.safetensors", marks)
    Path("r.toml").write_text('[[rule]]\nmatch = "q"\nsplit = ["a", "b"]\n')
    cli(f"convert in.safetensors --rules r.toml --drop gone {more} -o out.safetensors")
    found = {key: value for key, value in metadata("out.safetensors").items() if key != "fmtcli"}
    assert found == {"format": "ms", "a": "Int4", "b": "Int4", "scheme": "Int4"}
    assert_same(load_file("out.safetensors")["b"], held[2:])


def test_int4_between_the_two_formats_and_after_a_cast(cli):
    cli("convert --no-record -o a.safetensors", FRAMEWORKS / "ms_int4.ckpt")
    assert metadata("a.safetensors") == {"q.weight": "Int4"}
    cli("convert a.safetensors --no-record -o b.ckpt")
    assert b"Int4" in Path("b.ckpt").read_bytes()
    cli("convert a.safetensors --tensor q.weight --cast int8 --no-record -o c.safetensors")
    assert not metadata("c.safetensors")


def test_only_pytorch_weights_get_its_format(cli):
    cli("convert -o a.safetensors", MODELS / "views.pt")
    np.save("in.npy", A)
    cli("convert in.npy -o b.safetensors")
    assert (metadata("a.safetensors"), metadata("b.safetensors")) == ({"format": "pt"}, None)
