"""Each pixel's depth under a surface.

In pixels, a surface is a line, ``(columns,)`` rows, or a closed outline, ``(points, 2)``.
"""

import numpy as np
import xarray as xr

from pa_unmix.errors import InputError
from pa_unmix.jit import kernel
from pa_unmix.stack import spacing


def pixel_size(stack: xr.DataArray) -> tuple[float, float] | None:
    """A pixel's height and width in mm, if the scan has them."""
    height = spacing(stack, "y")
    width = spacing(stack, "x") if stack.sizes["x"] > 1 else height
    return (abs(height), abs(width)) if height and width else None


def required_pixel_size(stack: xr.DataArray) -> tuple[float, float]:
    if (size := pixel_size(stack)) is None:
        raise InputError(
            "Fluence correction needs depth in mm, and the scan has no pixel size. "
            "Set it, for example with as_stack(array, wavelengths, pixel_mm=0.1)."
        )
    return size


def depth_map(
    surface: np.ndarray, shape: tuple[int, ...], pixel_mm: tuple[float, float]
) -> np.ndarray:
    """Depth in mm, as float32 ``(y, x)``, and negative outside the tissue.

    It is measured straight down from a line, and to the nearest point of an outline.
    """
    if surface.ndim == 1:
        rows = np.arange(shape[0], dtype=np.float32)[:, None]
        return (rows - surface.astype(np.float32)) * np.float32(pixel_mm[0])
    depth = np.empty(shape, np.float32)
    _distances(surface * pixel_mm, *pixel_mm, depth)
    if depth.max() < 0:
        raise InputError("The outline holds no pixel of the image. Give its points as y, x in mm.")
    return depth


@kernel
def _distances(corners: np.ndarray, height: float, width: float, out: np.ndarray) -> None:
    """Each pixel's distance to the nearest side of a polygon, in mm, and negative outside it."""
    across = (np.arange(out.shape[1]) * width).astype(np.float32)
    zero, one = np.float32(0), np.float32(1)
    signs = np.empty(len(across), np.float32)
    for y in range(out.shape[0]):
        nearest = out[y]
        nearest[:], signs[:] = np.inf, -1
        for side in range(len(corners) - 1):
            dy = np.float32(corners[side + 1, 0] - corners[side, 0])
            dx = np.float32(corners[side + 1, 1] - corners[side, 1])
            v, left = np.float32(y * height - corners[side, 0]), np.float32(corners[side, 1])
            inverse = one / max(dy * dy + dx * dx, np.float32(1e-20))
            for x in range(len(across)):
                u = across[x] - left
                along = min(max((v * dy + u * dx) * inverse, zero), one)
                a, b = v - along * dy, u - along * dx
                nearest[x] = min(nearest[x], a * a + b * b)
            if (corners[side, 0] <= y * height) != (corners[side + 1, 0] <= y * height):
                crossing = left + v * dx / dy
                for x in range(len(across)):
                    signs[x] = -signs[x] if across[x] > crossing else signs[x]
        for x in range(len(across)):
            nearest[x] = signs[x] * np.sqrt(nearest[x])
