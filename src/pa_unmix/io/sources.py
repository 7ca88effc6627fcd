"""Arrays that stay in their files until a box of them is asked for.

A source holds paths and numbers, never an open file or a memory map. So it pickles, travels to a
cluster's workers, and costs no memory between reads.
"""

import itertools
import math
import operator
import threading
from collections.abc import Callable, Iterable, Sequence
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pa_unmix.errors import InputError

MAX_UNPACKED_BYTES = 8 * 2**30  # of an array that can only be read whole
MAX_AXIS = 2**24  # coordinates are made before it is known which axis counts what
_BEST_DEFLATE_RATIO = 1032
_SLAB_BYTES = 2**20  # rearranged while it is still in the cache
_SEEK_BYTES = 2**15  # over a shorter stride, reading on is quicker than seeking
_PAGE_BYTES = 2**12


class Source:
    """``grain`` is the box that the file stores as one piece, and that is best read as one."""

    def __init__(
        self, shape: Iterable[int], dtype: DTypeLike, grain: Iterable[int] | None = None
    ) -> None:
        self.shape = tuple(map(int, shape))
        self.ndim = len(self.shape)
        self.dtype = np.dtype(dtype).newbyteorder("=")
        self.grain = tuple(map(int, grain or (1,) * len(self.shape)))
        if self.dtype.kind not in "biuf":
            raise InputError(f"it holds {self.dtype} values. Save the images as real numbers.")
        if min(self.shape, default=1) < 1:
            raise InputError(f"it holds no pixels: the shape is {self.shape}. Export it again.")
        if max(self.shape, default=1) > MAX_AXIS:
            raise InputError(
                f"its shape is {self.shape}, and the limit for one axis is {MAX_AXIS:,}. "
                "Export it again, or a part of it."
            )

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        """Read the box of the shape of ``out`` that begins at ``start``. ``out`` is any view."""
        raise NotImplementedError

    def load(self) -> np.ndarray:
        out = np.empty(self.shape, self.dtype)
        self.fill(out, (0,) * out.ndim)
        return out


def box(start: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(first, first + size) for first, size in zip(start, shape, strict=True))


def packed_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(map(int, shape[axis + 1 :])) for axis in range(len(shape)))


class Strided(Source):
    """Uncompressed values at regular places in a file. The default strides are those of C order."""

    def __init__(
        self,
        path: Path,
        offset: int,
        shape: Sequence[int],
        dtype: DTypeLike,
        strides: Sequence[int] | None = None,
    ) -> None:
        self.path, self.offset, self.stored = path, int(offset), np.dtype(dtype)
        self.strides = tuple(map(int, strides or packed_strides(shape, self.stored.itemsize)))
        super().__init__(shape, dtype, [max(1, _PAGE_BYTES // max(1, s)) for s in self.strides])
        needed, size = self.offset + self._span(self.shape, self.strides), path.stat().st_size
        if needed > size or self.offset < 0:
            raise InputError(
                f"{path.name}: it is truncated, or its header is wrong. The header needs "
                f"{needed:,} bytes, and the file has {size:,}. Copy or export it again."
            )

    def _span(self, shape: Sequence[int], strides: Sequence[int]) -> int:
        return self.stored.itemsize + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        order = sorted(range(out.ndim), key=lambda axis: -self.strides[axis])
        offset = self.offset + sum(int(i) * s for i, s in zip(start, self.strides, strict=True))
        with FileIO(self.path) as file:
            self._read(file, out.transpose(order), offset, [self.strides[a] for a in order])

    def _read(self, file: FileIO, out: np.ndarray, offset: int, strides: list[int]) -> None:
        """In the largest pieces that can go straight into ``out``, or else through a slab."""
        piece, outer = out, 0
        while not (straight := self._as_stored(piece, strides[outer:])):
            if piece.ndim == 1 or (len(piece) > 1 and strides[outer] < _SEEK_BYTES):
                break
            piece, outer = piece[0], outer + 1
        step = len(piece) if straight else min(len(piece), max(1, _SLAB_BYTES // strides[outer]))
        if not straight:
            shape = (step, *piece.shape[1:])
            slab = np.empty(self._span(shape, strides[outer:]), np.uint8)
            values = np.ndarray(shape, self.stored, slab, strides=strides[outer:])
        for place in itertools.product(*map(range, out.shape[:outer]), range(0, len(piece), step)):
            part = out[place[:-1]][place[-1] : place[-1] + step]
            at = offset + sum(map(operator.mul, place, strides))
            if straight:
                read_into(file, at, part)
            else:
                read_into(file, at, slab[: len(slab) - (step - len(part)) * strides[outer]])
                _copy(part, values[: len(part)])

    def _as_stored(self, out: np.ndarray, strides: Sequence[int]) -> bool:
        unbroken = self._span(out.shape, strides) == out.nbytes
        return unbroken and out.flags.c_contiguous and out.dtype == self.stored


def _copy(out: np.ndarray, values: np.ndarray) -> None:
    """``out[...] = values``, quickly also where that transposes rows of a round length."""
    across = out.ndim > 1 and abs(out.strides[-1]) != out.itemsize
    if across and values.strides[-2] % 512 == 0:
        # Such rows all fall on the same few lines of the cache, unless they are padded.
        columns = values.shape[-1]
        padded = np.empty((*values.shape[:-1], columns + 64 // out.itemsize), out.dtype)
        padded[..., :columns] = values
        values = padded[..., :columns]
    out[...] = values


def read_into(file: FileIO, offset: int, out: np.ndarray) -> None:
    rest = out.reshape(-1).view(np.uint8).data
    file.seek(offset)
    while rest:
        if not (count := file.readinto(rest)):
            raise InputError("the file has become shorter since it was opened. Open it again.")
        rest = rest[count:]


class Whole(Source):
    """An array that can only be unpacked whole. That happens once, when it is first needed."""

    def __init__(
        self, unpack: Callable[[], np.ndarray], shape: Sequence[int], dtype: DTypeLike, packed: int
    ) -> None:
        super().__init__(shape, dtype)
        size = math.prod(self.shape) * self.dtype.itemsize
        # MATLAB stores small whole numbers of any type as single bytes.
        if math.prod(self.shape) > packed * _BEST_DEFLATE_RATIO:
            raise InputError(
                f"its header claims {size:,} bytes, more than a file of {packed:,} can hold. "
                "Copy or export it again."
            )
        if size > MAX_UNPACKED_BYTES:
            raise InputError(
                f"it unpacks to {size / 2**30:.0f} GB at once, and the limit is "
                f"{MAX_UNPACKED_BYTES // 2**30} GB. Save it uncompressed, or as HDF5 or OME-Zarr."
            )
        self.unpack = unpack
        self._array: np.ndarray | None = None
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_array": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        with self._lock:
            if self._array is None:
                self._array = self.unpack().reshape(self.shape)
        if self._array.dtype.kind == "c":
            raise InputError("it holds complex values. Save their magnitude or their real part.")
        out[...] = self._array[box(start, out.shape)]


def gzipped(
    path: Path,
    unpack: Callable[[], np.ndarray],
    shape: Sequence[int],
    dtype: DTypeLike,
    skipped: int = 0,
) -> Source:
    """A file that ends in a gzip stream, whose first ``skipped`` bytes are not the array's."""
    source = Whole(unpack, shape, dtype, path.stat().st_size)
    with path.open("rb") as file:
        file.seek(-4, 2)
        stated = int.from_bytes(file.read(), "little")
    if stated != (skipped + math.prod(source.shape) * source.dtype.itemsize) % 2**32:
        # It is truncated, or was packed in several parts. Only unpacking it tells which.
        source.fill(np.empty((1,) * len(shape), source.dtype), (0,) * len(shape))
    return source


class Transposed(Source):
    """The ``axes`` of a source. ``None`` adds an axis, and one that is left out is read at 0."""

    def __init__(self, source: Source, axes: Iterable[int | None]) -> None:
        self.source, self.axes = source, tuple(axes)
        shape, grain = (
            [1 if axis is None else sizes[axis] for axis in self.axes]
            for sizes in (source.shape, source.grain)
        )
        super().__init__(shape, source.dtype, grain)

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        kept = [axis for axis in self.axes if axis is not None]
        every = range(self.source.ndim)
        view = out[tuple(0 if axis is None else slice(None) for axis in self.axes)]
        view = view.transpose(np.argsort(kept))
        view = view[tuple(slice(None) if axis in kept else None for axis in every)]
        firsts = dict(zip(self.axes, start, strict=True))
        self.source.fill(view, [firsts.get(axis, 0) for axis in every])


def reversed_axes(source: Source) -> Source:
    return Transposed(source, reversed(range(source.ndim)))


class Taken(Source):
    """`numpy.take`: the axes of ``indices`` stand in the place of ``axis``."""

    def __init__(self, source: Source, indices: ArrayLike, axis: int = 0) -> None:
        self.source, self.axis, self.indices = source, axis, np.asarray(indices, dtype=np.int64)
        if self.indices.size and self.indices.max() >= source.shape[axis]:
            raise InputError(
                f"its header refers to image {self.indices.max() + 1:,}, but the data is "
                f"truncated after {source.shape[axis]:,}. Copy or export it again."
            )
        shape, grain = list(source.shape), list(source.grain)
        shape[axis : axis + 1] = self.indices.shape
        grain[axis:axis] = [1] * (self.indices.ndim - 1)
        super().__init__(shape, source.dtype, grain)

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        own = slice(self.axis, self.axis + self.indices.ndim)
        wanted = self.indices[box(start[own], out.shape[own])]
        self._gather(out, wanted, start[: own.start], start[own.stop :])

    def _gather(
        self, out: np.ndarray, wanted: np.ndarray, before: Sequence[int], after: Sequence[int]
    ) -> None:
        lead = (slice(None),) * self.axis
        low, high = int(wanted.min()), int(wanted.max())
        start = (*before, low, *after)
        if wanted.ndim == 1 and (np.diff(wanted) == 1).all():
            self.source.fill(out, start)
        elif wanted.ndim == 1 and (np.diff(wanted) == -1).all():
            self.source.fill(np.flip(out, self.axis), start)
        elif (
            (wanted.ndim == 1 or len(wanted) > 1)
            and high - low < 2 * wanted.size
            and (self.source.grain[self.axis] > 1 or out.nbytes < wanted.size * _SEEK_BYTES)
        ):  # one read and a copy is quicker than many small reads
            shape = list(out.shape)
            shape[self.axis : self.axis + wanted.ndim] = [high - low + 1]
            covering = np.empty(shape, self.dtype)
            self.source.fill(covering, start)
            out[...] = covering.take(wanted - low, self.axis)
        else:
            for position in range(len(wanted)):
                one = position if wanted.ndim > 1 else slice(position, position + 1)
                self._gather(out[*lead, one], wanted[one], before, after)


def flipped(source: Source, axis: int) -> Source:
    return Taken(source, np.arange(source.shape[axis])[::-1], axis)


class Stacked(Source):
    """`numpy.stack` of sources of one shape, along a new first axis."""

    def __init__(self, parts: Sequence[Source]) -> None:
        if len(shapes := {part.shape for part in parts}) > 1:
            raise InputError(
                f"its images differ in size: {' and '.join(map(str, sorted(shapes)[:2]))}. "
                "Open only those of one scan."
            )
        self.parts = list(parts)
        dtype = np.result_type(*{part.dtype for part in parts})
        super().__init__((len(parts), *parts[0].shape), dtype, (1, *parts[0].grain))

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        for position, view in enumerate(out, start[0]):
            self.parts[position].fill(view, start[1:])


class Scaled(Source):
    """Stored values times a slope plus an intercept, as floats. Both broadcast."""

    def __init__(self, source: Source, slope: ArrayLike, intercept: ArrayLike = 0.0) -> None:
        super().__init__(source.shape, np.result_type(source.dtype, np.float32), source.grain)
        np.broadcast_shapes(np.shape(slope), np.shape(intercept), self.shape)
        self.source, self.slope, self.intercept = source, slope, intercept

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        self.source.fill(out, start)
        out *= np.broadcast_to(self.slope, self.shape)[box(start, out.shape)]
        out += np.broadcast_to(self.intercept, self.shape)[box(start, out.shape)]


class Blanked(Source):
    """A source as floats, with NaN wherever none of the ``witnesses`` is positive."""

    def __init__(self, source: Source, *witnesses: Source) -> None:
        super().__init__(source.shape, np.result_type(source.dtype, np.float32), source.grain)
        self.source, self.witnesses = source, witnesses

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        blank = np.ones(out.shape, bool)
        for witness in self.witnesses:
            witness.fill(out, start)
            blank &= ~(out > 0)
        self.source.fill(out, start)
        out[blank] = np.nan
