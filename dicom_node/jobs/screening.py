"""Screens a study's headers after every change: rejected images, identity and route. No pixel data is decoded."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass

import structlog
from sqlalchemy import bindparam, exists, or_, select
from sqlalchemy.orm import Session

from dicom_node.jobs.identity import update_identity
from dicom_node.jobs.rejection_notes import drop_rejected_images, process_rejection_notes, withdraw_study
from dicom_node.jobs.routing import build_routing_facts, compute_priority, decide_route
from dicom_node.settings.routing import Route
from dicom_node.settings.schema import Settings
from dicom_node.storage.disk_space import update_refusal_problem
from dicom_node.storage.exam_statistics import update_exam_statistics
from dicom_node.storage.instance_headers import InstanceHeader, find_main_scanner, read_image_headers
from dicom_node.storage.problems import set_problem
from dicom_node.storage.store import Store
from dicom_node.storage.tables import (
    ACTIVE_STUDY_STATES,
    AuditAction,
    ProblemKind,
    RejectedInstance,
    Study,
    StudyState,
)
from processing.core.phases import ULTRASOUND_MODALITY
from processing.dicom.study_loader import StudyFiles, find_studies

log = structlog.get_logger()

SCREENING_DELAY_SECONDS = 0.25
"""The time from the last instance to the screening and the completeness check, which overlap with `quiet_seconds`."""
MAX_SAMPLED_SERIES = 200
UNSCREENED_STUDIES_QUERY = (
    select(Study.key)
    .where(Study.state.in_(ACTIVE_STUDY_STATES), Study.screened_input_revision < Study.input_revision)
    .where(or_(Study.last_arrival <= bindparam("cutoff_time"), Study.screened_input_revision == 0))
    .order_by(Study.last_arrival)
)
"""Polled queries are constants, because building one takes longer than running it."""


@dataclass(frozen=True)
class StudyScreener:
    """Runs in the service process, so that a correction takes effect while the worker is busy."""

    store: Store
    settings: Settings

    def screen_due_studies(self) -> int:
        """Screen each study whose input has changed and then paused, and each new study. Return their number."""
        process_rejection_notes(self.store)
        cutoff_time = self.store.get_time() - min(SCREENING_DELAY_SECONDS, self.settings.quiet_seconds)
        with self.store.open_read_session() as session:
            study_keys = session.scalars(UNSCREENED_STUDIES_QUERY, {"cutoff_time": cutoff_time}).all()
        errors = []
        for study_key in study_keys:
            try:
                self.screen_study(study_key)
            except Exception as error:  # one study must not block the others
                errors.append(error)
        if errors:
            raise errors[0]
        return len(study_keys)

    def screen_study(self, study_key: str) -> None:
        """Screen the study, unless its current input has been screened."""
        with self.store.open_read_session() as session:
            unscreened = select(Study.input_revision).where(Study.screened_input_revision < Study.input_revision)
            input_revision = session.scalar(unscreened.filter_by(key=study_key))
        if input_revision is None:
            return
        images = read_image_headers(self.store.list_instance_paths(study_key))
        series_samples = _sample_series(images)
        with self.store.open_transaction() as session:
            study = session.get(Study, study_key, with_for_update=True)
            if not study or study.screened_input_revision >= input_revision:
                return
            dropped_images = set(drop_rejected_images(self.store, session, study, images))
            valid_images = [image for image in images if image not in dropped_images]
            if valid_images:
                update_identity(self.store, session, study, [image.identity for image in valid_images])
                study.scanner = find_main_scanner(valid_images)
                self._route_study(session, study, series_samples)
            elif session.scalar(select(exists().where(RejectedInstance.study_key == study_key))):
                set_problem(session, study_key, ProblemKind.MIXED_PATIENTS, None)
                withdraw_study(self.store, session, study)
            update_refusal_problem(session, study)
            study.screened_input_revision = input_revision
            if study.route is Route.DISCARD and study.input_revision == input_revision:
                self._decline_study(session, study)
        for image in dropped_images:
            image.path.unlink(missing_ok=True)

    def _route_study(self, session: Session, study: Study, series_samples: StudyFiles) -> None:
        is_first_screening = not study.modality
        if series_samples.objects:
            sample = min(series_samples.objects, key=lambda header: header.series.modality == ULTRASOUND_MODALITY)
            study.modality = sample.series.modality
            study.date = sample.study.study_date.isoformat() if sample.study.study_date else ""
        facts = build_routing_facts(study, series_samples, datetime.date.fromtimestamp(self.store.get_time()))
        decision = decide_route(session, study, facts, series_samples, self.settings.routing)
        study.route = decision.route
        if decision.route is Route.DISCARD:
            study.detail = decision.reason
        if is_first_screening:
            study.priority = compute_priority(session, study, facts)

    def _decline_study(self, session: Session, study: Study) -> None:
        if study.state is StudyState.READING:  # it is screened again when its run has finished
            study.screened_input_revision -= 1
            return
        study.state = StudyState.DECLINED
        study.complete = False
        study.phases = None
        update_exam_statistics(session, study)
        detail = f"{study.state}: {study.detail}"
        self.store.add_audit_entry(session, AuditAction.READ, study.key, self.settings.ae_title, detail)
        log.info("study_declined", study=study.key, detail=study.detail)


def _sample_series(images: Sequence[InstanceHeader]) -> StudyFiles:
    """Return the full header of one image per series."""
    path_by_series = {image.series_uid: image.path for image in images}
    return find_studies(list(path_by_series.values())[:MAX_SAMPLED_SERIES])[0]
