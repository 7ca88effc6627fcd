import dask.array as da
import numpy as np
import pytest

import pa_unmix as pu
from pa_unmix.endmembers.picking import pick_points, pick_regions
from pa_unmix.simulate.inks import ink_phantom
from pa_unmix.spectra.likeness import spectral_angle
from pa_unmix.workflow.comparison import normalised_means

DEEP_POINTS = [(70, 30), (72.3, 159.8)]


@pytest.fixture(scope="module")
def inks():
    return ink_phantom("mixture")


def test_dim_picks_do_not_saturate(inks):
    picked = pick_points(inks["stack"], DEEP_POINTS, radius=4, names=["blue", "green"])
    abundance = pu.fcls(inks["stack"], picked)
    np.testing.assert_allclose(abundance, pu.nnls(inks["stack"], picked), atol=1e-5)
    means = normalised_means(abundance, inks["labels"])
    np.testing.assert_allclose(means, [[1, 0.42, 0], [0, 0.67, 1]], atol=0.02)
    assert picked["source_x"].values.tolist() == [30, 160]
    assert picked.values[0].max() == pytest.approx(picked.values[1].max(), rel=0.2)


def test_a_point_is_the_mean_of_its_disc(inks):
    values = inks["stack"].values
    cross = values[:, [29, 30, 30, 30, 31], [30, 29, 30, 31, 30]].mean(axis=1)
    assert spectral_angle(pick_points(inks["stack"], (30, 30), radius=1)[0], cross) < 1e-4


def test_regions(inks):
    regions = [inks["labels"] == 1, inks["labels"] == 3]
    picked = pick_regions(inks["stack"], regions)
    assert spectral_angle(picked, inks["spectra"]).max() < 0.2
    assert inks["labels"].values[picked["source_y"], picked["source_x"]].tolist() == [1, 3]


def test_the_brightest_frame_sets_the_scale_unless_told_otherwise(inks):
    read = []

    def frame(block_id):
        read.append(block_id[1])
        return inks["stack"].values[:, None] * (1 + block_id[1])

    lazy = da.map_blocks(frame, chunks=((8,), (1,) * 5, (96,), (192,)), meta=np.empty((0,) * 4))
    stack = pu.as_stack(lazy, inks["wavelength"], dims=("wavelength", "t", "y", "x"))
    points = [(1, *point) for point in DEEP_POINTS]
    picked = pick_points(stack, points, every_frame=False)
    pick_regions(stack, [inks["labels"] == 1], frame={"t": 3}, every_frame=False)
    assert read == [1, 3]
    np.testing.assert_allclose(pick_points(stack, points), picked * 5 / 2, rtol=1e-4)


def test_picks_that_cannot_be_unmixed_still_give_spectra(inks):
    assert np.isfinite(pick_points(inks["stack"], [(30, 30)] * 2)).all()


def test_clear_errors(inks):
    stack, series = inks["stack"], inks["stack"].expand_dims(t=2)
    for message, call in {
        "outside the scan": lambda: pick_points(stack, [(30, -4)]),
        "one index for each of t, y, x": lambda: pick_points(series, [(30, 30)]),
        "Nothing is picked": lambda: pick_points(stack, []),
        "no signal": lambda: pick_points(stack * np.nan, [(30, 30)]),
        "holds no pixel": lambda: pick_regions(stack, [inks["labels"] == 9]),
        "which frame": lambda: pick_regions(series, [inks["labels"] == 1]),
    }.items():
        with pytest.raises(pu.InputError, match=message):
            call()
