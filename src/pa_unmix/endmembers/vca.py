"""Vertex component analysis (Nascimento and Bioucas-Dias, 2005; Dolet et al., Eq. 7-9)."""

import math
from typing import Any

import numpy as np
import xarray as xr

from pa_unmix.endmembers.cloud import Cloud
from pa_unmix.endmembers.scene import Scene
from pa_unmix.endmembers.search import search
from pa_unmix.endmembers.subspace import Subspace, principal_powers
from pa_unmix.progress import track


def vca(
    stack: xr.DataArray,
    count: int,
    *,
    mask: Any = None,
    seed: int = 0,
    dilution: bool | None = None,
    denoise: bool = True,
) -> xr.DataArray:
    """Find ``count`` endmembers, each the extreme along a direction orthogonal to those before.

    Parameters
    ----------
    mask
        The pixels to search. By default, the `foreground`.
    seed
        Decides the sample of pixels and the random directions.
    dilution
        Brightness says how much absorber there is, and not which. ``False`` is for scenes whose
        abundances sum to 1, such as those of remote sensing. By default dilution is assumed,
        unless that explains the pixels poorly and the stricter assumption does no worse.
    denoise
        Allow for each pixel's noise, keep the largest simplex of several runs, and average the
        pure pixels. Without it the method runs once, as published, and returns single pixels.

    Returns
    -------
    Spectra in the signal's unit, bluest first. Unless ``dilution`` is ``False`` they are bright
    enough that `fcls` saturates nowhere. The coordinates ``source_y``, ``source_x`` and so on
    index the pixel at which each was found.
    """
    scene = Scene.sample(stack, mask, seed, count)

    def choose(scene: Scene, space: Subspace, cloud: Cloud) -> tuple[Cloud, np.ndarray]:
        if dilution is None and not denoise and not _is_clean(scene.values, count):
            centred = scene.subspace(count, dilution=False)[1]
            cloud = centred._replace(noise=cloud.noise)
        rng = np.random.default_rng(seed)
        runs = [_corners(cloud, rng) for _ in track("VCA", range(_runs(count) if denoise else 1))]
        corners = max(runs, key=cloud.volume)
        return cloud.take(corners), scene.positions[corners]

    return search(choose, scene, count, dilution, denoise)


def _runs(count: int) -> int:
    """A direction that grazes an edge can stop at a mixture, and more corners make more edges."""
    return max(1, min(3 * (count - 2) + 1, 24))


def _is_clean(values: np.ndarray, count: int) -> bool:
    """Whether the signal-to-noise ratio is above the threshold of Eq. 7."""
    mean = values.mean(axis=1, keepdims=True)
    variances = principal_powers(values - mean)
    total, noise = variances.sum() + np.sum(mean**2), variances[count:].sum()
    signal = total - noise - total * count / len(values)
    return bool(noise <= 0 or signal > noise * 10 ** (1.5 + math.log10(count)))


def _corners(cloud: Cloud, rng: np.random.Generator) -> np.ndarray:
    count = len(cloud.points)
    corners: list[int] = []
    for _ in range(count):
        direction = rng.standard_normal(count)
        corners.append(cloud.farthest_from(corners, direction if corners else _level(direction)))
    return np.array(corners)


def _level(direction: np.ndarray) -> np.ndarray:
    """The first direction is orthogonal to the last coordinate, in which the pixels are alike."""
    return np.r_[direction[:-1], 0] if len(direction) > 1 else direction
