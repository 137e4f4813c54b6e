"""Limits the DICOM connections and associations of all receiver processes together."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator

from dicom_node.pynetdicom_adapter.acceptor import shutdown_socket

MAX_PENDING_CONNECTIONS = 200
"""The limit for connections without an association. Above it, the oldest one is closed."""
EVICTION_IDLE_SECONDS = 10
"""At `max_associations`, an association that has been idle this long is closed to admit a new one."""


class ConnectionLimiter:
    """Shutting down a socket here also ends it in the receiver process that has a duplicate of its descriptor."""

    def __init__(self, max_associations: int) -> None:
        self._max_associations = max_associations
        self._lock = threading.Lock()
        self._is_stopped = False
        self._pending_connections: dict[socket.socket, None] = {}  # used as an insertion-ordered set
        self._last_active_at: dict[socket.socket, float] = {}
        """By the connection of each association."""

    def count_associations(self) -> int:
        return len(self._last_active_at)

    @contextlib.contextmanager
    def track_connection(self, connection: socket.socket) -> Iterator[None]:
        """Register `connection` as pending. It must stay open until the context exits."""
        with self._lock:
            self._pending_connections[connection] = None
            if self._is_stopped:
                shutdown_socket(connection)
            if len(self._pending_connections) > MAX_PENDING_CONNECTIONS:
                oldest_connection = next(iter(self._pending_connections))
                del self._pending_connections[oldest_connection]
                shutdown_socket(oldest_connection)
        try:
            yield
        finally:
            with self._lock:
                self._pending_connections.pop(connection, None)
                self._last_active_at.pop(connection, None)

    def acquire_association_slot(self, connection: socket.socket) -> bool:
        """Register an association, evicting an idle one if necessary. Return False if all are busy."""
        with self._lock:
            now = time.monotonic()
            if len(self._last_active_at) >= self._max_associations:
                least_recently_active = min(self._last_active_at, key=self._last_active_at.__getitem__)
                if now - self._last_active_at[least_recently_active] < EVICTION_IDLE_SECONDS:
                    return False
                del self._last_active_at[least_recently_active]
                shutdown_socket(least_recently_active)
            self._pending_connections.pop(connection, None)
            self._last_active_at[connection] = now
            return True

    def record_activity(self, connection: socket.socket) -> None:
        with self._lock:
            if connection in self._last_active_at:
                self._last_active_at[connection] = time.monotonic()

    def disconnect_all(self) -> None:
        """Shut down every connection, including any that is registered later."""
        with self._lock:
            self._is_stopped = True
            for connection in (*self._pending_connections, *self._last_active_at):
                shutdown_socket(connection)
