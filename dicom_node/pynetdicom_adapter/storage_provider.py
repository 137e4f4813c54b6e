"""A DIMSE provider that streams C-STORE requests to disk."""

import contextlib
import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.pdu_primitives import P_DATA

from dicom_node.pynetdicom_adapter.accepted_socket import AcceptedSocket
from dicom_node.pynetdicom_adapter.upper_layer import encode_data_pdu
from dicom_node.storage.file_header import encode_file_header
from dicom_node.storage.instance_spool import InstanceSpool, SpooledInstance
from dicom_node.storage.store_rejection import MAX_ERROR_COMMENT_LENGTH, STATUS_SUCCESS, StoreRejectedError

type StoreHandler = Callable[[SpooledInstance], StoreRejectedError | None]
"""Takes over the spool's file, and returns None once the instance is durable."""

MAX_BUFFERED_MESSAGE_BYTES = 16 * 2**20
"""The limit for commands and for data sets that are not streamed."""
MESSAGE_WAIT_SECONDS = 0.25

# Bits of a fragment's message control header (PS3.8, annex E.2).
COMMAND_BIT = 0b01
LAST_FRAGMENT_BIT = 0b10
COMPLETE_COMMAND_HEADER = bytes([COMMAND_BIT | LAST_FRAGMENT_BIT])

# Encoded values of Command Field and Command Data Set Type.
C_STORE_RQ = b"\x01\x00"
C_STORE_RSP = b"\x01\x80"
NO_DATA_SET = b"\x01\x01"

ELEMENT_HEADER = struct.Struct("<HHI")
"""Group, element and value length, in implicit VR little endian."""


class CommandElement(IntEnum):
    """Element numbers in group 0000 (PS3.7, tables 9.3-1 and 9.3-2)."""

    GROUP_LENGTH = 0x0000
    AFFECTED_SOP_CLASS_UID = 0x0002
    COMMAND_FIELD = 0x0100
    MESSAGE_ID = 0x0110
    MESSAGE_ID_BEING_RESPONDED_TO = 0x0120
    COMMAND_DATA_SET_TYPE = 0x0800
    STATUS = 0x0900
    ERROR_COMMENT = 0x0902
    AFFECTED_SOP_INSTANCE_UID = 0x1000


@dataclass(frozen=True)
class _DimseRequest:
    context_id: int
    command: dict[int, bytes]
    """The encoded values by element number."""

    @property
    def class_uid(self) -> str:
        return self._decode_uid(CommandElement.AFFECTED_SOP_CLASS_UID)

    @property
    def instance_uid(self) -> str:
        return self._decode_uid(CommandElement.AFFECTED_SOP_INSTANCE_UID)

    def _decode_uid(self, element: CommandElement) -> str:
        return self.command.get(element, b"").decode("ascii", "replace").rstrip("\0 ")


class StorageProvider(DIMSEServiceProvider):
    """Handles C-STORE in the thread that reads the socket, and forwards other messages to pynetdicom.

    pynetdicom's own handling adds two polling intervals per image to switch threads, and spends a third of an
    image's time converting the request and response commands to data sets.
    """

    def __init__(
        self, association: Association, accepted_socket: AcceptedSocket, spool: InstanceSpool, handler: StoreHandler
    ) -> None:
        super().__init__(association)
        self._socket = accepted_socket
        self._spool = spool
        self._store_handler = handler
        self._command_buffer = bytearray()
        self._buffered_byte_count = 0
        self._active_store: _DimseRequest | None = None
        """The C-STORE request whose data set is being received."""

    def receive_primitive(self, primitive: P_DATA) -> None:
        for context_id, fragment in primitive.presentation_data_value_list:
            self.receive_fragment(context_id, fragment)

    def get_msg(self, block: bool = False) -> Any:
        if self.msg_queue.empty() and self._socket.wakeup_event.wait(MESSAGE_WAIT_SECONDS):
            self._socket.wakeup_event.clear()
        return super().get_msg(block)

    def receive_fragment(self, context_id: int, fragment: bytes | memoryview) -> None:
        is_command = fragment[0] & COMMAND_BIT
        is_last = fragment[0] & LAST_FRAGMENT_BIT
        payload = memoryview(fragment)[1:]
        if self._active_store and not is_command:
            self._spool.write(payload)
            if is_last:
                self._complete_store(self._active_store)
            return

        self._buffered_byte_count += len(payload)
        if self._active_store or self._buffered_byte_count > MAX_BUFFERED_MESSAGE_BYTES:
            self._socket.close()  # a command inside a data set, or an oversized message
        elif not is_command:
            self._forward_fragment(context_id, bytes(fragment))
        else:
            self._command_buffer += payload
            if is_last:
                encoded_command = bytes(self._command_buffer)
                self._command_buffer.clear()
                self._handle_command(context_id, encoded_command)

    def _handle_command(self, context_id: int, encoded_command: bytes) -> None:
        request = _DimseRequest(context_id, _decode_command(encoded_command))
        context = self.assoc._accepted_cx.get(context_id)  # `accepted_contexts` sorts them on every call
        if context is None:
            self._socket.close()
        elif request.command.get(CommandElement.COMMAND_FIELD) != C_STORE_RQ:
            self._forward_fragment(context_id, COMPLETE_COMMAND_HEADER + encoded_command)
        elif request.command.get(CommandElement.COMMAND_DATA_SET_TYPE) == NO_DATA_SET:
            self._complete_store(request)
        else:
            self._active_store = request
            transfer_syntax = context.transfer_syntax[0]
            self._spool.write(encode_file_header(request.class_uid or "0", request.instance_uid, transfer_syntax))

    def _forward_fragment(self, context_id: int, fragment: bytes) -> None:
        primitive = P_DATA()
        primitive.presentation_data_value_list.append((context_id, fragment))
        super().receive_primitive(primitive)
        if not self.message:  # pynetdicom has queued the complete message
            self._buffered_byte_count = 0
            self._socket.wake_association()

    def _complete_store(self, request: _DimseRequest) -> None:
        """Commit the instance, and send the C-STORE response."""
        self._active_store = None
        self._buffered_byte_count = 0
        rejection = self._store_handler(self._spool.finish_instance(request.class_uid, request.instance_uid))
        fragment = COMPLETE_COMMAND_HEADER + _encode_store_response(request.command, rejection)
        self._socket.send(encode_data_pdu(request.context_id, fragment))
        with contextlib.suppress(OSError):  # the error recurs for the next instance, which is then rejected
            self._spool.open_temporary_file()


def _decode_command(encoded_command: bytes) -> dict[int, bytes]:
    values = {}
    offset = 0
    while offset + ELEMENT_HEADER.size <= len(encoded_command):
        _, element, length = ELEMENT_HEADER.unpack_from(encoded_command, offset)
        offset += ELEMENT_HEADER.size
        values[element] = encoded_command[offset : offset + length]
        offset += length
    return values


def _encode_store_response(request_command: dict[int, bytes], rejection: StoreRejectedError | None) -> bytes:
    values = {
        CommandElement.COMMAND_FIELD: C_STORE_RSP,
        CommandElement.MESSAGE_ID_BEING_RESPONDED_TO: request_command.get(CommandElement.MESSAGE_ID, bytes(2)),
        CommandElement.COMMAND_DATA_SET_TYPE: NO_DATA_SET,
        CommandElement.STATUS: struct.pack("<H", rejection.status if rejection else STATUS_SUCCESS),
    }
    for element in (CommandElement.AFFECTED_SOP_CLASS_UID, CommandElement.AFFECTED_SOP_INSTANCE_UID):
        if element in request_command:
            values[element] = request_command[element]
    if rejection:
        values[CommandElement.ERROR_COMMENT] = rejection.error_comment.ljust(MAX_ERROR_COMMENT_LENGTH).encode()
    body = b"".join(_encode_element(element, value) for element, value in sorted(values.items()))
    return _encode_element(CommandElement.GROUP_LENGTH, struct.pack("<I", len(body))) + body


def _encode_element(element: CommandElement, value: bytes) -> bytes:
    return ELEMENT_HEADER.pack(0, element, len(value)) + value
