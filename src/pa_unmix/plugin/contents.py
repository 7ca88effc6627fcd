"""A file's or a sample's contents as napari's layer tuples."""

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pa_unmix import io
from pa_unmix.outline import Outline, to_pixels
from pa_unmix.plots.colours import display_limits
from pa_unmix.plugin.styles import ABUNDANCE, SO2, pictures_of, shown_maps
from pa_unmix.plugin.tags import KEY, REGIONS, STACK, ULTRASOUND, Tag
from pa_unmix.stack import spacing
from pa_unmix.workflow.recipe import Recipe
from pa_unmix.workflow.regions.areas import numbered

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
        layers += [_outline_layer(outlines, image, scan)] if outlines else []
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


def placement(image: xr.DataArray, dims: Sequence[Any] | None = None) -> dict[str, Any]:
    """A layer's axes. Lengths are in mm where known; bands and times, often uneven, are counted."""
    dims = [dim for dim in image.dims if dim != "component"] if dims is None else dims
    steps = [spacing(image, dim) if dim in ("z", "y", "x") else None for dim in dims]
    pairs = list(zip(dims, steps, strict=True))
    return {
        "axis_labels": tuple(map(str, dims)),
        "scale": [step or 1.0 for step in steps],
        "translate": [float(image.indexes[dim][0]) if step else 0.0 for dim, step in pairs],
        "units": ["mm" if step else "pixel" for step in steps],
    }


def grey_limits(image: xr.DataArray) -> tuple[float, float]:
    """From the middle frame alone, so that a long scan opens as fast as a short one."""
    outer = [dim for dim in image.dims[:-2] if dim != "wavelength"] if image.ndim > 3 else []
    frame = image.isel({dim: (image.sizes[dim] - 1) // 2 for dim in outer})
    bands = frame.data[:: -(-len(frame) // 16)] if frame.ndim > 2 else frame.data
    return display_limits(np.asarray(bands), from_zero=False)


def _ultrasound_layer(image: xr.DataArray, scan: str) -> LayerData:
    low, high = grey_limits(image)
    # Dimmed, so that the colours over it do not wash out.
    dimmed = {"contrast_limits": (low, low + 1.25 * (high - low)), "gamma": 1.7}
    style = {"name": "ultrasound", "rgb": False, **dimmed}
    tag = Tag(scan, ULTRASOUND, image=image)
    return image.data, style | placement(image) | {"metadata": {KEY: tag}}, "image"


def outline_style(names: Sequence[str], like: xr.DataArray) -> dict[str, Any]:
    """Thin, empty and labelled shapes."""
    return {
        "features": {"name": np.array(names, dtype=object)},
        "text": {"string": "{name}", "size": 8, "color": "white"},
        "edge_color": "white",
        "face_color": "transparent",
        "edge_width": max(like.shape[-2:]) / 300,
    }


def line_style(colour: str, like: xr.DataArray) -> dict[str, Any]:
    """Thin and empty shapes in the image's plane, without labels."""
    labels = {"features": None, "text": None}
    return outline_style([], like) | labels | {"edge_color": colour, "ndim": 2}


def outline_shapes(
    outlines: Sequence[Outline], image: xr.DataArray
) -> tuple[list[np.ndarray], dict[str, Any]]:
    """A Shapes layer's data and style. The names are those that the region table will have."""
    slices = image.sizes.get("z")
    names, shapes = [], []
    for outline in numbered(outlines):
        corners = to_pixels(outline.vertices, image)
        for z in range(slices or 1) if outline.z is None else [outline.z]:
            names.append(outline.name)
            shapes.append(np.insert(corners, 0, z, axis=1) if slices else corners)
    kind = {"ndim": 3 if slices else 2, "shape_type": "polygon"}
    return shapes, outline_style(names, image) | kind


def _outline_layer(outlines: Sequence[Outline], image: xr.DataArray, scan: str) -> LayerData:
    shapes, style = outline_shapes(outlines, image)
    style |= placement(image, "zyx"[-style["ndim"] :])
    return shapes, style | {"name": "regions", "metadata": {KEY: Tag(scan, REGIONS)}}, "shapes"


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
