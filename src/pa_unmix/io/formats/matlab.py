"""MATLAB files, v5 to v7 through SciPy and v7.3 through h5py. Axes are in MATLAB's order."""

import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat, whosmat

from pa_unmix.errors import InputError
from pa_unmix.io.formats.containers import Entry, container_scan
from pa_unmix.io.formats.hdf5 import numeric_datasets, source_at, text
from pa_unmix.io.scan import Scan
from pa_unmix.io.sources import Source, Whole, reversed_axes
from pa_unmix.io.stored import KEY, description_in, on_grid, stored_scan

HEADER_BYTES = 128
NUMERIC = {
    "double": "f8",
    "single": "f4",
    "logical": "?",
    **{f"{u}int{8 * n}": f"{u or 'i'}{n}" for u in ("", "u") for n in (1, 2, 4, 8)},
}


def open_scan(path: Path) -> Scan:
    with path.open("rb") as file:
        is_hdf5 = file.read(10) == b"MATLAB 7.3"
    entries, note = _version_73(path) if is_hdf5 else _version_5(path)
    kind = "MATLAB v7.3" if is_hdf5 else "MATLAB v5"
    if not (description := description_in(note)):
        return container_scan(kind, [path], entries, bands_last=True)

    def channels(name: str, numbers: range) -> Source:
        variable, axes = description["matlab"][name]
        return on_grid(entries[variable].source(), axes)

    return stored_scan(kind, [path], description, channels)


def _version_73(path: Path) -> tuple[dict[str, Entry], str | None]:
    entries = {}
    with h5py.File(path) as file:
        note = file[KEY][()].astype("u1").tobytes().decode() if KEY in file else None
        for name, dataset in numeric_datasets(file).items():
            kind = text(dataset.attrs.get("MATLAB_class", "double"))
            if kind in NUMERIC and name[0] != "#" and "MATLAB_empty" not in dataset.attrs:
                source = functools.partial(_in_matlab_order, path, name)
                entries[name] = Entry(dataset.shape[::-1], source, kind == "logical")
    return entries, note


def _in_matlab_order(path: Path, name: str) -> Source:
    return reversed_axes(source_at(path, name))


def _version_5(path: Path) -> tuple[dict[str, Entry], str | None]:
    size = _checked_size(path)
    entries, note = {}, None

    def add(name: str, shape: tuple[int, ...], dtype: Any) -> None:
        unpack = functools.partial(_unpack, path, name)
        source = functools.partial(Whole, unpack, shape, dtype, size)
        entries[name] = Entry(shape, source, np.dtype(dtype) == bool)

    for name, shape, kind in whosmat(str(path)):
        if kind in NUMERIC:
            add(name, shape, NUMERIC[kind])
        elif kind == "char" and name == KEY:
            note = str(_unpack(path, name).item())
        elif kind == "struct":  # its fields are not listed without reading it
            for field, array in _fields(name, _unpack(path, name)):
                add(field, array.shape, array.dtype)
    return entries, note


def _checked_size(path: Path) -> int:
    """Each variable states its length, so a truncated file shows without unpacking anything."""
    size = path.stat().st_size
    with path.open("rb") as file:
        order = {b"IM": "<", b"MI": ">"}.get(file.read(HEADER_BYTES)[-2:])
        if order is None:
            raise InputError("it is truncated, or no MATLAB file of v5 or later. Save it again.")
        while file.tell() + 8 <= size:
            file.seek(struct.unpack(f"{order}II", file.read(8))[1] or size, 1)
        if file.tell() != size or size == HEADER_BYTES:
            raise InputError("it is truncated within a variable. Copy or save it again.")
    return size


def _fields(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.kind in "biufc":
        yield name, value
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}/{field}", value[field].item())


def _unpack(path: Path, name: str) -> np.ndarray:
    variable, *fields = name.split("/")
    value = loadmat(str(path), variable_names=[variable])[variable]
    for field in fields:
        value = value[field].item()
    return value
