"""Maps made ready to be layers: their names, pixels, colours and limits."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from napari.utils.colormaps import Colormap

from pa_unmix.plots.colours import (
    CHANGE_COLOURMAP,
    ERROR_COLOURMAP,
    THB_COLOURMAP,
    TITLES,
    component_colours,
    display_limits,
    so2_colours,
)
from pa_unmix.plugin.frame_cache import Frame, FrameCache

SO2, ABUNDANCE, AMOUNT, ERROR, CHANGE, MASK = (
    "so2",
    "abundance",
    "amount",
    "error",
    "change",
    "mask",
)
MASK_COLOUR = "#19c9a7"
_LOOKS = {"so2": SO2, "so2_decoloured": SO2, "mask": MASK, "change": CHANGE} | dict.fromkeys(
    ("residual", "so2_uncertainty", "so2_deviation", "deviation"), ERROR
)
_COLOURMAPS = {AMOUNT: THB_COLOURMAP, ERROR: ERROR_COLOURMAP, CHANGE: CHANGE_COLOURMAP}


class Picture(NamedTuple):
    """A map as a layer shows it. ``image`` has its coordinates, and may hold other components."""

    title: str
    look: str
    data: Any
    image: xr.DataArray
    limits: tuple[float, float]
    colour: str = ""

    def style(self) -> dict[str, Any]:
        """The keywords of an Image layer, apart from its name and place."""
        common = {"rgb": False, "cache": False, "interpolation3d": "nearest"}
        if self.look == ABUNDANCE:
            own = {"colormap": ramp(self.colour), "blending": "additive"}
        elif self.look == MASK:
            own = {"colormap": ramp(MASK_COLOUR), "blending": "additive", "opacity": 0.5}
        else:
            colours = _so2_colourmap() if self.look == SO2 else _COLOURMAPS[self.look]
            own = {"colormap": colours, "blending": "translucent_no_depth", "opacity": 0.7}
        return common | own | {"contrast_limits": self.limits}


def ramp(colour: str) -> Colormap:
    return Colormap(["black", colour], name=colour)


@functools.cache
def _so2_colourmap() -> Colormap:
    return Colormap(so2_colours(), name="sO2")


def pictures_of(
    images: Mapping[Any, xr.DataArray],
    frames: Sequence[Frame],
    colours: Mapping[str, str] | None = None,
) -> tuple[dict[str, Picture], FrameCache]:
    """A picture for each image and each component, by a key such as ``abundance/Hb``.

    It computes ``frames``, which set the limits. So call it off the GUI thread.
    """
    cache = FrameCache(images)
    loaded = [cache.frame(frame) for frame in frames]
    pictures = {}
    for name, image in images.items():
        if "component" in image.dims:
            for at, (component, colour) in enumerate(component_colours(image, colours).items()):
                limits = _limits(ABUNDANCE, [frame[name][at] for frame in loaded])
                own = Picture(component, ABUNDANCE, cache.data(name, at), image, limits, colour)
                pictures[f"{name}/{component}"] = own
        else:
            look = _LOOKS.get(name, AMOUNT)
            title = TITLES.get(name) or image.attrs.get("long_name") or name.replace("_", " ")
            limits = _limits(look, [frame[name] for frame in loaded])
            pictures[name] = Picture(title, look, cache.data(name), image, limits)
    return pictures, cache


def picture_of(
    image: xr.DataArray, name: str, frames: Sequence[Frame], title: str | None = None
) -> Picture:
    """One image, in the look of the map called ``name``, such as so2, deviation or change."""
    picture = pictures_of({name: image}, frames)[0][name]
    return picture._replace(title=title or picture.title)


def shown_maps(maps: xr.Dataset) -> dict[str, xr.DataArray]:
    """Those maps of a result that become layers, from the bottom of the list to its top."""
    names = [str(n) for n, image in maps.items() if "x" in image.dims and n != "mask"]
    on_top = ("thb", "abundance", "so2", "so2_decoloured")
    names.sort(key=lambda name: on_top.index(name) if name in on_top else -1)
    return {name: maps[name] for name in names}


def _limits(look: str, planes: Sequence[np.ndarray]) -> tuple[float, float]:
    if look in (SO2, MASK):
        return 0.0, 1.0
    values = np.concatenate([plane.ravel()[:: plane.size // 20_000 | 1] for plane in planes])
    low, high = display_limits(np.abs(values) if look == CHANGE else values)
    return (-high if look == CHANGE else low), high
