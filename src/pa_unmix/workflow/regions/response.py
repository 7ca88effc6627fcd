"""How regions and pixels respond over time: windows, change, peak and area under the curve."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field, model_validator

from pa_unmix.errors import InputError
from pa_unmix.workflow.settings import Settings

Window = tuple[float, float]

RESPONDING_DEVIATIONS = 2
_ROUNDING = 1e-4  # of the baseline: a smaller change is no response, even without any noise


class RegionSettings(Settings):
    """The recipe's ``[regions]`` section.

    A window is ``(first, last)`` with both ends included: in seconds, or in frames from 0 for a
    scan without times. ``average_frames`` joins that many frames into each row of the table.
    """

    baseline: Window | None = None
    response: Window | None = None
    average_frames: Annotated[int, Field(ge=1, le=1_000_000)] = 1

    @model_validator(mode="after")
    def _windows_are_apart(self) -> Self:
        if (self.baseline is None) != (self.response is None):
            raise ValueError("baseline and response go together. Give both windows, or neither.")
        if self.baseline and self.response:
            first, second = sorted([self.baseline, self.response])
            if first[0] > first[1] or second[0] > second[1]:
                raise ValueError("a window is [first, last], with the earlier time first.")
            if first[1] > second[0]:
                raise ValueError("the baseline and response windows overlap. Move them apart.")
        return self


def times_of(image: xr.DataArray) -> tuple[np.ndarray, str]:
    """Each frame's time, and its unit: ``s``, or ``frame`` where the scan has no times."""
    times = image.indexes.get("t")
    if isinstance(times, pd.DatetimeIndex):
        times = times - times.min()
    if isinstance(times, pd.TimedeltaIndex):
        times = times.total_seconds()
    if times is not None and times.dtype.kind in "iuf":
        return times.to_numpy(), "s"
    return np.arange(image.sizes.get("t", 1)), "frame"


def window_frames(image: xr.DataArray, settings: RegionSettings) -> tuple[np.ndarray, np.ndarray]:
    """Which frames are in the baseline, and which in the response.

    A frame at the very time where the windows meet belongs to the later one.
    """
    if settings.baseline is None or settings.response is None:
        raise InputError("A change needs a baseline and a response window. Set both in [regions].")
    times, unit = times_of(image)
    slack = 1e-6 * np.ptp(times) / len(times)
    windows = {"baseline": settings.baseline, "response": settings.response}
    inside = {n: (times >= a - slack) & (times <= b + slack) for n, (a, b) in windows.items()}
    earlier, later = sorted(windows, key=windows.__getitem__)
    inside[earlier] &= ~inside[later]
    for name, (first, last) in windows.items():
        if not inside[name].any():
            raise InputError(
                f"The {name} window, {first:g} to {last:g}, holds no frame. This scan runs from "
                f"{times.min():g} to {times.max():g}, in {'seconds' if unit == 's' else 'frames'}."
            )
    return inside["baseline"], inside["response"]


def change_map(image: xr.DataArray, settings: RegionSettings) -> xr.Dataset:
    """Each pixel's response, for a map over ``t``. It is lazy if the map is.

    Returns
    -------
    ``change``, the mean in the response window less that in the baseline, and ``direction``:
    1 or -1 where the pixel responds, 0 where it does not, and NaN where that cannot be told.
    A pixel responds if it changes by more than twice its standard deviation in the baseline, and
    by more than chance would (Student's t, 5 %), which decides when the baseline is short.
    """
    windows = window_frames(image, settings)
    before, after = (_moments(image.data, frames) for frames in windows)
    if image.chunks is None:
        both = _compare(before, after)
    else:
        both = before.map_blocks(
            _compare, after, chunks=(2, *before.chunks[1:]), meta=np.empty(0, np.float32)
        )
    dims = image.dims[1:]
    grid = {dim: image[dim].variable for dim in dims if dim in image.indexes}
    return xr.Dataset({"change": (dims, both[0]), "direction": (dims, both[1])}, coords=grid)


def _moments(data: Any, frames: np.ndarray) -> Any:
    """The count, sum and sum of squares of each pixel's finite values in some frames."""
    if not hasattr(data, "dask"):
        return _add_frames(data, frames)[0]
    import dask.array as da

    chosen = np.flatnonzero(frames)
    span = slice(chosen[0], chosen[-1] + 1)
    data = data[span]
    wanted = da.from_array(frames[span], chunks=data.chunks[:1])
    axes = "tzyx"[: data.ndim]
    parts = da.blockwise(
        *(_add_frames, "tm" + axes[1:], data, axes, wanted, "t"),
        new_axes={"m": 3},
        adjust_chunks={"t": 1},
        meta=np.empty((0,) * (data.ndim + 1)),
    )
    return parts.sum(axis=0, split_every=4)


def _add_frames(block: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    moments = np.zeros((1, 3, *block.shape[1:]))
    count, total, squares = moments[0]
    for frame in np.flatnonzero(wanted):
        known = np.isfinite(block[frame])
        values = np.where(known, block[frame], 0).astype(float)
        count += known
        total += values
        squares += values * values
    return moments


def _compare(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    from scipy.special import stdtrit

    count, total, squares = before
    student = stdtrit(np.arange(-1, count.max()), 0.975)[count.astype(int)]  # NaN under 2 frames
    with np.errstate(invalid="ignore", divide="ignore"):
        baseline = total / count
        change = after[1] / after[0] - baseline
        deviation = np.sqrt(np.maximum(squares - total * baseline, 0) / (count - 1))
        deviation = _allowing_for_zeros(baseline, deviation)
        factor = np.maximum(RESPONDING_DEVIATIONS, student * np.sqrt(1 / count + 1 / after[0]))
        excess = np.abs(change) - np.maximum(factor * deviation, _ROUNDING * np.abs(baseline))
    return np.array([change, np.sign(change) * np.heaviside(excess, 0)], np.float32)


def _allowing_for_zeros(baseline: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Amounts stop at 0, so by chance an absent agent's can hardly vary in a whole baseline.

    Pixels near 0 get at least the usual deviation of such pixels in their slice.
    """
    near_zero = (baseline >= 0) & (baseline <= RESPONDING_DEVIATIONS * deviation)
    variances = np.where(near_zero, deviation**2, 0)
    varying = np.count_nonzero(variances, axis=(-2, -1), keepdims=True)
    usual = np.sqrt(variances.sum(axis=(-2, -1), keepdims=True) / np.maximum(varying, 1))
    return np.where(near_zero, np.maximum(deviation, usual), deviation)


def row_times(times: np.ndarray, step: int) -> np.ndarray:
    """The mean time of each run of ``step`` frames."""
    if step == 1:
        return times
    starts = np.arange(0, len(times), step)
    return np.add.reduceat(times, starts) / np.diff(starts, append=len(times))


def summarise(
    regions: Sequence[Any],
    frames: Mapping[str, np.ndarray],
    rows: Mapping[str, np.ndarray],
    stack: xr.DataArray,
    settings: RegionSettings,
    responding: Mapping[str, np.ndarray],
) -> pd.DataFrame:
    """A row for each region and quantity.

    Parameters
    ----------
    frames, rows
        Each quantity as ``(t, region)``: in single frames, and averaged as the settings say.
        Windows take their means from the first, and the peak from the second.
    responding
        For some quantities, the shares of each region's pixels that rise and that fall.
    """
    curves = np.stack(list(frames.values()), axis=-1).astype(float)
    columns: dict[str, Any] = {"mean": _mean(curves)}
    if settings.response:
        before, after = window_frames(stack, settings)
        baseline, level = _mean(curves[before]), _mean(curves[after])
        unknown = np.full((2, len(regions)), np.nan)
        rising, falling = np.stack([responding.get(name, unknown) for name in frames], axis=-1)
        times, unit = times_of(stack)
        step = settings.average_frames
        inside = row_times(after.astype(float), step) >= 0.5
        peak, at = _peak(
            row_times(times, step), np.stack(list(rows.values()), -1) - baseline, inside
        )
        columns |= {
            "baseline": baseline,
            "response": level,
            "change": level - baseline,
            "responding_fraction": np.select(
                [level < baseline, level >= baseline], [falling, rising], np.nan
            ),
            "peak": peak,
            "time_to_peak": at - settings.response[0],
            "auc": _area(times[after], curves[after] - baseline),
            "t_unit": np.full(baseline.shape, unit),
        }
    names = {"region": pd.Index(regions).repeat(len(frames)), "quantity": [*frames] * len(regions)}
    return pd.DataFrame(names | {name: values.ravel() for name, values in columns.items()})


def _mean(curves: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nansum(curves, axis=0) / np.isfinite(curves).sum(axis=0)


def _peak(times: np.ndarray, curves: np.ndarray, inside: np.ndarray) -> tuple[Any, Any]:
    """The largest departure from 0, of either sign, and its time."""
    curves = np.where(inside[:, None, None], curves, np.nan)
    place = np.nan_to_num(np.abs(curves), nan=-1).argmax(axis=0)
    peak = np.take_along_axis(curves, place[None], axis=0)[0]
    return peak, np.where(np.isnan(peak), np.nan, times[place])


def _area(times: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """By the trapezoid rule, which bridges frames without a value."""
    order = np.argsort(times)
    area = np.full(curves.shape[1:], np.nan)
    for place in np.ndindex(area.shape):
        known = order[np.isfinite(curves[order, *place])]
        if len(known) > 1:
            area[place] = np.trapezoid(curves[known, *place], times[known])
    return area
