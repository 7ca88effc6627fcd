"""The span of the endmembers, fitted to a sample of pixels, and the noise that lies outside it."""

import math
from typing import NamedTuple, Self

import numpy as np

from pa_unmix.endmembers.cloud import Cloud, squared_norms
from pa_unmix.errors import InputError
from pa_unmix.sampling import quantile

_RANK_TOLERANCE = 2e-6  # of the largest singular value: a few float32 roundings
_LEAST_NOISE = 2e-7  # of a pixel's norm, likewise
_NOISE_GROUPS = 8
_NOISE_PIXELS = 2048
_FEWEST_RARE, _RARE_WEIGHT = 5, 20.0
_FAR = 100.0  # a constant coordinate this large turns angles into plain distances


class Noise(NamedTuple):
    """A variance of ``floor + growth x power``, where a pixel's power is its squared norm."""

    floor: float = 0.0
    growth: float = 0.0

    @classmethod
    def fit(cls, outside: np.ndarray, power: np.ndarray, freedom: int) -> Self:
        """From ``(bands, n)`` misfits of ``freedom`` dimensions, in groups of equal power."""
        stray = squared_norms(outside)
        groups = min(_NOISE_GROUPS, len(power))
        order = np.argsort(power)[len(power) % groups :].reshape(groups, -1)
        middle = order.shape[1] // 2
        x, y = power[order[:, middle]], np.sort(stray[order])[:, middle]
        if not (x.any() and y.any()):
            return cls()
        # What strays most from the subspace presumably strays as much within it.
        spare = np.linalg.eigvalsh(_moments(outside * (stray <= quantile(stray, 0.99))))
        median_of_chi_square = (1 - 2 / (9 * freedom)) ** 3
        y *= spare[-1] / spare.sum() / median_of_chi_square
        spread = x - x.mean()
        slope = spread @ y / (spread @ spread) if spread.any() else 0.0
        growth = min(max(slope, 0.0), y.sum() / x.sum())
        return cls(y.mean() - growth * x.mean(), growth)


class Subspace(NamedTuple):
    axes: np.ndarray  # (components, bands), or one fewer without dilution
    centre: np.ndarray | None  # (bands, 1); None with dilution
    reach: float  # the norm of a bright pixel
    noise: Noise = Noise()
    has_room: bool = False  # whether the weakest axis holds little more than noise

    @classmethod
    def fit(cls, values: np.ndarray, count: int, dilution: bool) -> tuple[Self, Cloud]:
        """Also places the ``(bands, n)`` pixels. Refuses more components than their rank."""
        power = squared_norms(values)
        bright = quantile(power, 0.99) or power.max()
        centre = None if dilution else values.mean(axis=1, keepdims=True)
        moved = values if centre is None else values - centre
        hot = np.flatnonzero(power > bright)  # count as merely bright, so none can turn the axes
        moments = _moments(moved) - _moments(moved[:, hot] * np.sqrt(1 - bright / power[hot]))
        kept = count if dilution else count - 1
        variances, vectors = _eigen(moments)
        found = int((variances > _RANK_TOLERANCE**2 * np.minimum(power, bright).sum()).sum())
        if found < kept:
            raise _rank_error(count, found + count - kept, values)

        turned = _brightness_last if dilution else np.asarray
        space = cls(turned(vectors[:kept]), centre, math.sqrt(bright))
        points, stray = space._project(values, power)
        if freedom := len(values) - kept:
            has_room = variances[kept - 1] < 2 * variances[kept]
            if (rare := space._rare(values, power, stray, has_room)) is not None:
                capped = moved[:, rare] * np.sqrt(bright / np.maximum(power[rare], bright))
                variances, vectors = _eigen(moments + _RARE_WEIGHT * _moments(capped))
                space = space._replace(axes=turned(vectors[:kept]))
                points, stray = space._project(values, power)
                has_room = variances[kept - 1] < 2 * variances[kept]
            some = slice(None, None, max(1, len(power) // _NOISE_PIXELS))
            noise = Noise.fit(space._outside(values[:, some].copy()), power[some], freedom)
            space = space._replace(noise=noise, has_room=has_room)
        return space, space._cloud(values, power, points, stray)

    def cloud(self, values: np.ndarray, sizes: np.ndarray | int = 1) -> Cloud:
        """Place ``(bands, n)`` spectra, each the mean of ``sizes`` pixels."""
        power = squared_norms(values)
        return self._cloud(values, power, *self._project(values, power), sizes)

    def _cloud(
        self,
        values: np.ndarray,
        power: np.ndarray,
        points: np.ndarray,
        stray: np.ndarray,
        sizes: np.ndarray | int = 1,
    ) -> Cloud:
        expected = (self.noise.floor + self.noise.growth * power) / sizes
        noise = np.sqrt(np.maximum(expected, stray) + _LEAST_NOISE**2 * power)
        if self.centre is not None:
            points = np.vstack([points, np.full(len(power), _FAR * self.reach)])
        # A pixel that is not bright, but dark or negative, has no shape to speak of.
        scale = np.where(points[-1] > noise, points[-1], np.nan)
        return Cloud(values, points, scale, noise)

    def _rare(
        self, values: np.ndarray, power: np.ndarray, stray: np.ndarray, has_room: bool
    ) -> np.ndarray | None:
        """A few pixels that stray far, all in one direction: an absorber that the axes missed."""
        # With more spare bands, noise varies less in size and agrees less in direction. Without
        # an axis to spare, what strays is more likely the absorbers' own variation.
        chance = math.sqrt(2 / (len(values) - len(self.axes))) if has_room else 1
        usual = min(4, 1 + 6 * chance) * quantile(stray, 0.95)
        far = np.flatnonzero(stray > usual + _RANK_TOLERANCE**2 * power)
        if len(far) < _FEWEST_RARE:
            return None
        outside = self._outside(values[:, far])
        outside /= np.linalg.norm(outside, axis=0)
        alike = outside[:, stray[far].argsort()[-32:]].T @ outside > min(0.9, 0.35 + 1.5 * chance)
        group = far[alike[np.argmax(alike @ np.sqrt(stray[far]))]]
        return group if len(group) >= _FEWEST_RARE else None

    def _outside(self, values: np.ndarray) -> np.ndarray:
        moved = values if self.centre is None else values - self.centre
        return moved - self.axes.T @ (self.axes @ moved)

    def _project(self, values: np.ndarray, power: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coordinates, and the variance in each direction outside the subspace."""
        moved = values if self.centre is None else values - self.centre
        points = self.axes @ moved
        total = power if self.centre is None else squared_norms(moved)
        return points, np.abs(total - squared_norms(points)) / max(len(values) - len(points), 1)


def principal_powers(values: np.ndarray) -> np.ndarray:
    """Mean squares of ``(bands, n)`` values along their principal axes, largest first."""
    return np.linalg.eigvalsh(_moments(values) / values.shape[1])[::-1].clip(0)


def _moments(values: np.ndarray) -> np.ndarray:
    return values @ values.T


def _eigen(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    variances, vectors = np.linalg.eigh(moments)
    vectors = vectors.T[::-1]
    return variances[::-1], vectors * np.where(vectors.sum(axis=1, keepdims=True) < 0, -1, 1)


def _brightness_last(axes: np.ndarray) -> np.ndarray:
    """Turn the axes so that the last is as near as can be to the sum over bands."""
    towards = axes.sum(axis=1, keepdims=True)
    turn = np.linalg.qr(towards, mode="complete")[0].T[::-1]
    return (turn * np.sign(turn[-1] @ towards).item()) @ axes if towards.any() else axes[::-1]


def _rank_error(count: int, rank: int, values: np.ndarray) -> InputError:
    if not np.ptp(values, axis=1).any():
        return InputError(
            "All the pixels are identical, so there are no spectra to tell apart. "
            "Check the scan and the mask."
        )
    return InputError(
        f"The pixels have rank {rank}: they are mixtures of no more than that many spectra, and "
        f"{count} components were asked for. Ask for fewer, or widen the mask."
    )
