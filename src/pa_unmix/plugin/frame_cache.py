"""Lazy maps as layer data, such that all the layers of a frame share one computation.

napari slices each layer on its own. Given the maps' Dask arrays as they are, it would read and
unmix a frame once for every layer, and always on the GUI thread.
"""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any

import dask
import numpy as np
import xarray as xr

from pa_unmix.frames import frame_count, lazy_blocks
from pa_unmix.progress import track

CACHE_BYTES = 256 * 2**20
_AHEAD = 8

Frame = Mapping[str, int]


class FrameCache:
    """The most recently used frames of some images with the same ``t`` and ``z``."""

    def __init__(self, images: Mapping[Any, xr.DataArray]) -> None:
        self._images = dict(images)
        self._frames: OrderedDict[tuple[int, ...], dict[Hashable, np.ndarray]] = OrderedDict()
        self._lock = threading.Lock()
        self._sizes = {
            dim: image.sizes[dim] for dim in "tz" for image in images.values() if dim in image.dims
        }
        frame_bytes = sum(image.nbytes // frame_count(image) for image in images.values())
        self._room = CACHE_BYTES // frame_bytes

    def frame(self, frame: Frame) -> dict[Hashable, np.ndarray]:
        """Each image at these indices along ``t`` and ``z``, which it keeps for the layers."""
        place = {dim: min(max(frame.get(dim, 0), 0), size - 1) for dim, size in self._sizes.items()}
        key = tuple(place.values())
        with self._lock:
            if key in self._frames:
                self._frames.move_to_end(key)
                return self._frames[key]
        parts = {
            name: image.data[tuple(place.get(str(dim), slice(None)) for dim in image.dims)]
            for name, image in self._images.items()
        }
        # Without callbacks of its own, Dask would borrow those of napari's slicing.
        (values,) = dask.compute(parts, scheduler="sync", callbacks=[])
        with self._lock:
            self._frames[key] = values
            while len(self._frames) > max(self._room, 1):
                self._frames.popitem(last=False)
        return values

    def read_ahead(self, frame: Frame, before: Frame) -> None:
        """Compute the next few frames of a slider that has moved from ``before`` to ``frame``."""
        for count in track("Reading ahead", range(1, min(_AHEAD + 1, self._room))):
            ahead = {dim: at + count * int(np.sign(at - before[dim])) for dim, at in frame.items()}
            self.frame(ahead)

    def data(self, name: Hashable, component: int | None = None) -> Any:
        """One image, or one of its components: NumPy for a single frame, and otherwise Dask."""
        image = self._images[name]
        sizes = {str(d): n for d, n in image.sizes.items() if component is None or d != "component"}

        def block(index: tuple[slice, ...]) -> np.ndarray:
            values = self.frame({dim: at.start for dim, at in zip(sizes, index, strict=True)})[name]
            values = values if component is None else values[component]
            return values[tuple(None if dim in ("t", "z") else slice(None) for dim in sizes)]

        if frame_count(image) == 1:
            return block((slice(0, 1),) * len(sizes))
        chunks = tuple(1 if dim in ("t", "z") else -1 for dim in sizes)
        return lazy_blocks(block, tuple(sizes.values()), image.dtype, chunks)
