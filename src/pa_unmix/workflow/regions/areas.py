"""Which pixels belong to which region, whether they were painted or outlined."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pa_unmix.errors import InputError
from pa_unmix.outline import Outline, rasterise
from pa_unmix.stack import match_grid
from pa_unmix.workflow.notes import Notes

MAX_REGIONS = 10_000

Name = str | int
Names = Mapping[int, str] | Sequence[str]  # a sequence names the labels 1, 2, ...


class Areas(NamedTuple):
    """Regions on a scan's grid. They may overlap, and parts with one name make one region.

    ``keys`` has an entry for each of ``images``: its ascending values, and the region of each.
    ``drawn`` holds the slice (``None`` for all) and the runs of each outline.
    A run is a row ``(region, y, first x, end x)``.
    """

    names: tuple[Name, ...]
    images: tuple[xr.DataArray, ...]
    keys: tuple[tuple[np.ndarray, np.ndarray], ...]
    drawn: tuple[tuple[int | None, np.ndarray], ...]

    @property
    def moving(self) -> bool:
        return any("t" in image.dims for image in self.images)

    @property
    def varying(self) -> bool:
        """Whether each frame's runs must be found as that frame is met."""
        on_slices = any(z is not None for z, _ in self.drawn)
        return on_slices or any(image.ndim > 2 or image.chunks for image in self.images)

    def runs(self, z: int, planes: Sequence[np.ndarray] | None = None) -> np.ndarray:
        """Those of slice ``z``, sorted and disjoint, from its plane of each of ``images``."""
        planes = [image.data for image in self.images] if planes is None else planes
        parts = [runs for at, runs in self.drawn if at in (z, None)]
        parts += [_runs(plane, *key) for plane, key in zip(planes, self.keys, strict=True)]
        region, y, first, end = np.concatenate([np.empty((0, 4), np.int64), *parts]).T
        order = np.lexsort((first, y, region))
        region, y, first, end = region[order], y[order], first[order], end[order]
        # Where parts of one region overlap, a run starts only after all before it on its row.
        row = (region * (y.max(initial=0) + 1) + y) * (end.max(initial=0) + 1)
        first[1:] = np.maximum(first[1:], np.maximum.accumulate(row + end)[:-1] - row[1:])
        return np.column_stack([region, y, first, end])[first < end]

    def painted(self, where: Mapping[str, int], shape: tuple[int, ...]) -> np.ndarray:
        """One frame's ``(y, x)`` image: 0 outside, and a value that changes at regions' edges."""
        planes = [image.isel(where, missing_dims="ignore").values for image in self.images]
        region, y, first, end = self.runs(where.get("z", 0), planes).T
        steps = np.zeros((shape[0], shape[1] + 1), np.int64)
        for x, sign in ((first, 1), (end, -1)):
            np.add.at(steps, (y, x), sign * (region + 1))
        return steps.cumsum(axis=1)[:, :-1]


def _runs(plane: np.ndarray, values: np.ndarray, regions: np.ndarray) -> np.ndarray:
    width = plane.shape[1]
    flat = plane.ravel()
    begins = np.r_[True, flat[1:] != flat[:-1]]
    begins[::width] = True
    starts = np.flatnonzero(begins)
    lengths, inside = np.diff(starts, append=flat.size), flat[starts] > 0
    starts, lengths = starts[inside], lengths[inside]
    y, x = np.divmod(starts, width)
    return np.column_stack([regions[np.searchsorted(values, flat[starts])], y, x, x + lengths])


def has_regions(notes: Notes) -> bool:
    return bool(notes.outlines) or notes.labels is not None


def find_areas(labels: Any, like: xr.DataArray, names: Names | None = None) -> Areas:
    """Put any ``labels`` that `pa_unmix.measure_regions` takes on the grid of a stack."""
    outlines: Sequence[Outline] = ()
    painted: list[tuple[Any, Mapping[int, str] | str | None]] = []
    if isinstance(labels, Notes):
        outlines = labels.outlines
        painted = [] if labels.labels is None else [(labels.labels, labels.label_names)]
    elif isinstance(labels, Outline):
        outlines = [labels]
    elif isinstance(labels, Mapping):
        painted = [(image, str(name)) for name, image in labels.items()]
    elif isinstance(labels, list | tuple) and all(isinstance(part, Outline) for part in labels):
        outlines = labels
    elif names is None or isinstance(names, Mapping | str):
        painted = [(labels, names)]
    else:
        painted = [(labels, dict(enumerate(map(str, names), start=1)))]

    numbers: dict[Name, int] = {}

    def number(named: Iterable[Name]) -> np.ndarray:
        return np.array([numbers.setdefault(name, len(numbers)) for name in named], np.int64)

    images, keys = [], []
    for image, naming in painted:
        images.append(_label_image(image, like))
        values = _label_values(images[-1])
        keys.append((values, number(_names(values, naming))))
    drawn = [_place(outline, number([outline.name]), like) for outline in numbered(outlines)]
    if not numbers:
        raise InputError("There are no regions: no outline is given, and no label is above 0.")
    if len(numbers) > MAX_REGIONS:
        raise InputError(
            f"There are {len(numbers):,} regions, and the limit is {MAX_REGIONS:,}. "
            "Check that these are labels, and not an image."
        )
    if any(isinstance(name, str) for name in numbers):  # one column, one type
        return Areas(tuple(map(str, numbers)), tuple(images), tuple(keys), tuple(drawn))
    return Areas(tuple(numbers), tuple(images), tuple(keys), tuple(drawn))


def numbered(outlines: Sequence[Outline]) -> list[Outline]:
    """Outlines that share a name and a slice stay apart, as scanners give all the same name."""
    counts, seen = Counter((own.name, own.z) for own in outlines), Counter[Any]()
    renamed = []
    for outline in outlines:
        seen[key := (outline.name, outline.z)] += 1
        name = f"{outline.name} ({seen[key]})" if counts[key] > 1 else outline.name
        renamed.append(outline._replace(name=name))
    return renamed


def _label_image(labels: Any, like: xr.DataArray) -> xr.DataArray:
    image = match_grid(labels, like, "label image")
    if image.dtype.kind not in "biuf" or not {"y", "x"} <= set(image.dims):
        raise InputError("Labels are an image of whole numbers or booleans, or a list of outlines.")
    if "t" in image.dims and image.chunks is None:
        first = image.isel(t=0, drop=True)
        if all(np.array_equal(frame, first.data) for frame in image.data):
            return first
    return image


def _label_values(image: xr.DataArray) -> np.ndarray:
    data = image.data
    found = pd.unique(data.ravel()) if image.chunks is None else np.asarray(np.unique(data))
    values = np.sort(found[found > 0])
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == values.round())).all():
        raise InputError("Labels must be whole numbers, with 0 for the pixels in no region.")
    return values


def _names(values: np.ndarray, naming: Mapping[int, str] | str | None) -> list[Name]:
    if isinstance(naming, str):
        return [naming] * len(values)
    return [(naming or {}).get(int(value), int(value)) for value in values]


def _place(
    outline: Outline, region: np.ndarray, like: xr.DataArray
) -> tuple[int | None, np.ndarray]:
    vertices = np.asarray(outline.vertices, dtype=float)
    if vertices.shape[1:] != (2,) or len(vertices) < 3 or not np.isfinite(vertices).all():
        raise InputError(f"The outline {outline.name!r} needs three or more points, as y and x.")
    slices = like.sizes.get("z", 1)
    if outline.z is not None and not 0 <= outline.z < slices:
        raise InputError(
            f"The outline {outline.name!r} is on slice {outline.z}, but the scan has {slices}."
        )
    return outline.z, _runs(rasterise(vertices, like), np.array([True]), region)
