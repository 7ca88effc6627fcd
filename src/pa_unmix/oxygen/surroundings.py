"""What the skin, the tissue above and the tissue nearby say about the light at a pixel.

All of it varies slowly, so it is gathered on a coarse grid of cells.
"""

from typing import NamedTuple

import numpy as np

from pa_unmix.jit import kernel
from pa_unmix.oxygen.pooling import REACH

CELL_MM, SKIN_MM = 0.8, 0.3
TYPICAL_PIXEL_MM = 0.1  # sizes the cells where the pixel size is not known; it gives no depth
SHAPE_COMPONENTS = 5
SIZE = 41  # values that describe a cell

# Sums over pixels hold their shape, then these, then their shape again, weighted by power.
_WEIGHT, _SIGN, _LOG_LEVEL, _COUNT, _BRIGHT = range(SHAPE_COMPONENTS, SHAPE_COMPONENTS + 5)
_SUMS = _BRIGHT + SHAPE_COMPONENTS
_SMALLEST_CELL = 6
_FAINTEST = 1e-5  # of the brightest pixel: anything darker counts as this


class Surroundings(NamedTuple):
    values: np.ndarray  # (cell rows, cell columns, SIZE)
    level: np.ndarray  # the typical brightness around each cell
    cell: tuple[int, int]  # in pixels


def survey(
    planes: np.ndarray,
    depth: np.ndarray,
    stated: bool,
    pixel_mm: tuple[float, float] | None,
    shape: np.ndarray,
) -> Surroundings:
    """Describe each cell of a pooled frame.

    ``depth`` is each pixel's, in mm, at `TYPICAL_PIXEL_MM` if ``pixel_mm`` is unknown. It is
    certain only if the user ``stated`` the surface. ``shape`` turns the leading components into
    values that mean the same for every set of bands.
    """
    pixel = pixel_mm or (TYPICAL_PIXEL_MM, TYPICAL_PIXEL_MM)
    tall, wide = (max(_SMALLEST_CELL, round(CELL_MM / size)) for size in pixel)
    rows, columns = (
        np.arange(0, n, step) for n, step in zip(depth.shape, (tall, wide), strict=True)
    )
    cells = np.zeros((len(rows), len(columns), _SUMS))
    skin = np.zeros(_SUMS)
    _gather(planes, depth, max(SKIN_MM, pixel[0]) - 1e-3, tall, wide, cells, skin)

    middles = np.minimum(rows + tall // 2, len(depth) - 1)
    deep = depth[middles[:, None], np.minimum(columns + wide // 2, depth.shape[1] - 1)]
    layer = (np.maximum(deep, 0) / (tall * pixel[0])).astype(np.intp)
    layer -= layer.min()
    layers = np.zeros((layer.max() + 1, _SUMS))
    np.add.at(layers, layer[deep >= 0], cells[deep >= 0])

    nearby = _with_neighbours(cells)
    around = _means(nearby, shape)
    log_level = around[..., -1].copy()
    # A dim pixel beside something bright may be only its side lobe.
    wider = _with_neighbours(nearby)
    bright = wider[..., _BRIGHT:] / (wider[..., _BRIGHT, None] + _FAINTEST**2)
    glare = [(_log_rms(sums) - log_level) / 2 for sums in (cells, wider)]
    sign = cells[..., _SIGN] / np.maximum(cells[..., _COUNT], 1)
    parts = [around[..., :-1], np.clip(bright @ shape, -5, 5), np.stack([*glare, sign], axis=-1)]
    for sums, place in ((layers, layer), (layers.cumsum(axis=0), layer), (skin[None], 0 * layer)):
        part = _means(sums, shape)[place]
        part[..., -1] = (part[..., -1] - log_level) / 2 * (sums[place, _COUNT] > 0)
        parts.append(part)
    mm = np.clip(deep, 0, 25)[..., None] * (pixel_mm is not None)
    # The last tells these surroundings from none, which are all zeros.
    facts = [pixel_mm is not None, skin[_COUNT] > 0, stated, depth[0].min() < 0, True]
    parts += [mm / 5, np.sqrt(mm) / 2, np.broadcast_to(facts, (*deep.shape, len(facts)))]
    values = np.concatenate(parts, axis=-1, dtype=np.float32)
    return Surroundings(values, np.exp(log_level).astype(np.float32), (tall, wide))


def _with_neighbours(cells: np.ndarray) -> np.ndarray:
    padded = np.pad(cells, [(1, 1), (1, 1), (0, 0)])
    padded = padded[:-2] + padded[1:-1] + padded[2:]
    return padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]


def _log_rms(sums: np.ndarray) -> np.ndarray:
    return np.log(sums[..., _BRIGHT] / np.maximum(sums[..., _COUNT], 1) + _FAINTEST**2) / 2


def _means(sums: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """The spectral shape, how much of it stands above noise, the sign, and the log brightness."""
    means = sums / np.maximum(sums[..., _COUNT, None], 1)
    direction = means[..., :_WEIGHT] / (means[..., _WEIGHT, None] + 0.01)
    return np.concatenate([direction @ shape, means[..., _WEIGHT:_COUNT]], axis=-1)


@kernel
def _gather(
    planes: np.ndarray,
    depth: np.ndarray,
    skin_mm: float,
    tall: int,
    wide: int,
    cells: np.ndarray,
    skin: np.ndarray,
) -> None:
    """Sum a sample of each cell's pixels, and of the skin's."""
    rows, columns = depth.shape
    down, across = tall // 3, wide // 3
    for y in range(rows):
        for x in range(0, columns, across):
            if 0 <= depth[y, x] < skin_mm:
                _add(planes, y, x + REACH, skin)
        if y % down == 0:
            for x in range(y // down % 2 * across, columns, 2 * across):
                _add(planes, y, x + REACH, cells[y // tall, x // wide])


@kernel
def _add(planes: np.ndarray, y: int, x: int, sums: np.ndarray) -> None:
    """In the first shape all pixels above the noise count alike, so that vessels hide nothing."""
    variance = planes[y, -1, x]
    power = planes[y, 0, x] ** 2 + planes[y, 1, x] ** 2 + planes[y, 2, x] ** 2 + variance
    if np.isfinite(power):
        power += _FAINTEST**2
        weight = planes[y, 0, x] / (power + 100 * variance)
        for k in range(SHAPE_COMPONENTS):
            sums[k] += weight * planes[y, k, x]
            sums[_BRIGHT + k] += planes[y, 0, x] * planes[y, k, x]
        sums[_WEIGHT] += weight * planes[y, 0, x]
        sums[_SIGN] += planes[y, 0, x] / np.sqrt(power)
        sums[_LOG_LEVEL] += np.log(power) / 2
        sums[_COUNT] += 1
