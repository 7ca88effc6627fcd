"""What `pa-unmix run` needs to repeat the clicks: a recipe, and each scan's notes."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.session import Session
from pa_unmix.workflow.extraction import Extraction
from pa_unmix.workflow.notes import Notes, notes_path
from pa_unmix.workflow.recipe import Recipe, StackSettings
from pa_unmix.workflow.unmix import make_maps


def recipe_job(session: Session) -> Callable[[], Recipe]:
    """Work that gives the current scan's recipe, as the controls and drawings stand now.

    What was fitted to the scan is frozen, so that a cohort's amounts can be compared, unless the
    user wants it fitted afresh.
    """
    scan, updater, afresh = session.require(), session.updater, session.fit_afresh
    picked, extraction = updater.inputs_job(), scan.extraction
    stack = scan.stack_settings().replace(dataset=None)
    shown = scan.result.maps if scan.result and updater.is_current else None

    def work() -> Recipe:
        inputs = picked()
        recipe = inputs.recipe.replace(stack=stack)
        if afresh:
            return _unfitted(recipe, extraction)
        maps = make_maps(inputs.plan()) if shown is None else shown
        fitted = Recipe.from_toml(maps.attrs["recipe"])
        spectra = fitted.spectra.replace(colours=recipe.spectra.colours)
        return recipe.replace(spectra=spectra, unmix=fitted.unmix)

    return work


def notes_of(scan: OpenScan) -> Notes:
    return dataclasses.replace(scan.notes, stack=scan.stack_settings())


def has_drawings(notes: Notes) -> bool:
    parts = notes.mask, notes.surface, notes.crop, notes.labels, notes.outlines or None
    return any(part is not None for part in parts)


def save_notes(notes: Notes, path: Path) -> None:
    if path.exists():
        Notes.load(path)  # notes that this release cannot read must not be lost
    notes.save(path)


def save_beside(notes: Notes, scan: Path) -> Path | None:
    """Put notes where a run looks for them, unless there is nothing to say or to take back."""
    path = notes_path(scan)
    if not (has_drawings(notes) or notes.stack != StackSettings() or path.exists()):
        return None
    save_notes(notes, path)
    return path


def _unfitted(recipe: Recipe, extraction: Extraction | None) -> Recipe:
    """Extracted spectra give way to the settings that found them, with the user's names."""
    spectra = recipe.spectra
    if extraction and (found := [f for f in spectra.frozen if f.origin == extraction.method]):
        extract = extraction.replace(
            count=len(found),
            absorbers=tuple(own.absorber for own in found if own.absorber),
            names=tuple(own.name for own in found if not own.absorber),
        )
        others = tuple(own for own in spectra.frozen if own not in found)
        spectra = spectra.replace(frozen=others, extract=extract)
    unmix = recipe.unmix.replace(scale="auto", ica=recipe.unmix.ica.replace(frozen=None))
    return recipe.replace(spectra=spectra, unmix=unmix)
