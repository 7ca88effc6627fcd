"""What a cohort's tables and report need of each scan, kept so that a skipped scan is not read."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from pa_unmix.plots.colours import TITLES
from pa_unmix.plots.panels import anatomy_of
from pa_unmix.workflow.regions.areas import Areas

_MOST_PIXELS = 512  # along a side of the stored frame


class Digest(NamedTuple):
    """``frame`` holds one frame's maps, the ``spectra``, and the ``edges`` of its regions.

    ``means`` is each region's mean spectrum. ``facts`` has the ``recipe`` as it was run, the
    ``version``, the ``shape``, ``where`` the frame lies, and any ``caution``.
    """

    table: pd.DataFrame
    summary: pd.DataFrame
    frame: xr.Dataset
    anatomy: xr.DataArray
    means: xr.DataArray
    facts: dict[str, str]

    @property
    def regions(self) -> list[str]:
        return list(map(str, self.means.indexes["region"]))

    def respelled(self, usual: Mapping[str, str]) -> Self:
        """With the ``usual`` spelling of each case-folded region, unless two would meet."""
        names = {name: usual[name.casefold()] for name in self.regions}
        if len(set(names.values())) < len(names):
            names = {name: name for name in names}
        table, summary = (
            own.assign(region=own["region"].astype(str).map(names))
            for own in (self.table, self.summary)
        )
        means = self.means.assign_coords(region=list(names.values()))
        return self._replace(table=table, summary=summary, means=means)

    def save(self, path: Path) -> None:
        arrays: list[np.ndarray] = []

        def store(values: Any) -> int:
            values = np.asarray(values)
            arrays.append(values.astype(str) if values.dtype == object else values)
            return len(arrays) - 1

        header: dict[str, Any] = {"facts": self.facts}
        for key in ("table", "summary"):
            header[key] = {name: store(column) for name, column in getattr(self, key).items()}
        for key in ("frame", "anatomy", "means"):
            part = getattr(self, key)
            dataset = part if key == "frame" else part.to_dataset(name=key)
            header[key] = [
                {name: (v.dims, store(v)) for name, v in variables.items()}
                for variables in (dataset.data_vars.variables, dataset.coords.variables)
            ]
        with path.open("wb") as file:
            np.savez(file, *arrays, header=json.dumps(header))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path, allow_pickle=False) as archive:
            header = json.loads(str(archive["header"]))

            def table(key: str) -> pd.DataFrame:
                return pd.DataFrame({n: archive[f"arr_{at}"] for n, at in header[key].items()})

            def dataset(key: str) -> xr.Dataset:
                variables, coords = (
                    {n: (dims, archive[f"arr_{at}"]) for n, (dims, at) in part.items()}
                    for part in header[key]
                )
                return xr.Dataset(variables, coords)

            anatomy, means = (dataset(key)[key] for key in ("anatomy", "means"))
            tables = table("table"), table("summary")
            return cls(*tables, dataset("frame"), anatomy, means, header["facts"])


def sample_frame(
    maps: xr.Dataset, stack: xr.DataArray, ultrasound: xr.DataArray | None, areas: Areas
) -> tuple[xr.Dataset, xr.DataArray, dict[str, int]]:
    """The middle frame's maps and anatomy, lazily and thinned, and its indices.

    Of a volume it is the middle one of the slices that have outlines.
    """
    where: dict[str, int] = {dim: stack.sizes[dim] // 2 for dim in ("t", "z") if dim in stack.dims}
    if "z" in where and (drawn := sorted(z for z, _ in areas.drawn if z is not None)):
        where["z"] = drawn[len(drawn) // 2]
    edges = areas.painted(where, stack.shape[-2:]).astype(np.float32)
    names = [name for name in ("abundance", "spectra", *TITLES) if name in maps]
    frame = maps[names].isel(where, drop=True).assign(edges=(("y", "x"), edges))
    return thinned(frame), thinned(anatomy_of(stack, ultrasound, where)), where


def thinned(images: Any) -> Any:
    """Few enough pixels to keep for every scan of a cohort."""
    steps = {dim: math.ceil(images.sizes[dim] / _MOST_PIXELS) for dim in "yx"}
    if max(steps.values()) == 1:
        return images
    # Positions in pixels keep the shape of a frame whose sides are thinned unequally.
    if "x" not in images.indexes:
        steps = dict.fromkeys(steps, max(steps.values()))
    return images.thin(steps)
