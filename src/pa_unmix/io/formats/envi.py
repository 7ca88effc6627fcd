"""ENVI: a text header beside a binary."""

import warnings
from pathlib import Path

import numpy as np
from spectral.io import envi

from pa_unmix.errors import InputError
from pa_unmix.io.labels import in_nm, wavelengths_in
from pa_unmix.io.paths import ENVI_DATA, beside
from pa_unmix.io.scan import Image, Scan
from pa_unmix.io.sources import Scaled, Source, Strided, Transposed

_INTERLEAVES = {
    "bsq": ("bands", "lines", "samples"),
    "bil": ("lines", "bands", "samples"),
    "bip": ("lines", "samples", "bands"),
}


def open_scan(path: Path) -> Scan:
    with path.open("rb") as file:
        if b"ENVI" not in file.read(16):
            raise InputError("it is not an ENVI header. Save Analyze images as NIfTI.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Parameters with non-lowercase names")
        header = envi.read_envi_header(str(path))
    binary = beside(path, *(path.stem + ending for ending in ENVI_DATA))
    if binary is None:
        raise InputError(f"{path.stem}.img is missing. Keep it in the same folder as the header.")
    layout = envi.gen_params(header)
    order = _INTERLEAVES[header["interleave"].lower()]
    stored = Strided(binary, layout.offset, [int(header[axis]) for axis in order], layout.dtype)
    source: Source = Transposed(stored, map(order.index, _INTERLEAVES["bip"]))
    gains, offsets = (
        np.array(header.get(f"data {what} values", default), float)
        for what, default in (("gain", 1), ("offset", 0))
    )
    if (gains != 1).any() or offsets.any():
        source = Scaled(source, gains, offsets)
    if "wavelength" in header:
        unit = header.get("wavelength units", "unknown")
        bands = in_nm(header["wavelength"], "nm" if unit.lower() in ("", "unknown") else unit)
    else:
        bands = wavelengths_in(header.get("band names", []))
    image = Image(source, ("y", "x", "wavelength"), {"wavelength": bands})
    return Scan("ENVI", [binary, path], {"image": lambda: image})
