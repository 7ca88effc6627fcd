"""The Spectra step: what the scan is unmixed into."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from magicgui.widgets import CheckBox, Widget

from pa_unmix import io
from pa_unmix.errors import InputError
from pa_unmix.plugin import picks, views
from pa_unmix.plugin.session import Session
from pa_unmix.plugin.tags import retag
from pa_unmix.plugin.widgets.components import Component, ComponentList
from pa_unmix.plugin.widgets.controls import Fold, button, column, row
from pa_unmix.plugin.widgets.dialogs import TABLES
from pa_unmix.plugin.widgets.extraction import ExtractionPanel
from pa_unmix.plugin.widgets.plot import Plot
from pa_unmix.plugin.widgets.step import Step
from pa_unmix.spectra.library import table
from pa_unmix.spectra.likeness import covering, most_like
from pa_unmix.spectra.model import ABSORBERS, absorber_named, combine
from pa_unmix.workflow.extraction import METHODS
from pa_unmix.workflow.plan import given_spectra
from pa_unmix.workflow.recipe import FrozenSpectrum, freeze_spectra

_READABLE = "Tables (*.csv *.tsv *.txt *.xlsx)", "All (*)"
_FROM_THE_IMAGE = (*METHODS, picks.PICKED)


class SpectraStep(Step):
    title = "Spectra"
    purpose = "The absorbers to look for: from the library, a table, or the image itself"

    @staticmethod
    def summary(session: Session) -> str:
        spectra = session.recipe.spectra
        names = [*spectra.library_names, *(own.name for own in spectra.frozen)]
        if spectra.extract:
            names.append(f"{spectra.extract.count} by {METHODS[spectra.extract.method]}")
        return ", ".join(names + [Path(own).name for own in spectra.tables]) or "none"

    def build(self) -> Sequence[Widget]:
        self._plotted: Any = None
        self.ticks = {
            name: CheckBox(text=name, tooltip=f"{table(name).amount}, from the library")
            for name in ABSORBERS
        }
        self.points = button("Pick points", "Click pure spots on the image; drag them afterwards")
        self.shapes = button("Draw shapes", "Outline pure regions on the image")
        self.load = button("Load\N{HORIZONTAL ELLIPSIS}", "Add spectra from a CSV or xlsx table")
        self.save = button("Save\N{HORIZONTAL ELLIPSIS}", "Save these spectra as a table")
        self.plot = Plot(self.viewer, "The spectra in use, each relative to its peak", 145)
        self.plot.figure.set_layout_engine("none")  # its labels never change
        actions = {"rename": self.rename, "recolour": self.recolour}
        self.components = ComponentList(
            self, actions | {"declare": self.declare, "remove": self.drop}
        )
        self.extraction = ExtractionPanel(self)
        for tick in self.ticks.values():
            self.on(tick, self._tick)
        self.on(self.points, lambda: self._pick(picks.POINTS, "add"))
        self.on(self.shapes, lambda: self._pick(picks.SHAPES, "add_polygon_lasso"))
        self.on(self.load, lambda: self.ask_open("Load spectra", _READABLE, self.load_table))
        self.on(self.save, lambda: self.ask_save("spectra", TABLES, self.save_table))
        boxes = list(self.ticks.values())
        library = column(row(*boxes[:4]), row(*boxes[4:]))
        library.native.layout().setSpacing(0)
        for box in boxes:
            box.native.setFixedWidth(84 if box in boxes[::4] else 68)
        return [
            library,
            row(self.points, self.shapes, self.load, self.save),
            Fold(self.extraction.widget, title="Extract from the scan"),
            self.plot,
            self.components,
        ]

    def refresh(self) -> None:
        scan, settings = self.session.scan, self.session.recipe.spectra
        for name, tick in self.ticks.items():
            tick.value = name in map(absorber_named, settings.library_names)
        self.extraction.refresh()
        state = settings, scan.bands if scan and scan.ready else None
        if state == self._plotted:
            return
        self._plotted, colours = state, picks.spectra_colours(settings)
        try:
            spectra, remarks = self._spectra(), self._likenesses()
        except InputError:  # Unmix says why
            spectra, remarks = None, {}
        self.plot.redraw_lines(
            None if spectra is None else lambda axes: _paint(axes, spectra, colours)
        )
        self.components.display(
            [Component(name, colours[name], can_rename=False) for name in settings.library_names]
            + [
                Component(
                    own.name, colours[own.name], own.absorber, True, remarks.get(own.name, "")
                )
                for own in settings.frozen
            ]
        )

    def load_table(self, path: Path) -> None:
        """Ticked spectra stay, unless the table has the same name or absorber."""
        loaded, settings = freeze_spectra(io.read_spectra(path), path.name), self._settings
        names = {own.name for own in loaded}
        taken = names | {own.absorber for own in loaded}
        self._edit(
            library=tuple(name for name in settings.library_names if name not in taken),
            frozen=(*(own for own in settings.frozen if own.name not in names), *loaded),
        )

    def save_table(self, path: Path) -> None:
        io.write_spectra(self._spectra(), path)
        self.session.say(f"Saved {path}.")

    def rename(self, old: str, new: str) -> None:
        settings, scan = self._settings, self.session.scan
        if not new or new in picks.spectra_colours(settings):
            self.components.rows[old]["name"].display(old)
            raise InputError(f"Each spectrum needs a name of its own, and {new!r} is not one.")
        if scan is not None and scan.ready:
            picks.rename_pick(scan, old, new)
            self.session.updater.drawings.read_picks(keep=True)
            if (layer := scan.find(f"result/abundance/{old}")) is not None:
                retag(layer, role=f"result/abundance/{new}")
                layer.name = layer.name.replace(old, new, 1)
        colours = {new if name == old else name: own for name, own in settings.colours.items()}
        named = {"absorber": absorber_named(new)} if absorber_named(new) else {}
        self._edit(frozen=self._changed(old, name=new, **named), colours=colours)

    def recolour(self, name: str, colour: str) -> None:
        self._edit(colours=self._settings.colours | {name: colour})

    def declare(self, name: str, absorber: str) -> None:
        self._edit(frozen=self._changed(name, absorber=absorber))

    def drop(self, name: str) -> None:
        if name in self._settings.library_names:
            self._edit(library=tuple(own for own in self._settings.library_names if own != name))
            return
        if self.session.scan is not None:
            picks.remove_pick(self.session.scan, name)
        self._edit(frozen=tuple(own for own in self._settings.frozen if own.name != name))

    @property
    def _settings(self) -> Any:
        return self.session.recipe.spectra

    def _edit(self, **changes: Any) -> None:
        self.session.edit("spectra", **changes)

    def _changed(self, which: str, **changes: Any) -> tuple[FrozenSpectrum, ...]:
        return tuple(f.replace(**changes) if f.name == which else f for f in self._settings.frozen)

    def _spectra(self) -> xr.DataArray:
        return given_spectra(self._settings, self.session.require().bands)

    def _likenesses(self) -> dict[str, str]:
        """For each spectrum from the image, the closest in the library and the user's tables."""
        bands, frozen = np.array(self.session.require().bands), self._settings.frozen
        found = [own.spectra() for own in frozen if own.origin in _FROM_THE_IMAGE]
        if not found or len(bands) < 3:  # at two bands, anything is like something
            return {}
        tables = [own.spectra() for own in frozen if own.origin not in _FROM_THE_IMAGE]
        known = [*covering(bands), *(own for one in tables for own in covering(bands, one))]
        known = list({own["component"].item(): own for own in known}.values())
        if not known:
            return {}
        like = most_like(combine(found, bands), combine(known, bands))
        rows = zip(*(like[key].values for key in ("component", "reference", "angle")), strict=True)
        return {
            str(name): f"most like {reference}, {angle:.1f}\N{DEGREE SIGN} apart"
            for name, reference, angle in rows
            if math.isfinite(angle)
        }

    def _tick(self) -> None:
        self._edit(library=tuple(name for name, tick in self.ticks.items() if tick.value))

    def _pick(self, role: str, tool: str) -> None:
        views.use_tool(self.viewer, self.session.updater.drawings.pick_layer(role), tool)
        how = "Click a pure spot" if role == picks.POINTS else "Drag around a pure region"
        self.session.say(f"{how} of each absorber. napari's select tool moves it afterwards.")


def _paint(axes: Any, spectra: xr.DataArray, colours: dict[str, str]) -> None:
    from pa_unmix.plots.spectra import plot_spectra

    plot_spectra(axes, spectra, colours)
    axes.set_position((0.16, 0.29, 0.81, 0.68))
    axes.update_datalim([(float(spectra["wavelength"][0]), 0)])  # so that flat ones look flat
    axes.autoscale_view()
    axes.get_legend().remove()  # the list below is the legend
