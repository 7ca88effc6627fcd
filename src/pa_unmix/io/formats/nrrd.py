"""NRRD, whose first axis runs fastest. Its axes in space are taken as x, y and z."""

import functools
import math
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
from nrrd.reader import _determine_datatype

from pa_unmix.errors import InputError
from pa_unmix.io.axes import if_upright
from pa_unmix.io.formats.picture import COLOUR_PREVIEW
from pa_unmix.io.labels import in_our_unit
from pa_unmix.io.scan import Image, Scan, positions, unnamed, with_unnamed
from pa_unmix.io.sources import Source, Strided, Whole, gzipped, reversed_axes


def open_scan(path: Path) -> Scan:
    with path.open("rb") as file:
        header = nrrd.read_header(file)
        offset = file.tell()
    binary = path
    if name := header.get("data file", header.get("datafile")):
        binary, offset = path.parent / Path(name).name, 0
        if Path(name).parent != Path() or not binary.is_file():
            raise InputError(f"{name} is missing. Keep it in the same folder as the header.")
    shape, dtype = header["sizes"].tolist()[::-1], _determine_datatype(header)
    skips = any(header.get(f"{what}{gap}skip") for what in ("line", "byte") for gap in ("", " "))
    unpack = functools.partial(_unpack, path)
    source: Source
    if header["encoding"] == "raw" and not skips:
        source = Strided(binary, offset, shape, dtype)
    elif header["encoding"] in ("gzip", "gz"):
        source = gzipped(binary, unpack, shape, dtype)
    else:
        source = Whole(unpack, shape, dtype, binary.stat().st_size)
    image = _image(reversed_axes(source), header)
    return Scan("NRRD", list(dict.fromkeys([path, binary])), {"image": lambda: image})


def _unpack(path: Path) -> np.ndarray:
    return nrrd.read(str(path), index_order="C")[0]


def _image(source: Source, header: dict[str, Any]) -> Image:
    count = source.ndim
    steps = list(header.get("spacings", [math.nan] * count))
    if "space directions" in header:
        steps = [math.nan if d is None else math.hypot(*d) for d in header["space directions"]]
    kinds = header.get("kinds") or ["space" if step > 0 else "list" for step in steps]
    if any("color" in kind.lower() for kind in kinds):
        raise InputError(COLOUR_PREVIEW)
    spatial = [axis for axis, kind in enumerate(kinds) if kind in ("space", "domain")]
    names = dict(zip(spatial, "xyz", strict=False))
    dims = with_unnamed([names.get(a, "t" if kinds[a] == "time" else None) for a in range(count)])
    units = header.get("units") or [header.get("space units", [None])[0]] * count
    coords = {
        dim: positions(size, in_our_unit(step, unit, dim))
        for dim, size, step, unit in zip(dims, source.shape, steps, units, strict=False)
    }
    if len(spatial) < 2:  # a bare array, which most programs show with its fastest axis last
        return Image(reversed_axes(source), unnamed(count))
    image = Image(source, dims, coords)
    if "space directions" not in header:
        return image
    return if_upright(image, np.array([header["space directions"][a] for a in spatial[:2]]))
