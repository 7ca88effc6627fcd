"""The built-in absorption spectra, in 1/mm. Each table's header states its source and amount."""

import functools
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pa_unmix.errors import InputError
from pa_unmix.spectra.model import (
    ABSORBERS,
    PER_MM,
    TABLE,
    absorber_named,
    as_spectra,
    bands_of,
    interpolate,
    names_of,
)
from pa_unmix.stack import check_wavelengths


class Table(NamedTuple):
    wavelengths: np.ndarray
    values: np.ndarray
    amount: str
    source: str


def library(names: Sequence[str] | str, wavelengths: ArrayLike | str) -> xr.DataArray:
    """Absorption in 1/mm of the named absorbers, at ascending ``wavelengths`` in nm.

    The names, in any letter case, are HbO2, Hb, water, lipid, melanin, ICG, CuSO4 and NiSO4.
    `table` gives the range, the amount and the source of each.
    """
    absorbers = [_known(name) for name in ([names] if isinstance(names, str) else names)]
    if not absorbers:
        raise InputError(f"Name at least one of the library's spectra: {', '.join(ABSORBERS)}.")
    bands = check_wavelengths(wavelengths)
    return as_spectra(
        _sampled(tuple(absorbers), tuple(bands.tolist())), bands, absorbers, unit=PER_MM
    )


@functools.lru_cache(maxsize=32)
def _sampled(absorbers: tuple[str, ...], bands: tuple[float, ...]) -> np.ndarray:
    return np.array([absorption(name, bands) for name in absorbers])


def absorption(name: str, wavelengths: ArrayLike) -> np.ndarray:
    """One absorber's values in 1/mm, as a plain array in the order of ``wavelengths``."""
    own = table(name)
    return interpolate(name, own.wavelengths, own.values, np.atleast_1d(wavelengths).astype(float))


@functools.cache
def table(name: str) -> Table:
    """An absorber's whole table."""
    lines = (files(__package__) / "tables" / f"{_known(name)}.csv").read_text("utf-8").splitlines()
    amount, source = (line.partition(": ")[2] for line in lines[:2])
    columns = np.loadtxt(lines[3:], delimiter=",").T.copy()
    columns.flags.writeable = False
    return Table(columns[0], columns[1], amount, source)


def _known(name: str) -> str:
    if absorber := absorber_named(name):
        return absorber
    raise InputError(f"The library has no spectrum {name!r}. It has {', '.join(ABSORBERS)}.")


def library_scales(spectra: xr.DataArray) -> np.ndarray:
    """For each component that is one of the library's absorbers, its size over the library's.

    An abundance times this is in the library's amounts. It is NaN for other components.
    """
    bands, absorbers = bands_of(spectra), names_of(spectra, "absorber")
    scales = np.full(len(absorbers), np.nan)
    for position, absorber in enumerate(map(absorber_named, absorbers)):
        if absorber:
            own = table(absorber)
            known = np.interp(bands, own.wavelengths, own.values, left=0, right=0)
            if known.any():
                scales[position] = (spectra.values[position] * known).sum() / (known * known).sum()
    # A table's haemoglobins are in one unit already, and their ratio is the table's to say.
    kinds = zip(absorbers, names_of(spectra, "unit"), strict=True)
    if tabulated := [at for at, own in enumerate(kinds) if own in (("HbO2", TABLE), ("Hb", TABLE))]:
        scales[tabulated] = scales[tabulated].mean()
    return scales
