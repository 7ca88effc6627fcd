"""One scan in the viewer: its stack, its recipe and notes, and the layers that belong to it."""

import dataclasses
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from napari.components import ViewerModel
from napari.layers import Image, Layer

from pa_unmix import io
from pa_unmix.errors import InputError
from pa_unmix.plugin.appearance import placement
from pa_unmix.plugin.arrangement import Arrangement
from pa_unmix.plugin.frame_cache import Frame
from pa_unmix.plugin.inputs import Inputs
from pa_unmix.plugin.source import Source, pixel_size
from pa_unmix.plugin.styles import Picture
from pa_unmix.plugin.tags import KEY, REGIONS, STACK, ULTRASOUND, Tag, retag, tag_of
from pa_unmix.stack import spacing, with_pixel_size
from pa_unmix.workflow.extraction import Extraction
from pa_unmix.workflow.notes import Notes
from pa_unmix.workflow.recipe import Recipe, StackSettings

if TYPE_CHECKING:
    from pa_unmix.plugin.results import Result


class OpenScan:
    """An Image layer taken as a scan. Until its description is whole, `problem` says why not."""

    def __init__(self, viewer: ViewerModel, layer: Image, recipe: Recipe) -> None:
        tag = tag_of(layer)
        self.viewer, self.layer = viewer, layer
        self.id = tag.scan if tag and tag.role == STACK else uuid.uuid4().hex
        self.recipe = (tag and tag.recipe) or recipe
        self.notes = Notes(crop=tag.crop if tag else None)
        self.result: Result | None = None
        self.extraction: Extraction | None = None  # how its extracted spectra were found
        self.revision = 0  # of the stack and the drawings on it
        self.problem = ""
        self._stack: xr.DataArray | None = None
        self._memory: dict[str, Any] = {}
        self.arranging = False  # true while we, and not the user, change the layer
        self.adopt(Source.of(layer))

    def adopt(self, source: Source) -> None:
        """Start again from these pixels."""
        self.source = source
        self.wavelengths: Sequence[float] | None = source.wavelengths
        self.chosen_axes: tuple[str, ...] | None = None
        self._arrangement = Arrangement(self.viewer, self.layer, source)
        self._drawn_on: xr.DataArray | None = None  # the stack whose mm the notes are in
        self.describe()

    @property
    def name(self) -> str:
        return self.layer.name

    @property
    def path(self) -> Path | None:
        """The scan's file, beside which its notes are kept."""
        tag, opened = tag_of(self.layer), self.layer.source.path
        if tag and tag.files and tag.image is not None:
            return Path(tag.image.attrs.get("source", tag.files[0]))
        return Path(opened) if opened and io.can_read(opened) else None

    @property
    def ready(self) -> bool:
        return self._stack is not None

    @property
    def status(self) -> str:
        """How it stands, in a sentence."""
        if not self.ready:
            return self.problem
        return self.result.summary if self.result else "Ready: click Unmix."

    @property
    def stack(self) -> xr.DataArray:
        if self._stack is None:
            raise InputError(self.problem)
        return self._stack

    @property
    def ultrasound(self) -> xr.DataArray | None:
        layer = self.find(ULTRASOUND)
        return layer and layer.metadata[KEY].image

    @property
    def axes(self) -> tuple[str, ...]:
        """The names of the source's axes, in its own order."""
        return self.chosen_axes or self.source.axes(len(self.wavelengths or ()))

    @property
    def bands(self) -> Sequence[float]:
        """The wavelengths in use."""
        return self.recipe.bands or self.stack.indexes["wavelength"].tolist()

    @property
    def pixel_mm(self) -> tuple[float, ...] | None:
        """Along y and x, after z if that is known."""
        sizes = [spacing(self.stack, dim) for dim in "zyx"] if self.ready else []
        return tuple(size for size in sizes if size) if sizes and all(sizes[1:]) else None

    def describe(self) -> None:
        """Make the stack from the source and what the user has entered, and show it."""
        self._stack, self.problem = None, ""
        self._forget()
        try:
            stack = self.source.stack(self.wavelengths, self.axes)
        except InputError as error:
            self.problem = str(error)
            return
        with self._changing_the_layer():
            if self._arrangement.show(stack, self.axes, self.wavelengths or ()):
                self._reread_ultrasound(stack)
        sizes = pixel_size(self.layer, stack.dims)
        stated = [spacing(stack, dim) or np.nan for dim in sizes]
        if {"y", "x"} <= set(sizes) and not np.allclose(stated, list(sizes.values()), 1e-6, 0):
            stack = with_pixel_size(stack, list(sizes.values()))
        before = stack if self._drawn_on is None else self._drawn_on
        if any(spacing(before, dim) != spacing(stack, dim) for dim in "yx"):
            self.notes = self.notes.moved(before, stack)
        self._stack = self._drawn_on = stack
        self.align()

    def reject(self, problem: str) -> None:
        """Wavelengths that cannot be read must not leave the old ones in force."""
        self.wavelengths, self._stack, self.problem = None, None, problem

    def resize(self, pixel_mm: float | Sequence[float]) -> None:
        """Give the layer, and so the stack and all its layers, this pixel size."""
        place = placement(with_pixel_size(self.stack, pixel_mm))
        with self._changing_the_layer():
            self.layer.scale, self.layer.units = place["scale"], place["units"]
        self.describe()
        self.viewer.reset_view()

    def stack_settings(self) -> StackSettings:
        """What the file does not state, or states otherwise, as `pa_unmix.read` takes it."""
        image = self.source.image
        stated = [spacing(image, dim) or np.nan for dim in "zyx"[-len(self.pixel_mm or ()) :]]
        in_file = (
            self.source.files and self.pixel_mm and np.allclose(stated, self.pixel_mm, 1e-6, 0)
        )
        dataset = image.attrs.get("dataset") if self.source.files else None
        typed = self.wavelengths != self.source.wavelengths or not self.source.files
        return StackSettings(
            wavelengths=self.wavelengths if typed else None,
            dims=self.source.naming(self.axes) if self.path else None,
            pixel_mm=None if in_file else self.pixel_mm,
            dataset=dataset
            if dataset and dataset != io.contents(self.source.files).default
            else None,
        )

    def annotate(self, **changes: Any) -> None:
        """Change the scan's notes. Regions leave its maps as they are."""
        self.notes = dataclasses.replace(self.notes, **changes)
        if changes.keys() & {"mask", "surface", "crop"}:
            self._forget()

    def inputs(self) -> Inputs:
        stack, in_3d = self.stack, self.viewer.dims.ndisplay == 3
        return Inputs(
            stack, self.ultrasound, self.recipe, self.notes, self.frame(), in_3d, self._memory
        )

    def index_at(self, position: Sequence[float]) -> dict[str, int]:
        """The stack's indices at a world position. They may lie outside it."""
        point = np.round(self.layer.world_to_data(position)).astype(int).tolist()
        return dict(zip(map(str, self.stack.dims), point, strict=True))

    def frame(self) -> Frame:
        """The indices along ``t`` and ``z`` that the sliders show."""
        index, sizes = self.index_at(self.viewer.dims.point), self.stack.sizes
        return {dim: min(max(index[dim], 0), sizes[dim] - 1) for dim in "tz" if dim in index}

    def go_to(self, **indices: int) -> None:
        """Move sliders, as in ``go_to(t=3)``."""
        index = self.index_at(self.viewer.dims.point) | indices
        world = self.layer.data_to_world(list(index.values()))
        for axis, dim in enumerate(index, -len(index)):
            if dim in indices:
                self.viewer.dims.set_point(self.viewer.dims.ndim + axis, world[axis])

    def layers(self, prefix: str = "") -> dict[str, Any]:
        """The scan's layers by role, from the bottom up, or those whose role has this prefix."""
        tagged = ((tag_of(layer), layer) for layer in self.viewer.layers)
        own = ((tag.role, layer) for tag, layer in tagged if tag and tag.scan == self.id)
        return {role: layer for role, layer in own if role.startswith(prefix)}

    def find(self, role: str) -> Any:
        """The layer with this role, or ``None``."""
        return self.layers(role).get(role)

    def placement(self, ndim: int) -> dict[str, Any]:
        """The keywords that put a layer on the stack's last ``ndim`` axes, pixel on pixel."""
        layer = self.layer
        keys = ("axis_labels", "scale", "translate", "units")
        return {key: getattr(layer, key)[-ndim:] for key in keys} | {
            "rotate": layer.rotate[-ndim:, -ndim:],
            "affine": layer.affine.affine_matrix[-ndim - 1 :, -ndim - 1 :],
        }

    def align(self) -> None:
        """Make the layers that are on the stack's grid follow it."""
        for role, layer in self.layers().items():
            own_grid = role in (STACK, ULTRASOUND) or role.startswith(("stored/", "compare/"))
            if not own_grid and layer.ndim <= self.layer.ndim:
                for key, value in self.placement(layer.ndim).items():
                    current = layer.affine.affine_matrix if key == "affine" else getattr(layer, key)
                    if not np.array_equal(current, value):
                        setattr(layer, key, value)

    def add(self, role: str, kind: type[Layer], data: Any, *, name: str, **style: Any) -> Any:
        """A new layer on the scan's grid, in the place of any other with this role."""
        self.remove(role)
        tag = style.pop("tag", None) or Tag(self.id, role)
        if any(layer.name == name for layer in self.viewer.layers):
            name = f"{name} \N{MIDDLE DOT} {self.name}"
        style = self.placement(style.get("ndim") or data.ndim) | style
        layer = kind(data, name=name, metadata={KEY: tag}, **style)
        # Maps go under drawings, which would otherwise be hidden.
        drawings = [
            at for at, other in enumerate(self.viewer.layers) if not isinstance(other, Image)
        ]
        above = [at for at in drawings if at > self.viewer.layers.index(self.layer)]
        self.viewer.layers.insert(
            above[0] if above and kind is Image else len(self.viewer.layers), layer
        )
        return layer

    def put(self, role: str, picture: Picture, maps: xr.Dataset | None = None, **style: Any) -> Any:
        """Put a map in the layer with this role: a hidden new one, or one that keeps its looks."""
        tag = Tag(self.id, role, picture.look, picture.image, maps, limits=picture.limits)
        layer = self.find(role)
        if layer is None or layer.ndim != picture.data.ndim:
            style = picture.style() | {"visible": False} | style
            return self.add(role, Image, picture.data, name=picture.title, tag=tag, **style)
        ours, layer.data = layer.metadata[KEY].limits, picture.data
        layer.metadata[KEY] = tag
        if not np.allclose(layer.contrast_limits, ours, 1e-6, 0):
            retag(layer, limits=ours)
        elif picture.limits != ours:
            low, high = layer.contrast_limits_range
            layer.contrast_limits_range = min(low, picture.limits[0]), max(high, picture.limits[1])
            layer.contrast_limits = picture.limits
            layer.contrast_limits_range = picture.limits
        return layer

    def remove(self, role: str) -> None:
        if (layer := self.find(role)) is not None:
            self.viewer.layers.remove(layer)

    def regions(self) -> Any:
        """The Shapes or Labels layer of the regions that came with the scan, or ``None``."""
        return self.find(REGIONS)

    @contextmanager
    def _changing_the_layer(self) -> Iterator[None]:
        self.arranging = True
        try:
            yield
        finally:
            self.arranging = False

    def _forget(self) -> None:
        self._memory = {}
        self.revision += 1

    def _reread_ultrasound(self, stack: xr.DataArray) -> None:
        """Its frames depend on the dataset, and on how the wavelengths group the images."""
        if not self.source.files or (layer := self.find(ULTRASOUND)) is None:
            return
        bands, dataset = stack.indexes["wavelength"].values, self.source.image.attrs.get("dataset")
        image = io.read_ultrasound(self.source.files, dataset=dataset, wavelengths=bands)
        if image is not None:
            layer.data = image.data
            retag(layer, image=image)
            for key, value in placement(image).items():
                setattr(layer, key, value)
