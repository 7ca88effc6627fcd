"""Opening a scan's file as a recipe and the scan's own notes say."""

from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from pa_unmix import io
from pa_unmix.workflow.notes import Notes, find_notes
from pa_unmix.workflow.plan import Plan, make_plan
from pa_unmix.workflow.recipe import Recipe, StackSettings


class Scan(NamedTuple):
    path: Path
    stack: xr.DataArray
    ultrasound: xr.DataArray | None
    notes: Notes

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
    return Scan(path, io.read(path, **options), io.read_ultrasound(path, **framing), notes)


def _stated(settings: StackSettings | None) -> dict[str, Any]:
    return settings.model_dump(exclude_none=True) if settings else {}
