"""Sources as xarray objects, on Dask arrays whose chunks are whole frames."""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.array.core import slices_from_chunks
from dask.tokenize import tokenize

from pa_unmix.frames import BLOCK_BYTES, in_threads
from pa_unmix.io.paths import naming
from pa_unmix.io.scan import Field, Image, Maps
from pa_unmix.io.sources import Source, Taken, Transposed
from pa_unmix.progress import chosen_scheduler
from pa_unmix.stack import DIMS, UNITS, axis, check_size

LEADING = ("wavelength", "component")
MAX_CHUNK_BYTES = 128 * 2**20  # a file's own pieces are split above this, and read more than once
_COORDINATE_BYTES = 2**12  # each value of a lazy coordinate costs a seek


def to_array(image: Image, files: Sequence[Path], *options: Any, lazy: bool = True) -> xr.DataArray:
    """With the axes and the bands in order, and without a ``t`` or ``z`` of length 1.

    ``options`` is whatever tells this image from others in the same files.
    """
    sizes = {dim: size for dim, size in image.sizes.items() if size > 1 or dim not in ("t", "z")}
    order = [*LEADING, *(dim for dim in sizes if dim not in (*LEADING, *DIMS)), *DIMS[1:]]
    dims = tuple(dim for dim in order if dim in sizes)
    source: Source = Transposed(image.source, map(image.dims.index, dims))
    coords = {
        dim: axis(dim, values) if dim in UNITS else xr.Variable(dim, values)
        for dim, values in image.coords.items()
        if values is not None and dim in dims
    }
    for name, field in image.extra.items():
        variable = _variable(field, files, (name, options), lazy, _COORDINATE_BYTES)
        dropped = {dim: 0 for dim, size in field.sizes.items() if sizes.get(dim) != size}
        coords[name] = variable.isel(dropped).transpose(*dims, missing_dims="ignore")
    if dims[0] == "wavelength" and "wavelength" in coords:
        ascending = np.argsort(coords["wavelength"].values)
        if (np.diff(ascending) < 0).any():
            source = Taken(source, ascending)
            coords = {
                name: variable.isel(wavelength=ascending, missing_dims="ignore")
                for name, variable in coords.items()
            }
    variable = _variable(Field(dims, source, image.attrs), files, options, lazy)
    return xr.DataArray(variable, coords).rename(None)


def to_dataset(maps: Maps, files: Sequence[Path], *options: Any) -> xr.Dataset:
    variables = {
        name: to_array(one, files, "map", name, options)
        if isinstance(one, Image)
        else _variable(one, files, ("map", name, options))
        for name, one in maps.variables.items()
    }
    coords = {name: xr.Variable(*field) for name, field in maps.coords.items()}
    return xr.Dataset(variables, coords, maps.attrs)


def _variable(
    field: Field,
    files: Sequence[Path],
    options: Any,
    lazy: bool = True,
    chunk_bytes: int = BLOCK_BYTES,
) -> xr.Variable:
    dims, source, attrs = field
    if not isinstance(source, Source):
        return xr.Variable(*field)
    chunks = _chunks(source, dims, chunk_bytes)
    load = functools.partial(_load, files[0], source, chunks)
    if not lazy:
        return xr.Variable(dims, load(), attrs)
    stamps = [(str(file), (s := file.stat()).st_mtime_ns, s.st_size) for file in files]
    array = da.from_array(
        source,
        chunks,
        name="read-" + tokenize(repr((stamps, dims, source.shape, options))),
        getitem=functools.partial(_read, files[0]),
        meta=np.empty((0,) * len(dims), source.dtype),
    )
    # For `.values` of this very array, and of none derived from it. xarray allows no subclass.
    array.compute = functools.partial(_compute, array, array.name, load)
    return xr.Variable(dims, array, attrs)


def _compute(array: da.Array, name: str, load: Callable[[], np.ndarray], **options: Any) -> Any:
    # Assigning to a Dask array gives it another name.
    if options or array.name != name or chosen_scheduler() is not None:
        return da.Array.compute(array, **options)
    return load()


def _chunks(source: Source, dims: Sequence[str], chunk_bytes: int) -> tuple[Any, ...]:
    """Only axes that count frames are cut. Of unnamed axes, the last two make the image."""
    outer = [n for n, dim in enumerate(dims) if dim in ("t", "z")]
    outer = [n for n, dim in enumerate(dims[:-2]) if dim.startswith("axis_")] + outer
    counts, grains = ([values[n] for n in outer] for values in (source.shape, source.grain))
    frame = math.prod(source.shape) // math.prod(counts)
    bands = source.shape[0] if dims[0] in LEADING else 1
    check_size({"wavelength": bands, "t": math.prod(counts), "y": frame // bands, "x": 1})
    steps = frames_per_chunk(counts, grains, frame * source.dtype.itemsize, chunk_bytes)
    chunks = [(size,) for size in source.shape]
    for n, count, grain, step in zip(outer, counts, grains, steps, strict=True):
        # No chunk reaches into a second piece of the file without taking all of it.
        edges = np.flatnonzero(np.arange(count) % max(grain, step) % step == 0)
        chunks[n] = tuple(np.diff(edges, append=count).tolist())
    return tuple(chunks)


def frames_per_chunk(
    sizes: Sequence[int], grain: Sequence[int], frame_bytes: int, wanted_bytes: int
) -> list[int]:
    """Along each axis of frames: a multiple of the grain, up to about ``wanted_bytes`` in all."""
    chunk = list(map(min, sizes, grain))
    for position, frames in enumerate(chunk):
        parts = math.ceil(math.prod(chunk) * frame_bytes / MAX_CHUNK_BYTES)
        chunk[position] = math.ceil(frames / parts)
    for position in reversed(range(len(chunk))):
        factor = max(1, wanted_bytes // (math.prod(chunk) * frame_bytes))
        chunk[position] = min(sizes[position], chunk[position] * factor)
    return chunk


def _read(path: Path, source: Source, index: tuple[slice, ...]) -> np.ndarray:
    out = np.empty([part.stop - part.start for part in index], source.dtype)
    with naming(path):
        source.fill(out, [part.start for part in index])
    return out


def _load(path: Path, source: Source, chunks: tuple[Any, ...]) -> np.ndarray:
    """Straight into one array. Dask would hold all the chunks, and then copy them into it."""
    bands, *outer = source.shape[: max(1, source.ndim - 2)]
    # A frame's bands lie together, as in most files, so that each chunk is one piece of memory.
    out = np.empty((*outer, bands, *source.shape[1 + len(outer) :]), source.dtype)
    out = np.moveaxis(out, len(outer), 0)

    def fill(run: Sequence[tuple[slice, ...]]) -> None:
        for index in run:
            source.fill(out[index], [part.start for part in index])

    # Threads that fill neighbouring chunks would wait for the same fresh pages of memory.
    indices = slices_from_chunks(chunks)
    step = math.ceil(len(indices) / 8)
    with naming(path):
        runs = [indices[at : at + step] for at in range(0, len(indices), step)]
        in_threads(fill, runs, label="Reading")
    return out
