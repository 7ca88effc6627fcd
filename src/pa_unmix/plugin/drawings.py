"""The layers on which the user edits a scan's notes and picks."""

from collections.abc import Callable
from typing import Any

import numpy as np
from napari.layers import Labels, Shapes
from napari.utils.colormaps import DirectLabelColormap
from qtpy.QtCore import QTimer

from pa_unmix.outline import from_pixels, to_pixels
from pa_unmix.plugin import picks
from pa_unmix.plugin.appearance import line_style
from pa_unmix.plugin.geometry import corners_of, is_area, labels_of
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.styles import MASK_COLOUR

PAINTED, SURFACE, CROP = "painted mask", "skin line", "crop"
_NOTES = {SURFACE: "surface", CROP: "crop"}
_SMALL_LABELS = 2**24
COLOURS = {SURFACE: "#ffd60a", CROP: MASK_COLOUR}


class Drawings:
    """Keeps a scan's notes and picks as its layers are, and calls ``changed`` when they change."""

    def __init__(self, scan: OpenScan, changed: Callable[[], None]) -> None:
        self.scan, self._changed = scan, changed
        self.mask_layer: Labels | None = None
        self.picks: list[picks.Pick] = []
        self.missed = 0  # picks that are not on the image
        self._mask_timer = QTimer()
        self._mask_timer.setSingleShot(True)
        self._mask_timer.timeout.connect(self.check_mask)

    def restore(self) -> None:
        """Make the layers for notes that came from a file."""
        notes = self.scan.notes
        for role, points in ((SURFACE, notes.surface), (CROP, notes.crop)):
            if points is not None:
                self.shapes(role, points)
        if notes.mask is not None:
            self.paint(notes.mask.values).visible = False

    def shapes(self, role: str, points: np.ndarray | None = None) -> Shapes:
        """The layer of the skin line or the crop. Its last shape counts."""
        if (layer := self.scan.find(role)) is not None:
            return layer
        style = line_style(COLOURS[role], self.scan.stack)
        layer = self.scan.add(role, Shapes, None, name=role, **style)
        if points is not None:
            corners = to_pixels(points, self.scan.stack)
            closed = role == CROP or np.allclose(corners[0], corners[-1])
            corners = corners[:-1] if closed and role == SURFACE else corners
            layer.add([corners], shape_type="polygon" if closed else "path")
        layer.events.data.connect(lambda event: self._drawn(role, event))
        return layer

    def paint(self, start: np.ndarray) -> Labels:
        colours = {0: "transparent", None: MASK_COLOUR}
        style: dict[str, Any] = {
            "colormap": DirectLabelColormap(color_dict=colours),
            "opacity": 0.4,
        }
        layer = self.scan.add(PAINTED, Labels, start.astype(np.uint8), name=PAINTED, **style)
        layer.brush_size = max(3, max(start.shape[-2:]) // 20)
        self.use_mask(layer)
        return layer

    def use_mask(self, layer: Labels | None) -> None:
        """Take any Labels layer as the mask, or with ``None`` go back to the recipe's."""
        mask = None if layer is None else labels_of(layer, self.scan) > 0
        self.mask_layer = layer
        if layer is not None:
            # Each slider step redraws too, so a huge layer's undo waits for a click on Unmix.
            for name in ("paint", "data", "set_data")[: 2 + (layer.data.size <= _SMALL_LABELS)]:
                getattr(layer.events, name).connect(self._painted)
        self.scan.annotate(mask=mask)
        self._changed()

    def check_mask(self) -> None:
        """Take over any change to the labels. Undo makes one, and tells only of a redraw."""
        layer, known = self.mask_layer, self.scan.notes.mask
        if layer is None or known is None or not self.scan.ready:
            return
        if not np.array_equal(labels_of(layer, self.scan) > 0, known):
            self.use_mask(layer)

    def pick_layer(self, role: str) -> Any:
        if (layer := self.scan.find(role)) is None:
            layer = picks.add_pick_layer(self.scan, role)
            layer.events.data.connect(self._picked)
        return layer

    def removed(self, layer: Any, role: str) -> None:
        """A deleted drawing no longer counts. A deleted layer of picks leaves their spectra."""
        if layer is self.mask_layer:
            self.use_mask(None)
        elif role in _NOTES:
            self.scan.annotate(**{_NOTES[role]: None})
            self._changed()
        elif role.startswith("picks/"):
            self.read_picks(keep=True)

    def read_picks(self, *, keep: bool = False) -> None:
        """Unless ``keep``, a pick that is gone takes its spectrum with it."""
        scan, before = self.scan, {pick.name for pick in self.picks}
        spectra = scan.recipe.spectra
        self.picks, self.missed = picks.read_picks(scan, [own.name for own in spectra.frozen])
        gone = set() if keep else before - {pick.name for pick in self.picks}
        frozen = tuple(own for own in spectra.frozen if own.name not in gone)
        scan.recipe = scan.recipe.replace(spectra=spectra.replace(frozen=frozen))

    def _picked(self, event: Any) -> None:
        if _is_finished(event) and self.scan.ready:
            self.read_picks()
            self._changed()

    def _painted(self, event: Any) -> None:
        if event.source is self.mask_layer and self.scan.ready:
            self._mask_timer.start()

    def _drawn(self, role: str, event: Any) -> None:
        if _is_finished(event) and self.scan.ready and self.scan.find(role) is not None:
            self.scan.annotate(**{_NOTES[role]: self._points(role)})
            self._changed()

    def _points(self, role: str) -> np.ndarray | None:
        layer = self.scan.find(role)
        usable = [at for at in range(layer.nshapes) if role == SURFACE or is_area(layer, at)]
        if not usable:
            return None
        corners = corners_of(layer, usable[-1])
        if role == SURFACE and is_area(layer, usable[-1]):
            corners = np.vstack([corners, corners[:1]])
        return from_pixels(corners, self.scan.stack)


def _is_finished(event: Any) -> bool:
    return str(getattr(event, "action", "changed")) in ("added", "changed", "removed")
