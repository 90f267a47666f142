"""The weights that the `inputs` fixture saves, and what the tests of `convert` do with them."""

from support import noise

WEIGHT = noise((2, 3, 3, 8, 32), "f2")
PACK = "convert w.npy --from DHWCN --to FRACTAL_Z_3D --groups 4"
MODEL = {
    "conv.weight": noise((8, 3, 2, 2)),
    "dw.weight": noise((8, 1, 3, 3)),
    "fc.weight": noise((5, 7)),
    "fc.bias": noise((5,)),
}


def actions(outcome):
    return {tensor["name"] for tensor in outcome.json["tensors"] if tensor["action"] == "converted"}
