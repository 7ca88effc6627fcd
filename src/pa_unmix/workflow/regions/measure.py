"""Tables of regions over time."""

from dataclasses import replace
from typing import Any

import pandas as pd
import xarray as xr

from pa_unmix.progress import compute
from pa_unmix.stack import check_stack
from pa_unmix.workflow.cluster import loaded_if_small
from pa_unmix.workflow.notes import Notes
from pa_unmix.workflow.plan import Plan, make_plan
from pa_unmix.workflow.recipe import Recipe
from pa_unmix.workflow.regions.areas import Areas, Names, find_areas
from pa_unmix.workflow.regions.survey import Measured, Survey, check_survey


def measure_regions(
    stack: xr.DataArray,
    labels: Any,
    recipe: Recipe | None = None,
    *,
    names: Names | None = None,
    notes: Notes | None = None,
    mask: Any = None,
    ultrasound: xr.DataArray | None = None,
) -> pd.DataFrame:
    """A tidy table with a row for each region and time.

    Amounts and sO2 come from unmixing each region's mean spectrum. The mean is over the region's
    pixels that hold signal, and those are the same at all times.

    Parameters
    ----------
    labels
        An integer image with 0 outside the regions, a boolean image, a mapping from names to
        such images, a list of `Outline`, or a scan's `Notes`. An image may lack ``t`` and ``z``.
    names
        For the values of an integer image: a mapping, or a list for 1, 2 and so on. Without them
        a region is called by its value.
    notes, mask, ultrasound
        As for `pa_unmix.unmix`.
    """
    plan, areas = _fit(stack, labels, recipe, names, notes, mask, ultrasound)
    recipe = plan.recipe  # the windows do not enter this table, and their maps cost time
    recipe = recipe.replace(regions=recipe.regions.replace(baseline=None, response=None))
    return measure(plan._replace(recipe=recipe), areas).table


def measure_response(
    stack: xr.DataArray,
    labels: Any,
    recipe: Recipe | None = None,
    *,
    names: Names | None = None,
    notes: Notes | None = None,
    mask: Any = None,
    ultrasound: xr.DataArray | None = None,
) -> pd.DataFrame:
    """A row for each region and quantity that sums up the time course of `measure_regions`.

    It has the ``mean`` over time. With the recipe's windows it also has ``baseline``,
    ``response``, ``change``, ``responding_fraction``, ``peak``, ``time_to_peak`` and ``auc``.
    """
    return measure(*_fit(stack, labels, recipe, names, notes, mask, ultrasound)).summary


def _fit(
    stack: xr.DataArray,
    labels: Any,
    recipe: Recipe | None,
    names: Names | None,
    notes: Notes | None,
    mask: Any,
    ultrasound: xr.DataArray | None,
) -> tuple[Plan, Areas]:
    """For tables alone, which need no pixel outside the regions solved."""
    stack = check_stack(stack)
    areas = find_areas(labels, stack, names)
    notes = notes or (labels if isinstance(labels, Notes) else Notes())
    notes = notes if mask is None else replace(notes, mask=mask)
    plan = make_plan(loaded_if_small(stack), recipe, notes=notes, ultrasound=ultrasound)
    check_survey(plan.stack, areas, plan.recipe)
    pointwise = plan.recipe.unmix.method != "ica" and not plan.recipe.so2.decolour
    if pointwise and plan.mask is not None and not areas.varying:
        inside = areas.painted({}, stack.shape[-2:]) != 0
        plan = plan._replace(mask=plan.mask.copy(data=plan.mask.data & inside))
    return plan, areas


def measure(plan: Plan, areas: Areas) -> Measured:
    """Measure the regions of a scan that a recipe is already fitted to."""
    survey = Survey(plan, areas)
    return survey.finish(compute("Regions", *survey.pending))
