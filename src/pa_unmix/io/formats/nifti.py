"""NIfTI. The axes are x, y and z as stored, and the further ones have no name."""

import functools
import gzip
import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from pa_unmix.io.axes import if_upright
from pa_unmix.io.labels import in_our_unit
from pa_unmix.io.scan import Image, Scan, positions, with_unnamed
from pa_unmix.io.sources import Scaled, Source, Strided, gzipped, reversed_axes


def open_scan(path: Path) -> Scan:
    nifti: Any = nibabel.load(path, mmap=False)
    proxy, header = nifti.dataobj, nifti.header
    shape, dtype = proxy.shape[::-1], proxy.dtype
    source: Source
    if path.suffix.lower() == ".gz":
        unpack = functools.partial(_unpack, path, proxy.offset, math.prod(shape), dtype)
        source = gzipped(path, unpack, shape, dtype, skipped=proxy.offset)
    else:
        source = Strided(path, proxy.offset, shape, dtype)
    source = reversed_axes(source)
    if (proxy.slope, proxy.inter) != (1, 0):
        source = Scaled(source, proxy.slope, proxy.inter)
    dims = with_unnamed([*"xyz", *[None] * 4][: len(shape)])
    # Programs that were told no pixel size write 1 mm.
    unit = None if header.get_zooms()[:2] == (1, 1) else header.get_xyzt_units()[0]
    coords = {
        dim: positions(size, in_our_unit(zoom, unit))
        for dim, size, zoom in zip(dims[:3], source.shape, header.get_zooms(), strict=False)
    }
    image = Image(source, dims, coords)
    if header["sform_code"] or header["qform_code"]:
        image = if_upright(image, nifti.affine[:3, :2].T)
    return Scan("NIfTI", [path], {"image": lambda: image})


def _unpack(path: Path, offset: int, count: int, dtype: np.dtype) -> np.ndarray:
    with gzip.open(path) as file:  # to its end, where the checksum is
        return np.frombuffer(file.read(offset + count * dtype.itemsize + 1), dtype, count, offset)
