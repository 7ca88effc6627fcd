"""Every feature on every kind of scan, through Python and through the command line.

There is no peer here. A time that is out of line with its column's usual one is a gap to close.
"""

import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import dask
import h5py
import numpy as np
import xarray as xr
from scans import CUBES, PIXEL_MM, as_stack
from timing import duration, show_table

import pa_unmix as pu

OPTICS = {"mua": 0.01, "musp": 1.0}


def blood(stack: xr.DataArray) -> xr.DataArray:
    return pu.library(["HbO2", "Hb"], stack["wavelength"])


def quadrants(stack: xr.DataArray) -> np.ndarray:
    y, x = np.indices(stack.shape[-2:]) >= stack.shape[-1] // 2
    return 1 + y + 2 * x


MAPS: dict[str, Callable[[xr.DataArray], object]] = {
    "`unmix`": pu.unmix,
    "`foreground`": pu.foreground,
    "`fcls`": lambda stack: pu.fcls(stack, blood(stack)),
    "exponential": lambda stack: pu.correct_fluence(stack, **OPTICS),
    "diffusion": lambda stack: pu.correct_fluence(stack, **OPTICS, model="diffusion"),
    "`decolour`": pu.decolour,
    "`measure_regions`": lambda stack: pu.measure_regions(stack, quadrants(stack)),
}
FITS: dict[str, Callable[[xr.DataArray], object]] = {
    f"`{name}`": lambda stack, name=name: getattr(pu, name)(stack, 2)
    for name in ("vca", "nfindr", "glup", "ssms", "ica")
}
RECIPES = {
    "`run`": {},
    "with VCA and FCLS": {
        "spectra": {"extract": {"method": "vca", "count": 2}},
        "unmix": {"method": "fcls"},
    },
    "with ICA": {"unmix": {"method": "ica"}},
    "with diffusion": {"fluence": {"model": "diffusion", **OPTICS}},
    "with decolouring": {"so2": {"decolour": True}},
}


def cell(job: Callable[[], object]) -> str:
    """The best of three runs, or of two if they are slow. The first may have to compile."""
    best, started = math.inf, time.perf_counter()
    for turn in range(3):
        start = time.perf_counter()
        try:
            dask.compute(job())
        except (pu.InputError, subprocess.CalledProcessError) as error:
            print(getattr(error, "stderr", error), file=sys.stderr)
            return "refused"
        best = min(best, time.perf_counter() - start)
        if turn and time.perf_counter() - started > 2:
            break
    return duration(best)


def python_rows(features: dict[str, Callable[[xr.DataArray], object]]) -> Iterator[list[str]]:
    for name, make in CUBES.items():
        stack = as_stack(make())
        yield [name, *(cell(partial(feature, stack)) for feature in features.values())]


def save(stack: xr.DataArray, path: Path) -> list[str]:
    """Store a scan as it lies in memory. Returns the options that say how to read it."""
    chunks = getattr(stack.data, "chunksize", None)
    if chunks is None:
        stack = stack.transpose(*(stack.dims[i] for i in np.argsort(stack.data.strides)[::-1]))
    with h5py.File(path, "w") as file:
        file.create_dataset("scan", data=stack.values, chunks=chunks)
    bands = ",".join(f"{band:g}" for band in stack["wavelength"].values)
    return ["--dims", ",".join(stack.dims), "--wavelengths", bands, "--pixel-mm", str(PIXEL_MM)]


def command(*words: object) -> Callable[[], object]:
    line = [sys.executable, "-m", "pa_unmix", *map(str, words)]
    return lambda: subprocess.run(line, check=True, capture_output=True, text=True)


def command_rows() -> Iterator[list[str]]:
    for name, make in CUBES.items():
        with tempfile.TemporaryDirectory() as folder:
            scan, recipe = Path(folder, "scan.h5"), Path(folder, "recipe.toml")
            options = [*save(as_stack(make()), scan), "--recipe", recipe, "--overwrite"]
            cells = [name, cell(command("info", scan))]
            for keys in RECIPES.values():
                pu.Recipe(**keys).save(recipe)
                cells.append(cell(command("run", scan, "--out", Path(folder, "out"), *options)))
        yield cells


if __name__ == "__main__":
    show_table(["Scan", *MAPS], python_rows(MAPS))
    show_table(["Scan", *FITS], python_rows(FITS))
    show_table(["Scan", "`info`", *RECIPES], command_rows())
