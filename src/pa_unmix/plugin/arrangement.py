"""Wavelength goes first and ascends in a scan's layer, as napari lines layers up from the right."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from napari.components import ViewerModel
from napari.layers import Image

from pa_unmix.plugin.appearance import grey_limits, placement
from pa_unmix.plugin.source import Source
from pa_unmix.plugin.tags import retag, tag_of


class Arrangement:
    """The order in which a layer shows the axes and bands of its source."""

    def __init__(self, viewer: ViewerModel, layer: Image, source: Source) -> None:
        self._viewer, self._layer = viewer, layer
        same = source.image.shape == np.shape(layer.data) and not source.files
        shown = same or source.image.data is layer.data or layer.multiscale
        self._axes = list(range(source.image.ndim)) if shown else []
        self._bands: list[int] = []  # none while they are as stored

    def show(self, stack: xr.DataArray, names: Sequence[str], wavelengths: Sequence[float]) -> bool:
        """Make the layer show the stack that the source gives with these axes and wavelengths.

        Returns whether it took other pixels for that.
        """
        layer = self._layer
        axes = [names.index(str(dim)) for dim in stack.dims if dim in names]
        bands = np.argsort(np.array(wavelengths)).tolist()
        as_shown = axes == self._axes and bands == (self._bands or sorted(bands))
        if replaced := not as_shown or layer.rgb or layer.data.shape != stack.shape:
            self._replace_pixels(stack, axes, bands)
        layer.axis_labels = stack.dims
        # napari puts an xarray's bands in nm: evenly spaced, and with every length in nm too.
        if (layer.scale[0], layer.translate[0], str(layer.units[0])) != (1, 0, "pixel"):
            layer.units = ("pixel", *layer.units[1:])
            layer.scale, layer.translate = (1, *layer.scale[1:]), (0, *layer.translate[1:])
            self._viewer.reset_view()
        self._axes, self._bands = axes, bands
        return replaced

    def _replace_pixels(self, stack: xr.DataArray, axes: list[int], bands: list[int]) -> None:
        layer, shown, place = self._layer, self._axes, placement(stack)
        same_axes = len(axes) == stack.ndim and sorted(axes) == sorted(shown)
        if same_axes and (axes == shown or "y" not in stack.indexes):  # each keeps its own scale
            for key in ("scale", "translate", "units"):
                own = [*getattr(layer, key), place[key][0]]  # a colour axis has none
                place[key][1:] = [own[shown.index(axis)] for axis in axes[1:]]
        was_colour, layer.rgb = layer.rgb, False
        if layer.multiscale:
            turn = [shown.index(axis) for axis in axes]
            before = np.argsort(self._bands or sorted(bands))
            levels = (xr.DataArray(level).chunk().data.transpose(turn) for level in layer.data)
            layer.data = [level[before[bands]] for level in levels]
        else:
            layer.data = stack.data
        for key, value in place.items():
            setattr(layer, key, value)
        if tag_of(layer):
            retag(layer, image=stack)
        if was_colour or axes != shown:
            layer.contrast_limits = grey_limits(stack)
            self._viewer.reset_view()
