"""Opens a run for a waiting study once it is complete and `quiet_seconds` have passed, or at `deadline_minutes`."""

from dataclasses import dataclass
from typing import Any

import structlog
from sqlalchemy import Select, and_, bindparam, false, func, or_, select, update
from sqlalchemy.orm import Session

from dicom_node.jobs.screening import SCREENING_DELAY_SECONDS
from dicom_node.settings.routing import Route
from dicom_node.settings.schema import Settings
from dicom_node.storage.runs import open_run
from dicom_node.storage.store import Store
from dicom_node.storage.tables import Study, StudyState
from dicom_node.workers.clients import AnalysisWorker
from dicom_node.workers.errors import TaskFailedError, WorkerUnavailableError
from dicom_node.workers.interfaces import StudyCheck
from processing.core.phases import ULTRASOUND_MODALITY

log = structlog.get_logger()

STARTUP_GRACE_SECONDS = 60
"""Deadlines are suspended for this long after startup, so that senders can resume interrupted transfers."""
MAX_RUNS_PER_POLL = 100
WAITING_STUDIES_QUERY = (
    select(Study)
    .filter_by(state=StudyState.WAITING, screened_input_revision=Study.input_revision)
    .order_by(Study.priority, Study.last_arrival)
)
CHECKED_STUDIES_QUERY = WAITING_STUDIES_QUERY.filter_by(checked_input_revision=Study.input_revision)
FIRST_CHECKED_KEY_QUERY = CHECKED_STUDIES_QUERY.with_only_columns(Study.key).limit(1)
FIRST_UNCHECKED_STUDY_QUERY = WAITING_STUDIES_QUERY.where(
    Study.checked_input_revision < Study.input_revision, Study.last_arrival <= bindparam("cutoff_time")
).limit(1)


@dataclass(frozen=True)
class RunTrigger:
    store: Store
    settings: Settings
    worker: AnalysisWorker
    started_at: float
    """By `Store.get_monotonic_time`."""

    def check_next_study(self) -> bool:
        """Check the completeness of the most urgent screened study whose inputs have changed.

        Return whether a result was stored.
        """
        study = self._find_unchecked_study()
        if not study:
            return False
        try:
            check = self.worker.check_study(self.store.list_instance_paths(study.key))
        except TaskFailedError as error:  # the study's run will report the failure
            check = StudyCheck([f"the completeness check failed: {error}"])
        except WorkerUnavailableError:
            return False
        self._save_check(study, check)
        log.info("study_checked", study=study.key, complete=not check.missing_inputs, waiting_for=check.missing_inputs)
        return True

    def open_due_runs(self) -> None:
        with self.store.open_read_session() as session:  # avoids the write lock when no study is due
            if not session.scalar(FIRST_CHECKED_KEY_QUERY):
                return
            if not session.scalars(self._build_due_studies_query(session)).first():
                return
        with self.store.open_transaction() as session:
            due_studies = self._build_due_studies_query(session).with_for_update(skip_locked=True)
            for study in session.scalars(due_studies).all():
                open_run(self.store, session, study)
                log.info("study_due", study=study.key, because=_get_due_reason(study))

    def _find_unchecked_study(self) -> Study | None:
        cutoff_time = self.store.get_time() - min(SCREENING_DELAY_SECONDS, self.settings.quiet_seconds)
        with self.store.open_read_session() as session:
            return session.scalar(FIRST_UNCHECKED_STUDY_QUERY, {"cutoff_time": cutoff_time})

    def _save_check(self, study: Study, check: StudyCheck) -> None:
        """Store `check`, unless the study has left the waiting state or another host has stored a newer check."""
        values: dict[str, Any] = {
            "phases": check.phases,
            "checked_input_revision": study.input_revision,
            "complete": not check.missing_inputs,
            "detail": "; ".join(check.missing_inputs),
        }
        can_have_prior = check.phases and study.route is Route.READ and study.modality != ULTRASOUND_MODALITY
        if self.settings.is_prior_fetching_enabled and can_have_prior:
            values["is_prior_search_pending"] = func.coalesce(Study.is_prior_search_pending, True)
        with self.store.open_transaction() as session:
            session.execute(
                update(Study)
                .filter_by(key=study.key, state=StudyState.WAITING)
                .where(Study.checked_input_revision < study.input_revision)
                .values(**values)
            )

    def _build_due_studies_query(self, session: Session) -> Select[Study]:
        now = self.store.read_shifted_time(session)
        deadline_seconds = self.settings.deadline_minutes * 60
        is_in_startup_grace = self.store.get_monotonic_time() - self.started_at < min(
            STARTUP_GRACE_SECONDS, deadline_seconds
        )
        is_complete_and_quiet = and_(Study.complete, Study.last_arrival <= now - self.settings.quiet_seconds)
        is_overdue = false() if is_in_startup_grace else Study.last_arrival <= now - deadline_seconds
        is_forced = Study.forced_input_revision == Study.input_revision
        query = CHECKED_STUDIES_QUERY.where(or_(is_complete_and_quiet, is_overdue, is_forced))
        if self.settings.is_prior_fetching_enabled:
            has_prior_wait_elapsed = Study.last_arrival <= now - self.settings.prior_wait_seconds
            query = query.where(or_(Study.is_prior_search_pending.is_not(True), has_prior_wait_elapsed))
        return query.limit(MAX_RUNS_PER_POLL)


def _get_due_reason(study: Study) -> str:
    if study.complete:
        return "complete"
    if study.forced_input_revision == study.input_revision:
        return "asked"
    return "deadline"
