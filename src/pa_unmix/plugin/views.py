"""Which layers are on screen: the anatomy, and one map or all the abundances over it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer

from pa_unmix.plots.colours import display_limits
from pa_unmix.plugin.scan import OpenScan
from pa_unmix.plugin.styles import ABUNDANCE, SO2, ramp
from pa_unmix.plugin.tags import KEY, ULTRASOUND, tag_of

SCAN, ALL_COMPONENTS = "the scan", "all components"
_DIMMED = "#484848"


def map_layers(viewer: ViewerModel) -> list[Image]:
    """The maps of every scan, from the top of the list down."""
    return [layer for layer in list(viewer.layers)[::-1] if (tag := tag_of(layer)) and tag.look]


def views(viewer: ViewerModel, scan: OpenScan | None) -> dict[str, list[Image]]:
    """What the user can choose to see: the scan's maps, and those that came without a scan."""
    tags = filter(None, map(tag_of, viewer.layers))
    scans = {tag.scan for tag in tags if not tag.role.startswith(("stored/", ULTRASOUND))}
    others = scans - {scan and scan.id}
    layers = [layer for layer in map_layers(viewer) if layer.metadata[KEY].scan not in others]
    components = list(scan.layers(f"result/{ABUNDANCE}/").values()) if scan else []
    choices: dict[str, list[Image]] = {}
    for layer in layers:
        if layer in components and len(components) > 1:
            choices.setdefault(ALL_COMPONENTS, components)
        choices[layer.name] = [layer]
    return choices | {SCAN: []}


def show(viewer: ViewerModel, scan: OpenScan | None, shown: Sequence[Image]) -> None:
    """Hide our other maps, and label these. With no map, show the scan itself."""
    for layer in map_layers(viewer):
        if layer not in shown:
            set_visible(layer, False)
    for layer in shown:
        set_visible(layer, True)
        label(layer, colour_bar=len(shown) == 1 and layer.metadata[KEY].role != "mask")
    if scan is not None:
        ultrasound = scan.find(ULTRASOUND)
        for layer, wanted in ((ultrasound, True), (scan.layer, ultrasound is None or not shown)):
            if layer is not None:
                set_visible(layer, wanted)
        # Abundances add their light to the band's, and would all come out white.
        added = any(layer.blending == "additive" for layer in shown)
        if scan.layer.colormap.name == ("gray" if added else _DIMMED):
            scan.layer.colormap = ramp(_DIMMED) if added else "gray"
    show_scale_bar(viewer)


def set_visible(layer: Layer, visible: bool) -> None:
    """Even for no change, napari would redraw the layer and take the tool from the user's hand."""
    if layer.visible != visible:
        layer.visible = visible


def label(layer: Image, *, colour_bar: bool = True) -> None:
    """Put a map's name on the canvas. An abundance's is in its colour, and so is its legend."""
    if layer.metadata[KEY].look != ABUNDANCE:
        layer.name_overlay.update({"color": "white", "box_color": "black"})
    layer.name_overlay.visible, layer.colorbar.visible = True, colour_bar


def show_result(scan: OpenScan) -> None:
    """The first view after Unmix: sO2, or else all the abundances."""
    layers = list(scan.layers("result/").values())
    so2, components = ([x for x in layers if x.metadata[KEY].look == k] for k in (SO2, ABUNDANCE))
    show(scan.viewer, scan, so2[-1:] or components)


def show_scale_bar(viewer: ViewerModel) -> None:
    lengths = (layer.units[-1].is_compatible_with("mm") for layer in viewer.layers if layer.visible)
    viewer.canvas.overlays.scale_bar.visible = any(lengths)


def use_tool(viewer: ViewerModel, layer: Layer, mode: str) -> None:
    """Put a drawing tool in the user's hand."""
    viewer.layers.selection.active = layer
    layer.visible, layer.mode = True, mode


def put_down_tool(viewer: ViewerModel) -> None:
    """So that the next click on the image draws nothing."""
    if (active := viewer.layers.selection.active) is not None:
        active.mode = "pan_zoom"


@contextmanager
def keeping_tool(viewer: ViewerModel) -> Iterator[None]:
    """napari selects each new layer, which would end the drawing that the user is at."""
    active = viewer.layers.selection.active
    yield
    if active in viewer.layers and active.mode != "pan_zoom":
        viewer.layers.selection.active = active


def indices_on_screen(viewer: ViewerModel, layer: Image) -> tuple[int, ...]:
    """Those of the layer's plane that the sliders choose."""
    nearest = np.round(layer.world_to_data(viewer.dims.point))[:-2]
    return tuple(
        int(np.clip(at, 0, size - 1)) for at, size in zip(nearest, layer.data.shape, strict=False)
    )


def fit_limits(viewer: ViewerModel, layer: Image) -> None:
    """Stretch the colours over the values in the frame on screen."""
    plane = np.asarray(layer.data[indices_on_screen(viewer, layer)])
    layer.contrast_limits = display_limits(plane, from_zero=False)


def caption(scan: OpenScan) -> str:
    """The sliders count bands and frames. This says them in nm and s."""
    index, stack = scan.index_at(scan.viewer.dims.point), scan.stack
    units = {"wavelength": "nm", "t": "s"} if scan.layer.visible else {"t": "s"}
    return ", ".join(
        f"{stack.indexes[dim][index[dim]]:g} {unit}"
        for dim, unit in units.items()
        if dim in stack.indexes and 0 <= index[dim] < stack.sizes[dim]
    )
