"""Masks: a level fitted once for the scan, applied to each frame's mean over bands."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import xarray as xr

from pa_unmix.errors import InputError
from pa_unmix.frames import Output, Step, map_frames, sample_frames
from pa_unmix.jit import exact_float
from pa_unmix.masking.bath import bath_level, is_clipped
from pa_unmix.masking.kernels import above_when_smoothed, fill_holes
from pa_unmix.masking.noise import noise_levels, some_bands
from pa_unmix.stack import check_stack

MaskMethod = Literal["auto", "sobel", "otsu", "level", "none"]

SAMPLED_FRAMES = 5
_THUMBNAIL = 96  # pixels a side, at least, in which a bath is looked for


@dataclass(frozen=True)
class Threshold:
    """A fitted mask, and its frame kernel.

    ``level`` is a band mean in the signal's unit. With ``smooth`` it can be one for each row.
    """

    level: float | np.ndarray
    smooth: bool = False
    fill: bool = False

    def __call__(self, block: np.ndarray, out: np.ndarray) -> None:
        total = _band_sum(block)
        levels = np.full(total.shape[1], self.level * len(block), total.dtype)
        if self.smooth:
            above_when_smoothed(total, levels, out)
        else:
            np.greater(total, levels[0], out=out)
        if self.fill:
            fill_holes(out)
        out &= np.isfinite(total)
        if self.smooth:
            out &= total != 0

    def apply(self, stack: xr.DataArray) -> xr.DataArray:
        """The mask of a checked stack."""
        (mask,) = map_frames(Step(self, pointwise=not self.smooth), stack, Output(bool))
        mask.name = "mask"
        if np.isfinite(level := np.take(self.level, np.size(self.level) // 2)):
            mask.attrs["level"] = float(level)
        return mask


def foreground(
    stack: xr.DataArray, *, method: MaskMethod = "auto", level: float | None = None
) -> xr.DataArray:
    """The pixels that hold signal, as booleans over the stack's dims without ``wavelength``.

    Parameters
    ----------
    method
        ``"auto"`` keeps what stands above the noise, and drops the water around a body in a bath.
        ``"sobel"`` is the threshold of Dolet et al., ``"otsu"`` is Otsu's, ``"level"`` is yours,
        and ``"none"`` keeps every finite pixel.
    level
        The mean over bands that a pixel must exceed, in the signal's unit. The result's
        ``attrs["level"]`` holds the one that any method found, at the middle row.
    """
    stack = check_stack(stack)
    if level is not None and method == "auto":
        method = "level"
    return fit_threshold(stack, method, level).apply(stack)


def fit_threshold(
    stack: xr.DataArray, method: MaskMethod = "auto", level: float | None = None
) -> Threshold:
    """Find the level once, from at most `SAMPLED_FRAMES` frames of a checked stack."""
    if method not in get_args(MaskMethod):
        raise InputError(
            f"The mask method {method!r} is none of {', '.join(get_args(MaskMethod))}."
        )
    if method == "none":
        return Threshold(-np.inf)
    if method == "level":
        if level is None or not np.isfinite(level):
            raise InputError('The mask method "level" needs a level, in the signal\'s unit.')
        return Threshold(float(level))
    frames = sample_frames(stack, SAMPLED_FRAMES)
    if method == "auto":
        return _automatic(frames)
    means = np.stack([_band_mean(frame) for frame in frames])
    return Threshold(_sobel_level(means) if method == "sobel" else _otsu_level(means))


def _automatic(frames: list[np.ndarray]) -> Threshold:
    from scipy.ndimage import uniform_filter

    by_row = noise_levels(frames)
    noise = by_row.max()
    rows, columns = (max(1, size // _THUMBNAIL) for size in frames[0].shape[1:])
    baths = []
    for frame in frames:
        # Whole rows are summed faster than some of their pixels.
        image = uniform_filter(_band_mean(frame[:, ::rows])[:, ::columns], 3)
        if (image > noise).mean() > 0.01:
            clipped = is_clipped(some_bands(frame)[:, ::rows, ::columns])
            baths.append(bath_level(image, clipped=clipped))
    levels = [level for level in baths if level is not None]
    if 2 * len(levels) > len(baths) and (level := float(np.median(levels))) > 1.5 * noise:
        return Threshold(level, smooth=True, fill=True)
    return Threshold(by_row, smooth=True)


def _sobel_level(means: np.ndarray) -> float:
    """Twice the gradient's root mean square, which unlike the paper's Eq. 4 has no unit in it."""
    from scipy.ndimage import sobel

    squares = [sum((sobel(image, axis) / 8) ** 2 for axis in (0, 1)) for image in means]
    return float(2 * np.sqrt(np.mean(squares)))


def _otsu_level(means: np.ndarray) -> float:
    from skimage.filters import threshold_otsu

    return float(threshold_otsu(means.ravel()))


def _band_sum(block: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.ascontiguousarray(
            np.einsum("l...->...", block, dtype=exact_float(block), casting="same_kind")
        )


def _band_mean(frame: np.ndarray) -> np.ndarray:
    return np.nan_to_num(_band_sum(frame).astype(float), posinf=0, neginf=0) / len(frame)
