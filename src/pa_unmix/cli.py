"""The command line. Numerical libraries are imported inside the commands, so help is instant."""

import atexit
import gc
import importlib
import importlib.util
import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import pa_unmix
from pa_unmix.errors import InputError
from pa_unmix.progress import reporting

if TYPE_CHECKING:
    from pa_unmix.workflow.cohort.batch import Outcome
    from pa_unmix.workflow.recipe import Recipe, StackSettings

_LOG_SECONDS = 2

app = typer.Typer(
    help="Spectral unmixing and blood oxygenation for multispectral photoacoustic images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
RecipeFile = Annotated[
    Path | None, typer.Option(metavar="R.toml", help="A recipe. The default gives masked sO2.")
]
Wavelengths = Annotated[
    str | None, typer.Option(metavar="NM", help="In the stored order: 700,730,760 or 700:900:20.")
]
Dims = Annotated[
    str | None, typer.Option(metavar="AXES", help="In the file's order, as in t,wavelength,y,x.")
]
PixelSize = Annotated[str | None, typer.Option(metavar="MM", help="One size, or y,x, or z,y,x.")]
Dataset = Annotated[
    str | None, typer.Option(metavar="NAME", help="One of the arrays that `info` lists.")
]


class Experiment(StrEnum):
    inks = "inks"
    tubes = "tubes"


def main() -> None:
    """Run a command. Bad input ends it with one sentence and status 1."""
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # our own error says it once
    # Full collections, during imports and at exit, would take a third of a short command.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    try:
        app()
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"PA Unmix {pa_unmix.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    out: Out = Path("pa-unmix-demo"),
    show: Annotated[bool, typer.Option(help="Open napari, if there is a display.")] = True,
) -> None:
    """Simulate a scan of a tumour, unmix it, write the results and show them."""
    from pa_unmix.workflow.demo import run_demo

    with _progress():
        scan, outcome = run_demo(out)
    typer.echo(f"Simulated scan: {scan}")
    _report([outcome])
    if show and (obstacle := _viewer_obstacle()):
        typer.echo(f"The results are not shown in napari. {obstacle}")
    elif show:
        from pa_unmix.plugin import launch

        launch.view_demo(scan)


@app.command()
def view(
    files: Annotated[list[Path] | None, typer.Argument(help="Scans or results.")] = None,
    recipe: RecipeFile = None,
    wavelengths: Wavelengths = None,
    dims: Dims = None,
    pixel_mm: PixelSize = None,
    dataset: Dataset = None,
) -> None:
    """Open napari with the files and the dock."""
    if obstacle := _viewer_obstacle():
        raise InputError(obstacle)
    from pa_unmix.plugin import launch

    given = _given(wavelengths, dims, pixel_mm, dataset)
    launch.view(files or [], recipe=_load(recipe), given=given)


@app.command()
def info(file: Path, dataset: Dataset = None) -> None:
    """Say what a file holds, and what it leaves unstated."""
    from pa_unmix.io import describe

    rows = describe(file, dataset=dataset)
    width = max(len(label) for label, _ in rows)
    for label, text in rows:
        typer.echo(f"{label:<{width}}  {text}")


@app.command()
def run(
    out: Out,
    files: Annotated[list[Path] | None, typer.Argument(help="Scans: files or folders.")] = None,
    recipe: RecipeFile = None,
    sheet: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Each scan's group and regions.")
    ] = None,
    wavelengths: Wavelengths = None,
    dims: Dims = None,
    pixel_mm: PixelSize = None,
    dataset: Dataset = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="A Dask scheduler, or `local` to start one here."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace earlier results of these scans.")
    ] = False,
) -> None:
    """Unmix scans with one recipe, and write maps, region tables and a report."""
    from pa_unmix.workflow.cohort import batch

    chosen, given = _load(recipe), _given(wavelengths, dims, pixel_mm, dataset)
    with _progress():
        outcomes = batch.run(
            files or [],
            out,
            chosen,
            given=given,
            sheet=sheet,
            scheduler=scheduler,
            overwrite=overwrite,
        )
    _report(outcomes)


@app.command()
def reproduce(
    experiment: Experiment,
    out: Out,
    quick: Annotated[bool, typer.Option("--quick", help="Fewer and smaller runs.")] = False,
) -> None:
    """Repeat a paper's experiments on simulations: inks (Dolet et al.) or tubes (An and Cox)."""
    with _progress():
        importlib.import_module(f"pa_unmix.workflow.reproduce_{experiment}").reproduce(
            out, quick=quick
        )
    typer.echo(f"The figures and tables are in {out}")


def _load(path: Path | None) -> "Recipe | None":
    from pa_unmix.workflow.recipe import Recipe

    return None if path is None else Recipe.load(path)


def _given(
    wavelengths: str | None, dims: str | None, pixel_mm: str | None, dataset: str | None
) -> "StackSettings":
    from pa_unmix.workflow.recipe import StackSettings

    return StackSettings(wavelengths=wavelengths, dims=dims, pixel_mm=pixel_mm, dataset=dataset)


def _report(outcomes: "Sequence[Outcome]") -> None:
    for outcome in outcomes:
        failed = outcome.status == "failed"
        written = outcome.status in ("done", "skipped")
        details = [str(outcome.folder) * written, outcome.message]
        typer.echo(
            f"{outcome.name}: {outcome.status}. {'. '.join(filter(None, details))}", err=failed
        )
    if any(outcome.status == "failed" for outcome in outcomes):
        raise typer.Exit(1)


def _viewer_obstacle() -> str | None:
    needs_server = sys.platform not in ("win32", "darwin")
    if needs_server and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return "There is no display. `pa-unmix run` needs none."
    if not any(map(importlib.util.find_spec, ("PyQt6", "PySide6", "PyQt5"))):
        return "napari needs Qt: install this package with its [gui] extra."
    return None


@contextmanager
def _progress() -> Iterator[None]:
    """A bar for each piece of work that is under way; in a log, a line now and then."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bars: dict[str, TaskID] = {}
    logged = time.monotonic()

    def listen(label: str, done: int, total: int) -> None:
        nonlocal logged
        if console.is_terminal:
            if label not in bars:
                bars[label] = progress.add_task(label)
            progress.update(bars[label], completed=done, total=total, visible=done < total)
        elif 0 < done < total and time.monotonic() - logged > _LOG_SECONDS:
            logged = time.monotonic()
            typer.echo(f"{label}: {done} of {total}", err=True)

    with (
        Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        ) as progress,
        reporting(listen),
    ):
        yield
