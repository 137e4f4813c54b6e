"""Linux's sync_file_range(2), which Python's `os` module lacks."""

import ctypes
import sys

SYNC_FILE_RANGE_WRITE = 2
_LIBC = ctypes.CDLL(None)


def start_writeback(descriptor: int) -> None:
    """Start writing the whole file to disk, without waiting, so that a later fsync has less to wait for.

    This is only a hint: it makes nothing durable, and leaves any error for fsync to report.
    """
    if sys.platform == "linux":
        _LIBC.sync_file_range(descriptor, ctypes.c_int64(0), ctypes.c_int64(0), SYNC_FILE_RANGE_WRITE)
