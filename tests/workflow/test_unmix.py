import tracemalloc

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import pa_unmix as pu
from pa_unmix.masking.foreground import SAMPLED_FRAMES
from pa_unmix.workflow.notes import Notes
from pa_unmix.workflow.pixel import explain_pixel
from pa_unmix.workflow.recipe import freeze_spectra

BANDS = [700, 730, 760, 800, 850]
DIMS = ("wavelength", "t", "y", "x")


@pytest.fixture
def scene():
    rng = np.random.default_rng(0)
    truth = np.broadcast_to(np.linspace(-0.2, 1.2, 50).clip(0, 1), (3, 40, 50))
    amount = np.zeros(truth.shape)
    amount[:, 10:] = 1000
    oxy, deoxy = pu.library(["HbO2", "Hb"], BANDS).values[..., None, None, None]
    cube = amount * (truth * oxy + (1 - truth) * deoxy) + rng.normal(0, 1, (5, *truth.shape))
    return pu.as_stack(cube, BANDS, dims=DIMS, pixel_mm=0.1), np.where(amount, truth, np.nan)


def test_the_default_gives_masked_so2(scene):
    stack, truth = scene
    maps = pu.unmix(stack)
    assert set(maps) == {"abundance", "spectra", "mask", "residual", "so2", "thb"}
    assert maps["mask"][:, :10].mean() < 0.002
    np.testing.assert_allclose(maps.so2[:, 10:], truth[:, 10:], atol=0.01)
    np.testing.assert_allclose(maps.thb[:, 10:], 1000, rtol=0.01)
    assert maps.so2.kind == "linear"
    xr.testing.assert_equal(maps.so2.x, stack.x)
    assert pu.Recipe.from_toml(maps.attrs["recipe"]) == pu.Recipe()


@pytest.mark.parametrize("count", [2, 14])
@pytest.mark.parametrize("method", ["nnls", "fcls", "invert"])
def test_the_residual_is_the_relative_misfit(method, count):
    rng = np.random.default_rng(0)
    stack = pu.as_stack(rng.random((17, 9, 11)), "700:860:10")
    spectra = pu.as_spectra(rng.random((count, 17)), stack.wavelength)
    recipe = pu.Recipe(
        spectra={"frozen": freeze_spectra(spectra)},
        unmix={"method": method},
        mask={"method": "none"},
    )
    maps = pu.unmix(stack, recipe)
    misfit = stack - xr.dot(maps.abundance, maps.spectra)
    expected = np.sqrt((misfit**2).sum("wavelength") / (stack**2).sum("wavelength"))
    xr.testing.assert_allclose(maps.residual, expected, atol=1e-6)


def test_two_bands_have_no_residual_and_their_order_is_free(scene):
    one, other = (pu.unmix(scene[0], pu.Recipe(bands=b)) for b in ([760, 850], [850, 760]))
    assert "residual" not in one
    assert one.wavelength.values.tolist() == [760, 850]
    xr.testing.assert_equal(one, other)


RECIPES = {
    "default": {},
    "fcls": {"unmix": {"method": "fcls"}},
    "no mask": {"mask": {"method": "none"}},
    "fluence": {"fluence": {"model": "exponential", "mua": 0.01, "musp": 1}},
    "extracted": {
        "spectra": {"extract": {"absorbers": ["HbO2", "Hb"]}},
        "unmix": {"method": "fcls"},
    },
    "decoloured": {"so2": {"decolour": True}, "fluence": {"surface": "flat", "water_mm": 2}},
    "ica": {"unmix": {"method": "ica", "ica": {"count": 2}}},
}


@pytest.mark.parametrize("name", RECIPES)
def test_lazy_input_and_the_stored_recipe_give_the_same_maps(scene, name):
    stack, recipe = scene[0], pu.Recipe(**RECIPES[name])
    maps = pu.unmix(stack, recipe)
    assert not maps.chunks
    lazy = pu.unmix(stack.chunk({"wavelength": 2, "t": 1, "x": 30}), recipe)
    assert lazy.abundance.chunks
    xr.testing.assert_allclose(lazy, maps)
    again = pu.unmix(stack, pu.Recipe.from_toml(maps.attrs["recipe"]))
    xr.testing.assert_allclose(again.reset_coords(drop=True), maps.reset_coords(drop=True))


@pytest.mark.parametrize("mask", ["auto", "none"])
@pytest.mark.filterwarnings("error")
def test_empty_frames_and_bad_pixels_are_nan(scene, mask):
    stack, _ = scene
    stack[:, 1], stack[2, 0, 20, 20], stack[3, 0, 30, 30] = 0, np.nan, np.inf
    so2 = pu.unmix(stack, pu.Recipe(mask={"method": mask})).so2
    assert so2[1].isnull().all()
    assert np.argwhere(so2[0, 10:].isnull().values).tolist() == [[10, 20], [20, 30]]


def test_decoloured_so2_stands_beside_the_linear_one(scene):
    stack = scene[0]
    optics = {"model": "exponential", "mua": 0.01, "musp": 1, "water_mm": 5}
    maps = pu.unmix(stack, pu.Recipe(so2={"decolour": True}, fluence=optics))
    alone = pu.decolour(stack, mask=maps["mask"], water_mm=5)
    xr.testing.assert_equal(maps.so2_decoloured, alone.so2)
    xr.testing.assert_equal(maps.so2_uncertainty, alone.so2_uncertainty)
    xr.testing.assert_allclose(maps.so2_deviation, abs(alone.so2 - maps.so2))
    assert (maps.so2.kind, maps.so2_decoloured.kind) == ("linear", "decoloured")


def test_a_painted_mask_and_a_crop(scene):
    painted = np.zeros((40, 50), int)
    painted[5:25] = 3
    crop = np.array([[0, 0.95], [0, 2.05], [4, 2.05], [4, 0.95]])
    expected = np.zeros((3, 40, 50), bool)
    expected[:, 5:25, 10:21] = True
    for stack in scene[0], scene[0].chunk(t=1):
        maps = pu.unmix(stack, notes=Notes(mask=xr.DataArray(painted, dims=DIMS[2:]), crop=crop))
        np.testing.assert_array_equal(maps["mask"], expected)
        np.testing.assert_array_equal(maps.thb.notnull(), expected)


def test_a_long_stack_is_read_only_where_it_is_looked_at(scene):
    frame, reads = scene[0].values[:, :1], []

    def read(block_id=None):
        reads.append(block_id)
        return frame

    data = da.map_blocks(read, chunks=(5, (1,) * 2000, 40, 50), meta=frame)
    maps = pu.unmix(pu.as_stack(data, BANDS, dims=DIMS))
    assert len(reads) == SAMPLED_FRAMES
    maps.isel(t=1234).compute()
    assert reads[SAMPLED_FRAMES:] == [(0, 1234, 0, 0)]


def test_memory_is_the_outputs_and_little_more():
    stack = pu.as_stack(np.ones((15, 40, 200, 200), "f4"), "700:840:10", dims=DIMS)
    pu.unmix(stack[:, :2])
    tracemalloc.start()
    maps = pu.unmix(stack)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < maps.nbytes + 0.1 * stack.nbytes


def test_the_mouse(data):
    so2 = pu.unmix(pu.read(data / "mouse/mouse.hdf5")).so2
    assert float(so2.compute().median()) == pytest.approx(0.83, abs=0.01)


def test_fcls_without_the_shadow_gives_true_so2_at_any_brightness(scene):
    stack, truth = scene
    stack = stack * np.geomspace(1, 0.01, 40)[:, None]
    recipe = pu.Recipe(unmix={"method": "fcls", "shadow": False})
    maps = pu.unmix(stack, recipe, mask=np.isfinite(truth))
    np.testing.assert_allclose(maps.so2, truth, atol=0.01)
    np.testing.assert_allclose(maps.abundance.sum("component")[:, 10:], 1, atol=1e-6)
    alone = pu.fcls(stack, pu.library(["HbO2", "Hb"], BANDS), shadow=False, mask=maps.mask)
    np.testing.assert_array_equal(alone, maps.abundance)
    assert maps.residual.max() < 0.01
    pixel = explain_pixel(stack, {"t": 0, "y": 30, "x": 20}, maps)
    np.testing.assert_allclose(pixel.parts.sum("component"), pixel.measured, rtol=0.01)
