"""Spatio-spectral mean shift, SSM-S (Dolet et al., Eq. 12-14): clusters, and endmembers."""

import functools
import math
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from pa_unmix.abundance.simd import WIDE
from pa_unmix.endmembers.cloud import Cloud
from pa_unmix.endmembers.mean_shift import clusters
from pa_unmix.endmembers.nfindr import largest_simplex
from pa_unmix.endmembers.scene import Scene, Tile, read_tiles, tile_around
from pa_unmix.endmembers.search import search
from pa_unmix.endmembers.subspace import Subspace, principal_powers
from pa_unmix.errors import InputError
from pa_unmix.frames import Output, Step, map_frames
from pa_unmix.sampling import quantile
from pa_unmix.spectra.model import at_bands, bands_of
from pa_unmix.stack import check_stack

SPATIAL_RADIUS = 10.0
MOST_SPATIAL_RADIUS = 100.0
MOST_CLUSTERED_VALUES = 2**26  # in one frame, where each takes about 40 bytes

_FULL_SCALE = 255.0
_HOT = 2.0  # times a bright pixel's peak: what is brighter still does not set the scale
_DEFAULT_SPECTRAL_RANGE = 6.0, 60.0
_SWALLOWED = 1.03  # times the centroids' volume, which a pixel that they hide would give
_WHOLE_PIXELS = 80_000  # a larger stack is clustered in tiles
_TILE = 64
_RANDOM_TILES = 4


class _Radii(NamedTuple):
    spatial: float  # pixels
    spectral: float  # on the scale of 0 to 255
    unit: float  # of that scale, in the signal's unit

    @classmethod
    def resolve(cls, scene: Scene, spatial: float | None, spectral: float | None) -> Self:
        spatial = SPATIAL_RADIUS if spatial is None else spatial
        if not 1 <= spatial <= MOST_SPATIAL_RADIUS:
            raise InputError(
                f"spatial_radius must be from 1 to {MOST_SPATIAL_RADIUS:g} pixels, not {spatial!r}."
            )
        if spectral is not None and not 0 < spectral < math.inf:
            raise InputError(f"spectral_radius must be a positive number, not {spectral!r}.")
        peaks = np.abs(scene.values).max(axis=0)
        unit = min(peaks.max(), _HOT * quantile(peaks, 0.995) or math.inf) / _FULL_SCALE
        return cls(float(spatial), float(spectral or _spectral_radius(scene, unit)), float(unit))

    def narrowing(self) -> list[Self]:
        """These radii, and narrower ones to try if clusters swallow the purest pixels."""
        least = _DEFAULT_SPECTRAL_RANGE[0]
        tries = {max(self.spectral / factor, least) for factor in (1, 3, 10)}
        return [self._replace(spectral=radius) for radius in sorted(tries, reverse=True)]


class _Clusters(NamedTuple):
    """Of one image: its clustered pixels' flat positions and cluster numbers, then per cluster."""

    positions: np.ndarray
    numbers: np.ndarray
    centroids: np.ndarray  # (bands, clusters)
    sizes: np.ndarray
    brightest: np.ndarray  # flat positions

    @classmethod
    def find(cls, image: np.ndarray, inside: np.ndarray, radii: _Radii) -> Self:
        positions, spectra = np.flatnonzero(inside), image[:, inside].astype(float)
        if not len(positions):
            return cls(positions, positions, spectra, positions, positions)
        numbers = clusters(np.array(np.nonzero(inside)), spectra / radii.unit, *radii[:2])
        sizes = np.bincount(numbers)
        centroids = np.array([np.bincount(numbers, band) for band in spectra]) / sizes
        brightest = np.lexsort((spectra.sum(axis=0), numbers))[np.cumsum(sizes) - 1]
        return cls(positions, numbers, centroids, sizes, positions[brightest])


def ssms(
    stack: xr.DataArray,
    count: int,
    *,
    mask: Any = None,
    spatial_radius: float | None = None,
    spectral_radius: float | None = None,
    seed: int = 0,
    dilution: bool | None = None,
    denoise: bool = True,
) -> xr.DataArray:
    """Find ``count`` endmembers, as the most distinct centroids of the `ssms_clusters`.

    A large stack is clustered in tiles: around its most extreme pixels, and at places that
    ``seed`` decides. Each source is its cluster's brightest pixel. Without ``denoise`` the
    centroids are returned as they are. The other arguments and the result are those of `vca`.
    """
    scene = Scene.sample(stack, mask, seed, count)
    radii = _Radii.resolve(scene, spatial_radius, spectral_radius)

    def choose(scene: Scene, space: Subspace, pixels: Cloud) -> tuple[Cloud, np.ndarray]:
        tiles = _tiles(scene, pixels, seed)
        images = read_tiles(scene.stack, scene.mask, tiles)
        for own in radii.narrowing() if spectral_radius is None else [radii]:
            centroids, sizes, sources = _cluster_tiles(scene, tiles, images, own)
            cloud = space.cloud(centroids, sizes)
            chosen = (
                largest_simplex(cloud, seed) if (cloud.scale > 0).any() else np.zeros(count, int)
            )
            corners = space.cloud(centroids[:, chosen])
            distinct = np.linalg.matrix_rank(corners.points) == count
            if distinct and (not denoise or pixels.reach_beyond(corners) < _SWALLOWED):
                break
        if not distinct:
            raise InputError(
                f"SSM-S found fewer than {count} distinct clusters. Give a smaller "
                "spectral_radius, or ask for fewer components."
            )
        return corners, sources[chosen]

    return search(choose, scene, count, dilution, denoise)


def ssms_clusters(
    stack: xr.DataArray,
    *,
    mask: Any = None,
    spatial_radius: float | None = None,
    spectral_radius: float | None = None,
    spectra: xr.DataArray | None = None,
) -> xr.DataArray:
    """Label clusters of pixels that are close in both place and spectrum, frame by frame.

    Parameters
    ----------
    spatial_radius
        R_S, in pixels: 10 by default.
    spectral_radius
        R_lambda, on a scale on which the largest value, bar hot pixels, is 255. By default it
        spans the noise and speckle between neighbouring pixels.
    spectra
        Label each cluster with the number, from 1, of the spectrum that it is most like.
        Otherwise each frame's clusters are numbered from 1, largest first.

    Returns
    -------
    int32 over the stack's dims without ``wavelength``, and 0 outside the mask.
    """
    stack = check_stack(stack)
    _check_frame_size(stack)
    scene = Scene.sample(stack, mask, 0)
    radii = _Radii.resolve(scene, spatial_radius, spectral_radius)
    shapes = None if spectra is None else at_bands(spectra, bands_of(stack)).values
    step = Step(functools.partial(_label, radii, shapes), (scene.mask,))
    return map_frames(step, stack, Output(np.int32))[0].rename("clusters")


def _check_frame_size(stack: xr.DataArray) -> None:
    bands, *_, rows, columns = stack.shape
    if rows * columns > (most := MOST_CLUSTERED_VALUES // max(bands, WIDE)):
        raise InputError(
            f"A frame has {rows * columns:,} pixels, and with {bands} bands the limit for a map of "
            f"clusters is {most:,}. Crop the scan, or choose fewer bands."
        )


def _label(
    radii: _Radii,
    shapes: np.ndarray | None,
    block: np.ndarray,
    mask: np.ndarray | None,
    out: np.ndarray,
) -> None:
    out[...] = 0
    for frame, labels in enumerate(out):
        inside = np.isfinite(block[:, frame]).all(axis=0) & (mask is None or mask[frame])
        found = _Clusters.find(block[:, frame], inside, radii)
        if shapes is None:
            names = np.argsort(np.argsort(-found.sizes, kind="stable"))
        else:
            names = ((shapes.T / np.linalg.norm(shapes, axis=1)).T @ found.centroids).argmax(axis=0)
        labels.flat[found.positions] = 1 + names[found.numbers]


def _spectral_radius(scene: Scene, unit: float) -> float:
    """Wide enough for speckle, unless neighbouring pixels are really different materials."""
    apart, in_shape = (gap / unit for gap in scene.neighbour_gaps())
    noise = math.sqrt(principal_powers(scene.values)[-1]) / unit
    explained = min(1.0, (5 * noise + 0.5) / (in_shape + 0.5))
    return float(np.clip(2.5 * apart * explained**2, *_DEFAULT_SPECTRAL_RANGE))


def _tiles(scene: Scene, pixels: Cloud, seed: int) -> list[tuple[Any, ...]]:
    """Indices of the images to cluster, after the band axis."""
    *outer, rows, columns = shape = scene.stack.shape[1:]
    if math.prod(shape) <= _WHOLE_PIXELS:
        return [(*frame, slice(0, rows), slice(0, columns)) for frame in np.ndindex(*outer)]
    random = np.random.default_rng(seed).choice(scene.positions, _RANDOM_TILES)
    centres = np.concatenate([scene.positions[largest_simplex(pixels, seed)], random])
    return [tile_around(np.unravel_index(centre, shape), _TILE // 2) for centre in centres]


def _cluster_tiles(
    scene: Scene, tiles: list[tuple[Any, ...]], images: list[Tile], radii: _Radii
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All the tiles' centroids, sizes and sources, as flat positions in the stack."""
    shape = scene.stack.shape[1:]
    found = [_Clusters.find(image, inside, radii) for image, inside in images]
    sources = []
    for (*frame, rows, columns), (_, inside), own in zip(tiles, images, found, strict=True):
        y, x = np.unravel_index(own.brightest, inside.shape)
        sources.append(np.ravel_multi_index((*frame, rows.start + y, columns.start + x), shape))
    centroids, sizes = np.hstack([f.centroids for f in found]), np.hstack([f.sizes for f in found])
    return centroids, sizes, np.concatenate(sources)
