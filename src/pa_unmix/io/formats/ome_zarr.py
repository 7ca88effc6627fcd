"""OME-Zarr 0.4 and 0.5, and plain Zarr arrays."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc
from zarr.codecs import BloscCodec, BytesCodec

from pa_unmix.errors import InputError
from pa_unmix.io.formats.containers import Entry, container_scan
from pa_unmix.io.labels import in_our_unit, wavelengths_in
from pa_unmix.io.scan import Image, Scan, positions, with_unnamed
from pa_unmix.io.sources import Source, box
from pa_unmix.io.stored import channels_of, description_in, stored_scan
from pa_unmix.stack import DIMS

_METADATA = ("zarr.json", ".zattrs", ".zarray")


class ZarrArray(Source):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.array = _open(path)  # holds the path and the metadata, and no open file
        super().__init__(self.array.shape, self.array.dtype, self.array.chunks)

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        buffer = zarr.core.buffer.cpu.NDBuffer.from_numpy_array(out)
        self.array.get_basic_selection(box(start, out.shape), out=buffer)


class OurArray(ZarrArray):
    """As `write` stores it. Zarr would take a missing chunk as empty, and copy the others twice."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.codecs = list(map(type, self.array.metadata.codecs))
        if self.codecs not in ([BytesCodec], [BytesCodec, BloscCodec]):
            raise InputError("another program has stored it in another way. Open the original.")

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        spans = zip(box(start, out.shape), self.grain, strict=True)
        ranges = [range(s.start // size, (s.stop - 1) // size + 1) for s, size in spans]
        for index in itertools.product(*ranges):
            file = self.path / self.array.metadata.encode_chunk_key(index)
            if not file.exists():
                raise InputError("some of its chunks are missing. Copy the whole folder again.")
            stored = file.read_bytes()
            if BloscCodec in self.codecs:
                # Blosc trusts the length in its header, and would read past a truncated chunk.
                if int.from_bytes(stored[12:16], "little") != len(stored) or not stored:
                    raise InputError(f"its chunk {file.name} is truncated. Copy the folder again.")
                stored = Blosc().decode(stored)
            values: Any = np.frombuffer(stored, self.dtype).reshape(self.grain)
            corner = np.multiply(index, self.grain) - start
            part = out[tuple(map(slice, corner.clip(0), corner + self.grain))]
            part[...] = values[box((-corner).clip(0).tolist(), part.shape)]


def _open(path: Path) -> Any:
    version = 3 if (path / "zarr.json").exists() else 2
    opener = zarr.open_array if (path / ".zarray").exists() else zarr.open
    try:
        return opener(path, mode="r", zarr_format=version)  # type: ignore[arg-type]
    except FileNotFoundError:
        raise InputError(
            f"the Zarr metadata of {path.name} is missing. Copy the whole folder, "
            "with its hidden files."
        ) from None


def open_scan(path: Path) -> Scan:
    root = _open(path)
    files = [path, *(path / name for name in _METADATA if (path / name).exists())]
    if isinstance(root, zarr.Array):
        return container_scan("Zarr", files, {"image": _entry(path, root)})
    if ours := description_in(root.attrs):
        return stored_scan("OME-Zarr", files, ours, channels_of(_image(path, _ome(root), OurArray)))
    if "multiscales" in _ome(root):
        groups = {"image": (path, _ome(root))}
    else:  # bioformats2raw keeps each image in a group of its own
        groups = {name: (path / name, _ome(group)) for name, group in sorted(root.groups())}
    images: dict[str, Any] = {
        name: functools.partial(_image, *group)
        for name, group in groups.items()
        if "multiscales" in group[1]
    }
    if images:
        return Scan("OME-Zarr", files, images)
    arrays = [(name, array) for name, array in sorted(root.arrays()) if array.dtype.kind in "biufc"]
    return container_scan("Zarr", files, {name: _entry(path / name, a) for name, a in arrays})


def _ome(group: zarr.Group) -> dict[str, Any]:
    attrs: Any = group.attrs.asdict()
    return attrs.get("ome", attrs)


def _entry(path: Path, array: Any) -> Entry:
    attrs = array.attrs.asdict()
    dims = getattr(array.metadata, "dimension_names", None) or attrs.get("_ARRAY_DIMENSIONS", ())
    source = functools.partial(ZarrArray, path)
    return Entry(array.shape, source, array.dtype == bool, {**attrs, "dims": dims})


def _image(folder: Path, ome: dict[str, Any], kind: type[ZarrArray] = ZarrArray) -> Image:
    multiscale = ome["multiscales"][0]
    finest = multiscale["datasets"][0]
    if not (folder / finest["path"]).resolve().is_relative_to(folder.resolve()):
        raise InputError("its metadata points outside its own folder. Export it again.")
    source = kind(folder / finest["path"])
    axes = [{"name": a} if isinstance(a, str) else a for a in multiscale.get("axes", "tczyx")]
    dims = with_unnamed([_dim(axis) for axis in axes])
    step, first = np.ones(len(axes)), np.zeros(len(axes))
    for level in (finest, multiscale):
        for transform in level.get("coordinateTransformations") or []:
            step, first = step * transform.get("scale", 1), first * transform.get("scale", 1)
            first = first + transform.get("translation", 0)
    coords: dict[str, Any] = {}
    for dim, size, axis, scale, shift in zip(dims, source.shape, axes, step, first, strict=True):
        if dim in DIMS[1:] and (factor := in_our_unit(1, axis.get("unit"), dim)):
            coords[dim] = positions(size, scale * factor, shift * factor)
    labels = [str(channel.get("label")) for channel in ome.get("omero", {}).get("channels", [])]
    coords["wavelength"] = wavelengths_in(labels)
    return Image(source, dims, coords)


def _dim(axis: dict[str, Any]) -> str | None:
    name = str(axis["name"]).lower()
    kind = {"channel": "wavelength", "time": "t"}.get(axis.get("type", ""))
    return kind or ("wavelength" if name == "c" else name if name in DIMS else None)
