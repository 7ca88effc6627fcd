"""OME-TIFF, ImageJ TIFF and plain TIFF."""

import functools
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, RESUNIT

from pa_unmix.errors import InputError
from pa_unmix.io.formats import tiff_pages
from pa_unmix.io.formats.picture import COLOUR_PREVIEW, LOSSY
from pa_unmix.io.labels import in_nm, in_our_unit, wavelengths_in
from pa_unmix.io.markup import parse_xml
from pa_unmix.io.scan import Image, Scan, positions, unnamed, with_unnamed
from pa_unmix.io.sources import Scaled
from pa_unmix.io.stored import channels_of, description_in, stored_scan

_DIMS = {"C": "wavelength", "E": "wavelength", "T": "t", "Z": "z", "Y": "y", "X": "x"}
_STRAIGHT_LINE, _UNCALIBRATED = 0, 20  # ImageJ's calibration functions


def open_scan(path: Path) -> Scan:
    with tifffile.TiffFile(path) as file:
        first = file.pages.first
        described = parse_xml(first.description).findall("{*}Image") if file.is_ome else []
        ours = description_in(described[0].findtext("{*}Description")) if described else None
        kind = "OME-TIFF" if file.is_ome else "ImageJ TIFF" if file.is_imagej else "TIFF"
        if refusal := _refusal(file):
            return Scan(kind, [path], no_images=refusal)
        files, images = [path], {}
        if image := _only_image(file, described):
            images["image"] = image
        else:
            for number, series in enumerate(tiff_pages.all_series(file)):
                source, paths = tiff_pages.series_source(series)
                image = _described(Image(source, _dims(series.axes)), file, series)
                if series.kind == "ome" and len(described) == len(file.series):
                    image = _with_ome(image, described[number])
                images[f"series {number}"] = image
                files += paths
    if ours:
        return stored_scan(kind, [path], ours, channels_of(next(iter(images.values()))))
    makers = {name: functools.partial(images.__getitem__, name) for name in images}
    return Scan(kind, list(dict.fromkeys(files)), makers)


def _dims(axes: str) -> tuple[str, ...]:
    return with_unnamed([_DIMS.get(axis) for axis in axes])


def _refusal(file: tifffile.TiffFile) -> str | None:
    page = file.pages.first
    # tifffile marks any array with 3 or 4 values along an axis as RGB, unless it is told not to.
    array = file.is_shaped and (
        page.dtype != np.uint8 or page.planarconfig == PLANARCONFIG.SEPARATE
    )
    if page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and not array:
        return COLOUR_PREVIEW
    if page.photometric == PHOTOMETRIC.PALETTE and not (file.is_imagej or file.is_ome):
        return COLOUR_PREVIEW
    return LOSSY if page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG) else None


def _only_image(file: tifffile.TiffFile, described: list[Element]) -> Image | None:
    """One array of all the pages, recognised without visiting each as tifffile's series do."""
    first = file.pages.first
    if len(described) == 1:
        pixels = _pixels(described[0])
        axes = pixels.attrib["DimensionOrder"][::-1]
        shape = [int(pixels.attrib[f"Size{axis}"]) for axis in axes]
        blocks = [
            (b.get("IFD", "0"), len(b), b.get("PlaneCount")) for b in pixels.findall("{*}TiffData")
        ]
        if blocks != [("0", 0, str(math.prod(shape[:3])))]:
            return None
    elif file.is_shaped and first.description.startswith("{"):
        stated = json.loads(first.description)
        shape, axes = stated["shape"], stated.get("axes") or "?" * len(stated["shape"])
    elif not (file.is_ome or file.is_imagej or file.is_shaped):
        shape, axes = list(first.shape), first.axes
    else:
        return None
    one_page = not described and math.prod(shape) == first.size
    if first.dtype is None or not (one_page or first.shape == tuple(shape[-2:])):
        return None
    if one_page or not (source := tiff_pages.in_one_piece(file, shape, alone=bool(described))):
        if (pages := tiff_pages.alike_pages(file)) is None:
            return None
        if one_page:  # the file was written page by page
            shape, axes = list(pages.shape), "I" + first.axes
        if math.prod(pages.shape) != math.prod(shape):
            return None
        source = tiff_pages.shaped(pages, shape)
    image = Image(source, _dims(axes))
    return _with_ome(image, described[0]) if described else _with_resolution(image, first)


def _described(image: Image, file: tifffile.TiffFile, series: Any) -> Image:
    if series.kind == "imagej":
        return _with_imagej(image, file)
    if series.kind == "shaped" and '"axes"' not in series.keyframe.description:
        return replace(image, dims=unnamed(series.ndim))  # any array, in any order
    return _with_resolution(image, series.keyframe)


def _with_resolution(image: Image, page: Any) -> Image:
    in_cm = page.resolutionunit == RESUNIT.CENTIMETER  # dots per inch are for printers
    return replace(image, coords=_resolution(image, page, "cm" if in_cm else None))


def _resolution(image: Image, page: Any, unit: str | None) -> dict[str, Any]:
    coords = {}
    for dim, tag in (("x", "XResolution"), ("y", "YResolution")):
        pixels, length = page.tags.valueof(tag, (0, 1))
        if pixels and dim in image.dims:
            coords[dim] = positions(image.sizes[dim], in_our_unit(length / pixels, unit))
    return coords


def _with_imagej(image: Image, file: tifffile.TiffFile) -> Image:
    meta, sizes = file.imagej_metadata or {}, image.sizes
    if meta.get("cf") == _STRAIGHT_LINE:  # which is also how ImageJ stores signed 16-bit values
        image = replace(image, source=Scaled(image.source, meta["c1"], meta["c0"]))
    elif meta.get("cf", _UNCALIBRATED) != _UNCALIBRATED:
        raise InputError(
            "ImageJ has calibrated it with a curve. Convert it to 32-bit, and save it."
        )
    coords = _resolution(image, file.pages.first, meta.get("unit"))
    z_step = in_our_unit(meta.get("spacing"), meta.get("zunit", meta.get("unit")))
    t_step = in_our_unit(meta.get("finterval"), meta.get("tunit", "s"), "t")
    coords |= {"z": positions(sizes.get("z", 1), z_step), "t": positions(sizes.get("t", 1), t_step)}
    outer = image.source.shape[:-2]
    stated = meta.get("Labels", [])
    labels = [one.partition("\n")[0] for one in ([stated] if isinstance(stated, str) else stated)]
    bands = wavelengths_in(labels)
    if bands is not None and len(bands) == math.prod(outer):
        # There is a label for each plane. The bands are along the one axis on which they change.
        table = bands.reshape(outer)
        changing = [axis for axis in range(len(outer)) if np.diff(table, axis=axis).any()]
        if len(changing) == 1 and "wavelength" not in np.delete(image.dims, changing):
            [axis] = changing
            coords["wavelength"] = np.moveaxis(table, axis, 0).reshape(outer[axis], -1)[:, 0]
            image = replace(image, dims=(*image.dims[:axis], "wavelength", *image.dims[axis + 1 :]))
    elif bands is not None and len(bands) == sizes.get("wavelength"):
        coords["wavelength"] = bands
    return replace(image, coords=coords)


def _pixels(described: Element) -> Element:
    [pixels] = described.findall("{*}Pixels")
    return pixels


def _with_ome(image: Image, described: Element) -> Image:
    pixels, sizes = _pixels(described), image.sizes
    coords = {}
    for dim in "tzyx":
        key = "TimeIncrement" if dim == "t" else f"PhysicalSize{dim.upper()}"
        unit = pixels.get(f"{key}Unit", "s" if dim == "t" else "um")
        coords[dim] = positions(sizes.get(dim, 1), in_our_unit(pixels.get(key), unit, dim))
    channels = pixels.findall("{*}Channel")
    stated = [channel.get("ExcitationWavelength") for channel in channels]
    if channels and all(stated) and len(set(stated)) == len(stated):
        bands = in_nm(stated, channels[0].get("ExcitationWavelengthUnit", "nm"))
    else:
        bands = wavelengths_in([channel.get("Name", "") for channel in channels])
    return replace(image, coords={**coords, "wavelength": bands})
