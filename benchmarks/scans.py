"""The scans that every path is timed on: a usual one, and each way in which one can be unusual."""

from collections.abc import Callable

import numpy as np
import xarray as xr

import pa_unmix as pu

PIXEL_MM = 0.075


def wavelengths(bands: int) -> np.ndarray:
    return np.linspace(700, 900, bands)


def cube(frames: int, bands: int, side: int) -> np.ndarray:
    """A speckled body in a water bath, as ``(t, wavelength, y, x)``: PATATO's order."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    body = rng.rayleigh(300, y.shape) + 600
    amount = np.where(np.hypot(y, x) < 0.75, body, 150 * np.sin(5 * y + 3 * x))
    so2 = 0.65 + 0.3 * np.sin(4 * x)
    oxy, deoxy = pu.library(["HbO2", "Hb"], wavelengths(bands)).values
    values = rng.standard_normal((frames, bands, side, side), np.float32)
    values *= 5
    for band in range(bands):
        values[:, band] += amount * (so2 * oxy[band] + (1 - so2) * deoxy[band])
    return values


def as_stack(values: np.ndarray) -> xr.DataArray:
    """A view of a `cube`, which may be a Dask array."""
    dims = ("t", "wavelength", "y", "x")
    stack = pu.as_stack(values, wavelengths(values.shape[1]), dims=dims, pixel_mm=PIXEL_MM)
    return stack if stack.sizes["t"] > 1 else stack.isel(t=0)


def _usual() -> np.ndarray:
    return cube(20, 15, 333)


def _oddly_chunked() -> np.ndarray:
    import dask.array as da

    return da.from_array(_usual(), chunks=(3, 4, 100, 77), name=False)


CUBES: dict[str, Callable[[], np.ndarray]] = {
    "usual": _usual,
    "one frame of 64 x 64": lambda: cube(1, 15, 64),
    "ten times the frames": lambda: cube(200, 15, 333),
    "one frame of 3000 x 3000": lambda: cube(1, 15, 3000),
    "2 bands": lambda: cube(20, 2, 333),
    "150 bands": lambda: cube(2, 150, 333),
    "uint16": lambda: (_usual() + 200).clip(0).astype(np.uint16),
    "float64": lambda: _usual().astype(float),
    "bands last in memory": lambda: np.moveaxis(np.moveaxis(_usual(), 1, -1).copy(), -1, 1),
    "odd chunks": _oddly_chunked,
    "10,000 frames of 16 x 16": lambda: cube(10_000, 15, 16),
}
