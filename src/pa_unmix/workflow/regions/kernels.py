"""Kernels over a slice's regions, which they meet as runs of pixels along rows.

``runs`` has a row ``(region, y, first x, end x)`` for each run, sorted. Images must be contiguous
along x.
"""

from typing import Any

import numpy as np

from pa_unmix import jit
from pa_unmix.jit import strided_kernel

contiguous: Any = jit.contiguous  # mypy cannot follow numba's intrinsics


@strided_kernel
def add_sums(values: np.ndarray, use: np.ndarray, runs: np.ndarray, out: np.ndarray) -> None:
    """Add ``values[layer, t, y, x]``, where ``use[t, y, x]``, to ``out[layer, t, region]``."""
    layers, times, _, width = values.shape
    # A sum for each column lets the inner loop use SIMD without reordering any addition.
    columns = np.zeros(width)
    for layer in range(layers):
        for t in range(times):
            left, right = width, 0
            for run in range(len(runs)):
                region, y, first, end = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
                row, wanted = (
                    contiguous(values[layer, t, y, first:end]),
                    contiguous(use[t, y, first:end]),
                )
                sums = columns[first:end]
                for x in range(end - first):
                    value = np.float64(row[x])
                    sums[x] += value if wanted[x] else 0.0
                left, right = min(left, first), max(right, end)
                if run + 1 == len(runs) or runs[run + 1, 0] != region:
                    total = 0.0
                    for x in range(left, right):
                        total += columns[x]
                        columns[x] = 0
                    out[layer, t, region] += total
                    left, right = width, 0


@strided_kernel
def add_counts(flag: np.ndarray, use: np.ndarray, runs: np.ndarray, out: np.ndarray) -> None:
    """Count ``flag[t, y, x]`` in ``out[0, t, region]``, and where ``use`` too in ``out[1]``."""
    for t in range(len(flag)):
        for run in range(len(runs)):
            region, y, first, end = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
            row, wanted = contiguous(flag[t, y, first:end]), contiguous(use[t, y, first:end])
            every = used = 0
            for x in range(end - first):
                every += row[x]
                used += row[x] & wanted[x]
            out[0, t, region] += every
            out[1, t, region] += used


@strided_kernel
def fill_histograms(
    shares: np.ndarray, runs: np.ndarray, regions: int, steps: int, out: np.ndarray
) -> int:
    """Count ``shares[t, y, x]`` at ``steps`` steps from 0 to 1, and say how many bins that fills.

    ``out`` gets each filled bin, in order of time, region and step, and its count.
    """
    counts = np.zeros(steps + 1, np.int64)
    filled = 0
    for t in range(len(shares)):
        low, high = steps, 0
        for run in range(len(runs)):
            region, y = runs[run, 0], runs[run, 1]
            for x in range(runs[run, 2], runs[run, 3]):
                if 0 <= shares[t, y, x] <= 1:
                    step = int(shares[t, y, x] * steps + 0.5)
                    counts[step] += 1
                    low, high = min(low, step), max(high, step)
            if run + 1 == len(runs) or runs[run + 1, 0] != region:
                for step in range(low, high + 1):
                    if counts[step]:
                        out[filled, 0] = (t * regions + region) * (steps + 1) + step
                        out[filled, 1], counts[step] = counts[step], 0
                        filled += 1
                low, high = steps, 0
    return filled


@strided_kernel
def remove_lift(
    signal: np.ndarray, measured: np.ndarray, noise: np.ndarray, second: float, out: np.ndarray
) -> None:
    """Scale ``signal[band, t, y, x]`` as an envelope ``M`` is to become ``M - noise^2 / 2M``.

    That is noisy, but its mean is within 0.03 noise of the truth for any signal above the noise.
    So a region need not be even. ``second`` weighs a further ``- noise^4 / M^3``.
    ``noise`` is the same along x.
    """
    for band, t, y in np.ndindex(signal.shape[:3]):
        values, envelope = contiguous(signal[band, t, y]), contiguous(measured[band, t, y])
        row, deviation = contiguous(out[band, t, y]), noise[band, t, y, 0]
        for x in range(len(row)):
            share = min(deviation / abs(envelope[x]), 20) if deviation > 0 else 0
            row[x] = values[x] * (1 - share**2 * (0.5 + second * min(share**2, 4)))
