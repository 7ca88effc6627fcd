"""NumPy's .npy and .npz. Nothing is ever unpickled."""

import functools
import struct
import zipfile
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from pa_unmix.errors import InputError
from pa_unmix.io.formats.containers import Entry, container_scan
from pa_unmix.io.scan import Image, Scan, unnamed
from pa_unmix.io.sources import Source, Strided, Whole, reversed_axes


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    length: int


def open_scan(path: Path) -> Scan:
    if path.suffix.lower() == ".npz":
        return _archive(path)
    with path.open("rb") as file:
        header = _header(file)
    if len(header.shape) < 2:
        raise InputError(f"it holds an array of shape {header.shape}, and no images.")
    image = Image(_in_place(path, 0, header), unnamed(len(header.shape)))
    return Scan("NumPy array", [path], {"image": lambda: image})


def _header(file: IO[bytes]) -> _Header:
    read = (
        npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    )
    return _Header(*read(file), file.tell())


def _in_place(path: Path, start: int, header: _Header) -> Source:
    shape = (header.shape[::-1] if header.fortran else header.shape) or (1,)
    source = Strided(path, start + header.length, shape, header.dtype)
    return reversed_axes(source) if header.fortran else source


def _archive(path: Path) -> Scan:
    entries = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if not member.filename.endswith(".npy"):
                continue
            with archive.open(member) as file:
                header = _header(file)
            if header.dtype.kind in "biufc":
                source = functools.partial(_member, path, member, header)
                entries[member.filename[:-4]] = Entry(header.shape, source, header.dtype == bool)
    return container_scan("NumPy archive", [path], entries)


def _member(path: Path, member: zipfile.ZipInfo, header: _Header) -> Source:
    claimed = header.length + np.prod(header.shape, dtype=float) * header.dtype.itemsize
    if claimed > member.file_size:
        raise InputError(
            f"the header of {member.filename} claims more data than there is. Save it again."
        )
    if member.compress_type != zipfile.ZIP_STORED:
        unpack = functools.partial(_unpack, path, member.filename)
        return Whole(unpack, header.shape or (1,), header.dtype, member.compress_size)
    with path.open("rb") as file:
        file.seek(member.header_offset + 26)  # the lengths of the name and of the extra field
        start = file.tell() + 4 + sum(struct.unpack("<HH", file.read(4)))
    return _in_place(path, start, header)


def _unpack(path: Path, name: str) -> np.ndarray:
    with np.load(path, allow_pickle=False) as archive:
        return archive[name]
