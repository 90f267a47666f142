"""Fixtures for the tests of `convert`."""

import numpy as np
import pytest
from samples import MODEL, WEIGHT


@pytest.fixture
def inputs(in_empty_folder):
    np.save("w.npy", WEIGHT)
    np.savez("model.npz", **MODEL)
