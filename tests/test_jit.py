import importlib
import pkgutil

from numba.core import caching
from numba.extending import is_jitted

import pa_unmix
from pa_unmix.jit import kernel


def double(value):
    return 2 * value


def test_kernels_are_cached_on_disk():
    assert kernel(double).stats.cache_path


def test_no_kernel_compiles_afresh_in_each_process():
    names = [own.name for own in pkgutil.walk_packages(pa_unmix.__path__, "pa_unmix.")]
    core = [importlib.import_module(n) for n in names if "plugin" not in n and "__main__" not in n]
    kernels = [own for module in core for own in vars(module).values() if is_jitted(own)]
    called = [own for own in kernels if not own.targetoptions.get("forceinline")]
    assert len(called) > 10
    assert [own.__name__ for own in called if not own.stats.cache_path] == []


def test_kernels_run_where_no_folder_can_be_written(monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    uncached = kernel(double)
    assert uncached.stats.cache_path is None
    assert uncached(21) == 42
