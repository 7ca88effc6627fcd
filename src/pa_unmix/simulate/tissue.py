"""Random scenes of skin, fat, vessels and tumours, in light that they colour themselves.

The ranges in this module are the prior of `decolour`: what it takes tissue to be like.
"""

import functools
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pa_unmix.errors import InputError
from pa_unmix.optics.diffusion import WIDE, Beam, diffuse
from pa_unmix.simulate.texture import smooth_field
from pa_unmix.spectra.library import absorption
from pa_unmix.spectra.model import interpolate
from pa_unmix.stack import as_stack, check_wavelengths, list_bands

TUMOUR, FIRST_VESSEL = 1, 2
LARGEST_CELL_MM = 0.33


class Anatomy(NamedTuple):
    """Maps of ``(y, x)``. Amounts are shares of the volume."""

    labels: np.ndarray
    so2: np.ndarray
    blood: np.ndarray
    water: np.ndarray
    fat: np.ndarray
    melanin: np.ndarray
    scattering: np.ndarray  # reduced, at 800 nm, in 1/mm
    scattering_power: np.ndarray


def tissue(
    wavelengths: ArrayLike | str = "700:900:20",
    *,
    seed: int = 0,
    size: tuple[int, int] = (128, 128),
    pixel_mm: float = 0.125,
    table_errors: bool = False,
) -> xr.Dataset:
    """Simulate the initial pressure in random tissue, with the skin on row 0 and no noise.

    Parameters
    ----------
    seed
        Decides the scene. Other ``wavelengths`` show the same scene.
    table_errors
        Give the blood other spectra than the library's, as `haemoglobins` does.

    Returns
    -------
    ``pressure`` (a stack), the true ``so2``, and ``labels``: 1 in the tumour, and from 2 in the
    vessels.
    """
    bands = np.sort(check_wavelengths(wavelengths))
    if bands[0] < 675 or bands[-1] > 975:
        raise InputError(f"Tissue is simulated from 675 to 975 nm, not at {list_bands(bands)}.")
    rng = np.random.default_rng(seed)
    body = _anatomy(rng, size, pixel_mm)
    beam, mismatch = _beam(rng, size[1] * pixel_mm), rng.uniform(1, 3)
    # Collagen, and light that leaves the slice under a narrow beam.
    baseline = rng.choice([0, 0.004]) * rng.random() * (bands / 800) ** -rng.uniform(0, 3)
    melanin = absorption("melanin", bands) * (bands / 800) ** rng.normal(0, 0.4)
    water, fat = _water_and_fat(rng, bands)
    spectra = [*haemoglobins(bands, rng if table_errors else None), water, fat, melanin]
    amounts = [body.blood * body.so2, body.blood * (1 - body.so2), body.water, body.fat]
    mua = np.tensordot(np.transpose(spectra), [*amounts, body.melanin], 1) + baseline[:, None, None]
    musp = body.scattering * np.exp(np.multiply.outer(np.log(800 / bands), body.scattering_power))
    cell_mm = min(2 * pixel_mm, LARGEST_CELL_MM)  # five times as fast as a cell for each pixel
    fluence = diffuse(mua, musp, pixel_mm, beam=beam, mismatch=mismatch, cell_mm=cell_mm)

    stack = as_stack(mua.astype(np.float32) * fluence, bands, pixel_mm=pixel_mm)
    truth = {"so2": body.so2.astype(np.float32), "labels": body.labels}
    return xr.Dataset({"pressure": stack} | {k: (("y", "x"), v) for k, v in truth.items()})


def haemoglobins(bands: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """HbO2 and Hb in whole blood, in 1/mm: the library's, or with ``rng`` what they may truly be.

    That is a blend of three published tables, bent by a few percent and shifted by about 1 nm.
    """
    if rng is None:
        return np.array([absorption("HbO2", bands), absorption("Hb", bands)])
    shifted = bands + np.clip(rng.normal(0, 1), -3, 3)
    others = _other_tables(shifted)
    tables = np.array([haemoglobins(shifted), others[:2], others[2:4]])
    blend = np.tensordot(rng.dirichlet([0.5, 0.5, 0.2]), tables, axes=1)
    return blend * np.exp([smooth_error(rng, bands, rng.uniform(0, 0.025)) for _ in blend])


def smooth_error(rng: np.random.Generator, bands: np.ndarray, size: float) -> np.ndarray:
    """A random smooth curve over the near infrared, with ``size`` as its standard deviation."""
    orders = np.arange(8)
    weights = 1 / (1 + orders / 2) ** 1.5
    waves = np.cos(np.outer(np.pi * (bands - 680) / 290, orders) + rng.uniform(0, 2 * np.pi, 8))
    return size * waves @ (rng.standard_normal(8) * weights) * np.sqrt(2 / (weights @ weights))


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _water_and_fat(rng: np.random.Generator, bands: np.ndarray) -> np.ndarray:
    """Published tables of water differ by a tenth and more, and its peaks move when it is bound."""
    shifted, share = bands + rng.uniform(-4, 4), rng.beta(0.5, 0.5)
    water = share * absorption("water", shifted) + (1 - share) * _other_tables(shifted)[4]
    spectra = np.array([water, absorption("lipid", bands + rng.uniform(-4, 4))])
    knots = np.arange(670, 990, 15)
    for spectrum in spectra:
        rough = np.interp(bands, knots, rng.normal(0, 0.04, len(knots)))
        spectrum *= np.exp(rough + smooth_error(rng, bands, 0.07))
    return spectra


def _other_tables(bands: np.ndarray) -> np.ndarray:
    """HbO2 and Hb after Cope, the same after Wray, and water after Hale and Querry."""
    own, *columns = _read_other_tables()
    return np.array([interpolate("Simulated tissue", own, column, bands) for column in columns])


@functools.cache
def _read_other_tables() -> np.ndarray:
    lines = (files(__package__) / "other_tables.csv").read_text("utf-8").splitlines()
    return np.loadtxt(lines[3:], delimiter=",").T


def _anatomy(rng: np.random.Generator, size: tuple[int, int], pixel_mm: float) -> Anatomy:
    grain = rng.uniform(0.8, 3) / pixel_mm
    variation = smooth_field(rng, size, (grain, grain)) * np.sqrt(2)
    typical_so2 = rng.uniform(0.45, 0.85) if rng.random() < 0.7 else rng.uniform(0.25, 0.95)
    blood = log_uniform(rng, 0.005, 0.1) * np.exp(rng.uniform(0, 0.5) * variation.real)
    water = rng.uniform(0.05, 0.9)
    body = Anatomy(
        labels=np.zeros(size, np.uint8),
        so2=np.clip(typical_so2 + rng.uniform(0, 0.14) * variation.imag, 0.02, 0.99),
        blood=blood,
        water=np.full(size, water),
        fat=np.full(size, (1 - water) * rng.random() ** 2),
        melanin=np.zeros(size),
        scattering=np.full(size, log_uniform(rng, 0.45, 1.8)),
        scattering_power=np.full(size, rng.uniform(0, 2)),
    )
    _add_skin(rng, body, pixel_mm)
    y, x = (np.indices(size) + 0.5) * pixel_mm
    depth, width = size[0] * pixel_mm, size[1] * pixel_mm

    if rng.random() < 0.8:
        tall, wide = rng.uniform(1.2, 3.5), rng.uniform(1.5, 4.5)
        centre = (
            rng.uniform(tall + 0.3, max(tall + 0.3, 0.7 * depth)),
            rng.uniform(0.2, 0.8) * width,
        )
        reach = np.hypot((y - centre[0]) / tall, (x - centre[1]) / wide)
        inside = reach < 1
        core = rng.choice([0, 0.3]) * rng.random() * (1 - reach[inside] ** 2)
        body.labels[inside] = TUMOUR
        body.so2[inside] = np.maximum(rng.uniform(0.15, 0.85) - core, 0.02)
        body.blood[inside] = log_uniform(rng, 0.02, 0.15)
        if rng.random() < 0.5:
            body.water[inside], body.fat[inside] = rng.uniform(0.7, 0.85), rng.uniform(0, 0.1)

    haemoglobin = rng.uniform(0.7, 1.15)  # of 150 g/L
    blood_scatters = (rng.uniform(0.6, 2), rng.uniform(0.4, 1.3)) if rng.random() < 0.5 else None
    for label in range(FIRST_VESSEL, FIRST_VESSEL + rng.integers(3, 11)):
        radius = max(log_uniform(rng, 0.2, 1.5), pixel_mm)
        stretch = rng.uniform(1, 3) if rng.random() < 0.15 else 1  # squeezed, or cut obliquely
        top = radius + 0.3
        centre = rng.uniform(top, max(top, 0.9 * depth)), rng.uniform(0.05, 0.95) * width
        inside = np.hypot(y - centre[0], (x - centre[1]) / stretch) < radius
        body.labels[inside] = label
        body.so2[inside] = vessel_so2(rng)
        body.blood[inside], body.fat[inside] = haemoglobin, 0
        body.water[inside] = rng.uniform(0, 0.8)
        if blood_scatters:
            body.scattering[inside], body.scattering_power[inside] = blood_scatters
    return body


def vessel_so2(rng: np.random.Generator) -> float:
    """A fifth of vessels are healthy arteries. The rest hold anything, though seldom below 0.2."""
    return float(rng.uniform(rng.choice([0.95, 0.2, 0], p=[0.2, 0.55, 0.25]), 1))


def _add_skin(rng: np.random.Generator, body: Anatomy, pixel_mm: float) -> None:
    """An epidermis always; a dermis and a layer of fat that differ from the rest, at times."""
    dermis = slice(0, round(rng.uniform(0.4, 2) / pixel_mm))
    fat = slice(dermis.stop, dermis.stop + round(log_uniform(rng, 0.5, 6) / pixel_mm))
    if rng.random() < 0.5:
        body.blood[dermis] *= log_uniform(rng, 0.3, 1.5)
        body.scattering[dermis] = rng.uniform(1, 2.5)
        body.scattering_power[dermis] = rng.uniform(1, 1.8)
        if rng.random() < 0.75:
            body.blood[fat] *= rng.uniform(0.15, 0.8)
            body.fat[fat] = rng.uniform(0.5, 0.9)
            body.water[fat] = 0.9 * (1 - body.fat[fat])
            body.scattering[fat] = rng.uniform(0.8, 1.6)
            body.scattering_power[fat] = rng.uniform(0.4, 1)
    # From albino skin to dark: 0.2 to 30 % of melanosomes in 0.1 mm.
    body.melanin[0] = log_uniform(rng, 0.002, 0.3) * 0.1 / pixel_mm


def _beam(rng: np.random.Generator, width_mm: float) -> Beam:
    """Wider than the scene, or a band of light somewhere on it."""
    if rng.random() < 0.65:
        return WIDE
    return Beam(offset_mm=rng.uniform(-0.3, 0.3) * width_mm, width_mm=rng.uniform(8, 24))
