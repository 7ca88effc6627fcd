"""Maps over grey anatomy, as a figure."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from pa_unmix.plots.colours import display_limits
from pa_unmix.plots.panels import Panel, scale_bar_mm
from pa_unmix.stack import spacing

_PANEL_INCHES = 3.4


def overlay_figure(
    panels: Sequence[Panel],
    anatomy: xr.DataArray,
    *,
    columns: int = 3,
) -> Figure:
    """Each panel over a ``(y, x)`` anatomy, which may be on a grid of its own."""
    anatomy = anatomy.compute()
    columns = min(columns, len(panels))
    rows = math.ceil(len(panels) / columns)
    left, right, bottom, top = _extent(panels[0].image)
    aspect = float(np.clip(abs((bottom - top) / (right - left)), 0.3, 2))
    size = (columns * (_PANEL_INCHES + 0.7), rows * (_PANEL_INCHES * aspect + 0.4) + 0.3)
    figure = Figure(figsize=size, layout="compressed")
    grey = display_limits(anatomy, from_zero=False)
    for position, panel in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, position, facecolor="black", xticks=[], yticks=[])
        axes.imshow(anatomy, "gray", vmin=grey[0], vmax=grey[1], extent=_extent(anatomy))
        # A dimmed anatomy leaves the colours room.
        axes.images[0].set_alpha(0.7)
        drawn = axes.imshow(
            panel.image,
            panel.colourmap,
            clim=panel.limits,
            alpha=panel.opacity if panel.opacity < 1 else None,
            extent=_extent(panel.image),
            interpolation="nearest",
        )
        axes.set(xlim=(left, right), ylim=(bottom, top))
        axes.set_title(panel.title, parse_math=False)
        figure.colorbar(drawn, ax=axes, fraction=0.05, pad=0.02).ax.set_facecolor("black")
        if spacing(panel.image, "x"):
            _add_scale_bar(axes, abs(right - left))
    return figure


def _extent(image: xr.DataArray) -> tuple[float, float, float, float]:
    edges = []
    for dim in "xy":
        centres, half = image[dim].values, (spacing(image, dim) or 1) / 2
        edges.append((float(centres[0] - half), float(centres[-1] + half)))
    (left, right), (top, bottom) = edges
    return left, right, bottom, top


def _add_scale_bar(axes: Axes, width_mm: float) -> None:
    length = scale_bar_mm(width_mm)
    bar = AnchoredSizeBar(
        axes.transData,
        length,
        f"{length:g} mm",
        "lower right",
        color="white",
        frameon=False,
        size_vertical=width_mm / 150,
        pad=0.4,
    )
    axes.add_artist(bar)
