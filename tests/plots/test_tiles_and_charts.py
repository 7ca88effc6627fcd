import numpy as np
import pytest
import xarray as xr
from matplotlib import colormaps

from pa_unmix.plots import charts
from pa_unmix.plots.panels import Panel
from pa_unmix.plots.tiles import Canvas


def image(values, y, x):
    return xr.DataArray(np.array(values, float), {"y": y, "x": x})


def test_a_map_lies_over_an_anatomy_on_another_grid():
    y, x = np.arange(10) * 0.4 + 5, np.arange(40) * 0.2
    values = np.full((10, 40), np.nan)
    values[:5, :10] = 1
    fine = np.arange(200) * 0.05
    anatomy = image(np.tile(fine > 6, (200, 1)), fine, fine)
    panel = Panel("", image(values, y, x), colormaps["bwr"], (0, 1), opacity=1)
    picture = np.asarray(Canvas(anatomy, image(np.zeros((10, 40)), y, x), 200).draw(panel))
    assert picture.shape == (100, 200, 3)
    red = (picture == [255, 0, 0]).all(axis=-1)
    assert red[:50, :50].all()
    assert red.sum() == 2500
    assert (picture[10, 150, 0], picture[10, 156, 0]) == (0, 178)


def test_a_long_line_keeps_its_spike_and_its_gap():
    y = np.zeros(100_000)
    y[54_321], y[20_000:30_000] = 1, np.nan
    [(_, path)] = charts.line_chart("", ("", ""), [charts.Line("", "", np.arange(len(y)), y)]).paths
    points = path.replace("h0", "").replace("M", "L").split("L")[1:]
    assert path.count("M") == 2
    assert len(points) < 1000
    assert len({point.split()[1] for point in points}) == 2


def test_groups_show_their_mean_and_deviation():
    groups = {"a": {"m1": 1.0, "m2": 3.0, "m3": np.nan}, "b": {}}
    chart = charts.group_chart("", groups, charts.series_colours(groups))
    assert [text for _, text in chart.ticks[0]] == ["a\nn = 2", "b\nn = 0"]
    assert chart.paths[0][0].y[[0, 1, 3]] == pytest.approx([2 - 2**0.5, 2 + 2**0.5, 2])
    heights = {text: y for y, text in chart.ticks[1]}
    assert [dot[1] for dot in chart.dots] == [heights["1"], heights["3"]]
