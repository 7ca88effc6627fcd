"""A result as the channels of one image and a description of them, ready for any writer."""

import itertools
import json
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import pa_unmix
from pa_unmix.errors import InputError
from pa_unmix.io.stored import FORMAT_VERSION, GRID, KEY, channel_dims, to_json
from pa_unmix.stack import DIMS, check_size, spacing


class Picture(NamedTuple):
    """A variable. Its ``axes`` are some of ``"ctzyx"``, in that order; ``c`` counts channels."""

    name: str
    data: Any
    axes: str
    channels: range


class Plan(NamedTuple):
    """A result, ready to be written."""

    maps: xr.Dataset
    pictures: list[Picture]
    labels: list[str]  # of the channels
    shape: tuple[int, ...]  # (channel, t, z, y, x)
    dtype: np.dtype
    stack: str | None  # the variable's name, if the result is a stack

    def placement(self, dim: str) -> tuple[float, float] | None:
        """The first position and the mean step along ``dim``, where they are known."""
        if dim not in self.maps.indexes or self.maps[dim].dtype.kind not in "iuf":
            return None
        step = spacing(self.maps[dim], dim)
        return (float(self.maps.indexes[dim][0]), step) if step and step > 0 else None

    def description(self) -> dict[str, Any]:
        variables = {
            str(name): _encode(array.variable, values=not _is_picture(array))
            for name, array in self.maps.data_vars.items()
        }
        for picture in self.pictures:
            variables[picture.name]["first_channel"] = picture.channels.start
        return {
            "format_version": FORMAT_VERSION,
            "written_by": pa_unmix.__version__,
            "stack": self.stack,
            "attrs": to_json(self.maps.attrs),
            "sizes": dict(self.maps.sizes),
            "coords": {str(n): _encode(c) for n, c in self.maps.coords.variables.items()},
            "variables": variables,
        }

    def description_text(self, **more: Any) -> str:
        """ASCII that XML leaves as it is."""
        text = json.dumps({KEY: self.description() | more}, allow_nan=False)
        return text.translate({ord(mark): f"\\u{ord(mark):04x}" for mark in "&<>"})


def plan_for(maps: xr.Dataset | xr.DataArray) -> Plan:
    stack = None
    if isinstance(maps, xr.DataArray):
        is_stack = "wavelength" in maps.indexes and set(maps.dims) <= set(DIMS)
        usable = maps.name is not None and maps.name not in (*maps.coords, *maps.dims)
        name = str(maps.name) if usable else "stack" if is_stack else "map"
        if is_stack:  # where it was read from is no business of whoever gets the file
            maps = maps.copy(deep=False)
            maps.attrs.pop("source", None)
        maps, stack = maps.to_dataset(name=name), name if is_stack else None
    if not isinstance(maps, xr.Dataset) or not any(map(_is_picture, maps.data_vars.values())):
        raise InputError(
            "Only maps and stacks, which have the axes y and x, are written in this way. "
            "Use write_spectra for spectra and write_table for tables."
        )
    pictures, labels = [], list[str]()
    for key, array in maps.data_vars.items():
        if not _is_picture(array):
            continue
        if array.dtype.kind not in "biuf" or array.size == 0:
            raise InputError(f"The map {key} is empty or does not hold real numbers. Leave it out.")
        leading = channel_dims(array.dims)
        own = _labels(str(key), array, leading, alone=key in ("abundance", stack))
        data = array.variable.transpose(*leading, *GRID, missing_dims="ignore").data
        if len(leading) > 1:
            data = data.reshape(len(own), *data.shape[len(leading) :])
        axes = "c" * bool(leading) + "".join(dim for dim in GRID if dim in array.dims)
        pictures.append(Picture(str(key), data, axes, range(len(labels), len(labels) + len(own))))
        labels += own
    check_size({"y": 1, "x": 1, **{dim: maps.sizes[dim] for dim in GRID if dim in maps.sizes}})
    dtype = np.result_type(np.uint8, *(p.data.dtype for p in pictures))
    if dtype == np.float16 or all(p.data.dtype == np.int8 for p in pictures):
        dtype = np.promote_types(dtype, np.int16)  # OME has no half floats
    grid = [maps.sizes[dim] if any(dim in p.axes for p in pictures) else 1 for dim in GRID]
    return Plan(maps, pictures, labels, (len(labels), *grid), dtype.newbyteorder("="), stack)


def _is_picture(array: xr.DataArray) -> bool:
    return "y" in array.dims and "x" in array.dims


def _labels(name: str, array: xr.DataArray, leading: list[str], alone: bool) -> list[str]:
    words = [
        [f"{value:g} nm" if dim == "wavelength" else str(value) for value in array[dim].values]
        for dim in leading
    ]
    return [" ".join(one if alone and one else (name, *one)) for one in itertools.product(*words)]


def _encode(variable: xr.Variable, values: bool = True) -> dict[str, Any]:
    entry = {"dims": variable.dims, "dtype": "str", "attrs": to_json(variable.attrs)}
    if isinstance(variable.dtype, np.dtype):
        entry["dtype"] = variable.dtype.newbyteorder("=").str
    if values:
        array = variable.values
        entry["values"] = to_json(array.astype(str) if array.dtype.kind in "mMS" else array)
    return entry
