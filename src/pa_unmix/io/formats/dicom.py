"""DICOM Photoacoustic Image objects: one multi-frame file for each wavelength."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.filereader import read_partial
from pydicom.pixels import iter_pixels
from pydicom.pixels.utils import pixel_dtype

from pa_unmix.errors import InputError
from pa_unmix.io.formats.picture import COLOUR_PREVIEW, LOSSY
from pa_unmix.io.paths import format_of, is_dicom, naming, visible_files
from pa_unmix.io.scan import Field, Image, Maps, Scan, positions
from pa_unmix.io.sources import Scaled, Source, Stacked, Strided, Taken, box
from pa_unmix.io.sweeps import nearest, times
from pa_unmix.stack import DIMS

PHOTOACOUSTIC = "1.2.840.10008.5.1.4.1.1.6.3"
ULTRASOUND_VOLUME = "1.2.840.10008.5.1.4.1.1.6.2"
_RESULTS = {"110819": "so2", "38082009": "thb"}  # codes of what an image shows
_TIME, _POSITION = 0x0020930D, 0x00209301
_FUNCTIONAL_GROUPS = 0x52009229
_MAPPING = "RealWorldValueMappingSequence"


class Encoded(Source):
    """Frames that only pydicom can decode."""

    def __init__(self, path: Path, shape: Sequence[int], dtype: np.dtype) -> None:
        super().__init__(shape, dtype)
        self.path = path

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        frames = iter_pixels(self.path, indices=range(start[0], start[0] + len(out)))
        for view, frame in zip(out, frames, strict=True):
            view[...] = frame[box(start[1:], view.shape)]


class _File:
    """One file's frames, sorted to ``(t, z)``."""

    def __init__(self, path: Path) -> None:
        with naming(path):
            header = pydicom.dcmread(path, defer_size=2**16)
            self.path, self.header = path, header
            excitations = header.get("ExcitationWavelengthSequence", [])
            self.bands = [float(item.ExcitationWavelength) for item in excitations]
            self.groups = header.get("PerFrameFunctionalGroupsSequence")
            if "PixelData" not in header or not self.groups:
                raise InputError("it is truncated: it has no pixels. Copy or export it again.")
            if "MONOCHROME" not in header.PhotometricInterpretation:
                raise InputError(COLOUR_PREVIEW)
            if header.get("LossyImageCompression") == "01":
                raise InputError(LOSSY)
            self.shared = (header.get("SharedFunctionalGroupsSequence") or [{}])[0]
            self.seconds = self.numbers("TemporalPositionSequence", "TemporalPositionTimeOffset", 0)
            self.places = self.numbers(
                "PlanePositionVolumeSequence", "ImagePositionVolume", [0] * 3
            )
            self.frames = self._sorted()
            self.source = self._source()

    def each(self, group: str, keyword: str, default: Any = None) -> list[Any]:
        """For each stored frame, its own value or else the shared one."""
        common = self.shared.get(group) or [{}]
        return [(own.get(group) or common)[0].get(keyword, default) for own in self.groups]

    def numbers(self, group: str, keyword: str, default: Any = None) -> np.ndarray:
        return np.array(self.each(group, keyword, default), dtype=float)

    def _sorted(self) -> np.ndarray:
        axes = [one.DimensionIndexPointer for one in self.header.get("DimensionIndexSequence", [])]
        indices = self.numbers("FrameContentSequence", "DimensionIndexValues", 0)
        stated = dict(zip(axes, indices.reshape(len(self.groups), -1).T, strict=False))
        t, z = (
            np.unique(stated.get(tag, values), return_inverse=True)[1]
            for tag, values in ((_TIME, self.seconds), (_POSITION, self.places[:, 2]))
        )
        slots = t * (z.max() + 1) + z
        if not len(np.unique(slots)) == len(slots) == (t.max() + 1) * (z.max() + 1):
            raise InputError(
                "its frames are not one for each time and position. Export one kind of image, "
                "with whole volumes."
            )
        frames = np.argsort(slots).reshape(t.max() + 1, -1)
        return frames[:, np.argsort(self.places[frames[0], 2], kind="stable")]

    def _source(self) -> Source:
        header, syntax = self.header, self.header.file_meta.TransferSyntaxUID
        shape, dtype = (len(self.groups), header.Rows, header.Columns), pixel_dtype(header)
        source: Source = Encoded(self.path, shape, dtype)
        if not (syntax.is_compressed or syntax.is_deflated):
            pixels: Any = header.get_item("PixelData", keep_deferred=True)
            stored = Strided(self.path, pixels.value_tell, shape, dtype)  # checks the file's size
            source = stored if header.BitsStored == header.BitsAllocated else source
        if any(self.each(_MAPPING, "RealWorldValueLUTData")):
            raise InputError("its values are scaled by a table. Export them with a linear scale.")
        slope = self.numbers(_MAPPING, "RealWorldValueSlope", header.get("RescaleSlope", 1))
        intercept = self.numbers(
            _MAPPING, "RealWorldValueIntercept", header.get("RescaleIntercept", 0)
        )
        if (slope != 1).any() or intercept.any():
            source = Scaled(source, slope[:, None, None], intercept[:, None, None])
        return Taken(source, self.frames)

    @property
    def coords(self) -> dict[str, np.ndarray | None]:
        steps = self.each("PixelMeasuresSequence", "PixelSpacing")[0] or [None, None]
        left, top, _ = self.places[self.frames[0, 0]]
        return {
            "t": times(self.seconds[self.frames[:, 0]]),
            "z": times(self.places[self.frames[0], 2]),
            "y": positions(self.header.Rows, steps[0], top),
            "x": positions(self.header.Columns, steps[1], left),
        }

    @property
    def result(self) -> str | None:
        """What the file shows, if that is not the signal at one wavelength."""
        holders = (self.groups[0], self.shared, self.header)
        types = [item for holder in holders for item in holder.get("ImageDataTypeSequence", [])]
        codes = [code for item in types for code in item.get("ImageDataTypeCodeSequence", [])]
        if codes and (len(self.bands) > 1 or codes[0].get("CodeValue") == "110819"):
            return _RESULTS.get(codes[0].get("CodeValue"), str(codes[0].get("CodeMeaning", "map")))
        return "map" if len(self.bands) > 1 else None


def _start_of(path: Path) -> pydicom.Dataset:
    with naming(path), path.open("rb") as file:
        return read_partial(file, stop_when=lambda tag, *_: tag >= _FUNCTIONAL_GROUPS)


def _in_folder(folder: Path) -> dict[Path, pydicom.Dataset]:
    files = [f for f in visible_files(folder) if format_of(f) == "dicom" or is_dicom(f)]
    return {file: _start_of(file) for file in files}


def _scan_of(header: pydicom.Dataset) -> tuple[Any, ...]:
    organisation = (header.get("DimensionOrganizationSequence") or [{}])[0]
    together = organisation.get("DimensionOrganizationUID") or header.get("SeriesInstanceUID")
    return header.get("StudyInstanceUID"), together


def siblings(*paths: Path) -> list[Path]:
    """The photoacoustic files of a folder, of a selection, or of the same scan as one file."""
    if len(paths) > 1:
        headers = {path: _start_of(path) for path in sorted(paths)}
    else:
        headers = _in_folder(paths[0] if paths[0].is_dir() else paths[0].parent)
    for path, header in headers.items():  # or a scan would lose one of its bands unnoticed
        kind = header.file_meta.get("MediaStorageSOPClassUID", "")
        if PHOTOACOUSTIC.startswith(kind) and "Columns" not in header:
            raise InputError(f"{path.name} is truncated. Copy it again, or move it elsewhere.")
    ours = {p: one for p, one in headers.items() if one.get("SOPClassUID") == PHOTOACOUSTIC}
    if len(paths) == 1 and paths[0].is_file():
        own = _start_of(paths[0])
        size = 2 if own.get("SOPClassUID") == PHOTOACOUSTIC else 1  # ultrasound shares the study
        ours = {p: one for p, one in ours.items() if _scan_of(one)[:size] == _scan_of(own)[:size]}
    if not ours:
        raise InputError("it is DICOM, but holds no Photoacoustic Image. Open the PA series.")
    if (count := len(set(map(_scan_of, ours.values())))) > 1:
        raise InputError(f"there are {count} photoacoustic scans. Open a file of the one you want.")
    return list(ours)


def open_scan(*paths: Path) -> Scan:
    names = siblings(*paths)
    files = list(map(_File, names))
    bands = [file for file in files if not file.result]
    results = [file for file in files if file.result]
    frame = files[0].header.get("VolumeFrameOfReferenceUID")
    volumes = [
        path
        for path, header in (_in_folder(names[0].parent) if frame else {}).items()
        if header.get("SOPClassUID") == ULTRASOUND_VOLUME
        and header.get("VolumeFrameOfReferenceUID") == frame
    ]
    volumes = volumes if len(volumes) == 1 else []
    return Scan(
        "DICOM Photoacoustic",
        names + volumes,
        {"PA": functools.partial(_stack, bands)} if bands else {},
        no_images="it holds a result such as sO2, not the signal at each wavelength. "
        "Open it with read_maps, or in napari.",
        ultrasound=functools.partial(_ultrasound, volumes[0], files[0]) if volumes else None,
        maps=functools.partial(_maps, results) if results else None,
        named_after=names,
    )


def _stack(files: list[_File]) -> Image:
    files = sorted(files, key=lambda file: file.bands)
    source = Stacked([file.source for file in files])
    bands = np.array([file.bands[0] for file in files]) if all(f.bands for f in files) else None
    group = "PhotoacousticExcitationCharacteristicsSequence"
    energy = np.array([file.numbers(group, "ExcitationEnergy")[file.frames] for file in files])
    extra = {"pulse_energy": Field(DIMS[:3], energy)} if np.isfinite(energy).any() else {}
    return Image(source, DIMS, {"wavelength": bands, **files[0].coords}, extra)


def _ultrasound(path: Path, pa: _File, dataset: str | None, bands: np.ndarray | None) -> Image:
    own = _File(path)
    t = nearest(own.seconds[own.frames[:, 0]], pa.seconds[pa.frames[:, 0]])
    z = nearest(own.places[own.frames[0], 2], pa.places[pa.frames[0], 2])
    coords = {**own.coords, "t": pa.coords["t"], "z": pa.coords["z"]}
    return Image(Taken(Taken(own.source, z, axis=1), t), DIMS[1:], coords)


def _maps(files: list[_File], dataset: str | None) -> Maps:
    images: dict[str, Image] = {}
    for file in files:
        name, source = str(file.result), file.source
        if name == "so2":
            units = file.each(_MAPPING, "MeasurementUnitsCodeSequence")[0] or [{}]
            # Without a unit it cannot be told whether the values are fractions.
            whole = {"%": 100, "1": 1, "{ratio}": 1}.get(units[0].get("CodeValue"))
            name, source = "so2" if whole else "so2_unscaled", Scaled(source, 1 / (whole or 1))
        name = f"{name} {file.path.stem}" if name in images else name
        images[name] = Image(source, DIMS[1:], files[0].coords)
    return Maps(images, {"source": str(files[0].path)})
