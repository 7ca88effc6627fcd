"""What the benchmarks share: fair timing, and the rows of the printed table.

Each ``bench_*.py`` prints its tables when run.
"""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: str
    peer: str
    result: str
    target: str
    met: bool


def best_times(*jobs: Callable[[], object], rounds: int = 5) -> list[float]:
    """Each job's best time in seconds. They take turns, after one warm-up round."""
    best = [math.inf] * len(jobs)
    for turn in range(rounds + 1):
        for position, job in enumerate(jobs):
            time.sleep(0.2)  # lets the last job's BLAS or OpenMP threads stop spinning
            start = time.perf_counter()
            job()
            if turn:
                best[position] = min(best[position], time.perf_counter() - start)
    return best


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def faster(work: str, ours: float, peer: float, name: str, target: float) -> Row:
    """We should be at least ``target`` times as fast as the peer."""
    ratio = peer / ours
    times = duration(ours), f"{name}: {duration(peer)}"
    return Row(work, *times, f"{ratio:.1f}x as fast", f"{target:g}x or more", ratio >= target)


def within(work: str, ours: float, floor: float, name: str, target: float) -> Row:
    """We should take at most ``target`` times as long as a floor."""
    ratio = ours / floor
    times = duration(ours), f"{name}: {duration(floor)}"
    return Row(work, *times, f"{ratio:.2f}x the time", f"{target:g}x or less", ratio <= target)


def show(rows: Iterable[Row]) -> None:
    titles = ["Work", "PA Unmix", "Compared with", "Result", "Target", "Met"]
    show_table(titles, ([*cells, "yes" if met else "**no**"] for *cells, met in rows))


def show_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print Markdown, each row as soon as it is measured."""
    print(f"| {' | '.join(titles)} |\n" + "|---" * len(titles) + "|")
    for cells in rows:
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
