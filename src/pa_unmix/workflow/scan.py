"""Opening a scan's file as a recipe and the scan's own notes say."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from pa_unmix import io
from pa_unmix.stack import axis, spacing, with_pixel_size
from pa_unmix.workflow.notes import Notes, find_notes
from pa_unmix.workflow.plan import Plan, make_plan
from pa_unmix.workflow.recipe import Recipe, StackSettings
from pa_unmix.workflow.regions.areas import has_regions


class Scan(NamedTuple):
    path: Path
    stack: xr.DataArray
    ultrasound: xr.DataArray | None
    notes: Notes
    opened_with: StackSettings  # from the caller, the notes and the recipe

    def plan(self, recipe: Recipe) -> Plan:
        return make_plan(self.stack, recipe, notes=self.notes, ultrasound=self.ultrasound)


def open_scan(
    path: str | PathLike[str],
    recipe: Recipe | None = None,
    given: StackSettings | None = None,
    notes: Notes | None = None,
) -> Scan:
    """Open a scan lazily, with its ultrasound and the notes that lie beside it.

    What is ``given`` overrules the notes, which overrule the file. The recipe only fills in what
    none of these states.
    """
    path = Path(path)
    notes = find_notes(path) if notes is None else notes
    options = _stated(notes.stack) | _stated(given)
    if fallback := _stated(recipe.stack if recipe else None):
        in_file = io.stated_options(path, dataset=(fallback | options).get("dataset"))
        options = {key: value for key, value in fallback.items() if key not in in_file} | options
    framing = {key: options.get(key) for key in ("dataset", "wavelengths")}
    stack, ultrasound = io.read(path, **options), io.read_ultrasound(path, **framing)
    scan = Scan(path, stack, ultrasound, notes, StackSettings(**options))
    return _overlaid(scan, options) if "pixel_mm" in options else scan


def _overlaid(scan: Scan, options: dict[str, Any]) -> Scan:
    """Keep drawings and ultrasound on their pixels, though the pixel size is not the file's."""
    path, stack, ultrasound, notes, _ = scan
    stored = io.read(path, **{key: value for key, value in options.items() if key != "pixel_mm"})
    if (own := notes.stack.pixel_mm) != options["pixel_mm"]:
        notes = notes.moved(stored if own is None else with_pixel_size(stored, own), stack)
        notes = replace(notes, stack=notes.stack.replace(pixel_mm=options["pixel_mm"]))
    if not has_regions(notes):
        in_file = Notes(outlines=tuple(io.read_outlines(path, dataset=options.get("dataset"))))
        notes = replace(notes, outlines=in_file.moved(stored, stack).outlines)
    for dim in "zyx":
        old, new = spacing(stored, dim), spacing(stack, dim)
        if old and new and ultrasound is not None and dim in ultrasound.indexes:
            pixels = (ultrasound[dim].values - stored[dim].values[0]) / old
            places = stack[dim].values if dim == "z" else stack[dim].values[0] + pixels * new
            ultrasound = ultrasound.assign_coords({dim: axis(dim, places)})
    return scan._replace(ultrasound=ultrasound, notes=notes)


def _stated(settings: StackSettings | None) -> dict[str, Any]:
    return settings.model_dump(exclude_none=True) if settings else {}
