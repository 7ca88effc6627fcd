"""One recipe on many scans: maps for each, one long table, and a report."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple

from pa_unmix import io
from pa_unmix.errors import Cancelled, InputError
from pa_unmix.io.paths import as_paths, name_of
from pa_unmix.progress import report, track
from pa_unmix.workflow.cluster import is_small, scheduled
from pa_unmix.workflow.cohort import folders
from pa_unmix.workflow.cohort.check import prepare
from pa_unmix.workflow.cohort.digest import Digest
from pa_unmix.workflow.cohort.job import WHOLE_SCAN, Job
from pa_unmix.workflow.cohort.report import Member
from pa_unmix.workflow.cohort.sheet import MAX_SCANS, Entry, Sheet
from pa_unmix.workflow.cohort.tables import write_cohort
from pa_unmix.workflow.plan import freeze_tables
from pa_unmix.workflow.recipe import Recipe, StackSettings

CHECKING, SCANS = "Checking scans", "Scans"  # labels of the progress that `run` itself reports
_ABSENT = "The sheet lists it, but it is not among the scans that were given."
_NO_REGIONS = "It has no regions, unlike other scans, and so is missing from their groups."
_NO_GROUP = "Its row of the sheet has no group. Fill in every row, and merge no cells."


class Outcome(NamedTuple):
    """``message`` says why a scan failed. For any other it is a caution, or empty.

    A scan is ``absent`` if the sheet lists it but it was not given.
    """

    name: str
    folder: Path
    status: Literal["done", "skipped", "failed", "absent"]
    message: str = ""


@dataclass
class _Item:
    path: Path
    folder: Path
    group: str = ""
    job: Job | None = None
    status: Literal["done", "skipped", "failed"] = "done"
    message: str = ""
    digest: Digest | None = None

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Whatever goes wrong with this scan must not stop the others."""
        try:
            yield
        except Cancelled:
            raise
        except Exception as error:
            logging.getLogger(__name__).debug("%s failed", self.path, exc_info=True)
            expected = isinstance(error, InputError | OSError)
            self.status, self.job = "failed", None
            self.message = str(error) if expected else f"{type(error).__name__}: {error}"

    def run(self) -> None:
        assert self.job is not None
        with self.attempt():
            self.digest, self.job = self.job.run(self.folder), None


def run(
    paths: Sequence[str | PathLike[str]] | str | PathLike[str],
    out: str | PathLike[str],
    recipe: Recipe | None = None,
    *,
    given: StackSettings | None = None,
    sheet: str | PathLike[str] | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> list[Outcome]:
    """Unmix and measure each scan into a folder of its own in ``out``, and report on them all.

    All scans are checked first, and one that fails does not stop the others. Complete results
    for the same input, notes and recipe are skipped.

    Parameters
    ----------
    paths
        The scans. Several files of one scan count once. With none, those of the sheet are run.
    given
        How to read the scans, overruling their files and notes.
    sheet
        A CSV or xlsx file with the columns ``scan``, ``group`` and ``regions``.
    scheduler
        The address of a dask.distributed scheduler, or ``"local"`` to start a cluster here.
    overwrite
        Replace results, whatever they were made from. Without it, a scan whose folder holds
        other results fails.
    """
    recipe = recipe or Recipe()
    recipe = recipe.replace(spectra=freeze_tables(recipe.spectra))
    rows = Sheet(Path(sheet)) if sheet else None
    scans = _distinct(rows.scans() if rows and not paths else as_paths(paths))
    entries = rows.entries_for(list(scans)) if rows else [Entry("")] * len(scans)
    [out] = as_paths(out)
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give a folder for the results.")
    if rows and rows.path in (out / name for name in folders.COHORT_FILES):
        raise InputError(f"The results would replace the sheet {rows.path}. Rename it.")
    if not overwrite:
        folders.check_cohort_files(out)

    names = folders.name_folders(out, list(scans.items()))
    items = [_Item(path, out / name) for path, name in zip(scans, names, strict=True)]
    for item, entry in track(CHECKING, list(zip(items, entries, strict=True))):
        with item.attempt():
            _check(item, entry, recipe, given, overwrite)

    waiting = [item for item in items if item.job]
    with scheduled(scheduler if waiting else None):
        _share_scale(items, recipe)
        _run_all([item for item in waiting if item.job])
    absent = rows.absent_from(list(scans)) if rows else {}
    messages = list(_messages(items))
    if any(item.digest for item in items):
        report("Report", 0, 1)
        order = rows.order_of(list(scans)) if rows else range(len(items))
        members = [
            Member(items[n].folder.name, items[n].group, items[n].digest, messages[n])
            for n in order
        ]
        members += [Member(name, group, None, _ABSENT) for name, group in absent.items()]
        write_cohort(out, members, recipe)
        report("Report", 1, 1)
    outcomes = [
        Outcome(item.folder.name, item.folder, item.status, message)
        for item, message in zip(items, messages, strict=True)
    ]
    return outcomes + [Outcome(name, out, "absent", _ABSENT) for name in absent]


def _distinct(paths: Sequence[Path]) -> dict[Path, str]:
    """One path for each scan, and the scan's name. Notes, as a wildcard brings, are no scans."""
    if len(paths) > 10 * MAX_SCANS:
        raise InputError(f"{len(paths):,} files are more than the limit of {10 * MAX_SCANS:,}.")
    scans: dict[tuple[Path, ...], tuple[Path, str]] = {}
    for path in as_paths([path for path in paths if path.suffix != ".pa-notes"]):
        try:
            files, name = io.scan_files(path), io.scan_name(path)
        except InputError:  # told when the scan is checked
            files, name = [path], name_of([path])
        scans.setdefault(tuple(file.resolve() for file in files), (path, name))
    return dict(scans.values())


def _check(
    item: _Item,
    entry: Entry | InputError,
    recipe: Recipe,
    given: StackSettings | None,
    overwrite: bool,
) -> None:
    if isinstance(entry, InputError):
        raise entry
    item.group = entry.group
    job = prepare(item.path, item.folder, recipe, given, entry.regions)
    if not overwrite and folders.is_complete(item.folder, job.made_from):
        item.status, item.digest = "skipped", Digest.load(item.folder / folders.DIGEST)
        return
    if not overwrite:
        folders.check_replaceable(item.folder, job.made_from)
    item.job = job


def _share_scale(items: Sequence[_Item], recipe: Recipe) -> None:
    """Give all scans the FCLS scale of the brightest, so that their amounts can be compared."""
    settings, waiting = recipe.unmix, [item for item in items if item.job]
    automatic = settings.method == "fcls" and settings.shadow and settings.scale == "auto"
    if not automatic or recipe.spectra.extract or not waiting or len(items) < 2:
        return
    fitted = [Recipe.from_toml(item.digest.facts["recipe"]) for item in items if item.digest]
    for item in track("Finding the scale", waiting):
        with item.attempt():
            assert item.job is not None
            fitted.append(item.job.scan.plan(item.job.recipe).recipe)
    shared = settings.replace(scale=max((float(own.unmix.scale) for own in fitted), default=1))
    for item in waiting:
        if job := item.job:
            item.job = job._replace(recipe=job.recipe.replace(unmix=shared))


def _run_all(items: Sequence[_Item]) -> None:
    """Small scans go two at a time, so that one's pixels fill the gaps of the other's files."""
    small = len(items) > 1 and all(item.job and is_small(item.job.scan.stack) for item in items)
    pool = ThreadPoolExecutor(2)
    try:
        finished = (pool.map if small else map)(_Item.run, items)
        for _ in track(SCANS, items):
            next(finished)
    finally:
        pool.shutdown(cancel_futures=True)


def _messages(items: Sequence[_Item]) -> Iterator[str]:
    drawn = [own.regions for i in items if (own := i.digest) and own.regions != [WHOLE_SCAN]]
    counts = Counter(str(name).casefold() for names in drawn for name in names)
    usual = [name for name, count in counts.items() if 2 * count >= len(drawn)]
    some_grouped = any(item.group for item in items)
    for item in items:
        if item.digest is None:
            yield item.message
            continue
        own_names = {str(name).casefold() for name in item.digest.regions}
        lacking = ", ".join([repr(name) for name in usual if name not in own_names][:10])
        undrawn = drawn and item.digest.regions == [WHOLE_SCAN]
        cautions = (
            _NO_REGIONS if undrawn else lacking and f"It lacks other scans' regions: {lacking}.",
            some_grouped and not item.group and _NO_GROUP,
            item.digest.facts["caution"],
        )
        yield " ".join(caution for caution in cautions if caution)
