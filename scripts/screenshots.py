"""Make the pictures in docs/images from the simulated samples.

xvfb-run -a -s "-screen 0 1366x768x24" python scripts/screenshots.py
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

IMAGES = Path(__file__).parents[1] / "docs" / "images"
PLUGIN = "napari-pa-unmix"


def main() -> None:
    import napari
    from qtpy.QtCore import QEvent
    from qtpy.QtWidgets import QApplication

    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    dock = viewer.window.add_plugin_dock_widget(PLUGIN, "Workbench")[1]

    def settle() -> None:
        quiet = 0
        while quiet < 30:
            QApplication.processEvents()
            QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)  # such as old sliders
            quiet = 0 if dock.session.runner.busy else quiet + 1
            time.sleep(0.01)

    def click(button) -> None:
        settle()
        button.native.click()
        settle()

    def save(name: str) -> None:
        viewer.reset_view()
        settle()
        pixels = viewer.screenshot(canvas_only=False, flash=False)[..., :3]
        # A palette makes the file a third of the size.
        small = Image.fromarray(pixels).quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2)
        small.save(IMAGES / f"{name}.png", optimize=True)

    IMAGES.mkdir(exist_ok=True)
    viewer.open_sample(PLUGIN, "tumour")
    click(dock.toolbar.main)
    dock.step("Spectra")
    click(dock.toolbar.fit)
    save("workbench")

    dock.toolbar.view.value = "all components"
    dock.step("Inspect").inspect((3.0, 6.0))
    save("inspect")

    viewer.layers.clear()
    for sample in ("tumour_companion", "tumour"):
        viewer.open_sample(PLUGIN, sample)
    click(dock.toolbar.main)
    compare = dock.step("Compare")
    compare.side_by_side.handle.click()
    click(compare.run_all)
    compare.side_by_side.handle.click()
    save("compare")

    viewer.layers.clear()
    viewer.open_sample(PLUGIN, "oxygen_challenge")
    click(dock.toolbar.main)
    click(dock.step("Regions").measure)
    save("regions")

    viewer.layers.clear()
    viewer.open_sample(PLUGIN, "ink_mixture")
    spectra = dock.step("Spectra")
    click(spectra.points)
    viewer.layers["picked points"].add(np.array([[36, 36], [36, 156]]))
    viewer.layers["picked points"].selected_data = set()
    settle()
    for old, new in (("pick 1", "blue"), ("pick 2", "green")):
        spectra.rename(old, new)
    click(dock.toolbar.main)
    save("picking")
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NAPARI_CONFIG"] = str(Path(folder, "settings.yaml"))
        main()
