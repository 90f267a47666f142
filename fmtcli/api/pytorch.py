"""Takes PyTorch's tensors as arrays, without importing PyTorch: a caller who has one has imported it."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fmtcli.errors import FmtError


def as_array(given: Any) -> NDArray[Any]:
    """It shares the memory of a tensor on the CPU. bfloat16 and the 8-bit floats become the types of ml_dtypes."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(given, torch.Tensor):
        return np.asarray(given)
    name = str(given.dtype).removeprefix("torch.")
    try:
        tensor = given.detach().cpu().resolve_conj().resolve_neg()
        if name == "bfloat16" or name.startswith("float8_"):
            import ml_dtypes

            bits = tensor.view(torch.int16 if name == "bfloat16" else torch.uint8)
            return np.asarray(bits.numpy().view(getattr(ml_dtypes, name)))
        return np.asarray(tensor.numpy())
    except (TypeError, RuntimeError, AttributeError) as error:
        raise FmtError(f"this PyTorch tensor of {name} cannot be read as an array: {error}") from None
