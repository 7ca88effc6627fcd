"""The Inspect step: one pixel's spectrum, and how it was unmixed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from magicgui.widgets import Widget
from napari.layers import Points

from pa_unmix.plots.colours import TITLES
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.widgets.controls import note
from pa_unmix.plugin.widgets.plot import Plot
from pa_unmix.plugin.widgets.step import Step
from pa_unmix.workflow.pixel import Pixel, explain_pixel

_MARKER = "inspected pixel"
_HINT = "Click a pixel of the image."
_CLICK_PIXELS = 3  # on the screen; a longer move is a drag


class InspectStep(Step):
    title = "Inspect"
    purpose = "Click a pixel to see its spectrum, the fit, and each component's share"

    def build(self) -> Sequence[Widget]:
        self.pixel: Pixel | None = None
        self._place: tuple[OpenScan, dict[str, int]] | None = None
        self._state: Any = None
        self.plot = Plot(self.viewer, "The pixel's spectrum, the fit and its parts", 210)
        self.text = note(_HINT)
        self.plot.native.hide()
        return [self.plot, self.text]

    def opened(self) -> None:
        self.viewer.mouse_drag_callbacks.append(self._pressed)

    def slid(self) -> None:
        self.refresh()

    def closed(self) -> None:
        self.viewer.mouse_drag_callbacks.remove(self._pressed)
        self.session.runner.cancel("pixel")
        self._place = None
        for scan in self.session.scans:
            scan.remove(_MARKER)

    def refresh(self) -> None:
        if self._place is None or self._place[0] is not self.session.scan:
            return
        scan, place = self._place
        if not scan.ready or not all(at < scan.stack.sizes[dim] for dim, at in place.items()):
            return
        inputs, result = scan.inputs(), scan.result
        index = {**inputs.frame, **place}
        if (state := (scan, scan.revision, id(result), index, scan.recipe)) == self._state:
            return
        self._state = state

        def work() -> Pixel:
            if result is None:
                return explain_pixel(inputs.corrected(), index)
            return explain_pixel(result.plan.corrected(), index, result.maps)

        colours = scan.recipe.spectra.colours
        self.session.run("pixel", "", work, lambda pixel: self._show(pixel, index, colours))

    def _pressed(self, viewer: Any, event: Any) -> Iterator[None]:
        start, active = np.array(event.pos), viewer.layers.selection.active
        if event.button != 1 or (active is not None and active.mode != "pan_zoom"):
            return
        yield
        while event.type == "mouse_move":
            yield
        if np.abs(np.array(event.pos) - start).max() <= _CLICK_PIXELS:
            self.act(lambda: self.inspect(event.position))

    def inspect(self, position: Sequence[float]) -> None:
        scan = self.session.require()
        if self.viewer.dims.ndisplay == 3:
            self.text.value = "Switch to the 2-D view, and click a pixel there."
            return
        index, sizes = scan.index_at(position), scan.stack.sizes
        if not all(0 <= index[dim] < sizes[dim] for dim in "yx"):
            self.text.value = f"That is outside the scan. {_HINT}"
            return
        self._place, self._state = (scan, {dim: index[dim] for dim in "yx"}), None
        point = np.array([[index["y"], index["x"]]])
        if (marker := scan.find(_MARKER)) is None:
            style = {
                "symbol": "cross",
                "size": max(scan.stack.shape[-2:]) / 35,
                "border_color": "black",
            }
            marker = scan.add(_MARKER, Points, point, name=_MARKER, **style)
        marker.data, marker.selected_data, marker.editable = point, set(), False
        self.refresh()

    def _show(self, pixel: Pixel, index: Mapping[str, int], colours: Mapping[str, str]) -> None:
        from pa_unmix.plots.spectra import plot_fit

        self.pixel = pixel
        self.plot.native.show()
        self.plot.draw(lambda axes: plot_fit(axes, pixel.measured, pixel.parts, colours))
        lines = [f"Row {index['y']}, column {index['x']}"]
        if pixel.parts is None:
            lines.append("Outside the mask." if pixel.values else "Click Unmix to see the fit.")
        lines += [
            f"{name}: {pixel.amounts[name]:.3g}, {share:.0%} of the signal"
            for name, share in pixel.shares.items()
        ]
        known = {name: value for name, value in pixel.values.items() if np.isfinite(value)}
        lines += [f"{TITLES.get(name, name)}: {value:.3g}" for name, value in known.items()]
        self.text.value = "\n".join(lines)
