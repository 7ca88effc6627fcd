"""The diffusion model with the image's own absorption in it.

A corrected image is proportional to absorption, and one known value fixes the scale. That
absorption gives a better fluence, which gives a better image, and so on until it settles.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pa_unmix.errors import InputError
from pa_unmix.frames import in_threads
from pa_unmix.optics.cells import Grid
from pa_unmix.optics.diffusion import Medium
from pa_unmix.progress import report

TOLERANCE = 0.005  # the largest relative change of fluence that counts as settled
MAX_ROUNDS = 40
UNDAMPED_ROUNDS = 12  # what has not settled by then is swinging, and moves by half steps
SIGNIFICANT = 4.0  # standard deviations of noise
KNEE = 4.0  # absorption counts in full from this many times the background's
HEADROOM = 1.25  # noise may lift a cell this far above peak_mua


class Evidence(NamedTuple):
    """A frame on the grid's cells: its signal, and a value that noise can hardly have raised."""

    signal: np.ndarray
    at_least: np.ndarray


def weigh(frame: np.ndarray, grid: Grid, tissue: np.ndarray) -> Evidence:
    """Keep what stands out from noise: deep in the tissue, noise would pass for absorption."""
    frame = np.where(np.isfinite(frame) & tissue, frame, 0).astype(np.float32, copy=False)
    cells = grid.pool(frame)
    noise, smooth = _noise(cells), _smooth(cells)
    overall = math.sqrt(np.sum(noise**2)) / 3
    seen = (smooth.sum(axis=0) > SIGNIFICANT * overall) | (smooth > (SIGNIFICANT + 1) * noise / 3)

    # The peak is sought among the pixels, as a cell would dilute a thin vessel.
    lucky = math.sqrt(2 * math.log(frame.size / cells.size))  # the largest of a cell's draws
    pixel_noise = _noise(frame)

    def peaks(band: int) -> np.ndarray:
        pixels, sigma = frame[band : band + 1], pixel_noise[band]
        mean = _smooth(pixels)
        at_least = np.maximum(pixels - (SIGNIFICANT + 1) * sigma, mean - lucky * sigma / 3)
        return grid.largest(at_least * (mean > (SIGNIFICANT + 2) * sigma / 3))[0]

    return Evidence(np.where(seen, cells, 0), np.array(in_threads(peaks, range(len(frame)))))


def _smooth(frame: np.ndarray) -> np.ndarray:
    """The mean of 3 x 3 neighbours, which has a third of their noise."""
    return ndimage.uniform_filter(frame, (1, 3, 3), mode="nearest")


def _noise(frame: np.ndarray) -> np.ndarray:
    """Each band's standard deviation, from the differences between neighbours in a row."""
    steps = np.abs(np.diff(frame[:, :: max(1, frame[0].size // 2**15)], axis=2))
    varying = steps.any(axis=0)  # a blank background says nothing about noise
    if varying.sum() <= varying.size / 10:
        return np.zeros((len(frame), 1, 1), np.float32)
    return np.median(steps[:, varying], axis=1)[:, None, None] / (0.6745 * math.sqrt(2))


def scale_to_peak(evidence: Evidence, fluence: np.ndarray, peak_mua: np.ndarray) -> np.ndarray:
    """Absorption per unit of corrected signal, in each band; infinite if nothing shows.

    ``peak_mua`` is one value for the whole frame, or one for each band.
    """
    peaks = (evidence.at_least / fluence).max(axis=(1, 2))
    with np.errstate(divide="ignore"):
        return peak_mua / (peaks if peak_mua.ndim else np.full_like(peaks, peaks.max()))


def settle(
    evidence: Evidence,
    medium: Medium,
    fluence: np.ndarray,
    mua: np.ndarray,
    musp: np.ndarray,
    peak_mua: np.ndarray,
    known_scale: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """From the background's ``fluence`` to the settled one, and the scale of `scale_to_peak`.

    ``known_scale`` comes from the frame that holds the scan's peak. No frame needs a larger one.
    """
    background, ceiling = mua[:, None, None], np.maximum(peak_mua, mua)[:, None, None]
    for done in range(MAX_ROUNDS):
        report("Settling the fluence", done, MAX_ROUNDS)
        lit = medium.grid.in_image(fluence)
        scale = scale_to_peak(evidence, lit, peak_mua)
        if known_scale is not None:
            scale = np.minimum(scale, known_scale)
        absorption = np.nan_to_num(scale, posinf=0)[:, None, None] * evidence.signal / lit
        absorption = _above_background(absorption, background, ceiling)
        last, fluence = fluence, medium.solve(absorption, musp)
        change = np.abs(np.log(medium.grid.in_image(fluence) / lit))
        if change.max(where=evidence.signal > 0, initial=0) < TOLERANCE:
            return fluence, scale
        if done >= UNDAMPED_ROUNDS:
            fluence = np.sqrt(fluence) * np.sqrt(last)
    raise InputError(
        f"The fluence has not settled after {MAX_ROUNDS} rounds, so the image does not fit these "
        "optics. Check peak_mua, mua and musp, or leave peak_mua out."
    )


def _above_background(
    absorption: np.ndarray, background: np.ndarray, ceiling: np.ndarray
) -> np.ndarray:
    """Feed back only what stands clear of the background, whose absorption is known.

    Otherwise a small error of scale darkens the whole background, which brightens the deep image,
    which darkens the background further.
    """
    apparent = np.maximum(np.median(absorption, axis=(1, 2), keepdims=True), background)
    knee = np.minimum(KNEE * apparent, background + (ceiling - background) / 3)
    ramp = np.minimum(absorption, 2 * absorption - knee)
    return np.clip(ramp, background, HEADROOM * ceiling)
