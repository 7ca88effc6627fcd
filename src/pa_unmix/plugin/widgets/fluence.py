"""The Fluence step: making up for the light that is lost on the way down."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, Widget
from napari.layers import Shapes

from pa_unmix.errors import InputError
from pa_unmix.outline import to_pixels
from pa_unmix.plugin import views
from pa_unmix.plugin.appearance import line_style
from pa_unmix.plugin.drawings import COLOURS, CROP, SURFACE
from pa_unmix.plugin.inputs import Inputs
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.session import Session
from pa_unmix.plugin.styles import Picture, picture_of
from pa_unmix.plugin.widgets.controls import Entry, Fold, button, choice, form, note, numbers, row
from pa_unmix.plugin.widgets.preview import Preview
from pa_unmix.plugin.widgets.step import Step
from pa_unmix.workflow.fluence import FluenceSettings, fluence_stack, skin_points

_MODELS = {"none": "off", "exponential": "exponential", "diffusion": "diffusion"}
_SURFACES = {
    "auto": "drawn or found",
    "image": "in the scan",
    "ultrasound": "in ultrasound",
    "outline": "all around",
    "flat": "flat",
    "line": "drawn",
}
_FOUND, _LAYERS = "found skin", "light/"
_PER_BAND = "One number, one for each band, or pairs such as 700 = 0.02, 850 = 0.03"


class FluenceStep(Step):
    title = "Fluence"
    purpose = "Make up for the light that tissue takes on the way down"

    @staticmethod
    def summary(session: Session) -> str:
        settings = session.recipe.fluence
        words = ["no tissue model" if settings.active else "off"]
        words = words if settings.model == "none" else [settings.model]
        cropped = session.scan is not None and session.scan.notes.crop is not None
        return ", ".join(words + ["cropped"] * cropped)

    def build(self) -> Sequence[Widget]:
        self._preview = Preview(self.session, _FOUND)
        self.model = choice(
            "Model", "Exponential decay with depth, or diffusion of a beam", _MODELS
        )
        self.surface = choice("Skin", "Where the light enters the tissue", _SURFACES)
        self.optics = {
            "mua": Entry("Absorption (1/mm)", f"{_PER_BAND}; or a mixture: water = 0.7, Hb = 0.01"),
            "musp": Entry("Scattering (1/mm)", f"The reduced scattering. {_PER_BAND}"),
            "peak_mua": Entry(
                "Peak absorption (1/mm)", f"Lets absorbers cast shadows. {_PER_BAND}", "off"
            ),
        }
        self.flat = note(
            "With the same optics at every band, this corrects amounts but not sO2. For sO2, give "
            "them by band, or choose decoloured sO2 under Unmix."
        )
        self.row = Entry("Skin at row (pixels)", "The image row of a flat surface")
        self.line = button("Draw skin", "Click along the skin, and double-click to end")
        self.outline = button("Draw outline", "Click around a body that is lit from all sides")
        self.crop = button("Crop", "Draw the region to unmix. Delete its layer to undo")
        self.layers = CheckBox(
            text="Show the corrected stack", tooltip="Add it and the fluence as layers"
        )
        self.energy = CheckBox(text="Divide by pulse energy", tooltip="As the scan records it")
        self.bind(self.model, "fluence.model")
        self.on(self.surface, lambda: self._edit(surface=self.surface.value, surface_row=0))
        for key, entry in self.optics.items():
            self.on(entry, lambda key=key: self._set_optics(key))  # type: ignore[misc]
        self.on(self.line, lambda: self._draw(SURFACE, "add_polyline"))
        self.on(self.outline, lambda: self._draw(SURFACE, "add_polygon"))
        self.on(self.crop, lambda: self._draw(CROP, "add_rectangle"))
        self.on(self.layers, self.session.announce)
        self.on(self.energy, lambda: self._edit(pulse_energy=self.energy.value))
        self.beam = [
            self.bind(Entry("Beam width (mm)", "For diffusion", "very wide"), "fluence.beam_mm"),
            self.bind(
                choice("Beam profile", "Across the beam", {"flat": "flat", "gaussian": "Gaussian"}),
                "fluence.beam_profile",
            ),
            self.bind(
                Entry("Beam offset (mm)", "From the image's middle"), "fluence.beam_offset_mm"
            ),
            self.optics["peak_mua"],
        ]
        expert = form(
            self.bind(Entry("Water path (mm)", "Water between light and skin"), "fluence.water_mm"),
            self.bind(Entry("Largest gain (x)", "No pixel is amplified more"), "fluence.max_gain"),
            *self.beam,
        )
        clip = CheckBox(text="Set negative values to 0", tooltip="Before they are amplified")
        self.bind(self.row, "fluence.surface_row")
        return [
            form(self.model, self.surface, self.row, self.optics["mua"], self.optics["musp"]),
            self.flat,
            row(self.line, self.outline, self.crop),
            self.layers,
            Fold(expert, self.energy, self.bind(clip, "fluence.clip")),
        ]

    def refresh(self) -> None:
        scan, settings = self.session.scan, self.session.recipe.fluence
        self.surface.value, self.energy.value = settings.surface, bool(settings.pulse_energy)
        self.row.visible = settings.surface == "flat"
        for key, entry in self.optics.items():
            entry.display(_as_text(getattr(settings, key)))
            entry.enabled = settings.model != "none"
        for control in self.beam:
            control.enabled = settings.model == "diffusion"
        by_band = any(isinstance(getattr(settings, key), dict) for key in self.optics)
        self.flat.visible = settings.model != "none" and not (by_band or settings.peak_mua)
        self.layers.enabled = settings.active
        if scan is not None and scan.ready:
            wanted = self.layers.value and settings.active
            state = scan.recipe.bands, settings, scan.frame(), wanted
            self._preview.follow(state, lambda inputs: _work(inputs, wanted), self._show)

    def slid(self) -> None:
        self.session.announce()

    def closed(self) -> None:
        self._preview.end()

    def _edit(self, **changes: Any) -> None:
        self.session.edit("fluence", **changes)

    def _set_optics(self, key: str) -> None:
        value = _from_text(self.optics[key], self.session.require())
        self._edit(**{key: FluenceSettings.model_fields[key].default if value is None else value})

    def _draw(self, role: str, tool: str) -> None:
        layer = self.session.updater.drawings.shapes(role)
        layer.data = []
        if role == SURFACE:
            self._edit(surface="auto", surface_row=0)
        views.use_tool(self.viewer, layer, tool)
        ending = "Drag a rectangle" if role == CROP else "Click point by point, then double-click"
        self.session.say(f"{ending} on the image.")

    def _show(self, scan: OpenScan, outcome: tuple[np.ndarray | None, dict[str, Picture]]) -> None:
        with views.keeping_tool(self.viewer):
            _show_skin(scan, outcome[0])
            _show_light(scan, outcome[1])


def _show_skin(scan: OpenScan, skin: np.ndarray | None) -> None:
    if skin is None:
        scan.remove(_FOUND)
        return
    if (layer := scan.find(_FOUND)) is None:
        style = line_style(COLOURS[SURFACE], scan.stack)
        layer = scan.add(_FOUND, Shapes, None, name=_FOUND, **style)
    layer.data = []
    layer.add([to_pixels(skin, scan.stack)], shape_type="path")
    layer.editable = False


def _show_light(scan: OpenScan, pictures: dict[str, Picture]) -> None:
    existing = scan.layers(_LAYERS)
    for role in existing.keys() - pictures.keys():
        scan.remove(role)
    grey: dict[str, Any] = {"colormap": "gray", "opacity": 1}
    for role, picture in pictures.items():
        layer = scan.put(role, picture, **(grey if "corrected" in role else {}))
    if pictures and not existing:
        views.show(scan.viewer, scan, [layer])
    elif any(gone.visible for gone in existing.values()) and not pictures:
        views.show_result(scan)


def _work(inputs: Inputs, layers: bool) -> tuple[np.ndarray | None, dict[str, Picture]]:
    stack, settings, skin, pictures = inputs.bands(), inputs.recipe.fluence, None, {}
    if settings.model != "none" and (
        inputs.notes.surface is None or settings.surface not in ("auto", "line", "outline")
    ):
        options: dict[str, Any] = {**inputs.lighting(), **inputs.frame}
        skin = skin_points(stack, settings, **options)
    if layers:
        images = {"fluence": fluence_stack(stack, settings, **inputs.lighting())}
        for title, image in (images | {"corrected stack": inputs.corrected()}).items():
            # With the scan's own bands, so that one slider serves both.
            image = image.reindex(wavelength=inputs.stack["wavelength"])
            pictures[_LAYERS + title] = picture_of(image, title, [inputs.frame], title)
    return (skin if skin is not None and len(skin) > 1 else None), pictures


def _as_text(value: float | dict[str, float] | None) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} = {own:.6g}" for key, own in value.items())
    return numbers(value)


def _from_text(entry: Entry, scan: OpenScan) -> Any:
    if pairs := re.findall(r"([\w.]+)\s*[=:]\s*(\d+,\d+|[^\s,;]+)", entry.value):
        return {key: value.replace(",", ".") for key, value in pairs}
    words = re.findall(r"[^\s,;]+" if "." in entry.value else r"[^\s;]+", entry.value)
    if len(words) < 2:
        return entry.number()
    bands, stored = scan.bands, list(scan.wavelengths or ())
    if stored != sorted(stored):  # the list could be in either order
        raise InputError(f"Give {entry.label} as pairs such as 700 = 0.02: the bands are unsorted.")
    if len(words) != len(bands):
        raise InputError(f"{entry.label} has {len(words)} values for {len(bands)} bands.")
    return dict(zip(bands, (word.rstrip(",").replace(",", ".") for word in words), strict=True))
