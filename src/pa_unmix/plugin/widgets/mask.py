"""The Mask step: which pixels are tissue."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from magicgui.widgets import Slider, Widget
from napari.layers import Labels

from pa_unmix.plots.colours import display_limits
from pa_unmix.plugin import views
from pa_unmix.plugin.drawings import PAINTED
from pa_unmix.plugin.inputs import Inputs
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.session import Session
from pa_unmix.plugin.styles import Picture, picture_of
from pa_unmix.plugin.widgets.controls import Entry, button, choice, form, note, numbers, wheelless
from pa_unmix.plugin.widgets.preview import Preview
from pa_unmix.plugin.widgets.step import Step

_METHODS = {"auto": "automatic", "level": "my level", "otsu": "Otsu", "sobel": "Sobel (Dolet)"}
_METHODS |= {"none": "off"}
_STEPS = 1000


class MaskStep(Step):
    title = "Mask"
    purpose = "Which pixels hold signal. The others stay transparent"

    @staticmethod
    def summary(session: Session) -> str:
        painted = session.scan is not None and session.scan.notes.mask is not None
        return "painted" if painted else _METHODS[session.recipe.mask.method]

    def build(self) -> Sequence[Widget]:
        self._highest, self._found = 1.0, 0.0
        self._preview = Preview(self.session, "mask")
        self.method = choice("Method", "How the level between noise and signal is found", _METHODS)
        self.slider = wheelless(
            Slider(label="Level", max=_STEPS, readout=False, tooltip="Drag to set it")
        )
        self.level = Entry("Level (signal)", "The mean over bands that a pixel must exceed")
        self.layer = choice("Labels layer", "Use this layer's labels as the mask", self._layers)
        self.paint = button("Paint the mask", "Make a Labels layer of this mask, to paint or erase")
        self.kept = note()
        self.on(self.method, self._set_method)
        # Squared, since the useful levels are far below the brightest pixel.
        self.on(self.slider, lambda: self._set(self._highest * (self.slider.value / _STEPS) ** 2))
        self.on(self.level, lambda: self._set(self.level.number()))
        self.on(
            self.layer, lambda: self.session.updater.drawings.use_mask(self.layer.value or None)
        )
        self.on(self.paint, self._paint)
        return [form(self.method, self.slider, self.level, self.layer), self.paint, self.kept]

    def refresh(self) -> None:
        scan, settings = self.session.scan, self.session.recipe.mask
        self.method.value = settings.method
        level = self._found if settings.level is None else settings.level
        self.level.display("" if settings.method == "none" else numbers(level))
        self.slider.value = round(_STEPS * np.clip(level / self._highest, 0, 1) ** 0.5)
        if scan is None or not scan.ready:
            return
        painted = self.session.updater.drawings.mask_layer
        self.layer.value = painted or ""
        self.method.enabled = self.slider.enabled = self.level.enabled = painted is None
        self._preview.follow((scan.recipe.bands, settings, scan.frame()), _work, self._show)

    def slid(self) -> None:
        self.session.announce()

    def closed(self) -> None:
        self._preview.end()
        for scan in self.session.scans:
            if (painted := scan.find(PAINTED)) is not None:
                painted.mode, painted.visible = "pan_zoom", False

    def _layers(self) -> dict[Any, str]:
        return {"": "none"} | {x: x.name for x in self.viewer.layers if isinstance(x, Labels)}

    def _set_method(self) -> None:
        method = self.method.value
        self.session.edit("mask", method=method, level=self._found if method == "level" else None)

    def _set(self, level: float | None) -> None:
        method = "auto" if level is None else "level"
        self.session.edit("mask", method=method, level=level and float(f"{level:.6g}"))

    def _show(self, scan: OpenScan, outcome: tuple[Picture, np.ndarray, float, float]) -> None:
        picture, frame, self._found, self._highest = outcome
        self.kept.value = f"The mask keeps {frame.mean():.0%} of this frame."
        if (painted := self.session.updater.drawings.mask_layer) is not None:
            self._preview.hide()
            views.set_visible(painted, True)
        else:
            self._preview.put(scan, picture)
        self.session.announce()

    def _paint(self) -> None:
        scan, drawings = self.session.require(), self.session.updater.drawings
        inputs = scan.inputs()

        def start(mask: np.ndarray | None) -> None:
            layer = drawings.mask_layer if mask is None else drawings.paint(mask)
            views.use_tool(self.viewer, layer, "paint")
            self.session.say("Paint to add to the mask; napari's eraser takes away.")

        def work() -> np.ndarray:
            at_one_time = {dim: at for dim, at in inputs.frame.items() if dim == "t"}
            return inputs.definite_mask().isel(at_one_time).values

        if drawings.mask_layer is None:
            self.session.run("paint", "Making the mask", work, start, scan=scan)
        else:
            start(None)


def _work(inputs: Inputs) -> tuple[Picture, np.ndarray, float, float]:
    mask = inputs.definite_mask()
    picture = picture_of(mask.astype(np.uint8), "mask", [inputs.frame])
    frame = np.asarray(picture.data[tuple(inputs.frame.values())])
    highest = inputs.remembered(
        "highest",
        inputs.recipe.bands,
        lambda: display_limits(inputs.bands().isel(inputs.frame).values.mean(axis=0))[1],
    )
    return picture, frame, float(mask.attrs.get("level", 0)), highest
