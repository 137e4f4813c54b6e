"""Analyses a complete study during its quiet period, so that its run only has to take the result.

A precomputation changes nothing in the database, and writes only to the scratch directory. A run uses it only if the
run's own inputs are equal, so losing one costs nothing but time.
"""

import contextlib
import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import structlog
from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from dicom_node.jobs.analysis_inputs import AnalysisInputs, collect_analysis_inputs, find_prior
from dicom_node.jobs.trigger import CHECKED_STUDIES_QUERY
from dicom_node.settings.schema import Settings
from dicom_node.storage.revisions import build_next_revision
from dicom_node.storage.store import Store
from dicom_node.storage.tables import ACTIVE_STUDY_STATES, RUN_IS_OPEN, Run, Study
from dicom_node.workers.clients import AnalysisWorker
from sr_templates.revision import InstanceReference

log = structlog.get_logger()

MIN_REMAINING_QUIET_SECONDS = 0.5
"""With less, the run could start before it can see the precomputation, and the study would be analysed twice."""
RESULT_DIRECTORY_NAME = "result"
CANCELLATION_FILENAME = "cancelled"
FIRST_QUIET_STUDY_QUERY = CHECKED_STUDIES_QUERY.where(
    Study.complete, Study.last_arrival > bindparam("cutoff_time"), ~select(Run.id).where(RUN_IS_OPEN).exists()
).limit(1)


@dataclass(frozen=True)
class _Precomputation:
    study_key: str
    input_revision: int
    inputs: AnalysisInputs
    directory: tempfile.TemporaryDirectory[str]
    references: Future[tuple[InstanceReference, ...]]

    def discard(self) -> None:
        """Stop the analysis at its next stage, and then delete its files."""
        self.references.add_done_callback(lambda _: self.directory.cleanup())
        with contextlib.suppress(OSError):  # the directory is already deleted, or the disk is full
            Path(self.directory.name, CANCELLATION_FILENAME).touch()
        log.info("early_read_discarded", study=self.study_key)


class ResultPrecomputer:
    """Holds at most one precomputation."""

    def __init__(self, store: Store, settings: Settings, worker: AnalysisWorker) -> None:
        self.store = store
        self.settings = settings
        self.worker = worker
        self._executor = ThreadPoolExecutor(1)
        self._lock = threading.Lock()
        self._current: _Precomputation | None = None

    def update_precomputation(self) -> None:
        """Discard the precomputation if its study has changed, and start one if no run is open. Does not block."""
        with self._lock, self.store.open_read_session() as session:
            if self._current and not _is_study_unchanged(session, self._current):
                self._current.discard()
                self._current = None
            if not self._current and (study := self._find_quiet_study(session)):
                self._current = self._start_precomputation(session, study)

    def take_result(
        self, run: Run, inputs: AnalysisInputs, output_directory: Path
    ) -> tuple[InstanceReference, ...] | None:
        """Wait for the precomputed result of `run`, and move it to `output_directory`. Return None if there is none.

        An error of the precomputation is raised here, so that it counts as an attempt of `run`.
        """
        with self._lock:
            precomputation = self._current
            if not precomputation or precomputation.study_key != run.study_key:
                return None
            self._current = None
        if (precomputation.input_revision, precomputation.inputs) != (run.input_revision, inputs):
            precomputation.discard()
            return None
        with precomputation.directory as directory_name:
            references = precomputation.references.result()
            Path(directory_name, RESULT_DIRECTORY_NAME).rename(output_directory)
        return references

    def _find_quiet_study(self, session: Session) -> Study | None:
        cutoff_time = self.store.get_time() - self.settings.quiet_seconds + MIN_REMAINING_QUIET_SECONDS
        query = FIRST_QUIET_STUDY_QUERY
        if self.settings.is_prior_fetching_enabled:
            query = query.where(Study.is_prior_search_pending.is_not(True))
        return session.scalar(query, {"cutoff_time": cutoff_time})

    def _start_precomputation(self, session: Session, study: Study) -> _Precomputation:
        prior, _ = find_prior(self.store, self.settings, session, study)
        revision = build_next_revision(session, study.key)
        inputs = collect_analysis_inputs(self.store, study.key, revision, study.corrections, prior)
        directory = tempfile.TemporaryDirectory(dir=self.store.scratch_directory)
        references = self._executor.submit(
            inputs.write_result,
            self.worker,
            Path(directory.name, RESULT_DIRECTORY_NAME),
            Path(directory.name, CANCELLATION_FILENAME),
        )
        log.info("early_read_started", study=study.key)
        return _Precomputation(study.key, study.input_revision, inputs, directory, references)


def _is_study_unchanged(session: Session, precomputation: _Precomputation) -> bool:
    study = session.get(Study, precomputation.study_key)
    return bool(study and study.input_revision == precomputation.input_revision and study.state in ACTIVE_STUDY_STATES)
