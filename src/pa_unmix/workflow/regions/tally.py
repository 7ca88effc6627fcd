"""Sums and quartiles over regions, in one pass over blocks of frames and in bounded memory."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pa_unmix.frames import CHUNK_BYTES, by_frames, in_threads
from pa_unmix.jit import exact_float, for_kernels
from pa_unmix.workflow.regions.areas import Areas
from pa_unmix.workflow.regions.kernels import add_counts, add_sums, fill_histograms

# Shares are counted at this many steps from 0 to 1, so that the slices of a volume can be merged.
_STEPS = 10_000
_QUARTILES = (0.25, 0.5, 0.75)
_AXES = ("t", "z", "y", "x")


class Totals(NamedTuple):
    """Each array ends in ``(t, region)``."""

    pixels: np.ndarray
    used: np.ndarray  # the pixels in ``sums``
    sums: np.ndarray  # for each band of each stack
    flagged: np.ndarray  # for each flag: its true pixels, and the used among them
    quartiles: np.ndarray  # for each share: lower, median, upper


class _Part(NamedTuple):
    """Totals of some slices. A histogram is a sorted row ``(bin, count)`` for each filled bin."""

    counts: np.ndarray  # as ``flagged``, after a flag that is true everywhere
    sums: np.ndarray
    histograms: list[np.ndarray]


def tally(
    areas: Areas,
    use: xr.DataArray,
    stacks: Sequence[xr.DataArray] = (),
    flags: Sequence[xr.DataArray] = (),
    shares: Sequence[xr.DataArray] = (),
) -> Any:
    """Total images over regions. The result is lazy if an image is: give it to `join`.

    Parameters
    ----------
    stacks
        Their bands are summed where ``use`` is true and all of them are finite.
    flags
        Boolean images, whose true pixels are counted. The first has all image dims.
    shares
        Images from 0 to 1, whose quartiles are found without their NaN.
    """
    grid = flags[0]
    numbered = areas.varying and "z" in grid.dims
    slices = [xr.DataArray(np.arange(grid.sizes["z"]), dims="z")] if numbered else []
    groups = [stacks, flags, shares, areas.images, [use], slices]
    images = [image for group in groups for image in group]
    still = None if areas.varying else areas.runs(0)
    counter = _Counter(
        areas._replace(images=()),
        still,
        tuple(map(len, groups)),
        tuple(tuple(map(str, image.dims)) for image in images),
    )
    if any(image.chunks is not None for image in images):
        return _lazily(counter, [*map(by_frames, stacks), *images[len(stacks) :]], grid)
    times = grid.sizes.get("t", 1)
    step = max(1, CHUNK_BYTES * times // sum(image.nbytes for image in images))
    variables = [image.variable for image in images]

    def run(start: int) -> Totals:
        span = {"t": slice(start, start + step)}
        return _finish(counter(*(v.isel(span, missing_dims="ignore").data for v in variables)))

    return _boxed(*in_threads(run, range(0, times, step), label="Regions"))


def join(tallied: np.ndarray) -> Totals:
    """The totals, from the computed result of `tally`."""
    return _concatenate(*tallied.flat)


def _concatenate(*spans: Totals) -> Totals:
    return Totals(*(np.concatenate(parts, axis=-2) for parts in zip(*spans, strict=True)))


class _Counter(NamedTuple):
    """Counts one block. It gets the block of each image, and knows their dims and roles."""

    areas: Areas
    still: np.ndarray | None  # the runs, where all frames share them
    lengths: tuple[int, ...]
    dims: tuple[tuple[str, ...], ...]

    def __call__(self, *blocks: np.ndarray) -> _Part:
        arrays = (
            block[..., *(slice(None) if dim in dims else None for dim in _AXES)]
            for block, dims in zip(blocks, self.dims, strict=True)
        )
        stacks, flags, shares, labels, [use], slices = (
            list(itertools.islice(arrays, length)) for length in self.lengths
        )
        shape = flags[0].shape
        times, regions = shape[0], len(self.areas.names)
        stacks = [for_kernels(s, exact_float(s)) for s in stacks]
        use, *flags = (
            np.broadcast_to(for_kernels(flag, bool), shape)
            for flag in (use, np.ones((1, 1, *shape[2:]), bool), *flags)
        )
        total = _Part(
            np.zeros((len(flags), 2, times, regions), np.int64),
            np.zeros((sum(map(len, stacks)), times, regions)),
            [np.empty((0, 2), np.int64)] * len(shares),
        )
        numbers = slices[0].flat if slices else range(shape[1])
        moving = any(len(image) > 1 for image in labels)
        spans = [slice(t, t + 1) for t in range(times)] if moving else [slice(0, times)]
        for (z, number), span in itertools.product(enumerate(numbers), spans):
            planes = [image[span.start % len(image), z % image.shape[1]] for image in labels]
            runs = self.areas.runs(number, planes) if self.still is None else self.still
            if not len(runs):
                continue
            sums, used = _sum_finite([s[:, span, z] for s in stacks], use[span, z], runs, regions)
            total.sums[:, span] += sums
            for flag, counts in zip(flags, total.counts, strict=True):
                add_counts(flag[span, z], used, runs, counts[:, span])
            for position, image in enumerate(shares):
                found = _histogram(image[span, z], runs, regions)
                found[:, 0] += span.start * regions * (_STEPS + 1)
                total.histograms[position] = _add_histograms(total.histograms[position], found)
        return total


def dropped(block: np.ndarray) -> np.ndarray:
    """Which frames of ``(bands, frames, y, x)`` are all zero, and so missing rather than dark."""
    return np.array([not any(map(np.any, frame)) for frame in block.swapaxes(0, 1)])


def _sum_finite(
    stacks: list[np.ndarray], use: np.ndarray, runs: np.ndarray, regions: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sums, and the pixels in them. A dropped frame has none."""

    def summed() -> np.ndarray:
        parts = [np.zeros((len(stack), len(use), regions)) for stack in stacks]
        for stack, sums in zip(stacks, parts, strict=True):
            add_sums(stack, use, runs, sums)
        return np.concatenate([np.empty((0, len(use), regions)), *parts])

    sums = summed()
    if stacks and not sums.any(axis=(0, 2)).all():
        use = np.ascontiguousarray(use & ~dropped(stacks[0])[:, None, None])
    if np.isfinite(sums).all():
        return sums, use
    for stack in stacks:
        use = np.ascontiguousarray(use & np.isfinite(stack).all(axis=0))
    return summed(), use


def _histogram(shares: np.ndarray, runs: np.ndarray, regions: int) -> np.ndarray:
    most = min(int((runs[:, 3] - runs[:, 2]).sum()), regions * (_STEPS + 1))
    room = np.empty((len(shares) * most, 2), np.int64)
    return room[: fill_histograms(shares, runs, regions, _STEPS, room)].copy()


def _add_histograms(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if not (len(first) and len(second)):
        return first if len(first) else second
    both = np.concatenate([first, second])
    bins, counts = both.take(np.argsort(both[:, 0], kind="stable"), axis=0).T
    starts = np.flatnonzero(np.diff(bins, prepend=-1))
    return np.column_stack([bins[starts], np.add.reduceat(counts, starts)])


def _lazily(counter: _Counter, images: list[xr.DataArray], grid: xr.DataArray) -> Any:
    import dask.array as da

    leader = next(i for i in images if i.chunks is not None and set(grid.dims) <= set(i.dims))
    outer = tuple(dim for dim in ("t", "z") if dim in grid.dims)
    arguments: list[Any] = []
    for image in images:
        chunks = tuple(leader.chunksizes[d] if d in outer else -1 for d in image.dims)
        lazy = image.data if image.chunks else da.from_array(image.data, chunks, name=False)
        arguments += [lazy.rechunk(chunks), image.dims]
    whole = "z" not in outer or len(leader.chunksizes["z"]) == 1
    meta = np.empty((0,) * max(len(outer), 1), object)
    parts = da.blockwise(
        functools.partial(_count_chunk, counter, whole, meta.ndim),
        outer or ("t",),
        *arguments,
        new_axes=None if outer else {"t": 1},
        adjust_chunks=dict.fromkeys(outer, 1),
        align_arrays=False,
        meta=meta,
        token="tally",
    )
    if not whole:
        parts = _reduced(parts, -1, _merge, _finish)
    # Joined as they come: thousands of small arrays would pin the heap between the blocks.
    return _reduced(parts, 0, _concatenate, None) if "t" in outer else parts


def _reduced(boxes: Any, axis: int, pair: Callable[..., Any], finish: Any) -> Any:
    import dask.array as da

    combine, last = (functools.partial(_reduce_chunks, pair, end) for end in (None, finish))
    options = {"keepdims": True, "dtype": object, "meta": boxes._meta, "split_every": 16}
    return da.reduction(boxes, combine, last, axis=axis, combine=combine, **options)


def _count_chunk(counter: _Counter, whole: bool, rank: int, *chunks: Any) -> np.ndarray:
    """Dask nests each chunk in a list for each axis that is summed away."""
    blocks = []
    for chunk in chunks:
        while isinstance(chunk, list):
            (chunk,) = chunk
        blocks.append(chunk)
    part = counter(*blocks)
    return _boxed(_finish(part) if whole else part).reshape((1,) * rank)


def _reduce_chunks(pair: Callable[..., Any], finish: Any, boxes: np.ndarray, **_: Any) -> Any:
    if not boxes.size:  # Dask asking for the type
        return boxes
    item = functools.reduce(pair, boxes.flat)
    return _boxed(finish(item) if finish else item).reshape((1,) * boxes.ndim)


def _boxed(*items: Any) -> np.ndarray:
    return np.fromiter(items, object)


def _merge(first: _Part, second: _Part) -> _Part:
    histograms = list(map(_add_histograms, first.histograms, second.histograms))
    return _Part(first.counts + second.counts, first.sums + second.sums, histograms)


def _finish(part: _Part) -> Totals:
    pixels, used = part.counts[0]
    quartiles = [_quartiles(histogram, pixels.size) for histogram in part.histograms]
    found = np.reshape(quartiles, (len(quartiles), len(_QUARTILES), *pixels.shape))
    return Totals(pixels, used, part.sums, part.counts[1:], found)


def _quartiles(histogram: np.ndarray, cells: int) -> np.ndarray:
    """As `numpy.quantile` gives them for each cell's values."""
    bins, counts = histogram.T
    before = np.concatenate([[0], counts.cumsum()])
    edges = before[np.searchsorted(bins, np.arange(cells + 1) * (_STEPS + 1))]
    sizes = np.diff(edges)
    ranks = (edges[:-1] + np.multiply.outer(_QUARTILES, sizes - 1))[:, sizes > 0]
    below, share = np.divmod(ranks, 1)
    low, high = (
        bins[np.searchsorted(before, rank.astype(int), "right") - 1] % (_STEPS + 1)
        for rank in (below, np.ceil(ranks))
    )
    found = np.full((len(_QUARTILES), cells), np.nan)
    found[:, sizes > 0] = (low + (high - low) * share) / _STEPS
    return found
