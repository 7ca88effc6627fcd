"""SIMPA's simulations. Its arrays are (x, y, z) with z as depth, so its z is our y."""

import functools
from pathlib import Path

import h5py
import numpy as np

from pa_unmix.errors import InputError
from pa_unmix.io.formats.hdf5 import hdf5_source
from pa_unmix.io.scan import HOW_TO_RECONSTRUCT, Image, Maps, Scan, positions
from pa_unmix.io.sources import Blanked, Source, Stacked, Taken, Transposed

_STACKS = {
    "reconstruction": "simulations/reconstructed_data",
    "initial_pressure": "simulations/optical_forward_model_output/initial_pressure",
    "fluence": "simulations/optical_forward_model_output/fluence",
    "mua": "simulations/simulation_properties/mua",
}
_PROPERTIES = "simulations/simulation_properties"
_SETTINGS = "settings/Settings"


def scan_of(path: Path, file: h5py.File) -> Scan:
    names = [name for name, group in _STACKS.items() if len(file.get(group, ()))]
    default = next((name for name in names if name in ("reconstruction", "initial_pressure")), None)
    return Scan(
        "SIMPA HDF5",
        [path],
        {name: functools.partial(_stack, path, name) for name in names},
        default=default,
        no_images=f"it holds no images, at most detector signals. {HOW_TO_RECONSTRUCT}",
        maps=functools.partial(_truth, path, default) if f"{_PROPERTIES}/oxy" in file else None,
    )


def _stack(path: Path, name: str) -> Image:
    with h5py.File(path) as file:
        group = file[_STACKS[name]]
        keys = sorted(group, key=float)
        source = Stacked([_upright(path, group[key]) for key in keys])
        grid = _grid(file, source.shape[1:], reconstructed=name == "reconstruction")
    return Image(source, ("wavelength", *grid), {"wavelength": np.array(keys, float), **grid})


def _upright(path: Path, dataset: h5py.Dataset) -> Source:
    return Transposed(hdf5_source(path, dataset), (1, 2, 0) if dataset.ndim == 3 else (1, 0))


def _number(file: h5py.File, name: str) -> float | None:
    return float(file[f"{_SETTINGS}/{name}"][()]) if f"{_SETTINGS}/{name}" in file else None


def _corner(file: h5py.File, of_detector: bool) -> np.ndarray:
    """Where the field of view begins, as SIMPA's x, y and z in mm."""
    devices = list(file.get("digital_device", {}).values())
    detectors = [one for d in devices for one in d.get("detection_geometry", {}).values()]
    for device in (detectors if of_detector else []) + devices:
        if {"device_position_mm", "field_of_view_extent_mm"} <= set(device):
            return device["device_position_mm"][()] + device["field_of_view_extent_mm"][::2]
    return np.zeros(3)


def _grid(
    file: h5py.File, shape: tuple[int, ...], reconstructed: bool = False
) -> dict[str, np.ndarray | None]:
    step = _number(file, "voxel_spacing_mm")
    sizes = dict(zip("zyx"[-len(shape) :], shape, strict=True))
    if reconstructed:
        step = _number(file, "reconstruction_model_settings/Settings/voxel_spacing_mm") or step
        corner = _corner(file, of_detector=True)
    else:
        lengths = [_number(file, f"volume_{axis}_dim_mm") for axis in "xyz"]
        cropped = step and any(
            length and round(length / step) != sizes.get(dim, 1)
            for length, dim in zip(lengths, "xzy", strict=True)
        )
        corner = np.maximum(_corner(file, of_detector=False), 0) if cropped else np.zeros(3)
    return {dim: positions(size, step, corner["xzy".index(dim)]) for dim, size in sizes.items()}


def _truth(path: Path, default: str | None, name: str | None) -> Maps:
    """The true sO2: in the imaged plane beside a 2-D reconstruction, and otherwise whole."""
    name = name or default
    if name and name not in _STACKS:
        raise InputError(f"it has no dataset {name!r}. It may have {', '.join(_STACKS)}.")
    with h5py.File(path) as file:
        stored = file[_PROPERTIES]
        sources = {"so2": _upright(path, stored["oxy"])}
        if "bvf" in stored:
            blood = _upright(path, stored["bvf"])
            sources = {"so2": Blanked(sources["so2"], blood), "blood_fraction": blood}
        grid = _grid(file, sources["so2"].shape)
        flat = any(one.ndim == 2 for one in file.get(_STACKS["reconstruction"], {}).values())
        if name == "reconstruction" and flat and (slices := grid.get("z")) is not None:
            imaged = np.abs(slices - _corner(file, of_detector=True)[1]).argmin()
            sources = {key: Taken(source, [imaged]) for key, source in sources.items()}
            grid["z"] = None
    images = {key: Image(source, tuple(grid), grid) for key, source in sources.items()}
    return Maps(images, {"source": str(path)})
