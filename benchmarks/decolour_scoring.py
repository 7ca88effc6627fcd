"""How an estimate of sO2 is scored, on scenes with a known answer and on a real forearm."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.io import loadmat

import pa_unmix as pu
from pa_unmix.simulate.detection import band_limit
from pa_unmix.simulate.tissue import tissue

NOISE, LEVEL = 0.001, 0.003  # of the image's maximum
UNSEEN_SEED = 1_000_000  # training takes its seeds from 0
FOREARM_WATER_MM = 85


class Case(NamedTuple):
    stack: xr.DataArray
    mask: np.ndarray
    so2: np.ndarray
    labels: np.ndarray

    def regions(self) -> list[np.ndarray]:
        """The masked pixels of each region that has more than five."""
        inside = (self.mask & (self.labels == label) for label in range(1, self.labels.max() + 1))
        return [region for region in inside if region.sum() > 5]

    def below(self, row: int) -> "Case":
        return Case(*(image[..., row:, :] for image in self))

    def error(self, estimate: np.ndarray) -> float:
        """The mean over regions of the gap between medians, in points."""
        gaps = [np.nanmedian(estimate[r]) - np.median(self.so2[r]) for r in self.regions()]
        return 100 * float(np.mean(np.abs(gaps)))


def scanned(scenes: Sequence[xr.Dataset], *, band_limited: bool) -> list[Case]:
    rng = np.random.default_rng(0)
    cases = []
    for scene in scenes:
        image, pixel_mm = scene.pressure.values, float(scene.y[1] - scene.y[0])
        if band_limited:
            image = band_limit(image, pixel_mm, padded=512)
        image = image + NOISE * image.max() * rng.standard_normal(image.shape, np.float32)
        mask = image.mean(axis=0) > LEVEL * image.max()
        stack = scene.pressure.copy(data=image)
        cases.append(Case(stack, mask, scene.so2.values, scene.labels.values))
    return cases


def own_scenes(count: int, *, table_errors: bool = False) -> list[xr.Dataset]:
    """Scenes from the simulator that training never saw."""
    seeds = range(UNSEEN_SEED, UNSEEN_SEED + count)
    return [tissue(seed=seed, pixel_mm=0.1, table_errors=table_errors) for seed in seeds]


def monte_carlo_scenes(data: Path) -> list[xr.Dataset]:
    scenes = []
    for path in sorted((data / "tissue").glob("*.npz")):
        with np.load(path) as stored:
            pressure, pixel_mm = stored["pressure"].astype(np.float32), float(stored["pixel_mm"])
            stack = pu.as_stack(pressure, stored["wavelengths"], pixel_mm=pixel_mm)
            truth = {name: (("y", "x"), stored[name]) for name in ("so2", "labels")}
        scenes.append(xr.Dataset({"pressure": stack, **truth}))
    return scenes


def arteries(data: Path) -> xr.DataArray:
    """Four mean spectra, already corrected for water, as a stack of one row."""
    table = np.loadtxt(data / "forearm" / "arteries.csv", delimiter=",", skiprows=1)
    return pu.as_stack(table[:, None, 1:], table[:, 0])


def vessel(data: Path, name: str) -> tuple[xr.DataArray, xr.DataArray]:
    """The repeats of ``artery`` or ``vein`` as a stack, and the vessel's mask at each band."""
    stored = loadmat(data / "forearm" / f"{name}.mat")
    dims = ("y", "x", "wavelength", "t")
    stack, inside = (
        pu.as_stack(stored[k], stored["wavelengths"], dims=dims) for k in ("pa", "vessel")
    )
    return stack, inside > 0


def linear(stack: xr.DataArray) -> np.ndarray:
    """Linear sO2. A pixel of noise in which it finds no blood reads 0."""
    return pu.so2(pu.nnls(stack, pu.library(["HbO2", "Hb"], stack.wavelength))).fillna(0).values


def errors(method: Callable[[Case], np.ndarray], cases: Sequence[Case]) -> np.ndarray:
    return np.array([case.error(method(case)) for case in cases])


def coverage(cases: Sequence[Case], results: Sequence[xr.Dataset]) -> float:
    """The share of the regions' pixels whose truth lies within two deviations. NaN is a miss."""

    def hits() -> Iterator[np.ndarray]:
        for case, result in zip(cases, results, strict=True):
            covered = np.abs(result.so2.values - case.so2) <= 2 * result.so2_uncertainty.values
            yield from (covered[region] for region in case.regions())

    return float(np.concatenate(list(hits())).mean())
