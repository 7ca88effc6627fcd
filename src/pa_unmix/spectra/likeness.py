"""How alike spectra are in shape. Likeness is a hint: it never says what a component is."""

import contextlib

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pa_unmix.errors import InputError
from pa_unmix.spectra.library import library
from pa_unmix.spectra.model import ABSORBERS, at_bands, bands_of, check_spectra, names_of
from pa_unmix.stack import list_bands


def spectral_angle(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """The angle in degrees between spectra along the last axis. Other axes broadcast.

    It is NaN where either spectrum is zero.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        first, second = (
            values / np.linalg.norm(values, axis=-1, keepdims=True)
            for values in (np.asarray(a, dtype=float), np.asarray(b, dtype=float))
        )
    # Unlike the arc cosine, this stays exact for small angles.
    apart, along = (np.linalg.norm(first + sign * second, axis=-1) for sign in (-1, 1))
    return np.degrees(2 * np.arctan2(apart, along))


def angles_between(spectra: xr.DataArray, references: xr.DataArray) -> np.ndarray:
    """Angles in degrees, ``(spectra, references)``, over the wavelengths of ``spectra``."""
    bands = bands_of(check_spectra(spectra))
    return spectral_angle(at_bands(spectra, bands).values[:, None], at_bands(references, bands))


def pair_up(spectra: xr.DataArray, references: xr.DataArray) -> dict[str, str]:
    """Match components to references one to one, by name, with the least sum of angles."""
    from scipy.optimize import linear_sum_assignment

    own, other = (names_of(check_spectra(part)) for part in (spectra, references))
    rows, columns = linear_sum_assignment(
        np.nan_to_num(angles_between(spectra, references), nan=180)
    )
    return {own[row]: other[column] for row, column in zip(rows, columns, strict=True)}


def most_like(spectra: xr.DataArray, references: xr.DataArray | None = None) -> xr.Dataset:
    """For each component, the name of the closest ``reference`` and the ``angle`` in degrees.

    ``references`` are the library's unless given. Those that do not cover the bands are skipped.
    """
    spectra = check_spectra(spectra)
    candidates = covering(bands_of(spectra), references)
    if not candidates:
        raise InputError(
            f"No reference spectrum covers {list_bands(spectra['wavelength'])}. "
            "Load a table that does, or leave out some bands."
        )
    angles = np.hstack([angles_between(spectra, candidate) for candidate in candidates])
    closest = np.nan_to_num(angles, nan=np.inf).argmin(axis=1)
    return xr.Dataset(
        {
            "reference": ("component", [names_of(candidates[at])[0] for at in closest]),
            "angle": ("component", angles[np.arange(len(angles)), closest], {"units": "degrees"}),
        },
        coords={"component": names_of(spectra)},
    )


def covering(bands: np.ndarray, references: xr.DataArray | None = None) -> list[xr.DataArray]:
    """Each reference, or each of the library's spectra, that is known at all these bands."""
    found = []
    for each in ABSORBERS if references is None else check_spectra(references):
        with contextlib.suppress(InputError):
            found.append(library(each, bands) if isinstance(each, str) else at_bands(each, bands))
    return found
