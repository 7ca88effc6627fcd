import numpy as np
import pandas as pd
import pytest
from matplotlib.backend_bases import MouseEvent

import pa_unmix as pu
from pa_unmix.simulate.tumour import tumour
from pa_unmix.workflow.notes import find_notes

SQUARE = np.array([[19.5, 29.5], [19.5, 49.5], [29.5, 49.5], [29.5, 29.5]])


@pytest.fixture(scope="module")
def challenge():
    return tumour(size=(60, 84), wavelengths="700:900:50", frames=12)


@pytest.fixture
def expected(challenge):
    inside = np.zeros((60, 84), bool)
    inside[20:30, 30:50] = True
    return pu.measure_regions(challenge["stack"], inside)


def test_drawn_regions_are_named_measured_saved_and_shown_again(
    viewer, dock, open_file, challenge, mouse, click, enter, settle
):
    path = open_file(challenge["stack"])
    step = dock.step("Regions")
    click(step.measure)
    assert "There are no regions" in step.session.status
    for corners, name in ((SQUARE, "tumour"), (SQUARE + np.array([20, -20]), None)):
        click(step.draw)
        for corner in corners[:-1]:
            mouse.click(corner)
        mouse.double_click(corners[-1])
        if name:
            enter(step.region_name, name)
    click(step.measure)
    table = step.results.measured.table
    assert table.groupby("region", sort=False)["pixels"].max().to_dict() == {
        "tumour": 200,
        "region 2": 200,
    }

    click(step.keep)
    again = pu.measure_regions(pu.read(path), find_notes(path))
    pd.testing.assert_frame_equal(again, table)
    viewer.layers.clear()
    viewer.open(path, plugin="napari-pa-unmix")
    settle()
    click(step.measure)
    pd.testing.assert_frame_equal(step.results.measured.table, table)


@pytest.mark.parametrize("kind", ["shapes", "labels", "labels on one frame"])
def test_layers_are_right_under_any_scale_and_offset(
    kind, viewer, dock, open_file, challenge, expected, click, enter
):
    open_file(challenge["stack"])
    step, pixel = dock.step("Regions"), 10 / 60
    place = {"scale": (500 * pixel,) * 2, "translate": (-250 * pixel + 10_000 * pixel,) * 2}
    place["units"] = ("um", "um")
    fine = np.zeros((60, 100), np.uint8)
    fine[20:40, 40:80] = 4
    if kind == "shapes":
        layer = viewer.add_shapes([(SQUARE - 9.75) * 2], shape_type="polygon", **place)
    elif kind == "labels":
        layer = viewer.add_labels(fine, **place)
    else:
        lead = {"scale": 1, "translate": 0, "units": "pixel"}
        data = fine * (np.arange(12) == 3).astype(np.uint8)[:, None, None]
        layer = viewer.add_labels(data, **{key: (lead[key], *own) for key, own in place.items()})
    if kind != "shapes":
        layer.selected_label = 4
    enter(step.region_name, "=1+1")
    click(step.measure)
    table = step.results.measured.table
    assert set(table["region"]) == {"=1+1"}
    pd.testing.assert_frame_equal(table.drop(columns="region"), expected.drop(columns="region"))


def test_the_response_and_its_plot_follow_the_slider(
    viewer, session, dock, open_file, challenge, expected, click, enter, settle, tmp_path
):
    open_file(challenge["stack"])
    step = dock.step("Regions")
    layer = viewer.add_shapes([SQUARE], shape_type="polygon", **session.scan.placement(2))
    entries = [*step.windows["baseline"], *step.windows["response"]]
    enter(entries[0], "0")
    click(step.measure)
    assert "Give both ends" in session.status
    for entry, text in zip(entries[1:], ("30", "60", "90"), strict=True):
        enter(entry, text)
    click(step.measure)

    so2 = pu.unmix(challenge["stack"])["so2"]
    change = viewer.layers["change in sO2 (linear)"]
    assert change.visible
    np.testing.assert_allclose(change.data, so2[6:10].mean("t") - so2[:4].mean("t"), atol=1e-6)
    rise = expected["so2"][6:10].mean() - expected["so2"][:4].mean()
    assert step.results.table.to_dataframe()["change"].item() == f"{rise:.3g}"

    session.scan.go_to(t=7)
    assert step.results.table.data[0, 0] == f"{expected['so2'][7]:.3g}"
    assert step.results.plot.axes.lines[-1].get_xdata() == [70, 70]
    step.results.plot.canvas.draw()
    where = step.results.plot.axes.transData.transform((21, expected["so2"].mean()))
    MouseEvent("button_press_event", step.results.plot.canvas, *where, button=1)._process()
    assert session.scan.frame() == {"t": 2}

    step.results.save_table(tmp_path / "table.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "table.csv")["so2"], expected["so2"], 1e-6)
    assert step.results.save.enabled
    layer.data = [SQUARE + 3]
    settle()
    assert not step.results.save.enabled


def test_batch_replays_the_clicks(
    viewer, session, dock, open_file, challenge, click, settle, tmp_path
):
    open_file(challenge["stack"])
    session.edit("unmix", method="fcls")
    regions = dock.step("Regions")
    viewer.add_shapes([SQUARE], shape_type="polygon", **session.scan.placement(2))
    click(regions.measure)
    pu.write(challenge["stack"] / 2, tmp_path / "dim.ome.tif")
    (tmp_path / "bad.tif").write_text("no image")

    step = dock.step("Batch")
    step.add([tmp_path / "dim.ome.tif", tmp_path / "bad.tif"])
    click(step.start)
    assert "Choose a folder" in session.status
    step.out.value = tmp_path / "out"
    click(step.start)
    assert session.status == "Scans: 2 done, 1 failed."
    assert step.remarks.value.startswith("bad: ")
    assert step.report.enabled
    table = pd.read_csv(tmp_path / "out/regions.csv").query("scan == 'scan'")
    np.testing.assert_allclose(table["HbO2"], regions.results.measured.table["HbO2"], 1e-6)
    first, second = (
        pu.Recipe.load(tmp_path / f"out/{name}/recipe.toml") for name in ("scan", "dim")
    )
    assert first.unmix.scale == second.unmix.scale
    click(step.start)
    assert session.status == "Scans: 2 skipped, 1 failed."


def test_the_sample_has_named_regions(viewer, dock, click, settle):
    viewer.open_sample("napari-pa-unmix", "oxygen_challenge")
    settle()
    step = dock.step("Regions")
    click(step.measure)
    so2 = step.results.measured.table.groupby("region")["so2"].mean()
    assert so2["artery"] > so2["tumour rim"] > so2["tumour core"]


def test_a_volume_keeps_its_painted_regions(
    viewer, session, dock, open_file, challenge, click, enter, settle
):
    stack = challenge["stack"].rename(t="z").assign_coords(z=np.arange(12) * 0.5)
    path = open_file(stack)
    step, labels = dock.step("Regions"), np.zeros(stack.shape[1:], np.uint8)
    labels[4:6, 20:30, 30:50] = 1
    viewer.add_labels(labels, **session.scan.placement(3))
    enter(step.region_name, "tumour")
    click(step.keep)
    viewer.layers.clear()
    viewer.open(path, plugin="napari-pa-unmix")
    settle()
    click(step.measure)
    [row] = step.results.measured.table.itertuples()
    assert (row.region, row.volume_mm3) == ("tumour", pytest.approx(400 * 0.5 / 36))


def test_work_that_starts_just_after_a_pick_uses_it(
    viewer, session, dock, open_file, challenge, click, settle, tmp_path
):
    open_file(challenge["stack"])
    dock.toolbar.live.value = False
    regions, batch = dock.step("Regions"), dock.step("Batch")
    viewer.add_shapes([SQUARE], shape_type="polygon", **session.scan.placement(2))
    batch.out.value = tmp_path / "out"
    points = session.updater.drawings.pick_layer("picks/points")
    settle()

    points.add([[0, 24, 42], [0, 40, 20]])  # and no time for their spectra to arrive
    batch.start.native.click()
    settle()
    used = pu.Recipe.load(tmp_path / "out/scan/recipe.toml").spectra
    assert [own.name for own in used.frozen] == ["pick 1", "pick 2"]
    assert used.frozen == session.recipe.spectra.frozen

    points.add([0, 20, 10])
    regions.measure.native.click()
    settle()
    assert "pick 3" in regions.results.measured.table


def test_batch_uses_what_was_typed_over_the_file(
    dock, open_file, simulated, click, enter, tmp_path
):
    open_file(simulated["stack"])
    enter(dock.step("Stack").wavelengths, "710:910:40")
    click(dock.toolbar.main)
    step = dock.step("Batch")
    step.out.value = tmp_path / "out"
    click(step.start)
    written = pu.read_maps(tmp_path / "out/scan/maps.ome.zarr")
    np.testing.assert_array_equal(written["so2"], dock.session.scan.result.maps["so2"])


def test_fcls_without_dilution_is_replayed_with_a_scale_for_each_pixel(
    viewer, session, dock, open_file, simulated, click, tmp_path
):
    open_file(simulated["stack"])
    step = dock.step("Unmix")
    step.method.value = "fcls"
    click(dock.toolbar.main)
    step.shadow.value = False
    batch = dock.step("Batch")
    batch.out.value = tmp_path / "out"
    click(batch.start)
    assert pu.Recipe.load(tmp_path / "out/scan/recipe.toml").unmix.scale == "auto"
    shares = pu.read_maps(tmp_path / "out/scan/maps.ome.zarr")["abundance"]
    np.testing.assert_array_equal(viewer.layers["HbO2"].data, shares[0])
    np.testing.assert_allclose(shares[0], pu.unmix(simulated["stack"])["so2"], atol=1e-5)


def test_batch_measures_the_regions_of_every_open_scan(dock, open_file, simulated, click, tmp_path):
    step = dock.step("Regions")
    for name, corners in (("first", SQUARE), ("second", SQUARE[:3])):
        open_file(simulated["stack"], f"{name}.ome.tif")
        click(step.draw)
        step.layer.value.add_polygons([corners])
    batch = dock.step("Batch")
    batch.out.value = tmp_path / "out"
    click(batch.start)
    pixels = pd.read_csv(tmp_path / "out/regions.csv").set_index("scan")["pixels"]
    assert pixels.to_dict() == {"first": 200, "second": 100}
