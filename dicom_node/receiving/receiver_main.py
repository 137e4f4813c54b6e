"""The entry point of a receiver process, which serves the connections that the service process passes to it.

It writes only temporary files, and acknowledges only what the service has stored, so it can be killed at any time.
"""

import contextlib
import gc
import os
import resource
import signal
import socket
import sys
import threading
from multiprocessing.connection import Connection
from typing import cast

import pydicom

from dicom_node.receiving.connection_handler import ConnectionHandler, ConnectionSession
from dicom_node.receiving.remote_session import RemoteSession

DESCRIPTORS_PER_CONNECTION = 2
"""The DICOM connection, and the channel to its session."""


def serve_connections(control_channel: Connection) -> None:
    """Receive the configuration, report readiness, and serve connections until `control_channel` is closed."""
    handler = ConnectionHandler(control_channel.recv())
    gc.freeze()  # otherwise every full collection traverses the imported modules' objects
    control_channel.send(True)
    control_socket = socket.socket(fileno=os.dup(control_channel.fileno()))
    while True:
        message, descriptors, _, _ = socket.recv_fds(control_socket, 1, DESCRIPTORS_PER_CONNECTION)
        if not message:
            return
        connection_descriptor, channel_descriptor = descriptors
        arguments = (handler, socket.socket(fileno=connection_descriptor), Connection(channel_descriptor))
        threading.Thread(target=_serve_connection, args=arguments, daemon=True).start()


def _serve_connection(handler: ConnectionHandler, connection: socket.socket, channel: Connection) -> None:
    with channel:
        handler.serve_connection(connection, cast(ConnectionSession, RemoteSession(channel)))


def _configure_process() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the node handles a SIGTERM to the whole service
    # Validation only warns, and takes much of the time to negotiate an association.
    pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
    # One process may have to serve every connection, with three descriptors each.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def main() -> None:
    _configure_process()
    exit_status = 1
    try:
        serve_connections(Connection(int(sys.argv[1])))
        exit_status = 0
    finally:
        os._exit(exit_status)  # a normal exit would wait for pynetdicom's threads


if __name__ == "__main__":
    main()
