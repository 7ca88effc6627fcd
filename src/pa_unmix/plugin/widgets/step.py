"""The base of every step, whether it is folded into the dock or is a widget of its own."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from magicgui.widgets import Container, Widget
from napari.viewer import Viewer

from pa_unmix import io
from pa_unmix.plugin.session import Session
from pa_unmix.plugin.widgets.controls import CloseWatcher, Entry, numbers
from pa_unmix.plugin.widgets.dialogs import ask_to_open, ask_to_save
from pa_unmix.plugin.widgets.status import Status


class Step(Container):
    """To add one: subclass this, and list it in `dock.STEPS` and in napari.yaml.

    `build` makes the controls and wires them with `on` or `bind`. `refresh` makes them show
    the session, and is called after each change while the step is open.
    """

    title: ClassVar[str]
    purpose: ClassVar[str]  # the tooltip of its heading

    def __init__(self, napari_viewer: Viewer, *, docked: bool = False) -> None:
        super().__init__(labels=False)
        self.session, self.docked, self.is_open = Session.of(napari_viewer), docked, False
        self.viewer = self.session.viewer
        self._refreshing = False
        self._bound: list[Callable[[], None]] = []
        self._entries: list[Entry] = []
        self.extend(self.build())
        self.session.about_to_run.connect(self._enter_typed)
        self.session.changed.connect(self._refresh)
        self.viewer.dims.events.point.connect(self._slid)
        if docked:
            self.margins = (14, 0, 2, 6)
        else:
            self.append(Status(self.session))
            self.native.layout().addStretch()
            CloseWatcher(self.native, self._moved)
            self._moved(True)

    def build(self) -> Sequence[Widget]:
        raise NotImplementedError

    def refresh(self) -> None:
        """Show the session's state. Controls that are set here do not call back."""

    def slid(self) -> None:
        """A slider has moved while the step is open."""

    def opened(self) -> None:
        """The user has unfolded the step."""

    def closed(self) -> None:
        """The user has folded or closed it."""

    @staticmethod
    def summary(session: Session) -> str:
        """A few words for its heading in the dock."""
        return ""

    def set_open(self, is_open: bool) -> None:
        if is_open != self.is_open:
            self.is_open = is_open
            with self.session.guard():
                self.opened() if is_open else self.closed()
            self._refresh()

    def on(self, widget: Any, action: Callable[[], Any]) -> None:
        """Call ``action`` when the user clicks or changes the widget. Errors become a sentence."""
        if isinstance(widget, Entry):
            self._entries.append(widget)
        signal = widget.entered if isinstance(widget, Entry) else widget.changed
        signal.connect(lambda *_: self.act(action))

    def act(self, action: Callable[[], Any]) -> None:
        if not self._refreshing:
            with self.session.guard():
                action()

    def bind(self, widget: Any, key: str) -> Any:
        """Tie a control to a key of the recipe, such as ``"fluence.model"``, and return it.

        An `Entry` holds a number, and is empty for the key's default.
        """
        section, name = key.split(".")

        def store() -> None:
            value = widget.value
            if isinstance(widget, Entry) and (value := widget.number()) is None:
                value = type(getattr(self.session.recipe, section)).model_fields[name].default
            self.session.edit(section, **{name: value})

        def show() -> None:
            value = functools.reduce(getattr, (section, name), self.session.recipe)
            if isinstance(widget, Entry):
                widget.display(numbers(value) if isinstance(value, int | float) else "")
            else:
                widget.value = value

        self.on(widget, store)
        self._bound.append(show)
        return widget

    def ask_open(self, title: str, kinds: Sequence[str], then: Callable[[Path], Any]) -> None:
        """Let the user choose a file, starting beside the scan."""
        if path := ask_to_open(self.native, title, kinds, self._folder()):
            then(path)

    def ask_save(self, what: str, kinds: Sequence[str], then: Callable[[Path], Any]) -> None:
        """Like `ask_open`. The name that is offered says which scan and ``what`` it holds."""
        scan = self.session.scan
        name = f"{io.scan_name(scan.path)}-{what}" if scan and scan.path else what
        if path := ask_to_save(self.native, f"Save the {what}", kinds, self._folder() / name):
            then(path)

    def reset_choices(self, *_: Any) -> None:
        """napari calls this whenever its layers change. That is no choice of the user's."""
        before, self._refreshing = getattr(self, "_refreshing", False), True
        try:
            super().reset_choices()
        finally:
            self._refreshing = before

    def _folder(self) -> Path:
        scan = self.session.scan
        return scan.path.parent if scan and scan.path else Path()

    def _enter_typed(self) -> None:
        """What is typed counts at a click on Unmix, even without Return."""
        for entry in self._entries if self.is_open else ():
            entry.enter()

    def _refresh(self) -> None:
        if self.is_open and not self._refreshing:
            self._refreshing = True
            try:
                self.reset_choices()
                for show in self._bound:
                    show()
                self.refresh()
            finally:
                self._refreshing = False

    def _slid(self) -> None:
        if self.is_open:
            self.slid()

    def _moved(self, is_docked: bool) -> None:
        self.session.attend(self.native, is_docked)
        self.set_open(is_docked)
