"""A cohort's sheet: a row for each scan, with its group and its regions."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from pa_unmix import io
from pa_unmix.errors import InputError
from pa_unmix.io.paths import as_paths, format_of, name_of

MAX_SCANS = 10_000
# The headings that each column may have, best first.
_HEADINGS = {
    "scan": (
        "file",
        "filename",
        "path",
        "filepath",
        "scanfile",
        "scan",
        "scanname",
        "scans",
        "files",
    ),
    "group": ("group", "groups", "groupname", "condition", "treatment"),
    "regions": ("regions", "region", "rois", "roi", "labels", "regionfile", "regionsfile"),
}


class Entry(NamedTuple):
    """``regions`` holds names of the scan's regions, or the path of a file of regions."""

    scan: str
    group: str = ""
    regions: tuple[str, ...] | Path = ()


class Sheet:
    """The rows of a CSV or xlsx file. Paths in it start from its own folder."""

    def __init__(self, path: Path) -> None:
        [self.path] = as_paths(path)
        self.entries = self._read()

    def scans(self) -> list[Path]:
        """The path of each row's scan. A name needs no ending."""

        @functools.cache
        def named_in(folder: Path) -> dict[str, list[Path]]:
            named = defaultdict(list)
            for path in filter(io.can_read, sorted(folder.glob("*"))):
                for name in {_key(path.name), _key(name_of([path]))}:
                    named[name].append(path)
            return named

        found = []
        for path in (self._beside(entry.scan) for entry in self.entries):
            alike = [] if path.exists() else named_in(path.parent)[_key(path.name)]
            found += alike or [path]
        return found

    def entries_for(self, scans: Sequence[Path]) -> list[Entry | InputError]:
        """Each scan's row, found by its path, by the end of that, or by its name."""
        rows: list[list[Entry]] = [[] for _ in scans]
        for entry, position in self._matched(scans):
            if position is not None:
                rows[position].append(entry)
        return [self._one(scan, own) for scan, own in zip(scans, rows, strict=True)]

    def absent_from(self, scans: Sequence[Path]) -> dict[str, str]:
        """The scans that have a row but are none of these, and their groups."""
        return {entry.scan: entry.group for entry, at in self._matched(scans) if at is None}

    def order_of(self, scans: Sequence[Path]) -> list[int]:
        """The scans' positions, in the order of the rows. Those without a row come last."""
        listed = [at for _, at in self._matched(scans) if at is not None]
        return list(dict.fromkeys([*listed, *range(len(scans))]))

    def _matched(self, scans: Sequence[Path]) -> Iterator[tuple[Entry, int | None]]:
        known = defaultdict(set)
        for position, scan in enumerate(scans):
            *folders, last = map(_key, scan.parts)
            for name in (last, _key(_name(scan))):
                for first in range(len(folders) + 1):
                    known[(*folders[first:], name)].add(position)
        exact = {scan.resolve(): position for position, scan in enumerate(scans)}

        for entry in self.entries:
            file = self._beside(entry.scan)
            if file.exists() and file.resolve() in exact:
                found = {exact[file.resolve()]}
            else:
                found = known[tuple(map(_key, _path(entry.scan).parts))]
            if len(found) > 1:
                one, other, *_ = (scans[position] for position in sorted(found))
                raise InputError(
                    f"{self.path.name}: {entry.scan!r} could be {one} or {other}. "
                    "Give its folder and ending too."
                )
            yield entry, min(found, default=None)

    def _one(self, scan: Path, rows: list[Entry]) -> Entry | InputError:
        if not rows:
            return InputError(f"{self.path.name} has no row for {scan.name}. Add one.")
        if len({row.group for row in rows}) > 1:
            return InputError(f"{self.path.name} puts {scan.name} in two groups. Keep one.")
        if len({row.regions for row in rows}) == 1:
            return rows[0]
        names = [row.regions for row in rows if isinstance(row.regions, tuple)]
        if len(names) < len(rows):
            return InputError(f"{self.path.name} has several rows for {scan.name}. Keep one.")
        return rows[0]._replace(regions=tuple(dict.fromkeys(sum(names, ()))))

    def _read(self) -> list[Entry]:
        rows = [[_text(cell) for cell in row] for row in io.read_rows(self.path)]
        headers = [_columns(row) for row in rows[:50]]
        top = max(range(len(headers)), key=lambda row: ("scan" in headers[row], len(headers[row])))
        columns = headers[top]
        if "scan" not in columns or len(columns) < min(2, len(rows[top])):
            raise InputError(
                f"{self.path.name} needs a header row with the column scan, and group or regions."
            )
        if len(rows) - top - 1 > MAX_SCANS:
            raise InputError(f"{self.path.name} has more rows than the limit of {MAX_SCANS:,}.")
        spellings: dict[str, str] = {}
        entries = []
        for row in rows[top + 1 :]:
            scan, group, regions = (row[columns[n]] if n in columns else "" for n in _HEADINGS)
            if row == rows[top] or not any(map(str.isalnum, scan + group + regions)):
                continue
            if not scan:
                raise InputError(f"{self.path.name}: the row {', '.join(row)!r} names no scan.")
            group = spellings.setdefault(_key(group), group)
            entries.append(Entry(scan, group, self._regions(regions)))
        if not entries:
            raise InputError(f"{self.path.name} names no scan. Add a row for each.")
        return entries

    def _regions(self, cell: str) -> tuple[str, ...] | Path:
        file = self._beside(cell)
        if file.suffix == ".pa-notes" or format_of(file):
            return file
        return tuple(name for part in re.split("[;,]", cell) if (name := part.strip()))

    def _beside(self, cell: str) -> Path:
        return self.path.parent / _path(cell)


def _key(name: str) -> str:
    """The same for names that look alike. macOS stores an accent apart from its letter."""
    return _text(unicodedata.normalize("NFKC", name).casefold())


def _path(cell: str) -> Path:
    """A sheet that was typed on Windows works anywhere."""
    return Path(PureWindowsPath(cell).as_posix())


def _name(scan: Path) -> str:
    try:
        return io.scan_name(scan)
    except InputError:
        return name_of([scan])


def _text(cell: str | float) -> str:
    return " ".join(cell.split()) if isinstance(cell, str) else f"{cell:.15g}"


def _columns(row: list[str]) -> dict[str, int]:
    words = [re.sub(r"[^a-z]", "", cell.lower()) for cell in row]
    found = {name: [words.index(w) for w in own if w in words] for name, own in _HEADINGS.items()}
    return {name: places[0] for name, places in found.items() if places}
