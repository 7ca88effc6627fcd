"""A real viewer with the dock in it, and a mouse."""

import gc
import time
from types import SimpleNamespace

import numpy as np
import pytest

from pa_unmix.simulate.tumour import tumour

PLUGIN = "napari-pa-unmix"


@pytest.fixture(scope="session")
def window(qapp, tmp_path_factory):
    """One viewer for all tests, since opening one takes seconds. The user's settings stay out."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAPARI_CONFIG", str(tmp_path_factory.mktemp("napari") / "settings.yaml"))
        import napari

        viewer = napari.Viewer()
        viewer.window.resize(1100, 600)  # drawing without a graphics card takes most of the time
        # When a layer goes, napari sends its pending OpenGL commands, with or without a context.
        canvas = viewer.window._qt_viewer.canvas.native
        viewer.layers.events.removing.connect(lambda _: canvas.makeCurrent())
        yield viewer
        gc.unfreeze()
        viewer.close()


@pytest.fixture
def viewer(window, qtbot):
    """The viewer, empty. An exception in a Qt slot, or a fault that we report, fails the test."""
    from napari.utils.notifications import notification_manager

    from pa_unmix.plugin.session import Session
    from pa_unmix.workflow.recipe import Recipe

    notification_manager.records.clear()
    gc.freeze()  # or napari's collections, at each change of layers, take half of the time
    yield window
    session = Session.of(window)
    for widget in list(window.window.dock_widgets.values()):
        window.window.remove_dock_widget(getattr(widget, "native", widget))
    window.dims.ndisplay = 2
    window.layers.clear()
    qtbot.waitUntil(lambda: not session.runner.busy, timeout=120_000)
    session.first_recipe, session.live, session.fit_afresh = Recipe(), True, False
    for record in notification_manager.records:
        if hasattr(record, "exception"):
            raise record.exception


@pytest.fixture
def session(viewer):
    from pa_unmix.plugin.session import Session

    return Session.of(viewer)


@pytest.fixture
def dock(viewer):
    """The workbench. ``dock.step("Mask")`` unfolds a step and returns it."""
    return viewer.window.add_plugin_dock_widget(PLUGIN, "Workbench")[1]


@pytest.fixture
def settle(session, qapp):
    """Wait until all background work is done and shown."""

    def wait():
        deadline, quiet = time.monotonic() + 120, 0
        while quiet < 3:
            assert time.monotonic() < deadline, "the work did not end"
            qapp.processEvents()
            quiet = 0 if session.runner.busy else quiet + 1
            time.sleep(0.003)

    return wait


@pytest.fixture
def click(qtbot, settle):
    """Click a button with the mouse, and wait for what it starts."""
    from qtpy.QtCore import Qt

    def press(button, *, wait=True):
        qtbot.mouseClick(button.native, Qt.MouseButton.LeftButton)
        if wait:
            settle()

    return press


@pytest.fixture
def enter(settle):
    """Replace the text of a field, and press Return."""

    def type_in(entry, text):
        entry.value = text
        entry.native.editingFinished.emit()
        settle()

    return type_in


@pytest.fixture
def mouse(viewer, session, qapp, settle):
    """Real mouse events on the canvas, at ``(row, column)`` of the current scan."""
    from qtpy.QtCore import QEvent, QPointF, Qt
    from qtpy.QtGui import QMouseEvent

    canvas = viewer.window._qt_viewer.canvas
    left, none = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton

    def send(kind, pixel, button, held):
        layer = session.scan.layer
        world = np.array(layer.data_to_world((0,) * (layer.ndim - 2) + tuple(pixel))[-2:])
        camera = viewer.scene.camera
        y, x = (world - camera.center[-2:]) * camera.zoom + np.array(canvas.size) / 2
        point = QPointF(x, y)
        event = QMouseEvent(kind, point, point, button, held, Qt.KeyboardModifier.NoModifier)
        qapp.sendEvent(canvas.native, event)
        qapp.processEvents()

    def drag(*pixels):
        settle()
        send(QEvent.Type.MouseMove, pixels[0], none, none)
        send(QEvent.Type.MouseButtonPress, pixels[0], left, left)
        for pixel in pixels[1:]:
            time.sleep(0.03)  # napari drops moves that come faster
            send(QEvent.Type.MouseMove, pixel, none, left)
        send(QEvent.Type.MouseButtonRelease, pixels[-1], left, none)
        settle()

    def double_click(pixel):
        drag(pixel)
        send(QEvent.Type.MouseButtonDblClick, pixel, left, left)
        send(QEvent.Type.MouseButtonRelease, pixel, left, none)
        settle()

    return SimpleNamespace(click=drag, drag=drag, double_click=double_click)


@pytest.fixture(scope="session")
def simulated():
    """A small tumour scan, with its ultrasound, true sO2 and regions."""
    return tumour(size=(60, 84), wavelengths=[700, 730, 750, 800, 850, 900])


@pytest.fixture
def open_file(viewer, settle, tmp_path):
    """Write a stack to a file, and open that with our reader. Returns the path."""
    import pa_unmix as pu

    def open_(stack, name="scan.ome.tif"):
        pu.write(stack, tmp_path / name)
        viewer.open(tmp_path / name, plugin=PLUGIN)
        settle()
        return tmp_path / name

    return open_
