"""Spectra that the user picks from the image, at points or over regions."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pa_unmix.abundance.solver import check_solvable
from pa_unmix.endmembers.cloud import squared_norms
from pa_unmix.endmembers.purity import at_brightest
from pa_unmix.endmembers.scene import read_tiles, with_sources
from pa_unmix.endmembers.survey import survey
from pa_unmix.errors import InputError
from pa_unmix.frames import frame_count
from pa_unmix.jit import exact_float
from pa_unmix.spectra.likeness import spectral_angle
from pa_unmix.spectra.model import as_spectra, bands_of
from pa_unmix.stack import as_mask, check_stack, image_dims

_ALIKE_DEGREES = 1.0, 5.0  # bounds on how far a pixel may be from a picked spectrum, and be pure


class _Pick(NamedTuple):
    frame: tuple[int, ...]
    rows: np.ndarray  # of each of its pixels
    columns: np.ndarray
    centre: tuple[int, ...]


def pick_points(
    stack: xr.DataArray,
    points: ArrayLike,
    *,
    radius: float = 2,
    names: Sequence[str] | None = None,
    mask: Any = None,
    every_frame: bool = True,
) -> xr.DataArray:
    """The mean spectrum within ``radius`` pixels of each point, in its own frame.

    A point has a pixel index for each of the stack's dims after ``wavelength``. The spectra are
    scaled so that `fcls` saturates at no pixel inside ``mask``. Without ``every_frame`` only the
    points' frames are read, which is enough for the other methods.
    """
    stack = check_stack(stack)
    places = np.atleast_2d(np.asarray(points, dtype=float)).round()
    if places.size and places.shape[1:] != (stack.ndim - 1,):
        raise InputError(f"Give each point one index for each of {', '.join(image_dims(stack))}.")
    if not radius >= 0:
        raise InputError(f"The radius must be 0 or more pixels, not {radius!r}.")
    picks = []
    for place in places if places.size else ():
        *frame, y, x = _checked_index(place, stack, "point")
        rows, columns = (np.arange(size) for size in stack.shape[-2:])
        rows, columns = rows[abs(rows - y) <= radius], columns[abs(columns - x) <= radius]
        disc = np.nonzero((rows[:, None] - y) ** 2 + (columns - x) ** 2 <= radius**2)
        picks.append(_Pick(tuple(frame), rows[disc[0]], columns[disc[1]], (y, x)))
    return _pick(stack, picks, names, mask, every_frame)


def pick_regions(
    stack: xr.DataArray,
    regions: Sequence[ArrayLike],
    *,
    frame: Mapping[str, int] | Sequence[Mapping[str, int]] | None = None,
    names: Sequence[str] | None = None,
    mask: Any = None,
    every_frame: bool = True,
) -> xr.DataArray:
    """The mean spectrum of each boolean ``(y, x)`` region, scaled as by `pick_points`.

    ``frame`` gives the indices along ``t`` and ``z``: once, or for each region.
    """
    stack = check_stack(stack)
    outer = image_dims(stack)[:-2]
    frames = frame if isinstance(frame, Sequence) else [frame or {}] * len(regions)
    if len(frames) != len(regions) or any(dim not in own for own in frames for dim in outer):
        raise InputError(f"Say which frame each region is on, by its index in {', '.join(outer)}.")
    picks = []
    for region, own in zip(regions, frames, strict=True):
        inside = np.asarray(region, dtype=bool)
        if inside.shape != stack.shape[-2:]:
            raise InputError(f"A region is {inside.shape}, but a frame is {stack.shape[-2:]}.")
        pixels = np.argwhere(inside)
        if not len(pixels):
            raise InputError("A region holds no pixel. Draw it over the image.")
        y, x = pixels[((pixels - pixels.mean(axis=0)) ** 2).sum(axis=1).argmin()]
        index = _checked_index([*(own[dim] for dim in outer), y, x], stack, "region")
        picks.append(_Pick(index[:-2], pixels[:, 0], pixels[:, 1], index[-2:]))
    return _pick(stack, picks, names, mask, every_frame)


def _checked_index(place: Any, stack: xr.DataArray, what: str) -> tuple[int, ...]:
    if not all(0 <= at < size for at, size in zip(place, stack.shape[1:], strict=True)):
        where = ", ".join(f"{d} {at:g}" for d, at in zip(image_dims(stack), place, strict=True))
        raise InputError(f"The {what} at {where} is outside the scan. Move or remove it.")
    return tuple(map(int, place))


def _pick(
    stack: xr.DataArray,
    picks: Sequence[_Pick],
    names: Sequence[str] | None,
    mask: Any,
    every_frame: bool,
) -> xr.DataArray:
    if not picks:
        raise InputError("Nothing is picked. Add a point or a region.")
    frames = list(dict.fromkeys(pick.frame for pick in picks))
    mask = as_mask(mask, stack)
    tiles = read_tiles(stack, mask, [(*frame, ...) for frame in frames])
    images = [np.asarray(image, exact_float(image)) for image, _ in tiles]
    # NaN outside the mask, where no pixel counts as alike.
    norms = [
        np.where(inside, np.sqrt(squared_norms(image)), np.nan)
        for image, (_, inside) in zip(images, tiles, strict=True)
    ]
    numbers = [frames.index(pick.frame) for pick in picks]
    values = np.array(
        [_spectrum(images[n], norms[n], pick) for n, pick in zip(numbers, picks, strict=True)]
    )
    # Picks that cannot be unmixed yet, such as two of one absorber, can still be plotted.
    with contextlib.suppress(InputError):
        check_solvable(values, [""] * len(values))
        dims = ("wavelength", "y", "x")
        read = [
            (xr.DataArray(tile, dims=dims), xr.DataArray(own, dims=dims[1:])) for tile, own in tiles
        ]
        parts = [(stack, mask)] if every_frame and len(frames) < frame_count(stack) else read
        values *= max(survey(part, own, values).cover for part, own in parts)
    places = np.array([(*pick.frame, *pick.centre) for pick in picks]).T
    return with_sources(as_spectra(values, bands_of(stack), names), stack, places)


def _spectrum(image: np.ndarray, norms: np.ndarray, pick: _Pick) -> np.ndarray:
    """The pick's mean spectrum, as bright as the frame's brightest pixels of that shape."""
    own = image[:, pick.rows, pick.columns].astype(float)
    own = own[:, np.isfinite(own).all(axis=0)]
    if not own.sum(axis=1).any():
        raise InputError("A picked place has no signal: its pixels are zero or not finite.")
    spectrum = own.mean(axis=1)
    length = math.hypot(*spectrum)
    spread = np.clip(np.nanmedian(spectral_angle(own.T, spectrum)), *_ALIKE_DEGREES)
    along = np.einsum("l,lyx->yx", (spectrum / length).astype(image.dtype), image)
    alike = along > math.cos(math.radians(spread)) * norms
    return at_brightest(spectrum, length * np.r_[along[alike], length].astype(float))
