"""Buffered reading of PDUs from a socket."""

import socket
import ssl
import struct
import time
from collections.abc import Callable

from dicom_node.pynetdicom_adapter import MAX_PDU_BYTES

PDU_HEADER = struct.Struct(">BxL")
"""The type of a PDU, and the length of its body (PS3.8, section 9.3)."""
READ_AHEAD_BYTES = 2**16


class SocketReader:
    """Reads ahead into one reused buffer. A returned view is valid until the next read or peek."""

    def __init__(self, connection: socket.socket, on_activity: Callable[[float], None]) -> None:
        """`on_activity` is called with `last_active_at` whenever that changes."""
        self.connection = connection
        self.last_active_at = time.monotonic()
        """The value of `time.monotonic()` when data was last received."""
        self._on_activity = on_activity
        self._buffer = memoryview(bytearray())
        self._start = 0
        self._end = 0

    @property
    def has_buffered_data(self) -> bool:
        has_decrypted_data = isinstance(self.connection, ssl.SSLSocket) and self.connection.pending() > 0
        return self._start < self._end or has_decrypted_data

    def peek_pdu_header(self) -> tuple[int, int]:
        """Return the type of the next PDU and its length in bytes, header included."""
        pdu_type, body_bytes = PDU_HEADER.unpack(self.peek_bytes(PDU_HEADER.size))
        return pdu_type, PDU_HEADER.size + body_bytes

    def peek_bytes(self, byte_count: int) -> memoryview:
        """Block until `byte_count` bytes are buffered. Raise OSError at a timeout or the end of the stream."""
        if self._end - self._start < byte_count:
            self._fill_buffer(byte_count)
        return self._buffer[self._start : self._start + byte_count]

    def read_bytes(self, byte_count: int) -> memoryview:
        data = self.peek_bytes(byte_count)
        self._start += byte_count
        return data

    def _fill_buffer(self, byte_count: int) -> None:
        if byte_count > MAX_PDU_BYTES + 2 * PDU_HEADER.size:
            raise ConnectionError(f"the PDU has {byte_count} bytes, but the negotiated maximum is {MAX_PDU_BYTES}")
        unread_data = self._buffer[self._start : self._end]
        if byte_count > len(self._buffer):
            self._buffer = memoryview(bytearray(byte_count + READ_AHEAD_BYTES))
        self._start = 0
        self._end = len(unread_data)
        self._buffer[: self._end] = unread_data
        while self._end < byte_count:
            received_count = self.connection.recv_into(self._buffer[self._end :])
            if not received_count:
                raise ConnectionError("the peer has closed the connection")
            self._end += received_count
        self.last_active_at = time.monotonic()
        self._on_activity(self.last_active_at)
