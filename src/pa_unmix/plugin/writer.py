"""napari's Save, for our maps."""

import functools
from collections.abc import Sequence
from typing import Any

import xarray as xr
from napari.utils import cancelable_progress

from pa_unmix import io
from pa_unmix.errors import Cancelled, InputError
from pa_unmix.plugin.tags import KEY, Tag
from pa_unmix.progress import reporting

_STEPS = 500


def write_maps(path: str, layers: Sequence[tuple[Any, dict[str, Any], str]]) -> list[str]:
    """Write the whole result that the chosen layers belong to, or else the one chosen image."""
    found = (attributes.get("metadata", {}).get(KEY) for _, attributes, _ in layers)
    tags = [tag for tag in found if isinstance(tag, Tag)]
    if not tags and len(layers) == 1 and path.lower().endswith(".tif"):
        from napari_builtins.io import napari_write_image

        # Our longer ending wins any .ome.tif from napari's own writer, so hand it back.
        return list(filter(None, [napari_write_image(path, *layers[0][:2])]))
    try:
        bar = cancelable_progress(desc="Writing the maps", total=_STEPS)
        with bar, reporting(functools.partial(_advance, bar)):
            io.write(_result(tags), path)
    except Cancelled:
        raise OSError(f"Cancelled: {path} was not written.") from None
    except InputError as error:  # napari takes any ValueError to mean that no writer fits
        raise OSError(str(error)) from None
    return [path]


def _advance(bar: cancelable_progress, label: str, done: int, total: int) -> None:
    """napari saves on the GUI thread. Each step of its bar lets the window answer."""
    if bar.is_canceled:
        raise Cancelled
    if (steps := _STEPS * done // max(total, 1) - bar.n) > 0:
        bar.update(steps)


def _result(tags: Sequence[Tag]) -> xr.Dataset | xr.DataArray:
    # Among all the layers of a scan, those that Unmix made last are what the user means.
    tags = [tag for tag in tags if tag.role.startswith("result/")] or tags
    results: dict[int, xr.Dataset | xr.DataArray] = {
        id(tag.maps): tag.maps for tag in tags if tag.maps is not None
    } or {id(tag.image): tag.image for tag in tags if tag.image is not None}
    if len(results) != 1:
        raise InputError(
            "A file holds one result of PA Unmix. Select a layer that Unmix made, and save that."
        )
    return results.popitem()[1]
