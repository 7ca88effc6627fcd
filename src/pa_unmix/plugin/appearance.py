"""Where a layer lies, and how anatomy and outlines look. Maps have their own `styles`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from pa_unmix.masking.noise import some_bands
from pa_unmix.outline import Outline, to_pixels
from pa_unmix.plots.colours import display_limits
from pa_unmix.stack import spacing
from pa_unmix.workflow.regions.areas import numbered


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
    bands = some_bands(frame.data) if frame.ndim > 2 else frame.data
    return display_limits(np.asarray(bands), from_zero=False)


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
