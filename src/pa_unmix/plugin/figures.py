"""The publication figure of what the viewer shows."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from napari.components import ViewerModel
from napari.layers import Image

from pa_unmix.errors import InputError
from pa_unmix.io import atomic_path
from pa_unmix.plots.overlay import overlay_figure
from pa_unmix.plots.panels import Panel, anatomy_of
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.styles import ABUNDANCE
from pa_unmix.plugin.tags import KEY
from pa_unmix.plugin.views import indices_on_screen, map_layers

_DPI = 300


def figure_job(viewer: ViewerModel, scan: OpenScan | None, path: Path) -> Callable[[], None]:
    """Work that draws each map of the result on screen, in its layer's colours and limits."""
    if (ending := path.suffix[1:].lower()) not in ("png", "pdf", "svg"):
        raise InputError(f"Cannot write {path.name}. End its name in .png, .pdf or .svg.")
    layers = map_layers(viewer)
    shown = [layer for layer in layers if layer.visible]
    shown = shown or list(scan.layers("result/").values() if scan else ())
    if not shown:
        raise InputError("There is no map to draw. Click Unmix first.")
    if (maps := shown[0].metadata[KEY].maps) is not None:
        shown = [layer for layer in layers if layer.metadata[KEY].maps is maps]
    panels = [_panel(viewer, layer) for layer in shown]
    inputs = scan.inputs() if scan and scan.ready else None

    def work() -> None:
        loaded = [panel._replace(image=panel.image.compute()) for panel in panels]
        anatomy = loaded[0].image * 0
        if inputs is not None:
            anatomy = anatomy_of(inputs.stack, inputs.ultrasound, inputs.frame)
        with atomic_path(path) as temporary:
            figure = overlay_figure(loaded, anatomy, columns=2 if len(loaded) == 4 else 3)
            figure.savefig(temporary, format=ending, dpi=_DPI)

    return work


def _panel(viewer: ViewerModel, layer: Image) -> Panel:
    tag, ramp = layer.metadata[KEY], np.linspace(0, 1, 256)
    image, colours = tag.image, layer.colormap.map(ramp**layer.gamma)
    if tag.look == ABUNDANCE:
        image = image.sel(component=tag.role.split("/", 2)[2])
        # On screen it is added to the anatomy. On paper it fades into it.
        colours[:, :3], colours[:, 3] = colours[-1, :3], ramp**layer.gamma
    plane = image[indices_on_screen(viewer, layer)]
    low, high = layer.contrast_limits
    return Panel(layer.name, plane, ListedColormap(colours), (low, high), layer.opacity)
