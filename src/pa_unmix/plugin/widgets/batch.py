"""The Batch step: the present settings on a whole cohort."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, FileEdit, Widget
from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QFileDialog, QListWidget

from pa_unmix import io
from pa_unmix.errors import InputError
from pa_unmix.plugin import replay
from pa_unmix.plugin.widgets.controls import Entry, Fold, button, form, holding, note, row
from pa_unmix.plugin.widgets.step import Step
from pa_unmix.workflow.notes import notes_path

if TYPE_CHECKING:
    from pa_unmix.workflow.cohort.batch import Outcome

_MOST_REMARKS = 8  # the report has all


class BatchStep(Step):
    title = "Batch"
    purpose = "Run these settings on many scans: maps, one table and a report"

    def build(self) -> Sequence[Widget]:
        self.paths: list[Path] = []
        self.outcomes: list[Outcome] = []
        self.listing = QListWidget()
        self.listing.setToolTip("The scans. With none, those that the sheet names are run")
        self.listing.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        self.listing.setFixedHeight(110)
        self.add_files = button("Files\N{HORIZONTAL ELLIPSIS}", "Add scans that are files")
        self.add_folder = button(
            "Folder\N{HORIZONTAL ELLIPSIS}",
            "Add a scan that is a folder, or a folder of such scans",
        )
        self.drop = button("Remove", "The selected scans, or else all")
        self.sheet = FileEdit(
            label="Sheet",
            filter="*.csv *.tsv *.txt *.xlsx",
            tooltip="Optional: a table with the columns scan, group and regions",
        )
        self.out = FileEdit(
            FileDialogMode.EXISTING_DIRECTORY, label="Results", tooltip="The folder for all results"
        )
        for picker, hint in ((self.sheet, "optional"), (self.out, "choose a folder")):
            picker.choose_btn.text = "\N{HORIZONTAL ELLIPSIS}"
            picker.line_edit.min_width = 0
            picker.line_edit.native.setPlaceholderText(hint)
        self.overwrite = CheckBox(
            text="Replace earlier results",
            tooltip="Otherwise complete ones are skipped, and others kept",
        )
        self.scheduler = Entry("Cluster", "A Dask scheduler's address, or local", "none")
        self.start = button("Run", "Check every scan, then unmix and measure each")
        self.report = button("Open the report", "In your browser")
        self.remarks = note()
        self.on(self.add_files, self._ask_files)
        self.on(self.add_folder, self._ask_folder)
        self.on(self.drop, self._drop)
        self.on(self.start, self._run)
        self.on(
            self.report, lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._page())))
        )
        return [
            holding(self.listing),
            row(self.add_files, self.add_folder, self.drop),
            form(self.sheet, self.out),
            Fold(self.overwrite, form(self.scheduler)),
            row(self.start, self.report),
            self.remarks,
        ]

    def opened(self) -> None:
        if not self.paths:
            self.add(scan.path for scan in self.session.scans if scan.path)

    def refresh(self) -> None:
        self.report.enabled = bool(self.outcomes) and self._page().exists()

    def add(self, paths: Iterable[Path]) -> None:
        self._set_paths([*self.paths, *paths])

    def _set_paths(self, paths: Iterable[Path]) -> None:
        self.paths = list(dict.fromkeys(paths))
        self.listing.clear()
        self.listing.addItems([str(Path(*path.parts[-2:])) for path in self.paths])

    def _ask_files(self) -> None:
        kinds = f"Scans ({' '.join(io.PATTERNS)});;All files (*)"
        self.add(map(Path, QFileDialog.getOpenFileNames(self.native, "Add scans", "", kinds)[0]))

    def _ask_folder(self) -> None:
        if name := QFileDialog.getExistingDirectory(self.native, "Add a scan's folder"):
            inner = [path for path in sorted(Path(name).iterdir()) if path.is_dir()]
            self.add([Path(name)] if io.can_read(name) else filter(io.can_read, inner))

    def _drop(self) -> None:
        rows = {index.row() for index in self.listing.selectedIndexes()}
        self._set_paths(path for at, path in enumerate(self.paths) if rows and at not in rows)

    def _page(self) -> Path:
        return self.outcomes[0].folder.with_name("report.html")

    def _run(self) -> None:
        self.session.about_to_run.emit()
        sheet, out = (picker.line_edit.value.strip() for picker in (self.sheet, self.out))
        if not (self.paths or sheet):
            raise InputError("There are no scans to run. Add files or folders, or choose a sheet.")
        if not out:
            raise InputError("Choose a folder for the results.")
        session, paths, recipe = self.session, list(self.paths), self.session.recipe
        fitted = replay.recipe_job(session) if session.scan and session.scan.ready else None
        scheduler, overwrite = self.scheduler.value.strip() or None, self.overwrite.value
        notes = {own.path: replay.notes_of(own) for own in session.scans if own.ready and own.path}

        def work() -> "list[Outcome]":
            from pa_unmix.workflow.cohort.batch import run

            used = fitted() if fitted else recipe
            listed = set(map(notes_path, paths))  # the same for any of a scan's files
            for path, own in notes.items():
                if not paths or notes_path(path) in listed:
                    replay.save_beside(own, path)  # the one place where a run looks for them
            return run(paths, out, used, sheet=sheet, scheduler=scheduler, overwrite=overwrite)

        self.session.run("batch", "Running the cohort", work, self._show)

    def _show(self, outcomes: "list[Outcome]") -> None:
        self.outcomes = outcomes
        statuses = [outcome.status for outcome in outcomes]
        counts = [f"{statuses.count(s)} {s}" for s in dict.fromkeys(statuses)]
        failed_first = sorted(outcomes, key=lambda own: own.status != "failed")
        remarks = [f"{own.name}: {own.message}" for own in failed_first if own.message]
        more = ["The report lists the others."] * (len(remarks) > _MOST_REMARKS)
        self.remarks.value = "\n\n".join(remarks[:_MOST_REMARKS] + more)
        self.session.say(f"Scans: {', '.join(counts)}.", is_error="failed" in statuses)
        self.session.announce()
