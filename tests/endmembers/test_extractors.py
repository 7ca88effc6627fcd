"""What all four extractors promise."""

import numpy as np
import pytest
import xarray as xr

import pa_unmix as pu
from pa_unmix.simulate.inks import ink_phantom
from pa_unmix.workflow.comparison import normalised_means
from pa_unmix.workflow.extraction import Extraction
from pa_unmix.workflow.reproduce_inks import unmix_inks
from tests.endmembers.scenes import (
    METHODS,
    as_scan,
    bumps,
    matched_angles,
    mixtures,
    rare_absorber,
    remote_sensing,
    sources,
)


@pytest.fixture(params=METHODS)
def method(request):
    return getattr(pu, request.param)


@pytest.fixture(scope="module")
def inks():
    return ink_phantom("mixture", size=(48, 96))


@pytest.fixture(scope="module")
def rare():
    return rare_absorber()


@pytest.mark.parametrize("kind", ["dilution", "mixture"])
@pytest.mark.parametrize("speckle", [True, False])
def test_region_means_on_the_phantoms(method, kind, speckle):
    phantom = ink_phantom(kind, speckle=speckle, seed=3, size=(48, 96))
    result = unmix_inks(phantom, Extraction(method=method.__name__))
    middle = {"dilution": (0.53, 0), "mixture": (0.42, 0.67)}[kind]
    np.testing.assert_allclose(result.means.T, [(1, 0), middle, (0, 1)], atol=0.02)


@pytest.mark.parametrize("name", METHODS[:3])
def test_every_seed_is_good(name, inks):
    assert max(unmix_inks(inks, Extraction(method=name, seed=s)).error for s in range(10)) < 0.02


@pytest.mark.parametrize("trouble", ["envelope", "hot pixels", "faint background", "band speckle"])
def test_blocks_that_touch_in_a_less_kind_scan(method, trouble):
    rng = np.random.default_rng(1)
    labels = np.pad(np.repeat([[1, 2, 3]], 24, axis=1).repeat(40, axis=0), 6)
    amounts = np.array([[0, 1, 0.42, 0], [0, 0, 0.67, 1]])[:, labels]
    amounts *= rng.rayleigh(0.8, labels.shape) * np.exp(-np.arange(52) / 40)[:, None]
    stack = as_scan(amounts, bumps(2, 8), noise=0.008)
    if trouble == "envelope":
        stack = np.hypot(stack, 0.008 * rng.standard_normal(stack.shape))
    elif trouble == "hot pixels":
        stack[3, 20, 20], stack[6, 30, 60] = 40, 8
    elif trouble == "faint background":
        stack += 0.08 * (labels == 0)
    else:
        stack *= 1 + 0.04 * rng.standard_normal(stack.shape)
    labels = xr.DataArray(labels)
    means = normalised_means(pu.fcls(stack, method(stack, 2)), labels)
    np.testing.assert_allclose(means, normalised_means(xr.DataArray(amounts), labels), atol=0.02)


def test_amplitude_just_covers_the_brightest_pixel(method, inks):
    found = method(inks["stack"], 2)
    assert float(pu.nnls(inks["stack"], found).sum("component").max()) == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(
        pu.fcls(inks["stack"], found), pu.nnls(inks["stack"], found), atol=1e-5
    )


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_amplitude_covers_pixels_outside_the_sample(rare, dtype):
    stack = (rare[0] * 1000).astype(dtype)
    mask = np.ones(stack.shape[1:], bool)
    stack[:, 2, 5, 5], mask[2, 5, 5] = 30000, False
    stack[:, 4, 9, 9] = np.r_[6000, 5000, 0] @ rare[1]
    sums = pu.nnls(stack, pu.vca(stack, 3, mask=mask), mask=mask).sum("component")
    assert 0.999 < sums.max() == sums[4, 9, 9] <= 1


def test_result_names_its_sources_and_no_absorber(method, inks):
    found = method(inks["stack"], 2)
    assert inks["labels"].values.flat[sources(found, inks["stack"])].tolist() == [1, 3]
    assert found["absorber"].values.tolist() == ["", ""]
    assert found["unit"].values.tolist() == ["signal", "signal"]


@pytest.mark.parametrize(("count", "bands"), [(2, 2), (3, 3), (3, 12), (6, 40)])
def test_pure_pixels_among_mixtures(method, count, bands):
    stack, spectra, _ = mixtures(count, bands, 40)
    exact = 1.5 if method is pu.ssms else 1e-3  # a centroid is a mean of similar pixels
    assert matched_angles(method(stack, count), spectra).max() < exact


def test_without_dilution_the_amounts_come_back(method):
    stack, spectra, _ = mixtures(3, 12, 40, noise=1e-4)
    np.testing.assert_allclose(method(stack, 3, dilution=False), spectra, atol=0.02)


@pytest.mark.parametrize("name", METHODS[:3])
def test_a_pure_pixel_outside_the_sample_is_found(name):
    stack, _, pure = mixtures(5, 12, 300)
    assert set(sources(getattr(pu, name)(stack, 5), stack)) == set(pure)


def test_rare_absorber_in_a_lazy_series(method, rare):
    stack, spectra = rare
    found = method(stack, 3)
    assert matched_angles(found, spectra).max() < 1
    assert found["source_t"][2] == 7
    xr.testing.assert_identical(method(stack.chunk(t=3, y=50), 3), found)


@pytest.mark.parametrize("name", METHODS[:2])
def test_a_faint_absorber_that_is_too_rare_for_the_sample(name):
    share = np.broadcast_to(np.linspace(-0.3, 1.3, 600).clip(0, 1), (600, 600))
    amounts = np.stack([share, 1 - share, 0 * share])
    amounts[:, 300:305, 100:105] = np.reshape([0, 0, 0.5], (3, 1, 1))
    spectra = bumps(3, 30)
    assert matched_angles(getattr(pu, name)(as_scan(amounts, spectra, 0.03), 3), spectra).max() < 4


def test_hot_pixels_do_not_set_the_scale_of_mean_shift():
    share = np.broadcast_to(np.linspace(-0.3, 1.3, 60).clip(0, 1), (60, 60))
    spectra = bumps(2, 8)
    stack = as_scan(np.stack([share, 1 - share]), spectra, 0.01)
    clean = pu.ssms(stack, 2, spectral_radius=15)
    stack[3, 20, 20] = 100
    assert matched_angles(pu.ssms(stack, 2, spectral_radius=15), clean.values).max() < 0.5


def test_rare_absorber_beside_spectral_colouring(rare):
    stack, spectra = rare
    tilt = np.linspace(-0.25, 0.25, 10)[:, None, None, None] * np.linspace(0, 1, 160)[:, None]
    assert matched_angles(pu.nfindr(stack * np.exp(tilt), 3), spectra).max() < 5


def test_volumes_over_time(method, inks):
    one = inks["stack"][:, ::2, ::2].values
    series = np.zeros((8, 2, 3, *one.shape[1:]), np.float32)
    series[:, 1, 2] = one
    stack = pu.as_stack(series, inks["wavelength"], dims=("wavelength", "t", "z", "y", "x"))
    found = method(stack.chunk(t=1, z=2), 2, mask=series[0] > 0.05)
    assert matched_angles(found, inks["spectra"].values).max() < 1
    assert (found["source_t"] == 1).all()
    assert (found["source_z"] == 2).all()


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_unit_and_band_order_do_not_matter(method, inks, factor):
    other = (inks["stack"].astype(float) * factor).isel(wavelength=[3, 0, 7, 1, 2, 6, 4, 5])
    np.testing.assert_allclose(method(other, 2) / factor, method(inks["stack"], 2), rtol=2e-3)


def test_integers_and_missing_pixels(method, inks):
    counts = (inks["stack"].clip(0) * 1000).astype(np.uint16)
    holed = inks["stack"].copy()
    holed[2, ::7, ::5], holed[4, 20, 20] = np.nan, np.inf
    for stack in (counts, holed):
        assert matched_angles(method(stack, 2), inks["spectra"].values).max() < 1


def test_one_component(method, inks):
    found = method(inks["stack"], 1, mask=inks["labels"] == 3)
    assert matched_angles(found, inks["spectra"].values[1:]) < 0.5


def test_more_components_than_absorbers_are_still_usable(method, inks):
    assert np.isfinite(pu.fcls(inks["stack"], method(inks["stack"], 4))).all()


def test_clear_errors(method, inks):
    stack = inks["stack"]
    noise = np.random.default_rng(0).standard_normal(stack.shape)
    for arguments, options, message in [
        ((stack, 2), {"mask": np.zeros(stack.shape[1:], bool)}, "mask is empty"),
        ((stack * 0, 2), {}, "mask is empty"),
        ((stack * np.nan, 2), {}, "mask is empty"),
        ((stack.copy(data=noise), 2), {}, "stands out from the noise"),
        ((stack * 0 + stack[:, 20, 20].variable, 2), {}, "identical"),
        ((ink_phantom(noise=0, size=(24, 48))["stack"], 3), {}, "rank 2"),
        ((-stack, 2), {"mask": inks["labels"]}, "negative"),
        ((stack, 9), {}, "fewer bands"),
        ((stack, 0), {}, "whole number"),
        ((stack, 2.5), {}, "whole number"),
        ((stack, 2), {"seed": -1}, "seed"),
    ]:
        with pytest.raises(pu.InputError, match=message):
            method(*arguments, **options)


def test_progress_and_cancelling(method, inks):
    def cancel(label, done, total):
        if label in ("VCA", "N-FINDR", "GLUP", "SSM-S"):
            raise pu.Cancelled(label)

    with pu.reporting(cancel), pytest.raises(pu.Cancelled) as raised:
        method(inks["stack"], 2)
    assert str(raised.value).lower().replace("-", "") == method.__name__


@pytest.mark.parametrize(("scene", "bound"), [("samson", 2), ("jasper", 4.5)])
@pytest.mark.parametrize("name", METHODS[:3])
def test_remote_sensing_scenes(data, name, scene, bound):
    stack, truth = remote_sensing(data, scene)
    assert matched_angles(getattr(pu, name)(stack, len(truth)), truth).mean() < bound
