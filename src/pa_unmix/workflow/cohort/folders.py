"""Folders of results: what each is called, whether it is complete, and what may be replaced.

A folder's record is written last, and names what it was made from. So a run that is killed at any
moment leaves nothing that the next takes for whole, and nothing that it may not replace.
"""

import hashlib
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pa_unmix import io
from pa_unmix.errors import InputError

FORMAT_VERSION = 1
RECORD = ".pa-unmix.json"
MAPS, CHANGES, OVERVIEW = "maps.ome.zarr", "change.ome.zarr", "overview.png"
RECIPE, NOTES, DIGEST = "recipe.toml", "regions.pa-notes", ".report.npz"
TABLE, SUMMARY, REPORT = "regions.csv", "summary.csv", "report.html"
SCAN_FILES = (MAPS, CHANGES, OVERVIEW, RECIPE, NOTES, DIGEST, TABLE, SUMMARY)
COHORT_FILES = (TABLE, SUMMARY, REPORT)
_EDITABLE = (RECIPE, TABLE, SUMMARY)
_REPLACE = "replace it: --overwrite, or Replace earlier results in the dock"
_STAGE = ".partial"
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def read_record(folder: Path) -> dict[str, Any]:
    try:
        record = dict(json.loads((folder / RECORD).read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}
    if record.get("version") != FORMAT_VERSION:
        raise InputError(f"A newer PA Unmix wrote the results in {folder}. Update PA Unmix.")
    return record


def _write_record(folder: Path, **record: Any) -> None:
    with io.atomic_path(folder / RECORD) as scratch:
        scratch.write_text(json.dumps({"version": FORMAT_VERSION, **record}, indent=1))


def name_folders(out: Path, scans: Sequence[tuple[Path, str]]) -> list[str]:
    """A folder name for each path and scan name: that name, or more of the path where two meet.

    A scan keeps the folder that an earlier run gave it, and takes none from another scan.
    """
    options = [list(_names(path, name)) for path, name in scans]
    chosen = [
        next((name for name in own if is_from(out / name, path)), "")
        for (path, _), own in zip(scans, options, strict=True)
    ]
    wanted = Counter(name.casefold() for own in options for name in set(own))
    taken = {name.casefold() for name in (*chosen, *COHORT_FILES)}
    inputs = {path.resolve() for path, _ in scans}

    def is_free(name: str) -> bool:
        folder, source = out / name, _source(out / name)
        occupied = folder.is_file() or folder.resolve() in inputs or (source and source.exists())
        return wanted[name.casefold()] == 1 and name.casefold() not in taken and not occupied

    return [
        name or next(filter(is_free, own), own[-1])
        for name, own in zip(chosen, options, strict=True)
    ]


def _names(path: Path, name: str) -> Iterator[str]:
    name = name.strip(". ") or "scan"
    if _WINDOWS_DEVICE.fullmatch(name):
        name = f"scan_{name}"
    yield name
    parents = [parent.name for parent in path.parents if parent.name not in ("", name)]
    yield from ("_".join([*parents[depth::-1], name]) for depth in range(min(3, len(parents))))
    yield name + path.suffix.replace(".", "_")
    yield f"{name}_{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}"


def is_from(folder: Path, scan: Path) -> bool:
    """Whether the folder holds this scan's results, by whichever path the scan was reached."""
    source = _source(folder)
    return source is not None and source.resolve() == scan.resolve()


def _source(folder: Path) -> Path | None:
    try:
        return Path(read_record(folder)["source"])
    except (InputError, KeyError):
        return None


def is_complete(folder: Path, made_from: Mapping[str, str]) -> bool:
    """Whether the folder holds every result, unharmed, for this input, notes and recipe."""
    record = read_record(folder)
    sizes = record.get("sizes")
    whole = sizes and all(_size(folder / name) == size for name, size in sizes.items())
    return bool(whole) and record["made_from"] == made_from


def check_replaceable(folder: Path, made_from: Mapping[str, str]) -> None:
    """Raise unless all that a run would replace is left over from an unfinished one."""
    record = read_record(folder)
    present = [name for name in SCAN_FILES if (folder / name).exists()]
    if not present or (record and not record.get("sizes")):
        return
    if not record:
        cause = f"already holds {present[0]}"
    elif changed := [key for key in made_from if record["made_from"].get(key) != made_from[key]]:
        cause = f"holds results from before a change of the {' and the '.join(changed)}"
    elif edited := [
        n for n in present if n in _EDITABLE and _size(folder / n) != record["sizes"].get(n)
    ]:
        cause = f"holds a changed {edited[0]}"
    else:
        return
    raise InputError(f"{folder} {cause}. Choose another folder, or {_REPLACE}.")


def fill(
    folder: Path, source: Path, made_from: Mapping[str, str], write: Callable[[Path], Any]
) -> None:
    """Have ``write`` fill a scratch folder, then put its files in place of the earlier results.

    Files that are not ours stay, and so do earlier results if ``write`` fails.
    """
    stage = folder / _STAGE
    _remove(stage)
    stage.mkdir(parents=True)
    try:
        write(stage)
        sizes = {name: _size(stage / name) for name in SCAN_FILES if (stage / name).exists()}
        _write_record(folder, source=str(source))
        for name in SCAN_FILES:
            _remove(folder / name)
            if name in sizes:
                (stage / name).replace(folder / name)
        _write_record(folder, source=str(source), made_from=dict(made_from), sizes=sizes)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        if not any(folder.iterdir()):
            folder.rmdir()


def check_cohort_files(out: Path) -> None:
    """Raise if the cohort's tables or report would replace a file that we did not write so."""
    ours = read_record(out).get("hashes", [])
    for path in (out / name for name in COHORT_FILES):
        if path.exists() and _hash(path) not in ours:
            raise InputError(
                f"{path} exists, and is not as an earlier run left it. Move it, choose another "
                f"folder, or {_REPLACE}."
            )


def fill_cohort_files(out: Path, write: Callable[[Path], Any]) -> None:
    """As `fill`, for the cohort's own files. One that would not change is not touched."""
    stage = out / _STAGE
    stage.mkdir(exist_ok=True)
    try:
        write(stage)
        old, new = ({n: _hash(place / n) for n in COHORT_FILES} for place in (out, stage))
        record = read_record(out)
        if old != new or not record:
            _write_record(out, **record | {"hashes": [*old.values(), *new.values()]})
        for name in COHORT_FILES:
            if old[name] != new[name]:
                (stage / name).replace(out / name)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _hash(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _size(path: Path) -> int:
    """Of a file, or of a store without what a file browser leaves in it."""
    if not path.is_dir():
        return path.stat().st_size if path.exists() else -1
    return sum(
        os.path.getsize(os.path.join(folder, name))  # noqa: PTH118, PTH202
        for folder, _, names in os.walk(path)
        for name in names
        if name not in (".DS_Store", "Thumbs.db", "desktop.ini")
    )


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
