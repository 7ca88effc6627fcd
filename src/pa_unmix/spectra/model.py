"""Spectra as a ``(component, wavelength)`` array, and how they meet a scan's bands.

Two coordinates run along ``component``. ``absorber`` says what a component is, and is empty
where nobody has said. ``unit`` is `SIGNAL` for spectra that are as bright as the scan's pixels,
`PER_MM` for the library's, and `TABLE` for a table in one unit of its own.
"""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pa_unmix.errors import InputError
from pa_unmix.stack import SAME_BAND_NM, assembled, axis, check_wavelengths, list_bands

SIGNAL, PER_MM, TABLE = "signal", "1/mm", "table"
ABSORBERS = ("HbO2", "Hb", "water", "lipid", "melanin", "ICG", "CuSO4", "NiSO4")
_DIMS = ("component", "wavelength")
_SPELLINGS = {name.lower(): name for name in ABSORBERS} | {
    **dict.fromkeys(("hbo", "hb02", "o2hb", "oxyhemoglobin", "oxyhaemoglobin"), "HbO2"),
    **dict.fromkeys(("hhb", "hbr", "deoxyhemoglobin", "deoxyhaemoglobin"), "Hb"),
    "h2o": "water",
}


def absorber_named(name: str) -> str:
    """The library's spelling of ``name``, or ``""`` if it names none of its absorbers."""
    return _SPELLINGS.get(str(name).strip().lower().replace("\N{SUBSCRIPT TWO}", "2"), "")


def as_spectra(
    array: ArrayLike,
    wavelengths: ArrayLike | str,
    names: Sequence[str] | None = None,
    *,
    unit: str = SIGNAL,
) -> xr.DataArray:
    """Label values of shape ``(component, wavelength)`` as spectra, in the signal's unit.

    A component that you name after a library absorber, such as ``"Hb"``, counts as that absorber.
    NaN marks wavelengths at which a spectrum is not known.
    """
    values = np.atleast_2d(np.asarray(array, dtype=float))
    bands = check_wavelengths(wavelengths)
    if values.ndim != 2 or values.shape[1] != len(bands):
        raise InputError(
            f"Spectra of shape {values.shape} have {values.shape[-1]} values each, but there are "
            f"{len(bands)} wavelengths. Give one row per component and one column per wavelength."
        )
    if names is None:
        names = _numbered(len(values))
    labels = [names] if isinstance(names, str) else [str(name) for name in names]
    if len(labels) != len(values):
        raise InputError(f"{len(labels)} names were given for {len(values)} spectra.")
    order = np.argsort(bands)
    absorbers = [absorber_named(name) for name in labels]
    columns = {"component": labels, "absorber": absorbers, "unit": [unit] * len(labels)}
    return _labelled(values[:, order], bands[order], columns)


def relabelled(spectra: xr.DataArray, **columns: Any) -> xr.DataArray:
    """Checked spectra with these coordinates along ``component`` added or replaced."""
    return _labelled(spectra.values, bands_of(spectra), _columns(spectra) | columns, spectra.attrs)


def _columns(spectra: xr.DataArray) -> dict[Any, Any]:
    return {n: c.values for n, c in spectra.coords.variables.items() if c.dims == ("component",)}


def _labelled(
    values: np.ndarray, bands: np.ndarray, columns: dict[Any, Any], attrs: Any = None
) -> xr.DataArray:
    names = tuple(map(str, columns["component"]))
    axes, indexes = _axes(names, tuple(bands.tolist()))
    coords = {dim: own.copy(deep=False) for dim, own in axes.items()}
    for name in sorted(columns.keys() - axes.keys()):
        coords[name] = xr.Variable(("component",), np.array(columns[name]))
    return assembled(xr.Variable(_DIMS, values, attrs), coords, dict(indexes))


@functools.lru_cache(maxsize=64)
def _axes(
    names: tuple[str, ...], bands: tuple[float, ...]
) -> tuple[dict[Hashable, xr.Variable], dict[Hashable, Any]]:
    """Shared, since an index cannot change, and making one outlasts unmixing a small frame."""
    _check_names(names)
    axes = xr.Coordinates({"component": list(names), "wavelength": axis("wavelength", bands)})
    return dict(axes.variables), dict(axes.xindexes)


def _check_names(names: Sequence[str]) -> None:
    if repeated := [name for position, name in enumerate(names) if name in names[:position]]:
        raise InputError(f"Duplicate spectra: {repeated[0]!r} occurs twice. Remove or rename one.")


def check_spectra(spectra: xr.DataArray) -> xr.DataArray:
    """Return ``spectra`` with both dims in order and every coordinate that we rely on."""
    coords: Any = spectra.coords.variables if isinstance(spectra, xr.DataArray) else {}
    if "wavelength" not in coords:
        raise InputError(
            "Expected spectra with wavelengths. Make them with library(names, wavelengths), "
            "as_spectra(array, wavelengths) or read_spectra(path)."
        )
    if spectra.dims != _DIMS:
        if set(spectra.dims) | {"component"} != set(_DIMS):
            raise InputError(f"Spectra have the axes component and wavelength, not {spectra.dims}.")
        whole = spectra if "component" in spectra.dims else spectra.expand_dims("component")
        return check_spectra(whole.transpose(*_DIMS))
    if (count := len(spectra)) == 0:
        raise InputError("There are no spectra. Choose at least one.")
    for name, default in (("component", _numbered(count)), ("absorber", ""), ("unit", SIGNAL)):
        if name not in coords or coords[name].ndim == 0:
            given = coords[name].values if name in coords else default
            spectra = spectra.assign_coords({name: ("component", np.full(count, given))})
    _check_names(names_of(spectra))
    return spectra


def _numbered(count: int) -> list[str]:
    return [f"component {number}" for number in range(1, count + 1)]


def names_of(array: xr.DataArray, coordinate: str = "component") -> list[str]:
    """The components' names, or another of their text coordinates, as plain strings."""
    return [str(name) for name in array.coords.variables[coordinate].values.tolist()]


def bands_of(array: xr.DataArray) -> np.ndarray:
    """The wavelengths of spectra or of a stack, in nm."""
    return np.asarray(array.coords.variables["wavelength"].values, dtype=float)


def at_bands(spectra: xr.DataArray, wavelengths: ArrayLike | str) -> xr.DataArray:
    """Interpolate spectra linearly to ``wavelengths``. They are never extrapolated."""
    spectra = check_spectra(spectra)
    own, bands = bands_of(spectra), np.sort(check_wavelengths(wavelengths))
    if np.array_equal(own, bands) and np.isfinite(spectra.data).all():
        return spectra
    order = np.argsort(own)
    rows = [
        interpolate(name, own[order], values[order], bands)
        for name, values in zip(names_of(spectra), spectra.values, strict=True)
    ]
    return _labelled(np.array(rows), bands, _columns(spectra), spectra.attrs)


def interpolate(name: str, own: np.ndarray, values: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """One spectrum, tabulated at ascending wavelengths ``own``, at ``bands``."""
    known = np.isfinite(values)
    if not known.any():
        raise InputError(f"The spectrum {name} has no finite values.")
    first, last = own[known][[0, -1]]
    if (outside := bands[(bands < first - SAME_BAND_NM) | (bands > last + SAME_BAND_NM)]).size:
        raise InputError(
            f"{name} is known from {first:g} to {last:g} nm, and not at {list_bands(outside)}. "
            "Leave those bands out, or use a spectrum that covers them."
        )
    return np.interp(bands, own[known], values[known])


def combine(parts: Sequence[xr.DataArray], wavelengths: ArrayLike | str) -> xr.DataArray:
    """Join spectra from several sources, at ``wavelengths``."""
    if not parts:
        raise InputError("There are no spectra. Choose at least one.")
    sampled = [at_bands(part, wavelengths) for part in parts]
    if len(sampled) == 1:
        return sampled[0]
    own = [_columns(part) for part in sampled]
    sources = {name for columns in own for name in columns if str(name).startswith("source_")}
    columns = {
        name: np.concatenate([c.get(name, [np.nan] * len(c["unit"])) for c in own])
        for name in ("component", "absorber", "unit", *sources)
    }
    return _labelled(np.vstack([part.values for part in sampled]), bands_of(sampled[0]), columns)


def declare(spectra: xr.DataArray, absorbers: Mapping[str, str]) -> xr.DataArray:
    """Say which absorber a component is: ``declare(found, {"component 1": "HbO2"})``.

    An empty absorber takes that back.
    """
    spectra = check_spectra(spectra)
    current = dict(zip(names_of(spectra), names_of(spectra, "absorber"), strict=True))
    if not isinstance(absorbers, Mapping):
        raise InputError(f'Name the components too, as in {{"{next(iter(current))}": "HbO2"}}.')
    for name, absorber in absorbers.items():
        if name not in current:
            raise InputError(f"There is no component {name!r}. There are {', '.join(current)}.")
        current[name] = absorber_named(absorber) or absorber
    return relabelled(spectra, absorber=list(current.values()))
