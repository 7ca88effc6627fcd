"""The lift that noise gives weak signal in an envelope (Rician bias), and its removal.

An envelope is ``|signal + complex noise|``. Where there is no signal it is Rayleigh distributed,
and the bands vary apart. Only a scan that shows such a background, or a mean of several, is
corrected.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from pa_unmix.frames import Output, Step, by_frames, map_frames, sample_frames
from pa_unmix.jit import exact_float, for_kernels
from pa_unmix.workflow.regions.kernels import remove_lift

_FRAMES = 5
_MOST_VALUES = 2**20  # of a frame that are looked at
_TILE = 8  # pixels a side: enough that the dimmest tiles are not dim by chance
_STRIPS = 8
_LEAST_ENVELOPE = 1.75  # times the noise: that of a signal 1.3 times the noise
_RAYLEIGH_MEAN = np.sqrt(np.pi / 2)
_RAYLEIGH_VARIANCE = 4 / np.pi - 1  # at a mean of 1
_RAYLEIGH_SKEW = (2 - 6 / np.pi) / _RAYLEIGH_VARIANCE**2  # third moment over squared variance


class _Background(NamedTuple):
    floor: np.ndarray  # each band's mean
    pulses: float  # about how many envelopes were averaged


def envelope_noise(stack: xr.DataArray) -> xr.DataArray | None:
    """The noise's deviation by band and row, or ``None`` if the scan shows no envelope's noise.

    It is that of one pulse, and ``attrs["pulses"]`` says about how many were averaged.
    """
    if len(stack) < 2 or min(stack.shape[-2:]) < _TILE or (sample_frames(stack, 1)[0][0] < 0).any():
        return None
    frames = sample_frames(stack, _FRAMES)
    tile_rows = stack.sizes["y"] // _TILE
    edges = _TILE * np.linspace(0, tile_rows, min(_STRIPS, tile_rows) + 1).astype(int)
    strips = [_tiles(frames, top, end) for top, end in itertools.pairwise(edges)]
    if any((tiles < 0).any() for tiles in strips):
        return None
    found = {n: own for n, tiles in enumerate(strips) if (own := _background(tiles))}
    if not found:
        return None

    # Bands differ in noise by their pulses' energies, and rows by the gain with depth.
    floors, pulses = map(np.array, zip(*found.values(), strict=True))
    colour = (floors / floors.mean(axis=1, keepdims=True)).mean(axis=0)
    gains = np.interp(range(len(strips)), list(found), floors.mean(axis=1) / _RAYLEIGH_MEAN)
    for number, tiles in enumerate(strips):
        if number not in found and len(tiles):  # the gain there may be lower than elsewhere
            most = _scatter(tiles / colour[:, None]) * np.sqrt(pulses.mean())
            gains[number] = min(gains[number], most)
    by_row = np.interp(np.arange(stack.sizes["y"]), (edges[:-1] + edges[1:] - 1) / 2, gains)
    attrs = {"pulses": float(pulses.mean())}
    return xr.DataArray(np.outer(colour, by_row), dims=("wavelength", "y"), attrs=attrs)


def least_envelope(noise: xr.DataArray, frames: int) -> np.ndarray:
    """For each row, the mean over bands and frames above which a pixel's lift can be removed."""
    by_chance = 1 + 3 * np.sqrt(_RAYLEIGH_VARIANCE / (frames * len(noise)))
    return noise.values.mean(axis=0) * max(_LEAST_ENVELOPE, _RAYLEIGH_MEAN * by_chance)


def without_lift(signal: xr.DataArray, measured: xr.DataArray, noise: xr.DataArray) -> xr.DataArray:
    """``signal``, which is the ``measured`` envelope times any gain, fit to be averaged. Lazy."""
    # The series' next term. In one pulse it would add more noise than it takes away bias.
    second = max(3 / 8 - 0.5 / noise.attrs["pulses"], 0.0)
    step = Step(
        functools.partial(_without_lift, second), (by_frames(measured), noise), pointwise=True
    )
    output = Output(exact_float(signal.data), signal["wavelength"])
    return map_frames(step, by_frames(signal), output)[0]


def _without_lift(
    second: float, signal: np.ndarray, measured: np.ndarray, noise: np.ndarray, out: np.ndarray
) -> None:
    remove_lift(
        for_kernels(signal, out.dtype), for_kernels(measured, out.dtype), noise, second, out
    )


def _tiles(frames: Sequence[np.ndarray], top: int, end: int) -> np.ndarray:
    """``(tile, band, pixel)``, without the tiles that hold padding or missing values."""
    bands, _, width = frames[0].shape
    shape = (bands, (end - top) // _TILE, _TILE, width // _TILE, _TILE)
    step = -(-frames[0].size // _MOST_VALUES)
    cut = [f[:, top:end, : width - width % _TILE].reshape(shape)[..., ::step, :] for f in frames]
    tiles = np.stack(cut).transpose(0, 2, 4, 1, 3, 5).reshape(-1, bands, _TILE**2).astype(float)
    return tiles[np.isfinite(tiles).all(axis=(1, 2)) & np.abs(tiles).max(axis=1).all(axis=1)]


def _background(tiles: np.ndarray) -> _Background | None:
    """The dimmest tiles, if they hold an envelope's noise and nothing else."""
    if not len(tiles):
        return None
    brightness = tiles.mean(axis=(1, 2))
    low = np.quantile(brightness, 0.03)
    dimmest = tiles[brightness <= low + 0.6 * tiles[brightness <= low].std(axis=2).mean()]
    floor = dimmest.mean(axis=(0, 2))
    # Clipped negatives leave zeros, where an envelope has next to none.
    if len(dimmest) < 2 or (dimmest == 0).mean() > 0.012 or not floor.all():
        return None
    noise = dimmest / floor[:, None] - 1
    variance = np.mean(noise**2)
    # Speckle is Rayleigh distributed too, but the bands share it.
    shared = np.mean(noise[:, 1:] * noise[:, :-1])
    if not shared < 0.1 * variance < 0.115 * _RAYLEIGH_VARIANCE:
        return None
    if variance > 0.85 * _RAYLEIGH_VARIANCE:
        return _Background(floor, 1)
    # A mean of envelopes is steadier, but keeps a skew that even tissue or an offset lacks.
    skews = (noise**3).mean(axis=(1, 2)) / variance**2
    sure = len(skews) >= 16 and skews.mean() > 4 * skews.std() / np.sqrt(len(skews))
    if sure and 0.75 < skews.mean() / _RAYLEIGH_SKEW < 1.6:
        return _Background(floor, _RAYLEIGH_VARIANCE / variance)
    return None


def _scatter(tiles: np.ndarray) -> float:
    """A bound on the noise: how far pixels stray in a direction that few spectra take."""
    variances = np.linalg.eigvalsh(np.cov(np.hstack(list(tiles))))
    return float(np.sqrt(max(variances[(len(variances) - 1) // 2], 0)))
