"""The optional C extension, built from `c/`. Where `extension` is None, NumPy does the same work more slowly."""

from __future__ import annotations

import importlib
import os
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Bytes = NDArray[np.uint8]

SWITCH = "FMTCLI_NO_EXTENSION"
FLOATS = {"float16": 0, "bfloat16": 1, "float32": 2}  # the types whose values C knows, as `Kind` in c/native.h


class Form(NamedTuple):
    """How the bits of a code give its value, as in c/native.h."""

    bits: int
    fraction_bits: int  # 0 for an integer
    bias: int  # of a float's exponent, or of an integer
    flipped: int = 0  # the sign bit of two's complement, which is an integer with a bias once that bit is flipped


class Extension(Protocol):
    """Each function releases the GIL, and raises ValueError rather than leave its buffers."""

    def copy(
        self,
        loops: bytes,
        itemsize: int,
        source: Bytes,
        source_at: int,
        target: Bytes,
        target_at: int,
        first: int,
        stop: int,
        /,
    ) -> None:
        """Move the planes from `first` up to `stop` of a nest, whose `loops` are packed as `Loop` in c/native.h."""

    def cast(self, source: Bytes, source_kind: int, target: Bytes, target_kind: int, /) -> bool:
        """Round to nearest even. False, with the target unfinished, if a result would be NaN or infinite."""

    def look_up(self, source: Bytes, source_size: int, table: Bytes, target: Bytes, target_size: int, /) -> bool:
        """Each element picks a uint32 of the table, and gives its low bytes. One of 4 bytes is a float32, and picks as
        the bfloat16 that it rounds to odd. False if an entry of all ones was picked."""

    def scale(
        self,
        codes: Bytes,
        form: Form,
        scales: Bytes,
        zeros: Bytes,
        rows: Bytes,
        groups: Bytes,
        target: Bytes,
        kind: int,
        /,
    ) -> bool:
        """As `Scaling` in c/native.h. No result may overflow. False, with the target unfinished, if a code is NaN."""

    def measure(
        self, a: Bytes, a_kind: int, b: Bytes, b_kind: int, atol: float, rtol: float, wrong: NDArray[np.bool_], /
    ) -> tuple[float, float, float, float, float, int, float]:
        """Fill `wrong`, and give the fields of `Figures` from `ab` on. They mean nothing unless `aa + bb` is finite."""

    def spread(self, packed: Bytes, codes: Bytes, bits: int, /) -> None:
        """As in narrow.py."""

    def gather(self, codes: Bytes, packed: Bytes, bits: int, /) -> None:
        """As in narrow.py."""

    def fold_crc(self, data: memoryview, state: int, /) -> bytes:
        """One block that stands for the whole blocks of `data`, as in c/native.h. Empty if the processor cannot."""

    def pair(self, source: Bytes, target: Bytes, row_bytes: int, /) -> None:
        """Of each two rows of 4-bit elements, put the two of a column into one byte, the first row's lowest."""

    def read_runs(self, descriptor: int, memory: Bytes, offsets: bytes, length: int, /) -> int:
        """Read the `length` bytes at each int64 offset, until a read fails or falls short. Counts the whole runs."""


extension: Extension | None = None
if not os.environ.get(SWITCH):
    with suppress(ImportError):
        extension = cast(Extension, importlib.import_module("fmtcli.engine._native"))


def absence_notes() -> list[str]:
    """Why the extension is not in use, if it is not."""
    if extension:
        return []
    if os.environ.get(SWITCH):
        return [f"{SWITCH} is set, so NumPy does the work of the C extension, more slowly"]
    return [
        "the C extension is missing, so NumPy does its work, more slowly; to build it, install GCC or Clang and "
        "Python's headers, then reinstall fmtcli with pip's --force-reinstall and --no-cache-dir"
    ]
