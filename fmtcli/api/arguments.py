"""The types of the public functions' arguments."""

import os
from collections.abc import Iterable, Sequence
from typing import SupportsIndex

LayoutLike = str | int  # any spelling: "NCHW", "nz", 29, "FRACTAL_Z:groups=4", "nChw16c", "k/8,m,k%8"
ShapeLike = Iterable[SupportsIndex | None] | str  # also as typed: "1x3x224x224"
PathLike = str | os.PathLike[str]
StepsLike = str | Sequence[str]  # einops patterns and NumPy indices
Patterns = str | Iterable[str]  # tensors' names, or globs


def unless_default(groups: int | None) -> int | None:
    """Some functions have `groups=1` for a default, which must not contradict a layout such as "FZ:groups=4"."""
    return None if type(groups) is int and groups == 1 else groups
