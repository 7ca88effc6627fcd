"""A body in a water bath, where the reconstruction's artefacts stand far above the noise."""

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from pa_unmix.masking.kernels import fill_holes
from pa_unmix.sampling import quantile

_BORDER = 0.04  # of the frame's side


def is_clipped(frame: np.ndarray) -> bool:
    """Whether a frame's negatives were set to zero. Padding is zero in all bands at once."""
    if frame.min() != 0:
        return False
    zero = frame == 0
    return bool((zero.any(axis=0) & ~zero.all(axis=0)).mean() > 0.003)


def bath_level(image: np.ndarray, *, clipped: bool) -> float | None:
    """A level between the water's artefacts and the body, or ``None`` if this is no bath."""
    zero = 1e-9 * image.max()  # smoothing leaves zeros only nearly so
    if min(image.shape) < 16 or zero <= 0 or not (clipped or image.min() < -zero):
        return None
    # One very bright vessel should not make a class of its own.
    otsu = float(threshold_otsu(np.minimum(image, quantile(image, 0.98))))
    body = largest_region(image > otsu)
    border = _rim(clipped | (np.abs(image) > zero))  # other zeros are padding
    touching, share = body[border].mean(), body.mean()
    # Only a bulky body may be cut by the frame: under a probe, bright skin reaches both sides.
    cut = touching > 0.08
    if touching > 0.5 or (cut and clipped) or share < (0.35 if cut else 0.05):
        return None

    # Around a bright organ there is dim tissue, whose signal stays positive. Water has none of
    # its own: its artefacts swing about zero.
    water = image[border & ~body]
    low, middle, high = (quantile(water, share) for share in (0.1, 0.5, 0.9 if cut else 0.97))
    swings = low <= zero and _flanked(body, image <= zero) if clipped else low < -0.2 * high
    return float(min((otsu + high) / 2, 2 * high - middle)) if swings else None


def largest_region(bright: np.ndarray) -> np.ndarray:
    """With its holes filled. It is empty if ``bright`` is."""
    fill_holes(bright[None])
    labels = ndimage.label(bright)[0]
    return labels == 1 + np.bincount(labels.ravel(), minlength=2)[1:].argmax()


def _flanked(body: np.ndarray, dark: np.ndarray) -> bool:
    """Whether darkness lies close to the body's deep half. Gel is dark too, but lies above."""
    near = ndimage.maximum_filter(body, 1 + 4 * _width(body)) & ~body
    near[: round(np.nonzero(body)[0].mean())] = False
    return bool(dark[near].sum() > 0.1 * near.sum())


def _width(image: np.ndarray) -> int:
    return max(1, round(_BORDER * min(image.shape)))


def _rim(seen: np.ndarray) -> np.ndarray:
    return seen & ~ndimage.minimum_filter(seen, 1 + 2 * _width(seen), mode="constant")
