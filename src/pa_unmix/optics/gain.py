"""The one pass that multiplies a block of frames by its gain."""

import numpy as np

from pa_unmix.jit import contiguous, inlined, strided_kernel


@inlined
def _power_of_two(exponent: np.float32) -> np.float32:
    """Good to 2e-7 for exponents within 126 of 0. Unlike the library's, it compiles to SIMD."""
    whole = np.floor(exponent + np.float32(0.5))
    part = exponent - whole
    value = np.float32(1.3276471e-3) * part + np.float32(9.6755413e-3)
    value = value * part + np.float32(5.5507133e-2)
    value = value * part + np.float32(2.4022120e-1)
    value = value * part + np.float32(6.9314697e-1)
    value = value * part + np.float32(1.0)
    return value * np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)).view(np.float32)


@inlined
def _gain(depth: np.float32, rate: np.float32, steepest: np.float32, cap: np.float32) -> np.float32:
    depth = max(depth, np.float32(0))
    return _power_of_two(max(min(rate * depth, (rate - steepest) * depth + cap), np.float32(-100)))


@strided_kernel
def amplify_with_depth(
    block: np.ndarray,
    factors: np.ndarray,
    depth: np.ndarray,
    doublings: np.ndarray,
    most_doublings: float,
    lowest: float,
    out: np.ndarray,
) -> None:
    """``out = max(block * factor * 2 ** (doublings per mm * depth), lowest)``; NaN stays NaN.

    ``factors`` is ``(bands, frames)``. Past the cap, a pixel's bands are all scaled down alike.
    Rows have no gaps, except that the depth may be one value for a whole row.
    """
    bands, frames, rows, columns = block.shape
    floor, cap = np.float32(lowest), np.float32(most_doublings)
    steepest = np.float32(doublings.max())
    for frame in range(frames):
        for band in range(bands):
            factor, rate = np.float32(factors[band, frame]), np.float32(doublings[band])
            for y in range(rows):
                source, target = contiguous(block[band, frame, y]), contiguous(out[band, frame, y])
                if depth.strides[2] == 0:
                    gain = factor * _gain(depth[frame, y, 0], rate, steepest, cap)
                    for x in range(columns):
                        value = np.float32(source[x]) * gain
                        target[x] = floor if value < floor else value
                else:
                    below = contiguous(depth[frame, y])
                    for x in range(columns):
                        value = (
                            np.float32(source[x]) * factor * _gain(below[x], rate, steepest, cap)
                        )
                        target[x] = floor if value < floor else value


def capped(fluence: np.ndarray, max_gain: float) -> np.ndarray:
    """The gain for a ``(bands, y, x)`` fluence. Past the cap, all bands are scaled down alike."""
    return np.minimum(fluence.min(axis=0) * np.float32(max_gain), 1) / fluence
