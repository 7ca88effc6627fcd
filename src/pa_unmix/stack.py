"""The stack: its axes, its checks, and the one place where grids are matched."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pa_unmix.errors import InputError

DIMS = ("wavelength", "t", "z", "y", "x")
UNITS = {"wavelength": "nm", "t": "s", "z": "mm", "y": "mm", "x": "mm"}

MAX_BANDS = 2048
MAX_COMPONENTS = 32
MAX_FRAMES = 1_000_000
MAX_FRAME_VALUES = 2**30  # bands x rows x columns

SAME_BAND_NM = 0.01
SAME_POSITION_PIXELS = 0.01


def as_stack(
    array: Any,
    wavelengths: ArrayLike | str,
    *,
    dims: Sequence[str] | None = None,
    pixel_mm: float | Sequence[float] | None = None,
) -> xr.DataArray:
    """Label a NumPy or Dask array as a stack, with wavelength first and ascending.

    Parameters
    ----------
    array
        Real values of any type. A single spectrum becomes a stack of one pixel.
    wavelengths
        One per band, in nm: numbers, or text such as ``"700,730,760"`` or ``"700:900:20"``.
    dims
        The array's axes in order, from ``wavelength``, ``t``, ``z``, ``y`` (depth) and ``x``.
        Three axes are ``(wavelength, y, x)`` unless named; more must be named.
    pixel_mm
        One size for ``y`` and ``x``, or ``(y, x)``, or ``(z, y, x)``.
    """
    if isinstance(array, xr.DataArray):
        if dims is None and "wavelength" in array.dims:
            dims = [str(dim) for dim in array.dims]
        kept = {dim: array[dim].values for dim in DIMS[1:] if dim in array.indexes}
        array = array.data
    else:
        kept = {}
    if not hasattr(array, "dask"):
        array = array if isinstance(array, np.ndarray) else np.asarray(array)
    if dims is None:
        if array.ndim not in (1, 3):
            raise InputError(
                f"An array of shape {array.shape} needs its axes named, in order, "
                f"from {', '.join(DIMS)}: for example dims=('wavelength', 't', 'y', 'x')."
            )
        dims = ("wavelength",) if array.ndim == 1 else ("wavelength", "y", "x")
    dims = tuple(split_words(dims))
    _check_dims(dims)
    if len(dims) != array.ndim:
        raise InputError(f"{len(dims)} axes are named {dims}, but the shape is {array.shape}.")
    bands = check_wavelengths(wavelengths)
    count = array.shape[dims.index("wavelength")]
    if len(bands) != count:
        raise InputError(
            f"{len(bands)} wavelengths were given for {count} bands (shape {array.shape}, "
            f"axes {', '.join(dims)}). Give one wavelength per band, or name the axes."
        )
    coords = {dim: axis(dim, values) for dim, values in kept.items() if dim in dims}
    coords["wavelength"] = axis("wavelength", bands)
    stack = check_stack(xr.DataArray(array, dims=dims, coords=coords))
    note_reordering(stack, bands)
    return stack if pixel_mm is None else with_pixel_size(stack, pixel_mm)


def note_reordering(stack: xr.DataArray, given: np.ndarray | None) -> None:
    """Remember that the user typed the bands in another order than the stack now has."""
    if given is not None and (np.diff(given) < 0).any():
        stack.coords.variables["wavelength"].encoding["reordered"] = True


def was_reordered(stack: xr.DataArray) -> bool:
    return "reordered" in stack.coords.variables["wavelength"].encoding


def split_words(typed: Any) -> Any:
    """The words of a typed list such as ``"t, wavelength, y, x"``. Anything else is kept."""
    return typed.lower().replace(",", " ").split() if isinstance(typed, str) else typed


def axis(dim: str, values: ArrayLike) -> xr.Variable:
    """A coordinate that carries its unit."""
    return xr.Variable(dim, np.asarray(values, dtype=float), {"units": UNITS[dim]})


def with_pixel_size(image: xr.DataArray, pixel_mm: float | Sequence[float]) -> xr.DataArray:
    """Give ``y`` and ``x``, or ``z`` too, coordinates in mm that start at 0."""
    sizes = np.atleast_1d(np.asarray(pixel_mm, dtype=float))
    sizes = np.repeat(sizes, 2) if sizes.size == 1 else sizes
    dims = [dim for dim in DIMS[2:] if dim in image.dims][-sizes.size :]
    if len(dims) != sizes.size or not np.all(np.isfinite(sizes) & (sizes > 0)):
        raise InputError(
            f"The pixel size must be one positive length in mm, or one for each of "
            f"{', '.join(dims)}; got {pixel_mm}."
        )
    return image.assign_coords(
        {d: axis(d, np.arange(image.sizes[d]) * s) for d, s in zip(dims, sizes, strict=True)}
    )


def check_stack(stack: xr.DataArray) -> xr.DataArray:
    """Return ``stack`` with its axes and bands in our order, or say why it is no stack."""
    if not isinstance(stack, xr.DataArray):
        raise InputError(
            f"Expected a stack, not {type(stack).__name__}. "
            "Make one with as_stack(array, wavelengths) or read(path)."
        )
    _check_dims(stack.dims)
    if "wavelength" not in stack.coords:
        raise InputError("The stack has no wavelengths. Use as_stack(array, wavelengths).")
    if stack.dtype.kind not in "biuf":
        raise InputError(f"A stack holds real numbers, not {stack.dtype}.")
    if stack.size == 0:
        raise InputError(f"The stack is empty: its shape is {stack.shape}.")
    if missing := [dim for dim in ("y", "x") if dim not in stack.dims]:
        stack = stack.expand_dims(missing)
    order = tuple(dim for dim in DIMS if dim in stack.dims)
    if stack.dims != order:
        stack = stack.transpose(*order)
    check_size(stack.sizes)
    bands = check_wavelengths(stack.indexes["wavelength"])
    return _take_bands(stack, np.argsort(bands))


def check_size(sizes: Mapping[Any, int]) -> None:
    """Refuse a stack past the stated limits, from its sizes alone."""
    frame = sizes.get("wavelength", 1) * sizes["y"] * sizes["x"]
    for count, limit, what in (
        (sizes.get("wavelength", 1), MAX_BANDS, "bands"),
        (sizes.get("t", 1) * sizes.get("z", 1), MAX_FRAMES, "frames"),
        (frame, MAX_FRAME_VALUES, "values in one frame (bands x rows x columns)"),
    ):
        if count > limit:
            raise InputError(
                f"The stack has {count:,} {what}, and the limit is {limit:,}. "
                "Check its axes, or work on a part of it."
            )


def _check_dims(dims: Sequence[Hashable]) -> None:
    if "wavelength" not in dims or len(set(dims)) < len(dims) or not set(dims) <= set(DIMS):
        raise InputError(
            f"The axes {tuple(dims)} do not make a stack. Name each once, from "
            f"{', '.join(DIMS)}; wavelength must be among them."
        )


def check_wavelengths(wavelengths: ArrayLike | str) -> np.ndarray:
    """Return distinct wavelengths in nm as floats, in the order given."""
    if isinstance(wavelengths, str):
        wavelengths = parse_wavelengths(wavelengths)
    try:
        bands = np.asarray(wavelengths, dtype=float).ravel()
    except (TypeError, ValueError):
        raise InputError(f"Wavelengths must be numbers in nm; got {wavelengths!r}.") from None
    if bands.size == 0 or not np.all(np.isfinite(bands) & (bands >= 0)):
        raise InputError(f"Wavelengths must be positive numbers in nm; got {wavelengths}.")
    if (longest := bands.max()) < 100:
        unit = "metres" if longest < 1e-4 else "micrometres" if longest < 20 else "band numbers"
        raise InputError(
            f"Wavelengths from {bands.min():g} to {longest:g} look like {unit}. Give them in nm."
        )
    ascending = np.sort(bands)
    if (repeated := ascending[1:][np.diff(ascending) < SAME_BAND_NM]).size:
        raise InputError(
            f"The wavelength {repeated[0]:g} nm occurs twice. Average repeats, or put them on t."
        )
    return bands


def parse_wavelengths(text: str) -> list[float]:
    """Read a typed or pasted list. ``700:900:20`` is a range that includes both ends."""
    plain = re.sub(r"(?i)nm|[\[\]()]", " ", text)
    plain = re.sub(r"\s*:\s*", ":", plain)
    # No wavelength in nm has under three digits, so a comma before one or two is a decimal comma.
    plain = re.sub(r"(?<=\d{3}),(?=\d{1,2}(?![\d.]))", ".", plain)
    bands: list[float] = []
    for word in re.findall(r"[^\s,;]+", plain):
        try:
            numbers = [float(part) for part in word.split(":")]
        except ValueError:
            numbers = []
        if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
            raise InputError(
                f"Cannot read {word!r} as wavelengths. Write a list such as 700, 730, 760, "
                "or first:last:step such as 700:900:20."
            )
        bands += numbers if len(numbers) == 1 else _expand_range(word, *numbers)
    return bands


def _expand_range(word: str, first: float, last: float, step: float) -> list[float]:
    steps = abs((last - first) / step) if step else math.inf
    if steps > MAX_BANDS or abs(steps - round(steps)) > 1e-6:
        raise InputError(
            f"In {word}, steps of {step:g} do not lead from {first:g} to {last:g} within "
            f"{MAX_BANDS} bands. Write first:last:step, such as 700:900:20."
        )
    return np.linspace(first, last, round(steps) + 1).tolist()


def select_bands(stack: xr.DataArray, bands: ArrayLike | str | None) -> xr.DataArray:
    """Keep the given wavelengths, or all for ``None``. Each must be in the stack."""
    if bands is None:
        return stack
    present = stack["wavelength"].values
    wanted = np.sort(check_wavelengths(bands))
    nearest = np.abs(wanted[:, None] - present).argmin(axis=1)
    if (absent := wanted[np.abs(present[nearest] - wanted) > SAME_BAND_NM]).size:
        raise InputError(
            f"The scan has no band at {list_bands(absent)}. Its bands are {list_bands(present)}."
        )
    return _take_bands(stack, nearest)


def list_bands(wavelengths: ArrayLike) -> str:
    """Wavelengths as they read in a message."""
    words = [f"{band:g}" for band in np.asarray(wavelengths)]
    return ", ".join(words if len(words) <= 24 else [*words[:4], "...", *words[-2:]]) + " nm"


def _take_bands(stack: xr.DataArray, indices: np.ndarray) -> xr.DataArray:
    if np.array_equal(indices, np.arange(stack.sizes["wavelength"])):
        return stack
    steps = np.unique(np.diff(indices))
    if steps.size != 1:
        return stack.isel(wavelength=indices)
    stop = indices[-1] + steps[0]  # a slice is a view, where a list of indices would copy
    return stack.isel(wavelength=slice(indices[0], stop if stop >= 0 else None, steps[0]))


def assembled(
    values: xr.Variable, coords: dict[Hashable, xr.Variable], indexes: dict[Hashable, Any]
) -> xr.DataArray:
    """An array from others' coordinates, unchecked: checking outlasts a small frame's work."""
    return xr.DataArray(values, coords, indexes=indexes, fastpath=True)


def image_dims(array: xr.DataArray) -> tuple[str, ...]:
    """Those of ``t``, ``z``, ``y`` and ``x`` that the array has."""
    return tuple(dim for dim in DIMS[1:] if dim in array.dims)


def spacing(array: xr.DataArray, dim: str) -> float | None:
    """The mean step along ``dim`` in mm or s, or ``None`` where it is not known."""
    if dim not in array.indexes or array.sizes[dim] < 2:
        return None
    values = array.indexes[dim]
    return float(values[-1] - values[0]) / (len(values) - 1)


def same_grid(a: xr.DataArray, b: xr.DataArray, dim: str) -> bool:
    """Whether two arrays sample ``dim`` at the same places, up to rounding."""
    if a.sizes[dim] != b.sizes[dim]:
        return False
    if dim not in a.indexes or dim not in b.indexes:
        return True
    tolerance = SAME_POSITION_PIXELS * abs(spacing(a, dim) or 1e-3)
    return bool(np.abs(a.indexes[dim].values - b.indexes[dim].values).max() <= tolerance)


def match_grid(image: Any, like: xr.DataArray, what: str) -> xr.DataArray:
    """Put a mask, labels or a map on the grid of ``like``, with exactly its coordinates.

    The image may lack ``t`` and ``z``. A plain array's axes are matched from the right.
    """
    dims = image_dims(like)
    expected = ", ".join(f"{dim}: {like.sizes[dim]}" for dim in dims)
    if isinstance(image, xr.DataArray) and not image_dims(image):
        image = image.data
    if not isinstance(image, xr.DataArray):
        data = image if hasattr(image, "dask") else np.asarray(image)
        if not 2 <= data.ndim <= len(dims):
            raise InputError(f"The {what} has shape {data.shape}, but the scan is ({expected}).")
        image = xr.DataArray(data, dims=dims[-data.ndim :])
    if not set(image.dims) <= set(dims) or any(image.sizes[d] != like.sizes[d] for d in image.dims):
        found = ", ".join(f"{dim}: {size}" for dim, size in image.sizes.items())
        raise InputError(f"The {what} is ({found}), but the scan is ({expected}).")
    own = image_dims(image)
    for dim in own:
        if not same_grid(image, like, dim):
            raise InputError(f"The {what} lies at other positions along {dim} than the scan.")
    coords = {dim: like[dim].variable for dim in own if dim in like.indexes}
    return xr.DataArray(image.variable.transpose(*own), coords=coords)


def as_mask(mask: Any, like: xr.DataArray) -> xr.DataArray | None:
    """A user's mask on the grid of ``like``: true where it is neither 0 nor NaN."""
    if mask is None:
        return None
    matched = match_grid(mask, like, "mask")
    return matched if matched.dtype == bool else (matched != 0) & matched.notnull()
