"""The recipe's section that finds spectra in the scan itself."""

import importlib
from typing import Any, Literal, Self

import xarray as xr
from pydantic import Field, model_validator

from pa_unmix.errors import InputError
from pa_unmix.spectra.library import library
from pa_unmix.spectra.likeness import pair_up
from pa_unmix.spectra.model import ABSORBERS, absorber_named, check_spectra, declare, names_of
from pa_unmix.stack import MAX_COMPONENTS
from pa_unmix.workflow.settings import Positive, Settings

METHODS = {"glup": "GLUP", "vca": "VCA", "nfindr": "N-FINDR", "ssms": "SSM-S"}
# The settings that only one method has.
OWN_SETTINGS = {"glup": ("mu",), "ssms": ("spatial_radius", "spectral_radius")}


class Extraction(Settings):
    """How to extract endmembers, and what the user says they are.

    ``absorbers`` lists library absorbers that are among the components, in any order. Each scan's
    components are matched to them one to one by spectral angle, and are named after them.
    ``names`` names the other components, which come with the bluest spectrum first.
    """

    method: Literal["vca", "nfindr", "glup", "ssms"] = "vca"
    count: int = Field(default=2, ge=1, le=MAX_COMPONENTS)
    seed: int = Field(default=0, ge=0)
    dilution: bool | None = None
    denoise: bool = True
    mu: Positive | None = None
    spatial_radius: Positive | None = None
    spectral_radius: Positive | None = None
    absorbers: tuple[str, ...] = ()
    names: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check_components(self) -> Self:
        if unknown := [name for name in self.absorbers if not absorber_named(name)]:
            raise ValueError(
                f"{unknown[0]!r} is not among the library's absorbers, {', '.join(ABSORBERS)}. "
                "Put it under names."
            )
        listed = [absorber_named(name) or name for name in (*self.absorbers, *self.names)]
        if len(set(listed)) < len(listed) or len(listed) > self.count:
            raise ValueError(
                f"absorbers and names list {', '.join(listed)} for {self.count} components. "
                "List each once, or raise count."
            )
        if known := [name for name in self.names if absorber_named(name)]:
            raise ValueError(f"{known[0]!r} is a library absorber. Put it under absorbers.")
        return self


def extract(stack: xr.DataArray, settings: Extraction, mask: Any = None) -> xr.DataArray:
    """Find spectra as ``settings`` say. Without a mask, the foreground is used."""
    module = importlib.import_module(f"pa_unmix.endmembers.{settings.method}")
    keys = ("seed", "dilution", "denoise", *OWN_SETTINGS.get(settings.method, ()))
    options = {key: getattr(settings, key) for key in keys}
    found = getattr(module, settings.method)(stack, settings.count, mask=mask, **options)
    return identify(found, settings.absorbers, settings.names)


def identify(
    spectra: xr.DataArray, absorbers: tuple[str, ...], names: tuple[str, ...] = ()
) -> xr.DataArray:
    """Declare the components that best match ``absorbers``, put them first, and name the rest."""
    spectra = check_spectra(spectra)
    if len(absorbers) + len(names) > len(spectra):
        raise InputError(
            f"{len(absorbers) + len(names)} names were given for {len(spectra)} components."
        )
    declared: dict[str, str] = {}
    if absorbers:
        references = library(absorbers, spectra["wavelength"])
        matches = {absorber: own for own, absorber in pair_up(spectra, references).items()}
        declared = {matches[absorber]: absorber for absorber in names_of(references)}
    others = [name for name in names_of(spectra) if name not in declared]
    ordered = declare(spectra, declared).sel(component=[*declared, *others])
    first = len(declared) + len(names) + 1
    numbered = [f"component {number}" for number in range(first, len(spectra) + 1)]
    if not declared and not names:
        return ordered
    return ordered.assign_coords(component=[*declared.values(), *names, *numbered])
