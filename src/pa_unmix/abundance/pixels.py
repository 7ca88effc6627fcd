"""The per-pixel kernel behind every linear method: project, then pivot between supports.

It works on tiles of pixels that stay in the first-level cache, in float64 whatever the input.
"""

import numpy as np

from pa_unmix.abundance.simd import (
    NARROW,
    WIDE,
    load,
    load_narrow,
    negative_bits,
    negative_ones,
    prefetch,
    root,
    store,
    trailing_zeros,
    without,
)
from pa_unmix.abundance.supports import Constraint
from pa_unmix.jit import contiguous, inlined, strided_kernel

_TILE = 256
_PITCH = _TILE + WIDE  # rows a power of two apart would evict each other from the cache
_BLOCK_PIVOTS = 8
_SINGLE_PIVOTS = 24


@strided_kernel
def solve_pixels(
    signal: np.ndarray,
    mask: np.ndarray,
    inverse: np.ndarray,
    gram: np.ndarray,
    shares: np.ndarray,
    table: np.ndarray,
    constraint: int,
    out_amounts: np.ndarray,
    out_residual: np.ndarray,
    out_unsettled: np.ndarray,
    out_floats: np.ndarray,
    out_absent: np.ndarray,
) -> int:
    """Fill ``(components, pixels)`` amounts from ``(bands, pixels)``. Rows have no gaps.

    ``inverse`` ends in three columns of zeros. ``shares`` is the cheapest change of the amounts
    that adds 1 to their sum. An empty mask keeps every pixel, and an empty residual is not
    computed. The last two arguments come from `scratch`. Returns how many pixels it left for the
    active-set method, and lists them in ``out_unsettled``.
    """
    count, pixels = out_amounts.shape
    maps, floats, absent = contiguous(table), contiguous(out_floats), contiguous(out_absent)
    unsettled = 0
    for start in range(0, pixels, _TILE):
        size = min(_TILE, pixels - start)
        if _keeps_any(mask, start, size):  # otherwise all becomes NaN, whatever the scratch holds
            _project(signal, start, size, inverse, len(out_residual) > 0, floats)
        for first in range(0, size, 64):
            stop = min(first + 64, size)
            left = _screen(mask, start, first, stop, shares, constraint, floats, absent)
            if constraint == Constraint.NONE:
                continue
            # Two and three components are the usual counts, and gain most from unrolled loops.
            if count == 2:
                left = _pivot(maps, np.intp(2), np.intp(1), first, left, floats, absent)
            elif count == 3:
                left = _pivot(maps, np.intp(3), np.intp(1), first, left, floats, absent)
            elif len(maps):
                left = _pivot(maps, count, maps.shape[1], first, left, floats, absent)
            while left:
                out_unsettled[unsettled] = start + first + np.intp(trailing_zeros(left))
                unsettled += 1
                left &= left - _ONE
        for k in range(count):
            for p in range(0, size, WIDE):
                store(out_amounts, (k, start + p), load(floats, (_AMOUNTS, k, p)))
        if len(out_residual):
            _residual(gram, floats, size, out_residual, start)
    return unsettled


# The planes of the scratch array. The last holds the table's outputs, pixel by pixel.
_FREE, _AMOUNTS, _POWER, _VALUES = range(4)
_NONE, _ONE = np.uint64(0), np.uint64(1)


def scratch(count: int) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros((4, count, _PITCH)), np.empty(_TILE, np.int32)


@inlined
def _keeps_any(mask: np.ndarray, start: int, size: int) -> bool:
    kept = 0
    for p in range(0, size if len(mask) else 0, WIDE):
        kept |= negative_bits(0.0 - load(mask, (start + p,)))
    return kept != 0 or len(mask) == 0


@inlined
def _project(
    signal: np.ndarray,
    start: int,
    size: int,
    inverse: np.ndarray,
    with_power: bool,
    floats: np.ndarray,
) -> None:
    """The unconstrained amounts and each pixel's squared norm, four bands at a time."""
    bands, last = len(signal), len(signal) - 1
    for first in range(0, bands, 4):
        # Past the last band we read that band again. Its weights there are zero.
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        more = first + 4 < bands
        ahead, onward = (first + 4, start) if more else (0, start + _TILE)
        for p in range(0, size, WIDE):
            for band in range(4):
                prefetch(signal, (min(ahead + band, last), onward + p))
            a, b = load(signal, (first, start + p)), load(signal, (second, start + p))
            c, d = load(signal, (third, start + p)), load(signal, (fourth, start + p))
            for k in range(len(inverse)):
                total = inverse[k, first] * a + inverse[k, first + 1] * b
                total = total + inverse[k, first + 2] * c + inverse[k, first + 3] * d
                store(
                    floats, (_FREE, k, p), total + load(floats, (_FREE, k, p)) if first else total
                )
            if with_power:
                power = a * a
                if second > first:
                    power = power + b * b
                if third > second:
                    power = power + c * c
                if fourth > third:
                    power = power + d * d
                at = (_POWER, 0, p)
                store(floats, at, power + load(floats, at) if first else power)


@inlined
def _screen(
    mask: np.ndarray,
    start: int,
    first: int,
    stop: int,
    shares: np.ndarray,
    constraint: int,
    floats: np.ndarray,
    absent: np.ndarray,
) -> np.uint64:
    """Start from the best amounts that keep to the sum, and note which of them are negative.

    Returns the pixels that have any, as bits. A masked or non-finite pixel becomes NaN, which
    is not negative.
    """
    most = 1.0 if constraint == Constraint.SUM_AT_MOST_ONE else np.inf
    most = -np.inf if constraint == Constraint.SUM_IS_ONE else most
    infeasible = _NONE
    for p in range(first, stop, WIDE):
        total = load(floats, (_FREE, 0, p))
        for k in range(1, len(shares)):
            total = total + load(floats, (_FREE, k, p))
        full = negative_ones(most - total)
        shortfall = full * (1.0 - total) + 0.0 * total
        if len(mask):
            shortfall = shortfall + 0.0 / load(mask, (start + p,))
        wrong, bit = full * 0.0, 1.0
        for k in range(len(shares)):
            amount = load(floats, (_FREE, k, p)) + shares[k] * shortfall
            store(floats, (_AMOUNTS, k, p), amount)
            wrong, bit = wrong + negative_ones(amount) * bit, 2 * bit
        store(absent, (p,), wrong + full * bit)
        # So large a shortfall has rounded the amounts away, and the table does not.
        unsure = negative_bits(0.0 - wrong) | negative_bits(1e8 - shortfall * shortfall)
        infeasible |= np.uint64(unsure) << np.uint64(p - first)
    return infeasible & (~_NONE >> np.uint64(64 - (stop - first)))


@inlined
def _pivot(
    table: np.ndarray,
    count: int,
    groups: int,
    first: int,
    infeasible: np.uint64,
    floats: np.ndarray,
    absent: np.ndarray,
) -> np.uint64:
    """Flip the wrong bits of up to 64 pixels' supports until none is left.

    Sets of pixels are bits, counted from ``first``. Returns those that did not settle. A round
    visits its pixels without a branch, so that the processor overlaps them.
    """
    waiting = infeasible
    for turn in range(_BLOCK_PIVOTS + _SINGLE_PIVOTS):
        # Flipping all at once is quick but can cycle; flipping the lowest alone is slow but sure.
        every = -1 if turn < _BLOCK_PIVOTS else 0
        pending, waiting = waiting, _NONE
        while pending:
            place = trailing_zeros(pending)
            pending &= pending - _ONE
            pixel, wrong = np.uintp(first) + place, 0
            row = np.intp(absent[pixel])
            for group in range(groups):
                value = load_narrow(table, (row, group, count, 0))
                for k in range(count):
                    value = value + load_narrow(table, (row, group, k, 0)) * floats[_FREE, k, pixel]
                at = (_VALUES, 0, (np.intp(place) * groups + group) * NARROW)
                store(floats, at, without(value, row >> (group * NARROW)))
                wrong |= negative_bits(value) << (group * NARROW)
            absent[pixel] = row ^ (wrong & (-wrong | every))
            waiting |= np.uint64(wrong != 0) << place
        if not waiting:
            break

    while infeasible:
        place = trailing_zeros(infeasible)
        infeasible &= infeasible - _ONE
        pixel = np.uintp(first) + place
        for k in range(count):
            amount = floats[_VALUES, 0, np.uintp(np.intp(place) * groups * NARROW + k)]
            floats[_AMOUNTS, k, pixel] = amount
    return waiting


@inlined
def _residual(gram: np.ndarray, floats: np.ndarray, size: int, out: np.ndarray, start: int) -> None:
    """The misfit's norm over the spectrum's. The misfit's square is ``power + a'G(a - 2 free)``."""
    for p in range(0, size, WIDE):
        power = misfit = load(floats, (_POWER, 0, p))
        for i in range(len(gram)):
            change = load(floats, (_AMOUNTS, i, p)) - 2.0 * load(floats, (_FREE, i, p))
            for j in range(len(gram)):
                misfit = misfit + gram[i, j] * change * load(floats, (_AMOUNTS, j, p))
        share = 1.0 / power
        store(out, (start + p,), root(misfit * share) + 0.0 * share)  # NaN without any signal
