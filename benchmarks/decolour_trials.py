"""The methods that were tried for decoloured sO2, side by side. It takes a few minutes.

All draw their prior from the same simulator. Those that read one spectrum get each region's mean,
which is the best case for them. The last three columns need PA_UNMIX_TEST_DATA.
"""

import functools
import os
from pathlib import Path

import decolour_scoring as scoring
import numpy as np
from scipy.optimize import nnls

import pa_unmix as pu
from pa_unmix.optics.water import transmission
from pa_unmix.oxygen.decolour import decolour_spectra
from pa_unmix.simulate.tissue import haemoglobins, tissue

BANDS = np.arange(700.0, 901, 10)
CANDIDATES = np.linspace(0, 1, 51)
BAND_ERROR = 0.005


def blood(bands):
    """``(CANDIDATES, bands)``."""
    return np.column_stack([CANDIDATES, 1 - CANDIDATES]) @ haemoglobins(bands)


@functools.cache
def simulated():
    """The sO2 of regions, and their spectra over the library's blood, as ``(regions, BANDS)``."""
    so2, colours = [], []
    for seed in range(400):
        scene = tissue(BANDS, seed=seed, table_errors=seed % 2 > 0)
        for label in np.unique(scene.labels)[1:]:
            inside = scene.labels.values == label
            so2.append(scene.so2.values[inside].mean())
            own = [so2[-1], 1 - so2[-1]] @ haemoglobins(BANDS)
            colours.append(scene.pressure.values[:, inside].mean(axis=1) / own)
    return np.array(so2), np.array(colours)


def cone_distances(spectrum, bands):
    """From the spectrum to the cone of 300 fluence spectra times blood, for each candidate."""
    colours = simulated()[1][::10, np.searchsorted(BANDS, bands)]
    unit = spectrum / np.linalg.norm(spectrum)
    return np.array([nnls((colours * each).T, unit, maxiter=5000)[1] for each in blood(bands)])


def nearest_cone(spectrum, bands):
    distances = cone_distances(spectrum, bands)
    return CANDIDATES[distances <= distances.min() + 1e-6].mean()


def cone_posterior(spectrum, bands):
    squared = cone_distances(spectrum, bands) ** 2 * len(bands) / BAND_ERROR**2
    return np.average(CANDIDATES, weights=np.exp((squared.min() - squared) / 2))


def gaussian_posterior(spectrum, bands):
    """The log of the colouring is Gaussian, with a mean that follows the vessel's own sO2."""
    so2, colours = simulated()
    logs = np.log(colours[:, np.searchsorted(BANDS, bands)])
    trend = np.polynomial.polynomial.polyfit(so2, logs, 2)
    spread = np.cov(logs.T - np.polynomial.polynomial.polyval(so2, trend))
    spread += 100 + BAND_ERROR**2 * np.eye(len(bands))  # any gain is allowed
    gaps = np.log(np.maximum(spectrum, 1e-3 * spectrum.max()) / spectrum.max() / blood(bands))
    gaps -= np.polynomial.polynomial.polyval(CANDIDATES, trend).T
    squared = np.sum(gaps @ np.linalg.inv(spread) * gaps, axis=1)
    return np.average(CANDIDATES, weights=np.exp((squared.min() - squared) / 2))


OF_SPECTRA = {
    "linear": lambda spectrum, bands: scoring.linear(pu.as_stack(spectrum, bands)).item(),
    "nearest convex cone": nearest_cone,
    "the cone's posterior mean": cone_posterior,
    "Gaussian posterior": gaussian_posterior,
    "network, on mean spectra": lambda spectrum, bands: float(decolour_spectra(spectrum, bands)[0]),
}


def by_region(method, case):
    estimate = np.zeros(case.mask.shape)
    for region in case.regions():
        spectrum = case.stack.values[:, region].mean(axis=1, dtype=float)
        estimate[region] = method(spectrum, case.stack.wavelength.values)
    return estimate


def main():
    groups, forearm = [scoring.own_scenes(40)], []
    if folder := os.environ.get("PA_UNMIX_TEST_DATA"):
        groups.append(scoring.monte_carlo_scenes(Path(folder)))
        stack, inside = scoring.vessel(Path(folder), "vein")
        vein = stack.where(inside).mean(["t", "y", "x"]).values
        forearm = [
            scoring.arteries(Path(folder)).values[:, 0].T,
            [vein / transmission(BANDS, scoring.FOREARM_WATER_MM)],
        ]
    views = [[scoring.scanned(g, band_limited=on) for on in (False, True)] for g in groups]

    def show(name, of_case, of_spectrum=None):
        cells = [", ".join(f"{scoring.errors(of_case, c).mean():.1f}" for c in v) for v in views]
        for spectra in forearm:
            values = [of_spectrum(spectrum, BANDS) for spectrum in spectra] if of_spectrum else []
            cells.append(f"{np.mean(values):.2f}" if values else "")
        print("|", " | ".join([name, *cells]), "|", flush=True)

    print("| Method | Own scenes | Monte Carlo | Arteries | Vein |\n|---|---|---|---|---|")
    for name, method in OF_SPECTRA.items():
        show(name, functools.partial(by_region, method), method)
    show(
        "network, on each pixel's spectrum alone",
        lambda case: pu.decolour(case.stack, surface="none").so2.values,
    )


if __name__ == "__main__":
    main()
