import numpy as np
import pytest
from scipy import special

import pa_unmix as pu
from pa_unmix.optics.diffusion import ANISOTROPY, Beam, diffuse


def lit(shape, outline):
    stack = pu.as_stack(np.ones((1, *shape)), [800], pixel_mm=0.1)
    options = {"model": "diffusion", "surface": outline, "return_fluence": True}
    return pu.correct_fluence(stack, mua=0.03, musp=1, **options).values[0]


def half_space(mua, musp, depth, k=0.0):
    """The closed-form delta-Eddington fluence, under an irradiance of cos(k x)."""
    d = 1 / (3 * (mua + musp))
    scattering = musp * (1 + ANISOTROPY)
    total, drift = mua + scattering, ANISOTROPY * musp / (mua + musp)
    decay = np.sqrt(mua / d + k**2)
    driven = (scattering + drift * total) / (d * (decay**2 - total**2))
    free = -(2 * drift + driven * (1 + 2 * d * total)) / (1 + 2 * d * decay)
    return free * np.exp(-decay * depth) + (driven + 1) * np.exp(-total * depth)


@pytest.mark.parametrize(("mua", "musp"), [(0.01, 1), (0.03, 2), (0.003, 0.5)])
def test_a_wide_beam_matches_the_closed_form(mua, musp):
    found = diffuse(np.full((100, 8), mua), musp, 0.1)
    true = half_space(mua, musp, (np.arange(100) + 0.5) * 0.1)
    np.testing.assert_allclose(found, np.tile(true[:, None], 8), rtol=0.02)


def test_a_gaussian_beam_matches_its_fourier_solution():
    radius, k = 3.0, (np.arange(400) + 0.5) * 0.01
    x, depth = (np.arange(81) - 40) * 0.1, (np.arange(60) + 0.5) * 0.1
    weights = radius / np.sqrt(2 * np.pi) * np.exp(-((k * radius) ** 2) / 8) * 0.01
    true = (half_space(0.02, 1, depth[:, None], k) * weights) @ np.cos(np.outer(k, x))
    found = diffuse(np.full((60, 81), 0.02), 1, 0.1, beam=Beam(2 * radius, "gaussian"))
    np.testing.assert_allclose(found[5:], true[5:], rtol=0.03)


def test_a_disc_lit_all_round_matches_the_bessel_function():
    radius = np.hypot(*(np.indices((130, 130)) - 64.5)) * 0.1
    angles = np.linspace(0, 2 * np.pi, 200)
    found = lit(radius.shape, 6.45 + 6 * np.column_stack([np.sin(angles), np.cos(angles)]))
    ratio = (found / special.i0(np.sqrt(3 * 0.03 * 1.03) * radius))[radius < 5.5]
    np.testing.assert_allclose(ratio, ratio.mean(), rtol=0.015)


def test_an_offset_moves_the_beam_right():
    found = diffuse(np.full((20, 61), 0.01), 1, 0.1, beam=Beam(1, offset_mm=2))
    assert found[5].argmax() == 50


def test_an_absorber_casts_a_shadow():
    mua = np.full((2, 40, 41), 0.01)
    mua[1, 10:15, 18:23] = 0.8
    share = np.divide(*diffuse(mua, 1, 0.1)[::-1])
    assert share.max() < 1
    assert share[20, 20] < share[20, 0]


@pytest.mark.parametrize("pixel_mm", [0.02, (0.025, 0.3)])
def test_the_pixel_size_does_not_change_the_light(pixel_mm):
    height, width = np.broadcast_to(pixel_mm, 2)
    shape = round(4 / height), round(3.3 / width)
    found = diffuse(np.full(shape, 0.02), 1, pixel_mm)[:, 0]
    true = half_space(0.02, 1, (np.arange(shape[0]) + 0.5) * height)
    np.testing.assert_allclose(found[5:], true[5:], rtol=0.02)


def test_bad_optics_and_no_tissue_are_refused():
    with pytest.raises(pu.InputError, match="positive musp"):
        diffuse(np.zeros((4, 4)), 0, 0.1)
    with pytest.raises(pu.InputError, match="no tissue"):
        lit((400, 400), [[0, 0], [0, 0.01], [-1, 0], [0, 0]])
