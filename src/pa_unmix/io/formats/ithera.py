"""iThera MSOT scan folders: the vendor's reconstructions, ultrasound and regions.

The images are turned as PATATO shows them, with the reconstruction's centre at 0 mm.
"""

import functools
import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from pa_unmix.errors import InputError
from pa_unmix.io.axes import in_doubt
from pa_unmix.io.markup import parse_xml
from pa_unmix.io.paths import beside, naming
from pa_unmix.io.scan import HOW_TO_RECONSTRUCT, Field, Image, Scan, positions
from pa_unmix.io.sources import Source, Strided, Taken, Transposed, flipped
from pa_unmix.io.sweeps import Frames, arrange, group_by_band, nearest, ticks_to_seconds

_PULSE = np.dtype(
    [("id", "i8"), ("ticks", "i8"), ("ultrasound", "i8"), ("nm", "f8"), ("z", "f8"), ("mJ", "f8")]
)
_IMAGES = "ReconFrames/DataModelReconstructionFrame"


class _View(NamedTuple):
    """A field of view along the vendor's Z (up), Y and X, in pixels and mm."""

    counts: tuple[int, ...]
    extents: tuple[float, ...]
    centre: tuple[float, ...] = (0.0, 0.0, 0.0)
    older: bool = False  # square, in double precision, and stored on its side

    @property
    def shown(self) -> list[int]:
        """The vendor's axes that become our z, y and x, or just y and x."""
        if min(self.counts) > 1:
            return [0, 1, 2] if self.older else [1, 0, 2]
        return [0, 2] if self.counts[1] == 1 else [1, 2] if self.counts[0] == 1 else [0, 1]

    def grid(self, origin: tuple[float, ...]) -> dict[str, np.ndarray | None]:
        grid = {}
        for dim, axis in zip("zyx"[-len(self.shown) :], self.shown, strict=True):
            count, extent = self.counts[axis], self.extents[axis]
            middle = (self.centre[axis] - origin[axis]) * (-1 if dim == "y" else 1)
            grid[dim] = positions(count, extent / count, middle - (extent - extent / count) / 2)
        return grid

    def images(self, file: Path, count: int) -> Source:
        stored = Strided(file, 0, (count, *self.counts), "<f8" if self.older else "<f4")
        if self.older:
            return stored if len(self.shown) == 3 else Transposed(stored, (0, 3, 1))
        source = Transposed(stored, [0, *(1 + axis for axis in self.shown)])
        return flipped(source, source.ndim - 2)


class _Scan:
    def __init__(self, path: Path) -> None:
        self.path, self.root = path, parse_xml(path.read_bytes())
        if self.root.tag != "DataModelMsotProject":
            raise InputError("it is not the header of an iThera scan.")
        nodes = self.root.findall("ReconNodes/*[GUID]")
        names = [node.findtext("Name") or "Reconstruction" for node in nodes]
        self.nodes = {
            f"{name}/{names[:n].count(name)}" if names.count(name) > 1 else name: nodes[n]
            for n, name in enumerate(names)
        }

    def view(self, name: str) -> _View:
        node = self.nodes[name]
        element = node.find("FIELD-OF-VIEW")
        if element is not None and math.prod((view := _field_of_view(element)).counts) > 1:
            return view
        side, extent = int(node.findtext("Resolution", "")), 1e3 * float(node.findtext("Roi") or 0)
        if self.root.findtext("{*}HARDWARE-DESC/{*}TRANSDUCER") != "msot3":
            return _View((side, 1, side), (extent, 0, extent), older=True)
        planes = int(node.findtext("NumOfFrames", ""))  # at a distance that is not stated
        return _View((planes, side, side), (0, extent, extent), older=True)

    def binary(self, name: str) -> Path:
        return self.path.parent / "RECONs" / Path(f"{self.nodes[name].findtext('GUID')}.bin").name

    @functools.cached_property
    def pulses(self) -> np.ndarray:
        rows = []
        for entry in self.root.iterfind("ScanNode/ScanFrames/DataModelScanFrame"):
            [frame] = entry.findall("Frame")
            whole = entry.findtext("IDOffset"), frame.get("timestamp", 0)
            real = [frame.findtext(tag) or "nan" for tag in ("WAVELENGTH", "Z-POS", "LASER-ENERGY")]
            rows.append((*whole, frame.get("ultraSound-frame-offset", -1), *real))
        return np.array(rows, dtype=_PULSE)

    def sweeps(self, name: str) -> tuple[np.ndarray, np.ndarray, Frames]:
        """The images' numbers and their pulses, as ``(band, t, z)``. Not every pulse has one."""
        entries = self.nodes[name].findall(_IMAGES)
        if not entries:
            raise InputError(f"the reconstruction {name} has no images. Reconstruct it again.")
        row_of = {number: row for row, number in enumerate(self.pulses["id"].tolist())}
        pulses = self.pulses[[row_of[int(e.findtext("ScanFramesID/int", ""))] for e in entries]]
        order = np.argsort(pulses["id"], kind="stable")
        numbers = order[group_by_band(pulses["nm"][order])[0]]
        first = pulses[numbers[0]]
        seconds = ticks_to_seconds(np.append(first["ticks"], self.pulses["ticks"].min()))[:-1]
        volume = len(self.view(name).shown) == 3
        frames = arrange(len(first), seconds, None if volume else first["z"])
        return numbers[:, frames.sweeps], pulses[numbers[:, frames.sweeps]], frames


def open_scan(path: Path) -> Scan:
    scan = _Scan(path)
    if not scan.nodes:
        cause = "it holds raw detector signals only, and no reconstructed images."
        return Scan("iThera MSOT", [path], no_images=f"{cause} {HOW_TO_RECONSTRUCT}")
    ultrasound, regions = (beside(path, path.stem + end) for end in (".us", ".iannotation"))
    ultrasound = ultrasound if ultrasound and ultrasound.stat().st_size else None
    binaries = [file for file in map(scan.binary, scan.nodes) if file.is_file()]
    return Scan(
        "iThera MSOT",
        [path, *binaries, *filter(None, (ultrasound, regions))],
        {name: functools.partial(_reconstruction, scan, name) for name in scan.nodes},
        ultrasound=functools.partial(_ultrasound, scan, ultrasound) if ultrasound else None,
        outlines=functools.partial(_outlines, scan, regions) if regions else None,
        facts={"Scan": title} if (title := scan.root.findtext("ScanNode/Name")) else {},
    )


def _field_of_view(element: Element) -> _View:
    counts, extents, centre = (
        [float(element.findtext(f"{{*}}{part}/{{*}}{axis}") or 0) for axis in "ZYX"]
        for part in ("PixelCount", "Extents", "Center")
    )
    return _View(
        tuple(max(1, int(count)) for count in counts),
        tuple(1e3 * extent for extent in extents),
        tuple(1e3 * middle for middle in centre),
    )


def _reconstruction(scan: _Scan, name: str) -> Image:
    node, file = scan.nodes[name], scan.binary(name)
    if not file.is_file():
        raise InputError(f"RECONs/{file.name} is missing. Copy the whole scan folder.")
    view, count = scan.view(name), len(node.findall(_IMAGES))
    numbers, pulses, frames = scan.sweeps(name)
    needed, size = count * math.prod(view.counts) * (8 if view.older else 4), file.stat().st_size
    if size != needed:
        raise InputError(
            f"RECONs/{file.name} is truncated, or of a kind that is not read: {count} images of "
            f"{' x '.join(str(view.counts[axis]) for axis in view.shown)} need "
            f"{needed:,} bytes, and it has {size:,}. Copy or reconstruct it again."
        )
    outer = ("wavelength", "t", "z")[: 2 if len(view.shown) == 3 else 3]
    numbers, pulses = (table.reshape(table.shape[: len(outer)]) for table in (numbers, pulses))
    energy = Field(outer, pulses["mJ"].copy(), {"units": "mJ"})
    bands = pulses["nm"].reshape(len(pulses), -1)[:, 0]
    spare = f"Images left out, as they make no whole frame: {count - numbers.size}."
    image = Image(
        Taken(view.images(file, count), numbers),
        ("wavelength", "t", "z", "y", "x"),
        {"wavelength": bands, **frames.coords, **view.grid(view.centre)},
        {"pulse_energy": energy} if (pulses["mJ"] > 0).any() else {},
        {"note": spare} if count > numbers.size else frames.attrs,
    )
    older_volume = view.older and len(view.shown) == 3
    return in_doubt(image, "it is a volume from older software") if older_volume else image


def _ultrasound(scan: _Scan, file: Path, name: Any, bands: np.ndarray | None) -> Image | None:
    own = scan.view(name)
    element = scan.root.find("{*}MEASUREMENT-DESC/{*}ULTRA-SOUND-FIELD-OF-VIEW")
    if element is not None:
        view = _field_of_view(element)
    else:
        side = int(scan.root.findtext("{*}MEASUREMENT-DESC/{*}ULTRA-SOUND-RESOLUTION", ""))
        extent = 1e3 * side * float(scan.root.findtext(".//UltraSoundPixelSize") or 0)
        view = _View((side, 1, side), (extent, 0, extent), own.centre)
    having = scan.pulses[scan.pulses["ultrasound"] >= 0]
    if not len(having) or len(own.shown) == 3 or len(view.shown) == 3:
        return None
    _, pulses, frames = scan.sweeps(name)
    chosen = having["ultrasound"][nearest(having["id"], pulses["id"][0])]
    source = Taken(view.images(file, int(chosen.max()) + 1), chosen)
    origin = view.centre if own.older else own.centre
    return Image(source, ("t", "z", "y", "x"), {**frames.coords, **view.grid(origin)})


def _outlines(scan: _Scan, file: Path, name: Any) -> list[Any]:
    from pa_unmix.outline import Outline

    frames = scan.sweeps(name)[2]
    per_sweep = len(np.unique(scan.pulses["nm"]))
    outlines = []
    with naming(file):
        for number, annotation in enumerate(json.loads(file.read_bytes())["Annotations"]):
            sweeps = np.array(annotation.get("Sweeps") or [1], int) - 1
            places = scan.pulses["z"][np.clip(sweeps * per_sweep, 0, len(scan.pulses) - 1)]
            outlines += [
                Outline(f"iAnnotation_{number}", corners[:, ::-1] * 1e3, z)
                for z in dict.fromkeys(map(frames.slice_at, places))
                for corners in map(_corners, annotation["ROIList"])
                if len(corners) > 2  # a segment encloses nothing
            ]
    return outlines


def _corners(roi: dict[str, Any]) -> np.ndarray:
    """As x and y in metres, with y downwards."""
    kind = roi.get("type", "Rectangle")
    if kind not in ("Rectangle", "Ellipse"):
        return np.array([_point(point) for point in roi.get("points", [])])
    turn = np.linspace(0, 2 * np.pi, 100, endpoint=False)
    ellipse = (1 + np.column_stack([np.cos(turn), np.sin(turn)])) / 2
    unit = ellipse if kind == "Ellipse" else np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    size = _point(roi["size"]) if "size" in roi else [0.01, 0.01]
    angle = math.radians(roi.get("angle", 0))
    rotation = [[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]]
    return (unit * size) @ rotation + _point(roi["pos"])


def _point(text: str) -> list[float]:
    return [float(number) for number in re.findall(r"\((.*?)\)", text)[0].split(",")[:2]]
