"""Which tensors are converted, and which are copied."""

import numpy as np
import oracle
import pytest
from samples import MODEL, actions
from support import assert_same

pytestmark = pytest.mark.usefixtures("inputs")


@pytest.mark.parametrize(
    ("options", "converted"),
    [
        ("--from NCHW --to FZ", {"conv.weight", "dw.weight"}),
        ("--from ND --to NZ", {"conv.weight", "dw.weight", "fc.weight"}),
        ("--from ND --to NZ --tensor 'fc.*' --tensor dw.weight", {"dw.weight", "fc.weight"}),
        ("--from NCHW --to FZ --exclude 'dw*'", {"conv.weight"}),
        ("--perm 1,0", {"fc.weight"}),
    ],
)
def test_chosen_tensors_are_converted_and_the_others_copied(cli, options, converted):
    assert actions(cli(f"convert model.npz -o out.npz --json {options}")) == converted
    assert actions(cli("convert out.npz --to origin -o back.npz --json")) == converted
    with np.load("out.npz") as out, np.load("back.npz") as back:
        for name, array in MODEL.items():
            assert (out[name].shape != array.shape) == (name in converted)
            assert_same(back[name], array)


def test_an_output_of_one_tensor_gets_the_chosen_one(cli):
    cli("convert model.npz --tensor fc.weight --from ND --to NZ -o fc.npy")
    assert_same(np.load("fc.npy"), oracle.pack(MODEL["fc.weight"], "ND", "FRACTAL_NZ"))
