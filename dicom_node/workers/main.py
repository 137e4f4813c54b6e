"""The entry point of a worker process, which runs the models and decodes pixel data.

A worker uses neither the database nor the network, so it can be killed at any time.
"""

import contextlib
import gc
import os
import pkgutil
import select
import signal
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path

from dicom_node.error_messages import describe_exception
from dicom_node.logs import configure_logging
from dicom_node.workers.errors import InvalidRequestError, TaskFailedError, WorkerUnavailableError, is_storage_error
from processing.core.runtime import configure_runtime, release_free_memory

IDLE_SECONDS = 180
"""After this time without a task, free memory is released. The phases of an exam arrive at shorter intervals."""
NICE_INCREMENT = 5
MAX_OOM_SCORE_ADJUSTMENT = 1000
STDERR_DESCRIPTOR = 2


def serve_tasks(connection: Connection) -> None:
    """Respond to each request on `connection` with the task's result, or with an exception for the node to raise."""
    tasks_class_path, settings, log_config = connection.recv()
    configure_logging(log_config.level, json=log_config.json)
    try:
        tasks_class = pkgutil.resolve_name(tasks_class_path)
        configure_runtime()
        tasks = tasks_class(settings)
    except Exception as error:
        connection.send(WorkerUnavailableError(describe_exception(error)))
        return
    gc.freeze()  # otherwise every full collection traverses the imported modules' objects
    connection.send((tasks.model_names, getattr(tasks, "device", None)))  # only the analysis worker reports a device
    while True:
        if not connection.poll(IDLE_SECONDS):
            release_free_memory()
        task_name, args, kwargs = connection.recv()
        try:
            response = getattr(tasks, task_name)(*args, **kwargs)
        except InvalidRequestError as error:
            response = error
        except Exception as error:  # the message may contain PHI
            error_type = WorkerUnavailableError if is_storage_error(error) else TaskFailedError
            response = error_type(describe_exception(error))
        connection.send(response)


def _exit_on_disconnect(connection: Connection) -> None:
    """Exit as soon as the node closes `connection`, even while the models are loading or a task is running."""
    poller = select.poll()
    poller.register(connection, select.POLLHUP)
    poller.poll()
    os._exit(0)


def _configure_process() -> None:
    # A SIGTERM to the whole service is handled by the node, which stops the worker without counting a run failure.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.nice(NICE_INCREMENT)  # receiving has priority over analysis
    # Makes the OOM killer select the worker instead of the receiver.
    oom_score_path = Path("/proc/self/oom_score_adj")
    if oom_score_path.exists():
        oom_score_path.write_text(str(MAX_OOM_SCORE_ADJUSTMENT))
    # Native decoders print file contents to descriptor 2, so discard it and log to a duplicate.
    sys.stderr = os.fdopen(os.dup(STDERR_DESCRIPTOR), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), STDERR_DESCRIPTOR)


def main() -> None:
    _configure_process()
    connection = Connection(int(sys.argv[1]))
    threading.Thread(target=_exit_on_disconnect, args=(connection,), daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):  # the node exited before `_exit_on_disconnect` detected it
        serve_tasks(connection)


if __name__ == "__main__":
    main()
