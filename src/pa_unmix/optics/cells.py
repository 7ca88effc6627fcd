"""The cells on which light is solved: an image's pixels, pooled, and margins around them.

The tissue continues past the image's sides and bottom, in cells that grow with distance.
"""

import math

import numpy as np
from scipy import sparse

from pa_unmix.frames import in_threads

CELL_MM = 0.1  # finer pixels are pooled: diffuse light has no detail at that scale
MAX_CELLS = 160  # along each side of the image
MARGIN_MM = 40.0
MARGIN_GROWTH = 1.4


class Grid:
    """Cells for an image of ``shape``, with ``above_mm`` of tissue above it.

    All images here are ``(bands, rows, columns)``.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        pixel_mm: float | tuple[float, float],
        cell_mm: float = CELL_MM,
        above_mm: float = 0.0,
    ) -> None:
        height, width = np.broadcast_to(pixel_mm, 2)
        self._shape = shape
        self._rows = _Axis(shape[0], height, cell_mm, above_mm)
        self._columns = _Axis(shape[1], width, cell_mm, None)
        self.heights, self.widths = self._rows.widths[:, None], self._columns.widths[None, :]

    def under(self, line: np.ndarray) -> np.ndarray:
        """Which cells lie under a line, given as a row for each column of pixels."""
        rows = np.interp(self._columns.places, np.arange(len(line)), line)
        return self._rows.places[:, None] > rows - 0.5 - 1e-6

    def within(self, body: np.ndarray) -> np.ndarray:
        """Which cells lie mostly within a body, given as ``(y, x)`` booleans."""
        return np.pad(self.pool(body[None])[0] >= 0.5, (self._rows.padding, self._columns.padding))

    def pool(self, pixels: np.ndarray) -> np.ndarray:
        """The mean of the pixels in each cell of the image."""
        rows, columns = self._rows.pooling, self._columns.pooling
        return np.array([(columns @ (rows @ band).T).T for band in pixels], float)

    def largest(self, pixels: np.ndarray) -> np.ndarray:
        """The largest of the pixels in each cell of the image."""
        rows = [part.max(axis=1) for part in np.split(pixels, self._rows.starts[1:], axis=1)]
        return np.maximum.reduceat(np.stack(rows, axis=1), self._columns.starts, axis=2)

    def extend(self, pooled: np.ndarray) -> np.ndarray:
        """Values for all cells, from a result of `pool` or from a number for each band.

        Layers continue into the margins, but a vessel that the image's edge cuts does not.
        """
        shape = len(pooled), self.heights.size, self.widths.size
        if pooled.ndim == 1:
            return np.broadcast_to(pooled[:, None, None], shape)
        layers = np.pad(np.median(pooled, axis=2), [(0, 0), self._rows.padding], "edge")
        cells = np.repeat(layers[..., None], shape[2], axis=2)
        self.in_image(cells)[:] = pooled
        return cells

    def in_image(self, cells: np.ndarray) -> np.ndarray:
        """All cells without the margins, to match `pool`."""
        return cells[:, self._rows.image, self._columns.image]

    def spread(self, cells: np.ndarray) -> np.ndarray:
        """Positive values of all cells at the image's pixels, by interpolating their logarithm."""
        pixels = np.empty((len(cells), *self._shape), np.float32)

        def spread_band(band: int) -> None:
            across = (self._columns.spreading @ np.log(cells[band].T, dtype=np.float32)).T
            np.exp(self._rows.spreading @ across, out=pixels[band])

        in_threads(spread_band, range(len(cells)))
        return pixels


class _Axis:
    """``before_mm=None`` puts a margin before the image as well as after it."""

    def __init__(self, pixels: int, pixel_mm: float, cell_mm: float, before_mm: float | None):
        step = max(1, int(cell_mm / pixel_mm + 1e-6), math.ceil(pixels / MAX_CELLS))
        each = np.arange(pixels)
        self.starts, counts = each[::step], np.bincount(each // step)
        shares = (1 / counts[each // step]).astype(np.float32)
        self.pooling = sparse.csr_array((shares, (each // step, each)))

        rings = math.log1p(MARGIN_MM * (MARGIN_GROWTH - 1) / (step * pixel_mm))
        rings = max(1, math.ceil(rings / math.log(MARGIN_GROWTH)))
        margin = step * pixel_mm * MARGIN_GROWTH ** np.arange(rings)
        if before_mm is None:
            before = margin[::-1]
        else:
            cells = min(math.ceil(before_mm / (step * pixel_mm)), MAX_CELLS)
            before = np.full(cells, before_mm / max(cells, 1))
        self.padding = len(before), len(margin)
        self.image = slice(len(before), -len(margin))
        self.widths = np.concatenate([before, counts * pixel_mm, margin])

        centres = np.cumsum(self.widths) - self.widths / 2 - before.sum()
        self.places = centres / pixel_mm - 0.5  # of the cells, in pixels
        place = np.interp(each, self.places, np.arange(len(centres)))
        lower, share = place.astype(int), (place % 1).astype(np.float32)
        self.spreading = sparse.csr_array(
            (np.r_[1 - share, share], (np.r_[each, each], np.r_[lower, lower + 1])),
            (pixels, len(centres)),
        )
