"""A bounded, repeatable sample of a stack's pixels, for fits that are made once per scan.

Each position has a fixed pseudo-random rank, and the sample is the lowest ranks among the pixels
that qualify. So it is the same however the stack is cut into chunks.
"""

import functools
import math
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import xarray as xr
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from pa_unmix.errors import InputError
from pa_unmix.frames import by_frames, in_threads
from pa_unmix.jit import strided_kernel
from pa_unmix.progress import compute

Result = TypeVar("Result")

_RANKS = 2**63
_VALUES_PER_TASK = 2**17
_FAN_IN = 4  # chunks' results that are merged at once, which bounds the memory


class Ranked(NamedTuple):
    """Pixels in order of their flat positions in the stack, each with a rank."""

    ranks: np.ndarray
    positions: np.ndarray
    values: np.ndarray  # (bands, n)

    def take(self, indices: np.ndarray) -> Self:
        return type(self)(*(part.take(indices, axis=-1) for part in self))

    @classmethod
    def lowest(cls, limit: int, *parts: Self) -> Self:
        """The ``limit`` lowest ranks among all the parts, or fewer if there is a tie for last."""
        ranks = np.concatenate([part.ranks for part in parts])
        if len(ranks) > limit:
            cutoff = np.partition(ranks, limit)[limit]
            parts = tuple(part.take(np.flatnonzero(part.ranks < cutoff)) for part in parts)
        if len(parts) == 1:
            return parts[0]
        joined = cls(*(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))
        in_order = (np.diff(joined.positions) > 0).all()
        return joined if in_order else joined.take(np.argsort(joined.positions))


def sample_pixels(
    stack: xr.DataArray, mask: xr.DataArray | None, limit: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Draw up to ``limit`` of a checked stack's finite pixels, inside ``mask`` if there is one.

    Returns their ``(bands, n)`` spectra in the stack's type, and their ascending positions in the
    flattened image. With no such pixel, ``n`` is 0. A lazy stack is read once, chunk by chunk.
    """
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"The seed must be a whole number, 0 or more, not {seed!r}.")
    salt = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]) // 2
    draw, merge = functools.partial(_draw, limit, salt), functools.partial(Ranked.lowest, limit)
    sample = reduce_chunks("Sampling pixels", draw, merge, stack, mask)
    return sample.values, sample.positions


def quantile(values: np.ndarray, share: float) -> float:
    """Several times as fast as NumPy's, which interpolates."""
    rank = int(values.size * share)
    return float(np.partition(values, rank, axis=None)[rank])


def loaded(
    stack: xr.DataArray, mask: xr.DataArray | None
) -> tuple[xr.DataArray, xr.DataArray | None]:
    """Both in memory, after one reading of whatever they share."""
    return compute("Reading pixels", stack, mask) if _is_lazy(stack, mask) else (stack, mask)


def _is_lazy(stack: xr.DataArray, mask: xr.DataArray | None) -> bool:
    return any(hasattr(array.data, "dask") for array in (stack, mask) if array is not None)


def reduce_chunks(
    label: str,
    work: Callable[[np.ndarray, np.ndarray, np.ndarray], Result],
    merge: Callable[..., Result],
    stack: xr.DataArray,
    mask: xr.DataArray | None,
) -> Result:
    """Merge ``work(data, inside, frames)`` over a checked stack's chunks, in bounded memory.

    ``data`` is ``(bands, t, z, y, x)``, where a lone ``t`` takes the place of ``z``. ``inside`` is
    the mask with those last four axes, any of which may have length 1, and ``frames`` is
    ``(t, z)``: each frame's number in the stack.
    """
    lazy = _is_lazy(stack, mask)
    dims = (None,) * (5 - stack.ndim) + stack.dims[1:]
    data = _with_axes(by_frames(stack) if lazy else stack, ("wavelength", *dims))
    inside = np.ones((1, 1, 1, 1), bool) if mask is None else _with_axes(mask, dims)
    frames = np.arange(data.shape[1] * data.shape[2]).reshape(data.shape[1:3])
    if not lazy:
        return work(data, inside, frames)

    import dask.array as da

    own = zip(inside.shape, data.chunks[1:], strict=True)
    inside = da.asarray(inside).rechunk(tuple((1,) if size == 1 else chunk for size, chunk in own))
    # One layer of tasks: a `dask.delayed` for each chunk takes quadratic time to optimise.
    name, tasks = f"reduce-{uuid.uuid4().hex}", dict[Any, Any]()

    def add(*task: Any) -> Any:
        tasks[key := (name, len(tasks))] = task
        return key

    edges = [np.cumsum((0, *chunk)) for chunk in data.chunks[1:3]]
    parts = [
        add(
            work,
            (data.name, 0, t, z, 0, 0),
            (inside.name, t % inside.numblocks[0], z % inside.numblocks[1], 0, 0),
            frames[edges[0][t] : edges[0][t + 1], edges[1][z] : edges[1][z + 1]],
        )
        for t, z in np.ndindex(data.numblocks[1:3])
    ]
    while len(parts) > 1:
        parts = [add(merge, *parts[at : at + _FAN_IN]) for at in range(0, len(parts), _FAN_IN)]
    graph = HighLevelGraph.from_collections(name, tasks, [data, inside])
    return compute(label, Delayed(parts[0], graph, layer=name))[0]


def _with_axes(array: xr.DataArray, dims: tuple[Any, ...]) -> Any:
    return array.data[tuple(slice(None) if dim in array.dims else None for dim in dims)]


def pixels_at(data: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The ``(bands, n)`` spectra at flat positions, without copying the array."""
    values = np.empty((len(data), len(positions)), data.dtype)
    # As plain bits, any type is one that numba reads.
    bits = f"u{data.itemsize}" if data.itemsize <= 8 else complex
    source = data.view(bits)[:, *[None] * (5 - data.ndim)]
    # Each value is a wait for memory, which threads share.
    step = 1 + _VALUES_PER_TASK // len(data)
    pieces = [slice(start, start + step) for start in range(0, len(positions), step)]
    in_threads(lambda some: _gather(source, positions[some], values.view(bits)[:, some]), pieces)
    return values


@strided_kernel
def _gather(data: np.ndarray, positions: np.ndarray, out: np.ndarray) -> None:
    slices, rows, columns = data.shape[2:]
    for at in range(len(positions)):
        line, x = divmod(np.uintp(positions[at]), np.uintp(columns))
        frame, y = divmod(line, np.uintp(rows))
        t, z = divmod(frame, np.uintp(slices))
        for band in range(len(data)):
            out[band, at] = data[band, t, z, y, x]


def _draw(
    limit: int, salt: int, data: np.ndarray, inside: np.ndarray, frames: np.ndarray
) -> Ranked:
    """Sample one chunk, reading little more than the pixels that are kept."""
    data = np.asarray(data)
    masked = int(np.count_nonzero(inside)) * (math.prod(data.shape[1:]) // inside.size)
    inside = np.broadcast_to(inside, data.shape[1:])
    enough = limit
    while True:
        wanted = enough + 5 * math.isqrt(enough) + 16
        cutoff = min(_RANKS - 1, _RANKS * wanted // max(masked, 1))
        found = np.empty((3, min(masked, 2 * wanted + 64)), np.int64)
        count = _below(inside, frames, salt, cutoff, found)
        drawn = Ranked.lowest(enough, Ranked(*found[:, :count]))
        drawn = drawn._replace(values=pixels_at(data, drawn.values))  # until here, where they lie
        if not np.isfinite(drawn.values).all():
            drawn = drawn.take(np.flatnonzero(np.isfinite(drawn.values).all(axis=0)))
        if len(drawn.ranks) >= limit or enough >= masked:
            return Ranked.lowest(limit, drawn)
        enough *= 4


@strided_kernel
def _below(inside: np.ndarray, frames: np.ndarray, salt: int, cutoff: int, out: np.ndarray) -> int:
    """List the rank, the position in the stack and that in this chunk of low-ranking pixels."""
    times, slices, rows, columns = inside.shape
    ranks = np.empty(columns, np.int64)
    count = 0
    for t in range(times):
        for z in range(slices):
            for y in range(rows):
                start = (frames[t, z] * rows + y) * columns
                for x in range(columns):
                    # SplitMix64 (Steele, Lea and Flood, 2014)
                    bits = np.uint64(start + x) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(salt)
                    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
                    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
                    ranks[x] = np.int64(bits >> np.uint64(1))
                for x in range(columns):
                    if ranks[x] <= cutoff and inside[t, z, y, x] and count < out.shape[1]:
                        out[0, count] = ranks[x]
                        out[1, count] = start + x
                        out[2, count] = ((t * slices + z) * rows + y) * columns + x
                        count += 1
    return count
