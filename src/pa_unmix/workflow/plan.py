"""The fits that a recipe makes once for a scan, before any map is computed."""

from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from pa_unmix import io
from pa_unmix.abundance.linear import fcls_scale, solvable_spectra
from pa_unmix.errors import InputError
from pa_unmix.frames import Step, by_frames
from pa_unmix.masking.foreground import fit_threshold
from pa_unmix.outline import rasterise
from pa_unmix.spectra.library import library
from pa_unmix.spectra.model import bands_of, combine
from pa_unmix.stack import as_mask, check_stack, select_bands
from pa_unmix.workflow.extraction import extract
from pa_unmix.workflow.fluence import correction
from pa_unmix.workflow.notes import Notes
from pa_unmix.workflow.recipe import Recipe, SpectraSettings, freeze_spectra


class Plan(NamedTuple):
    """A recipe fitted to one scan.

    Attributes
    ----------
    stack
        The chosen bands, not yet corrected.
    mask
        Over all of the stack's image dims, or ``None`` to keep every finite pixel.
    correction
        The fluence correction, if there is one.
    spectra
        At the stack's bands, before an FCLS scale. For ICA they are its reference.
    recipe
        With tables, extracted spectra and the FCLS scale frozen: it gives the same numbers again.
    """

    stack: xr.DataArray
    mask: xr.DataArray | None
    correction: Step | None
    spectra: xr.DataArray
    recipe: Recipe
    notes: Notes
    ultrasound: xr.DataArray | None = None

    def corrected(self) -> xr.DataArray:
        """The stack as it is unmixed. Where it needs correcting, it is lazy."""
        return _corrected(self.stack, self.correction)


def make_plan(
    stack: xr.DataArray,
    recipe: Recipe | None = None,
    *,
    notes: Notes | None = None,
    mask: Any = None,
    ultrasound: xr.DataArray | None = None,
) -> Plan:
    """Fit ``recipe`` to a scan. The arguments are those of `pa_unmix.unmix`."""
    recipe, notes = Recipe() if recipe is None else recipe, notes or Notes()
    if not isinstance(recipe, Recipe):
        raise InputError(f"Expected a Recipe, not {type(recipe).__name__}. Use Recipe.load(path).")
    stack = select_bands(check_stack(stack), recipe.bands)
    settings = freeze_tables(recipe.spectra)
    if settings.extract is None:  # so that a mistake is told before any pixel is read
        spectra = _spectra(settings, stack, recipe)
    step = correction(stack, recipe.fluence, surface=notes.surface, ultrasound=ultrasound)
    kept = scan_mask(stack, recipe, notes) if mask is None else _spread(mask, stack)

    if settings.extract is not None:
        everywhere = xr.ones_like(stack[0], bool).drop_vars("wavelength") if kept is None else kept
        found = extract(_corrected(stack, step), settings.extract, everywhere)
        frozen = settings.frozen + freeze_spectra(found, settings.extract.method)
        settings = settings.replace(frozen=frozen, extract=None)
        spectra = _spectra(settings, stack, recipe)
    if settings is not recipe.spectra:
        recipe = recipe.replace(spectra=settings)
    if recipe.unmix.method == "fcls":
        scale = fcls_scale(recipe.unmix.scale, recipe.unmix.shadow, stack, spectra, kept, step)
        recipe = recipe.replace(unmix=recipe.unmix.replace(scale=scale))
    return Plan(stack, kept, step, spectra, recipe, notes, ultrasound)


def scan_mask(stack: xr.DataArray, recipe: Recipe, notes: Notes) -> xr.DataArray | None:
    """The painted mask or else the recipe's, within the crop, for a stack of the chosen bands."""
    if notes.mask is not None:
        mask = _spread(notes.mask, stack)
    elif recipe.mask.method == "none" and notes.crop is None:
        return None
    else:
        mask = fit_threshold(stack, recipe.mask.method, recipe.mask.level).apply(stack)
    if notes.crop is None:
        return mask
    inside = rasterise(notes.crop, stack)
    if not inside.any():
        raise InputError("The crop holds no pixel of the scan. Draw it on the image.")
    return mask.copy(data=mask.data & inside)


def freeze_tables(settings: SpectraSettings) -> SpectraSettings:
    """The same spectra, with the values of its tables in place of their paths."""
    if not settings.tables:
        return settings
    read = [s for t in settings.tables for s in freeze_spectra(io.read_spectra(t), Path(t).name)]
    return settings.replace(tables=(), frozen=(*read, *settings.frozen))


def given_spectra(settings: SpectraSettings, wavelengths: Any) -> xr.DataArray:
    """The library's, the tables' and the frozen spectra of a recipe, at ``wavelengths``."""
    parts = [frozen.spectra() for frozen in freeze_tables(settings).frozen]
    if settings.library_names:
        parts.insert(0, library(settings.library_names, wavelengths))
    return combine(parts, wavelengths)


def _spectra(settings: SpectraSettings, stack: xr.DataArray, recipe: Recipe) -> xr.DataArray:
    spectra = given_spectra(settings, bands_of(stack))
    return spectra if recipe.unmix.method == "ica" else solvable_spectra(spectra, stack)


def _spread(mask: Any, stack: xr.DataArray) -> xr.DataArray:
    matched = as_mask(mask, stack)
    assert matched is not None
    if stack.chunks is not None and matched.chunks is None:
        matched = matched.chunk()
    if matched.dims == stack.dims[1:]:
        return matched.rename("mask")
    grid = stack.isel(wavelength=0, drop=True)
    return matched.broadcast_like(grid).transpose(*grid.dims).rename("mask")


def _corrected(stack: xr.DataArray, step: Step | None) -> xr.DataArray:
    if step is None:
        return stack
    from pa_unmix.optics.fluence import apply_step

    return apply_step(step, by_frames(stack))
