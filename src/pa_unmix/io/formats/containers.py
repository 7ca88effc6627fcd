"""Files of named arrays, such as HDF5, MATLAB, Zarr and .npz: which is the scan, and its bands."""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pa_unmix.io.scan import Image, Scan, unnamed, with_unnamed
from pa_unmix.io.sources import Source
from pa_unmix.stack import DIMS, MAX_BANDS

WAVELENGTH_NAME = re.compile(r"(?i)(wave_?lengths?|lambdas?|wls?|wavs?|wvls?)(_?nm)?")


class Entry(NamedTuple):
    """A numeric array. ``attrs`` may give its ``dims``, ``wavelengths`` and ``pixel_mm``."""

    shape: tuple[int, ...]
    source: Callable[[], Source]
    is_mask: bool = False
    attrs: Mapping[str, Any] = {}


def container_scan(
    kind: str, files: Sequence[Path], entries: Mapping[str, Entry], *, bands_last: bool = False
) -> Scan:
    def nearby(name: str, pattern: re.Pattern[str]) -> np.ndarray | None:
        """The short vector of such a name: an attribute, in the same group, or the only one."""
        for key, value in entries[name].attrs.items():
            if pattern.fullmatch(key) and np.asarray(value).dtype.kind in "iuf":
                return np.ravel(value).astype(float)
        group = name.rpartition("/")[0]
        found = [key for key in vectors if pattern.fullmatch(key.rpartition("/")[2])]
        found = [key for key in found if key.rpartition("/")[0] == group] or found
        return load(found[0]) if len(found) == 1 else None

    @functools.cache
    def load(name: str) -> np.ndarray:
        return entries[name].source().load().ravel().astype(float)

    def image(name: str) -> Image:
        source = entries[name].source()
        pixel_mm = nearby(name, re.compile("pixel_mm"))
        return Image(
            source,
            _dims(entries[name].attrs.get("dims", ()), source.ndim),
            {"wavelength": nearby(name, WAVELENGTH_NAME)},
            pixel_mm=None if pixel_mm is None else pixel_mm.tolist(),
            bands_last=bands_last,
        )

    def has_bands(name: str) -> bool:
        bands = nearby(name, WAVELENGTH_NAME)
        return bands is not None and len(bands) in entries[name].shape

    sizes = {name: math.prod(entry.shape) for name, entry in entries.items()}
    ranks = {name: sum(size > 1 for size in entry.shape) for name, entry in entries.items()}
    vectors = [name for name in entries if ranks[name] < 2 and 0 < sizes[name] <= MAX_BANDS]
    names = sorted((name for name in entries if ranks[name] > 1), key=lambda name: -sizes[name])
    cubes = [name for name in names if ranks[name] > 2 and not entries[name].is_mask]
    likely = [name for name in cubes if has_bands(name)] or cubes
    return Scan(
        kind,
        files,
        {name: functools.partial(image, name) for name in dict.fromkeys((*likely, *names))},
        default=likely[0] if len(likely) == 1 else None,
        no_images="it holds no numeric array of two or more axes.",
    )


def _dims(stated: Sequence[str], count: int) -> tuple[str, ...]:
    if len(stated) != count or not {"y", "x"} <= set(stated):
        return unnamed(count)
    return with_unnamed([dim if dim in DIMS else None for dim in stated])
