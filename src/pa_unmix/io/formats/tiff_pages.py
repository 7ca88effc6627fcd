"""Where a TIFF file's pixels are. What they mean is in tiff.py."""

import itertools
import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from pa_unmix.errors import InputError
from pa_unmix.io.sources import Source, Strided, Taken, Transposed, box, packed_strides

TRUNCATED = "it is truncated, or a file of its set is missing: {}. Copy or export it again."
_SPARE_BYTES = 64


class Pages(Source):
    """Pages like ``key`` that are compressed or scattered, each at an offset in its file."""

    def __init__(self, key: Any, paths: Sequence[str], offsets: Sequence[int]) -> None:
        if key.compression not in tifffile.TIFF.DECOMPRESSORS:
            raise InputError(f"its compression ({key.compression!r}) is not read. Save it without.")
        super().__init__((len(offsets), *key.shape), key.dtype, (1, *key.shape))
        self.paths, self.offsets = paths, offsets

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        part = slice(start[0], start[0] + len(out))
        wanted = zip(self.paths[part], self.offsets[part], out, strict=True)
        inside = box(start[1:], out.shape[1:])
        for path, pages in itertools.groupby(wanted, key=lambda page: page[0]):
            with tifffile.TiffFile(path) as file:
                key = None
                for _, offset, view in pages:
                    key = key or _page_at(file, offset)
                    frame = tifffile.TiffFrame(file, 0, offset=offset, keyframe=key)
                    view[...] = frame.asarray(maxworkers=1).reshape(self.shape[1:])[inside]


def _page_at(file: tifffile.TiffFile, offset: int) -> tifffile.TiffPage:
    file.filehandle.seek(offset)
    return tifffile.TiffPage(file, 0)


def _is_cut_off(page: Any) -> bool:
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
    return max(ends) > page.parent.filehandle.size


def in_one_piece(file: tifffile.TiffFile, shape: Sequence[int], alone: bool) -> Source | None:
    """The usual layout: all pixels, and then the tags of all pages but the first.

    Unless the array is known to be ``alone`` in the file, nothing may follow those.
    """
    first, count = file.pages.first, math.prod(shape[:-2])
    if not first.is_final or count < 3:
        return None
    try:
        second, third = file.pages[1], file.pages[2]
    except IndexError:
        return None
    start = first.dataoffsets[0]
    rest = file.filehandle.size - second.offset - (count - 1) * (third.offset - second.offset)
    follows = second.dataoffsets[0] == start + first.nbytes
    if (
        follows
        and second.offset >= start + count * first.nbytes
        and (alone or rest <= _SPARE_BYTES)
    ):
        return _strided(first, shape, ())
    return None


def alike_pages(file: tifffile.TiffFile) -> Source | None:
    """All pages, if a sample of them is like the first. tifffile would read the tags of each."""
    first, offsets = file.pages.first, _chain(file)
    if len(offsets) < 2 or first.subifds:
        return None
    numbers = {*range(min(8, len(offsets))), len(offsets) // 2, len(offsets) - 1}
    sample = {number: _page_at(file, offsets[number]) for number in numbers}
    kinds = {(page.hash, page.shaped_description or "") for page in sample.values()}
    if not kinds <= {(first.hash, ""), (first.hash, first.shaped_description)}:
        return None
    if any(map(_is_cut_off, sample.values())):
        return None
    step = sample[1].dataoffsets[0] - first.dataoffsets[0]
    in_step = all(p.dataoffsets[0] == first.dataoffsets[0] + n * step for n, p in sample.items())
    if first.is_final and in_step and step > 0 and len(set(np.diff(offsets[1:]))) <= 1:
        return _strided(first, (len(offsets), *first.shape), (step,))
    return Pages(first, [file.filehandle.path] * len(offsets), offsets)


def _chain(file: tifffile.TiffFile) -> list[int]:
    """The offsets of the pages' tags. None at all if the chain breaks off or turns back."""
    layout, offsets = file.tiff, [file.pages.first.offset]
    count, link = struct.Struct(layout.tagnoformat), struct.Struct(layout.offsetformat)
    with Path(file.filehandle.path).open("rb", buffering=512) as stream:
        try:
            while True:
                stream.seek(offsets[-1])
                stream.seek(count.unpack(stream.read(count.size))[0] * layout.tagsize, 1)
                [following] = link.unpack(stream.read(link.size))
                if following <= offsets[-1]:
                    return [] if following else offsets
                offsets.append(following)
        except struct.error:
            return []


def _strided(first: Any, shape: Sequence[int], outer_strides: tuple[int, ...]) -> Source:
    """Uncompressed pages from ``first`` on."""
    dtype, path = first.dtype.newbyteorder(first.parent.byteorder), first.parent.filehandle.path
    strides = (*outer_strides, *packed_strides(shape[len(outer_strides) :], dtype.itemsize))
    return Strided(Path(path), first.dataoffsets[0], shape, dtype, strides)


def shaped(pages: Source, shape: Sequence[int]) -> Source:
    """Pages as the array that they make."""
    size = math.prod(pages.shape[1:])
    outer = next(n for n in range(len(shape) + 1) if math.prod(shape[n:]) == size)
    long = iter(axis for axis in range(1, pages.ndim) if pages.shape[axis] > 1)
    inner = [next(long) if length > 1 else None for length in shape[outer:]]
    if outer == 0:
        return Transposed(pages, inner)
    return Taken(Transposed(pages, [0, *inner]), np.arange(pages.shape[0]).reshape(shape[:outer]))


def all_series(file: tifffile.TiffFile) -> list[Any]:
    """tifffile makes the best of a truncated file, which would lose frames unnoticed."""
    series = file.series
    if series[0].kind == "generic" and (file.is_imagej or file.is_shaped or file.is_ome):
        raise InputError(TRUNCATED.format("its pages do not match its description"))
    if series[0].kind in ("generic", "uniform", "shaped"):
        file.filehandle.seek(file.pages.next_page_offset or 0)
        if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
            raise InputError(TRUNCATED.format(f"it breaks off after page {len(file.pages)}"))
    return series


def series_source(series: Any) -> tuple[Source, list[Path]]:
    """Any other layout, and the files that it is in."""
    key = series.keyframe
    if not series.is_multifile and series.dataoffset is not None:
        path, dtype = Path(key.parent.filehandle.path), key.dtype.newbyteorder(key.parent.byteorder)
        return Strided(path, series.dataoffset, series.shape, dtype), [path]
    pages = list(series)
    if None in pages or len(pages) * key.size != series.size:
        raise InputError(TRUNCATED.format("some of its pages are not there"))
    if any(map(_is_cut_off, pages)):
        raise InputError(TRUNCATED.format("a page ends after the file does"))
    paths = [page.parent.filehandle.path for page in pages]
    source = shaped(Pages(key, paths, [page.offset for page in pages]), series.shape)
    return source, list(map(Path, dict.fromkeys(paths)))
