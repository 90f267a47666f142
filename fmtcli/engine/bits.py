"""Elements of 4 or 2 bits, to a byte each and back. The first element of a byte is in its lowest bits."""

import numpy as np

from fmtcli.engine import native
from fmtcli.engine.kernel import Bytes

_PIECE_BYTES = 64 * 1024  # packed; the passes over one piece stay in the cache


def _lanes(bits: int) -> tuple[str, int, range]:
    """The type that has a byte for each element of one byte, the mask of their bits, and how far they move."""
    count = 8 // bits
    mask = int.from_bytes(bytes([2**bits - 1] * count), "little")
    return f"<u{count}", mask, range(8 - bits, count * (8 - bits), 8 - bits)


def spread(packed: Bytes, out: Bytes, bits: int) -> None:
    """Give each element a byte of `out`, whose other bits are zero.

    >>> spread(np.array([0x21, 0xF3], np.uint8), codes := np.empty(4, np.uint8), 4)
    >>> codes.tolist()
    [1, 2, 3, 15]
    """
    if native.extension:
        return native.extension.spread(packed, out, bits)
    word, mask, shifts = _lanes(bits)
    words = out.view(word)
    for start in range(0, packed.size, _PIECE_BYTES):
        piece = slice(start, start + _PIECE_BYTES)
        lanes = first = packed[piece].astype(word)
        for shift in shifts:
            lanes = lanes | first << shift
        np.bitwise_and(lanes, mask, out=words[piece])


def gather(codes: Bytes, out: Bytes, bits: int) -> None:
    """The reverse of `spread`. The other bits of each code are ignored."""
    if native.extension:
        return native.extension.gather(codes, out, bits)
    word, mask, shifts = _lanes(bits)
    words = codes.view(word)
    for start in range(0, out.size, _PIECE_BYTES):
        piece = slice(start, start + _PIECE_BYTES)
        lanes = first = words[piece] & mask
        for shift in shifts:
            lanes = lanes | first >> shift
        out[piece] = lanes  # which keeps the lowest byte
