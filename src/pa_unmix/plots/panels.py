"""What to draw of one frame: each map with its title, colours and limits, and the anatomy."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap, to_rgba

from pa_unmix.plots.charts import round_ticks
from pa_unmix.plots.colours import (
    CHANGE_COLOURMAP,
    ERROR_COLOURMAP,
    SO2_KINDS,
    THB_COLOURMAP,
    TITLES,
    component_colours,
    display_limits,
    so2_colours,
)

SO2_CHANGE = "so2 change"


class Panel(NamedTuple):
    """One ``(y, x)`` map, and how to draw it."""

    title: str
    image: xr.DataArray
    colourmap: Colormap
    limits: tuple[float, float]
    opacity: float = 0.8


def so2_colourmap() -> Colormap:
    return ListedColormap(so2_colours(), "sO2")


def map_panels(frame: xr.Dataset, colours: Mapping[str, str] | None = None) -> dict[str, Panel]:
    """A panel for each component and each other map of a loaded frame, by name."""
    panels = {}
    chosen = component_colours(frame["abundance"], colours).items()
    for (name, colour), image in zip(chosen, frame["abundance"], strict=True):
        ramp = LinearSegmentedColormap.from_list(name, [to_rgba(colour, 0), to_rgba(colour)])
        panels[name] = Panel(name, image, ramp, display_limits(image.values), 1)
    for name, image in ((name, frame[name]) for name in TITLES if name in frame):
        if name in SO2_KINDS:
            colourmap, limits = so2_colourmap(), (0.0, 1.0)
        else:
            colourmap = colormaps[THB_COLOURMAP if name == "thb" else ERROR_COLOURMAP]
            limits = display_limits(image.values)
        panels[name] = Panel(TITLES[name], image, colourmap, limits)
    if (change := frame.get(SO2_CHANGE)) is not None:
        title, colourmap = f"{TITLES['so2']}: change", colormaps[CHANGE_COLOURMAP]
        panels[SO2_CHANGE] = Panel(title, change, colourmap, change_limits(change.values))
    return panels


def change_limits(changes: np.ndarray) -> tuple[float, float]:
    """Even about 0. The few noisiest pixels do not set them."""
    sizes = np.abs(changes[np.isfinite(changes)])
    most = max(float(np.quantile(sizes, 0.95)) if sizes.size else 0, 0.05)
    return -round(most, 2), round(most, 2)


def scale_bar_mm(width_mm: float) -> float:
    return float(round_ticks(0, width_mm, 8)[1])


def anatomy_of(
    stack: xr.DataArray,
    ultrasound: xr.DataArray | None = None,
    frame: Mapping[str, int] | None = None,
) -> xr.DataArray:
    """One frame of the ultrasound, or else of the band nearest 800 nm, where sO2 hardly shows."""
    if ultrasound is not None and all(("x" in image.indexes) for image in (stack, ultrasound)):
        return _one_frame(ultrasound, frame)
    return _one_frame(stack.sel(wavelength=800, method="nearest"), frame)


def _one_frame(image: xr.DataArray, frame: Mapping[str, int] | None = None) -> xr.DataArray:
    """The frame at the given indices along ``t`` and ``z``, or else the middle one."""
    middle = {dim: image.sizes[dim] // 2 for dim in ("t", "z") if dim in image.dims}
    return image.isel({dim: (frame or {}).get(dim, at) for dim, at in middle.items()})
