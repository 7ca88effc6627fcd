"""One set of spectra and a constraint, prepared once and applied to blocks of pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pa_unmix.abundance.active_set import solve_each
from pa_unmix.abundance.pixels import scratch, solve_pixels
from pa_unmix.abundance.supports import Constraint, tabulate
from pa_unmix.errors import InputError
from pa_unmix.frames import block_indices
from pa_unmix.jit import exact_float, for_kernels
from pa_unmix.stack import MAX_COMPONENTS

# Of the spectra scaled to equal norms. Past it, float32 rounding alone moves amounts by percents.
MAX_CONDITION = 1e6

_CONVERTED_VALUES = 2**17  # how much of another type or order is converted at once
_EVERY_PIXEL = np.empty(0, np.uint8)
_NO_RESIDUAL = np.empty(0, np.float32)


def check_solvable(spectra: np.ndarray, names: Sequence[str]) -> None:
    """Say why ``(components, bands)`` spectra cannot be told apart, if they cannot."""
    count, bands = spectra.shape
    if count > MAX_COMPONENTS:
        raise InputError(f"There are {count} components, and the limit is {MAX_COMPONENTS}.")
    if bands < count:
        raise InputError(
            f"There are fewer bands ({bands}) than components ({count}), so the amounts are not "
            "determined. Use more bands or fewer spectra."
        )
    norms = np.linalg.norm(spectra, axis=1)
    if not norms.all():
        raise InputError(
            f"The spectrum {names[norms.argmin()]} is all zero at these bands. Leave it out."
        )
    left, singular, _ = np.linalg.svd(spectra / norms[:, None], full_matrices=False)
    if singular[-1] * MAX_CONDITION < singular[0]:
        involved = [name for name, part in zip(names, left[:, -1], strict=True) if abs(part) > 1e-3]
        cause = "duplicates" if len(involved) == 2 else "linearly dependent"
        raise InputError(
            f"The spectra {', '.join(involved[:-1])} and {involved[-1]} are {cause} at these "
            "bands, so they cannot be told apart. Leave one out, or use other bands."
        )


@dataclass(frozen=True)
class Solver:
    """A frame kernel: ``solver(block, mask, amounts, residual)``.

    ``as_shares`` divides each pixel's amounts by their sum.
    """

    inverse: np.ndarray
    spectra: np.ndarray
    constraint: Constraint
    as_shares: bool = False

    @classmethod
    def least_squares(
        cls, spectra: np.ndarray, constraint: Constraint, as_shares: bool = False
    ) -> Self:
        """For ``(components, bands)`` spectra that `check_solvable` accepts."""
        spectra = np.ascontiguousarray(spectra, dtype=float)
        q, r = np.linalg.qr(spectra.T)
        return cls(np.linalg.solve(r, q.T), spectra, constraint, as_shares)

    @classmethod
    def projection(cls, matrix: np.ndarray) -> Self:
        """``amounts = matrix @ spectrum``, and no residual."""
        return cls(np.asarray(matrix, dtype=float), np.empty((0, 0)), Constraint.NONE)

    def __call__(
        self,
        block: np.ndarray,
        mask: np.ndarray | None,
        amounts: np.ndarray,
        residual: np.ndarray | None = None,
    ) -> None:
        bands, count = len(block), len(amounts)
        exact_type = exact_float(block)
        ready = block.dtype == exact_type and block[0].flags.c_contiguous
        pieces = (
            [(...,)] if ready else block_indices(block.shape, _CONVERTED_VALUES, split_rows=True)
        )
        padded = np.zeros((count, bands + 3))
        padded[:, :bands] = self.inverse
        change = self.inverse @ self.inverse.sum(axis=0)
        gram, shares = self.spectra @ self.spectra.T, change / (change.sum() or 1)
        given = padded, gram, shares, tabulate(self.spectra, self.constraint)
        for piece in pieces:
            signal = for_kernels(block[:, *piece].reshape(bands, -1), exact_type)
            kept = _EVERY_PIXEL if mask is None else mask[piece].ravel().view(np.uint8)
            out = (
                amounts[:, *piece].reshape(count, -1, copy=False),
                _NO_RESIDUAL if residual is None else residual[piece].reshape(-1, copy=False),
            )
            unsettled = np.empty(signal.shape[1], np.int32)
            left = solve_pixels(
                signal, kept, *given, int(self.constraint), *out, unsettled, *scratch(count)
            )
            if left:
                self._settle(signal, unsettled[:left], *out)
        if self.as_shares:
            with np.errstate(invalid="ignore"):
                amounts /= amounts.sum(axis=0)

    def _settle(
        self, signal: np.ndarray, pixels: np.ndarray, amounts: np.ndarray, residual: np.ndarray
    ) -> None:
        spectra = signal[:, pixels].astype(float)
        # einsum, as BLAS would start threads of its own and round differently with the count.
        solved = np.einsum("kl,lp->pk", self.inverse, spectra)
        solve_each(np.linalg.qr(self.spectra.T, mode="r"), int(self.constraint), solved, solved)
        amounts[:, pixels] = solved.T
        if len(residual):
            misfit = np.linalg.norm(np.einsum("kl,pk->lp", self.spectra, solved) - spectra, axis=0)
            norm = np.linalg.norm(spectra, axis=0)
            residual[pixels] = misfit / np.where(norm > 0, norm, np.nan)
