"""A recipe's ``[unmix.ica]`` section: ICA fitted to each scan, or frozen for a whole cohort."""

from typing import Annotated, Any, Self

import numpy as np
import xarray as xr
from pydantic import Field, model_validator

from pa_unmix.spectra.model import names_of
from pa_unmix.stack import MAX_COMPONENTS, check_stack, select_bands
from pa_unmix.workflow.settings import Settings


class IcaModel(Settings):
    """A fit. ``unmixing`` and ``spectra`` have a row per name and a column per wavelength."""

    wavelengths: list[float]
    names: list[str]
    unmixing: list[list[float]]
    spectra: list[list[float]]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        expected = [len(self.wavelengths)] * len(self.names)
        rows = [[len(row) for row in table] for table in (self.unmixing, self.spectra)]
        if not (self.names and self.wavelengths) or rows != [expected, expected]:
            raise ValueError("unmixing and spectra need a row per name and a value per wavelength.")
        return self


class IcaSettings(Settings):
    """The options of `pa_unmix.ica`. With a ``frozen`` model nothing is fitted.

    ``names`` maps the names that ICA gave to the user's own.
    """

    count: Annotated[int, Field(ge=1, le=MAX_COMPONENTS)] = 3
    seed: Annotated[int, Field(ge=0)] = 0
    max_angle: Annotated[float, Field(gt=0, le=90)] = 15.0
    names: dict[str, str] = Field(default_factory=dict)
    frozen: IcaModel | None = None


def run_ica(
    stack: xr.DataArray,
    settings: IcaSettings,
    reference: xr.DataArray | None = None,
    mask: Any = None,
) -> xr.Dataset:
    """The result of `pa_unmix.ica`. A frozen model's lacks the attributes that describe a fit."""
    from pa_unmix.abundance.ica import apply_unmixing, ica

    if (model := settings.frozen) is None:
        options = settings.model_dump(exclude={"frozen"})
        return ica(stack, reference=reference, mask=mask, **options)
    stack = select_bands(check_stack(stack), model.wavelengths)
    order = np.argsort(model.wavelengths)
    unmixing, spectra = (np.array(table)[:, order] for table in (model.unmixing, model.spectra))
    return apply_unmixing(stack, unmixing, spectra, model.names, names=settings.names, mask=mask)


def freeze(result: xr.Dataset, settings: IcaSettings) -> IcaSettings:
    """Settings that apply the fit in ``result``, which came from ``settings``, to any scan."""
    given = {theirs: ours for ours, theirs in settings.names.items()}
    model = IcaModel(
        wavelengths=result["wavelength"].values.tolist(),
        names=[given.get(name, name) for name in names_of(result["spectra"])],
        unmixing=result["unmixing"].values.tolist(),
        spectra=result["spectra"].values.tolist(),
    )
    return settings.replace(count=len(model.names), frozen=model)
