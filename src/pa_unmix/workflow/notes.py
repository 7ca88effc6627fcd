"""What belongs to one scan and not to its cohort, and the file that keeps it beside the scan."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr

import pa_unmix
from pa_unmix.io.atomic import atomic_path
from pa_unmix.io.paths import locate, naming, scan_name
from pa_unmix.io.stored import check_version
from pa_unmix.outline import Outline, from_pixels, to_pixels
from pa_unmix.workflow.recipe import StackSettings

FORMAT_VERSION = 1
SUFFIX = ".pa-notes"


@dataclass(frozen=True, eq=False)
class Notes:
    """One scan's own settings and drawings.

    Attributes
    ----------
    stack
        How to read the scan, overruling the file.
    mask
        A painted mask, which takes the place of the recipe's.
    surface, crop
        A skin line or closed outline, and a polygon outside which nothing is unmixed. Both are
        ``(points, 2)``, as y and x. Like the outlines, they are in the mm that ``stack`` or else
        the file gives, and in pixels if neither has a pixel size.
    outlines, labels, label_names
        Regions: polygons, and an integer image with a name for any of its values.
    """

    stack: StackSettings = field(default_factory=StackSettings)
    mask: xr.DataArray | None = None
    surface: np.ndarray | None = None
    crop: np.ndarray | None = None
    outlines: tuple[Outline, ...] = ()
    labels: xr.DataArray | None = None
    label_names: Mapping[int, str] = field(default_factory=dict)

    def moved(self, drawn_on: xr.DataArray, stack: xr.DataArray) -> Self:
        """The drawings on the same pixels of a scan that has been given another pixel size."""

        def move(points: Any) -> Any:
            return None if points is None else from_pixels(to_pixels(points, drawn_on), stack)

        outlines = tuple(one._replace(vertices=move(one.vertices)) for one in self.outlines)
        return replace(self, surface=move(self.surface), crop=move(self.crop), outlines=outlines)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a NumPy ``.npz`` archive: the images, and a JSON text for all else."""
        images = {n: i for n, i in (("mask", self.mask), ("labels", self.labels)) if i is not None}
        header = {
            "format_version": FORMAT_VERSION,
            "written_by": pa_unmix.__version__,
            "stack": self.stack.model_dump(exclude_none=True),
            "surface": self.surface,
            "crop": self.crop,
            "outlines": [outline._asdict() for outline in self.outlines],
            "label_names": {int(value): name for value, name in self.label_names.items()},
            "dims": {name: image.dims for name, image in images.items()},
        }
        text = json.dumps(header, default=lambda array: array.tolist())
        arrays: dict[str, Any] = {name: image.values for name, image in images.items()}
        with atomic_path(path) as temporary, temporary.open("wb") as file:
            np.savez_compressed(file, header=text, **arrays)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        with naming(Path(path)):
            with Path(path).open("rb") as file, np.load(file, allow_pickle=False) as archive:
                header = json.loads(str(archive["header"]))
                check_version(header["format_version"], FORMAT_VERSION)
                images = {n: xr.DataArray(archive[n], dims=d) for n, d in header["dims"].items()}
            return cls(
                stack=StackSettings(**header["stack"]),
                mask=images.get("mask"),
                surface=None if header["surface"] is None else np.array(header["surface"]),
                crop=None if header["crop"] is None else np.array(header["crop"]),
                outlines=tuple(
                    Outline(o["name"], np.array(o["vertices"]), o["z"]) for o in header["outlines"]
                ),
                labels=images.get("labels"),
                label_names={int(value): name for value, name in header["label_names"].items()},
            )


def notes_path(scan: str | PathLike[str]) -> Path:
    """Where a scan's notes are kept: beside it, under its name."""
    path = Path(scan).absolute()
    if path.exists():  # a scan's folder and each of its files lead to the same place
        path = locate(path)[1][0]
    return path.with_name(scan_name(path) + SUFFIX)


def find_notes(scan: str | PathLike[str]) -> Notes:
    """The notes beside a scan, or empty ones."""
    path = notes_path(scan)
    return Notes.load(path) if path.exists() else Notes()
