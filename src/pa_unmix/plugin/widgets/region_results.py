"""The part of the Regions step that shows and saves what was measured."""

import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from pa_unmix import io
from pa_unmix.plots.colours import TITLES
from pa_unmix.plugin import views
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.styles import Picture
from pa_unmix.plugin.widgets.controls import NumberTable, button, choice, column, form, note, row
from pa_unmix.plugin.widgets.dialogs import TABLES
from pa_unmix.plugin.widgets.plot import Plot
from pa_unmix.plugin.widgets.step import Step
from pa_unmix.workflow.recipe import Recipe
from pa_unmix.workflow.regions.response import times_of

if TYPE_CHECKING:
    from pa_unmix.workflow.regions.survey import Measured

WINDOWS = ("baseline", "response")
_MOST_ROWS = 200  # on screen; the saved table has all
_HEADINGS = {
    "baseline": "baseline",
    "change": "change",
    "responding_fraction": "responding",
    "peak": "peak",
    "time_to_peak": "time to peak",
    "auc": "area under curve",
}


class State(NamedTuple):
    """All that a measurement depends on."""

    revision: int
    recipe: Recipe
    edits: int


class RegionResults:
    def __init__(self, step: Step) -> None:
        self.session = step.session
        self._known: weakref.WeakKeyDictionary[OpenScan, tuple[Measured, State]]
        self._known = weakref.WeakKeyDictionary()
        self._drawn: tuple[Measured | None, str] = None, ""
        self._cursor: Any = None
        self.quantity = choice("Show", "What the plot and the table show", self._quantities)
        self.plot = Plot(step.viewer, "Each region over time. Click to go to a frame", 210)
        self.table = NumberTable(
            tooltip="In the frame on screen: the value of each region's mean spectrum, and the "
            "median and spread of its pixels. Or its response"
        )
        self.stale = note("The regions or settings have changed: click Measure.")
        self.save = button("Save table\N{HORIZONTAL ELLIPSIS}", "Every region and frame")
        self.save_summary = button("Save summary\N{HORIZONTAL ELLIPSIS}", "Every region's response")
        step.on(self.quantity, self._show_quantity)
        step.on(self.save, lambda: step.ask_save("regions", TABLES, self.save_table))
        step.on(
            self.save_summary,
            lambda: step.ask_save("summary", TABLES, lambda to: self.save_table(to, "summary")),
        )
        self.plot.canvas.mpl_connect("button_press_event", self._plot_clicked)
        saving = row(self.save, self.save_summary)
        self.widget = column(form(self.quantity), self.plot, self.table, self.stale, saving)

    @property
    def measured(self) -> "Measured | None":
        """The current scan's latest tables."""
        scan = self.session.scan
        return self._known[scan][0] if scan and scan in self._known else None

    def put(
        self, scan: OpenScan, state: State, measured: "Measured", changes: dict[str, Picture]
    ) -> None:
        self._known[scan] = measured, state
        for role in set(scan.layers("change/")) - {f"change/{name}" for name in changes}:
            scan.remove(role)
        layers = [scan.put(f"change/{name}", picture) for name, picture in changes.items()]
        if layers and scan is self.session.scan:
            views.show(scan.viewer, scan, layers[:1])
        self.session.announce()

    def refresh(self, now: State) -> None:
        from pa_unmix.plots.courses import plot_courses

        if (scan := self.session.require()) not in self._known:
            return
        (measured, state), quantity = self._known[scan], self.quantity.value
        self.stale.visible = state != now
        self.save.enabled = self.save_summary.enabled = state == now
        windows = state.recipe.regions.model_dump(include=set(WINDOWS), exclude_none=True)

        def paint(axes: Any) -> None:
            plot_courses(axes, measured.table, quantity, windows)
            self._cursor = axes.axvline(_time(scan), color="#999999", linewidth=1)

        self.plot.visible = over_time = bool(measured.table["frame"].any())
        if over_time and (self._drawn[0] is not measured or self._drawn[1] != quantity):
            self._drawn = measured, quantity
            self.plot.draw(paint)
        self.follow_slider()

    def follow_slider(self) -> None:
        scan, measured, quantity = self.session.scan, self.measured, self.quantity.value
        if scan is None or not scan.ready or measured is None or quantity not in measured.table:
            return
        if self._drawn[0] is measured:
            self._cursor.set_xdata([_time(scan)] * 2)
            self.plot.canvas.draw_idle()
        self.table.display(_cells(measured, quantity, scan.frame().get("t", 0)), ".3g")

    def save_table(self, path: Path, which: str = "table") -> None:
        io.write_table(getattr(self.measured, which), path)
        self.session.say(f"Saved {path}.")

    def _quantities(self) -> dict[str, str]:
        names = [] if self.measured is None else self.measured.summary["quantity"].unique()
        return {name: TITLES.get(name, name) for name in names}

    def _show_quantity(self) -> None:
        scan = self.session.require()
        if (layer := scan.find(f"change/{self.quantity.value}")) is not None:
            views.show(scan.viewer, scan, [layer])
        self.session.announce()

    def _plot_clicked(self, event: Any) -> None:
        scan = self.session.scan
        if event.xdata is not None and scan is not None and scan.ready and "t" in scan.stack.dims:
            scan.go_to(t=int(np.abs(times_of(scan.stack)[0] - event.xdata).argmin()))


def _time(scan: OpenScan) -> float:
    return float(times_of(scan.stack)[0][scan.frame().get("t", 0)])


def _cells(measured: "Measured", quantity: str, frame: int) -> pd.DataFrame:
    table, summary = measured.table, measured.summary
    frames = table["frame"]
    now = table[frames == frames[frames <= frame].max()].head(_MOST_ROWS)
    columns = {"this frame" if frames.any() else "value": now[quantity]}
    if "change" in summary:
        own = summary[summary["quantity"] == quantity].head(_MOST_ROWS)
        columns |= {text: own[name] for name, text in _HEADINGS.items() if own[name].notna().any()}
    else:
        spread = {f"{quantity}_median": "median", f"{quantity}_iqr": "IQR"}
        wanted = spread | {"valid_fraction": "valid"}
        columns |= {text: now[name] for name, text in wanted.items() if name in now}
    return pd.DataFrame({text: own.to_numpy() for text, own in columns.items()}, now["region"])
