"""What convert writes, names and reports."""

import shutil

import numpy as np
import oracle
import pytest
from samples import MODEL, PACK, WEIGHT
from support import FILES, assert_same, snapshot

pytestmark = pytest.mark.usefixtures("inputs")


def test_the_main_job_and_its_summary(cli):
    outcome = cli(PACK)
    assert outcome.out == "w.FRACTAL_Z_3D.npy\n"
    assert_same(np.load("w.FRACTAL_Z_3D.npy"), oracle.pack(WEIGHT, "DHWCN", "FRACTAL_Z_3D", groups=4))
    for words in (
        "DHWCN 2,3,3,8,32 float16",
        "36,1,16,16",
        "16, the default for float16",
        "enlarge factor 2",
        "2 merged groups",
        "1 channel block",
        "(50.0%) are padding",
    ):
        assert words in outcome.err


def test_json_and_quiet(cli):
    outcome = cli(PACK, "--json")
    wanted = {"name": "w", "action": "converted", "from": "DHWCN", "to": "FRACTAL_Z_3D", "dtype": "float16", "c0": 16}
    wanted |= {
        "shape": [2, 3, 3, 8, 32],
        "out_shape": [36, 1, 16, 16],
        "groups": 4,
        "enlarge": 2,
        "padding_bytes": 9216,
    }
    assert outcome.json["tensors"][0].items() >= wanted.items() and not outcome.err
    assert (outcome.json["input"], outcome.json["output"]) == ("w.npy", "w.FRACTAL_Z_3D.npy")
    assert cli(PACK, "-q", "--force") == (0, "w.FRACTAL_Z_3D.npy\n", "")


def test_an_earlier_checkpoint_never_stays_beside_the_result(cli):
    cli("convert -o out", FILES / "sharded")
    cli("convert -o out --force", FILES / "sharded")
    cli.refuses("convert model.npz -o out/ --force", saying="holds other weights")


def test_default_names(cli):
    shutil.copy(FILES / "keras3.weights.h5", "k.weights.h5")
    shutil.copytree(FILES / "sharded", "folder")
    assert cli("convert k.weights.h5 --from HWCN --to FZ --tensor */conv2d/*").out == "k.FRACTAL_Z.weights.h5\n"
    assert cli("convert k.FRACTAL_Z.weights.h5 --to origin").out == "k.FRACTAL_Z.origin.weights.h5\n"
    assert cli("convert folder/ --from ND --to NZ").out == "folder.FRACTAL_NZ\n"
    assert cli("convert w.npy --perm reverse --container h5").out == "w.converted.h5\n"


def test_a_dry_run_lists_each_tensor_and_writes_nothing(cli):
    before = snapshot()
    outcome = cli("convert model.npz --from NCHW --to FZ --dry-run")
    assert [line.split()[0] for line in outcome.out.splitlines()] == ["tensor", *MODEL]
    assert "FRACTAL_Z 4,1,16,16" in outcome.out and "6,736 bytes" in outcome.err and snapshot() == before
