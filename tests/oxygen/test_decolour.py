import pickle
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pa_unmix as pu
from benchmarks import decolour_scoring as scoring
from pa_unmix.optics.water import transmission
from pa_unmix.oxygen import network
from pa_unmix.oxygen.decolour import decolour_spectra
from pa_unmix.simulate.tissue import haemoglobins
from pa_unmix.spectra.library import absorption

BANDS = np.arange(700.0, 901, 20)
BAND_SETS = [
    BANDS,
    np.arange(680.0, 971, 2),
    np.array([700.0, 730, 760, 800, 850]),
    np.array([715.0, 730, 755, 808, 830, 850, 905]),
]
SO2 = np.linspace(0.1, 1, 10)
CONFIDENT = 0.15


def blood(bands, so2=SO2):
    return haemoglobins(bands).T @ [so2, 1 - so2]


def assert_same(a, b, tolerance=2e-3):
    """Rounding may tip a pixel of noise over the edge of refusal."""
    for name in ("so2", "so2_uncertainty"):
        assert (a[name].isnull() != b[name].isnull()).mean() < 1e-3
        assert np.nanmax(np.abs(a[name].values - b[name].values)) <= tolerance


@pytest.fixture(scope="module")
def scenes():
    return scoring.own_scenes(16)


@pytest.fixture(scope="module")
def stack(scenes):
    return scoring.scanned(scenes[:1], band_limited=False)[0].stack[:, :70, :90]


def scores(scenes, band_limited, surface=0):
    cases = scoring.scanned(scenes, band_limited=band_limited)
    results = [pu.decolour(case.stack, mask=case.mask, surface=surface) for case in cases]
    ours = np.array([c.error(r.so2.values) for c, r in zip(cases, results, strict=True)])
    linear = scoring.errors(lambda case: scoring.linear(case.stack), cases)
    return ours, linear, scoring.coverage(cases, results)


@pytest.mark.parametrize("band_limited", [False, True])
@pytest.mark.parametrize("surface", [0, None, "none"])
def test_beats_linear_unmixing_on_unseen_scenes(scenes, band_limited, surface):
    ours, linear, coverage = scores(scenes, band_limited, surface)
    assert ours.mean() < 0.6 * linear.mean()
    assert coverage > 0.85


@pytest.mark.parametrize("band_limited", [False, True])
def test_a_scan_cropped_below_the_skin_keeps_an_honest_uncertainty(scenes, band_limited):
    cases = [case.below(40) for case in scoring.scanned(scenes, band_limited=band_limited)]
    results = [pu.decolour(case.stack, mask=case.mask) for case in cases]
    assert scoring.coverage(cases, results) > 0.85


def test_by_default_only_a_small_patch_goes_by_its_spectra_alone(stack):
    patch = stack[:, :40]
    xr.testing.assert_equal(pu.decolour(patch), pu.decolour(patch, surface="none"))
    xr.testing.assert_equal(pu.decolour(stack), pu.decolour(stack, surface="auto"))
    by_row = pu.decolour(stack, surface=0).so2
    sought, alone = (abs(pu.decolour(stack, surface=s).so2 - by_row) for s in (None, "none"))
    assert sought.median() < alone.median()


@pytest.mark.parametrize("band_limited", [False, True])
@pytest.mark.parametrize("surface", [0, None])
def test_halves_the_error_on_monte_carlo_scenes(data, band_limited, surface):
    ours, linear, coverage = scores(scoring.monte_carlo_scenes(data), band_limited, surface)
    assert ours.mean() <= linear.mean() / 2
    assert (ours <= linear + 1).all()
    assert 0.85 <= coverage <= 0.99


def test_real_arteries_are_saturated_and_the_vein_is_not(data):
    assert pu.decolour(scoring.arteries(data)).so2.values.mean() >= 0.95
    for name, low, high in (("artery", 0.9, 1), ("vein", 0.5, 0.75)):
        stack, inside = scoring.vessel(data, name)
        found = pu.decolour(stack, mask=inside.all("wavelength"), water_mm=85).so2
        assert low < found.median() < high
        assert found.count() > 0.95 * inside.all("wavelength").sum()


@pytest.mark.parametrize("bands", BAND_SETS, ids=len)
def test_blood_without_colouring_is_left_alone(bands):
    assert np.abs(decolour_spectra(blood(bands), bands)[0] - SO2).max() < 0.08
    stripes = pu.as_stack(blood(bands)[:, None].repeat(20, axis=1), bands, pixel_mm=0.1)
    for surface in (None, 0):
        assert np.abs(pu.decolour(stripes, surface=surface).so2.values - SO2).max() < 0.08


@pytest.mark.parametrize("bands", BAND_SETS, ids=len)
@pytest.mark.parametrize("name", ["ICG", "CuSO4", "NiSO4", "melanin", "water", "lipid", "ink"])
def test_other_absorbers_get_no_confident_number(bands, name):
    spectrum = np.ones(len(bands)) if name == "ink" else absorption(name, bands)
    assert not decolour_spectra(spectrum, bands)[1] < CONFIDENT
    noise = np.random.default_rng(0).normal(0, 0.005, (len(bands), 24, 24))
    patch = pu.as_stack(spectrum[:, None, None] / spectrum.max() + noise, bands, pixel_mm=0.1)
    for surface in (None, 0):
        assert (pu.decolour(patch, surface=surface).so2_uncertainty < CONFIDENT).mean() < 0.05


@pytest.mark.parametrize("fold", [np.positive, np.abs])
@pytest.mark.parametrize("surface", [None, 0])
def test_noise_gets_no_confident_number(fold, surface):
    noise = fold(np.random.default_rng(0).standard_normal((len(BANDS), 64, 64)))
    found = pu.decolour(pu.as_stack(noise, BANDS, pixel_mm=0.1), surface=surface)
    assert (found.so2_uncertainty < CONFIDENT).mean() < 0.01


def test_uncertainty_grows_with_noise_and_with_fewer_bands(scenes):
    case = scoring.scanned(scenes[:1], band_limited=False)[0]
    noise = np.random.default_rng(0).normal(0, 0.02 * float(case.stack.max()), case.stack.shape)
    plain, noisy, few = (
        pu.decolour(stack, mask=case.labels > 1).so2_uncertainty.median()
        for stack in (case.stack, case.stack + noise, case.stack[::2])
    )
    assert plain < min(noisy, few)


def test_a_single_spectrum_is_a_stack_of_one_pixel():
    spectra = blood(BANDS) * (BANDS[:, None] / 800)
    so2, uncertainty = decolour_spectra(spectra[::-1], BANDS[::-1])
    for column in (0, 5):
        alone = pu.decolour(pu.as_stack(spectra[:, column], BANDS))
        assert alone.so2.item() == pytest.approx(so2[column], abs=1e-4)
        assert alone.so2_uncertainty.item() == pytest.approx(uncertainty[column], abs=1e-4)


def test_spectra_keep_their_shape_and_do_not_affect_each_other():
    spectra = blood(BANDS) * 10.0 ** np.arange(-100, 100, 20)
    spectra[3, 1], spectra[:, 2], spectra[:, 3] = np.nan, 0, -spectra[:, 3]
    so2 = decolour_spectra(spectra.reshape(-1, 2, 5), BANDS)[0]
    expected = decolour_spectra(blood(BANDS), BANDS)[0]
    expected[1:4] = np.nan
    np.testing.assert_allclose(so2, expected.reshape(2, 5), atol=1e-4)
    assert decolour_spectra(np.empty((len(BANDS), 0)), BANDS)[0].shape == (0,)


def test_results_say_what_they_are_and_name_the_bands_left_out():
    bands = np.array([532, 660, *BANDS, 1000])
    spectrum = np.array([np.nan, 9, *blood(BANDS)[:, 4], -3])
    found = pu.decolour(pu.as_stack(spectrum, bands))
    assert found.so2.attrs["kind"] == "decoloured"
    assert found.attrs["bands"] == BANDS.tolist()
    assert found.attrs["bands_left_out"] == [532, 660, 1000]
    assert found.so2.dtype == found.so2_uncertainty.dtype == np.float32
    assert found.so2.item() == pytest.approx(SO2[4], abs=0.08)


def test_bad_input_is_refused_clearly(stack):
    with pytest.raises(pu.InputError, match=r"5 or more bands.*there are 4"):
        pu.decolour(pu.as_stack(np.ones(6), [600, 700, 750, 800, 850, 1064]))
    with pytest.raises(pu.InputError, match="one row for each wavelength"):
        decolour_spectra(np.ones((3, len(BANDS))), BANDS)
    with pytest.raises(pu.InputError, match="twice"):
        pu.decolour(pu.correct_fluence(stack, mua={"HbO2": 0.03}, musp=1))
    with pytest.raises(pu.InputError, match="water path"):
        pu.decolour(stack, water_mm=-1)
    with pytest.raises(pu.InputError, match="below the image"):
        pu.decolour(stack, surface=500)


def test_a_stated_water_path_is_undone(stack):
    dimmed = stack * transmission(BANDS, 85)[:, None, None]
    assert_same(pu.decolour(dimmed, water_mm=85, surface=0), pu.decolour(stack, surface=0))
    spectra = blood(BANDS) * transmission(BANDS, 85)[:, None]
    assert np.abs(decolour_spectra(spectra, BANDS, water_mm=85)[0] - SO2).max() < 0.08


@given(exponent=st.floats(-60, 60), order=st.permutations(range(len(BANDS))))
def test_unit_and_band_order_do_not_matter(stack, exponent, order):
    changed = stack.astype(float).isel(wavelength=order) * 10**exponent
    assert_same(pu.decolour(changed, surface=0), pu.decolour(stack, surface=0))


@pytest.mark.parametrize("dtype", ["u2", "i2", "f2", ">f4"])
def test_any_type_and_memory_order(stack, dtype):
    counts = (stack.clip(0) * 2000 / stack.max()).round()
    stored = counts.copy(data=np.asfortranarray(counts.values.astype(dtype)))
    assert_same(pu.decolour(stored, surface=0), pu.decolour(counts, surface=0))


def test_the_mask_only_chooses_pixels(stack):
    mask = np.random.default_rng(0).random(stack.shape[1:]) < 0.3
    mask[:20] = False
    whole = pu.decolour(stack, surface=0).where(xr.DataArray(mask, dims=("y", "x")))
    xr.testing.assert_equal(pu.decolour(stack, mask=mask, surface=0), whole)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_broken_pixel_spoils_only_itself(stack, value):
    broken = stack.copy()
    broken[5, 30, 40] = value
    found, whole = pu.decolour(broken, surface=0).so2, pu.decolour(stack, surface=0).so2
    assert found[30, 40].isnull()
    assert abs(int(found.count()) - int(whole.count())) < 5
    assert np.abs(found - whole).median() < 0.002


@pytest.mark.parametrize("value", [0, np.nan])
def test_an_empty_frame_gives_no_number(stack, value):
    assert pu.decolour(xr.full_like(stack, value), surface=0).so2.isnull().all()


def test_lazy_volumes_equal_their_frames_whatever_the_chunks(stack):
    frames = [stack, stack[..., ::-1].assign_coords(x=stack.x), 3 * stack]
    series = xr.concat([xr.concat(frames, "z")] * 2, "t")
    lazy = pu.decolour(series.chunk(wavelength=4, t=1, z=2, y=33), surface=0)
    assert lazy.so2.dims == ("t", "z", "y", "x")
    assert lazy.so2.chunks is not None
    computed = pickle.loads(pickle.dumps(lazy)).compute()
    with dask.config.set(num_workers=1):
        for z, frame in enumerate(frames):
            xr.testing.assert_equal(computed.isel(t=1, z=z), pu.decolour(frame, surface=0))


def test_the_surface_counts_in_every_form(stack):
    by_row = pu.decolour(stack, surface=0)
    assert_same(pu.decolour(stack, surface=np.zeros(90)), by_row)
    assert_same(pu.decolour(stack, surface=[(0, 0), (0, 8.9)]), by_row)
    series = xr.concat([stack, stack], "t")
    lines = xr.DataArray(np.c_[[0.0, 12.0]].repeat(90, axis=1), dims=("t", "x"))
    by_frame = pu.decolour(series, surface=lines)
    assert_same(by_frame.isel(t=0), by_row)
    assert_same(by_frame.isel(t=1), pu.decolour(stack, surface=12))
    upside_down = stack.copy(data=stack.values[:, ::-1])
    outline = [(6.9, -50), (6.9, 50), (-50, 50), (-50, -50), (6.9, -50)]
    for other in (
        pu.decolour(stack, surface="auto").so2,
        pu.decolour(upside_down, surface=outline).so2[::-1],
        pu.decolour(stack.drop_vars(["y", "x"]), surface=0).so2,
    ):
        # The surroundings are sampled at other pixels, or lack depth in mm.
        gap = np.nanmedian(np.abs(other.values - by_row.so2.values))
        assert gap < by_row.so2_uncertainty.median() / 2


def test_the_kernel_equals_the_networks_as_they_were_trained():
    weights = network.shipped()
    prepared = network.Network(BANDS, weights)
    spectra = blood(BANDS) * (BANDS[:, None] / 800) ** 0.5
    code, count = prepared.code, len(prepared.code.strengths)
    pixels = np.vstack([code.components @ spectra, np.zeros(len(SO2))], dtype=np.float32)
    own = np.empty((count + network.SUMMARIES, len(SO2)), np.float32)
    network.describe(pixels, 0, len(SO2), code.strengths, pixels[-1], own)
    setting = network.setting_inputs(code, 0, np.zeros((len(SO2), network.surroundings.SIZE)))
    shared = network.forward(weights.setting, setting)[-1]
    inputs = np.hstack([own[:count].T @ code.to_curves, own[count:].T, shared])
    expected = network.SO2_MIDDLE + network.SO2_SCALE * network.forward(weights.pixel, inputs)[-1]
    so2 = decolour_spectra(spectra, BANDS)[0]
    np.testing.assert_allclose(so2, expected[:, 0].clip(0, 1), atol=1e-4)


def test_the_training_script_makes_weights_like_those_shipped(tmp_path):
    script = Path(__file__).parents[2] / "scripts" / "train_decolour.py"
    options = ["--scenes", "3", "--steps", "20", "--out", tmp_path / "weights.npz"]
    subprocess.run([sys.executable, script, *options], check=True)
    with np.load(tmp_path / "weights.npz") as stored:
        shapes = {name: array.shape for name, array in stored.items()}
        assert all(np.isfinite(array).all() for array in stored.values())
    assert shapes == {name: array.shape for name, array in network.shipped().arrays().items()}
