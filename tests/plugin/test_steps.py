"""Each step as a user works it, checked against the same work in Python."""

import numpy as np
import pytest
import tifffile
import zarr

import pa_unmix as pu
from pa_unmix import io
from pa_unmix.oxygen.deviation import oxyhemo
from pa_unmix.simulate.inks import ink_phantom, ink_spectra
from pa_unmix.spectra.conditioning import best_bands
from pa_unmix.spectra.likeness import spectral_angle
from pa_unmix.workflow.notes import notes_path
from pa_unmix.workflow.scan import open_scan
from pa_unmix.workflow.unmix import make_maps

PLUGIN = "napari-pa-unmix"
SO2 = "sO2 (linear)"
TYPED = "700, 730, 750, 800, 850, 900"
BLUE, GREEN = (24, 18), (24, 78)


@pytest.fixture
def stack(simulated, open_file, dock):
    open_file(simulated["stack"])
    return simulated["stack"]


@pytest.fixture
def inks(open_file, dock):
    phantom = ink_phantom(size=(48, 96), noise=0.002)
    open_file(phantom["stack"])
    return phantom


def frozen(dock):
    return {own.name: own for own in dock.session.recipe.spectra.frozen}


def replayed(dock, settle, tmp_path):
    """The maps that the command line makes of the saved recipe."""
    dock.step("Recipe").save_recipe(tmp_path / "recipe.toml")
    settle()
    assert not dock.session.is_error, dock.session.status
    recipe = pu.Recipe.load(tmp_path / "recipe.toml")
    return make_maps(open_scan(dock.session.scan.path, recipe).plan(recipe))


def test_a_bare_tiff_needs_its_wavelengths_and_one_click(
    viewer, dock, settle, click, qtbot, simulated, tmp_path
):
    tifffile.imwrite(tmp_path / "bare.tif", simulated["stack"].values[::-1])
    viewer.open(tmp_path / "bare.tif", plugin="napari")
    settle()
    field = dock.step("Stack").wavelengths
    qtbot.keyClicks(field.native, "900 850 800 750 730 700")  # and no Return
    click(dock.toolbar.main)
    np.testing.assert_array_equal(viewer.layers[SO2].data, pu.unmix(simulated["stack"])["so2"])
    np.testing.assert_array_equal(replayed(dock, settle, tmp_path)["so2"], viewer.layers[SO2].data)


def test_wrong_wavelengths_never_leave_the_old_ones_in_force(viewer, dock, click, enter, stack):
    step = dock.step("Stack")
    for typed, cause in (("700, 800", "2 wavelengths"), ("0.7:0.95:0.05", "micrometres")):
        enter(step.wavelengths, typed)
        click(dock.toolbar.main)
        assert cause in dock.session.status
        assert len(viewer.layers) == 1


@pytest.mark.parametrize("kind", ["last", "colour", "second", "zarr", "multiscale"])
def test_wavelength_is_moved_to_the_front(viewer, dock, click, enter, simulated, kind):
    stack = simulated["stack"][:3] if kind == "colour" else simulated["stack"]
    last, series = np.moveaxis(stack.values, 0, -1), np.stack([stack.values] * 2)
    if kind == "multiscale":
        layer = viewer.add_image([last, last[::2, ::2]], scale=(2, 3, 1))
    elif kind in ("last", "colour"):
        layer = viewer.add_image(
            last, rgb=kind == "colour", scale=(2, 3, 1)[: 3 - (kind == "colour")]
        )
    else:
        layer = viewer.add_image(
            zarr.array(series) if kind == "zarr" else series, scale=(1, 1, 2, 3)
        )
    enter(dock.step("Stack").wavelengths, TYPED[: 5 * len(stack) - 2])
    click(dock.toolbar.main)
    assert (layer.data.shape[0], *layer.data.shape[-2:]) == stack.shape
    assert viewer.dims.nsteps[0] == len(stack)
    assert list(viewer.layers[SO2].scale[-2:]) == [2, 3]
    so2 = np.asarray(viewer.layers[SO2].data).reshape(-1, 60, 84)[-1]
    np.testing.assert_array_equal(so2, pu.unmix(stack)["so2"])


def test_a_layer_for_each_band_is_joined(viewer, dock, click, enter, simulated):
    for band in simulated["stack"]:
        viewer.add_image(band.values, name=f"{band['wavelength'].item():g} nm")
    viewer.layers.select_all()
    step = dock.step("Stack")
    click(step.join)
    enter(step.pixel, "0,1")
    click(dock.toolbar.main)
    np.testing.assert_array_equal(viewer.layers[SO2].data, pu.unmix(simulated["stack"])["so2"])
    np.testing.assert_allclose(viewer.layers[SO2].scale, 0.1)


def test_the_mask_follows_its_slider(viewer, dock, settle, click, stack):
    click(dock.toolbar.main)
    step = dock.step("Mask")
    settle()
    np.testing.assert_array_equal(viewer.layers["mask"].data, pu.foreground(stack))
    step.slider.value = 500
    settle()
    expected = stack.mean("wavelength") > dock.session.recipe.mask.level
    assert 0.02 < expected.mean() < 0.6
    np.testing.assert_array_equal(viewer.layers["mask"].data, expected)
    np.testing.assert_array_equal(np.isfinite(viewer.layers["Hb"].data), expected)
    dock.step("Unmix")
    assert "mask" not in viewer.layers
    assert viewer.layers[SO2].visible


def test_a_painted_mask_is_used_and_replayed(viewer, dock, settle, click, mouse, stack, tmp_path):
    click(dock.toolbar.main)
    click(dock.step("Mask").paint)
    assert viewer.layers["painted mask"].mode == "paint"
    viewer.layers["painted mask"].mode = "erase"
    mouse.drag((40, 20), (40, 25), (40, 30))
    mouse.drag((40, 30), (40, 35), (40, 40))  # the eraser is still in hand
    hb = viewer.layers["Hb"].data
    assert np.isnan(hb[40, 20:40]).all()
    assert np.isfinite(hb[40, 50:60]).all()
    np.testing.assert_array_equal(replayed(dock, settle, tmp_path)["abundance"][1], hb)
    viewer.layers["painted mask"].visible = True
    for _ in range(2):
        viewer.layers["painted mask"].undo()
    settle()
    assert np.isfinite(viewer.layers["Hb"].data[40, 20:40]).all()
    viewer.layers["painted mask"].redo()
    settle()
    viewer.layers.remove("painted mask")
    settle()
    assert np.isfinite(viewer.layers["Hb"].data[40, 20:40]).all()


def test_a_labels_layer_on_another_grid_is_a_mask(viewer, dock, settle, click, stack):
    step, scale = dock.step("Mask"), viewer.layers[0].scale[1:]
    place = {"scale": 2 * scale, "translate": scale * [30.5, 10.5], "units": "mm"}
    labels = viewer.add_labels(np.ones((5, 5), np.uint8), **place)
    settle()
    step.layer.value = labels
    click(dock.toolbar.main)
    expected = np.zeros((60, 84), bool)
    expected[30:40, 10:20] = True
    np.testing.assert_array_equal(np.isfinite(viewer.layers["Hb"].data), expected)


def test_fluence_with_a_drawn_skin_and_crop(
    viewer, dock, settle, click, enter, mouse, stack, tmp_path
):
    step = dock.step("Fluence")
    step.model.value = "exponential"
    settle()
    assert step.flat.visible
    enter(step.optics["mua"], "water = 0.7, HbO2 = 0,02")
    assert not step.flat.visible
    step.layers.value = True
    settle()
    optics = {"mua": {"water": 0.7, "HbO2": 0.02}, "musp": 1}
    corrected = viewer.layers["corrected stack"]
    np.testing.assert_allclose(corrected.data, pu.correct_fluence(stack, **optics), rtol=1e-5)
    np.testing.assert_allclose(corrected.data * viewer.layers["fluence"].data, stack, atol=1e-6)
    assert viewer.layers["found skin"].data[0][:, 0].min() == pytest.approx(8.7, abs=2)

    click(step.line)
    mouse.click((15, 1))
    mouse.click((15, 40))
    mouse.double_click((15, 82))
    drawn = pu.correct_fluence(stack, **optics, surface=15)
    np.testing.assert_allclose(corrected.data[:, 20:], drawn[:, 20:], rtol=0.02)
    click(step.crop)
    mouse.drag((19.5, 9.5), (30, 30), (50.5, 60.5))
    click(dock.toolbar.main)
    hb = viewer.layers["Hb"].data
    assert np.isfinite(hb).sum() == pytest.approx(31 * 51, abs=5)
    np.testing.assert_array_equal(replayed(dock, settle, tmp_path)["abundance"][1], hb)

    path = dock.session.scan.path
    assert notes_path(path).exists()
    viewer.layers.clear()
    viewer.open(path, plugin=PLUGIN)
    dock.step("Recipe").load_recipe(tmp_path / "recipe.toml")
    click(dock.toolbar.main)
    assert viewer.layers["skin line"].nshapes == viewer.layers["crop"].nshapes == 1
    np.testing.assert_allclose(viewer.layers["Hb"].data, hb, rtol=1e-5)


def test_fluence_without_a_pixel_size_refuses(viewer, dock, click, simulated):
    viewer.add_image(
        simulated["stack"].values, metadata={"wavelengths": simulated["wavelength"].values}
    )
    dock.step("Fluence").model.value = "exponential"
    click(dock.toolbar.main)
    assert "pixel size" in dock.session.status
    assert SO2 not in viewer.layers


def test_library_ticks_and_tables(viewer, dock, settle, click, stack, tmp_path):
    step = dock.step("Spectra")
    click(dock.toolbar.main)
    step.ticks["water"].value = True
    settle()
    assert "water" in viewer.layers
    step.recolour("water", "#00ff00")
    settle()
    assert step.plot.axes.lines[2].get_color() == "#00ff00"
    np.testing.assert_array_equal(viewer.layers["water"].colormap.colors[-1], [0, 1, 0, 1])
    step.save_table(tmp_path / "spectra.csv")
    before = viewer.layers[SO2].data
    click(step.components.rows["water"]["remove"])
    assert "water" not in viewer.layers
    step.load_table(tmp_path / "spectra.csv")
    settle()
    assert list(frozen(dock)) == ["HbO2", "Hb", "water"]
    np.testing.assert_allclose(viewer.layers[SO2].data, before, atol=1e-4)


def test_picked_points_become_spectra_and_follow_the_mouse(
    viewer, dock, settle, click, enter, mouse, inks, tmp_path
):
    step = dock.step("Spectra")
    click(step.points)
    for place in (BLUE, (24, 48), (-3, 48)):
        mouse.click(place)
    assert list(frozen(dock)) == ["pick 1", "pick 2"]
    assert "left out: 1" in dock.session.status
    click(dock.toolbar.main)
    enter(step.components.rows["pick 2"]["name"], "green")
    points, green = viewer.layers["picked points"], viewer.layers["green"]
    viewer.layers.selection.active, points.mode = points, "select"
    mouse.drag((24, 48), (24, 49), (24, 60), (24, 79))
    assert frozen(dock)["green"].source["x"] == pytest.approx(78, abs=1)
    found = [own.values for own in frozen(dock).values()]
    assert spectral_angle(found, ink_spectra()).max() < 1
    means = [np.nanmean(green.data[inks["labels"] == block]) for block in (1, 2, 3)]
    np.testing.assert_allclose(np.array(means) / means[2], [0, 0.67, 1], atol=0.03)
    np.testing.assert_allclose(points.face_color[1], green.colormap.colors[-1], atol=0.01)
    np.testing.assert_array_equal(replayed(dock, settle, tmp_path)["abundance"][1], green.data)

    dock.step("Spectra")
    click(step.components.rows["pick 1"]["remove"])
    assert list(frozen(dock)) == ["green"]
    assert len(points.data) == 2


def test_drawn_shapes_become_spectra(viewer, dock, settle, click, mouse, inks):
    click(dock.step("Spectra").shapes)
    click(dock.toolbar.main)  # the layer is still empty
    assert SO2 in viewer.layers
    shapes = viewer.layers.selection.active
    mouse.drag((12, 10), (12, 28), (34, 28), (34, 10))
    shapes.mode = "add_ellipse"
    mouse.drag((12, 68), (20, 75), (34, 86))
    assert spectral_angle([own.values for own in frozen(dock).values()], ink_spectra()).max() < 0.5
    assert SO2 not in viewer.layers
    assert viewer.layers["pick 2"].visible


@pytest.mark.parametrize("method", ["vca", "nfindr", "glup", "ssms"])
def test_each_extractor_finds_the_inks(viewer, dock, click, inks, method):
    step = dock.step("Spectra")
    step.extraction.method.value, step.extraction.count.value = method, 5
    click(step.extraction.suggest)
    click(step.extraction.find)
    assert spectral_angle([own.values for own in frozen(dock).values()], ink_spectra()).max() < 2
    sources = viewer.layers["spectra's sources"].data.astype(int)
    assert inks["labels"].values[*sources.T].tolist() == [1, 3]
    assert "most like" in step.components.rows["component 1"]["remark"].value
    assert ("SSM-S clusters" in viewer.layers) == (method == "ssms")


def test_extracted_spectra_give_so2_once_the_user_says_what_they_are(
    viewer, dock, settle, click, stack, tmp_path
):
    step = dock.step("Spectra")
    click(step.extraction.find)
    click(dock.toolbar.main)
    assert SO2 not in viewer.layers
    for name, absorber in (("component 1", "Hb"), ("component 2", "HbO2")):
        step.components.rows[name]["absorber"].value = absorber
        settle()
    so2 = viewer.layers[SO2]
    assert so2.visible
    np.testing.assert_array_equal(replayed(dock, settle, tmp_path)["so2"], so2.data)
    dock.step("Recipe").refit.value = True
    np.testing.assert_allclose(replayed(dock, settle, tmp_path)["so2"], so2.data, atol=1e-5)
    assert pu.Recipe.load(tmp_path / "recipe.toml").spectra.extract.absorbers == ("Hb", "HbO2")


def test_condition_and_best_bands_come_before_unmixing(dock, click, stack):
    step, spectra = dock.step("Unmix"), pu.library(["HbO2", "Hb"], TYPED)
    unit = spectra.values / np.linalg.norm(spectra.values, axis=1, keepdims=True)
    assert f"{np.linalg.cond(unit):.3g}" in step.condition.value
    click(step.best)
    assert list(dock.session.recipe.bands) == best_bands(spectra, 2)


def test_ica_reports_its_fit_and_takes_names(viewer, dock, settle, click, enter, inks, tmp_path):
    step = dock.step("Unmix")
    step.method.value, step.components.value = "ica", 2
    click(dock.toolbar.main)
    assert "% of the variance" in step.fit.value
    assert "no sO2" in dock.session.status
    enter(list(step.names.rows.values())[-1]["name"], "my ink")
    maps = replayed(dock, settle, tmp_path)
    np.testing.assert_allclose(
        maps["abundance"].sel(component="my ink"), viewer.layers["my ink"].data, atol=1e-6
    )


def test_decoloured_so2_comes_with_its_uncertainty(viewer, dock, settle, click, stack):
    click(dock.toolbar.main)
    dock.step("Unmix").so2.value = True
    settle()
    maps = pu.unmix(stack, pu.Recipe(so2={"decolour": True}))
    for name, key in (
        ("sO2 (decoloured)", "so2_decoloured"),
        ("sO2 uncertainty", "so2_uncertainty"),
        ("sO2 deviation from linear", "so2_deviation"),
    ):
        np.testing.assert_array_equal(viewer.layers[name].data, maps[key])
    assert dock.toolbar.view.value == "sO2 (decoloured)"


def test_inspect_takes_the_clicked_pixel_apart(viewer, dock, click, mouse, stack):
    click(dock.step("Spectra").points)  # a tool that is still in hand
    step = dock.step("Inspect")
    mouse.click((30, 41))
    np.testing.assert_array_equal(step.pixel.measured, stack[:, 30, 41])
    click(dock.toolbar.main)
    misfit = np.linalg.norm(step.pixel.parts.sum("component") - stack[:, 30, 41])
    residual = viewer.layers["residual"].data[30, 41]
    assert misfit / np.linalg.norm(stack[:, 30, 41]) == pytest.approx(residual, rel=1e-2)
    assert sum(step.pixel.shares.values()) == pytest.approx(1)
    assert f"{viewer.layers[SO2].data[30, 41]:.3g}" in step.text.value
    mouse.click((1, 1))
    assert "Outside the mask" in step.text.value
    mouse.click((-3, 40))
    assert "outside the scan" in step.text.value


def test_deviation_from_oxyhemo_with_means_over_regions(
    viewer, dock, settle, click, simulated, stack, tmp_path
):
    click(dock.toolbar.main)
    labels = viewer.add_labels(
        simulated["labels"].values, scale=viewer.layers[0].scale[1:], units="mm"
    )
    step = dock.step("Compare")
    step.regions.value = labels
    click(step.deviate)
    expected = abs(pu.unmix(stack)["so2"] - oxyhemo(stack)).values
    np.testing.assert_allclose(viewer.layers["sO2 deviation"].data, expected, atol=1e-6)
    assert "sO2 (Oxy-Hemo)" in viewer.layers
    means = [np.nanmean(expected), np.nanmean(expected[labels.data == 1])]
    np.testing.assert_allclose(step.means.iloc[0, :2], 100 * np.array(means), rtol=1e-4)

    for key, box in step.methods.items():
        box.value = key in ("vca", "library")
    click(step.run_all)
    assert list(step.means.index) == ["VCA", "Library spectra"]
    assert step.means.iloc[1, 0] == pytest.approx(100 * means[0], rel=1e-3)
    step.save_table(tmp_path / "table.csv")
    assert io.read_rows(tmp_path / "table.csv")[1][0] == "VCA"


def test_saved_maps_hold_every_frame(viewer, dock, settle, click, tmp_path):
    viewer.open_sample(PLUGIN, "oxygen_challenge")
    click(dock.toolbar.main)
    dock.step("Recipe").save_maps(tmp_path / "maps.ome.tif")
    settle()
    np.testing.assert_array_equal(
        pu.read_maps(tmp_path / "maps.ome.tif")["so2"], viewer.layers[SO2].data
    )


def test_axes_that_the_file_names_only_partly_or_wrongly_are_replayed(
    viewer, dock, settle, click, enter, simulated, tmp_path
):
    series = np.stack([simulated["stack"].values] * 3)
    tifffile.imwrite(tmp_path / "scan.tif", series, imagej=True, metadata={"axes": "TCYX"})
    viewer.open(tmp_path / "scan.tif", plugin=PLUGIN)
    step = dock.step("Stack")
    enter(step.wavelengths, TYPED)
    next(box for box in step.axes if box.value == "t").value = "z"
    click(dock.toolbar.main)
    assert replayed(dock, settle, tmp_path)["so2"].dims == ("z", "y", "x")
    viewer.layers.clear()
    viewer.open(tmp_path / "scan.tif", plugin=PLUGIN)
    assert dock.session.scan.stack.dims == ("wavelength", "z", "y", "x")


def test_a_bare_list_of_optics_is_refused_for_unsorted_bands(dock, enter, stack):
    enter(dock.step("Stack").wavelengths, "900 850 800 750 730 700")
    enter(dock.step("Fluence").optics["musp"], "1 2 3 4 5 6")
    assert "pairs" in dock.session.status
    assert dock.session.recipe.fluence == pu.Recipe().fluence


def test_a_bare_scan_takes_nothing_from_the_one_before(
    viewer, dock, settle, enter, stack, tmp_path
):
    step, first = dock.step("Stack"), viewer.layers[0]
    np.save(tmp_path / "bare.npy", np.stack([stack.values] * 6))
    viewer.open(tmp_path / "bare.npy", plugin=PLUGIN)
    settle()
    assert (step.pixel.value, first.visible) == ("", False)
    enter(step.wavelengths, TYPED)
    enter(step.pixel, "0.2")  # before it is known which axes it is for
    step.axes[1].value = "wavelength"
    assert dock.session.scan.axes == ("t", "wavelength", "y", "x")
    assert dock.session.scan.pixel_mm == pytest.approx((0.2, 0.2))
