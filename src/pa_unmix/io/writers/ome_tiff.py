"""OME-TIFF, uncompressed, so that every image has its place before it is computed."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from pa_unmix.io.writers.plan import Plan
from pa_unmix.io.writers.streaming import Place, stream, write_in_place


def save(plan: Plan, path: Path, alongside: Sequence[Any]) -> tuple[Any, ...]:
    channels, times, slices, rows, columns = plan.shape
    wide_integers = plan.dtype.kind in "iu" and plan.dtype.itemsize == 8
    dtype = np.dtype(float) if wide_integers else plan.dtype  # OME has none
    volume = slices * rows * columns * dtype.itemsize
    size = channels * times * volume + 256 * math.prod(plan.shape[:3])
    with tifffile.TiffWriter(path, ome=True, bigtiff=size > 2**31) as file:
        offset, _ = file.write(  # type: ignore[misc]
            shape=(times, channels, slices, rows, columns),
            dtype=dtype,
            photometric="minisblack",
            metadata=_metadata(plan),
            returnoffset=True,
        )
    offsets = range(offset, offset + channels * volume, volume)
    places = [Place(first, channels * volume, volume // slices, dtype) for first in offsets]
    return stream(plan, functools.partial(write_in_place, path, places), alongside).alongside


def _metadata(plan: Plan) -> dict[str, Any]:
    channel: dict[str, Any] = {"Name": plan.labels}
    if plan.stack:
        channel["ExcitationWavelength"] = plan.maps["wavelength"].values.tolist()
        channel["ExcitationWavelengthUnit"] = ["nm"] * len(plan.labels)
    metadata: dict[str, Any] = {
        "axes": "TCZYX",
        "Description": plan.description_text(),
        "Channel": channel,
    }
    for dim in "tzyx":
        if place := plan.placement(dim):
            key = "TimeIncrement" if dim == "t" else f"PhysicalSize{dim.upper()}"
            metadata |= {key: place[1], f"{key}Unit": "s" if dim == "t" else "mm"}
    return metadata
