"""An HDF5 file comes out with its chosen tensors converted and all else kept."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import oracle
import pytest
from support import FILES, A, assert_same, noise

from fmtcli.files.opening import Access, open_source

TO_5HD = "convert --from NCHW --to NC1HWC0 -o out.h5"


def plain_value(file, value):
    if isinstance(value, h5py.Reference):
        return file[value].name
    if isinstance(value, np.ndarray | np.void) and value.dtype.hasobject:
        return [plain_value(file, each) for each in value]
    return repr(value.tolist() if isinstance(value, np.ndarray) else value)


def outline(path):
    """Everything in a file, in order, as h5py sees it."""
    entries, seen = [], {}

    def visit(name, item):
        if seen.setdefault(item.id, name) != name:
            entries.append((name, "is", seen[item.id]))
            return
        entries.append(
            (name, [(key, item.attrs.get_id(key).dtype, plain_value(file, item.attrs[key])) for key in item.attrs])
        )
        if isinstance(item, h5py.Dataset):
            entries.append((item.shape, item.dtype, item.compression, item.shuffle, plain_value(file, item[()])))
        for key in item if isinstance(item, h5py.Group) else ():
            link = item.get(key, getlink=True)
            visit(f"{name}/{key}", item[key]) if isinstance(link, h5py.HardLink) else entries.append(
                (name, key, repr(link))
            )

    with h5py.File(path) as file:
        visit("", file["/"])
        return entries, Path(path).read_bytes()[: file.userblock_size]


@pytest.mark.parametrize(
    "name", ["keras2_model.h5", "keras2_weights.h5", "keras3.weights.h5", "keras3_bf16.weights.h5", "matlab73.mat"]
)
def test_a_round_trip_keeps_everything(cli, name):
    with open_source(str(FILES / name), Access()) as source:
        excluded = [f"--exclude={tensor.name}" for tensor in source.tensors if tensor.role]
    cli("convert --from HWCN --to FZ -o out.h5 --verify", FILES / name, *excluded)
    assert outline("out.h5") != outline(FILES / name)
    cli("convert out.h5 --to origin -o back.h5")
    assert outline("back.h5") == outline(FILES / name)


def test_links_attributes_and_storage(cli):
    original = shutil.copy(FILES / "links_attrs.h5", ".")
    outcome = cli(TO_5HD, original, "--verify", "--json")
    assert sum(tensor["name"] in ("g/w", "hard") for tensor in outcome.json["tensors"]) == 1
    with h5py.File("out.h5") as out, h5py.File(original) as before:
        assert list(out) == list(before) and out["hard"] == out["g/w"]
        for name in ("z_gzip", "resizable", "big_endian", "hard", "scaled", "unwritten"):
            assert_same(out[name][...], oracle.pack(before[name][...], "NCHW", "NC1HWC0"))
        assert out["z_gzip"].compression == "gzip" and out["resizable"].maxshape[0] is None
        assert out["scaled"].dims[3][0] == out["x"] and out["scaled"].dims[3].label == before["scaled"].dims[3].label
    cli("convert out.h5 --to origin -o back.h5")
    assert outline("back.h5") == outline(original)


def test_a_scale_follows_its_axis_or_is_reported(cli):
    assert "loses the scale" in cli("convert --from ND --to NZ --tensor scaled -o nz.h5", FILES / "links_attrs.h5").err
    cli("convert --from NCHW --to NHWC --tensor /scaled -o out.h5", FILES / "links_attrs.h5")
    with h5py.File("out.h5") as out:
        assert [len(axis) for axis in out["scaled"].dims] == [0, 0, 1, 0]


def test_what_another_container_cannot_keep_is_named(cli):
    line = ("convert -o out.npz", FILES / "links_attrs.h5")
    cli.refuses(*line, saying="'text'")
    cli.refuses(*line, "--drop", "text", saying=["'external'", "link to another file", "--drop"])
    notes = cli(*line, "--drop", "text", "--drop", "external", "--strict").err
    assert all(words in notes for words in ("attributes", "links", "user block", "'null'"))
    with np.load("out.npz") as out, h5py.File(FILES / "links_attrs.h5") as file:
        for name in ("g/w", "hard", "soft"):
            assert_same(out[name], file[name][...])


@pytest.mark.parametrize(
    ("name", "depthwise", "transposed"),
    [
        ("keras2_model.h5", "dw/depthwise_kernel:0", "deconv/kernel:0"),
        ("keras2_weights.h5", "dw/depthwise_kernel:0", "deconv/kernel:0"),
        ("keras3.weights.h5", "depthwise_conv2d/vars/0", "conv2d_transpose/vars/0"),
    ],
)
def test_keras_kernels_that_are_not_hwio_need_a_rule(cli, name, depthwise, transposed):
    line = ("convert --from HWCN --to FZ -o out.h5", FILES / name)
    cli.refuses(*line, saying=[depthwise, "a rule of its own"])
    rules = '[[rule]]\nmatch = ["*depthwise*", "*separable_conv2d/vars/0"]\ndepthwise = "keras"\n'
    rules = rules if "keras3" in name else rules.replace(', "*separable_conv2d/vars/0"', "")
    Path("rules.toml").write_text(rules + '[[rule]]\nmatch = "*"\n')
    cli.refuses(*line, "--rules", "rules.toml", saying=transposed)
    Path("rules.toml").write_text(f'{rules}[[rule]]\nmatch = "*{transposed}"\nfrom = "HWNC"\n[[rule]]\nmatch = "*"\n')
    cli(*line, "--rules", "rules.toml")


def test_depthwise_takes_only_the_depthwise_kernels(cli):
    cli("convert --depthwise keras --to NCHW -o out.h5", FILES / "keras3.weights.h5")
    with h5py.File("out.h5") as file:
        shapes = [file[f"layers/{layer}/vars/0"].shape for layer in ("conv2d", "depthwise_conv2d")]
    assert shapes == [(2, 5, 3, 8), (24, 1, 3, 4)]


def test_optimizer_slots_are_copied(cli):
    with h5py.File("m.weights.h5", "w") as file:
        file["layers/conv2d/vars/0"] = file["optimizer/vars/2"] = A
    cli("convert m.weights.h5 --from HWCN --to FZ -o out.h5")
    with h5py.File("out.h5") as file:
        assert_same(file["optimizer/vars/2"][...], A)
        assert_same(file["layers/conv2d/vars/0"][...], oracle.pack(A, "HWCN", "FRACTAL_Z"))


@pytest.mark.parametrize(
    ("group", "name", "shapes", "role"),
    [
        ("dw", "depthwise_conv2d_3", [(3, 3, 6, 1)], "DEPTHWISE"),
        ("dw", "mine", [(3, 3, 6, 2), (12,)], "DEPTHWISE"),
        ("sep", "mine", [(3, 3, 6, 2), (1, 1, 12, 4)], "DEPTHWISE"),
        ("layers/time_distributed/layer", "conv2d_transpose", [(3, 3, 6, 6)], "TRANSPOSED"),
        ("block/up", "mine", [(3, 3, 5, 6), (5,)], "TRANSPOSED"),
        ("head", "conv2d", [(3, 3, 6, 1), (1,)], None),
        ("layers/conv2d", "depthwise_conv2d", [(3, 3, 1, 6)], None),  # the group names the class
    ],
)
def test_the_role_of_a_kernel_in_a_subclassed_model_or_a_wrapper(group, name, shapes, role):
    with h5py.File("m.weights.h5", "w") as file:
        for number, shape in enumerate(shapes):
            file[f"{group}/vars/{number}"] = np.ones(shape, "f4")
        file[f"{group}/vars"].attrs["name"] = name
    with open_source("m.weights.h5", Access()) as source:
        assert [each.role and each.role.name for each in source.tensors] == [role, None][: len(shapes)]


def test_a_legacy_wrapper_gives_its_name_to_the_kernel_of_its_layer():
    layer = {"class_name": "Conv2DTranspose", "config": {"name": "up"}}
    with h5py.File("m.h5", "w") as file:
        file["model_weights/td/td/kernel:0"] = A
        file.attrs["model_config"] = json.dumps({"config": {"name": "td", "layer": layer}})
    with open_source("m.h5", Access()) as source:
        assert source.tensors[0].role.name == "TRANSPOSED"


def test_both_forms_of_bfloat16(cli):
    assert {each["dtype"] for each in cli("inspect --json", FILES / "keras3_bf16.weights.h5").json["tensors"]} == {
        "bfloat16"
    }
    cli(TO_5HD, FILES / "float_bf16.h5")
    cli("convert out.h5 -o out.npy")
    assert np.load("out.npy").view("u2").flat[[0, 16]].tolist() == [0x7F81, 0x3F80]
    cli("convert out.npy -o keras.h5")
    with h5py.File("keras.h5") as file:
        assert (file["out"].dtype, file["out"].attrs["dtype"]) == (np.dtype("V2"), "bfloat16")
    cli("convert keras.h5 --cast fp32 -o wide.h5")
    with h5py.File("wide.h5") as file:
        assert file["out"][0, 0, 0, 1, 0] == 1 and "dtype" not in file["out"].attrs


def test_data_in_other_files_is_never_read_or_written(cli):
    for name in ("indirect.h5", "other.h5", "raw_f32_2x3x4x5.bin"):
        shutil.copy(FILES / name, name)
    cli.refuses(TO_5HD, "indirect.h5", saying="is in another file")
    with h5py.File("indirect.h5", "r+") as file:
        pointers = list(file)
        file["own"] = A
    cli(TO_5HD, "indirect.h5", "--tensor", "own")
    with h5py.File("out.h5") as out:
        assert all(out[name].is_virtual or out[name].external for name in pointers)
    assert all(Path(name).read_bytes() == (FILES / name).read_bytes() for name in ("other.h5", "raw_f32_2x3x4x5.bin"))


def test_a_missing_filter_is_named(cli):
    if "32015" not in cli("inspect", FILES / "zstd.h5").err:
        pytest.skip("the Zstandard plugin is installed")
    cli.refuses(TO_5HD, FILES / "zstd.h5", saying=["32015", "hdf5plugin"])


def test_a_lossy_filter_is_dropped_and_values_stay(cli):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("w", data=A / 7, scaleoffset=2, compression="lzf")
    with h5py.File("in.h5") as file:
        stored = file["w"][...]
    assert "scaleoffset" in cli(TO_5HD, "in.h5").err
    with h5py.File("out.h5") as out:
        assert_same(out["w"][...], oracle.pack(stored, "NCHW", "NC1HWC0"))
        assert out["w"].compression == "lzf"


def test_references_named_types_and_odd_names(cli):
    with h5py.File("in.h5", "w", libver="latest") as file:
        file["type"] = np.dtype("f4")
        weight = file.create_dataset("\u6743\u91cd", data=A, dtype=file["type"])
        weight.attrs["big"] = noise((50_000,))
        weight.attrs["latin"] = np.bytes_(b"caf\xe9")
        file["flags"] = np.array([True, False])
        file.create_dataset("pointers", data=[weight.ref, file["flags"].ref], dtype=h5py.ref_dtype)
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))[0] = [1, 2, 3]
    cli(TO_5HD, "in.h5")
    cli("convert out.h5 --to origin -o back.h5")
    assert outline("back.h5") == outline("in.h5")


def test_a_dataset_replaced_under_its_record_is_refused(cli):
    cli(TO_5HD, FILES / "other.h5")
    with h5py.File("out.h5", "r+") as file:
        record = file["d"].attrs["fmtcli"]
        del file["d"]
        file.create_dataset("d", data=A).attrs["fmtcli"] = record
    cli.refuses("convert out.h5 --to origin", saying="stale")
