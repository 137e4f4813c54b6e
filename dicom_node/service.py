"""Starts and stops the components of a node."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import structlog

from dicom_node.jobs.patient_updates import PatientUpdater
from dicom_node.jobs.precomputation import ResultPrecomputer
from dicom_node.jobs.run_steps import RunExecutor
from dicom_node.jobs.workflows import WorkflowRunner
from dicom_node.periodic_tasks import TaskMonitor, TaskSignal, run_periodic_tasks
from dicom_node.readiness import ReadinessChecker
from dicom_node.receiving.adt_server import AdtServer
from dicom_node.receiving.dicom_server import DicomServer
from dicom_node.review.service import ReviewService
from dicom_node.scheduler import build_analysis_tasks, build_cluster_tasks
from dicom_node.settings.schema import NodeRole, Settings
from dicom_node.storage.cluster import ClusterMember, join_cluster
from dicom_node.storage.retention import clear_scratch_directory
from dicom_node.storage.store import Store
from dicom_node.web.server import WebServer, create_app
from dicom_node.workers.clients import AnalysisWorker
from dicom_node.workers.errors import WorkerUnavailableError
from processing.core.errors import InputError

log = structlog.get_logger()


@dataclass(frozen=True)
class RunningNode:
    port: int | None
    """The DICOM port, or None if the node's role is "worker"."""
    web_port: int
    store: Store


@contextlib.contextmanager
def run_node(settings: Settings) -> Iterator[RunningNode]:
    """Start the components that `settings.role` requires, and stop them in reverse order when the context exits."""
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(contextlib.closing(Store(settings)))
        member = stack.enter_context(join_cluster(store, settings.role))
        if not store.database_url:  # with SQLite, no other host can own a temporary file
            clear_scratch_directory(store, older_than_seconds=0)

        worker = None
        if settings.role is not NodeRole.RECEIVER:
            worker = AnalysisWorker(settings)
            stack.callback(worker.stop)
        dicom_port = None
        if settings.role is not NodeRole.WORKER:
            dicom_server = DicomServer(settings, store)
            stack.callback(dicom_server.stop)
            dicom_port = dicom_server.port
            if settings.adt:
                adt_server = AdtServer(settings.adt, settings.tls, PatientUpdater(store, settings).apply_update)
                stack.callback(adt_server.stop)
                log.info("adt_listener_started", host=settings.adt.listen_host, port=adt_server.port)
        review_service = stack.enter_context(contextlib.closing(ReviewService(store, settings)))
        readiness = ReadinessChecker(store, settings, TaskMonitor(), worker)
        app = create_app(store, settings, review_service, readiness.find_problems, readiness.get_device)
        web_server = WebServer(app, settings)
        stack.callback(web_server.stop)

        result_issued = TaskSignal()
        cluster_tasks = build_cluster_tasks(member, settings, readiness, result_issued)
        stack.enter_context(run_periodic_tasks(cluster_tasks, readiness.task_monitor))
        if worker:
            stack.enter_context(_run_analysis_jobs(member, settings, worker, readiness, result_issued))

        node = RunningNode(dicom_port, web_server.port, store)
        _log_startup(node, settings)
        yield node
    log.info("node_stopped")


@contextlib.contextmanager
def _run_analysis_jobs(
    member: ClusterMember,
    settings: Settings,
    worker: AnalysisWorker,
    readiness: ReadinessChecker,
    result_issued: TaskSignal,
) -> Iterator[None]:
    precomputer = ResultPrecomputer(member.store, settings, worker)
    workflows = WorkflowRunner(
        RunExecutor(member.store, settings, worker, precomputer), member.id, result_issued.notify
    )
    try:
        workflows.start()
        try:
            worker.ensure_ready()
        except WorkerUnavailableError as error:
            raise InputError(str(error)) from error
        member.device = worker.device
        member.send_heartbeat()
        readiness.workflows = workflows
        tasks = build_analysis_tasks(member, settings, worker, workflows, precomputer)
        with run_periodic_tasks(tasks, readiness.task_monitor):
            yield
    finally:
        worker.stop()
        workflows.stop()


def _log_startup(node: RunningNode, settings: Settings) -> None:
    log.info(
        "node_started",
        ae_title=settings.ae_title,
        role=settings.role,
        host=settings.listen_host,
        port=node.port,
        web_port=node.web_port,
        senders=[str(sender) for sender in settings.senders],
        send_to=[str(destination) for destination in settings.send_to],
    )
    if not settings.send_to:
        log.warning("no_destination", effect="results are only stored in the data directory")
