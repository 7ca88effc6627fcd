"""HDF5: tells the programs that use it apart, and reads plain files."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pa_unmix.errors import InputError
from pa_unmix.io.formats.containers import WAVELENGTH_NAME, Entry, container_scan
from pa_unmix.io.scan import HOW_TO_RECONSTRUCT, Scan
from pa_unmix.io.sources import Source, Strided, box


class Chunked(Source):
    def __init__(self, path: Path, dataset: h5py.Dataset) -> None:
        super().__init__(dataset.shape or (1,), dataset.dtype, dataset.chunks)
        self.path, self.name = path, dataset.name

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        with h5py.File(self.path) as file:
            dataset = file[self.name]
            out[...] = dataset[box(start, out.shape) if dataset.shape else ()]


def hdf5_source(path: Path, dataset: h5py.Dataset) -> Source:
    """Contiguous data is read without h5py, whose one lock would keep threads waiting."""
    if dataset.external:
        raise InputError(f"{dataset.name} is stored in other files. Save it in one HDF5 file.")
    plain = dataset.dtype.kind in "iuf" and dataset.id.get_type() == h5py.h5t.py_create(
        dataset.dtype
    )
    here = Path(dataset.file.filename) == path and dataset.id.get_storage_size() > 0
    if plain and here and (offset := dataset.id.get_offset()) is not None:
        return Strided(path, offset, dataset.shape or (1,), dataset.dtype)
    return Chunked(path, dataset)


def source_at(path: Path, name: str) -> Source:
    with h5py.File(path) as file:
        return hdf5_source(path, file[name])


def text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def open_scan(path: Path) -> Scan:
    with path.open("rb") as start:
        if start.read(6) == b"MATLAB":
            from pa_unmix.io.formats import matlab

            return matlab.open_scan(path)
    with h5py.File(path) as file:
        if "binary_time_series_data" in file:
            return _ipasc(path, file["binary_time_series_data"].shape)
        if isinstance(file.get("recons"), h5py.Group) or {"raw_data", "GEOMETRY"} <= set(file):
            from pa_unmix.io.formats import patato

            return patato.scan_of(path, file)
        if "simulations" in file and "settings" in file:
            from pa_unmix.io.formats import simpa

            return simpa.scan_of(path, file)
        entries = {
            name: Entry(
                dataset.shape,
                functools.partial(source_at, path, name),
                dataset.dtype == bool,
                _attrs(dataset),
            )
            for name, dataset in numeric_datasets(file).items()
        }
    return container_scan("HDF5", [path], entries)


def numeric_datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    found = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.dtype.kind in "biufc" and item.size:
            found[name] = item

    file.visititems(visit)
    return found


def _attrs(dataset: h5py.Dataset) -> dict[str, Any]:
    """What the dataset, its group or the file says of wavelengths, axes and pixel size."""
    wanted = re.compile(rf"{WAVELENGTH_NAME.pattern}|pixel_mm|dims|DIMENSION_LABELS")
    attrs = {
        key: item.attrs[key]
        for item in (dataset.file, dataset.parent, dataset)
        for key in filter(wanted.fullmatch, item.attrs)
    }
    labels = np.ravel(attrs.get("dims", attrs.get("DIMENSION_LABELS", [])))
    return {**attrs, "dims": re.findall(r"\w+", " ".join(map(text, labels)).lower())}


def _ipasc(path: Path, shape: tuple[int, ...]) -> Scan:
    names = ("detectors", "samples", "wavelengths", "frames")
    counts = ", ".join(f"{size} {name}" for size, name in zip(shape, names, strict=False))
    message = f"it holds raw detector signals in IPASC format ({counts}), not images."
    return Scan("IPASC raw signals", [path], no_images=f"{message} {HOW_TO_RECONSTRUCT}")
