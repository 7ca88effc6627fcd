"""One click, live updates, and layers that come and go meanwhile."""

import threading

import dask.array as da
import numpy as np
import pytest
from PIL import Image

import pa_unmix as pu

PLUGIN = "napari-pa-unmix"
BANDS = [700, 750, 800, 850]
SO2 = "sO2 (linear)"


def blood(so2, shape=(24, 32)):
    oxy, deoxy = pu.library(["HbO2", "Hb"], BANDS).values
    return np.multiply.outer(so2 * oxy + (1 - so2) * deoxy, np.ones(shape)).astype(np.float32)


def add(viewer, data, **style):
    return viewer.add_image(data, metadata={"wavelengths": BANDS}, contrast_limits=(0, 1), **style)


def visible(viewer):
    return [layer.name for layer in viewer.layers if layer.visible]


class Series:
    """Frames whose sO2 is a hundredth of their number. Background reads wait for the gate."""

    def __init__(self, length):
        self.reads, self.gate, self.waiting = [], threading.Event(), threading.Event()
        self.gate.set()
        chunks = ((4,), (1,) * length, (24,), (32,))
        meta = np.empty((0,) * 4, np.float32)
        self.data = da.map_blocks(self.read, chunks=chunks, meta=meta, dtype=np.float32)

    def __dask_tokenize__(self):
        return id(self.gate), np.random.default_rng().random()

    def read(self, block_id):
        self.reads.append(block_id[1])
        self.waiting.set()
        assert self.gate.wait(60)
        return blood(block_id[1] % 100 / 100)[:, None]

    def hold(self):
        self.gate.clear()
        self.waiting.clear()


def test_one_click_shows_so2_on_the_ultrasound(viewer, dock, click):
    viewer.open_sample(PLUGIN, "tumour")
    click(dock.toolbar.main)
    maps, layers = pu.unmix(dock.session.scan.stack), viewer.layers
    assert dock.toolbar.main.text == "Unmix"
    for name, expected in {
        SO2: maps["so2"],
        "HbO2": maps["abundance"][0],
        "Hb": maps["abundance"][1],
        "total haemoglobin": maps["thb"],
        "residual": maps["residual"],
    }.items():
        np.testing.assert_array_equal(layers[name].data, expected)
    assert visible(viewer) == ["ultrasound", SO2]
    assert layers[SO2].contrast_limits == [0, 1]
    assert layers[SO2].colorbar.visible
    assert viewer.canvas.overlays.scale_bar.visible
    assert np.isnan(layers[SO2].data[0]).all()  # the gel

    click(dock.toolbar.fit)
    low, high = layers[SO2].contrast_limits
    assert 0.1 < low < 0.5 < high < 1
    dock.toolbar.view.value = "all components"
    assert visible(viewer) == ["ultrasound", "HbO2", "Hb"]


@pytest.mark.parametrize("key", ["ink_dilution", "ink_mixture", "tubes", "oxygen_challenge"])
def test_one_click_works_on_each_sample(viewer, dock, click, key):
    viewer.open_sample(PLUGIN, key)
    click(dock.toolbar.main)
    assert not dock.session.is_error
    if key == "ink_mixture":
        middle = viewer.layers["regions"].data
        for ink, pure, amount in (("blue", 1, 0.42), ("green", 3, 0.67)):
            means = [np.nanmean(viewer.layers[ink].data[middle == at]) for at in (2, pure)]
            assert means[0] / means[1] == pytest.approx(amount, abs=0.03)
    assert len(visible(viewer)) > 1


def test_the_dock_fits_a_small_screen_in_both_themes(viewer, dock, settle, click):
    from pa_unmix.plugin.widgets.dock import STEPS

    viewer.open_sample(PLUGIN, "tumour")
    click(dock.toolbar.main)
    for kind in STEPS:
        step = dock.step(kind.title)
        settle()
        assert step.native.minimumSizeHint().width() <= 350, kind.title
    assert dock.minimumSizeHint().height() < 500
    plot, papers = dock.step("Spectra").plot, []
    for viewer.theme in ("light", "dark"):
        papers.append(sum(plot.figure.get_facecolor()[:3]))
    assert papers[0] > 2.5 > 1 > papers[1]


def test_reads_do_not_grow_with_the_stack(viewer, dock, settle, click):
    counts = []
    for length in (40, 2000):
        series = Series(length)
        add(viewer, series.data)
        settle()
        series.reads.clear()
        click(dock.toolbar.main)
        counts.append(len(series.reads))
        series.reads.clear()
        dock.toolbar.view.value = "all components"
        viewer.layers[SO2].visible = True
        viewer.layers[0].visible = False
        dock.session.scan.go_to(t=33)
        assert series.reads == [33]  # once, for three layers
        assert viewer.layers[SO2].get_value((0, 33, 5, 5), world=True) == pytest.approx(
            0.33, abs=1e-4
        )
        viewer.layers.clear()
    assert counts[0] == counts[1] <= 10


def test_fcls_reads_the_stack_for_its_scale_only_when_that_can_change(viewer, dock, settle, click):
    series, session = Series(40), dock.session
    add(viewer, series.data)
    session.edit("unmix", method="fcls")
    click(dock.toolbar.main)
    scale = session.scan.result.plan.recipe.unmix.scale
    series.reads.clear()
    for method in ("nnls", "fcls"):
        session.edit("unmix", method=method)
        settle()
    session.edit("spectra", library=["Hb", "HbO2"])
    settle()
    assert len(set(series.reads)) == 1
    assert session.scan.result.plan.recipe.unmix.scale == scale
    session.edit(bands=[700, 850])
    settle()
    assert len(set(series.reads)) == 40


def test_an_empty_frame_is_transparent_and_contrast_is_steady(viewer, dock, click):
    add(viewer, np.stack([blood(0.3), 0 * blood(0), 5 * blood(0.9)], axis=1))
    click(dock.toolbar.main)
    limits = viewer.layers["Hb"].contrast_limits
    viewer.layers["Hb"].visible = True
    for t in range(3):
        dock.session.scan.go_to(t=t)
        assert viewer.layers["Hb"].contrast_limits == limits
    assert np.isnan(viewer.layers[SO2].data[1]).all()
    assert limits[1] == pytest.approx(0.7, rel=1e-3)


def test_picked_spectra_do_not_saturate_a_brighter_frame(viewer, dock, click):
    frame = np.concatenate([blood(0.1), blood(0.9)], axis=2)
    add(viewer, np.stack([frame, 3 * frame], axis=1))
    dock.session.edit("unmix", method="fcls")
    dock.session.updater.drawings.pick_layer("picks/points").add([[0, 9, 9], [0, 9, 50]])
    click(dock.toolbar.main)
    np.testing.assert_allclose(viewer.layers["pick 1"].data[:, 9, 9], [1 / 3, 1], rtol=1e-3)


def test_maps_share_the_place_of_a_volume_in_time(viewer, dock, click):
    volume = np.stack(
        [np.stack([blood(0.2 + t / 2 + z / 10) for z in range(3)], 1) for t in (0, 1)], 1
    )
    place = {"scale": (1, 1, 500, 100, 200), "translate": (0, 0, 7, 30, -50)}
    layer = add(viewer, volume, units=("pixel", "pixel", "um", "um", "um"), **place)
    click(dock.toolbar.main)
    assert dock.session.scan.pixel_mm == pytest.approx((0.5, 0.1, 0.2))
    np.testing.assert_allclose(viewer.layers[SO2].extent.world, layer.extent.world[:, 1:])
    assert viewer.layers[SO2].data[1, 2, 0, 0].compute() == pytest.approx(0.9, abs=1e-4)
    viewer.dims.ndisplay = 3
    layer.translate = (0, 0, 0, 1000, 0)
    np.testing.assert_allclose(viewer.layers[SO2].extent.world, layer.extent.world[:, 1:])


def test_an_xarray_layer_with_uneven_bands_gets_a_true_slider(viewer, dock, click, simulated):
    layer = viewer.add_image(simulated["stack"])
    click(dock.toolbar.main)
    assert viewer.dims.nsteps[0] == 6
    assert str(viewer.layers.extent.units[-1]) == "millimeter"
    np.testing.assert_allclose(viewer.layers[SO2].extent.world, layer.extent.world[:, 1:])
    np.testing.assert_array_equal(viewer.layers[SO2].data, pu.unmix(simulated["stack"])["so2"])


def test_live_changes_keep_layers_and_their_display(
    viewer, dock, settle, click, simulated, open_file
):
    open_file(simulated["stack"])
    click(dock.toolbar.main)
    so2, hb, hbo2 = (viewer.layers[name] for name in (SO2, "Hb", "HbO2"))
    so2.name, so2.opacity, so2.colormap, hb.contrast_limits = "mine", 0.4, "turbo", (0, 0.01)
    count, ours = len(viewer.layers), hbo2.contrast_limits
    dock.step("Unmix").method.value = "fcls"
    settle()
    maps = pu.unmix(simulated["stack"], pu.Recipe(unmix={"method": "fcls"}))
    np.testing.assert_array_equal(hb.data, maps["abundance"][1])
    assert (len(viewer.layers), so2.name, so2.opacity, so2.colormap.name) == (
        count,
        "mine",
        0.4,
        "turbo",
    )
    assert hb.contrast_limits == [0, 0.01]
    assert hbo2.contrast_limits != ours  # untouched limits follow the new scale
    assert "0.0% of pixels are saturated" in dock.session.status

    dock.toolbar.live.value = False
    dock.step("Unmix").method.value = "invert"
    settle()
    np.testing.assert_array_equal(hb.data, maps["abundance"][1])
    assert "click Unmix" in dock.session.status


def test_a_kept_result_stays_as_it_was(viewer, dock, settle, click, enter, simulated, open_file):
    open_file(simulated["stack"])
    click(dock.toolbar.main)
    kept, before = viewer.layers[SO2], viewer.layers[SO2].data.copy()
    click(dock.toolbar.keep)
    enter(dock.step("Stack").left_out, "700, 730")
    np.testing.assert_array_equal(kept.data, before)
    expected = pu.unmix(simulated["stack"], pu.Recipe(bands=[750, 800, 850, 900]))["so2"]
    np.testing.assert_array_equal(viewer.layers[SO2].data, expected)
    assert visible(viewer) == ["scan", SO2]


@pytest.fixture
def running(viewer, dock, settle, click):
    """Unmix has been clicked, and is waiting for the file."""
    series = Series(50)
    add(viewer, series.data, name="series")
    settle()
    series.hold()
    click(dock.toolbar.main, wait=False)
    assert series.waiting.wait(60)
    yield series
    series.gate.set()


def test_long_work_shows_progress_and_can_be_cancelled(viewer, dock, settle, click, qtbot, running):
    qtbot.waitUntil(dock.status.cancel.native.isVisible, timeout=10_000)
    click(dock.status.cancel, wait=False)
    running.gate.set()
    settle()
    assert (len(viewer.layers), dock.session.status) == (1, "Cancelled.")
    click(dock.toolbar.main)
    assert SO2 in viewer.layers


def test_a_stale_result_is_never_shown(viewer, dock, settle, running):
    names = []
    viewer.layers.events.inserted.connect(listener := lambda event: names.append(event.value.name))
    dock.session.edit("spectra", library=["HbO2", "water"])
    running.gate.set()
    settle()
    viewer.layers.events.inserted.disconnect(listener)
    assert names == ["residual", "HbO2", "water"]


@pytest.mark.parametrize("meanwhile", ["delete", "rename", "close"])
def test_changes_in_the_middle_of_a_run(viewer, dock, settle, running, meanwhile):
    if meanwhile == "delete":
        viewer.layers.remove("series")
    elif meanwhile == "rename":
        viewer.layers["series"].name = "other"
    else:
        viewer.window.remove_dock_widget(dock)
    running.gate.set()
    settle()
    assert len(viewer.layers) == {"delete": 0, "rename": 6, "close": 1}[meanwhile]


def test_a_reopened_dock_goes_on_with_the_same_layers(viewer, dock, click):
    add(viewer, blood(0.4))
    click(dock.toolbar.main)
    viewer.layers.remove("Hb")
    viewer.window.remove_dock_widget(dock)
    click(viewer.window.add_plugin_dock_widget(PLUGIN, "Workbench")[1].toolbar.main)
    assert len(viewer.layers) == 6
    assert [layer.name for layer in viewer.layers].count("Hb") == 1


def test_two_scans_keep_their_own_settings_and_maps(viewer, dock, settle, click):
    first = add(viewer, blood(0.2), name="first")
    dock.step("Unmix").method.value = "invert"
    click(dock.toolbar.main)
    add(viewer, np.stack([blood(0.8)] * 7, axis=1), name="second")
    click(dock.toolbar.main)
    other = f"{SO2} \N{MIDDLE DOT} second"
    assert visible(viewer) == ["second", other]
    np.testing.assert_allclose(viewer.layers[other].data, 0.8, atol=1e-4)
    np.testing.assert_allclose(viewer.layers[SO2].data, 0.2, atol=1e-4)
    assert dock.session.recipe.unmix.method == "nnls"
    dock.session.scan.go_to(t=6)
    viewer.layers.selection.active = first
    settle()
    assert visible(viewer) == ["first", SO2]
    assert dock.session.recipe.unmix.method == "invert"
    assert first.get_value(viewer.dims.point, world=True) is not None


def test_another_volume_does_not_hide_the_result(viewer, dock, settle, click):
    add(viewer, blood(0.4))
    click(dock.toolbar.main)
    viewer.add_image(np.zeros((9, 24, 32)), name="ultrasound series")
    settle()
    assert viewer.layers[SO2].visible


def test_a_scan_that_was_opened_before_the_dock_needs_one_click(viewer, click):
    add(viewer, blood(0.4))
    click(viewer.window.add_plugin_dock_widget(PLUGIN, "Unmix")[1].main)
    np.testing.assert_allclose(viewer.layers[SO2].data, 0.4, atol=1e-4)


def test_errors_are_one_sentence(viewer, dock, click):
    from napari.utils.notifications import notification_manager

    click(dock.toolbar.main)
    assert "Open a scan" in notification_manager.records[-1].message
    viewer.add_image(blood(0.5), metadata={"wavelengths": [700, 800, 900, 1064]})
    click(dock.toolbar.main)
    assert "1064" in dock.status.sentence.value == notification_manager.records[-1].message
    assert len(viewer.layers) == 1


def test_the_figure_is_saved_in_each_format(
    viewer, dock, settle, click, simulated, open_file, tmp_path
):
    open_file(simulated["stack"])
    click(dock.toolbar.main)
    for ending in ("png", "pdf", "svg"):
        dock.toolbar.export_figure(tmp_path / f"figure.{ending}")
        settle()
    colours = np.asarray(Image.open(tmp_path / "figure.png").convert("RGB"), int)
    assert (np.ptp(colours, axis=2) > 60).mean() > 0.1
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    svg = (tmp_path / "figure.svg").read_text("utf-8")
    assert SO2 in svg
    assert "2 mm" in svg


def test_view_refuses_bad_input_before_any_window(qapp, tmp_path):
    from pa_unmix.plugin.launch import view
    from pa_unmix.workflow.recipe import StackSettings

    np.save(tmp_path / "scan.npy", blood(0.5))
    windows = len(qapp.topLevelWidgets())
    with pytest.raises(pu.InputError, match="no such file"):
        view([tmp_path / "missing.tif"])
    with pytest.raises(pu.InputError, match="2 wavelengths"):
        view([tmp_path / "scan.npy"], given=StackSettings(wavelengths=[700, 800]))
    assert len(qapp.topLevelWidgets()) <= windows


def test_view_opens_a_scan_with_the_given_settings(viewer, session, click, tmp_path):
    from pa_unmix.plugin.launch import fill, prepare
    from pa_unmix.workflow.recipe import StackSettings

    np.save(tmp_path / "scan.npy", blood(0.5))
    recipe, given = pu.Recipe(bands=[700, 850]), StackSettings(wavelengths=BANDS, pixel_mm=0.1)
    fill(viewer, prepare([tmp_path / "scan.npy"], recipe, given), recipe, given)
    (dock,) = viewer.window.dock_widgets.values()
    click(dock.toolbar.main)
    np.testing.assert_allclose(viewer.layers[SO2].data, 0.5, atol=1e-4)
    np.testing.assert_allclose(viewer.layers[SO2].scale, 0.1)
    assert "residual" not in viewer.layers


@pytest.mark.parametrize("drawn_in", [None, 2])
@pytest.mark.parametrize("source", ["command line", "recipe"])
def test_saved_drawings_keep_their_pixels_under_another_size(viewer, tmp_path, source, drawn_in):
    from pa_unmix.outline import Outline, rasterise
    from pa_unmix.plugin.launch import fill, prepare
    from pa_unmix.workflow.notes import Notes
    from pa_unmix.workflow.recipe import StackSettings

    np.save(tmp_path / "scan.npy", blood(0.5))
    square = np.array([[2, 2], [2, 5], [5, 5], [5, 2]]) * (drawn_in or 1)
    stated = StackSettings(wavelengths=BANDS, pixel_mm=drawn_in)
    Notes(stated, crop=square, outlines=(Outline("a", square),)).save(tmp_path / "scan.pa-notes")
    size = StackSettings(pixel_mm=0.1)
    settings = (pu.Recipe(stack=size), StackSettings()) if source == "recipe" else (None, size)
    scan = fill(viewer, prepare([tmp_path / "scan.npy"], *settings), *settings).scan
    assert scan.pixel_mm[0] == pytest.approx((source == "recipe" and drawn_in) or 0.1)
    for points in (scan.notes.crop, scan.notes.outlines[0].vertices):
        inside = rasterise(points, scan.stack)
        assert inside.sum() == inside[2:6, 2:6].sum() == 16


def test_view_cuts_a_run_of_pages_into_sweeps(viewer, session, click, tmp_path):
    import tifffile

    from pa_unmix.plugin.launch import fill, prepare
    from pa_unmix.workflow.recipe import StackSettings

    tifffile.imwrite(tmp_path / "scan.tif", np.concatenate([blood(0.2), blood(0.5), blood(0.8)]))
    given = StackSettings(wavelengths=BANDS, dims="t,wavelength,y,x")
    fill(viewer, prepare([tmp_path / "scan.tif"], None, given), None, given)
    (dock,) = viewer.window.dock_widgets.values()
    dock.step("Stack")
    click(dock.toolbar.main)
    np.testing.assert_allclose(viewer.layers[SO2].data[:, 0, 0], [0.2, 0.5, 0.8], atol=1e-4)
    assert session.scan.stack_settings() == given


def test_sliders_and_zoom_follow_the_current_scan(viewer, dock, click):
    bands = {"metadata": {"wavelengths": BANDS}}
    series = viewer.add_image(np.stack([blood(0.5)] * 3, axis=1), **bands)
    zoom = viewer.scene.camera.zoom
    viewer.add_image(blood(0.5, (240, 320)), **bands)
    click(dock.toolbar.main)
    assert viewer.dims.axis_labels == ("other scans", "wavelength", "y", "x")
    assert viewer.scene.camera.zoom < zoom / 5
    dock.session.choose(series)
    click(dock.toolbar.main)
    assert viewer.dims.axis_labels == ("wavelength", "t", "y", "x")


def test_a_loaded_dye_joins_the_haemoglobins(viewer, dock, click, tmp_path):
    viewer.add_image(blood(0.5), metadata={"wavelengths": BANDS})
    (tmp_path / "dye.csv").write_text("wavelength,dye\n700,1\n750,3\n800,9\n850,1\n")
    dock.step("Spectra").load_table(tmp_path / "dye.csv")
    click(dock.toolbar.main)
    np.testing.assert_allclose(viewer.layers["dye"].data, 0, atol=1e-5)
    np.testing.assert_allclose(viewer.layers[SO2].data, 0.5, atol=1e-4)


def test_a_closed_window_hears_of_no_more_changes(window, qtbot):
    import napari

    other = napari.Viewer(show=False)
    dock = other.window.add_plugin_dock_widget(PLUGIN, "Workbench")[1]
    other.add_image(blood(0.5), metadata={"wavelengths": BANDS})
    session, step = dock.session, dock.step("Spectra")
    with qtbot.waitSignal(step.native.destroyed):
        other.close()
    with qtbot.captureExceptions() as raised:
        session.announce()
        session.say("The window is closed.")
        qtbot.wait(20)
        qtbot.waitUntil(lambda: not session.runner.busy, timeout=120_000)
    assert raised == []


def test_the_demo_is_shown_unmixed_on_its_ultrasound(viewer, session, settle, tmp_path):
    from pa_unmix.plugin.launch import fill_demo
    from pa_unmix.workflow.demo import run_demo

    scan, outcome = run_demo(tmp_path)
    fill_demo(viewer, scan)
    settle()
    assert (visible(viewer), session.scan.path) == (["ultrasound", SO2], scan)
    written = pu.read_maps(outcome.folder / "maps.ome.zarr")
    np.testing.assert_array_equal(viewer.layers[SO2].data, written["so2"])


def test_slow_frames_are_made_before_the_slider_reaches_them(viewer, dock, settle, click):
    series, session = Series(40), dock.session
    add(viewer, series.data, scale=(1, 1, 0.1, 0.1), units=("pixel", "pixel", "mm", "mm"))
    session.edit("fluence", model="diffusion", surface="flat")
    click(dock.toolbar.main)
    viewer.layers[0].visible = False
    session.scan.go_to(t=15)
    settle()
    series.reads.clear()
    viewer.layers[SO2].data[10:15].compute()
    assert series.reads == []


def test_the_wheel_changes_no_setting(dock, qapp):
    from qtpy.QtCore import QPoint, QPointF, Qt
    from qtpy.QtGui import QWheelEvent
    from qtpy.QtWidgets import QSlider

    unmix, mask = dock.step("Unmix"), dock.step("Mask")
    still = Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier, Qt.ScrollPhase.NoScrollPhase
    for title, control, turn in (
        ("Mask", mask.slider.native.findChild(QSlider), 120),
        ("Unmix", unmix.method.native, -120),
        ("Unmix", unmix.seed.native, 120),
    ):
        dock.step(title)
        where = QPointF(5, 5)
        qapp.sendEvent(control, QWheelEvent(where, where, QPoint(), QPoint(0, turn), *still, False))
    assert dock.session.recipe == pu.Recipe()


def test_a_name_without_its_ending_replaces_no_file_unasked(dock, qapp, tmp_path, monkeypatch):
    from qtpy.QtCore import QTimer
    from qtpy.QtWidgets import QFileDialog

    (tmp_path / "recipe.toml").write_text("mine")
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "recipe"), ""))
    chosen, step = [], dock.step("Recipe")
    QTimer.singleShot(0, lambda: qapp.activeModalWidget().reject())
    for ending in ("toml", "csv"):
        step.ask_save("recipe", [f"Any (*.{ending})"], chosen.append)
    assert chosen == [tmp_path / "recipe.csv"]
