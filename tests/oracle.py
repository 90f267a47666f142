"""The layouts' formulas, stated naively, one element at a time. It shares no code with fmtcli."""

import math

import numpy as np

MATRIX_LAYOUTS = ("zN", "zZ", "nZ", "nN", "COL32", "SWIZZLE_32_4_4")


def up(size, tile):
    return -(-size // tile)


def _fractal_z(size, at, c0, groups):
    (big_n, big_c, big_d, big_h, big_w), (n, c, d, h, w) = size, at
    per_group = big_n // groups
    e = min(groups, math.lcm(c0 // math.gcd(big_c, c0), 16 // math.gcd(per_group, 16)))
    c1 = up(e * big_c, c0)
    g = n // per_group
    i, o = g % e * big_c + c, g % e * per_group + n % per_group
    shape = (up(groups, e) * big_d * c1 * big_h * big_w, up(e * per_group, 16), 16, c0)
    return shape, ((((g // e * big_d + d) * c1 + i // c0) * big_h + h) * big_w + w, o // 16, o % 16, i % c0)


def _recurrent(rows, columns, k, x, inputs, hidden, state):
    row_tiles, r = up(rows, 16), k
    if rows == inputs + state:
        row_tiles, r = up(inputs, 16) + up(state, 16), k if k < inputs else 16 * up(inputs, 16) + k - inputs
    q = x // hidden * 16 * up(hidden, 16) + x % hidden
    return (row_tiles, columns // hidden * up(hidden, 16), 16, 16), (r // 16, q // 16, q % 16, r % 16)


def _other_stack(layout, size, at):
    (big_n, big_c, big_d, big_h, big_w), (n, c, d, h, w) = size, at
    if layout == "NC4HW4":
        return (up(big_c, 4), big_n, big_h, big_w, 4), (c // 4, n, h, w, c % 4)
    lanes = int(layout.lstrip("CDHW"))
    space, spot = ((big_d, big_h, big_w), (d, h, w)) if "D" in layout else ((big_h, big_w), (h, w))
    if layout.startswith("C"):
        return (big_n, up(big_c, lanes), *space, lanes), (n, c // lanes, *spot, c % lanes)
    return (big_n, *space, up(big_c, lanes) * lanes), (n, *spot, c)


def _matrix(layout, rows, columns, m, k, c0, m0):
    if layout == "COL32":
        return (up(columns, 32), rows, 32), (k // 32, m, k % 32)
    if layout == "SWIZZLE_32_4_4":
        return (up(rows, 128), up(columns, 4), 32, 4, 4), (m // 128, k // 4, m % 32, m % 128 // 32, k % 4)
    # The small letter is the order inside a tile, and the capital that of the tiles: z by rows, n by columns.
    height, width = (m0, c0) if layout[0] == "z" else (c0, m0)
    inner = [(height, m % height), (width, k % width)]
    outer = [(up(rows, height), m // height), (up(columns, width), k // width)]
    return tuple(zip(*outer[:: 1 if layout[1] == "Z" else -1], *inner[:: 1 if layout[0] == "z" else -1]))


def _named(layout, size, at, c0, groups):
    (big_n, big_c, big_d, big_h, big_w), (n, c, d, h, w) = size, at
    match layout:
        case "NC1HWC0" | "NC1HWC0_C04" | "NC1HWC2":
            return (big_n, up(big_c, c0), big_h, big_w, c0), (n, c // c0, h, w, c % c0)
        case "NDC1HWC0":
            return (big_n, big_d, up(big_c, c0), big_h, big_w, c0), (n, d, c // c0, h, w, c % c0)
        case "C1HWC0":
            return (up(big_n, c0), big_h, big_w, c0), (n // c0, h, w, n % c0)
        case "C1HWNCoC0":
            return (up(big_c, c0), big_h, big_w, big_n, c0, c0), (c // c0, h, w, n, c % c0, c % c0)
        case "FRACTAL_Z" | "FRACTAL_Z_3D":
            return _fractal_z(size, at, c0, groups)
        case "FRACTAL_Z_3D_TRANSPOSE":
            return _fractal_z((big_c, big_n, *size[2:]), (c, n, *at[2:]), c0, 1)
        case "FRACTAL_Z_C04":
            z = 4 * (h * big_w + w) + c
            return (up(4 * big_h * big_w, c0), up(big_n, 16), 16, c0), (z // c0, n // 16, n % 16, z % c0)
        case "FRACTAL_Z_WINO":
            shape = (up(big_c, c0), up(big_n, 16), 2, big_h * big_w, 8, c0)
            return shape, (c // c0, n // 16, n % 16 // 8, h * big_w + w, n % 8, c % c0)
        case "FRACTAL_ZN_LSTM":
            return _recurrent(big_c, big_n, c, n, big_c - big_n // 4, big_n // 4, big_n // 4)
    if layout[-1].isdigit():
        return _other_stack(layout, size, at)
    return tuple(tuple(each["NCDHW".index(letter)] for letter in layout) for each in (size, at))


def place(layout, origin, shape, index, c0=16, m0=16, groups=1, input_size=0, hidden_size=0, state_size=0):
    """The stored shape, and where in it a logical index goes."""
    if layout.endswith("_C04") and layout.startswith("NC"):
        c0 = 4
    if "_NZ_C0_" in layout:
        layout, c0 = "FRACTAL_NZ", int(layout.rpartition("_")[2])
    if layout == "ND":
        return shape, index
    if layout == "ND_RNN_BIAS":
        padded, x = c0 * up(hidden_size, c0), index[-1]
        return (*shape[:-1], shape[-1] // hidden_size * padded), (
            *index[:-1],
            x // hidden_size * padded + x % hidden_size,
        )
    if layout in MATRIX_LAYOUTS:
        tail = _matrix(layout, *shape[-2:], *index[-2:], c0, m0)
        return (*shape[:-2], *tail[0]), (*index[:-2], *tail[1])
    if layout in ("FRACTAL_NZ", "FRACTAL_ZZ", "FRACTAL_ZN_RNN"):
        (*batch, rows, columns), (*within, m, k) = (shape, index) if len(shape) > 1 else ((*shape, 1), (*index, 0))
        if layout == "FRACTAL_NZ":
            tail = (up(columns, c0), up(rows, m0), m0, c0), (k // c0, m // m0, m % m0, k % c0)
        elif layout == "FRACTAL_ZZ":
            tail = (up(rows, c0), up(columns, c0), c0, c0), (m // c0, k // c0, m % c0, k % c0)
        else:
            tail = _recurrent(rows, columns, m, k, input_size, hidden_size, state_size or hidden_size)
        return (*batch, *tail[0]), (*within, *tail[1])
    size, at = (
        [dict(zip(origin, each)).get(letter, absent) for letter in "NCDHW"] for each, absent in ((shape, 1), (index, 0))
    )
    return _named(layout, size, at, c0, groups)


def pack(array, origin, layout, **parameters):
    stored = np.zeros(place(layout, origin, array.shape, (0,) * array.ndim, **parameters)[0], array.dtype)
    for index in np.ndindex(array.shape):
        stored[place(layout, origin, array.shape, index, **parameters)[1]] = array[index]
    return stored


def quantised(layout, codes):
    """The int32 words of a [K, N] matrix of 4-bit codes, by the steps that each packer describes."""
    rows, columns = {"GPTQ": (8, 1), "AWQ": (1, 8), "MARLIN": (16, 64)}[layout]
    padded = np.pad(codes, [(0, -codes.shape[0] % rows), (0, -codes.shape[1] % columns)])
    if layout == "GPTQ":
        return np.ascontiguousarray(in_words(padded.T, 4, "int32").T)
    if layout == "AWQ":
        order = [start + column for start in range(0, padded.shape[1], 8) for column in (0, 2, 4, 6, 1, 3, 5, 7)]
        return in_words(padded[:, order], 4, "int32")
    # Each of 32 threads takes a word from each of four tiles of 16 by 16.
    places = [
        (2 * (thread % 4) + row, start + 16 * tile + thread // 4 + column)
        for start in range(0, padded.shape[1], 64)
        for thread in range(32)
        for tile in range(4)
        for row, column in ((0, 0), (8, 0), (0, 8), (8, 8), (1, 0), (9, 0), (1, 8), (9, 8))
    ]
    strips = padded.reshape(-1, 16, padded.shape[1])
    return in_words(np.array([[strip[place] for place in places] for strip in strips]), 4, "int32")


def in_words(codes, bits, holder="uint8"):
    """Codes packed along the last axis, lowest bits first, one at a time."""
    width = 8 * np.dtype(holder).itemsize
    count = width // bits
    words = np.zeros((*codes.shape[:-1], up(codes.shape[-1], count)), f"u{width // 8}")
    for *row, column in zip(*np.nonzero(codes)):
        words[(*row, column // count)] += int(codes[(*row, column)]) % 2**bits << int(column) % count * bits
    return words.view(holder)
