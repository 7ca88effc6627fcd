"""Maps over grey anatomy as plain pictures: a cohort needs hundreds, and figures are slow."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
import xarray as xr
from PIL import Image, ImageDraw, ImageFont

from pa_unmix.plots.colours import display_limits
from pa_unmix.plots.panels import Panel, scale_bar_mm
from pa_unmix.stack import spacing

_ANATOMY_BRIGHTNESS = 0.7  # leaves the colours room
_SIDE, _GAP, _LINE, _BAR = 340, 12, 24, 10  # pixels of an overview


class Canvas:
    """A frame's anatomy and the edges of its regions, in square pixels, to lay maps on.

    ``edges`` is an integer image on the grid of the maps: a line is drawn where it changes.
    """

    def __init__(self, anatomy: xr.DataArray, edges: xr.DataArray, side: int) -> None:
        lengths = np.array([edges.sizes[d] * abs(spacing(edges, d) or 1) for d in "yx"])
        shape = np.maximum(side * lengths / lengths.max(), side / 8).round().astype(int)
        self._places = {}
        for dim, size, length in zip("yx", shape, lengths, strict=True):
            middle = edges[dim].values[[0, -1]].mean()
            along = ((np.arange(size) + 0.5) / size - 0.5) * length
            self._places[dim] = middle + along * np.sign(spacing(edges, dim) or 1)
        self._width_mm = lengths[1] if spacing(edges, "x") else None
        low, high = display_limits(anatomy.values, from_zero=False)
        grey = np.nan_to_num((self._sample(anatomy) - low) / (high - low)).clip(0, 1)
        self._grey = Image.fromarray((grey * 255 * _ANATOMY_BRIGHTNESS).astype(np.uint8))
        regions = self._sample(edges)
        lines = np.diff(regions, axis=0, prepend=regions[:1]) != 0
        lines |= np.diff(regions, axis=1, prepend=regions[:, :1]) != 0
        self._lines = Image.fromarray(lines)

    def _sample(self, image: xr.DataArray) -> np.ndarray:
        """The nearest pixels, and NaN beyond the image."""
        values = np.pad(image.values.astype(np.float32), 1, constant_values=np.nan)
        for axis, (dim, places) in enumerate(self._places.items()):
            first = image.indexes[dim][0] if dim in image.indexes else 0
            nearest = np.floor((places - first) / (spacing(image, dim) or 1) + 1.5).astype(int)
            values = values.take(nearest, axis, mode="clip")
        return values

    def draw(self, panel: Panel) -> Image.Image:
        low, high = panel.limits
        levels = ((self._sample(panel.image) - low) * (254 / (high - low))).clip(0, 254)
        colours = Image.fromarray(np.nan_to_num(levels.round(), nan=255).astype(np.uint8))
        palette = panel.colourmap(np.linspace(0, 1, 255)) * [1, 1, 1, panel.opacity]
        colours.putpalette((palette * 255).astype(np.uint8).tobytes() + bytes(4), "RGBA")
        over = colours.convert("RGBA")
        picture = self._grey.convert("RGB")
        picture.paste(over, mask=over)
        picture.paste("white", mask=self._lines)
        if self._width_mm:
            length = scale_bar_mm(self._width_mm)
            right, bottom = picture.width - 8, picture.height - 8
            left = right - length / self._width_mm * picture.width
            pen = ImageDraw.Draw(picture)
            pen.rectangle((left, bottom - 2, right, bottom), "white")
            pen.text((right, bottom - 6), f"{length:g} mm", "white", _font(11), "rs")
        return picture


def colour_bar(panel: Panel, width: int, height: int) -> Image.Image:
    """The panel's colours from its lower to its upper limit, as they look over black."""
    colours = panel.colourmap(np.linspace(0, 1, width))[None]
    opaque = (colours[..., :3] * colours[..., 3:] * panel.opacity * 255).astype(np.uint8)
    return Image.fromarray(opaque).resize((width, height))


def overview(
    panels: Sequence[Panel], anatomy: xr.DataArray, edges: xr.DataArray, title: str
) -> Image.Image:
    """All panels on one sheet, each with its title and colour bar."""
    canvas = Canvas(anatomy, edges, _SIDE)
    pictures = [canvas.draw(panel) for panel in panels]
    columns = len(panels) if len(panels) < 4 else math.ceil(math.sqrt(len(panels)))
    width, height = max(pictures[0].width, _SIDE // 2), pictures[0].height
    across, down = width + _GAP, height + 2 * _LINE + _BAR + _GAP
    rows = math.ceil(len(panels) / columns)
    sheet = Image.new("RGB", (columns * across + _GAP, rows * down + _LINE + _GAP), "white")
    pen = ImageDraw.Draw(sheet)
    pen.text((_GAP, _LINE), _one_line(title), "black", _font(16), "ls")
    for position, (panel, picture) in enumerate(zip(panels, pictures, strict=True)):
        left = _GAP + position % columns * across
        top = 2 * _LINE + _GAP // 2 + position // columns * down
        pen.text((left, top - 6), _one_line(panel.title), "black", _font(14), "ls")
        sheet.paste(picture, (left, top))
        sheet.paste(colour_bar(panel, width, _BAR), (left, top + height + 4))
        for limit, x, anchor in zip(panel.limits, (left, left + width), ("la", "ra"), strict=True):
            pen.text((x, top + height + _BAR + 6), f"{limit:.4g}", "black", _font(12), anchor)
    return sheet


def _one_line(text: str) -> str:
    return " ".join(text.split())[:200]


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
