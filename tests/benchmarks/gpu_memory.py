"""Measures and exhausts the memory of the first CUDA device."""

import contextlib
import threading

import torch

POLL_INTERVAL_SECONDS = 0.01
BLOCK_SIZES_BYTES = (2**33, 2**30, 2**27, 2**24, 2**20)


def read_used_bytes():
    """Return the memory that all processes use, including their CUDA contexts."""
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    return total_bytes - free_bytes


class GpuMemoryMonitor:
    """Samples the used memory. `peak_gb` is its largest increase since the monitor was created."""

    def __init__(self):
        self.peak_gb = 0.0
        self._initial_bytes = read_used_bytes()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._sample_until_stopped)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        self._thread.join()

    def _sample_until_stopped(self):
        while not self._stop_event.wait(POLL_INTERVAL_SECONDS):
            self.peak_gb = max(self.peak_gb, (read_used_bytes() - self._initial_bytes) / 1e9)


@contextlib.contextmanager
def hold_free_memory():
    """Allocate all free memory in this process, so that allocations of other processes fail."""
    blocks = []
    try:
        for size_bytes in BLOCK_SIZES_BYTES:
            with contextlib.suppress(torch.OutOfMemoryError):
                while True:
                    blocks.append(torch.empty(size_bytes, dtype=torch.uint8, device="cuda"))
        yield
    finally:
        blocks.clear()
        torch.cuda.empty_cache()
