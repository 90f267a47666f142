"""--verify catches a packing that is corrupted on purpose, and publishes nothing."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support import FILES, counting

from fmtcli.engine import bundles, stream
from fmtcli.engine.regions import Region
from fmtcli.jobs.convert import independent
from fmtcli.layouts import mappings
from fmtcli.layouts.packing import Packing
from fmtcli.layouts.placements import Groups

PACK = "convert w.npy --from NCHW --to FRACTAL_Z --groups 4"


@pytest.fixture(autouse=True)
def weight(in_empty_folder):
    np.save("w.npy", counting((24, 5, 2, 3)))
    mappings.connect.cache_clear()
    yield
    mappings.connect.cache_clear()


@pytest.mark.parametrize("output", ["out.npy", "out.npz", "out.h5", "out.safetensors", "out/"])
@pytest.mark.parametrize(("byte", "message"), [(0, "element 0,0,0,0 differs"), (-1, "padding")])
@pytest.mark.parametrize("is_bundled", [True, False])
def test_a_flipped_bit(cli, monkeypatch, output, byte, message, is_bundled):
    rearrange, write = bundles.rearrange, Region.write

    def flipping_bundle(*arguments):
        result = rearrange(*arguments)
        result.view(np.uint8)[byte] ^= 1
        return result

    def flipping_window(region, box, memory):
        memory[byte] ^= 1
        write(region, box, memory)

    if is_bundled:
        monkeypatch.setattr(bundles, "rearrange", flipping_bundle)
    else:
        monkeypatch.setattr("fmtcli.jobs.convert.write._SMALL_TENSOR_BYTES", 0)
        monkeypatch.setattr(Region, "write", flipping_window)
    assert message in cli(PACK, "--verify", "-o", output, status=1).err
    assert os.listdir() == ["w.npy"]


def test_a_wrong_formula_that_unpacks_cleanly_is_caught_by_the_convolution(cli, monkeypatch):
    place = Groups.place
    with monkeypatch.context() as patch:
        patch.setattr(Groups, "place", lambda self, at, *rest: place(self, at, *rest) | {"c": at["c"]})  # no diagonal
        patch.setattr(independent, "offset_of", Packing.offset)
        assert "does not convolve" in cli("convert w.npy --from NCHW --to FZ --groups 4 --c0 20 --verify", status=1).err
        cli("convert w.npy --from NCHW --to FZ --groups 4 --c0 20 -o bad.npy")
    mappings.connect.cache_clear()
    assert "540 of 720" in cli("diff w.npy bad.npy", status=1).out


# The real command, but each tile is transposed when whole blocks are placed, and not when one element is.
WRONG_BLOCKS = """
from fmtcli.cli.main import main
from fmtcli.layouts.packing import Packing

place = Packing.place

def misplace(packing, index):
    found = list(place(packing, index))
    if packing.layout.name == "FRACTAL_NZ" and not all(isinstance(at, int) for at in index):
        found[-2], found[-1] = found[-1], found[-2]
    return found

Packing.place = misplace
main()
"""


def test_a_mistake_that_packing_and_unpacking_share_is_caught_by_the_sample():
    np.save("w.npy", counting((32, 48)))
    line = [sys.executable, "-c", WRONG_BLOCKS, "convert", "w.npy", "--from", "ND", "--to", "NZ", "--verify"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 1 and "is not where the layout's formula puts it" in done.stderr, done.stderr
    assert os.listdir() == ["w.npy"]


@pytest.mark.parametrize(
    ("shape", "groups"), [((70, 20, 1, 2), 1), ((96, 16, 1, 2), 2), ((50, 1, 3, 3), 50), ((66, 3, 2, 1), 11)]
)
def test_a_large_weight_is_convolved_in_pieces(cli, monkeypatch, shape, groups):
    monkeypatch.setattr(stream, "WINDOW_BYTES", 20_000)
    np.save("w.npy", counting(shape, "f4"))
    outcome = cli(f"convert w.npy --from NCHW --to FZ --groups {groups} --verify")
    assert "verified" in outcome.err and "skipped" not in outcome.err


@pytest.mark.parametrize(
    ("name", "reason"), [("bf16", "the dtype is unknown"), ("special_bits", "the values are not finite")]
)
def test_a_skipped_convolution_is_reported(cli, name, reason):
    assert (
        f"skipped the convolution, as {reason}"
        in cli("convert --from NCHW --to FZ --verify -o o.npy", FILES / f"{name}.npy").err
    )
