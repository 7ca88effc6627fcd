"""From a user's description of the lit surface to that of each frame, in pixels."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pa_unmix.errors import InputError
from pa_unmix.frames import Output, Step, map_frames
from pa_unmix.optics import skin
from pa_unmix.optics.depth import required_pixel_size
from pa_unmix.optics.skin import Surfaces
from pa_unmix.outline import from_pixels, to_pixels
from pa_unmix.stack import image_dims, spacing

FINDERS = {"auto": skin.find, "image": skin.lines, "outline": skin.outlines}


class Surface(NamedTuple):
    """One for all frames, or a way to find each frame's, or neither if lines come with them."""

    fixed: np.ndarray | None = None
    find: Callable[[np.ndarray], Surfaces] | None = None

    @property
    def is_outline(self) -> bool:
        return self.find is skin.outlines or np.ndim(self.fixed) == 2  # type: ignore[arg-type]

    def of(self, block: np.ndarray, lines: np.ndarray | None) -> Surfaces:
        """That of each frame of a block. ``lines`` is the companion that `resolve` gave."""
        if self.fixed is not None:
            return np.broadcast_to(self.fixed, (block.shape[1], *self.fixed.shape))
        if self.find is not None:
            return self.find(block)
        assert lines is not None
        rows = lines[:, 0]
        return rows if np.isfinite(rows).all() else [_bridged(line) for line in rows]


def resolve(
    surface: Any, stack: xr.DataArray, *, from_above: bool = False
) -> tuple[Surface, xr.DataArray | None]:
    """A user's surface, and its lines if they are given frame by frame, for a `Step`'s companion.

    If the light is known to come ``from_above``, no outline is sought unasked.
    """
    if surface is None or isinstance(surface, str):
        if (find := FINDERS.get(surface or "auto")) is None:
            raise InputError(f"The surface {surface!r} is none of {', '.join(FINDERS)}.")
        return Surface(find=skin.lines if from_above and find is skin.find else find), None
    if isinstance(surface, xr.DataArray) and {"t", "z"} & set(surface.dims):
        if "y" in surface.dims or any(stack.sizes.get(d) != n for d, n in surface.sizes.items()):
            raise InputError(f"The surface is {dict(surface.sizes)}, which the scan is not.")
        lines = xr.DataArray(surface.variable)
        return Surface(), lines.compute() if stack.chunks is None else lines
    values = np.asarray(surface, dtype=float)
    height, width = stack.sizes["y"], stack.sizes["x"]
    if values.ndim == 2 and values.shape[1] == 2 and len(values) > 1 and np.isfinite(values).all():
        fixed = _drawn(to_pixels(values, stack), width)
    elif values.shape in ((), (width,)):
        fixed = _bridged(np.broadcast_to(values, width))
    else:
        raise InputError(
            f"The surface must be a row number, a row for each of the {width} columns, "
            f"or two or more points (y, x) in mm; got shape {values.shape}."
        )
    if fixed.ndim == 1 and fixed.min() > height - 1:
        raise InputError(f"The surface lies below the image, which has {height} rows.")
    return Surface(fixed), None


def _bridged(line: np.ndarray) -> np.ndarray:
    known = np.flatnonzero(np.isfinite(line))
    if not known.size:
        raise InputError("The surface has no finite row in a frame. Give at least one.")
    return np.interp(np.arange(len(line)), known, line[known])


def is_closed(points: np.ndarray) -> bool:
    return len(points) > 3 and bool(np.allclose(points[0], points[-1]))


def _drawn(points: np.ndarray, width: int) -> np.ndarray:
    if is_closed(points):
        return points
    rows, columns = (points if points[0, 1] <= points[-1, 1] else points[::-1]).T
    span = np.ptp(columns)
    if span == 0 or np.max(np.maximum.accumulate(columns) - columns) > span / 4:
        raise InputError(
            "A skin line runs across the image, and this one turns back. "
            "For an outline that is lit from all sides, end on the first point."
        )
    return np.interp(np.arange(width), np.maximum.accumulate(columns), rows)


def as_points(surface: np.ndarray, stack: xr.DataArray) -> np.ndarray:
    """A surface in pixels as ``(points, 2)``, y and x in the stack's coordinates."""
    if surface.ndim == 1:
        surface = np.column_stack([surface, np.arange(len(surface))])
    return from_pixels(surface, stack)


def skin_from_ultrasound(ultrasound: xr.DataArray, stack: xr.DataArray) -> xr.DataArray:
    """The skin's row in each column and frame of ``stack``, found on the ultrasound's own grid."""
    if not {"y", "x"} <= set(ultrasound.indexes):
        raise InputError("The ultrasound has no pixel size, so it cannot be laid on the scan.")
    height = math.copysign(required_pixel_size(stack)[0], spacing(stack, "y") or 1)
    for dim in {"t", "z"} & set(ultrasound.dims):
        if ultrasound.sizes[dim] == 1:
            ultrasound = ultrasound.isel({dim: 0}, drop=True)
        elif ultrasound.sizes[dim] != stack.sizes.get(dim):
            ultrasound = _nearest_frames(ultrasound, stack, dim)
    if "wavelength" not in ultrasound.dims:
        ultrasound = ultrasound.expand_dims("wavelength")
    ultrasound = ultrasound.transpose("wavelength", *image_dims(ultrasound))
    rows = map_frames(Step(_repeat_lines), ultrasound, Output())[0].isel(y=0, drop=True)
    depth_mm = float(ultrasound["y"][0]) + rows * (spacing(ultrasound, "y") or 0)
    nearest = ultrasound.indexes["x"].get_indexer(stack.indexes["x"], method="nearest")
    placed = (depth_mm.variable.isel(x=nearest) - float(stack["y"][0])) / height
    return xr.DataArray(placed)


def _nearest_frames(ultrasound: xr.DataArray, stack: xr.DataArray, dim: str) -> xr.DataArray:
    if dim not in ultrasound.indexes or dim not in stack.coords:
        raise InputError(
            f"The ultrasound has {ultrasound.sizes[dim]} frames along {dim} and the scan has "
            f"{stack.sizes.get(dim, 1)}, so they cannot be paired. Find the skin in the image."
        )
    return ultrasound.sel({dim: stack[dim].values}, method="nearest")


def _repeat_lines(block: np.ndarray, out: np.ndarray) -> None:
    out[:] = skin.lines(block)[:, None]
