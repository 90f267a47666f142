"""Elements of 4 or 2 bits in the words of a holder. They widen as they are read and narrow as they are written.

So layouts, the kernel and all that compares elements see one byte for each, and know nothing of bits.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from fmtcli.engine import native
from fmtcli.engine.arrays import Array
from fmtcli.engine.kernel import Bytes, View, new_bytes, thread_buffer
from fmtcli.engine.regions import Region, view_of_box
from fmtcli.immutable import immutable
from fmtcli.index.mapping import Box
from fmtcli.index.sizes import Shape, c_strides, ceil_div, dot, round_up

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


@immutable(eq=False, kw_only=True)
class NarrowRegion(Region):
    """Each row of `words` holds the elements of the last axes of `shape`, and then zero bits to its end.

    Its `strides` are those of the widened elements. Where they lie in the file, only `words` knows.
    """

    words: Region
    bits: int

    @classmethod
    def over(cls, words: Region, shape: Shape, bits: int) -> NarrowRegion:
        return cls(words.file, words.offset, shape, 1, c_strides(shape), words=words, bits=bits)

    @property
    def _per_word(self) -> int:
        return 8 * self.words.itemsize // self.bits

    @property
    def is_dense(self) -> bool:
        return math.prod(self.words.shape) * self._per_word == math.prod(self.shape)

    @cached_property
    def _lead(self) -> int:
        """How many axes never cut a word. The others, the tail, share words and are handled as one line."""
        row = math.prod(self.shape) // max(1, math.prod(self.words.shape[:-1]))
        lead, line = len(self.shape), 1
        while lead and line % self._per_word and line != row:
            lead -= 1
            line *= self.shape[lead]
        return lead

    @cached_property
    def lines(self) -> Region:
        """The words, with an axis for each leading axis and one for the tail."""
        line = math.prod(self.shape[self._lead :])
        return self.words.refined((*self.shape[: self._lead], ceil_div(line, self._per_word)))

    def words_of(self, box: Box) -> tuple[Box, int]:
        """The words that cover a box, and how many elements come before it in each of their lines."""
        lead, strides = self._lead, self.strides[self._lead :]
        first = dot(box.start[lead:], strides)
        last = first + dot((size - 1 for size in box.shape[lead:]), strides)
        word, skipped = divmod(first, self._per_word)
        return Box((*box.start[:lead], word), (*box.shape[:lead], last // self._per_word - word + 1)), skipped

    def _within(self, codes: Bytes, words: Box, skipped: int, box: Box) -> Array:
        """A box's elements among those of the words that cover it."""
        strides = (*c_strides(words.shape, self._per_word)[:-1], *self.strides[self._lead :])
        return np.ndarray(box.shape, np.uint8, codes, skipped, strides)

    def refined(self, fine_shape: Shape) -> Region:
        return replace(self, shape=fine_shape, strides=c_strides(fine_shape))

    def flattened(self) -> Region | None:
        words = self.words.flattened() if self.is_dense or len(self.words.shape) == 1 else None
        return words and NarrowRegion.over(words, (math.prod(self.shape),), self.bits)

    def as_bytes(self) -> Region | None:
        """With each byte as one element, if the last axis fills its bytes and they lie in order."""
        count = 8 // self.bits
        if not (self.is_dense and self.words.is_c_order) or self.words.swap > 1 or self.shape[-1] % count:
            return None
        return Region.dense(self.file, self.offset, (*self.shape[:-1], self.shape[-1] // count), 1)

    @property
    def working_bytes(self) -> int:
        return 2  # beside the widened elements come their words, and a second copy where rows end inside those

    @cached_property
    def grain(self) -> Shape:
        lead = self._lead
        if lead == len(self.shape):
            return (1,) * lead
        return (*(1,) * lead, self._per_word // math.gcd(self._per_word, self.strides[lead]), *self.shape[lead + 1 :])

    def run_count(self, box: Box) -> int:
        return self.lines.run_count(self.words_of(box)[0])

    def widened(self, box: Box, gap: int) -> Box:
        """Also over all that lies between its elements in a line, as that is read in any case."""
        start, shape = map(list, super().widened(box, gap))
        for axis in range(self._lead + 1, len(shape)):
            if math.prod(shape[self._lead : axis]) > 1:
                start[axis], shape[axis] = 0, self.shape[axis]
        return Box(tuple(start), tuple(shape))

    def read(self, box: Box, memory: Bytes) -> View:
        words, skipped = self.words_of(box)
        packed = thread_buffer("words", words.size * self.words.itemsize)
        in_file = self.lines.read(words, packed).strides
        if not self.lines.is_c_order:
            packed = np.ndarray(words.shape, f"u{self.words.itemsize}", packed, 0, in_file).ravel().view(np.uint8)
        if words.size * self._per_word == box.size:
            spread(packed, memory, self.bits)
        else:
            spread(packed, codes := thread_buffer("codes", words.size * self._per_word), self.bits)
            memory.reshape(box.shape)[...] = self._within(codes, words, skipped, box)
        return view_of_box(memory, box)

    def write(self, box: Box, memory: Bytes) -> None:
        """The box must be cut along the `grain`, so that it shares no word with another."""
        words, skipped = self.words_of(box)
        assert not skipped
        codes = memory
        if words.size * self._per_word != box.size:
            codes = thread_buffer("codes", words.size * self._per_word)
            codes.fill(0)
            self._within(codes, words, 0, box)[...] = memory.reshape(box.shape)
        gather(codes, packed := thread_buffer("words", words.size * self.words.itemsize), self.bits)
        self.lines.write(words, packed)


def bytes_of(words: Array) -> Bytes:
    return words.astype(words.dtype.newbyteorder("<"), copy=False).ravel().view(np.uint8)


def widen(words: Array, shape: Shape, bits: int) -> Bytes:
    """The elements in an array of holders, with a byte for each. Rows of `shape` may end before their words do."""
    spread(bytes_of(words), codes := new_bytes(words.nbytes * 8 // bits), bits)
    rows = math.prod(words.shape[:-1])
    if not codes.size:
        return codes.reshape(shape)
    return codes.reshape(rows, -1)[:, : math.prod(shape) // rows].reshape(shape)


def narrow(codes: Bytes, bits: int, word_bytes: int) -> Bytes:
    """The bytes of the words that hold a C-order array of codes, in which each row ends in zero bits."""
    rows = np.atleast_1d(codes)
    if padding := round_up(rows.shape[-1], 8 * word_bytes // bits) - rows.shape[-1]:
        rows = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, padding)])
    gather(rows.reshape(-1), packed := new_bytes(rows.size * bits // 8), bits)
    return packed
