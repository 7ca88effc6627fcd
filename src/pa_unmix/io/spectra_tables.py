"""Users' tables of spectra."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from pa_unmix.errors import InputError
from pa_unmix.io.paths import PathLike, as_paths, naming
from pa_unmix.io.tables import Cell, read_rows, to_number, write_rows
from pa_unmix.spectra.model import (
    PER_MM,
    SIGNAL,
    TABLE,
    absorber_named,
    as_spectra,
    check_spectra,
    names_of,
)

_WAVELENGTH = re.compile(
    r"(?i)\W*(wave[\s_]?length|wellenl|longueur|lambda|\N{GREEK SMALL LETTER LAMDA}|wl\b|nm\b)"
)
_MOST_TITLE_ROWS = 100
_MISSING = {"", "nan", "na", "n/a", "#n/a", "-", "--", "null", "none"}
_OUR_NOTE = re.compile(rf"(.*) \(({SIGNAL}|{PER_MM}|{TABLE})(?:; absorber: (.*))?\)", re.DOTALL)
_UNIT_NOTE = re.compile(r"(.+?)\s*[(\[].*[)\]]")
_SHEET_ERROR = r"#(?:N/A|[A-Z/0]+[!?])$"
_COMMENT = re.compile(rf"(?!{_SHEET_ERROR})#")
_SPOILT = re.compile(rf"(?i){_SHEET_ERROR}|nan$|n/?a$|-?inf(inity)?$|\D*\d{{3}}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")


def read_spectra(path: PathLike) -> xr.DataArray:
    """Read spectra from CSV, TSV, text or xlsx: wavelengths in nm, then a column for each spectrum.

    The header names the spectra, and a library name such as ``HbO2 (cm-1/M)`` says which absorber
    it is. All columns are taken to share one unit. The table may also lie on its side.
    """
    rows = read_rows(path)
    [file] = as_paths(path)
    with naming(file):
        header, body = _header_and_body(_upright(rows))
        values = _numbers(body)
        axes = [n for n, title in enumerate(header) if _names_wavelengths(title)] or [0]
        columns = [
            n
            for n, title in enumerate(header)
            if n not in axes and (title or n > axes[0]) and np.isfinite(values[:, n]).any()
        ]
        for n, title in enumerate(header):
            if n not in (*axes, *columns) and _read_title(title)[2]:
                raise InputError(f"the column {title} has no numbers. Fill it in, or remove it.")
        if not columns:
            raise InputError("it has wavelengths, and no column of values beside them.")
        # Spectrometers repeat the wavelengths before each sample.
        own = [
            _tabulated(values[:, max((a for a in axes if a < n), default=axes[0])], values[:, n])
            for n in columns
        ]
        bands = sorted(set().union(*own))
        table = [[one.get(band, np.nan) for band in bands] for one in own]
        titles = [header[n] or _unnamed(file, k, len(columns)) for k, n in enumerate(columns, 1)]
        names, units, absorbers = zip(*map(_read_title, titles), strict=True)
        if len(set(names)) < len(names):
            names = tuple(titles)
        spectra = as_spectra(table, bands, names, unit=TABLE)
    return spectra.assign_coords(
        unit=("component", list(units)), absorber=("component", list(absorbers))
    )


def write_spectra(spectra: xr.DataArray, path: PathLike) -> None:
    """Write spectra as .csv or .xlsx. The header keeps each one's unit and absorber."""
    spectra = check_spectra(spectra)
    titles = [
        f"{name} ({unit})"
        if absorber == absorber_named(name)
        else f"{name} ({unit}; absorber: {absorber})"
        for name, unit, absorber in zip(
            *(names_of(spectra, key) for key in ("component", "unit", "absorber")), strict=True
        )
    ]
    table = np.column_stack([spectra["wavelength"].values, spectra.values.T])
    body = np.where(np.isfinite(table), table, None).tolist()  # type: ignore[call-overload]
    write_rows([["wavelength (nm)", *titles], *body], path)


def _read_title(title: str) -> tuple[str, str, str]:
    """The name, the unit and the absorber."""
    if ours := _OUR_NOTE.fullmatch(title):
        name, unit, absorber = ours.groups()
        return name, unit, absorber_named(name) if absorber is None else absorber
    bare = noted[1] if (noted := _UNIT_NOTE.fullmatch(title)) else title
    absorber = absorber_named(re.sub(r"[\s_-]", "", bare))
    return bare if absorber else title, TABLE, absorber


def _unnamed(file: Path, number: int, count: int) -> str:
    return file.stem if count == 1 else f"{file.stem} {number}"


def _names_wavelengths(cell: Cell) -> bool:
    return bool(_WAVELENGTH.match(str(cell))) and not _OUR_NOTE.fullmatch(str(cell))


def _number(cell: Cell) -> float | None:
    return to_number(re.sub(r"(?i)\s*nm$", "", cell) if isinstance(cell, str) else cell)


def _upright(rows: list[list[Cell]]) -> list[list[Cell]]:
    """Turn a table whose wavelengths run along a row, with a named spectrum in each row below."""
    for position, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        numbers = [_number(cell) for cell in row[1:] if cell != ""]
        if (row[0] == "" or _names_wavelengths(row[0])) and numbers[1:] and None not in numbers:
            below = rows[position + 1 :]
            if below and all(other[0] and _number(other[0]) is None for other in below):
                return [list(column) for column in zip(row, *below, strict=True)]
    return rows


def _is_data(row: Sequence[Cell]) -> bool:
    """Also a row with a typing error, which must be reported and not dropped."""
    cells = [cell for cell in row if cell != ""]
    numbers = [_number(cell) is not None for cell in cells]
    mistyped = str(cells[0])[0].isdigit() and all(numbers[1:])
    return len(cells) > 1 and (numbers[0] or mistyped) and not _names_wavelengths(cells[0])


def _lacks_wavelength(row: Sequence[Cell], neighbour: Sequence[Cell]) -> bool:
    """A row at the table's edge whose wavelength is spoilt. It is no title, nor a footer."""
    alike = [_number(cell) is None for cell in row[1:]] == [cell == "" for cell in neighbour[1:]]
    return alike and bool(_SPOILT.match(str(row[0]))) and not str(row[0]).endswith((":", "="))


def _header_and_body(rows: list[list[Cell]]) -> tuple[list[str], list[list[Cell]]]:
    """The body runs from the first row of numbers to the last. Titles and footers are dropped."""
    first = next((position for position, row in enumerate(rows) if _is_data(row)), None)
    if first is None:
        raise InputError(
            "it has no rows of numbers. Put the wavelength in nm in the first column, "
            "and each spectrum in a column after it."
        )
    last = next(position for position in reversed(range(len(rows))) if _is_data(rows[position]))
    while first and _lacks_wavelength(rows[first - 1], rows[first]):
        first -= 1
    while last + 1 < len(rows) and _lacks_wavelength(rows[last + 1], rows[last]):
        last += 1
    above = [[str(cell).lstrip("#% ") for cell in row] for row in rows[:first]]
    body = [
        row
        for row in rows[first : last + 1]
        if not _COMMENT.match(str(row[0])) and row not in rows[max(0, first - 2) : first]
    ]
    used = [n for n, column in enumerate(zip(*body, strict=True)) if set(column) != {""}]
    return _header(above, used) or [""] * len(rows[0]), body


def _header(above: list[list[str]], used: list[int]) -> list[str] | None:
    """Of the rows above the numbers, the one that names their columns."""
    titled = [
        n for n, row in enumerate(above) if any(map(_names_wavelengths, row)) and any(row[1:])
    ]
    if not titled or titled[-1] < len(above) - 3:
        row = above[-1] if above else [""]
        filled = [n for n, title in enumerate(row) if title]
        is_setting = row[0].endswith((":", "="))
        if filled[1:] and filled == used[: len(filled)] != used and not is_setting:
            raise _more_cells(row)
        return row if filled in (used, used[1:]) and not is_setting else None
    position = titled[-1]
    if position - 1 in titled and above[position][used[0]].strip("()[]") == "nm":
        position -= 1  # that was a row of units
    row = above[position]
    if not row[used[-1]]:
        raise _more_cells(row)
    if position and sum(map(_names_wavelengths, row)) > 1 and len(set(row[1::2]) - {""}) == 1:
        names = above[position - 1]  # each stands over its sample's wavelengths
        return [names[n - 1] if n % 2 else title for n, title in enumerate(row)]
    return row


def _more_cells(header: list[str]) -> InputError:
    return InputError(
        f"its rows have more cells than its header ({', '.join(filter(None, header))}). "
        "Name every column, and put semicolons or tabs between numbers with decimal commas."
    )


def _numbers(body: list[list[Cell]]) -> np.ndarray:
    columns = []
    for column in zip(*body, strict=True):
        numbers = list(map(_number, column))
        has_remarks = set(numbers) == {None} and not all(re.search(r"\d", str(c)) for c in column)
        if not has_remarks:
            _check_grouping(column)
            for row, cell, number in zip(body, column, numbers, strict=True):
                if number is None and str(cell).lower() not in _MISSING:
                    raise InputError(
                        f"{cell!r}, in the row that starts with {row[0]!r}, is not a number. "
                        "Correct it, or leave the cell empty."
                    )
        columns.append(numbers)
    return np.array(columns, dtype=float).T


def _check_grouping(column: Sequence[Cell]) -> None:
    """1,794 is in doubt beside 761.5, and beside nothing but whole numbers such as 290."""
    texts = list(map(str, column))
    for mark, other in (",.", ".,"):
        marked = [cell for cell in column if isinstance(cell, str) and mark in cell]
        if not marked or not all(map(_GROUPED.fullmatch, marked)):
            continue
        if any(other in text or (text.isdigit() and len(text) == 3) for text in texts):
            raise InputError(
                f"{marked[0]} could have a decimal mark or a thousands separator. "
                "Save the numbers without thousands separators."
            )


def _tabulated(bands: np.ndarray, values: np.ndarray) -> dict[float, float]:
    if (stray := values[np.isnan(bands) & np.isfinite(values)]).size:
        raise InputError(f"the value {stray[0]:g} has no wavelength. Complete or remove its row.")
    table: dict[float, float] = {}
    for band, value in np.column_stack([bands, values])[np.isfinite(bands)].tolist():
        if math.isnan(table.get(band, math.nan)):
            table[band] = value
        elif table[band] != value and not math.isnan(value):
            raise InputError(f"{band:g} nm occurs twice, with different values. Keep one row.")
    return table
