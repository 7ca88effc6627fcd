"""The diffusion model of one scan: its optics and its beam, applied frame by frame."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pa_unmix.optics import feedback
from pa_unmix.optics.cells import Grid
from pa_unmix.optics.depth import depth_map
from pa_unmix.optics.diffusion import Beam, Medium


class Lighting(NamedTuple):
    """``peak_mua`` is one value for all bands, or one for each. Surfaces are in pixels."""

    shape: tuple[int, ...]
    pixel_mm: tuple[float, float]
    mua: np.ndarray
    musp: np.ndarray
    beam: Beam
    max_gain: float
    peak_mua: np.ndarray | None
    scale: np.ndarray | None = None

    def gain(self, surface: np.ndarray, frame: np.ndarray | None = None) -> np.ndarray:
        """The inverse of the fluence, which broadcasts against a frame. Feedback needs that frame.

        Past the cap, a pixel's bands are all scaled down alike.
        """
        flat = surface.ndim == 1 and np.ptp(surface) == 0
        if flat and self.beam.width_mm is None and frame is None and self.shape[1] > 1:
            return self._replace(shape=(self.shape[0], 1)).gain(surface[:1])  # columns are alike
        medium = self._medium(surface)
        fluence = self._background(medium)
        if frame is not None:
            fluence = self._settle(self._weigh(frame, surface, medium), medium)[0]
        held_back = np.minimum(fluence.min(axis=0) * np.float32(self.max_gain), 1)
        return medium.grid.spread(held_back / fluence)

    def calibrated(self, frames: Sequence[np.ndarray], surfaces: Sequence[np.ndarray]) -> Self:
        """With the scale of the frame that absorbs most, to judge by the background's light."""
        assert self.peak_mua is not None
        candidates = []
        for frame, surface in zip(frames, surfaces, strict=True):
            medium = self._medium(surface)
            evidence = self._weigh(frame, surface, medium)
            lit = medium.grid.in_image(self._background(medium))
            scale = feedback.scale_to_peak(evidence, lit, self.peak_mua)
            candidates.append((scale.min(), evidence, medium))
        _, evidence, medium = min(candidates, key=lambda candidate: candidate[0])
        return self._replace(scale=self._settle(evidence, medium)[1])

    def _medium(self, surface: np.ndarray) -> Medium:
        if surface.ndim == 2:
            grid = _grid(self.shape, self.pixel_mm, 0)
            return _medium(grid, grid.within(self._tissue(surface)).tobytes(), None)
        # Tissue between a surface above the image and row 0 is not seen, but it dims the light.
        grid = _grid(self.shape, self.pixel_mm, max(0, math.ceil(-surface.min() - 0.5)))
        return _medium(grid, grid.under(surface).tobytes(), self.beam)

    def _tissue(self, surface: np.ndarray) -> np.ndarray:
        return depth_map(surface, self.shape, self.pixel_mm) > -self.pixel_mm[0] / 2

    def _background(self, medium: Medium) -> np.ndarray:
        return _uniform(medium, tuple(self.mua), tuple(self.musp))

    def _weigh(self, frame: np.ndarray, surface: np.ndarray, medium: Medium) -> feedback.Evidence:
        return feedback.weigh(frame, medium.grid, self._tissue(surface))

    def _settle(self, evidence: feedback.Evidence, medium: Medium) -> tuple[np.ndarray, np.ndarray]:
        assert self.peak_mua is not None
        optics = self.mua, self.musp, self.peak_mua
        return feedback.settle(evidence, medium, self._background(medium), *optics, self.scale)


# Frames whose surfaces cover the same cells share their light, across blocks and calls too.


@functools.lru_cache(maxsize=8)
def _grid(shape: tuple[int, ...], pixel_mm: tuple[float, float], rows_above: int) -> Grid:
    return Grid(shape, pixel_mm, above_mm=rows_above * pixel_mm[0])


@functools.lru_cache(maxsize=8)
def _medium(grid: Grid, inside: bytes, beam: Beam | None) -> Medium:
    return Medium(grid, np.frombuffer(inside, bool).reshape(grid.heights.size, -1), beam)


@functools.lru_cache(maxsize=8)
def _uniform(medium: Medium, mua: tuple[float, ...], musp: tuple[float, ...]) -> np.ndarray:
    """Bands with the same optics are solved once."""
    distinct, which = np.unique([mua, musp], axis=1, return_inverse=True)
    return medium.solve(*distinct)[which]
