"""HDF5 features that weight files seldom use. Each is kept, or named in a warning, and never condemns its file."""

import os
import signal
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
from h5py import h5a, h5d, h5f, h5p, h5s, h5t
from support import A, assert_same, process

import fmtcli
from fmtcli.engine.regions import File
from fmtcli.files.formats.hdf5 import child


def set_lists(holder, name, element_type, arrays):
    """An attribute of variable length, with elements of a type that h5py would not choose."""
    stored = h5t.vlen_create(element_type)
    pointers = np.array([(len(array), array.ctypes.data) for array in arrays], "u8,u8")
    h5a.create(holder.id, name, stored, h5s.create_simple((len(arrays),))).write(pointers, mtype=stored)


def with_short_addresses(path):
    creation, access = h5p.create(h5p.FILE_CREATE), h5p.create(h5p.FILE_ACCESS)
    creation.set_sizes(4, 4)
    access.set_libver_bounds(h5f.LIBVER_EARLIEST, h5f.LIBVER_LATEST)
    return h5py.File(h5f.create(path.encode(), h5f.ACC_TRUNC, creation, access))


def test_the_field_names_of_a_matlab_struct(cli):
    with h5py.File("in.mat", "w", userblock_size=512) as file:
        file["net/w"] = A
        set_lists(file["net"], b"MATLAB_fields", h5t.C_S1, [np.frombuffer(name, "S1") for name in (b"w", b"bias")])
    cli("convert in.mat -o out.mat")
    with h5py.File("out.mat") as file:
        assert [name.tobytes() for name in file["net"].attrs["MATLAB_fields"]] == [b"w", b"bias"]


def test_a_file_with_short_addresses(cli):
    with with_short_addresses("in.h5") as file:
        file["w"] = A
        file.create_dataset("chunked", data=np.arange(20.0), chunks=(8,), compression="gzip", maxshape=(99,))
        file.create_dataset("text", data=["a", "bc"], chunks=(1,))
        file.create_dataset("sparse", (2**20,), "f4", chunks=(16,), fillvalue=7)[40] = 1
        file.create_dataset("unwritten", (3,), "i2", fillvalue=5)
    cli("convert in.h5 --from NCHW --to NHWC -o out.h5")
    with h5py.File("out.h5") as file:
        assert_same(file["chunked"][...], np.arange(20.0))
        assert (file["chunked"].compression, file["chunked"].maxshape) == ("gzip", (99,))
        assert file["text"][...].tolist() == [b"a", b"bc"]
        assert file["sparse"][39:42].tolist() == [7, 1, 7] and file["sparse"].id.get_num_chunks() == 1
        assert file["unwritten"][...].tolist() == [5, 5, 5]


def test_a_copy_that_the_library_cannot_read_back_is_not_published(cli, monkeypatch):
    with h5py.File("in.h5", "w") as file:
        file["w"] = A

    def spoil(staged, _):  # it is called once the library has closed the file
        staged.write(b"JUNK", staged.read(0, staged.size).index(b"SNOD"))

    monkeypatch.setattr(File, "reserve", spoil)
    cli.refuses("convert in.h5 -o out.h5", saying="cannot read back")


def test_a_list_of_region_references_is_left_out_with_a_warning():
    with h5py.File("in.h5", "w") as file:
        file["w"] = A
        holder = file.create_dataset("holder", data=[file["w"].regionref[:1]], dtype=h5py.regionref_dtype)
        reference = np.zeros(1, "V12")
        holder.id.read(h5s.ALL, h5s.ALL, reference, mtype=h5t.STD_REF_DSETREG)
        set_lists(file["w"], b"regions", h5t.STD_REF_DSETREG, [reference])
        file["w"].attrs["unit"] = "m"
    done = process("convert", "in.h5", "-o", "out.h5")
    assert done.returncode == 0 and b"loses the attribute 'regions'" in done.stderr
    with h5py.File("out.h5") as file:
        assert dict(file["w"].attrs) == {"unit": "m"} and file["w"][file["holder"][0]].shape == (1, 3, 4, 5)


def test_a_dataset_of_such_lists_is_refused_by_name(cli):
    with h5py.File("in.h5", "w") as file:
        file["w"] = A
        h5d.create(file.id, b"regions", h5t.vlen_create(h5t.STD_REF_DSETREG), h5s.create_simple((1,)))
    cli.refuses("convert in.h5 -o out.h5", saying=["'regions'", "--drop"])
    cli("convert in.h5 -o out.h5 --drop regions")


@pytest.mark.parametrize(
    ("attribute", "harmful", "harmless"),
    [("_Netcdf4Coordinates", "--perm 1,0,2,3", "--cast f16"), ("MATLAB_class", "--cast f16", "--perm 1,0,2,3")],
)
def test_an_attribute_that_describes_the_old_tensor(cli, attribute, harmful, harmless):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("w", data=A).attrs[attribute] = 0
    assert f"the attribute {attribute} is left out" in cli("convert in.h5 -q -o a.h5", *harmful.split()).err
    assert not cli("convert in.h5 -q -o b.h5", *harmless.split()).err
    with h5py.File("a.h5") as changed, h5py.File("b.h5") as kept:
        assert attribute not in changed["w"].attrs and attribute in kept["w"].attrs


@pytest.mark.parametrize(
    ("name", "loaded", "unloadable"),
    [("dense/dense/kernel:0", "float16", "bfloat16"), ("layers/dense/vars/0", "bfloat16", "float8_e4m3fn")],
)
def test_a_cast_to_a_type_that_keras_cannot_load(cli, name, loaded, unloadable):
    with h5py.File("in.h5", "w") as file:
        file[name] = np.ones((2, 3), "f4")
        if "kernel" in name:
            file.attrs["layer_names"] = ["dense"]
    cli.refuses(f"convert in.h5 --cast {unloadable} -o a.h5", saying=["Keras cannot load", "another container"])
    cli(f"convert in.h5 --cast {unloadable} -o a.safetensors --strict")
    cli(f"convert in.h5 --cast {loaded} -o b.h5 --strict")


@pytest.mark.parametrize("output", ["100%/out.h5", "out.h5", "elsewhere/deeper/out.h5"])
def test_paths_to_other_files_still_lead_there(cli, output):
    os.makedirs("100%"), os.makedirs("elsewhere/deeper")
    with h5py.File("100%/other.h5", "w") as file:
        file["w"] = A
    layout = h5py.VirtualLayout((4, *A.shape[1:]), A.dtype)
    layout[:2] = h5py.VirtualSource("other.h5", "w", A.shape)
    layout[2] = h5py.VirtualSource("other.h5", "w", A.shape)[1]
    with h5py.File("100%/in.h5", "w") as file:
        file.create_virtual_dataset("virtual", layout, fillvalue=7).attrs["unit"] = "m"
        file["far"] = h5py.ExternalLink("other.h5", "w")
        file["w"], file["near"] = A, h5py.SoftLink("w")
    cli(f"convert 100%/in.h5 --drop w --strict -o {output}")
    with h5py.File(output) as file:
        assert set(file) == {"far", "virtual"} and file["virtual"].attrs["unit"] == "m"
        assert file["far"][...].tobytes() == A.tobytes()
        assert file["virtual"][...].tobytes() == np.concatenate([A, A[1:], np.full_like(A[1:], 7)]).tobytes()


@pytest.mark.parametrize(("mark", "expected"), [(-1, -1), (-9999, -10000), (1e20, None), (1e-20, None)])
def test_the_mark_of_missing_elements_is_cast_with_them(cli, mark, expected):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("t", data=np.array([1, mark if expected else 2], "f4")).attrs["_FillValue"] = mark
    assert ("_FillValue" in cli("convert in.h5 --cast f16 -o out.h5").err) == (mark != expected)
    with h5py.File("out.h5") as file:
        assert file["t"].attrs.get("_FillValue") == expected and file["t"][1] == (expected or 2)


def test_a_virtual_dataset_over_one_that_changes_is_refused(cli):
    layout = h5py.VirtualLayout(A.shape, A.dtype)
    layout[...] = h5py.VirtualSource(".", "w", A.shape)
    with h5py.File("in.h5", "w") as file:
        file["w"] = A
        file.create_virtual_dataset("view", layout)
    cli.refuses("convert in.h5 --tensor w --perm 1,0,2,3 -o out.h5", saying=["virtual dataset over", "--drop"])
    cli("convert in.h5 --tensor w --perm 1,0,2,3 -o out.h5 --drop view")
    cli("convert in.h5 -o copy.h5")


def test_the_names_of_an_enumeration(cli):
    colours = h5py.enum_dtype({"red": 0, "blue": 1}, "u1")
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("colour", data=np.eye(2, dtype="u1"), dtype=colours)
        file["mask"] = np.eye(2, dtype=bool)
    assert "enumerations' values ('colour')" in cli("convert in.h5 -o out.npz").err
    assert "'colour': the names of the enumeration" in cli("convert in.h5 --tensor colour --cast int32 -o a.h5").err
    assert not cli("convert in.h5 --perm 1,0 -o b.h5 -q").err
    with h5py.File("b.h5") as file:
        assert h5py.check_enum_dtype(file["colour"].dtype) == {"red": 0, "blue": 1}


def test_a_compound_whose_fields_are_out_of_order(cli):
    table = np.array([(1, 2.5)], {"names": ["b", "a"], "formats": ["i4", "f4"], "offsets": [4, 0]})
    with h5py.File("in.h5", "w") as file:
        file["table"] = table
    cli("convert in.h5 -o out.npy --verify")
    assert (np.load("out.npy")["b"][0], np.load("out.npy")["a"][0]) == (1, 2.5)
    cli("convert in.h5 -o out.h5 --verify")
    with h5py.File("out.h5") as file:
        assert_same(file["table"][...], table)


def test_a_compound_with_a_number_that_numpy_lacks_is_only_copied(cli):
    short, stored = h5t.STD_I16LE.copy(), h5t.create(h5t.COMPOUND, 2)
    short.set_precision(12)
    stored.insert(b"x", 0, short)
    with h5py.File("in.h5", "w") as file:
        h5py.Dataset(h5d.create(file.id, b"table", stored, h5s.create_simple((1,))))[0] = (-3,)
    cli.refuses("convert in.h5 -o out.npy", saying="a type that NumPy lacks")
    cli("convert in.h5 -o out.h5")
    with h5py.File("out.h5") as file:
        assert file["table"][0]["x"] == -3


def test_a_user_defined_link(cli):
    with h5py.File("in.h5", "w") as file:
        file["w"], file["custom"] = A, h5py.ExternalLink("other.h5", "w")
    content = Path("in.h5").read_bytes()
    assert content.count(b"\x40\x06custom") == 1  # the link's type, and its name
    Path("in.h5").write_bytes(content.replace(b"\x40\x06custom", b"\xbb\x06custom"))
    cli.refuses("convert in.h5 -o out.h5", saying=["user-defined link", "--drop"])
    cli("convert in.h5 -o out.h5 --drop custom")
    with h5py.File("out.h5") as file:
        assert list(file) == ["w"]


def test_very_many_attributes_are_not_taken_for_a_hang(cli, monkeypatch):
    monkeypatch.setattr(child, "_SECONDS_FOR_A_STEP", 0.3)  # less than all of them take
    cli.owns_process = True
    with h5py.File("in.h5", "w", libver="latest") as file:
        weight, scalar = file.create_dataset("w", data=A, chunks=True), h5s.create(h5s.SCALAR)
        for number in range(6000):
            h5a.create(weight.id, b"a%d" % number, h5t.STD_I32LE, scalar).write(np.array(number, "i4"))
    cli("convert in.h5 -o out.h5")
    with h5py.File("out.h5") as file:
        assert len(file["w"].attrs) == 6000 and file["w"].attrs["a5999"] == 5999


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_that_the_caller_has_open(mode, libver):
    with h5py.File("in.h5", "w", libver=libver) as file:
        file.create_dataset("w", data=A, chunks=True)
    with h5py.File("in.h5", mode, libver=libver) as file:
        weight = file["w"]
        if mode == "r+":
            weight[0] = file["new"] = -A[0]
        fmtcli.convert_file("in.h5", "out.npz", verify=True)
        with np.load("out.npz") as found:
            assert found.files == list(file)
            assert_same(found["w"], weight[...])


def test_a_parent_that_ignores_its_children():
    with h5py.File("in.h5", "w") as file:
        file["w"] = A
    assert process("inspect", "in.h5", preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)).returncode == 0


def test_comments_are_kept_and_the_loss_of_a_tag_is_named(cli):
    with h5py.File("in.h5", "w") as file:
        file["g/w"], file["days"] = A, np.zeros(2, h5py.opaque_dtype(np.dtype("M8[D]")))
        for path in (b"/", b"g", b"g/w"):
            file["/"].id.set_comment(path, b"about " + path)
    cli("convert in.h5 --tensor g/w --perm 1,0,2,3 -o out.h5")
    with h5py.File("out.h5") as file:
        assert [file["/"].id.get_comment(path) for path in (b"/", b"g", b"g/w")] == [
            b"about /",
            b"about g",
            b"about g/w",
        ]
    assert "what opaque types mean ('days')" in cli("convert in.h5 -o out.npz").err


@pytest.mark.skipif(not hasattr(h5d.DatasetID, "chunk_iter"), reason="this HDF5 cannot list a dataset's chunks")
def test_datasets_that_are_larger_than_the_disk_but_nearly_unwritten(cli):
    far = 2**45
    with h5py.File("in.h5", "w") as file:
        file["w"] = A
        for name, dtype, value in [
            ("n", "f4", 7),
            ("s", h5py.string_dtype(), "x"),
            ("r", h5py.ref_dtype, file["w"].ref),
        ]:
            file.create_dataset(name, (far + 1,), dtype, chunks=(64,))[far] = value
    cli("convert in.h5 --tensor w --perm 1,0,2,3 -o out.h5")
    with h5py.File("out.h5") as file:
        assert (file["n"][far], file["s"][far], file[file["r"][far]].name) == (7, b"x", "/w")


def test_a_cast_says_that_the_fill_value_is_lost(cli):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("w", data=A, fillvalue=-1)
    assert "fill value is left out" in cli("convert in.h5 --cast f16 -o out.h5").err


def test_a_chunked_dataset_as_hdf5_1_4_wrote_it(cli):
    values = np.arange(50, dtype="i4").reshape(10, 5)
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("old", data=values, chunks=(2, 5), maxshape=(None, None))
        file["w"] = A
    # The layout message is rewritten in version 1, which takes 8 more bytes from the empty message that follows it.
    content, chunk = Path("in.h5").read_bytes(), struct.pack("<3I", 2, 5, 4)
    at = content.index(chunk) - 19
    kind, size, version, address, next_kind, spare = struct.unpack_from("<HH4xB2xQ13xHH", content, at)
    assert (kind, size, version, next_kind) == (8, 24, 3, 0)
    messages = struct.pack("<HH4xBBB5xQ12s4xHH4x", kind, 32, 1, 3, 2, address, chunk, 0, spare - 8)
    Path("in.h5").write_bytes(content[:at] + messages + content[at + len(messages) :])
    cli("convert in.h5 --tensor w --perm 1,0,2,3 -o out.h5")
    with h5py.File("out.h5") as file:
        assert_same(file["old"][...], values)
