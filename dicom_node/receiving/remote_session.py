"""Calls from a receiver process to a connection's session in the service process, over one channel per connection."""

import contextlib
import functools
import pickle
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from dicom_node.error_messages import describe_exception
from dicom_node.receiving.connection_handler import ConnectionSession


class RemoteCallError(Exception):
    """Raised in the receiver process when the session has raised an exception, which the service has logged."""


class RemoteSession:
    """A proxy with the methods of `ConnectionSession`. A call raises OSError if the service has closed `channel`."""

    def __init__(self, channel: Connection) -> None:
        self._channel = channel
        self._lock = threading.Lock()  # pynetdicom runs two threads per association

    def __getattr__(self, method_name: str) -> Callable[..., Any]:
        return functools.partial(self._call_method, method_name)

    def _call_method(self, method_name: str, *arguments: Any) -> Any:
        with self._lock:
            _send_message(self._channel, (method_name, arguments))
            result = _receive_message(self._channel)
        if isinstance(result, RemoteCallError):
            raise result
        return result


def serve_remote_calls(channel: Connection, session: ConnectionSession) -> None:
    """Answer calls until the receiver process closes `channel` or exits."""
    while True:
        try:
            method_name, arguments = _receive_message(channel)
        except OSError:
            return
        try:
            result = getattr(session, method_name)(*arguments)
        except Exception as error:
            session.log_failure(describe_exception(error))
            result = RemoteCallError(method_name)
        with contextlib.suppress(OSError):  # the next receive fails too
            _send_message(channel, result)


def _send_message(channel: Connection, message: Any) -> None:
    channel.send_bytes(pickle.dumps(message))  # `Connection.send` builds a pickler class for every message


def _receive_message(channel: Connection) -> Any:
    try:
        return pickle.loads(channel.recv_bytes())
    except EOFError as error:
        raise ConnectionError("the other process has closed the channel") from error
