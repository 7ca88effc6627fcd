"""From a stack and a recipe to maps."""

import functools
from typing import Any

import numpy as np
import xarray as xr

import pa_unmix
from pa_unmix.abundance.linear import components_of, scaled, solver_for
from pa_unmix.abundance.solver import Solver
from pa_unmix.abundance.supports import Constraint
from pa_unmix.frames import Output, Step, chain, map_frames
from pa_unmix.oxygen.saturation import SO2_ATTRS, THB_ATTRS, Blood, find_blood
from pa_unmix.workflow.fluence import FluenceSettings, corrected_stack, surface_argument
from pa_unmix.workflow.notes import Notes
from pa_unmix.workflow.plan import Plan, make_plan
from pa_unmix.workflow.recipe import Recipe


def unmix(
    stack: xr.DataArray,
    recipe: Recipe | None = None,
    *,
    notes: Notes | None = None,
    mask: Any = None,
    ultrasound: xr.DataArray | None = None,
) -> xr.Dataset:
    """Run a recipe on a stack. The default one gives masked sO2 from the library's haemoglobins.

    Parameters
    ----------
    notes
        What belongs to this scan alone: a painted mask, a skin line, a crop.
    mask
        A mask to use in place of the recipe's and the notes'.
    ultrasound
        For a recipe that finds the skin there.

    Returns
    -------
    ``abundance``, ``spectra`` and ``mask``; ``residual`` if there are more bands than components;
    ``so2`` and ``thb`` if both haemoglobins are among the absorbers; and ``so2_decoloured``,
    ``so2_uncertainty`` and ``so2_deviation`` if the recipe asks. The maps are lazy if the stack
    is. ``attrs["recipe"]`` is the recipe as TOML, with all that was fitted frozen.
    """
    return make_maps(make_plan(stack, recipe, notes=notes, mask=mask, ultrasound=ultrasound))


def make_maps(plan: Plan) -> xr.Dataset:
    """The maps of `unmix`, from a recipe that is already fitted."""
    recipe = plan.recipe
    if recipe.unmix.method == "ica":
        maps, recipe = _independent_maps(plan)
    else:
        maps = _linear_maps(plan)
    if recipe.so2.decolour:
        maps |= _decoloured_maps(plan, maps.get("so2"))
    # Every map is on the stack's own grid, so there is nothing for xarray to align.
    coords = {**maps["spectra"].coords.variables, **maps["abundance"].coords.variables}
    indexes = {**maps["spectra"].xindexes, **maps["abundance"].xindexes}
    return xr.Dataset(
        {name: image.variable for name, image in maps.items()},
        coords=xr.Coordinates(coords, indexes),
        attrs={"recipe": recipe.to_toml(), "version": pa_unmix.__version__},
    )


def _linear_maps(plan: Plan) -> dict[str, xr.DataArray]:
    settings = plan.recipe.unmix
    assert settings.method != "ica"
    spectra = scaled(plan.spectra, settings.scale if settings.method == "fcls" else 1)
    components = components_of(spectra)
    blood = find_blood(components)
    outputs = {"abundance": Output(leading=components)}
    if blood:
        outputs |= {"so2": Output(), "thb": Output()}
    if spectra.sizes["wavelength"] > spectra.sizes["component"]:
        outputs["residual"] = Output()
    if plan.mask is None:
        outputs["mask"] = Output(bool)

    solver = solver_for(spectra, settings.method, settings.shadow, settings.scale)
    kernel = functools.partial(_fill_maps, solver, blood, tuple(outputs))
    step = chain(plan.correction, Step(kernel, (plan.mask,), pointwise=True))
    maps = dict(zip(outputs, map_frames(step, plan.stack, *outputs.values()), strict=True))
    maps["abundance"].attrs["method"] = settings.method
    if settings.method == "fcls":
        maps["abundance"].attrs["scale"] = settings.scale
    if blood:
        maps["so2"].attrs, maps["thb"].attrs = SO2_ATTRS, THB_ATTRS
    if plan.mask is not None:
        maps["mask"] = plan.mask
    return maps | {"spectra": spectra}


def _fill_maps(
    solver: Solver,
    blood: Blood | None,
    names: tuple[str, ...],
    block: np.ndarray,
    mask: np.ndarray | None,
    *outputs: np.ndarray,
) -> None:
    """All maps of a block while it is in the cache."""
    out = dict(zip(names, outputs, strict=True))
    solver(block, mask, out["abundance"], out.get("residual"))
    if blood:
        blood.fill(out["abundance"], out["so2"], out["thb"], solver.constraint == Constraint.NONE)
    if "mask" in out:
        np.isfinite(out["abundance"][0], out=out["mask"])


def _independent_maps(plan: Plan) -> tuple[dict[str, xr.DataArray], Recipe]:
    from pa_unmix.masking.foreground import foreground
    from pa_unmix.workflow.ica import freeze, run_ica

    settings = plan.recipe.unmix
    mask = foreground(plan.stack, method="none") if plan.mask is None else plan.mask
    found = run_ica(plan.corrected(), settings.ica, plan.spectra, mask)
    abundance = found["abundance"].assign_attrs(found.attrs)
    maps = {"abundance": _like(abundance, plan), "spectra": found["spectra"], "mask": mask}
    return maps, plan.recipe.replace(unmix=settings.replace(ica=freeze(found, settings.ica)))


def _decoloured_maps(plan: Plan, linear: xr.DataArray | None) -> dict[str, xr.DataArray]:
    from pa_unmix.oxygen.decolour import decolour
    from pa_unmix.oxygen.deviation import deviation

    settings, drawn = plan.recipe.fluence, plan.notes.surface
    # Decolouring takes the place of a model of the tissue, so it gets only what came before that.
    stack = corrected_stack(plan.stack, FluenceSettings(pulse_energy=settings.pulse_energy))
    surface = surface_argument(plan.stack, settings, drawn, plan.ultrasound)
    found = decolour(stack, mask=plan.mask, surface=surface, water_mm=settings.water_mm)
    maps = {"so2_decoloured": found["so2"], "so2_uncertainty": found["so2_uncertainty"]}
    return maps if linear is None else maps | {"so2_deviation": deviation(found["so2"], linear)}


def _like(image: xr.DataArray, plan: Plan) -> xr.DataArray:
    """Lazy only if the stack is."""
    return image.compute() if plan.stack.chunks is None else image
