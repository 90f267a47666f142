"""The quick CRC-32 is zlib's."""

import random
import zlib

from fmtcli.engine.checksums import crc32


def test_every_short_length_and_a_long_one_at_any_alignment():
    chance = random.Random(0)
    data = memoryview(chance.randbytes(100_000))
    for length in (*range(300), 99_000):
        start, before = chance.randrange(64), chance.getrandbits(32)
        piece = data[start : start + length]
        assert crc32(piece, before) == zlib.crc32(piece, before)
