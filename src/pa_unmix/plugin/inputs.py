"""All that a background job needs of a scan. It holds no layer, so layers may change meanwhile."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import xarray as xr

from pa_unmix.frames import by_frames, frame_count
from pa_unmix.plugin.frame_cache import Frame
from pa_unmix.progress import compute
from pa_unmix.stack import select_bands
from pa_unmix.workflow.fluence import corrected_stack
from pa_unmix.workflow.notes import Notes
from pa_unmix.workflow.plan import Plan, make_plan, scan_mask
from pa_unmix.workflow.recipe import Recipe

Value = TypeVar("Value")


class Inputs(NamedTuple):
    """``frame`` is the one on screen. ``memory`` lasts until the stack or its drawings change."""

    stack: xr.DataArray
    ultrasound: xr.DataArray | None
    recipe: Recipe
    notes: Notes
    frame: Frame
    in_3d: bool
    memory: dict[str, tuple[Any, Any]]

    def remembered(self, name: str, state: Any, make: Callable[[], Value]) -> Value:
        """What ``make`` last gave under this name, if that was in an equal ``state``."""
        if (known := self.memory.get(name)) is None or known[0] != state:
            known = self.memory[name] = state, make()
        return known[1]

    def bands(self) -> xr.DataArray:
        """The chosen bands: in memory if they are one frame, and otherwise lazy."""
        return self.remembered("bands", self.recipe.bands, self._read_bands)

    def mask(self) -> xr.DataArray | None:
        state = self.recipe.bands, self.recipe.mask
        return self.remembered(
            "mask", state, lambda: scan_mask(self.bands(), self.recipe, self.notes)
        )

    def definite_mask(self) -> xr.DataArray:
        """For functions that take no mask to mean the default one."""
        mask = self.mask()
        return self.bands().isel(wavelength=0, drop=True).notnull() if mask is None else mask

    def lighting(self) -> dict[str, Any]:
        """The keywords of the functions in `workflow.fluence`."""
        return {"surface": self.notes.surface, "ultrasound": self.ultrasound}

    def corrected(self) -> xr.DataArray:
        return corrected_stack(self.bands(), self.recipe.fluence, **self.lighting())

    def plan(self) -> Plan:
        """FCLS finds its scale in the whole stack, so that is kept for as long as it holds."""
        recipe, spectra = self.recipe, self.recipe.spectra
        if recipe.unmix.method != "fcls" or recipe.unmix.scale != "auto" or spectra.extract:
            return self._plan(recipe)
        own = {(f.wavelengths, f.values, f.absorber, f.unit) for f in spectra.frozen}
        signal = recipe.bands, recipe.mask, recipe.fluence
        state = signal, own, set(spectra.library_names), spectra.tables, recipe.unmix.shadow
        scale = self.remembered("scale", state, lambda: self._plan(recipe).recipe.unmix.scale)
        return self._plan(recipe.replace(unmix=recipe.unmix.replace(scale=scale)))

    def frames(self) -> list[Frame]:
        """The first and the last frame, and that on screen. Contrast limits come from these."""
        return [{}, {dim: self.stack.sizes[dim] - 1 for dim in self.frame}, self.frame]

    def _plan(self, recipe: Recipe) -> Plan:
        stack, mask = self.bands(), self.mask()
        return make_plan(stack, recipe, notes=self.notes, mask=mask, ultrasound=self.ultrasound)

    def _read_bands(self) -> xr.DataArray:
        if frame_count(self.stack) == 1:
            return compute("Reading", select_bands(self.stack, self.recipe.bands))[0]
        lazy = by_frames(self.stack) if self.stack.chunks is None else self.stack
        return by_frames(select_bands(lazy, self.recipe.bands))
