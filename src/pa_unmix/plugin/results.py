"""Unmixing for the viewer: the work in the background, and the layers that show it."""

from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pa_unmix.abundance.linear import saturated_share
from pa_unmix.plugin import views
from pa_unmix.plugin.frame_cache import FrameCache
from pa_unmix.plugin.inputs import Inputs
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.styles import Picture, pictures_of, shown_maps
from pa_unmix.plugin.tags import retag
from pa_unmix.progress import track
from pa_unmix.stack import as_stack
from pa_unmix.workflow.plan import Plan
from pa_unmix.workflow.unmix import make_maps, unmix

METHODS = {"nnls": "NNLS", "fcls": "FCLS", "invert": "inversion", "ica": "ICA"}


class Result(NamedTuple):
    plan: Plan
    maps: xr.Dataset
    pictures: dict[str, Picture]
    frames: FrameCache
    summary: str


def make_result(inputs: Inputs, *, first: bool) -> Result:
    """Fit the recipe, and compute the frame on screen. Other frames follow the sliders."""
    plan = inputs.plan()
    maps = make_maps(plan)
    frames = inputs.frames() if first else [inputs.frame]
    pictures, cache = pictures_of(shown_maps(maps), frames, plan.recipe.spectra.colours)
    if inputs.in_3d and "z" in inputs.frame:  # napari is about to ask for every slice
        for z in track("Unmixing the volume", range(maps.sizes["z"])):
            cache.frame({**inputs.frame, "z": z})
    return Result(plan, maps, pictures, cache, _summary(plan, maps, cache.frame(inputs.frame)))


def warm_up() -> None:
    """Compile or load the kernels of the default recipe, before the user asks for them."""
    noise = np.random.default_rng(0).random((3, 16, 16), np.float32)
    unmix(as_stack(noise, [700, 800, 850]))


def put_result(scan: OpenScan, result: Result, *, on_screen: bool) -> None:
    """Update the scan's result layers in place. The view changes only if its layers do."""
    before, roles = scan.layers("result/"), {f"result/{key}" for key in result.pictures}
    gone = [role for role in before if role not in roles]
    lost_view = any(before[role].visible for role in gone)
    at_once = scan.viewer.layers.batched_update() if roles != set(before) else nullcontext()
    with views.keeping_tool(scan.viewer), at_once:
        for role in gone:
            scan.remove(role)
        for key, picture in result.pictures.items():
            scan.put(f"result/{key}", picture, result.maps)
    scan.result = result
    new = roles - set(before)
    showing_all = all(x.visible for role, x in before.items() if "/abundance/" in role)
    news = any("/abundance/" not in role and role.startswith("result/so2") for role in new)
    if on_screen and (not before or lost_view or news or (new and showing_all)):
        views.show_result(scan)


def keep_result(scan: OpenScan) -> str:
    """Set the result's layers aside, so that the next result gets new ones. Returns their mark."""
    assert scan.result is not None
    number = len({role.split("/")[0] for role in scan.layers("kept ")}) + 1
    while scan.layers(f"kept {number}/"):
        number += 1
    mark = f"{METHODS[scan.result.plan.recipe.unmix.method]} {number}"
    for role, layer in scan.layers("result/").items():
        retag(layer, role=role.replace("result", f"kept {number}", 1))
        layer.name = f"{layer.name} \N{MIDDLE DOT} {mark}"
    return mark


def ica_report(abundance: xr.DataArray) -> str:
    """How the fit went, in a clause."""
    fit = abundance.attrs
    if "explained_variance" not in fit:
        return "ICA applied the saved fit"
    share = f"explains {fit['explained_variance']:.0%} of the variance"
    if not fit["converged"]:
        return f"ICA {share} but did not converge, so ask for fewer components"
    return f"ICA {share}" + (", and needs about 75%" if fit["explained_variance"] < 0.75 else "")


def _summary(plan: Plan, maps: xr.Dataset, frame: dict[Any, np.ndarray]) -> str:
    method, amounts = plan.recipe.unmix.method, frame["abundance"]
    if method == "ica":
        return f"{ica_report(maps['abundance'])}. It gives no sO2: Hb and HbO2 share their vessels."
    if not np.isfinite(amounts[0]).any():
        return "The mask leaves no pixel of this frame. Look at it under Mask."
    clauses = [f"Unmixed by {METHODS[method]}"]
    name = "so2_decoloured" if "so2_decoloured" in frame else "so2"
    if name in frame:
        values = frame[name].ravel()[:: frame[name].size // 100_000 | 1]
        if (known := values[np.isfinite(values)]).size:
            kind = maps[name].attrs["kind"]
            clauses.append(f"the median {kind} sO2 in this frame is {np.median(known):.2f}")
        if left_out := maps[name].attrs.get("bands_left_out"):
            clauses.append(f"decolouring left out {', '.join(f'{b:g}' for b in left_out)} nm")
    else:
        clauses.append("sO2 needs both HbO2 and Hb among the spectra")
    if method == "fcls" and plan.recipe.unmix.shadow:
        share = saturated_share(xr.DataArray(amounts, dims=("component", "y", "x")))
        clauses.append(f"{share:.1%} of pixels are saturated")
    return "; ".join(clauses) + "."
