"""Writes conv2d.dump, a synthetic dump of a 1x1 Conv2D: a packed input and weight, and the packed output."""

from pathlib import Path

import numpy as np

import fmtcli

INPUT, OUTPUT = (4, 5, 6), (3, 6, 7)  # the field numbers of the entry, its size and its logical shape


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def entry(fields, layout, logical):
    stored = fmtcli.convert(logical.astype(np.float16), "NCHW", layout)
    shape, logical_shape = (field(1, b"".join(map(varint, each.shape))) for each in (stored, logical))
    described = field(1, 2) + field(2, layout) + field(3, shape)  # 2 is float16
    return field(
        fields[0], described + field(fields[1], stored.nbytes) + field(fields[2], logical_shape)
    ), stored.tobytes()


random = np.random.default_rng(0)
x, w = (random.normal(size=shape).astype(np.float16).astype(np.float32) for shape in ((1, 19, 4, 5), (20, 19, 1, 1)))
y = np.einsum("bchw,nc->bnhw", x, w[:, :, 0, 0])
headers, payloads = zip(entry(INPUT, 3, x), entry(INPUT, 4, w), entry(OUTPUT, 3, y))  # 3 is NC1HWC0, 4 FRACTAL_Z
header = field(1, b"2.0") + b"".join(headers)
Path("conv2d.dump").write_bytes(len(header).to_bytes(8, "little") + header + b"".join(payloads))
