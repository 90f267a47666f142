"""PyTorch's files, against what PyTorch reads from it."""

import collections
import enum
import json
import os
import pickle
import runpy
import shutil
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import MODELS, contents, expected_of, pickled_tensor, save_pytorch
from safetensors.numpy import load_file
from support import DATA, A, assert_same, noise, process

import fmtcli
from fmtcli.engine import strided
from fmtcli.files.encodings import pickle as pickles

WRITTEN = ["views.pt", "dtypes.pt", "training.ckpt", "module.pth", "sharded"]


@pytest.mark.parametrize("name", WRITTEN)
def test_files_read_as_pytorch_reads_them(cli, name):
    assert contents(cli, MODELS / name) == expected_of(MODELS / name)


@pytest.mark.filterwarnings("ignore")
def test_files_from_the_installed_pytorch(cli):
    pytest.importorskip("torch", minversion="2.8")
    runpy.run_path(DATA / "make_models.py")["write_pytorch"](Path())
    for name in WRITTEN:
        assert contents(cli, name) == expected_of(name)


@pytest.mark.parametrize("name", ["whole", "transposed", "channels_last", "gaps", "gaps_transposed", "expanded"])
def test_views_convert(cli, name):
    cli("convert --from NCHW --to FRACTAL_Z --verify -o out.npy --tensor", name, MODELS / "views.pt")
    dtype, shape, data = expected_of(MODELS / "views.pt")[name]
    assert_same(np.load("out.npy"), oracle.pack(np.frombuffer(data, dtype).reshape(shape), "NCHW", "FRACTAL_Z"))
    cli("diff out.npy --tensor", name, MODELS / "views.pt")


@settings(max_examples=150)
@given(
    axes=st.lists(st.tuples(st.integers(1, 5), st.sampled_from([0, 1, 2, 3, 4, 5, 6, 12, 20, 37])), max_size=4),
    offset=st.integers(0, 3),
    order=st.sampled_from(["little", "big"]),
    compression=st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]),
)
def test_any_strides(cli, monkeypatch, axes, offset, order, compression):
    monkeypatch.setattr(strided, "_PIECE_BYTES", 32)  # the real pieces are megabytes
    shape, strides = [size for size, _ in axes], [stride for _, stride in axes]
    storage = noise((600,), "i2")
    members = {"byteorder": order, "data/0": (storage.byteswap() if order == "big" else storage).tobytes()}
    save_pytorch("in.pt", pickled_tensor(shape, strides, 600, offset, "Short") + b".", members, compression)
    cli("convert in.pt -q -f --no-sync -o out.npy")
    assert_same(np.load("out.npy"), np.lib.stride_tricks.as_strided(storage[offset:], shape, [2 * s for s in strides]))


def test_a_lone_tensor_is_named_after_the_file_and_goes_to_safetensors(cli):
    shutil.copy(MODELS / "lone.pt", "w.pth")
    assert cli("convert w.pth --from NCHW --to NHWC").out == "w.NHWC.safetensors\n"
    assert_same(load_file("w.NHWC.safetensors")["w"], A.transpose(0, 2, 3, 1))


def test_from_a_pipe():
    done = process("convert", "-", "-o", "out.npy", input=(MODELS / "lone.pt").read_bytes())
    assert done.returncode == 0, done.stderr
    assert_same(np.load("out.npy"), A)


def test_other_entries_get_a_note_and_classes_no_message(cli):
    note = cli("convert -o out.safetensors", MODELS / "training.ckpt").err
    assert "'epoch', 'optimizer.param_groups', 'parameters.1.1', 'args'" in note
    assert "'tagged.note'" in cli("convert -o views.safetensors", MODELS / "views.pt").err
    assert "keep" not in cli("convert --strict -o module.safetensors", MODELS / "module.pth").err


class Part(enum.Enum):
    QUERY = 2


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_arrays_are_named_by_keys_of_every_kind_and_by_every_path(cli, protocol):
    shared, holder = collections.defaultdict(list, w=A.T), Holder(w=A)
    keys = {np.int64(7): "7", np.float32(0.5): "0.5", (0, "a"): "(0, a)", b"raw": "raw", "n" * 2000: "n" * 2000}
    root = {key: A + number for number, key in enumerate(keys)}
    expected = dict(zip(keys.values(), root.values()))
    root |= {"model": shared, "ema": shared, "a": holder, "b": holder, "count": collections.Counter(x=A)}
    expected |= {"model.w": A.T, "ema.w": A.T, "a.w": A, "b.w": A, "count.x": A}
    save_pytorch("in.pt", pickle.dumps(root | {"best": np.float64(1), Part.QUERY: -A}, protocol))
    assert "'best'" in cli("convert in.pt -o out.npz").err
    found = dict(np.load("out.npz"))
    assert_same(found.pop("Part(2)" if "Part(2)" in found else "Part.QUERY"), -A)  # by Python's version
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert_same(found[name], array)


def test_an_empty_key_and_the_attributes_of_a_dict(cli):
    root = collections.OrderedDict({"": A, "w": A})
    root.scale, root._metadata = -A, {"": {"version": 1}}
    save_pytorch("in.pt", pickle.dumps(root, 2))
    assert "keep" not in cli("convert in.pt -o out.safetensors").err
    assert load_file("out.safetensors").keys() == {"", "w", "scale"}


def test_a_key_that_gives_no_name(cli):
    save_pytorch("in.pt", pickle.dumps({"w": A, "state": {Holder(): A}}, 2))
    cli.refuses("convert in.pt -o out.npz", saying=["gives no name", "--drop"])
    cli("convert in.pt -o out.npz --drop state.0")


def test_a_dtensor_is_named_as_a_shard(cli):
    kind = "ctorch.distributed.tensor\nDTensor\n"
    inner = f"ctorch._utils\n_rebuild_wrapper_subclass\n{kind}({kind}ctorch\nfloat32\n(I8\nI4\ntt"
    save_pytorch("in.pt", f"ctorch._tensor\n_rebuild_from_type_v2\n({inner}NtR.".encode())
    assert "8,4" in cli("inspect in.pt").out
    cli.refuses("convert in.pt -o out.npy", saying="one rank's shard of an FSDP checkpoint")


@pytest.mark.parametrize(
    ("name", "saying"),
    [
        ("sparse", "to_dense"),
        ("csr", "to_dense"),
        ("quantised", "int_repr"),
        ("meta", "no data"),
        ("conj", "resolve_conj"),
    ],
)
def test_tensors_that_are_listed_and_not_read(cli, name, saying):
    assert name in cli("inspect", MODELS / "unreadable.pt").out
    cli.refuses("convert -o out.npy --tensor", name, MODELS / "unreadable.pt", saying=saying)


@pytest.mark.parametrize("bit", ["neg", "conj"])
def test_a_view_whose_stored_values_are_not_its_own_is_refused(cli, bit):
    """PyTorch gives such bits in a dict, as one more argument."""
    tensor = pickled_tensor([2], [1], 2, kind="Float").removesuffix(b"tR") + f"}}V{bit}\nI01\nstR.".encode()
    save_pytorch("in.pt", tensor, {"data/0": np.float32([1, 2]).tobytes()})
    cli.refuses("convert in.pt -o out.npy", saying=f"tensor.resolve_{bit}()")


def test_a_negated_view_from_the_installed_pytorch(cli):
    torch = pytest.importorskip("torch", minversion="2.8")
    negated = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    torch.save(negated, "in.pt")
    cli.refuses("convert in.pt -o out.npy", saying="tensor.resolve_neg()")
    torch.save(negated.resolve_neg(), "in.pt")
    cli("convert in.pt -o out.npy")
    assert_same(np.load("out.npy"), np.float32([-2, 4]))


def test_unreadable_tensors_can_be_dropped(cli):
    cli("convert -o out.safetensors --drop '[scqm]*'", MODELS / "unreadable.pt")
    assert_same(load_file("out.safetensors")["plain"], A)


@pytest.mark.parametrize(
    "name",
    ["old_state.pth", "old_nested.pth.tar", "old_module.pth", "old_types.pth", "tar_handmade.pth", "script.pt"],
)
def test_the_other_formats(cli, name):
    path = MODELS / f"pt_{name}"
    dtypes = json.loads(Path(f"{path}.expected.json").read_text())["dtypes"]
    with np.load(f"{path}.expected.npz") as arrays:
        assert contents(cli, path) == {key: (dtypes[key], each.shape, each.tobytes()) for key, each in arrays.items()}


def save_stream(root, keys=("0",), data=b"\4\0\0\0\0\0\0\0abcd"):
    start = b"".join(pickle.dumps(each, 2) for each in (0x1950A86A20F9469CFC6C, 1001, {}))
    Path("in.pth").write_bytes(start + root + b"." + pickle.dumps(list(keys), 2) + data)


def test_a_stream_from_python_2_whose_storage_is_part_of_another(cli):
    tensor = pickled_tensor([2], [1], 4, offset=1).replace(b"tQ", b"(V7\nL1L\nL3L\nttQ")
    save_stream(b"ccollections\nOrderedDict\n(((U\2\xc3\xa9" + tensor + b"lltR")
    assert contents(cli, "in.pth") == {"é": ("uint8", (2,), b"cd")}


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({"keys": ["1"]}, "list of storages"),
        ({"data": struct.pack("<q", 4) + b"abc"}, "truncated"),
        ({"data": struct.pack("<q", 3) + b"abc"}, "storage has 3 bytes"),
        ({"data": struct.pack("<q", 4) + b"abcde"}, "the rest would be lost"),
    ],
)
def test_a_damaged_stream(cli, changes, saying):
    save_stream(pickled_tensor([2], [1], 4), **changes)
    cli.refuses("inspect in.pth", saying=saying)


@pytest.mark.parametrize("place", [0, 300_000, 2**20 - 1])
@pytest.mark.parametrize("options", ["", "--from ND --to NZ", "--perm 1,0"])
def test_damaged_data_is_refused(cli, place, options):
    data = noise((2**20,), "u1").tobytes()
    save_pytorch("in.pt", pickled_tensor([1024, 1024], [1024, 1], 2**20) + b".", {"data/0": data})
    cli("convert in.pt -o sound.npy", *options.split())
    content = bytearray(Path("in.pt").read_bytes())
    content[content.index(data) + place] ^= 1
    Path("in.pt").write_bytes(content)
    cli.refuses("convert in.pt -o out.npy", *options.split(), saying="fails its checksum")
    assert not os.path.exists("out.npy")


def test_damaged_data_is_refused_in_a_folder_in_diff_and_in_python(cli):
    os.mkdir("in")
    save_pytorch("in/pytorch_model.bin", b"}Vw\n" + pickled_tensor([4], [1], 4) + b"s.", {"data/0": b"wxyz"})
    path = Path("in/pytorch_model.bin")
    path.write_bytes(path.read_bytes().replace(b"wxyz", b"wxyZ"))
    for line in ("convert in -o out/", f"diff {path} {path}"):
        cli.refuses(line, saying="fails its checksum")
    with pytest.raises(fmtcli.FmtError, match="fails its checksum"):
        fmtcli.load(path)
    cli("inspect", path)


@pytest.mark.filterwarnings("ignore")
def test_the_advice_for_exported_programs_and_distributed_checkpoints_works(cli):
    torch = pytest.importorskip("torch", minversion="2.8")
    pytest.importorskip("torch.distributed.checkpoint.format_utils")
    layer = torch.nn.Linear(2, 3)
    torch.export.save(torch.export.export(layer, (torch.ones(2),)), "in.pt2")
    torch.distributed.checkpoint.save(layer.state_dict(), checkpoint_id="parts", no_dist=True)
    for name in ("in.pt2", "parts/__0_0.distcp"):
        eval(cli("inspect", name, status=2).err.partition(" with ")[2], {"torch": torch})
        cli("convert weights.pt -f -o out.safetensors")
        assert_same(load_file("out.safetensors")["weight"], layer.weight.detach().numpy())
        os.remove("weights.pt")


@pytest.mark.parametrize(("name", "saying"), [("in.pt", "several zip archives"), ("0.distcp", "distributed")])
def test_archives_in_a_row_are_not_taken_for_the_last(cli, name, saying):
    Path(name).write_bytes((MODELS / "views.pt").read_bytes() + (MODELS / "lone.pt").read_bytes())
    cli.refuses("inspect", name, saying=saying)


def test_what_a_failed_save_leaves(cli):
    with zipfile.ZipFile("in.pt", "w") as archive:
        archive.writestr("in/.data/serialization_id", "1")
    cli.refuses("inspect in.pt", saying="torch.save that failed")


class MakesAMarker:
    def __reduce__(self):
        return os.mkdir, ("marker",)


def test_nothing_in_a_pickle_runs(cli, monkeypatch):
    Path("imported_by_pickle.py").write_text("open('marker', 'w')")
    monkeypatch.syspath_prepend(".")
    call = pickle.dumps(MakesAMarker(), 2)[2:-1]
    entries = [b"Vcall\n", call, b"Vimport\ncimported_by_pickle\nx\n", b"Vw\n", pickled_tensor([2], [1], 2)]
    save_pytorch("in.pt", b"(" + b"".join(entries) + b"d.", {"data/0": b"ab"})
    assert "'call', 'import'" in cli("convert in.pt -o out.safetensors").err
    assert load_file("out.safetensors")["w"].tobytes() == b"ab"
    assert not os.path.exists("marker") and "imported_by_pickle" not in sys.modules
    pickle.loads(call + b".")  # it would have
    assert os.path.exists("marker")


def plain(value):
    if isinstance(value, pickles.Object):
        return {key: plain(item) for key, item in value.pairs}
    return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value


@given(
    value=st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text() | st.integers(), inner),
        max_leaves=20,
    ),
    protocol=st.integers(0, 5),
)
def test_plain_data_reads_as_python_reads_it(value, protocol):
    assert plain(pickles.load(pickle.dumps(value, protocol))) == value


def test_cycles_and_names_that_collide(cli):
    first, second = pickled_tensor([1], [1], 2), pickled_tensor([1], [1], 2, offset=1)
    root = b"}p0\nVself\ng0\nsVa.b\n" + first + b"sVa\n}Vb\n" + second + b"sVup\ng0\nss."
    save_pytorch("in.pt", root, {"data/0": b"xy"})
    assert "'a.b_2'" in cli("convert in.pt -o out.safetensors").err
    assert {name: each.tobytes() for name, each in load_file("out.safetensors").items()} == {"a.b": b"x", "a.b_2": b"y"}


@pytest.mark.parametrize(
    ("tensor", "saying"),
    [
        (pickled_tensor([3], [1], 2), "past the end of its storage"),
        (pickled_tensor([2], [1], 2, offset=1), "past the end of its storage"),
        (pickled_tensor([2], [-1], 2, offset=1), "damaged"),
        (pickled_tensor([2], [1, 1], 2), "damaged"),
        (pickled_tensor([2], [1], 3), "storage has 2 bytes"),
        (pickled_tensor([2], [1], 2, key="../../outside"), "which holds this tensor's data, is missing"),
        (pickled_tensor([2], [1], 2, kind="Odd"), "does not know the PyTorch storage"),
        (pickled_tensor([2**50], [0], 2), "no space"),
        (b"}Vepoch\nI1\ns", "no tensors, only 'epoch'"),
    ],
)
def test_refusals(cli, tensor, saying):
    Path("outside").write_bytes(b"ab")
    save_pytorch("in.pt", tensor + b".", {"data/0": b"ab"})
    cli.refuses("convert in.pt -o out.npy", saying=saying)


def test_shards_become_a_checkpoint_that_transformers_would_find(cli):
    cli("convert --from NCHW --to NHWC --verify -o out/", MODELS / "sharded/pytorch_model.bin.index.json")
    shards = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    assert sorted(os.listdir("out")) == ["config.json", *shards, "model.safetensors.index.json"]
    weight_map = json.loads(Path("out/model.safetensors.index.json").read_text())["weight_map"]
    assert weight_map == {"conv.weight": shards[0], "norm.bias": shards[0], "a.weight": shards[1]}
    cli("diff out", MODELS / "sharded")


def test_a_folder_with_one_pytorch_file(cli):
    os.mkdir("in")
    shutil.copy(MODELS / "module.pth", "in/pytorch_model.bin")
    for name in ("training_args.bin", "optimizer.pt"):
        Path("in", name).write_bytes(b"not weights")
    cli("convert in -o out/")
    assert os.listdir("out") == ["model.safetensors"]
    assert "is read as" not in cli("inspect in/pytorch_model.bin").err


@pytest.mark.parametrize("name", ["views.pt", "dtypes.pt", "training.ckpt"])
def test_a_written_file_has_the_same_tensors_and_sound_checksums(cli, name):
    outcome = cli("convert --verify -o out.pt", MODELS / name)
    assert ("one flat dict" in outcome.err) == (name == "training.ckpt")
    assert contents(cli, "out.pt") == expected_of(MODELS / name)
    with zipfile.ZipFile("out.pt") as archive:
        assert archive.testzip() is None


def test_a_written_file_keeps_records(cli):
    np.save("w.npy", A)
    cli("convert w.npy --from NCHW --to FRACTAL_Z -o packed.pt")
    cli("convert packed.pt --to origin -o back.npy")
    assert_same(np.load("back.npy"), A)
    assert not os.path.exists("packed.pt.fmtcli.json")


@pytest.mark.parametrize(("dtype", "saying"), [("V2", "--dtype"), ("U1", "PyTorch has no")])
def test_types_that_pytorch_lacks(cli, dtype, saying):
    np.save("w.npy", np.zeros(2, dtype))
    cli.refuses("convert w.npy -o out.pt", saying=saying)


def test_adding_does_not_flatten_a_model(cli):
    shutil.copy(MODELS / "module.pth", "model.pth")
    cli.refuses("convert --add-to -o model.pth", MODELS / "module.pth", saying="would lose the structure")
