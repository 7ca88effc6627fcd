"""Dividing a scan by an estimate of the light that reached each pixel."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from pa_unmix.errors import InputError
from pa_unmix.frames import Output, Step, frame_count, map_frames, sample_frames
from pa_unmix.jit import for_kernels
from pa_unmix.optics.coefficients import band_factors, in_band_order, per_band
from pa_unmix.optics.depth import depth_map, required_pixel_size
from pa_unmix.optics.gain import amplify_with_depth
from pa_unmix.optics.surface import Surface, resolve
from pa_unmix.stack import check_stack

if TYPE_CHECKING:
    from pa_unmix.optics.lighting import Lighting

MODELS = ("none", "exponential", "diffusion")
MAX_GAIN = 1e6
CALIBRATING_FRAMES = 8


class Correction(NamedTuple):
    """The options of `correct_fluence`."""

    model: str
    surface: Any
    mua: Any
    musp: Any
    peak_mua: Any
    pulse_energy: Any
    beam_mm: float | None
    beam_profile: Any
    beam_offset_mm: float
    water_mm: float
    max_gain: float
    clip: bool
    return_fluence: bool


def correct_fluence(
    stack: xr.DataArray,
    *,
    mua: Any,
    musp: Any,
    model: str = "exponential",
    surface: Any = None,
    beam_mm: float | None = None,
    peak_mua: Any = None,
    water_mm: float = 0,
    pulse_energy: Any = None,
    beam_profile: str = "flat",
    beam_offset_mm: float = 0,
    max_gain: float = MAX_GAIN,
    clip: bool = False,
    crop: Sequence[float] | None = None,
    return_fluence: bool = False,
) -> xr.DataArray:
    """Divide a stack by the fluence, so that it is proportional to absorption. Float32.

    Parameters
    ----------
    mua, musp
        The background's absorption and reduced scattering in 1/mm: a number, one value per band,
        or values keyed by wavelength. ``mua`` may be a mixture: ``{"water": 0.7, "HbO2": 0.02}``.
    model
        ``"exponential"`` is exp(-mu_eff depth), An and Cox's Eq. 6 (doi:10.1117/1.JBO.23.7.076007).
        ``"diffusion"`` solves for the light in each frame. ``"none"`` leaves only the water path,
        the pulse energy and the clipping, and needs no pixel size.
    surface
        Where light enters. A row number (0 is the top row), a row for each column, or points
        ``(y, x)`` in mm; points that end where they start are an outline lit from all sides.
        ``None`` finds the skin in each frame; ``"image"`` insists on a line, ``"outline"`` on an
        outline.
    beam_mm, beam_profile, beam_offset_mm
        For diffusion: the beam's width (by default infinite), ``"flat"`` or ``"gaussian"``, and
        how far right of the image's middle it is.
    peak_mua
        For diffusion: the scan's largest absorption in 1/mm, over all bands or for each. With it,
        the image's own absorption is fed back into the model until the fluence settles.
    water_mm
        The water that light crosses before the surface.
    pulse_energy
        Divides each band. Per-band values, or ``True`` for the stack's ``pulse_energy`` coordinate.
    max_gain
        The most that depth may amplify a pixel. Its bands are held back alike, so that its
        spectrum stays right.
    clip
        Set negative values to 0.
    crop
        Return only ``(top, bottom, left, right)``, in mm. The light is modelled on the whole frame.
    return_fluence
        Return what the stack would be divided by.
    """
    checked = check_stack(stack)
    window = {} if crop is None else _window(checked, crop)
    options = Correction(
        model=model,
        surface=surface,
        mua=in_band_order(mua, stack),
        musp=in_band_order(musp, stack),
        peak_mua=in_band_order(peak_mua, stack),
        pulse_energy=in_band_order(pulse_energy, stack),
        beam_mm=beam_mm,
        beam_profile=beam_profile,
        beam_offset_mm=beam_offset_mm,
        water_mm=water_mm,
        max_gain=max_gain,
        clip=clip,
        return_fluence=return_fluence,
    )
    result = apply_step(correction_step(checked, options), checked).isel(window)
    return result if model == "none" else result.assign_attrs(fluence_model=model)


def apply_step(step: Step, stack: xr.DataArray) -> xr.DataArray:
    """The stack that a `correction_step` makes."""
    bands = xr.DataArray(stack["wavelength"].variable, coords=[stack["wavelength"].variable])
    return map_frames(step, stack, Output(np.float32, bands))[0].assign_attrs(stack.attrs)


def correction_step(stack: xr.DataArray, options: Correction) -> Step:
    """`correct_fluence` as work on the blocks of a checked stack."""
    if options.model not in MODELS:
        raise InputError(f"The fluence model {options.model!r} is none of {', '.join(MODELS)}.")
    has_beam = options.beam_mm is not None
    if options.model != "diffusion" and (has_beam or options.peak_mua is not None):
        raise InputError('beam_mm and peak_mua belong to model="diffusion". Set it, or omit them.')
    if not 1 <= options.max_gain <= 1e30:
        raise InputError(f"max_gain must be from 1 to 1e30, not {options.max_gain}.")
    factors = band_factors(stack, options.water_mm, options.pulse_energy)
    if options.model == "none":
        step = Step(_by_gain, (None,), pointwise=True)
    else:
        surface, lines = resolve(options.surface, stack, from_above=has_beam)
        if has_beam and surface.is_outline:
            raise InputError("An outline is lit from all sides, so it has no beam. Omit beam_mm.")
        if surface.find and stack.chunks is None and frame_count(stack) == 1:
            # Once its surface is known, threads can share the frame.
            surface = Surface(surface.find(sample_frames(stack, 1)[0][:, None])[0])
        if options.model == "exponential":
            step = _exponential(stack, options, surface, lines)
        else:
            step = _diffusion(stack, options, surface, lines, factors)
    kernel = functools.partial(_correct, step.kernel, options.clip, options.return_fluence)
    return Step(kernel, (factors, *step.companions), step.pointwise)


def _correct(
    amplify: Callable[..., None],
    clip: bool,
    return_fluence: bool,
    block: np.ndarray,
    factors: np.ndarray,
    *others: np.ndarray,
) -> None:
    """Run a model's ``amplify(block, source, factors, *companions, out)``.

    That multiplies ``source`` by the factors and by the gain that ``block`` calls for.
    """
    source, out = np.ones(block.shape, np.float32) if return_fluence else block, others[-1]
    amplify(block, source, factors[..., :1, :1], *others)
    if return_fluence:
        np.reciprocal(out, out=out)
    elif clip:
        np.maximum(out, 0, out=out)


def _exponential(
    stack: xr.DataArray, options: Correction, surface: Surface, lines: xr.DataArray | None
) -> Step:
    pixel_mm = required_pixel_size(stack)
    mua, musp = per_band("mua", options.mua, stack), per_band("musp", options.musp, stack)
    doublings = (np.sqrt(3 * mua * (mua + musp)) / math.log(2)).astype(np.float32)
    by_depth = functools.partial(_by_depth, doublings, math.log2(options.max_gain))
    if surface.fixed is None:
        return Step(functools.partial(_by_each_depth, by_depth, surface, pixel_mm), (lines,))
    down, offsets = _depth_terms(surface.fixed[None], stack.shape[-2:], pixel_mm)
    dims = ("y", "x") if surface.is_outline else "x"
    offsets = offsets[0] if surface.is_outline else offsets[0, 0]
    companions = xr.DataArray(down[0, :, 0], dims="y"), xr.DataArray(offsets, dims=dims)
    return Step(by_depth, companions, pointwise=True)


def _depth_terms(
    surfaces: np.ndarray, shape: tuple[int, ...], pixel_mm: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Depth under lines or outlines, as a term for each row plus ``(frames, y, x)`` offsets."""
    down = np.arange(shape[0], dtype=np.float32)[None, :, None] * np.float32(pixel_mm[0])
    if surfaces.ndim == 3:
        return 0 * down, np.array([depth_map(outline, shape, pixel_mm) for outline in surfaces])
    offsets = (surfaces[:, None] * -pixel_mm[0]).astype(np.float32, order="C")
    return down, np.broadcast_to(offsets, (len(surfaces), *shape))


def _by_depth(
    doublings: np.ndarray,
    most: float,
    block: np.ndarray,
    source: np.ndarray,
    factors: np.ndarray,
    down: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    source, factors = for_kernels(source), factors[..., 0, 0]
    amplify_with_depth(source, factors, down[0, :, 0], offsets, doublings, most, out)


def _by_each_depth(
    by_depth: Callable[..., None],
    surface: Surface,
    pixel_mm: tuple[float, float],
    block: np.ndarray,
    source: np.ndarray,
    factors: np.ndarray,
    lines: np.ndarray | None,
    out: np.ndarray,
) -> None:
    found = surface.of(block, lines)
    if isinstance(found, np.ndarray):
        parts = [(slice(None), found)]
    else:
        parts = [(slice(frame, frame + 1), own[None]) for frame, own in enumerate(found)]
    for frames, surfaces in parts:
        terms = _depth_terms(surfaces, block.shape[2:], pixel_mm)
        by_depth(block, source[:, frames], factors[:, frames], *terms, out[:, frames])


def _diffusion(
    stack: xr.DataArray,
    options: Correction,
    surface: Surface,
    lines: xr.DataArray | None,
    factors: xr.DataArray,
) -> Step:
    lighting = _lighting(stack, options)
    if lighting.peak_mua is None and surface.fixed is not None:
        gain = xr.DataArray(lighting.gain(surface.fixed), dims=("wavelength", "y", "x"))
        return Step(_by_gain, (gain,), pointwise=True)
    if lighting.peak_mua is not None and frame_count(stack) > 1:
        lighting = _calibrated(lighting, stack, factors, surface, lines)
    return Step(functools.partial(_by_each_gain, lighting, surface), (lines,))


def _lighting(stack: xr.DataArray, options: Correction) -> "Lighting":
    from pa_unmix.optics.diffusion import Beam
    from pa_unmix.optics.lighting import Lighting

    pixel_mm = required_pixel_size(stack)
    mua, musp = per_band("mua", options.mua, stack), per_band("musp", options.musp, stack)
    beam = Beam(options.beam_mm, options.beam_profile, options.beam_offset_mm)
    beam.check()
    peak = None
    if options.peak_mua is not None:
        peak = per_band("peak_mua", options.peak_mua, stack)
        if peak.max() < mua.max():
            raise InputError(
                f"peak_mua ({peak.max():g}/mm) is below the background's mua ({mua.max():g}/mm). "
                "Give the absorption of the strongest absorber in the scan."
            )
        peak = np.asarray(peak[0]) if np.ptp(peak) == 0 else peak
    elif np.ptp(mua) == np.ptp(musp) == 0:
        mua, musp = mua[:1], musp[:1]  # one gain serves all bands
    return Lighting(stack.shape[-2:], pixel_mm, mua, musp, beam, options.max_gain, peak)


def _calibrated(
    lighting: "Lighting",
    stack: xr.DataArray,
    factors: xr.DataArray,
    surface: Surface,
    lines: xr.DataArray | None,
) -> "Lighting":
    """Fix one scale for the scan, so that a frame without the strongest absorber gains none."""

    def sampled(array: xr.DataArray, like: xr.DataArray) -> np.ndarray:
        spread = xr.DataArray(array.variable.set_dims(dict(like.sizes)))
        return np.stack(sample_frames(spread, CALIBRATING_FRAMES), axis=-3)

    block = sampled(stack, stack)
    surfaces = surface.of(block, None if lines is None else sampled(lines, stack[0, ..., :1, :]))
    levelled = block * sampled(factors, stack[..., :1, :1])
    return lighting.calibrated(list(levelled.swapaxes(0, 1)), list(surfaces))


def _by_gain(
    block: np.ndarray,
    source: np.ndarray,
    factors: np.ndarray,
    gain: np.ndarray | None,
    out: np.ndarray,
) -> None:
    np.multiply(source, factors, out=out)
    if gain is not None:
        out *= gain


def _by_each_gain(
    lighting: "Lighting",
    surface: Surface,
    block: np.ndarray,
    source: np.ndarray,
    factors: np.ndarray,
    lines: np.ndarray | None,
    out: np.ndarray,
) -> None:
    last, gain = None, None
    for frame, own in enumerate(surface.of(block, lines)):
        if lighting.peak_mua is not None:
            gain = lighting.gain(own, block[:, frame] * factors[:, frame])
        elif last is None or not np.array_equal(own, last):
            last, gain = own, lighting.gain(own)
        _by_gain(block, source[:, frame], factors[:, frame], gain, out[:, frame])


def _window(stack: xr.DataArray, crop: Sequence[float]) -> Mapping[str, slice]:
    if np.shape(crop) != (4,):
        raise InputError(f"A crop is (top, bottom, left, right) in mm; got {crop}.")
    window = {}
    sizes = required_pixel_size(stack)
    for dim, size, ends in zip("yx", sizes, np.reshape(crop, (2, 2)), strict=True):
        position = stack[dim].values
        kept = np.flatnonzero(np.abs(position - np.clip(position, *np.sort(ends))) < size / 100)
        if not kept.size:
            raise InputError(
                f"The crop holds no pixel: {dim} runs from {position[0]:g} to {position[-1]:g} mm."
            )
        window[dim] = slice(kept[0], kept[-1] + 1)
    return window
