"""Finding the skin in each frame of a block: as a line under the probe, or as a body's outline."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pa_unmix.errors import InputError
from pa_unmix.jit import for_kernels
from pa_unmix.masking.noise import some_bands
from pa_unmix.optics import tracing

# A line or an outline for each frame. Where all are lines, they may be one array.
Surfaces = np.ndarray | Sequence[np.ndarray]

_BANDS = 4  # at most this many are summed: more would cost time, and find the same skin
_THUMBNAIL = 128  # pixels along the longer side, at least, in which a body is outlined
_CORNERS = 96  # of an outline, at most


def lines(block: np.ndarray) -> np.ndarray:
    """The first row of tissue in each column, as ``(frames, x)``.

    Rows are fractional. They are 0 where no skin shows, as when the tissue fills the frame.
    """
    return _trace(block)[0]


def outlines(block: np.ndarray) -> Surfaces:
    """The closed outline of a body in a bath, as ``(points, 2)`` rows and columns."""
    found = []
    for frame in block.swapaxes(0, 1):
        image, step, clipped = _thumbnail(frame)
        if (body := _body(image, clipped, in_bath_only=False)) is None:
            raise InputError(
                "No closed body shows in the image. Draw its outline, or use a skin line."
            )
        found.append(_outline(body, step))
    return found


def find(block: np.ndarray) -> Surfaces:
    """An outline for a body whose skin is lit all round, and otherwise a line."""
    rows, traced, enclosed = _trace(block)
    if not enclosed.any():
        return rows
    found = list(rows)
    for frame in np.flatnonzero(enclosed):
        image, step, clipped = _thumbnail(block[:, frame])
        body = _body(image, clipped, in_bath_only=not traced[frame])
        if body is not None and _is_lit_all_round(image, body):
            found[frame] = _outline(body, step)
    return found


def _trace(block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows = np.zeros((block.shape[1], block.shape[3]))
    traced, enclosed = np.empty((2, len(rows)), bool)
    tracing.trace(for_kernels(some_bands(block, _BANDS)), rows, traced, enclosed)
    return rows, traced, enclosed


def _thumbnail(frame: np.ndarray) -> tuple[np.ndarray, int, bool]:
    """The band sum in squares of some pixels, their side, and whether negatives were clipped."""
    from pa_unmix.masking.bath import is_clipped

    frame = some_bands(frame, _BANDS)
    step = max(1, min(max(frame.shape[1:]) // _THUMBNAIL, *frame.shape[1:]))
    rows, columns = (size // step for size in frame.shape[1:])
    with np.errstate(invalid="ignore", over="ignore"):
        image = frame[:, : rows * step, : columns * step].sum(axis=0, dtype=np.float32)
    image[~np.isfinite(image)] = 0
    image = image.reshape(rows, step, -1).sum(axis=1)
    image = np.einsum("yxs->yx", image.reshape(rows, columns, step))
    return image, step, is_clipped(frame[:, ::step, ::step])


def _body(image: np.ndarray, clipped: bool, *, in_bath_only: bool) -> np.ndarray | None:
    """The largest bright region, if it lies within the frame and has some bulk."""
    from scipy import ndimage
    from skimage.filters import threshold_otsu

    from pa_unmix.masking.bath import bath_level, largest_region

    if min(image.shape) < 16 or image.min() == image.max():
        return None
    smooth = ndimage.uniform_filter(image, 3)
    if (level := bath_level(smooth, clipped=clipped)) is not None:
        # This level is just above the water's, so smoothing has widened the body.
        body = ndimage.minimum_filter(largest_region(smooth > level), 3)
    elif in_bath_only:
        return None
    else:
        level = threshold_otsu(np.minimum(smooth, np.quantile(smooth, 0.98)))
        body = largest_region(smooth > level)
    border = np.concatenate([body[0], body[-1], body[:, 0], body[:, -1]])
    return None if body.mean() < 0.04 or border.mean() > 0.08 else body


def _outline(body: np.ndarray, step: int) -> np.ndarray:
    from contourpy import contour_generator
    from scipy import ndimage

    rounded = ndimage.gaussian_filter(body.astype(np.float32), max(body.shape) / 150)
    contours: Any = contour_generator(z=np.pad(rounded, 1)).lines(min(0.5, rounded.max() / 2))
    contour = max(contours, key=len)[:, ::-1] - 1
    corners = contour[np.linspace(0, len(contour) - 1, min(len(contour), _CORNERS), dtype=int)]
    return (corners + 0.5) * step - 0.5


def _is_lit_all_round(image: np.ndarray, body: np.ndarray) -> bool:
    """Under a probe, the signal fades with depth. In a ring, the far side is about as bright."""
    rows = np.flatnonzero(body.any(axis=1))
    if len(rows) < max(8, body.any(axis=0).sum() / 2.5):
        return False
    quarters = rows[: len(rows) // 4], rows[-(len(rows) // 4) :]
    near, far = (image[quarter][body[quarter]].mean() for quarter in quarters)
    return bool(far > 0.5 * near)
