"""Keeping a scan's picked spectra and maps in step with its settings."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QTimer

from pa_unmix import io
from pa_unmix.errors import InputError
from pa_unmix.plugin import picks, views
from pa_unmix.plugin.drawings import Drawings
from pa_unmix.plugin.frame_cache import Frame
from pa_unmix.plugin.inputs import Inputs
from pa_unmix.plugin.results import Result, make_result, put_result
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.source import Source
from pa_unmix.plugin.styles import ramp
from pa_unmix.workflow.recipe import SpectraSettings, StackSettings

if TYPE_CHECKING:
    from pa_unmix.plugin.session import Session


class Updater:
    """Every change to a scan ends in `update`, which does only the work that is out of date."""

    def __init__(self, session: "Session", scan: OpenScan) -> None:
        self.session, self.scan = session, scan
        self.drawings = Drawings(scan, self.update)
        self._asked = False  # Unmix was clicked, and has not yet been answered
        self._picked: Any = None  # the state that the picked spectra are from
        self._unmixed: Any = None  # and that the result is from
        self._started: Any = None  # and that the running job is for
        self._colours: dict[str, str] = {}
        self._restored = False
        self._frame: Frame = {}
        session.about_to_run.connect(self.drawings.check_mask)
        QTimer.singleShot(0, self._restore)  # napari may be in the middle of adding the layer

    @property
    def is_current(self) -> bool:
        """Whether the result is that of the present settings."""
        return self.scan.result is not None and self._unmixed == self._state()

    def inputs_job(self) -> Callable[[], Inputs]:
        """Work that gives the scan's inputs, with the picks that are still due as spectra."""
        inputs, due = self.scan.inputs(), self._due_picks()
        return lambda: picks.with_picks(inputs, due) if due else inputs

    def fill_in(self, settings: StackSettings, *, overrule: bool) -> None:
        """Describe the stack by ``settings``: wholly, or only where it says nothing itself."""
        scan, source = self.scan, self.scan.source
        if settings == StackSettings():
            return
        if (
            overrule
            and source.files
            and settings.dataset not in (None, source.image.attrs.get("dataset"))
        ):
            scan.adopt(Source(io.read_image(source.files, dataset=settings.dataset), source.files))
        if settings.wavelengths and (overrule or scan.wavelengths is None):
            scan.wavelengths = list(settings.wavelengths)
        if settings.dims and (overrule or not scan.ready):
            try:
                scan.chosen_axes = scan.source.renamed(settings.dims)
            except InputError:
                if overrule:
                    raise
        scan.describe()
        if settings.pixel_mm and scan.ready and (overrule or not scan.pixel_mm):
            scan.resize(settings.pixel_mm)

    def restacked(self) -> None:
        scan = self.scan
        if scan.ready:
            if not set(scan.recipe.bands or ()) <= set(scan.stack.indexes["wavelength"]):
                scan.recipe = scan.recipe.replace(bands=None)
            self._restore()
        self.update()

    def read_ahead(self) -> None:
        """napari waits for the frame that a slider asks for, so slow ones are made beforehand."""
        scan, result = self.scan, self.scan.result
        if result is None or not scan.ready:
            return
        recipe, before, frame = result.plan.recipe, self._frame, scan.frame()
        self._frame = frame
        slow = recipe.so2.decolour or recipe.fluence.model == "diffusion"
        if slow and frame != before and frame.keys() == before.keys():
            work = functools.partial(result.frames.read_ahead, frame, before)
            self.session.run("ahead", "", work, lambda _: None, scan=scan)

    def abandon(self) -> None:
        self._asked, self._started = False, None

    def update(self, *, asked: bool = False) -> None:
        """``asked`` is a click on Unmix. Other changes unmix only while live update is on."""
        session, scan = self.session, self.scan
        session.announce()
        self._asked |= asked
        if not scan.ready or scan.layer not in scan.viewer.layers:
            self._stop()
            return
        self._recolour()
        live = session.live and session.widgets and scan.result and not self.is_current
        unmixing, state = bool(self._asked or live), self._state()
        if not (unmixing or self._due_picks()):
            self._stop()
            if scan.result is not None and not self.is_current:
                session.say("The settings have changed: click Unmix.")
            elif session.is_error or self.drawings.missed:
                self._say(scan.status)
        elif self._started != (state, unmixing):
            self._started = state, unmixing
            picked, first = self.inputs_job(), self._asked or not scan.layers("result/")
            session.run(
                "maps",
                "Unmixing" if unmixing else "Picking",
                lambda: _work(picked(), unmixing, first),
                self._finish,
                failed=self._fail,
                scan=scan,
            )

    def _finish(self, outcome: tuple[SpectraSettings, Result | Exception | None]) -> None:
        scan, (spectra, result), asked = self.scan, outcome, self._asked
        scan.extraction = scan.recipe.spectra.extract or scan.extraction
        scan.recipe = scan.recipe.replace(
            spectra=spectra.replace(colours=scan.recipe.spectra.colours)
        )
        self._picked = self._picking_state()
        if isinstance(result, Exception):
            self._fail(result)
        elif result is not None:
            self.abandon()
            self._unmixed, on_screen = self._state(), scan is self.session.scan
            put_result(scan, result, on_screen=on_screen)
            self._frame = scan.frame()
            if asked and on_screen and not any(x.visible for x in scan.layers("result/").values()):
                views.show_result(scan)
            self._say(result.summary)
        else:
            self.abandon()
            self._say("The spectra are picked: click Unmix.")
        self._recolour()
        self.session.announce()

    def _fail(self, error: Exception) -> None:
        # A live change passes through settings that cannot work, and that is no cause for alarm.
        self.session.fail(error, quietly=not self._asked)
        self.abandon()

    def _stop(self) -> None:
        self.session.runner.cancel(f"{self.scan.id} maps")
        self.abandon()

    def _say(self, sentence: str) -> None:
        if missed := self.drawings.missed:
            sentence += f" Picks that enclose no pixel of the image are left out: {missed}."
        self.session.say(sentence)

    def _restore(self) -> None:
        if not self._restored and self.scan.ready and self.scan.layer in self.scan.viewer.layers:
            self._restored = True
            with self.session.guard():
                self.drawings.restore()

    def _recolour(self) -> None:
        """A colour changes at once, with no unmixing."""
        colours = picks.spectra_colours(self.scan.recipe.spectra) | self.scan.recipe.spectra.colours
        for name, colour in colours.items():
            layer = self.scan.find(f"result/abundance/{name}")
            if layer is not None and self._colours.get(name, layer.colormap.name) != colour:
                layer.colormap = ramp(colour)
        self._colours = colours
        picks.mark(self.scan)

    def _due_picks(self) -> list[picks.Pick]:
        return list(self.drawings.picks) if self._picked != self._picking_state() else []

    def _picking_state(self) -> Any:
        recipe = self.scan.recipe
        settings = recipe.bands, recipe.mask, recipe.fluence, recipe.unmix.method == "fcls"
        return self.scan.revision, settings, self.drawings.picks

    def _state(self) -> Any:
        recipe = self.scan.recipe
        return self._picking_state(), recipe.spectra.replace(colours={}), recipe.unmix, recipe.so2


def _work(
    inputs: Inputs, unmixing: bool, first: bool
) -> tuple[SpectraSettings, Result | Exception | None]:
    """Picks that cannot be unmixed are still handed back, to be plotted."""
    try:
        result = make_result(inputs, first=first) if unmixing else None
    except InputError as error:
        return inputs.recipe.spectra, error
    return (result.plan if result else inputs).recipe.spectra, result
