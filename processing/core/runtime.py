"""Process-wide settings that make an analysis faster. Only a process that the product owns applies them."""

import ctypes
import platform

from threadpoolctl import threadpool_limits

# The parameters of glibc's `mallopt`, from malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8
MMAP_THRESHOLDS_BYTES = (32 * 2**20, 256 * 2**20)
"""The last value that glibc accepts applies. Its older versions accept no more than the first."""
TRIM_THRESHOLD_BYTES = 2**30


def configure_runtime() -> None:
    """Call this after importing the imaging libraries, and before starting threads that use them."""
    # The stages have their own threads, with which the busy-waiting threads of OpenBLAS would compete.
    threadpool_limits(1, user_api="blas")
    if glibc := _load_glibc():
        # By default, each large array is mapped anew, and the kernel then faults in and zeroes all its pages.
        glibc.mallopt(M_ARENA_MAX, 1)  # the arenas of other threads cannot hold large blocks
        glibc.mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)
        for threshold_bytes in MMAP_THRESHOLDS_BYTES:
            glibc.mallopt(M_MMAP_THRESHOLD, threshold_bytes)


def release_free_memory() -> None:
    """Return the memory that the allocator keeps for reuse to the operating system."""
    if glibc := _load_glibc():
        glibc.malloc_trim(0)


def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
