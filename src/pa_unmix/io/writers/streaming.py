"""One pass over a result's frames, on threads or a cluster, that hands each block to a writer."""

import functools
import itertools
import math
import uuid
from collections.abc import Callable, Sequence
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.core import flatten

from pa_unmix.frames import BLOCK_BYTES, in_threads
from pa_unmix.io.lazy import frames_per_chunk
from pa_unmix.io.writers.plan import Plan
from pa_unmix.progress import chosen_scheduler, compute, report

LABEL = "Writing"
_SMALLEST_BLOCK_BYTES = 2**18  # Dask chunks below this are merged

# Gets a channel, the first t and z, and that channel's (t, z, y, x) block. It must pickle.
Sink = Callable[[int, int, int, np.ndarray], None]


class Streamed(NamedTuple):
    limits: np.ndarray  # (channel, 2): about the least and the greatest finite value
    alongside: tuple[Any, ...]


def block_frames(plan: Plan) -> list[int]:
    """How many frames a block has along ``t`` and ``z``. It follows the result's own chunks."""
    channels, times, slices, rows, columns = plan.shape
    lazy = [
        dict(zip(picture.axes, picture.data.chunksize, strict=True))
        for picture in plan.pictures
        if isinstance(picture.data, da.Array)
    ]
    grain = [int(max((chunk.get(axis, 1) for chunk in lazy), default=1)) for axis in "tz"]
    frame_bytes = channels * rows * columns * plan.dtype.itemsize
    wanted = _SMALLEST_BLOCK_BYTES if lazy else BLOCK_BYTES
    return frames_per_chunk((times, slices), grain, frame_bytes, wanted)


def stream(plan: Plan, sink: Sink, alongside: Sequence[Any]) -> Streamed:
    steps = block_frames(plan)
    starts = [range(0, size, step) for size, step in zip(plan.shape[1:3], steps, strict=True)]
    put = functools.partial(_put, sink, [picture.axes for picture in plan.pictures])
    if any(isinstance(picture.data, da.Array) for picture in plan.pictures):
        limits, *others = _compute_together(_put_lazily(put, starts, plan), *alongside)
    else:

        def put_block(start: tuple[int, ...]) -> np.ndarray:
            t, z = start
            spans = {"t": slice(t, t + steps[0]), "z": slice(z, z + steps[1])}
            blocks = (p.data[*(spans.get(a, slice(None)) for a in p.axes)] for p in plan.pictures)
            return put(t, z, *blocks)

        limits = np.array(in_threads(put_block, list(itertools.product(*starts)), label=LABEL))
        others = list(compute(LABEL, *alongside))
    limits = limits.reshape(-1, plan.shape[0], 2)
    overall = np.stack([np.fmin.reduce(limits[..., 0]), np.fmax.reduce(limits[..., 1])], axis=1)
    return Streamed(overall, tuple(others))


def _put(sink: Sink, axes: Sequence[str], t: Any, z: Any, *own: np.ndarray) -> np.ndarray:
    # Axes are added here, since in Dask that would be one more task for each block of each map.
    blocks = [
        block[*(slice(None) if axis in present else None for axis in "ctzyx")]
        for block, present in zip(own, axes, strict=True)
    ]
    grid = np.broadcast_shapes(*(block.shape[1:] for block in blocks))
    limits, t, z = [], np.asarray(t).item(), np.asarray(z).item()
    for channel, values in enumerate(itertools.chain(*blocks)):
        sink(channel, t, z, np.broadcast_to(values, grid))
        some = values[..., :: max(1, grid[-2] // 32), :]
        limits += [np.fmin.reduce(some, axis=None), np.fmax.reduce(some, axis=None)]
    return np.array(limits, dtype=float).reshape(1, 1, 1, -1, 2)


def _put_lazily(put: Callable[..., np.ndarray], starts: Sequence[range], plan: Plan) -> da.Array:
    steps = {axis: one.step for axis, one in zip("tz", starts, strict=True)}
    arguments: list[Any] = []
    for index, one in zip("tz", starts, strict=True):
        arguments += [da.from_array(np.array(one), chunks=1), index]
    for _, array, axes, _ in plan.pictures:
        chunks = tuple(steps.get(axis, -1) for axis in axes)
        lazy = isinstance(array, da.Array)
        chunked = array.rechunk(chunks) if lazy else da.from_array(array, chunks, name=False)
        arguments += [chunked, axes]
    return da.blockwise(
        put,
        "ctzyx",
        *arguments,
        new_axes=None if any("c" in picture.axes for picture in plan.pictures) else {"c": 1},
        adjust_chunks={"c": 1, "t": 1, "z": 1, "y": plan.shape[0], "x": 2},
        align_arrays=False,
        meta=np.empty((0,) * 5),
        name=f"write-{uuid.uuid4().hex}",
    )


def _compute_together(written: da.Array, *alongside: Any) -> tuple[Any, ...]:
    # Dask optimises each kind of collection apart, which would give each its own copy of the reads.
    fuse = all(isinstance(one, da.Array) for one in alongside)
    total = math.prod(written.numblocks)
    report(LABEL, 0, total)
    client = getattr(chosen_scheduler(), "__self__", None)
    if client is None:
        done, keys = itertools.count(1), set(flatten(written.__dask_keys__()))

        def after_task(key: Any, *_: Any) -> None:
            if key in keys:
                report(LABEL, next(done), total)

        callbacks = [(None, None, None, after_task, None)]
        results = dask.compute(written, *alongside, optimize_graph=fuse, callbacks=callbacks)
        report(LABEL, total, total)
        return results

    from distributed import as_completed, futures_of

    running = dask.persist(written, *alongside, optimize_graph=fuse)
    try:
        for count, future in enumerate(as_completed(futures_of(running[0])), 1):
            if future.status != "finished":
                future.result()
            report(LABEL, count, total)
        return dask.compute(*running)
    except BaseException:
        client.cancel(futures_of(running[0]))
        raise


class Place(NamedTuple):
    """Where a channel's images go in a file of full size."""

    offset: int
    t_stride: int
    z_stride: int
    dtype: np.dtype


def write_in_place(
    path: Path, places: Sequence[Place], channel: int, t: int, z: int, block: np.ndarray
) -> None:
    """A `Sink`, once it has its first two arguments."""
    place = places[channel]
    block = np.ascontiguousarray(block, place.dtype)
    with FileIO(path, "r+") as file:
        for time, level in np.ndindex(block.shape[:2]):
            file.seek(place.offset + (t + time) * place.t_stride + (z + level) * place.z_stride)
            rest = block[time, level].reshape(-1).view(np.uint8).data
            while rest:
                rest = rest[file.write(rest) :]
