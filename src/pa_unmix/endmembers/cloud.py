"""Pixels as points in the subspace of their endmembers, each with its noise.

All four methods look for the corners of this cloud. Dilution, speckle and depth change only a
pixel's brightness, so with dilution the cloud is a cone, and a corner is one of its edges.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pa_unmix.jit import kernel

_TILE = 256


class Cloud(NamedTuple):
    """``points / scale`` lie in a simplex, up to ``noise`` in each coordinate of ``points``."""

    values: np.ndarray  # (bands, n)
    points: np.ndarray  # (components, n); the last row is brightness, or a constant
    scale: np.ndarray  # (n,)
    noise: np.ndarray  # (n,)

    def take(self, indices: np.ndarray) -> Self:
        return type(self)(*(part.take(indices, axis=-1) for part in self))

    @property
    def confidence(self) -> float:
        """The most deviations by which noise moves any one of this many points."""
        return math.sqrt(2 * math.log(len(self.scale) + 1))

    def farthest_from(self, corners: Sequence[int] | np.ndarray, direction: np.ndarray) -> int:
        """The point farthest from the corners' span, whatever its noise (Eq. 8 and 9).

        Distance is measured along the part of ``direction`` that is orthogonal to that span.
        """
        spanning = np.asarray(corners, dtype=np.intp)
        return _farthest(self.points, self.scale, self.noise, self.confidence, spanning, direction)

    def reach_beyond(self, corners: Self) -> float:
        """By what factor one point, in place of one corner, would surely multiply the volume."""
        faces = np.linalg.pinv(np.nan_to_num(corners.points / corners.scale))
        doubt = self.confidence * np.outer(np.linalg.norm(faces, axis=1), self.noise)
        heights = (np.abs(faces @ self.points) - doubt) / self.scale
        return float(np.fmax.reduce(heights, axis=None, initial=0))

    def volume(self, corners: np.ndarray) -> float:
        """The logarithm of the simplex's volume, up to a constant (Eq. 10)."""
        return float(np.linalg.slogdet(self.points[:, corners] / self.scale[corners])[1])


@kernel
def _farthest(
    points: np.ndarray,
    scale: np.ndarray,
    noise: np.ndarray,
    margin: float,
    corners: np.ndarray,
    direction: np.ndarray,
) -> int:
    # Gram-Schmidt on the corners and then the direction. A repeated corner becomes zero.
    count, pixels = points.shape
    basis = np.empty((len(corners) + 1, count))
    for i in range(len(basis)):
        before = after = 0.0
        for k in range(count):
            basis[i, k] = points[k, corners[i]] if i < len(corners) else direction[k]
            before += basis[i, k] ** 2
        for j in range(i):
            overlap = 0.0
            for k in range(count):
                overlap += basis[i, k] * basis[j, k]
            for k in range(count):
                basis[i, k] -= overlap * basis[j, k]
        for k in range(count):
            after += basis[i, k] ** 2
        for k in range(count):
            basis[i, k] = basis[i, k] / np.sqrt(after) if after > 1e-22 * before else 0.0

    best, most, along = 0, -np.inf, np.empty(_TILE)
    for start in range(0, pixels, _TILE):
        size = min(_TILE, pixels - start)
        for p in range(size):
            along[p] = 0.0
        for k in range(count):
            weight, row = basis[-1, k], points[k, start:]
            for p in range(size):
                along[p] += weight * row[p]
        own_noise, own_scale, better = noise[start:], scale[start:], 0
        for p in range(size):
            along[p] = abs(along[p]) - margin * own_noise[p]
            better += along[p] > most * own_scale[p]
        for p in range(size if better else 0):
            if along[p] > most * own_scale[p]:
                best, most = start + p, along[p] / own_scale[p]
    return best


def squared_norms(values: np.ndarray) -> np.ndarray:
    """Of each pixel, along the first axis."""
    return np.einsum("l...,l...->...", values, values)
