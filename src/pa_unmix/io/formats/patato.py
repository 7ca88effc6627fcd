"""PATATO's HDF5: reconstructions, ultrasound, regions and stored maps.

PATATO draws row 0 at the bottom. We flip the rows, so our ``y`` is minus its vertical coordinate.
"""

import functools
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pa_unmix.errors import InputError
from pa_unmix.io.formats.hdf5 import hdf5_source, text
from pa_unmix.io.paths import natural_order
from pa_unmix.io.scan import HOW_TO_RECONSTRUCT, Field, Image, Maps, Scan
from pa_unmix.io.sources import Source, Taken, Transposed, flipped
from pa_unmix.io.sweeps import Frames, arrange, ticks_to_seconds
from pa_unmix.spectra.model import absorber_named

_MAPS = {"unmixed": "abundance", "so2": "so2", "thb": "thb"}


def scan_of(path: Path, file: h5py.File) -> Scan:
    recons = _names(file, "recons")
    maps = list(dict.fromkeys(name for group in _MAPS for name in _names(file, group)))
    one_method = len({name.rpartition("/")[0] for name in recons}) == 1
    return Scan(
        "PATATO HDF5",
        [path],
        {name: functools.partial(_reconstruction, path, name) for name in recons},
        default=recons[-1] if one_method else None,
        no_images=f"it holds raw detector signals and no reconstruction. {HOW_TO_RECONSTRUCT}",
        ultrasound=functools.partial(_ultrasound, path) if _names(file, "ultrasound") else None,
        outlines=functools.partial(_outlines, path) if _names(file, "rois") else None,
        maps=functools.partial(_maps, path, maps) if maps else None,
        facts={"Sets of stored maps": ", ".join(maps)} if len(maps) > 1 else {},
    )


def _names(file: h5py.File, group: str) -> list[str]:
    names = [
        f"{method}/{number}"
        for method, numbers in file.get(group, {}).items()
        if isinstance(numbers, h5py.Group)
        for number in numbers
    ]
    return sorted(names, key=natural_order)


def _reconstruction(path: Path, name: str) -> Image:
    with h5py.File(path) as file:
        dataset = file["recons"][name]
        image = _image(path, dataset, "wavelength")
        stated = [dataset.attrs.get("wavelengths"), file.get("wavelengths")]
        fitting = [one for one in stated if np.shape(one) == dataset.shape[1:2]]
        bands = np.array(fitting[0], dtype=float) if fitting else None
    return replace(image, coords={**image.coords, "wavelength": bands})


def _ultrasound(path: Path, dataset: str | None, bands: np.ndarray | None) -> Image:
    with h5py.File(path) as file:
        return _image(path, file["ultrasound"][_names(file, "ultrasound")[-1]], None)


def _image(path: Path, dataset: h5py.Dataset, leading: str | None) -> Image:
    """Without ``leading``, the first entry along the second axis."""
    if dataset.ndim != 5:
        raise InputError(f"{dataset.name} has the shape {dataset.shape}, and PATATO's have 5 axes.")
    count, _, *shape = dataset.shape
    volume = min(shape) > 1
    # A plane has one axis of length 1, which is not always the same one.
    axes = [axis for axis in range(3) if volume or axis != shape.index(1)]
    source: Source = hdf5_source(path, dataset)
    frames = _frames(dataset.file, count, slices=not volume)
    source = Transposed(source, [0, *([1] if leading else []), *(2 + axis for axis in axes)])
    source = flipped(source, source.ndim - 2)
    source = source if volume else Taken(source, frames.sweeps)
    space = ("z", "y", "x")[-len(axes) :]
    coords = {**frames.coords, **dict(zip(space, _positions(dataset, axes), strict=True))}
    if (vertical := coords["y"]) is not None:
        coords["y"] = -vertical[::-1]
    dims = (*"tz"[: 1 if volume else 2], *([leading] if leading else []), *space)
    return Image(source, dims, coords, attrs=frames.attrs)


def _positions(dataset: h5py.Dataset, axes: list[int]) -> list[np.ndarray | None]:
    """In mm along the stored axes, where 0, 1 and 2 are PATATO's z, y and x."""
    attrs = dataset.attrs
    views = [attrs.get(f"RECONSTRUCTION_FIELD_OF_VIEW_{a}", attrs.get("RECON_FOV")) for a in "ZYX"]
    ends = [_ends(view) for view in views]
    counts = [attrs.get(f"RECONSTRUCTION_N{a}", attrs.get("RECON_NX")) for a in "ZYX"]
    spanned = [axis for axis in range(3) if ends[axis]]
    # Imports of older iThera scans keep their spans under other axes than their pixels.
    described = spanned if len(spanned) == len(axes) else axes
    result: list[np.ndarray | None] = []
    for axis, other in zip(axes, described, strict=True):
        size = dataset.shape[2 + axis]
        full = max(size, int(counts[other] or 0))
        # Downsampled maps keep every k-th pixel, and still describe the full grid.
        step = next((k for k in range(1, 65) if math.ceil(full / k) == size), None)
        span = ends[other]
        result.append(np.linspace(*span, full)[::step] if span and step and full < 2**20 else None)
    return result


def _ends(view: Any) -> tuple[float, float] | None:
    """A field of view in metres is a span about 0, or its two ends."""
    if np.asarray(view).dtype.kind not in "iuf":
        return None
    mm = np.ravel(view) * 1e3
    low, high = (-mm[0] / 2, mm[0] / 2) if mm.size == 1 else mm
    return (low, high) if low < high else None


def _frames(file: h5py.File, count: int, slices: bool = True) -> Frames:
    def first_pulses(name: str) -> np.ndarray | None:
        dataset = file.get(name)
        if dataset is None or dataset.shape[:1] != (count,):
            return None
        return dataset[()].reshape(count, -1)[:, 0]

    seconds = first_pulses("timestamp")
    if seconds is not None:
        in_ticks = seconds.dtype.kind in "iu" or seconds.max() > 1e15  # older files have seconds
        seconds = ticks_to_seconds(seconds) if in_ticks else seconds - seconds.min()
    return arrange(count, seconds, first_pulses("Z-POS") if slices else None)


def _just_inside(corners: np.ndarray) -> np.ndarray:
    """PATATO counts a pixel whose centre is on an edge as outside, and we count it as inside."""
    return corners + 1e-5 * (corners.mean(axis=0) - corners)


def _outlines(path: Path, dataset: str | None) -> list[Any]:
    from pa_unmix.outline import Outline

    with h5py.File(path) as file:
        count = len(file["recons"][dataset]) if dataset else len(file.get("Z-POS", [0]))
        frames = _frames(file, count)
        return [
            Outline(
                name.rpartition("/")[0],
                _just_inside(roi[()][:, 1::-1] * [-1e3, 1e3]),
                frames.slice_at(roi.attrs.get("z")),
            )
            for name in _names(file, "rois")
            if len(roi := file["rois"][name]) > 2
        ]


def _maps(path: Path, names: list[str], name: str | None) -> Maps:
    with h5py.File(path) as file:

        def stored(name: str) -> dict[str, h5py.Dataset]:
            return {g: file[g][name] for g in _MAPS if name in file.get(g, {})}

        def pixels(name: str) -> int:
            return math.prod(next(iter(stored(name).values())).shape[2:])

        chosen = name or max(reversed(names), key=pixels)
        if chosen not in names:
            raise InputError(
                f"it has no stored maps {name!r}. It has {', '.join(map(repr, names))}."
            )
        images = {
            _MAPS[group]: _image(path, dataset, "component" if group == "unmixed" else None)
            for group, dataset in stored(chosen).items()
            if math.prod(dataset.shape[2:]) == pixels(chosen)
        }
        coords = {}
        if "abundance" in images:
            components = [text(one) for one in np.ravel(file["unmixed"][chosen].attrs["SPECTRA"])]
            coords["component"] = Field(("component",), components)
            coords["absorber"] = Field(("component",), list(map(absorber_named, components)))
    return Maps(images, {"source": str(path), "dataset": chosen}, coords)
