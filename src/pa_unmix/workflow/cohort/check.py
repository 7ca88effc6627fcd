"""The check of one scan of a cohort: it opens, has its regions, and gets a fingerprint."""

import hashlib
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pa_unmix import io
from pa_unmix.abundance.linear import solvable_spectra
from pa_unmix.errors import InputError
from pa_unmix.spectra.model import bands_of
from pa_unmix.stack import as_mask, match_grid, select_bands
from pa_unmix.workflow.cohort import folders
from pa_unmix.workflow.cohort.job import Job, areas_of
from pa_unmix.workflow.notes import SUFFIX, Notes
from pa_unmix.workflow.plan import given_spectra
from pa_unmix.workflow.recipe import Recipe, StackSettings
from pa_unmix.workflow.regions.areas import find_areas, has_regions, numbered
from pa_unmix.workflow.regions.survey import check_survey
from pa_unmix.workflow.scan import Scan, open_scan


def prepare(
    path: Path,
    folder: Path,
    recipe: Recipe,
    given: StackSettings | None,
    regions: tuple[str, ...] | Path,
) -> Job:
    """Open a scan, find its regions, and raise what can be told without reading its pixels."""
    scan = open_scan(path, recipe, given)
    scan = scan._replace(notes=_with_regions(scan, folder, regions))
    stack = select_bands(scan.stack, recipe.bands)
    if recipe.spectra.extract is None:
        spectra = given_spectra(recipe.spectra, bands_of(stack))
        if recipe.unmix.method != "ica":
            solvable_spectra(spectra, stack)
    as_mask(scan.notes.mask, stack)
    check_survey(stack, areas_of(scan), recipe)

    files = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in io.scan_files(path)]
    stack = scan.stack
    grid = [(dim, stack.sizes[dim], stack.indexes.get(dim)) for dim in stack.dims]
    reading = (
        (given or StackSettings()).dims,
        stack.attrs.get("dataset"),
        given and given.wavelengths,
    )
    made_from = {
        "scan": _fingerprint(files, grid, [part or None for part in reading]),
        "notes": _fingerprint(*(getattr(scan.notes, field.name) for field in fields(Notes))),
        "recipe": _fingerprint(recipe.to_toml()),
    }
    caution = _overruled(recipe.stack, scan, given or StackSettings())
    return Job(scan, recipe.replace(stack=scan.opened_with), made_from, caution)


def _overruled(wanted: StackSettings, scan: Scan, given: StackSettings) -> str:
    """The dock saves typed settings in both places, and a user may then edit only the recipe."""
    keys = [
        key
        for key in ("wavelengths", "pixel_mm")
        if None not in (pair := (getattr(wanted, key), getattr(scan.notes.stack, key)))
        and getattr(given, key) is None
        and set(np.round(np.ravel(pair[0]), 6)) != set(np.round(np.ravel(pair[1]), 6))
    ]
    sentence = f"Its notes overrule the recipe's {' and '.join(keys)}. Change them in the dock."
    return sentence if keys else ""


def _with_regions(scan: Scan, folder: Path, wanted: tuple[str, ...] | Path) -> Notes:
    """From the sheet's file, the notes, the scan's own file, or else beside earlier results."""
    if isinstance(wanted, Path):
        found = _read_regions(wanted, scan.stack)
    elif has_regions(scan.notes):
        found = scan.notes
    else:
        stored = io.read_outlines(scan.path, dataset=scan.stack.attrs.get("dataset"))
        found = Notes(outlines=tuple(stored))
    same_scan = folders.is_from(folder, scan.path)
    if not has_regions(found) and same_scan and (folder / folders.NOTES).exists():
        found = Notes.load(folder / folders.NOTES)
    if wanted and not isinstance(wanted, Path):
        found = _only(found, wanted, scan.stack)
    return replace(
        scan.notes, outlines=found.outlines, labels=found.labels, label_names=found.label_names
    )


def _read_regions(file: Path, stack: xr.DataArray) -> Notes:
    if file.suffix != SUFFIX:
        return Notes(labels=match_grid(io.read_labels(file), stack, "label image"))
    if not has_regions(notes := Notes.load(file)):
        raise InputError(f"{file.name} holds no regions. Draw some in the Regions step, and save.")
    return notes


def _only(notes: Notes, wanted: tuple[str, ...], stack: xr.DataArray) -> Notes:
    """The regions with these names, in any letter case, under the spelling that is wanted."""
    present = list(map(str, find_areas(notes, stack).names)) if has_regions(notes) else []
    spelling = {name.casefold(): name for name in wanted}
    if absent := [n for n in wanted if n.casefold() not in map(str.casefold, present)]:
        raise InputError(
            f"The sheet asks for the region {absent[0]!r}, but this scan has "
            f"{', '.join(map(repr, present[:20])) or 'no regions'}."
        )
    outlines = tuple(
        outline._replace(name=spelling[outline.name.casefold()])
        for outline in numbered(notes.outlines)
        if outline.name.casefold() in spelling
    )
    if notes.labels is None:
        return Notes(outlines=outlines)
    named = {int(v): str(notes.label_names.get(int(v), int(v))) for v in np.unique(notes.labels)}
    kept = {v: spelling[n.casefold()] for v, n in named.items() if n.casefold() in spelling}
    labels = notes.labels * notes.labels.isin(list(kept))
    return Notes(outlines=outlines, labels=labels, label_names=kept)


def _fingerprint(*parts: Any) -> str:
    """The same for equal values, in any process and with any release of NumPy."""
    digest = hashlib.sha256()

    def add(part: Any) -> None:
        if isinstance(part, list | tuple):
            digest.update(f"[{len(part)}".encode())
            for item in part:
                add(item)
        elif hasattr(part, "shape"):
            array = np.ascontiguousarray(part)
            digest.update(f"{array.dtype.str}{array.shape}".encode())
            digest.update(array.data)
        else:
            digest.update(ascii(part).encode())

    add(parts)
    return digest.hexdigest()[:32]
