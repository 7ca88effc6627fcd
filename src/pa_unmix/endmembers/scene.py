"""What the extractors share: the checked input, its mask, and a sample of its pixels."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from pa_unmix.endmembers.cloud import Cloud, squared_norms
from pa_unmix.endmembers.subspace import Noise, Subspace, principal_powers
from pa_unmix.errors import InputError
from pa_unmix.frames import frame_count, sample_frames
from pa_unmix.masking.foreground import SAMPLED_FRAMES, foreground
from pa_unmix.progress import compute
from pa_unmix.sampling import Ranked, loaded, pixels_at, sample_pixels
from pa_unmix.spectra.model import relabelled
from pa_unmix.stack import MAX_COMPONENTS, as_mask, check_stack, image_dims

# An absorber in 0.1 % of the pixels is missing from a sample of this size once in ten million.
SAMPLE = 2**14
_LOADED_BYTES = 2**27  # a lazy stack up to this size is read once, and not once for each pass
_NEARBY = 128  # pixels around a place, within which neighbours are compared

Tile = tuple[np.ndarray, np.ndarray]  # (bands, y, x), and its finite pixels inside the mask


class Scene(NamedTuple):
    """A checked stack with its mask, and a sample of its pixels with their flat positions."""

    stack: xr.DataArray
    mask: xr.DataArray | None
    values: np.ndarray
    positions: np.ndarray

    @classmethod
    def sample(cls, stack: xr.DataArray, mask: Any, seed: int, count: int = 1) -> Self:
        stack = check_stack(stack)
        _check_count(count, len(stack))
        inside = as_mask(mask, stack)
        if stack.nbytes <= _LOADED_BYTES or frame_count(stack) == 1:
            stack, inside = loaded(stack, inside)
        if mask is None:
            inside = _default_mask(stack, count)
        values, positions = sample_pixels(stack, inside, SAMPLE, seed)
        values = values.astype(float)
        if not (total := values.sum()) and not values.any():
            raise InputError(
                "The mask is empty: no pixel stands out from the noise. Give a mask of your own."
                if mask is None
                else "The mask is empty, or its pixels are all zero or not finite. Widen it."
            )
        if total < 0 and -total > 0.5 * np.abs(values).sum():
            raise InputError(
                "The masked pixels are negative, and absorbers are not. Flip the sign."
            )
        return cls(stack, inside, values, positions)

    @property
    def is_complete(self) -> bool:
        return len(self.positions) < SAMPLE

    def with_pixels(self, more: Ranked) -> Self:
        new = ~np.isin(more.positions, self.positions)
        values = np.hstack([self.values, more.values[:, new]])
        return self._replace(values=values, positions=np.r_[self.positions, more.positions[new]])

    def neighbour_gaps(self) -> tuple[float, float]:
        """The usual largest difference of nearby pixels: as they are, and at equal brightness."""
        middle = self.positions[len(self.positions) // 2]
        centre = np.unravel_index(middle, self.stack.shape[1:])
        ((image, inside),) = read_tiles(self.stack, self.mask, [tile_around(centre, _NEARBY)])
        rows, columns = np.nonzero(inside[:, 2:] & inside[:, :-2])  # the next pixel shares blur
        some = slice(None, None, 1 + len(rows) // 4096)
        a, b = (image[:, rows[some], columns[some] + shift].astype(float) for shift in (0, 2))
        lit = b.any(axis=0)
        if not lit.any():
            return 0.0, 0.0
        a, b = a[:, lit], b[:, lit]
        gain = np.einsum("lp,lp->p", a, b) / squared_norms(b)
        apart, in_shape = (np.median(np.abs(a - factor * b).max(axis=0)) for factor in (1, gain))
        return float(apart), float(in_shape)

    def subspace(self, count: int, dilution: bool) -> tuple[Subspace, Cloud]:
        """The span of ``count`` endmembers, and the sample in it."""
        space, cloud = Subspace.fit(self.values, count, dilution)
        if len(space.axes) < len(self.values):
            return space, cloud
        # No band is left over to show the noise, so it must come from neighbouring pixels.
        noise = self.neighbour_gaps()[1]
        if noise > 0.05 * space.reach:  # then neighbours are different materials
            return space, cloud
        space = space._replace(noise=Noise(floor=noise**2))
        return space, space.cloud(self.values)


def tile_around(centre: Sequence[Any], reach: int) -> tuple[Any, ...]:
    """The index, after the band axis, of a square around a pixel."""
    *frame, y, x = map(int, centre)
    return *frame, *(slice(max(at - reach, 0), at + reach) for at in (y, x))


def read_tiles(
    stack: xr.DataArray, mask: xr.DataArray | None, tiles: Sequence[tuple[Any, ...]]
) -> list[Tile]:
    """Load parts of frames, given their indices after the band axis."""
    inside = xr.Variable((), True) if mask is None else mask.variable
    spread = inside.set_dims({dim: stack.sizes[dim] for dim in stack.dims[1:]}).data
    (parts,) = compute("Reading frames", [(stack.data[:, *at], spread[at]) for at in tiles])
    return [(np.asarray(image), own & np.isfinite(image).all(axis=0)) for image, own in parts]


def with_sources(spectra: xr.DataArray, stack: xr.DataArray, places: Iterable[Any]) -> xr.DataArray:
    """Record where spectra came from, given pixel indices along each of the stack's image dims."""
    sources = zip(image_dims(stack), places, strict=True)
    return relabelled(spectra, **{f"source_{dim}": indices for dim, indices in sources})


def _default_mask(stack: xr.DataArray, count: int) -> xr.DataArray | None:
    """The foreground, or ``None`` for every pixel of a scene that has no background."""
    frames = sample_frames(stack, SAMPLED_FRAMES)
    rng = np.random.default_rng(0)
    pixels = frames[0][0].size
    values = np.hstack([pixels_at(frame, rng.integers(pixels, size=512)) for frame in frames])
    if np.isfinite(values).all():
        values = values.astype(float)
        brightness = values.mean(axis=0)
        noise = np.sqrt(principal_powers(values)[-1])
        if brightness.min() > max(5 * noise, 0.2 * brightness.max()):
            return None
    mask = foreground(stack)
    # With no band to spare, the mask can take every difference between pixels for noise.
    all_noise = count == len(stack) and values.mean() > 0.5 * values.std() and not mask.any()
    return None if all_noise else mask


def _check_count(count: int, bands: int) -> None:
    if not isinstance(count, numbers.Integral) or not 1 <= count <= MAX_COMPONENTS:
        raise InputError(
            f"The count of components must be a whole number from 1 to {MAX_COMPONENTS}, "
            f"not {count!r}."
        )
    if count > bands:
        raise InputError(
            f"There are fewer bands ({bands}) than components ({count}), and the data's rank "
            "cannot exceed its bands. Ask for fewer components."
        )
