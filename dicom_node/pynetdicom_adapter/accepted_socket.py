"""A pynetdicom socket for a connection that the node has accepted itself."""

import select
import threading
import time

from pynetdicom.association import Association
from pynetdicom.transport import AssociationSocket

from dicom_node.pynetdicom_adapter.socket_reader import SocketReader

A_ASSOCIATE_RQ = 0x01
"""A PDU type (PS3.8, section 9.3)."""

MIN_POLL_TIMEOUT_MS = 2
MAX_POLL_TIMEOUT_MS = 200
POLL_TIMEOUT_MS_PER_SECOND = 500
"""The growth of the poll timeout with the time since the association's thread was last woken."""
BUSY_PERIOD_SECONDS = 0.5
"""For this long after receiving data, `ready` keeps polling instead of returning to pynetdicom's reactor."""


class AcceptedSocket(AssociationSocket):
    """Blocks in poll(2) and reads whole PDUs, which is faster than pynetdicom's sleep loop and 4 kB reads."""

    def __init__(self, association: Association, reader: SocketReader) -> None:
        super().__init__(association, client_socket=reader.connection)
        self.reader = reader
        self.wakeup_event = threading.Event()
        """Set when the association's thread has a message, a release or an abort to process."""
        self._last_wakeup_at = time.monotonic()
        self._poller = select.poll()
        self._poller.register(reader.connection, select.POLLIN)

    @property
    def ready(self) -> bool:
        while self.socket and self.provider_queue.empty() and self.event_queue.empty():
            if self.reader.has_buffered_data:
                return True
            now = time.monotonic()
            # The association's thread may queue a response during the poll, most likely soon after it was woken.
            timeout_ms = MIN_POLL_TIMEOUT_MS + POLL_TIMEOUT_MS_PER_SECOND * (now - self._last_wakeup_at)
            if self._poller.poll(min(timeout_ms, MAX_POLL_TIMEOUT_MS)):
                return True
            if now - self.reader.last_active_at > BUSY_PERIOD_SECONDS:
                break
        return False

    def recv(self, nr_bytes: int) -> bytearray:
        return bytearray(self.reader.read_bytes(nr_bytes))

    def wake_association(self) -> None:
        self._last_wakeup_at = time.monotonic()
        self.wakeup_event.set()


def wait_for_association_request(reader: SocketReader) -> bool:
    """Buffer the first PDU, and return True, if it is an A-ASSOCIATE-RQ."""
    pdu_type, pdu_bytes = reader.peek_pdu_header()
    if pdu_type != A_ASSOCIATE_RQ:
        return False
    reader.peek_bytes(pdu_bytes)
    return True
