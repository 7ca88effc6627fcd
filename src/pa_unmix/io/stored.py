"""How a result is stored, whatever the format: channels of one image, and a JSON description.

Every variable that has ``y`` and ``x`` becomes one channel, or one for each component or band.
The description says which channels make which variable, and holds everything else.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pa_unmix.errors import InputError
from pa_unmix.io.scan import Field, Image, Maps, Scan
from pa_unmix.io.sources import Source, Taken, Transposed
from pa_unmix.stack import DIMS

KEY = "pa_unmix"
FORMAT_VERSION = 1
GRID = DIMS[1:]


def channel_dims(dims: Sequence[Any]) -> list[str]:
    """The axes of a variable that are laid out as channels."""
    return [dim for dim in dims if dim not in GRID]


def to_json(value: Any) -> Any:
    """For strict JSON, which has no NaN or infinity."""
    if isinstance(value, np.ndarray | np.generic):
        finite = value.dtype.kind == "f" and np.isfinite(value).all()
        return value.tolist() if finite else to_json(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    return value if isinstance(value, str | int | float | None) else str(value)


def _from_json(value: Any) -> Any:
    if isinstance(value, dict):
        if "$float" in value:
            return float(value["$float"])
        return {key: _from_json(item) for key, item in value.items()}
    return [_from_json(item) for item in value] if isinstance(value, list) else value


def _decode(entry: dict[str, Any], sizes: dict[str, int]) -> Field:
    values = np.array(_from_json(entry["values"]), dtype=entry["dtype"])
    shape = [sizes[dim] for dim in entry["dims"]]
    return Field(tuple(entry["dims"]), values.reshape(shape), _from_json(entry["attrs"]))


def description_in(holder: str | Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Our description, if it is in these attributes or this text."""
    if isinstance(holder, str):
        holder = json.loads(holder) if holder.startswith(f'{{"{KEY}"') else None
    if not holder or KEY not in holder:
        return None
    check_version(holder[KEY]["format_version"], FORMAT_VERSION)
    return holder[KEY]


def check_version(stated: int, known: int) -> None:
    if stated > known:
        raise InputError(
            f"a newer PA Unmix wrote it, in format {stated}, and this one reads up to {known}. "
            "Update PA Unmix."
        )


class _Channels(Source):
    """Channels in their variable's own type, from a file that a later write may replace."""

    def __init__(self, source: Source, dtype: str, file: Path) -> None:
        super().__init__(source.shape, dtype, source.grain)
        self.source, self.file, self.written = source, file, file.stat().st_mtime_ns

    def fill(self, out: np.ndarray, start: Sequence[int]) -> None:
        if self.file.stat().st_mtime_ns != self.written:
            raise InputError("it has been replaced since it was opened. Open it again.")
        stored = out if out.dtype == self.source.dtype else np.empty(out.shape, self.source.dtype)
        self.source.fill(stored, start)
        if stored is not out:
            out[...] = stored


def channels_of(image: Image) -> Callable[[str, range], Source]:
    """For formats that keep all channels in one image."""
    source = on_grid(image.source, image.dims)
    return lambda name, channels: Taken(source, channels)


def on_grid(source: Source, dims: Sequence[str]) -> Source:
    """With all five axes. The channels are on ``wavelength``."""
    return Transposed(source, [dims.index(dim) if dim in dims else None for dim in DIMS])


def stored_scan(
    kind: str,
    files: Sequence[Path],
    description: dict[str, Any],
    channels: Callable[[str, range], Source],
) -> Scan:
    """A file that we wrote. ``channels`` gives a variable's as ``(channel, t, z, y, x)``."""
    sizes, stack = description["sizes"], description["stack"]
    coords = {name: _decode(entry, sizes) for name, entry in description["coords"].items()}

    def variable(name: str) -> Field:
        entry = description["variables"][name]
        if "values" in entry:
            return _decode(entry, sizes)
        dims, first = tuple(entry["dims"]), entry["first_channel"]
        leading, grid = channel_dims(dims), [dim for dim in GRID if dim in dims]
        shape = [sizes[dim] for dim in leading]
        source = channels(name, range(first, first + math.prod(shape)))
        source = Transposed(source, [0] * bool(leading) + [DIMS.index(dim) for dim in grid])
        if len(leading) > 1:
            source = Taken(source, np.arange(math.prod(shape)).reshape(shape))
        source = Transposed(source, map([*leading, *grid].index, dims))
        if source.shape != tuple(sizes[dim] for dim in dims):
            raise InputError("another program has changed its size. Open the original.")
        return Field(dims, _Channels(source, entry["dtype"], files[-1]), _from_json(entry["attrs"]))

    def maps(dataset: str | None) -> Maps:
        variables = {name: variable(name) for name in description["variables"]}
        return Maps(variables, _from_json(description["attrs"]), coords)

    def image() -> Image:
        dims, source, attrs = variable(stack)
        own = {name: field.values for name, field in coords.items() if name in dims}
        extra = {name: field for name, field in coords.items() if name not in dims}
        return Image(source, dims, own, extra, attrs)

    return Scan(
        f"PA Unmix {'stack' if stack else 'result'} ({kind})",
        files,
        {"stack": image} if stack else {},
        no_images="it holds maps, not a scan. Open it with read_maps, or in napari.",
        maps=maps,
        ours=True,
    )
