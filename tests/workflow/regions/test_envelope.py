import numpy as np
import pytest

import pa_unmix as pu
from pa_unmix.simulate.tumour import TISSUE, tumour
from pa_unmix.workflow import cluster
from pa_unmix.workflow.regions.envelope import envelope_noise

BANDS = [700, 730, 760, 800, 850]
SHAPE = (5, 10, 80, 80)


def as_stack(cube):
    return pu.as_stack(cube, BANDS, dims=("wavelength", "t", "y", "x"))


def blood(so2):
    spectra = pu.library(["HbO2", "Hb"], BANDS).values.T @ [so2, 1 - so2]
    return spectra[..., None, None] / spectra.mean()


@pytest.mark.parametrize(
    ("signal", "pulses", "uneven"), [(2, 1, False), (2, 1, True), (3.3, 1, True), (2, 4, False)]
)
def test_a_weak_envelope_reports_the_true_step(signal, pulses, uneven):
    inside, labels = np.zeros((2, 80, 80))
    inside[15:65, 5:47] = labels[15:65, 5:75] = 1
    noise = np.random.default_rng(0).standard_normal((2, pulses, *SHAPE))
    if uneven:  # by the pulses' energies, and by a gain with depth
        noise *= np.linspace(0.7, 1.3, 5)[:, None, None, None] * np.geomspace(0.5, 1.5, 80)[:, None]
    cube = np.hypot(signal * blood(np.repeat([0.5, 0.65], 5)) * inside + noise[0], noise[1])
    table = pu.measure_regions(as_stack(cube.mean(axis=0)), labels)
    assert table["so2"].values.reshape(2, 5).mean(axis=1) == pytest.approx([0.5, 0.65], abs=0.008)
    assert table["rician_corrected"].all()


@pytest.mark.parametrize("fluence", [{}, {"model": "exponential", "surface": "flat"}])
def test_speckled_tissue_gives_its_amounts_without_noise(fluence, monkeypatch):
    scan = tumour(frames=4, noise=0, wavelengths=BANDS)
    clean, deep = scan["stack"], (scan["labels"] == TISSUE) & (scan["y"] > 6)
    sigma = float(clean.where(deep).mean()) / 2.5
    real, imaginary = np.random.default_rng(0).normal(0, sigma, (2, *clean.shape))
    envelope = np.hypot(clean + real, imaginary)
    monkeypatch.setattr(cluster, "SMALL_BYTES", 0)
    truth, found, lazy = (
        pu.measure_regions(stack, deep, pu.Recipe(fluence=fluence), mask=deep)[["thb", "so2"]]
        for stack in (clean, envelope, envelope.chunk(t=1))
    )
    assert envelope.where(deep).mean() > 1.08 * clean.where(deep).mean()
    np.testing.assert_allclose(found, truth, rtol=0.025)
    np.testing.assert_allclose(lazy, found, rtol=1e-6)


@pytest.mark.parametrize("filled", [False, True])
@pytest.mark.parametrize(
    "kind", ["signed", "clipped", "offset", "averaged", "speckled", "noise-free"]
)
def test_other_data_is_left_as_it_is(kind, filled):
    rng = np.random.default_rng(0)
    signal = 1.9 * blood(np.full(10, 0.6)) * (filled | np.tri(80, dtype=bool))
    noise = rng.standard_normal((8, *SHAPE), np.float32)
    cubes = {
        "signed": signal + noise[0],
        "clipped": (signal + noise[0]).clip(0),
        "offset": signal + noise[0] + 6,
        "averaged": (signal + noise).mean(axis=0),
        "speckled": signal * rng.rayleigh(1, (80, 80)),
        "noise-free": signal,
    }
    assert envelope_noise(as_stack(cubes[kind])) is None
