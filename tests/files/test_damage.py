"""Damaged headers and records give exit 2 or a correct conversion: never a traceback, a crash or a hang."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import FRAMEWORKS, MODELS, expected_of, save_pytorch
from support import DATA, DUMPS, FILES, A, assert_same, counting, dump_named, process, raw_safetensors

RECORDED = DATA / "records-v1"
FIRST = counting((1, 2, 3, 2), "u2")  # what the recorded files were converted from
CHECKED = (FRAMEWORKS / "ms_append_crc.ckpt").read_bytes()
JSON_VALUES = st.recursive(
    st.sampled_from(
        [None, True, -1, 0, 1, 2, 3, 8, 2**64, 0.5, "", "ND", "NCHW", "FRACTAL_NZ", "NYUV_A", "float16", "../x"]
    ),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["transpose", "reshape", "x"]), inner, max_size=2)
    ),
    max_leaves=5,
)


@st.composite
def damaged(draw, content, places):
    """A few bytes changed within `places`, and now and then the end cut off."""
    changed = bytearray(content)
    for _ in range(draw(st.integers(1, 3))):
        changed[draw(st.sampled_from(places))] = draw(st.sampled_from(b'\0\1\x7f\x80\xff019-"({') | st.integers(0, 255))
    return bytes(changed[: draw(st.sampled_from([len(content)] * 5 + [draw(st.sampled_from(places))]))])


@st.composite
def with_one_value_changed(draw, document):
    if not isinstance(document, dict | list) or not document:
        return draw(JSON_VALUES)
    copy = document.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    action = draw(st.sampled_from(["descend"] * 4 + ["replace", "remove"]))
    copy[key] = draw(JSON_VALUES if action == "replace" else with_one_value_changed(copy[key]))
    if action == "remove":
        del copy[key]
    return copy


def succeeds(cli, line):
    """Whether it converted. Any other ending than a clean refusal fails the test."""
    for old in Path().glob("out*"):
        old.unlink()
    outcome = cli.attempt(line, "-q", "--no-sync")
    if outcome.status:
        assert outcome.status == 2 and re.fullmatch(r"error: [^\n]+\n", outcome.err) and not list(Path().glob("out*"))
    return outcome.status == 0


@settings(max_examples=200)
@given(content=damaged((FILES / "c_order.npy").read_bytes(), range(75)))
def test_npy_headers(cli, content):
    Path("in.npy").write_bytes(content)
    if succeeds(cli, "convert in.npy --perm reverse -o out.npy"):
        expected = np.load("in.npy").T
        assert_same(np.load("out.npy"), expected.astype(np.load("out.npy").dtype))


@settings(max_examples=200)
@given(data=st.data(), name=st.sampled_from(["stored.npz", "compressed.npz"]))
def test_npz_archives(cli, data, name):
    content = (FILES / name).read_bytes()
    Path("in.npz").write_bytes(data.draw(damaged(content, range(len(content)))))
    if succeeds(cli, "convert in.npz -o out.npz"):
        with np.load(FILES / name) as expected, np.load("out.npz") as found:
            assert found.files == expected.files
            for key in expected:
                assert_same(found[key], expected[key])


@settings(max_examples=200)
@given(content=damaged((FILES / "torch_fp8_fp4.safetensors").read_bytes(), range(350)))
def test_safetensors_headers(cli, content):
    Path("in.safetensors").write_bytes(content)
    if succeeds(cli, "convert in.safetensors -o out.safetensors"):
        assert raw_safetensors("out.safetensors") == raw_safetensors("in.safetensors")


@settings(max_examples=100)
@given(index=with_one_value_changed(json.loads((FILES / "sharded/model.safetensors.index.json").read_text())))
def test_checkpoint_indexes(cli, index):
    shutil.copytree(FILES / "sharded", "in", dirs_exist_ok=True)
    Path("in/model.safetensors.index.json").write_text(json.dumps(index))
    if succeeds(cli, "convert in -o out.safetensors"):
        shards = [raw_safetensors(path) for path in Path("in").glob("*.safetensors")]
        assert raw_safetensors("out.safetensors") == shards[0] | shards[1]


@settings(max_examples=300)
@given(data=st.data(), name=st.sampled_from(sorted(json.loads((DUMPS / "manifest.json").read_text()))))
def test_dump_headers(cli, data, name):
    content = dump_named(name).read_bytes()
    Path("in").write_bytes(data.draw(damaged(content, range(8 + int.from_bytes(content[:8], "little")))))
    assert cli.attempt("inspect in").status in (0, 2)
    if succeeds(cli, "convert in --to origin -o out.npz"):
        # A header has no checksum, so a changed one may describe other tensors. The two readings must still agree.
        assert cli.attempt("diff in out.npz").status in (0, 2)


@settings(max_examples=150)
@given(data=st.data(), name=st.sampled_from(["w.npy", "w.bin", "w.h5"]))
def test_records(cli, data, name):
    shutil.copy(RECORDED / name, name)
    if name == "w.h5":
        with h5py.File(name, "r+") as file:
            file["w"].attrs["fmtcli"] = json.dumps(
                data.draw(with_one_value_changed(json.loads(file["w"].attrs["fmtcli"])))
            )
    else:
        sidecar = json.loads((RECORDED / f"{name}.fmtcli.json").read_text())
        Path(f"{name}.fmtcli.json").write_text(json.dumps(data.draw(with_one_value_changed(sidecar))))
    if succeeds(cli, f"convert {name} --to origin -o out.npy"):
        assert_same(np.load("out.npy").view("u2"), FIRST)


@pytest.mark.parametrize("name", ["w.npz", "w.safetensors"])
@settings(max_examples=150)
@given(data=st.data())
def test_the_text_of_records(cli, name, data):
    content = (RECORDED / name).read_bytes()
    Path(name).write_bytes(data.draw(damaged(content, range(content.index(b"version"), content.rindex(b"check") + 20))))
    if succeeds(cli, f"convert {name} --to origin -o out.npy"):
        assert_same(np.load("out.npy").view("u2"), FIRST)


@settings(max_examples=200)
@given(data=st.data(), name=st.sampled_from(["views.pt", "training.ckpt"]))
def test_pytorch_archives(cli, data, name):
    """The pickle and the data have checksums."""
    content = (MODELS / name).read_bytes()
    Path("in.pt").write_bytes(data.draw(damaged(content, range(len(content)))))
    if succeeds(cli, "convert in.pt -o out.safetensors"):
        shapes = {key: shape for key, (_, shape, _) in raw_safetensors("out.safetensors").items()}
        assert shapes == {key: shape for key, (_, shape, _) in expected_of(MODELS / name).items()}


@pytest.mark.parametrize("name", ["pt_old_types.pth", "pt_old_nested.pth.tar", "pt_tar_handmade.pth", "pt_script.pt"])
@settings(max_examples=40)
@given(data=st.data())
def test_pytorchs_other_formats(cli, name, data):
    content = (MODELS / name).read_bytes()
    Path(name).write_bytes(data.draw(damaged(content, [at for at in range(len(content)) if content[at]])))
    if succeeds(cli, f"convert {name} -o out.npz"):
        assert cli.attempt(f"diff {name} out.npz").status in (0, 2)


@settings(max_examples=200)
@given(data=st.data(), name=st.sampled_from(["views.pt", "dtypes.pt", "module.pth", "unreadable.pt"]))
def test_pickles(cli, data, name):
    with zipfile.ZipFile(MODELS / name) as archive:
        members = {member.partition("/")[2]: archive.read(member) for member in archive.namelist()}
    pickle = members.pop("data.pkl")
    save_pytorch("in.pt", data.draw(damaged(pickle, range(len(pickle)))), members)
    assert cli.attempt("inspect in.pt").status in (0, 2)
    if succeeds(cli, "convert in.pt --drop 'complex128*' -o out.safetensors"):
        assert cli.attempt("diff in.pt out.safetensors --exclude 'complex128*'").status in (0, 2)


@pytest.mark.parametrize("name", ["graph.onnx", "external.onnx", "v1_narrow.om", "v2_wide_multi.om", "atb_nz.bin"])
@settings(max_examples=100)
@given(data=st.data())
def test_model_headers(cli, name, data):
    content = (MODELS / name).read_bytes()
    shutil.copy(MODELS / "external.onnx_data", ".")
    places = range(120) if name == "atb_nz.bin" else [at for at in range(len(content)) if 0 < content[at] < 128]
    Path(name).write_bytes(data.draw(damaged(content, places)))
    assert cli.attempt("inspect", name).status in (0, 2)
    if succeeds(cli, f"convert {name} {'' if 'onnx' in name else '--to origin'} -o out.npz"):
        assert cli.attempt(f"diff {name} out.npz").status in (0, 2)


@pytest.mark.parametrize(
    "name",
    [
        *("ms_types.ckpt", "ms_int4.ckpt", "pd_types.pdparams", "pd_nested.pdparams", "pd_net_p2.pdparams"),
        *("pd_infer.pdiparams", "pd_infer.json", "pd_old.pdmodel"),
    ],
)
@settings(max_examples=40)
@given(data=st.data())
def test_the_files_of_mindspore_and_paddle(cli, name, data):
    """They have no checksums, so a changed file may describe other tensors. Two readings must still agree."""
    for path in FRAMEWORKS.glob(Path(name).stem + ".*"):
        shutil.copyfile(path, path.name)
    content = Path(name).read_bytes()
    Path(name).write_bytes(data.draw(damaged(content, range(len(content)))))
    name = re.sub("json|pdmodel", "pdiparams", name)
    if succeeds(cli, f"convert {name} -o out.npz"):
        assert cli.attempt(f"diff {name} out.npz").status in (0, 2)


@settings(max_examples=60)
@given(content=damaged(CHECKED, range(len(CHECKED) - len(b"crc_num") - 10)))
def test_a_mindspore_file_with_a_crc(cli, content):
    Path("in.ckpt").write_bytes(content)
    if succeeds(cli, "convert in.ckpt -o out.ckpt"):
        assert content == CHECKED or len(content) < len(CHECKED)  # one that ends between two tensors shows no damage


@pytest.mark.filterwarnings("ignore:.*fork")
@settings(max_examples=60)
@given(data=st.data())
def test_keras_archives(cli, data):
    cli.owns_process = True  # as in the real command
    content = (MODELS / "model.keras").read_bytes()
    places = [at for at in range(content.index(b"model.weights.h5") - 30, len(content)) if content[at]]
    Path("in.keras").write_bytes(data.draw(damaged(content, places)))
    if succeeds(cli, "convert in.keras -o out.npz"):
        assert cli.attempt("diff in.keras out.npz").status in (0, 2)


def hdf5_file():
    with h5py.File("whole.h5", "w", libver="latest") as file:  # this version of the format has checksums
        file.create_dataset("g/w", data=A, chunks=True, fletcher32=True).attrs["note"] = "text"
    return Path("whole.h5").read_bytes()


@pytest.mark.filterwarnings("ignore:.*fork")
@settings(max_examples=100)
@given(data=st.data(), has_checksums=st.booleans())
def test_hdf5_structures(cli, data, has_checksums):
    cli.owns_process = True  # as in the real command
    content = hdf5_file() if has_checksums else (RECORDED / "w.h5").read_bytes()
    Path("in.h5").write_bytes(
        data.draw(damaged(content, [at for at in range(len(content)) if any(content[at - 2 : at + 1])]))
    )
    if succeeds(
        cli, "convert in.h5 --from NCHW --to NHWC -o out.h5" if has_checksums else "convert in.h5 --to origin -o out.h5"
    ):
        cli("diff in.h5 out.h5")
        with h5py.File("out.h5") as file:
            assert not has_checksums or np.array_equal(file["g/w"], A.transpose(0, 2, 3, 1))


def test_an_hdf5_heap_that_sends_the_library_into_a_loop():
    content = bytearray((RECORDED / "w.h5").read_bytes())
    first_object = content.index(b"GCOL") + 16
    content[first_object : first_object + 16] = bytes(16)  # free space of no length
    Path("in.h5").write_bytes(content)
    done = process("convert", "in.h5", "--to", "origin")
    assert done.returncode == 2 and b"damaged" in done.stderr
