"""Opening napari from the command line."""

import gc
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pa_unmix import io
from pa_unmix.workflow.recipe import Recipe, StackSettings
from pa_unmix.workflow.scan import open_scan

if TYPE_CHECKING:
    from napari import Viewer

    from pa_unmix.plugin.session import Session

PLUGIN, DOCK = "napari-pa-unmix", "Workbench"
_SMALLEST_WIDTH = 1300  # below it, the layer list and the dock leave little room for the image


def view(
    paths: Sequence[Path], *, recipe: Recipe | None = None, given: StackSettings | None = None
) -> None:
    """Show scans or written maps beside the dock, until the window is closed.

    Bad input raises `InputError` before any window opens.
    """
    import napari

    given = given or StackSettings()
    opened = prepare(paths, recipe, given)
    fill(_new_viewer(), opened, recipe, given)
    napari.run()


def view_demo(scan: Path) -> None:
    """Show the demo's scan, unmixed, until the window is closed."""
    import napari

    fill_demo(_new_viewer(), scan)
    napari.run()


def prepare(paths: Sequence[Path], recipe: Recipe | None, given: StackSettings) -> list[list[Any]]:
    """Each file's layers."""
    scans = [path for path in paths if io.contents(path).datasets]
    for path in scans if given.wavelengths else ():
        open_scan(path, recipe, given)
    from pa_unmix.plugin.contents import file_layers

    return [file_layers([Path(p).absolute()], given.dataset if p in scans else None) for p in paths]


def fill(
    viewer: "Viewer", opened: list[list[Any]], recipe: Recipe | None, given: StackSettings
) -> "Session":
    """Add the dock and the layers."""
    from napari.layers import Layer
    from qtpy.QtWidgets import QApplication

    from pa_unmix.plugin.session import Session

    session = Session.of(viewer)
    session.first_recipe = recipe or session.first_recipe
    window = viewer.window.add_plugin_dock_widget(PLUGIN, DOCK)[0].window()
    if window.width() < _SMALLEST_WIDTH:
        window.resize(window.screen().availableSize())  # at once, whereas maximising takes a while
        window.showMaximized()
    # napari collects all garbage whenever a layer comes or goes. This spares it the libraries.
    gc.freeze()
    for layers in opened:
        before = session.scan
        for layer in layers:
            viewer.add_layer(Layer.create(*layer))
        if session.scan is not before:
            with session.guard():
                session.describe(given)
    for _ in range(3):  # the canvas has its size only once the dock and the sliders are laid out
        QApplication.processEvents()
    viewer.reset_view()
    return session


def fill_demo(viewer: "Viewer", scan: Path) -> None:
    """The demo's file holds the stack alone, so its ultrasound and regions are simulated again."""
    from pa_unmix.plugin.samples import tumour_scan

    fill(viewer, [tumour_scan(scan)], None, StackSettings()).unmix()


def _new_viewer() -> "Viewer":
    import napari

    # napari would ask which reader opens a dropped file. It does not save a setting made this way.
    readers = dict.fromkeys((*io.PATTERNS, f"*{os.sep}"), PLUGIN)
    os.environ.setdefault("NAPARI_PLUGINS_EXTENSION2READER", json.dumps(readers))
    return napari.Viewer(title="PA Unmix")
