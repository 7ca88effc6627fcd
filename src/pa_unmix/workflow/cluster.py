"""Where Dask's work runs: on this process's threads, or on a dask.distributed cluster."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import xarray as xr

from pa_unmix.errors import InputError
from pa_unmix.frames import frame_count
from pa_unmix.progress import chosen_scheduler

SMALL_BYTES = 256 * 2**20  # of a stack and its maps
_MAP_BYTES = 32  # for each pixel, about
_CONNECT_SECONDS = 10


@contextmanager
def scheduled(scheduler: str | None) -> Iterator[None]:
    """Run this block's Dask work on the cluster at an address, or on a ``"local"`` one.

    A local cluster listens on loopback only, and ends with the block. ``None`` changes nothing.
    """
    if scheduler is None:
        yield
        return
    try:
        from distributed import Client, LocalCluster
    except ImportError:
        raise InputError(
            'A scheduler needs dask.distributed: pip install "napari-pa-unmix[cluster]".'
        ) from None
    with ExitStack() as running:
        address: str | LocalCluster = scheduler.strip()
        if scheduler.strip().lower() == "local":
            address = running.enter_context(
                LocalCluster(
                    host="127.0.0.1",
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                    silence_logs=logging.ERROR,
                )
            )
        try:
            # A trial first: a default client that fails to connect stays so, and hangs later work.
            Client(address, timeout=_CONNECT_SECONDS, set_as_default=False).close()
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot reach a Dask scheduler at {scheduler} ({error}). Give its address, such "
                'as tcp://127.0.0.1:8786, or "local" to start a cluster on this machine.'
            ) from None
        running.enter_context(Client(address))
        yield


def is_small(stack: xr.DataArray) -> bool:
    """Whether a scan is best kept in memory, as Dask's graphs would cost more than its pixels."""
    size = stack.nbytes + _MAP_BYTES * stack.size // len(stack)
    return size <= SMALL_BYTES and not _on_cluster()


def loaded_if_small(stack: xr.DataArray) -> xr.DataArray:
    """A lone frame of any size is loaded too, as every pass over it would load it whole."""
    wanted = is_small(stack) or (frame_count(stack) == 1 and not _on_cluster())
    return stack.copy(deep=False, data=stack.values) if wanted else stack


def _on_cluster() -> bool:
    return hasattr(chosen_scheduler(), "__self__")
