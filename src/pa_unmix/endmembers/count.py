"""How many components a stack holds."""

import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pa_unmix.endmembers.scene import Scene
from pa_unmix.endmembers.subspace import principal_powers

_ABOVE_NOISE = 2.0
_LEAST_SHARE = 5e-5  # of the signal's power: two equal absorbers 0.8 degrees apart give this


class Suggestion(NamedTuple):
    components: int
    explained: np.ndarray  # the share of the pixels' power that 1, 2, ... components explain


def suggest_count(stack: xr.DataArray, *, mask: Any = None, seed: int = 0) -> Suggestion:
    """Count the principal axes of the masked pixels that stand above their noise.

    It is a suggestion: light that changes colour with depth adds axes, and absorbers that always
    occur in one ratio share one.
    """
    scene = Scene.sample(stack, mask, seed)
    bands, pixels = scene.values.shape
    powers = principal_powers(scene.values)[:pixels]
    # Each axis is judged by those after it, and the last by neighbouring pixels.
    noise = [powers[after:].mean() for after in range(1, len(powers))]
    noise.append(scene.neighbour_gaps()[1] ** 2)
    by_chance = (1 + math.sqrt(bands / pixels)) ** 2  # Marchenko and Pastur's edge
    clear = powers > np.maximum(
        _ABOVE_NOISE * by_chance * np.array(noise), _LEAST_SHARE * powers.sum()
    )
    count = 1 + np.flatnonzero(clear).max(initial=0)
    return Suggestion(int(count), powers.cumsum() / powers.sum())
