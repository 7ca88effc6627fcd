"""The level that noise alone does not reach.

Noise is what neither the neighbouring pixels nor the other bands explain. Speckle, which all bands
share, is signal.
"""

import functools
from collections.abc import Sequence

import numpy as np

_PAIRS = 1024
_PAIR_DISTANCE = 6  # pixels along each axis: past the reach of a reconstruction's blur
_MOST_BANDS = 16
_REFINEMENTS = 3
_JUDGED_PATCHES = 400
_MAD_TO_SIGMA = 1.4826
# An envelope's noise is Rayleigh distributed, with a mean of 1.91 deviations. The rest is margin.
_ENVELOPE_FLOOR = 2.3
_STRIPS = 8
_LEAST_STRIP = 20  # rows
_DEPTH_GAIN = 1.4  # deep noise over the whole frame's, past which the level follows depth
_STEEPEST_GAIN = 1e4  # over the whole depth


def noise_levels(frames: Sequence[np.ndarray]) -> np.ndarray:
    """The `noise_level` of each row. Scanners amplify what comes from deep, noise included."""
    rows = frames[0].shape[1]
    whole = noise_level(frames)
    edges = np.linspace(0, rows, min(_STRIPS, rows // _LEAST_STRIP) + 1).astype(int)

    @functools.cache
    def strip_level(strip: int) -> float:
        own = slice(edges[strip], edges[strip + 1])
        return noise_level([frame[:, own] for frame in frames], _PAIRS // 3)

    strips = len(edges) - 1
    if strips < 4 or whole == 0 or strip_level(strips - 1) <= _DEPTH_GAIN * whole:
        return np.full(rows, whole)
    levels = np.array([strip_level(strip) for strip in range(strips)])
    seen = levels > 0  # a strip full of tissue shows no noise
    centres, logs = (edges[:-1] + edges[1:])[seen] / 2, np.log(levels[seen])
    slopes = np.diff(logs) / np.diff(centres)
    if len(slopes) < 2 or slopes.max() * rows > np.log(_STEEPEST_GAIN):
        return np.full(rows, whole)  # a jump is the edge of tissue, whose texture passed for noise
    row = np.arange(rows)
    below = max(slopes[-1], 0) * np.maximum(row - centres[-1], 0)
    return np.exp(np.interp(row, centres, logs) + below)


def noise_level(frames: Sequence[np.ndarray], most_pairs: int = _PAIRS) -> float:
    """A threshold for the 3 x 3-smoothed band mean of ``(bands, y, x)`` frames."""
    bands = len(frames[0])
    each = most_pairs // len(frames)
    patches = np.concatenate([_patch_pairs(frame, each) for frame in frames], axis=-1)
    with np.errstate(invalid="ignore"):
        centres, smoothed = patches[4], patches.mean(axis=0, dtype=float)
        brightness = smoothed.mean(axis=1)
    # Exact zeros are padding, or a background without noise.
    usable = np.isfinite(smoothed).all(axis=(0, 1)) & centres.any(axis=1).all(axis=0)
    enough = max(4 * centres.shape[1], 24)
    if usable.sum() < enough:
        return 0.0

    # With few bands, some of the signal's texture passes for noise. It fades in the dimmer
    # pixels, and true noise does not.
    pairs = usable
    for _ in range(_REFINEMENTS):
        sigma = _unexplained(centres[0][:, pairs].astype(float) - centres[1][:, pairs])
        margin = 5 * _unexplained(smoothed[0][:, pairs] - smoothed[1][:, pairs]) / np.sqrt(bands)
        # The second bound keeps out spectra that are mostly noise.
        signed_level = max(margin, 2.5 * sigma / np.sqrt(bands))
        envelope_level = max(signed_level, margin + _ENVELOPE_FLOOR * sigma)
        dim = usable & (brightness < envelope_level)
        dimmer = dim.all(axis=0)
        if not 2 * enough < dimmer.sum() < 0.9 * pairs.sum():
            break
        pairs = dimmer

    by_patch = patches.transpose(1, 3, 2, 0)
    floor = _steady_floor(by_patch[0, usable], brightness[0, usable], sigma, margin)
    if floor > _ENVELOPE_FLOOR * sigma:
        return floor + signed_level
    if not dim.any():
        return envelope_level
    pixels = by_patch[dim][:: 1 + dim.sum() // _JUDGED_PATCHES]
    if (pixels < 0).mean() > 0.001:
        return signed_level
    return envelope_level if _is_envelope_noise(pixels, sigma) else 0.0


def _steady_floor(pixels: np.ndarray, brightness: np.ndarray, sigma: float, margin: float) -> float:
    """The height of a background that is the same at every place and in every band, or 0.

    An envelope averaged over pulses leaves one. ``pixels`` is ``[patch, band, pixel of patch]``.
    """
    lowest = brightness < np.sort(brightness)[len(brightness) // 50] + 1.4 * margin
    if lowest.sum() < max(40, len(lowest) / 10):
        return 0.0
    colour = pixels[lowest].mean(axis=(0, 2))
    height = float(colour.mean())
    even = brightness[lowest].std() < 0.3 * margin and np.ptp(colour) < 0.06 * height
    # With few bands, even tissue can look grey by chance.
    plausible = even and height < 4 * len(colour) * sigma
    return height if plausible and not _is_speckled(pixels[lowest]) else 0.0


def _is_envelope_noise(pixels: np.ndarray, sigma: float) -> bool:
    """Such noise often comes near zero, and varies in each band by itself.

    ``pixels`` is ``[patch, band, pixel of patch]``.
    """
    if len(pixels) < 10:  # too few to tell, so there is little to lose
        return True
    return bool((pixels < sigma / 2).mean() > 0.015 and not _is_speckled(pixels))


def _is_speckled(pixels: np.ndarray) -> bool:
    """Whether the bands rise and fall together from pixel to pixel."""
    rising = pixels[..., 1:] > pixels[..., :-1]
    return pixels.shape[1] > 1 and bool((rising[:, 1:] == rising[:, :-1]).mean() > 0.7)


def some_bands(values: np.ndarray, most: int = _MOST_BANDS) -> np.ndarray:
    """Up to ``most``, evenly spread, where more would cost time and tell the same."""
    return values[:: -(-len(values) // most)]


def _patch_pairs(frame: np.ndarray, count: int) -> np.ndarray:
    """Pairs of 3 x 3 patches at repeatable places: ``[pixel of patch, side, band, pair]``."""
    frame, (rows, columns) = some_bands(frame), frame.shape[1:]
    pixels = rows * columns  # a small frame soon has no more to tell
    y, x = _patch_places(rows, columns, min(count, pixels // 2, max(pixels // 8, 256)))
    if frame[0].flags.c_contiguous:  # several times as fast
        places = y * columns + x
        return np.stack([band.take(places) for band in frame], axis=2)
    return np.moveaxis(frame[:, y, x], 0, 2)


@functools.lru_cache(maxsize=16)
def _patch_places(rows: int, columns: int, count: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    places = []
    for size, offsets in zip((rows, columns), np.divmod(np.arange(9), 3), strict=True):
        distance = min(_PAIR_DISTANCE, size // 2)
        corners = rng.integers(max(size - distance - 2, 1), size=count) + np.c_[[0, distance]]
        places.append(np.minimum(corners + offsets[:, None, None], size - 1))
    return places


def _unexplained(differences: np.ndarray) -> float:
    """The bands' typical noise, from differences of two pixels, by regression on other bands."""
    scale = np.abs(differences).max()
    if scale == 0:
        return 0.0
    unit = differences / scale
    covariance = unit @ unit.T
    precision = np.linalg.inv(covariance + 1e-13 * covariance.trace() * np.eye(len(unit)))
    residuals = precision @ unit / precision.diagonal()[:, None]
    bands, pairs = unit.shape
    medians = np.sort(np.abs(residuals))[:, pairs // 2]  # several times as fast as np.median
    sigmas = _MAD_TO_SIGMA * medians * np.sqrt(pairs / (pairs - bands))
    return float(scale * np.sqrt(np.mean(sigmas**2) / 2))
