"""Runs pynetdicom associations on connections that the node has accepted itself."""

import contextlib
import socket
from typing import NamedTuple

from pynetdicom import AE, _config, evt
from pynetdicom.association import Association
from pynetdicom.transport import AddressInformation

from dicom_node.pynetdicom_adapter import MAX_PDU_BYTES
from dicom_node.pynetdicom_adapter.accepted_socket import AcceptedSocket
from dicom_node.pynetdicom_adapter.socket_reader import SocketReader
from dicom_node.pynetdicom_adapter.storage_provider import StorageProvider, StoreHandler
from dicom_node.pynetdicom_adapter.upper_layer import StreamingUpperLayer
from dicom_node.storage.instance_spool import InstanceSpool

_config.LOG_HANDLER_LEVEL = "none"  # the default handlers format every message, even if it is not logged


class RejectionCode(NamedTuple):
    """The fields of an A-ASSOCIATE-RJ PDU (PS3.8, table 9-21)."""

    result: int
    source: int
    reason: int


CALLING_AE_TITLE_NOT_RECOGNIZED = RejectionCode(result=1, source=1, reason=3)
LOCAL_LIMIT_EXCEEDED = RejectionCode(result=2, source=3, reason=2)
"""A transient rejection."""


class IncomingAssociation:
    """An association that streams instances to `spool`. Bind event handlers to `association` before `run`."""

    def __init__(self, ae: AE, reader: SocketReader, spool: InstanceSpool, store_handler: StoreHandler) -> None:
        connection = reader.connection
        self.association = Association(ae, "acceptor")
        self._connection = connection
        upper_layer = StreamingUpperLayer(self.association)
        self.association.dul = upper_layer  # before the socket is created, which queues an event there
        accepted_socket = AcceptedSocket(self.association, reader)
        self.association.set_socket(accepted_socket)
        storage_provider = StorageProvider(self.association, accepted_socket, spool, store_handler)
        upper_layer.fragment_handler = storage_provider.receive_fragment
        self.association.dimse = storage_provider
        self.association.bind(evt.EVT_FSM_TRANSITION, lambda _: accepted_socket.wake_association())
        self.association.acceptor.ae_title = ae.ae_title
        self.association.acceptor.maximum_length = MAX_PDU_BYTES
        self.association.acceptor.address_info = AddressInformation.from_tuple(connection.getsockname())
        self.association.requestor.address_info = AddressInformation.from_tuple(connection.getpeername())

    def run(self) -> None:
        """Serve the association in the calling thread until it ends."""
        try:
            self.association.run()
        finally:
            shutdown_socket(self._connection)
            self.association.kill()

    def reject(self, code: RejectionCode) -> None:
        """Reject the association. Call this only from an EVT_REQUESTED handler."""
        self.association.acse.send_reject(*code)
        self.association.kill()


def shutdown_socket(connection: socket.socket) -> None:
    """Shut down the TCP connection from any thread, without touching TLS state that another thread may be using."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
