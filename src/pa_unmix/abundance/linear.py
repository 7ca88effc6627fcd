"""Linear unmixing: fully constrained, non-negative and plain least squares."""

import functools
import math
import numbers
from typing import Any, Literal

import numpy as np
import xarray as xr

from pa_unmix.abundance.solver import Solver, check_solvable
from pa_unmix.abundance.supports import Constraint
from pa_unmix.errors import InputError
from pa_unmix.frames import Output, Step, chain, map_frames
from pa_unmix.progress import compute
from pa_unmix.spectra.library import library_scales
from pa_unmix.spectra.model import SIGNAL, at_bands, bands_of, names_of
from pa_unmix.stack import as_mask, assembled, check_stack

Method = Literal["fcls", "nnls", "invert"]
Scale = float | Literal["auto"]

# Keeps the brightest pixel, whose amounts were rounded to float32, clear of saturation.
HEADROOM = 1 + 1e-5


def fcls(
    stack: xr.DataArray,
    spectra: xr.DataArray,
    *,
    shadow: bool = True,
    scale: Scale = "auto",
    mask: Any = None,
) -> xr.DataArray:
    """Fully constrained least squares: amounts are at least 0, and sum to 1 at most.

    Parameters
    ----------
    shadow
        Allow dilution, as a zero spectrum would. Without it the amounts sum to exactly 1.
    scale
        A factor on all spectra. A pixel that is brighter than the spectra saturates, so
        ``"auto"`` is 1 for spectra in the signal's unit, and otherwise just covers the brightest
        masked pixel. Finding that reads the whole stack, even a lazy one. Without the shadow no
        one factor suits all pixels, so each gets the one that fits it best.

    Returns
    -------
    float32 ``(component, ...)``, NaN outside the mask and at pixels that are not finite.
    ``attrs["scale"]`` is the factor used, or ``"auto"`` if each pixel has its own.
    See also `saturated_share`.
    """
    stack = check_stack(stack)
    spectra, mask = solvable_spectra(spectra, stack), as_mask(mask, stack)
    scale = fcls_scale(scale, shadow, stack, spectra, mask)
    abundance = _solve(stack, scaled(spectra, scale), "fcls", mask, shadow, scale)
    abundance.attrs["scale"] = scale
    return abundance


def nnls(stack: xr.DataArray, spectra: xr.DataArray, *, mask: Any = None) -> xr.DataArray:
    """Non-negative least squares. The result is laid out as that of `fcls`."""
    stack = check_stack(stack)
    return _solve(stack, solvable_spectra(spectra, stack), "nnls", as_mask(mask, stack))


def invert(stack: xr.DataArray, spectra: xr.DataArray, *, mask: Any = None) -> xr.DataArray:
    """Spectroscopic inversion: least squares with no constraint, so amounts can be negative."""
    stack = check_stack(stack)
    return _solve(stack, solvable_spectra(spectra, stack), "invert", as_mask(mask, stack))


def project(
    stack: xr.DataArray, matrix: np.ndarray, components: xr.DataArray, mask: Any = None
) -> xr.DataArray:
    """Apply a ``(components, bands)`` matrix to every pixel of a checked stack."""
    step = Step(Solver.projection(matrix), (as_mask(mask, stack),), pointwise=True)
    return map_frames(step, stack, Output(leading=components))[0].rename("abundance")


def saturated(abundance: xr.DataArray) -> xr.DataArray:
    """The pixels whose FCLS amounts sum to 1, and so may be cut off."""
    return abundance.reduce(np.sum, "component") > 1 - 1e-6


def saturated_share(abundance: xr.DataArray) -> float:
    """The share of unmixed pixels that are `saturated`."""
    unmixed = abundance.isel(component=0).notnull()
    cut_off, valid = compute("Saturation", saturated(abundance).sum(), unmixed.sum())
    return int(cut_off) / max(int(valid), 1)


def solvable_spectra(spectra: xr.DataArray, stack: xr.DataArray) -> xr.DataArray:
    """The spectra at the stack's bands, if they can be told apart there."""
    spectra = at_bands(spectra, bands_of(stack))
    check_solvable(spectra.values, names_of(spectra))
    return spectra


def scaled(spectra: xr.DataArray, scale: Scale) -> xr.DataArray:
    if scale == "auto" or scale == 1:
        return spectra
    return spectra.copy(deep=False, data=spectra.values * scale)


def solver_for(
    spectra: xr.DataArray, method: Method, shadow: bool = True, scale: Scale = 1
) -> Solver:
    """For spectra that are already `scaled`, by a ``scale`` from `fcls_scale`."""
    if method == "fcls" and scale == "auto":
        return Solver.least_squares(spectra.values, Constraint.NON_NEGATIVE, as_shares=True)
    constraints = {
        "fcls": Constraint.SUM_AT_MOST_ONE if shadow else Constraint.SUM_IS_ONE,
        "nnls": Constraint.NON_NEGATIVE,
        "invert": Constraint.NONE,
    }
    return Solver.least_squares(spectra.values, constraints[method])


def components_of(spectra: xr.DataArray) -> xr.DataArray:
    """The coordinate that abundances get from their spectra."""
    variables = {n: v for n, v in spectra.coords.variables.items() if v.dims == ("component",)}
    variables["library_scale"] = xr.Variable("component", library_scales(spectra))
    variables["spectrum_norm"] = xr.Variable(
        "component", [math.hypot(*row) for row in spectra.values]
    )
    names = variables["component"].to_base_variable()
    return assembled(names, variables, {"component": spectra.xindexes["component"]})


def fcls_scale(
    scale: Scale,
    shadow: bool,
    stack: xr.DataArray,
    spectra: xr.DataArray,
    mask: xr.DataArray | None,
    correction: Step | None = None,
) -> Scale:
    """Resolve the ``scale`` of `fcls`, for a stack that ``correction`` is applied to first.

    It stays ``"auto"`` where each pixel has its own.
    """
    if scale != "auto":
        if not isinstance(scale, numbers.Real) or not 0 < float(scale) < math.inf:
            raise InputError(f'The scale must be "auto" or a positive number, not {scale!r}.')
        return float(scale)
    if set(names_of(spectra, "unit")) == {SIGNAL}:
        return 1.0
    if not shadow:
        return "auto"
    total = Step(functools.partial(_total, solver_for(spectra, "nnls")), (mask,), pointwise=True)
    (totals,) = map_frames(chain(correction, total), stack, Output())
    (brightest,) = compute("Finding the brightest pixel", totals.data.max())
    return float(brightest) * HEADROOM or 1.0


def _total(solver: Solver, block: np.ndarray, mask: np.ndarray | None, out: np.ndarray) -> None:
    amounts = np.empty((len(solver.inverse), *out.shape), np.float32)
    solver(block, mask, amounts)
    np.fmax(amounts.sum(axis=0), 0, out=out)


def _solve(
    stack: xr.DataArray,
    spectra: xr.DataArray,
    method: Method,
    mask: xr.DataArray | None,
    shadow: bool = True,
    scale: Scale = 1,
) -> xr.DataArray:
    step = Step(solver_for(spectra, method, shadow, scale), (mask,), pointwise=True)
    (abundance,) = map_frames(step, stack, Output(leading=components_of(spectra)))
    abundance.name, abundance.attrs["method"] = "abundance", method
    return abundance
