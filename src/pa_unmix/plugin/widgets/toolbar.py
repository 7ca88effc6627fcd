"""What is always in sight: Unmix, and what to do with its result."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox, PushButton, Widget
from napari.utils.theme import get_theme

from pa_unmix.errors import InputError
from pa_unmix.plugin import views
from pa_unmix.plugin.results import keep_result
from pa_unmix.plugin.styles import SO2
from pa_unmix.plugin.tags import KEY
from pa_unmix.plugin.widgets.controls import NO_MARGINS, button, choice, note, row
from pa_unmix.plugin.widgets.step import Step

_FIGURES = "PNG (*.png)", "PDF (*.pdf)", "SVG (*.svg)"
_MIXED = "(your own choice of layers)"


def unmix_button(step: Step) -> PushButton:
    main = button("Unmix", "Find how much of each absorber is in each pixel, and the blood's sO2")
    step.on(main, step.session.unmix)
    return main


class Toolbar(Step):
    title = "Result"
    purpose = "Unmix, and show the maps"

    def build(self) -> Sequence[Widget]:
        self.main = unmix_button(self)
        self.live = CheckBox(text="Live", tooltip="Update the maps whenever a setting changes")
        self.view = choice("Show", "Which map lies over the anatomy", self._views)
        self.fit = button("Fit colours", "Stretch sO2's colours over this frame, or back to 0 to 1")
        self.keep = button("Keep", "Set these maps aside, to compare them with the next")
        self.figure = button("Figure\N{HORIZONTAL ELLIPSIS}", "Save this frame as PNG, PDF or SVG")
        self.on(self.live, self._switch_live)
        self.on(self.view, self._show)
        self.on(self.fit, self._fit)
        self.on(self.keep, self._keep)
        self.on(self.figure, lambda: self.ask_save("figure", _FIGURES, self.export_figure))
        self.viewer.events.theme.connect(self._paint)
        self._paint()
        top, label = row(self.main, self.live), note("Show")
        top.native.layout().setStretch(0, 1)
        label.native.setFixedWidth(40)
        return [top, row(label, self.view), row(self.fit, self.keep, self.figure)]

    def opened(self) -> None:
        self.margins = NO_MARGINS

    def refresh(self) -> None:
        scan, shown = self.session.scan, self._shown()
        self.live.value = self.session.live
        self.view.value = self._view_name()
        self.view.enabled = len(self.view.choices) > 1
        so2 = self._so2()
        self.fit.enabled = so2 is not None
        self.fit.text = (
            "Colours 0 to 1" if so2 and list(so2.contrast_limits) != [0, 1] else "Fit colours"
        )
        self.keep.enabled = bool(scan and scan.result and scan.layers("result/"))
        self.figure.enabled = bool(shown or (scan and scan.result))

    def export_figure(self, path: Path) -> None:
        from pa_unmix.plugin.figures import figure_job  # matplotlib is slow to import

        work = figure_job(self.viewer, self.session.scan, path)
        self.session.run("figure", "Drawing", work, lambda _: self.session.say(f"Saved {path}."))

    def _shown(self) -> list[Any]:
        return [layer for layer in views.map_layers(self.viewer) if layer.visible]

    def _so2(self) -> Any:
        return next((x for x in self._shown() if x.metadata[KEY].look == SO2), None)

    def _view_name(self) -> str:
        shown, known = set(self._shown()), views.views(self.viewer, self.session.scan)
        return next((name for name, layers in known.items() if set(layers) == shown), _MIXED)

    def _views(self) -> dict[str, str]:
        names = [*views.views(self.viewer, self.session.scan), self._view_name()]
        return {name: name for name in names}

    def _show(self) -> None:
        scan = self.session.scan
        if (layers := views.views(self.viewer, scan).get(self.view.value)) is not None:
            views.show(self.viewer, scan, layers)

    def _switch_live(self) -> None:
        self.session.live = self.live.value
        self.session.set_recipe(self.session.recipe)

    def _fit(self) -> None:
        if (layer := self._so2()) is None:
            raise InputError("Show an sO2 map first.")
        if list(layer.contrast_limits) == [0, 1]:
            views.fit_limits(self.viewer, layer)
        else:
            layer.contrast_limits = 0, 1
        self.session.announce()

    def _keep(self) -> None:
        mark = keep_result(self.session.require())
        self.session.say(f"Kept as {mark}. The next result gets layers of its own.")

    def _paint(self) -> None:
        accent = get_theme(self.viewer.theme).current.as_hex()
        self.main.native.setStyleSheet(
            f"QPushButton {{ background: {accent}; font-weight: bold; padding: 8px; }}"
        )
