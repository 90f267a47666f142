"""inspect, and its check of the padding."""

import h5py
import numpy as np
from containers import TO_5HD
from support import FILES


def test_inspect_claims_a_layout_only_from_a_record(cli):
    (plain,) = cli("inspect --json", FILES / "c_order.npy").json["tensors"]
    assert (
        plain.items()
        >= {"name": "c_order", "dtype": "float32", "shape": [2, 3, 4, 5], "layout": None, "c0": None}.items()
    )
    cli("convert --from NCHW --to FZ --groups 2 -o p.h5", FILES / "c_order.npy")
    wanted = {"layout": "FRACTAL_Z", "origin": "NCHW", "origin_shape": [2, 3, 4, 5], "c0": 16, "groups": 2}
    assert cli("inspect --json p.h5").json["tensors"][0].items() >= wanted.items()
    cli.refuses("inspect --check-padding", FILES / "c_order.npy", saying="no layout record")


def test_check_padding_finds_the_first_dirty_place(cli):
    cli(TO_5HD, FILES / "c_order.npy", "-o", "p.h5")
    cli("inspect p.h5 --check-padding")
    with h5py.File("p.h5", "r+") as file:
        file["c_order"][0, 0, 0, 1, 3] = -0.0
        np.save("p.npy", file["c_order"])
    for line in ("p.h5", "p.npy --from 5HD --origin NCHW --origin-shape 2,3,4,5"):
        assert "1 place, the first at offset 19" in cli(f"inspect --check-padding {line}", status=1).out
