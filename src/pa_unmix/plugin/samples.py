"""The simulated scans under File > Open Sample. Each brings the settings that suit it."""

import uuid
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pa_unmix import io
from pa_unmix.plugin.appearance import placement
from pa_unmix.plugin.contents import LayerData, regions_style, scan_layers
from pa_unmix.plugin.tags import STACK, Tag
from pa_unmix.simulate.inks import ink_phantom
from pa_unmix.simulate.tubes import tube_phantom
from pa_unmix.simulate.tumour import tumour
from pa_unmix.workflow.recipe import Recipe


def tumour_scan(file: Path | None = None) -> list[LayerData]:
    """``file`` is where its stack has been written, which Batch and the scan's notes then use."""
    if file is None:
        return _layers(tumour(), "tumour")
    tag = Tag(uuid.uuid4().hex, STACK, image=io.read_image(file), files=(file.absolute(),))
    return _tagged_layers(tumour(), io.scan_name(file), tag)


def tumour_companion() -> list[LayerData]:
    return _layers(tumour(wavelengths=(750, 850)), "tumour, 750 and 850 nm")


def oxygen_challenge() -> list[LayerData]:
    return _layers(tumour(wavelengths="700:900:40", frames=24), "oxygen challenge")


def ink_dilution() -> list[LayerData]:
    return _inks("dilution")


def ink_mixture() -> list[LayerData]:
    return _inks("mixture")


def tubes() -> list[LayerData]:
    phantom = tube_phantom()
    optics = {key: phantom.attrs[key] for key in ("musp", "beam_mm", "beam_profile", "peak_mua")}
    bath = phantom["spectra"].sel(component="bath").to_series().to_dict()
    top, bottom, left, right = phantom.attrs["crop"]
    return _layers(
        phantom,
        "tubes",
        crop=np.array([(top, left), (top, right), (bottom, right), (bottom, left)]),
        mask={"method": "none"},
        fluence={"model": "exponential", "mua": bath, "surface": "flat", "clip": True, **optics},
        spectra={"library": ["CuSO4", "NiSO4", "water"], "colours": {"water": "#606060"}},
    )


def _inks(kind: str) -> list[LayerData]:
    spectra = {
        "extract": {"count": 2, "names": ["blue", "green"]},
        "colours": {"blue": "#2f7bff", "green": "#2ecc55"},
    }
    return _layers(ink_phantom(kind), f"ink {kind}", spectra=spectra, unmix={"method": "fcls"})


def _layers(simulated: xr.Dataset, name: str, crop: Any = None, **sections: Any) -> list[LayerData]:
    stack, recipe = simulated["stack"], Recipe(**sections)
    tag = Tag(uuid.uuid4().hex, STACK, image=stack, recipe=recipe, crop=crop)
    return _tagged_layers(simulated, name, tag)


def _tagged_layers(simulated: xr.Dataset, name: str, tag: Tag) -> list[LayerData]:
    labels, style = simulated["labels"], regions_style(tag.scan)
    if names := labels.attrs.get("names"):
        style["features"] = {"index": range(1, len(names) + 1), "name": names}
    regions = (labels.values.copy(), style | placement(labels), "labels")
    return [regions, *scan_layers(tag, name, simulated.get("ultrasound"))]
