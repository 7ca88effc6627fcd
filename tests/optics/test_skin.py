import numpy as np
import pytest

import pa_unmix as pu
from pa_unmix.optics.skin import find, lines, outlines

ROWS, COLUMNS = np.indices((120, 160))
LINE = np.ceil(30 + 10 * np.sin(COLUMNS[0] / 30))


def skin(frame, finder=find):
    return finder(frame.reshape(-1, 1, *frame.shape[-2:]))[0]


def noisy(image, level=0.02):
    return image + level * np.random.default_rng(0).normal(size=(4, *image.shape))


def tissue():
    return (ROWS >= LINE) * np.exp(-(ROWS - LINE) / 40)


def disc(row, column, radius):
    return np.hypot(ROWS - row, COLUMNS - column) <= radius


@pytest.mark.parametrize(
    "frame",
    [
        tissue(),
        noisy(tissue(), 0.1),
        noisy((ROWS >= LINE) & (ROWS < LINE + 2)),
        noisy(tissue() + 20 * disc(48, 50, 5)),
        noisy(tissue() + 10 * (abs(ROWS - 70) < 3)),
        np.hypot(noisy(tissue(), 0.05), noisy(0 * ROWS, 0.05)[::-1]),
        np.where(disc(10, 80, 4), np.nan, noisy(tissue())),
        (1000 * tissue()).astype(">u2"),
    ],
    ids=["clean", "noisy", "thin", "vessel", "long vessel", "envelope", "NaN", "big-endian"],
)
def test_the_skin_line_is_found_within_a_pixel_or_two(frame):
    wrong = np.abs(skin(frame) - LINE)
    assert wrong.mean() < 0.6
    assert wrong.max() < 2


@pytest.mark.parametrize("times", [2, 3, 7])
def test_a_larger_frame_has_the_same_skin(times):
    found = skin(noisy(tissue().repeat(times, 0).repeat(times, 1), 0.1))
    assert np.abs(found - times * LINE.repeat(times)).mean() < 0.6 * times


def test_skin_that_shows_in_part_is_continued_level():
    found = skin(noisy((ROWS >= 30) * np.exp(-ROWS / 40) * (abs(COLUMNS - 80) < 35)))
    np.testing.assert_allclose(found, 30, atol=1)


@pytest.mark.parametrize(
    "frame",
    [
        noisy(0 * ROWS),
        0 * ROWS,
        noisy(np.exp(-ROWS / 40)),
        noisy(0.1 + disc(50, 80, 35), 0.001),
        noisy(disc(20, 40, 5) + disc(30, 100, 5)),
        noisy(sum(disc(20 + 25 * (n % 2), 10 + 20 * n, 9) for n in range(8))),
        noisy(0.3 * ((ROWS > 70) & (COLUMNS > 90)) + disc(15, 100, 5) + disc(15, 140, 3), 0.005),
        np.ones((1, 1)),
    ],
    ids=["noise", "blank", "tissue", "tumour", "vessels", "chain", "deep edge", "one pixel"],
)
def test_without_skin_the_surface_is_the_top_row(frame):
    np.testing.assert_array_equal(skin(frame), np.zeros(frame.shape[-1]))


def test_a_body_lit_all_round_gets_an_outline():
    outline = skin(noisy(disc(60, 80, 45)))
    np.testing.assert_array_equal(outline[0], outline[-1])
    np.testing.assert_allclose(np.hypot(*(outline - [60, 80]).T), 45, atol=1.5)


def test_a_body_lit_from_above_gets_a_line():
    line = skin(noisy(disc(60, 80, 45) * np.exp(-ROWS / 40), 0.002))
    assert line.shape == (160,)
    assert line[80] == pytest.approx(15, abs=1.5)


def test_noise_has_no_outline():
    with pytest.raises(pu.InputError, match="No closed body"):
        skin(noisy(0 * ROWS), outlines)


def test_real_and_simulated_scans(data):
    from skimage.measure import grid_points_in_poly

    mouse = pu.read(data / "mouse" / "mouse.hdf5").values
    assert 0.4 < grid_points_in_poly(mouse.shape[1:], skin(mouse)).mean() < 0.52
    for path in [data / "tubes" / "tubes.npz", *data.glob("tissue/*.npz")]:
        assert not skin(np.load(path)["pressure"], lines).any()
        assert not skin(np.load(path)["pressure"]).any()
