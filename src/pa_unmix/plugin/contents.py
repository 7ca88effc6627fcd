"""A file's or a sample's contents as napari's layer tuples."""

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from pa_unmix import io
from pa_unmix.outline import Outline
from pa_unmix.plugin.appearance import grey_limits, outline_shapes, placement
from pa_unmix.plugin.styles import ABUNDANCE, SO2, pictures_of, shown_maps
from pa_unmix.plugin.tags import KEY, REGIONS, STACK, ULTRASOUND, Tag
from pa_unmix.workflow.recipe import Recipe

LayerData = tuple[Any, dict[str, Any], str]


def file_layers(files: Sequence[Path], dataset: str | None = None) -> list[LayerData]:
    """All that one scan's files hold, from the bottom layer up. Little of it is read yet."""
    held, scan, name = io.contents(files), uuid.uuid4().hex, io.scan_name(files)
    ultrasound = io.read_ultrasound(files, dataset=dataset) if held.has_ultrasound else None
    layers: list[LayerData] = []
    if held.datasets:
        image = io.read_image(files, dataset=dataset)
        outlines = io.read_outlines(files, dataset=dataset) if held.has_outlines else []
        layers = scan_layers(Tag(scan, STACK, image=image, files=tuple(files)), name, ultrasound)
        layers = [_outline_layer(outlines, image, scan), *layers] if outlines else layers
    elif ultrasound is not None:
        layers = [_ultrasound_layer(ultrasound, scan)]
    if held.has_maps:
        stored = _map_layers(io.read_maps(files), scan, visible=not held.datasets)
        layers = [*stored, *layers] if held.datasets else [*layers, *stored]
    return layers


def scan_layers(tag: Tag, name: str, ultrasound: xr.DataArray | None = None) -> list[LayerData]:
    """The stack in ``tag``, over its ultrasound."""
    image = tag.image
    assert image is not None
    style = {"name": name, "rgb": False, "contrast_limits": grey_limits(image), **placement(image)}
    if ultrasound is None:
        return [(image.data, style | {"metadata": {KEY: tag}}, "image")]
    if "z" in image.dims and "z" not in ultrasound.dims and "t" in ultrasound.dims:
        ultrasound = ultrasound.expand_dims(z=image.sizes["z"], axis=1)  # axes align from the right
    style |= {"colormap": "inferno", "blending": "additive", "metadata": {KEY: tag}}
    return [_ultrasound_layer(ultrasound, tag.scan), (image.data, style, "image")]


def _ultrasound_layer(image: xr.DataArray, scan: str) -> LayerData:
    low, high = grey_limits(image)
    # Dimmed, so that the colours over it do not wash out.
    dimmed = {"contrast_limits": (low, low + 1.25 * (high - low)), "gamma": 1.7}
    style = {"name": "ultrasound", "rgb": False, **dimmed}
    tag = Tag(scan, ULTRASOUND, image=image)
    return image.data, style | placement(image) | {"metadata": {KEY: tag}}, "image"


def _outline_layer(outlines: Sequence[Outline], image: xr.DataArray, scan: str) -> LayerData:
    shapes, style = outline_shapes(outlines, image)
    style |= placement(image, "zyx"[-style["ndim"] :])
    return shapes, style | regions_style(scan), "shapes"


def regions_style(scan: str) -> dict[str, Any]:
    """The regions that come with a scan are out of sight until the Regions step is opened."""
    return {"name": "regions", "visible": False, "metadata": {KEY: Tag(scan, REGIONS)}}


def _map_layers(maps: xr.Dataset, scan: str, *, visible: bool) -> list[LayerData]:
    """Our own results keep their names and colours. Another program's are marked as stored."""
    ours = "recipe" in maps.attrs
    colours = Recipe.from_toml(maps.attrs["recipe"]).spectra.colours if ours else None
    middle = {dim: (maps.sizes[dim] - 1) // 2 for dim in "tz" if dim in maps.dims}
    pictures, _ = pictures_of(shown_maps(maps), [middle], colours)
    top = list(pictures.values())[-1]
    layers = []
    for key, picture in pictures.items():
        name = picture.title
        if not ours:
            stated = picture.image.attrs.get("long_name") if picture.look != ABUNDANCE else None
            kind = picture.image.attrs.get("kind", "stored")
            name = "sO2" if picture.look == SO2 and not stated else stated or name
            name = name if name.endswith(")") else f"{name} ({kind})"
        tag = Tag(scan, f"stored/{key}", picture.look, picture.image, maps, limits=picture.limits)
        shown = visible and (picture is top or picture.look == top.look == ABUNDANCE)
        style = {"name": name, "visible": shown, "metadata": {KEY: tag}}
        layers.append((picture.data, picture.style() | placement(picture.image) | style, "image"))
    return layers
