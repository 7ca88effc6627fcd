"""The Compare step: how far one sO2 map is from another."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from magicgui.widgets import CheckBox, Widget
from napari.layers import Labels

from pa_unmix import io
from pa_unmix.errors import InputError
from pa_unmix.outline import rasterise
from pa_unmix.oxygen.deviation import OXYHEMO_BANDS, deviation, oxyhemo
from pa_unmix.plugin import views
from pa_unmix.plugin.appearance import placement
from pa_unmix.plugin.geometry import labels_of, outlines_of
from pa_unmix.plugin.region_layers import region_layers
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.styles import SO2, Picture, picture_of
from pa_unmix.plugin.tags import KEY, STACK, tag_of
from pa_unmix.plugin.widgets.controls import Fold, NumberTable, button, choice, form, note, row
from pa_unmix.plugin.widgets.dialogs import TABLES
from pa_unmix.plugin.widgets.step import Step
from pa_unmix.stack import image_dims, same_grid
from pa_unmix.workflow.comparison import TITLES, compare, deviation_table
from pa_unmix.workflow.regions.areas import numbered

_OXYHEMO = "sO2 (Oxy-Hemo)"


class CompareStep(Step):
    title = "Compare"
    purpose = "The deviation between two sO2 maps, and several methods side by side"

    def build(self) -> Sequence[Widget]:
        self.means: pd.DataFrame | None = None
        self.first = choice("Map", "The sO2 map to judge", self._maps)
        self.reference = choice(
            "Reference",
            "Another sO2 map, or the Oxy-Hemo sO2 of a scan that has 750 and 850 nm",
            self._references,
        )
        self.regions = choice("Regions", "Also give the mean over each of these", self._regions)
        self.deviate = button("Show the deviation", "Their absolute difference, and its mean")
        self.methods = {
            key: CheckBox(text=title.split()[0], value=True, tooltip=f"{title}, and then FCLS")
            for key, title in TITLES.items()
        }
        self.run_all = button("Compare these methods", "Each one's sO2 against the reference")
        self.caption = note("Mean deviation, in percentage points of sO2")
        self.table = NumberTable(tooltip=self.caption.value)
        self.save = button("Save the table\N{HORIZONTAL ELLIPSIS}", "As CSV or xlsx")
        self.on(self.deviate, self._deviate)
        self.on(self.run_all, self._compare_methods)
        self.on(self.save, lambda: self.ask_save("deviations", TABLES, self.save_table))
        boxes = list(self.methods.values())
        self.side_by_side = Fold(
            row(*boxes[:3]), row(*boxes[3:]), self.run_all, title="Methods side by side"
        )
        self._scan: OpenScan | None = None
        self._offered: list[Any] = []
        return [
            form(self.first, self.reference, self.regions),
            self.deviate,
            self.side_by_side,
            self.caption,
            self.table,
            self.save,
        ]

    def refresh(self) -> None:
        scan = self.session.scan
        if scan is not self._scan:
            self._scan, self._offered, self.means = scan, [], None
            self.regions.value = (scan and scan.regions()) or ""
        self.caption.visible = self.table.visible = self.save.visible = self.means is not None
        if scan is None or (offered := list(self._maps())) == self._offered:
            return
        self._offered = offered
        if (newest := scan.find("result/so2_decoloured") or scan.find("result/so2")) is not None:
            self.first.value = newest
        others = [own for own in self.reference.choices if own is not self.first.value]
        if others and self.reference.value is self.first.value:
            self.reference.value = others[0]

    def save_table(self, path: Path) -> None:
        assert self.means is not None
        io.write_table(self.means.reset_index(), path)
        self.session.say(f"Saved {path}.")

    def _maps(self) -> dict[Any, str]:
        layers = views.map_layers(self.viewer)
        return {layer: layer.name for layer in layers if layer.metadata[KEY].look == SO2}

    def _references(self) -> dict[Any, str]:
        bands: dict[Any, Any] = {
            layer: tag.image.indexes.get("wavelength", ())
            for layer in self.viewer.layers
            if (tag := tag_of(layer)) and tag.role == STACK and tag.image is not None
        }
        bands |= {scan.layer: scan.wavelengths for scan in self.session.scans if scan.ready}
        pairs = [layer for layer, own in bands.items() if set(OXYHEMO_BANDS) <= set(own)]
        return {layer: f"Oxy-Hemo of {layer.name}" for layer in pairs} | self._maps()

    def _regions(self) -> dict[Any, str]:
        drawn = region_layers(self.session.scan) if self.session.scan else []
        return {"": "none"} | {layer: layer.name for layer in drawn}

    def _reference(self) -> Any:
        """Work that gives the reference map."""
        if (layer := self.reference.value) is None:
            raise InputError(
                "There is no reference. Keep a result, or open a scan with 750 and 850 nm."
            )
        if layer in self._maps():
            image = layer.metadata[KEY].image
            return lambda: image
        inputs = self.session.scan_of(layer).inputs()
        return lambda: oxyhemo(inputs.stack, mask=inputs.definite_mask())

    def _chosen_regions(self, scan: OpenScan) -> Any:
        if isinstance(layer := self.regions.value, Labels):
            return labels_of(layer, scan)
        stack = scan.stack
        regions: dict[str, Any] = {}
        for outline in numbered(outlines_of(layer, scan)) if layer else ():
            inside = xr.DataArray(rasterise(outline.vertices, stack), dims=("y", "x"))
            if outline.z is not None:
                inside = inside & (xr.DataArray(range(stack.sizes["z"]), dims="z") == outline.z)
            regions[outline.name] = regions.get(outline.name, False) | inside
        return regions

    def _deviate(self) -> None:
        scan, first = self.session.require(), self.first.value
        if first is None or first is self.reference.value:
            raise InputError("Choose two different sO2 maps. Keep sets a result aside for this.")
        image, name, frames = first.metadata[KEY].image, first.name, [scan.frame()]
        reference, regions = self._reference(), self._chosen_regions(scan)
        is_map, stack = self.reference.value in self._maps(), scan.stack

        def work() -> tuple[dict[str, Picture], Any]:
            other = reference()
            # Regions are on the scan's grid, so the deviation goes there if either map is.
            pair = (image, other) if _on_grid(image, stack) else (other, image)
            apart = deviation(*pair)
            pictures = {} if is_map else {_OXYHEMO: picture_of(other, "so2", frames, _OXYHEMO)}
            pictures["deviation"] = picture_of(apart, "deviation", frames, "sO2 deviation")
            return pictures, deviation_table({name: apart}, regions)

        self._run(scan, work)

    def _compare_methods(self) -> None:
        scan = self.session.hand_in()
        inputs, reference, regions = scan.inputs(), self._reference(), self._chosen_regions(scan)
        methods = [key for key, box in self.methods.items() if box.value]

        def work() -> tuple[dict[str, Picture], Any]:
            mask, frames = inputs.definite_mask(), [inputs.frame]
            found = compare(
                inputs.corrected(), reference(), methods=methods, regions=regions, mask=mask
            )
            pictures = {}
            for method in found.so2:
                for name, images, title in (
                    ("deviation", found.deviation, "sO2 deviation"),
                    ("so2", found.so2, "sO2 (linear)"),
                ):
                    title = f"{title} \N{MIDDLE DOT} {method}"
                    pictures[title] = picture_of(images[method], name, frames, title)
            return pictures, found.table

        self._run(scan, work)

    def _run(self, scan: OpenScan, work: Callable[[], tuple[dict[str, Picture], Any]]) -> None:
        self.session.run(
            "compare", "Comparing", work, lambda own: self._show(scan, *own), scan=scan
        )

    def _show(self, scan: OpenScan, pictures: dict[str, Picture], means: pd.DataFrame) -> None:
        for key, picture in pictures.items():
            own_grid = not _on_grid(picture.image, scan.stack)
            role = f"compare/{key}"
            if own_grid:
                scan.remove(role)
            place = placement(picture.image) if own_grid else {}
            layer = scan.put(role, picture, **place)
        if scan is self.session.scan:
            views.show(self.viewer, scan, [layer])
        self.means = means
        self.table.display(means.T if len(means) == 1 else means, ".1f")
        whole = means.iloc[:, 0]
        best = (
            f"Closest: {whole.idxmin()}. Its" if len(means) > 1 and whole.notna().any() else "The"
        )
        self.session.say(
            f"{best} mean deviation over the image is {whole.min():.1f} points of sO2."
        )
        self.session.announce()


def _on_grid(image: xr.DataArray, stack: xr.DataArray) -> bool:
    return all(dim in stack.dims and same_grid(image, stack, dim) for dim in image_dims(image))
