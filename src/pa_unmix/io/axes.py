"""Which axis of an image is which: from the file, from the user, or a message that asks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pa_unmix.errors import InputError
from pa_unmix.io.scan import Image, unnamed
from pa_unmix.io.sources import Taken, Transposed
from pa_unmix.stack import DIMS, UNITS, check_wavelengths, list_bands

Dims = Sequence[str] | Mapping[str, str]


def as_stack_image(image: Image, bands: np.ndarray | None, dims: Dims | None) -> Image:
    """The image with every axis named and a wavelength for each band."""
    if bands is not None and image.regroup:
        image = image.regroup(bands)
    bands = _choose_bands(image.coords.get("wavelength"), bands)
    if bands is not None and dims is not None and not isinstance(dims, Mapping):
        image = _in_sweeps(image, _listed(dims), len(bands))
    image = without_single_axes(image) if dims is None else _renamed(*_users_names(image, dims))
    if image.doubt and dims is None:
        raise InputError(image.doubt)
    if bands is None:
        requests = [
            "it does not state its wavelengths. Give them in nm, in the stored order, such as "
            "wavelengths=[700, 730, 760] in Python, or --wavelengths 700,730,760.",
            "" if dims or _could_be_stack(image) else _ask_for_dims(image, 0),
            image.attrs.get("note"),
        ]
        raise InputError(" ".join(filter(None, requests)))
    if dims is None:
        image = _renamed(image, _inferred_names(image, len(bands)))
    if "wavelength" not in image.dims:
        source = Transposed(image.source, [None, *range(len(image.dims))])
        image = replace(image, source=source, dims=("wavelength", *image.dims))
    if image.sizes["wavelength"] != len(bands):
        raise _wrong_count(image, len(bands), str(image.sizes["wavelength"]))
    return replace(image, coords={**image.coords, "wavelength": bands})


def as_far_as_known(image: Image) -> Image:
    """The stack if the file states enough, and otherwise the image with its unnamed axes."""
    try:
        return as_stack_image(image, None, None)
    except InputError:
        return without_single_axes(replace(image, coords={**image.coords, "wavelength": None}))


def _choose_bands(stated: np.ndarray | None, given: np.ndarray | None) -> np.ndarray | None:
    if given is None:
        return None if stated is None else check_wavelengths(stated)
    if stated is None or len(stated) != len(given):
        return given
    ranks = np.argsort(np.argsort(stated))
    # The file knows in which order it stores the bands that the user has listed.
    if np.allclose(np.sort(stated), np.sort(given), atol=0.5):
        return np.sort(given)[ranks]
    # A sorted list with one band corrected would give the others each other's wavelengths.
    if not np.array_equal(ranks, np.argsort(np.argsort(given))):
        moved = np.isin(given.round(), np.round(stated)) & (given.round() != np.round(stated))
        if moved.any():
            raise InputError(
                f"it stores its bands in the order {list_bands(stated)}, and the given list has "
                f"{given[moved][0]:g} nm in another place. List them in the file's order."
            )
    return given


def without_single_axes(image: Image) -> Image:
    """Drop axes of length 1 that are not the image's own, nor a band of known wavelength."""
    known = ("y", "x", "wavelength" if image.coords.get("wavelength") is not None else "")
    single = [dim for dim, size in image.sizes.items() if size == 1 and dim not in known]
    if "y" not in image.dims:  # a plain array may be one row high
        single = single[: max(0, len(image.dims) - 3)]
    dims = tuple(dim for dim in image.dims if dim not in single)
    return replace(image, source=Transposed(image.source, map(image.dims.index, dims)), dims=dims)


def if_upright(image: Image, directions: np.ndarray) -> Image:
    """The image, with its axes unnamed unless they run as in a file that was never oriented.

    ``directions`` has a row for the stored x and one for y, in the patient's frame. That frame
    does not say where the probe is. Programs that know of no orientation write the identity
    matrix, in one of two conventions that differ by half a turn.
    """
    along = np.abs(directions).argmax(axis=1).tolist()
    if along == [0, 1] and directions[0, 0] * directions[1, 1] > 0:
        return image
    return in_doubt(image, "its orientation matrix turns or mirrors the image")


def in_doubt(image: Image, cause: str) -> Image:
    """The image with no name on its axes in space, so that the user must say which is depth."""
    others = zip(image.dims, unnamed(len(image.dims)), strict=True)
    names = {dim: dim if dim in ("wavelength", "t") else other for dim, other in others}
    stored = without_single_axes(image).dims
    free = [dim for dim in stored if dim not in ("x", "y", "t") and "wavelength" not in stored]
    example = ",".join("wavelength" if dim in free[-1:] else dim for dim in stored)
    return replace(
        image,
        dims=tuple(names.values()),
        coords={names.get(dim, dim): values for dim, values in image.coords.items()},
        doubt=f"{cause}, so it is not known which way is depth. Look at it, and name the axes, "
        f"with y for the one that leads away from the probe: for example dims={example!r} in "
        f"Python, or --dims {example}.",
    )


def _in_sweeps(image: Image, names: list[str], count: int) -> Image:
    """Cut one long run of pages in two axes, if the user names the bands' and one more."""
    pages = without_single_axes(image)
    total, *plane = pages.source.shape
    if (len(plane), len(names)) != (2, 4) or len(image.dims) == 4 or total % count:
        return image
    if "wavelength" not in names[:2]:
        return image
    shape = (count, -1) if names[0] == "wavelength" else (-1, count)
    source = Taken(pages.source, np.arange(total).reshape(shape))
    coords = {dim: pages.coords.get(dim) for dim in pages.dims[1:]}
    dims = ("sweeps_0", "sweeps_1", *pages.dims[1:])
    return replace(pages, source=source, dims=dims, coords=coords, extra={})


def _users_names(image: Image, dims: Dims) -> tuple[Image, list[str]]:
    if isinstance(dims, Mapping) and not dims.keys() <= set(image.dims):
        image = as_far_as_known(image)  # these are the names that the user was shown
    elif isinstance(dims, Mapping) or len(dims := _listed(dims)) != len(image.dims):
        image = without_single_axes(image)
    names = [dims.get(dim, dim) for dim in image.dims] if isinstance(dims, Mapping) else list(dims)
    if (
        len(names) != len(image.dims)
        or len(set(names)) < len(names)
        or not ({"y", "x"} <= set(names) <= set(DIMS))
    ):
        raise InputError(
            f"the axes {', '.join(names)} do not fit its shape {image.source.shape}. Name each "
            f"axis once, in that order, from {', '.join(DIMS)}; y and x must be among them."
        )
    return image, names


def _listed(dims: Sequence[str]) -> list[str]:
    return re.findall(r"-?\w+", dims.lower()) if isinstance(dims, str) else list(map(str, dims))


def _could_be_stack(image: Image) -> bool:
    return len(image.dims) <= 3 or set(image.dims) <= set(DIMS)


def _inferred_names(image: Image, count: int) -> list[str]:
    """Name the axes where the count of wavelengths leaves one reading only."""
    names, shape = list(image.dims), image.source.shape
    if "y" not in names and len(names) == 2:
        if count > 1:
            raise _wrong_count(image, count, "1")
        return ["y", "x"]
    if "y" not in names and len(names) == 3:
        if count not in shape:
            raise _wrong_count(image, count, f"{shape[0]} or {shape[-1]}")
        if shape[0] == count and not (image.bands_last and shape[-1] == count):
            return ["wavelength", "y", "x"]
        if shape[-1] == count != shape[0]:
            return ["y", "x", "wavelength"]
    elif "y" in names and "wavelength" not in names and count > 1:
        outer = {dim: size for dim, size in image.sizes.items() if dim not in ("y", "x")}
        # ImageJ users often keep the bands on z or t, but an axis without a name comes first.
        free = {dim: size for dim, size in outer.items() if dim not in DIMS} or outer
        fitting = [dim for dim, size in free.items() if size == count]
        if not fitting:
            raise _wrong_count(image, count, " or ".join(map(str, free.values())) or "1")
        if len(fitting) > 1:
            raise InputError(_ask_for_dims(image, count))
        names[names.index(fitting[0])] = "wavelength"
    if not set(names) <= set(DIMS):
        raise InputError(_ask_for_dims(image, count))
    return names


def _wrong_count(image: Image, count: int, bands: str) -> InputError:
    pages, *plane = shape = image.source.shape
    remedy = "Give one wavelength for each band."
    if len(plane) == 2 and 1 < count < pages and pages % count == 0:
        remedy += (
            f" If the images are {pages // count} sweeps, one after the other, give "
            "dims='t,wavelength,y,x' in Python, or --dims t,wavelength,y,x."
        )
    return InputError(
        f"there are {count} wavelengths for {bands} bands (the shape is {shape}). {remedy}"
    )


def _ask_for_dims(image: Image, count: int) -> str:
    shape = image.source.shape
    names = [dim if dim in DIMS else "" for dim in image.dims]
    if "wavelength" not in names and count in shape:
        names[shape.index(count)] = "wavelength"
    spare = [dim for dim in ("y", "x", "wavelength", "t", "z") if dim not in names]
    spare = sorted(spare[: names.count("")], key=DIMS.index)
    if image.bands_last:
        spare.sort(key=lambda dim: dim not in ("y", "x"))
    elif not count and spare[:2] == ["wavelength", "t"]:  # scanners sweep the bands at each time
        spare[:2] = "t", "wavelength"
    example = ",".join(name or (spare.pop(0) if spare else "?") for name in names)
    return (
        f"The file does not say which axis of its shape {shape} is which. Name them in that order, "
        f"from {', '.join(DIMS)}: for example dims={example!r} in Python, or --dims {example}."
    )


def _renamed(image: Image, names: Sequence[str]) -> Image:
    """A coordinate follows its axis as long as its unit still applies. Unnamed axes have mm."""
    pairs = dict(zip(image.dims, names, strict=True))
    coords = {
        new: image.coords.get(old)
        for old, new in pairs.items()
        if UNITS.get(old, "mm") == UNITS[new]
    }
    extra = {
        name: field
        for name, field in image.extra.items()
        if all(pairs.get(dim, dim) == dim for dim in field.dims)
    }
    return replace(image, dims=tuple(names), coords=coords, extra=extra)
