"""Charts for the report, laid out as plain numbers that its template turns into SVG."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

WIDTH, HEIGHT = 360, 230
LEFT, RIGHT, TOP, BOTTOM = 58, WIDTH - 14, 10, HEIGHT - 42
# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c8c8c")
_MOST_POINTS = 720  # of a line: two for each pixel


class Line(NamedTuple):
    name: str
    colour: str
    x: np.ndarray
    y: np.ndarray
    bold: bool = True


class Chart(NamedTuple):
    """Positions are in the picture's own pixels."""

    title: str
    labels: tuple[str, str]
    ticks: tuple[list[tuple[float, str]], list[tuple[float, str]]]
    paths: list[tuple[Line, str]]
    dots: list[tuple[float, float, str, str]]  # x, y, colour and name
    bands: list[tuple[float, float, str]]  # left, width and name


def series_colours(names: Iterable[Any]) -> dict[Any, str]:
    """A colour for each group or region, in their order."""
    return dict(zip(dict.fromkeys(names), itertools.cycle(_COLOURS)))


def round_ticks(low: float, high: float, most: int = 6) -> np.ndarray:
    """Multiples of 1, 2 or 5 that lie from ``low`` to ``high``."""
    rough = (high - low) / most
    decade = 10.0 ** math.floor(math.log10(rough))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= rough)
    return np.arange(math.ceil(low / step), math.floor(high / step) + 1) * step


class _Axis:
    def __init__(self, values: Sequence[Any], start: int, end: int, margin: float) -> None:
        known = np.concatenate([np.ravel(part) for part in values]).astype(float)
        known = known[np.isfinite(known)]
        low, high = (known.min(), known.max()) if known.size else (0.0, 1.0)
        spread = high - low > 1e-4 * abs(high)
        room = margin * (high - low) if spread else 0.05 * abs(high) or 1
        self.low, self.high, self.start, self.end = low - room, high + room, start, end

    def __call__(self, values: Any) -> Any:
        share = (np.asarray(values, float) - self.low) / (self.high - self.low)
        return np.round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        return [(self(tick), _short(tick)) for tick in round_ticks(self.low, self.high)]


def _short(number: float) -> str:
    """A label that fits beside the axis."""
    plain = f"{number:.6g}"
    return (
        min(plain, np.format_float_scientific(number, 5, trim="-", exp_digits=1), key=len)
        if len(plain.lstrip("-")) > 6
        else plain
    )


def line_chart(
    title: str,
    labels: tuple[str, str],
    lines: Sequence[Line],
    windows: Mapping[str, tuple[float, float]] | None = None,
) -> Chart:
    """Lines with gaps at NaN, over shaded windows along x."""
    across = _Axis([line.x for line in lines], LEFT, RIGHT, 0)
    up = _Axis([line.y for line in lines], BOTTOM, TOP, 0.06)
    paths = [(line, _path(*_thinned(across(line.x), up(line.y)))) for line in lines]
    edges = {name: across(window).clip(LEFT, RIGHT) for name, window in (windows or {}).items()}
    bands = [(left, right - left, name) for name, (left, right) in edges.items()]
    return Chart(title, labels, (across.ticks(), up.ticks()), paths, [], bands)


def group_chart(
    title: str,
    groups: Mapping[str, Mapping[str, float]],
    colours: Mapping[str, str],
    reach: Sequence[float] = (),
) -> Chart:
    """A dot for each named value of each group, beside the group's mean and standard deviation.

    The axis includes the values of ``reach``.
    """
    across = _Axis([-0.5, len(groups) - 0.5], LEFT, RIGHT, 0)
    known = {g: {n: v for n, v in own.items() if math.isfinite(v)} for g, own in groups.items()}
    values = [np.array(list(own.values())) for own in known.values()]
    spans = [v.mean() + v.std(ddof=1) * np.array([-1, 1]) if len(v) > 1 else v for v in values]
    up = _Axis([*values, *spans, reach], BOTTOM, TOP, 0.08)
    paths, dots = [], []
    for place, ((group, own), span) in enumerate(zip(known.items(), spans, strict=True)):
        offsets = np.linspace(-0.25, 0.1, len(own) + 2)[1:-1]
        for offset, (name, value) in zip(offsets, own.items(), strict=True):
            dots.append((across(place + offset), up(value), colours[group], f"{name}: {value:.4g}"))
        if len(own) > 1:
            x = place + np.array([0.2, 0.2, np.nan, 0.13, 0.27])
            y = np.array([*span, np.nan, span.mean(), span.mean()])
            name = f"mean {span.mean():.4g}, standard deviation {np.ptp(span) / 2:.3g}"
            paths.append((Line(name, "#333333", x, y), _path(across(x), up(y))))
    ticks = [
        (across(place), f"{g}\nn = {len(own)}") for place, (g, own) in enumerate(known.items())
    ]
    return Chart(title, ("", ""), (ticks, up.ticks()), paths, dots, [])


def _thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A long line keeps the lowest and the highest point of each short run."""
    if len(x) <= _MOST_POINTS:
        return x, y
    starts = np.linspace(0, len(x), _MOST_POINTS // 2, endpoint=False).astype(int)
    extremes = np.fmin.reduceat(y, starts), np.fmax.reduceat(y, starts)
    return x[starts].repeat(2), np.transpose(extremes).ravel()


def _path(x: np.ndarray, y: np.ndarray) -> str:
    known = np.isfinite(x + y)
    begins = ~np.r_[False, known[:-1]]
    points = zip(x[known].tolist(), y[known].tolist(), begins[known].tolist(), strict=True)
    # "h0" shows a point that has no neighbour.
    return "".join(f"M{a:g} {b:g}h0" if new else f"L{a:g} {b:g}" for a, b, new in points)
