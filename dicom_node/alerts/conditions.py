"""Finds the conditions that currently deserve an alert."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.settings.alerts import AlertEvent
from dicom_node.settings.routing import Route
from dicom_node.settings.schema import Settings
from dicom_node.storage.cluster import HEARTBEAT_TIMEOUT_SECONDS, get_host_name
from dicom_node.storage.status_queries import list_delivery_backlogs
from dicom_node.storage.store import Store
from dicom_node.storage.tables import Host, Study, StudyState
from processing.lirads.diagnostic_table import Category

URGENT_CATEGORIES = (Category.LR_5, Category.LR_M, Category.LR_TIV)
SILENT_HOST_DELAY_SECONDS = 60
"""Allows for a restart."""
NOT_READY_DELAY_SECONDS = 300
UNKNOWN_DESTINATION_CAUSE = "it is no longer in send_to; add it again, or `dismiss` its studies"


@dataclass(frozen=True)
class AlertCondition:
    event: AlertEvent
    subject: str
    """Distinguishes the conditions of one event."""
    message: str
    delay_seconds: float = 0
    """How long the condition must last before it is reported."""
    study_key: str | None = None

    @property
    def key(self) -> str:
        return f"{self.event}:{self.subject}"


def find_conditions(store: Store, settings: Settings, readiness_problems: Sequence[str]) -> list[AlertCondition]:
    """Return the conditions of the events in `settings.alerts.events`."""
    with store.open_read_session() as session:
        conditions = [
            *_find_failed_studies(session),
            *_find_failing_destinations(session, settings),
            *_find_silent_hosts(session, store.get_time()),
            *_find_unread_findings(session, settings),
        ]
    free_gb = store.free_gb
    if free_gb < settings.min_free_gb + settings.alerts.disk_margin_gb:
        message = (
            f"The disk has {free_gb:.1f} GB free, and images are refused at {settings.min_free_gb:g} GB. "
            "Free some space, or shorten retention_days."
        )
        conditions.append(AlertCondition(AlertEvent.DISK_FILLING, "data_dir", message))
    if readiness_problems:
        message = f"The node is not ready: {'; '.join(readiness_problems)}."
        conditions.append(AlertCondition(AlertEvent.NOT_READY, "leader", message, NOT_READY_DELAY_SECONDS))
    return [condition for condition in conditions if condition.event in settings.alerts.events]


def _find_failed_studies(session: Session) -> Iterator[AlertCondition]:
    for study in session.scalars(select(Study).filter_by(state=StudyState.FAILED)):
        message = f"Study {study.key} has failed: {study.detail}."
        yield AlertCondition(AlertEvent.FAILED_STUDY, f"{study.key}-{study.input_revision}", message, 0, study.key)


def _find_failing_destinations(session: Session, settings: Settings) -> Iterator[AlertCondition]:
    delay_seconds = settings.alerts.destination_down_minutes * 60
    configured_names = {destination.name for destination in settings.send_to}
    for backlog in list_delivery_backlogs(session):
        cause = backlog.error if backlog.destination in configured_names else UNKNOWN_DESTINATION_CAUSE
        if cause:
            message = f"Delivery to {backlog.destination} fails ({backlog.objects} {backlog.state}): {cause}."
            subject = f"{backlog.destination}/{backlog.state}"
            yield AlertCondition(AlertEvent.DESTINATION_DOWN, subject, message, delay_seconds)


def _find_silent_hosts(session: Session, now: float) -> Iterator[AlertCondition]:
    """A host that is stopped in order deletes its row, so only a crash or a lost connection leaves a stale one."""
    hosts = session.scalars(select(Host)).all()
    for host in hosts:
        has_restarted = any(
            get_host_name(other) == get_host_name(host)
            and other.role == host.role
            and other.started > host.last_heartbeat_at
            for other in hosts
        )
        if host.last_heartbeat_at < now - HEARTBEAT_TIMEOUT_SECONDS and not has_restarted:
            message = f"The host {get_host_name(host)} (role {host.role}) sends no heartbeat. Check its service."
            yield AlertCondition(AlertEvent.SILENT_HOST, host.id, message, SILENT_HOST_DELAY_SECONDS)


def _find_unread_findings(session: Session, settings: Settings) -> Iterator[AlertCondition]:
    hours = settings.alerts.unread_hours
    query = (
        select(Study)
        .filter_by(signed_by=None, route=Route.READ, expired=False)
        .where(Study.state != StudyState.DISMISSED)
        .where(Study.category.in_(URGENT_CATEGORIES) | Study.has_suspected_tumour_in_vein)
    )
    for study in session.scalars(query):
        finding = (
            "suspected tumour in vein" if study.has_suspected_tumour_in_vein else f"a provisional {study.category}"
        )
        message = f"Study {study.key} has {finding}, and nobody has signed it after {hours:g} h."
        yield AlertCondition(AlertEvent.UNREAD_FINDING, study.key, message, hours * 3600, study.key)
