"""Group lasso with unit sum and positivity (Ammanouil et al., 2014; Dolet et al., Eq. 5-6)."""

import math
from typing import Any

import numpy as np
import xarray as xr

from pa_unmix.endmembers.cloud import Cloud
from pa_unmix.endmembers.group_lasso import solve
from pa_unmix.endmembers.nfindr import largest_simplex
from pa_unmix.endmembers.scene import Scene
from pa_unmix.endmembers.search import search
from pa_unmix.endmembers.subspace import Subspace
from pa_unmix.errors import InputError

PIXELS = 200
_MU_PER_VARIANCE = 2.0
_TOLERANCE = 0.01  # the rows that are used settle long before their weights do


def glup(
    stack: xr.DataArray,
    count: int,
    *,
    mask: Any = None,
    seed: int = 0,
    mu: float | None = None,
    dilution: bool | None = None,
    denoise: bool = True,
) -> xr.DataArray:
    """Find ``count`` endmembers, as the few pixels whose mixtures explain all the others.

    ``mu`` weighs the penalty on the pixels that are used, for data whose largest value is 1.
    By default it follows the data's spread. ``seed`` decides which `PIXELS` pixels are solved
    for: half lie on the cloud's outline, or none without ``denoise``. The other arguments and
    the result are those of `vca`.
    """
    if mu is not None and not 0 < mu < math.inf:
        raise InputError(f"mu must be a positive number, not {mu!r}.")

    def choose(scene: Scene, space: Subspace, cloud: Cloud) -> tuple[Cloud, np.ndarray]:
        chosen = _choose_pixels(cloud, np.random.default_rng(seed), denoise)
        some = cloud.take(chosen)
        # At equal brightness, no dim pixel can stand in for the shadow.
        pixels = some.points / some.scale / np.abs(some.values / some.scale).max()
        used = chosen if count == 1 else chosen[_used_rows(pixels, count, mu)]
        corners = used[largest_simplex(cloud.take(used), seed)]
        return cloud.take(corners), scene.positions[corners]

    return search(choose, Scene.sample(stack, mask, seed, count), count, dilution, denoise)


def _choose_pixels(cloud: Cloud, rng: np.random.Generator, denoise: bool) -> np.ndarray:
    """A random draw can miss an absorber, or hold noise that looks purer than any."""
    usable = np.flatnonzero(cloud.scale > 0)
    if not denoise or len(cloud.points) == 1:
        return rng.permutation(usable)[:PIXELS]
    directions = rng.standard_normal((PIXELS // 2, len(cloud.points)))
    outline: list[int] = []
    for direction in directions:
        # Looking away from the last few extremes reaches the corners of a thin simplex too.
        outline.append(cloud.farthest_from(outline[1 - len(cloud.points) :], direction))
    blur = cloud.noise / cloud.scale
    clear = usable[blur[usable] <= blur[outline].max()]
    return np.concatenate([outline, rng.permutation(clear)[: PIXELS - len(outline)]])


def _used_rows(pixels: np.ndarray, count: int, mu: float | None) -> np.ndarray:
    """The pixels whose rows of X are not zero."""
    spread = np.linalg.svd(pixels - pixels.mean(axis=1, keepdims=True), compute_uv=False)
    thinnest = spread[count - 2] ** 2 / pixels.shape[1]
    weights = solve(pixels, mu or _MU_PER_VARIANCE * thinnest, _TOLERANCE).weights
    used = np.flatnonzero(weights.any(axis=1))
    if np.linalg.matrix_rank(pixels[:, used]) < count:
        raise InputError(
            f"GLUP kept fewer than {count} distinct pixels. Give a smaller mu, or ask for fewer."
        )
    return used
