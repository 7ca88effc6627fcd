"""Examples for training `decolour`: simulated scenes, as imperfect scanners would show them.

Each passes through the same pooling and description as a user's scan.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pa_unmix.optics import skin
from pa_unmix.optics.depth import depth_map
from pa_unmix.oxygen import surroundings
from pa_unmix.oxygen.band_code import CURVE_NM, FIRST_NM, LAST_NM, BandCode, encode
from pa_unmix.oxygen.network import SUMMARIES, describe, setting_inputs
from pa_unmix.oxygen.pooling import REACH, as_planes, pool_frame
from pa_unmix.simulate.detection import band_limit
from pa_unmix.simulate.tissue import FIRST_VESSEL, haemoglobins, log_uniform, smooth_error, tissue
from pa_unmix.spectra.library import absorption

Generator = np.random.Generator
PIXELS_PER_REGION = 8
CURVES = 16
SURFACE_SOUGHT = 0.45  # the share of scans whose surface is not stated


class Scene(NamedTuple):
    """An ``ideal`` one has the library's haemoglobins, and is scanned almost without error."""

    pressure: np.ndarray
    so2: np.ndarray  # NaN for what is not blood
    labels: np.ndarray
    bands: np.ndarray
    pixel_mm: float
    ideal: bool


class Examples(NamedTuple):
    own: np.ndarray
    setting: np.ndarray
    so2: np.ndarray  # NaN for what is not blood


def join(parts: list[Examples]) -> Examples:
    return Examples(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def blood_curves(rng: Generator, scenes: int) -> np.ndarray:
    """The principal spectra of vessels and tissue, scaled by their strength."""
    spectra = []
    for number in range(scenes):
        seed = int(rng.integers(2**40, 2**41))
        scene = tissue(
            CURVE_NM, seed=seed, size=(64, 48), pixel_mm=0.2, table_errors=number % 2 > 0
        )
        pixels, labels = scene.pressure.values.reshape(len(CURVE_NM), -1), scene.labels.values
        chosen = [*rng.choice(np.flatnonzero(labels >= FIRST_VESSEL), 40)]
        for place in [*chosen, *rng.choice(labels.size, 10)]:
            spectrum = pixels[:, place] * np.exp(smooth_error(rng, CURVE_NM, 0.02))
            spectra.append(spectrum / np.linalg.norm(spectrum))
    _, strengths, curves = np.linalg.svd(spectra, full_matrices=False)
    curves = (strengths[:, None] * curves)[:CURVES] / strengths[0]
    return (curves * np.sign(curves[:, :1])).astype(np.float32)


def random_scene(seed: int) -> Scene:
    """Tissue at 30 bands, about 10 nm apart."""
    rng = np.random.default_rng([1, seed])
    bands = np.arange(FIRST_NM, LAST_NM + 1, 10)
    if rng.random() < 0.4:
        bands = np.clip(bands + rng.uniform(-4.9, 4.9, len(bands)), FIRST_NM, LAST_NM)
    pixel_mm, ideal = rng.uniform(0.08, 0.16), rng.random() >= 0.55
    scene = tissue(bands, seed=seed, pixel_mm=pixel_mm, table_errors=not ideal)
    return Scene(
        scene.pressure.values, scene.so2.values, scene.labels.values, bands, pixel_mm, ideal
    )


def examples_of(scene: Scene, curves: np.ndarray, rng: Generator) -> Examples:
    """Several scans of a scene, its regions' mean spectra, and two phantoms."""
    parts = [_scanned(rng, _some_bands(rng, scene), curves, full) for full in (1, 1, 0, 0, 0)]
    for _ in range(2):
        phantom = _phantom(rng, _some_bands(rng, scene))
        parts.append(_scanned(rng, phantom, curves, rng.random() < 0.8))
    if rng.random() < 0.3:
        parts.append(_noise_alone(rng, _some_bands(rng, scene), curves))
    places = [np.flatnonzero(scene.labels == label) for label in np.unique(scene.labels)]
    places[0] = rng.choice(places[0], 1)  # the background is not one region
    flat = scene.pressure.reshape(len(scene.bands), -1)
    regions = scene._replace(
        pressure=np.stack([flat[:, place].mean(axis=1) for place in places], axis=1),
        so2=np.array([scene.so2.flat[place].mean() for place in places]),
    )
    return join(parts + [_lone_spectra(rng, _some_bands(rng, regions), curves) for _ in range(8)])


def _some_bands(rng: Generator, scene: Scene) -> Scene:
    """Even steps or a random few, mostly over a usual range."""
    first = rng.choice([0, 2, rng.integers(9)], p=[0.25, 0.45, 0.3])
    last = rng.choice([29, 22, 17, rng.integers(15, 30)], p=[0.15, 0.4, 0.1, 0.35])
    if rng.random() < 0.06:
        first = rng.integers(26)
        last = rng.integers(first + 4, 30)
    within = np.arange(first, last + 1)
    chosen = within[:: rng.choice([1, 1, 2, 2, 2, 3, 4, 5])]
    if rng.random() < 0.5 or len(chosen) < 5:
        within = within[::2] if rng.random() < 0.4 and len(within) > 9 else within
        count = min(len(within), int(log_uniform(rng, 5, 16)))
        chosen = np.sort(rng.choice(within, count, replace=False))
    return scene._replace(pressure=scene.pressure[chosen], bands=scene.bands[chosen])


def band_errors(rng: Generator, bands: np.ndarray, ideal: bool) -> np.ndarray:
    """Gains from errors in each pulse's energy, in the energy meter and in the water path."""
    pulse, meter = ((0.0005, 0.006), (0.0005, 0.008)) if ideal else ((0.002, 0.03), (0.003, 0.04))
    error = rng.standard_normal(len(bands)) * log_uniform(rng, *pulse)
    error += smooth_error(rng, bands, log_uniform(rng, *meter))
    if not ideal and rng.random() < 0.5:
        error -= absorption("water", bands) * rng.normal(2, 6)
    return np.exp(error).astype(np.float32)


def not_blood(rng: Generator, bands: np.ndarray) -> np.ndarray:
    """The spectrum of a dye, an ink, or another of the library's absorbers."""
    kind = rng.random()
    if kind < 0.3:
        names = ["ICG", "ICG", "ICG", "CuSO4", "NiSO4", "water", "lipid", "melanin"]
        spectrum = absorption(str(rng.choice(names)), bands)
    elif kind < 0.45:
        spectrum = (bands / 800) ** -rng.choice([0, rng.uniform(0, 5)])
    elif kind < 0.55:
        spectrum = np.abs(rng.normal(rng.uniform(0, 2), 1, len(bands)))
    else:
        centres = rng.uniform(bands[0] - 50, bands[-1] + 30) + rng.normal(0, 40, rng.integers(1, 3))
        peaks = np.exp(-0.5 * ((bands[:, None] - centres) / log_uniform(rng, 12, 80)) ** 2)
        spectrum = peaks @ rng.uniform(0.3, 1, len(centres)) + 1e-9
        spectrum += rng.choice([0, 0.3]) * rng.random() * spectrum.max()
    spectrum = np.maximum(spectrum, 0) + 1e-12
    return spectrum / spectrum.max()


def _blood(rng: Generator, scene: Scene, so2: np.ndarray) -> np.ndarray:
    oxy, deoxy = haemoglobins(scene.bands, None if scene.ideal else rng)
    return np.multiply.outer(oxy, so2) + np.multiply.outer(deoxy, 1 - so2)


def _phantom(rng: Generator, scene: Scene) -> Scene:
    """Blood and dyes in light that has no colour: as tubes, as stripes or filling the frame."""
    rows, columns = (int(log_uniform(rng, 4, 128)) for _ in range(2))
    y, x = np.indices((rows, columns)) * rng.integers(2, 12)
    layouts = [1 + y // rows, 1 + x // columns, np.ones_like(y), scene.labels]
    labels = layouts[rng.choice(4, p=[0.2, 0.35, 0.3, 0.15])]
    so2 = rng.random(labels.max() + 1)
    so2 = np.sort(so2) if rng.random() < 0.3 else so2
    spectra = _blood(rng, scene, so2)
    for label in np.flatnonzero(rng.random(len(so2)) < rng.choice([0, 0, 0.3, 1])):
        spectra[:, label], so2[label] = not_blood(rng, scene.bands) / 2, np.nan
    spectra *= rng.uniform(rng.choice([0.2, 1]), 1, len(so2))
    spectra[:, 0], so2[0] = 0, np.nan
    return scene._replace(pressure=spectra[:, labels], so2=so2[labels], labels=labels)


def _noise_alone(rng: Generator, scene: Scene, curves: np.ndarray) -> Examples:
    """A frame with nothing in it: signed, as an envelope, or uniform."""
    shape = (len(scene.bands), *rng.integers(8, 48, 2))
    noise = rng.standard_normal((2, *shape))
    image = rng.choice([noise[0], np.abs(noise[0]), np.hypot(*noise), rng.random(shape)])
    y, x = rng.integers(shape[1:], size=(2 * PIXELS_PER_REGION, 2)).T
    code, surface = encode(scene.bands, curves), None if rng.random() < SURFACE_SOUGHT else 0
    return _described(rng, image, code, 0.1, surface, y, x, np.full(len(y), np.nan))


def _lone_spectra(rng: Generator, regions: Scene, curves: np.ndarray) -> Examples:
    """Spectra with no image around them, and so with noise of unknown size."""
    bands = regions.bands
    clear = rng.random(1)
    spectra = [*regions.pressure.T, *regions.pressure.T, *_blood(rng, regions, clear).T]
    region = rng.integers(len(regions.so2))
    light = regions.pressure[:, region] / _blood(rng, regions, regions.so2[region])
    spectra += [not_blood(rng, bands), not_blood(rng, bands) * light]
    spectra.append(rng.normal(rng.uniform(0, 2), 1, len(bands)))
    dye, vessel = (absorption("ICG", bands) + 1e-9) * light, regions.pressure[:, region]
    spectra.append(vessel / vessel.max() + log_uniform(rng, 0.5, 5) * dye / dye.max())
    so2 = np.concatenate([regions.so2, regions.so2, clear, [np.nan] * 4])
    measured = np.array([s * band_errors(rng, bands, regions.ideal) for s in spectra]).T
    noise = 0.0001 * 500 ** rng.random(len(so2)) * np.abs(measured).mean(axis=0)
    measured += noise * rng.standard_normal(measured.shape)
    code = encode(bands, curves)
    pixels = as_planes(measured, code.components)[0, :, REACH:-REACH]
    return _examples(code, pixels, 0.0, np.zeros((len(so2), surroundings.SIZE + 1)), so2)


def _scanned(rng: Generator, scene: Scene, curves: np.ndarray, full_band: float) -> Examples:
    """Pixels of each region in one scan."""
    scene, row = _placed(rng, scene)
    surface = None if rng.random() < SURFACE_SOUGHT else row
    image, signal_to_noise = _image(rng, scene, full_band)
    if surface is None and len(scene.labels) > 100 and rng.random() < 0.35:
        crop = np.s_[..., rng.integers(1, 80) :, : rng.integers(48, 160)]
        image, signal_to_noise = image[crop], signal_to_noise[crop]
        scene = scene._replace(so2=scene.so2[crop], labels=scene.labels[crop])
    chosen = []
    for label in np.unique(scene.labels):
        inside = scene.labels == label
        if len(places := np.flatnonzero(inside & (signal_to_noise > 1.5))) > 3:
            chosen.append(rng.choice(places, PIXELS_PER_REGION))
    if len(places := np.flatnonzero((np.abs(signal_to_noise) < 0.15) & (image.sum(axis=0) > 0))):
        chosen.append(rng.choice(places, 2))
    y, x = np.divmod(np.concatenate([[0], *chosen])[1:], image.shape[2])
    so2 = np.where(signal_to_noise[y, x] > 1, scene.so2[y, x], np.nan)
    return _described(rng, image, encode(scene.bands, curves), scene.pixel_mm, surface, y, x, so2)


def _described(
    rng: Generator,
    image: np.ndarray,
    code: BandCode,
    size_mm: float,
    surface: int | None,
    y: np.ndarray,
    x: np.ndarray,
    so2: np.ndarray,
) -> Examples:
    """Some pixels of an image, at times with its pixel size withheld."""
    planes, correlation = pool_frame(image, code.components)
    pixel_mm = (size_mm, size_mm) if rng.random() < 0.85 else None
    step = size_mm if pixel_mm else surroundings.TYPICAL_PIXEL_MM
    stated = surface is not None
    line = np.full(image.shape[2], surface) if stated else skin.lines(image[:, None])[0]
    depth = depth_map(line, image.shape[1:], (step, step))
    around = surroundings.survey(planes, depth, stated, pixel_mm, code.shape)
    places = [(y + 0.5) / around.cell[0] - 0.5, (x + 0.5) / around.cell[1] - 0.5]
    maps = [*np.moveaxis(around.values, -1, 0), around.level]
    context = np.array([ndimage.map_coordinates(m, places, order=1, mode="nearest") for m in maps])
    return _examples(code, planes[y, :, x + REACH].T, correlation, context.T, so2)


def _placed(rng: Generator, scene: Scene) -> tuple[Scene, int]:
    """The scene, at times under some water or with its top cut off, and the skin's stated row."""
    if len(scene.labels) < 100 or rng.random() < (0.85 if scene.ideal else 0.4):
        return scene, 0
    shift = int(rng.integers(-15, 30))

    def moved(image: np.ndarray, fill: float) -> np.ndarray:
        water = np.full((*image.shape[:-2], max(shift, 0), image.shape[-1]), fill, image.dtype)
        return np.concatenate([water, image[..., max(-shift, 0) :, :]], axis=-2)[..., :128, :]

    pressure, so2, labels = (
        moved(scene.pressure, 0),
        moved(scene.so2, np.nan),
        moved(scene.labels, 0),
    )
    stated = shift + round(rng.normal(0, 0.5 if scene.ideal else 2))
    return scene._replace(pressure=pressure, so2=so2, labels=labels), stated


def _image(rng: Generator, scene: Scene, full_band: float) -> tuple[np.ndarray, np.ndarray]:
    """A reconstruction, and each pixel's ratio of true signal to noise."""
    gains = band_errors(rng, scene.bands, scene.ideal)
    clean = scene.pressure.astype(np.float32) * gains[:, None, None]
    count, rows, columns = clean.shape
    flawed = rng.random(6) < np.array([0.6, 0.3, 0.4, 0.4, 0.3, 0.15]) * (0.2 if scene.ideal else 1)
    speckled, envelope, blurred_noise, uneven_noise, amplified, clipped = flawed
    if speckled:
        grain = rng.standard_normal((rows, columns), np.float32)
        clean *= np.exp(rng.uniform(0.1, 0.7) * grain)
    if not full_band:
        clean = band_limit(
            clean,
            scene.pixel_mm,
            lowest=log_uniform(rng, 0.06, 0.4 if scene.ideal else 1),
            highest=log_uniform(rng, 2, 8),
            half_angle=rng.uniform(40, 80) if rng.random() < 0.75 else 135,
            envelope=envelope,
        )
    sigma = np.abs(clean).max() * log_uniform(rng, 0.0002, 0.005)
    if rng.random() < (0.2 if rows == 128 else 0.5):
        sigma *= rng.choice([1e-5, 1e-5, 0.1, 5])
    signed = not np.iscomplexobj(clean)
    noise = rng.standard_normal((count, rows, columns * (2 - signed)), np.float32).view(clean.dtype)
    if blurred_noise:
        noise = ndimage.gaussian_filter(noise, (0, *rng.uniform(0.4, 1.3, 2)), truncate=2.5)
        noise /= noise.real.std()
    if uneven_noise:  # after division by pulse energy, or by the water's transmission
        water = np.minimum(absorption("water", scene.bands) * rng.uniform(0, 60), 2)
        spread = np.exp(water + smooth_error(rng, scene.bands, 0.2))
        noise *= (spread / np.sqrt(np.mean(spread**2))).astype(np.float32)[:, None, None]
    image = clean + np.float32(sigma) * noise
    if not signed:
        image, clean = np.abs(image), np.abs(clean)
    if amplified:
        image *= np.exp(np.arange(rows, dtype="f4") * scene.pixel_mm * rng.uniform(0, 0.25))[
            :, None
        ]
    return np.maximum(image, 0) if clipped else image, clean.mean(axis=0) / sigma


def _examples(
    code: BandCode, pixels: np.ndarray, correlation: float, context: np.ndarray, so2: np.ndarray
) -> Examples:
    """``context`` holds each pixel's surroundings, and then their brightness."""
    count, context = len(code.strengths), context.astype(np.float32)
    own = np.empty((count + SUMMARIES, len(so2)), np.float32)
    describe(np.ascontiguousarray(pixels), 0, len(so2), code.strengths, context[:, -1].copy(), own)
    own = np.hstack([own[:count].T @ code.to_curves, own[count:].T])
    setting = setting_inputs(code, correlation, context[:, :-1])
    fine = np.isfinite(own).all(axis=1) & (pixels[0] > 0)
    return Examples(own[fine], setting[fine].astype(np.float16), so2[fine].astype(np.float32))
