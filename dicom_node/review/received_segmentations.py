"""Classifies received DICOM SEG instances, and starts an analysis with those that are accepted."""

from collections.abc import Sequence

import structlog
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.storage.run_requests import build_correction_request
from dicom_node.storage.runs import open_run
from dicom_node.storage.store import Store
from dicom_node.storage.tables import ACTIVE_STUDY_STATES, ReceivedSegmentation, Run, SegmentationState, Study
from dicom_node.workers.clients import AnalysisWorker
from dicom_node.workers.errors import TaskFailedError

log = structlog.get_logger()


def process_next_segmentation(store: Store, worker: AnalysisWorker) -> None:
    """Classify the oldest new SEG of an idle study, and analyse it if it derives from a SEG that the node issued."""
    next_segmentation = (
        select(ReceivedSegmentation)
        .filter_by(state=SegmentationState.NEW)
        .join(Study)
        .where(Study.state.not_in(ACTIVE_STUDY_STATES))
        .order_by(ReceivedSegmentation.arrived)
        .limit(1)
    )
    with store.open_read_session() as session:
        segmentation = session.scalars(next_segmentation).first()
        if not segmentation:
            return
        study_key = segmentation.study_key
        issued_runs = session.scalars(select(Run).where(Run.study_key == study_key, Run.objects.is_not(None))).all()

    state, description = _classify_segmentation(store, worker, segmentation, issued_runs)

    with store.open_transaction() as session:
        study = session.get_one(Study, study_key, with_for_update=True)
        segmentation = session.get(ReceivedSegmentation, (study_key, segmentation.file))
        # Either row may have changed during the classification.
        if not segmentation or segmentation.state is not SegmentationState.NEW or study.state in ACTIVE_STUDY_STATES:
            return
        segmentation.state = state
        segmentation.description = description
        if state is SegmentationState.TAKEN:
            request_segmentation_analysis(store, session, study, segmentation, requested_by="a derived SEG")
        log.info("mask_received", study=study.key, outcome=state)


def request_segmentation_analysis(
    store: Store,
    session: Session,
    study: Study,
    segmentation: ReceivedSegmentation,
    requested_by: str,
    *,
    is_foreign: bool = False,
) -> None:
    """Open a run that scores the masks of `segmentation`, keeping the study's phase overrides.

    `is_foreign` is True for a SEG of other software that a reader has accepted. Its result replaces the draft.
    """
    request = build_correction_request(
        study.corrections,
        mask_filename=segmentation.file,
        is_mask_foreign=is_foreign,
        requested_by=requested_by,
        replaces_draft=is_foreign,
    )
    open_run(store, session, study, request)


def _classify_segmentation(
    store: Store, worker: AnalysisWorker, segmentation: ReceivedSegmentation, issued_runs: Sequence[Run]
) -> tuple[SegmentationState, str]:
    """Return the next state of `segmentation`, and the description that the review page shows."""
    issued_uids = {reference.instance_uid for run in issued_runs for reference in run.objects or ()}
    if segmentation.uid in issued_uids:
        return SegmentationState.OWN, ""
    path = store.get_study_directory(segmentation.study_key) / segmentation.file
    issued_paths = [seg_path for run in issued_runs for seg_path in store.get_result_directory(run.id).glob("seg.dcm")]
    try:
        info = worker.inspect_segmentation(path, issued_paths)
    except TaskFailedError as error:
        return SegmentationState.REFUSED, f"the SEG cannot be read: {error}"
    return SegmentationState.TAKEN if info.is_derived else SegmentationState.OFFERED, info.description
