"""What a file holds, as rows of text."""

import numpy as np

from pa_unmix.errors import InputError
from pa_unmix.io.axes import as_far_as_known, as_stack_image
from pa_unmix.io.opening import opened
from pa_unmix.io.paths import Paths, name_of
from pa_unmix.io.scan import Image, Maps
from pa_unmix.io.sources import Source
from pa_unmix.stack import UNITS, list_bands


def describe(path: Paths, *, dataset: str | None = None) -> list[tuple[str, str]]:
    """Rows of ``(label, text)``. Whatever `read` would ask for is in a row called Needs."""
    with opened(path) as scan:
        rows = [("Name", name_of(scan.named_after)), ("Format", scan.format), *scan.facts.items()]
        if name := scan.shown(dataset):
            if len(scan.images) > 1:
                rows += [("Datasets", ", ".join(scan.images)), ("Described here", name)]
                if not (dataset or scan.default):
                    rows.append(("Needs", "A choice among the datasets: dataset= or --dataset."))
            rows += _image_rows(scan.images[name]())
        else:
            rows.append(("Images", "none: " + scan.no_images))
        if scan.ultrasound and (ultrasound := scan.ultrasound(name, None)):
            rows.append(("Ultrasound", _sizes(ultrasound.sizes)))
        if scan.outlines and (outlines := scan.outlines(name)):
            rows.append(("Regions", ", ".join(dict.fromkeys(one.name for one in outlines))))
        if scan.maps and scan.has_maps:
            rows += _map_rows(scan.maps(None))
        return rows


def _sizes(sizes: dict[str, int]) -> str:
    shown = {dim: size for dim, size in sizes.items() if size > 1 or dim not in ("t", "z")}
    return ", ".join(f"{dim}: {size}" for dim, size in shown.items())


def _image_rows(stored: Image) -> list[tuple[str, str]]:
    image = as_far_as_known(stored)
    bands = stored.coords.get("wavelength")
    rows = [
        ("Axes", _sizes(image.sizes)),
        ("Values", str(image.source.dtype)),
        ("Wavelengths", "not stated" if bands is None else list_bands(bands)),
    ]
    steps = {
        dim: f"{(values[-1] - values[0]) / (len(values) - 1):.4g} {UNITS[dim]}"
        for dim in "tzyx"
        if dim in image.dims and (values := image.coords.get(dim)) is not None and len(values) > 1
    }
    if "t" in steps:
        rows.append(("Frame interval", steps.pop("t")))
    size = "not stated" if image.pixel_mm is None else f"{image.pixel_mm} mm"
    rows.append(("Pixel size", ", ".join(f"{dim}: {step}" for dim, step in steps.items()) or size))
    if energy := image.extra.get("pulse_energy"):
        values = energy.values.load() if isinstance(energy.values, Source) else energy.values
        span = f"{np.nanmin(values):.4g} to {np.nanmax(values):.4g}"
        rows.append(("Pulse energy", f"{span} {energy.attrs.get('units', '')}".strip()))
    if "note" in image.attrs:
        rows.append(("Note", image.attrs["note"]))
    try:
        as_stack_image(stored, None, None)
    except InputError as error:
        rows.append(("Needs", str(error)[0].upper() + str(error)[1:]))
    return rows


def _map_rows(maps: Maps) -> list[tuple[str, str]]:
    sizes = {dim: size for one in maps.variables.values() for dim, size in one.sizes.items()}
    grid = _sizes({dim: sizes[dim] for dim in "tzyx" if dim in sizes})
    rows = [("Stored maps", f"{', '.join(maps.variables)} ({grid})")]
    if "component" in maps.coords:
        rows.append(("Components", ", ".join(map(str, np.ravel(maps.coords["component"].values)))))
    return rows
