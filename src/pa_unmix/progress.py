"""Progress and cancellation for long work, whichever front end started it."""

import itertools
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Listener = Callable[[str, int, int], None]
Item = TypeVar("Item")

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def reporting(listener: Listener | None) -> Iterator[None]:
    """Call ``listener(label, done, total)`` as long work in this block advances.

    The listener cancels that work by raising `Cancelled`. ``None`` silences an outer listener.
    """
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(label: str, done: int, total: int) -> None:
    """Tell the listener, if there is one. Call it from the thread that started the work."""
    if listener := _listener.get():
        listener(label, done, total)


def track(label: str, items: Collection[Item]) -> Iterator[Item]:
    """Iterate over ``items``, reporting each."""
    for done, item in enumerate(items):
        report(label, done, len(items))
        yield item
    report(label, len(items), len(items))


def chosen_scheduler() -> Callable[..., Any] | None:
    """The Dask scheduler that the user has set or opened. That of a cluster has ``__self__``.

    Dask itself would import distributed to find out, which is slow.
    """
    import dask

    possible = "distributed" in sys.modules or dask.config.get("scheduler", None)
    return dask.base.get_scheduler() if possible else None


def compute(label: str, *collections: Any) -> tuple[Any, ...]:
    """`dask.compute` that reports each finished task. Other objects pass through."""
    import dask.threaded

    def after_task(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
        done = len(state["finished"])
        report(label, done, done + sum(len(state[s]) for s in ("ready", "waiting", "running")))

    options: dict[str, Any] = {} if chosen_scheduler() else {"scheduler": dask.threaded.get}
    if _listener.get():  # for this call alone: Dask's Callback class would hear every thread's work
        options["callbacks"] = [(None, None, None, after_task, None)]
    # Dask keeps its arguments in a reference cycle, where a view would hold on to a whole scan.
    lazy = [isinstance(c, list | tuple) or dask.is_dask_collection(c) for c in collections]
    values = iter(dask.compute(*itertools.compress(collections, lazy), **options))
    return tuple(next(values) if own else c for c, own in zip(collections, lazy, strict=True))
