"""Reference convolutions. Python loops only over kernel positions and blocks; NumPy does the rest."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fmtcli import interrupts
from fmtcli.engine.arrays import Array
from fmtcli.immutable import immutable
from fmtcli.index.sizes import Shape
from fmtcli.layouts.packing import Packing

_EXACT_IN_FLOAT64 = 2**53


@immutable()
class Layer:
    """One number for each spatial axis."""

    stride: Shape
    padding: Shape
    dilation: Shape

    @classmethod
    def unit(cls, rank: int) -> Layer:
        return cls((1,) * rank, (0,) * rank, (1,) * rank)

    def out_shape(self, sizes: Shape, kernel: Shape) -> Shape:
        return tuple(
            (size + 2 * padding - dilation * (reach - 1) - 1) // stride + 1
            for size, reach, stride, padding, dilation in zip(sizes, kernel, self.stride, self.padding, self.dilation)
        )

    def positions(self, sizes: Shape, kernel: Shape) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
        """Each position in the kernel, with the part of the padded input that it multiplies."""
        out = self.out_shape(sizes, kernel)
        for position in np.ndindex(*kernel):
            interrupts.check()
            starts = (at * dilation for at, dilation in zip(position, self.dilation))
            part = tuple(slice(at, at + (n - 1) * step + 1, step) for at, n, step in zip(starts, out, self.stride))
            yield position, part


def largest_sum(a: Array, b: Array, terms: int) -> int:
    """A bound on any sum of products of two integer arrays."""
    return math.prod(max(int(each.max(initial=0)), -int(each.min(initial=0))) for each in (a, b)) * terms


def _product(a: Array, b: Array) -> Array:
    """NumPy multiplies integer matrices a hundred times slower than floats, so floats do it where they are exact."""
    if a.dtype.kind == "i" and largest_sum(a, b, a.shape[-1]) < _EXACT_IN_FLOAT64:
        return np.matmul(a.astype(np.float64), b.astype(np.float64)).astype(np.int64)  # type: ignore[no-any-return]
    return np.matmul(a, b)  # type: ignore[no-any-return]


def plain(data: Array, weight: Array, groups: int, layer: Layer) -> Array:
    """NCDHW data with an NCDHW weight, to NCDHW."""
    (batch, _, *sizes), (filters, channels, *kernel) = data.shape, weight.shape
    out = layer.out_shape(tuple(sizes), tuple(kernel))
    padded = np.pad(data, [(0, 0), (0, 0), *((each, each) for each in layer.padding)])
    result = np.zeros((batch, groups, filters // groups, math.prod(out)), data.dtype)
    for (d, h, w), (in_d, in_h, in_w) in layer.positions(tuple(sizes), tuple(kernel)):
        matrices = np.ascontiguousarray(weight[..., d, h, w]).reshape(groups, filters // groups, channels)
        result += _product(matrices, padded[..., in_d, in_h, in_w].reshape(batch, groups, channels, math.prod(out)))
    return result.reshape(batch, filters, *out)


@immutable()
class CubeWeight:
    tiles: Array  # [G, D, C1, H, W, N1 * 16, C0]
    per_merged_group: int  # output channels, the last merged group aside
    filters: int

    @classmethod
    def of(cls, stored: Array, packing: Packing, filters: int) -> CubeWeight:
        """From a FRACTAL_Z or FRACTAL_Z_3D weight in its fine shape, or some of its output channels."""
        merged_groups, *_, blocks, height, width, row_tiles, rows, c0 = stored.shape
        tiles = stored.reshape(merged_groups, packing.sizes.get("d", 1), blocks, height, width, row_tiles * rows, c0)
        return cls(tiles, packing.extents["n"], filters)


def in_blocks(data: Array, c0: int) -> Array:
    """NCDHW to NDC1HWC0, by plain NumPy."""
    batch, channels, *sizes = data.shape
    padded = np.pad(data, [(0, 0), (0, -channels % c0), (0, 0), (0, 0), (0, 0)])
    return padded.reshape(batch, -1, c0, *sizes).transpose(0, 3, 1, 4, 5, 2)


def cube(data: Array, weight: CubeWeight, layer: Layer) -> Array:
    """NDC1HWC0 data with a packed weight, to NCDHW, as the cube unit does it: tile by tile, zeros included."""
    merged_groups, depth, blocks, height, width, rows, c0 = weight.tiles.shape
    batch, sizes, kernel = len(data), (data.shape[1], *data.shape[3:5]), (depth, height, width)
    out = layer.out_shape(sizes, kernel)
    along_d, along_h, along_w = ((each, each) for each in layer.padding)
    missing = (0, merged_groups * blocks - data.shape[2])  # the last merged group may be short
    padded = np.pad(data, [(0, 0), along_d, missing, along_h, along_w, (0, 0)])
    result = np.zeros((merged_groups, batch * math.prod(out), rows), data.dtype)
    for (d, h, w), (in_d, in_h, in_w) in layer.positions(sizes, kernel):
        seen = padded[:, in_d, :, in_h, in_w].reshape(batch, out[0], merged_groups, blocks, *out[1:], c0)
        # One product sums over the input blocks and their c0 channels together.
        left = seen.transpose(2, 0, 1, 4, 5, 3, 6).reshape(merged_groups, result.shape[1], blocks * c0)
        right = weight.tiles[:, d, :, h, w].transpose(0, 1, 3, 2).reshape(merged_groups, blocks * c0, rows)
        result += _product(left, right)
    by_channel = np.concatenate(result[..., : weight.per_merged_group], axis=1)[:, : weight.filters]
    return np.moveaxis(by_channel.reshape(batch, *out, weight.filters), -1, 1)


def _correlate(a: Array, b: Array, sparsity: Shape, out_step: Shape = (1, 1, 1)) -> Array:
    """r[x] = the sum of a[x + d] * b[d], over the d that `sparsity` keeps, for every `out_step`-th x."""
    kept = tuple(slice(None, None, step) for step in sparsity)
    windows = sliding_window_view(a, b.shape)[(*(slice(None, None, step) for step in out_step), *kept)]
    planes = []
    for plane in windows:
        interrupts.check()
        planes.append(np.einsum("yzijk,ijk->yz", plane, b[kept]))
    return np.stack(planes)


def volume(mode: str, a: Array, b: Array, sparsity: Shape) -> Array:
    """A true convolution of two volumes, or one of its two gradients.

    >>> a, b = np.arange(1, 6).reshape(1, 1, 5), np.array([[[1, 10, 100, 1000]]])
    >>> [volume(mode, a, b, (1, 1, 2))[0, 0].tolist() for mode in ("valid", "flipped", "inverse")]
    [[1030, 2040], [5432, 0], [0, 100, 200, 301, 402, 503, 4, 5]]
    """
    if mode == "valid":
        return _correlate(a, np.flip(b), sparsity)
    if mode == "inverse":
        return _correlate(np.pad(a, [(size - 1, size - 1) for size in b.shape]), b, sparsity)
    result = np.zeros([size - reach + 1 for size, reach in zip(a.shape, b.shape)], a.dtype)
    kept = tuple(slice(None, None, step) for step in sparsity)
    result[kept] = _correlate(np.flip(a), np.flip(b), (1, 1, 1), sparsity)
    return result
