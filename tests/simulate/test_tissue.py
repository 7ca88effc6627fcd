import numpy as np
import pytest

import pa_unmix as pu
from pa_unmix.simulate.detection import band_limit
from pa_unmix.simulate.tissue import FIRST_VESSEL, haemoglobins, tissue


def test_a_seed_is_one_scene_at_any_wavelengths():
    a, b = (tissue(bands, seed=3, table_errors=True) for bands in ([700, 800], [800, 850, 950]))
    assert a.labels.equals(b.labels)
    np.testing.assert_allclose(a.pressure.sel(wavelength=800), b.pressure[0], rtol=0.01)
    assert not a.labels.equals(tissue([700, 800], seed=4).labels)


def test_deep_vessels_are_coloured_more_than_shallow_ones():
    depths, colourings = [], []
    for scene in (tissue(seed=seed, size=(64, 64), pixel_mm=0.2) for seed in range(12)):
        assert (scene.pressure > 0).all()
        vessels = scene.labels.values >= FIRST_VESSEL
        so2 = scene.so2.values[vessels]
        blood = haemoglobins(scene.wavelength.values).T @ [so2, 1 - so2]
        colourings += [*np.log(scene.pressure.values[:, vessels] / blood).std(axis=0)]
        depths += [*np.nonzero(vessels)[0] * 0.2]
    depths, colourings = np.array(depths), np.array(colourings)
    assert np.median(colourings[depths > 8]) > 1.3 * np.median(colourings[depths < 3])


def test_other_haemoglobins_differ_by_some_percent():
    bands, rng = np.arange(680, 971, 10), np.random.default_rng(0)
    ratios = np.array([haemoglobins(bands, rng) / haemoglobins(bands) for _ in range(50)])
    assert 0.01 < np.log(ratios).std(axis=-1).mean() < 0.06


def test_wavelengths_outside_the_tables_are_refused():
    with pytest.raises(pu.InputError, match="675 to 975 nm"):
        tissue([532, 700])


@pytest.mark.parametrize(("cycles", "angle"), [(1, 0), (0.25, 0), (3, 30), (1, 80)])
def test_band_limit_scales_a_plane_wave_by_its_response(cycles, angle):
    waves = np.round(cycles * 20 * np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle))]))
    k, angle = np.hypot(*waves) / 20, np.degrees(np.arctan2(waves[1], waves[0]))
    image = np.cos(2 * np.pi * np.tensordot(waves, np.indices((200, 200)), 1) / 200)
    gain = (1 - np.exp(-((k / 0.15) ** 2))) * np.exp(-((k / 3.5) ** 2))
    gain /= 1 + np.exp((angle - 60) / 4)
    np.testing.assert_allclose(band_limit(image, 0.1, padded=200), gain * image, atol=1e-5)
    envelope = np.abs(band_limit(image, 0.1, padded=200, envelope=True))
    np.testing.assert_allclose(envelope, gain, atol=1e-5)
