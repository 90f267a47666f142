"""The C extension, built from `c/`. Each function raises ValueError rather than leave its buffers."""

import numpy as np
from numpy.typing import NDArray

from fmtcli.engine.kernel import Bytes

def copy(
    loops: bytes, itemsize: int, source: Bytes, source_at: int, target: Bytes, target_at: int, first: int, stop: int, /
) -> None:
    """Move the planes `first` to `stop` of a nest, whose `loops` are packed as `Loop` in `c/native.h`."""

def cast(source: Bytes, source_kind: int, target: Bytes, target_kind: int, /) -> bool:
    """Round to nearest even. False, with the target unfinished, if a result would be NaN or infinite."""

def measure(
    a: Bytes, a_kind: int, b: Bytes, b_kind: int, atol: float, rtol: float, wrong: NDArray[np.bool_], /
) -> tuple[float, float, float, float, float, int, float]:
    """Fill `wrong`, and give the fields of `Figures` from `ab` on. They mean nothing unless `aa + bb` is finite."""
