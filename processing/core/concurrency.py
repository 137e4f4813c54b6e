"""Thread-based parallelism for per-volume work. NumPy, SciPy and SimpleITK release the GIL while they compute."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

MAX_WORKERS = 6
"""Bounds memory use, since each worker may hold a decoded volume."""


def get_thread_count() -> int:
    """Return the number of cores that this process may use, or OMP_NUM_THREADS if that is a positive integer."""
    configured_count = os.environ.get("OMP_NUM_THREADS", "")
    if configured_count.isdecimal() and int(configured_count) > 0:
        return int(configured_count)
    return os.process_cpu_count() or 1


def map_in_threads[Item, Value](function: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Apply `function` to `items` in up to MAX_WORKERS threads, and return the results in input order."""
    # The additional thread uses the core of one that waits for a lock or a file.
    with ThreadPoolExecutor(min(get_thread_count() + 1, MAX_WORKERS)) as executor:
        return list(executor.map(function, items))
