"""An upper layer provider that passes P-DATA-TF PDUs on without copying them."""

import struct
from collections.abc import Callable, Iterator

from pynetdicom.association import Association
from pynetdicom.dul import DULServiceProvider

from dicom_node.pynetdicom_adapter.accepted_socket import AcceptedSocket
from dicom_node.pynetdicom_adapter.socket_reader import PDU_HEADER

P_DATA_TF = 0x04
"""A PDU type (PS3.8, section 9.3)."""
ITEM_HEADER = struct.Struct(">LB")
"""The length of a presentation data value item, which includes the context ID, and that ID (PS3.8, table 9-23)."""
CONTEXT_ID_BYTES = 1

# A state and two events of the state machine (PS3.8, section 9.2).
DATA_TRANSFER_STATE = "Sta6"
CONNECTION_CLOSED_EVENT = "Evt17"
INVALID_PDU_EVENT = "Evt19"


class InvalidPduError(Exception):
    """Raised when the length of an item contradicts the length of its PDU."""


class StreamingUpperLayer(DULServiceProvider):
    """Performs action DT-2, which changes no state, as soon as a PDU is read. pynetdicom handles every other PDU."""

    socket: AcceptedSocket
    fragment_handler: Callable[[int, memoryview], None]
    """Receives the context ID and the fragment of each item. It must not retain the view."""

    def __init__(self, association: Association) -> None:
        super().__init__(association)
        self.artim_timer.timeout = association.acse_timeout
        self._idle_timer.timeout = association.network_timeout

    def _read_pdu_data(self) -> None:
        try:
            while self._process_data_pdu():
                if not self.socket.ready:
                    return
        except OSError:
            self.event_queue.put(CONNECTION_CLOSED_EVENT)
        except InvalidPduError:
            self.event_queue.put(INVALID_PDU_EVENT)
        else:
            super()._read_pdu_data()

    def _process_data_pdu(self) -> bool:
        """Return False, and consume nothing, unless the next PDU is a P-DATA-TF of an established association."""
        reader = self.socket.reader
        pdu_type, pdu_bytes = reader.peek_pdu_header()
        if pdu_type != P_DATA_TF or self.state_machine.current_state != DATA_TRANSFER_STATE:
            return False
        pdu = reader.read_bytes(pdu_bytes)
        self._idle_timer.restart()
        for context_id, fragment in _iter_fragments(pdu[PDU_HEADER.size :]):
            self.fragment_handler(context_id, fragment)
        return True


def encode_data_pdu(context_id: int, fragment: bytes) -> bytes:
    item = ITEM_HEADER.pack(CONTEXT_ID_BYTES + len(fragment), context_id) + fragment
    return PDU_HEADER.pack(P_DATA_TF, len(item)) + item


def _iter_fragments(items: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield the context ID and the fragment of each item. A fragment starts with its message control header."""
    while items:
        if len(items) <= ITEM_HEADER.size:
            raise InvalidPduError
        item_length, context_id = ITEM_HEADER.unpack_from(items)
        item_end = ITEM_HEADER.size - CONTEXT_ID_BYTES + item_length
        if not ITEM_HEADER.size < item_end <= len(items):
            raise InvalidPduError
        yield context_id, items[ITEM_HEADER.size : item_end]
        items = items[item_end:]
