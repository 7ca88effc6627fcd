"""Spectra that follow the points and shapes which the user puts on a scan."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from napari.layers import Points, Shapes

from pa_unmix.endmembers.picking import pick_regions
from pa_unmix.outline import from_pixels, rasterise
from pa_unmix.plots.colours import component_colours
from pa_unmix.plugin.appearance import outline_style
from pa_unmix.plugin.geometry import corners_of, is_area
from pa_unmix.plugin.inputs import Inputs
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.workflow.recipe import FrozenSpectrum, SpectraSettings, freeze_spectra

POINTS, SHAPES, SOURCES = "picks/points", "picks/shapes", "sources"
PICKED = "picked"
POINT_RADIUS = 2  # pixels


class Pick(NamedTuple):
    """One point, or a polygon's corners, as pixel indices after ``wavelength``."""

    name: str
    corners: tuple[tuple[float, ...], ...]


def add_pick_layer(scan: OpenScan, role: str) -> Any:
    ndim = scan.stack.ndim - 1
    if role == POINTS:
        return scan.add(role, Points, None, name="picked points", ndim=ndim, **_markers([], scan))
    style = outline_style([], scan.stack)
    return scan.add(role, Shapes, None, name="picked shapes", ndim=ndim, **style)


def read_picks(scan: OpenScan, reserved: Collection[str]) -> tuple[list[Pick], int]:
    """The picks that are on the image, and how many are not. New ones get their names here."""
    picks, missed, seen = [], 0, set()
    layers = scan.layers("picks/").values()
    taken = {*reserved, *(name for layer in layers for name in layer.features["name"])}
    spare = (name for n in itertools.count(1) if (name := f"pick {n}") not in taken)
    for layer in layers:
        names = []
        for name in layer.features["name"]:  # a new point starts with the last one's features
            names.append(
                name if isinstance(name, str) and name and name not in seen else next(spare)
            )
            seen.add(names[-1])
        _name(layer, names)
        for index, name in enumerate(names):
            if isinstance(layer, Points):
                corners = layer.data[index : index + 1].round()
            else:
                corners = (
                    corners_of(layer, index) if is_area(layer, index) else layer.data[index][:0]
                )
            pick = Pick(name, tuple(map(tuple, corners.tolist())))
            if len(corners) and _region(pick, scan.stack).any():
                picks.append(pick)
            else:
                missed += 1
    return picks, missed


def with_picks(inputs: Inputs, picks: Sequence[Pick]) -> Inputs:
    """With the picks' spectra, as they are now, in the recipe."""
    recipe, places = inputs.recipe, [pick.corners for pick in picks]
    state = places, recipe.bands, recipe.mask, recipe.fluence, recipe.unmix.method == "fcls"
    measured = inputs.remembered("picks", state, lambda: _measure(inputs, picks))
    known = {frozen.name: frozen for frozen in recipe.spectra.frozen}
    for pick, new in zip(picks, measured, strict=True):
        known[pick.name] = new.replace(name=pick.name, absorber=known.get(pick.name, new).absorber)
    # Picks take the place of an extraction that has not yet run.
    spectra = recipe.spectra.replace(frozen=tuple(known.values()), extract=None)
    return inputs._replace(recipe=recipe.replace(spectra=spectra))


def _measure(inputs: Inputs, picks: Sequence[Pick]) -> tuple[FrozenSpectrum, ...]:
    stack = inputs.corrected()
    found = pick_regions(
        stack,
        [_region(pick, stack) for pick in picks],
        frame=[dict(zip(map(str, stack.dims[1:-2]), _frame(p), strict=True)) for p in picks],
        mask=inputs.mask(),
        every_frame=inputs.recipe.unmix.method == "fcls",  # the others do not saturate
    )
    return freeze_spectra(found, PICKED)


def rename_pick(scan: OpenScan, old: str, new: str) -> None:
    for layer in scan.layers("picks/").values():
        _name(layer, [new if name == old else name for name in layer.features["name"]])


def remove_pick(scan: OpenScan, name: str) -> None:
    for layer in scan.layers("picks/").values():
        if name in (names := list(layer.features["name"])):
            layer.selected_data = {names.index(name)}
            layer.remove_selected()


def spectra_colours(settings: SpectraSettings) -> dict[str, str]:
    """The colours that the recipe's components will have as maps."""
    names = [*settings.library_names, *(frozen.name for frozen in settings.frozen)]
    absorbers = [*settings.library_names, *(frozen.absorber for frozen in settings.frozen)]
    coords = {"component": names, "absorber": ("component", absorbers)}
    return component_colours(xr.DataArray(names, coords, "component"), settings.colours)


def mark(scan: OpenScan) -> None:
    """Colour the picks as their spectra, and mark where this scan's extracted ones came from."""
    colours = spectra_colours(scan.recipe.spectra)
    found = [own for own in scan.recipe.spectra.frozen if _was_extracted_here(own, scan)]
    sources: list[Any] = [own.source for own in found]
    places = [[source[dim] for dim in scan.stack.dims[1:]] for source in sources]
    names, layer = [own.name for own in found], scan.find(SOURCES)
    if not found:
        scan.remove(SOURCES)
    elif layer is None or layer.data.tolist() != places:
        style = _markers(names, scan) | {"symbol": "diamond", "ndim": scan.stack.ndim - 1}
        scan.add(
            SOURCES, Points, np.array(places), name="spectra's sources", **style
        ).editable = False
    else:
        _name(layer, names)
    for layer in [*scan.layers("picks/").values(), *scan.layers(SOURCES).values()]:
        if own := [colours.get(name, "gray") for name in layer.features["name"]]:
            setattr(layer, "face_color" if isinstance(layer, Points) else "edge_color", own)


def _was_extracted_here(spectrum: FrozenSpectrum, scan: OpenScan) -> bool:
    here = scan.extraction is not None and spectrum.origin == scan.extraction.method
    return here and set(scan.stack.dims[1:]) <= set(spectrum.source or ())


def _markers(names: Sequence[str], scan: OpenScan) -> dict[str, Any]:
    size = max(2 * POINT_RADIUS + 1, max(scan.stack.shape[-2:]) / 50)
    offset = [0] * (scan.stack.ndim - 3) + [-1.3 * size, 0]
    return {
        "features": {"name": np.array(names, dtype=object)},
        "text": {"string": "{name}", "size": 9, "color": "white", "translation": offset},
        "size": size,
        "border_color": "white",
        "border_width": 0.15,
    }


def _name(layer: Any, names: list[str]) -> None:
    if names != list(layer.features["name"]):
        layer.features = {"name": np.array(names, dtype=object)}
        layer.refresh_text()


def _frame(pick: Pick) -> list[int]:
    return [round(at) for at in pick.corners[0][:-2]]


def _region(pick: Pick, stack: xr.DataArray) -> np.ndarray:
    """Its ``(y, x)`` pixels. There are none if it is outside the scan."""
    corners = np.array(pick.corners)
    place = _frame(pick) if len(corners) > 1 else corners[0]
    if not all(0 <= at < size for at, size in zip(place, stack.shape[1:], strict=False)):
        return np.zeros(stack.shape[-2:], bool)
    if len(corners) > 1:
        return rasterise(from_pixels(corners[:, -2:], stack), stack)
    rows, columns = np.ogrid[: stack.shape[-2], : stack.shape[-1]]
    return (rows - corners[0, -2]) ** 2 + (columns - corners[0, -1]) ** 2 <= POINT_RADIUS**2
