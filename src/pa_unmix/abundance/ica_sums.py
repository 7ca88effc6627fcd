"""The passes over all pixels that FastICA makes, a cache-sized tile at a time."""

import functools

import numpy as np

from pa_unmix.jit import contiguous, kernel, strided_kernel

_TILE = 1024
# Reordering a sum lets it use SIMD. NaN and infinity still come through.
_summing = functools.partial(kernel, fastmath={"contract", "reassoc", "nsz", "arcp"})


@strided_kernel
def products(pixels: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """The sum of v v', where v is a pixel minus ``origin``, followed by a 1.

    Each tile is summed in the precision of ``origin``, and the tiles in float64.
    """
    bands = len(pixels)
    rows = (bands + 4) // 4 * 4
    # Rows of a power of two would compete for the same cache lines.
    tile, total = np.zeros((rows, _TILE + 16), origin.dtype), np.zeros((rows, rows))
    tile[bands] = 1
    for start in range(0, pixels.shape[1], _TILE):
        size = min(_TILE, pixels.shape[1] - start)
        for band in range(bands):
            values, shifted, shift = pixels[band, start:], tile[band], origin[band]
            if values.strides[0] == values.itemsize:
                packed = contiguous(values)
                for x in range(size):
                    shifted[x] = packed[x] - shift
            else:
                for x in range(size):
                    shifted[x] = values[x] - shift
        _add_products(tile, size, total)
    for row in range(rows):
        for column in range(row):
            total[column, row] = total[row, column]
    return total


@_summing
def _add_products(tile: np.ndarray, size: int, total: np.ndarray) -> None:
    """The lower triangle, four rows by four at a time, so that each load serves several sums."""
    for i in range(0, len(tile), 4):
        for j in range(0, i + 1, 4):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = tile.dtype.type(0)
            c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = tile.dtype.type(0)
            for x in range(size):
                a, b, c, d = tile[i, x], tile[i + 1, x], tile[i + 2, x], tile[i + 3, x]
                p, q, r, s = tile[j, x], tile[j + 1, x], tile[j + 2, x], tile[j + 3, x]
                a0, a1, a2, a3 = a0 + a * p, a1 + a * q, a2 + a * r, a3 + a * s
                b0, b1, b2, b3 = b0 + b * p, b1 + b * q, b2 + b * r, b3 + b * s
                c0, c1, c2, c3 = c0 + c * p, c1 + c * q, c2 + c * r, c3 + c * s
                d0, d1, d2, d3 = d0 + d * p, d1 + d * q, d2 + d * r, d3 + d * s
            block = a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3, d0, d1, d2, d3
            for place, value in enumerate(block):
                total[i + place // 4, j + place % 4] += value


@_summing
def triples(white: np.ndarray) -> np.ndarray:
    """The sums of z[i] z[j] z[k] over whitened pixels z."""
    count, pixels = white.shape
    sums = np.zeros((count, count, count))
    for start in range(0, pixels, _TILE):
        for i in range(count):
            for j in range(i + 1):
                for k in range(j + 1):
                    a, b, c = white[i, start:], white[j, start:], white[k, start:]
                    total = np.float32(0)
                    for x in range(min(_TILE, len(a))):
                        total += a[x] * b[x] * c[x]
                    sums[i, j, k] += total
    for i in range(count):
        for j in range(i + 1):
            for k in range(j + 1):
                sums[i, k, j] = sums[j, i, k] = sums[j, k, i] = sums[i, j, k]
                sums[k, i, j] = sums[k, j, i] = sums[i, j, k]
    return sums


@_summing
def contrast(white: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """For each source s = w.z, the sums of tanh(s) z and then of tanh'(s)."""
    count, pixels = white.shape
    sums = np.zeros((count, count + 1))
    source = np.empty(_TILE, np.float32)
    f32 = np.float32
    for start in range(0, pixels, _TILE):
        size = min(_TILE, pixels - start)
        for row in range(count):
            for axis in range(count):
                values, weight = white[axis, start:], directions[row, axis]
                for x in range(size):
                    source[x] = weight * values[x] + (source[x] if axis else f32(0))
            slopes = f32(0)
            for x in range(size):
                # Lambert's continued fraction for tanh, good to 1e-4.
                s = min(max(source[x], f32(-4.97)), f32(4.97))
                q = s * s
                above = s * (f32(135135) + q * (f32(17325) + q * (f32(378) + q)))
                below = f32(135135) + q * (f32(62370) + q * (f32(3150) + q * f32(28)))
                source[x] = above / below
                slopes += f32(1) - source[x] * source[x]
            sums[row, count] += slopes
            for axis in range(count):
                values, total = white[axis, start:], f32(0)
                for x in range(size):
                    total += source[x] * values[x]
                sums[row, axis] += total
    return sums
