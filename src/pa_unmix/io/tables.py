"""Tables as spreadsheets and instruments save them: CSV, TSV, text and xlsx."""

import csv
import datetime
import io
import math
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import charset_normalizer

from pa_unmix.errors import InputError
from pa_unmix.io.atomic import atomic_path
from pa_unmix.io.paths import PathLike, as_paths, naming

if TYPE_CHECKING:
    import pandas as pd

Cell = str | float
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what Excel saves in western locales
MAX_TABLE_BYTES = 32 * 2**20
MAX_CELLS = 1_000_000
_XLSX_ROWS = 1_048_576
_SEPARATORS = ("\t", ";", "|", ",")
# Between spaces, a cell keeps a comment mark before it and a unit after it.
_SPACED_CELL = re.compile(r'"[^"]*"|(?:^[#%]\s*)?\S+(?: (?:\([^()]*\)|\[[^\[\]]*\]))?')
_FORMULA = re.compile(r"'*\s*[=+\-@]")
# Thousands separators that cannot be decimal marks: 1 794 and 1,794.5, but not 1,794.
_SURELY_GROUPED = re.compile(
    r"[+-]?\d{1,3}(?:([\s'])\d{3}(?:\1\d{3})*(?:[.,]\d+)?|([.,])\d{3}(?:\2\d{3})*(?!\2)[.,]\d+)"
)
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def read_rows(path: PathLike) -> list[list[Cell]]:
    """The rows that are not empty, all of one length, from text or the first sheet with a table.

    A text file's cells stay text, so that ``007`` can be a name: see `to_number`. A sheet's
    numbers are numbers. An empty cell is ``""``.
    """
    [file] = as_paths(path)
    with naming(file):
        if not file.is_file():
            raise InputError("there is no such file. Check the path.")
        _check_limit(file.stat().st_size, MAX_TABLE_BYTES, "bytes")
        if file.suffix.lower() in (".xls", ".ods", ".numbers"):
            raise InputError("this kind of spreadsheet is not read. Save it as .xlsx or .csv.")
        is_sheet = file.suffix.lower() in (".xlsx", ".xlsm")
        rows = _sheet_rows(file) if is_sheet else _text_rows(file)
        if not rows:
            raise InputError("the table is empty.")
        width = max(map(len, rows))
        _check_limit(width * len(rows), MAX_CELLS, "cells")
        used = [column for column in range(width) if any(_at(row, column) != "" for row in rows)]
        return [[_at(row, column) for column in used] for row in rows]


def to_number(cell: Cell) -> float | None:
    """A cell's number, with a decimal point or a decimal comma, or ``None`` if it is none."""
    if not isinstance(cell, str):
        return float(cell)
    text = cell.replace("\N{MINUS SIGN}", "-")
    if grouped := _SURELY_GROUPED.fullmatch(text):
        text = text.replace(grouped[1] or grouped[2], "")
    return float(text.replace(",", ".")) if _PLAIN_NUMBER.fullmatch(text) else None


def _at(row: Sequence[Cell], column: int) -> Cell:
    return row[column] if column < len(row) else ""


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(
            f"a table may have {limit:,} {what}, and this has more. Is it the right file?"
        )


def _text_rows(file: Path) -> list[list[Cell]]:
    decoded = charset_normalizer.from_bytes(file.read_bytes(), cp_isolation=_ENCODINGS, threshold=1)
    if not decoded or "\0" in (text := str(decoded.best())):
        raise InputError("it is not a text table. Save it as CSV (UTF-8) or as .xlsx.")
    # Before any cell is made. A decimal comma counts too, so only half of these need be cells.
    marks = re.subn(r"\r\n?|[\n\t,;|]| +", "", text, count=2 * MAX_CELLS + 2)[1]
    _check_limit(marks // 2, MAX_CELLS, "cells")
    lines = io.StringIO(text.rstrip("\x1a"), newline=None).readlines()
    if lines and re.fullmatch(r"sep=.\s*", lines[0]):
        separator = lines.pop(0)[4]
    else:
        separator = _separator([line for line in lines if line.strip()])
    rows: Iterable[list[str]]
    if separator == " ":
        rows = ([cell.strip('"') for cell in _SPACED_CELL.findall(line)] for line in lines)
    else:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    cleaned = ([_unguarded(cell.strip()) for cell in row] for row in rows)
    return [list(row) for row in cleaned if any(row)]


def _separator(lines: list[str]) -> str:
    """The one that splits the most lines evenly. Commas come last, since numbers hold them too."""
    sample = lines[:: max(1, len(lines) // 200)]

    def even_lines(separator: str) -> int:
        rows = csv.reader(sample, delimiter=separator, skipinitialspace=True)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    scores = {separator: even_lines(separator) for separator in _SEPARATORS}
    columns = [line.split() for line in sample]
    spaced = sum(len(row) > 1 and None not in map(to_number, row) for row in columns)
    trailing = sum(bool(re.search(r",\s|\s,", line.strip())) for line in sample)
    best = max(scores.values())
    if spaced - trailing > max(scores["\t"], best / 2):
        return " "
    return next(separator for separator, score in scores.items() if score >= 0.6 * best)


def _sheet_rows(file: Path) -> list[list[Cell]]:
    import openpyxl

    with zipfile.ZipFile(file) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    _check_limit(unpacked, 8 * MAX_TABLE_BYTES, "bytes when unpacked")
    notes: list[list[Cell]] = []
    with file.open("rb") as stream:
        for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
            if sheet.sheet_state != "visible":
                continue
            sheet.reset_dimensions()  # some programs state a wrong size
            rows, count = [], 0
            for values in sheet.values:
                count += len(values) or 1
                _check_limit(count, MAX_CELLS, "cells")
                row = list(map(_sheet_cell, values))
                if any(cell != "" for cell in row):
                    rows.append(row)
            if sum(len(row) - row.count("") > 1 for row in rows) > 1:
                return rows
            notes = notes or rows
    return notes


def _sheet_cell(value: Any) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    return "" if value is None else str(value).strip()


def write_table(frame: "pd.DataFrame", path: PathLike) -> None:
    """Write a table as .csv, .tsv or .xlsx, atomically. Text never becomes a formula.

    In CSV, text that starts like a formula gets an apostrophe before it, which `read_rows` drops.
    """
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index()
    columns = [column.astype(object).where(column.notna(), None) for _, column in frame.items()]
    write_rows([list(map(str, frame.columns)), *zip(*columns, strict=True)], path)


def write_rows(rows: Sequence[Sequence[Any]], path: PathLike) -> None:
    [file] = as_paths(path)
    suffix = file.suffix.lower()
    if suffix not in (".csv", ".tsv", ".txt", ".xlsx"):
        raise InputError(f"Cannot write {file.name}. End its name in .csv, .tsv or .xlsx.")
    if suffix == ".xlsx" and len(rows) > _XLSX_ROWS:
        raise InputError(
            f"A sheet holds {_XLSX_ROWS:,} rows, not {len(rows):,}. Write a .csv file."
        )
    with atomic_path(file) as scratch:
        if suffix == ".xlsx":
            _write_sheet(rows, scratch)
            return
        text = io.StringIO()
        writer = csv.writer(text, delimiter="," if suffix == ".csv" else "\t")
        writer.writerows(map(_guarded, row) for row in rows)
        # Excel needs the byte-order mark to show accents; other programs do better without.
        encoding = "ascii" if text.getvalue().isascii() else "utf-8-sig"
        scratch.write_text(text.getvalue(), encoding, newline="")


def _guarded(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _write_sheet(rows: Iterable[Sequence[Any]], path: Path) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        finite = isinstance(value, int | float) and math.isfinite(value)
        if finite or isinstance(value, datetime.date | None):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", str(value)))
        text.data_type = "s"
        return text

    for row in rows:
        sheet.append(list(map(cell, row)))
    book.save(path)
