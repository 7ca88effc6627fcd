"""The figures of the experiments of Dolet et al., on our simulations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pa_unmix.plots.colours import ERROR_COLOURMAP
from pa_unmix.plots.panels import so2_colourmap
from pa_unmix.plots.spectra import plot_spectra

_INK_COLOURS = {"blue": "#0072b2", "green": "#009e73"}
_VARIANT_COLOURS = ("#0072b2", "#d55e00")


def endmember_figure(found: Mapping[str, xr.DataArray], truth: xr.DataArray, kind: str) -> Figure:
    """Each method's spectra over the true ones."""
    figure = _figure(3.2 * len(found), 3.2, f"Endmembers of the simulated {kind} phantom")
    panels = figure.subplots(1, len(found), sharey=True)
    for axes, (title, spectra) in zip(panels, found.items(), strict=True):
        shapes = (truth / truth.max("wavelength")).values.T
        axes.plot(truth["wavelength"], shapes, color="0.85", linewidth=6)
        plot_spectra(axes, spectra, _INK_COLOURS)
        axes.set(title=title, ylim=(0, 1.05))
        axes.label_outer()
    figure.supxlabel("Grey: the true spectra. The shadow endmember is zero.", fontsize="small")
    return figure


def abundance_figure(
    maps: Mapping[str, tuple[xr.DataArray, np.ndarray]], labels: xr.DataArray, kind: str
) -> Figure:
    """Each method's abundance maps, with the normalised mean under each block."""
    figure = _figure(8.4, 1.9 * len(maps), f"Simulated {kind} phantom: normalised region means")
    blocks = [labels["x"].where(labels == number).mean() for number in (1, 2, 3)]
    rows = figure.subplots(len(maps), 2)
    for row, (title, (amounts, means)) in zip(rows, maps.items(), strict=True):
        for axes, amount, own in zip(row, amounts, means, strict=True):
            ink = str(amount["component"].item())
            picture = _show(axes, amount, cmap=f"{ink.capitalize()}s", vmin=0)
            picture.set_clim(0, float(amount.quantile(0.995)))
            axes.set_xticks(blocks, [f"{mean:.2f}" for mean in own], fontweight="bold")
            axes.set_title(f"{title}: {ink}", fontsize="medium")
            figure.colorbar(picture, ax=axes)
    return figure


def tumour_figure(
    spectra: Mapping[str, xr.DataArray],
    so2: Mapping[str, xr.DataArray],
    deviations: Mapping[str, xr.DataArray],
    reference: xr.DataArray,
    tumour: xr.DataArray,
) -> Figure:
    """For each method its spectra, its sO2, and that map's deviation from the reference."""
    figure = _figure(3 * len(so2) + 4, 7.6, "Simulated tumour: sO2 by FCLS, against Oxy-Hemo")
    top, middle, bottom = figure.subplots(3, len(so2) + 1)
    saturation = {"cmap": so2_colourmap(), "vmin": 0, "vmax": 1}
    picture = _show(middle[0], reference, **saturation)
    middle[0].set_title("Oxy-Hemo, 750 and 850 nm")
    figure.colorbar(picture, ax=middle[-1], label="sO2", format=PercentFormatter(1), shrink=0.8)
    top[0].remove()
    bottom[0].remove()
    for column, title in enumerate(so2, 1):
        plot_spectra(top[column], spectra[title])
        top[column].set(title=title, ylim=(0, 1.05))
        _show(middle[column], so2[title], **saturation)
        points = 100 * deviations[title]
        picture = _show(bottom[column], points, cmap=ERROR_COLOURMAP, vmin=0, vmax=30)
        bottom[column].contour(tumour["x"], tumour["y"], tumour, [0.5], colors="w", linewidths=1)
        bottom[column].set_xlabel(
            f"whole image {points.mean():.1f}, tumour {points.where(tumour).mean():.1f}"
        )
    figure.colorbar(picture, ax=bottom[-1], label="deviation (points)", shrink=0.8)
    return figure


def spread_figure(runs: pd.DataFrame, bound: float) -> Figure:
    """A dot for each seed, by method and variant."""
    figure = _figure(11, 3.8, f"Simulated data: the spread over {runs['seed'].nunique()} seeds")
    measures = {
        "dilution": "largest error of a region mean",
        "mixture": "largest error of a region mean",
        "tumour": "mean deviation from Oxy-Hemo (points)",
    }
    methods = list(runs["method"].unique())
    for axes, (column, label) in zip(figure.subplots(1, 3), measures.items(), strict=True):
        for side, (variant, own) in enumerate(runs.groupby("variant", sort=False)):
            jitter = 0.3 * own["seed"] / runs["seed"].nunique()
            places = own["method"].map(methods.index) - 0.35 + 0.4 * side + jitter
            axes.plot(places, own[column], ".", color=_VARIANT_COLOURS[side], label=variant)
        if column != "tumour":
            axes.axhline(bound, color="0.5", linestyle="--", linewidth=1, label=f"{bound:g}")
        axes.set(title=column, ylabel=label, ylim=(0, None))
        axes.set_xticks(range(len(methods)), methods)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _figure(width: float, height: float, title: str) -> Figure:
    figure = Figure((width, height), dpi=120, layout="constrained")
    figure.suptitle(title)
    return figure


def _show(axes: Axes, image: xr.DataArray, **style: Any) -> Any:
    x, y = image["x"].values, image["y"].values
    axes.set(xticks=[], yticks=[])
    return axes.imshow(image, extent=(x[0], x[-1], y[-1], y[0]), **style)
