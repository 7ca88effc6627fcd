import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import pa_unmix as pu
from pa_unmix.masking.kernels import fill_holes
from pa_unmix.simulate.tumour import tumour


def stack_of(cube, **options):
    return pu.as_stack(cube, np.linspace(700, 900, len(cube)), **options)


def kept(cube):
    return pu.foreground(stack_of(cube)).values


def noise(rng, shape, kind, blur=0):
    def part():
        field = ndimage.gaussian_filter(rng.normal(size=shape), (0, blur, blur), mode="wrap")
        return field / field.std()

    return {
        "signed": part,
        "envelope": lambda: np.hypot(part(), part()),
        "rectified": lambda: np.abs(part()),
        "clipped": lambda: np.maximum(part(), 0),
    }[kind]()


def blood(bands, so2):
    oxy, deoxy = pu.library(["HbO2", "Hb"], np.linspace(700, 900, bands)).values[..., None, None]
    return so2 * oxy + (1 - so2) * deoxy


@pytest.mark.parametrize("kind", ["signed", "envelope", "rectified", "clipped"])
@pytest.mark.parametrize("bands", [2, 5, 15, 60])
@pytest.mark.parametrize("blur", [0, 1.5])
def test_noise_is_dropped(kind, bands, blur):
    rng = np.random.default_rng(bands)
    uneven_pulses = rng.uniform(0.7, 1.3, (bands, 1, 1))
    assert kept(uneven_pulses * noise(rng, (bands, 120, 130), kind, blur)).mean() < 0.005


@pytest.mark.parametrize("bands", [2, 5, 15])
@pytest.mark.parametrize("blur", [0, 1])
def test_a_frame_of_speckled_tissue_is_kept(bands, blur):
    rng = np.random.default_rng(0)
    tissue = blood(bands, np.linspace(0.2, 0.9, 130)) * noise(rng, (1, 120, 130), "envelope", blur)
    assert kept(np.abs(tissue + rng.normal(0, 0.01, tissue.shape))).mean() > 0.99


@pytest.mark.parametrize("bands", [2, 3, 8])
def test_unrelated_pixels_are_not_taken_for_noise(bands):
    rng = np.random.default_rng(0)
    cube = blood(bands, rng.random((64, 64))) * rng.uniform(0.5, 1.5, (64, 64))
    assert kept(cube).mean() > 0.99


@pytest.mark.parametrize("kind", ["signed", "envelope"])
def test_objects_get_no_halo_and_dim_ones_stay(kind):
    rng = np.random.default_rng(0)
    amount = np.zeros((100, 100))
    amount[20:80, 15:65], amount[40:60, 75:90] = 300, 15
    mask = kept(blood(8, 0.7) * amount + noise(rng, (8, 100, 100), kind))
    assert mask[amount > 0].mean() > 0.999
    assert mask[amount == 0].sum() < 10


@pytest.mark.parametrize("contrast", [3, 30])
def test_tissue_around_a_bright_organ_is_no_bath(contrast):
    rng = np.random.default_rng(0)
    y, x = np.ogrid[-60:60, -60:60]
    amount = np.where(np.hypot(y, x) < 40, contrast, 1.0)
    assert kept(blood(5, 0.7) * amount + rng.normal(0, 0.01, (5, 120, 120))).all()


@pytest.mark.parametrize("sigma", [0, 0.01])
def test_a_bath_is_dropped_and_the_body_filled(sigma):
    rng = np.random.default_rng(0)
    y, x = np.ogrid[-80:80, -80:80]
    radius = np.hypot(y, x)
    artefacts = 0.12 * noise(rng, (1, 160, 160), "signed", 6)
    amount = np.where(radius < 55, np.where(radius < 15, 0.1, 1), artefacts)
    mask = kept(blood(5, 0.7) * amount + rng.normal(0, sigma, (5, 160, 160)))
    assert mask[radius < 54].all()
    assert mask[radius > 57].mean() < 0.01


@pytest.mark.parametrize("method", ["auto", "sobel", "otsu"])
def test_unit_chunks_and_band_order_change_nothing(method):
    rng = np.random.default_rng(0)
    cube = rng.normal(size=(4, 7, 40, 50))
    cube[..., 10:30, 5:25] += 20
    stack = stack_of(cube, dims=("wavelength", "t", "y", "x"))
    expected = pu.foreground(stack, method=method)
    assert expected[:, 10:30, 5:25].all()
    assert expected.mean() < 0.25
    for same in stack * 1e-12, stack * 1e12, stack.chunk(3), stack[[2, 0, 3, 1]]:
        xr.testing.assert_equal(pu.foreground(same, method=method), expected)


def test_the_sobel_level_of_a_ramp_is_twice_its_slope():
    ramp = np.broadcast_to(0.5 * np.arange(1000.0), (2, 20, 1000))
    assert pu.foreground(stack_of(ramp), method="sobel").level == pytest.approx(1, rel=0.01)


def test_a_manual_level_is_a_band_mean():
    cube = np.array([[[1, 2, 3]], [[3, 4, 5]]])
    assert pu.foreground(stack_of(cube), level=3).values.tolist() == [[False, False, True]]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_pixel_loses_only_itself(bad):
    cube = blood(5, np.full((30, 30), 0.5))
    cube[1, 7, 8] = bad
    assert np.argwhere(~kept(cube)).tolist() == [[7, 8]]


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (3, 3), (30, 30)])
def test_tiny_and_flat_frames(shape):
    assert kept(blood(5, np.full(shape, 0.5))).all()
    assert not kept(np.zeros((5, *shape))).any()


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 2), (31, 40)])
def test_holes_are_filled_as_scipy_fills_them(shape):
    masks = np.random.default_rng(0).random((50, *shape)) < np.linspace(0, 1, 50)[:, None, None]
    expected = [ndimage.binary_fill_holes(mask) for mask in masks]
    fill_holes(masks)
    np.testing.assert_array_equal(masks, expected)


@pytest.mark.parametrize("number", [0, 6])
def test_the_mouse(data, number):
    mouse = pu.read(data / "mouse/mouse.hdf5", dataset=f"Reference Backprojection/{number}")
    mask = pu.foreground(mouse).values
    assert 0.42 < mask.mean() < 0.48
    assert mask[100:230, 100:250].all()
    assert not mask[:30].any()


def test_the_mouse_cropped_or_padded(data):
    mouse = pu.read(data / "mouse/mouse.hdf5").values
    body = kept(mouse)
    in_view = np.hypot(*np.ogrid[-166:167, -166:167]) < 166
    for change in (
        lambda image: image[..., 30:-30, 30:-30],
        lambda image: image[..., :250, :],
        lambda image: image * in_view,
        lambda image: np.pad(image, [(0, 0)] * (image.ndim - 2) + [(20, 20)] * 2),
    ):
        assert (kept(change(mouse)) != change(body)).mean() < 0.03


@pytest.mark.parametrize("seed", range(6))
def test_deep_tissue_under_gel_is_kept(seed):
    scan = tumour(seed=seed, wavelengths="700:900:50")
    assert pu.foreground(scan["stack"]).values[scan["labels"] > 0].mean() > 0.97


def test_a_disc_on_zeros_is_kept_exactly():
    disc = np.hypot(*np.ogrid[-10:11, -10:11]) < 5
    np.testing.assert_array_equal(kept(blood(5, 0.7) * disc), disc)


@pytest.mark.parametrize("scene", range(1, 7))
def test_dim_tumours(data, scene):
    stored = np.load(data / f"tissue/tissue_{scene}.npz")
    pressure = stored["pressure"].astype(float)
    noisy = pressure + np.random.default_rng(0).normal(0, 1e-3 * pressure.max(), pressure.shape)
    for cube in pressure, noisy:
        assert kept(cube)[stored["labels"] == 1].all()


@pytest.mark.parametrize("kind", ["signed", "envelope"])
@pytest.mark.parametrize("bands", [2, 15])
@pytest.mark.parametrize("gain", [3, 100])
@pytest.mark.parametrize("blur", [0, 1.5])
def test_the_level_follows_a_gain_in_depth(kind, bands, gain, blur):
    rng = np.random.default_rng(0)
    amount = np.zeros((240, 150))
    amount[20:50, 30:90] = amount[190:220, 60:120] = 30
    cube = blood(bands, 0.7) * amount + noise(rng, (bands, 240, 150), kind, blur)
    mask = kept(cube * np.geomspace(1, gain, 240)[:, None])
    assert mask[amount > 0].mean() > 0.99
    assert mask[amount == 0].mean() < 0.005


@pytest.mark.parametrize(("bands", "pulses"), [(2, 4), (5, 4), (5, 30), (15, 100)])
@pytest.mark.parametrize("brightness", [0, 20])
def test_an_envelope_averaged_over_pulses_is_dropped(bands, pulses, brightness):
    rng = np.random.default_rng(0)
    amount = np.zeros((80, 90))
    amount[20:60, 15:65] = brightness
    signal = blood(bands, 0.9) * amount
    quadratures = rng.normal(size=(2, pulses, *signal.shape))
    mask = kept(np.hypot(signal + quadratures[0], quadratures[1]).mean(axis=0))
    assert mask[amount > 0].all()
    assert mask[amount == 0].mean() < 0.005


@pytest.mark.parametrize("bands", [3, 5, 15])
@pytest.mark.parametrize("so2", np.arange(0.3, 0.8, 0.05))
def test_even_tissue_is_no_steady_background(bands, so2):
    cube = blood(bands, so2) + np.random.default_rng(0).normal(0, 0.05, (bands, 70, 70))
    assert kept(cube).mean() > 0.99


def test_the_mouse_with_its_negatives_clipped(data):
    mouse = pu.read(data / "mouse/mouse.hdf5").values
    assert (kept(mouse.clip(0)) != kept(mouse)).mean() < 0.02


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("counts", [255, 4095])
def test_clipped_and_rounded_tissue_under_gel_is_no_bath(seed, counts):
    scan = tumour(seed=seed, wavelengths="700:900:50")
    cube = (scan["stack"].values.clip(0) * (counts / float(scan["stack"].max()))).astype(np.uint16)
    assert kept(cube)[scan["labels"] > 0].mean() > 0.97


@pytest.mark.parametrize("kind", ["signed", "envelope"])
@pytest.mark.parametrize("top", [100, 180, 205])
def test_rough_tissue_at_the_bottom_is_no_gain_in_depth(kind, top):
    rng = np.random.default_rng(0)
    cube = 200 * blood(2, rng.random((240, 150))) * rng.uniform(0.5, 1.5, (240, 150))
    cube[:, :top] = 0
    assert kept(cube + noise(rng, cube.shape, kind))[top:].mean() > 0.99
