"""Independent component analysis, as An and Cox apply it (doi:10.1117/1.JBO.23.7.076007)."""

import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pa_unmix.abundance.fastica import Separation, separate
from pa_unmix.abundance.linear import project
from pa_unmix.errors import InputError
from pa_unmix.sampling import loaded, sample_pixels
from pa_unmix.spectra.likeness import spectral_angle
from pa_unmix.spectra.model import TABLE, absorber_named, as_spectra, at_bands, names_of
from pa_unmix.stack import MAX_COMPONENTS, as_mask, check_stack

MAX_ANGLE = 15.0
WHOLE_VALUES = 2**27  # a stack of up to this many values is fitted on all of its pixels,
SAMPLE_VALUES = 2**25  # and a larger one on a sample of this many


class ConvergenceWarning(RuntimeWarning):
    """An iteration ended before it settled."""


def ica(
    stack: xr.DataArray,
    count: int,
    *,
    reference: xr.DataArray | None = None,
    mask: Any = None,
    seed: int = 0,
    names: Mapping[str, str] | None = None,
    max_angle: float = MAX_ANGLE,
    max_iterations: int = 400,
) -> xr.Dataset:
    """Unmix absorbers whose spectra are not known well, but whose places are unrelated.

    That excludes Hb and HbO2, so these maps give no sO2. The fit is made now, and the maps are
    lazy if the stack is.

    Parameters
    ----------
    count
        How many principal components are kept, and so how many components are found.
    reference
        Known spectra. Components are paired with them one to one, and each that lies within
        ``max_angle`` degrees of its partner takes its name and its scale, so that the maps are
        concentrations on one scale. Any other is "component N", with a spectrum that peaks at 1.
    names
        Your own names, such as ``{"component 3": "ICG"}``.

    Returns
    -------
    ``abundance``, ``spectra``, and the ``unmixing`` matrix that gives one from the stack.
    The coordinate ``angle`` is each component's from its reference. The attributes are
    ``explained_variance`` (0 to 1; the paper needed 0.75), ``variance_shares`` (of each principal
    component), ``iterations`` and ``converged``.
    """
    stack = check_stack(stack)
    bands = stack["wavelength"].values
    most = min(len(bands), MAX_COMPONENTS)
    if not isinstance(count, numbers.Integral) or not 1 <= count <= most:
        raise InputError(
            f"ICA finds from 1 to {most} components in {len(bands)} bands, not {count!r}."
        )
    if reference is not None:
        reference = at_bands(reference, bands)
    mask = as_mask(mask, stack)
    found = separate(_pixels(stack, mask, seed), int(count), seed, max_iterations)
    if not found.converged:
        warnings.warn(
            f"ICA did not converge in {max_iterations} iterations, so its maps may be mixtures. "
            "Components that hold only noise cause this: ask for fewer.",
            ConvergenceWarning,
            stacklevel=2,
        )
    unmixing, spectra, labels, angles = _identified(found, reference, max_angle)
    result = apply_unmixing(stack, unmixing, spectra, labels, names=names, mask=mask, angles=angles)
    result.attrs |= {
        "explained_variance": float(found.variance_shares[:count].sum()),
        "variance_shares": found.variance_shares.tolist(),
        "iterations": found.iterations,
        "converged": found.converged,
    }
    return result


def apply_unmixing(
    stack: xr.DataArray,
    unmixing: np.ndarray,
    spectra: np.ndarray,
    labels: Sequence[str],
    *,
    names: Mapping[str, str] | None = None,
    mask: Any = None,
    angles: np.ndarray | None = None,
) -> xr.Dataset:
    """The result of `ica` for a fitted model, on a checked stack with the model's bands."""
    names = names or {}
    if unknown := [name for name in names if name not in labels]:
        raise InputError(f"ICA has no {unknown[0]!r} to rename. It has {', '.join(labels)}.")
    renamed = [names.get(label, label) for label in labels]
    labelled = as_spectra(spectra, stack["wavelength"].values, renamed, unit=TABLE)
    # A name that likeness gave does not say what a component is. Only the user's does.
    absorbers = [absorber_named(names.get(label, "")) for label in labels]
    abundance = project(stack, unmixing, labelled["component"], mask)
    # Built in one step: all is on the stack's own grid, and xarray's alignment is slow.
    coords: dict[Any, Any] = {**abundance.coords.variables, **labelled.coords.variables}
    coords["absorber"] = "component", absorbers
    if angles is not None:
        coords["angle"] = "component", angles
    arrays = {
        "abundance": (abundance.dims, abundance.data, {"method": "ica"}),
        "spectra": labelled.variable,
        "unmixing": (labelled.dims, unmixing),
    }
    return xr.Dataset(arrays, coords, attrs={"method": "ica"})


def _pixels(stack: xr.DataArray, mask: xr.DataArray | None, seed: int) -> np.ndarray:
    """``(bands, n)``. All pixels where they fit, as a sample can miss a small source."""
    bands = stack.sizes["wavelength"]
    if stack.size > WHOLE_VALUES:
        return sample_pixels(stack, mask, SAMPLE_VALUES // bands, seed)[0]
    stack, mask = loaded(stack, mask)
    pixels = stack.values.reshape(bands, -1)
    if mask is None or mask.values.all():
        return pixels
    grid = {dim: stack.sizes[dim] for dim in stack.dims[1:]}
    return pixels.compress(mask.variable.set_dims(grid).values.ravel(), axis=1)


def _identified(
    found: Separation, reference: xr.DataArray | None, max_angle: float
) -> tuple[np.ndarray, np.ndarray, list[str], np.ndarray]:
    """Settle what ICA leaves open: each component's name, scale and place in the order.

    The matrix applies to pixels as they are, which restores the components' means.
    """
    unmixing, spectra = found.unmixing, found.spectra
    scales, angles = np.abs(spectra).max(axis=1), np.full(len(spectra), np.nan)
    named = {}
    if reference is not None:
        for own, other, angle in _pairs(spectra, reference.values, max_angle):
            known = reference.values[other]
            # A spectrum k times the known one has a map 1/k times the concentration.
            scales[own], angles[own] = spectra[own] @ known / (known @ known), angle
            named[own] = names_of(reference)[other]
    by_variance = np.argsort(-np.linalg.norm(spectra, axis=1), kind="stable")
    order = [*named, *(int(own) for own in by_variance if own not in named)]
    spare = (f"component {n}" for n in range(len(named) + 1, 2 * len(order) + 2))
    spare = (label for label in spare if label not in named.values())
    labels = [named[own] if own in named else next(spare) for own in order]
    scales = scales[:, None]
    return (unmixing * scales)[order], (spectra / scales)[order], labels, angles[order]


def _pairs(spectra: np.ndarray, known: np.ndarray, most: float) -> list[tuple[int, int, float]]:
    """Component, reference and angle of each match, in the references' order."""
    from scipy.optimize import linear_sum_assignment

    angles = np.nan_to_num(spectral_angle(known[:, None], spectra), nan=180)
    # Capped, so that a component that matches nothing cannot push another off its match.
    others, owns = linear_sum_assignment(np.minimum(angles, most))
    return [
        (int(own), int(other), float(angles[other, own]))
        for other, own in zip(others, owns, strict=True)
        if angles[other, own] < most
    ]
