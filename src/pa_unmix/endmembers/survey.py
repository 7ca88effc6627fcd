"""One pass over every pixel of a stack, to check spectra that were found in a sample of it.

Plain least squares bounds each pixel's NNLS amounts, so only a few pixels need the solver.
"""

import functools
import math
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from pa_unmix.abundance.linear import HEADROOM
from pa_unmix.abundance.simd import WIDE, load, negative_ones, prefetch, root, store
from pa_unmix.abundance.solver import Solver
from pa_unmix.abundance.supports import Constraint
from pa_unmix.frames import block_indices, in_threads
from pa_unmix.jit import contiguous, exact_float, for_kernels, inlined, strided_kernel
from pa_unmix.sampling import Ranked, pixels_at, reduce_chunks

_BLOCK_VALUES = 2**21
_MOST_MISFITS = 1024
_AHEAD = 4 * WIDE  # pixels


class Survey(NamedTuple):
    brightest: float  # the largest sum of a pixel's NNLS amounts
    misfits: Ranked  # the pixels that the spectra explain worst

    @property
    def cover(self) -> float:
        """The common factor on the spectra with which FCLS saturates nowhere."""
        return max(1.0, self.brightest * HEADROOM)


def survey(
    stack: xr.DataArray, mask: xr.DataArray | None, spectra: np.ndarray, tolerated: float = math.inf
) -> Survey:
    """Unmix a checked stack, and keep the worst pixels among those past a ``tolerated`` misfit."""
    work = functools.partial(_survey_chunk, _Screen.of(spectra), float(tolerated))
    return reduce_chunks("Checking every pixel", work, _merge, stack, mask)


def misfits(values: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    """About how far ``(bands, n)`` pixels lie from any mixture, in the signal's unit."""
    return _Screen.of(spectra)(values[:, None, None])[0]


class _Screen(NamedTuple):
    solver: Solver
    triangle: np.ndarray  # turns amounts into coordinates along orthogonal unit axes
    lengths: np.ndarray  # for each component: its spectrum's norm, and 1 over its inverse's
    leverage: float  # the most that the amounts' sum changes as a pixel moves by 1

    @classmethod
    def of(cls, spectra: np.ndarray) -> Self:
        solver = Solver.least_squares(spectra, Constraint.NON_NEGATIVE)
        triangle, inverse = np.linalg.cholesky(solver.spectra @ solver.spectra.T), solver.inverse
        lengths = np.linalg.norm(spectra, axis=1), 1 / np.linalg.norm(inverse, axis=1)
        return cls(solver, triangle, np.array(lengths), math.hypot(*inverse.sum(axis=0)))

    def __call__(self, block: np.ndarray) -> np.ndarray:
        """For each pixel in order: its misfit, and the least and the most that its sum can be."""
        signal = for_kernels(block.reshape(*block.shape[:2], -1), exact_float(block))
        if (pixels := signal.shape[2]) < WIDE:
            signal = np.pad(signal, ((0, 0), (0, 0), (0, WIDE - pixels)))
        results = np.empty((3, *signal.shape[1:]), np.float32)
        scratch = np.zeros((len(self.triangle) + 3, WIDE))
        _screen(signal, self.solver.inverse, *self[1:], results, scratch)
        return results[..., :pixels].reshape(3, -1)

    def largest_sum(self, values: np.ndarray) -> float:
        amounts = np.empty((len(self.triangle), 1, 1, values.shape[1]), np.float32)
        self.solver(values[:, None, None], None, amounts)
        return float(amounts.sum(axis=0).max())


@strided_kernel
def _screen(
    signal: np.ndarray,
    inverse: np.ndarray,
    triangle: np.ndarray,
    lengths: np.ndarray,
    leverage: float,
    out: np.ndarray,
    out_scratch: np.ndarray,
) -> None:
    """Fill ``out`` for ``(bands, frames, pixels)``. A pixel that is not finite gets NaN.

    NNLS moves a pixel's projection no farther than setting its negative amounts to 0 would.
    """
    count, pixels, free = len(inverse), signal.shape[2], contiguous(out_scratch)
    for frame in range(signal.shape[1]):
        for start in range(0, pixels, WIDE):
            p = min(start, pixels - WIDE)  # the last pixels overlap those before
            misfit = _project(signal, frame, p, inverse, free)
            total = moved = misfit * 0.0
            for k in range(np.uintp(count)):
                amount = load(free, (k + 1, 0))
                along = triangle[k, k] * amount
                for j in range(k + 1, count):
                    along = along + triangle[j, k] * load(free, (j + 1, 0))
                negative = amount * negative_ones(amount)
                beyond_face = negative * lengths[1, k]
                misfit = misfit + (beyond_face * beyond_face - along * along)
                total, moved = total + amount, moved - negative * lengths[0, k]
            store(out, (0, frame, p), root(misfit))
            store(out, (1, frame, p), total - leverage * moved)
            store(out, (2, frame, p), total + leverage * moved)


@inlined
def _project(signal: np.ndarray, frame: int, p: int, inverse: np.ndarray, free: np.ndarray) -> Any:
    """Store `WIDE` pixels' plain amounts, three at a time, and return their squared norms."""
    last = len(inverse) - 1
    power = zero = load(free, (0, 0))  # the first row stays 0
    for k in range(0, len(inverse), 3):
        first, second, third = inverse[k], inverse[min(k + 1, last)], inverse[min(k + 2, last)]
        power = a = b = c = zero
        for band in range(np.uintp(len(signal))):
            row = contiguous(signal[band, frame])
            prefetch(row, (p + _AHEAD,))
            if row.itemsize > 4:  # a second cache line
                prefetch(row, (p + _AHEAD + WIDE // 2,))
            value = load(row, (p,))
            power, a = power + value * value, a + first[band] * value
            b, c = b + second[band] * value, c + third[band] * value
        store(free, (k + 1, 0), a)
        store(free, (k + 2, 0), b)
        store(free, (k + 3, 0), c)
    return power


def _survey_chunk(
    screen: _Screen, tolerated: float, data: np.ndarray, inside: np.ndarray, frames: np.ndarray
) -> Survey:
    data = np.asarray(data)
    mask = None if inside.all() else np.broadcast_to(inside, data.shape[1:])
    rows, columns = data.shape[-2:]

    def look(index: tuple[int, slice, slice, slice]) -> Survey:
        block = data[:, *index]
        results = screen(block)
        if mask is not None:
            results *= mask[index].ravel()
        misfit, least, most = results
        brightest = float(np.fmax.reduce(least, initial=0))
        if len(rivals := np.flatnonzero(most > brightest)):
            brightest = max(brightest, screen.largest_sum(pixels_at(block, rivals)))
        worst = np.flatnonzero(misfit > tolerated)
        frame, y, x = np.unravel_index(worst, block.shape[1:])
        positions = (frames[index[:2]][frame] * rows + index[2].start + y) * columns + x
        found = Ranked(-misfit[worst], positions, pixels_at(block, worst))
        return Survey(brightest, Ranked.lowest(_MOST_MISFITS, found))

    blocks = block_indices(data.shape, _BLOCK_VALUES, split_rows=True)
    return _merge(*in_threads(look, blocks, label="Checking every pixel"))


def _merge(*parts: Survey) -> Survey:
    worst = Ranked.lowest(_MOST_MISFITS, *(part.misfits for part in parts))
    return Survey(max(part.brightest for part in parts), worst)
