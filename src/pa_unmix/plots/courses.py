"""Regions' time courses, drawn on axes that the caller owns."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from pa_unmix.plots.charts import series_colours
from pa_unmix.plots.colours import TITLES
from pa_unmix.plots.spectra import plain

MOST_LINES = 12
_WINDOW_COLOURS = {"baseline": "#8c8c8c", "response": "#e69f00"}


def plot_courses(
    axes: Axes,
    table: pd.DataFrame,
    quantity: str = "so2",
    windows: Mapping[str, tuple[float, float]] | None = None,
) -> None:
    """A line for each of the first regions in a table of `pa_unmix.measure_regions`.

    ``windows`` shades the ``baseline`` and the ``response``.
    """
    colours = series_colours(table["region"].unique()[:MOST_LINES])
    lines = []
    for region, colour in colours.items():
        rows = table[table["region"] == region]
        marker = "." if len(rows) <= 30 else ""
        lines += axes.plot(rows["t"], rows[quantity], color=colour, marker=marker)
    limits = axes.get_xlim()
    for name, window in (windows or {}).items():
        axes.axvspan(*window, color=_WINDOW_COLOURS[name], alpha=0.2, linewidth=0)
    axes.set(
        xlim=limits,
        xlabel="time (s)" if table["t_unit"].iat[0] == "s" else "frame",
        ylabel=plain(TITLES.get(quantity, quantity)),
    )
    names = [plain(str(region)[:16]) for region in colours]
    above: dict[str, Any] = {
        "loc": "lower left",
        "bbox_to_anchor": (0, 1),
        "ncols": 3,
        "borderaxespad": 0,
    }
    tight: dict[str, Any] = {
        "handlelength": 0.8,
        "handletextpad": 0.4,
        "columnspacing": 0.8,
        "fontsize": "small",
    }
    axes.legend(lines, names, frameon=False, **above, **tight)
