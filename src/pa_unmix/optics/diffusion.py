"""Light in a 2-D slice of tissue, by the diffusion approximation on finite volumes.

The beam is followed as collimated light until it scatters (the delta-Eddington form), which
keeps the model close to transport theory in the first millimetre too.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage, sparse, special
from scipy.sparse.linalg import splu

from pa_unmix.errors import InputError
from pa_unmix.frames import in_threads
from pa_unmix.optics.cells import CELL_MM, Grid

ANISOTROPY = 0.9  # of soft tissue; it matters only in the first millimetre
# Diffusion overrates the light inside a strong absorber. The P2 approximation divides it by
# 1 + 0.42 mua / musp in a large one; Monte Carlo vessels of under a millimetre show half of that.
SELF_SHADING = 0.2
DARK = 1e-30


class Beam(NamedTuple):
    """Light from above. ``width_mm=None`` is infinitely wide.

    A Gaussian's width is its 1/e^2 diameter. The offset runs from the image's middle to its right.
    """

    width_mm: float | None = None
    profile: Literal["flat", "gaussian"] = "flat"
    offset_mm: float = 0.0

    def check(self) -> None:
        width = 1 if self.width_mm is None else self.width_mm
        if not (0 < width < math.inf and math.isfinite(self.offset_mm)):
            raise InputError(f"The beam needs a positive width and a finite offset; got {self}.")
        if self.profile not in ("flat", "gaussian"):
            raise InputError(f"The beam's profile is flat or gaussian, not {self.profile!r}.")

    def irradiance(self, edges: np.ndarray) -> np.ndarray:
        """The mean between each two ``edges``, which are in mm from the image's middle."""
        if self.width_mm is None:
            return np.ones(len(edges) - 1)
        radius, position = self.width_mm / 2, edges - self.offset_mm
        if self.profile == "flat":
            integral = np.clip(position, -radius, radius)
        else:
            integral = radius * math.sqrt(math.pi / 8) * special.erf(position * 2**0.5 / radius)
        return np.diff(integral) / np.diff(edges)


WIDE = Beam()


def diffuse(
    mua: ArrayLike,
    musp: ArrayLike,
    pixel_mm: float | tuple[float, float],
    *,
    beam: Beam = WIDE,
    mismatch: float = 1.0,
    cell_mm: float = CELL_MM,
) -> np.ndarray:
    """Fluence for an incident irradiance of 1, as float32 in the shape of ``mua``.

    The tissue begins at the top edge of row 0.

    Parameters
    ----------
    mua, musp
        Absorption and reduced scattering in 1/mm. ``mua`` is ``(y, x)`` or ``(bands, y, x)``,
        and ``musp`` broadcasts against it.
    mismatch
        1 where the skin reflects no light back in, as under water or gel, and about 3 in air.
    cell_mm
        Pixels are pooled into cells of up to this size. Larger cells are faster.
    """
    mua, musp = np.broadcast_arrays(np.asarray(mua), np.asarray(musp))
    if mua.ndim not in (2, 3) or not (np.all(mua >= 0) and np.all(musp > 0)):
        raise InputError("Give mua of 0 or more and positive musp, as (y, x) or (bands, y, x).")
    shape = mua.shape[-2:]
    grid = Grid(shape, pixel_mm, cell_mm)
    medium = Medium(grid, grid.under(np.zeros(shape[1])), beam, mismatch)
    fluence = medium.solve(*(grid.pool(optics.reshape(-1, *shape)) for optics in (mua, musp)))
    return grid.spread(fluence).reshape(mua.shape)


class Medium:
    """The cells ``inside`` the tissue and their light, to be solved for any optics.

    With no ``beam``, the tissue's whole outline is lit by diffuse light.
    """

    def __init__(
        self, grid: Grid, inside: np.ndarray, beam: Beam | None, mismatch: float = 1.0
    ) -> None:
        if not inside.any():
            raise InputError("There is no tissue under the surface. Put the surface on the image.")
        self.grid, self._inside = grid, inside
        self._skin = 2 * mismatch  # its resistance: the flux through it is the fluence over this
        number = np.cumsum(inside).reshape(inside.shape) - 1
        self._nearest = number[
            *ndimage.distance_transform_edt(~inside, return_distances=False, return_indices=True)
        ]
        edges = np.cumsum([0, *grid.widths[0]])
        self._irradiance = None if beam is None else beam.irradiance(edges - edges[-1] / 2)
        self._open = [_open_faces(inside, axis) for axis in (0, 1)]

        # The matrix has the same pattern for all optics, so its entries are put in order once.
        pairs = [_neighbours(axis) for axis in (0, 1)]
        self._linked = [inside[first] & inside[second] for first, second in pairs]
        here, there = (
            np.concatenate([number[pairs[axis][end]][self._linked[axis]] for axis in (0, 1)])
            for end in (0, 1)
        )
        own = number[inside]
        places = np.concatenate([here, there, own]), np.concatenate([there, here, own])
        self._pattern = sparse.csc_array((np.arange(len(places[0])), places))

    def solve(self, mua: np.ndarray, musp: np.ndarray) -> np.ndarray:
        """Float32 fluence in every cell, margins included, as ``(bands, rows, columns)``.

        The optics have a number for each band, or an image as `Grid.pool` gives it. Outside the
        tissue, the fluence is that of the nearest tissue.
        """
        optics = list(zip(self.grid.extend(mua), self.grid.extend(musp), strict=True))
        return np.array(in_threads(lambda band: self._solve_band(*band), optics), np.float32)

    def _solve_band(self, mua: np.ndarray, musp: np.ndarray) -> np.ndarray:
        inside, height, width = self._inside, self.grid.heights, self.grid.widths
        resistivity = 3 * (mua + musp)  # 1 / D
        unshaded = 1 / (1 + SELF_SHADING * mua / musp)
        diagonal = mua * unshaded * height * width
        leaks = np.zeros(inside.shape)
        links = []
        for axis, (along, across) in enumerate([(height, width), (width, height)]):
            half = resistivity * along / 2  # the resistance from a cell's middle to its face
            first, second = _neighbours(axis)
            flow = self._linked[axis] * across / (half[first] + half[second])
            diagonal[first] += flow
            diagonal[second] += flow
            links.append(-flow[self._linked[axis]])
            leaks += self._open[axis] * across / (half + self._skin)
        if self._irradiance is None:
            direct, source = np.zeros(inside.shape), 4 * leaks
        else:
            direct, source = self._scatter_beam(mua, musp, resistivity * height / 2)

        entries = np.concatenate([*links, *links, (diagonal + leaks)[inside]])
        pattern = self._pattern
        factors = splu(
            sparse.csc_array((entries[pattern.data], pattern.indices, pattern.indptr)),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            panel_size=1,
            relax=4,
            options={"SymmetricMode": True},
        )
        total = factors.solve(source[inside]) * unshaded[inside] + direct[inside]
        return np.maximum(total, DARK)[self._nearest]

    def _scatter_beam(
        self, mua: np.ndarray, musp: np.ndarray, half: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's mean collimated fluence, and the diffuse light that it gains."""
        inside, height = self._inside, self.grid.heights
        scattering = musp * (1 + ANISOTROPY)
        thickness = (mua + scattering) * height
        crossed = np.cumsum(thickness * inside, axis=0) - thickness * inside
        entering = self._irradiance * np.exp(-crossed) * inside
        direct = entering * -np.expm1(-thickness) / thickness
        source = scattering * height * direct
        # Scattered light keeps some forward drift, which carries it across horizontal faces.
        drift = ANISOTROPY * musp / (mua + musp) * entering
        covered = np.zeros_like(inside)
        covered[1:] = inside[:-1]
        drift *= np.where(covered, 1, half / (half + self._skin))
        source += drift
        source[:-1] -= np.where(covered, drift, 0)[1:]
        return direct, source * self.grid.widths


def _neighbours(axis: int) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    others = (slice(None),) * axis
    return (*others, slice(None, -1)), (*others, slice(1, None))


def _open_faces(inside: np.ndarray, axis: int) -> np.ndarray:
    """How many of a cell's two faces along ``axis`` let light out. The margins' far ends do not."""
    first, second = _neighbours(axis)
    faces = np.zeros(inside.shape)
    faces[first] += ~inside[second]
    faces[second] += ~inside[first]
    if axis == 0:
        faces[0] += 1
    return faces
