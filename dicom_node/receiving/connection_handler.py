"""Serves one DICOM connection: TLS, presentation context negotiation, and spooling of its instances.

Receiver processes import this module, so it must import neither the database nor the settings schema.
"""

import functools
import socket
import ssl
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom import AE, AllStoragePresentationContexts, build_context, evt
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification  # type: ignore[attr-defined]

from dicom_node.error_messages import describe_exception
from dicom_node.pynetdicom_adapter.accepted_socket import wait_for_association_request
from dicom_node.pynetdicom_adapter.acceptor import IncomingAssociation, RejectionCode
from dicom_node.pynetdicom_adapter.socket_reader import SocketReader
from dicom_node.storage.data_directory import DataDirectory
from dicom_node.storage.instance_spool import InstanceSpool, SizeLimits, SpooledInstance
from dicom_node.storage.store_rejection import STATUS_SUCCESS, StoreRejectedError
from processing.dicom.transfer_syntaxes import TRANSFER_SYNTAXES, ULTRASOUND_CLASSES, VIDEO_SYNTAXES

if TYPE_CHECKING:
    from dicom_node.settings.tls import TlsSettings

STORAGE_SOP_CLASSES = {context.abstract_syntax for context in AllStoragePresentationContexts}
ACTIVITY_REPORT_INTERVAL_SECONDS = 1
MAX_CACHED_CONTEXTS = 512


@dataclass(frozen=True)
class HandlerConfig:
    ae_title: str
    tls: TlsSettings | None
    request_timeout_seconds: float
    idle_seconds: float
    directory: DataDirectory
    limits: SizeLimits


class ConnectionSession(Protocol):
    """Everything about a connection that involves shared state. It always runs in the service process."""

    def get_spool_path(self) -> Path: ...

    def admit_association(self, calling_title: str) -> RejectionCode | None: ...

    def store_instance(self, instance: SpooledInstance) -> StoreRejectedError | None: ...

    def store_commitment_report(self, report: Dataset) -> None: ...

    def record_activity(self) -> None: ...

    def log_rejection(self, reason: str) -> None: ...

    def log_failure(self, cause: str) -> None: ...


class ConnectionHandler:
    """Creates a pynetdicom association only after the peer has sent a complete request. It is thread-safe."""

    def __init__(self, config: HandlerConfig) -> None:
        self._config = config
        self._tls_context = config.tls.create_server_context() if config.tls else None
        self._ae = AE(config.ae_title)
        self._ae.maximum_associations = sys.maxsize  # `admit_association` enforces the limit
        self._ae.acse_timeout = config.request_timeout_seconds
        self._ae.network_timeout = config.idle_seconds

    def serve_connection(self, connection: socket.socket, session: ConnectionSession) -> None:
        """Serve `connection` in the calling thread until it ends, and close it."""
        try:
            with connection, self._wrap_connection(connection) as wrapped_connection:
                reader = SocketReader(wrapped_connection, _ActivityReporter(session).report_if_due)
                if _wait_for_request(reader, session):
                    wrapped_connection.settimeout(self._config.idle_seconds)
                    self._serve_association(reader, session)
        except OSError:  # the peer has disconnected or timed out
            pass
        except Exception as error:
            session.log_failure(describe_exception(error))

    def _wrap_connection(self, connection: socket.socket) -> socket.socket:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(self._config.request_timeout_seconds)
        if not self._tls_context:
            return connection
        return self._tls_context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)

    def _serve_association(self, reader: SocketReader, session: ConnectionSession) -> None:
        spool = InstanceSpool(self._config.directory, self._config.limits, session.get_spool_path())
        incoming = IncomingAssociation(self._ae, reader, spool, session.store_instance)
        incoming.association.bind(evt.EVT_REQUESTED, _negotiate_association, [incoming, session])
        incoming.association.bind(evt.EVT_N_EVENT_REPORT, _handle_event_report, [session])
        try:
            incoming.run()
        finally:
            spool.discard_instance()


class _ActivityReporter:
    """Limits the rate of `record_activity` calls, each of which may be a round trip to another process."""

    def __init__(self, session: ConnectionSession) -> None:
        self._session = session
        self._last_report_at = time.monotonic()

    def report_if_due(self, now: float) -> None:
        if now - self._last_report_at >= ACTIVITY_REPORT_INTERVAL_SECONDS:
            self._last_report_at = now
            self._session.record_activity()


def is_supported_sop_class(sop_class: UID) -> bool:
    """Accept private classes too, because some scanners abort a study at the first rejected object."""
    is_service_class = sop_class in (Verification, StorageCommitmentPushModel)
    return is_service_class or sop_class in STORAGE_SOP_CLASSES or sop_class.is_private


def _wait_for_request(reader: SocketReader, session: ConnectionSession) -> bool:
    """Complete the TLS handshake, if any. Return whether the peer has sent an A-ASSOCIATE-RQ."""
    try:
        if isinstance(reader.connection, ssl.SSLSocket):
            reader.connection.do_handshake()
        return wait_for_association_request(reader)
    except ssl.SSLEOFError:  # a port probe
        return False
    except ssl.SSLError as error:
        session.log_rejection(f"TLS failed: {error.reason}")
        return False


def _negotiate_association(event: Event, incoming: IncomingAssociation, session: ConnectionSession) -> None:
    """Reject the request, or set the supported contexts. If this raises, no context is accepted."""
    request = event.assoc.requestor.primitive
    assert request
    if rejection_code := session.admit_association(request.calling_ae_title.strip()):
        incoming.reject(rejection_code)
        return
    sop_classes = {context.abstract_syntax for context in request.presentation_context_definition_list}
    event.assoc.acceptor.supported_contexts = [
        _build_supported_context(sop_class)
        for sop_class in sop_classes
        if sop_class and is_supported_sop_class(sop_class)
    ]


def _handle_event_report(event: Event, session: ConnectionSession) -> tuple[int, None]:
    session.store_commitment_report(event.event_information)
    return STATUS_SUCCESS, None


@functools.lru_cache(MAX_CACHED_CONTEXTS)
def _build_supported_context(sop_class: UID) -> PresentationContext:
    """Associations share the result, which negotiation only reads."""
    video_syntaxes = VIDEO_SYNTAXES if sop_class in ULTRASOUND_CLASSES else ()
    context = build_context(sop_class, [*TRANSFER_SYNTAXES, *video_syntaxes])
    if sop_class == StorageCommitmentPushModel:
        # The requestor acts as the SCP to send its report. The node does not provide storage commitment.
        context.scu_role = False
        context.scp_role = True
    return context
