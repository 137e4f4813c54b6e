"""The DICOM server: the listening socket, access control and connection limits."""

import socket
import socketserver
import sys
import threading
from pathlib import Path
from typing import Any

import structlog
from pydicom import Dataset

from dicom_node import metrics
from dicom_node.error_messages import describe_exception
from dicom_node.pynetdicom_adapter.acceptor import CALLING_AE_TITLE_NOT_RECOGNIZED, LOCAL_LIMIT_EXCEEDED, RejectionCode
from dicom_node.receiving.connection_handler import HandlerConfig
from dicom_node.receiving.connection_limits import ConnectionLimiter
from dicom_node.receiving.receiver_pool import ReceiverPool
from dicom_node.sending.storage_commitment import apply_commitment_report
from dicom_node.settings.schema import Settings
from dicom_node.storage.data_directory import DataDirectory
from dicom_node.storage.ingestion import InstanceWriter
from dicom_node.storage.instance_index import InstanceIndex
from dicom_node.storage.instance_spool import SizeLimits, SpooledInstance
from dicom_node.storage.store import Store
from dicom_node.storage.store_rejection import StoreRejectedError
from processing.core.errors import InputError
from processing.dicom.character_sets import sanitize_text
from processing.dicom.transfer_syntaxes import find_undecodable_syntaxes

log = structlog.get_logger()

ASSOCIATION_REQUEST_TIMEOUT_SECONDS = 10
SHUTDOWN_POLL_SECONDS = 0.1


class DicomServer(socketserver.ThreadingTCPServer):
    """Accepts connections from permitted addresses, and passes them to the receiver processes.

    This replaces pynetdicom's server so that idle connections cannot occupy the association slots.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, settings: Settings, store: Store) -> None:
        if undecodable_syntaxes := find_undecodable_syntaxes():
            raise InputError(f"no decoder is installed for {undecodable_syntaxes[0].name}; reinstall lirads-node")
        self.settings = settings
        self.index = InstanceIndex(store)
        self.limiter = ConnectionLimiter(settings.max_associations)
        self._pool = ReceiverPool(_build_handler_config(settings, store), settings.receiver_processes)

        host = settings.listen_host
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, settings.port), socketserver.BaseRequestHandler)
        except OSError as error:
            raise InputError(f"cannot listen for DICOM on {host}:{settings.port}: {error.strerror}") from error
        self.port: int = self.socket.getsockname()[1]
        metrics.OPEN_ASSOCIATIONS.set_function(self.limiter.count_associations)
        self._pool.start()
        threading.Thread(target=self.serve_forever, args=(SHUTDOWN_POLL_SECONDS,), daemon=True).start()

    def stop(self) -> None:
        """Close the port and all connections. Senders retain the instances that were not acknowledged."""
        self.shutdown()
        self.server_close()
        self.limiter.disconnect_all()
        self._pool.stop()

    def finish_request(self, request: Any, client_address: Any) -> None:
        address = client_address[0].removeprefix("::ffff:")
        senders = self.settings.senders
        allowed_titles = {sender.ae_title.upper() for sender in senders if sender.matches_address(address)}
        if senders and not allowed_titles:
            _log_rejection(address, "the address is not listed in senders")
            return
        writer = InstanceWriter(self.index, self.settings, address)
        with self.limiter.track_connection(request):
            try:
                self._pool.serve_connection(request, _ServerSession(self, request, writer, allowed_titles))
            finally:
                writer.discard_instance()  # the receiver process may have been killed

    def handle_error(self, request: Any, client_address: Any) -> None:
        if error := sys.exception():
            _log_failure(describe_exception(error))


class _ServerSession:
    """Implements `ConnectionSession`."""

    def __init__(
        self, server: DicomServer, connection: socket.socket, writer: InstanceWriter, allowed_titles: set[str]
    ) -> None:
        self._settings = server.settings
        self._limiter = server.limiter
        self._connection = connection
        self._writer = writer
        self._allowed_titles = allowed_titles

    def get_spool_path(self) -> Path:
        return self._writer.path

    def admit_association(self, calling_title: str) -> RejectionCode | None:
        self._writer.sender = f"{sanitize_text(calling_title)}@{self._writer.sender}"
        if self._settings.senders and calling_title.upper() not in self._allowed_titles:
            self.log_rejection("the AE title is not listed in senders for this address")
            return CALLING_AE_TITLE_NOT_RECOGNIZED
        if not self._limiter.acquire_association_slot(self._connection):
            self.log_rejection(f"max_associations ({self._settings.max_associations}) is reached; it may retry")
            return LOCAL_LIMIT_EXCEEDED
        return None

    def store_instance(self, instance: SpooledInstance) -> StoreRejectedError | None:
        return self._writer.store_instance(instance)

    def store_commitment_report(self, report: Dataset) -> None:
        apply_commitment_report(report, self._writer.store)

    def record_activity(self) -> None:
        self._limiter.record_activity(self._connection)

    def log_rejection(self, reason: str) -> None:
        _log_rejection(self._writer.sender, reason)

    def log_failure(self, cause: str) -> None:
        _log_failure(cause)


def _build_handler_config(settings: Settings, store: Store) -> HandlerConfig:
    return HandlerConfig(
        ae_title=settings.ae_title,
        tls=settings.tls if settings.tls.is_required_for_senders else None,
        request_timeout_seconds=ASSOCIATION_REQUEST_TIMEOUT_SECONDS,
        idle_seconds=settings.idle_seconds,
        directory=DataDirectory(store.data_directory),
        limits=SizeLimits(settings.max_object_mb, settings.min_free_gb),
    )


def _log_rejection(sender: str, reason: str) -> None:
    metrics.CONNECTIONS_REJECTED.inc()
    log.warning("sender_refused", sender=sender, reason=reason)


def _log_failure(cause: str) -> None:
    log.error("connection_failed", cause=cause)
