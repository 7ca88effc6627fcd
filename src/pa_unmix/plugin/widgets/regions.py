"""The Regions step: tables and time courses of what is outlined or painted."""

import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from magicgui.widgets import Widget
from napari.layers import Labels

from pa_unmix.errors import InputError
from pa_unmix.plots.colours import TITLES
from pa_unmix.plugin import region_layers, replay, views
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.session import Session
from pa_unmix.plugin.styles import Picture, picture_of
from pa_unmix.plugin.tags import tag_of
from pa_unmix.plugin.widgets.controls import (
    Entry,
    Fold,
    button,
    choice,
    column,
    form,
    note,
    numbers,
    row,
)
from pa_unmix.plugin.widgets.region_results import WINDOWS, RegionResults, State
from pa_unmix.plugin.widgets.step import Step
from pa_unmix.workflow.notes import SUFFIX, Notes, notes_path
from pa_unmix.workflow.regions.response import times_of

if TYPE_CHECKING:
    from pa_unmix.workflow.regions.survey import Measured


class RegionsStep(Step):
    title = "Regions"
    purpose = "sO2 and amounts in regions, over time, and their response to a challenge"

    def build(self) -> Sequence[Widget]:
        self._layers: weakref.WeakKeyDictionary[OpenScan, Any] = weakref.WeakKeyDictionary()
        self._edits = 0
        self._windows_of: Any = None

        self.layer = choice("Regions", "A Shapes or Labels layer", self._layer_choices)
        self.draw = button("Draw", "Outline a region. Click its corners, and double-click the last")
        self.region_name = Entry("Name", "Of the selected shape, or the selected label")
        self.windows = {
            name: [
                Entry(name, f"The {name} window's {end} time", word)
                for end, word in (("first", "from"), ("last", "to"))
            ]
            for name in WINDOWS
        }
        self.average = Entry("Average", "How many frames are joined into each point", "frames")
        self.unit = note()
        self.over_time = column(
            form(
                *(row(*ends, label=name.capitalize()) for name, ends in self.windows.items()),
                self.average,
            ),
            self.unit,
        )
        self.measure = button("Measure", "Unmix each region's mean spectrum, in every frame")
        self.keep = button(
            "Save with the scan", "Keep these regions beside the scan's file, for Batch"
        )
        self.results = RegionResults(self)

        self.on(self.layer, self._chosen)
        self.on(self.draw, self._draw)
        self.on(self.region_name, self._rename)
        for entry in (entry for ends in self.windows.values() for entry in ends):
            self.on(entry, self._store_windows)
        self.bind(self.average, "regions.average_frames")
        self.on(self.measure, self._measure)
        self.on(self.keep, self._keep)
        self.session.about_to_run.connect(self._hand_in)
        self.fold = Fold(self.over_time, title="Response over time")
        return [
            form(row(self.layer, self.draw, label="Regions"), self.region_name),
            self.fold,
            row(self.measure, self.keep),
            self.results.widget,
        ]

    @staticmethod
    def summary(session: Session) -> str:
        settings = session.recipe.regions
        return "with a response" if settings.baseline else ""

    def slid(self) -> None:
        self.results.follow_slider()

    def closed(self) -> None:
        self._hand_in()

    def refresh(self) -> None:
        scan = self.session.scan
        ready = scan is not None and scan.ready
        self.fold.visible = bool(scan and ready and "t" in scan.stack.dims)
        self.results.widget.visible = ready and self.results.measured is not None
        if scan is None or not ready:
            return
        if (layer := self._layer(scan)) is not None:
            self.layer.reset_choices()
            self.layer.value = layer
            self.region_name.display(region_layers.selected_name(layer))
        self._show_windows(scan)
        self.results.refresh(self._state(scan))

    def _layer_choices(self) -> dict[Any, str]:
        scan = self.session.scan
        return {x: x.name for x in region_layers.region_layers(scan)} if scan else {}

    def _layer(self, scan: OpenScan) -> Any:
        """The chosen layer. At first that shows the saved regions, if there are any."""
        if scan not in self._layers:
            self._layers[scan] = None
            if scan.notes.labels is not None and scan.find(region_layers.PAINTED) is None:
                region_layers.add_labels(scan, scan.notes)
            if scan.notes.outlines and scan.find(region_layers.DRAWN) is None:
                region_layers.add_outlines(scan, scan.notes)
        offered = region_layers.region_layers(scan)
        if offered and self._layers[scan] not in offered:
            own = [scan.find(region_layers.DRAWN), scan.find(region_layers.PAINTED), scan.regions()]
            self._use(scan, next((x for x in own if x is not None), offered[-1]))
        return self._layers[scan] if offered else None

    def _use(self, scan: OpenScan, layer: Any) -> None:
        self._layers[scan] = layer
        views.set_visible(layer, True)
        layers = self.viewer.layers
        if layers.index(layer) < layers.index(scan.layer):  # where it would be hidden
            layers.move(layers.index(layer), len(layers))
        painted = isinstance(layer, Labels)
        if painted and tag_of(layer):  # ours, which would otherwise cover the maps
            layer.contour = 1
        for name in ("paint" if painted else "features", "data", "scale", "translate", "affine"):
            getattr(layer.events, name).connect(self._edited)
        selection = (
            layer.events.selected_label if painted else layer.selected_data.events.items_changed
        )
        selection.connect(self.session.announce)
        self._edited()

    def _edited(self) -> None:
        self._edits += 1
        self.session.announce()

    def _state(self, scan: OpenScan) -> State:
        return State(scan.revision, scan.recipe, self._edits)

    def _chosen(self) -> None:
        if self.layer.value is not None:
            self._use(self.session.require(), self.layer.value)

    def _draw(self) -> None:
        scan = self.session.require()
        if (layer := scan.find(region_layers.DRAWN)) is None:
            layer = region_layers.add_outlines(scan, Notes())
        self._use(scan, layer)
        views.use_tool(self.viewer, layer, "add_polygon")

    def _required_layer(self, scan: OpenScan) -> Any:
        if (layer := self._layer(scan)) is None:
            raise InputError("There are no regions. Click Draw, or add a Shapes or Labels layer.")
        return layer

    def _rename(self) -> None:
        layer = self._required_layer(self.session.require())
        region_layers.rename(layer, self.region_name.value.strip())
        self._edited()

    def _show_windows(self, scan: OpenScan) -> None:
        settings = scan.recipe.regions
        if self._windows_of != (state := (settings.baseline, settings.response)):
            self._windows_of = state  # so that half-typed windows are left alone
            for ends, window in zip(self.windows.values(), state, strict=True):
                for entry, end in zip(ends, window or (None, None), strict=True):
                    entry.display(numbers(end))
        times, unit = times_of(scan.stack)
        words = "seconds" if unit == "s" else "frames"
        self.unit.value = f"In {words}: this scan runs from {times[0]:g} to {times[-1]:g}."

    def _typed_windows(self) -> dict[str, Any] | None:
        """``None`` while only some of the four times are there."""
        typed = {name: tuple(e.number() for e in ends) for name, ends in self.windows.items()}
        missing = sum(window.count(None) for window in typed.values())
        return None if 0 < missing < 4 else dict.fromkeys(typed) if missing else typed

    def _store_windows(self) -> None:
        if (windows := self._typed_windows()) is not None:
            self.session.edit("regions", **windows)

    def _hand_in(self) -> None:
        """Put the regions of each scan's chosen layer in its notes, which other steps save."""
        for scan in self.session.scans:
            layer = self._layers.get(scan)
            if scan.ready and layer in region_layers.region_layers(scan):
                with self.session.guard():
                    scan.annotate(**region_layers.regions_of(layer, scan))

    def _measure(self) -> None:
        scan = self.session.hand_in()
        if self._typed_windows() is None:
            raise InputError("Give both ends of the baseline and of the response, or none.")
        self._store_windows()
        scan.annotate(**region_layers.regions_of(self._required_layer(scan), scan))
        picked, state = self.session.updater.inputs_job(), self._state(scan)

        def work() -> tuple["Measured", dict[str, Picture]]:
            from pa_unmix.workflow.regions.areas import find_areas
            from pa_unmix.workflow.regions.measure import measure

            inputs = picked()
            areas = find_areas(inputs.notes, inputs.stack)
            measured = measure(inputs.plan(), areas)
            return measured, {
                name: picture_of(
                    image, "change", [inputs.frame], f"change in {TITLES.get(name, name)}"
                )
                for name, image in measured.changes.items()
            }

        def done(outcome: tuple["Measured", dict[str, Picture]]) -> None:
            self.results.put(scan, state, *outcome)
            count = outcome[0].table["region"].nunique()
            self.session.say(f"Measured {count} region{'s' * (count > 1)}.")

        self.session.run("regions", "Measuring", work, done, scan=scan)

    def _keep(self) -> None:
        scan = self.session.hand_in()
        scan.annotate(**region_layers.regions_of(self._required_layer(scan), scan))

        def save(path: Path) -> None:
            replay.save_notes(replay.notes_of(scan), path)
            self.session.say(f"Saved the regions as {path}.")

        if scan.path:
            save(notes_path(scan.path))
        else:
            self.ask_save("regions", [f"Notes (*{SUFFIX})"], save)
