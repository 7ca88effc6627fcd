"""The steps around each method: choose the geometry, purify, check every pixel, and label."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray as xr

from pa_unmix.abundance.solver import check_solvable
from pa_unmix.endmembers.cloud import Cloud, squared_norms
from pa_unmix.endmembers.purity import pure_means
from pa_unmix.endmembers.scene import Scene, with_sources
from pa_unmix.endmembers.subspace import Subspace
from pa_unmix.endmembers.survey import misfits, survey
from pa_unmix.errors import InputError
from pa_unmix.sampling import quantile
from pa_unmix.spectra.model import as_spectra, bands_of

# A method: from the sample and its cloud to the corners, and their flat positions in the stack.
Method = Callable[[Scene, Subspace, Cloud], tuple[Cloud, np.ndarray]]

_POOR_FIT = 1.6  # times the squared misfit that no spectra in the subspace could avoid
_NO_WORSE = 1.15
_NEGLIGIBLE_MISFIT = 0.01  # of the pixels' norm
_JUDGES = 2048  # pixels by which fits are compared
_USUAL_SHARE = 0.9995  # of the sample; the stack's pixels that fit worse than these are looked at
_MOST_REFITS = 3
_LARGE_STACK, _LARGE_GAIN = 2**18, 0.03  # past this many pixels, refit only for such a gain


class _Fit(NamedTuple):
    space: Subspace
    corners: Cloud
    spectra: np.ndarray
    positions: np.ndarray


def search(
    method: Method, scene: Scene, count: int, dilution: bool | None, denoise: bool
) -> xr.DataArray:
    """Run a method on the sample, and again if pixels outside the sample are clearly purer."""
    fit = _best_fit(method, scene, count, dilution, denoise)
    stack, mask = scene.stack, scene.mask
    gain = _LARGE_GAIN if stack.size > _LARGE_STACK * len(stack) else 1e-4
    for refits in itertools.count():
        checked = survey(stack, mask, fit.spectra, _tolerated_misfit(scene, fit.spectra))
        if refits == _MOST_REFITS or scene.is_complete:
            break
        worst = fit.space.cloud(checked.misfits.values.astype(float))
        outdone = worst.reach_beyond(fit.space.cloud(fit.corners.values)) > 1 + gain
        if not (outdone or fit.space.has_room):
            break
        wider = scene.with_pixels(checked.misfits)
        # An axis that held only noise can take an absorber that was too rare for the sample.
        if len(wider.positions) == len(scene.positions) or (
            not outdone and wider.subspace(count, fit.space.centre is None)[0].has_room
        ):
            break
        scene, fit = wider, _best_fit(method, wider, count, dilution, denoise)

    # Bluest first, so that the order does not depend on the method or the seed.
    bands, weights = bands_of(stack), np.abs(fit.spectra)
    order = np.argsort(weights @ bands / weights.sum(axis=1))
    values = fit.spectra[order] * (1 if dilution is False else checked.cover)
    places = np.unravel_index(fit.positions[order], stack.shape[1:])
    return with_sources(as_spectra(values, bands), stack, places)


def _tolerated_misfit(scene: Scene, spectra: np.ndarray) -> float:
    return np.inf if scene.is_complete else quantile(misfits(scene.values, spectra), _USUAL_SHARE)


def _best_fit(
    method: Method, scene: Scene, count: int, dilution: bool | None, denoise: bool
) -> _Fit:
    """Left to choose, assume dilution, unless that fits poorly and a sum of 1 fits no worse."""
    fit = _fit(method, scene, count, dilution is not False, denoise)
    if dilution is not None or not denoise or not 1 < count < len(scene.values) - 1:
        return fit
    judges = np.ascontiguousarray(scene.values[:, :: 1 + len(scene.positions) // _JUDGES])
    power = squared_norms(judges).sum()
    misfit = np.sum(misfits(judges, fit.spectra).astype(float) ** 2)
    unavoidable = power - np.sum((fit.space.axes @ judges) ** 2)
    if misfit < max(_POOR_FIT * unavoidable, _NEGLIGIBLE_MISFIT**2 * power):
        return fit
    try:
        other = _fit(method, scene, count, False, denoise)
    except InputError:  # such as corners that differ only in brightness
        return fit
    # Fourth powers, so that a rare absorber that goes unexplained counts.
    own, others = (
        np.linalg.norm(misfits(scene.values, f.spectra).astype(float), 4) for f in (fit, other)
    )
    return other if others < _NO_WORSE * own else fit


def _fit(method: Method, scene: Scene, count: int, dilution: bool, denoise: bool) -> _Fit:
    space, cloud = scene.subspace(count, dilution)
    if np.count_nonzero(cloud.scale > 0) < count:
        raise InputError(
            f"Fewer than {count} pixels have a positive signal above the noise. "
            "Check the scan and the mask."
        )
    if not denoise:
        cloud = cloud._replace(noise=np.zeros_like(cloud.noise))
    corners, positions = method(scene, space, cloud)
    spectra = pure_means(cloud, corners, dilution) if denoise else corners.values.T
    try:
        check_solvable(spectra, [""] * count)
    except InputError:
        raise InputError(
            f"The pixels do not hold {count} distinct spectra. Ask for fewer components."
        ) from None
    return _Fit(space, corners, spectra, positions)
