"""Small tensors that go the same way take one copy."""

from unittest.mock import patch

import numpy as np
import oracle
import pytest
from safetensors.numpy import load_file, save_file
from support import assert_same

from fmtcli.engine import bundles


@pytest.mark.parametrize("most_bytes", [0, 20_000, 2**22])
def test_each_of_many_small_tensors_gets_its_own_elements(cli, most_bytes):
    random = np.random.default_rng(0)
    kinds = [((17, 3, 2, 2), "i2"), ((17, 3, 2, 2), "i4"), ((3, 17, 2, 2), "i2"), ((5,), "i2"), ((), "i2")]
    tensors = {f"t{n}": np.asarray(random.integers(1, 9999, *kinds[n % 5])) for n in range(60)}
    save_file(tensors, "in.safetensors")
    with patch.object(bundles, "_MOST_BYTES", most_bytes):
        cli("convert in.safetensors --from NCHW --step [...,::-1] --to FZ --c0 16 -o out.safetensors")
    found = load_file("out.safetensors")
    for name, tensor in tensors.items():
        expected = oracle.pack(tensor[..., ::-1], "NCHW", "FRACTAL_Z", c0=16) if tensor.ndim == 4 else tensor
        assert_same(found[name], expected)
