import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls as scipy_nnls

import pa_unmix as pu
from pa_unmix.abundance.linear import saturated_share

BANDS = [700, 730, 760, 800, 850]


def on_simplex(spectra, pixel):
    """The nearest point of the spectra's convex hull, as an exact NNLS problem.

    With weights w that sum to 1, the misfit is |(E - y 1') w|. Appending a row of ones changes
    only the length of the minimiser, not its direction.
    """
    shifted = spectra.T - pixel[:, None]
    shifted = np.vstack([shifted / np.abs(shifted).max(), np.ones(len(spectra))])
    weights = scipy_nnls(shifted, np.eye(len(shifted))[-1], maxiter=2000)[0]
    return weights / weights.sum()


METHODS = {
    "invert": (pu.invert, lambda e, y: np.linalg.lstsq(e.T, y)[0]),
    "nnls": (pu.nnls, lambda e, y: scipy_nnls(e.T, y, maxiter=2000)[0]),
    "shadow": (pu.fcls, lambda e, y: on_simplex(np.vstack([e, 0 * y]), y)[:-1]),
    "simplex": (lambda *given: pu.fcls(*given, shadow=False), on_simplex),
}


def problem(rng, count, bands, condition, noise, pixels=60):
    left = np.linalg.qr(rng.normal(size=(count, count)))[0]
    right = np.linalg.qr(rng.normal(size=(bands, count)))[0]
    spectra = left * np.geomspace(1, 1 / condition, count) @ right.T
    amounts = rng.dirichlet(np.ones(count), pixels).T * rng.uniform(0, 1.6, pixels)
    amounts *= rng.random(amounts.shape) < 0.7
    return spectra, spectra.T @ amounts + noise * rng.normal(size=(bands, pixels))


def assert_optimal(method, spectra, signal):
    ours, oracle = METHODS[method]
    bands = 600 + np.arange(len(signal))
    found = ours(pu.as_stack(signal[:, None], bands), pu.as_spectra(spectra, bands))
    unit = np.abs(spectra).max()
    expected = np.array([oracle(spectra / unit, y / unit) for y in signal.T.astype(float)]).T
    assert found.dtype == np.float32
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-5 * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 7, 8, 11, 12, 16, 20])
def test_the_optimum_for_every_count(method, count):
    rng = np.random.default_rng(count)
    for bands, condition, noise in (count, 3, 0.1), (300, 1e4, 1e-4), (21, 1e4, 0.1), (22, 1e4, 0):
        assert_optimal(method, *problem(rng, count, bands, condition, noise))


@given(
    st.sampled_from(list(METHODS)),
    st.integers(1, 20),
    st.integers(-12, 12),
    st.sampled_from(["f4", "f8", ">f4"]),
    st.integers(0, 1000),
)
def test_the_optimum_at_any_scale(method, count, exponent, dtype, seed):
    rng = np.random.default_rng(seed)
    spectra, signal = problem(rng, count, count + seed % 9, 10 ** rng.uniform(0, 4), 0.01)
    assert_optimal(method, spectra * 10.0**exponent, (signal * 10.0**exponent).astype(dtype))


@pytest.mark.parametrize("method", METHODS)
def test_spectra_of_very_different_sizes(method):
    rng = np.random.default_rng(0)
    spectra = pu.library(["Hb", "HbO2", "ICG", "water"], "700:900:20").values
    signal = spectra.T @ rng.uniform(-0.1, 0.5, (4, 700)) + rng.normal(0, 1e-3, (11, 700))
    assert_optimal(method, spectra, signal.astype("f4"))


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "i4", "u8", "f2", "f4", "f8", ">u2", "g", "?"])
@pytest.mark.parametrize("layout", ["C", "F", "bands last", "reversed"])
def test_any_type_and_memory_order(dtype, layout):
    cube = np.random.default_rng(0).integers(0, 200, (5, 190, 170)).astype(dtype)
    stored = {
        "C": cube,
        "F": np.asfortranarray(cube),
        "bands last": np.moveaxis(np.moveaxis(cube, 0, -1).copy(), -1, 0),
        "reversed": cube[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
    }[layout]
    spectra = pu.library(["HbO2", "Hb"], BANDS)
    expected = pu.nnls(pu.as_stack(cube.astype(float), BANDS), spectra)
    xr.testing.assert_identical(pu.nnls(pu.as_stack(stored, BANDS), spectra), expected)


@pytest.fixture
def scan():
    rng = np.random.default_rng(1)
    amounts = rng.uniform(100, 5000, (2, 3, 20, 30))
    cube = np.einsum("kl,k...->l...", pu.library(["HbO2", "Hb"], BANDS), amounts)
    return pu.as_stack(cube + rng.normal(0, 50, cube.shape), BANDS, dims=("wavelength", *"tyx"))


@pytest.mark.parametrize("solve", [pu.nnls, pu.fcls, pu.invert])
def test_chunks_threads_and_order_change_nothing(scan, solve):
    spectra = pu.library(["HbO2", "Hb"], BANDS)
    expected = solve(scan, spectra)
    lazy = solve(scan.chunk({"wavelength": 2, "t": 2, "x": 7}), spectra)
    assert lazy.chunks is not None
    xr.testing.assert_identical(lazy.compute(), expected)
    with dask.config.set(num_workers=1):
        xr.testing.assert_identical(solve(scan[[3, 0, 4, 1, 2]], spectra[:, ::-1]), expected)
    xr.testing.assert_allclose(pu.so2(solve(scan, spectra[::-1])), pu.so2(expected), atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_only_the_bad_pixel_is_nan(scan, method, bad):
    scan[2, 1, 4, 5] = bad
    found = METHODS[method][0](scan, pu.library(["HbO2", "Hb"], BANDS))
    assert np.argwhere(found.isnull().values).tolist() == [[0, 1, 4, 5], [1, 1, 4, 5]]


def test_a_flat_mask_holds_for_every_frame(scan):
    mask = np.random.default_rng(0).random((20, 30)) < 0.5
    spectra = pu.library(["HbO2", "Hb"], BANDS)
    expected = pu.nnls(scan, spectra).where(xr.DataArray(mask, dims=("y", "x")))
    xr.testing.assert_equal(pu.nnls(scan, spectra, mask=mask), expected)
    with pytest.raises(pu.InputError, match=r"mask is \(y: 30, x: 20\)"):
        pu.nnls(scan, spectra, mask=mask.T)


def test_library_spectra_are_scaled_to_the_scan(scan):
    spectra = pu.library(["HbO2", "Hb"], BANDS)
    scaled, free = pu.fcls(scan, spectra), pu.nnls(scan, spectra)
    xr.testing.assert_allclose(pu.so2(scaled), pu.so2(free), atol=1e-6)
    xr.testing.assert_allclose(pu.thb(scaled), pu.thb(free), rtol=1e-5)
    assert scaled.sum("component").max() == pytest.approx(1, abs=1e-4)
    assert saturated_share(scaled) == 0
    assert saturated_share(pu.fcls(scan, spectra, scale=1)) == 1


def test_the_shadow_reads_a_dilution():
    spectra = pu.as_spectra([[3, 2, 1], [1, 2, 4]], [700, 750, 800])
    diluted = pu.as_stack(0.53 * spectra.values[0], [700, 750, 800])
    np.testing.assert_allclose(pu.fcls(diluted, spectra).squeeze(), [0.53, 0], atol=1e-7)
    assert pu.fcls(diluted, spectra, shadow=False).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.eye(6, 5), r"fewer bands \(5\) than components \(6\)"),
        ([[1, 2, 3, 4, 5], [1, 0, 0, 0, 0], [2, 4, 6, 8, 10]], "1 and component 3 are duplicates"),
        ([[1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [1, 1, 0, 0, 0]], "linearly dependent"),
        ([[1, 2, 3, 4, 5], [0, 0, 0, 0, 0]], "component 2 is all zero"),
        (np.ones((33, 5)), "the limit is 32"),
    ],
)
def test_spectra_that_cannot_be_told_apart(scan, values, message):
    with pytest.raises(pu.InputError, match=message):
        pu.nnls(scan, pu.as_spectra(values, BANDS))


@pytest.mark.parametrize("shadow", [True, False])
@pytest.mark.parametrize("count", [1, 2, 12])
def test_pixels_far_brighter_than_the_spectra_still_sum_to_one(shadow, count):
    spectra = pu.as_spectra(np.eye(count, 12), "700:810:10")
    signal = np.ones((12, 1, 1)) * np.geomspace(10, 1e12, 40) * np.linspace(1, 2, 12)[:, None, None]
    found = pu.fcls(pu.as_stack(signal, "700:810:10"), spectra, shadow=shadow)
    np.testing.assert_allclose(found.sum("component"), 1, atol=1e-6)
