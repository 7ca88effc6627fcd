"""sO2 that allows for the colour that tissue gives to light on its way down."""

import functools
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pa_unmix.errors import InputError
from pa_unmix.frames import Output, Step, map_frames
from pa_unmix.optics.depth import depth_map, pixel_size
from pa_unmix.optics.surface import Surface, resolve
from pa_unmix.optics.water import transmission
from pa_unmix.oxygen.band_code import FIRST_NM, LAST_NM
from pa_unmix.oxygen.network import Network, shipped
from pa_unmix.oxygen.pooling import as_planes, pool_frame
from pa_unmix.oxygen.surroundings import TYPICAL_PIXEL_MM, survey
from pa_unmix.stack import (
    SAME_BAND_NM,
    as_mask,
    check_stack,
    check_wavelengths,
    list_bands,
    select_bands,
)

KIND = "decoloured"
FEWEST_BANDS = 5
SMALLEST_SCENE = 48  # pixels a side: a smaller patch shows too little to find a surface in


def decolour(
    stack: xr.DataArray, *, mask: Any = None, surface: Any = None, water_mm: float = 0
) -> xr.Dataset:
    """Estimate sO2 from spectra that the tissue above has coloured, with no optical properties.

    It needs five or more bands from 680 to 970 nm, and leaves the others out. Give it the scan as
    it was measured, without fluence correction.

    Parameters
    ----------
    mask
        The pixels to estimate, by default all. It changes no estimate.
    surface
        Where light enters, as for `correct_fluence`: a row number (0 is the top row), a row for
        each column, or points ``(y, x)`` in mm. By default it is sought in each frame, and trusted
        less. ``"none"`` uses each pixel's spectrum alone, as the default does in a small patch.
    water_mm
        The water that light crosses before the surface.

    Returns
    -------
    ``so2``, from 0 to 1, and ``so2_uncertainty``, one standard deviation. Both are float32, and
    NaN outside the mask and where blood cannot explain the spectrum. The attributes ``bands`` and
    ``bands_left_out`` are in nm.
    """
    stack = check_stack(stack)
    if "fluence_model" in stack.attrs:
        raise InputError(
            "This stack is already corrected for fluence, and decolouring would correct it twice. "
            "Give the scan as it was measured."
        )
    every = stack["wavelength"].values
    usable = usable_bands(every)
    bands = every[usable]
    stack = select_bands(stack, bands)
    placed, lines = (None, None) if _spectra_alone(surface, stack) else resolve(surface, stack)
    gain, pixel_mm = _water_gain(bands, water_mm), pixel_size(stack)
    kernel = functools.partial(_decolour_frames, tuple(bands.tolist()), gain, placed, pixel_mm)
    step = Step(kernel, (as_mask(mask, stack), lines))
    so2, uncertainty = map_frames(step, stack, Output(), Output())
    attrs = {"kind": KIND, "bands": bands.tolist(), "bands_left_out": every[~usable].tolist()}
    so2.attrs = {"long_name": "sO2 (decoloured)", **attrs}
    uncertainty.attrs = {"long_name": "sO2 uncertainty (1 SD)", **attrs}
    return xr.Dataset({"so2": so2, "so2_uncertainty": uncertainty}, attrs=attrs)


def decolour_spectra(
    spectra: ArrayLike, wavelengths: ArrayLike | str, *, water_mm: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """`decolour` for unrelated spectra, ``(bands, ...)``, such as the means of regions.

    Returns sO2 and its uncertainty. Each spectrum is taken alone, as a stack of one pixel is.
    """
    every = check_wavelengths(wavelengths)
    values = np.asarray(spectra, dtype=float)
    if values.shape[:1] != every.shape:
        raise InputError(
            f"Spectra of shape {values.shape} do not start with their {len(every)} bands. "
            "Give one row for each wavelength."
        )
    order = np.argsort(every)
    order = order[usable_bands(every[order])]
    network = _network(tuple(every[order].tolist()))
    gain = _water_gain(every[order], water_mm)
    columns = values[order].reshape(len(order), values[0].size)
    planes = as_planes(
        columns if gain is None else columns * gain[:, None], network.code.components
    )
    answers = network.run(planes, 0.0, None, None) if columns.size else np.empty((2, 0), np.float32)
    return answers[0].reshape(values.shape[1:]), answers[1].reshape(values.shape[1:])


def usable_bands(wavelengths: np.ndarray) -> np.ndarray:
    """Which of the wavelengths decolouring uses. Too few are refused."""
    usable = (wavelengths >= FIRST_NM - SAME_BAND_NM) & (wavelengths <= LAST_NM + SAME_BAND_NM)
    if usable.sum() < FEWEST_BANDS:
        raise InputError(
            f"Decoloured sO2 needs {FEWEST_BANDS} or more bands from {FIRST_NM:g} to {LAST_NM:g} "
            f"nm, and there are {usable.sum()} among {list_bands(wavelengths)}. "
            "Scan at more wavelengths, or use linear sO2."
        )
    return usable


def _spectra_alone(surface: Any, stack: xr.DataArray) -> bool:
    if not (surface is None or isinstance(surface, str)):
        return False
    is_patch = min(stack.shape[-2:]) < SMALLEST_SCENE
    return surface == "none" or (is_patch and surface in (None, "auto"))


@functools.lru_cache(maxsize=64)
def _network(bands: tuple[float, ...]) -> Network:
    return Network(np.array(bands), shipped())


def _water_gain(bands: np.ndarray, water_mm: float) -> np.ndarray | None:
    share = transmission(bands, water_mm)
    return (1 / share).astype(np.float32) if water_mm else None


def _decolour_frames(
    bands: tuple[float, ...],
    water_gain: np.ndarray | None,
    surface: Surface | None,
    pixel_mm: tuple[float, float] | None,
    block: np.ndarray,
    mask: np.ndarray | None,
    lines: np.ndarray | None,
    so2: np.ndarray,
    uncertainty: np.ndarray,
) -> None:
    network = _network(bands)
    surfaces = [None] * block.shape[1] if surface is None else surface.of(block, lines)
    stated = surface is not None and surface.find is None
    if water_gain is not None:
        block = block * water_gain[:, None, None, None]
    for index, own in enumerate(surfaces):
        planes, correlation = pool_frame(block[:, index], network.code.components)
        around = None
        if own is not None:
            depth = depth_map(own, block.shape[2:], pixel_mm or (TYPICAL_PIXEL_MM,) * 2)
            around = survey(planes, depth, stated, pixel_mm, network.code.shape)
        keep = None if mask is None else mask[index]
        so2[index], uncertainty[index] = network.run(planes, correlation, around, keep)
