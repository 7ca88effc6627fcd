"""What a format's module tells about a file, before any pixel is read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pa_unmix.errors import InputError
from pa_unmix.io.sources import Source

HOW_TO_RECONSTRUCT = "Reconstruct them first, for example with PATATO, and open the result."


class Field(NamedTuple):
    """A variable as xarray takes it, except that its values may be a `Source`."""

    dims: tuple[str, ...]
    values: Any
    attrs: Mapping[str, Any] = {}

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.values.shape, strict=True))


@dataclass(frozen=True)
class Image:
    """An array in a file, with its axes in the file's order."""

    source: Source
    dims: tuple[str, ...]  # our names, or `unnamed` ones
    coords: Mapping[str, Any] = field(default_factory=dict)  # in nm, s and mm; None if unknown
    extra: Mapping[str, Field] = field(default_factory=dict)  # such as pulse_energy
    attrs: Mapping[str, Any] = field(default_factory=dict)
    pixel_mm: Any = None  # a size that the file gives without saying for which axes
    # Where only the wavelengths tell how the images form frames, this makes the frames.
    regroup: "Callable[[np.ndarray], Image] | None" = None
    bands_last: bool = False  # the format's custom, which forbids taking the first axis on a tie
    doubt: str = ""  # why only the user can name the axes

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.source.shape, strict=True))


class Maps(NamedTuple):
    """Stored results. An image is put in our order of axes, and a field is left as it is."""

    variables: Mapping[str, Image | Field]
    attrs: Mapping[str, Any]
    coords: Mapping[str, Field] = {}


@dataclass(frozen=True)
class Scan:
    """A file's contents. The functions are called only for what the user asks for."""

    format: str
    files: Sequence[Path]
    images: Mapping[str, Callable[[], Image]] = field(default_factory=dict)
    default: str | None = None  # among several images, the one to open unasked
    no_images: str = "it holds no images."  # what the user is told if there are none
    no_maps: str = "it holds no stored maps."
    # These get the name of an image, or None. Ultrasound also gets the user's wavelengths.
    ultrasound: Callable[[str | None, np.ndarray | None], Image | None] | None = None
    outlines: Callable[[str | None], list[Any]] | None = None
    maps: Callable[[str | None], Maps] | None = None
    named_after: Sequence[Path] = ()  # where that is not the path that was opened
    facts: Mapping[str, str] = field(default_factory=dict)
    ours: bool = False  # `write` made it

    @property
    def has_maps(self) -> bool:
        """A stack that `write` stored can be read as maps, but is not to be shown as such."""
        return self.maps is not None and not (self.ours and self.images)

    def choose(self, dataset: str | None) -> str:
        """The name of the image to open. A name's last part is enough where it is unique."""
        names = list(self.images)
        if not names:
            raise InputError(self.no_images)
        if dataset is None and (self.default or len(names) == 1):
            return self.default or names[0]
        wanted = str(dataset).strip("/")
        ending = [name for name in names if f"/{name}".lower().endswith(f"/{wanted.lower()}")]
        if dataset is not None and (wanted in names or len(ending) == 1):
            return wanted if wanted in names else ending[0]
        cause = "it holds several datasets" if dataset is None else f"it has no dataset {wanted!r}"
        raise InputError(
            f"{cause}. Choose one with dataset= in Python, or --dataset: "
            f"{', '.join(map(repr, names[:30]))}{', ...' * (len(names) > 30)}."
        )

    def shown(self, dataset: str | None) -> str | None:
        """As `choose`, but the first of several if need be, and ``None`` if there are no images."""
        if not self.images:
            return None
        return self.choose(dataset or self.default or next(iter(self.images)))


def unnamed(count: int) -> tuple[str, ...]:
    return tuple(f"axis_{position}" for position in range(count))


def with_unnamed(dims: Sequence[str | None]) -> tuple[str, ...]:
    """Axes of which only some are known. A name that occurs twice says nothing."""
    pairs = zip(dims, unnamed(len(dims)), strict=True)
    return tuple(dim if dim and dims.count(dim) == 1 else other for dim, other in pairs)


def positions(count: int, step: float | None, first: float = 0.0) -> np.ndarray | None:
    """Evenly spaced coordinates, or ``None`` if the file's numbers cannot be a spacing."""
    if step is None or not (0 < step < 1e9 and abs(first) < 1e12):
        return None
    return first + step * np.arange(count)
