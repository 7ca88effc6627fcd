"""The exponential model: one pass that multiplies a block of frames by a gain with depth."""

import numpy as np

from pa_unmix.jit import contiguous, inlined, strided_kernel

_RANGE = np.float32(100)  # doublings that float32 holds, with room to spare


@inlined
def _power_of_two(exponent: np.float32) -> np.float32:
    """Good to 2e-7 within `_RANGE` of 0. Unlike the library's, it compiles to SIMD."""
    exponent = max(exponent, -_RANGE)
    whole = np.floor(exponent + np.float32(0.5))
    part = exponent - whole
    value = np.float32(1.3276471e-3) * part + np.float32(9.6755413e-3)
    value = value * part + np.float32(5.5507133e-2)
    value = value * part + np.float32(2.4022120e-1)
    value = value * part + np.float32(6.9314697e-1)
    value = value * part + np.float32(1.0)
    return value * np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)


@strided_kernel
def amplify_with_depth(
    block: np.ndarray,
    factors: np.ndarray,
    down: np.ndarray,
    offsets: np.ndarray,
    doublings: np.ndarray,
    most_doublings: float,
    out: np.ndarray,
) -> None:
    """``out = block * factor * 2 ** (doublings per mm * depth)``, with no gaps along any row.

    Depth is ``down[y] + offsets[frame, y, x]``, or 0 if that is negative. ``factors`` is
    ``(bands, frames)``. Past the cap, a pixel's bands are all scaled down alike.
    """
    bands, frames, rows, columns = block.shape
    zero, one, cap = np.float32(0), np.float32(1), np.float32(most_doublings)
    steepest = zero
    for band in range(bands):
        steepest = max(steepest, doublings[band])
    by_column = np.empty(columns, np.float32)
    for frame in range(frames):
        # Under a line all rows have the same offsets, and the gain is a row's times a column's.
        line = contiguous(offsets[frame, 0])
        least = most = line[0]
        for x in range(columns):
            least, most = min(least, line[x]), max(most, line[x])
        separable = offsets.strides[1] == 0 and steepest * (most - least) < _RANGE
        for band in range(bands):
            factor, rate = factors[band, frame], doublings[band]
            for x in range(columns):
                by_column[x] = _power_of_two(rate * (line[x] - most))
            for y in range(rows):
                source, target = contiguous(block[band, frame, y]), contiguous(out[band, frame, y])
                if separable and steepest * (down[y] + most) <= cap:
                    by_row = _power_of_two(rate * (down[y] + most))
                    for x in range(columns):
                        gain = max(by_row * by_column[x], one)
                        target[x] = np.float32(source[x]) * factor * gain
                else:
                    own, start = contiguous(offsets[frame, y]), down[y]
                    for x in range(columns):
                        depth = max(start + own[x], zero)
                        gain = _power_of_two(min(rate * depth, (rate - steepest) * depth + cap))
                        target[x] = np.float32(source[x]) * factor * gain
