from numba.core import caching

from pa_unmix.jit import kernel


def double(value):
    return 2 * value


def test_kernels_are_cached_on_disk():
    assert kernel(double).stats.cache_path


def test_kernels_run_where_no_folder_can_be_written(monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    uncached = kernel(double)
    assert uncached.stats.cache_path is None
    assert uncached(21) == 42
