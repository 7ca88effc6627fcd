"""Asking for a file. Its kinds are given such as ``"CSV (*.csv)"``."""

from collections.abc import Sequence
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QMessageBox, QWidget

TABLES = "CSV (*.csv)", "Excel (*.xlsx)"


def ask_to_open(parent: QWidget, title: str, kinds: Sequence[str], start: Path) -> Path | None:
    name, _ = QFileDialog.getOpenFileName(parent, title, str(start), ";;".join(kinds))
    return Path(name) if name else None


def ask_to_save(parent: QWidget, title: str, kinds: Sequence[str], start: Path) -> Path | None:
    """A name without one of the endings gets that of the chosen kind."""
    name, kind = QFileDialog.getSaveFileName(parent, title, str(start), ";;".join(kinds))
    endings = [own.partition("(*")[2].rstrip(")") for own in (kind or kinds[0], *kinds)]
    if not name or name.lower().endswith(tuple(endings)):
        return Path(name) if name else None
    path = Path(name + endings[0])  # of which the dialog could not warn
    if path.exists():
        answer = QMessageBox.question(parent, title, f"{path.name} exists. Replace it?")
        return path if answer == QMessageBox.StandardButton.Yes else None
    return path
