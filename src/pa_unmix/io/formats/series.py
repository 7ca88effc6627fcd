"""A folder or a selection of files, with one image or one time series for each wavelength."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from pa_unmix.errors import InputError
from pa_unmix.io.axes import without_single_axes
from pa_unmix.io.labels import wavelengths_in
from pa_unmix.io.opening import opened
from pa_unmix.io.paths import format_of, natural_order, one_or_all, visible_files
from pa_unmix.io.scan import Image, Scan, with_unnamed
from pa_unmix.io.sources import Stacked, Taken, Transposed
from pa_unmix.stack import DIMS


def open_scan(*paths: Path) -> Scan:
    files = _in_folder(paths[0]) if len(paths) == 1 else list(paths)
    if (bands := _bands(files)) is not None:
        named = dict(zip(files, bands, strict=True))
        files.sort(key=lambda file: (named[file], natural_order(file.name)))
        bands = np.sort(bands)
    images = list(map(_one, files))
    return Scan(
        f"{len(files)} files, such as {files[0].name}",
        files,
        {"images": lambda: _joined(images, bands)},
        named_after=files if len(paths) > 1 else (),
    )


def _bands(files: list[Path]) -> np.ndarray | None:
    return wavelengths_in([file.stem for file in files])


def _in_folder(folder: Path) -> list[Path]:
    """The files whose names differ in their wavelengths only, and so no stray preview."""
    files = [file for file in visible_files(folder) if format_of(file)]
    families: dict[str, list[Path]] = {}
    for file in files:
        families.setdefault(
            re.sub(r"\d+([.,]\d+)?", "#", file.stem.lower()) + str(format_of(file)), []
        ).append(file)
    banded = [one for one in families.values() if len(one) > 1 and _bands(one) is not None]
    if (bands := _bands(files)) is not None and len(set(bands)) == len(bands):
        return files
    banded = [one for one in banded if format_of(one[0]) != "picture"] or banded
    if len(banded) > 1:
        raise InputError(
            f"it holds several series, such as {banded[0][0].name} and {banded[1][0].name}. "
            "Select the files of one."
        )
    commonest = Counter(map(format_of, files)).most_common(1)[0][0]
    return banded[0] if banded else [file for file in files if format_of(file) == commonest]


def _one(file: Path) -> Image:
    with opened(file) as scan:
        image = without_single_axes(scan.images[scan.choose(None)]())
        if image.doubt:
            raise InputError("its axes are turned or mirrored. Save the series as one file.")
        if image.sizes.get("wavelength", 1) > 1:
            raise InputError(f"it is a scan with bands of its own. {one_or_all(file.parent)}")
    return replace(image, dims=("y", "x")) if image.dims == ("axis_0", "axis_1") else image


def _same_pixels(a: Image, b: Image) -> bool:
    pairs = [(a.coords.get(dim), b.coords.get(dim)) for dim in "yx"]
    return all(p is None or q is None or np.allclose(np.ptp(p), np.ptp(q), 1e-3) for p, q in pairs)


def _joined(images: list[Image], bands: np.ndarray | None) -> Image:
    first = images[0]
    stacked = Stacked([image.source for image in images])
    if not all(_same_pixels(first, image) for image in images):
        raise InputError("its images differ in pixel size. Open only those of one scan.")
    kept = [axis for axis, dim in enumerate(first.dims) if dim != "wavelength"]
    source = Transposed(stacked, [0, *(1 + axis for axis in kept)])
    own = [first.dims[axis] if first.dims[axis] in DIMS else None for axis in kept]
    stated = [image.coords.get("wavelength") for image in images]
    if bands is None and all(one is not None and len(one) == 1 for one in stated):
        bands = np.ravel(np.array(stated))  # each file states its one band
    if bands is None:
        return Image(
            source, with_unnamed(["wavelength", *own]), {**first.coords, "wavelength": None}
        )
    distinct, counts = np.unique(bands, return_counts=True)
    if np.ptp(counts):
        raise InputError(
            f"there are {counts.max()} images at {distinct[counts.argmax()]:g} nm, but "
            f"{counts.min()} at {distinct[counts.argmin()]:g} nm. Select as many of each."
        )
    table = np.argsort(bands, kind="stable").reshape(len(distinct), -1)
    repeats = [None] if counts[0] > 1 else []
    return Image(
        Taken(source, table if repeats else table[:, 0]),
        with_unnamed(["wavelength", *repeats, *own]),
        {**first.coords, "wavelength": distinct},
    )
