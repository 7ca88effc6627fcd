"""ENVI: a text header beside a binary."""

import re
from pathlib import Path
from typing import Any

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


_ENTRY = re.compile(r"^([^;=\n][^=\n]*)=[ \t]*(?:\{([^{}]*)\}|(.*))", re.MULTILINE)


def _header(path: Path) -> dict[str, Any]:
    """Not with spectral, which decodes it in the computer's own encoding, and fails on others."""
    with path.open(encoding="utf-8", errors="replace") as file:
        if "ENVI" not in file.readline(80):
            raise InputError("it is not an ENVI header. Save Analyze images as NIfTI.")
        entries = _ENTRY.findall(file.read())
    return {
        key.strip().lower(): [one.strip() for one in listed.split(",")] if listed else value.strip()
        for key, listed, value in entries
    }


def open_scan(path: Path) -> Scan:
    header = _header(path)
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
