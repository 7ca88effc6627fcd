"""OME-Zarr 0.5. Version 0.4 would need two folders for every chunk, which are slow to make."""

import functools
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc
from zarr.codecs import BloscCodec

from pa_unmix.io.stored import KEY
from pa_unmix.io.writers.plan import Plan
from pa_unmix.io.writers.streaming import block_frames, stream

_COMPRESSOR = Blosc("lz4", clevel=1, shuffle=Blosc.NOSHUFFLE)
_COLOURS = ("FF0000", "0080FF", "00FF00", "FF00FF", "FFFF00", "00FFFF")
_AXES = {
    "t": ("time", "second"),
    "c": ("channel", None),
    **dict.fromkeys("zyx", ("space", "millimeter")),
}


def save(plan: Plan, path: Path, alongside: Sequence[Any]) -> tuple[Any, ...]:
    sizes = dict(zip("ctzyx", plan.shape, strict=True))
    axes = [axis for axis in _AXES if axis == "c" or axis in plan.maps.dims]
    chunk = {**sizes, "c": 1, **dict(zip("tz", block_frames(plan), strict=True))}
    fits = math.prod(chunk.values()) * plan.dtype.itemsize < Blosc.max_buffer_size
    group = zarr.create_group(path, zarr_format=3)
    group.create_array(
        "0",
        shape=[sizes[axis] for axis in axes],
        chunks=tuple(chunk[axis] for axis in axes),
        dtype=plan.dtype,
        compressors=BloscCodec(cname="lz4", clevel=1, shuffle="noshuffle") if fits else None,
        fill_value=np.nan if plan.dtype.kind == "f" else 0,
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=axes,
    )
    sink = functools.partial(_write_chunk, path / "0", axes, chunk, plan.dtype, fits)
    limits, results = stream(plan, sink, alongside)
    ome: dict[str, Any] = {
        "version": "0.5",
        "multiscales": [_multiscale(plan, axes, path.name.partition(".")[0])],
        "omero": {"channels": _channels(plan, limits)},
    }
    group.attrs.put({"ome": ome, KEY: plan.description()})
    return results


def _write_chunk(
    folder: Path,
    axes: list[str],
    chunk: dict[str, int],
    dtype: np.dtype,
    compress: bool,
    channel: int,
    t: int,
    z: int,
    block: np.ndarray,
) -> None:
    """A block is exactly one chunk, so it needs none of zarr's copies, nor its one event loop."""
    missing = [(0, chunk[axis] - size) for axis, size in zip("tzyx", block.shape, strict=True)]
    whole = not any(map(any, missing))
    block = np.ascontiguousarray(block if whole else np.pad(block, missing), dtype)
    index = {"t": t // chunk["t"], "c": channel, "z": z // chunk["z"], "y": 0, "x": 0}
    name = ".".join(["c", *(str(index[axis]) for axis in axes)])
    (folder / name).write_bytes(_COMPRESSOR.encode(block) if compress else block.data)


def _multiscale(plan: Plan, axes: list[str], name: str) -> dict[str, Any]:
    places = [plan.placement(axis) for axis in axes]
    transforms = [
        {"type": "scale", "scale": [place[1] if place else 1.0 for place in places]},
        {"type": "translation", "translation": [place[0] if place else 0.0 for place in places]},
    ]
    return {
        "name": name,
        "axes": [
            {"name": axis, "type": _AXES[axis][0], **({"unit": _AXES[axis][1]} if place else {})}
            for axis, place in zip(axes, places, strict=True)
        ],
        "datasets": [{"path": "0", "coordinateTransformations": transforms}],
    }


def _channels(plan: Plan, limits: np.ndarray) -> list[dict[str, Any]]:
    components = next((p.channels for p in plan.pictures if p.name == "abundance"), range(0))
    colours = itertools.cycle(_COLOURS)
    channels = []
    for channel, (label, (low, high)) in enumerate(zip(plan.labels, limits.tolist(), strict=True)):
        if label == "so2" or not -math.inf < low < high < math.inf:
            low, high = 0.0, 1.0
        channels.append(
            {
                "label": label,
                "color": next(colours) if channel in components else "FFFFFF",
                "active": channel in (components or [0]),
                "window": {"min": low, "max": high, "start": low, "end": high},
            }
        )
    return channels
