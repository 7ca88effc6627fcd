"""A layer that a step shows only while it is open."""

from collections.abc import Callable
from typing import Any

from pa_unmix.plugin import views
from pa_unmix.plugin.inputs import Inputs
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.session import Session
from pa_unmix.plugin.styles import Picture


class Preview:
    """Work that follows some settings, and the layer with this ``role`` that shows it."""

    def __init__(self, session: Session, role: str) -> None:
        self.session, self.role = session, role
        self._state: Any = None
        self._before: list[Any] | None = None  # the maps that the preview has replaced on screen

    def follow(
        self, settings: Any, work: Callable[[Inputs], Any], show: Callable[[OpenScan, Any], None]
    ) -> None:
        """Run ``work`` if the scan or ``settings`` have changed since the last time."""
        session, scan = self.session, self.session.require()
        if (state := (scan, scan.revision, settings)) != self._state:
            self._state, inputs = state, scan.inputs()
            session.run(
                self.role,
                "Updating",
                lambda: work(inputs),
                lambda outcome: show(scan, outcome) if scan is session.scan else None,
                failed=lambda error: session.fail(error, quietly=True),
                interrupt=False,  # so that it keeps up with a slider
                scan=scan,
            )

    def put(self, scan: OpenScan, picture: Picture) -> None:
        is_new = scan.find(self.role) is None
        layer = scan.put(self.role, picture)
        if is_new:
            self._before = [x for x in views.map_layers(scan.viewer) if x.visible]
            views.show(scan.viewer, scan, [layer])

    def hide(self) -> None:
        """Remove the layer, and bring back what it hid."""
        for scan in self.session.scans:
            if (layer := scan.find(self.role)) is not None:
                scan.remove(self.role)
                if layer.visible and scan is self.session.scan and self._before is not None:
                    before = [x for x in self._before if x in scan.viewer.layers]
                    views.show(scan.viewer, scan, before) if before else views.show_result(scan)

    def end(self) -> None:
        self._state = None
        for scan in self.session.scans:
            self.session.runner.cancel(f"{scan.id} {self.role}")
        self.hide()
