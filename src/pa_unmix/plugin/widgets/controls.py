"""Small controls that the steps share."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import pandas as pd
from magicgui.widgets import (
    ComboBox,
    Container,
    Label,
    LineEdit,
    PushButton,
    SpinBox,
    Table,
    Widget,
)
from psygnal import Signal
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import (
    QComboBox,
    QSizePolicy,
    QSlider,
    QStyledItemDelegate,
    QToolButton,
    QWidget,
)

from pa_unmix.errors import InputError

NO_MARGINS = (0, 0, 0, 0)
_LETTERS_ACROSS = 43
_ROW_PIXELS, _ROWS_IN_SIGHT = 22, 6

Control = TypeVar("Control", bound=Widget)


def button(text: str, tooltip: str) -> PushButton:
    return PushButton(text=text, tooltip=tooltip)


def note(text: str = "") -> Label:
    """A few wrapped lines. Users' text stays text."""
    label = Label(value=text)
    label.native.setWordWrap(True)
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


def choice(
    label: str, tooltip: str, options: Mapping[Any, str] | Callable[[], Mapping[Any, str]]
) -> ComboBox:
    """``options`` maps each value to its text. A function is asked again at ``reset_choices``."""

    def choices(_: Any) -> list[tuple[str, Any]]:
        return [(text, key) for key, text in (options() if callable(options) else options).items()]

    box = ComboBox(label=label, tooltip=tooltip, choices=choices)
    box.native.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.native.setMinimumContentsLength(6)
    return wheelless(box)


def counter(label: str, tooltip: str, least: int, most: int) -> SpinBox:
    return wheelless(SpinBox(label=label, tooltip=tooltip, min=least, max=most))


def seed_counter() -> SpinBox:
    return counter("Seed", "The same seed gives the same answer", 0, 10**6)


def wheelless(control: Control) -> Control:
    """The wheel scrolls the dock, and must not change the settings that pass under it."""
    for part in (control.native, *control.native.findChildren(QSlider)):
        part.wheelEvent = lambda event: event.ignore()
    return control


def row(*widgets: Widget, label: str = "") -> Container:
    """Side by side, without their own labels."""
    container = Container(widgets=widgets, layout="horizontal", labels=False, label=label)
    container.margins = NO_MARGINS
    return container


def column(*widgets: Widget) -> Container:
    """One below the other, without labels."""
    container = Container(widgets=widgets, labels=False)
    container.margins = NO_MARGINS
    return container


def form(*widgets: Widget) -> Container:
    """One below the other, each beside its label."""
    container = Container(widgets=widgets)
    container.margins = NO_MARGINS
    # As shares of the width, since magicgui measures the labels before napari sets their font.
    letters = max(len(widget.label) for widget in widgets) + 2
    for widget in widgets:
        if (line := widget.native.parentWidget()) is not container.native:
            for place, share in enumerate((letters, max(_LETTERS_ACROSS - letters, 20))):
                part = line.layout().itemAt(place).widget()
                part.setSizePolicy(QSizePolicy.Policy.Ignored, part.sizePolicy().verticalPolicy())
                line.layout().setStretch(place, share)
    return container


def holding(native: QWidget) -> Container:
    """A Qt widget where magicgui has none."""
    container = column()
    container.native.layout().addWidget(native)
    return container


def arrow_button(text: str, tooltip: str) -> QToolButton:
    """The handle of something folded."""
    handle = QToolButton()
    handle.setText(text)
    handle.setToolTip(tooltip)
    handle.setCheckable(True)
    handle.setArrowType(Qt.ArrowType.RightArrow)
    handle.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
    handle.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    handle.setStyleSheet("QToolButton { background: transparent; border: none; }")
    arrows = Qt.ArrowType.RightArrow, Qt.ArrowType.DownArrow
    handle.toggled.connect(lambda is_open: handle.setArrowType(arrows[is_open]))
    return handle


class Fold(Container):
    """Expert settings, out of sight until they are asked for."""

    def __init__(self, *widgets: Widget, title: str = "More settings") -> None:
        self.handle, self.body = arrow_button(title, "Show or hide these"), column(*widgets)
        super().__init__(widgets=[holding(self.handle), self.body], labels=False)
        self.margins = NO_MARGINS
        self.body.native.hide()
        self.handle.toggled.connect(self.body.native.setVisible)


class Entry(LineEdit):
    """Text that counts once it is entered, and not at each key."""

    entered = Signal()

    def __init__(self, label: str, tooltip: str, placeholder: str = "") -> None:
        super().__init__(label=label, tooltip=tooltip)
        self.native.setPlaceholderText(placeholder)
        self.native.setMaxLength(2**20)
        self._known = ""
        self.native.editingFinished.connect(self.enter)

    def enter(self) -> None:
        if self.value != self._known:
            self._known = self.value
            self.entered.emit()

    def display(self, text: str) -> None:
        """Show the present setting, unless the user is typing another."""
        if self.value == self._known != text:
            self._known = self.value = text
            self.native.setCursorPosition(0)

    def number(self) -> float | None:
        """With a decimal point or comma, or ``None`` if the field is empty."""
        try:
            return float(self.value.replace(",", ".")) if self.value.strip() else None
        except ValueError:
            raise InputError(f"{self.label} must be a number, not {self.value!r}.") from None


class NumberTable(Table):
    """Numbers to read, as high as its first few rows."""

    def __init__(self, *, tooltip: str) -> None:
        super().__init__(tooltip=tooltip)
        self.read_only = True
        self.native.verticalHeader().setDefaultSectionSize(_ROW_PIXELS)
        # magicgui's own delegate would pad the digits with zeros.
        self.native.setItemDelegate(QStyledItemDelegate(self.native))

    def display(self, table: pd.DataFrame, style: str) -> None:
        """``style`` is a format, such as ``.3g``."""
        cells = table.map(lambda value: format(value, style) if math.isfinite(value) else "")
        self.value = cells.rename(index=str, columns=str).to_dict("split")
        self.native.resizeColumnsToContents()
        self.native.setFixedHeight((min(len(table), _ROWS_IN_SIGHT) + 2) * _ROW_PIXELS + 4)


def numbers(values: Iterable[float] | float | None) -> str:
    listed = values if isinstance(values, Iterable) else [] if values is None else [values]
    return ", ".join(f"{value:.6g}" for value in listed)


class CloseWatcher(QObject):
    """Calls back when napari takes a widget out of its window, or puts it back."""

    def __init__(self, widget: QWidget, moved: Callable[[bool], None]) -> None:
        super().__init__(widget)
        self._moved = moved
        widget.installEventFilter(self)

    def eventFilter(self, watched: Any, event: Any) -> bool:
        if event.type() == QEvent.Type.ParentChange and hasattr(self, "_moved"):
            self._moved(watched.parent() is not None)
        return False
