"""Reading a scan of any format, and what is stored with it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pa_unmix.errors import InputError
from pa_unmix.io.axes import Dims, as_far_as_known, as_stack_image
from pa_unmix.io.lazy import to_array, to_dataset
from pa_unmix.io.opening import opened
from pa_unmix.io.paths import Paths, as_paths, locate, name_of, naming
from pa_unmix.io.scan import Image, Scan
from pa_unmix.stack import check_stack, check_wavelengths, note_reordering, with_pixel_size

if TYPE_CHECKING:
    from pa_unmix.outline import Outline


def read(
    path: Paths,
    *,
    wavelengths: ArrayLike | str | None = None,
    dims: Dims | None = None,
    pixel_mm: float | Sequence[float] | None = None,
    dataset: str | None = None,
    lazy: bool = True,
) -> xr.DataArray:
    """Open a scan as a lazy stack. If the file leaves something out, the error says what to give.

    Parameters
    ----------
    path
        A file, any of a scan's sibling files, a scan's folder, or a folder or list of images
        with one for each wavelength.
    wavelengths
        In nm and in the stored order: numbers, or text such as ``"700:900:20"``. They replace
        the file's own.
    dims
        The axes in the file's order, such as ``"y,x,wavelength,t"``, or a mapping from the names
        that `read_image` gives, such as ``{"axis_0": "wavelength"}``.
    pixel_mm
        One size for ``y`` and ``x``, or ``(y, x)``, or ``(z, y, x)``. It replaces the file's own.
    dataset
        One of `datasets`, where the file holds several arrays or reconstructions.
    lazy
        ``False`` reads the whole scan into a NumPy array now. That takes about half the time and
        memory of computing the lazy stack.
    """
    bands = None if wavelengths is None else check_wavelengths(wavelengths)
    with opened(path) as scan:
        name = scan.choose(dataset)
        image = as_stack_image(scan.images[name](), bands, dims)
        if pixel_mm is not None:
            image = replace(image, pixel_mm=pixel_mm)
        stack = check_stack(_labelled(image, scan, path, name, lazy))
    note_reordering(stack, bands)
    return stack


def read_image(path: Paths, *, dataset: str | None = None) -> xr.DataArray:
    """Open a scan without demanding wavelengths, axes or a choice of dataset.

    The result is the stack if the file states enough. Otherwise the axes that are not known are
    called ``axis_0``, ``axis_1`` and so on, after their place in the file, and wavelengths whose
    axis is not known are in ``attrs["wavelengths"]``.
    """
    with opened(path) as scan:
        name = scan.choose(scan.shown(dataset))
        image = scan.images[name]()
        array = _labelled(as_far_as_known(image), scan, path, name)
        if "wavelength" not in array.indexes and image.coords.get("wavelength") is not None:
            array.attrs["wavelengths"] = np.asarray(image.coords["wavelength"]).tolist()
        return array


def read_labels(path: Paths) -> np.ndarray:
    """A label image. Unlike a scan, it may be a picture with a palette."""
    kind, files = locate(path)
    if kind == "picture":
        from pa_unmix.io.formats.picture import palette_indices

        with naming(files[0]):
            if (indices := palette_indices(files[0])) is not None:
                return indices
    return read_image(path).values


def read_ultrasound(
    path: Paths, *, dataset: str | None = None, wavelengths: ArrayLike | str | None = None
) -> xr.DataArray | None:
    """The scan's ultrasound, lazily: one image for each frame of the stack, on its own grid.

    Give the same ``dataset`` and ``wavelengths`` as to `read`, since they decide the frames.
    """
    bands = None if wavelengths is None else check_wavelengths(wavelengths)
    with opened(path) as scan:
        name = scan.shown(dataset)
        image = scan.ultrasound(name, bands) if scan.ultrasound else None
        if image is None:
            return None
        return to_array(image, scan.files, "ultrasound", name).rename("ultrasound")


def read_outlines(path: Paths, *, dataset: str | None = None) -> "list[Outline]":
    """The regions that are stored with the scan, in the mm that the file gives the stack."""
    with opened(path) as scan:
        if scan.outlines is None:
            return []
        name = scan.shown(dataset)
        # Without a field of view, their mm would be taken for pixels.
        unplaced = name is not None and scan.images[name]().coords.get("y") is None
        return [] if unplaced else scan.outlines(name)


def read_maps(path: Paths, *, dataset: str | None = None) -> xr.Dataset:
    """Open, lazily, a result that `write` stored, or the maps that another program stored."""
    with opened(path) as scan:
        if scan.maps is None:
            raise InputError(f"{scan.no_maps} Open a scan with read, and unmix it.")
        return to_dataset(scan.maps(dataset), scan.files, dataset)


def _labelled(
    image: Image, scan: Scan, path: Paths, dataset: str, lazy: bool = True
) -> xr.DataArray:
    bands = image.coords.get("wavelength")
    order = None if bands is None else np.asarray(bands).tolist()
    array = to_array(image, scan.files, dataset, image.dims, order, lazy=lazy)
    if image.pixel_mm is not None and "y" in array.dims:
        array = with_pixel_size(array, image.pixel_mm)
    paths = as_paths(path)
    array.name = name_of(scan.named_after)
    array.attrs["source"] = str(
        paths[0].parent if len(scan.named_after) > 1 < len(paths) else paths[0]
    )
    array.attrs.pop("dataset", None)  # a stored stack still names that of its own source
    if len(scan.images) > 1:
        array.attrs["dataset"] = dataset
    return array
