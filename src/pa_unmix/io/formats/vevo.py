"""FUJIFILM VisualSonics Vevo RAW exports: an XML file of parameters, and a binary for each mode.

A binary is a 40-byte header, and then for each frame a 56-byte header and its pixels.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pa_unmix.errors import InputError
from pa_unmix.io.labels import plausible
from pa_unmix.io.markup import parse_xml
from pa_unmix.io.paths import VEVO_ENDING, beside, naming
from pa_unmix.io.scan import Field, Image, Maps, Scan, positions
from pa_unmix.io.sources import Blanked, Scaled, Source, Strided, Taken
from pa_unmix.io.sweeps import group_by_band, nearest, times
from pa_unmix.stack import list_bands

FILE_HEADER_BYTES = 40
FRAME_HEADER = np.dtype(
    {
        "names": ["ms", "nm", "energy_scale", "quadrants"],
        "formats": ["<f8", "<u4", "<f4", ("<u2", 4)],
        "offsets": [4, 24, 28, 32],
        "itemsize": 56,
    }
)
_FIRST_WITH_WAVELENGTHS = 10  # the version from which frame headers are known to hold them
_FEW_FRAMES = 320  # in a longer file, opening it does not visit every frame
_EIGHT_BIT = 8  # a flag of B-mode files


class _Layout(NamedTuple):
    dtype: str
    images: int = 1
    line_header: int = 0


_SPECTRAL, _OXY_HEMO = _Layout("<u2"), _Layout("<u2", images=2)


class _Parameters:
    def __init__(self, path: Path) -> None:
        self.path = path
        with naming(path):
            found = parse_xml(path.read_bytes()).iterfind(".//{*}parameter")
            self.text = {one.get("name"): one.get("value", "").strip() for one in found}
        self.mode = self.text.get("Pa-Mode/Acquisition-Mode", "").lower()

    def number(self, name: str) -> float | None:
        try:
            return float(self.text[name].replace(",", "."))
        except (KeyError, ValueError):
            return None

    def count(self, name: str) -> int:
        if (value := self.number(name)) is None or not 1 <= value < 2**31:
            raise InputError(f"{self.path.name} gives no valid {name}. Export the scan again.")
        return int(value)

    def grid(self, mode: str, rows: int, columns: int) -> dict[str, np.ndarray | None]:
        """The ends are the centres of the first and the last pixel."""
        names = ("Depth-Offset", "Depth", "Width", "Centre")
        top, bottom, width, centre = (self.number(f"{mode}/{name}") for name in names)
        grid = {}
        if top is not None and bottom is not None and rows > 1:
            grid["y"] = positions(rows, (bottom - top) / (rows - 1), top)
        if width is not None and columns > 1:
            grid["x"] = positions(columns, width / (columns - 1), (centre or 0) - width / 2)
        return grid

    def slots(self) -> np.ndarray:
        """The wavelengths that a LAZR cycles through. In other modes the slots are not used."""
        names = [f"Pa-Mode/Wavelength-{slot}" for slot in range(1, 6)]
        on = [n for n in names if self.text.get(f"{n}-Enable", "").lower() in ("1", "true")]
        cycling = not self.mode or "nano" in self.mode or "multi" in self.mode
        return np.array([self.number(name) for name in on if cycling], dtype=float)


class _Binary:
    def __init__(self, path: Path, parameters: _Parameters, mode: str) -> None:
        self.path, self.is_3d = path, path.stem.lower().endswith(".3d")
        self.rows, self.columns = (parameters.count(f"{mode}/{n}") for n in ("Samples", "Lines"))
        with naming(path):
            size = path.stat().st_size
            if size < FILE_HEADER_BYTES:
                raise InputError("it is truncated within its header. Copy or export it again.")
            self.version, self.count, flags = np.fromfile(path, "<u4", 3).tolist()
            if mode == "Pa-Mode":
                # Half of an Oxy-Hemo file must not pass for a spectral one.
                layouts = [_OXY_HEMO] if "oxy" in parameters.mode else [_SPECTRAL, _OXY_HEMO]
            elif flags & _EIGHT_BIT:
                layouts = [_Layout("u1")]
            else:
                layouts = [_Layout("<u4"), _Layout("<f4", line_header=4)]
            fitting = [layout for layout in layouts if self._file_bytes(layout) == size]
            if not fitting or not self.count:
                raise InputError(
                    f"it is truncated, or does not belong to {parameters.path.name}: "
                    f"{self.count:,} frames of {self.rows} x {self.columns} need "
                    f"{self._file_bytes(layouts[0]):,} bytes, and the file has {size:,}. "
                    "Copy or export it again."
                )
        self.layout = fitting[0]
        self.grid = parameters.grid(mode, self.rows, self.columns)

    def _line_bytes(self, layout: _Layout) -> int:
        return layout.line_header + self.rows * np.dtype(layout.dtype).itemsize

    def _frame_bytes(self, layout: _Layout) -> int:
        return FRAME_HEADER.itemsize + layout.images * self.columns * self._line_bytes(layout)

    def _file_bytes(self, layout: _Layout) -> int:
        return FILE_HEADER_BYTES + self.count * self._frame_bytes(layout)

    def images(self, which: int = 0) -> Source:
        """``(frames, y, x)``. Depth runs fastest in the file."""
        layout, line = self.layout, self._line_bytes(self.layout)
        first = FILE_HEADER_BYTES + FRAME_HEADER.itemsize + layout.line_header
        return Strided(
            self.path,
            first + which * self.columns * line,
            (self.count, self.rows, self.columns),
            layout.dtype,
            (self._frame_bytes(layout), np.dtype(layout.dtype).itemsize, line),
        )

    def headers(self, frames: Iterable[int]) -> np.ndarray:
        step, parts = self._frame_bytes(self.layout), []
        with FileIO(self.path) as file:
            for frame in frames:
                file.seek(FILE_HEADER_BYTES + frame * step)
                parts.append(file.read(FRAME_HEADER.itemsize))
        return np.frombuffer(b"".join(parts), FRAME_HEADER)


class _Energies(Source):
    """Each frame's pulse energy."""

    def __init__(self, binary: _Binary) -> None:
        super().__init__([binary.count], float)
        self.binary = binary

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        headers = self.binary.headers(range(start[0], start[0] + len(out)))
        quadrants = headers["quadrants"]  # those that were not acquired are 0
        mean = quadrants.sum(1) / np.maximum(np.count_nonzero(quadrants, axis=1), 1)
        out[:] = mean / 65535 * np.nan_to_num(headers["energy_scale"])


def open_scan(path: Path) -> Scan:
    base = VEVO_ENDING.sub("", path.name)
    ending = path.name[len(base) :].lower()
    if not ending.startswith(".raw"):
        raise InputError("it is an IQ or RF export, not images. Export the scan again as RAW.")
    kinds = (".raw.3d", ".raw") if ".3d." in ending else (".raw", ".raw.3d")
    xml = beside(path, f"{base}.raw.xml")
    pa = beside(path, *(f"{base}{kind}.pamode" for kind in kinds))
    if xml is None or pa is None:
        raise InputError(
            f"{base}.raw.{'pamode' if xml else 'xml'} is missing. Export the PA-Mode scan as RAW, "
            "and keep all of its files in one folder."
        )
    parameters = _Parameters(xml)
    binary = _Binary(pa, parameters, "Pa-Mode")
    bmode = beside(path, f"{pa.stem}.bmode")
    scan = Scan(
        "Vevo RAW",
        [pa, xml, *([bmode] if bmode else [])],
        ultrasound=functools.partial(_ultrasound, bmode, binary, parameters) if bmode else None,
    )
    if binary.layout == _OXY_HEMO:
        return replace(
            scan,
            format="Vevo RAW, Oxy-Hemo",
            no_images="it is an Oxy-Hemo scan, which the scanner has already unmixed into sO2 and "
            "total haemoglobin. Open it with read_maps, or in napari.",
            maps=lambda dataset: _oxy_hemo(binary, parameters),
        )
    return replace(scan, images={"PA": functools.partial(_spectral, binary, parameters)})


class _Sweeps(NamedTuple):
    frames: np.ndarray  # (band, sweep): the frame's number in the file
    numbers: np.ndarray  # of the sweeps, counting those that were dropped
    bands: np.ndarray | None
    starts: np.ndarray  # the header of each sweep's first frame


def _cycling(binary: _Binary, bands: np.ndarray | None) -> _Sweeps:
    period = 1 if bands is None else len(bands)
    if not (whole := binary.count // period):
        raise InputError(
            f"it has {binary.count} frames, too few for {period} wavelengths. "
            "Give one wavelength for each frame of a sweep."
        )
    frames = np.arange(whole * period).reshape(whole, -1).T
    return _Sweeps(frames, np.arange(whole), bands, binary.headers(frames[0].tolist()))


def _stated_sweeps(binary: _Binary) -> _Sweeps | None:
    early = binary.headers(range(min(binary.count, _FEW_FRAMES)))["nm"].astype(float)
    if binary.version < _FIRST_WITH_WAVELENGTHS or not plausible(early):
        return None
    cycle = early[: len(np.unique(early))]
    if binary.count > _FEW_FRAMES > len(cycle) and (early == np.resize(cycle, len(early))).all():
        # A lost frame would shift every later sweep, so one header for each sweep is proof enough.
        sweeps = _cycling(binary, cycle)
        last = binary.headers(sweeps.frames[:, -1].tolist())
        if (sweeps.starts["nm"] == cycle[0]).all() and (last["nm"] == cycle).all():
            return sweeps
    headers = binary.headers(range(binary.count))
    if not plausible(headers["nm"]):
        return None
    frames, numbers, bands = group_by_band(headers["nm"].astype(float))
    return _Sweeps(frames, numbers, bands, headers[frames.min(0)])


def _sweeps(binary: _Binary, parameters: _Parameters, given: np.ndarray | None) -> _Sweeps:
    if binary.layout == _OXY_HEMO:
        return _cycling(binary, None)
    slots = parameters.slots()
    cycle = slots if given is None or len(given) == len(slots) else given
    return _stated_sweeps(binary) or _cycling(binary, cycle if len(cycle) else None)


def _frame_axis(
    binary: _Binary, parameters: _Parameters, sweeps: _Sweeps
) -> tuple[str, np.ndarray | None]:
    if not binary.is_3d:
        return "t", times((sweeps.starts["ms"] - binary.headers([0])["ms"]) / 1e3)
    step, travel = (parameters.number(f"3D-{name}") for name in ("Step-Size", "Scan-Distance"))
    # Sweeps are known to be a motor step apart only if there are as many of them as steps.
    if step and step > 0 and travel and abs(travel / step - sweeps.numbers[-1] - 1) < 1.5:
        return "z", step * sweeps.numbers
    return "z", None


def _spectral(binary: _Binary, parameters: _Parameters, given: np.ndarray | None = None) -> Image:
    sweeps = _sweeps(binary, parameters, given)
    regroup = functools.partial(_spectral, binary, parameters)
    if sweeps.bands is None:
        doubtful = np.array(list(dict.fromkeys(sweeps.starts["nm"].tolist())))
        hint = f"Its frame headers suggest {list_bands(doubtful)}."
        attrs = {"note": hint} if plausible(doubtful) else {}
        return Image(binary.images(), ("axis_0", "y", "x"), binary.grid, {}, attrs, regroup=regroup)
    dim, places = _frame_axis(binary, parameters, sweeps)
    extra = {}
    if binary.version >= _FIRST_WITH_WAVELENGTHS and sweeps.starts["quadrants"].any():
        source = Taken(_Energies(binary), sweeps.frames)
        energy = source if binary.count > _FEW_FRAMES else source.load()
        extra["pulse_energy"] = Field(("wavelength", dim), energy)
    spare = binary.count - sweeps.frames.size
    return Image(
        Taken(binary.images(), sweeps.frames),
        ("wavelength", dim, "y", "x"),
        {"wavelength": sweeps.bands, dim: places, **binary.grid},
        extra,
        {"note": f"Frames left out, as they make no whole sweep: {spare}."} if spare else {},
        regroup=regroup,
    )


def _oxy_hemo(binary: _Binary, parameters: _Parameters) -> Maps:
    dim, places = _frame_axis(binary, parameters, _sweeps(binary, parameters, None))
    so2, thb = binary.images(0), binary.images(1)
    # Where both are 0 the scanner found no blood, and that is not a saturation of 0.
    sources = {"so2": Blanked(Scaled(so2, 1 / 65535), so2, thb), "thb": Scaled(thb, 1.0)}
    coords = {dim: places, **binary.grid}
    images = {name: Image(source, (dim, "y", "x"), coords) for name, source in sources.items()}
    return Maps(images, {"source": str(binary.path)})


def _ultrasound(
    path: Path, pa: _Binary, parameters: _Parameters, dataset: str | None, given: np.ndarray | None
) -> Image:
    binary = _Binary(path, parameters, "B-Mode")
    sweeps = _sweeps(pa, parameters, given)
    dim, places = _frame_axis(pa, parameters, sweeps)
    if pa.is_3d and binary.count == sweeps.numbers[-1] + 1:
        chosen = sweeps.numbers
    else:
        clock = times(binary.headers(range(binary.count))["ms"])
        if clock is None or times(sweeps.starts["ms"]) is None:
            chosen = sweeps.frames.min(0) * binary.count // pa.count
        else:
            chosen = nearest(clock, sweeps.starts["ms"])
    return Image(Taken(binary.images(), chosen), (dim, "y", "x"), {dim: places, **binary.grid})
