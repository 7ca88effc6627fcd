"""The pixels that a region's mean spectrum is taken over: those with signal, at all times alike.

Noise in an envelope has a mean, so pixels without signal must stay out. Yet a mask that changed
from frame to frame would add a time course of its own. So the pixels are chosen once, from a few
frames, and the pass over all frames checks that choice.
"""

import functools
import operator
from dataclasses import replace

import numpy as np
import xarray as xr

from pa_unmix.frames import Output, Step, map_frames
from pa_unmix.masking.foreground import Threshold
from pa_unmix.progress import compute
from pa_unmix.workflow.plan import Plan, scan_mask
from pa_unmix.workflow.recipe import MaskSettings
from pa_unmix.workflow.regions.areas import Areas
from pa_unmix.workflow.regions.envelope import least_envelope
from pa_unmix.workflow.regions.tally import Totals, dropped

SAMPLED_FRAMES = 9
# A frame joins the sample if the pixels that it would add to a region are more than this share.
_MISSED_SHARE = 0.25
_MISSED_PIXELS = 4  # fewer may be chance


def first_sample(plan: Plan, areas: Areas) -> list[int]:
    """Indices along ``t``, or none where each frame's own mask is the right one."""
    count = plan.stack.sizes.get("t", 1)
    by_signal = plan.recipe.mask.method != "none" and plan.notes.mask is None
    if count == 1 or not by_signal or areas.moving:
        return []
    most = min(count, SAMPLED_FRAMES // plan.stack.sizes.get("z", 1))
    return (
        np.linspace(0, count - 1, most).round().astype(int).tolist() if most > 1 else [count // 2]
    )


def fixed_pixels(
    plan: Plan, areas: Areas, sample: list[int], noise: xr.DataArray | None
) -> xr.DataArray:
    """The pixels with signal in any of the sampled frames, or in their mean.

    ``noise`` is that of an envelope, by band and row.
    """
    assert plan.mask is not None
    like = plan.mask.isel(t=0, drop=True)
    averaged = (
        sample[:SAMPLED_FRAMES] if plan.recipe.mask.method == "auto" and like.ndim == 2 else []
    )
    anywhere, *frames = compute(
        "Sampling frames",
        functools.reduce(operator.or_, (plan.mask.data[time] for time in sample)),
        *(plan.stack.data[:, time] for time in averaged),
    )
    # Noise averages away, or to a known floor, which shows pixels too dim for one frame's mask.
    steadies = frames and (noise is not None or (frames[0][0] < 0).any())
    if steadies and areas.painted({}, like.shape)[~anywhere].any():
        total = frames[0].astype(np.result_type(frames[0], np.float32))
        with np.errstate(invalid="ignore"):
            for frame in frames[1:]:
                total += frame
        summed = plan.stack.isel(t=0, drop=True).copy(data=total)
        if noise is None:
            mask = scan_mask(summed, plan.recipe, plan.notes)
        else:
            level = len(frames) * least_envelope(noise, len(frames))
            mask = Threshold(level, smooth=True).apply(summed)
            mask = scan_mask(summed, plan.recipe, replace(plan.notes, mask=mask))
        assert mask is not None
        anywhere = anywhere | mask.values
    return like.copy(data=anywhere)


def missed_frames(totals: Totals, sample: list[int]) -> list[int]:
    """Frames to add to the sample, as when an agent lights up a dark region only briefly.

    The first flag of ``totals`` is the mask.
    """
    missed = np.subtract(*totals.flagged[0])
    wanting = missed.max(axis=0) > np.maximum(
        _MISSED_SHARE * totals.used.max(axis=0), _MISSED_PIXELS
    )
    return sorted(set(missed.argmax(axis=0)[wanting].tolist()) - set(sample))


def recorded(plan: Plan) -> xr.DataArray:
    """The pixels whose value is known, if only as dark: not dropped, painted out or cropped."""
    wanted = scan_mask(
        plan.stack, plan.recipe.replace(mask=MaskSettings(method="none")), plan.notes
    )
    return map_frames(Step(_recorded, (wanted,)), plan.stack, Output(bool))[0]


def _recorded(block: np.ndarray, wanted: np.ndarray | None, out: np.ndarray) -> None:
    np.isfinite(block).all(axis=0, out=out)
    out[dropped(block)] = False
    if wanted is not None:
        out &= wanted
