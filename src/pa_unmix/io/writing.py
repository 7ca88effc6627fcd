"""Writing maps and stacks."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from pa_unmix.errors import InputError
from pa_unmix.io.atomic import atomic_path
from pa_unmix.io.opening import opened
from pa_unmix.io.paths import PathLike, as_paths
from pa_unmix.io.writers.plan import plan_for

_WRITERS = {".zarr": "ome_zarr", ".tif": "ome_tiff", ".tiff": "ome_tiff", ".mat": "matlab"}


def write(
    maps: xr.Dataset | xr.DataArray,
    path: PathLike,
    *,
    overwrite: bool = True,
    alongside: Sequence[Any] = (),
) -> tuple[Any, ...]:
    """Store maps, one map or a stack, in one pass and in bounded memory.

    The file appears only when it is whole. `read_maps` restores it, and `read` a stack.

    Parameters
    ----------
    path
        Its ending picks the format: ``.ome.zarr``, ``.ome.tif`` or ``.mat``.
    overwrite
        Whether to replace an earlier result. A scan or a foreign file is never replaced.
    alongside
        Further Dask collections to compute in the same pass. Their values are returned.
    """
    [target] = as_paths(path)
    if target.suffix.lower() not in _WRITERS:
        raise InputError(
            f"Cannot write {target.name}. End its name in .ome.zarr, .ome.tif or .mat."
        )
    plan = plan_for(maps)
    _check_target(target, maps.attrs.get("source", "") if plan.stack else target, overwrite)
    writer = importlib.import_module(f"pa_unmix.io.writers.{_WRITERS[target.suffix.lower()]}")
    with atomic_path(target) as scratch:
        return writer.save(plan, scratch, alongside)


def _check_target(target: Path, source: PathLike, overwrite: bool) -> None:
    """A stored stack is replaced only by a stack from another ``source``."""
    if not target.exists() or (
        not any(target.iterdir()) if target.is_dir() else not target.stat().st_size
    ):
        return
    try:
        with opened(target) as scan:
            ours, is_stack = scan.ours, bool(scan.images)
    except InputError:
        ours = is_stack = False
    if not ours:
        raise InputError(
            f"{target} exists and is not a result that this PA Unmix can read, so it is not "
            "replaced. Choose another name, or remove it yourself."
        )
    if is_stack and Path(source).exists() and target.samefile(source):
        raise InputError(f"{target} is a scan, so it is not replaced. Choose another name.")
    if not overwrite:
        raise InputError(f"{target} holds an earlier result. Choose another name, or overwrite it.")
