"""MATLAB files, with a variable for each map, whose axes are (y, x, component or band, z, t).

A result is streamed as v7.3. A small one is then saved again as v5, which more programs read.
"""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import savemat

from pa_unmix.io.formats.hdf5 import source_at
from pa_unmix.io.formats.matlab import HEADER_BYTES, NUMERIC
from pa_unmix.io.stored import GRID, KEY
from pa_unmix.io.writers.plan import Picture, Plan
from pa_unmix.io.writers.streaming import Place, Sink, stream, write_in_place

LARGEST_V5_BYTES = 128 * 2**20
_CLASSES = {np.dtype(code): name for name, code in NUMERIC.items()}
_STORED = ("t", "z", "wavelength", "x", "y")  # MATLAB's order, reversed as HDF5 has it


def save(plan: Plan, path: Path, alongside: Sequence[Any]) -> tuple[Any, ...]:
    names = _matlab_names([*plan.maps.variables])
    layout = {p.name: (names[p.name], _axes(plan, p)[::-1]) for p in plan.pictures}
    with h5py.File(path, "w", userblock_size=512) as file:
        places = [one for p in plan.pictures for one in _allocate(file, plan, p, names[p.name])]
    sink = functools.partial(_write_transposed, functools.partial(write_in_place, path, places))
    results = stream(plan, sink, alongside).alongside

    small = {
        names[str(name)]: _as_saved(np.asarray(variable.values))
        for name, variable in plan.maps.variables.items()
        if name not in layout and variable.size
    }
    small[KEY] = np.array(plan.description_text(matlab=layout))
    if "recipe" in plan.maps.attrs:
        small.setdefault("recipe", np.array(str(plan.maps.attrs["recipe"])))
    if path.stat().st_size > LARGEST_V5_BYTES:
        _finish_v73(path, small)
    else:
        for picture in plan.pictures:
            values = source_at(path, names[picture.name]).load().T
            small[names[picture.name]] = values.astype(_dtype(picture.data), copy=False)
        savemat(str(path), small)
    return results


def _matlab_names(names: Sequence[Any]) -> dict[str, str]:
    valid: dict[str, str] = {}
    for name in map(str, names):
        plain = re.sub(r"\W", "_", name, flags=re.ASCII)[:50]
        plain = plain if plain[:1].isalpha() else f"map_{plain}"
        valid[name] = f"{plain}_{len(valid)}" if plain in (KEY, *valid.values()) else plain
    return valid


def _dtype(values: Any) -> np.dtype:
    dtype = values.dtype.newbyteorder("=")
    return dtype if dtype in _CLASSES else np.dtype("f4")


def _as_saved(values: np.ndarray) -> np.ndarray:
    return values.astype(_dtype(values) if values.dtype.kind in "biuf" else str)


def _axes(plan: Plan, picture: Picture) -> list[str]:
    """A map that lacks ``t`` or ``z`` is repeated along them."""
    channels = set(plan.maps[picture.name].dims) - set(GRID)
    return [d for d in _STORED if (channels if d == "wavelength" else d in plan.maps.dims)]


def _allocate(file: h5py.File, plan: Plan, picture: Picture, name: str) -> list[Place]:
    sizes = dict(zip(("wavelength", *GRID), (len(picture.channels), *plan.shape[1:]), strict=True))
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    creation.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    dtype, shape = _dtype(picture.data), [sizes[dim] for dim in _axes(plan, picture)]
    first = _create(file, name, shape, dtype, dcpl=creation).id.get_offset()
    plane = sizes["y"] * sizes["x"] * dtype.itemsize
    frame = plane * len(picture.channels)
    return [
        Place(at, sizes["z"] * frame, frame, dtype) for at in range(first, first + frame, plane)
    ]


def _create(file: h5py.File, name: str, shape: Any, dtype: np.dtype, **options: Any) -> Any:
    kind = _CLASSES.get(dtype, "char")
    stored = {"logical": "u1", "char": "u2"}.get(kind, dtype)
    dataset = file.create_dataset(name, tuple(shape), stored, **options)
    dataset.attrs["MATLAB_class"] = np.bytes_(kind)
    if kind in ("logical", "char"):
        dataset.attrs["MATLAB_int_decode"] = np.int32(dataset.dtype.itemsize)
    return dataset


def _write_transposed(sink: Sink, channel: int, t: int, z: int, block: np.ndarray) -> None:
    sink(channel, t, z, block.swapaxes(-1, -2))


def _finish_v73(path: Path, small: dict[str, np.ndarray]) -> None:
    with h5py.File(path, "r+") as file:
        for name, values in small.items():
            table = np.atleast_2d(values)
            if values.dtype.kind == "U":  # a row of characters for each text, padded with spaces
                codes = values.reshape(-1, 1).view("u4")
                table = np.where(codes == 0, ord(" "), np.minimum(codes, 0xFFFD))
            dataset = _create(file, name, table.T.shape, values.dtype)
            dataset[...] = table.T.astype(dataset.dtype)
    title = b"MATLAB 7.3 MAT-file, Created by: PA Unmix HDF5 schema 1.00 ."
    with path.open("r+b") as start:
        start.write(title.ljust(HEADER_BYTES - 12) + bytes(9) + b"\x02IM")
