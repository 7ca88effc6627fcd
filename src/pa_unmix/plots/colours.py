"""The titles, colours and limits of maps, which the viewer and the figures share."""

import functools
import itertools
from collections.abc import Mapping

import numpy as np
import xarray as xr

from pa_unmix.frames import sample_frames
from pa_unmix.spectra.model import names_of

_ABSORBER_COLOURS = {
    "HbO2": "#ff3b30",
    "Hb": "#2f7bff",
    "water": "#22c3d6",
    "lipid": "#f0c419",
    "melanin": "#c8813c",
    "ICG": "#2ecc55",
    "CuSO4": "#19a7f0",
    "NiSO4": "#8fd12a",
}
_OTHER_COLOURS = ("#ff9f1c", "#19c9a7", "#e052d9", "#a3d92b", "#8f7bff", "#ff7a9c", "#56b4e9")
_SO2_ANCHORS = ("#00a8ff", "#6a25ff", "#ff2a14")

THB_COLOURMAP, ERROR_COLOURMAP, CHANGE_COLOURMAP = "inferno", "viridis", "coolwarm"
SO2_KINDS = ("so2", "so2_decoloured")
TITLES = {
    "thb": "total haemoglobin",
    "so2": "sO2 (linear)",
    "so2_decoloured": "sO2 (decoloured)",
    "so2_uncertainty": "sO2 uncertainty",
    "so2_deviation": "sO2 deviation from linear",
    "residual": "residual",
}


def component_colours(
    components: xr.DataArray, chosen: Mapping[str, str] | None = None
) -> dict[str, str]:
    """A hex colour for each component: the chosen one, its absorber's, or the next free one."""
    names = names_of(components)
    absorbers = names_of(components, "absorber") if "absorber" in components.coords else names
    colours = {name: colour for name, colour in (chosen or {}).items() if name in names}
    spare = itertools.cycle([c for c in _OTHER_COLOURS if c not in colours.values()] or ["#999999"])
    for name, absorber in zip(names, absorbers, strict=True):
        if name not in colours:
            own = _ABSORBER_COLOURS.get(absorber) or _ABSORBER_COLOURS.get(name)
            colours[name] = own if own and own not in colours.values() else next(spare)
    return {name: colours[name] for name in names}


@functools.cache
def so2_colours() -> np.ndarray:
    """256 RGB rows from blue to red, in steps of equal CIEDE2000 difference.

    They pass through purple, since a grey or white middle would be lost on grey anatomy.
    """
    from skimage.color import deltaE_ciede2000, lab2rgb, rgb2lab

    anchors = np.array([list(bytes.fromhex(colour[1:])) for colour in _SO2_ANCHORS]) / 255
    first, middle, last = rgb2lab(anchors)
    along = np.linspace(0, 1, 1024)[:, None]
    path = (1 - along) ** 2 * first + 2 * along * (1 - along) * middle + along**2 * last
    length = np.r_[0, deltaE_ciede2000(path[:-1], path[1:]).cumsum()]
    even = [np.interp(np.linspace(0, length[-1], 256), length, axis) for axis in path.T]
    return lab2rgb(np.transpose(even))


def display_limits(
    image: xr.DataArray | np.ndarray, *, from_zero: bool = True, frames: int = 3
) -> tuple[float, float]:
    """Limits that show all but the most extreme values, from a few frames of the whole map."""
    parts = sample_frames(image, frames) if isinstance(image, xr.DataArray) else [image]
    values = np.concatenate([np.ravel(part)[:: part.size // 50_000 | 1] for part in parts])
    values = values[np.isfinite(values)].astype(float)
    if values.size == 0:
        return 0.0, 1.0
    low, high, peak = np.quantile(values, [0.01, 0.995, 0.9995])
    high = max(high, 0.7 * peak)  # small, bright absorbers keep their detail
    low = 0.0 if from_zero else low
    high = high if high > low else values.max()  # a sparse map
    return float(low), float(high if high > low else low + (abs(low) or 1))
