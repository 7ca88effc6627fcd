import numpy as np
import pytest
import tifffile

import pa_unmix as pu
from pa_unmix import io
from pa_unmix.plugin.reader import get_reader

PLUGIN = "napari-pa-unmix"


def test_a_scan_opens_lazily_in_mm(viewer, simulated, open_file):
    open_file(simulated["stack"])
    (layer,) = viewer.layers
    assert hasattr(layer.data, "dask")
    assert layer.axis_labels == ("wavelength", "y", "x")
    np.testing.assert_allclose(layer.scale, [1, 10 / 60, 14 / 84])
    assert [str(unit) for unit in layer.units] == ["pixel", "millimeter", "millimeter"]
    np.testing.assert_array_equal(layer.data, simulated["stack"])


@pytest.mark.parametrize("width", [3, 4])
def test_a_last_axis_of_three_or_four_is_not_colour(viewer, dock, click, open_file, width):
    values = np.random.default_rng(0).random((40, 40, width)) + 1
    open_file(pu.as_stack(values, np.linspace(700, 900, 40)))
    click(dock.toolbar.main)
    assert not any(layer.rgb for layer in viewer.layers)
    assert viewer.layers["sO2 (linear)"].data.shape == (40, width)


@pytest.mark.parametrize("name", ["maps.ome.tif", "maps.ome.zarr"])
def test_saved_maps_come_back_whole(viewer, dock, click, simulated, open_file, tmp_path, name):
    open_file(simulated["stack"])
    dock.step("Spectra").recolour("Hb", "#123456")
    click(dock.toolbar.main)
    before = {layer.name: layer for layer in viewer.layers[1:]}
    viewer.layers.save(str(tmp_path / name), plugin=PLUGIN)
    viewer.layers.clear()
    viewer.open(tmp_path / name, plugin=PLUGIN)
    assert [layer.name for layer in viewer.layers] == list(before)
    for layer in viewer.layers:
        np.testing.assert_array_equal(layer.data, before[layer.name].data)
        np.testing.assert_allclose(layer.scale, before[layer.name].scale)
        assert layer.colormap.name == before[layer.name].colormap.name
    assert [layer.name for layer in viewer.layers if layer.visible] == ["sO2 (linear)"]


def test_saving_a_foreign_layer_says_what_can_be_saved(viewer, tmp_path):
    viewer.add_image(np.ones((4, 4)))
    with pytest.raises(OSError, match="layer that Unmix made"):
        viewer.layers.save(str(tmp_path / "x.ome.zarr"), plugin=PLUGIN)
    viewer.layers.save(str(tmp_path / "x.ome.tif"))  # as it would be without us
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "x.ome.tif"), np.ones((4, 4)))


def test_naparis_own_reader_loses_nothing(viewer, dock, click, simulated, tmp_path):
    pu.write(simulated["stack"], tmp_path / "scan.ome.tif")
    viewer.open(tmp_path / "scan.ome.tif", plugin="napari")
    click(dock.toolbar.main)
    so2 = viewer.layers["sO2 (linear)"]
    np.testing.assert_array_equal(so2.data, pu.unmix(simulated["stack"])["so2"])
    np.testing.assert_allclose(so2.scale, [10 / 60, 14 / 84])


def test_a_file_with_several_unlabelled_arrays_opens_and_the_dock_asks(
    viewer, dock, settle, click, enter, simulated, tmp_path
):
    values = simulated["stack"].values
    np.savez(tmp_path / "two.npz", first=values[:, :30], second=np.moveaxis(values, 0, -1))
    viewer.open(tmp_path / "two.npz", plugin=PLUGIN)
    settle()
    assert "wavelengths" in dock.session.status
    step = dock.step("Stack")
    step.dataset.value = "second"
    enter(step.wavelengths, "700, 730, 750, 800, 850, 900")
    click(dock.toolbar.main)
    np.testing.assert_array_equal(viewer.layers[0].data, values)
    expected = pu.unmix(simulated["stack"])["so2"]
    np.testing.assert_array_equal(viewer.layers["sO2 (linear)"].data, expected)


def test_a_selection_of_bands_is_one_stack(viewer, simulated, tmp_path):
    paths = [str(tmp_path / f"mouse {band:g}nm.tif") for band in simulated["wavelength"].values]
    for path, band in zip(paths, simulated["stack"].values, strict=True):
        tifffile.imwrite(path, band)
    viewer.open(paths[::-1], stack=True, plugin=PLUGIN)
    viewer.open(tmp_path, plugin=PLUGIN)
    for layer in viewer.layers:
        np.testing.assert_array_equal(layer.data, simulated["stack"])


def test_one_click_on_the_mouse(viewer, dock, click, data):
    viewer.open(data / "mouse/mouse.hdf5", plugin=PLUGIN)
    click(dock.toolbar.main)
    maps = pu.unmix(pu.read(data / "mouse/mouse.hdf5"))
    np.testing.assert_array_equal(viewer.layers["sO2 (linear)"].data, maps["so2"])
    assert viewer.layers["regions"].nshapes == len(io.read_outlines(data / "mouse/mouse.hdf5")) > 0
    assert viewer.layers["regions"].features["name"].is_unique
    assert viewer.layers["sO2 (stored)"].data.shape == (111, 111)


def test_ultrasound_lies_under_the_stack_from_any_sibling(viewer, data):
    viewer.open(data / "formats/vevo_synthetic/f2_multi.raw.bmode", plugin=PLUGIN)
    ultrasound, stack = viewer.layers
    np.testing.assert_allclose(ultrasound.extent.world[:, 1:], [[4, -3.1], [8.7, 3.1]], atol=1e-6)
    np.testing.assert_allclose(stack.extent.world[:, 2:], [[5, -1], [7.3, 2]], atol=1e-6)


def test_every_sample_file_opens(viewer, dock, settle, data):
    folder = data / "formats"
    paths = [*folder.glob("generic/*"), *folder.glob("vevo_synthetic/*.xml")]
    paths += [*folder.glob("patato*"), *folder.glob("simpa*"), *folder.glob("ithera_synthetic/*")]
    for path in [*paths, folder / "dicom_synthetic"]:
        assert get_reader(str(path))(str(path)), path
    viewer.open(folder / "generic/cube_v5.mat", plugin=PLUGIN)
    settle()
    step = dock.step("Stack")
    assert "axes" in dock.session.status
    for box, name in zip(step.axes, ("y", "x", "wavelength", "t"), strict=False):
        box.value = name
        settle()
    assert viewer.layers[0].data[2, 1, 3, 5].compute() == 12065


def test_naparis_save_can_be_cancelled(viewer, dock, click, open_file, simulated, tmp_path):
    from napari.utils import progress

    open_file(simulated["stack"].expand_dims(t=3, axis=1))
    click(dock.toolbar.main)

    def cancel(event):
        for bar in event.added:
            bar.cancel()

    progress._all_instances.events.changed.connect(cancel)
    with pytest.raises(OSError, match="Cancelled"):
        viewer.layers.save(str(tmp_path / "maps.ome.zarr"), plugin=PLUGIN)
    progress._all_instances.events.changed.disconnect(cancel)
    assert [path.name for path in tmp_path.iterdir()] == ["scan.ome.tif"]


def test_a_single_picture_does_not_take_over_from_the_scan(
    viewer, dock, open_file, simulated, tmp_path
):
    open_file(simulated["stack"])
    tifffile.imwrite(tmp_path / "labels.tif", simulated["labels"].values)
    viewer.open(tmp_path / "labels.tif", plugin=PLUGIN)
    assert dock.session.scan.name == "scan"
