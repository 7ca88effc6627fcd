"""Finding out what a file holds. No pixel is read, and Dask is not imported."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pa_unmix.errors import InputError
from pa_unmix.io.axes import without_single_axes
from pa_unmix.io.paths import Paths, locate, naming
from pa_unmix.io.scan import Scan
from pa_unmix.stack import DIMS


class Contents(NamedTuple):
    """What a file holds, and so which of the reading functions to call."""

    format: str
    datasets: list[str]  # for `read` and `read_image`; empty if the file holds no such images
    default: str | None  # the one that `read` opens unasked
    has_maps: bool
    has_ultrasound: bool
    has_outlines: bool


@contextmanager
def opened(path: Paths) -> Iterator[Scan]:
    """The scan, in a block whose errors name the file."""
    kind, paths = locate(path)
    module = importlib.import_module(f"pa_unmix.io.formats.{kind}")
    with naming(paths[0]):
        scan = module.open_scan(*paths)
        yield replace(scan, named_after=scan.named_after or paths)


def contents(path: Paths) -> Contents:
    """What the file holds. Raises `InputError` if that is neither images nor maps."""
    with opened(path) as scan:
        if not scan.images and not scan.maps:
            raise InputError(scan.no_images)
        only = next(iter(scan.images)) if len(scan.images) == 1 else None
        present = (scan.has_maps, scan.ultrasound is not None, scan.outlines is not None)
        return Contents(scan.format, list(scan.images), scan.default or only, *present)


def datasets(path: Paths) -> list[str]:
    """The names that ``dataset`` accepts in `read`."""
    with opened(path) as scan:
        return list(scan.images)


def scan_files(path: Paths) -> list[Path]:
    """Every file that the scan's pixels and metadata come from, sorted."""
    with opened(path) as scan:
        found = {file for one in scan.files for file in (one.rglob("*") if one.is_dir() else [one])}
        return sorted(file for file in found if file.is_file())


def stated_options(path: Paths, *, dataset: str | None = None) -> set[str]:
    """The options of `read` for which the file has values of its own."""
    with opened(path) as scan:
        image = without_single_axes(scan.images[scan.choose(scan.shown(dataset))]())
    lengths = (
        values for dim, values in image.coords.items() if dim not in ("wavelength", "t", "z")
    )
    stated = {
        "wavelengths": image.coords.get("wavelength") is not None,
        "dims": set(image.dims) <= set(DIMS),
        "pixel_mm": any(one is not None for one in (image.pixel_mm, *lengths)),
    }
    return {option for option, known in stated.items() if known}
