"""The workbench: Unmix, what is shown, and the steps folded below."""

from napari.viewer import Viewer
from qtpy.QtCore import QSize, Qt, QTimer
from qtpy.QtWidgets import QFrame, QScrollArea, QScrollBar, QVBoxLayout, QWidget

from pa_unmix.plugin import views
from pa_unmix.plugin.session import Session
from pa_unmix.plugin.widgets.batch import BatchStep
from pa_unmix.plugin.widgets.compare import CompareStep
from pa_unmix.plugin.widgets.controls import CloseWatcher, arrow_button
from pa_unmix.plugin.widgets.fluence import FluenceStep
from pa_unmix.plugin.widgets.inspect import InspectStep
from pa_unmix.plugin.widgets.mask import MaskStep
from pa_unmix.plugin.widgets.recipe import RecipeStep
from pa_unmix.plugin.widgets.regions import RegionsStep
from pa_unmix.plugin.widgets.spectra import SpectraStep
from pa_unmix.plugin.widgets.stack import StackStep
from pa_unmix.plugin.widgets.status import Status
from pa_unmix.plugin.widgets.step import Step
from pa_unmix.plugin.widgets.toolbar import Toolbar
from pa_unmix.plugin.widgets.unmix import UnmixStep

STEPS: tuple[type[Step], ...] = (
    StackStep,
    MaskStep,
    FluenceStep,
    SpectraStep,
    UnmixStep,
    InspectStep,
    CompareStep,
    RegionsStep,
    RecipeStep,
    BatchStep,
)
_GROWTH = 100  # pixels


class Workbench(QWidget):
    """One step is open at a time, and each is built when it is first opened."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self.session = Session.of(napari_viewer)
        self.toolbar = Toolbar(napari_viewer, docked=True)
        self.status = Status(self.session)
        self.toolbar.insert(1, self.status)
        self._steps: dict[type[Step], Step] = {}
        self._headings = {kind: arrow_button(kind.title, kind.purpose) for kind in STEPS}
        self._asked_about: object = None
        self._seen_height = 0

        inside = QWidget()
        self._list = QVBoxLayout(inside)
        self._list.setContentsMargins(0, 0, 0, 0)
        self._list.setSpacing(1)
        for kind, heading in self._headings.items():
            heading.toggled.connect(lambda is_open, kind=kind: self._fold(kind, is_open))
            self._list.addWidget(heading)
        self._list.addStretch()
        self._scroll = QScrollArea()
        self._scroll.setWidget(inside)
        self._scroll.setWidgetResizable(True)
        self._scroll.setFrameShape(QFrame.Shape.NoFrame)
        self._scroll.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._bar = QScrollBar()
        self._scroll.setVerticalScrollBar(self._bar)
        laid_out = QTimer(self)  # a step takes its height in several passes
        laid_out.setSingleShot(True)
        laid_out.timeout.connect(self._scroll_to_open_step)
        self._bar.rangeChanged.connect(lambda *_: laid_out.start(50))

        layout = QVBoxLayout(self)
        layout.setContentsMargins(6, 4, 6, 4)
        layout.addWidget(self.toolbar.native)
        layout.addWidget(self._scroll, stretch=1)
        self.setMinimumWidth(330)
        self.session.changed.connect(self._refresh)
        CloseWatcher(self, self._moved)
        self._moved(True)

    def sizeHint(self) -> QSize:
        return QSize(350, 700)

    def step(self, title: str) -> Step:
        """Unfold the step with this title, and return it."""
        kind = next(kind for kind in STEPS if kind.title == title)
        self._headings[kind].setChecked(True)
        return self._steps[kind]

    def _fold(self, kind: type[Step], is_open: bool) -> None:
        views.put_down_tool(self.session.viewer)
        self._seen_height = 0
        if is_open:
            for other, heading in self._headings.items():
                heading.setChecked(other is kind)
        if kind not in self._steps:
            self._steps[kind] = kind(self.session.viewer, docked=True)
            place = self._list.indexOf(self._headings[kind]) + 1
            self._list.insertWidget(place, self._steps[kind].native)
        self._steps[kind].native.setVisible(is_open)
        self._steps[kind].set_open(is_open)

    def _scroll_to_open_step(self) -> None:
        """Bring a step, or results at its end, into sight. One more row moves no control."""
        for kind, step in self._steps.items():
            if step.is_open and step.native.height() > self._seen_height + _GROWTH:
                self._seen_height = step.native.height()
                hidden = step.native.geometry().bottom() - self._bar.pageStep()
                self._bar.setValue(min(hidden, self._headings[kind].y()))

    def _refresh(self) -> None:
        for kind, heading in self._headings.items():
            summary = kind.summary(self.session).replace("&", "&&")
            heading.setText(f"{kind.title}:  {summary}" if summary else kind.title)
        scan = self.session.scan
        if scan is not None and not scan.ready and scan is not self._asked_about:
            self._asked_about = scan
            self.step(StackStep.title)

    def _moved(self, is_docked: bool) -> None:
        self.session.attend(self, is_docked)
        self.toolbar.set_open(is_docked)
        for kind, step in self._steps.items():
            step.set_open(is_docked and self._headings[kind].isChecked())
        if is_docked:
            self._refresh()
