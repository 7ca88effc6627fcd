import dask
import numpy as np
import pytest

import pa_unmix as pu
from pa_unmix import sampling
from pa_unmix.stack import as_mask, check_stack

DIMS = ("wavelength", "t", "z", "y", "x")


def sample_pixels(stack, mask, limit, seed=0):
    stack = check_stack(stack)
    return sampling.sample_pixels(stack, as_mask(mask, stack), limit, seed)


@pytest.fixture(scope="module")
def stack():
    values = np.random.default_rng(0).random((3, 5, 4, 20, 30), np.float32)
    values[1, values[0] < 0.7] = np.nan
    return pu.as_stack(values, [700, 750, 800], dims=DIMS)


def test_sample_is_of_finite_masked_pixels(stack):
    mask = stack.values[2] > 0.5
    values, positions = sample_pixels(stack, mask, 500)
    assert values.shape == (3, 500)
    assert (np.diff(positions) > 0).all()
    assert mask.flat[positions].all()
    assert np.isfinite(values).all()
    np.testing.assert_array_equal(values, stack.values.reshape(3, -1)[:, positions])


def test_all_pixels_or_none(stack):
    finite = np.flatnonzero(np.isfinite(stack[1]))
    np.testing.assert_array_equal(sample_pixels(stack, None, 10**6)[1], finite)
    assert sample_pixels(stack.chunk(t=2), np.zeros((20, 30)), 10)[0].shape == (3, 0)


@pytest.mark.parametrize("chunks", [{"t": 1, "z": 1}, {"t": 2, "z": 3, "x": 7}, {"wavelength": 1}])
def test_chunks_threads_and_band_order_do_not_matter(stack, chunks):
    mask = stack.values[2, 0] > 0.3
    expected = sample_pixels(stack, mask, 300, seed=4)
    with dask.config.set(num_workers=1):
        found = sample_pixels(stack[::-1].chunk(chunks), mask, 300, seed=4)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_sample_is_even_and_follows_its_seed():
    stack = pu.as_stack(np.zeros((1, 256, 256), np.uint8), [700])
    first, second = (sample_pixels(stack, None, 4096, seed)[1] for seed in (0, 1))
    assert len(np.intersect1d(first, second)) == pytest.approx(256, abs=60)
    for groups in (first % 16, first // 4096):
        np.testing.assert_allclose(np.bincount(groups), 256, atol=60)
