"""From a corner of the cloud, which is one noisy pixel, to the mean of all pixels as pure as it."""

import math

import numpy as np

from pa_unmix.endmembers.cloud import Cloud, squared_norms

_STEPS = 12
_BRIGHT = 0.5  # of the corner's signal-to-noise ratio: dimmer pixels could be mixtures unnoticed
_BRIGHTEST_SHARE = 0.01


def pure_means(cloud: Cloud, corners: Cloud, dilution: bool) -> np.ndarray:
    """The ``(components, bands)`` spectra of the pixels that noise cannot tell from each corner.

    With dilution each is as bright as the brightest of them.
    """
    rays = corners.points / np.linalg.norm(corners.points, axis=0)
    power, along = squared_norms(cloud.points), rays.T @ cloud.points
    norms, nearest = np.sqrt(power), along.max(axis=0)
    window = math.sqrt(len(rays) - 1) + 1.5
    spectra = []
    for k, ray in enumerate(rays.T):
        blur = corners.noise[k] / np.linalg.norm(corners.points[:, k])  # radians
        drift = (cloud.confidence + window) * blur
        near = power - along[k] ** 2 <= (window * cloud.noise + drift * norms) ** 2
        own = cloud.take(np.flatnonzero(near & (along[k] == nearest) & (cloud.scale > 0)))
        spectrum = _mean_near(own, ray, blur, window, drift, dilution)
        spectra.append(corners.values[:, k] if spectrum is None else spectrum)
    return np.array(spectra)


def _mean_near(
    cloud: Cloud, start: np.ndarray, blur: float, window: float, drift: float, dilution: bool
) -> np.ndarray | None:
    """Mean shift from the ray ``start``, by no more than the angle ``drift``."""
    power = squared_norms(cloud.points)
    clear = np.sqrt(power) * blur >= _BRIGHT * cloud.noise
    weights = clear * cloud.scale / cloud.noise**2
    least = power - (window * cloud.noise) ** 2  # of the square along the ray, to be pure
    ray, members = start, None
    for _ in range(_STEPS):
        pure = (ray @ cloud.points) ** 2 >= least
        if not (own := weights * pure).any() or (members is not None and (pure == members).all()):
            break
        ray = cloud.points @ own
        ray /= math.hypot(*ray)
        if members is not None and math.dist(ray, start) > drift - blur:
            break
        members = pure
    if members is None:
        return None
    spectrum = cloud.values @ (weights * members) / weights[members].sum()
    if not dilution:
        return spectrum
    return at_brightest(spectrum, (spectrum @ cloud.values)[members])


def at_brightest(spectrum: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    """Scale a spectrum to the brightest of its pure pixels, given their dot products with it."""
    amounts = np.sort(overlaps) / (spectrum @ spectrum)
    return spectrum * amounts[-math.ceil(_BRIGHTEST_SHARE * len(amounts)) :].mean()
