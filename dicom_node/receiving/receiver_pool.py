"""Starts and replaces the receiver processes, and passes each connection to the one with the fewest connections."""

import contextlib
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection

import structlog

from dicom_node import metrics
from dicom_node.error_messages import describe_exception
from dicom_node.receiving.connection_handler import ConnectionHandler, ConnectionSession, HandlerConfig
from dicom_node.receiving.remote_session import serve_remote_calls

log = structlog.get_logger()

MAX_LOCAL_CONNECTIONS = 1
RESTART_DELAY_SECONDS = 1
FAILED_START_DELAY_SECONDS = 60


@dataclass(eq=False)
class _Receiver:
    control_socket: socket.socket | None
    """None for the service process."""
    connection_count: int = 0


class ReceiverPool:
    """The service process serves one connection itself, which saves a lone sender a round trip per instance.

    It serves the others too while no receiver process is ready, so that no sender waits for a start.
    """

    def __init__(self, config: HandlerConfig, process_count: int) -> None:
        self._config = config
        self._local_handler = ConnectionHandler(config)
        self._lock = threading.Lock()
        self._stop_event = threading.Event()
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._local_receiver = _Receiver(None)
        self._ready_receivers: list[_Receiver] = []
        self._supervisors = [
            threading.Thread(target=self._supervise_process, daemon=True) for _ in range(process_count)
        ]

    def start(self) -> None:
        for supervisor in self._supervisors:
            supervisor.start()

    def stop(self) -> None:
        """Kill the processes, and wait until they have exited."""
        with self._lock:
            self._stop_event.set()
            for process in self._processes:
                process.kill()
        for supervisor in self._supervisors:
            supervisor.join()

    def serve_connection(self, connection: socket.socket, session: ConnectionSession) -> None:
        """Block until `connection` has ended. The caller keeps its descriptor, and may shut it down at any time."""
        with self._lock:
            receiver, channel = self._assign_connection(connection)
            receiver.connection_count += 1
        try:
            if channel:
                with channel:
                    serve_remote_calls(channel, session)
            else:
                self._local_handler.serve_connection(connection.dup(), session)
        finally:
            with self._lock:
                receiver.connection_count -= 1

    def _assign_connection(self, connection: socket.socket) -> tuple[_Receiver, Connection | None]:
        """Select a receiver. If it is another process, send it `connection`, and also return the channel to it."""
        if self._local_receiver.connection_count >= MAX_LOCAL_CONNECTIONS:
            for receiver in sorted(self._ready_receivers, key=lambda other: other.connection_count):
                assert receiver.control_socket
                with contextlib.suppress(OSError):  # the process has just exited, or is stalled
                    return receiver, _send_connection(receiver.control_socket, connection)
        return self._local_receiver, None

    def _supervise_process(self) -> None:
        while True:
            delay_seconds = FAILED_START_DELAY_SECONDS
            try:
                cause = f"the process exited with code {self._run_process()}"
                delay_seconds = RESTART_DELAY_SECONDS
            except EOFError, ConnectionError:
                cause = "the process exited during its start; run `lirads-node doctor`"
            except OSError as error:
                cause = describe_exception(error)
            if self._stop_event.is_set():
                return
            log.error("receiver_failed", cause=cause, restart_in_seconds=delay_seconds)
            if self._stop_event.wait(delay_seconds):
                return
            metrics.RECEIVER_RESTARTS.inc()

    def _run_process(self) -> int:
        """Start a process, offer it connections until it exits, and return its exit code."""
        control_channel, child_channel = multiprocessing.Pipe()
        with control_channel, self._spawn_process(child_channel) as process:
            control_channel.send(self._config)
            control_channel.recv()
            with socket.socket(fileno=os.dup(control_channel.fileno())) as control_socket:
                control_socket.setblocking(False)  # a stalled process must not block `_assign_connection`
                receiver = _Receiver(control_socket)
                with self._lock:
                    self._ready_receivers.append(receiver)
                try:
                    log.info("receiver_started", pid=process.pid)
                    return process.wait()
                finally:
                    with self._lock:
                        self._ready_receivers.remove(receiver)

    @contextlib.contextmanager
    def _spawn_process(self, child_channel: Connection) -> Iterator[subprocess.Popen[bytes]]:
        """Yield a new process, which is killed if the pool has been stopped or when the context exits."""
        with child_channel:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "dicom_node.receiving.receiver_main", str(child_channel.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # the libraries' warnings and tracebacks quote header values
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # pydicom imports NumPy, which a receiver never uses
                pass_fds=[child_channel.fileno()],
                process_group=0,
            )
        with self._lock:
            self._processes.add(process)
            if self._stop_event.is_set():
                process.kill()
        try:
            yield process
        finally:
            process.kill()
            process.wait()
            with self._lock:
                self._processes.remove(process)


def _send_connection(control_socket: socket.socket, connection: socket.socket) -> Connection:
    """Send `connection` and one end of a new channel. Return the other end."""
    channel, child_channel = multiprocessing.Pipe()
    with child_channel:
        try:
            socket.send_fds(control_socket, [b"\0"], [connection.fileno(), child_channel.fileno()])
        except OSError:
            channel.close()
            raise
    return channel
