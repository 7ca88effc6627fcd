"""Dividing a scan by an estimate of the light that reached each pixel."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from pa_unmix.errors import InputError
from pa_unmix.frames import Output, Step, frame_count, map_frames, sample_frames
from pa_unmix.jit import for_kernels
from pa_unmix.optics.coefficients import band_factors, in_band_order, per_band
from pa_unmix.optics.depth import Finder, depth_map, is_outline, pixel_size, resolve
from pa_unmix.optics.gain import amplify_with_depth, capped
from pa_unmix.stack import check_stack

if TYPE_CHECKING:
    from pa_unmix.optics.lighting import Lighting

MODELS = ("none", "exponential", "diffusion")
MAX_GAIN = 1e6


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
    """
    return _apply(
        stack,
        crop=crop,
        mua=mua,
        musp=musp,
        model=model,
        surface=surface,
        beam_mm=beam_mm,
        peak_mua=peak_mua,
        water_mm=water_mm,
        pulse_energy=pulse_energy,
        beam_profile=beam_profile,
        beam_offset_mm=beam_offset_mm,
        max_gain=max_gain,
        clip=clip,
    )


def estimate_fluence(stack: xr.DataArray, **options: Any) -> xr.DataArray:
    """What `correct_fluence` divides by, given the same options. It is lazy if the stack is."""
    return _apply(stack, **options, fluence_only=True)


def _apply(
    stack: xr.DataArray, crop: Sequence[float] | None = None, **options: Any
) -> xr.DataArray:
    checked = check_stack(stack)
    for name in options.keys() & {"mua", "musp", "peak_mua", "pulse_energy"}:
        options[name] = in_band_order(options[name], stack)
    window = {} if crop is None else _window(checked, crop)
    return apply_step(correction_step(checked, **options), checked).isel(window)


def apply_step(step: Step, stack: xr.DataArray) -> xr.DataArray:
    """The stack that a `correction_step` makes."""
    bands = xr.DataArray(stack["wavelength"].variable, coords=[stack["wavelength"].variable])
    return map_frames(step, stack, Output(np.float32, bands))[0].assign_attrs(stack.attrs)


def effective_attenuation(mua: np.ndarray, musp: np.ndarray) -> np.ndarray:
    """mu_eff in 1/mm."""
    return np.sqrt(3 * mua * (mua + musp))


def correction_step(
    stack: xr.DataArray,
    *,
    mua: Any = None,
    musp: Any = None,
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
    fluence_only: bool = False,
) -> Step:
    """`correct_fluence` as work on the blocks of a checked stack, or else the fluence itself."""
    if model not in MODELS:
        raise InputError(f"The fluence model {model!r} is none of {', '.join(MODELS)}.")
    if model != "diffusion" and (peak_mua is not None or beam_mm is not None):
        raise InputError('beam_mm and peak_mua belong to model="diffusion". Set it, or omit them.')
    if not 1 <= max_gain <= 1e30:
        raise InputError(f"max_gain must be from 1 to 1e30, not {max_gain}.")
    factors = band_factors(stack, water_mm, pulse_energy)
    finish = _Finish(max_gain, 0.0 if clip else -math.inf, fluence_only)
    if model == "none":
        flat = np.zeros(stack.sizes["wavelength"], np.float32)
        return Step(functools.partial(_by_depth, flat, finish), (factors, None), pointwise=True)

    pixel_mm = pixel_size(stack)
    mua, musp = per_band("mua", mua, stack), per_band("musp", musp, stack)
    placed = resolve(surface, stack, from_above=beam_mm is not None)
    if beam_mm is not None and is_outline(placed):
        raise InputError("An outline is lit from all sides, so it has no beam. Leave beam_mm out.")
    if isinstance(placed, xr.DataArray) and stack.chunks is None:
        placed = placed.compute()
    if callable(placed) and stack.chunks is None and frame_count(stack) == 1:
        placed = placed(sample_frames(stack, 1)[0])  # threads can then share the frame
    find = placed if callable(placed) else None
    lines = placed if isinstance(placed, xr.DataArray) else None
    if model == "exponential":
        doublings = (effective_attenuation(mua, musp) / math.log(2)).astype(np.float32)
        if not isinstance(placed, np.ndarray):
            kernel = functools.partial(_by_each_surface, find, pixel_mm, doublings, finish)
            return Step(kernel, (factors, lines))
        depth = xr.DataArray(depth_map(placed, stack.shape[-2:], pixel_mm), dims=("y", "x"))
        if depth.data.strides[1] == 0:
            depth = depth[:, 0]
        kernel = functools.partial(_by_depth, doublings, finish)
        return Step(kernel, (factors, depth), pointwise=True)

    from pa_unmix.optics.lighting import light_up

    lighting = light_up(stack, mua, musp, peak_mua, beam_mm, beam_profile, beam_offset_mm)
    if isinstance(placed, np.ndarray):
        if peak_mua is None:
            gain = capped(lighting.fluence(None, placed), max_gain)
            companion = xr.DataArray(gain, dims=("wavelength", "y", "x"))
            return Step(functools.partial(_by_gain, finish), (factors, companion), pointwise=True)
        find = functools.partial(_always, placed)
    if peak_mua is not None and frame_count(stack) > 1:
        lighting = _calibrated(lighting, stack, factors, find, lines)
    return Step(functools.partial(_by_diffusion, find, lighting, finish), (factors, lines))


class _Finish(NamedTuple):
    max_gain: float
    lowest: float
    fluence_only: bool


def _by_depth(
    doublings: np.ndarray,
    finish: _Finish,
    block: np.ndarray,
    factors: np.ndarray,
    depth: np.ndarray | None,
    out: np.ndarray,
) -> None:
    if depth is None:
        depth = np.broadcast_to(np.float32(0), block.shape[1:])
    source = np.ones(block.shape, np.float32) if finish.fluence_only else for_kernels(block)
    target = out if out.strides[-1] == out.itemsize else np.empty(out.shape, np.float32)
    limits = math.log2(finish.max_gain), finish.lowest
    pixels, below, result = _with_long_rows(source, depth, target)
    amplify_with_depth(pixels, factors[..., 0, 0], below, doublings, *limits, result)
    if finish.fluence_only:
        np.reciprocal(target, out=out)
    elif target is not out:
        out[:] = target


def _with_long_rows(*arrays: np.ndarray) -> Sequence[np.ndarray]:
    """Join each frame's rows if all the arrays allow it, as the ends of rows are slow."""
    if all(a.strides[-2:] == (a.shape[-1] * a.itemsize, a.itemsize) for a in arrays):
        return [a.reshape(*a.shape[:-2], 1, -1) for a in arrays]
    return arrays


def _by_each_surface(
    find: Finder | None,
    pixel_mm: tuple[float, float],
    doublings: np.ndarray,
    finish: _Finish,
    block: np.ndarray,
    factors: np.ndarray,
    lines: np.ndarray,
    out: np.ndarray,
) -> None:
    for frame in range(block.shape[1]):
        one = np.s_[:, frame : frame + 1]
        surface = find(block[:, frame]) if find else lines[frame, 0]
        depth = depth_map(surface, block.shape[2:], pixel_mm)
        _by_depth(doublings, finish, block[one], factors[one], depth[None], out[one])


def _by_gain(
    finish: _Finish, block: np.ndarray, factors: np.ndarray, gain: np.ndarray, out: np.ndarray
) -> None:
    np.multiply(gain, factors[..., :1, :1], out=out)
    if finish.fluence_only:
        np.reciprocal(out, out=out)
        return
    np.multiply(out, block, out=out)
    if finish.lowest == 0:
        np.maximum(out, 0, out=out)


def _by_diffusion(
    find: Finder | None,
    lighting: "Lighting",
    finish: _Finish,
    block: np.ndarray,
    factors: np.ndarray,
    lines: np.ndarray,
    out: np.ndarray,
) -> None:
    last, gain = None, np.empty(0)
    for frame in range(block.shape[1]):
        pixels, own_factors = block[:, frame], factors[:, frame, :1, :1]
        surface = find(pixels) if find else lines[frame, 0]
        if last is None or lighting.peak_mua is not None or not np.array_equal(surface, last):
            last, gain = (
                surface,
                capped(lighting.fluence(pixels * own_factors, surface), finish.max_gain),
            )
        _by_gain(finish, pixels, own_factors, gain, out[:, frame])


def _always(surface: np.ndarray, frame: np.ndarray) -> np.ndarray:
    return surface


def _calibrated(
    lighting: "Lighting",
    stack: xr.DataArray,
    factors: xr.DataArray,
    find: Finder | None,
    lines: xr.DataArray | None,
    most: int = 8,
) -> "Lighting":
    """Fix one scale for the scan, so that a frame without the strongest absorber gains none."""

    def sampled(companion: xr.DataArray, like: xr.DataArray) -> list[np.ndarray]:
        return sample_frames(xr.DataArray(companion.variable.set_dims(dict(like.sizes))), most)

    frames = sample_frames(stack, most)
    if lines is None:
        surfaces = [find(frame) for frame in frames if find]
    else:
        surfaces = [line[0] for line in sampled(lines, stack[0, ..., :1, :])]
    levelled = [
        f * own for f, own in zip(frames, sampled(factors, stack[..., :1, :1]), strict=True)
    ]
    return lighting.calibrated(levelled, surfaces)


def _window(stack: xr.DataArray, crop: Sequence[float]) -> Mapping[str, slice]:
    if np.shape(crop) != (4,):
        raise InputError(f"A crop is (top, bottom, left, right) in mm; got {crop}.")
    window = {}
    for dim, size, ends in zip("yx", pixel_size(stack), np.reshape(crop, (2, 2)), strict=True):
        position = stack[dim].values
        kept = np.flatnonzero(np.abs(position - np.clip(position, *np.sort(ends))) < size / 100)
        if not kept.size:
            raise InputError(
                f"The crop holds no pixel: {dim} runs from {position[0]:g} to {position[-1]:g} mm."
            )
        window[dim] = slice(kept[0], kept[-1] + 1)
    return window
