"""Files in format version 1, which every later release must open. They are never written again."""

import re
import shutil
import tomllib
import zipfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import pa_unmix as pu
from pa_unmix.outline import Outline
from pa_unmix.stack import axis
from pa_unmix.workflow.notes import Notes, find_notes
from pa_unmix.workflow.recipe import StackSettings
from pa_unmix.workflow.scan import open_scan

FOLDER = Path(__file__).with_name("version_1")
NAMES = ["maps.ome.zarr", "maps.ome.tif", "maps.mat", "scan.ome.tif", "scan.pa-notes"]

BANDS = [700, 760, 850]
PLACES = {"t": [0, 2.5], "y": [5, 5.1, 5.2], "x": [-0.2, 0, 0.2, 0.4]}
SO2 = np.arange(24).reshape(2, 3, 4) / 25
MASK = np.arange(12).reshape(3, 4) > 0
SIGNAL = np.tensordot(pu.library(["HbO2", "Hb"], BANDS).values.T, [2 * SO2, 2 - 2 * SO2], 1)
ENERGY = [[10.0, 11.0], [12.0, np.nan], [14.0, 15.0]]
TRIANGLE = np.array([[0.0, 0.0], [0.0, 1.5], [1.0, 0.0]])
NOTES = Notes(
    stack=StackSettings(wavelengths=BANDS, dims={"t": "z"}, pixel_mm=0.5, dataset="stack"),
    mask=xr.DataArray(MASK, dims=("y", "x")),
    surface=TRIANGLE[:2],
    crop=TRIANGLE,
    outlines=(Outline("rein é", TRIANGLE, 1), Outline("all slices", TRIANGLE)),
    labels=xr.DataArray((SO2 > 0.5) * 7, dims=("z", "y", "x")),
    label_names={7: "tumour"},
)


@pytest.mark.parametrize("name", NAMES[:3])
def test_maps_open_whole(name):
    maps = pu.read_maps(FOLDER / name)
    so2 = np.where(MASK, SO2, np.nan)
    np.testing.assert_allclose(maps["so2"], so2, atol=1e-5)
    np.testing.assert_allclose(maps["abundance"], [2 * so2, 2 - 2 * so2], atol=1e-5)
    np.testing.assert_allclose(maps["thb"], 2 + 0 * so2, atol=1e-5)
    np.testing.assert_allclose(maps["residual"], 0 * so2, atol=1e-3)
    np.testing.assert_array_equal(maps["mask"].values, [MASK, MASK], strict=True)
    np.testing.assert_allclose(maps["spectra"], pu.library(["HbO2", "Hb"], BANDS))
    assert maps["absorber"].values.tolist() == maps["component"].values.tolist() == ["HbO2", "Hb"]
    for dim, values in {"wavelength": BANDS, **PLACES}.items():
        assert maps[dim].variable.to_base_variable().identical(axis(dim, values))
    assert maps["abundance"].attrs["method"] == "nnls"
    assert pu.Recipe.from_toml(maps.attrs["recipe"]).mask.method == "none"


def test_a_stack_and_its_notes_open_whole():
    stack = pu.read(FOLDER / "scan.ome.tif")
    np.testing.assert_allclose(stack, SIGNAL, rtol=1e-6)
    np.testing.assert_array_equal(stack["pulse_energy"], ENERGY)
    assert {dim: stack[dim].values.tolist() for dim in PLACES} == PLACES

    scan = open_scan(FOLDER / "scan.ome.tif")
    assert (scan.stack.dims[1], scan.stack.x[1]) == ("z", 0.5)
    for name in ("mask", "labels"):
        xr.testing.assert_identical(getattr(scan.notes, name), getattr(NOTES, name))
    bare = {"mask": None, "labels": None}
    np.testing.assert_equal(asdict(scan.notes) | bare, asdict(NOTES) | bare)


def test_a_recipe_with_every_key_opens_whole():
    path = FOLDER / "recipe.toml"
    recipe = pu.Recipe.load(path)
    assert tomllib.loads(recipe.to_toml()) == tomllib.loads(path.read_text("utf-8"))
    ica = pu.Recipe(bands=recipe.bands, mask={"method": "none"}, unmix=recipe.unmix)
    dye = pu.unmix(pu.read(FOLDER / "scan.ome.tif"), ica)["abundance"].sel(component="dye")
    np.testing.assert_allclose(dye, SIGNAL[0] - 2 * SIGNAL[1] + SIGNAL[2], atol=1e-6)


def test_drawings_stay_on_their_pixels_under_another_pixel_size():
    notes = open_scan(FOLDER / "scan.ome.tif", given=StackSettings(pixel_mm=2)).notes
    for points in (notes.crop, notes.outlines[0].vertices):
        np.testing.assert_allclose(points, 4 * TRIANGLE)
    assert notes.stack.pixel_mm == 2


@pytest.mark.parametrize("name", NAMES[:3])
def test_newer_maps_are_refused_and_kept(tmp_path, name):
    path = shutil.copytree(FOLDER, tmp_path / "copy") / name
    file = path / "zarr.json" if path.is_dir() else path
    file.write_bytes(re.sub(rb"(format_version\S+) 1", rb"\1 2", file.read_bytes()))
    with pytest.raises(pu.InputError, match=f"{name}: a newer PA Unmix wrote it"):
        pu.read_maps(path)
    with pytest.raises(pu.InputError, match="not replaced"):
        pu.write(pu.read_maps(FOLDER / name), path)


def test_newer_notes_are_refused(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "scan.pa-notes", "w") as archive,
        archive.open("header.npy", "w") as member,
    ):
        np.save(member, '{"format_version": 2}')
    with pytest.raises(pu.InputError, match="a newer PA Unmix wrote it"):
        find_notes(tmp_path / "scan.tif")
