"""The threads and the reusable memory of `NumpyUNet`. Page faults of fresh arrays would take a tenth of a pass."""

import math
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from processing.core.volume import Array

CACHE_LINE_VALUES = 16


class Workspace:
    """A thread pool, and a pool of arrays for the outputs of layers. Deleting it frees both."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self._executor = ThreadPoolExecutor(thread_count)
        self._free_buffers: list[Array] = []

    def run_in_threads[Item](self, function: Callable[[Item], None], items: Sequence[Item]) -> None:
        """Call `function` for each of `items`. A shared iterator costs less than a task per item."""
        remaining_items = iter(items)

        def process_items(_: int) -> None:
            for item in remaining_items:
                function(item)

        list(self._executor.map(process_items, range(self.thread_count)))

    def allocate_array(self, *shape: int) -> Array:
        """Return an uninitialised float32 array. Its memory returns to the pool when its last view is deleted."""
        size = math.prod(shape)
        sizes_and_indices = [(free.size, index) for index, free in enumerate(self._free_buffers) if free.size >= size]
        if sizes_and_indices:
            buffer = self._free_buffers.pop(min(sizes_and_indices)[1])
        else:
            self._free_buffers.clear()  # the smaller buffers would add to the peak memory
            buffer = _allocate_aligned(size)
        # A view of `buffer` itself would not become the base of further views.
        base_array = np.frombuffer(buffer.data, np.float32, size)
        weakref.finalize(base_array, self._free_buffers.append, buffer)
        return base_array.reshape(shape)


class _ThreadBuffers(threading.local):
    def __init__(self) -> None:
        self.buffer_by_name: dict[str, Array] = {}


_THREAD_BUFFERS = _ThreadBuffers()


def get_buffer(name: str, *shape: int) -> Array:
    """Return an uninitialised float32 array, which shares memory with this thread's previous array of `name`."""
    size = math.prod(shape)
    buffer = _THREAD_BUFFERS.buffer_by_name.get(name)
    if buffer is None or buffer.size < size:
        buffer = _THREAD_BUFFERS.buffer_by_name[name] = _allocate_aligned(size)
    return buffer[:size].reshape(shape)


def _allocate_aligned(size: int) -> Array:
    """Return `size` float32 values that start at a cache line, so that no vector load spans two."""
    values = np.empty(size + CACHE_LINE_VALUES, np.float32)
    start = -(values.ctypes.data // values.itemsize) % CACHE_LINE_VALUES
    return values[start : start + size]
