"""What all our widgets in one viewer share: the scans, the current one, and the work on them."""

import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from napari.components import ViewerModel
from napari.layers import Image
from napari.utils.notifications import notification_manager, show_error
from psygnal import Signal, SignalInstance
from qtpy.compat import isalive
from qtpy.QtCore import QObject, QTimer

from pa_unmix.errors import InputError
from pa_unmix.plugin import views
from pa_unmix.plugin.results import warm_up
from pa_unmix.plugin.runner import Job, Runner
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.source import Source
from pa_unmix.plugin.tags import STACK, tag_of
from pa_unmix.plugin.updates import Updater
from pa_unmix.workflow.notes import find_notes
from pa_unmix.workflow.recipe import Recipe, StackSettings

NO_SCAN = "Open a scan, or try File > Open Sample > PA Unmix."


class Session:
    """Get it with `Session.of`. Widgets change it through its methods, and follow `changed`."""

    changed = Signal()  # the scan, its settings, its result or the layers
    said = Signal()
    about_to_run = Signal()  # hand in what is typed or painted but not yet entered

    _sessions: ClassVar[weakref.WeakValueDictionary[int, "Session"]] = weakref.WeakValueDictionary()

    @classmethod
    def of(cls, viewer: ViewerModel) -> "Session":
        viewer = getattr(viewer, "__wrapped__", viewer)  # napari hands widgets a proxy
        if (session := cls._sessions.get(id(viewer))) is None:
            session = cls._sessions[id(viewer)] = cls(viewer)
        return session

    def __init__(self, viewer: ViewerModel) -> None:
        self.viewer, self.runner = viewer, Runner()
        self.scan: OpenScan | None = None
        self.status, self.is_error = NO_SCAN, False
        self.live, self.fit_afresh = True, False
        self.widgets: set[QObject] = set()  # our open docks
        self.first_recipe = Recipe()  # what a scan starts with
        self._updaters: dict[Image, Updater] = {}
        self._hidden: dict[str, list[Any]] = {}
        # napari holds methods weakly. Through these lambdas the viewer keeps its session.
        events = viewer.layers.events
        events.inserted.connect(lambda event: self._inserted(event.value), position="last")
        events.removed.connect(lambda event: self._removed(event.value), position="last")
        viewer.layers.selection.events.active.connect(self._selected)
        viewer.dims.events.point.connect(self._slid)
        viewer.dims.events.axis_labels.connect(self.announce)
        self.changed.connect(self._label_sliders)
        self._announcer = QTimer()
        self._announcer.setSingleShot(True)
        self._announcer.timeout.connect(lambda: self._tell(self.changed))
        for layer in viewer.layers:
            self._watch(layer)
        self.runner.start(Job("warm", "", warm_up, lambda _: None, lambda _: None))

    @property
    def scans(self) -> list[OpenScan]:
        return [updater.scan for updater in self._updaters.values()]

    @property
    def recipe(self) -> Recipe:
        return self.scan.recipe if self.scan else self.first_recipe

    @property
    def updater(self) -> Updater:
        return self._updaters[self.require().layer]

    def require(self) -> OpenScan:
        """The current scan, or an `InputError` that says what it still needs."""
        if self.scan is None or not self.scan.ready:
            raise InputError(self.scan.problem if self.scan else NO_SCAN)
        return self.scan

    def scan_of(self, layer: Image) -> OpenScan:
        """The layer as a scan, with the notes that lie beside its file."""
        if layer not in self._updaters:
            scan = OpenScan(self.viewer, layer, self.first_recipe)
            updater = self._updaters[layer] = Updater(self, scan)
            for name in ("data", "scale", "translate", "units", "rotate", "affine"):
                getattr(layer.events, name).connect(self._layer_changed)
            with self.guard():
                fallback = scan.recipe.stack
                updater.fill_in(fallback.replace(pixel_mm=None), overrule=False)
                if scan.path is not None:
                    scan.notes = notes = find_notes(scan.path)
                    updater.fill_in(notes.stack, overrule=True)
                    scan.notes = notes  # not moved: their drawings are in their own mm already
                updater.fill_in(StackSettings(pixel_mm=fallback.pixel_mm), overrule=False)
        return self._updaters[layer].scan

    def choose(self, layer: Image | None) -> None:
        """Work on this layer, and put the other scans out of sight."""
        if layer is (self.scan and self.scan.layer):
            return
        self.is_error = False
        self.scan = scan = layer and self.scan_of(layer)
        if scan is not None:
            self._bring_into_view(scan)
        if not self.is_error:
            self.say_what_is_next()
        self.announce()

    def describe(self, settings: StackSettings, *, overrule: bool = True) -> None:
        """Overrule what the current scan's file or layer states, or else only add to it."""
        if self.scan is None:
            raise InputError(NO_SCAN)
        self._updaters[self.scan.layer].fill_in(settings, overrule=overrule)
        self.restacked()

    def restacked(self) -> None:
        """Call it after `OpenScan.describe` or `OpenScan.resize` on the current scan."""
        assert self.scan is not None
        self.say_what_is_next()
        self._updaters[self.scan.layer].restacked()
        self._bring_into_view(self.scan)

    def edit(self, section: str = "", **changes: Any) -> None:
        """Change keys of the current recipe, as in ``edit("mask", method="otsu")``."""
        own = getattr(self.recipe, section).replace(**changes) if section else None
        self.set_recipe(self.recipe.replace(**({section: own} if section else changes)))

    def set_recipe(self, recipe: Recipe) -> None:
        if self.scan is None:
            self.first_recipe = recipe
            self.announce()
        else:
            self.scan.recipe = recipe
            self._updaters[self.scan.layer].update()

    def hand_in(self) -> OpenScan:
        """Like `require`, once all that is typed or painted counts. Call it before any work."""
        self.about_to_run.emit()
        return self.require()

    def unmix(self) -> None:
        self.hand_in()
        self.updater.update(asked=True)

    def run(
        self,
        lane: str,
        label: str,
        work: Callable[[], Any],
        done: Callable[[Any], None],
        *,
        failed: Callable[[Exception], None] | None = None,
        interrupt: bool = True,
        scan: OpenScan | None = None,
    ) -> None:
        """Call ``work`` in the background, and then ``done`` with its result on the GUI thread.

        ``work`` must not touch layers or widgets: give it ``scan.inputs()``. What it reports is
        shown as progress, and its errors as a sentence. A newer job in the same ``lane`` cancels
        it, as does deleting the ``scan`` that it is for.
        """

        def finish(result: Any) -> None:
            with self.guard():
                done(result)

        lane = f"{scan.id} {lane}" if scan else lane
        self.runner.start(Job(lane, label, work, finish, failed or self.fail), interrupt=interrupt)

    def cancel(self) -> None:
        self._stop()
        self.say("Cancelled.")

    def say(self, sentence: str, *, is_error: bool = False) -> None:
        self.status, self.is_error = sentence, is_error
        self._tell(self.said)

    def say_what_is_next(self) -> None:
        self.say(self.scan.status if self.scan else NO_SCAN)

    def fail(self, error: Exception, *, quietly: bool = False) -> None:
        """Say what went wrong. A fault of our own also goes to napari, with its traceback."""
        expected = isinstance(error, InputError | OSError | MemoryError)
        self.say(str(error) or "There is not enough memory for this.", is_error=True)
        if not expected:
            notification_manager.receive_error(type(error), error, error.__traceback__)
        elif not quietly:
            show_error(self.status)
        self.announce()

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Bad input in this block becomes one sentence."""
        try:
            yield
        except (InputError, OSError) as error:
            self.fail(error)

    def announce(self) -> None:
        """Emit `changed` once the present event is over, however often this is called."""
        self._announcer.start()
        self.show_caption()

    def _tell(self, signal: SignalInstance) -> None:
        """Docks that are still open die with their window, and must hear no more."""
        if all(map(isalive, self.widgets)):
            signal.emit()

    def attend(self, widget: QObject, is_open: bool) -> None:
        """A dock has opened or closed. With none open, work stops and layers are left alone."""
        was_idle = not self.widgets
        self.widgets.add(widget) if is_open else self.widgets.discard(widget)
        if not self.widgets:
            self._stop()
            self.viewer.canvas.overlays.text.visible = False
        elif was_idle:
            stacks = list(filter(_could_be_scan, self.viewer.layers))
            fresh = [layer for layer in stacks if layer not in self._updaters]
            for layer in filter(tag_of, fresh):
                self.scan_of(layer)
            if (active := self.viewer.layers.selection.active) in stacks:
                self.choose(active)
            elif fresh:
                self.choose(fresh[-1])
            self.announce()

    def show_caption(self) -> None:
        if self.widgets and self.scan and self.scan.ready and self.scan.layer in self.viewer.layers:
            overlay = self.viewer.canvas.overlays.text
            overlay.update({"text": views.caption(self.scan), "position": "bottom_left"})
            overlay.visible = True

    def _slid(self) -> None:
        self.show_caption()
        if self.widgets and self.scan and self.scan.layer in self.viewer.layers:
            self._updaters[self.scan.layer].read_ahead()

    def _stop(self) -> None:
        self.runner.cancel()
        for updater in self._updaters.values():
            updater.abandon()

    def _bring_into_view(self, scan: OpenScan) -> None:
        for own in self._hidden.pop(scan.id, []):
            own.visible = True
        # A foreign layer without wavelengths may be no scan at all, such as an ultrasound series.
        sure = [own for own in self.scans if own.ready or tag_of(own.layer)]
        others = [other for other in sure if other is not scan and scan in sure]
        for other in others:
            shown = [x for x in (other.layer, *other.layers().values()) if x.visible]
            self._hidden.setdefault(other.id, []).extend(shown)
            for own in shown:
                own.visible = False
        views.show_scale_bar(self.viewer)
        if others and scan.ready:
            alone = scan.layer.ndim == self.viewer.dims.ndim  # napari cannot fit one of fewer axes
            self.viewer.fit_to_view(layers=[scan.layer] if alone else None)
            index, sizes = scan.index_at(self.viewer.dims.point), scan.stack.sizes
            scan.go_to(**{d: min(max(index[d], 0), sizes[d] - 1) for d in list(index)[:-2]})

    def _label_sliders(self) -> None:
        """napari names them after the layer with the most axes, which may be another scan."""
        dims = self.viewer.dims
        if self.scan and self.scan.ready and self.scan.layer in self.viewer.layers:
            own = self.scan.layer.axis_labels
            wanted = (*["other scans"] * (dims.ndim - len(own)), *own)
            if len(self.scans) > 1 and dims.axis_labels != wanted:
                dims.axis_labels = wanted

    def _watch(self, layer: Any) -> None:
        layer.events.name.connect(self.announce)
        layer.events.visible.connect(self.announce)
        if (tag := tag_of(layer)) and tag.role.startswith("stored/") and layer.visible:
            views.label(layer)
            views.show_scale_bar(self.viewer)

    def _inserted(self, layer: Any) -> None:
        self._watch(layer)
        # A colour picture, or a layer made from another, does not take over from a scan.
        aside = self.scan and (getattr(layer, "rgb", False) or layer.source.parent)
        if self.widgets and _could_be_scan(layer) and not aside:
            self.choose(layer)
        self.announce()

    def _removed(self, layer: Any) -> None:
        if updater := self._updaters.pop(layer, None):
            self.runner.cancel(updater.scan.id)
            self.about_to_run.disconnect(updater.drawings.check_mask)
            if updater.scan is self.scan:
                self.viewer.canvas.overlays.text.visible = False
                self.choose(next(reversed(self._updaters), None))
        tag = tag_of(layer)
        for updater in list(self._updaters.values()):
            updater.drawings.removed(layer, tag.role if tag and tag.scan == updater.scan.id else "")
        self.announce()

    def _selected(self, event: Any) -> None:
        """Clicking another scan's stack in the layer list turns to that scan."""
        layer = event.value
        ours = layer is not None and tag_of(layer) and _could_be_scan(layer)
        is_current = self.scan is not None and layer is self.scan.layer
        if self.widgets and (ours or layer in self._updaters) and not is_current:
            QTimer.singleShot(0, functools.partial(self._choose_if_active, layer))

    def _choose_if_active(self, layer: Image) -> None:
        if layer is self.viewer.layers.selection.active:
            self.choose(layer)

    def _layer_changed(self, event: Any) -> None:
        updater = self._updaters.get(event.source)
        if updater is not None and not updater.scan.arranging:
            scan = updater.scan
            if event.type == "data":
                bands = scan.stack.indexes["wavelength"].tolist() if scan.ready else None
                scan.adopt(Source.of(scan.layer))
                scan.wavelengths = scan.wavelengths or bands
            scan.describe()
            updater.restacked()


def _could_be_scan(layer: Any) -> bool:
    if not isinstance(layer, Image) or layer.ndim + layer.rgb < 3:
        return False
    return (tag := tag_of(layer)) is None or tag.role == STACK
