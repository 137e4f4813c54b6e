"""The steps of a run. Each is idempotent, so it can be repeated after a crash, on any host."""

import json
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import structlog
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node import metrics
from dicom_node.jobs.analysis_inputs import collect_analysis_inputs, find_prior, get_case_directory
from dicom_node.jobs.case_updates import list_current_source_paths, update_case
from dicom_node.jobs.precomputation import ResultPrecomputer
from dicom_node.jobs.prior_selection import requeue_studies_with_new_prior
from dicom_node.jobs.routing import has_been_presented, is_superseded
from dicom_node.jobs.screening import StudyScreener
from dicom_node.jobs.sending_policy import RunCircumstances, RunOutcome, decide_outcome
from dicom_node.review.agreement import record_signature
from dicom_node.settings.routing import Route
from dicom_node.settings.schema import Settings
from dicom_node.storage.exam_statistics import update_exam_statistics
from dicom_node.storage.problems import find_problem_detail
from dicom_node.storage.result_files import has_damaged_objects, write_checksums
from dicom_node.storage.result_summary import summarize_report
from dicom_node.storage.revisions import build_next_revision
from dicom_node.storage.run_requests import SignatureRequest, extract_corrections
from dicom_node.storage.runs import (
    REJECTED_REQUEST_PREFIX,
    cancel_superseded_deliveries,
    enqueue_deliveries,
    find_last_issued_run,
)
from dicom_node.storage.store import Store, fsync_path
from dicom_node.storage.tables import AuditAction, ProblemKind, Run, Study, StudyState
from dicom_node.workers.clients import AnalysisWorker
from dicom_node.workers.errors import InvalidRequestError
from dicom_node.workers.interfaces import PriorLookupFailure, StoredPrior
from processing.core.concurrency import map_in_threads
from processing.core.filenames import REPORT_FILENAME
from processing.reporting.schema import Report
from processing.review.case_files import PRIOR_RECORD_FILE_NAME
from sr_templates.revision import InstanceReference, Revision

log = structlog.get_logger()

MAX_FAILURES = 3
OBJECTS_FILENAME = "objects.json"


@dataclass(frozen=True)
class RunExecutor:
    store: Store
    settings: Settings
    worker: AnalysisWorker
    precomputer: ResultPrecomputer | None = None

    def compute_result(self, run_id: str) -> None:
        """Create the run's result directory atomically, which fixes the result's UIDs before anything is sent."""
        result_directory = self.store.get_result_directory(run_id)
        with self.store.open_read_session() as session:
            run = session.get(Run, run_id)
            if not run or run.finished or run.withdrawal_reason or result_directory.exists():
                return
            revision = build_next_revision(session, run.study_key)
        log.info("read_started", study=run.study_key, run=run_id)
        with tempfile.TemporaryDirectory(dir=self.store.scratch_directory) as parent:
            staging_directory = Path(parent) / run_id
            try:
                references = self._write_result(run, staging_directory, revision)
            except InvalidRequestError as error:
                self._reject_request(run_id, str(error))
                return
            (staging_directory / OBJECTS_FILENAME).write_text(json.dumps(list(map(asdict, references))))
            write_checksums(staging_directory)
            map_in_threads(fsync_path, [*staging_directory.rglob("*"), staging_directory])
            with self.store.open_transaction() as session:
                # The study may have been deleted, or a host whose heartbeat timed out may have finished the step.
                if _lock_open_run(session, run_id) and not result_directory.exists():
                    staging_directory.rename(result_directory)

    def issue_result(self, run_id: str) -> None:
        """Record the computed result, queue it for delivery if the sending policy allows, and finish the run."""
        fsync_path(self.store.get_result_directory(run_id).parent)
        with self.store.open_read_session() as session:
            study_key = session.scalar(select(Run.study_key).filter_by(id=run_id))
        if study_key:  # images with a corrected identity may have arrived during the run
            StudyScreener(self.store, self.settings).screen_study(study_key)
        with self.store.open_transaction() as session:
            run = _lock_open_run(session, run_id)
            if not run:
                return
            study = session.get_one(Study, run.study_key)
            if obstacle := _find_issue_obstacle(session, study, run):
                self._discard_result(session, study, run, obstacle)
                return
            self._finish_run(session, run, self._record_result(session, study, run))
            requeue_studies_with_new_prior(session, study)

    def record_failure(self, run_id: str, cause: str) -> None:
        """Count a failed attempt, and fail the study after MAX_FAILURES.

        A run that stays open is enqueued again behind its equals, so its retries do not block other studies.
        """
        with self.store.open_transaction() as session:
            if run := _lock_open_run(session, run_id):
                run.failures += 1
                log.warning("read_attempt_failed", run=run_id, attempt=run.failures, cause=cause)
                if run.failures >= MAX_FAILURES:
                    self._finish_run(session, run, RunOutcome(StudyState.FAILED, cause))

    def _record_result(self, session: Session, study: Study, run: Run) -> RunOutcome:
        previous_run = find_last_issued_run(session, study.key)
        report: Report = json.loads((self.store.get_result_directory(run.id) / REPORT_FILENAME).read_bytes())
        run.result_summary = summarize_report(report)
        if study.route is Route.READ and not has_been_presented(session, study) and is_superseded(session, study):
            study.route = Route.PRIOR
        circumstances = self._get_circumstances(session, study, previous_run)
        if report["signed_by"]:
            record_signature(session, study, run)
        else:
            update_case(session, study, run, has_case=get_case_directory(self.store, run).exists())
            if study.signed_by and circumstances.is_previous_result_damaged:  # only a new signature can replace it
                study.awaits_reader = True

        outcome = decide_outcome(study, run, previous_run, report, circumstances)
        if outcome.needs_reader:
            study.awaits_reader = True
        if outcome.is_sent:
            self._enqueue_result(session, run, previous_run)
        # Later exams are compared with the last result that was sent or, if there is none, the latest analysis.
        if outcome.is_sent or not study.baseline_id or not (previous_run or study.signed_by):
            self._save_baseline(study, run)
        return outcome

    def _get_circumstances(self, session: Session, study: Study, previous_run: Run | None) -> RunCircumstances:
        return RunCircumstances(
            hold_until_signed=self.settings.hold_until_signed,
            is_previous_result_damaged=(
                previous_run is not None and has_damaged_objects(self.store.get_result_directory(previous_run.id))
            ),
            refusal_detail=find_problem_detail(session, study.key, ProblemKind.REFUSED_IMAGES),
        )

    def _discard_result(self, session: Session, study: Study, run: Run, reason: str) -> None:
        """Finish `run` without using its result, and have the study's current input analysed."""
        run.withdrawal_reason = run.withdrawal_reason or reason
        if study.input_revision == run.input_revision:
            study.force_analysis(reason)
        study.rejection_reason = reason
        self._finish_run(session, run, RunOutcome(StudyState.DONE, f"{REJECTED_REQUEST_PREFIX}{reason}"))

    def _write_result(self, run: Run, output_directory: Path, revision: Revision) -> tuple[InstanceReference, ...]:
        if isinstance(run.request, SignatureRequest):
            case_directory = get_case_directory(self.store, run)
            paths = list_current_source_paths(self.store, run.study_key, case_directory)
            with metrics.ANALYSIS_SECONDS.time():
                return self.worker.write_signed_result(paths, case_directory, output_directory, revision, run.request)
        corrections = extract_corrections(run.request)
        inputs = collect_analysis_inputs(self.store, run.study_key, revision, corrections, self._assign_prior(run))
        references = self.precomputer.take_result(run, inputs, output_directory) if self.precomputer else None
        return inputs.write_result(self.worker, output_directory) if references is None else references

    def _assign_prior(self, run: Run) -> StoredPrior | PriorLookupFailure:
        """Find the study's prior, and record it in `Study.compared_with` and `Run.prior_id`."""
        with self.store.open_transaction() as session:
            study = session.get_one(Study, run.study_key, with_for_update=True)
            prior, baseline_id = find_prior(self.store, self.settings, session, study)
            if baseline_id:
                study.compared_with = baseline_id
                session.get_one(Run, run.id).prior_id = baseline_id
            return prior

    def _reject_request(self, run_id: str, reason: str) -> None:
        with self.store.open_transaction() as session:
            if run := _lock_open_run(session, run_id):
                session.get_one(Study, run.study_key).rejection_reason = reason
                self._finish_run(session, run, RunOutcome(StudyState.DONE, f"{REJECTED_REQUEST_PREFIX}{reason}"))

    def _enqueue_result(self, session: Session, run: Run, previous_run: Run | None) -> None:
        """Make `run` the study's latest revision, and queue its objects instead of any undelivered earlier ones."""
        objects_path = self.store.get_result_directory(run.id) / OBJECTS_FILENAME
        run.revision = build_next_revision(session, run.study_key).number
        run.objects = [InstanceReference(**fields) for fields in json.loads(objects_path.read_bytes())]
        kinds_by_destination = {destination.name: destination.object_kinds for destination in self.settings.send_to}
        enqueue_deliveries(self.store, session, run, kinds_by_destination)
        cancel_superseded_deliveries(session, run)

    def _save_baseline(self, study: Study, run: Run) -> None:
        record_path = self.store.get_result_directory(run.id) / PRIOR_RECORD_FILE_NAME
        if record_path.exists():
            # The unkeyed digest must not outlive the images.
            run.baseline = json.dumps(json.loads(record_path.read_bytes()) | {"patient_key": ""})
            study.baseline_id = run.id

    def _finish_run(self, session: Session, run: Run, outcome: RunOutcome) -> None:
        study = session.get_one(Study, run.study_key)
        run.finished = True
        has_newer_input = study.input_revision > run.input_revision
        study.state = StudyState.WAITING if has_newer_input else outcome.state
        study.detail = outcome.detail
        update_exam_statistics(session, study)

        version_suffix = f", version {run.revision}" if run.revision else ""
        audit_detail = f"{outcome.state}{version_suffix}: {outcome.detail}"
        self.store.add_audit_entry(session, AuditAction.READ, study.key, self.settings.ae_title, audit_detail)
        log_event = log.error if outcome.state is StudyState.FAILED else log.info
        log_event(f"study_{outcome.state}", study=study.key, run=run.id, version=run.revision, detail=outcome.detail)


def _lock_open_run(session: Session, run_id: str) -> Run | None:
    """Lock the row of the run's study. Return the run, or None if it is finished or its study is deleted."""
    run = session.get(Run, run_id)
    if not run or not session.get(Study, run.study_key, with_for_update=True):
        return None
    session.refresh(run)
    return None if run.finished else run


def _find_issue_obstacle(session: Session, study: Study, run: Run) -> str | None:
    """Return why the result of `run` has become invalid since the run was opened, or None."""
    if run.withdrawal_reason:
        return run.withdrawal_reason
    if study.input_revision > run.input_revision:
        return find_problem_detail(session, study.key, ProblemKind.MIXED_PATIENTS)
    return None
