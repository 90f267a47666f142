"""The picture is read back, and its colours are counted."""

import os
import runpy
import sys

import numpy as np
import pytest
from support import ROOT

image = pytest.importorskip("matplotlib.image")
NAN, ZERO, OTHER = (0, 0, 0), (0x00, 0x72, 0xB2), (0xD5, 0x5E, 0x00)
LEFT, RIGHT = np.s_[70:460, 70:540], np.s_[70:460, 620:1090]  # inside the two panels


def where(colour, part=np.s_[:, :]):
    return (np.abs(image.imread("p.png")[part][..., :3] * 255 - colour) < 12).all(axis=2)


def test_the_picture_of_the_guide(cli):
    runpy.run_path(ROOT / "examples" / "make_faulty_tiles.py")
    cli("diff tiles.bin expected.npy --a-layout NZ --picture p.png", status=1)
    zeros = where(ZERO, LEFT)
    assert zeros[300:, 330:].mean() > 0.4 and not zeros[:280].any() and not zeros[:, :290].any()
    assert where(NAN, LEFT).any() and where(OTHER, LEFT)[:90].mean() > 0.2
    row = where(OTHER, RIGHT)[40]
    assert (row[1:] > row[:-1]).sum() == 4  # every 16th of 64 columns


def test_one_wrong_element_among_millions_is_seen(cli):
    golden = np.ones((2000, 3000), "i1")
    np.save("b.npy", golden)
    golden[1234, 2345] = 0
    np.save("a.npy", golden)
    cli("diff a.npy b.npy --picture p.png", status=1)
    assert where(ZERO, LEFT).sum() >= 9 and where(ZERO, RIGHT).sum() >= 25 and not where(OTHER, LEFT).any()


def test_many_tensors_with_odd_names_and_shapes(cli):
    same = {"$\\bad{$ \x1b 权重": np.arange(1.0, 9), "scalar": 1.0, "nan": np.ones(1), "none": np.ones((0, 2))}
    np.savez("b.npz", **same, extra=1.0)
    np.savez("a.npz", **{name: -2 * np.array(each) for name, each in same.items()} | {"nan": [np.nan]})
    assert "Warning" not in cli("diff a.npz b.npz --picture p.png", status=1).err
    assert where(OTHER, np.s_[600:, :1000]).any()
    cli("diff b.npz b.npz --picture p.png")
    assert not where(OTHER).any()


def test_a_picture_that_cannot_be_made_is_refused(cli, monkeypatch):
    np.save("a.npy", [1])
    os.link("a.npy", "a.png")
    cli.refuses("diff a.npy a.npy --picture p.svg", saying=".png")
    cli.refuses("diff a.npy a.npy --picture a.png", saying="is an input")
    cli.refuses("diff a.npy a.npy --picture no/p.png", saying="no/p.png")
    cli.refuses("diff a.npy absent.npy --picture p.png", saying="absent.npy")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    cli.refuses("diff a.npy a.npy --picture p.png", saying="pip install matplotlib")
