"""Writes w.npy, the small weight that ships beside this script: a 3-D kernel in DHWCN order, for 4 groups."""

import numpy as np

np.save("w.npy", np.random.default_rng(0).normal(0, 0.1, (3, 3, 3, 8, 32)).astype(np.float16))
