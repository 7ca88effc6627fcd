"""Spatio-spectral mean shift (Dolet et al., Eq. 12-14) on one image.

Points with the same neighbours move to the same place and never part again, so they become one
point with a weight, and later steps cost less. Points are sorted along strips of the image, which
puts a point's possible neighbours in a few unbroken runs.
"""

import functools
from typing import NamedTuple, Self

import numpy as np

from pa_unmix.abundance.simd import WIDE, load, negative_bits, store
from pa_unmix.frames import in_threads
from pa_unmix.jit import kernel
from pa_unmix.progress import report

MOST_STEPS = 30
SETTLED = 0.01  # of either radius: when no point moves farther, the shift stops
# Pixels lie exactly one radius apart, and rounding must not decide whether they are neighbours.
SLACK = 1 + 1e-9

_STRIPS_PER_RADIUS = 3
_POINTS_PER_TASK = 2048


class _Points(NamedTuple):
    """Weighted points. Their bands are padded with zeros, and cut into groups of `WIDE`."""

    y: np.ndarray
    x: np.ndarray
    weights: np.ndarray
    spectra: np.ndarray  # (groups, n, WIDE)

    def take(self, indices: np.ndarray) -> Self:
        spectra = self.spectra.take(indices, axis=1)
        return type(self)(self.y[indices], self.x[indices], self.weights[indices], spectra)


class _Field(NamedTuple):
    """Points that are sorted along strips, where each strip starts, and the two radii."""

    points: _Points
    starts: np.ndarray
    spatial: float
    spectral: float


def clusters(
    places: np.ndarray, spectra: np.ndarray, spatial_radius: float, spectral_radius: float
) -> np.ndarray:
    """Shift pixels, ``(2, n)`` and ``(bands, n)``, until they settle, and number their clusters.

    Settled points within half of both radii of each other are one cluster.
    """
    radii = spatial_radius * SLACK, spectral_radius * SLACK
    count = places.shape[1]
    padded = np.pad(spectra.astype(float), ((0, -len(spectra) % WIDE), (0, 0)))
    grouped = padded.reshape(-1, WIDE, count).transpose(0, 2, 1).copy()
    points = _Points(places[0].astype(float), places[1].astype(float), np.ones(count), grouped)
    owners = np.arange(count)
    for step in range(MOST_STEPS):
        report("SSM-S", step, MOST_STEPS)
        points, starts, merged = _arrange(points, radii[0])
        owners = merged[owners]
        shifted = _Points(*map(np.empty_like, points))._replace(weights=points.weights)
        shift = functools.partial(_shift, _Field(points, starts, *radii), shifted)
        moves = in_threads(shift, range(0, len(points.x), _POINTS_PER_TASK))
        points = shifted
        if max(moves) <= SETTLED:
            break
    points, starts, merged = _arrange(points, radii[0] / 2)
    roots = _join(_Field(points, starts, radii[0] / 2, radii[1] / 2))
    return np.unique(roots, return_inverse=True)[1][merged[owners]]


def _arrange(points: _Points, radius: float) -> tuple[_Points, np.ndarray, np.ndarray]:
    """Sort and merge points. Also gives where each strip starts, and each point's new index."""
    strips = (points.y * (_STRIPS_PER_RADIUS / radius)).astype(np.intp)
    # The last term keeps equal points together where others share their x.
    order = np.argsort(strips * (points.x.max() + 1) + points.x + 1e-11 * (points.y % radius))
    is_new = _differs_from_previous(points.y, points.x, points.spectra, order)
    merged = np.empty_like(order)
    merged[order] = np.cumsum(is_new) - 1
    kept = order[is_new]
    starts = np.searchsorted(strips[kept], np.arange(strips.max() + 2))
    return points.take(kept)._replace(weights=np.bincount(merged, points.weights)), starts, merged


@kernel
def _differs_from_previous(
    y: np.ndarray, x: np.ndarray, spectra: np.ndarray, order: np.ndarray
) -> np.ndarray:
    differs = np.ones(len(order), np.bool_)
    for at in range(1, len(order)):
        i, j = order[at - 1], order[at]
        if x[i] == x[j] and y[i] == y[j]:
            differs[at] = False
            for group in range(len(spectra)):
                for lane in range(WIDE):
                    differs[at] |= spectra[group, i, lane] != spectra[group, j, lane]
    return differs


@kernel
def _neighbours(field: _Field, i: int, found: np.ndarray, shares: np.ndarray) -> int:
    """List the points around point ``i``. Those that fail Eq. 12 or 13 get a share of 0.

    That is faster than leaving them out, unless there are further groups of bands to test.
    """
    (y, x, weights, spectra), starts, spatial, spectral = field
    own_y, own_x, count = y[i], x[i], np.uintp(0)
    spectrum = load(spectra, (0, i, 0))
    height = spatial / _STRIPS_PER_RADIUS
    own = int(own_y * (_STRIPS_PER_RADIUS / spatial))
    last = min(own + _STRIPS_PER_RADIUS, len(starts) - 2)
    for strip in range(max(own - _STRIPS_PER_RADIUS, 0), last + 1):
        gap = max(0.0, strip * height - own_y, own_y - (strip + 1) * height)
        reach = np.sqrt(max(spatial**2 - gap**2, 0.0)) + 1e-4
        j, end = starts[strip], starts[strip + 1]
        size = end - j
        while size > 1:  # bisection, which may stop one point early
            j += (size >> 1) * (x[np.uintp(j + (size >> 1))] < own_x - reach)
            size -= size >> 1
        while j < end and x[np.uintp(j)] <= own_x + reach:
            near = (y[np.uintp(j)] - own_y) ** 2 + (x[np.uintp(j)] - own_x) ** 2 <= spatial**2
            apart = load(spectra, (0, j, 0)) - spectrum
            near &= negative_bits(spectral**2 - apart * apart) == 0
            found[count], shares[count] = j, weights[np.uintp(j)] * near
            count += np.uintp(1)
            j += 1
    for group in range(1, len(spectra)):
        spectrum = load(spectra, (group, i, 0))
        listed, count = count, np.uintp(0)
        for at in range(listed):
            apart = load(spectra, (group, found[at], 0)) - spectrum
            near = (negative_bits(spectral**2 - apart * apart) == 0) & (shares[at] > 0)
            found[count], shares[count] = found[at], shares[at]
            count += np.uintp(near)
    return int(np.intp(count))


@kernel
def _shift(field: _Field, out: _Points, first: int) -> float:
    """Eq. 14 for one task's points. Returns their longest move, in radii."""
    (y, x, _, spectra), _, spatial, spectral = field
    out_y, out_x, _, out_spectra = out
    found, shares = np.empty(len(x), np.intp), np.empty(len(x))
    longest = 0.0
    for i in range(first, min(first + _POINTS_PER_TASK, len(x))):
        count = _neighbours(field, i, found, shares)
        total = sum_y = sum_x = 0.0
        for at in range(count):
            total += shares[at]
            sum_y += shares[at] * y[np.uintp(found[at])]
            sum_x += shares[at] * x[np.uintp(found[at])]
        out_y[i], out_x[i] = sum_y / total, sum_x / total
        longest = max(longest, abs(out_y[i] - y[i]) / spatial, abs(out_x[i] - x[i]) / spatial)
        for group in range(len(spectra)):
            sums = load(spectra, (group, i, 0)) * 0.0
            for at in range(count):
                sums = sums + shares[at] * load(spectra, (group, found[at], 0))
            store(out_spectra, (group, i, 0), sums / total)
            move = 0.0
            for lane in range(WIDE):
                move = max(move, abs(out_spectra[group, i, lane] - spectra[group, i, lane]))
            longest = max(longest, move / spectral)
    return longest


@kernel
def _join(field: _Field) -> np.ndarray:
    """For each point, the first point that a chain of neighbours links it to."""
    x = field.points.x
    found, shares = np.empty(len(x), np.intp), np.empty(len(x))
    roots, waiting = np.full(len(x), -1), np.empty(len(x), np.intp)
    for root in range(len(x)):
        if roots[root] >= 0:
            continue
        roots[root], waiting[0], left = root, root, 1
        while left:
            left -= 1
            i = waiting[left]
            count = _neighbours(field, i, found, shares)
            for at in range(count):
                j = found[at]
                if shares[at] > 0 and roots[j] < 0:
                    roots[j], waiting[left] = root, j
                    left += 1
    return roots
