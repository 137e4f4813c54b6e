"""lirads-node serve"""

import os
import signal
import sys
import time
from collections.abc import Callable

from dicom_node.service import run_node
from dicom_node.settings.schema import Settings

SIGNAL_POLL_SECONDS = 0.1


def serve_until_stopped(settings: Settings) -> None:
    os.umask(0o077)
    wait_for_stop_signal = install_stop_handlers()
    with run_node(settings):
        wait_for_stop_signal()
    # All state is on disk, so a thread that is blocked on a stalled PACS must not delay the exit.
    sys.stderr.flush()
    os._exit(0)


def install_stop_handlers() -> Callable[[], None]:
    """Handle SIGTERM and SIGINT, and return a function that blocks until one has been received."""
    received_signals: list[int] = []
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda received, _frame: received_signals.append(received))

    def wait_for_stop_signal() -> None:
        # The kernel may deliver a signal to any thread; Python runs the handler only when the main thread wakes.
        while not received_signals:
            time.sleep(SIGNAL_POLL_SECONDS)

    return wait_for_stop_signal
