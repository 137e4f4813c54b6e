"""Sends the due deliveries of one destination, and retries each object until it is accepted or finally refused."""

import contextlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import structlog
from sqlalchemy import Select, bindparam, exists, or_, select, update
from sqlalchemy.orm import Session, aliased

from dicom_node import metrics
from dicom_node.sending.association import PeerUnavailableError
from dicom_node.sending.backoff import compute_backoff_seconds
from dicom_node.sending.errors import DeliveryFailure, FailureKind
from dicom_node.sending.rejection_notes import ReplacedObject, list_replaced_objects, write_adapted_note
from dicom_node.sending.storage_commitment import request_commitment
from dicom_node.sending.transports import send_files
from dicom_node.settings.peers import Destination, DicomDestination, ObjectKind
from dicom_node.settings.schema import Settings
from dicom_node.storage.result_files import is_object_intact
from dicom_node.storage.store import Store
from dicom_node.storage.tables import UNSENT_STATES, AuditAction, Delivery, DeliveryState

log = structlog.get_logger()

BATCH_SIZE = 50
MAX_BATCH_SECONDS = 120
"""Bounds one call, so that a slow destination is not mistaken for a stalled dispatcher."""
REJECTED_BACKOFF_FACTOR = 30
"""Multiplies `max_pause_seconds` after a rejection, which only an operator can fix."""
DAMAGED_FILE_FAILURE = DeliveryFailure(
    "the result file is missing or corrupt",
    FailureKind.REJECTED,
    "restore it from a backup, or `retry` the study for a new version",
)


@dataclass(frozen=True)
class _Transfer:
    delivery: Delivery
    path: Path
    replaced_objects: Sequence[ReplacedObject] = ()
    """The objects that the file lists, if it is a rejection note."""


@dataclass
class DeliveryDispatcher:
    store: Store
    settings: Settings
    destination: Destination
    next_connection_at: float = 0
    """Limits an unreachable destination to one connection attempt per retry delay. By `Store.get_monotonic_time`."""

    def dispatch_due_deliveries(self) -> None:
        if self.store.get_monotonic_time() < self.next_connection_at:
            return
        if deliveries := self._find_due_deliveries():
            with contextlib.ExitStack() as stack:
                self._send_batch(self._prepare_batch(deliveries, stack))
        if isinstance(self.destination, DicomDestination):
            request_commitment(self.store, self.settings, self.destination)

    def _find_due_deliveries(self) -> Sequence[Delivery]:
        with self.store.open_read_session() as session:
            return session.scalars(self._due_deliveries_query, {"now": self.store.get_time()}).all()

    @cached_property
    def _due_deliveries_query(self) -> Select[Delivery]:
        # A rejection note is sent after the objects that replace the rejected ones, so the PACS always has a result.
        replacement = aliased(Delivery)
        has_pending_replacement = exists().where(
            replacement.study_key == Delivery.study_key,
            replacement.destination == self.destination.name,
            replacement.kind != ObjectKind.REJECTION,
            replacement.state == DeliveryState.PENDING,
        )
        return (
            select(Delivery)
            .where(
                Delivery.state.in_(UNSENT_STATES),
                Delivery.destination == self.destination.name,
                Delivery.next_attempt <= bindparam("now"),
                ~Delivery.is_retry_stopped,
                or_(Delivery.kind != ObjectKind.REJECTION, ~has_pending_replacement),
            )
            .order_by(Delivery.next_attempt, Delivery.run_id, Delivery.file)
            .limit(BATCH_SIZE)
        )

    def _prepare_batch(self, deliveries: Sequence[Delivery], stack: contextlib.ExitStack) -> list[_Transfer]:
        """Return the deliveries that can be sent, and record the outcome of the others. `stack` owns adapted notes."""
        batch: list[_Transfer] = []
        for delivery in deliveries:
            path = self.store.get_result_directory(delivery.run_id) / delivery.file
            if delivery.kind not in self.destination.object_kinds:
                self._cancel_delivery(delivery, "the destination's settings exclude it")
            elif not is_object_intact(path):
                self._record_failure(delivery, DAMAGED_FILE_FAILURE)
            elif delivery.kind is not ObjectKind.REJECTION:
                batch.append(_Transfer(delivery, path))
            elif not any(transfer.replaced_objects for transfer in batch):  # two notes could list the same object
                batch += self._prepare_note(delivery, path, stack)
        return batch

    def _prepare_note(self, delivery: Delivery, path: Path, stack: contextlib.ExitStack) -> list[_Transfer]:
        with self.store.open_read_session() as session:
            replaced_objects = list_replaced_objects(session, delivery)
        if not replaced_objects:
            self._cancel_delivery(delivery, "the destination holds no replaced object")
            return []
        directory = stack.enter_context(tempfile.TemporaryDirectory(dir=self.store.scratch_directory))
        adapted_path = Path(directory, path.name)
        write_adapted_note(path, replaced_objects, adapted_path)
        return [_Transfer(delivery, adapted_path, replaced_objects)]

    def _send_batch(self, batch: Sequence[_Transfer]) -> None:
        if not batch:
            return
        unsent_transfers = list(batch)
        paths = [transfer.path for transfer in batch]
        deadline = self.store.get_monotonic_time() + MAX_BATCH_SECONDS
        try:
            with contextlib.closing(send_files(paths, self.destination, self.settings)) as outcomes:
                for failure in outcomes:
                    transfer = unsent_transfers.pop(0)
                    if failure:
                        self._record_failure(transfer.delivery, failure)
                    else:
                        self._record_success(transfer)
                    is_next_cancelled = unsent_transfers and not self._is_unsent(unsent_transfers[0].delivery)
                    if is_next_cancelled or self.store.get_monotonic_time() > deadline:
                        break
        except PeerUnavailableError as error:
            self._record_connection_failure([transfer.delivery for transfer in unsent_transfers], str(error))

    def _is_unsent(self, delivery: Delivery) -> bool:
        with self.store.open_read_session() as session:
            row = session.get(Delivery, _get_primary_key(delivery))
            return row is not None and row.state in UNSENT_STATES

    def _record_success(self, transfer: _Transfer) -> None:
        delivery = transfer.delivery
        # An archive may hide a rejection note as well as the objects that it lists.
        needs_commitment = (
            isinstance(self.destination, DicomDestination)
            and self.destination.commitment
            and delivery.kind is not ObjectKind.REJECTION
        )
        with self.store.open_transaction() as session:
            party = str(self.destination)
            self.store.add_audit_entry(session, AuditAction.SENT, delivery.study_key, party, delivery.relative_path)
            if row := session.get(Delivery, _get_primary_key(delivery), with_for_update=True):
                row.was_sent = True
                if row.state in UNSENT_STATES:  # otherwise it was cancelled during the attempt
                    row.state = DeliveryState.UNCOMMITTED if needs_commitment else DeliveryState.DELIVERED
                    row.attempts += 1
                    row.error = None
                    row.transaction_uid = None
                    row.next_attempt = self.store.get_time()
            _mark_replaced_objects(session, transfer)
        log.info("delivered", run=delivery.run_id, object=delivery.file, destination=str(self.destination))

    def _record_failure(self, delivery: Delivery, failure: DeliveryFailure) -> None:
        self._store_failure(delivery, failure)
        metrics.DELIVERY_FAILURES.labels(self.destination.name).inc()
        log_event = log.warning if failure.kind is FailureKind.TRANSIENT else log.error
        log_event(
            "delivery_failed",
            cause=str(failure),
            run=delivery.run_id,
            object=delivery.file,
            destination=str(self.destination),
        )

    def _record_connection_failure(self, deliveries: Sequence[Delivery], cause: str) -> None:
        log.warning("destination_unreachable", destination=str(self.destination), cause=cause)
        metrics.DELIVERY_FAILURES.labels(self.destination.name).inc()
        attempt_count = min((delivery.attempts for delivery in deliveries), default=0) + 1
        delay_seconds = self._compute_retry_delay(attempt_count, is_rejected=False)
        self.next_connection_at = self.store.get_monotonic_time() + delay_seconds
        for delivery in deliveries:
            self._store_failure(delivery, DeliveryFailure(cause, remedy=None))

    def _store_failure(self, delivery: Delivery, failure: DeliveryFailure) -> None:
        is_rejected = failure.kind is not FailureKind.TRANSIENT
        with self.store.open_transaction() as session:
            if row := _lock_unsent_delivery(session, delivery):
                is_first_rejection = is_rejected and row.state is not DeliveryState.REFUSED
                row.attempts = 1 if is_first_rejection else row.attempts + 1
                row.state = DeliveryState.REFUSED if is_rejected else DeliveryState.PENDING
                row.is_retry_stopped = failure.kind is FailureKind.FINAL
                row.error = str(failure)
                row.transaction_uid = None
                delay_seconds = self._compute_retry_delay(row.attempts, is_rejected=is_rejected)
                row.next_attempt = self.store.get_time() + delay_seconds

    def _cancel_delivery(self, delivery: Delivery, reason: str) -> None:
        with self.store.open_transaction() as session:
            if row := _lock_unsent_delivery(session, delivery):
                row.state = DeliveryState.CANCELLED
                row.error = reason

    def _compute_retry_delay(self, attempt_count: int, *, is_rejected: bool) -> float:
        """Return the delay in seconds. Its cap is REJECTED_BACKOFF_FACTOR times higher if `is_rejected`."""
        max_seconds = self.destination.max_pause_seconds * (REJECTED_BACKOFF_FACTOR if is_rejected else 1)
        return compute_backoff_seconds(attempt_count, initial_seconds=1, max_seconds=max_seconds)


def _get_primary_key(delivery: Delivery) -> tuple[str, str, str]:
    return delivery.run_id, delivery.destination, delivery.file


def _lock_unsent_delivery(session: Session, delivery: Delivery) -> Delivery | None:
    """Return None if the delivery was cancelled, or its study deleted, during the attempt."""
    row = session.get(Delivery, _get_primary_key(delivery), with_for_update=True)
    return row if row and row.state in UNSENT_STATES else None


def _mark_replaced_objects(session: Session, transfer: _Transfer) -> None:
    """Record which earlier objects the destination no longer shows, now that it has accepted `transfer`."""
    delivery = transfer.delivery
    mark_rejected = (
        update(Delivery)
        .filter_by(study_key=delivery.study_key, destination=delivery.destination)
        .values(is_rejected=True)
    )
    for replaced in transfer.replaced_objects:
        session.execute(mark_rejected.filter_by(run_id=replaced.run_id, file=replaced.reference.file))
    if delivery.kind is ObjectKind.FHIR:  # every version has the same resource IDs
        session.execute(mark_rejected.where(Delivery.run_id != delivery.run_id))
