"""OME-TIFF, ImageJ TIFF and plain TIFF."""

import functools
import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, RESUNIT

from pa_unmix.errors import InputError
from pa_unmix.io.formats.picture import COLOUR_PREVIEW, LOSSY
from pa_unmix.io.labels import in_nm, in_our_unit, wavelengths_in
from pa_unmix.io.markup import parse_xml
from pa_unmix.io.scan import Image, Scan, positions, unnamed, with_unnamed
from pa_unmix.io.sources import Source, Strided, Taken, Transposed, box
from pa_unmix.io.stored import channels_of, description_in, stored_scan

_DIMS = {"C": "wavelength", "E": "wavelength", "T": "t", "Z": "z", "Y": "y", "X": "x"}
_SPARE_BYTES = 64
_TRUNCATED = "it is truncated, or a file of its set is missing: {}. Copy or export it again."


class Pages(Source):
    """Pages that are compressed or scattered. Each is found by its file and its offset."""

    def __init__(self, pages: Sequence[Any], shape: Sequence[int], dtype: np.dtype) -> None:
        super().__init__((len(pages), *shape), dtype, (1, *shape))
        self.places = [(page.parent.filehandle.path, page.offset) for page in pages]

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        wanted = zip(self.places[start[0] :][: len(out)], out, strict=True)
        for path, pages in itertools.groupby(wanted, key=lambda pair: pair[0][0]):
            with tifffile.TiffFile(path) as file:
                for (_, offset), view in pages:
                    file.filehandle.seek(offset)
                    values = tifffile.TiffPage(file, 0).asarray(maxworkers=1)
                    view[...] = values.reshape(self.shape[1:])[box(start[1:], view.shape)]


def open_scan(path: Path) -> Scan:
    with tifffile.TiffFile(path) as file:
        first = file.pages.first
        described = parse_xml(first.description).findall("{*}Image") if file.is_ome else []
        kind = "OME-TIFF" if file.is_ome else "ImageJ TIFF" if file.is_imagej else "TIFF"
        if refusal := _refusal(file):
            return Scan(kind, [path], no_images=refusal)
        files = {path: None}
        if image := _in_one_piece(path, file, described):
            images = {"image": image}
        else:
            images = {}
            for number, series in enumerate(_series(file)):
                image = _image(path, file, series, files)
                if series.kind == "ome" and len(described) == len(file.series):
                    image = _with_ome(image, described[number])
                images[f"series {number}"] = image
    if described and (ours := description_in(described[0].findtext("{*}Description"))):
        return stored_scan(kind, [path], ours, channels_of(next(iter(images.values()))))
    makers = {name: functools.partial(images.__getitem__, name) for name in images}
    return Scan(kind, list(files), makers)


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


def _in_one_piece(path: Path, file: tifffile.TiffFile, described: list[Element]) -> Image | None:
    """The usual layout, recognised without visiting every page as tifffile's series do."""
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
        shape, axes = stated["shape"], stated.get("axes", "")
    else:
        return None
    if first.dtype is None or not first.is_final or first.shape != tuple(shape[-2:]):
        return None
    start, count = first.dataoffsets[0], math.prod(shape[:-2])
    try:
        second, third = file.pages[1], file.pages[2]
    except IndexError:
        return None
    # All pixels follow the first page's. Then come the other pages' tags, and no further series.
    follows = second.dataoffsets[0] == start + first.nbytes
    rest = file.filehandle.size - second.offset - (count - 1) * (third.offset - second.offset)
    if not follows or second.offset < start + count * first.nbytes:
        return None
    if rest > _SPARE_BYTES and not described:
        return None
    source = Strided(path, start, shape, first.dtype.newbyteorder(file.byteorder))
    image = Image(source, with_unnamed([_DIMS.get(axis) for axis in axes or "?" * len(shape)]))
    return _with_ome(image, described[0]) if described else _with_resolution(image, first)


def _series(file: tifffile.TiffFile) -> list[Any]:
    """tifffile makes the best of a truncated file, which would lose frames unnoticed."""
    series = file.series
    if series[0].kind == "generic" and (file.is_imagej or file.is_shaped or file.is_ome):
        raise InputError(_TRUNCATED.format("its pages do not match its description"))
    if series[0].kind in ("generic", "uniform"):
        file.filehandle.seek(file.pages.next_page_offset or 0)
        if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
            raise InputError(_TRUNCATED.format(f"it breaks off after page {len(file.pages)}"))
    alike = {(one.shape, one.dtype, len(one)) for one in series}
    if series[0].kind == "shaped" and len(series) > 1 and len(alike) == 1 == len(series[0]):
        pages = [one.pages[0] for one in series]  # written page by page
        shape, axes = (len(pages), *series[0].shape), "I" + series[0].axes
        return [tifffile.TiffPageSeries(pages, shape, series[0].dtype, axes, kind="generic")]
    return series


def _image(path: Path, file: tifffile.TiffFile, series: Any, files: dict[Path, None]) -> Image:
    image = Image(
        _source(path, file, series, files), with_unnamed([_DIMS.get(a) for a in series.axes])
    )
    if series.kind == "imagej":
        return _with_imagej(image, file)
    if series.kind == "shaped" and '"axes"' not in series.keyframe.description:
        return replace(image, dims=unnamed(series.ndim))  # any array, in any order
    return _with_resolution(image, series.keyframe)


def _with_resolution(image: Image, page: Any) -> Image:
    in_cm = page.resolutionunit == RESUNIT.CENTIMETER  # dots per inch are for printers
    return replace(image, coords=_resolution(image, page, "cm" if in_cm else None))


def _source(path: Path, file: tifffile.TiffFile, series: Any, files: dict[Path, None]) -> Source:
    key = series.keyframe
    dtype = series.dtype.newbyteorder(file.byteorder)
    if not series.is_multifile and series.dataoffset is not None:
        return Strided(path, series.dataoffset, series.shape, dtype)
    pages = list(series)
    if None in pages or len(pages) * key.size != series.size:
        raise InputError(_TRUNCATED.format("some of its pages are not there"))
    for page in pages:
        files[Path(page.parent.filehandle.path)] = None
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > (
            page.parent.filehandle.size
        ):
            raise InputError(_TRUNCATED.format("a page ends after the file does"))
    if key.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise InputError(f"its compression ({key.compression!r}) is not read. Save it without.")
    outer = next(n for n in range(series.ndim + 1) if math.prod(series.shape[n:]) == key.size)
    inner = series.shape[outer:]
    offsets = np.array([page.dataoffsets[0] for page in pages])
    steps = np.unique(np.diff(offsets)) if len(pages) > 1 else [key.nbytes]
    source: Source
    if key.is_final and not series.is_multifile and len(steps) == 1 and steps[0] > 0:
        one = Strided(path, offsets[0], inner, dtype)
        source = Strided(path, offsets[0], (len(pages), *inner), dtype, (steps[0], *one.strides))
    else:
        source = Pages(pages, inner, series.dtype)
    if outer == 0:
        return Transposed(source, range(1, source.ndim))
    return Taken(source, np.arange(len(pages)).reshape(series.shape[:outer]))


def _resolution(image: Image, page: Any, unit: str | None) -> dict[str, Any]:
    coords = {}
    for dim, tag in (("x", "XResolution"), ("y", "YResolution")):
        pixels, length = page.tags.valueof(tag, (0, 1))
        if pixels and dim in image.dims:
            coords[dim] = positions(image.sizes[dim], in_our_unit(length / pixels, unit))
    return coords


def _with_imagej(image: Image, file: tifffile.TiffFile) -> Image:
    meta, sizes = file.imagej_metadata or {}, image.sizes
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
