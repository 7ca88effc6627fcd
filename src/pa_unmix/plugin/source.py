"""What an Image layer says about its axes and wavelengths, whichever reader opened it."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
import xarray as xr
from napari.layers import Image

from pa_unmix import io
from pa_unmix.errors import InputError
from pa_unmix.frames import lazy_view
from pa_unmix.io.labels import in_our_unit, wavelengths_in
from pa_unmix.plugin.tags import tag_of
from pa_unmix.stack import DIMS, as_stack

_SPELLINGS = {dim: dim for dim in DIMS} | {"time": "t", "wavelengths": "wavelength"}
_SPELLINGS |= dict.fromkeys(("c", "channel", "band", "lambda"), "wavelength")


class Source(NamedTuple):
    """A layer's pixels as they came, with the axes that nobody has named called ``axis_0``...

    ``files`` are set where our own reader gives these pixels. They are then read again as the
    user describes them, exactly as ``pa-unmix run`` would.
    """

    image: xr.DataArray
    files: tuple[Path, ...] = ()

    @classmethod
    def of(cls, layer: Image) -> Self:
        data = layer.data[0] if layer.multiscale else layer.data
        if (tag := tag_of(layer)) and tag.image is not None and tag.image.shape == data.shape:
            same = tag.image.data is data
            return cls(tag.image.copy(deep=False, data=_sliceable(data)), tag.files if same else ())
        if (stated := _stated_in_file(layer, data)) is not None:
            return cls(stated, (Path(layer.source.path),))
        labelled = isinstance(data, xr.DataArray)
        labels = data.dims if labelled else [*layer.axis_labels, ""][: data.ndim]
        dims = [_SPELLINGS.get(str(label).lower(), "") for label in labels]
        dims = [d if d and dims.count(d) == 1 else f"axis_{at}" for at, d in enumerate(dims)]
        if labelled and "wavelength" in data.indexes and set(data.dims) <= set(DIMS):
            return cls(data)
        image = xr.DataArray(_sliceable(data.data if labelled else data), dims=dims)
        if (bands := layer.metadata.get("wavelengths")) is not None:
            image.attrs["wavelengths"] = bands
        return cls(image)

    @property
    def wavelengths(self) -> Sequence[float] | None:
        known = self.image.indexes.get("wavelength", self.image.attrs.get("wavelengths"))
        return None if known is None else np.ravel(known).tolist()

    @property
    def in_stored_order(self) -> bool:
        """Our reader may move the axes that it can name."""
        return not (self.files and set(self.image.dims) & set(DIMS))

    def axes(self, bands: int) -> tuple[str, ...]:
        """The axes' names, as far as their lengths leave one reading, and otherwise empty."""
        names = [str(dim) if dim in DIMS else "" for dim in self.image.dims]
        shape = self.image.shape
        if "wavelength" not in names and bands:
            outer = [at for at, name in enumerate(names) if name not in ("y", "x")]
            fitting = [at for at in outer if shape[at] == bands and not names[at]]
            fitting = fitting or [at for at in outer if shape[at] == bands]
            if len(fitting) == 1 or (len(shape) == 3 and fitting[:1] == [0]):
                names[fitting[0]] = "wavelength"
        return completed(names)

    def renamed(self, dims: Sequence[str] | Mapping[str, str]) -> tuple[str, ...]:
        """The axes' names, given the ``dims`` of `pa_unmix.read`."""
        own = list(map(str, self.image.dims))
        if isinstance(dims, Mapping) and set(dims) <= set(own):
            return tuple(dims.get(dim, dim if dim in DIMS else "") for dim in own)
        if isinstance(dims, Sequence) and len(dims) == len(own) and self.in_stored_order:
            return tuple(dims)
        if isinstance(dims, Sequence) and (len(own), len(dims)) == (3, 4) and self.files:
            return tuple(dims)  # a run of pages, which the reader cuts into sweeps
        raise InputError(
            f"The axes {', '.join(dims)} do not fit this scan, which has {', '.join(own)}. "
            "Name them under Stack."
        )

    def naming(self, axes: Sequence[str]) -> tuple[str, ...] | dict[str, str] | None:
        """The inverse of `renamed`, or ``None`` if the file says as much."""
        if self.in_stored_order or len(axes) > self.image.ndim:
            return tuple(axes)
        pairs = dict(zip(map(str, self.image.dims), axes, strict=True))
        return None if tuple(axes) == self.image.dims else pairs

    def stack(self, wavelengths: Sequence[float] | None, axes: Sequence[str]) -> xr.DataArray:
        """The stack, or an `InputError` that says what to enter."""
        shape = " x ".join(map(str, self.image.shape))
        if wavelengths is None:
            raise InputError("Type this scan's wavelengths under Stack, such as 700:900:20.")
        if self.files and "wavelength" in self.image.indexes and tuple(axes) == self.image.dims:
            return self._read(None if list(wavelengths) == self.wavelengths else wavelengths, None)
        if len(axes) > self.image.ndim:
            return self._read(wavelengths, axes)
        if len(wavelengths) not in self.image.shape:
            if self.files:  # some scanners store one long run of images, which the count divides
                return self._read(wavelengths, None)
            raise InputError(
                f"There are {len(wavelengths)} wavelengths, but the image is {shape}. "
                "Give one for each band."
            )
        if not all(axes) or not {"wavelength", "y", "x"} <= set(axes):
            raise InputError(f"Say under Stack which of the axes {shape} is which.")
        pairs = dict(zip(map(str, self.image.dims), axes, strict=True))
        if self.files:
            return self._read(wavelengths, pairs)
        if tuple(axes) == self.image.dims and list(wavelengths) == self.wavelengths:
            extra = {n: c.variable for n, c in self.image.coords.items() if n not in DIMS}
            if "wavelength" in self.image.indexes and extra:  # such as the pulse energy
                return self.image.sortby("wavelength")
        moved = [old for old, new in pairs.items() if old != new and old in self.image.coords]
        return as_stack(self.image.drop_vars(moved), np.array(wavelengths), dims=axes)

    def _read(self, wavelengths: Any, dims: Any) -> xr.DataArray:
        if wavelengths is None:
            return self.image
        dataset = self.image.attrs.get("dataset")
        return io.read(self.files, wavelengths=wavelengths, dims=dims, dataset=dataset)


def completed(names: Sequence[str]) -> tuple[str, ...]:
    """The empty names filled in, if the wavelength axis is known and leaves a usual order.

    The last two of more than three axes are on the screen as the image, so they are y and x.
    """
    if "wavelength" not in names or (len(names) > 3 and "wavelength" in names[-2:]):
        return tuple(names)
    spare = [dim for dim in ("x", "y", "t", "z") if dim not in names][: names.count("")]
    in_order = iter(sorted(spare, key=DIMS.index))
    return tuple(name or next(in_order, "") for name in names)


def pixel_size(layer: Image, dims: Sequence[Any]) -> dict[str, float]:
    """The layer's own steps in mm, along those of z, y and x for which it has a unit of length."""
    steps = zip(dims, layer.scale, layer.units, strict=True)
    sizes = {dim: in_our_unit(abs(step), unit) for dim, step, unit in steps if dim in DIMS[2:]}
    return {dim: size for dim, size in sizes.items() if size}


def joined(layers: Sequence[Image]) -> Image:
    """One lazy stack from a layer for each band. Wavelengths in their names are kept."""
    parts = [_sliceable(layer.data[0] if layer.multiscale else layer.data) for layer in layers]
    if len(parts) < 2 or len({part.shape for part in parts}) > 1 or layers[0].rgb:
        raise InputError("Select two or more grey layers of one size in the list, one per band.")
    first, bands = layers[0], wavelengths_in([layer.name for layer in layers])
    return Image(
        da.stack([p if isinstance(p, da.Array) else lazy_view(p, _planes(p)) for p in parts]),
        name="stack",
        rgb=False,
        contrast_limits=first.contrast_limits,
        metadata={} if bands is None else {"wavelengths": bands.tolist()},
        axis_labels=("wavelength", *first.axis_labels),
        scale=(1, *first.scale),
        translate=(0, *first.translate),
        units=("pixel", *first.units),
    )


def _sliceable(data: Any) -> Any:
    """NumPy or Dask. Anything else, such as a Zarr array, stays where it is until it is sliced."""
    if isinstance(data, xr.DataArray):
        return data.data
    if isinstance(data, np.ndarray | da.Array):
        return data
    return lazy_view(data, getattr(data, "chunks", None) or _planes(data))


def _planes(data: Any) -> tuple[int, ...]:
    return (*[1] * (data.ndim - 2), -1, -1)


def _stated_in_file(layer: Image, data: Any) -> xr.DataArray | None:
    """The layer's file as we read it, if that tells more and the pixels are still the same."""
    if not layer.source.path or layer.source.parent or not io.can_read(layer.source.path):
        return None
    with contextlib.suppress(InputError):
        image = io.read_image(layer.source.path)
        if image.indexes and image.size == math.prod(data.shape) and image.ndim > 2:
            plane = np.asarray(data[(0,) * (data.ndim - 2)])
            frame = np.asarray(image.data[:, *[0] * (image.ndim - 3)])
            if any(np.array_equal(plane, band, equal_nan=True) for band in frame):
                return image
    return None
