"""Executes runs as durable DBOS workflows, on a queue that all worker hosts share.

A run stays open until a step finishes it. If its workflow ends before that, `recover_workflows` deletes the
workflow and `enqueue_open_runs` creates a new one. The queue, workflow and step names are stored by DBOS.
"""

import contextlib
from collections.abc import Callable

import structlog
from dbos import DBOS, DBOSPortableJSONSerializer, SetEnqueueOptions, SetWorkflowID
from sqlalchemy import URL, func, select
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from dicom_node.error_messages import describe_exception
from dicom_node.jobs.run_steps import RunExecutor
from dicom_node.storage.cluster import list_running_hosts
from dicom_node.storage.job_database import JOB_DATABASE_FILENAME, delete_corrupt_job_database
from dicom_node.storage.run_requests import UserRequest
from dicom_node.storage.tables import RUN_IS_OPEN, Run, Study
from dicom_node.workers.errors import TaskFailedError, WorkerUnavailableError, is_storage_error

log = structlog.get_logger()

QUEUE_NAME = "reads"
WORKFLOW_VERSION = "1"
"""DBOS resumes only workflows of the same version. Change it only if the sequence of steps changes."""
TERMINAL_STATUSES = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
MAX_QUEUE_LENGTH = 100
DELETE_BATCH_SIZE = 1000
USER_REQUEST_PRIORITY = 1
"""The lowest value that DBOS accepts, and therefore the most urgent."""
QUEUE_STALL_SECONDS = 120
OPEN_RUNS_QUERY = (
    select(Run, Study.priority)
    .join(Study)
    .where(RUN_IS_OPEN)
    .order_by(Run.request.is_(None), Study.priority, Run.opened)
    .limit(MAX_QUEUE_LENGTH)
)


class WorkflowRunner:
    """DBOS has one registry per process, so only one instance can be started at a time."""

    def __init__(self, executor: RunExecutor, host_id: str, on_issued: Callable[[], None] = lambda: None) -> None:
        self.executor = executor
        self.store = executor.store
        self.host_id = host_id
        self._is_step_running = False
        self._enqueued_run_ids: frozenset[str] = frozenset()
        self._progressed_at = self.store.get_monotonic_time()
        self._postponement_cause: str | None = None

        @DBOS.step(name="read")
        def compute_result(run_id: str) -> bool:
            return self._try_step(executor.compute_result, run_id)

        @DBOS.step(name="issue")
        def issue_result(run_id: str) -> bool:
            has_succeeded = self._try_step(executor.issue_result, run_id)
            on_issued()
            return has_succeeded

        @DBOS.workflow(name="run")
        def execute_run(run_id: str) -> bool:
            return compute_result(run_id) and issue_result(run_id)

        self._workflow = execute_run

    def start(self) -> None:
        if not self.store.database_url:
            delete_corrupt_job_database(self.store.data_directory)
        sqlite_path = self.store.data_directory / JOB_DATABASE_FILENAME
        sqlite_url = URL.create("sqlite", database=str(sqlite_path)).render_as_string()
        DBOS(
            config={
                "name": "lirads-node",
                "system_database_url": self.store.database_url or sqlite_url,
                "application_version": WORKFLOW_VERSION,
                "executor_id": self.host_id,
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "ERROR",
            }
        )
        DBOS.launch()
        DBOS.register_queue(QUEUE_NAME, worker_concurrency=1, polling_interval_sec=0.5)

    def stop(self) -> None:
        DBOS.destroy(destroy_registry=True)

    def enqueue_open_runs(self) -> None:
        """Create a workflow for each open run that has none. The workflow ID is the run ID."""
        with self.store.open_read_session() as session:
            rows = session.execute(OPEN_RUNS_QUERY)
            priorities = {run.id: _get_queue_priority(run, priority) for run, priority in rows}
        run_ids = list(priorities)
        if not run_ids or (self._is_step_running and self._enqueued_run_ids.issuperset(run_ids)):
            return  # polling the queue would take processor time from the analysis
        enqueued_ids = {workflow.workflow_id for workflow in DBOS.list_workflows(workflow_ids=run_ids)}
        for run_id in run_ids:
            if run_id not in enqueued_ids:
                with SetWorkflowID(run_id), SetEnqueueOptions(priority=priorities[run_id]):
                    DBOS.enqueue_workflow(QUEUE_NAME, self._workflow, run_id)
        self._enqueued_run_ids = frozenset(run_ids)
        DBOS.wake_queue(QUEUE_NAME)

    def recover_workflows(self) -> None:
        """Resume the workflows of stopped hosts, including this node's previous process, and delete ended ones."""
        owner_ids = {str(workflow.executor_id) for workflow in DBOS.list_workflows(status="PENDING")}
        running_host_ids = {self.host_id, *(host.id for host in list_running_hosts(self.store))}
        stopped_host_ids = sorted(owner_ids - running_host_ids)
        if stopped_host_ids:
            log.info("work_taken_over", hosts=stopped_host_ids)
            DBOS.recover_workflows(stopped_host_ids)
        ended_workflows = DBOS.list_workflows(status=TERMINAL_STATUSES, limit=DELETE_BATCH_SIZE)
        if ended_workflows:
            DBOS.delete_workflows([workflow.workflow_id for workflow in ended_workflows])
            self._enqueued_run_ids = frozenset()

    def find_stall(self, other_worker_count: int) -> str | None:
        """Return why this host has not worked on the queue for QUEUE_STALL_SECONDS, although a run is waiting."""
        is_working = self._is_step_running and not self._postponement_cause
        if is_working or self.store.get_monotonic_time() - self._progressed_at < QUEUE_STALL_SECONDS:
            return None
        cutoff_time = self.store.get_time() - QUEUE_STALL_SECONDS
        with self.store.open_read_session() as session:
            query = select(func.count()).where(RUN_IS_OPEN, Run.opened < cutoff_time)
            overdue_count = session.execute(query).scalar_one()
        if overdue_count <= other_worker_count:
            return None
        return f"the analysis queue has stalled: {self._postponement_cause or 'no run starts; restart the node'}"

    def _try_step(self, step: Callable[[str], None], run_id: str) -> bool:
        """Return whether `step` succeeded. Never raise: DBOS would store and log the message, which may contain PHI."""
        self._is_step_running = True
        postponement_cause = None
        try:
            step(run_id)
        except Exception as error:
            is_message_safe = isinstance(error, TaskFailedError | WorkerUnavailableError)
            cause = str(error) if is_message_safe else describe_exception(error)
            if isinstance(error, WorkerUnavailableError | OperationalError) or is_storage_error(error):
                log.warning("read_postponed", run=run_id, cause=cause)
                postponement_cause = cause
            else:
                with contextlib.suppress(SQLAlchemyError):
                    self.executor.record_failure(run_id, cause)
            return False
        finally:
            self._postponement_cause = postponement_cause
            if not postponement_cause:
                self._progressed_at = self.store.get_monotonic_time()
            self._is_step_running = False
        return True


def _get_queue_priority(run: Run, study_priority: int) -> int:
    """Put a user's request first. Each failure adds 1, so that a retry does not block studies of equal priority."""
    if isinstance(run.request, UserRequest):
        return USER_REQUEST_PRIORITY + run.failures
    return USER_REQUEST_PRIORITY + 1 + study_priority + run.failures
