import numpy as np
import pytest
import xarray as xr

import pa_unmix as pu
from pa_unmix.outline import Outline
from pa_unmix.workflow.notes import Notes, find_notes, notes_path
from pa_unmix.workflow.recipe import StackSettings, freeze_spectra
from pa_unmix.workflow.scan import open_scan


def test_a_recipe_survives_its_file(tmp_path):
    picked = pu.as_spectra([[1 / 3, 2e-12], [3, 4]], [700, 850], ['tumeur "é"', "Hb"])
    recipe = pu.Recipe(
        bands="700:850:50",
        mask={"method": "level", "level": 2.5},
        fluence={"model": "exponential", "mua": {700: 0.01, 850.5: 0.02}, "musp": 1},
        spectra={"library": "ICG", "frozen": freeze_spectra(picked), "colours": {"Hb": "#123456"}},
        unmix={"method": "FCLS", "scale": 1e-3},
    )
    recipe.save(tmp_path / "r.toml")
    loaded = pu.Recipe.load(tmp_path / "r.toml")
    assert loaded == recipe
    xr.testing.assert_identical(loaded.spectra.frozen[0].spectra(), picked[:1])


def test_keys_and_choices_take_any_letter_case():
    typed = "[Unmix]\nMethod = 'FCLS'\n[SO2]\ndecolour = true\n[spectra.colours]\nHb = '#0000ff'"
    assert pu.Recipe(spectra={"extract": {"method": "VCA"}}).spectra.extract.method == "vca"
    assert pu.Recipe(unmix={"scale": "Auto"}) == pu.Recipe()
    assert pu.Recipe.from_toml(typed) == pu.Recipe(
        unmix={"method": "fcls"}, so2={"decolour": True}, spectra={"colours": {"Hb": "#0000ff"}}
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[mask]\nmetod = 'otsu'", "Unknown key 'mask.metod'"),
        ("[unmix]\nmethod = 'pca'", "unmix.method: Input should be 'nnls', .*not 'pca'"),
        ("[unmix]\nscale = -1", "unmix.scale: .*greater than 0"),
        ("[mask]\nlevel = 3", "go together"),
        ("[fluence]\nmua = 0.1", "optics need a model"),
        ("bands = [0.7, 0.8]", "bands: .*micrometres"),
        ("version = 2\nnew = 1", "reads format 1, not 2"),
        ("bands = [700", "not valid TOML"),
        ('[spectra]\ntables = "C:\\Users\\dye.csv"', "single quotes"),
        ("bands = [700, 800]\nBands = [750, 850]", "Unknown key 'Bands'"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(pu.InputError, match=f"r.toml: .*{message}"):
        pu.Recipe.load(tmp_path / "r.toml")


def test_tables_are_found_beside_the_recipe_and_frozen_in_the_result(tmp_path):
    (tmp_path / "dye.csv").write_text("wavelength,dye\n700,1\n900,3\n")
    (tmp_path / "r.toml").write_bytes(b"\xef\xbb\xbf[spectra]\r\ntables = ['dye.csv']\r\n")
    stack = pu.as_stack([5, 10], [700, 800])
    maps = pu.unmix(stack, pu.Recipe.load(tmp_path / "r.toml"))
    assert maps.abundance.sel(component="dye").item() == pytest.approx(5)
    (tmp_path / "dye.csv").unlink()
    xr.testing.assert_identical(pu.unmix(stack, pu.Recipe.from_toml(maps.attrs["recipe"])), maps)


def test_notes_survive_their_file(tmp_path):
    labels = xr.DataArray(np.arange(12).reshape(3, 4), dims=("y", "x"))
    line = np.array([[0.1, 0], [0.2, 3]])
    Notes(
        stack=StackSettings(pixel_mm=(0.1, 0.2)),
        mask=labels > 3,
        surface=line,
        outlines=(Outline("=rein é", line, np.int64(2)),),
        labels=labels,
        label_names={np.uint8(2): "tumour"},
    ).save(notes_path(tmp_path / "scan.ome.tif"))
    found = find_notes(tmp_path / "scan.ome.tif")
    assert (found.stack.pixel_mm, found.crop, found.label_names) == (
        (0.1, 0.2),
        None,
        {2: "tumour"},
    )
    xr.testing.assert_identical(found.mask, labels > 3)
    xr.testing.assert_identical(found.labels, labels)
    np.testing.assert_equal(found.outlines, (("=rein é", line, 2),))
    np.testing.assert_equal(found.surface, line)


def test_damaged_notes_are_an_error(tmp_path):
    path = notes_path(tmp_path / "scan.tif")
    Notes().save(path)
    whole = path.read_bytes()
    rng = np.random.default_rng(0)
    for damaged in b"", whole[:100], whole[:70] + rng.bytes(20) + whole[90:]:
        path.write_bytes(damaged)
        with pytest.raises(pu.InputError, match=r"scan\.pa-notes: the file is damaged"):
            find_notes(tmp_path / "scan.tif")


def test_a_recipe_fills_in_but_never_overrules_a_file(tmp_path):
    cube = np.ones((2, 4, 5))
    np.save(tmp_path / "bare.npy", cube)
    pu.write(pu.as_stack(cube, [700, 800], pixel_mm=1), tmp_path / "stated.ome.zarr")
    recipe = pu.Recipe(stack={"wavelengths": [750, 850], "pixel_mm": 2})

    def read(name, *given):
        stack = open_scan(tmp_path / name, recipe, *given).stack
        return float(stack.wavelength[0]), float(stack.x[1])

    assert read("bare.npy") == (750, 2)
    assert read("stated.ome.zarr") == (700, 1)
    Notes(stack=StackSettings(pixel_mm=3)).save(notes_path(tmp_path / "stated.ome.zarr"))
    assert read("stated.ome.zarr") == (700, 3)
    assert read("stated.ome.zarr", StackSettings(pixel_mm="4", wavelengths="710,810")) == (710, 4)
