"""One pixel of a result, taken apart."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from pa_unmix.progress import compute
from pa_unmix.spectra.model import names_of


class Pixel(NamedTuple):
    """``parts`` is each component's spectrum times its amount, and sums to the fit.

    It is ``None`` where the pixel was not unmixed. ``shares`` are of the parts' summed
    magnitudes, and ``values`` are those of the other maps, by name.
    """

    measured: xr.DataArray
    parts: xr.DataArray | None
    amounts: dict[str, float]
    shares: dict[str, float]
    values: dict[str, float]


def explain_pixel(
    stack: xr.DataArray, index: Mapping[str, int], maps: xr.Dataset | None = None
) -> Pixel:
    """The pixel at ``index`` along ``t``, ``z``, ``y`` and ``x``, of the stack as it is unmixed."""
    measured, own = compute("Reading a pixel", stack.isel(index), maps and maps.isel(index))
    if own is None:
        return Pixel(measured, None, {}, {}, {})
    values = {str(n): float(v) for n, v in own.items() if v.ndim == 0 and n != "mask"}
    amounts, spectra = own["abundance"].values.astype(float), own["spectra"]
    if not np.isfinite(amounts).all():
        return Pixel(measured, None, {}, {}, values or {"residual": np.nan})
    parts = spectra.copy(data=spectra.values * amounts[:, None])
    if own["abundance"].attrs.get("scale") == "auto":  # shares, of a brightness that was fitted
        fit = parts.values.sum(axis=0)
        parts *= fit @ measured.values / (fit @ fit)
    sizes, names = np.abs(parts.values).sum(axis=1), names_of(spectra)
    shares = dict(zip(names, (sizes / (sizes.sum() or 1)).tolist(), strict=True))
    return Pixel(measured, parts, dict(zip(names, amounts.tolist(), strict=True)), shares, values)
