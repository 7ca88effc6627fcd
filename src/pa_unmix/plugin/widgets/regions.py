"""The Regions step: tables and time courses of what is outlined or painted."""

import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from magicgui.widgets import Table, Widget
from napari.layers import Labels
from qtpy.QtWidgets import QStyledItemDelegate

from pa_unmix import io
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
    ask_path,
    button,
    choice,
    column,
    form,
    note,
    numbers,
    row,
)
from pa_unmix.plugin.widgets.plot import Plot
from pa_unmix.plugin.widgets.step import Step
from pa_unmix.workflow.notes import SUFFIX, Notes, notes_path
from pa_unmix.workflow.regions.response import times_of

if TYPE_CHECKING:
    from pa_unmix.workflow.regions.measure import Measured

_WINDOWS = ("baseline", "response")
_MOST_ROWS = 200  # on screen; the saved table has all
_HEADINGS = {
    "baseline": "baseline",
    "change": "change",
    "responding_fraction": "responding",
    "peak": "peak",
    "time_to_peak": "time to peak",
    "auc": "area under curve",
}


class _Shown(NamedTuple):
    measured: "Measured"
    state: Any  # of the scan, when it was measured


class RegionsStep(Step):
    title = "Regions"
    purpose = "sO2 and amounts in regions, over time, and their response to a challenge"

    def build(self) -> Sequence[Widget]:
        self._results: weakref.WeakKeyDictionary[OpenScan, _Shown] = weakref.WeakKeyDictionary()
        self._layers: weakref.WeakKeyDictionary[OpenScan, Any] = weakref.WeakKeyDictionary()
        self._edits = 0
        self._drawn: Any = None
        self._cursor: Any = None
        self._windows_of: Any = None

        self.layer = choice("Regions", "A Shapes or Labels layer", self._layer_choices)
        self.draw = button("Draw", "Outline a region. Click its corners, and double-click the last")
        self.region_name = Entry("Name", "Of the selected shape, or the selected label")
        self.windows = {
            name: [
                Entry(name, f"The {name} window's {end} time", word)
                for end, word in (("first", "from"), ("last", "to"))
            ]
            for name in _WINDOWS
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
        self.quantity = choice("Show", "What the plot and the table show", self._quantities)
        self.plot = Plot(self.viewer, "Each region over time. Click to go to a frame", 210)
        self.table = Table(tooltip="The frame on screen, and the response")
        self.table.read_only = True
        # magicgui's own delegate would pad our three digits with zeros.
        self.table.native.setItemDelegate(QStyledItemDelegate(self.table.native))
        self.stale = note("The regions or settings have changed: click Measure.")
        self.save = button("Save table\N{HORIZONTAL ELLIPSIS}", "Every region and frame")
        self.save_summary = button("Save summary\N{HORIZONTAL ELLIPSIS}", "Every region's response")
        self.results = column(
            form(self.quantity),
            self.plot,
            self.table,
            self.stale,
            row(self.save, self.save_summary),
        )

        self.on(self.layer, self._chosen)
        self.on(self.draw, self._draw)
        self.on(self.region_name, self._rename)
        for entry in (entry for ends in self.windows.values() for entry in ends):
            self.on(entry, self._store_windows)
        self.bind(self.average, "regions.average_frames")
        self.on(self.measure, self._measure)
        self.on(self.keep, self._keep)
        self.on(self.quantity, self._show_quantity)
        self.on(self.save, lambda: self._ask_save("table"))
        self.on(self.save_summary, lambda: self._ask_save("summary"))
        self.plot.canvas.mpl_connect("button_press_event", self._plot_clicked)
        self.session.about_to_run.connect(self._hand_in)
        self.fold = Fold(self.over_time, title="Response over time")
        return [
            form(row(self.layer, self.draw, label="Regions"), self.region_name),
            self.fold,
            row(self.measure, self.keep),
            self.results,
        ]

    @staticmethod
    def summary(session: Session) -> str:
        settings = session.recipe.regions
        return "with a response" if settings.baseline else ""

    @property
    def measured(self) -> "Measured | None":
        """The current scan's latest tables."""
        shown = self._results.get(self.session.scan) if self.session.scan else None
        return shown.measured if shown else None

    def opened(self) -> None:
        self.viewer.dims.events.point.connect(self._follow_slider)

    def closed(self) -> None:
        self.viewer.dims.events.point.disconnect(self._follow_slider)
        self._hand_in()

    def refresh(self) -> None:
        scan = self.session.scan
        ready = scan is not None and scan.ready
        self.fold.visible = bool(scan and ready and "t" in scan.stack.dims)
        self.results.visible = ready and self.measured is not None
        if scan is None or not ready:
            return
        if (layer := self._layer(scan)) is not None:
            self.layer.reset_choices()
            self.layer.value = layer
            self.region_name.display(region_layers.selected_name(layer))
        self._show_windows(scan)
        if shown := self._results.get(scan):
            self.stale.visible = shown.state != self._state(scan)
            self.save.enabled = self.save_summary.enabled = shown.state == self._state(scan)
            self._draw_results(scan, shown)

    def save_table(self, path: Path, which: str = "table") -> None:
        io.write_table(getattr(self.measured, which), path)
        self.session.say(f"Saved {path}.")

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
        self._layers[scan], layer.visible = layer, True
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

    def _state(self, scan: OpenScan) -> Any:
        return scan.revision, scan.recipe, self._edits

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
        """Put the chosen layer's regions in the scan's notes, which other steps save."""
        scan = self.session.scan
        if (
            scan
            and scan.ready
            and (layer := self._layers.get(scan)) in region_layers.region_layers(scan)
        ):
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
            measured, pictures = outcome
            self._results[scan] = _Shown(measured, state)
            for role in set(scan.layers("change/")) - {f"change/{name}" for name in pictures}:
                scan.remove(role)
            layers = [scan.put(f"change/{n}", own, visible=False) for n, own in pictures.items()]
            if layers and scan is self.session.scan:
                self._show_change(scan, layers[0])
            count = measured.table["region"].nunique()
            self.session.say(f"Measured {count} region{'s' * (count > 1)}.")
            self.session.announce()

        self.session.run("regions", "Measuring", work, done, scan=scan)

    def _keep(self) -> None:
        scan = self.session.hand_in()
        scan.annotate(**region_layers.regions_of(self._required_layer(scan), scan))
        path = scan.path and notes_path(scan.path)
        path = path or ask_path(self, "Save the regions", [f"Notes (*{SUFFIX})"], save_as=scan.name)
        if path:
            replay.save_notes(replay.notes_of(scan), path)
            self.session.say(f"Saved the regions as {path}.")

    def _quantities(self) -> dict[str, str]:
        names = [] if self.measured is None else self.measured.summary["quantity"].unique()
        return {name: TITLES.get(name, name) for name in names}

    def _show_quantity(self) -> None:
        scan = self.session.require()
        if (layer := scan.find(f"change/{self.quantity.value}")) is not None:
            self._show_change(scan, layer)
        self.session.announce()

    def _show_change(self, scan: OpenScan, layer: Any) -> None:
        views.show(self.viewer, scan, [layer])
        if (regions := self._layers.get(scan)) is not None:
            regions.visible = True

    def _draw_results(self, scan: OpenScan, shown: _Shown) -> None:
        from pa_unmix.plots.courses import plot_courses

        table, quantity = shown.measured.table, self.quantity.value
        windows = shown.state[1].regions.model_dump(include=set(_WINDOWS), exclude_none=True)

        def paint(axes: Any) -> None:
            plot_courses(axes, table, quantity, windows)
            self._cursor = axes.axvline(self._time(scan), color="#999999", linewidth=1)

        self.plot.visible = bool(table["frame"].any())
        if self._drawn != (id(shown), quantity):
            self._drawn = id(shown), quantity
            self.plot.draw(paint)
        self._follow_slider()

    def _time(self, scan: OpenScan) -> float:
        return float(times_of(scan.stack)[0][scan.frame().get("t", 0)])

    def _follow_slider(self) -> None:
        scan, measured, quantity = self.session.scan, self.measured, self.quantity.value
        if scan is None or not scan.ready or measured is None or quantity not in measured.table:
            return
        if self._cursor is not None:
            self._cursor.set_xdata([self._time(scan)] * 2)
            self.plot.canvas.draw_idle()
        table, summary = measured.table, measured.summary
        frame = table["frame"][table["frame"] <= scan.frame().get("t", 0)].max()
        now = table[table["frame"] == frame].head(_MOST_ROWS)
        columns = {"this frame": now[quantity]}
        if "change" in summary:
            own = summary[summary["quantity"] == quantity].head(_MOST_ROWS)
            columns |= {
                text: own[name] for name, text in _HEADINGS.items() if own[name].notna().any()
            }
        else:
            wanted = {
                f"{quantity}_median": "median",
                f"{quantity}_iqr": "IQR",
                "valid_fraction": "valid",
            }
            columns |= {text: now[name] for name, text in wanted.items() if name in now}
        cells = np.transpose(list(columns.values()))
        self.table.value = {
            "data": [[f"{v:.3g}" if np.isfinite(v) else "" for v in cells_] for cells_ in cells],
            "index": list(map(str, now["region"])),
            "columns": list(columns),
        }
        self.table.native.resizeColumnsToContents()
        self.table.native.setFixedHeight(min(len(now), 6) * 30 + 48)

    def _plot_clicked(self, event: Any) -> None:
        scan = self.session.scan
        if event.xdata is not None and scan is not None and scan.ready and "t" in scan.stack.dims:
            scan.go_to(t=int(np.abs(times_of(scan.stack)[0] - event.xdata).argmin()))

    def _ask_save(self, which: str) -> None:
        name = "regions" if which == "table" else which
        if path := ask_path(
            self, "Save the table", ("CSV (*.csv)", "Excel (*.xlsx)"), save_as=name
        ):
            self.save_table(path, which)
