"""The in-memory cases, each with the pad, reshape and transpose that one would write by hand."""

import math
from dataclasses import dataclass

import numpy as np


def up(size, tile):
    return -(-size // tile) * tile


@dataclass(frozen=True)
class Recipe:
    """View as `view`, pad to `padded`, reshape to `split`, transpose by `perm`."""

    view: tuple
    padded: tuple
    split: tuple
    perm: tuple

    def pack(self, array, library):
        array = array.reshape(self.view)
        if self.padded != self.view:
            padded = library.zeros(self.padded, array.dtype)
            padded[tuple(map(slice, self.view))] = array
            array = padded
        return library.permuted(array.reshape(self.split), self.perm)

    def unpack(self, stored, library):
        tiles = stored.reshape([self.split[axis] for axis in self.perm])
        padded = library.permuted(tiles, np.argsort(self.perm).tolist()).reshape(self.padded)
        return library.contiguous(padded[tuple(map(slice, self.view))])


@dataclass(frozen=True)
class Diagonal:
    """A depthwise weight [N, 1, H, W], C0 groups at a time, assigned straight to a view of the diagonal."""

    filters: int
    positions: int
    c0: int

    def pack(self, array, library):
        stored = library.zeros((self.filters // self.c0, self.positions, self.c0 * self.c0), array.dtype)
        stored[:, :, :: self.c0 + 1] = array.reshape(-1, self.c0, self.positions).swapaxes(1, 2)
        return stored

    def unpack(self, stored, library):
        return library.permuted(stored.reshape(-1, self.positions, self.c0**2)[:, :, :: self.c0 + 1], (0, 2, 1))


class PaddedDiagonal(Diagonal):
    """The same by pad, reshape and transpose: the block-diagonal weight is built first."""

    def pack(self, array, library):
        dense = library.zeros((self.filters // self.c0, self.c0 * self.c0, self.positions), array.dtype)
        dense[:, :: self.c0 + 1] = array.reshape(-1, self.c0, self.positions)
        return library.permuted(dense, (0, 2, 1))

    def unpack(self, stored, library):
        dense = library.permuted(stored.reshape(-1, self.positions, self.c0**2), (0, 2, 1))
        return library.contiguous(dense[:, :: self.c0 + 1])


@dataclass(frozen=True)
class Case:
    src: str
    dst: str
    shape: tuple
    groups: int = 1
    variant: str = ""  # empty for the five main shapes

    @property
    def name(self):
        return f"{self.src}, {self.dst}" + (f", {self.variant}" if self.variant else "")

    def recipe(self, c0):
        if self.variant.startswith("depthwise"):
            kind = PaddedDiagonal if self.variant == "depthwise" else Diagonal
            return kind(self.shape[0], math.prod(self.shape[2:]), c0)
        if self.dst == "FRACTAL_NZ":
            m, k = up(self.shape[0], 16), up(self.shape[1], c0)
            return Recipe(self.shape, (m, k), (m, k // c0, c0), (1, 0, 2))
        if self.dst == "FRACTAL_Z_3D":  # each group here fills whole tiles, so none share one
            d, h, w, c, n = self.shape
            split = (d, c // c0, c0, self.groups, n // self.groups)
            return Recipe(self.shape, self.shape, (d, h * w, *split[1:]), (4, 0, 2, 1, 5, 3))
        n, c, positions = *self.shape[:2], math.prod(self.shape[2:])
        if self.dst == "NHWC":
            return Recipe((n, c, positions), (n, c, positions), (n, c, positions), (0, 2, 1))
        perm = (0, 1, 3, 2) if self.dst == "NC1HWC0" else (1, 3, 0, 2)
        return Recipe((n, c, positions), (n, up(c, c0), positions), (n, up(c, c0) // c0, c0, positions), perm)


CASES = (
    Case("ND", "FRACTAL_NZ", (8192, 4096)),
    Case("NCHW", "NC1HWC0", (32, 256, 56, 56)),
    Case("NCHW", "FRACTAL_Z", (2048, 1024, 3, 3)),
    Case("DHWCN", "FRACTAL_Z_3D", (3, 3, 3, 256, 2048), groups=4),
    Case("NCHW", "NHWC", (32, 256, 56, 56)),
    Case("ND", "FRACTAL_NZ", (8190, 4090), variant="ragged"),
    Case("NCHW", "NC1HWC0", (32, 3, 56, 56), variant="C = 3"),
    Case("NCHW", "FRACTAL_Z", (2048, 1, 3, 3), groups=2048, variant="depthwise"),
    Case("NCHW", "FRACTAL_Z", (2048, 1, 3, 3), groups=2048, variant="depthwise, peers tuned"),
)
