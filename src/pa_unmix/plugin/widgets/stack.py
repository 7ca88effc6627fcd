"""The Stack step: which layer is the scan, and what its bands and axes are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from magicgui.widgets import Widget
from napari.layers import Image

from pa_unmix import io
from pa_unmix.errors import InputError
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.session import NO_SCAN, Session
from pa_unmix.plugin.source import completed, joined
from pa_unmix.plugin.tags import STACK, tag_of
from pa_unmix.plugin.widgets.controls import Entry, button, choice, form, numbers
from pa_unmix.plugin.widgets.step import Step
from pa_unmix.stack import DIMS, check_wavelengths, select_bands
from pa_unmix.workflow.recipe import StackSettings

_AXES = {"": "?", "wavelength": "wavelength", "t": "time", "z": "slice (z)"}
_AXES |= {"y": "depth (y)", "x": "across (x)"}


class StackStep(Step):
    title = "Stack"
    purpose = "Which layer is the scan, and its wavelengths, axes and pixel size"

    @staticmethod
    def summary(session: Session) -> str:
        if (scan := session.scan) is None:
            return ""
        return f"{scan.name}, {len(scan.bands)} bands" if scan.ready else scan.name

    def build(self) -> Sequence[Widget]:
        self._described: OpenScan | None = None
        self._datasets: dict[Any, list[str]] = {}
        self.layer = choice("Layer", "The image layer that holds the scan", self._layers)
        self.dataset = choice("Dataset", "Which of the file's arrays to use", self._file_datasets)
        self.wavelengths = Entry(
            "Wavelengths (nm)",
            "One for each band, in the stored order: a list, or first:last:step",
            "700:900:20  or  700, 730, 760",
        )
        self.axes = [choice("", "What this axis of the array is", _AXES) for _ in DIMS]
        self.pixel = Entry("Pixel size (mm)", "One size, or y and x, or z, y and x", "not known")
        self.left_out = Entry("Leave out (nm)", "Bands that are not used, such as 700, 720", "none")
        self.join = button(
            "Join the selected layers as bands",
            "With a layer for each wavelength: select them all in the layer list, then click",
        )
        self.on(self.layer, lambda: self.session.choose(self.layer.value or None))
        self.on(
            self.dataset, lambda: self.session.describe(StackSettings(dataset=self.dataset.value))
        )
        self.on(self.wavelengths, self._set_wavelengths)
        for position, box in enumerate(self.axes):
            self.on(box, lambda position=position: self._set_axis(position))  # type: ignore[misc]
        self.on(self.pixel, self._set_pixel_size)
        self.on(self.left_out, self._leave_out)
        self.on(self.join, self._join)
        controls = self.layer, self.dataset, self.wavelengths, *self.axes, self.pixel, self.left_out
        return [form(*controls), self.join]

    def refresh(self) -> None:
        scan = self.session.scan
        self.layer.value = scan.layer if scan else ""
        self.dataset.visible = len(self.dataset.choices) > 1
        shape = scan.source.image.shape if scan else ()
        shape = () if scan and len(scan.axes) > len(shape) else shape  # its pages are cut in sweeps
        for position, box in enumerate(self.axes):
            box.visible = position < len(shape)
            if scan and position < len(shape):
                box.label, box.value = f"Axis of {shape[position]}", scan.axes[position]
        if scan is None:
            return
        if (dataset := scan.source.image.attrs.get("dataset")) in self.dataset.choices:
            self.dataset.value = dataset
        if scan.wavelengths is not None or scan is not self._described:  # a typo stays, to be fixed
            self.wavelengths.display(_bands_text(scan.wavelengths or ()))
        if scan.ready or scan is not self._described:  # another scan's must not pass for its own
            self.pixel.display(_pixel_text(scan.pixel_mm or ()))
            every = scan.stack.indexes["wavelength"] if scan.ready else ()
            self.left_out.display(numbers([band for band in every if band not in scan.bands]))
        self._described = scan

    def _scan(self) -> OpenScan:
        if self.session.scan is None:
            raise InputError(NO_SCAN)
        return self.session.scan

    def _layers(self) -> dict[Any, str]:
        images = [layer for layer in self.viewer.layers if isinstance(layer, Image)]
        stacks = [x for x in images if (tag := tag_of(x)) is None or tag.role == STACK]
        return ({} if self.session.scan else {"": "none"}) | {x: x.name for x in stacks}

    def _file_datasets(self) -> dict[str, str]:
        files = self.session.scan.source.files if self.session.scan else ()
        if files not in self._datasets:
            self._datasets[files] = []
            with self.session.guard():
                self._datasets[files] = io.datasets(files) if files else []
        # Names differ at their ends, which the narrow box would cut off.
        return {name: ", in ".join(name.rsplit("/", 1)[::-1]) for name in self._datasets[files]}

    def _set_wavelengths(self) -> None:
        scan, text = self._scan(), self.wavelengths.value
        try:
            scan.wavelengths = check_wavelengths(text).tolist() if text.strip() else None
        except InputError as error:
            scan.reject(str(error))
        else:
            scan.describe()
        self._restacked(scan)

    def _set_axis(self, position: int) -> None:
        """The axis that had this name takes the other's, so that a swap is one choice."""
        scan, name = self._scan(), self.axes[position].value
        names = [scan.axes[position] if own == name else own for own in scan.axes]
        names[position] = name
        missing = [dim for dim in ("wavelength", "y", "x") if dim not in names]
        if names.count("") == 1 == len(missing):
            names[names.index("")] = missing[0]
        scan.chosen_axes = completed(names) if name == "wavelength" else tuple(names)
        scan.describe()
        self._restacked(scan)

    def _restacked(self, scan: OpenScan) -> None:
        self.session.restacked()
        if scan.ready and self.pixel.value and not scan.pixel_mm:  # it was typed first
            self._set_pixel_size()

    def _set_pixel_size(self) -> None:
        words = self.pixel.value.lower().replace("mm", " ").replace("x", " ").replace(";", " ")
        words = words.replace(", ", " ").strip()
        # Without a decimal point anywhere, a comma is one.
        sizes = words.replace(",", " " if "." in words else ".")
        if sizes and self._scan().ready:
            self.session.describe(StackSettings(pixel_mm=sizes))

    def _leave_out(self) -> None:
        stack, text = self.session.require().stack, self.left_out.value.strip()
        out = select_bands(stack, text).indexes["wavelength"] if text else ()
        kept = [band for band in stack.indexes["wavelength"] if band not in out]
        if not kept:
            raise InputError("That leaves out every band. Keep at least one for each spectrum.")
        self.session.edit(bands=kept if text else None)

    def _join(self) -> None:
        chosen = [x for x in self.viewer.layers if x in self.viewer.layers.selection]
        bands = [layer for layer in chosen if isinstance(layer, Image)]
        stack = joined(bands)
        for layer in bands:
            layer.visible = False
        self.session.choose(self.viewer.add_layer(stack))


def _bands_text(bands: Sequence[float]) -> str:
    steps = set(np.diff(bands).round(3))
    if len(bands) > 3 and len(steps) == 1:
        return f"{bands[0]:g}:{bands[-1]:g}:{steps.pop():g}"
    return numbers(bands)


def _pixel_text(sizes: Sequence[float]) -> str:
    square = len(sizes) == 2 and np.isclose(sizes[0], sizes[1])
    return numbers(sizes[0] if square else sizes)
