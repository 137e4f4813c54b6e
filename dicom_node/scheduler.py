"""The node's periodic tasks."""

import dataclasses
import functools
from collections.abc import Callable

from dicom_node.alerts.channels import create_channels, request_heartbeat_url
from dicom_node.alerts.dispatcher import AlertDispatcher
from dicom_node.jobs.precomputation import ResultPrecomputer
from dicom_node.jobs.prior_fetching import PriorFetcher
from dicom_node.jobs.screening import StudyScreener
from dicom_node.jobs.trigger import RunTrigger
from dicom_node.jobs.workflows import WorkflowRunner
from dicom_node.periodic_tasks import PeriodicTask, TaskSignal
from dicom_node.readiness import ReadinessChecker
from dicom_node.review.received_segmentations import process_next_segmentation
from dicom_node.sending.dispatcher import DeliveryDispatcher
from dicom_node.sending.syslog import AuditForwarder
from dicom_node.settings.schema import Settings
from dicom_node.storage.cluster import HEARTBEAT_INTERVAL_SECONDS, ClusterMember
from dicom_node.storage.retention import SECONDS_PER_DAY, apply_retention, evict_declined_studies
from dicom_node.workers.clients import AnalysisWorker
from dicom_node.workers.supervisor import STARTUP_TIMEOUT_SECONDS

POLL_INTERVAL_SECONDS = 0.25
TIMER_INTERVAL_SECONDS = 0.1
"""For the tasks that wait for a time after the last image, which no signal announces."""
PRIOR_FETCH_INTERVAL_SECONDS = 0.5
SEGMENTATION_INTERVAL_SECONDS = 1
SYSLOG_INTERVAL_SECONDS = 1
EVICTION_INTERVAL_SECONDS = 2
RECOVERY_INTERVAL_SECONDS = 3
ALERT_INTERVAL_SECONDS = 5
WORKER_CHECK_INTERVAL_SECONDS = 30
HEARTBEAT_URL_INTERVAL_SECONDS = 60
MIN_RETENTION_INTERVAL_SECONDS = 1
MAX_RETENTION_INTERVAL_SECONDS = 600
DATABASE_STALL_SECONDS = 60
"""The stall timeout of a task that only uses the database."""
TRANSFER_STALL_SECONDS = 600
"""The stall timeout of a task that reads a study's files or waits for a peer."""
MAX_WORKER_TASKS_PER_CHECK = 3
"""A completeness check can wait for an analysis and for the inspection of a SEG."""


def build_cluster_tasks(
    member: ClusterMember, settings: Settings, readiness: ReadinessChecker, result_issued: TaskSignal | None = None
) -> list[PeriodicTask]:
    """Return the heartbeat, and the tasks that take effect only while `member` is the leader."""

    def send_heartbeat() -> None:
        member.device = readiness.get_device()
        member.send_heartbeat()

    def call_if_leader(function: Callable[[], object]) -> None:
        if member.is_leader:
            function()

    tasks = [PeriodicTask("the heartbeat", send_heartbeat, HEARTBEAT_INTERVAL_SECONDS, DATABASE_STALL_SECONDS)]
    for task in [*_build_leader_tasks(member, settings, result_issued), *_build_alert_tasks(readiness)]:
        tasks.append(dataclasses.replace(task, function=functools.partial(call_if_leader, task.function)))
    return tasks


def _build_leader_tasks(
    member: ClusterMember, settings: Settings, result_issued: TaskSignal | None
) -> list[PeriodicTask]:
    store = member.store
    tasks = [
        PeriodicTask(
            f"delivery to {destination.name}",
            DeliveryDispatcher(store, settings, destination).dispatch_due_deliveries,
            POLL_INTERVAL_SECONDS,
            TRANSFER_STALL_SECONDS,
            result_issued,
        )
        for destination in settings.send_to
    ]
    if settings.is_prior_fetching_enabled:
        fetcher = PriorFetcher(store, settings)
        tasks.append(PeriodicTask("fetching priors", fetcher.fetch_next_prior, PRIOR_FETCH_INTERVAL_SECONDS))
    if settings.syslog:
        forwarder = AuditForwarder(store, settings.syslog, settings.tls)
        tasks.append(PeriodicTask("audit forwarding", forwarder.forward_new_entries, SYSLOG_INTERVAL_SECONDS))
    retention_seconds = min(settings.retention_days, settings.routing.declined_retention_days) * SECONDS_PER_DAY
    interval_seconds = min(max(retention_seconds, MIN_RETENTION_INTERVAL_SECONDS), MAX_RETENTION_INTERVAL_SECONDS)
    tasks.append(PeriodicTask("retention", lambda: apply_retention(store, settings), interval_seconds))
    tasks.append(PeriodicTask("eviction", lambda: evict_declined_studies(store, settings), EVICTION_INTERVAL_SECONDS))
    return tasks


def _build_alert_tasks(readiness: ReadinessChecker) -> list[PeriodicTask]:
    settings = readiness.settings
    heartbeat_url = settings.alerts.heartbeat_url

    def report_to_monitor() -> None:
        if heartbeat_url and not readiness.find_problems():
            request_heartbeat_url(settings, heartbeat_url)

    tasks = (
        [PeriodicTask("the heartbeat request", report_to_monitor, HEARTBEAT_URL_INTERVAL_SECONDS)]
        if heartbeat_url
        else []
    )
    if create_channels(settings):
        dispatcher = AlertDispatcher(readiness.store, settings, readiness.find_problems)
        tasks.append(PeriodicTask("alerting", dispatcher.dispatch_due_alerts, ALERT_INTERVAL_SECONDS))
    return tasks


def build_analysis_tasks(
    member: ClusterMember,
    settings: Settings,
    worker: AnalysisWorker,
    workflows: WorkflowRunner,
    precomputer: ResultPrecomputer,
) -> list[PeriodicTask]:
    """Return the tasks of a host that has an analysis worker."""
    store = member.store
    screener = StudyScreener(store, settings)
    trigger = RunTrigger(store, settings, worker, member.started_at)
    check_stall_seconds = MAX_WORKER_TASKS_PER_CHECK * settings.read_timeout_minutes * 60 + STARTUP_TIMEOUT_SECONDS

    study_screened = TaskSignal()
    study_checked = TaskSignal()

    def screen_studies() -> None:
        if screener.screen_due_studies():
            study_screened.notify()

    def check_study() -> None:
        if trigger.check_next_study():
            study_checked.notify()

    def start_due_runs() -> None:
        trigger.open_due_runs()
        workflows.enqueue_open_runs()

    return [
        PeriodicTask("routing", screen_studies, TIMER_INTERVAL_SECONDS, TRANSFER_STALL_SECONDS),
        PeriodicTask("the completeness check", check_study, POLL_INTERVAL_SECONDS, check_stall_seconds, study_screened),
        PeriodicTask(
            "early reading",
            precomputer.update_precomputation,
            POLL_INTERVAL_SECONDS,
            DATABASE_STALL_SECONDS,
            study_checked,
        ),
        PeriodicTask("triggering", start_due_runs, TIMER_INTERVAL_SECONDS, DATABASE_STALL_SECONDS),
        PeriodicTask("SEG import", lambda: process_next_segmentation(store, worker), SEGMENTATION_INTERVAL_SECONDS),
        PeriodicTask("job recovery", workflows.recover_workflows, RECOVERY_INTERVAL_SECONDS, DATABASE_STALL_SECONDS),
        PeriodicTask("the worker check", worker.ensure_ready, WORKER_CHECK_INTERVAL_SECONDS),
    ]
