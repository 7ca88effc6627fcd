"""One pass over a scan that totals its regions, and the tables that follow from the totals."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pa_unmix.abundance.linear import saturated
from pa_unmix.errors import InputError
from pa_unmix.frames import by_frames
from pa_unmix.oxygen.saturation import find_blood
from pa_unmix.plots.colours import SO2_KINDS
from pa_unmix.progress import compute
from pa_unmix.spectra.model import names_of
from pa_unmix.stack import spacing
from pa_unmix.workflow.fluence import FluenceSettings, corrected_stack
from pa_unmix.workflow.plan import Plan
from pa_unmix.workflow.recipe import Recipe
from pa_unmix.workflow.regions import response
from pa_unmix.workflow.regions.areas import Areas
from pa_unmix.workflow.regions.envelope import envelope_noise, without_lift
from pa_unmix.workflow.regions.selection import first_sample, fixed_pixels, missed_frames, recorded
from pa_unmix.workflow.regions.tally import Totals, join, tally
from pa_unmix.workflow.unmix import make_maps

MAX_TABLE_VALUES = 50_000_000  # frames x regions x bands
_OWN_COLUMNS = {
    *("scan", "group", "region", "t", "t_unit", "frame", "pixels", "pixels_used", "area_mm2"),
    *("volume_mm3", "valid_fraction", "saturated_fraction", "thb", "residual", "rician_corrected"),
}


class Measured(NamedTuple):
    """The tables of `measure_regions` and `measure_response`, and what lies behind them."""

    table: pd.DataFrame
    summary: pd.DataFrame
    changes: dict[str, xr.DataArray]  # by quantity, if the recipe has windows
    spectra: xr.DataArray  # (wavelength, region): the mean spectra, over all times


def check_survey(stack: xr.DataArray, areas: Areas, recipe: Recipe) -> None:
    """Raise what `Survey` would, without reading a pixel."""
    if recipe.regions.baseline:
        response.window_frames(stack, recipe.regions)
    size = stack.sizes.get("t", 1), len(areas.names), stack.sizes["wavelength"]
    if math.prod(size) > MAX_TABLE_VALUES:
        raise InputError(
            "{:,} frames, {:,} regions and {:,} bands make more than the limit of {:,} means. "
            "Use fewer regions, or a part of the scan.".format(*size, MAX_TABLE_VALUES)
        )


class Survey:
    """A measurement in two halves, so that it can share its pass over the scan with a writer.

    Compute ``pending`` together with whatever is wanted of ``maps``, and give it to `finish`.
    """

    def __init__(self, plan: Plan, areas: Areas) -> None:
        check_survey(plan.stack, areas, plan.recipe)
        self.plan, self.areas = plan, areas
        if plan.correction is not None:  # so that the corrected stack is never held whole
            plan = plan._replace(stack=by_frames(plan.stack))
        measured, self._signal = plan.stack, plan.corrected()
        self._stacks = [self._signal]
        if not plan.recipe.so2.decolour:  # the maps and the means then share one correction
            plan = plan._replace(stack=self._signal, correction=None)
        elif plan.correction is not None:
            pulses = FluenceSettings(pulse_energy=plan.recipe.fluence.pulse_energy)
            self._stacks.append(corrected_stack(plan.stack, pulses))
        self._noise = envelope_noise(self.plan.stack)
        if self._noise is not None:
            self._stacks = [without_lift(s, measured, self._noise) for s in self._stacks]
        self.maps = make_maps(plan)
        self._mask = self.maps["mask"]
        self._components = _component_columns(self.maps)
        self._kinds = [kind for kind in SO2_KINDS if kind in self.maps]
        self._sample = first_sample(plan, areas)
        self._changes = self._change_maps()
        self.pending: tuple[Any, ...] = (
            self._tally(),
            *self._tally_directions(),
            *(both["change"].data for both in self._changes.values()),
        )

    def finish(self, computed: Sequence[Any]) -> Measured:
        tallied, *images = computed
        directions = images.pop(0) if len(images) > len(self._changes) else None
        totals = join(tallied)
        while self._sample and (missed := missed_frames(totals, self._sample)):
            self._sample += missed
            totals = join(*compute("Regions", self._tally()))
        changes = {
            name: both["change"].copy(data=image).rename(f"{name} change")
            for (name, both), image in zip(self._changes.items(), images, strict=True)
        }
        responding = {} if directions is None else self._responding(join(directions))
        count = len(totals.used)
        step = self.plan.recipe.regions.average_frames
        frames = np.arange(count)
        rows = self._values(totals, np.arange(0, count, step))
        single = rows if step == 1 else self._values(totals, frames)
        summary = response.summarise(
            self.areas.names,
            {name: single[name] for name in self._quantities()},
            {name: rows[name] for name in self._quantities()},
            self.plan.stack,
            self.plan.recipe.regions,
            responding,
        )
        return Measured(self._table(totals, rows), summary, changes, self._means(totals))

    def _quantities(self) -> list[str]:
        return [*self._kinds, *(["thb"] if "thb" in self.maps else []), *self._components]

    def _change_maps(self) -> dict[str, xr.Dataset]:
        """Of each kind of sO2, and of each agent: any component that is no haemoglobin."""
        if not self.plan.recipe.regions.baseline:
            return {}
        images = {kind: self.maps[kind] for kind in self._kinds}
        abundance = self.maps["abundance"]
        blood = find_blood(abundance) if "so2" in self.maps else None
        haemoglobins = dict(blood.oxy + blood.deoxy) if blood else {}
        if agents := {n: at for at, n in enumerate(self._components) if at not in haemoglobins}:
            seen = recorded(self.plan)  # there, no signal is an amount of 0
            images |= {name: abundance[at].fillna(0).where(seen) for name, at in agents.items()}
        return {n: response.change_map(i, self.plan.recipe.regions) for n, i in images.items()}

    def _tally(self) -> Any:
        use = self._mask
        if self._sample:
            use = fixed_pixels(self.plan, self.areas, self._sample, self._noise)
        flags = [self._mask, *([saturated(self.maps["abundance"])] if self.saturates else [])]
        return tally(self.areas, use, self._stacks, flags, [self.maps[k] for k in self._kinds])

    @property
    def saturates(self) -> bool:
        return self.plan.recipe.unmix.method == "fcls" and self.plan.recipe.unmix.shadow

    def _tally_directions(self) -> Any:
        if not self._changes or self.areas.moving:
            return []
        directions = [both["direction"] for both in self._changes.values()]
        flags = [flag for d in directions for flag in (d > 0, d < 0, d.notnull())]
        return [tally(self.areas, flags[0], flags=flags)]

    def _responding(self, totals: Totals) -> dict[str, np.ndarray]:
        """The shares of pixels that rise and that fall, for each quantity."""
        counts = totals.flagged[:, 0].reshape(len(self._changes), 3, -1)
        return dict(zip(self._changes, _ratio(counts[:, :2], counts[:, 2:]), strict=True))

    def _means(self, totals: Totals) -> xr.DataArray:
        coords = {"wavelength": self._signal["wavelength"].variable, "region": [*self.areas.names]}
        means = _ratio(totals.sums[: len(self._signal)].sum(axis=1), totals.used.sum(axis=0))
        return xr.DataArray(means, coords, ("wavelength", "region"))

    def _values(self, totals: Totals, starts: np.ndarray) -> dict[str, np.ndarray]:
        """Columns as ``(t, region)``, for the runs of frames that begin at ``starts``."""

        def pooled(values: np.ndarray) -> np.ndarray:
            single = len(starts) == values.shape[-2]
            return values if single else np.add.reduceat(values, starts, axis=-2)

        pixels, used = pooled(totals.pixels), pooled(totals.used)
        valid, *cut_off = pooled(totals.flagged[:, 0])
        values = {"valid_fraction": _ratio(valid, pixels)}
        if cut_off:
            values["saturated_fraction"] = _ratio(cut_off[0], valid)
        maps = self._unmix(_ratio(pooled(totals.sums), used))
        values |= dict(zip(self._components, maps["abundance"], strict=True))
        values |= {name: maps[name] for name in ("thb", "residual") if name in maps}
        # Where a region that has a clear signal loses all of it, its mean is only noise.
        blank = (valid == 0) & (2 * totals.flagged[0, 0].max(axis=0) > totals.used.max(axis=0))
        known = np.isfinite(totals.quartiles)
        quartiles = _ratio(pooled(np.where(known, totals.quartiles, 0)), pooled(known.astype(int)))
        for kind, (lower, median, upper) in zip(self._kinds, quartiles, strict=True):
            values[kind] = np.where(blank, np.nan, maps[kind])
            values |= {f"{kind}_median": median, f"{kind}_iqr": upper - lower}
        if "so2_uncertainty" in maps:
            values["so2_uncertainty"] = np.where(blank, np.nan, maps["so2_uncertainty"])
        return values

    def _unmix(self, means: np.ndarray) -> dict[Any, np.ndarray]:
        """The means ``(bands of each stack, t, region)``, unmixed as the scan's pixels are."""
        recipe, bands = self.plan.recipe, self._signal["wavelength"].variable
        if recipe.unmix.method == "ica":  # fitted only when the maps are made
            recipe = Recipe.from_toml(self.maps.attrs["recipe"])
        stack = xr.DataArray(means[: len(bands)], {"wavelength": bands}, ("wavelength", "y", "x"))
        linear = recipe.replace(so2={"decolour": False})
        maps = make_maps(self.plan._replace(stack=stack, mask=None, correction=None, recipe=linear))
        found = {name: image.values for name, image in maps.data_vars.variables.items()}
        if recipe.so2.decolour:
            from pa_unmix.oxygen.decolour import decolour_spectra

            found["so2_decoloured"], found["so2_uncertainty"] = decolour_spectra(
                means[-len(bands) :], bands.values, water_mm=recipe.fluence.water_mm
            )
        return found

    def _table(self, totals: Totals, values: dict[str, np.ndarray]) -> pd.DataFrame:
        stack, step = self.plan.stack, self.plan.recipe.regions.average_frames
        times, unit = response.times_of(stack)
        frames = np.arange(0, len(times), step)
        size, dims = ("volume_mm3", "zyx") if "z" in stack.dims else ("area_mm2", "yx")
        pixels = totals.pixels[frames]
        columns = {
            "t": response.row_times(times, step)[:, None],
            "t_unit": np.array(unit, object),
            "frame": frames[:, None],
            "pixels": pixels,
            size: pixels * math.prod(abs(spacing(stack, dim) or math.nan) for dim in dims),
            "pixels_used": totals.used[frames],
            **values,
            "rician_corrected": np.array(self._noise is not None),
        }
        if "so2" in self.maps:
            columns["so2_kind"] = np.array(self.maps["so2"].attrs["kind"], object)
        flat = {name: np.broadcast_to(v, pixels.shape).T.ravel() for name, v in columns.items()}
        regions = pd.Index(self.areas.names).repeat(len(frames))
        return pd.DataFrame({"region": regions, **flat})


def _component_columns(maps: xr.Dataset) -> list[str]:
    return [
        f"abundance {name}" if name in _OWN_COLUMNS or name.startswith("so2") else name
        for name in names_of(maps["abundance"])
    ]


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.nan)
