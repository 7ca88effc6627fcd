"""An `Image` as a Dask-backed array in our order of axes, with whole frames for chunks."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.array.core import slices_from_chunks
from dask.core import flatten
from dask.tokenize import tokenize

from pa_unmix.frames import BLOCK_BYTES, in_threads
from pa_unmix.io.paths import naming
from pa_unmix.io.scan import Image
from pa_unmix.io.sources import Source, Taken, Transposed
from pa_unmix.progress import chosen_scheduler
from pa_unmix.stack import DIMS, UNITS, axis, check_size

LEADING = ("wavelength", "component")
MAX_CHUNK_BYTES = 64 * 2**20  # a file's own pieces are split above this, and read more than once


def lazy_image(image: Image, files: Sequence[Path], *options: Any) -> xr.DataArray:
    """``options`` is whatever tells this image from others in the same files."""
    image = _arranged(image)
    whole = int(image.dims[0] in LEADING)
    data = lazy_array(image.source, files, image.dims, options, whole=whole)
    coords = {
        dim: axis(dim, values) if dim in UNITS else values
        for dim, values in image.coords.items()
        if values is not None and dim in image.dims
    }
    return xr.DataArray(
        xr.Variable(image.dims, data, image.attrs), coords={**coords, **image.extra}
    ).rename(None)


def _arranged(image: Image) -> Image:
    """Put the axes and the bands in order, and drop a ``t`` or ``z`` of length 1."""
    sizes = image.sizes
    single = {dim: 0 for dim in ("t", "z") if sizes.get(dim) == 1}
    order = [*LEADING, *(dim for dim in sizes if dim not in (*LEADING, *DIMS)), *DIMS[1:]]
    dims = tuple(dim for dim in order if dim in sizes and dim not in single)
    source: Source = Transposed(image.source, map(image.dims.index, dims))
    coords, picks = dict(image.coords), dict[str, Any](single)
    bands = coords.get("wavelength")
    if dims[0] == "wavelength" and bands is not None and (np.diff(bands) < 0).any():
        picks["wavelength"] = np.argsort(bands)
        coords["wavelength"] = np.sort(bands)
        source = Taken(source, picks["wavelength"])
    extra = {
        name: variable.isel(picks, missing_dims="ignore").transpose(*dims, missing_dims="ignore")
        for name, variable in image.extra.items()
    }
    return replace(image, source=source, dims=dims, coords=coords, extra=extra)


def lazy_array(
    source: Source,
    files: Sequence[Path],
    *options: Any,
    whole: int = 1,
    chunk_bytes: int = BLOCK_BYTES,
) -> da.Array:
    """Each chunk spans the first ``whole`` axes and the last two."""
    shape = source.shape
    bands, outer, (rows, columns) = math.prod(shape[:whole]), shape[whole:-2], shape[-2:]
    check_size({"wavelength": bands, "t": math.prod(outer), "y": rows, "x": columns})
    frame_bytes = bands * rows * columns * source.dtype.itemsize
    frames = frames_per_chunk(outer, source.grain[whole:-2], frame_bytes, chunk_bytes)
    stamps = [(str(file), (s := file.stat()).st_mtime_ns, s.st_size) for file in files]
    blocks = _Blocks(source, files[0])
    array = da.from_array(
        blocks,
        chunks=(*shape[:whole], *frames, rows, columns),
        name="read-" + tokenize(repr((stamps, shape, options))),
        getitem=_Blocks.read,
        meta=np.empty((0,) * len(shape), source.dtype),
    )
    # Dask joins an array's chunks on one core, which takes longer than reading them. These two
    # load this very array, and none derived from it, without that. xarray allows no subclass.
    array.compute = functools.partial(_load, array, array.name, blocks)
    array.__dask_postcompute__ = functools.partial(_joiner, array.chunks)
    return array


def frames_per_chunk(
    sizes: Sequence[int], grain: Sequence[int], frame_bytes: int, wanted_bytes: int
) -> list[int]:
    """Along each axis of frames: a multiple of the grain, up to about ``wanted_bytes`` in all."""
    chunk = list(map(min, sizes, grain))
    for position in range(len(chunk)):
        while chunk[position] > 1 and math.prod(chunk) * frame_bytes > MAX_CHUNK_BYTES:
            chunk[position] = math.ceil(chunk[position] / 2)
    for position in reversed(range(len(chunk))):
        factor = max(1, wanted_bytes // (math.prod(chunk) * frame_bytes))
        chunk[position] = min(sizes[position], chunk[position] * factor)
    return chunk


class _Blocks:
    def __init__(self, source: Source, path: Path) -> None:
        self.source, self.path = source, path
        self.shape, self.dtype, self.ndim = source.shape, source.dtype, len(source.shape)

    def read(self, index: tuple[slice, ...]) -> np.ndarray:
        out = np.empty([part.stop - part.start for part in index], self.dtype)
        self.fill(out, index)
        return out

    def fill(self, out: np.ndarray, index: tuple[slice, ...]) -> None:
        with naming(self.path):
            self.source.fill(out, [part.start for part in index])


def _load(array: da.Array, name: str, blocks: _Blocks, **options: Any) -> np.ndarray:
    # Assigning to a Dask array gives it another name.
    if options or array.name != name or chosen_scheduler() is not None:
        return da.Array.compute(array, **options)
    out = np.empty(array.shape, array.dtype)
    _in_runs(lambda index: blocks.fill(out[index], index), slices_from_chunks(array.chunks))
    return out


def _joiner(chunks: tuple[tuple[int, ...], ...]) -> tuple[Any, tuple[Any, ...]]:
    return functools.partial(_join, chunks), ()


def _join(chunks: tuple[tuple[int, ...], ...], nested: list[Any]) -> np.ndarray:
    blocks = list(flatten(nested))
    out = np.empty([sum(sizes) for sizes in chunks], blocks[0].dtype)
    pairs = list(zip(slices_from_chunks(chunks), blocks, strict=True))
    _in_runs(lambda pair: np.copyto(out[pair[0]], pair[1]), pairs)
    return out


def _in_runs(work: Callable[[Any], None], items: Sequence[Any]) -> None:
    """Threads that fill neighbouring chunks would wait for the same fresh pages of memory."""
    step = math.ceil(len(items) / 8)
    in_threads(lambda at: list(map(work, items[at : at + step])), range(0, len(items), step))
