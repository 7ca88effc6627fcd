"""Finding the skin in an image: as a line under the probe, or as the outline of a body."""

import numpy as np

from pa_unmix.jit import for_kernels
from pa_unmix.optics import tracing


def skin_line(frame: np.ndarray) -> np.ndarray:
    """The first row of tissue in each column of an image, or of a frame ``(bands, y, x)``.

    Rows are fractional. They are 0 where no skin shows, as when the tissue fills the frame.
    """
    return _trace(frame)[0]


def body_outline(frame: np.ndarray) -> np.ndarray | None:
    """The closed outline of a body in a bath, as ``(points, 2)`` rows and columns, if one shows."""
    body = _body(_brightness(frame))
    return None if body is None else _outline(body)


def skin(frame: np.ndarray) -> np.ndarray:
    """`body_outline` for a body whose skin is lit all round, and otherwise `skin_line`."""
    line, found, enclosed = _trace(frame)
    if enclosed:
        image = _brightness(frame)
        body = _body(image, in_bath_only=not found)
        if body is not None and _is_lit_all_round(image, body):
            return _outline(body)
    return line


def _trace(frame: np.ndarray) -> tuple[np.ndarray, bool, bool]:
    line = np.zeros(frame.shape[-1])
    found, enclosed = tracing.trace(for_kernels(frame[None] if frame.ndim == 2 else frame), line)
    return line, found, enclosed


def _brightness(frame: np.ndarray) -> np.ndarray:
    image = frame.astype(np.float32) if frame.ndim == 2 else frame.sum(axis=0, dtype=np.float32)
    return np.nan_to_num(image, copy=False, posinf=0, neginf=0)


def _body(image: np.ndarray, in_bath_only: bool = False) -> np.ndarray | None:
    """The largest bright region, if it lies within the frame and has some bulk."""
    from scipy import ndimage
    from skimage.filters import threshold_otsu

    from pa_unmix.masking.bath import bath_level

    if min(image.shape) < 16 or image.min() == image.max():
        return None
    reach = max(image.shape) // 200 or 1
    smooth = ndimage.uniform_filter(image, 1 + 2 * reach)
    if (level := bath_level(smooth, clipped=False)) is not None:
        # This level is just above the water's, so smoothing has widened the body.
        bright = ndimage.minimum_filter(ndimage.binary_fill_holes(smooth > level), 1 + 2 * reach)
    elif in_bath_only:
        return None
    else:
        level = threshold_otsu(np.minimum(smooth, np.quantile(smooth, 0.98)))
        bright = ndimage.binary_fill_holes(smooth > level)
    labels, count = ndimage.label(bright)
    if count == 0:
        return None
    body = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    border = np.concatenate([body[0], body[-1], body[:, 0], body[:, -1]])
    return None if body.mean() < 0.04 or border.mean() > 0.08 else body


def _outline(body: np.ndarray) -> np.ndarray:
    from scipy import ndimage
    from skimage.measure import approximate_polygon, find_contours

    rounded = ndimage.gaussian_filter(body.astype(np.float32), max(body.shape) / 150)
    contours = find_contours(np.pad(rounded, 1), min(0.5, rounded.max() / 2))
    return approximate_polygon(max(contours, key=len) - 1, 0.3)


def _is_lit_all_round(image: np.ndarray, body: np.ndarray) -> bool:
    """Under a probe, the signal fades with depth. In a ring, the far side is about as bright."""
    rows = np.flatnonzero(body.any(axis=1))
    if len(rows) < max(8, body.any(axis=0).sum() / 2.5):
        return False
    quarters = rows[: len(rows) // 4], rows[-(len(rows) // 4) :]
    near, far = (image[quarter][body[quarter]].mean() for quarter in quarters)
    return bool(far > 0.5 * near)
