"""A recipe's ``[fluence]`` section, and the correction that it describes."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
import xarray as xr
from pydantic import BeforeValidator, Field, model_validator

from pa_unmix.errors import InputError
from pa_unmix.frames import Step
from pa_unmix.stack import check_stack
from pa_unmix.workflow.settings import Positive, Settings


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        raise ValueError("key each value by its wavelength, as in {700 = 0.02, 850 = 0.03}.")
    if isinstance(value, Mapping):
        return {key if isinstance(key, str) else f"{key:.10g}": own for key, own in value.items()}
    return value


NotNegative = Annotated[float, Field(ge=0)]
TextKeys = BeforeValidator(_with_text_keys)


class FluenceSettings(Settings):
    """The options of `pa_unmix.correct_fluence`. Per-band values are keyed by wavelength in nm.

    The default optics are typical of soft tissue. As they are the same in all bands, they even out
    the signal with depth and leave spectra as they are. ``surface`` says where light enters:

    - ``auto``: the scan's drawn line or outline, or else the skin found in each frame;
    - ``flat``: the row ``surface_row``;
    - ``image`` or ``ultrasound``: a skin line found there;
    - ``line``: the scan's drawn line;
    - ``outline``: the scan's drawn outline, or else a found one, lit from all sides.

    ``pulse_energy = true`` divides by the energies that the scan records.
    """

    model: Literal["none", "exponential", "diffusion"] = "none"
    mua: Annotated[NotNegative | dict[str, NotNegative], TextKeys] = 0.01
    musp: Annotated[Positive | dict[str, Positive], TextKeys] = 1.0
    surface: Literal["auto", "flat", "image", "ultrasound", "line", "outline"] = "auto"
    surface_row: float = 0
    beam_mm: Positive | None = None
    beam_profile: Literal["flat", "gaussian"] = "flat"
    beam_offset_mm: float = 0
    peak_mua: Annotated[Positive | dict[str, Positive] | None, TextKeys] = None
    max_gain: Annotated[float, Field(ge=1, le=1e30)] = 1e6
    clip: bool = False
    pulse_energy: Annotated[bool | dict[str, Positive], TextKeys] = False
    water_mm: NotNegative = 0

    @model_validator(mode="before")
    @classmethod
    def _row_as_surface(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and isinstance(row := keys.get("surface"), int | float):
            return keys | {"surface": "flat", "surface_row": row}
        return keys

    @model_validator(mode="after")
    def _keys_are_used(self) -> Self:
        given = self.model_fields_set
        if "model" not in given and given & {"mua", "musp", "beam_mm", "peak_mua"}:
            raise ValueError('optics need a model. Add model = "exponential" or "diffusion".')
        if self.surface_row and self.surface != "flat":
            raise ValueError('surface_row belongs to surface = "flat". Set that, or omit it.')
        return self

    @property
    def active(self) -> bool:
        """Whether these settings change a scan at all."""
        return bool(self.model != "none" or self.clip or self.pulse_energy or self.water_mm)


def correction(
    stack: xr.DataArray,
    settings: FluenceSettings,
    *,
    surface: np.ndarray | None = None,
    ultrasound: xr.DataArray | None = None,
) -> Step | None:
    """The work that corrects blocks of a checked stack, or ``None`` if there is none.

    Its kernel is ``kernel(block, *companions, out)``, with float32 ``out`` shaped like the block.
    ``surface`` is the scan's drawn line or outline: ``(points, 2)``, as y and x in mm.
    """
    return _step(stack, settings, surface, ultrasound) if settings.active else None


def corrected_stack(
    stack: xr.DataArray,
    settings: FluenceSettings,
    *,
    surface: np.ndarray | None = None,
    ultrasound: xr.DataArray | None = None,
) -> xr.DataArray:
    """The stack after `correction`. It is lazy if the stack is."""
    stack = check_stack(stack)
    if (step := correction(stack, settings, surface=surface, ultrasound=ultrasound)) is None:
        return stack
    from pa_unmix.optics.fluence import apply_step

    return apply_step(step, stack)


def fluence_stack(
    stack: xr.DataArray,
    settings: FluenceSettings,
    *,
    surface: np.ndarray | None = None,
    ultrasound: xr.DataArray | None = None,
) -> xr.DataArray:
    """What `correction` divides by, in the stack's shape. It is lazy if the stack is."""
    from pa_unmix.optics.fluence import apply_step

    stack = check_stack(stack)
    return apply_step(_step(stack, settings, surface, ultrasound, return_fluence=True), stack)


def skin_points(
    stack: xr.DataArray,
    settings: FluenceSettings,
    *,
    surface: np.ndarray | None = None,
    ultrasound: xr.DataArray | None = None,
    t: int = 0,
    z: int = 0,
) -> np.ndarray:
    """The surface that `correction` uses in one frame: ``(points, 2)``, as y and x in mm.

    An outline ends on its first point.
    """
    from pa_unmix.optics.surface import as_points, resolve

    stack = check_stack(stack)
    if ultrasound is not None and stack.chunks is None:
        ultrasound = ultrasound.chunk({d: 1 for d in ultrasound.dims if d in ("t", "z")})
    has_beam = settings.model == "diffusion" and settings.beam_mm is not None
    argument = surface_argument(stack, settings, surface, ultrasound)
    placed, lines = resolve(argument, stack, from_above=has_beam)
    frame = {"t": t, "z": z}
    if lines is not None:
        return as_points(lines.isel(frame, missing_dims="ignore").values, stack)
    if placed.fixed is not None:
        return as_points(placed.fixed, stack)
    block = stack.isel(frame, missing_dims="ignore").values[:, None]
    return as_points(placed.of(block, None)[0], stack)


def _step(
    stack: xr.DataArray,
    settings: FluenceSettings,
    drawn: np.ndarray | None,
    ultrasound: xr.DataArray | None,
    return_fluence: bool = False,
) -> Step:
    from pa_unmix.optics.fluence import Correction, correction_step

    options = settings.model_dump(exclude={"surface_row"})
    if settings.model != "diffusion":  # a recipe keeps them while the user tries another model
        options |= {"beam_mm": None, "peak_mua": None}
    if settings.model != "none":
        options["surface"] = surface_argument(stack, settings, drawn, ultrasound)
    return correction_step(stack, Correction(**options, return_fluence=return_fluence))


def surface_argument(
    stack: xr.DataArray,
    settings: FluenceSettings,
    drawn: np.ndarray | None,
    ultrasound: xr.DataArray | None,
) -> Any:
    """The ``surface`` argument of `pa_unmix.correct_fluence`."""
    from pa_unmix.optics.surface import is_closed, skin_from_ultrasound

    match settings.surface:
        case "flat":
            return settings.surface_row
        case "ultrasound" if ultrasound is None:
            raise InputError('This scan has no ultrasound. Choose surface = "image", or draw it.')
        case "ultrasound" if ultrasound is not None:
            return skin_from_ultrasound(ultrasound, stack)
        case "line" if drawn is None:
            raise InputError('This scan has no drawn skin line. Draw one, or use surface = "auto".')
        case "outline" if drawn is not None:
            return drawn if is_closed(np.asarray(drawn)) else np.vstack([drawn, drawn[:1]])
        case "auto" | "line" if drawn is not None:
            return drawn
    return settings.surface
