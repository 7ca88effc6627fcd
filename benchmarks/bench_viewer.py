"""How long the dock keeps its user waiting. It needs a display, or ``xvfb-run -a``.

`rows` has the targets, and `table` each action on each kind of scan.
"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import numpy as np
from scans import CUBES, PIXEL_MM, cube, wavelengths
from timing import Row, best_times, duration, show, within

from pa_unmix.simulate.tumour import tumour
from pa_unmix.workflow.recipe import StackSettings

FRAMES, SIZE = 2000, (512, 512)
PLUGIN = "napari-pa-unmix"


def lazy_series(folder: Path) -> tuple[da.Array, list[float]]:
    """Every frame is read from a file when it is asked for. They are all one file, to save disk."""
    stack = tumour(size=SIZE)["stack"]
    np.save(folder / "frame.npy", stack.values)
    chunks = ((len(stack),), (1,) * FRAMES, *((side,) for side in SIZE))
    meta = np.empty((0,) * 4, np.float32)
    series = da.map_blocks(
        lambda: np.load(folder / "frame.npy")[:, None], chunks=chunks, meta=meta, dtype=np.float32
    )
    return series, stack["wavelength"].values.tolist()


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder, which also holds napari's settings so that the user's are left alone."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NAPARI_CONFIG"] = str(Path(folder, "settings.yaml"))
        yield Path(folder)


def drawn(viewer, session) -> None:
    """Wait for the work that the user waits for, and for its picture."""
    from qtpy.QtWidgets import QApplication

    quiet = 0
    while quiet < 4:  # the canvas, the dock and its plot are painted in turn
        QApplication.processEvents()
        quiet = 0 if session.runner.shown else quiet + 1
        time.sleep(0 if quiet else 0.003)
    viewer.window._qt_viewer.canvas._scene_canvas.context.finish()


def rows() -> Iterator[Row]:
    with scratch() as folder:
        yield from _start_up(folder)
        yield from _rows(folder)


def _start_up(folder: Path) -> Iterator[Row]:
    """Whole processes, which end when the window first answers."""
    np.save(folder / "scan.npy", tumour()["stack"].values)
    ending = (
        "import os, napari\n"
        "def end():\n"
        "    from qtpy.QtWidgets import QApplication\n"
        "    QApplication.processEvents(); os._exit(0)\n"
        "napari.run = end\n"
    )
    ours = "from pa_unmix.cli import app; app(['view', 'scan.npy', '--wavelengths', '680:960:20'])"
    plain = "napari.Viewer().open('scan.npy'); end()"

    def start(code: str) -> Callable[[], object]:
        return lambda: subprocess.run([sys.executable, "-c", ending + code], cwd=folder, check=True)

    times = best_times(start(ours), start(plain), rounds=1)
    yield within("`pa-unmix view` to a window that answers", *times, "napari alone", 2)


def _rows(folder: Path) -> Iterator[Row]:
    import napari
    from qtpy.QtWidgets import QWidget

    ours, plain = napari.Viewer(), napari.Viewer()
    for viewer in (ours, plain):
        viewer.window.resize(1366, 768)
    dock = ours.window.add_plugin_dock_widget(PLUGIN, "Workbench")[1]
    session = dock.session

    series, bands = lazy_series(folder)
    ours.add_image(series, metadata={"wavelengths": bands}, contrast_limits=(0, 0.5))
    dock.toolbar.main.native.click()
    drawn(ours, session)
    shown = [layer.name for layer in ours.layers if layer.visible]
    yield Row(
        "an opened scan to sO2 on anatomy",
        "1 click",
        "",
        ", ".join(shown[1:]),
        "1 click",
        shown[1:] == ["sO2 (linear)"],
    )

    # The same layers in the same styles, from arrays in memory, beside a dock of the same width.
    plain.window.add_dock_widget(spacer := QWidget())
    spacer.setMinimumWidth(dock.width())
    for layer in ours.layers:
        frame = np.asarray(layer.data[(0,) * (layer.ndim - 2)])
        keys = ("colormap", "blending", "opacity", "contrast_limits")
        ready = np.broadcast_to(frame, (FRAMES, *SIZE))
        plain.add_image(ready, **{key: getattr(layer, key) for key in keys})
    plain.layers[-1].colorbar.visible = True

    dock.step("Spectra")  # as it is while the user changes them
    times = itertools.count(100)
    libraries = itertools.cycle([("Hb", "HbO2"), ("HbO2", "Hb")])

    def our_step() -> None:
        session.scan.go_to(t=next(times))
        drawn(ours, session)

    def plain_step() -> None:
        plain.dims.set_current_step(0, next(times))
        drawn(plain, session)

    def our_change() -> None:
        session.edit("spectra", library=next(libraries))
        drawn(ours, session)

    def plain_change() -> None:
        for layer in plain.layers[1:]:
            layer.data = layer.data[::-1]
        drawn(plain, session)

    for view, every in (("sO2 shown", False), ("all 5 maps shown", True)):
        for own, other in zip(ours.layers[1:], plain.layers[1:], strict=True):
            own.visible = other.visible = own.visible or every
        for work, jobs in (
            ("a step in time", (our_step, plain_step)),
            ("a change of spectra", (our_change, plain_change)),
        ):
            title = f"{work}, lazy 2000 x 15 x 512 x 512, {view}"
            yield within(title, *best_times(*jobs, rounds=7), "ready-made layers", 3)
    ours.close()
    plain.close()


def actions(viewer, dock, values, folder: Path) -> dict[str, Callable[[], object]]:
    """What a user does with a scan, in order. Each is timed until its result is on screen."""
    session, side = dock.session, values.shape[-1]
    place = {"scale": (1, 1, PIXEL_MM, PIXEL_MM), "units": ("pixel", "pixel", "mm", "mm")}
    square = side * np.array([[0.4, 0.4], [0.4, 0.6], [0.6, 0.6], [0.6, 0.4]])

    def add() -> None:
        axes = "t", "wavelength", "y", "x"
        bands = {"wavelengths": wavelengths(values.shape[1])}
        viewer.add_image(values, axis_labels=axes, metadata=bands, **place)

    def pick() -> None:
        dock.step("Spectra")
        points = [[0, side / 2, side * across] for across in (0.3, 0.7)]
        session.updater.drawings.pick_layer("picks/points").add(points)

    def extract() -> None:
        session.set_recipe(session.recipe.replace(spectra={}))
        session.scan.remove("picks/points")
        dock.step("Spectra").extraction.find.native.click()

    def inspect() -> None:
        dock.step("Inspect").inspect([PIXEL_MM * side / 2] * 2)

    def measure() -> None:
        viewer.add_shapes([square], shape_type="polygon", **session.scan.placement(2))
        dock.step("Regions").measure.native.click()

    def change(step: str, **sections) -> Callable[[], None]:
        def act() -> None:
            dock.step(step)
            session.set_recipe(session.first_recipe.replace(**sections))

        return act

    return {
        "Open": add,
        "Unmix": dock.toolbar.main.native.click,
        "Time step": lambda: session.scan.go_to(t=len(values) // 3),
        "Inspect": inspect,
        "Regions": measure,
        "Save maps": lambda: dock.step("Recipe").save_maps(folder / "maps.ome.zarr"),
        "Mask": change("Mask", mask={"method": "otsu"}),
        "Fluence": change("Fluence", fluence={"model": "exponential"}),
        "FCLS": change("Unmix", unmix={"method": "fcls"}),
        "NNLS": change("Unmix"),
        "Pick": pick,
        "Extract": extract,
    }


def table(names: list[str]) -> Iterator[str]:
    """The lines of a Markdown table: one run of each action, after one on a small scan."""
    with scratch() as folder:
        import napari

        from pa_unmix.plugin.launch import fill

        viewer = napari.Viewer()
        viewer.window.resize(1366, 768)
        fill(viewer, [], None, StackSettings())  # as `pa-unmix view` does
        (dock,) = viewer.window.dock_widgets.values()
        for name in [None, *names]:
            values, times = CUBES[name]() if name else cube(3, 15, 64), {}
            for title, act in actions(viewer, dock, values, folder).items():
                start = time.perf_counter()
                act()
                drawn(viewer, dock.session)
                times[title] = duration(time.perf_counter() - start)
                assert not dock.session.is_error, (name, title, dock.session.status)
            viewer.layers.clear()
            del values, act
            shutil.rmtree(folder / "maps.ome.zarr")
            yield "| " + " | ".join([name, *times.values()] if name else ["Scan", *times]) + " |"
            if not name:
                yield "|---" * (len(times) + 1) + "|"
        viewer.close()


if __name__ == "__main__":
    if len(sys.argv) < 2:  # or else the names of some scans
        show(rows())
        print()
    for line in table(sys.argv[1:] or list(CUBES)):
        print(line, flush=True)
