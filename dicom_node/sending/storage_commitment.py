"""The Storage Commitment Push Model as SCU: a PACS confirms that it will retain the objects that it accepted."""

import threading

import structlog
from pydicom import Dataset
from pydicom.uid import generate_uid
from pynetdicom import evt
from pynetdicom.events import Event
from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session

from dicom_node.pynetdicom_adapter.requestor import is_event_report_response
from dicom_node.sending.association import (
    STORAGE_COMMITMENT_SOP_CLASS,
    VERIFICATION_SOP_CLASS,
    PeerUnavailableError,
    build_uncompressed_contexts,
    format_status,
    get_accepted_sop_classes,
    open_association,
)
from dicom_node.sending.backoff import compute_backoff_seconds
from dicom_node.sending.rejection_notes import build_sop_item
from dicom_node.settings.peers import DicomDestination
from dicom_node.settings.schema import Settings
from dicom_node.storage.store import Store
from dicom_node.storage.store_rejection import STATUS_SUCCESS
from dicom_node.storage.tables import AuditAction, Delivery, DeliveryState, Run
from sr_templates.revision import InstanceReference

log = structlog.get_logger()

STORAGE_COMMITMENT_INSTANCE_UID = "1.2.840.10008.1.20.1.1"
REQUEST_COMMITMENT_ACTION_TYPE = 1
BATCH_SIZE = 500
REPORT_TIMEOUT_SECONDS = 60
"""The time until the first repeated request. It doubles with each request."""
MAX_REPORT_TIMEOUT_SECONDS = 86400
"""Some archives commit only overnight."""
MAX_FAILURES = 8
"""The retries before the last failure span about two hours."""
PERMANENT_FAILURE_REASONS: dict[int | None, str] = {
    0x0119: "the archive holds its UID under another SOP class",
    0x0122: "the archive does not commit this SOP class",
}
LINGER_SECONDS = 1
"""How long the association stays open after a request. A PACS may report on it, or open a new one."""
UNCOMMITTED_DELIVERIES_QUERY = (
    select(Delivery)
    .filter_by(state=DeliveryState.UNCOMMITTED, destination=bindparam("destination_name"))
    .where(Delivery.next_attempt <= bindparam("now"))
    .limit(BATCH_SIZE)
)


def request_commitment(store: Store, settings: Settings, destination: DicomDestination) -> None:
    """Request commitment for the due uncommitted deliveries, or complete them if `commitment` has been disabled."""
    parameters = {"destination_name": destination.name, "now": store.get_time()}
    with store.open_read_session() as session:  # avoids the write lock when nothing is due
        if not session.scalar(UNCOMMITTED_DELIVERIES_QUERY, parameters):
            return
    request = Dataset()
    request.TransactionUID = generate_uid()
    request.ReferencedSOPSequence = []
    # The Transaction UID is stored before the request is sent, because the report can precede the response.
    with store.open_transaction() as session:
        for delivery in session.scalars(UNCOMMITTED_DELIVERIES_QUERY.with_for_update(), parameters):
            reference = _find_reference(session, delivery)
            if destination.commitment and reference:
                request.ReferencedSOPSequence.append(build_sop_item(reference))
                _mark_requested(delivery, request.TransactionUID, store.get_time())
            else:
                _mark_delivered(delivery)
    if not request.ReferencedSOPSequence:
        return
    try:
        _send_request(request, store, settings, destination)
    except PeerUnavailableError as error:
        log.warning("commitment_failed", destination=str(destination), cause=str(error))
        with store.open_transaction() as session:
            session.execute(
                update(Delivery)
                .filter_by(state=DeliveryState.UNCOMMITTED, transaction_uid=request.TransactionUID)
                .values(error=str(error))
            )


def handle_commitment_report(event: Event, store: Store) -> tuple[int, None]:
    apply_commitment_report(event.event_information, store)
    return STATUS_SUCCESS, None


def apply_commitment_report(report: Dataset, store: Store) -> None:
    """Complete the committed deliveries of an N-EVENT-REPORT, and record the failed ones.

    The Transaction UID authenticates the report, because only the destination has received it.
    """
    committed_uids = {item.get("ReferencedSOPInstanceUID") for item in report.get("ReferencedSOPSequence", ())}
    failure_reasons = {
        item.get("ReferencedSOPInstanceUID"): item.get("FailureReason") for item in report.get("FailedSOPSequence", ())
    }
    query = select(Delivery).filter_by(state=DeliveryState.UNCOMMITTED, transaction_uid=str(report.TransactionUID))
    with store.open_transaction() as session:
        for delivery in session.scalars(query.with_for_update()):
            reference = _find_reference(session, delivery)
            if not reference:
                continue
            delivery_log = log.bind(destination=delivery.destination, object=delivery.relative_path)
            if reference.instance_uid in failure_reasons:
                _mark_failed(delivery, failure_reasons[reference.instance_uid], store.get_time())
                delivery_log.warning("commitment_failed", cause=delivery.error)
            elif reference.instance_uid in committed_uids:
                _mark_delivered(delivery)
                store.add_audit_entry(
                    session, AuditAction.COMMITTED, delivery.study_key, delivery.destination, delivery.relative_path
                )
                delivery_log.info("committed")


def _mark_requested(delivery: Delivery, transaction_uid: str, now: float) -> None:
    if delivery.transaction_uid:
        delivery.attempts += 1
        delivery.error = "no commitment report was received; check that senders includes the destination"
    else:
        delivery.attempts = 1
        delivery.error = None
    delivery.transaction_uid = transaction_uid
    delivery.next_attempt = now + compute_backoff_seconds(
        delivery.attempts, initial_seconds=REPORT_TIMEOUT_SECONDS, max_seconds=MAX_REPORT_TIMEOUT_SECONDS
    )


def _mark_delivered(delivery: Delivery) -> None:
    delivery.state = DeliveryState.DELIVERED
    delivery.error = None


def _mark_failed(delivery: Delivery, reason: int | None, now: float) -> None:
    """Queue the object to be sent again, unless `reason` is permanent or it has failed MAX_FAILURES times."""
    delivery.commitment_failures += 1
    delivery.error = "the commitment report lists the object as failed"
    if reason is not None:
        delivery.error += f" (reason 0x{reason:04X})"
    if reason in PERMANENT_FAILURE_REASONS or delivery.commitment_failures >= MAX_FAILURES:
        description = PERMANENT_FAILURE_REASONS.get(reason, f"it has done so {MAX_FAILURES} times")
        delivery.error += f": {description}; correct it there or set commitment = false, then `resend` the study"
        delivery.state = DeliveryState.REFUSED
        delivery.is_retry_stopped = True
        return
    delivery.state = DeliveryState.PENDING
    delivery.next_attempt = now + compute_backoff_seconds(
        delivery.commitment_failures, initial_seconds=REPORT_TIMEOUT_SECONDS, max_seconds=MAX_REPORT_TIMEOUT_SECONDS
    )


def _find_reference(session: Session, delivery: Delivery) -> InstanceReference | None:
    """Return None for a rejection note, which is not committed."""
    references = session.get_one(Run, delivery.run_id).objects or ()
    return next((reference for reference in references if reference.file == delivery.file), None)


def _send_request(request: Dataset, store: Store, settings: Settings, destination: DicomDestination) -> None:
    report_acknowledged = threading.Event()

    def detect_acknowledgement(event: Event) -> None:
        if is_event_report_response(event):
            report_acknowledged.set()

    handlers = [
        (evt.EVT_N_EVENT_REPORT, handle_commitment_report, [store]),
        (evt.EVT_DIMSE_SENT, detect_acknowledgement),
    ]
    contexts = build_uncompressed_contexts([VERIFICATION_SOP_CLASS, STORAGE_COMMITMENT_SOP_CLASS])
    with open_association(destination, settings, contexts, handlers) as association:
        if STORAGE_COMMITMENT_SOP_CLASS not in get_accepted_sop_classes(association):
            raise PeerUnavailableError("the peer does not support storage commitment; set commitment = false")
        response, _ = association.send_n_action(
            request, REQUEST_COMMITMENT_ACTION_TYPE, STORAGE_COMMITMENT_SOP_CLASS, STORAGE_COMMITMENT_INSTANCE_UID
        )
        status = response.get("Status")
        if status != STATUS_SUCCESS:
            raise PeerUnavailableError(f"the commitment request ended with {format_status(status)}")
        report_acknowledged.wait(LINGER_SECONDS)
