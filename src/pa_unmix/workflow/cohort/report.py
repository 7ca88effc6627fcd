"""A cohort's report: one HTML file that needs no other, and no network."""

import base64
import io
import platform
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata, resources
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from PIL import Image

from pa_unmix.plots import charts
from pa_unmix.plots.charts import Chart, Line
from pa_unmix.plots.colours import SO2_KINDS, TITLES, component_colours, display_limits
from pa_unmix.plots.panels import SO2_CHANGE, Panel, change_limits, map_panels
from pa_unmix.plots.tiles import Canvas, colour_bar
from pa_unmix.workflow.cohort.digest import Digest
from pa_unmix.workflow.recipe import Recipe

MOST_REGIONS, MOST_QUANTITIES, MOST_OVERLAYS = 8, 8, 200  # that are drawn; the tables hold all
_TILE_PIXELS = 240
# An axis that only spanned the dots would make any difference look large.
_REACH = {"change": [0], "peak": [0], "auc": [0], "responding_fraction": [0, 1]}
_LIBRARIES = ("numpy", "scipy", "numba", "xarray", "dask", "pandas")


class Member(NamedTuple):
    """A scan of the cohort. Without a digest it failed, and ``message`` says why."""

    name: str
    group: str
    digest: Digest | None
    message: str


def write_report(
    path: Path,
    members: Sequence[Member],
    table: pd.DataFrame,
    summary: pd.DataFrame,
    recipe: Recipe,
) -> None:
    """``table`` and ``summary`` are the cohort's, with the columns ``scan`` and ``group``."""
    digests = {member.name: member.digest for member in members if member.digest}
    groups = {member.name: member.group for member in members if member.digest}
    colours = charts.series_colours(groups.values())
    regions = list(summary["region"].unique())
    # The two haemoglobins are told by sO2 and their total, which says nothing if it must be 1.
    left_out = {"residual", *(["HbO2", "Hb"] if "so2" in table else [])}
    sum_is_one = recipe.unmix.method == "fcls" and not recipe.unmix.shadow
    if sum_is_one and set(summary["quantity"]) <= {"HbO2", "Hb", "thb", *SO2_KINDS}:
        left_out.add("thb")
    quantities = [q for q in summary["quantity"].unique() if q not in left_out]
    shown = regions[:MOST_REGIONS], quantities[:MOST_QUANTITIES]
    by_group = sorted(digests, key=lambda name: list(colours).index(groups[name]))
    recipes = defaultdict(list)
    for name, digest in digests.items():
        recipes[digest.facts["recipe"]].append(name)

    source = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    page = environment.from_string(source).render(
        layout=charts,
        members=members,
        groups=groups,
        colours=colours,
        windows=bool(recipe.regions.baseline),
        comparisons=list(_comparisons(summary, *shown, colours)),
        courses=list(_courses(table, *shown, colours, recipe)),
        overlays=_overlays(
            {name: digests[name] for name in by_group[:MOST_OVERLAYS]}, left_out, recipe
        ),
        spectra=list(_spectra(digests, shown[0], groups, colours, recipe)),
        components=component_colours(
            next(iter(digests.values())).frame["spectra"], recipe.spectra.colours
        ),
        abridged=shown != (regions, quantities) or len(digests) > MOST_OVERLAYS,
        recipe=next(iter(recipes)) if len(recipes) == 1 else recipe.to_toml(),
        fitted_apart=len(recipes) > 1,
        versions={
            "PA Unmix": ", ".join(sorted({d.facts["version"] for d in digests.values()})),
            "Python": platform.python_version(),
            **{name: metadata.version(name) for name in _LIBRARIES},
        },
    )
    path.write_text(page, "utf-8", errors="replace")


def _comparisons(
    summary: pd.DataFrame, regions: list[str], quantities: list[str], colours: Mapping[str, str]
) -> Iterator[tuple[str, list[Chart]]]:
    """For each region, the groups side by side."""
    for region in regions:
        row = []
        for quantity in quantities:
            own = summary[(summary["region"] == region) & (summary["quantity"] == quantity)]
            for column, label in _statistics(quantity, "change" in summary).items():
                groups: dict[str, dict[str, float]] = {group: {} for group in colours}
                for scan, group, value in zip(own["scan"], own["group"], own[column], strict=True):
                    groups[group][scan] = value
                title = f"{TITLES.get(quantity, quantity)}: {label}"
                row.append(charts.group_chart(title, groups, colours, _REACH.get(column, ())))
        yield region, row


def _statistics(quantity: str, windows: bool) -> dict[str, str]:
    if not windows:
        return {"mean": "mean"}
    if quantity == "thb":
        return {"change": "change"}
    if quantity.startswith("so2"):
        return {
            "baseline": "baseline",
            "change": "change",
            "responding_fraction": "responding fraction",
        }
    return {"peak": "peak", "time_to_peak": "time to peak", "auc": "area under the curve"}


def _courses(
    table: pd.DataFrame,
    regions: list[str],
    quantities: list[str],
    colours: Mapping[str, str],
    recipe: Recipe,
) -> Iterator[tuple[str, list[Chart]]]:
    """For each region, a line for each scan. Seconds and frames never share an axis."""
    windows = recipe.regions.model_dump(include={"baseline", "response"}, exclude_none=True)
    for region in regions:
        row = []
        for unit, own in table[table["region"] == region].groupby("t_unit"):
            scans = [rows for _, rows in own.groupby("scan", sort=False) if len(rows) > 1]
            for quantity in quantities if scans else ():
                lines = [
                    Line(
                        s["scan"].iat[0],
                        colours[s["group"].iat[0]],
                        s["t"].values,
                        s[quantity].values,
                        len(scans) < 4,
                    )
                    for s in scans
                ]
                labels = "time (s)" if unit == "s" else "frame", ""
                row.append(
                    charts.line_chart(TITLES.get(quantity, quantity), labels, lines, windows)
                )
        if row:
            yield region, row


def _spectra(
    digests: Mapping[str, Digest],
    regions: list[str],
    groups: Mapping[str, str],
    colours: Mapping[str, str],
    recipe: Recipe,
) -> Iterator[Chart]:
    """The spectra that were unmixed with, then each region's mean spectra."""
    labels = "wavelength (nm)", "relative to peak"
    used = {}
    for digest in digests.values():
        spectra = digest.frame["spectra"]
        for (name, colour), values in zip(
            component_colours(spectra, recipe.spectra.colours).items(), spectra.values, strict=True
        ):
            shape = _to_peak(values)
            used[name, shape.round(6).tobytes()] = Line(
                name, colour, spectra["wavelength"].values, shape
            )
    yield charts.line_chart("components", labels, list(used.values()))
    for region in regions:
        lines = [
            Line(name, colours[groups[name]], d.means["wavelength"].values, _to_peak(values), False)
            for name, d in digests.items()
            for own, values in zip(d.regions, d.means.values.T, strict=True)
            if own == region
        ]
        yield charts.line_chart(region, labels, lines)


def _to_peak(values: np.ndarray) -> np.ndarray:
    return values / (np.abs(values).max() or 1)


def _overlays(
    digests: Mapping[str, Digest], left_out: set[str], recipe: Recipe
) -> list[dict[str, Any]]:
    """For each map, a picture of every scan, all on the same limits."""
    panels: dict[str, dict[str, Panel]] = defaultdict(dict)
    for scan, digest in digests.items():
        for name, panel in map_panels(digest.frame, recipe.spectra.colours).items():
            panels[name][scan] = panel
    order = sorted((n for n in panels if n not in left_out), key=lambda n: not n.startswith("so2"))
    canvases = {s: Canvas(d.anatomy, d.frame["edges"], _TILE_PIXELS) for s, d in digests.items()}
    overlays = []
    for name in order[:MOST_QUANTITIES]:
        own = panels[name]
        pooled = np.concatenate(
            [p.image.values.ravel()[:: p.image.size // 5000 | 1] for p in own.values()]
        )
        low, high = display_limits(pooled, from_zero=name not in SO2_KINDS)
        if name in SO2_KINDS:  # to the nearest tenths, as tissue spans only a few
            low, high = np.floor(low * 10) / 10, min(np.ceil(high * 10) / 10, 1.0)
            low = min(low, high - 0.1)
        elif name == SO2_CHANGE:
            low, high = change_limits(pooled)
        shared = {scan: panel._replace(limits=(low, high)) for scan, panel in own.items()}
        first = next(iter(shared.values()))
        overlays.append(
            {
                "title": first.title,
                "limits": [f"{limit:.4g}" for limit in first.limits],
                "bar": _embedded(colour_bar(first, 256, 1), "png"),
                "tiles": {s: _embedded(canvases[s].draw(p), "jpeg") for s, p in shared.items()},
            }
        )
    return overlays


def _embedded(picture: Image.Image, kind: str) -> str:
    file = io.BytesIO()
    picture.save(file, kind, quality=88, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
