import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pa_unmix as pu
from pa_unmix.optics.diffusion import Beam, diffuse

BANDS = [700, 800, 900]
MUA = np.array([0.01, 0.02, 0.05])
MUEFF = np.sqrt(3 * MUA * (MUA + 1))[:, None, None]
ROWS, COLUMNS = np.indices((60, 50))


def stack_of(cube, pixel_mm=0.1):
    dims = (*("wavelength", "t", "z")[: np.ndim(cube) - 2], "y", "x")
    return pu.as_stack(cube, BANDS, dims=dims, pixel_mm=pixel_mm)


def faded(depth_mm):
    return stack_of(np.exp(-MUEFF * np.maximum(depth_mm, 0)))


def correct(stack, **options):
    return pu.correct_fluence(stack, **{"mua": MUA, "musp": 1, "surface": 0, **options})


@given(st.floats(0, 0.3), st.floats(0.3, 3), st.floats(-20, 59), st.floats(-0.3, 0.3))
def test_the_exponential_is_equation_6(mua, musp, row, slope):
    line = row + slope * COLUMNS[0]
    found = correct(faded(0 * ROWS), mua=mua, musp=musp, surface=line if slope else row)
    true = np.exp(np.sqrt(3 * mua * (mua + musp)) * np.maximum(ROWS - line, 0) * 0.1)
    np.testing.assert_allclose(found[0], np.minimum(true, 1e6), rtol=1e-5)


@pytest.mark.parametrize("points", [[[1, 0], [1.98, 4.9]], [[2.2, 6], [1.4, 2], [0.8, -1]]])
def test_a_drawn_line_is_in_millimetres(points):
    found = correct(faded((ROWS - 10 - 0.2 * COLUMNS) * 0.1), surface=points)
    np.testing.assert_allclose(found, 1, rtol=1e-5)


def test_an_outline_is_lit_from_all_sides():
    angles = np.linspace(0, 2 * np.pi, 200)
    outline = [3, 2.5] + 2 * np.column_stack([np.sin(angles), np.cos(angles)])
    found = correct(faded(2 - np.hypot(ROWS - 30, COLUMNS - 25) * 0.1), surface=outline)
    np.testing.assert_allclose(found, 1, rtol=1e-3)


@pytest.mark.parametrize("model", ["exponential", "diffusion"])
def test_the_skin_is_found_in_each_frame(model):
    frames = [faded((ROWS - row) * 0.1).values * (row <= ROWS) for row in (0, 8, 20)]
    found = correct(stack_of(np.stack(frames, axis=1)), surface=None, model=model)
    for t, row in enumerate((0, 8, 20)):
        known = correct(stack_of(frames[t]), surface=row, model=model)
        np.testing.assert_allclose(found[:, t], known, rtol=1e-4)


def test_optics_can_be_given_in_every_form():
    stack = faded(ROWS * 0.1)
    keyed = dict(zip(BANDS[::-1], MUA[::-1], strict=True))
    for mua in (list(MUA), keyed, xr.DataArray(MUA, {"wavelength": BANDS})[::-1]):
        np.testing.assert_allclose(correct(stack, mua=mua), 1, rtol=1e-5)
    np.testing.assert_allclose(correct(stack[::-1], mua=MUA[::-1]), 1, rtol=1e-5)
    mixed = [0.7, 0.02] @ pu.library(["water", "HbO2"], BANDS).values
    xr.testing.assert_allclose(
        correct(stack, mua={"Water": 0.7, "HbO2": 0.02}), correct(stack, mua=mixed)
    )


@pytest.mark.parametrize("model", ["exponential", "diffusion"])
def test_the_cap_holds_back_the_gain_but_not_the_spectrum(model):
    free, held = (correct(faded(0 * ROWS), model=model, max_gain=g, mua=9 * MUA) for g in (1e6, 5))
    assert free.max() > 20
    assert held.max() == pytest.approx(5, rel=1e-4)
    np.testing.assert_allclose(held / held[0], free / free[0], rtol=1e-4)


def test_great_depth_gives_finite_numbers():
    assert np.isfinite(correct(stack_of(np.ones((3, 60, 2)), 10), mua=[0, 1, 9])).all()


def test_water_and_pulse_energy_need_no_pixel_size():
    energy = np.array([[2, 3], [4, 5], [6, 7.0]])
    light = np.exp(-20 * pu.library("water", BANDS).values.T) * energy
    stack = stack_of(light[..., None, None] * np.ones((4, 5)), None)
    stack.coords["pulse_energy"] = ("wavelength", "t"), energy
    for lazy in (stack, stack.chunk(t=1)):
        found = correct(lazy, model="none", water_mm=20, pulse_energy=True)
        np.testing.assert_allclose(found, 1, rtol=1e-6)
    found = correct(stack[:, 0], model="none", water_mm=20, pulse_energy=[2, 4, 6])
    np.testing.assert_allclose(found, 1, rtol=1e-6)


@pytest.mark.parametrize("model", ["exponential", "diffusion"])
def test_clipping_keeps_nan_and_a_crop_keeps_positions(model):
    stack = faded(ROWS * 0.1)
    stack[0, 12, 21], stack[0, 13, 21] = -1, np.nan
    whole = correct(stack, model=model)
    found = correct(stack, model=model, clip=True, crop=(1, 2, 2, 3))
    xr.testing.assert_allclose(found, whole[:, 10:21, 20:31].clip(min=0))
    assert found[0, 2, 1] == 0
    assert found.isnull().sum() == 1


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"surface": None},
        {"surface": COLUMNS[0, :16] / 4},
        {"model": "diffusion", "beam_mm": 3},
        {"model": "diffusion", "mua": 0.02},
        {"model": "diffusion", "mua": 0.02, "surface": None},
    ],
)
def test_layout_and_laziness_do_not_matter(options):
    cube = np.random.default_rng(0).integers(50, 99, (3, 2, 3, 20, 16)) * (ROWS[:20, :16] > 4)
    plain = correct(stack_of(cube.astype(float)), **options)
    assert plain.dtype == np.float32
    for other in (cube.astype(np.uint16), cube.astype(np.float16), np.asfortranarray(cube)):
        xr.testing.assert_allclose(correct(stack_of(other), **options), plain)
    lazy = stack_of(cube).chunk(wavelength=2, z=2, y=7)
    fluence = correct(lazy, return_fluence=True, **options)
    for result in (correct(lazy, **options), lazy / fluence):
        assert result.chunks is not None
        xr.testing.assert_allclose(result, plain)


def test_diffusion_counts_tissue_above_the_image():
    stack = faded(ROWS * 0.1)
    below = correct(stack[:, 20:], model="diffusion", surface=-20)
    xr.testing.assert_allclose(below, correct(stack, model="diffusion")[:, 20:], rtol=1e-3)


def vessels(strength=1.0):
    mua = np.tile(MUA[:, None, None] / 2, (1, 60, 50))
    for row, peak in ((12, [0.4, 0.2, 0.1]), (28, [0.3, 0.6, 0.9]), (45, [0.5, 0.5, 0.5])):
        mua[:, np.hypot(ROWS - row, COLUMNS - 25) < 5] = strength * np.c_[peak]
    return mua, 7 * mua * diffuse(mua, 1, 0.1, beam=Beam(8))


FEEDBACK = {"model": "diffusion", "mua": MUA / 2, "beam_mm": 8}


@pytest.mark.parametrize("peak_mua", [0.9, [0.5, 0.6, 0.9]])
def test_feedback_recovers_the_absorption(peak_mua):
    mua, pressure = vessels()
    found = correct(stack_of(pressure), **FEEDBACK, peak_mua=peak_mua)
    np.testing.assert_allclose(found, 7 * mua, rtol=0.02)
    assert np.abs(correct(stack_of(pressure), **FEEDBACK) / (7 * mua) - 1).max() > 0.4


def test_a_frame_without_the_peak_is_not_scaled_up_to_it():
    mua, pressure = np.stack([vessels(0.3), vessels()], axis=2)
    found = correct(stack_of(pressure).chunk(t=1), **FEEDBACK, peak_mua=0.9)
    np.testing.assert_allclose(found, 7 * mua, rtol=0.03)


@pytest.mark.parametrize("level", [0, 1])
def test_feedback_ignores_a_blank_or_noisy_frame(level):
    stack = stack_of(level * np.random.default_rng(0).normal(size=(3, 30, 30)))
    found = correct(stack, **FEEDBACK, peak_mua=1)
    xr.testing.assert_allclose(found, correct(stack, **FEEDBACK))


def test_monte_carlo_tubes_are_within_five_percent(data):
    tubes = np.load(data / "tubes" / "tubes.npz")
    amount, spectra, pressure = tubes["amount"], tubes["spectra"], tubes["pressure"]
    noise = 0.01 * pressure.max() * np.random.default_rng(7).normal(size=pressure.shape)
    stack = pu.as_stack(pressure + noise, tubes["wavelengths"], pixel_mm=0.1)
    peak = spectra[:2].max() + spectra[2, 0]
    corrected = pu.correct_fluence(
        stack, mua=spectra[2], musp=1, model="diffusion", beam_mm=12, peak_mua=peak
    )
    maps = pu.invert(corrected, pu.as_spectra(spectra, tubes["wavelengths"])).values
    for found, true in zip(maps[:2], amount, strict=True):
        assert np.abs(found / found[true == 1].mean() - true)[true > 0].mean() < 0.05


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mua": [1, 2]}, "2 values"),
        ({"mua": -1}, "positive"),
        ({"musp": np.nan}, "positive"),
        ({"mua": "lots"}, "must be a number"),
        ({"mua": {"blood": 1}}, "no spectrum"),
        ({"mua": {750: 0.1, 900: 0.1}}, "not at 700"),
        ({"model": "monte carlo"}, "none of"),
        ({"peak_mua": 1}, "diffusion"),
        ({"model": "diffusion", "peak_mua": 0.001}, "below the background"),
        ({"model": "diffusion", "beam_mm": 0}, "positive width"),
        ({"model": "diffusion", "beam_mm": 3, "surface": "outline"}, "no beam"),
        ({"surface": 60}, "below the image"),
        ({"surface": [1, 2, 3]}, "50 columns"),
        ({"surface": "skin"}, "none of"),
        ({"surface": "outline"}, "No closed body"),
        ({"surface": [[1, 1], [1, 4], [4, 4], [4, 1]]}, "turns back"),
        ({"surface": [[50, 50], [50, 60], [60, 60], [50, 50]]}, "no pixel"),
        ({"water_mm": -1}, "0 mm or more"),
        ({"water_mm": 1e5}, "No light"),
        ({"pulse_energy": True}, "records no"),
        ({"pulse_energy": [1, 0, 1]}, "800 nm"),
        ({"pulse_energy": {700: 1, 900: 1}}, "800 nm"),
        ({"max_gain": 0.5}, "max_gain"),
        ({"crop": (9, 10, 0, 1)}, "no pixel"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(pu.InputError, match=words):
        correct(faded(ROWS * 0.1), **options)


def test_no_pixel_size_is_refused():
    with pytest.raises(pu.InputError, match="pixel size"):
        correct(stack_of(np.ones((3, 4, 4)), None))


def test_a_list_is_ambiguous_once_the_bands_were_sorted():
    bands, mua = [850, 700], [0.01, 0.03]
    stack = pu.as_stack(np.ones((2, 3, 3)), bands, pixel_mm=1)
    with pytest.raises(pu.InputError, match="either order"):
        pu.correct_fluence(2 * stack, mua=mua, musp=1, surface=0)
    keyed = pu.correct_fluence(stack, mua=dict(zip(bands, mua, strict=True)), musp=1, surface=0)
    expected = np.exp(np.sqrt(3 * 0.03 * 1.03))
    assert keyed.sel(wavelength=700)[1, 0] == pytest.approx(expected, rel=1e-5)
