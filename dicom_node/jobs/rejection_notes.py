"""Acts on received IOCM rejection notes: the listed images are dropped, and results that used them are withdrawn."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import structlog
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from dicom_node.settings.routing import Route
from dicom_node.storage.instance_headers import InstanceHeader
from dicom_node.storage.store import Store, compute_study_key
from dicom_node.storage.tables import (
    RUN_IS_OPEN,
    AuditAction,
    Delivery,
    Instance,
    ReceivedKeyObject,
    RejectedInstance,
    RejectionReason,
    Run,
    Study,
    StudyState,
)
from dicom_node.storage.withdrawal import invalidate_analysis
from processing.core.filenames import REPORT_FILENAME
from processing.dicom.attributes import Attributes, read_attributes
from processing.dicom.transfer_syntaxes import SUPPORTED_SOP_CLASSES
from processing.pipeline.results import PRODUCT_NAME

log = structlog.get_logger()

REASON_BY_TITLE_CODE = {
    "113001": RejectionReason.QUALITY,
    "113037": RejectionReason.PATIENT_SAFETY,
    "113038": RejectionReason.WORKLIST_ENTRY,
}
"""113039, Data Retention Policy Expired, is omitted: those images are still valid as a prior."""
MIN_SERIES_IMAGE_COUNT = 10
"""If a study has expired, fewer images than this that are rejected for quality are assumed to have been unused."""
REJECTED_IMAGES_REASON = "a rejection note has withdrawn its images"
KEY_OBJECTS_QUERY = select(ReceivedKeyObject)


@dataclass(frozen=True)
class RejectionNote:
    reason: RejectionReason
    study_uid: str
    image_uids: frozenset[str]
    other_uids: frozenset[str]


def process_rejection_notes(store: Store) -> None:
    """Record what each received note rejects. The next screening of the study drops the images."""
    with store.open_read_session() as session:
        key_objects = session.scalars(KEY_OBJECTS_QUERY).all()
    for key_object in key_objects:
        notes = _read_notes(store.get_study_directory(key_object.study_key) / key_object.file)
        with store.open_transaction() as session:
            for note in notes:
                if study := session.get(Study, compute_study_key(note.study_uid), with_for_update=True):
                    _apply_note(store, session, study, note, key_object.sender)
            session.execute(delete(ReceivedKeyObject).filter_by(study_key=key_object.study_key, file=key_object.file))


def drop_rejected_images(
    store: Store, session: Session, study: Study, images: Sequence[InstanceHeader]
) -> list[InstanceHeader]:
    """Remove the rejected `images` from the index, and return them. The caller deletes their files."""
    rejections = {row.uid: row for row in session.scalars(select(RejectedInstance).filter_by(study_key=study.key))}
    dropped_images = []
    analysed_series_uids = set()
    for image in images:
        rejection = rejections.get(image.uid)
        if not rejection:
            continue
        digest = image.identity.compute_digest(store.patient_hasher)
        if rejection.identity_digest not in (None, digest):
            continue
        if rejection.identity_digest is None and study.identity_digest in (None, digest):
            analysed_series_uids.add(image.series_uid)
        rejection.identity_digest = digest
        session.execute(delete(Instance).filter_by(study_key=study.key, file=image.path.name))
        dropped_images.append(image)
    if dropped_images:
        open_run = update(Run).filter_by(study_key=study.key).where(RUN_IS_OPEN)
        session.execute(open_run.values(withdrawal_reason=REJECTED_IMAGES_REASON))
    if analysed_series_uids and analysed_series_uids & _list_used_series(store, session, study):
        invalidate_analysis(store, session, study, REJECTED_IMAGES_REASON)
    return dropped_images


def withdraw_study(store: Store, session: Session, study: Study) -> None:
    """Take a study that has no valid image left off the worklist, and out of every comparison."""
    invalidate_analysis(store, session, study, REJECTED_IMAGES_REASON)
    study.close_case()
    study.route = Route.DISCARD
    study.detail = REJECTED_IMAGES_REASON


def _apply_note(store: Store, session: Session, study: Study, note: RejectionNote, sender: str) -> None:
    object_count = len(note.image_uids) + len(note.other_uids)
    store.add_audit_entry(session, AuditAction.REJECTED, study.key, sender, f"{object_count} objects: {note.reason}")
    log.info("rejection_note_received", study=study.key, objects=object_count, reason=note.reason)
    _mark_results_rejected(session, study, note.other_uids, sender)
    known_uids = set(session.scalars(select(RejectedInstance.uid).filter_by(study_key=study.key)))
    new_uids = note.image_uids - known_uids
    if not new_uids:
        return
    session.add_all(RejectedInstance(study_key=study.key, uid=uid, reason=note.reason) for uid in new_uids)
    if not study.expired:
        study.request_analysis("a rejection note has been received")
        study.last_arrival = store.get_time()  # replacement images may follow
    elif note.reason is not RejectionReason.QUALITY or len(new_uids) >= MIN_SERIES_IMAGE_COUNT:
        withdraw_study(store, session, study)
        study.state = StudyState.DECLINED


def _mark_results_rejected(session: Session, study: Study, uids: frozenset[str], sender: str) -> None:
    """Mark the node's objects in `uids` as rejected at `sender` or, if that is no destination, at all destinations."""
    deliveries = session.scalars(select(Delivery).filter_by(study_key=study.key)).all()
    sender_title = sender.rpartition("@")[0].upper()
    sender_deliveries = [delivery for delivery in deliveries if delivery.destination.upper() == sender_title]
    rejected_files = {
        (run.id, reference.file)
        for run in session.scalars(select(Run).filter_by(study_key=study.key))
        for reference in run.objects or ()
        if reference.instance_uid in uids
    }
    for delivery in sender_deliveries or deliveries:
        if (delivery.run_id, delivery.file) in rejected_files:
            delivery.is_rejected = True


def _list_used_series(store: Store, session: Session, study: Study) -> set[str]:
    """Return the Series Instance UIDs that any stored result of `study` is based on."""
    series_uids = set()
    for run_id in session.scalars(select(Run.id).filter_by(study_key=study.key)):
        report_path = store.get_result_directory(run_id) / REPORT_FILENAME
        if report_path.exists():
            report = json.loads(report_path.read_bytes())
            stacks = [*report["phases"].values(), *report.get("extras", {}).values(), *report.get("other_arterial", ())]
            series_uids |= {stack["series_uid"] for stack in stacks}
    return series_uids


def _read_notes(path: Path) -> list[RejectionNote]:
    """Return one note for each study that the document at `path` rejects objects of."""
    try:
        header, _ = read_attributes(path)
    except Exception as error:  # pydicom raises many exception types for a damaged file
        log.warning("key_object_unreadable", study=path.parent.name, cause=type(error).__name__)
        return []
    titles = _list_items(header, "ConceptNameCodeSequence")
    reason = REASON_BY_TITLE_CODE.get(titles[0].get_text("CodeValue")) if titles else None
    if not reason or header.get_text("Manufacturer") == PRODUCT_NAME:  # a router may send the node's own notes back
        return []
    return [_parse_evidence(item, reason) for item in _list_items(header, "CurrentRequestedProcedureEvidenceSequence")]


def _parse_evidence(study_item: Attributes, reason: RejectionReason) -> RejectionNote:
    class_by_uid = {
        reference.get_text("ReferencedSOPInstanceUID"): reference.get_text("ReferencedSOPClassUID")
        for series_item in _list_items(study_item, "ReferencedSeriesSequence")
        for reference in _list_items(series_item, "ReferencedSOPSequence")
    }
    image_uids = frozenset(uid for uid, class_uid in class_by_uid.items() if class_uid in SUPPORTED_SOP_CLASSES)
    return RejectionNote(
        reason, study_item.get_text("StudyInstanceUID"), image_uids, frozenset(class_by_uid) - image_uids
    )


def _list_items(parent: Attributes, keyword: str) -> list[Attributes]:
    return [parent.with_layers(item) for item in parent.get_items(keyword)]
