"""Layout records: the way back, and records that are stale, edited or of another version."""

import os
import shutil
from pathlib import Path

import numpy as np
import oracle
import pytest
from samples import PACK, WEIGHT
from support import DATA, assert_same, counting, noise

import fmtcli

pytestmark = pytest.mark.usefixtures("inputs")


@pytest.mark.parametrize("extension", ["npy", "bin", "npz", "h5", "safetensors"])
def test_a_record_is_all_that_the_way_back_needs(cli, extension):
    cli(PACK, "-o", f"packed.{extension}")
    for layout, expected in (("DHWCN", WEIGHT), ("origin", WEIGHT), ("NCDHW", WEIGHT.transpose(4, 3, 0, 1, 2))):
        cli(f"convert packed.{extension} --to {layout} -o {layout}.npy")
        assert_same(np.load(f"{layout}.npy"), expected)
    assert Path("origin.npy").read_bytes() == Path("w.npy").read_bytes() and not Path("origin.npy.fmtcli.json").exists()


def test_origin_undoes_a_chain_of_conversions(cli):
    kernel = noise((3, 3, 6, 2), "f4")
    np.save("0.npy", kernel)
    chain = [
        "--from HWCN --depthwise keras --to FZ",
        "--to FZ --c0 8",
        "--to NHWC",
        "--perm reverse",
        "--to NZ",
        "--to origin",
    ]
    for step, options in enumerate(chain):
        cli(f"convert {step}.npy -o {step + 1}.npy {options}")
    assert_same(np.load("2.npy"), oracle.pack(kernel.reshape(3, 3, 1, 12), "HWCN", "FRACTAL_Z", groups=6, c0=8))
    assert_same(np.load("6.npy"), kernel)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--groups 2", "--groups 2 contradicts its record"),
        ("--c0 8", "--c0 8 contradicts its record"),
        ("--from NZ", "FRACTAL_Z_3D, not FRACTAL_NZ"),
        ("--origin NCDHW", "--origin contradicts"),
        ("--origin-shape 2,3,3,7,32", "--origin-shape contradicts"),
        ("--dtype bf16", "--dtype bfloat16 contradicts"),
        ("--shape 2,3,3,8,32", "--origin-shape"),
    ],
)
def test_an_option_that_contradicts_the_record_is_refused(cli, options, message):
    cli(PACK)
    cli.refuses(f"convert w.FRACTAL_Z_3D.npy --to DHWCN {options}", saying=message)


def test_a_stale_record_is_refused_unless_ignored(cli):
    cli(PACK, "-o", "p.npy")
    np.save("p.npy", oracle.pack(WEIGHT[::-1], "DHWCN", "FRACTAL_Z_3D", groups=4))
    cli.refuses("convert p.npy --to origin", saying=["stale", "--ignore-record"])
    cli("convert p.npy --ignore-record --from FZ_3D --groups 4 --to DHWCN --origin-shape 2,3,3,8,32 -o back.npy")
    assert_same(np.load("back.npy"), WEIGHT[::-1])


def test_replacing_a_file_removes_its_old_sidecar(cli):
    cli(PACK, "-o", "p.npy")
    cli(PACK, "-o", "p.npy", "--force", "--no-record")
    assert sorted(os.listdir()) == ["model.npz", "p.npy", "w.npy"]


def test_an_edited_record_and_a_renamed_tensor_are_noticed(cli):
    cli(PACK, "-o", "p.safetensors")
    content = Path("p.safetensors").read_bytes()
    Path("p.safetensors").write_bytes(content.replace(b"DHWCN", b"DWHCN"))
    cli.refuses("convert p.safetensors --to NCDHW", saying="checksum")
    Path("p.safetensors").write_bytes(content.replace(b'"w":', b'"v":'))
    cli.refuses("convert p.safetensors --to NCDHW", saying="under the name 'w'")


def test_a_record_of_a_later_version_is_refused(cli):
    cli(PACK, "-o", "p.npy")
    sidecar = Path("p.npy.fmtcli.json")
    sidecar.write_text(sidecar.read_text().replace('"version":2', '"version":99'))
    cli.refuses("convert p.npy --to origin", saying="newer fmtcli")


@pytest.mark.parametrize("name", ["w.npy", "w.bin", "w.npz", "w.h5", "w.safetensors", "sharded"])
def test_version_1_records_still_open(cli, name):
    (found,) = fmtcli.inspect_file(DATA / "records-v1" / name).tensors
    assert (found.layout, found.dtype, found.c0, found.groups) == ("FRACTAL_Z", "bfloat16", 8, 3)
    cli("convert --to origin -o first.npy", DATA / "records-v1" / name)
    assert_same(np.load("first.npy").view("u2"), counting((1, 2, 3, 2), "u2"))


def test_a_version_1_sidecar_still_fits_a_file_whose_digest_is_sampled(cli):
    """Past 1 MiB the digest covers samples. The data is too large to store, so it is made again from its seed."""
    stored = noise((33, 65, 16, 16))
    stored.tofile("large.bin")
    shutil.copy(DATA / "records-v1" / "large.bin.fmtcli.json", ".")
    cli("convert large.bin --to origin -o first.npy")
    assert_same(np.load("first.npy"), stored.transpose(1, 2, 0, 3).reshape(1040, 528))
    stored[-1, -1, -1, -1] ^= 1
    stored.tofile("large.bin")
    cli.refuses("convert large.bin --to origin -o second.npy", saying="stale")


def test_no_record_drops_the_records_of_copied_tensors_too(cli):
    cli("convert model.npz --from NCHW --to FZ -o packed.h5")
    cli("convert packed.h5 --no-record -o bare.h5")
    assert {tensor.layout for tensor in fmtcli.inspect_file("bare.h5").tensors} == {None}
