"""N-FINDR (Winter, 1999; Dolet et al., Eq. 10-11)."""

from typing import Any

import numpy as np
import xarray as xr

from pa_unmix.endmembers.cloud import Cloud
from pa_unmix.endmembers.scene import Scene
from pa_unmix.endmembers.search import search
from pa_unmix.endmembers.subspace import Subspace
from pa_unmix.progress import track

_STARTS = 3
_MOST_SWEEPS = 20


def nfindr(
    stack: xr.DataArray,
    count: int,
    *,
    mask: Any = None,
    seed: int = 0,
    dilution: bool | None = None,
    denoise: bool = True,
) -> xr.DataArray:
    """Find the ``count`` endmembers that span the simplex of the largest volume.

    With ``dilution`` the origin is one more vertex. ``seed`` decides the sample and the pixels
    to start from. The other arguments and the result are those of `vca`.
    """

    def choose(scene: Scene, space: Subspace, cloud: Cloud) -> tuple[Cloud, np.ndarray]:
        whole = cloud if denoise else cloud._replace(scale=np.ones_like(cloud.scale))
        corners = largest_simplex(whole, seed)
        return cloud.take(corners), scene.positions[corners]

    return search(choose, Scene.sample(stack, mask, seed, count), count, dilution, denoise)


def largest_simplex(cloud: Cloud, seed: int) -> np.ndarray:
    """The indices of its corners, from the best of a few random starts."""
    rng = np.random.default_rng(seed)
    starts = rng.choice(np.flatnonzero(cloud.scale > 0), (_STARTS, len(cloud.points)))
    across = rng.standard_normal(len(cloud.points))
    grown = [_grow(cloud, start, across) for start in track("N-FINDR", starts)]
    return max(grown, key=cloud.volume)


def _grow(cloud: Cloud, corners: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Replace each corner in turn by the best pixel, until a sweep changes nothing."""
    seen: set[tuple[int, ...]] = set()
    while (state := tuple(corners)) not in seen and len(seen) < _MOST_SWEEPS:
        seen.add(state)
        for k in range(len(corners)):
            # The volume is the opposite face's area times the height over that face.
            corners[k] = cloud.farthest_from([*corners[:k], *corners[k + 1 :]], across)
    return corners
