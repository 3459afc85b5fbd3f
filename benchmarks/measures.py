"""What the benchmarks share: the reference files, timing side by side, and the rows of the table."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

_RSS_A_GIGABYTE = 1e9 if sys.platform == "darwin" else 1e6


def shared_file(name: str) -> Path:
    """Return the path of a reference file, or skip the rest of the benchmark and say why."""
    path = Path(__file__).resolve().parents[2] / "shared" / name
    if not path.exists():
        print(f"Skipped: ../shared/{name} is absent.", file=sys.stderr)
        raise SystemExit
    return path


def keep_to_one_core() -> None:
    """Pin this process, where the system allows it."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def seconds_of(work: Callable[..., Any], *arguments: Any) -> float:
    """Time one call."""
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def in_turn(works: Sequence[Callable[[Any], Any]], inputs: Iterable[Any]) -> np.ndarray:
    """Return the seconds [work, round]. They alternate, so that a busy machine slows all alike. Round 0 is dropped."""
    return np.array([[seconds_of(work, given) for work in works] for given in inputs])[1:].T


def run_process(command: Sequence[object], **settings: Any) -> tuple[str, float, float]:
    """Return a command's output, its seconds, and the peak gigabytes of its largest process."""
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, **settings) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return output, time.perf_counter() - start, usage.ru_maxrss / _RSS_A_GIGABYTE


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """Make a call whose `peak_gigabytes` are its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as worker:
        return worker.submit(work, *arguments).result()


def peak_gigabytes() -> float:
    """Return the most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_A_GIGABYTE


def duration(seconds: Any) -> str:
    """Write the median in its own unit."""
    median = float(np.median(seconds))
    scale, unit = (1e6, "µs") if median < 1e-3 else (1e3, "ms") if median < 1 else (1, "s")
    return f"{median * scale:.3g} {unit}"


def print_row(*cells: str) -> None:
    """Print the work, bihrl's figure, the other's, their ratio and the target, as a row of Markdown."""
    print(f"| {' | '.join(cells)} |", flush=True)


def print_times(work: str, ours: Any, other: str, theirs: Any, target: str = "") -> None:
    """Print a row for two series of times, with the median of their ratios."""
    print_row(work, duration(ours), f"{other}: {duration(theirs)}", f"{np.median(ours / theirs):.3g}", target)
